/* Events and recordings. */
#include "suite.h"

CASE(an_unrecorded_event_is_complete_and_binds_nothing) {
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    weir_event_t event = new_event(0);
    ok(weir_event_query(event));
    ok(weir_event_synchronize(event, 0));
    ok(weir_stream_wait_event(b, event));
    (void)gate(a);
    ok(weir_event_record(event, a));
    expect(WEIR_NOT_READY, weir_event_query(event));
    ok(weir_event_synchronize(record(b), LONG));
}

CASE(a_wait_holds_later_work_until_the_recording_is_done) {
    need_prompt_events();
    weir_stream_t a = acquire("A");
    weir_stream_t waiters[] = {acquire("by event"), acquire("by stream")};
    gate_t *closed = gate(a);
    ok(weir_stream_wait_event(waiters[0], record(a)));
    ok(weir_stream_wait_stream(waiters[1], a));
    ok(weir_stream_wait_stream(a, a));
    (void)gate(a); /* neither waits for this one */
    weir_event_t behind[] = {record(waiters[0]), record(waiters[1])};
    for (int i = 0; i < 2; i++) expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(behind[i], SHORT));
    open_gate(closed);
    for (int i = 0; i < 2; i++) ok(weir_event_synchronize(behind[i], LONG));
}

CASE(a_wait_stays_bound_to_its_own_recording) {
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    gate_t *gates[] = {gate(a), gate(b)};
    weir_event_t event = record(a);
    ok(weir_stream_wait_event(b, event));
    ok(weir_event_record(event, b));
    open_gate(gates[0]);
    ok(weir_stream_synchronize(a, LONG));
    expect(WEIR_NOT_READY, weir_event_query(event));
    open_gate(gates[1]);
    ok(weir_stream_synchronize(b, LONG));
    ok(weir_event_query(event));
}

CASE(a_recording_outlives_its_event_and_its_lease) {
    reopen((weir_config_t){.max_events = 2});
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    weir_stream_t c = acquire("C");
    gate_t *closed = gate(a);
    weir_event_t event = record(a);
    ok(weir_stream_wait_event(b, event));
    ok(weir_event_destroy(event));
    ok(weir_stream_release(a));
    for (int i = 0; i < 10; i++) ok(weir_event_synchronize(record(c), LONG)); /* must not reuse the native event */
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(b, SHORT));
    open_gate(closed);
    ok(weir_stream_synchronize(b, LONG));
}

CASE(at_the_event_limit_record_is_exhausted_until_recordings_and_waits_end) {
    reopen((weir_config_t){.max_events = 1});
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    gate_t *gates[] = {gate(a), gate(b)};
    weir_event_t first = record(a);
    weir_event_t second = new_event(0);
    ok(weir_stream_wait_event(b, first));
    expect(WEIR_ERROR_EXHAUSTED, weir_event_record(second, a));
    expect_message("the limit is 1 native events");
    ok(weir_event_query(second));
    open_gate(gates[0]);
    ok(weir_event_synchronize(first, LONG));
    expect(WEIR_ERROR_EXHAUSTED, weir_event_record(second, a));
    open_gate(gates[1]);
    eventually(weir_event_record(second, default_stream()) == WEIR_OK);
    ok(weir_event_query(first));
    if (rig.steerable) assert_int_equal(stats_of(rig.device).peak_events, 1);
}

CASE(native_events_are_reused_without_anybody_asking) {
    reopen((weir_config_t){.max_events = 64});
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    for (int i = 0; i < 2000; i++) {
        weir_event_t event = new_event(i % 100 == 0 ? WEIR_EVENT_TIMING : 0);
        eventually(weir_event_record(event, a) == WEIR_OK);
        ok(weir_stream_wait_event(b, event));
        ok(weir_event_destroy(event));
    }
    ok(weir_stream_synchronize(b, LONG));
}

CASE(a_long_chain_of_waits_completes) {
    enum { STREAMS = 48 };
    reopen((weir_config_t){.pool_streams = STREAMS});
    weir_stream_t streams[STREAMS];
    for (int i = 0; i < STREAMS; i++) streams[i] = acquire(NULL);
    gate_t *closed = gate(streams[0]);
    for (int hop = 1; hop < 3 * STREAMS; hop++)
        ok(weir_stream_wait_stream(streams[hop % STREAMS], streams[(hop - 1) % STREAMS]));
    expect(WEIR_NOT_READY, weir_stream_query(streams[STREAMS - 1]));
    open_gate(closed);
    ok(weir_stream_synchronize(streams[STREAMS - 1], LONG));
}

typedef struct {
    weir_stream_t stream;
    weir_event_t event;
} waiter_t;

static weir_status_t wait_then_synchronize(void *arg) {
    const waiter_t *waiter = arg;
    weir_status_t status = weir_stream_wait_event(waiter->stream, waiter->event);
    return status == WEIR_OK ? weir_stream_synchronize(waiter->stream, LONG) : status;
}

