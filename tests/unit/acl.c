/* The acl backend's quirks, on a fake CANN. Usage: unit_acl acl.library=PATH */
#include <stdlib.h>
#include <string.h>
#include <weir/observe.h>

#include "rig.h"

enum { AI_CORE_EXCEPTION = 507015, MEMORY_ERROR = 507053, LOST_HEARTBEAT = 507010, NOT_SUPPORTED = 207000 };

static const weir_recover_options_t whole = {sizeof whole, .flags = WEIR_RECOVER_WHOLE_DEVICE};
static const weir_recover_options_t force = {sizeof force, .flags = WEIR_RECOVER_FORCE};

static bool is_new(void) {
    return strstr(rig.options, "libacl_rt.so") != NULL;
}

static void reopen_with(fake_settings_t settings) {
    rig.fake->set(&settings);
    reopen((weir_config_t){0});
}

static weir_recover_options_t in_mode(const char *option) {
    return (weir_recover_options_t){sizeof(weir_recover_options_t), .options = option};
}

CASE(a_link_stub_and_no_device_pass_to_the_next_backend_with_advice) {
    weir_runtime_t runtime;
    rig.fake->set(&(fake_settings_t){.failing = "aclInit", .code = 100039});
    expect(WEIR_ERROR_UNAVAILABLE, try_to_open((weir_config_t){0}, &runtime));
    expect_message("link stub: take its stub or devlib directory off LD_LIBRARY_PATH");
    rig.fake->set(&(fake_settings_t){.no_devices = true});
    expect(WEIR_ERROR_UNAVAILABLE, try_to_open((weir_config_t){0}, &runtime));
    expect_message("aclrtGetDeviceCount gave 0: check npu-smi info");
    rig.fake->set(&(fake_settings_t){.failing = "aclrtGetDeviceCount", .code = 507899});
    expect(WEIR_ERROR_UNAVAILABLE, try_to_open((weir_config_t){0}, &runtime));
    expect_message("507899");
    for (int code = 500000; code <= 507008; code += 7008) {
        rig.fake->set(&(fake_settings_t){.no_devices = true, .failing = "aclInit", .code = code});
        expect(WEIR_ERROR_UNAVAILABLE, try_to_open((weir_config_t){0}, &runtime));
        expect_message("check npu-smi info");
    }
    rig.fake->set(&(fake_settings_t){.failing = "aclInit", .code = 500000});
    expect(WEIR_ERROR_BACKEND, try_to_open((weir_config_t){0}, &runtime));
    expect(WEIR_ERROR_INVALID_ARGUMENT, try_to_open((weir_config_t){.options = "acl.failure_mode=on"}, &runtime));
    expect_message("must be stop or continue");
}

CASE(opening_activates_nothing_and_a_device_is_set_once) {
    reopen((weir_config_t){0}); /* ACL is already initialised by now */
    assert_int_equal(rig.fake->calls("aclrtSetDevice"), 0);
    weir_device_t second = need_second_device();
    for (int round = 0; round < 3; round++) {
        assert_works(acquire("first"));
        assert_works(acquire_on(second, "second"));
    }
    assert_int_equal(rig.fake->calls("aclrtSetDevice"), 2);
}

CASE(the_chip_decides_whether_work_can_be_aborted) {
    const char *const chips[] = {"Ascend910_9391", "Ascend910B", "Ascend910ProB", "Ascend310P3", "Ascend310B1"};
    for (size_t i = 0; i < COUNT(chips); i++) {
        reopen_with((fake_settings_t){.chip = chips[i]});
        assert_int_equal(has(WEIR_CAP_ABORT), i == 0 && is_new());
        open_gate(gate(default_stream()));
        ok(weir_device_stop(rig.device, WEIR_RECOVER_WHOLE_DEVICE));
        ok(weir_device_recover(rig.device, &whole, LONG));
        assert_works(default_stream());
    }
    reopen_with((fake_settings_t){.failing = "aclrtGetSocName", .code = 1});
    assert_false(has(WEIR_CAP_ABORT));
}

