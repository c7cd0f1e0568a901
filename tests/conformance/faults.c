/* How faults stick and travel, and abort and stop. */
#include <string.h>

#include "suite.h"

typedef struct {
    atomic_int ran;
    atomic_int dropped;
} fate_t;

static void note_dropped(void *fate) {
    atomic_fetch_add(&((fate_t *)fate)->dropped, 1);
}

static weir_status_t launch_tracked(weir_stream_t stream, fate_t *fate) {
    return weir_stream_launch(stream, bump, fate, &(weir_work_t){sizeof(weir_work_t), .dropped = note_dropped});
}

static int submit_nothing(void *native, void *counter) {
    (void)native;
    return bump(counter);
}

CASE(the_first_fault_sticks_and_every_call_reports_it) {
    weir_stream_t stream = acquire("decoder");
    void *memory = allocate(WEIR_MEMORY_DEVICE, 8);
    ok(weir_stream_launch(stream, fail_work, NULL, &(weir_work_t){sizeof(weir_work_t), .name = "softmax"}));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    assert_string_equal(weir_last_error(), "weir_stream_synchronize: device 0, stream \"decoder\": the host function "
                                           "\"softmax\" returned 77; call weir_stream_recover");
    ok(weir_stream_abort(stream));

    fate_t fate = {0};
    for (int call = 0; call < 9; call++) {
        weir_status_t status = WEIR_OK;
        if (call == 0) status = weir_stream_query(stream);
        if (call == 1) status = weir_stream_synchronize(stream, 0);
        if (call == 2) status = launch_tracked(stream, &fate);
        if (call == 3) status = weir_stream_submit(stream, submit_nothing, &fate, NULL);
        if (call == 4) status = weir_stream_copy(stream, memory, &call, sizeof call, WEIR_COPY_TO_DEVICE);
        if (call == 5) status = weir_stream_fill(stream, memory, 0, 8);
        if (call == 6) status = weir_stream_wait_event(stream, new_event(0));
        if (call == 7) status = weir_stream_wait_stream(stream, default_stream());
        if (call == 8) status = weir_device_synchronize(rig.device, LONG);
        expect(WEIR_ERROR_STREAM_FAULT, status);
        assert_int_equal(weir_last_vendor_code(), FAULT_CODE);
    }
    expect(WEIR_ERROR_STREAM_FAULT, info_of(stream).health);
    assert_int_equal(info_of(stream).vendor_code, FAULT_CODE);
    assert_int_equal(count_logged("<0> device 0, stream \"decoder\""), 1);
    assert_works(default_stream());
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_int_equal(fate.ran + fate.dropped, 0);
}

CASE(an_unseen_fault_shows_in_a_query_and_sticks_until_recovery) {
    weir_stream_t stream = acquire("A");
    int code = fail_unseen(stream);
    weir_status_t status = WEIR_NOT_READY;
    eventually((status = weir_stream_query(stream)) != WEIR_NOT_READY);
    expect(WEIR_ERROR_STREAM_FAULT, status);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    if (code != 0) assert_int_equal(weir_last_vendor_code(), code);
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_works(stream);
    if (rig.steerable) assert_int_equal(stats_of(rig.device).live_streams, 1);
}

CASE(a_slot_whose_work_failed_unseen_is_replaced_before_it_is_idle) {
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("A");
    (void)fail_unseen(stream);
    ok(weir_stream_release(stream));
    stream = acquire("its next holder");
    assert_int_equal(info_of(stream).generation, 1);
    assert_works(stream);
}

CASE(a_host_function_behind_a_fault_is_dropped_once) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    weir_stream_t stream = acquire("A");
    fate_t before = {0};
    fate_t after = {0};
    gate_t *closed = gate(stream);
    ok(launch_tracked(stream, &before));
    ok(weir_stream_launch(stream, fail_work, NULL, NULL));
    for (int i = 0; i < 100; i++) ok(launch_tracked(stream, &after));
    open_gate(closed);
    eventually(after.dropped == 100);
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_true(before.ran == 1 && before.dropped == 0 && after.ran == 0 && after.dropped == 100);
}

static void block_when_dropped(void *latch) {
    (void)block_on(latch);
}

CASE(dropped_does_not_run_on_the_thread_that_finds_the_fault) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    weir_stream_t stream = acquire("A");
    latch_t *lock_of_this_thread = new_latch();
    (void)gate(stream);
    ok(weir_stream_launch(stream, fail_work, lock_of_this_thread,
                          &(weir_work_t){sizeof(weir_work_t), .dropped = block_when_dropped}));
    ok(weir_stream_abort(stream));
    await_arrival(lock_of_this_thread);
    expect(WEIR_ERROR_ABORTED, weir_stream_query(stream));
}

