/* Completion for event loops. */
#include "suite.h"

CASE(the_descriptor_is_readable_while_a_notification_is_due) {
    weir_notifier_t notifier = new_notifier();
    weir_stream_t stream = acquire("A");
    notice_t notices[2] = {{0}};
    size_t count = 9;
    gate_t *closed = gate(stream);
    ok(weir_stream_notify(stream, notifier, take_notice, &notices[0]));
    ok(weir_notifier_dispatch(notifier, &count));
    assert_int_equal(count, 0);
    assert_false(is_readable(notifier, 2));

    ok(weir_event_notify(new_event(0), notifier, take_notice, &notices[1]));
    assert_true(is_readable(notifier, 0) && is_readable(notifier, 0) && notices[1].runs == 0);
    ok(weir_notifier_dispatch(notifier, &count));
    assert_true(count == 1 && notices[1].runs == 1 && notices[0].runs == 0);
    assert_false(is_readable(notifier, 0));

    open_gate(closed);
    dispatch_until(notifier, &notices[0].runs, 1);
    ok(notices[0].status);
    assert_string_equal(notices[0].message, "no error");
    assert_false(is_readable(notifier, 0));
}

CASE(a_notification_is_bound_to_its_recording) {
    need_prompt_events();
    weir_notifier_t notifier = new_notifier();
    weir_stream_t stream = acquire("A");
    notice_t early = {0};
    notice_t late = {0};
    gate_t *first = gate(stream);
    weir_event_t events[] = {record(stream), {0}};
    gate_t *second = gate(stream);
    events[1] = record(stream);
    ok(weir_event_notify(events[1], notifier, take_notice, &late));
    ok(weir_event_notify(events[0], notifier, take_notice, &early));
    ok(weir_event_record(events[0], stream));
    ok(weir_event_destroy(events[1]));
    open_gate(first);
    dispatch_until(notifier, &early.runs, 1);
    assert_int_equal(late.runs, 0);
    open_gate(second);
    dispatch_until(notifier, &late.runs, 1);
}

CASE(a_stream_notification_does_not_wait_for_later_work) {
    need_prompt_events();
    need_that(has_safe_events(), "events that are safe behind a fault");
    weir_notifier_t notifier = new_notifier();
    weir_stream_t stream = acquire("A");
    notice_t notice = {0};
    gate_t *earlier = gate(stream);
    ok(weir_stream_notify(stream, notifier, take_notice, &notice));
    (void)gate(stream);
    open_gate(earlier);
    dispatch_until(notifier, &notice.runs, 1);
}

CASE(a_notification_carries_its_fault_and_the_words_for_it) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    weir_notifier_t notifier = new_notifier();
    weir_stream_t stream = acquire("doomed");
    notice_t notices[2] = {{0}};
    gate_t *closed = gate(stream);
    ok(weir_stream_launch(stream, fail_work, NULL, NULL));
    for (int known = 0; known < 2; known++) {
        ok(weir_stream_notify(stream, notifier, take_notice, &notices[known]));
        if (!known) open_gate(closed);
        dispatch_until(notifier, &notices[known].runs, 1);
        expect(WEIR_ERROR_STREAM_FAULT, notices[known].status);
        expect_text("stream \"doomed\"", notices[known].message);
        assert_int_equal(notices[known].vendor_code, FAULT_CODE);
    }
}

CASE(a_driver_that_cannot_answer_is_reported_rather_than_waited_for) {
    need_simulator();
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    (void)gate(default_stream());
    ok(weir_sim_fail_call(rig.runtime, 1, true));
    ok(weir_stream_notify(default_stream(), notifier, take_notice, &notice));
    dispatch_until(notifier, &notice.runs, 1);
    expect(WEIR_ERROR_BACKEND, notice.status);
    expect_text("weir_sim_fail_call", notice.message);
    expect(WEIR_ERROR_BACKEND, weir_stream_synchronize(default_stream(), WEIR_FOREVER));
    ok(weir_sim_fail_call(rig.runtime, 0, false));
    eventually(weir_stream_synchronize(default_stream(), SHORT) == WEIR_ERROR_TIMEOUT);
}