CASE(an_abort_that_the_driver_refuses_lets_the_work_run_out) {
    const char *const functions[] = {"aclrtStreamAbort", "aclrtDeviceTaskAbort"};
    for (int whole_device = 0; whole_device < 2; whole_device++) {
        rig.fake->set(&(fake_settings_t){.failing = functions[whole_device], .code = NOT_SUPPORTED});
        gate_t *closed = gate(default_stream());
        ok(weir_device_stop(rig.device, whole_device ? WEIR_RECOVER_WHOLE_DEVICE : 0));
        if (!whole_device) expect(WEIR_ERROR_TIMEOUT, weir_device_recover(rig.device, NULL, 0));
        open_gate(closed);
        ok(weir_device_recover(rig.device, NULL, LONG));
        assert_works(default_stream());
    }
}

CASE(events_are_reused_where_the_driver_allows) {
    weir_stream_t stream = acquire("A");
    for (int i = 0; i < 10; i++) ok(weir_event_synchronize(record(stream), LONG));
    assert_int_equal(rig.fake->calls("aclrtCreateEventExWithFlag"), is_new() ? 1 : 0);
    assert_int_equal(rig.fake->calls("aclrtCreateEvent"), is_new() ? 0 : 10);
}

CASE(a_310p_runs_out_of_events_rather_than_block) {
    int foreign = is_new() ? 1000 : 0; /* only the new driver tells of the host program's */
    reopen_with((fake_settings_t){.chip = "Ascend310P3", .foreign_events = foreign});
    weir_stream_t stream = acquire("A");
    weir_event_t event = new_event(0);
    gate_t *closed = gate(stream);
    int recorded = 0;
    while (weir_event_record(event, stream) == WEIR_OK) recorded++;
    expect(WEIR_ERROR_EXHAUSTED, weir_event_record(event, stream));
    assert_int_equal(recorded, 1023 - foreign);
    open_gate(closed);
    ok(weir_stream_synchronize(stream, LONG));
    ok(weir_event_record(event, stream));
}

static int note_arrival(void *latch) {
    open_latch(latch);
    return block_on(latch);
}

/* Lets the kernels now on the stream end, without a call of Weir's that asks about them. */
static void let_kernels_end(weir_stream_t stream) {
    int (*query)(void *stream, int *status) = NULL;
    *(void **)&query = driver_function("aclrtStreamQuery");
    int status = 1;
    ok(weir_set_current_device(rig.device, 0));
    eventually(query(native_of(stream), &status) == 0 && status == 0);
}

CASE(an_event_tells_of_the_error_that_its_own_query_hides) {
    weir_stream_t stream = acquire("A");
    (void)fail_kernel(stream);
    weir_event_t event = record(stream);
    let_kernels_end(stream);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(event));
    expect_message("an AI core exception: E507015: Inner Error! TraceBack: fake (vendor code 507015)");
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_query(stream));
}

CASE(an_error_that_the_driver_tells_once_reaches_every_waiter) {
    for (int round = 0; round < 10; round++) {
        weir_stream_t stream = acquire("A");
        gate_t *closed = gate(stream);
        (void)fail_kernel(stream);
        task_t *waiters[] = {start_stream_wait(stream), start_stream_wait(stream), start_stream_wait(stream)};
        weir_event_t event = record(stream);
        open_gate(closed);
        for (size_t i = 0; i < COUNT(waiters); i++) expect(WEIR_ERROR_STREAM_FAULT, finish(waiters[i]));
        expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(event));
    }
}

CASE(an_error_that_a_submit_function_consumed_fails_the_work_before_it) {
    weir_stream_t stream = acquire("A");
    weir_event_t event = record(stream);
    let_kernels_end(stream);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_submit(stream, return_code, &(int){AI_CORE_EXCEPTION}, NULL));
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(event));
}

CASE(an_unknown_error_from_a_synchronize_is_not_forgotten) {
    fail_kernel_with(default_stream(), 507899);
    for (int i = 0; i < 2; i++) expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(default_stream(), LONG));
}

