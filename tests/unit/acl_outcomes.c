/* On every Ascend chip and CANN: no success is reported behind failed work, a wait ends with its work, and an import
 * stays its owner's. Usage: unit_acl_outcomes acl acl.library=PATH */
#include <pthread.h>
#include <string.h>
#include <weir/observe.h>

#include "rig.h"

enum { AI_CORE_EXCEPTION = 507015, HOST_COPY_FAILED = 507013, WAIT_TIMED_OUT = 107020, NOT_SUPPORTED = 207000 };

/* The framework's own calls. */
#define OWNER(function, ...) ((int (*)())owners_function(#function))(__VA_ARGS__)

static void (*owners_function(const char *name))(void) {
    void (*function)(void) = NULL;
    ok(weir_set_current_device(rig.device, 0));
    *(void **)&function = driver_function(name);
    need_that(function != NULL, name);
    return function;
}

static void *owners_stream(void) {
    void *native = NULL;
    assert_int_equal(OWNER(aclrtCreateStreamWithConfig, &native, 0, 1), 0);
    return native;
}

static weir_stream_t import(void *native) {
    weir_stream_t stream = {0};
    ok(weir_stream_import(rig.device, native, &stream));
    return stream;
}

static int give_code(void *code) {
    return *(const int *)code;
}

static void fail_natively(void *native, int code) {
    static int codes[8];
    static size_t next;
    int *kept = &codes[next++ % COUNT(codes)];
    *kept = code;
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native, give_code, kept), 0);
}

static void count_drop(void *fate) {
    atomic_fetch_add((atomic_int *)fate, 100);
}

/* Queues an event and two dependent streams behind the stream's work, which is held at the gate and then fails. */
static void expect_all_behind_to_fail(weir_stream_t stream, gate_t *closed) {
    static atomic_int fate;
    weir_stream_t first = acquire("waits for it");
    weir_stream_t second = acquire("waits for that");
    weir_event_t event = record(stream);
    bool queues = has(WEIR_CAP_ASYNC_HOST_FN);
    const weir_work_t work = {sizeof work, .dropped = count_drop};
    fate = 0;
    ok(weir_stream_wait_event(first, event));
    ok(weir_stream_wait_stream(second, first));
    if (queues) ok(weir_stream_launch(second, bump, &fate, &work));
    open_gate(closed);
    if (!queues) expect(WEIR_ERROR_STREAM_FAULT, weir_stream_launch(second, bump, &fate, &work));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(second, LONG));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(first, LONG));
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_synchronize(event, LONG));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    ok(weir_stream_recover(second, NULL, LONG));
    assert_int_equal(fate, queues ? 100 : 0);
}

CASE(nothing_succeeds_behind_a_failed_task) {
    const int codes[] = {AI_CORE_EXCEPTION, HOST_COPY_FAILED};
    for (size_t way = 0; way < 2 * COUNT(codes); way++, restart_rig()) {
        weir_stream_t stream = way % 2 == 0 ? acquire("A") : import(NULL);
        gate_t *closed = gate(stream);
        fail_natively(native_of(stream), codes[way / 2]);
        expect_all_behind_to_fail(stream, closed);
        if (way % 2 == 1) assert_int_equal(OWNER(aclrtSynchronizeStream, NULL), codes[way / 2]);
    }
}

/* Nobody asks Weir anything until the device has passed the function. */
CASE(a_host_function_does_not_run_behind_a_failure_that_weir_has_yet_to_report) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    for (int imported = 0; imported < 2; imported++, restart_rig()) {
        static atomic_int runs;
        weir_stream_t streams[] = {imported ? import(NULL) : acquire("A"), acquire("B"), acquire("C")};
        gate_t *closed = gate(streams[0]);
        (void)fail_kernel(streams[0]);
        if (!imported || driver_function("aclrtCreateEventExWithFlag") != NULL)
            ok(weir_stream_launch(streams[0], bump, &runs, NULL));
        ok(weir_stream_wait_stream(streams[1], streams[0]));
        ok(weir_stream_wait_stream(streams[2], streams[1]));
        ok(weir_stream_launch(streams[2], bump, &runs, NULL));
        open_gate(closed);
        (void)OWNER(aclrtSynchronizeStream, native_of(streams[0]));
        assert_int_equal(OWNER(aclrtSynchronizeStream, native_of(streams[2])), 0);
        assert_int_equal(runs, 0);
        for (size_t i = 0; i < COUNT(streams); i++)
            expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(streams[i], LONG));
    }
}

