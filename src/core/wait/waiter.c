/* The threads that take on duties, the poller that stands in for them, and the requests that start both. */
#include "core/wait/private.h"

/* A driver call that has lasted this long is taken to be waiting for work. */
#define ANSWER_TIME UINT64_C(200000)

/* Where queries miss faults, a timeline that has stood still for this long gets a waiter. */
#define STALL_TIME WEIR_MS(10)

/* The pace of a waiter whose driver would rather be polled. While somebody waits, it is a small part of the wait. */
#define SHORTEST_POLL UINT64_C(50000)
#define LONGEST_POLL WEIR_MS(4)
enum { POLLS_PER_WAIT = 512 };

struct weir__waiters {
    _Atomic unsigned count; /* only a counter */
    weir__condlock_t lock;  /* guards the rest */
    weir__link_t polled;
    weir__job_t poller;
    bool polling;
};

weir_status_t weir__waiters_create(weir__driver_t *driver) {
    if ((driver->waiters = calloc(1, sizeof *driver->waiters)) == NULL) return WEIR__NO_MEMORY("the runtime");
    weir__list_init(&driver->waiters->polled);
    return weir__condlock_init(&driver->waiters->lock);
}

void weir__waiters_destroy(weir__driver_t *driver) {
    if (driver->waiters != NULL) weir__condlock_destroy(&driver->waiters->lock);
    free(driver->waiters);
}

/* ---- Threads. These need the stream's lock. ---- */

static weir_status_t start_polling(weir__timeline_t *timeline);

/* Gives up on every goal, and passes the thread's error to whoever has one. */
static void fail(weir__timeline_t *timeline, weir_status_t status) {
    weir__saved_error_t error = weir__error_save(status);
    for (role_t role = 0; role < ROLES; role++) timeline->waiter->duties[role].goal = 0;
    timeline->waiter->to_confirm = 0;
    if (!weir__timeline_interrupt_locked(timeline, &error)) weir__timeline_keep_error_locked(timeline, &error);
}

/* Whether the poller can stand in for that duty, and should while this many threads are waiters. */
static bool is_for_the_poller(const duty_t *duty, unsigned waiters) {
    weir__timeline_t *timeline = duty->timeline;
    if (waiters < timeline->stream->device->traits.most_waiters) return false;
    uint64_t to_confirm = timeline->waiter->to_confirm;
    bool confirms =
        duty->role == STREAM && to_confirm > timeline->confirmed && to_confirm <= atomic_load(&timeline->executed);
    return !confirms && !weir__duty_is_needed(timeline, STOP);
}

/* Sleeps between two waits that have given TIMEOUT. False if the poller has taken over instead. */
static bool pause_between_polls(const duty_t *duty) {
    weir__timeline_t *timeline = duty->timeline;
    struct weir__waiter *waiter = timeline->waiter;
    if (is_for_the_poller(duty, atomic_load(&timeline->driver->waiters->count) - 1) &&
        start_polling(timeline) == WEIR_OK)
        return false;
    uint64_t now = uv_hrtime();
    if (waiter->polling_since == 0) waiter->polling_since = now;
    uint64_t interval = weir__max((now - waiter->polling_since) / POLLS_PER_WAIT, SHORTEST_POLL);
    if (interval > LONGEST_POLL || !weir__timeline_has_timepoints_locked(timeline)) interval = LONGEST_POLL;
    uint32_t requests = atomic_load(&waiter->requests);
    weir__timeline_unlock(timeline);
    (void)weir__futex_wait(&waiter->requests, requests, now + interval);
    weir__timeline_lock(timeline);
    return true;
}

static void hurry(struct weir__waiter *waiter) {
    if (waiter->polling_since == 0) return;
    waiter->polling_since = 0;
    atomic_fetch_add(&waiter->requests, 1);
    weir__futex_wake(&waiter->requests);
}

