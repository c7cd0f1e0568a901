#include "core/wait/wait.h"

#include "base/interrupt.h"

/* While a wait spins, its queries grow further apart, from the first of these to the second. */
#define SHORTEST_GAP UINT64_C(1000)
#define LONGEST_GAP UINT64_C(16000)

typedef struct {
    weir__target_t *targets;
    size_t count;
    uint64_t deadline;
    uint64_t now; /* 0 until the first look has failed */
    weir__timeline_t *culprit;
} wait_t;

static weir__intent_t intent_of(const weir__target_t *target, bool patient) {
    if (target->until == WEIR__UNTIL_STOPPED) return WEIR__TO_STOP;
    if (target->until == WEIR__UNTIL_FAULT) return WEIR__TO_WATCH;
    return patient ? WEIR__TO_WAIT : WEIR__TO_LOOK;
}

/* Gives OK, or an error that is no fault. */
static weir_status_t poll(weir__target_t *target, bool deep, bool patient) {
    weir_status_t status = weir__check_outside_callback();
    if (status != WEIR_OK) return status;
    bool stop = target->until == WEIR__UNTIL_STOPPED;
    status = stop ? weir__poll_stop(target->point, &target->lag) : weir__poll_driver(target->point, deep, &target->lag);
    if (!stop && weir__outcome(target->point) != WEIR_NOT_READY) target->lag = WEIR__CURRENT;
    if (status != WEIR_OK || target->lag == WEIR__CURRENT) return status;
    /* A caller that will sleep tries again, and then hears of any error that lasts. */
    bool sleeps = patient && target->point.timeline->driver->config.wait_policy != WEIR_WAIT_SPIN;
    bool confirms = !stop && target->lag == WEIR__UNCONFIRMED && !weir__is_imported(target->point.timeline->stream);
    return weir__waiter_request(target->point, confirms ? WEIR__TO_CONFIRM : intent_of(target, patient), !sleeps);
}

static weir_status_t progress_of(const weir__target_t *target) {
    weir__timeline_t *timeline = target->point.timeline;
    uint64_t value = target->point.value;
    weir_status_t status = weir__outcome(target->point);
    bool stop = target->until == WEIR__UNTIL_STOPPED;
    if (!stop && (status != WEIR_NOT_READY || atomic_load(&timeline->executed) < value)) return status;
    weir__timeline_lock(timeline);
    weir__timeline_advance_locked(timeline);
    bool stopped = timeline->stopped >= value || atomic_load(&timeline->retired);
    weir__timeline_unlock(timeline);
    return !stop ? weir__outcome(target->point) : stopped ? WEIR_OK : WEIR_NOT_READY;
}

/* Releasing an import ends the waits for its owner's work, but not those for what Weir has counted. */
static bool is_orphaned(weir__sync_point_t point) {
    weir__timeline_lock(point.timeline);
    bool orphaned = !point.timeline->stream->held && point.value > point.timeline->last_work;
    weir__timeline_unlock(point.timeline);
    return orphaned && weir__outcome(point) == WEIR_NOT_READY;
}

/* What is known without the driver, with whatever else ends a wait. */
static weir_status_t check(const weir__target_t *target) {
    weir__timeline_t *timeline = target->point.timeline;
    if (target->until == WEIR__UNTIL_DRAINED && weir__is_imported(timeline->stream) && is_orphaned(target->point))
        weir__timeline_give_up(target->point);
    weir_status_t status = progress_of(target);
    bool any_fault = target->until == WEIR__UNTIL_DRAINED || target->until == WEIR__UNTIL_FAULT;
    weir_status_t fault = any_fault || weir__is_fault(status) ? weir__timeline_report(timeline) : WEIR_OK;
    if (fault != WEIR_OK || status == WEIR_OK) return fault;
    if (target->until == WEIR__UNTIL_FAULT) {
        return atomic_load(&timeline->retired) ? WEIR_ERROR_TIMEOUT : weir__check_open(timeline->driver);
    }
    /* A stop leaves an imported stream's work alone, but wakes its waiters. */
    if (target->until == WEIR__UNTIL_OUTCOME && weir__is_imported(timeline->stream) && !target->outlasts_close &&
        atomic_load(&timeline->stream->device->health) == WEIR_ERROR_ABORTED &&
        (fault = weir__device_report(timeline->stream->device)) != WEIR_OK)
        return fault;
    bool closed = atomic_load(&timeline->driver->phase) == WEIR__CLOSED && !target->outlasts_close;
    return closed && progress_of(target) == WEIR_NOT_READY ? weir__fail_closed() : WEIR_NOT_READY;
}