CASE(an_event_is_recorded_on_its_own_device_and_awaited_on_any) {
    weir_stream_t remote = acquire_on(need_second_device(), "remote");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_event_record(new_event(0), remote));
    expect_message("belongs to device 0");

    weir_stream_t local = acquire("local");
    gate_t *closed = gate(local);
    waiter_t waiter = {remote, record(local)};
    if (has(WEIR_CAP_CROSS_DEVICE_WAIT)) ok(weir_stream_wait_event(remote, waiter.event));
    task_t *task = start(wait_then_synchronize, &waiter);
    expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(waiter.event, WEIR_MS(10)));
    assert_false(has_finished(task));
    open_gate(closed);
    ok(finish(task));
}

CASE(elapsed_time_is_the_devices_or_unsupported) {
    weir_stream_t stream = acquire("timed");
    weir_event_t begin = new_event(WEIR_EVENT_TIMING);
    weir_event_t end = new_event(WEIR_EVENT_TIMING);
    int64_t ns = -1;
    ok(weir_event_record(begin, stream));
    ok(weir_event_synchronize(begin, LONG));
    expect(has(WEIR_CAP_TIMING) ? WEIR_ERROR_INVALID_ARGUMENT : WEIR_ERROR_UNSUPPORTED,
           weir_event_elapsed(begin, end, &ns));
    if (!has(WEIR_CAP_TIMING)) return;

    expect_message("end event has not been recorded");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_event_elapsed(begin, record(stream), &ns));
    gate_t *closed = gate(stream);
    ok(weir_event_record(end, stream));
    expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(end, WEIR_MS(10)));
    expect(WEIR_NOT_READY, weir_event_elapsed(begin, end, &ns));
    assert_int_equal(ns, -1);
    open_gate(closed);
    ok(weir_stream_recover(stream, NULL, LONG));
    ok(weir_event_elapsed(begin, end, &ns));
    assert_true(ns >= (int64_t)WEIR_MS(9));
    int64_t backwards = 0;
    ok(weir_event_elapsed(end, begin, &backwards));
    assert_true(backwards == -ns);
}

CASE(no_hidden_event_is_recorded_where_that_can_spread_a_fault) {
    need_that(!has_safe_events(), "a driver whose events spread faults");
    need_steering();
    weir_stream_t stream = acquire("A");
    void *memory = allocate(WEIR_MEMORY_DEVICE, 8);
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    (void)native_of(stream);
    for (int i = 0; i < 200; i++) {
        ok(weir_stream_copy(stream, memory, &i, sizeof i, WEIR_COPY_TO_DEVICE));
        ok(weir_stream_notify(stream, notifier, take_notice, &notice));
    }
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    dispatch_until(notifier, &notice.runs, 200);
    ok(weir_device_recover(rig.device, NULL, LONG));
    assert_int_equal(stats_of(rig.device).peak_events, 0);
}

CASE(a_stream_may_wait_for_its_own_recording) {
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    ok(weir_stream_wait_event(stream, record(stream)));
    assert_int_equal(info_of(stream).waiting_on.id, 0);
    open_gate(closed);
    ok(weir_stream_synchronize(stream, LONG));
}

CASE(an_abort_after_a_recovery_wakes_a_wait_that_blocks) {
    need_that(!has(WEIR_CAP_CROSS_DEVICE_WAIT), "a driver without cross-device waits");
    weir_stream_t local = acquire("local");
    (void)gate(local);
    waiter_t waiter = {acquire_on(need_second_device(), "remote"), record(local)};
    task_t *task = start(wait_then_synchronize, &waiter);
    expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(waiter.event, SHORT));
    ok(weir_stream_recover(waiter.stream, NULL, LONG));
    ok(weir_stream_abort(waiter.stream));
    expect(WEIR_ERROR_ABORTED, finish(task));
}

static const struct CMUnitTest tests[] = {
    TEST(an_unrecorded_event_is_complete_and_binds_nothing),
    TEST(a_wait_holds_later_work_until_the_recording_is_done),
    TEST(a_wait_stays_bound_to_its_own_recording),
    TEST(a_recording_outlives_its_event_and_its_lease),
    TEST(at_the_event_limit_record_is_exhausted_until_recordings_and_waits_end),
    TEST(native_events_are_reused_without_anybody_asking),
    TEST(a_long_chain_of_waits_completes),
    TEST(an_event_is_recorded_on_its_own_device_and_awaited_on_any),
    TEST(elapsed_time_is_the_devices_or_unsupported),
    TEST(no_hidden_event_is_recorded_where_that_can_spread_a_fault),
    TEST(a_stream_may_wait_for_its_own_recording),
    TEST(an_abort_after_a_recovery_wakes_a_wait_that_blocks),
};
GROUP(events);