CASE(each_class_of_error_is_mapped_and_keeps_its_code) {
    static const struct {
        int code;
        weir_status_t status;
    } classes[] = {
        {100001, WEIR_ERROR_BACKEND},          {107000, WEIR_ERROR_INVALID_ARGUMENT},
        {107003, WEIR_ERROR_INVALID_ARGUMENT}, {107007, WEIR_ERROR_INVALID_ARGUMENT},
        {107015, WEIR_ERROR_BACKEND},          {200006, WEIR_ERROR_UNSUPPORTED},
        {507046, WEIR_ERROR_TIMEOUT},          {107019, WEIR_ERROR_TIMEOUT},
        {507014, WEIR_ERROR_STREAM_FAULT},     {207018, WEIR_ERROR_OUT_OF_MEMORY},
        {207008, WEIR_ERROR_EXHAUSTED},        {107023, WEIR_ERROR_ABORTED},
        {507044, WEIR_ERROR_STREAM_FAULT},     {207016, WEIR_ERROR_BACKEND},
        {507054, WEIR_ERROR_DEVICE_FAULT},     {507056, WEIR_ERROR_DEVICE_FAULT},
        {207006, WEIR_ERROR_UNAVAILABLE},      {507899, WEIR_ERROR_BACKEND},
    };
    for (size_t i = 0; i < COUNT(classes); i++) {
        expect(classes[i].status, weir_stream_submit(default_stream(), return_code, (void *)&classes[i].code, NULL));
        assert_int_equal(weir_last_vendor_code(), classes[i].code);
        ok(weir_device_recover(rig.device, &whole, LONG));
    }
    expect(WEIR_ERROR_DEVICE_LOST, weir_stream_submit(default_stream(), return_code, &(int){507901}, NULL));
}

CASE(a_wait_does_not_expire_in_the_driver_and_leaves_no_text_behind) {
    reopen((weir_config_t){.wait_policy = WEIR_WAIT_BLOCK});
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    (void)fail_kernel(stream);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, SHORT));
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    expect_message("exception: E507015: ");
}

static weir_stream_t import_default_stream(void) {
    weir_stream_t stream = {0};
    ok(weir_stream_import(rig.device, NULL, &stream));
    return stream;
}

CASE(an_event_on_an_import_fails_with_its_stream) {
    weir_stream_t stream = import_default_stream();
    (void)fail_kernel(stream);
    weir_event_t event = record(stream);
    let_kernels_end(stream);
    ok(weir_stream_submit(stream, return_code, &(int){0}, NULL));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(event));
}

CASE(close_ends_although_an_imports_event_was_aborted) {
    for (int whole_device = !is_new(); whole_device < 2; whole_device++) {
        weir_stream_t stream = import_default_stream();
        (void)gate(stream);
        (void)record(stream);
        ok(whole_device ? weir_device_stop(rig.device, WEIR_RECOVER_WHOLE_DEVICE) : weir_stream_abort(stream));
        reopen((weir_config_t){0});
    }
}

CASE(close_waits_for_a_host_function_on_an_import_of_a_stopped_context) {
    need(WEIR_CAP_ABORT);
    reopen((weir_config_t){.options = "acl.failure_mode=stop"});
    weir_stream_t stream = import_default_stream();
    latch_t *latch = new_latch();
    ok(weir_stream_launch(stream, block_on, latch, NULL));
    await_arrival(latch);
    (void)fail_kernel(default_stream());
    expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_synchronize(default_stream(), LONG));
    ok(weir_device_stop(rig.device, WEIR_RECOVER_WHOLE_DEVICE));
    expect(WEIR_ERROR_TIMEOUT, weir_runtime_close(rig.runtime, 0));
}

static void count_drop(void *counter) {
    atomic_fetch_add((atomic_int *)counter, 100);
}

CASE(a_host_function_that_the_host_programs_abort_drops_is_missed) {
    int (*abort_device)(int32_t device, uint32_t milliseconds) = NULL;
    *(void **)&abort_device = driver_function("aclrtDeviceTaskAbort");
    atomic_int fate = 0;
    (void)gate(default_stream());
    ok(weir_stream_launch(default_stream(), bump, &fate, &(weir_work_t){sizeof(weir_work_t), .dropped = count_drop}));
    assert_int_equal(abort_device(0, 1000), 0);
    expect(WEIR_ERROR_ABORTED, weir_stream_synchronize(default_stream(), LONG));
    ok(weir_stream_recover(default_stream(), NULL, LONG));
    assert_int_equal(fate, 100);
}

CASE(a_staged_copy_that_fails_midway_is_finished_by_blocking) {
    char *pinned = allocate(WEIR_MEMORY_PINNED_HOST, 64);
    char *device = allocate(WEIR_MEMORY_DEVICE, 64);
    pinned[1] = 'x';
    rig.fake->set(&(fake_settings_t){.failing = "aclrtMemcpyAsync", .code = 507002});
    ok(weir_stream_copy(default_stream(), device, pinned + 1, 1, WEIR_COPY_TO_DEVICE));
    assert_int_equal(*device, 'x');
}