/* Gives OK, NOT_READY or the first error. */
static weir_status_t look(wait_t *wait, bool ask) {
    weir_status_t result = WEIR_OK;
    for (weir__target_t *target = wait->targets; target < wait->targets + wait->count; target++) {
        weir_status_t status = WEIR_OK;
        bool failed = target->until == WEIR__UNTIL_DRAINED && weir__has_failed(target->point.timeline);
        if (ask && !failed && target->until != WEIR__UNTIL_FAULT && progress_of(target) == WEIR_NOT_READY)
            status = poll(target, wait->count == 1, wait->now < wait->deadline);
        if (status == WEIR_OK) status = check(target);
        if (weir__is_error(status) || (status == WEIR_NOT_READY && result == WEIR_OK)) {
            result = status;
            wait->culprit = target->point.timeline;
        }
        if (weir__is_error(status)) break;
    }
    return result;
}

/* Gives OK when there is reason to look again, or a waiter's error. */
static weir_status_t sleep_on(wait_t *wait) {
    weir__target_t *end = wait->targets + wait->count;
    weir__sleeper_t sleeper;
    weir__sleeper_init(&sleeper, wait->count - (end[-1].until == WEIR__UNTIL_FAULT));
    for (weir__target_t *target = wait->targets; target < end; target++)
        weir__subscribe(&target->subscription, &sleeper, target->point, intent_of(target, true));
    if (look(wait, false) == WEIR_NOT_READY) weir__sleep(&sleeper, wait->deadline);
    for (weir__target_t *target = wait->targets; target < end; target++) weir__unsubscribe(&target->subscription);
    if (atomic_load(&sleeper.culprit) != NULL) wait->culprit = atomic_load(&sleeper.culprit);
    return weir__sleeper_report(&sleeper);
}

/* For a wait that does not sleep, so that its faults are found and later work does not prolong it. */
static void request_waiters(const wait_t *wait) {
    for (const weir__target_t *target = wait->targets; target < wait->targets + wait->count; target++) {
        (void)weir__waiter_request(target->point, intent_of(target, wait->now < wait->deadline), false);
    }
}

static bool lags(const wait_t *wait) {
    size_t i = 0;
    while (i < wait->count && wait->targets[i].lag == WEIR__CURRENT) i++;
    return i < wait->count;
}

/* Past the deadline, spins while a waiter that stands in for a query may be about to answer. */
static weir_status_t linger(wait_t *wait) {
    for (uint64_t start = wait->now; wait->now - start < WEIR__LONGEST_LAG; wait->now = uv_hrtime()) {
        bool hopeful = false;
        for (const weir__target_t *target = wait->targets; target < wait->targets + wait->count; target++) {
            hopeful = hopeful || weir__waiter_may_answer(target->point.timeline, target->lag, wait->now);
        }
        if (!hopeful || look(wait, false) != WEIR_NOT_READY) break;
        weir__relax(wait->now - start);
    }
    weir_status_t status = lags(wait) ? look(wait, true) : WEIR_NOT_READY;
    if (status != WEIR_NOT_READY || !wait->culprit->stream->device->traits.queries_miss_faults) return status;
    for (const weir__target_t *target = wait->targets; target < wait->targets + wait->count; target++) {
        if (target->until <= WEIR__UNTIL_DRAINED) weir__waiter_request_if_stalled(target->point, wait->now);
    }
    return status;
}

static weir_status_t wait_until(wait_t *wait) {
    weir_wait_policy_t policy = wait->targets->point.timeline->driver->config.wait_policy;
    bool accompanied = false;
    for (uint64_t start = 0, next_poll = 0;;) {
        bool ask = wait->now >= next_poll;
        weir_status_t status = look(wait, ask);
        if (status != WEIR_NOT_READY) return status;
        wait->now = uv_hrtime();
        if (start == 0) start = wait->now;
        if (ask) next_poll = wait->now + weir__min(SHORTEST_GAP + (wait->now - start) / 2, LONGEST_GAP);
        if (wait->now >= wait->deadline) return linger(wait);
        if (weir__is_interrupted()) return WEIR_NOT_READY;
        bool brief = weir__may_spin(start, wait->now);
        if (policy == WEIR_WAIT_SPIN || (policy == WEIR_WAIT_HYBRID && brief)) {
            if (!brief && !accompanied) request_waiters(wait);
            accompanied = accompanied || !brief;
            weir__relax(wait->now - start);
            continue;
        }
        status = sleep_on(wait);
        next_poll = 0;
        /* Queries need no thread. */
        if (status != WEIR_OK && (status != WEIR_ERROR_EXHAUSTED || lags(wait))) return status;
        if (status != WEIR_OK) (void)weir__pause(start, wait->deadline);
    }
}

