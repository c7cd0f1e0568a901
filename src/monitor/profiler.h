/* The profiler's states, and how each step moves them. It does nothing else, and its caller provides the lock. */
#ifndef WEIR_MONITOR_PROFILER_H
#define WEIR_MONITOR_PROFILER_H

#include <weir/monitor.h>

enum { WEIR__START_NOW = -1, WEIR__LONGEST_POLL_INTERVAL_S = 50 };

/* The status wherever no poller runs. */
extern const weir_monitor_status_t weir__uninitialized;

typedef struct {
    int64_t start_step;
    int64_t warmup;
    int64_t active;
} weir__request_t;

typedef struct {
    weir_monitor_status_t status;
    bool has_request; /* which the caller may set, or replace, at any time */
    weir__request_t request;
    int64_t first_recorded_step;
    uint64_t last_step_time;
    uint64_t step_duration; /* smoothed; 0 until it is known */
} weir__profiler_t;

typedef enum {
    WEIR__PROFILER_GOES_ON,
    WEIR__PROFILER_WAITS, /* for a start step other than the one that it had */
    WEIR__PROFILER_STARTS,
    WEIR__PROFILER_STOPS,
    WEIR__PROFILER_DROPS /* the request, whose start step has passed */
} weir__transition_t;

weir__profiler_t weir__profiler_new(void);
weir__transition_t weir__profiler_step(weir__profiler_t *profiler, uint64_t now);

/* Whether it is running, and past its warm-up. */
bool weir__profiler_records(const weir__profiler_t *profiler);

const char *weir__profiler_state_name(weir_profiler_state_t state);

#endif