static void do_duty(duty_t *duty) {
    weir__timeline_t *timeline = duty->timeline;
    for (weir__timeline_advance_locked(timeline); weir__duty_is_needed(timeline, duty->role);
         weir__timeline_advance_locked(timeline)) {
        if (timeline->closed) {
            weir__condlock_wait(&timeline->stream->lock, WEIR_FOREVER);
            continue;
        }
        /* Each query of an external stream needs a call of its own, so it must allow for how long those take. */
        uint64_t usual = duty->role == STREAM && timeline->external ? timeline->waiter->stream_time : 0;
        atomic_store(&duty->answer_by, uv_hrtime() + ANSWER_TIME + (usual < WEIR__LONGEST_LAG ? 2 * usual : 0));
        bool quiescing = duty->role == STOP && timeline->needs_quiesce;
        weir_status_t status = weir__duty_step(timeline, duty->role);
        if (status == WEIR_ERROR_TIMEOUT) {
            if (!pause_between_polls(duty)) break;
        } else if (status == WEIR_NOT_READY) {
            weir__condlock_wait(&timeline->stream->lock, WEIR_MS(1));
        } else if (weir__is_error(status) &&
                   (!weir__is_fault(status) || (quiescing && weir__duty_is_needed(timeline, STOP)))) {
            fail(timeline, status);
        }
    }
    atomic_store(&duty->answer_by, 0);
    weir__broadcast(&timeline->stream->lock);
}

/* The first duty that is needed and has no thread, or NULL. */
static duty_t *find_duty(weir__timeline_t *timeline) {
    for (duty_t *duty = timeline->waiter->duties; duty < timeline->waiter->duties + ROLES; duty++) {
        if (!is_busy(duty) && weir__duty_is_needed(timeline, duty->role)) return duty;
    }
    return NULL;
}

/* A thread goes on with what its last duty has made necessary, which saves waking another. */
static void run_waiter(void *arg) {
    weir__timeline_t *timeline = ((duty_t *)arg)->timeline;
    weir__timeline_lock(timeline);
    for (duty_t *duty = arg; duty != NULL;) {
        do_duty(duty);
        if ((duty = timeline->waiter->polled ? NULL : find_duty(timeline)) != NULL)
            atomic_store(&duty->answer_by, WEIR_FOREVER);
        weir__waiter_update_locked(timeline, false);
    }
    weir__timeline_unlock(timeline);
    atomic_fetch_sub(&timeline->driver->waiters->count, 1);
    weir__timeline_release(timeline);
}

/* ---- The poller ---- */

/* Where queries miss faults, one timeline in each round has its turn with a waiter. */
static void poll_timeline(weir__timeline_t *timeline, bool has_turn) {
    const duty_t *duties = timeline->waiter->duties;
    weir__timeline_lock(timeline);
    uint64_t goals[2] = {clamp(timeline, duties[MARKER].goal), clamp(timeline, duties[SOURCE].goal)};
    weir__sync_point_t source = {0};
    if (weir__duty_is_needed(timeline, SOURCE)) source = weir__timeline_first_wait_locked(timeline)->source;
    (void)weir__timeline_retain(source.timeline);
    weir__timeline_unlock(timeline);

    weir__lag_t lags[2] = {WEIR__CURRENT, WEIR__CURRENT};
    weir_status_t status = source.timeline != NULL ? weir__waiter_request(source, WEIR__TO_WAIT, true) : WEIR_OK;
    weir__timeline_release(source.timeline);
    bool may_query = weir__bystander_enter(timeline);
    for (int i = goals[0] == goals[1]; i < 2 && status == WEIR_OK; i++) {
        weir__sync_point_t goal = {timeline, goals[i], NULL};
        lags[i] = WEIR__NO_QUERY;
        if (may_query || weir__is_marked(goal)) status = weir__poll_driver(goal, false, &lags[i]);
    }
    if (may_query) weir__bystander_leave(timeline);

    weir__timeline_lock(timeline);
    timeline->waiter->polled = false;
    bool urgent = lags[0] != WEIR__CURRENT || lags[1] != WEIR__CURRENT ||
                  (has_turn && timeline->stream->device->traits.queries_miss_faults);
    if (status == WEIR_OK) status = weir__waiters_start(timeline, urgent);
    if (status != WEIR_OK) fail(timeline, status);
    weir__timeline_unlock(timeline);
    weir__timeline_release(timeline);
}

static void run_poller(void *arg) {
    struct weir__waiters *waiters = arg;
    weir__lock(&waiters->lock);
    for (uint64_t start = uv_hrtime(); !weir__list_is_empty(&waiters->polled);) {
        bool has_turn = uv_hrtime() - start >= STALL_TIME; /* after which it comes back as the last */
        for (weir__link_t *link = NULL, *last = waiters->polled.previous; link != last; has_turn = false) {
            weir__list_remove(link = waiters->polled.next);
            weir__unlock(&waiters->lock);
            poll_timeline(WEIR__CONTAINER(link, struct weir__waiter, link)->duties[0].timeline, has_turn);
            weir__lock(&waiters->lock);
        }
        weir__condlock_wait(&waiters->lock, weir__poll_interval(uv_hrtime() - start));
    }
    waiters->polling = false;
    weir__unlock(&waiters->lock);
}

