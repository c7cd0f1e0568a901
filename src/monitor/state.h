/* What a monitor's threads share. Each retains it, and none is joined, since a driver or a file system may hang. */
#ifndef WEIR_MONITOR_STATE_H
#define WEIR_MONITOR_STATE_H

#include <weir/observe.h>

#include "base/handle.h"
#include "base/thread.h"
#include "base/waiting.h"
#include "monitor/config_file.h"
#include "monitor/stalls.h"
#include "monitor/status_file.h"

/* A trace and its file. The poller opens and closes it; steps only switch it on and off. */
typedef struct {
    weir_trace_t trace;
    bool recorded;
    char path[PATH_MAX];
} weir__capture_t;

/* Before the poller's next turn, the run can end, and so can the request that waits and the one that it is taking. */
enum { WEIR__MOST_ENDED = 3 };

typedef enum { WEIR__LOG, WEIR__HANDLER, WEIR__STDERR, WEIR__LISTENERS } weir__listener_t;

typedef struct {
    weir_runtime_t runtime;
    weir_monitor_options_t options; /* but for the directory */
    cpu_set_t affinity;
    int64_t rank;
    char directory[PATH_MAX]; /* "" for none */

    /* The poller's own. */
    weir__config_file_t config_file;
    weir__status_file_t status_file;
    json_t *marks; /* as last seen */
    uint64_t logged_transitions;
    unsigned capture_count;
    bool cannot_publish;

    /* Guards the rest. It comes before all of libweir's locks, and is not held around a callback or a file. */
    weir__condlock_t monitor;
    weir__profiler_t profiler;
    weir__status_t status; /* but for `now`, which is the profiler's */
    weir__capture_t *waiting;
    weir__capture_t *running;
    weir__capture_t *ended[WEIR__MOST_ENDED];
    int64_t missed_start; /* of a request that was dropped, until that is logged; else -1 */
    weir__refreshes_t refreshes;
    weir__findings_t findings; /* at the last look, those that are not yet due too */
    struct {
        weir__findings_t queue;
        bool busy; /* it has a thread */
    } listeners[WEIR__LISTENERS];
    uint64_t evidence_wanted; /* these two count up */
    uint64_t evidence_written;
    bool was_idle; /* since the last look */
    bool watching;
    uint64_t polls;
    bool poll_now; /* rather than at its time */
    bool has_news; /* for the poller */
    bool stopping;
    bool exiting;
    bool polling;
} weir__monitor_state_t;

typedef struct {
    weir__slot_t slot;
    weir__monitor_state_t *state;
} weir__monitor_handle_t;

extern weir__table_t weir__monitors;
extern _Thread_local bool weir__on_monitor_thread;
extern _Thread_local const weir__monitor_state_t *weir__handler_of; /* whose `on_stall` this thread runs, or NULL */

/* Needs the lock. */
static inline void weir__wake_poller(weir__monitor_state_t *state) {
    state->has_news = true;
    weir__broadcast(&state->monitor);
}

/* Needs the lock. */
static inline void weir__note_transition(weir__monitor_state_t *state) {
    state->status.transitions[state->status.transition_count++ % WEIR__KEPT_TRANSITIONS] = state->profiler.status;
}

/* Starts a thread with a reference of its own, which it must drop. The caller has one too. */
static inline weir_status_t weir__monitor_spawn(weir__monitor_handle_t *handle, const char *name,
                                                void (*run)(void *handle)) {
    weir__slot_retain(&handle->slot);
    weir_status_t status = weir__thread_start_detached(name, &handle->state->affinity, run, handle);
    if (status != WEIR_OK) weir__slot_release(&handle->slot);
    return status;
}

/* Publishes the first status, and starts the poller. */
weir_status_t weir__poller_start(weir__monitor_handle_t *handle);

weir_status_t weir__watchdog_start(weir__monitor_handle_t *handle);

/* The longest time between two writes of the status. */
uint64_t weir__heartbeat_interval(const weir_monitor_options_t *options);

/* These need the lock. The first gives a thread to each listener that has a queue; if there is none, a later call does.
 */
void weir__reports_start(weir__monitor_handle_t *handle);
bool weir__reports_are_pending(const weir__monitor_state_t *state); /* on other threads */

#endif
