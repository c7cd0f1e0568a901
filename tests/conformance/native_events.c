/* Events that are shared with a framework or a collective library. */
#include "suite.h"

/* Skips the test on a backend that has none. */
static void *native_event_of(weir_event_t event) {
    void *native = NULL;
    weir_status_t status = weir_event_native(event, &native);
    need_that(status != WEIR_ERROR_UNSUPPORTED, "native events");
    ok(status);
    return native;
}

static void *record_native(weir_stream_t stream, weir_event_t *out) {
    *out = new_event(WEIR_EVENT_NATIVE);
    ok(weir_event_record(*out, stream));
    return native_event_of(*out);
}

CASE(a_native_event_is_awaited_queried_and_heard_of_through_a_stream) {
    weir_stream_t theirs = acquire("theirs");
    weir_stream_t ours = acquire("ours");
    weir_notifier_t notifier = new_notifier();
    weir_event_t source;
    notice_t notice = {0};
    gate_t *closed = gate(theirs);
    ok(weir_stream_wait_native(ours, record_native(theirs, &source)));
    weir_event_t behind = record(ours);
    ok(weir_event_notify(behind, notifier, take_notice, &notice));
    expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(behind, SHORT));
    expect(WEIR_NOT_READY, weir_event_query(behind));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(ours, SHORT));
    assert_false(is_readable(notifier, 0));
    open_gate(closed);
    dispatch_until(notifier, &notice.runs, 1);
    ok(notice.status);
    ok(weir_event_query(behind));
}

CASE(a_native_event_stays_its_recordings_after_that_is_done) {
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    weir_event_t source;
    void *native = record_native(a, &source);
    ok(weir_stream_synchronize(a, LONG));
    (void)gate(a);
    for (int i = 0; i < 4; i++) (void)record(a); /* these would take an event that is at rest */
    assert_ptr_equal(native_event_of(source), native);
    ok(weir_stream_wait_native(b, native));
    ok(weir_stream_synchronize(b, LONG));
}

CASE(a_framework_waits_for_one_of_weirs_recordings) {
    weir_stream_t ours = acquire("ours");
    weir_stream_t theirs = acquire_on(guest_device(), "theirs");
    weir_event_t source;
    gate_t *closed = gate(ours);
    ok(weir_stream_wait_native(theirs, record_native(ours, &source)));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(theirs, SHORT));
    open_gate(closed);
    ok(weir_stream_synchronize(theirs, LONG));
}

CASE(only_a_sound_recording_that_was_asked_to_has_a_native_event) {
    weir_stream_t a = acquire("A");
    weir_event_t source;
    void *native = record_native(a, &source);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_event_native(record(a), &native));
    expect_message("WEIR_EVENT_NATIVE");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_event_native(new_event(WEIR_EVENT_NATIVE), &native));
    expect_message("has not been recorded");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_wait_native(a, NULL));
    fault_now(a);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_wait_native(a, native));
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_record(source, a));
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_native(source, &native));
}

static const struct CMUnitTest tests[] = {
    TEST(a_native_event_is_awaited_queried_and_heard_of_through_a_stream),
    TEST(a_native_event_stays_its_recordings_after_that_is_done),
    TEST(a_framework_waits_for_one_of_weirs_recordings),
    TEST(only_a_sound_recording_that_was_asked_to_has_a_native_event),
};
GROUP(native_events);