CASE(a_recording_from_before_a_fault_stays_ok) {
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    weir_event_t before = record(stream);
    int code = fail_in_order(stream);
    weir_event_t after = record(stream);
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    expect_message("77");
    for (int recovered = 0; recovered < 2; recovered++) {
        ok(weir_event_synchronize(before, LONG));
        expect(WEIR_ERROR_STREAM_FAULT, weir_event_synchronize(after, LONG));
        expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(after));
        assert_int_equal(weir_last_vendor_code(), code);
        ok(weir_stream_recover(stream, NULL, LONG));
    }
    ok(weir_event_record(after, stream));
    ok(weir_event_synchronize(after, LONG));
}

CASE(record_on_a_faulted_stream_makes_a_failed_recording) {
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    weir_event_t event = record(b);
    ok(weir_event_synchronize(event, LONG));
    fault_now(a);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_record(event, a));
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(event));
    ok(weir_stream_recover(a, NULL, LONG));
    ok(weir_stream_wait_event(b, event));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_query(b));
    expect_message("waited for stream \"A\"");
    assert_int_equal(weir_last_vendor_code(), FAULT_CODE);
}

CASE(a_fault_travels_along_waits_and_spares_earlier_work) {
    need_independent_gates();
    weir_stream_t chain[] = {acquire("A"), acquire("B"), acquire("C")};
    gate_t *gates[] = {gate(chain[0]), gate(chain[1])};
    weir_event_t earlier = record(chain[1]);
    int code = fail_in_order(chain[0]);
    ok(weir_stream_wait_stream(chain[1], chain[0]));
    ok(weir_stream_wait_stream(chain[2], chain[1]));
    weir_event_t last = record(chain[2]);
    open_gate(gates[0]);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_synchronize(last, LONG));
    assert_int_equal(weir_last_vendor_code(), code);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_query(chain[1]));
    expect(WEIR_NOT_READY, weir_event_query(earlier));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(chain[1], NULL, SHORT));
    open_gate(gates[1]);
    ok(weir_stream_recover(chain[1], NULL, LONG));
    ok(weir_event_query(earlier));
}

CASE(a_stream_that_ran_past_a_failed_recording_is_not_ok) {
    need_kernels();
    reopen((weir_config_t){.options = "sim.failure_mode=continue"});
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    latch_t *ran_on = new_latch();
    gate_t *closed = gate(a);
    (void)fail_in_order(a);
    ok(weir_stream_wait_stream(b, a));
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native_of(b), block_on, ran_on), 0);
    open_latch(ran_on);
    open_gate(closed);
    await_arrival(ran_on);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(b, LONG));
}

CASE(a_device_fault_reaches_another_device_as_a_stream_fault) {
    need_simulator();
    weir_device_t second = need_second_device();
    weir_stream_t remote = acquire_on(second, "remote");
    ok(weir_sim_fault(default_stream(), WEIR_ERROR_DEVICE_FAULT, 9));
    ok(weir_stream_wait_event(remote, record(default_stream())));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(remote, LONG));
    assert_works(acquire_on(second, "unharmed"));
}

CASE(abort_wakes_waiters_and_refuses_work_until_recovery) {
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    weir_event_t done = record(a);
    ok(weir_event_synchronize(done, LONG));
    gate_t *closed = gate(a);
    weir_event_t pending = record(a);
    ok(weir_stream_wait_event(b, pending));
    task_t *waiters[] = {start_stream_wait(a), start_event_wait(pending), start_stream_wait(b)};
    ok(weir_stream_abort(a));
    for (size_t i = 0; i < COUNT(waiters); i++) expect(WEIR_ERROR_ABORTED, finish(waiters[i]));
    expect(WEIR_ERROR_ABORTED, weir_stream_launch(a, fail_work, NULL, NULL));
    ok(weir_event_query(done));
    ok(weir_event_synchronize(record(default_stream()), LONG));

    if (!rig.steerable || !has(WEIR_CAP_ABORT)) open_gate(closed);
    ok(weir_stream_recover(a, NULL, LONG));
    assert_works(a);
    expect(WEIR_ERROR_ABORTED, weir_event_query(pending));
    expect(WEIR_ERROR_ABORTED, weir_stream_query(b));
}

