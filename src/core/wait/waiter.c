#include "core/wait/waiter.h"

#include "base/interrupt.h"

/* A driver call that has lasted this long is taken to be waiting for work. */
#define ANSWER_TIME UINT64_C(200000)

/* Where queries miss faults, a timeline that has stood still for this long gets a waiter. */
#define STALL_TIME WEIR_MS(10)

/* The pace of a waiter whose driver would rather be polled. While somebody waits, it is a small part of the wait. */
#define SHORTEST_POLL UINT64_C(50000)
#define LONGEST_POLL WEIR_MS(4)
enum { POLLS_PER_WAIT = 512 };

/* Timed waits on a stream that hangs must not fill its queue with markers. */
enum { MOST_RECORDS = 8 };

/* Each has a thread of its own, since any of them may block for longer than the others. */
typedef enum {
    RECORD, /* puts a marker behind a value that has none */
    MARKER, /* waits for the oldest marker */
    STREAM, /* waits for the stream, where there can be no marker */
    SOURCE, /* sleeps on the source of the oldest wait */
    STOP,   /* waits for the end of all work */
    ROLES
} role_t;

typedef struct {
    weir__job_t job;
    weir__timeline_t *timeline;
    role_t role;
    uint64_t goal;
    _Atomic uint64_t answer_by; /* 0 while it has no thread; also read without the lock, releasing nothing */
} duty_t;

/* Guarded by the stream's lock. A thread holds the timeline, and so does the list of those that are polled. */
struct weir__waiter {
    duty_t duties[ROLES];
    weir__link_t link;
    bool polled;
    uint64_t to_confirm;  /* a second goal of the wait for the stream */
    unsigned records;     /* since no marker was last waited for */
    uint64_t stream_time; /* how long the last wait for the stream took */
    uint64_t stalled_at;  /* a value, which was the last executed one */
    uint64_t stalled_since;
    uint64_t polling_since;    /* for the latest request; 0 until the first pause after that */
    _Atomic uint32_t requests; /* a futex, on which pauses sleep; releases nothing */
};

_Static_assert(sizeof(struct weir__waiter) <= sizeof((weir__timeline_t *)0)->waiter_room, "a timeline must hold it");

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

/* ---- Sleepers ---- */

void weir__sleeper_init(weir__sleeper_t *sleeper, size_t count) {
    atomic_init(&sleeper->remaining, (int32_t)count);
    atomic_init(&sleeper->culprit, NULL);
}

void weir__sleeper_wake(weir__sleeper_t *sleeper) {
    if (atomic_exchange(&sleeper->remaining, 0) > 0) weir__futex_wake(&sleeper->remaining);
}

void weir__sleep(weir__sleeper_t *sleeper, uint64_t deadline) {
    for (int32_t remaining; (remaining = atomic_load(&sleeper->remaining)) > 0;) {
        if (!weir__futex_wait(&sleeper->remaining, remaining, weir__interrupt_due(deadline)) &&
            weir__is_out_of_time(deadline))
            break;
    }
}

weir_status_t weir__sleeper_report(const weir__sleeper_t *sleeper) {
    return atomic_load(&sleeper->culprit) != NULL ? weir__error_restore(&sleeper->error) : WEIR_OK;
}

static void wake(weir__timepoint_t *timepoint, const weir__saved_error_t *early) {
    const weir__subscription_t *subscription = (weir__subscription_t *)timepoint;
    weir__sleeper_t *sleeper = subscription->sleeper;
    if (early == NULL) {
        if (atomic_fetch_sub(&sleeper->remaining, 1) == 1) weir__futex_wake(&sleeper->remaining);
        return;
    }
    if (weir__is_error(early->status) &&
        atomic_compare_exchange_strong(&sleeper->culprit, &(weir__timeline_t *){NULL}, subscription->timeline))
        sleeper->error = *early;
    weir__sleeper_wake(sleeper);
}

void weir__subscribe(weir__subscription_t *out, weir__sleeper_t *sleeper, weir__sync_point_t point,
                     weir__intent_t intent) {
    *out = (weir__subscription_t){.sleeper = sleeper, .timeline = point.timeline};
    weir__timeline_lock(point.timeline);
    weir_status_t status = weir__waiter_request_locked(point, intent);
    if (status != WEIR_OK) {
        weir__saved_error_t error = weir__error_save(status);
        wake(&out->timepoint, &error);
    } else if (intent != WEIR__TO_STOP && weir__is_fault(weir__outcome(point))) {
        weir__sleeper_wake(sleeper);
    } else {
        weir__timepoint_add_locked(&out->timepoint, point,
                                   intent == WEIR__TO_STOP ? WEIR__ON_STOP : WEIR__ON_COMPLETION, wake);
    }
    weir__timeline_unlock(point.timeline);
}

void weir__unsubscribe(weir__subscription_t *subscription) {
    weir__timeline_lock(subscription->timeline);
    weir__timepoint_cancel_locked(&subscription->timepoint, subscription->timeline);
    weir__timeline_unlock(subscription->timeline);
}

/* ---- Duties. These need the stream's lock, and steps let go of it meanwhile. ---- */

static bool is_busy(const duty_t *duty) {
    return atomic_load(&duty->answer_by) != 0;
}

