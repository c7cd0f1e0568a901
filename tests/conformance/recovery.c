/* Stream and device recovery. */
#include "suite.h"

static const weir_recover_options_t force = {sizeof force, "test", NULL, WEIR_RECOVER_FORCE};

static weir_status_t recover_device(void *arg) {
    (void)arg;
    return weir_device_recover(rig.device, NULL, WEIR_FOREVER);
}

CASE(recovery_keeps_handles_names_priorities_and_memory) {
    weir_stream_t streams[4] = {default_stream()};
    weir_acquire_options_t options = {sizeof options, "urgent", WEIR_PRIORITY_HIGH, 0};
    ok(weir_secondary_stream(rig.device, &streams[1]));
    ok(weir_stream_shared(rig.device, WEIR_PRIORITY_NORMAL, &streams[2]));
    ok(weir_stream_acquire(rig.device, &options, 0, &streams[3]));
    ok(weir_set_current_stream(streams[3], NULL));
    ok(weir_stream_release(acquire("idle")));
    char *memory = allocate(WEIR_MEMORY_DEVICE, 4);
    for (size_t i = 0; i < COUNT(streams); i++) ok(weir_stream_fill(streams[i], memory + i, (uint8_t)('a' + i), 1));

    ok(weir_device_recover(rig.device, &(weir_recover_options_t){sizeof force, .reason = "a new compiler"}, LONG));
    assert_int_equal(count_logged("a new compiler"), 1);
    for (size_t i = 0; i < COUNT(streams); i++) {
        assert_int_equal(info_of(streams[i]).generation, 1);
        assert_works(streams[i]);
    }
    assert_string_equal(info_of(streams[3]).name, "urgent");
    assert_int_equal(info_of(streams[3]).priority, WEIR_PRIORITY_HIGH);
    assert_int_equal(current_stream(rig.device).id, streams[3].id);
    assert_true(pool_flags().idle == 1 && pool_flags().held == 1);
    char text[5] = "";
    ok(weir_stream_copy(streams[0], text, memory, 4, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(streams[0], LONG));
    assert_string_equal(text, "abcd");
}

CASE(stream_recovery_touches_one_stream) {
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    (void)gate(b);
    ok(weir_stream_recover(a, NULL, 0));
    assert_int_equal(info_of(a).generation, 1);
    assert_int_equal(info_of(b).generation, 0);
    expect(WEIR_NOT_READY, weir_stream_query(b));
}

CASE(healthy_work_drains_first_and_a_timeout_drops_none) {
    weir_stream_t stream = acquire("busy");
    gate_t *closed = gate(stream);
    weir_event_t event = record(stream);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(stream, NULL, 0));
    expect(WEIR_ERROR_TIMEOUT, weir_device_recover(rig.device, NULL, SHORT));
    expect_message("WEIR_RECOVER_FORCE");
    assert_int_equal(info_of(stream).generation + info_of(default_stream()).generation, 0);
    ok(info_of(stream).health);

    task_t *recovery = start(recover_device, NULL);
    task_t *waiter = start_stream_wait(stream);
    open_gate(closed);
    ok(finish(recovery));
    ok(finish(waiter));
    ok(weir_event_query(event));
    assert_works(stream);
}

CASE(force_drops_pending_work_and_the_loss_is_never_hidden) {
    weir_stream_t lost = acquire("lost");
    weir_stream_t released = acquire("released");
    weir_stream_t idle = acquire("idle");
    assert_works(idle);
    gate_t *gates[] = {gate(lost), gate(released), gate(default_stream())};
    weir_event_t event = record(default_stream());
    if (!rig.steerable || !has(WEIR_CAP_ABORT)) {
        expect(WEIR_ERROR_TIMEOUT, weir_device_recover(rig.device, &force, 0));
        for (size_t i = 0; i < COUNT(gates); i++) open_gate(gates[i]);
    }
    eventually(weir_device_recover(rig.device, &force, SHORT) == WEIR_OK);
    assert_works(idle);
    assert_works(default_stream());
    ok(weir_device_recover(rig.device, NULL, LONG));

    expect(WEIR_ERROR_ABORTED, weir_event_query(event));
    expect(WEIR_ERROR_ABORTED, weir_stream_synchronize(lost, LONG));
    ok(weir_stream_recover(lost, NULL, LONG));
    assert_works(lost);
    expect(WEIR_ERROR_ABORTED, weir_stream_query(released));
    ok(weir_stream_release(released));
    eventually(pool_flags().idle == 1);
    assert_works(acquire("its next holder"));
}