CASE(stop_wakes_every_waiter_of_its_device_alone) {
    weir_stream_t remote = rig.device_count > 1 ? acquire_on(need_second_device(), "remote") : (weir_stream_t){0};
    weir_stream_t a = acquire("A");
    gate_t *gates[] = {gate(a), gate(default_stream())};
    task_t *waiters[] = {start_stream_wait(a), start_event_wait(record(default_stream()))};
    ok(weir_device_stop(rig.device, 0));
    for (size_t i = 0; i < COUNT(waiters); i++) expect(WEIR_ERROR_ABORTED, finish(waiters[i]));

    weir_stream_t shared;
    weir_event_t event = new_event(0);
    weir_device_info_t info = {.struct_size = sizeof info};
    ok(weir_stream_shared(rig.device, WEIR_PRIORITY_NORMAL, &shared));
    expect(WEIR_ERROR_ABORTED, weir_event_record(event, shared));
    expect(WEIR_ERROR_ABORTED, weir_event_query(event));
    expect(WEIR_ERROR_ABORTED, weir_stream_acquire(rig.device, NULL, 0, &a));
    expect(WEIR_ERROR_ABORTED, weir_stream_recover(a, NULL, LONG));
    expect_message("call weir_device_recover");
    ok(weir_device_info(rig.device, &info));
    expect(WEIR_ERROR_ABORTED, info.health);
    if (remote.id != 0) assert_works(remote);

    open_gate(gates[0]);
    open_gate(gates[1]);
    ok(weir_device_recover(rig.device, NULL, LONG));
    assert_works(shared);
    assert_works(default_stream());
    if (remote.id != 0) assert_int_equal(info_of(remote).generation, 0);
}

CASE(without_whole_device_only_weirs_own_streams_are_stopped) {
    bool aborts = rig.steerable && has(WEIR_CAP_ABORT); /* a real device may have other users */
    weir_runtime_t host = open_another((weir_config_t){0});
    weir_device_t same_card;
    ok(weir_device_get(host, 0, &same_card));
    weir_stream_t theirs = acquire_on(same_card, "the host's");
    gate_t *closed = gate(theirs);
    if (aborts) (void)gate(default_stream());
    ok(weir_device_stop(rig.device, 0));
    ok(weir_device_recover(rig.device, NULL, LONG));
    weir_recover_options_t whole = {sizeof whole, .flags = WEIR_RECOVER_WHOLE_DEVICE};
    ok(weir_device_recover(rig.device, &whole, LONG)); /* nothing is wrong, so nothing needs it */
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(theirs, SHORT));
    if (aborts) {
        fault_now(default_stream());
        ok(weir_device_recover(rig.device, &whole, LONG));
    }
    open_gate(closed);
    expect(aborts ? WEIR_ERROR_ABORTED : WEIR_OK, weir_stream_synchronize(theirs, LONG));
    assert_works(default_stream());
    ok(weir_runtime_close(host, LONG));
}

CASE(a_faults_scope_decides_what_mends_it) {
    need_simulator();
    weir_stream_t a = acquire("A");
    ok(weir_sim_fault(a, WEIR_ERROR_DEVICE_FAULT, 507053));
    expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_synchronize(a, LONG));
    expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_query(default_stream()));
    assert_int_equal(weir_last_vendor_code(), 507053);
    expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_recover(a, NULL, LONG));
    expect_message("call weir_device_recover");
    if (!simulator_lacks("repair")) {
        ok(weir_device_recover(rig.device, NULL, LONG));
        assert_works(default_stream());
        expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_query(a));
        expect_message("call weir_stream_recover");
        ok(weir_stream_recover(a, NULL, LONG));
        ok(weir_sim_fault(a, WEIR_ERROR_DEVICE_LOST, 507010));
    }
    expect(WEIR_ERROR_DEVICE_LOST, weir_device_recover(rig.device, NULL, LONG));
    expect_message("restart the process");
    expect(WEIR_ERROR_DEVICE_LOST, weir_stream_recover(a, NULL, LONG));
    assert_works(acquire_on(need_second_device(), "unharmed"));
}

CASE(a_fault_goes_down_a_whole_chain_before_anybody_asks) {
    weir_stream_t chain[8];
    for (size_t i = 0; i < COUNT(chain); i++) chain[i] = acquire("link");
    (void)gate(chain[COUNT(chain) - 1]);
    for (size_t i = COUNT(chain) - 1; i > 0; i--) ok(weir_stream_wait_stream(chain[i - 1], chain[i]));
    ok(weir_stream_abort(chain[COUNT(chain) - 1]));
    expect(WEIR_ERROR_ABORTED, info_of(chain[0]).health);
}

static struct {
    gate_t *gate;
    weir_stream_t second;
    atomic_int runs;
} overtaking;

/* Holds the fault up on its way to the second waiter, and lets the device overtake it. */
static void delay_the_spread(weir_log_level_t level, const char *message, void *arg) {
    (void)level;
    (void)arg;
    if (strstr(message, "stream \"first\": it waited") == NULL) return;
    weir_stream_info_t info = {.struct_size = sizeof info};
    open_gate(overtaking.gate);
    for (uint64_t give_up = uv_hrtime() + LONG;
         info.health == WEIR_OK && overtaking.runs == 0 && uv_hrtime() < give_up;) {
        (void)weir_stream_info(overtaking.second, &info);
    }
}