static weir_status_t start_polling(weir__timeline_t *timeline) {
    struct weir__waiters *waiters = timeline->driver->waiters;
    if (timeline->waiter->polled) return WEIR_OK;
    weir__lock(&waiters->lock);
    if (!waiters->polling) waiters->poller = (weir__job_t){.run = run_poller, .arg = waiters};
    weir_status_t status =
        waiters->polling ? WEIR_OK : weir__workers_post(&timeline->driver->workers, &waiters->poller);
    if (status == WEIR_OK) {
        waiters->polling = timeline->waiter->polled = true;
        weir__list_append(&waiters->polled, &weir__timeline_retain(timeline)->waiter->link);
    }
    weir__unlock(&waiters->lock);
    return status;
}

/* ---- Requests ---- */

weir_status_t weir__waiters_start(weir__timeline_t *timeline, bool urgent) {
    for (duty_t *duty; (duty = find_duty(timeline)) != NULL;) {
        if (!urgent && is_for_the_poller(duty, atomic_load(&timeline->driver->waiters->count)))
            return start_polling(timeline);
        duty->job = (weir__job_t){.run = run_waiter, .arg = duty};
        weir_status_t status = weir__workers_post(&timeline->driver->workers, &duty->job);
        if (status != WEIR_OK) return status;
        atomic_store(&duty->answer_by, WEIR_FOREVER);
        atomic_fetch_add(&weir__timeline_retain(timeline)->driver->waiters->count, 1);
    }
    return WEIR_OK;
}

static struct weir__waiter *provide_waiter(weir__timeline_t *timeline) {
    if (timeline->waiter != NULL) return timeline->waiter;
    duty_t *duties = weir__timeline_add_waiter_locked(timeline)->duties;
    for (role_t role = 0; role < ROLES; role++) {
        duties[role].timeline = timeline;
        duties[role].role = role;
    }
    return timeline->waiter;
}

/* With `eager`, somebody is about to wait for the answer. */
static weir_status_t request_locked(weir__sync_point_t point, weir__intent_t intent, bool urgent, bool eager) {
    weir__timeline_t *timeline = point.timeline;
    weir__timeline_advance_locked(timeline);
    if (intent == WEIR__TO_WATCH || (intent <= WEIR__TO_MARK && weir__outcome(point) != WEIR_NOT_READY)) return WEIR_OK;
    struct weir__waiter *waiter = provide_waiter(timeline);
    if (eager) hurry(waiter);
    role_t role = intent == WEIR__TO_STOP                ? STOP
                  : intent == WEIR__TO_MARK              ? RECORD
                  : point.value <= timeline->last_marker ? MARKER
                  : intent == WEIR__TO_WAIT              ? role_for_unmarked(timeline)
                                                         : STREAM;
    if (intent == WEIR__TO_CONFIRM) timeline->waiter->to_confirm = weir__max(timeline->waiter->to_confirm, point.value);
    if (intent != WEIR__TO_CONFIRM) raise_goal(timeline, role, point.value);
    if (role != STOP && intent != WEIR__TO_MARK) raise_goal(timeline, SOURCE, point.value);
    return weir__waiters_start(timeline, urgent);
}

weir_status_t weir__waiter_request_locked(weir__sync_point_t point, weir__intent_t intent) {
    return request_locked(point, intent, intent == WEIR__TO_LOOK, true);
}

weir_status_t weir__waiter_request(weir__sync_point_t point, weir__intent_t intent, bool take_error) {
    weir__timeline_lock(point.timeline);
    weir_status_t status = weir__timeline_take_error_locked(point.timeline);
    if (status == WEIR_OK || !take_error)
        status = request_locked(point, intent, intent != WEIR__TO_WAIT, intent != WEIR__TO_WAIT);
    weir__timeline_unlock(point.timeline);
    return status;
}

void weir__waiter_request_if_stalled(weir__sync_point_t point, uint64_t now) {
    weir__timeline_lock(point.timeline);
    struct weir__waiter *waiter = provide_waiter(point.timeline);
    uint64_t executed = atomic_load(&point.timeline->executed);
    if (waiter->stalled_at != executed || waiter->stalled_since == 0) {
        waiter->stalled_at = executed;
        waiter->stalled_since = now;
    } else if (now >= waiter->stalled_since + STALL_TIME) {
        waiter->stalled_since = now;
        (void)request_locked(point, WEIR__TO_WAIT, false, false);
    }
    weir__timeline_unlock(point.timeline);
}