static weir_graph_t capture_a_failure(weir_stream_t stream) {
    ok(weir_capture_begin(stream, 0));
    (void)fail_kernel(stream);
    return end_capture(stream);
}

CASE(nothing_succeeds_behind_a_failed_graph) {
    need(WEIR_CAP_CAPTURE);
    for (int way = 0; way < 4; way++, restart_rig()) {
        if (way / 2 == 1) rig.fake->set(&(fake_settings_t){.failing = "aclmdlRIGetStreams", .code = NOT_SUPPORTED});
        weir_stream_t stream = way % 2 == 0 ? acquire("A") : import(NULL);
        weir_graph_t graph = capture_a_failure(acquire("captures"));
        gate_t *closed = gate(stream);
        ok(weir_graph_launch(graph, stream, NULL));
        expect_all_behind_to_fail(stream, closed);
        assert_works(acquire("bystander"));
    }
}

CASE(nothing_succeeds_behind_a_failed_graph_of_the_frameworks) {
    need(WEIR_CAP_CAPTURE);
    for (int imported = 0; imported < 2; imported++, restart_rig()) {
        void *graph = NULL;
        void *captures = owners_stream();
        assert_int_equal(OWNER(aclmdlRICaptureBegin, captures, 2), 0);
        fail_natively(captures, AI_CORE_EXCEPTION);
        assert_int_equal(OWNER(aclmdlRICaptureEnd, captures, &graph), 0);
        weir_stream_t stream = imported ? import(NULL) : acquire("A");
        gate_t *closed = gate(stream);
        assert_int_equal(OWNER(aclmdlRIExecuteAsync, graph, native_of(stream)), 0);
        expect_all_behind_to_fail(stream, closed);
        if (imported) assert_int_equal(OWNER(aclrtSynchronizeStream, NULL), AI_CORE_EXCEPTION);
        assert_int_equal(OWNER(aclmdlRIDestroy, graph) + OWNER(aclrtDestroyStream, captures), 0);
    }
}

CASE(nothing_succeeds_behind_a_wait_that_timed_out_without_a_callback) {
    need_prompt_events();
    need(WEIR_CAP_ABORT);
    for (int imported = 0; imported < 2; imported++, restart_rig()) {
        weir_stream_t stream = imported ? import(NULL) : acquire("A");
        gate_t *closed = gate(stream);
        fail_natively(native_of(stream), WAIT_TIMED_OUT);
        expect_all_behind_to_fail(stream, closed);
    }
}

CASE(weirs_own_waits_are_exempt_from_the_host_programs_time_limit) {
    need_that(driver_function("aclrtStreamWaitEventWithTimeout") != NULL, "a wait with a limit of its own");
    rig.fake->set(&(fake_settings_t){.waits_time_out = true});
    weir_stream_t source = acquire("A");
    gate_t *closed = gate(source);
    ok(weir_stream_wait_stream(default_stream(), source));
    open_gate(closed);
    ok(weir_stream_synchronize(default_stream(), LONG));
}

CASE(without_the_callback_an_event_waits_for_its_stream_and_an_import_is_refused) {
    bool newest = driver_function("aclrtExceptionInfoCallbackRegister") != NULL;
    ok(weir_runtime_close(rig.runtime, LONG));
    rig.fake->set(
        &(fake_settings_t){.failing = newest ? "aclrtExceptionInfoCallbackRegister" : "rtRegTaskFailCallbackByModule",
                           .code = NOT_SUPPORTED});
    reopen((weir_config_t){0});
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    (void)fail_kernel(stream);
    weir_event_t event = record(stream);
    gate_t *later = gate(stream);
    open_gate(closed);
    expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(event, 20 * SHORT));
    open_gate(later);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_synchronize(event, LONG));
    expect(WEIR_ERROR_UNSUPPORTED, weir_stream_import(rig.device, NULL, &stream));
    expect_message("take the error from the stream's owner");
}

CASE(an_event_ahead_of_blocked_work_never_hides_a_failure) {
    weir_stream_t stream = acquire("A");
    (void)fail_kernel(stream);
    weir_event_t event = record(stream);
    (void)gate(stream);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_synchronize(event, LONG));
}