CASE(an_idle_lease_comes_through_a_stop_unharmed) {
    weir_stream_t stream = acquire("idle");
    assert_works(stream);
    ok(weir_device_stop(rig.device, 0));
    expect(WEIR_ERROR_ABORTED, weir_stream_query(stream));
    ok(weir_device_recover(rig.device, NULL, LONG));
    assert_works(stream);
}

CASE(recovery_waits_for_user_code_even_when_forced) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    weir_stream_t stream = acquire("stuck");
    latch_t *latch = new_latch();
    ok(weir_stream_launch(stream, block_on, latch, NULL));
    await_arrival(latch);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(stream, &force, 0));
    expect_message("cannot be stopped");
    expect(WEIR_ERROR_ABORTED, weir_stream_query(stream));
    open_latch(latch);
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_works(stream);
}

typedef struct {
    weir_stream_t stream;
    latch_t *latch;
    weir_event_t event;
    uint64_t generation;
} submitter_t;

static int record_after_latch(void *native, void *arg) {
    (void)native;
    submitter_t *submitter = arg;
    weir_stream_info_t info = {.struct_size = sizeof info};
    (void)block_on(submitter->latch);
    (void)weir_stream_info(submitter->stream, &info);
    submitter->generation = info.generation;
    return weir_event_record(submitter->event, submitter->stream) != WEIR_OK;
}

static weir_status_t submit(void *submitter) {
    return weir_stream_submit(((submitter_t *)submitter)->stream, record_after_latch, submitter, NULL);
}

CASE(a_submit_function_holds_off_recovery) {
    submitter_t submitter = {acquire("A"), new_latch(), new_event(0), 9};
    task_t *task = start(submit, &submitter);
    await_arrival(submitter.latch);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(submitter.stream, NULL, SHORT));
    task_t *recovery = start(recover_device, NULL);
    open_latch(submitter.latch);
    ok(finish(task));
    ok(finish(recovery));
    assert_int_equal(submitter.generation, 0);
    ok(weir_event_query(submitter.event));
}

CASE(queries_notifications_and_release_do_not_wait_for_a_recovery) {
    weir_stream_t stream = acquire("busy");
    weir_stream_t other = acquire("other");
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    (void)native_of(stream);
    gate_t *closed = gate(stream);
    task_t *recovery = start(recover_device, NULL);
    for (int i = 0; i < 50; i++) {
        expect(WEIR_NOT_READY, weir_stream_query(stream));
        ok(info_of(stream).health);
        ok(weir_stream_notify(stream, notifier, take_notice, &notice));
        ok(weir_notifier_dispatch(notifier, NULL));
    }
    ok(weir_stream_release(other));
    assert_false(has_finished(recovery));
    open_gate(closed);
    ok(finish(recovery));
    dispatch_until(notifier, &notice.runs, 50);
    ok(notice.status);
}

static weir_status_t launch_many(void *counter) {
    weir_stream_t stream;
    weir_status_t status = weir_default_stream(rig.device, &stream);
    for (int i = 0; i < 1000 && status == WEIR_OK; i++) status = weir_stream_launch(stream, bump, counter, NULL);
    return status;
}

CASE(submissions_wait_for_a_rebuild_and_none_is_lost) {
    atomic_int runs = 0;
    task_t *launcher = start(launch_many, &runs);
    for (int i = 0; i < 20; i++) ok(weir_device_recover(rig.device, NULL, LONG));
    ok(finish(launcher));
    ok(weir_device_synchronize(rig.device, LONG));
    assert_int_equal(runs, 1000);
}

CASE(recovery_leaks_nothing_and_works_at_the_stream_limit) {
    if (rig.steerable) limit_streams(2);
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    for (int round = 0; round < 20; round++) {
        int code = fail_in_order(a);
        weir_event_t event = record(a);
        accepted(weir_stream_wait_event(b, event));
        if (round % 2 == 0) ok(weir_event_destroy(event));
        ok(weir_device_recover(rig.device, NULL, LONG));
        if (rig.steerable) assert_int_equal(stats_of(rig.device).live_streams, 2);
        if (rig.steerable) assert_int_equal(stats_of(rig.device).live_events, 0);
        expect(WEIR_ERROR_STREAM_FAULT, weir_stream_query(b));
        assert_int_equal(weir_last_vendor_code(), code);
        ok(weir_stream_recover(a, NULL, LONG));
        ok(weir_stream_recover(b, NULL, LONG));
    }
}

