/* What a waiter does for a timeline, one step at a time. */
#include "core/wait/private.h"
#include "core/wait/sleeper.h"

/* Timed waits on a stream that hangs must not fill its queue with markers. */
enum { MOST_RECORDS = 8 };

bool weir__duty_is_needed(weir__timeline_t *timeline, role_t role) {
    uint64_t goal = timeline->waiter->duties[role].goal;
    uint64_t executed = atomic_load(&timeline->executed);
    const weir__operation_t *first = NULL;
    if (atomic_load(&timeline->retired)) return false;
    if (role == STREAM && clamp(timeline, timeline->waiter->to_confirm) > timeline->confirmed) return true;
    if (goal == 0) return false;
    if (role == STOP)
        return goal > timeline->stopped && (timeline->closed || weir__find_stop_witness_locked(timeline, &first));
    goal = clamp(timeline, goal);
    if (role == SOURCE) return (first = weir__timeline_first_wait_locked(timeline)) != NULL && first->value <= goal;
    if (role == MARKER) return goal > executed;
    if (executed >= timeline->waiter->duties[MARKER].goal) timeline->waiter->records = 0;
    return goal > weir__max(executed, timeline->last_marker) &&
           (role == STREAM || timeline->waiter->records < MOST_RECORDS);
}

static weir_status_t record_marker(weir__timeline_t *timeline) {
    duty_t *duty = &timeline->waiter->duties[RECORD];
    uint64_t goal = duty->goal;
    weir__timeline_unlock(timeline);
    weir_status_t status = timeline->driver->hooks.record_marker(timeline->stream);
    weir__timeline_lock(timeline);
    /* A record that the driver took, and that has left no marker, fell into a capture. */
    if (status == WEIR_OK && weir__has_captures(timeline->driver)) status = WEIR_ERROR_CAPTURING;
    /* A wait for the stream could meet the start of a capture, so it is the last resort. */
    bool later = status == WEIR_ERROR_CAPTURING || (status == WEIR_NOT_READY && weir__has_captures(timeline->driver) &&
                                                    weir__timeline_is_reachable_locked(timeline));
    if (later && timeline->last_marker < goal) {
        if (status == WEIR_ERROR_CAPTURING) return WEIR_NOT_READY;
        if (timeline->reserved != 0) weir__condlock_wait(&timeline->stream->lock, WEIR_FOREVER);
        return WEIR_OK;
    }
    timeline->waiter->records++;
    if (timeline->last_marker >= goal) return WEIR_OK;
    raise_goal(timeline, STREAM, duty->goal);
    duty->goal = 0;
    return WEIR_OK;
}

/* A capture has swallowed the marker that stood for the goal. */
static weir_status_t replace_marker(weir__timeline_t *timeline) {
    duty_t *duty = &timeline->waiter->duties[MARKER];
    raise_goal(timeline, role_for_unmarked(timeline), duty->goal);
    duty->goal = timeline->last_marker;
    return weir__waiters_start(timeline, true);
}

/* Work that comes just then would prolong a confirmation, so another thread makes that, and this one asks again. */
static weir_status_t await_marker(weir__timeline_t *timeline) {
    if (timeline->waiter->duties[MARKER].goal > timeline->last_marker) return replace_marker(timeline);
    const weir__operation_t *marker = weir__timeline_marker_locked(timeline, 1, 0);
    uint64_t value = marker->value;
    weir_status_t status = weir__ask_locked(timeline, marker, WEIR__BY_SYNCHRONIZE);
    if (status != WEIR_ERROR_UNSUPPORTED) return status;
    timeline->waiter->to_confirm = weir__max(timeline->waiter->to_confirm, value);
    status = weir__waiters_start(timeline, true);
    return status == WEIR_OK && weir__duty_is_needed(timeline, MARKER) ? WEIR_NOT_READY : status;
}