CASE(polling_alone_sees_a_failure_that_the_drivers_monitor_misses) {
    weir_stream_t streams[] = {acquire("A"), acquire("B"), acquire("C"), acquire("D"), import(NULL)};
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    for (size_t i = 0; i < COUNT(streams); i++) fail_kernel_with(streams[i], HOST_COPY_FAILED);
    weir_event_t event = record(streams[3]);
    eventually(weir_stream_query(streams[0]) == WEIR_ERROR_STREAM_FAULT);
    ok(weir_stream_notify(streams[1], notifier, take_notice, &notice));
    dispatch_until(notifier, &notice.runs, 1);
    expect(WEIR_ERROR_STREAM_FAULT, notice.status);
    ok(weir_stream_recover(streams[2], NULL, LONG));
    eventually(weir_event_query(event) == WEIR_ERROR_STREAM_FAULT);
    eventually(weir_stream_query(streams[4]) == WEIR_ERROR_STREAM_FAULT);
}

CASE(a_failure_is_seen_while_more_streams_hang_than_there_are_waiters) {
    weir_notifier_t notifier = new_notifier();
    static notice_t others;
    for (int i = 0; i < 20; i++) {
        weir_stream_t stream = acquire("hangs");
        (void)gate(stream);
        ok(weir_stream_notify(stream, notifier, take_notice, &others));
    }
    fail_kernel_with(default_stream(), HOST_COPY_FAILED);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(default_stream(), LONG));
}

CASE(a_wait_ends_with_its_work_although_the_drivers_own_would_not) {
    rig.fake->set(&(fake_settings_t){.synchronizes_outlast = true});
    for (int of_event = 0; of_event < 2; of_event++) {
        weir_stream_t stream = acquire("A");
        gate_t *closed = gate(stream);
        task_t *waiter = of_event ? start_event_wait(record(stream)) : start_stream_wait(stream);
        eventually(others_are_asleep());
        open_gate(closed);
        ok(finish(waiter));
    }
}

static weir_status_t fill_often(void *memory) {
    weir_stream_t stream;
    weir_status_t status = weir_default_stream(rig.device, &stream);
    for (int i = 0; i < 200 && status == WEIR_OK; i++) status = weir_stream_fill(stream, memory, 0, 64);
    return status;
}

CASE(a_waiter_never_holds_up_a_submitter) {
    gate_t *closed = gate(default_stream());
    task_t *waiter = start_stream_wait(default_stream());
    eventually(others_are_asleep());
    ok(finish(start(fill_often, allocate(WEIR_MEMORY_DEVICE, 64))));
    open_gate(closed);
    ok(finish(waiter));
}

CASE(a_wait_that_timed_out_leaves_a_later_error_to_the_owner) {
    weir_stream_t stream = import(NULL);
    gate_t *closed = gate(stream);
    fail_natively(NULL, AI_CORE_EXCEPTION);
    eventually(weir_stream_synchronize(stream, SHORT) == WEIR_ERROR_TIMEOUT && count_threads("weir-worker") > 0);
    eventually(others_are_asleep());
    open_gate(closed);
    eventually(info_of(stream).health == WEIR_ERROR_STREAM_FAULT);
    ok(weir_stream_recover(stream, NULL, LONG));
    ok(weir_stream_synchronize(stream, LONG)); /* on the 310P a query may lag */
    assert_works(stream);
    ok(weir_stream_release(stream));
    assert_int_equal(OWNER(aclrtSynchronizeStream, NULL), AI_CORE_EXCEPTION);
}

CASE(an_import_keeps_its_place_for_a_subscriber) {
    void *native = owners_stream();
    char *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    char text[4] = "";
    weir_stream_t stream = import(native);
    ok(weir_stream_copy(stream, memory, "abc", 4, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_copy(stream, text, memory, 4, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(stream, LONG));
    assert_string_equal(text, "abc");
    assert_int_equal(OWNER(aclrtSubscribeReport, (uint64_t)pthread_self(), native), 0);
    assert_works(stream);
    ok(weir_stream_release(stream));
    assert_int_equal(OWNER(aclrtDestroyStream, native), 0);
}

static void need_relays(void) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    need_that(driver_function("aclrtCreateEventExWithFlag") != NULL, "events that can be recorded again");
}

CASE(a_host_function_on_an_import_holds_back_its_later_work) {
    need_relays();
    weir_stream_t stream = import(NULL);
    latch_t *latch = new_latch();
    ok(weir_stream_launch(stream, block_on, latch, NULL));
    weir_event_t event = record(stream);
    await_arrival(latch);
    expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(event, 10 * SHORT));
    open_latch(latch);
    ok(weir_event_synchronize(event, LONG));
}