CASE(an_internal_error_that_stops_the_context_is_a_device_fault) {
    reopen((weir_config_t){.options = "acl.failure_mode=stop"});
    fail_kernel_with(default_stream(), 507001);
    expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_synchronize(default_stream(), LONG));
    ok(weir_device_recover(rig.device, &whole, LONG));
    assert_works(default_stream());
}

CASE(one_thread_runs_host_functions_and_nothing_spins_when_their_streams_go) {
    eventually(count_threads("weir-acl") == 0);
    weir_stream_t stream = acquire("A");
    assert_works(stream);
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_works(acquire("B"));
    assert_int_equal(count_threads("weir-acl"), 1);
    ok(weir_runtime_close(rig.runtime, LONG));
    eventually(count_threads("weir-acl") == 0);
    assert_int_equal(rig.fake->calls("spins"), 0);
}

CASE(a_callback_that_comes_after_its_abort_is_harmless) {
    need(WEIR_CAP_ABORT);
    weir_stream_t ahead = acquire("holds the callback thread");
    weir_stream_t late = acquire("late");
    latch_t *latches[] = {new_latch(), new_latch()};
    atomic_int runs = 0;
    ok(weir_stream_launch(ahead, block_on, latches[0], NULL));
    await_arrival(latches[0]);
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native_of(late), note_arrival, latches[1]), 0);
    ok(weir_stream_launch(late, bump, &runs, NULL));
    await_arrival(latches[1]);
    eventually(weir_stream_recover(late, &force, SHORT) == WEIR_OK);
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native_of(late), block_on, new_latch()), 0);
    static atomic_int later_runs;
    for (int i = 0; i < 8; i++)
        ok(weir_stream_launch(late, bump, &later_runs, NULL)); /* one gets the dropped one's step */
    open_latch(latches[0]);
    assert_works(ahead);
    assert_int_equal(runs + later_runs, 0);
}

CASE(unfit_host_memory_is_staged_and_an_unfit_device_address_blocks) {
    reopen_with((fake_settings_t){.is_board = true});
    weir_stream_t stream = acquire("A");
    char *device = allocate(WEIR_MEMORY_DEVICE, 64);
    char *pinned = allocate(WEIR_MEMORY_PINNED_HOST, 64);
    char pageable[4] = "";
    assert_int_equal((uintptr_t)pinned % 64, 0);
    gate_t *closed = gate(stream);
    ok(weir_stream_copy(stream, device, "abc", 4, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_copy(stream, pinned + 1, device, 4, WEIR_COPY_TO_HOST));
    ok(weir_stream_copy(stream, pageable, device, 4, WEIR_COPY_TO_HOST));
    assert_int_equal(rig.fake->calls("aclrtMemcpy"), 0);
    open_gate(closed);
    ok(weir_stream_copy(stream, pinned + 8, device + 1, 3, WEIR_COPY_TO_HOST));
    assert_int_equal(rig.fake->calls("aclrtMemcpy"), 1);
    assert_string_equal(pinned + 1, "abc");
    assert_string_equal(pageable, "abc");
    assert_string_equal(pinned + 8, "bc");
}

CASE(in_stop_mode_a_failed_task_fails_the_device_until_a_whole_recovery) {
    reopen((weir_config_t){.options = "acl.failure_mode=stop"});
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    (void)fail_kernel(stream);
    weir_event_t event = record(stream);
    (void)gate(stream);
    open_gate(closed);
    expect(WEIR_ERROR_DEVICE_FAULT, weir_event_synchronize(event, LONG));
    assert_int_equal(weir_last_vendor_code(), AI_CORE_EXCEPTION);
    expect(WEIR_ERROR_DEVICE_FAULT, weir_device_recover(rig.device, NULL, LONG));
    expect_message("only WEIR_RECOVER_WHOLE_DEVICE mends");
    assert_int_equal(rig.fake->calls("aclrtDeviceTaskAbort"), 0);
    ok(weir_device_recover(rig.device, &whole, LONG));
    assert_int_equal(rig.fake->calls("aclrtDestroyStreamForce"), 1);
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_works(stream);

    weir_recover_options_t options = in_mode("acl.failure_mode=continue");
    ok(weir_device_recover(rig.device, &options, LONG));
    assert_int_equal(count_logged("keeps the context in stop mode"), 1);
}

CASE(a_stopped_context_on_a_chip_without_abort_is_lost) {
    reopen_with((fake_settings_t){.chip = "Ascend310P3"});
    weir_recover_options_t options = in_mode("acl.failure_mode=stop");
    ok(weir_device_recover(rig.device, &options, LONG));
    (void)fail_kernel(default_stream());
    expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_synchronize(default_stream(), LONG));
    expect(WEIR_ERROR_DEVICE_LOST, weir_device_recover(rig.device, &whole, LONG));
    expect_message("Ascend310P3");
    expect_abandonment();
}