weir_status_t weir__wait_all(weir__target_t *targets, size_t count, uint64_t deadline, weir__timeline_t **out_culprit) {
    wait_t wait = {targets, count, deadline, 0, targets->point.timeline};
    weir_status_t status = wait_until(&wait);
    *out_culprit = wait.culprit;
    if (weir__is_fault(status)) weir__propagation_await(wait.culprit->driver, deadline);
    if (weir__is_fault(status) && atomic_load(&wait.culprit->native.health) == status)
        (void)weir__timeline_report(wait.culprit); /* by now the fault's place is known */
    if (status != WEIR_NOT_READY) return status;
    return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "the work is not done yet; wait again, or abort the stream");
}

weir_status_t weir__wait(weir__sync_point_t point, weir__until_t until, uint64_t deadline) {
    if (point.timeline == NULL) return WEIR_OK;
    return weir__wait_all(&(weir__target_t){point, .until = until}, 1, deadline, &(weir__timeline_t *){NULL});
}

static weir_status_t poll_as_holder(weir__sync_point_t point, unsigned flags) {
    weir__target_t target = {point,
                             .until = (flags & WEIR__ANY_FAULT) != 0 ? WEIR__UNTIL_DRAINED : WEIR__UNTIL_OUTCOME};
    if ((flags & WEIR__THOROUGH) == 0) {
        weir_status_t status = weir__outcome(point) == WEIR_NOT_READY ? poll(&target, false, false) : WEIR_OK;
        if (status != WEIR_OK) return status;
        if ((flags & WEIR__CONFIRM) == 0 || target.lag != WEIR__UNCONFIRMED) return weir__outcome_report(point);
    }
    return wait_until(&(wait_t){&target, .count = 1});
}

weir_status_t weir__poll(weir__sync_point_t point, unsigned flags) {
    if (point.timeline == NULL) return WEIR_OK;
    bool bystander = (flags & WEIR__BYSTANDER) != 0;
    bool may_query = !bystander || weir__bystander_enter(point.timeline);
    weir_status_t status = WEIR_OK;
    if (may_query || weir__is_marked(point)) {
        status = poll_as_holder(point, flags);
    } else if ((status = weir__waiter_request(point, WEIR__TO_WAIT, false)) == WEIR_OK) {
        status = weir__outcome_report(point);
    }
    if (bystander && may_query) weir__bystander_leave(point.timeline);
    return status;
}

void weir__refresh(weir__timeline_t *timeline, unsigned flags) {
    weir__timeline_lock(timeline);
    weir__sync_point_t end = {timeline, timeline->last_work, NULL};
    weir__sync_point_t marked = {timeline, weir__max(timeline->last_marker, atomic_load(&timeline->executed)), NULL};
    bool by_stream =
        end.value > timeline->last_marker && !weir__is_imported(timeline->stream) && (flags & WEIR__MARKERS) == 0;
    weir__timeline_unlock(timeline);
    if (!by_stream || weir__poll(end, flags) == WEIR_NOT_READY) (void)weir__poll(marked, flags & ~WEIR__BYSTANDER);
}

/* Where an import may not be queried, its last marker tells. */
void weir__refresh_stop(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    bool stopping = weir__is_stopping_locked(timeline);
    weir__target_t target = {weir__timeline_stop_point_locked(timeline), .until = WEIR__UNTIL_STOPPED};
    weir__timeline_unlock(timeline);
    if (!stopping) return;
    bool imported = weir__is_imported(timeline->stream);
    if (!imported || weir__bystander_enter(timeline)) {
        (void)poll(&target, false, false);
        if (imported) weir__bystander_leave(timeline);
        return;
    }
    weir__timeline_lock(timeline);
    const weir__operation_t *last = weir__timeline_marker_locked(timeline, SIZE_MAX, UINT64_MAX);
    if (last != NULL && timeline->driver->backend.event_query != NULL)
        (void)weir__ask_locked(timeline, last, WEIR__BY_QUERY);
    weir__timeline_unlock(timeline);
}