CASE(an_import_inherits_a_failure_but_not_through_an_id_that_is_used_again) {
    for (int destroyed = 0; destroyed < 2; destroyed++) {
        void *native = owners_stream();
        fail_natively(native, AI_CORE_EXCEPTION);
        assert_int_equal(OWNER(aclrtSynchronizeStream, native), AI_CORE_EXCEPTION);
        if (destroyed) assert_int_equal(OWNER(aclrtDestroyStream, native), 0);
        if (destroyed) native = owners_stream();
        weir_stream_t stream = import(native);
        expect(destroyed ? WEIR_OK : WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
        ok(weir_stream_release(stream));
        assert_int_equal(OWNER(aclrtDestroyStream, native), 0);
    }
}

CASE(a_failure_does_not_carry_the_text_of_an_older_one) {
    weir_stream_t stream = import(NULL);
    assert_int_not_equal(OWNER(aclrtMalloc, &(void *){NULL}, SIZE_MAX / 2, 0), 0);
    weir_event_t event = record(stream);
    fail_natively(NULL, AI_CORE_EXCEPTION);
    (void)OWNER(aclrtSynchronizeStream, NULL);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_synchronize(event, LONG));
    assert_null(strstr(weir_last_error(), "207001"));
}

CASE(an_event_of_an_ended_capture_is_refused_although_another_has_its_id) {
    need(WEIR_CAP_CAPTURE);
    weir_stream_t stream = acquire("A");
    ok(weir_capture_begin(stream, 0));
    weir_event_t event = record(stream);
    ok(weir_graph_destroy(end_capture(stream)));
    eventually(weir_device_refresh(rig.device) == WEIR_OK && rig.fake->calls("graphs") == 0);
    ok(weir_capture_begin(stream, 0));
    expect(WEIR_ERROR_CAPTURING, weir_stream_wait_event(default_stream(), event));
    (void)end_capture(stream);
}

CASE(a_reset_by_the_host_program_is_named) {
    assert_works(default_stream());
    rig.fake->set(&(fake_settings_t){.was_reset = true});
    expect(WEIR_ERROR_DEVICE_LOST, weir_stream_submit(default_stream(), return_code, &(int){0}, NULL));
    expect_message("the host program has reset the device");
}

CASE(a_failure_outlives_its_import_until_a_recovery) {
    weir_stream_t stream = import(NULL);
    fail_natively(NULL, AI_CORE_EXCEPTION);
    weir_event_t event = record(stream);
    ok(weir_stream_release(stream));
    assert_int_equal(OWNER(aclrtSynchronizeStream, NULL), AI_CORE_EXCEPTION);
    for (int round = 0; round < 3; round++) {
        expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream = import(NULL), LONG));
        if (round == 2) ok(weir_stream_recover(stream, NULL, LONG));
        ok(weir_stream_release(stream));
    }
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(event));
    assert_works(import(NULL));
}

static int fail_if_told(void *code) {
    return atomic_load((atomic_int *)code);
}

CASE(a_launch_that_has_ended_takes_no_blame) {
    need(WEIR_CAP_CAPTURE);
    static atomic_int code;
    weir_stream_t streams[] = {acquire("A"), acquire("B")};
    ok(weir_capture_begin(streams[0], 0));
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native_of(streams[0]), fail_if_told, &code), 0);
    weir_graph_t graph = end_capture(streams[0]);
    code = 0;
    ok(weir_graph_launch(graph, streams[0], NULL));
    ok(weir_stream_synchronize(streams[0], LONG));
    gate_t *closed = gate(streams[0]);
    code = AI_CORE_EXCEPTION;
    ok(weir_graph_launch(graph, streams[1], NULL));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(streams[1], LONG));
    open_gate(closed);
    assert_works(streams[0]);
}

CASE(a_failure_on_a_stream_that_weir_does_not_know_harms_no_other) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    static atomic_int runs;
    weir_stream_t streams[] = {acquire("A"), import(NULL)};
    gate_t *gates[] = {gate(streams[0]), gate(streams[1])};
    ok(weir_stream_launch(streams[0], bump, &runs, NULL));
    void *native = owners_stream();
    fail_natively(native, AI_CORE_EXCEPTION);
    assert_int_equal(OWNER(aclrtSynchronizeStream, native), AI_CORE_EXCEPTION);
    for (int i = 0; i < 2; i++) open_gate(gates[i]), ok(weir_stream_synchronize(streams[i], LONG));
    assert_int_equal(OWNER(aclrtDestroyStream, native), 0);
}