static void raise_goal(weir__timeline_t *timeline, role_t role, uint64_t value) {
    timeline->waiter->duties[role].goal = weir__max(timeline->waiter->duties[role].goal, value);
}

static uint64_t clamp(weir__timeline_t *timeline, uint64_t goal) {
    return weir__min(goal, atomic_load(&timeline->failed_from) - 1);
}

static bool is_needed(weir__timeline_t *timeline, role_t role) {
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

static weir_status_t start_threads(weir__timeline_t *timeline, bool urgent);
static weir_status_t start_polling(weir__timeline_t *timeline);

/* The stream may never be found empty if the user can feed it without Weir. */
static role_t role_for_unmarked(weir__timeline_t *timeline) {
    const weir__traits_t *traits = &timeline->stream->device->traits;
    return traits->may_mark_for_waits || (traits->may_mark && timeline->external) ? RECORD : STREAM;
}

/* A capture has swallowed the marker that stood for the goal. */
static weir_status_t replace_marker(weir__timeline_t *timeline) {
    duty_t *duty = &timeline->waiter->duties[MARKER];
    raise_goal(timeline, role_for_unmarked(timeline), duty->goal);
    duty->goal = timeline->last_marker;
    return start_threads(timeline, true);
}

/* Work that comes just then would prolong a confirmation, so another thread makes that, and this one asks again. */
static weir_status_t await_marker(weir__timeline_t *timeline) {
    if (timeline->waiter->duties[MARKER].goal > timeline->last_marker) return replace_marker(timeline);
    const weir__operation_t *marker = weir__timeline_marker_locked(timeline, 1, 0);
    uint64_t value = marker->value;
    weir_status_t status = weir__ask_locked(timeline, marker, WEIR__BY_SYNCHRONIZE);
    if (status != WEIR_ERROR_UNSUPPORTED) return status;
    timeline->waiter->to_confirm = weir__max(timeline->waiter->to_confirm, value);
    status = start_threads(timeline, true);
    return status == WEIR_OK && is_needed(timeline, MARKER) ? WEIR_NOT_READY : status;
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
    return !confirms && !is_needed(timeline, STOP);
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
    static weir_status_t (*const steps[ROLES])(weir__timeline_t *) = {record_marker, await_marker, await_stream,
                                                                      await_source, await_stop};
    weir__timeline_t *timeline = duty->timeline;
    for (weir__timeline_advance_locked(timeline); is_needed(timeline, duty->role);
         weir__timeline_advance_locked(timeline)) {
        if (timeline->closed) {
            weir__condlock_wait(&timeline->stream->lock, WEIR_FOREVER);
            continue;
        }
        /* Each query of an external stream needs a call of its own, so it must allow for how long those take. */
        uint64_t usual = duty->role == STREAM && timeline->external ? timeline->waiter->stream_time : 0;
        atomic_store(&duty->answer_by, uv_hrtime() + ANSWER_TIME + (usual < WEIR__LONGEST_LAG ? 2 * usual : 0));
        bool quiescing = duty->role == STOP && timeline->needs_quiesce;
        weir_status_t status = steps[duty->role](timeline);
        if (status == WEIR_ERROR_TIMEOUT) {
            if (!pause_between_polls(duty)) break;
        } else if (status == WEIR_NOT_READY) {
            weir__condlock_wait(&timeline->stream->lock, WEIR_MS(1));
        } else if (weir__is_error(status) && (!weir__is_fault(status) || (quiescing && is_needed(timeline, STOP)))) {
            fail(timeline, status);
        }
    }
    atomic_store(&duty->answer_by, 0);
    weir__broadcast(&timeline->stream->lock);
}

/* The first duty that is needed and has no thread, or NULL. */
static duty_t *find_duty(weir__timeline_t *timeline) {
    for (duty_t *duty = timeline->waiter->duties; duty < timeline->waiter->duties + ROLES; duty++) {
        if (!is_busy(duty) && is_needed(timeline, duty->role)) return duty;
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
    if (is_needed(timeline, SOURCE)) source = weir__timeline_first_wait_locked(timeline)->source;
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
    if (status == WEIR_OK) status = start_threads(timeline, urgent);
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

static weir_status_t start_threads(weir__timeline_t *timeline, bool urgent) {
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
    return start_threads(timeline, urgent);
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
    weir_status_t status = is_busy(&duties[RECORD]) ? WEIR_OK : start_threads(timeline, false);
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

void weir__waiter_await_leaving(weir__timeline_t *timeline) {
    const struct weir__waiter *waiter = atomic_load(&timeline->waiter);
    if (waiter == NULL || !(is_busy(&waiter->duties[RECORD]) || is_busy(&waiter->duties[STREAM]))) return;
    uint64_t deadline = weir__deadline(WEIR__LEAVING_TIME);
    weir__timeline_lock(timeline);
    weir_status_t status = timeline->driver->backend.stream_query != NULL
                               ? weir__ask_locked(timeline, NULL, WEIR__BY_QUERY)
                               : WEIR_NOT_READY;
    for (const duty_t *stream = &waiter->duties[STREAM];;) {
        bool ended =
            status != WEIR_NOT_READY || weir__max(stream->goal, waiter->to_confirm) <= atomic_load(&timeline->executed);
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
    return (is_busy(&timeline->waiter->duties[RECORD]) || is_needed(timeline, RECORD)) &&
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