static weir_status_t await_stream(weir__timeline_t *timeline) {
    uint64_t executed = atomic_load(&timeline->executed);
    bool reachable = weir__timeline_is_reachable_locked(timeline);
    if (reachable ? timeline->reserved == timeline->confirmed + 1 : timeline->reserved + timeline->submitters > 0) {
        weir__condlock_wait(&timeline->stream->lock, WEIR_FOREVER); /* for the submitter */
    } else if (!reachable) {
        weir__sync_point_t unseen = {timeline, weir__max(executed, timeline->last_marker) + 1, NULL};
        timeline->waiter->to_confirm = 0;
        weir__timeline_unlock(timeline);
        weir__timeline_give_up(unseen);
        weir__timeline_lock(timeline);
    } else {
        uint64_t began = uv_hrtime();
        weir_status_t status = weir__ask_locked(timeline, NULL, WEIR__BY_SYNCHRONIZE);
        timeline->waiter->stream_time = uv_hrtime() - began;
        if (weir__is_fault(status)) timeline->waiter->to_confirm = 0;
        return status;
    }
    return WEIR_OK;
}

/* Each wait of a long run would otherwise cost two thread switches, even if the device were done with them all. */
static void look_ahead(weir__sync_point_t first, weir__sync_point_t last) {
    bool same = last.timeline == first.timeline;
    if (last.timeline != NULL) (void)weir__waiter_request(last, WEIR__TO_WAIT, false);
    weir__timeline_release(last.timeline);
    if (!same) (void)weir__poll_driver(first, false, &(weir__lag_t){0});
}

static weir_status_t await_source(weir__timeline_t *timeline) {
    const weir__operation_t *wait = weir__timeline_first_wait_locked(timeline);
    const weir__operation_t *last = weir__timeline_last_wait_locked(timeline);
    weir__sync_point_t points[2] = {wait->source, {timeline, wait->value, NULL}};
    bool has_more = last != wait;
    bool is_run = has_more && last->value <= timeline->waiter->duties[SOURCE].goal;
    weir__sync_point_t ahead = is_run ? last->source : (weir__sync_point_t){0};
    (void)weir__timeline_retain(points[0].timeline);
    (void)weir__timeline_retain(ahead.timeline);
    weir__timeline_unlock(timeline);
    if (has_more) look_ahead(points[0], ahead);
    weir__sleeper_t sleeper;
    weir__subscription_t subscriptions[2];
    weir__sleeper_init(&sleeper, 1);
    for (int i = 0; i < 2; i++)
        weir__subscribe(&subscriptions[i], &sleeper, points[i], i == 0 ? WEIR__TO_WAIT : WEIR__TO_WATCH);
    weir__sleep(&sleeper, WEIR_FOREVER);
    for (int i = 0; i < 2; i++) weir__unsubscribe(&subscriptions[i]);
    if (weir__is_fault(weir__outcome(points[0]))) weir__propagation_pass(timeline->driver);
    bool failed = atomic_load(&sleeper.culprit) == points[0].timeline && weir__outcome(points[0]) == WEIR_NOT_READY;
    weir__timeline_release(points[0].timeline);
    weir__timeline_lock(timeline);
    return failed && !weir__is_fault(sleeper.error.status) ? weir__sleeper_report(&sleeper) : WEIR_OK;
}

static weir_status_t await_stop(weir__timeline_t *timeline) {
    const weir__operation_t *marker = NULL;
    (void)weir__find_stop_witness_locked(timeline, &marker);
    return weir__ask_locked(timeline, marker, timeline->needs_quiesce ? WEIR__BY_QUIESCE : WEIR__BY_SYNCHRONIZE);
}

weir_status_t weir__duty_step(weir__timeline_t *timeline, role_t role) {
    static weir_status_t (*const steps[ROLES])(weir__timeline_t *) = {record_marker, await_marker, await_stream,
                                                                      await_source, await_stop};
    return steps[role](timeline);
}
