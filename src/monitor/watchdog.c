/* Two threads: one asks the driver about progress and may hang there. One judges from what Weir knows, and waits for
 * nothing that could hang. */
#include <inttypes.h>
#include <unistd.h>

#include "monitor/state.h"

enum { LOOKS_PER_TIMEOUT = 10, HEARTBEATS_PER_TIMEOUT = 4 };

#define LONGEST_INTERVAL WEIR_MS(1000)
#define FAULT_GRACE WEIR_MS(1000)   /* for a program that recovers by itself */
#define SHORTEST_PAUSE WEIR_MS(100) /* a look that is later than this, and than its interval, has met a pause */
#define EXIT_PATIENCE WEIR_MS(5000) /* for the evidence and the reports */

typedef struct {
    weir__monitor_handle_t *handle;
    weir__stalls_t stalls;
    uint64_t now; /* its clock, which leaves out the time in which the process was paused */
    int64_t step;
    uint64_t stepped_at; /* or when it was last idle */
    uint64_t active_at;  /* likewise, or when it last enqueued something */
    uint64_t stuck_since;
    uint64_t next_evidence; /* while it is stuck */
} watchdog_t;

/* The shorter of the two, or 0. */
static uint64_t timeout_of(const weir_monitor_options_t *options) {
    if (options->stall_timeout == 0 || options->step_timeout == 0)
        return options->stall_timeout + options->step_timeout;
    return weir__min(options->stall_timeout, options->step_timeout);
}

uint64_t weir__heartbeat_interval(const weir_monitor_options_t *options) {
    uint64_t timeout = timeout_of(options);
    return timeout == 0 ? WEIR_MS(10000)
                        : weir__min(weir__max(timeout / HEARTBEATS_PER_TIMEOUT, WEIR_MS(50)), WEIR_MS(10000));
}

/* ---- Asking ---- */

static void refresh_devices(weir_runtime_t runtime) {
    int count = 0;
    weir_device_t device;
    (void)weir_device_count(runtime, &count);
    for (int index = 0; index < count && weir_device_get(runtime, index, &device) == WEIR_OK; index++)
        (void)weir_device_refresh(device);
}

static void ask_the_driver(void *arg) {
    weir__monitor_handle_t *handle = arg;
    weir__monitor_state_t *state = handle->state;
    weir__on_monitor_thread = true;
    weir__lock(&state->monitor);
    while (!state->stopping) {
        if (state->refreshes.unanswered == 0) {
            weir__condlock_wait(&state->monitor, WEIR_FOREVER);
            continue;
        }
        weir__unlock(&state->monitor);
        refresh_devices(state->runtime);
        weir__lock(&state->monitor);
        state->refreshes = (weir__refreshes_t){state->refreshes.answers + 1, state->refreshes.unanswered, 0};
    }
    state->refreshes.unanswered = 0;
    weir__broadcast(&state->monitor);
    weir__unlock(&state->monitor);
    weir__slot_release(&handle->slot);
}

/* ---- Judging. These need the lock. ---- */

static void follow_host(watchdog_t *dog, const weir__monitor_state_t *state, weir__findings_t *found) {
    int64_t step = state->status.step;
    if (step != dog->step || state->status.idle || state->was_idle) dog->stepped_at = dog->active_at = dog->now;
    if (dog->stalls.has_new_work) dog->active_at = dog->now;
    dog->step = step;
    uint64_t timeout = state->options.step_timeout;
    if (timeout == 0 || step < 0 || dog->now - dog->stepped_at < timeout) return;
    weir__finding_t finding = weir__finding_new(WEIR_FINDING_NO_STEP, dog->stepped_at);
    weir__text_append(finding.message, sizeof finding.message,
                      "the job has made no progress for over %g s in step %" PRId64 ", and is not idle",
                      (double)timeout / 1e9, step);
    weir__findings_add(found, &finding);
}

static void want_evidence(weir__monitor_state_t *state) {
    state->evidence_wanted++;
    weir__wake_poller(state);
}

/* The rank at fault often has no finding yet when the others have, so evidence is taken early. The host may move on
 * without a step, so it is taken again, less and less often. */
static void note_where_stuck(watchdog_t *dog, weir__monitor_state_t *state) {
    uint64_t patience = dog->stalls.patience;
    const char *place = dog->stalls.is_stuck                                     ? "device"
                        : patience != 0 && dog->now - dog->active_at >= patience ? "host"
                                                                                 : NULL;
    if (place != state->status.stuck_in) {
        state->status.stuck_in = place;
        dog->stuck_since = dog->now - patience;
        dog->next_evidence = dog->now;
        weir__wake_poller(state);
    }
    if (place == NULL || dog->now < dog->next_evidence) return;
    dog->next_evidence = dog->now + (dog->now - dog->stuck_since);
    want_evidence(state);
}

static void announce(const watchdog_t *dog, weir__monitor_state_t *state, weir__finding_t *finding) {
    finding->about.step = dog->step;
    finding->about.duration = dog->now - finding->since;
    finding->due = dog->now;
    finding->found = weir__unix_time();
    finding->began = finding->found - (double)finding->about.duration / 1e9;
    weir__findings_add(&state->listeners[WEIR__LOG].queue, finding);
    if (state->options.on_stall != NULL) weir__findings_add(&state->listeners[WEIR__HANDLER].queue, finding);
    want_evidence(state);
}