/* False once the recovery makes fewer than `nth` backend calls. */
static bool recover_with_failing_call(uint64_t nth, bool persistent) {
    weir_stream_t a = acquire("A");
    assert_works(default_stream());
    ok(weir_sim_fault(a, WEIR_ERROR_STREAM_FAULT, 1));
    weir_event_t events[] = {record(a), record(a), record(default_stream())};
    ok(weir_event_destroy(events[0]));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(a, LONG));

    ok(weir_sim_fail_call(rig.runtime, nth, persistent));
    weir_status_t status = weir_device_recover(rig.device, NULL, LONG);
    ok(weir_event_destroy(events[1]));
    ok(weir_sim_fail_call(rig.runtime, 0, false));
    if (status != WEIR_OK) expect(WEIR_ERROR_BACKEND, status);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_query(a));

    eventually(weir_device_recover(rig.device, NULL, LONG) == WEIR_OK); /* a waiter may hand in its failure late */
    ok(weir_event_query(events[2]));
    ok(weir_event_destroy(events[2]));
    assert_int_equal(stats_of(rig.device).live_events, 0);
    ok(weir_stream_recover(a, NULL, LONG));
    assert_works(a);
    assert_works(default_stream());
    assert_int_equal(stats_of(rig.device).live_streams, 2);
    ok(weir_stream_release(a));
    return status != WEIR_OK;
}

CASE(a_recovery_that_fails_midway_is_finished_by_the_next) {
    need_simulator();
    uint64_t nth = 1;
    for (; recover_with_failing_call(nth, true); nth++) (void)recover_with_failing_call(nth, false);
    assert_true(nth > 8);
}

static int launch_natively(void *native, void *counter) {
    return launch_kernel(native, bump, counter);
}

static bool runs_work_behind_a_fault(weir_stream_t stream) {
    atomic_int runs = 0;
    gate_t *closed = gate(stream);
    ok(weir_sim_fault(stream, WEIR_ERROR_STREAM_FAULT, 1));
    ok(weir_stream_submit(stream, launch_natively, &runs, NULL));
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    ok(weir_stream_recover(stream, NULL, LONG));
    return runs == 1;
}

CASE(recovery_options_reach_the_new_streams_and_end_with_the_lease) {
    need_simulator();
    reopen((weir_config_t){.options = "sim.failure_mode=stop", .pool_streams = 1});
    weir_recover_options_t options = {sizeof options, NULL, "acl.failure_mode=continue,sim.failure_mode=maybe", 0};
    weir_stream_t stream = acquire("tuner");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_recover(stream, &options, LONG));
    options.options = "sim.devices=3";
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_recover(stream, &options, LONG));
    assert_int_equal(info_of(stream).generation, 0);

    options.options = "acl.failure_mode=continue,sim.failure_mode=continue";
    ok(weir_stream_recover(stream, &options, LONG));
    assert_true(runs_work_behind_a_fault(stream));
    assert_true(runs_work_behind_a_fault(stream));
    assert_false(runs_work_behind_a_fault(default_stream()));
    ok(weir_stream_release(stream));
    assert_false(runs_work_behind_a_fault(acquire("its next holder")));

    ok(weir_device_recover(rig.device, &options, LONG));
    ok(weir_stream_shared(rig.device, WEIR_PRIORITY_NORMAL, &stream));
    assert_true(runs_work_behind_a_fault(stream));
    assert_true(runs_work_behind_a_fault(default_stream()));
}

CASE(native_work_that_came_after_an_abort_is_waited_for) {
    need_kernels();
    weir_stream_t stream = acquire("framework");
    void *native = native_of(stream);
    latch_t *latch = new_latch();
    ok(weir_set_current_device(rig.device, 0));
    ok(weir_device_stop(rig.device, 0));
    assert_int_equal(launch_kernel(native, block_on, latch), 0);
    await_arrival(latch);
    bool stops_it = !rig.steerable && has(WEIR_CAP_ABORT); /* and does not know of another runtime's host function */
    if (!stops_it) expect(WEIR_ERROR_TIMEOUT, weir_device_recover(rig.device, NULL, 0));
    open_latch(latch);
    ok(weir_device_recover(rig.device, NULL, LONG));
    if (has(WEIR_CAP_ABORT) && rig.steerable) expect(WEIR_ERROR_ABORTED, weir_stream_query(stream));
}