WEIR__OUTLINED void weir__waiter_follow_locked(weir__timeline_t *timeline, bool is_marker) {
    const duty_t *duties = timeline->waiter->duties;
    if (duties[SOURCE].goal <= atomic_load(&timeline->completed)) return;
    uint64_t unmarked = weir__max(duties[RECORD].goal, duties[STREAM].goal);
    if (is_marker) raise_goal(timeline, MARKER, weir__min(unmarked, timeline->last_marker));
    weir_status_t status = is_busy(&duties[RECORD]) ? WEIR_OK : weir__waiters_start(timeline, false);
    if (status != WEIR_OK) fail(timeline, status);
}

bool weir__is_awaited_locked(weir__timeline_t *timeline) {
    uint64_t goal = timeline->last_marker;
    if (timeline->waiter != NULL && timeline->capture == 0) {
        const duty_t *duties = timeline->waiter->duties;
        goal = weir__max(goal, timeline->waiter->to_confirm);
        goal = weir__max(goal, weir__max(duties[RECORD].goal, duties[STREAM].goal));
    }
    return clamp(timeline, goal) > atomic_load(&timeline->executed) || weir__is_flushing_locked(timeline);
}

bool weir__waiter_outlasts_abort_locked(weir__timeline_t *timeline) {
    return weir__is_imported(timeline->stream) && weir__timeline_health(timeline) == WEIR_ERROR_ABORTED &&
           timeline->waiter != NULL && is_busy(&timeline->waiter->duties[STREAM]);
}

bool weir__waiter_may_answer(weir__timeline_t *timeline, weir__lag_t lag, uint64_t now) {
    const struct weir__waiter *waiter = atomic_load(&timeline->waiter);
    for (role_t role = 0; role < ROLES && lag != WEIR__CURRENT && waiter != NULL; role++) {
        if (atomic_load(&waiter->duties[role].answer_by) > (lag == WEIR__UNCONFIRMED ? 0 : now)) return true;
    }
    return false;
}

void weir__waiter_await_leaving(weir__timeline_t *timeline, bool seems_empty) {
    const struct weir__waiter *waiter = atomic_load(&timeline->waiter);
    if (waiter == NULL || !(is_busy(&waiter->duties[RECORD]) || is_busy(&waiter->duties[STREAM]))) return;
    uint64_t deadline = weir__deadline(WEIR__LEAVING_TIME);
    weir__timeline_lock(timeline);
    weir_status_t status = timeline->driver->backend.stream_query != NULL
                               ? weir__ask_locked(timeline, NULL, WEIR__BY_QUERY)
                               : WEIR_NOT_READY;
    for (const duty_t *stream = &waiter->duties[STREAM];;) {
        bool ended = seems_empty || status != WEIR_NOT_READY ||
                     weir__max(stream->goal, waiter->to_confirm) <= atomic_load(&timeline->executed);
        uint64_t until =
            is_busy(&waiter->duties[RECORD]) || (is_busy(stream) && ended) ? deadline : atomic_load(&stream->answer_by);
        if (!weir__condlock_wait_until(&timeline->stream->lock,
                                       weir__min(weir__min(until, deadline), weir__deadline(ANSWER_TIME))))
            break;
    }
    weir__timeline_unlock(timeline);
}

static bool is_recording_behind_a_queue(weir__timeline_t *timeline, uint64_t value) {
    if (timeline->waiter == NULL || timeline->stream->launch_queue == NULL || timeline->last_marker >= value)
        return false;
    return (is_busy(&timeline->waiter->duties[RECORD]) || weir__duty_is_needed(timeline, RECORD)) &&
           weir__timeline_health(timeline) == WEIR_OK && atomic_load(&timeline->driver->phase) == WEIR__OPEN;
}

bool weir__waiter_await_record(weir__stream_t *stream, bool for_work_only, uint64_t deadline) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = weir__timeline_retain(stream->timeline);
    uint64_t value = for_work_only ? timeline->last_work : UINT64_MAX;
    bool in_time = true;
    while (in_time && is_recording_behind_a_queue(timeline, value))
        in_time = deadline != 0 && weir__condlock_wait_until(&stream->lock, deadline);
    weir__stream_unlock(stream);
    weir__timeline_release(timeline);
    return in_time;
}