/* Takes over the list. */
static void compare(const watchdog_t *dog, weir__monitor_state_t *state, weir__findings_t *found) {
    for (size_t i = 0; i < state->findings.count; i++) {
        weir__finding_t *old = &state->findings.items[i];
        if (old->found == 0 || weir__findings_match(found, old) != NULL) continue;
        weir__finding_end(old);
        weir__findings_add(&state->listeners[WEIR__LOG].queue, old);
        weir__wake_poller(state);
    }
    for (size_t i = 0; i < found->count; i++) {
        weir__finding_t *finding = &found->items[i];
        const weir__finding_t *old = weir__findings_match(&state->findings, finding);
        if (old != NULL && (old->found != 0 || old->episode == finding->episode)) {
            finding->since = old->since;
            finding->due = old->due;
            finding->began = old->began;
            finding->found = old->found;
        }
        if (finding->found == 0 && dog->now >= finding->due) announce(dog, state, finding);
    }
    weir__findings_clear(&state->findings);
    state->findings = *found;
}

/* The last status keeps what still stands, and a fault that has ended the program before it was due. */
static void settle(weir__monitor_state_t *state, const weir__findings_t *found) {
    weir__findings_t last = {0};
    for (size_t i = 0; i < found->count; i++) {
        const weir__finding_t *old = weir__findings_match(&state->findings, &found->items[i]);
        weir__finding_t finding = old != NULL ? *old : found->items[i];
        if (finding.found == 0 && finding.about.kind >= WEIR_FINDING_FAULT)
            finding.began = finding.found = weir__unix_time();
        weir__findings_add(&last, &finding);
    }
    weir__findings_clear(&state->findings);
    state->findings = last;
}

static void exit_if_overdue(const watchdog_t *dog, weir__monitor_state_t *state) {
    for (size_t i = 0; i < state->findings.count && state->options.exit_after != 0; i++) {
        const weir__finding_t *finding = &state->findings.items[i];
        if (finding->found == 0 || dog->now - finding->due < state->options.exit_after) continue;
        state->status.exits = true;
        want_evidence(state);
        weir__findings_add(&state->listeners[WEIR__STDERR].queue, finding);
        weir__reports_start(dog->handle);
        uint64_t deadline = weir__deadline(EXIT_PATIENCE);
        while (((state->polling && state->evidence_written < state->evidence_wanted) ||
                weir__reports_are_pending(state)) &&
               weir__condlock_wait_until(&state->monitor, deadline)) {
        }
        _exit(WEIR_MONITOR_EXIT_STATUS);
    }
}

/* Lets go of the lock meanwhile. */
static void look_once(watchdog_t *dog, weir__monitor_state_t *state) {
    weir__refreshes_t refreshes = state->refreshes;
    weir__findings_t found = {0};
    uint64_t timeout = timeout_of(&state->options);
    dog->stalls.has_stepped = state->status.step != dog->step;
    weir__unlock(&state->monitor);
    weir_status_t status = weir__findings_add_faults(&found, state->runtime, dog->now,
                                                     timeout != 0 ? weir__min(timeout, FAULT_GRACE) : FAULT_GRACE);
    if (status == WEIR_OK && timeout != 0) status = weir__stalls_look(&dog->stalls, &refreshes, dog->now, &found);
    weir__lock(&state->monitor);
    if (status == WEIR_ERROR_STALE_HANDLE) weir__wake_poller(state);
    follow_host(dog, state, &found);
    state->was_idle = false;
    if (status == WEIR_OK && !found.incomplete && state->stopping) settle(state, &found);
    if (status != WEIR_OK || found.incomplete || state->stopping) {
        weir__findings_clear(&found);
        return;
    }
    if (dog->stalls.needs_refresh && state->refreshes.unanswered == 0) {
        state->refreshes.unanswered = dog->now;
        weir__broadcast(&state->monitor);
    }
    note_where_stuck(dog, state);
    compare(dog, state, &found);
    weir__reports_start(dog->handle);
    exit_if_overdue(dog, state);
}

static void watch(void *arg) {
    weir__monitor_handle_t *handle = arg;
    weir__monitor_state_t *state = handle->state;
    uint64_t timeout = timeout_of(&state->options);
    uint64_t interval = timeout != 0 ? weir__min(weir__max(timeout / LOOKS_PER_TIMEOUT, WEIR_MS(1)), LONGEST_INTERVAL)
                                     : LONGEST_INTERVAL;
    watchdog_t dog = {handle,
                      {state->runtime, state->options.stall_timeout, .patience = timeout - timeout / 2},
                      .now = 1,
                      .step = -1};
    weir__on_monitor_thread = true;
    weir__lock(&state->monitor);
    if (!state->stopping && timeout != 0)
        state->refreshes.unanswered = dog.now; /* the first refresh is what has Weir mark long runs of work */
    weir__broadcast(&state->monitor);
    while (!state->stopping) {
        uint64_t began = uv_hrtime();
        look_once(&dog, state);
        for (uint64_t next = weir__deadline(interval);
             !state->stopping && weir__condlock_wait_until(&state->monitor, next);) {
        }
        uint64_t elapsed = uv_hrtime() - began;
        dog.now += elapsed <= interval + weir__max(interval, SHORTEST_PAUSE) ? elapsed : interval / LOOKS_PER_TIMEOUT;
    }
    look_once(&dog, state);
    state->watching = false;
    weir__broadcast(&state->monitor);
    weir__unlock(&state->monitor);
    weir__stalls_free(&dog.stalls);
    weir__slot_release(&handle->slot);
}

weir_status_t weir__watchdog_start(weir__monitor_handle_t *handle) {
    weir_status_t status = timeout_of(&handle->state->options) != 0
                               ? weir__monitor_spawn(handle, "weir-refresh", ask_the_driver)
                               : WEIR_OK;
    weir__lock(&handle->state->monitor);
    if (status == WEIR_OK) status = weir__monitor_spawn(handle, "weir-watchdog", watch);
    handle->state->watching = status == WEIR_OK;
    weir__unlock(&handle->state->monitor);
    return status;
}