CASE(work_ahead_of_a_failed_wait_is_healthy) {
    need(WEIR_CAP_ASYNC_COPY);
    need_that(has_safe_events(), "events that are safe behind a fault");
    weir_stream_t faulty = acquire("faulty");
    fault_now(faulty);
    for (int released = 0; released < 2; released++) {
        weir_stream_t stream = acquire("waiter");
        char *memory = allocate(WEIR_MEMORY_DEVICE, 1);
        char byte = 0;
        ok(weir_stream_fill(stream, memory, 'a', 1));
        ok(weir_stream_synchronize(stream, LONG));
        gate_t *closed = gate(stream);
        ok(weir_stream_fill(stream, memory, 'b', 1));
        ok(weir_stream_wait_stream(stream, faulty));
        if (released) ok(weir_stream_release(stream));
        if (!released) expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(stream, NULL, SHORT));
        assert_int_equal(pool_flags().draining, released);
        open_gate(closed);
        ok(weir_device_recover(rig.device, NULL, LONG));
        ok(weir_stream_copy(default_stream(), &byte, memory, 1, WEIR_COPY_TO_HOST));
        ok(weir_stream_synchronize(default_stream(), LONG));
        assert_int_equal(byte, 'b');
    }
}

static weir_status_t recover_for_a_while(void *stream) {
    return weir_stream_recover(*(weir_stream_t *)stream, NULL, WEIR_MS(200));
}

CASE(a_fault_during_the_drain_spares_the_work_ahead_of_it) {
    need_prompt_events();
    need_that(has_safe_events(), "events that are safe behind a fault");
    weir_stream_t stream = acquire("waiter");
    weir_stream_t other = acquire("aborted");
    gate_t *closed = gate(stream);
    weir_event_t healthy = record(stream);
    (void)gate(other);
    ok(weir_stream_wait_stream(stream, other));
    uint64_t calls = rig.steerable ? stats_of(rig.device).backend_calls : 0;
    task_t *recovery = start(recover_for_a_while, &stream);
    eventually(!rig.steerable || stats_of(rig.device).backend_calls > calls || has_finished(recovery));
    ok(weir_stream_abort(other));
    expect(WEIR_ERROR_TIMEOUT, finish(recovery));
    open_gate(closed);
    ok(weir_event_synchronize(healthy, LONG));
}

typedef struct {
    atomic_bool over;
    weir_status_t (*call)(void);
} pest_t;

static weir_status_t pester(void *arg) {
    pest_t *pest = arg;
    while (!atomic_load(&pest->over) && pest->call() != WEIR_ERROR_STALE_HANDLE) {
    }
    return WEIR_OK;
}

static weir_status_t try_to_acquire(void) {
    return weir_stream_acquire(rig.device, NULL, 0, &(weir_stream_t){0});
}

static weir_status_t allocate_and_free(void) {
    void *memory = NULL;
    weir_status_t status = weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, 1, &memory);
    return status == WEIR_OK ? weir_memory_free(rig.device, memory) : status;
}

CASE(nobody_takes_the_place_that_a_recovery_frees) {
    limit_streams(1);
    weir_stream_t stream = acquire("only");
    static pest_t pest;
    pest = (pest_t){.call = try_to_acquire};
    task_t *task = start(pester, &pest);
    for (int round = 0; round < 2000; round++) ok(weir_stream_recover(stream, NULL, LONG));
    atomic_store(&pest.over, true);
    ok(finish(task));
}

CASE(late_news_of_a_device_fault_does_not_undo_its_repair) {
    need_simulator();
    need_that(!simulator_lacks("repair"), "a capability");
    static pest_t pest;
    pest = (pest_t){.call = allocate_and_free};
    task_t *task = start(pester, &pest);
    for (int round = 0; round < 200; round++) {
        ok(weir_sim_fault(default_stream(), WEIR_ERROR_DEVICE_FAULT, 1));
        ok(weir_device_recover(rig.device, NULL, LONG));
        assert_works(default_stream());
    }
    atomic_store(&pest.over, true);
    ok(finish(task));
}

typedef struct {
    weir_stream_t stream;
    latch_t *latch;
} latecomer_t;

static int run_a_kernel(void *arg) {
    (void)arg;
    const struct timespec kernel_time = {.tv_nsec = 1000000};
    return nanosleep(&kernel_time, NULL);
}

