#include "monitor/profiler.h"

#include "base/waiting.h"

enum { FIRST_POLL_INTERVAL_S = 2 };

const weir_monitor_status_t weir__uninitialized = {sizeof weir__uninitialized, -1, -1, -1, 0,
                                                   WEIR_PROFILER_UNINITIALIZED};

weir__profiler_t weir__profiler_new(void) {
    weir__profiler_t profiler = {.status = weir__uninitialized};
    profiler.status.state = WEIR_PROFILER_IDLE;
    profiler.status.poll_interval_s = FIRST_POLL_INTERVAL_S;
    return profiler;
}

/* Each step counts for a quarter, so that one checkpoint does not stretch the interval for long. */
static void follow_step_time(weir__profiler_t *profiler, uint64_t now) {
    uint64_t duration = now - profiler->last_step_time;
    profiler->last_step_time = now;
    if (profiler->status.current_step == 1) return;
    profiler->step_duration = profiler->step_duration == 0 ? duration : (3 * profiler->step_duration + duration) / 4;
    uint64_t seconds = profiler->step_duration / WEIR_MS(1000);
    profiler->status.poll_interval_s = (uint32_t)weir__min(weir__max(seconds, 1), WEIR__LONGEST_POLL_INTERVAL_S);
}

static weir__transition_t consider_request(weir__profiler_t *profiler) {
    weir_monitor_status_t *status = &profiler->status;
    const weir__request_t *request = &profiler->request;
    int64_t start = request->start_step == WEIR__START_NOW ? status->current_step : request->start_step;
    int64_t stop = start + request->warmup + request->active;
    profiler->has_request = start > status->current_step;
    if (start < status->current_step) {
        status->state = WEIR_PROFILER_IDLE;
        return WEIR__PROFILER_DROPS;
    }
    bool known = status->state == WEIR_PROFILER_READY && status->start_step == start && status->stop_step == stop;
    status->start_step = start;
    status->stop_step = stop;
    status->state = profiler->has_request ? WEIR_PROFILER_READY : WEIR_PROFILER_RUNNING;
    profiler->first_recorded_step = start + request->warmup;
    if (!profiler->has_request) return WEIR__PROFILER_STARTS;
    return known ? WEIR__PROFILER_GOES_ON : WEIR__PROFILER_WAITS;
}

weir__transition_t weir__profiler_step(weir__profiler_t *profiler, uint64_t now) {
    weir_monitor_status_t *status = &profiler->status;
    if (status->state == WEIR_PROFILER_UNINITIALIZED) return WEIR__PROFILER_GOES_ON;
    status->current_step = status->current_step < 0 ? 1 : status->current_step + 1;
    follow_step_time(profiler, now);
    if (status->state != WEIR_PROFILER_RUNNING)
        return profiler->has_request ? consider_request(profiler) : WEIR__PROFILER_GOES_ON;
    if (status->current_step < status->stop_step) return WEIR__PROFILER_GOES_ON;
    status->state = WEIR_PROFILER_IDLE;
    return WEIR__PROFILER_STOPS;
}

bool weir__profiler_records(const weir__profiler_t *profiler) {
    return profiler->status.state == WEIR_PROFILER_RUNNING &&
           profiler->status.current_step >= profiler->first_recorded_step;
}

const char *weir__profiler_state_name(weir_profiler_state_t state) {
    static const char *const names[] = {"UNINITIALIZED", "IDLE", "RUNNING", "READY"};
    return names[state - WEIR_PROFILER_UNINITIALIZED];
}