CASE(a_failure_mode_that_the_driver_refuses_is_unsupported_and_harms_nothing) {
    weir_stream_t stream = acquire("A");
    weir_recover_options_t options = in_mode("acl.failure_mode=continue");
    rig.fake->set(&(fake_settings_t){.failing = "aclrtSetStreamFailureMode", .code = NOT_SUPPORTED});
    expect(WEIR_ERROR_UNSUPPORTED, weir_stream_recover(stream, &options, LONG));
    expect_message("acl.failure_mode=continue: aclrtSetStreamFailureMode");
    assert_int_equal(info_of(stream).generation, 0);
    assert_works(stream);
    reopen((weir_config_t){.options = "acl.failure_mode=stop"});
    expect(WEIR_ERROR_UNSUPPORTED, weir_stream_acquire(rig.device, NULL, 0, &stream));
}

CASE(bad_memory_is_read_before_the_abort_and_repaired_after_it) {
    const char *repair = is_new() ? "aclrtRepairError" : "aclrtMemUceRepair";
    fail_kernel_with(default_stream(), MEMORY_ERROR);
    expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_synchronize(default_stream(), LONG));
    expect_message("; call weir_device_recover with WEIR_RECOVER_WHOLE_DEVICE");
    expect(WEIR_ERROR_DEVICE_FAULT, weir_device_recover(rig.device, NULL, LONG));
    assert_string_equal(strrchr(weir_last_error(), ';'), "; add WEIR_RECOVER_WHOLE_DEVICE to the flags");
    rig.fake->set(&(fake_settings_t){.failing = repair, .code = 500000});
    expect(WEIR_ERROR_BACKEND, weir_device_recover(rig.device, &whole, LONG));
    rig.fake->set(&(fake_settings_t){0});
    ok(weir_device_recover(rig.device, &whole, LONG));
    assert_int_equal(rig.fake->calls(repair), 2);
    assert_int_equal(count_logged("repaired 4096 bytes"), 1);
    weir_memory_range_t lost[2];
    size_t count = 0;
    ok(weir_device_take_lost_memory(rig.device, lost, COUNT(lost), &count));
    assert_true(count == 1 && lost[0].start != NULL && lost[0].size == 4096);
    ok(weir_device_take_lost_memory(rig.device, lost, COUNT(lost), &count));
    assert_int_equal(count, 0);
    assert_works(default_stream());
}

CASE(a_dead_device_is_lost_and_the_other_works) {
    fail_kernel_with(default_stream(), LOST_HEARTBEAT);
    expect(WEIR_ERROR_DEVICE_LOST, weir_stream_synchronize(default_stream(), LONG));
    expect(WEIR_ERROR_DEVICE_LOST, weir_device_recover(rig.device, &whole, LONG));
    assert_works(acquire_on(need_second_device(), "unharmed"));
    expect_abandonment();
}

CASE(an_event_whose_record_was_dropped_is_not_reused) {
    need(WEIR_CAP_ABORT);
    weir_stream_t stream = acquire("A");
    (void)gate(stream);
    (void)record(stream);
    ok(weir_stream_abort(stream));
    ok(weir_stream_release(stream));
    eventually(pool_flags().idle == 1);
    (void)record(acquire("B"));
    assert_int_equal(rig.fake->calls("aclrtDestroyEvent"), 1);
}

CASE(a_kernel_fault_does_not_lose_the_device_in_either_mode) {
    for (int stops = 0; stops < 2; stops++) {
        reopen((weir_config_t){.options = stops ? "acl.failure_mode=stop" : NULL});
        (void)fail_kernel(default_stream());
        expect(stops ? WEIR_ERROR_DEVICE_FAULT : WEIR_ERROR_STREAM_FAULT,
               weir_stream_synchronize(default_stream(), LONG));
        expect(stops ? WEIR_ERROR_DEVICE_FAULT : WEIR_OK, weir_device_recover(rig.device, NULL, LONG));
        if (stops) ok(weir_device_recover(rig.device, &whole, LONG));
        assert_works(default_stream());
    }
}