CASE(no_host_function_runs_behind_one_that_was_dropped) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    reopen((weir_config_t){.log = delay_the_spread});
    weir_stream_t source = acquire("source");
    weir_stream_t first = acquire("first");
    overtaking.second = acquire("second");
    overtaking.gate = gate(source);
    ok(weir_stream_launch(source, bump, &overtaking.runs, NULL));
    ok(weir_stream_wait_stream(first, source));
    ok(weir_stream_wait_stream(overtaking.second, source));
    ok(weir_stream_launch(overtaking.second, bump, &overtaking.runs, NULL));
    ok(weir_stream_abort(source));
    ok(weir_device_recover(rig.device, NULL, LONG));
    assert_int_equal(overtaking.runs, 0);
}

/* Some drivers lose the device to any fault. None may hide it, hang, or call a device mended that does not work. */
CASE(a_kernel_fault_is_reported_and_a_device_recovery_tells_the_truth) {
    weir_stream_t stream = acquire("A");
    (void)fail_kernel(stream);
    weir_status_t fault = weir_stream_synchronize(stream, LONG);
    expect(fault == WEIR_ERROR_DEVICE_LOST ? fault : WEIR_ERROR_STREAM_FAULT, fault);
    assert_int_not_equal(weir_last_vendor_code(), 0);
    weir_recover_options_t options = {sizeof options, .flags = WEIR_RECOVER_LEASES};
    weir_status_t status = weir_device_recover(rig.device, &options, LONG);
    bool lost = fault == WEIR_ERROR_DEVICE_LOST || (status == WEIR_ERROR_DEVICE_LOST && !rig.steerable);
    expect(lost ? WEIR_ERROR_DEVICE_LOST : WEIR_OK, status);
    if (lost) return;
    assert_works(stream);
    assert_works(default_stream());
}

CASE(one_fault_gives_one_warning) {
    need_that(!simulator_lacks("event_query"), "queries that can find the source of a fault");
    weir_stream_t streams[] = {acquire("first"), acquire("second"), acquire("third")};
    gate_t *closed = gate(streams[0]);
    (void)fail_in_order(streams[0]);
    for (int i = 1; i < 3; i++) ok(weir_stream_wait_stream(streams[i], streams[i - 1]));
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(streams[2], LONG));
    eventually(count_logged("stream \"third\": it waited") == 1);
    ok(weir_device_recover(rig.device, NULL, LONG));
    assert_int_equal(count_logged("<0> ") + count_logged("<1> "), 1);
}

static int launch_failing(void *native, void *arg) {
    return launch_kernel(native, fail_work, arg);
}

CASE(a_kernels_fault_names_the_work_behind_the_last_good_event) {
    need_that(rig.simulated && rig.options[0] == '\0', "the simulator");
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    (void)record(stream);
    ok(weir_stream_submit(stream, launch_failing, NULL, &(weir_work_t){sizeof(weir_work_t), .name = "attention"}));
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    expect_message("; the pending work was \"attention\"; call weir_stream_recover");
    eventually(count_logged("\"attention\"") == 1);
}

static const struct CMUnitTest tests[] = {
    TEST(the_first_fault_sticks_and_every_call_reports_it),
    TEST(an_unseen_fault_shows_in_a_query_and_sticks_until_recovery),
    TEST(a_slot_whose_work_failed_unseen_is_replaced_before_it_is_idle),
    TEST(a_host_function_behind_a_fault_is_dropped_once),
    TEST(dropped_does_not_run_on_the_thread_that_finds_the_fault),
    TEST(a_recording_from_before_a_fault_stays_ok),
    TEST(record_on_a_faulted_stream_makes_a_failed_recording),
    TEST(a_fault_travels_along_waits_and_spares_earlier_work),
    TEST(a_stream_that_ran_past_a_failed_recording_is_not_ok),
    TEST(a_device_fault_reaches_another_device_as_a_stream_fault),
    TEST(abort_wakes_waiters_and_refuses_work_until_recovery),
    TEST(stop_wakes_every_waiter_of_its_device_alone),
    TEST(without_whole_device_only_weirs_own_streams_are_stopped),
    TEST(a_faults_scope_decides_what_mends_it),
    TEST(no_host_function_runs_behind_one_that_was_dropped),
    TEST(a_fault_goes_down_a_whole_chain_before_anybody_asks),
    TEST(a_kernel_fault_is_reported_and_a_device_recovery_tells_the_truth),
    TEST(one_fault_gives_one_warning),
    TEST(a_kernels_fault_names_the_work_behind_the_last_good_event),
};
GROUP(faults);