CASE(a_host_function_after_its_owners_abort_does_not_hang_the_stream) {
    need_relays();
    need(WEIR_CAP_ABORT);
    for (int same_import = 0; same_import < 2; same_import++, restart_rig()) {
        static atomic_int runs;
        weir_stream_t stream = import(NULL);
        (void)gate(stream);
        ok(weir_stream_launch(stream, bump, &runs, NULL));
        weir_stream_t next = same_import ? stream : import(NULL);
        assert_int_equal(OWNER(aclrtStreamAbort, NULL), 0);
        expect(same_import ? WEIR_ERROR_ABORTED : WEIR_OK, weir_stream_launch(next, bump, &runs, NULL));
        assert_int_equal(OWNER(aclrtSynchronizeStreamWithTimeout, NULL, LONG_MS), 0);
        expect(WEIR_ERROR_ABORTED, weir_stream_synchronize(stream, LONG));
        ok(weir_stream_recover(stream, NULL, LONG));
        assert_works(stream);
    }
}

CASE(imports_of_one_stream_take_one_more_between_them) {
    need_relays();
    static atomic_int runs;
    weir_stream_t stream = import(NULL);
    (void)gate(stream);
    for (int i = 0; i < 20; i++) {
        ok(weir_stream_launch(stream = import(NULL), bump, &runs, NULL));
        ok(weir_stream_release(stream));
    }
    assert_int_equal(stats_of(rig.device).live_streams, 1);
}

CASE(a_host_function_that_is_skipped_is_dropped_although_nobody_asks) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    static atomic_int fate;
    gate_t *closed = gate(default_stream());
    (void)fail_kernel(default_stream());
    ok(weir_stream_launch(default_stream(), bump, &fate, &(weir_work_t){sizeof(weir_work_t), .dropped = count_drop}));
    open_gate(closed);
    (void)OWNER(aclrtSynchronizeStream, native_of(default_stream()));
    eventually(fate == 100);
}

CASE(a_recovery_ends_although_it_waits_behind_a_failure_that_nobody_asks_about) {
    weir_stream_t source = acquire("A");
    weir_stream_t stream = acquire("B");
    gate_t *closed = gate(source);
    fail_kernel_with(source, HOST_COPY_FAILED);
    ok(weir_stream_wait_stream(stream, source));
    ok(weir_stream_abort(source));
    open_gate(closed);
    ok(weir_stream_recover(stream, NULL, LONG));
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        TEST(nothing_succeeds_behind_a_failed_task),
        TEST(a_host_function_does_not_run_behind_a_failure_that_weir_has_yet_to_report),
        TEST(nothing_succeeds_behind_a_failed_graph),
        TEST(nothing_succeeds_behind_a_failed_graph_of_the_frameworks),
        TEST(nothing_succeeds_behind_a_wait_that_timed_out_without_a_callback),
        TEST(weirs_own_waits_are_exempt_from_the_host_programs_time_limit),
        TEST(without_the_callback_an_event_waits_for_its_stream_and_an_import_is_refused),
        TEST(an_event_ahead_of_blocked_work_never_hides_a_failure),
        TEST(polling_alone_sees_a_failure_that_the_drivers_monitor_misses),
        TEST(a_failure_is_seen_while_more_streams_hang_than_there_are_waiters),
        TEST(a_wait_ends_with_its_work_although_the_drivers_own_would_not),
        TEST(a_waiter_never_holds_up_a_submitter),
        TEST(a_wait_that_timed_out_leaves_a_later_error_to_the_owner),
        TEST(an_import_keeps_its_place_for_a_subscriber),
        TEST(a_host_function_on_an_import_holds_back_its_later_work),
        TEST(an_import_inherits_a_failure_but_not_through_an_id_that_is_used_again),
        TEST(a_failure_does_not_carry_the_text_of_an_older_one),
        TEST(an_event_of_an_ended_capture_is_refused_although_another_has_its_id),
        TEST(a_reset_by_the_host_program_is_named),
        TEST(a_failure_outlives_its_import_until_a_recovery),
        TEST(a_launch_that_has_ended_takes_no_blame),
        TEST(a_failure_on_a_stream_that_weir_does_not_know_harms_no_other),
        TEST(a_host_function_after_its_owners_abort_does_not_hang_the_stream),
        TEST(imports_of_one_stream_take_one_more_between_them),
        TEST(a_host_function_that_is_skipped_is_dropped_although_nobody_asks),
        TEST(a_recovery_ends_although_it_waits_behind_a_failure_that_nobody_asks_about),
    };
    return cmocka_run_group_tests_name("acl_outcomes", tests, NULL, NULL);
}