CASE(a_device_that_is_abnormal_straight_after_its_abort_is_lost) {
    need_that(is_new(), "aclrtQueryDeviceStatus");
    rig.fake->set(&(fake_settings_t){.stays_abnormal = true});
    (void)fail_kernel(default_stream());
    expect(WEIR_ERROR_DEVICE_LOST, weir_device_recover(rig.device, &whole, LONG));
}

CASE(the_drivers_text_is_asked_for_only_when_a_failure_is_reported) {
    weir_device_t device;
    ok(weir_current_device(rig.runtime, &device));
    weir_stream_t stream = acquire("A");
    static atomic_int runs;
    assert_works(stream);
    (void)gate(stream);
    ok(weir_stream_launch(stream, bump, &runs, NULL));
    uint64_t reports = rig.fake->calls("aclrtProcessReport");
    eventually(rig.fake->calls("aclrtProcessReport") > reports + 1);
    assert_int_equal(rig.fake->calls("aclGetRecentErrMsg"), 0);
}

CASE(a_notice_is_given_once_and_the_stream_stays_usable) {
    const int notices[] = {507005, 507023, 207003, 207016, 207017};
    weir_stream_t stream = acquire("A");
    for (size_t i = 0; i < COUNT(notices); i++) {
        fail_kernel_with(stream, notices[i]);
        if (i == 0) eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(stream).completed == 1);
        expect(WEIR_ERROR_BACKEND,
               i % 2 == 0 ? weir_stream_synchronize(stream, LONG) : weir_device_synchronize(rig.device, LONG));
        assert_int_equal(weir_last_vendor_code(), notices[i]);
        ok(weir_stream_query(stream));
        assert_works(stream);
    }
    fail_kernel_with(stream, notices[0]);
    ok(weir_stream_release(stream));
    eventually(pool_flags().idle == 1);
    assert_works(acquire("its next holder"));
    assert_int_equal(count_logged("<1> device 0, stream \"A\": aclrtSynchronizeStream"), 6);
}

CASE(an_event_behind_a_failed_kernel_fails_while_its_stream_is_busy) {
    need_prompt_events();
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    (void)fail_kernel(stream);
    weir_event_t event = record(stream);
    (void)gate(stream);
    weir_event_t bystander = record(acquire("B"));
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_synchronize(event, LONG));
    assert_int_equal(weir_last_vendor_code(), AI_CORE_EXCEPTION);
    ok(weir_event_synchronize(bystander, LONG));
}

/* The context gives its error for every stream, whether or not that stream has ended. */
CASE(a_stopped_context_is_no_proof_that_another_streams_kernel_has_ended) {
    reopen((weir_config_t){.options = "acl.failure_mode=stop"});
    weir_stream_t busy = acquire("busy");
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    latch_t *latch = new_latch();
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native_of(busy), block_on, latch), 0);
    await_arrival(latch);
    ok(weir_memory_free_after(rig.device, memory, &busy, 1));
    (void)fail_kernel(default_stream());
    expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_synchronize(default_stream(), LONG));
    expect(WEIR_ERROR_TIMEOUT, weir_device_recover(rig.device, &whole, SHORT));
    assert_int_not_equal(weir_device_recover(rig.device, NULL, SHORT), WEIR_OK); /* a failed abort still needs one */
    assert_int_equal(rig.fake->calls("aclrtDestroyStreamForce") + rig.fake->calls("aclrtFree"), 0);
    open_latch(latch);
    eventually(weir_device_recover(rig.device, &whole, LONG) == WEIR_OK);
    assert_int_equal(stats_of(rig.device).live_bytes, 0);
}

CASE(a_destroy_that_fails_has_still_destroyed) {
    weir_stream_t stream = acquire("A");
    rig.fake->set(&(fake_settings_t){.failing = "aclrtDestroyStream", .code = 507899});
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_works(stream);
}

CASE(a_host_function_that_ran_although_its_launch_failed_counts_as_launched) {
    rig.fake->set(&(fake_settings_t){.half_launches = true});
    assert_works(default_stream());
}