CASE(destroy_and_close_run_what_is_left_with_aborted) {
    weir_notifier_t notifiers[] = {new_notifier(), new_notifier()};
    notice_t notices[2] = {{0}};
    gate_t *closed = gate(default_stream());
    for (int i = 0; i < 2; i++) {
        ok(weir_stream_notify(default_stream(), notifiers[i], take_notice, &notices[i]));
        ok(weir_event_notify(new_event(0), notifiers[i], take_notice, &notices[i]));
    }
    ok(weir_notifier_destroy(notifiers[0]));
    assert_true(notices[0].runs == 2 && notices[1].runs == 0);
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_notify(default_stream(), notifiers[0], take_notice, &notices[0]));
    open_gate(closed);
    ok(weir_runtime_close(rig.runtime, LONG));
    for (int i = 0; i < 2; i++) {
        assert_int_equal(notices[i].runs, 2);
        expect(WEIR_ERROR_ABORTED, notices[i].status);
    }
}

typedef struct {
    weir_notifier_t notifier;
    int runs;
} busybody_t;

static void do_everything(weir_status_t status, void *arg) {
    busybody_t *busybody = arg;
    int run = ++busybody->runs;
    if (run == 3) {
        expect(WEIR_ERROR_ABORTED, status);
        return;
    }
    assert_works(default_stream());
    ok(weir_device_recover(rig.device, NULL, LONG));
    ok(weir_stream_notify(default_stream(), busybody->notifier, do_everything, busybody));
    if (run == 2) ok(weir_runtime_close(rig.runtime, LONG));
}

CASE(a_callback_may_make_any_call) {
    busybody_t busybody = {new_notifier(), 0};
    ok(weir_stream_notify(default_stream(), busybody.notifier, do_everything, &busybody));
    ok(weir_notifier_dispatch(busybody.notifier, NULL));
    assert_int_equal(busybody.runs, 1);
    ok(weir_notifier_dispatch(busybody.notifier, NULL));
    assert_int_equal(busybody.runs, 3);
}

typedef struct {
    int *finished;
    int number;
    bool cancelled;
    int answers;
    int releases;
} request_t;

static void complete_request(weir_status_t status, void *arg) {
    request_t *request = arg;
    ok(status);
    assert_int_equal(request->number, (*request->finished)++);
    if (!request->cancelled) request->answers++;
    request->releases++;
}

/* A request that is given up on still gets its callback, which is when its buffers may go. */
CASE(a_thousand_notifications_run_once_in_order_after_the_work) {
    static request_t requests[1000];
    weir_notifier_t notifier = new_notifier();
    weir_stream_t stream = acquire("server");
    int finished = 0;
    gate_t *closed = gate(stream);
    for (int i = 0; i < (int)COUNT(requests); i++) {
        requests[i] = (request_t){&finished, i, false, 0, 0};
        weir_event_t event = record(stream);
        ok(weir_event_notify(event, notifier, complete_request, &requests[i]));
        requests[i].cancelled = i % 2 == 0;
        if (requests[i].cancelled) ok(weir_event_destroy(event));
        ok(weir_notifier_dispatch(notifier, NULL));
    }
    assert_int_equal(finished, 0);
    open_gate(closed);
    dispatch_until(notifier, &finished, COUNT(requests));
    for (size_t i = 0; i < COUNT(requests); i++)
        assert_true(requests[i].releases == 1 && requests[i].answers == (int)(i % 2));
}

CASE(notifications_keep_their_order_across_a_recovery) {
    weir_notifier_t notifier = new_notifier();
    weir_stream_t stream = acquire("A");
    int finished = 0;
    request_t requests[] = {{.finished = &finished, .number = 0}, {.finished = &finished, .number = 1}};
    gate_t *closed = gate(stream);
    ok(weir_stream_notify(stream, notifier, complete_request, &requests[0]));
    assert_false(is_readable(notifier, 30)); /* by now the notifier polls slowly */
    open_gate(closed);
    ok(weir_stream_recover(stream, NULL, LONG));
    ok(weir_stream_notify(stream, notifier, complete_request, &requests[1]));
    dispatch_until(notifier, &finished, 2);
}

static const struct CMUnitTest tests[] = {
    TEST(the_descriptor_is_readable_while_a_notification_is_due),
    TEST(a_notification_is_bound_to_its_recording),
    TEST(a_stream_notification_does_not_wait_for_later_work),
    TEST(a_notification_carries_its_fault_and_the_words_for_it),
    TEST(a_driver_that_cannot_answer_is_reported_rather_than_waited_for),
    TEST(destroy_and_close_run_what_is_left_with_aborted),
    TEST(a_callback_may_make_any_call),
    TEST(a_thousand_notifications_run_once_in_order_after_the_work),
    TEST(notifications_keep_their_order_across_a_recovery),
};
GROUP(notifiers);