static int launch_minutes_of_work(void *native, void *arg) {
    latecomer_t *latecomer = arg;
    int code = block_on(latecomer->latch);
    for (int i = 0; i < 100000 && code == 0; i++) code = launch_kernel(native, run_a_kernel, NULL);
    return code;
}

static weir_status_t submit_late(void *latecomer) {
    return weir_stream_submit(((latecomer_t *)latecomer)->stream, launch_minutes_of_work, latecomer, NULL);
}

CASE(work_that_a_submitter_adds_during_a_recovery_is_aborted_too) {
    need(WEIR_CAP_ABORT);
    need_steering();
    latecomer_t latecomer = {acquire("A"), new_latch()};
    task_t *submitter = start(submit_late, &latecomer);
    await_arrival(latecomer.latch);
    ok(weir_stream_abort(latecomer.stream));
    task_t *recovery = start(recover_device, NULL);
    eventually(others_are_asleep());
    open_latch(latecomer.latch);
    accepted(finish(submitter)); /* an abort may refuse a launch that waits for room in the queue */
    ok(finish(recovery));
}

CASE(a_caller_that_speaks_for_all_leases_mends_them_in_one_call) {
    weir_stream_t stream = acquire("A");
    fault_now(stream);
    weir_event_t lost = new_event(0);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_record(lost, stream));
    ok(weir_device_recover(
        rig.device, &(weir_recover_options_t){sizeof(weir_recover_options_t), .flags = WEIR_RECOVER_LEASES}, LONG));
    assert_works(stream);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(lost));
}

static weir_status_t step(weir_stream_t stream, weir_event_t slot_is_free) {
    (void)weir_stream_wait_event(stream, slot_is_free);
    (void)weir_event_record(slot_is_free, stream);
    return weir_stream_synchronize(stream, LONG);
}

CASE(a_ring_of_events_goes_on_after_a_recovery_that_forgets_their_failures) {
    weir_recover_options_t options = {sizeof options, .flags = WEIR_RECOVER_EVENTS};
    weir_stream_t streams[] = {default_stream(), acquire("still faulted")};
    weir_event_t events[] = {new_event(0), new_event(0)};
    for (int i = 0; i < 2; i++) {
        fault_now(streams[i]);
        expect(WEIR_ERROR_STREAM_FAULT, weir_event_record(events[i], streams[i]));
    }
    ok(weir_stream_recover(streams[0], NULL, LONG));
    expect(WEIR_ERROR_STREAM_FAULT, step(streams[0], events[0]));
    expect_message("; call weir_stream_recover with WEIR_RECOVER_EVENTS");
    ok(weir_stream_recover(streams[0], &options, LONG));
    ok(step(streams[0], events[0]));
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(events[1]));
    ok(weir_device_recover(rig.device, &options, LONG));
    ok(weir_event_query(events[1]));
}

static struct {
    _Atomic(void *) native;
    atomic_int calls;
    atomic_int code;
} last_init;

static int note_stream(void *native, weir_device_t device, void *arg) {
    last_init.native = device.id == rig.device.id && arg == &last_init ? native : NULL;
    last_init.calls++;
    return last_init.code;
}

CASE(each_native_stream_is_set_up_before_its_first_use) {
    last_init.calls = last_init.code = 0;
    reopen((weir_config_t){.init_stream = note_stream, .init_stream_arg = &last_init});
    weir_stream_t stream = acquire("A");
    assert_ptr_equal(last_init.native, native_of(stream));
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_int_equal(last_init.calls, 2);
    assert_ptr_equal(last_init.native, native_of(stream));

    last_init.code = FAULT_CODE;
    expect(WEIR_ERROR_BACKEND, weir_stream_native(default_stream(), &(void *){NULL}));
    assert_int_equal(weir_last_vendor_code(), FAULT_CODE);
    last_init.code = 0;
    assert_works(default_stream());
    assert_int_equal(last_init.calls, 4);
}

CASE(an_imports_failed_event_is_not_forgotten_before_its_own_recovery) {
    weir_recover_options_t options = {sizeof options, .flags = WEIR_RECOVER_EVENTS};
    weir_stream_t import;
    weir_event_t event = new_event(0);
    ok(weir_stream_import(rig.device, foreign_stream(), &import));
    fault_now(default_stream());
    ok(weir_stream_wait_stream(import, default_stream()));
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_record(event, import));
    ok(weir_device_recover(rig.device, &options, LONG));
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(event));
    ok(weir_stream_recover(import, &options, LONG));
    ok(weir_event_query(event));
}