CASE(an_imports_event_that_another_runtime_aborted_does_not_read_ok) {
    weir_stream_t stream = import_default_stream();
    (void)gate(stream);
    weir_event_t event = record(stream);
    weir_runtime_t other = open_another((weir_config_t){0});
    weir_device_t same_card;
    ok(weir_device_get(other, 0, &same_card));
    (void)acquire_on(same_card, NULL);
    ok(weir_device_stop(same_card, WEIR_RECOVER_WHOLE_DEVICE));
    expect(WEIR_ERROR_ABORTED, weir_event_synchronize(event, LONG));
    ok(weir_runtime_close(other, LONG));
}

CASE(a_device_synchronize_elsewhere_holds_no_call_past_its_timeout) {
    weir_stream_t failed = acquire("failed");
    weir_stream_t stream;
    gate_t *closed = gate(default_stream());
    fault_now(failed);
    rig.fake->set(&(fake_settings_t){.synchronizing_device = true});
    expect(WEIR_ERROR_EXHAUSTED, weir_stream_acquire(rig.device, NULL, SHORT, &stream));
    expect_message("while another thread synchronizes the device");
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(failed, NULL, SHORT));
    open_gate(closed);
    assert_works(default_stream());
    rig.fake->set(&(fake_settings_t){0});
    ok(weir_stream_recover(failed, NULL, LONG));
    assert_works(acquire("new"));

    (void)gate(failed);
    rig.fake->set(&(fake_settings_t){.synchronizing_device = true});
    expect(WEIR_ERROR_TIMEOUT, weir_runtime_close(rig.runtime, SHORT));
    rig.fake->set(&(fake_settings_t){0});
}

CASE(a_stream_synchronize_takes_no_events_word_for_it) {
    for (int round = 0; round < 20; round++) {
        weir_stream_t stream = acquire("A");
        gate_t *first = gate(stream);
        (void)fail_kernel(stream);
        task_t *waiter = start_stream_wait(stream);
        eventually(others_are_asleep());
        task_t *rival = start_event_wait(record(stream));
        gate_t *later = gate(stream);
        eventually(others_are_asleep());
        open_gate(first);
        expect(WEIR_ERROR_STREAM_FAULT, finish(waiter));
        (void)finish(rival);
        open_gate(later);
        ok(weir_stream_release(stream));
    }
}

CASE(graphs_are_named_when_they_have_used_up_the_streams) {
    limit_streams(4);
    need(WEIR_CAP_CAPTURE);
    weir_stream_t stream = acquire("decode");
    weir_graph_t graphs[3];
    for (int i = 0; i < 3; i++) ok(weir_capture_begin(stream, 0)), graphs[i] = end_capture(stream);
    expect(WEIR_ERROR_EXHAUSTED, weir_capture_begin(stream, 0));
    expect_message("Weir has 3, captured on \"decode\", \"decode\", \"decode\"");
    expect(WEIR_ERROR_EXHAUSTED, weir_stream_acquire(rig.device, NULL, 0, &(weir_stream_t){0}));
    expect_message("graphs use streams until they are destroyed, and Weir has 3");
    ok(weir_graph_destroy(graphs[0]));
    assert_works(acquire("next"));
}

CASE(only_a_device_abort_stops_a_graph) {
    need(WEIR_CAP_CAPTURE | WEIR_CAP_ABORT);
    weir_stream_t stream = acquire("decode");
    weir_recover_options_t options = {sizeof options, .flags = WEIR_RECOVER_FORCE | WEIR_RECOVER_LEASES};
    ok(weir_capture_begin(stream, 0));
    (void)gate(stream);
    ok(weir_graph_launch(end_capture(stream), stream, NULL));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(stream, &options, 0));
    expect_message("cannot be stopped");
    options.flags |= WEIR_RECOVER_WHOLE_DEVICE;
    ok(weir_device_recover(rig.device, &options, LONG));
    assert_works(stream);
}

CASE(a_batch_is_one_call_to_the_driver) {
    need_that(driver_function("aclrtMemcpyBatchAsync") != NULL, "CANN 8.5");
    char *memory = allocate(WEIR_MEMORY_DEVICE, 128);
    char *pinned = allocate(WEIR_MEMORY_PINNED_HOST, 128);
    const weir_copy_range_t ranges[] = {{memory, pinned + 64, 64}, {memory + 64, pinned, 64}};
    ok(weir_stream_copy_batch(default_stream(), ranges, 2, WEIR_COPY_TO_DEVICE));
    assert_true(rig.fake->calls("aclrtMemcpyBatchAsync") == 1 && rig.fake->calls("aclrtMemcpyAsync") == 0);
    ok(weir_stream_synchronize(default_stream(), LONG));
}

CASE(work_that_the_host_programs_abort_drops_does_not_read_ok) {
    int (*abort_device)(int32_t device, uint32_t milliseconds) = NULL;
    *(void **)&abort_device = driver_function("aclrtDeviceTaskAbort");
    weir_stream_t import = import_default_stream();
    (void)gate(import);
    assert_int_equal(abort_device(0, 1000), 0);
    expect(WEIR_ERROR_ABORTED, weir_stream_synchronize(import, LONG));
    ok(weir_stream_recover(import, NULL, LONG));
    ok(weir_stream_synchronize(import, LONG));
    ok(weir_device_recover(rig.device, NULL, LONG));
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    rig.backend = "acl";
    rig.options = argv[1];
    const struct CMUnitTest tests[] = {
        TEST(a_link_stub_and_no_device_pass_to_the_next_backend_with_advice),
        TEST(opening_activates_nothing_and_a_device_is_set_once),
        TEST(the_chip_decides_whether_work_can_be_aborted),
        TEST(an_abort_that_the_driver_refuses_lets_the_work_run_out),
        TEST(events_are_reused_where_the_driver_allows),
        TEST(a_310p_runs_out_of_events_rather_than_block),
        TEST(an_event_tells_of_the_error_that_its_own_query_hides),
        TEST(an_error_that_the_driver_tells_once_reaches_every_waiter),
        TEST(an_error_that_a_submit_function_consumed_fails_the_work_before_it),
        TEST(an_unknown_error_from_a_synchronize_is_not_forgotten),
        TEST(each_class_of_error_is_mapped_and_keeps_its_code),
        TEST(a_wait_does_not_expire_in_the_driver_and_leaves_no_text_behind),
        TEST(an_event_on_an_import_fails_with_its_stream),
        TEST(close_ends_although_an_imports_event_was_aborted),
        TEST(close_waits_for_a_host_function_on_an_import_of_a_stopped_context),
        TEST(a_host_function_that_the_host_programs_abort_drops_is_missed),
        TEST(a_staged_copy_that_fails_midway_is_finished_by_blocking),
        TEST(an_internal_error_that_stops_the_context_is_a_device_fault),
        TEST(one_thread_runs_host_functions_and_nothing_spins_when_their_streams_go),
        TEST(a_callback_that_comes_after_its_abort_is_harmless),
        TEST(unfit_host_memory_is_staged_and_an_unfit_device_address_blocks),
        TEST(in_stop_mode_a_failed_task_fails_the_device_until_a_whole_recovery),
        TEST(a_stopped_context_on_a_chip_without_abort_is_lost),
        TEST(a_failure_mode_that_the_driver_refuses_is_unsupported_and_harms_nothing),
        TEST(bad_memory_is_read_before_the_abort_and_repaired_after_it),
        TEST(a_dead_device_is_lost_and_the_other_works),
        TEST(an_event_whose_record_was_dropped_is_not_reused),
        TEST(a_kernel_fault_does_not_lose_the_device_in_either_mode),
        TEST(a_device_that_is_abnormal_straight_after_its_abort_is_lost),
        TEST(the_drivers_text_is_asked_for_only_when_a_failure_is_reported),
        TEST(a_notice_is_given_once_and_the_stream_stays_usable),
        TEST(an_event_behind_a_failed_kernel_fails_while_its_stream_is_busy),
        TEST(a_stopped_context_is_no_proof_that_another_streams_kernel_has_ended),
        TEST(a_destroy_that_fails_has_still_destroyed),
        TEST(a_host_function_that_ran_although_its_launch_failed_counts_as_launched),
        TEST(an_imports_event_that_another_runtime_aborted_does_not_read_ok),
        TEST(a_device_synchronize_elsewhere_holds_no_call_past_its_timeout),
        TEST(a_stream_synchronize_takes_no_events_word_for_it),
        TEST(graphs_are_named_when_they_have_used_up_the_streams),
        TEST(only_a_device_abort_stops_a_graph),
        TEST(a_batch_is_one_call_to_the_driver),
        TEST(work_that_the_host_programs_abort_drops_does_not_read_ok),
    };
    return cmocka_run_group_tests_name("acl", tests, NULL, NULL);
}