static struct {
    weir_stream_t stream;
    weir_event_t failed;
    latch_t *latch;
    atomic_int runs;
} ahead;

static void prepare_a_failed_wait(void) {
    need_kernels();
    need_that(has_safe_events(), "events that are safe behind a fault");
    weir_stream_t faulty = acquire("faulty");
    ahead.stream = acquire("waiter");
    ahead.failed = new_event(0);
    ahead.latch = new_latch();
    ahead.runs = 0;
    fault_now(faulty);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_record(ahead.failed, faulty));
    ok(weir_set_current_device(rig.device, 0));
}

static int launch_two(void *native, void *then_wait) {
    int code = launch_kernel(native, block_on, ahead.latch) + launch_kernel(native, bump, &ahead.runs);
    return code != 0 || (then_wait != NULL && weir_stream_wait_event(ahead.stream, ahead.failed) != WEIR_OK);
}

static void expect_both_to_run(void) {
    await_arrival(ahead.latch);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(ahead.stream, NULL, SHORT));
    open_latch(ahead.latch);
    ok(weir_stream_recover(ahead.stream, NULL, LONG));
    assert_int_equal(ahead.runs, 1);
}

CASE(native_work_ahead_of_a_failed_wait_is_healthy) {
    prepare_a_failed_wait();
    assert_int_equal(launch_two(native_of(ahead.stream), NULL), 0);
    ok(weir_stream_wait_event(ahead.stream, ahead.failed));
    expect_both_to_run();
}

CASE(work_ahead_of_a_failed_wait_in_the_same_submit_is_healthy) {
    prepare_a_failed_wait();
    ok(weir_stream_submit(ahead.stream, launch_two, &ahead, NULL));
    expect_both_to_run();
}

CASE(waits_on_a_native_stream_leave_events_for_work_ahead_of_a_failed_one) {
    need_independent_gates();
    reopen((weir_config_t){.max_events = 64});
    prepare_a_failed_wait();
    weir_stream_t held = acquire("held");
    weir_stream_t exposed = acquire("exposed");
    (void)native_of(exposed);
    gate_t *closed = gate(held);
    weir_event_t pending = record(held);
    for (int i = 0; i < 16; i++) ok(weir_stream_wait_event(exposed, pending));
    ok(weir_stream_submit(ahead.stream, launch_two, NULL, NULL));
    ok(weir_stream_wait_event(ahead.stream, ahead.failed));
    expect_both_to_run();
    open_gate(closed);
}

static const struct CMUnitTest tests[] = {
    TEST(recovery_keeps_handles_names_priorities_and_memory),
    TEST(stream_recovery_touches_one_stream),
    TEST(healthy_work_drains_first_and_a_timeout_drops_none),
    TEST(force_drops_pending_work_and_the_loss_is_never_hidden),
    TEST(an_idle_lease_comes_through_a_stop_unharmed),
    TEST(recovery_waits_for_user_code_even_when_forced),
    TEST(a_submit_function_holds_off_recovery),
    TEST(queries_notifications_and_release_do_not_wait_for_a_recovery),
    TEST(submissions_wait_for_a_rebuild_and_none_is_lost),
    TEST(recovery_leaks_nothing_and_works_at_the_stream_limit),
    TEST(a_recovery_that_fails_midway_is_finished_by_the_next),
    TEST(recovery_options_reach_the_new_streams_and_end_with_the_lease),
    TEST(native_work_that_came_after_an_abort_is_waited_for),
    TEST(work_ahead_of_a_failed_wait_is_healthy),
    TEST(a_fault_during_the_drain_spares_the_work_ahead_of_it),
    TEST(nobody_takes_the_place_that_a_recovery_frees),
    TEST(late_news_of_a_device_fault_does_not_undo_its_repair),
    TEST(work_that_a_submitter_adds_during_a_recovery_is_aborted_too),
    TEST(a_caller_that_speaks_for_all_leases_mends_them_in_one_call),
    TEST(a_ring_of_events_goes_on_after_a_recovery_that_forgets_their_failures),
    TEST(each_native_stream_is_set_up_before_its_first_use),
    TEST(an_imports_failed_event_is_not_forgotten_before_its_own_recovery),
    TEST(native_work_ahead_of_a_failed_wait_is_healthy),
    TEST(work_ahead_of_a_failed_wait_in_the_same_submit_is_healthy),
    TEST(waits_on_a_native_stream_leave_events_for_work_ahead_of_a_failed_one),
};
GROUP(recovery);
