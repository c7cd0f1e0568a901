#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/arguments.h"
#include "base/paths.h"
#include "base/thread.h"
#include "monitor/files.h"
#include "monitor/state.h"

#define STOP_PATIENCE WEIR_MS(15000)
#define EXIT_PATIENCE WEIR_MS(1000)

static void finalize(void *object) {
    weir__monitor_handle_t *handle = object;
    weir__findings_clear(&handle->state->findings);
    for (int i = 0; i < WEIR__LISTENERS; i++) weir__findings_clear(&handle->state->listeners[i].queue);
    weir__condlock_destroy(&handle->state->monitor);
    free(handle->state);
    handle->state = NULL;
}

weir__table_t weir__monitors = WEIR__TABLE(WEIR__HANDLE_MONITOR, "monitor", weir__monitor_handle_t, finalize);
_Thread_local bool weir__on_monitor_thread;
_Thread_local const weir__monitor_state_t *weir__handler_of;
static pthread_once_t exit_handler_once = PTHREAD_ONCE_INIT;

#define RETAIN_MONITOR(name, value)                                                                                    \
    weir__monitor_handle_t *const name = weir__handle_retain(&weir__monitors, (value).id);                             \
    if ((name) == NULL) return WEIR__FINISH(weir__handle_refuse(&weir__monitors, (value).id))

/* Needs the lock. */
static void end_capture(weir__monitor_state_t *state, weir__capture_t **capture) {
    if ((*capture)->recorded) (void)weir_trace_enable((*capture)->trace, false);
    size_t place = 0;
    while (state->ended[place] != NULL) place++;
    state->ended[place] = *capture;
    *capture = NULL;
}

/* Needs the lock. */
static void follow(weir__monitor_state_t *state, weir__transition_t transition) {
    if (transition == WEIR__PROFILER_STOPS) end_capture(state, &state->running);
    if (transition == WEIR__PROFILER_DROPS) {
        end_capture(state, &state->waiting);
        state->missed_start = state->profiler.request.start_step;
    }
    if (transition == WEIR__PROFILER_STARTS) {
        state->running = state->waiting;
        state->waiting = NULL;
    }
    if (state->running == NULL || !weir__profiler_records(&state->profiler)) return;
    state->running->recorded = true;
    (void)weir_trace_enable(state->running->trace, true);
    (void)weir_trace_step(state->running->trace, state->profiler.status.current_step);
}

weir_status_t weir_monitor_step(weir_monitor_t monitor) {
    RETAIN_MONITOR(handle, monitor);
    weir__monitor_state_t *state = handle->state;
    weir__lock(&state->monitor);
    uint32_t interval = state->profiler.status.poll_interval_s;
    weir__transition_t transition = weir__profiler_step(&state->profiler, uv_hrtime());
    if (!state->stopping) state->status.step = state->profiler.status.current_step;
    state->status.idle = false;
    (void)weir_history_step(state->runtime, state->status.step);
    follow(state, transition);
    if (transition != WEIR__PROFILER_GOES_ON) weir__note_transition(state);
    if (transition != WEIR__PROFILER_GOES_ON || interval != state->profiler.status.poll_interval_s)
        weir__wake_poller(state);
    weir__unlock(&state->monitor);
    weir__slot_release(&handle->slot);
    return WEIR_OK;
}

weir_status_t weir_monitor_set_idle(weir_monitor_t monitor, bool idle) {
    RETAIN_MONITOR(handle, monitor);
    weir__lock(&handle->state->monitor);
    handle->state->status.idle = idle;
    handle->state->was_idle = handle->state->was_idle || idle;
    weir__unlock(&handle->state->monitor);
    weir__slot_release(&handle->slot);
    return WEIR_OK;
}

weir_status_t weir_monitor_status(weir_monitor_t monitor, weir_monitor_status_t *out) {
    WEIR__REQUIRE(out);
    RETAIN_MONITOR(handle, monitor);
    weir_status_t status = weir__struct_check(out, WEIR__SIZE_THROUGH(weir_monitor_status_t, state));
    weir__lock(&handle->state->monitor);
    if (status == WEIR_OK) weir__struct_write(out, &handle->state->profiler.status, sizeof *out);
    weir__unlock(&handle->state->monitor);
    weir__slot_release(&handle->slot);
    return WEIR__FINISH(status);
}

static bool is_running(const weir__monitor_state_t *state) {
    return state->polling || state->watching || weir__reports_are_pending(state);
}

/* A question to the driver gets a moment to end too, but only at exit does that matter. */
static weir_status_t stop(weir__monitor_state_t *state, bool exiting) {
    uint64_t deadline = weir__deadline(exiting ? EXIT_PATIENCE : STOP_PATIENCE);
    weir__lock(&state->monitor);
    state->stopping = true;
    state->exiting = exiting;
    weir__wake_poller(state);
    while ((is_running(state) || (exiting && state->refreshes.unanswered != 0)) &&
           weir__condlock_wait_until(&state->monitor, deadline)) {
    }
    bool done = !is_running(state);
    weir__unlock(&state->monitor);
    return done ? WEIR_OK : WEIR__FAIL(WEIR_ERROR_TIMEOUT, "a file or a callback holds up the monitor's threads");
}

weir_status_t weir_monitor_stop(weir_monitor_t monitor) {
    if (weir__on_monitor_thread) {
        return WEIR__FINISH(
            WEIR__FAIL(WEIR_ERROR_WOULD_DEADLOCK, "this callback runs on a thread that the call waits for"));
    }
    if (weir__passed_on(weir_check_may_block()) != WEIR_OK) return WEIR__FINISH(WEIR_ERROR_WOULD_DEADLOCK);
    RETAIN_MONITOR(handle, monitor);
    weir_status_t status = weir__slot_invalidate(&handle->slot) ? stop(handle->state, false)
                                                                : weir__handle_refuse(&weir__monitors, monitor.id);
    weir__slot_release(&handle->slot);
    return WEIR__FINISH(status);
}

static void stop_at_exit(void *handle, void *arg) {
    (void)arg;
    (void)stop(((weir__monitor_handle_t *)handle)->state, true);
}

static void stop_all_at_exit(void) {
    weir__table_visit(&weir__monitors, WEIR__ANY_OWNER, stop_at_exit, NULL);
}

static void install_exit_handler(void) {
    (void)atexit(stop_all_at_exit);
}

static void clear_if_taken(void *handle, void *directory) {
    weir__monitor_state_t *state = ((weir__monitor_handle_t *)handle)->state;
    weir__lock(&state->monitor);
    if (state->polling && strcmp(state->directory, directory) == 0) *(char *)directory = '\0';
    weir__unlock(&state->monitor);
}

/* Absolute, since the job may change its working directory. */
static weir_status_t claim_directory(const char *given, char out[PATH_MAX]) {
    char variable[PATH_MAX + 1];
    char directory[PATH_MAX];
    if (given == NULL && !weir__variable("PROF_CONFIG_PATH", variable, sizeof variable)) return WEIR_OK;
    if (given != NULL && given[0] == '\0') return WEIR__INVALID("`directory` is empty");
    weir_status_t status = weir__path_expand(directory, given != NULL ? given : variable);
    if (status == WEIR_OK) status = weir__make_directories(directory);
    if (status != WEIR_OK) return status;
    if (realpath(directory, out) == NULL) return weir__file_failure("find", directory, errno);
    weir__table_visit(&weir__monitors, WEIR__ANY_OWNER, clear_if_taken, out);
    return out[0] != '\0' ? WEIR_OK : WEIR__INVALID("another monitor of this process has \"%s\"", directory);
}

/* Unpublished, and pinned once. */
static weir_status_t create(weir_runtime_t runtime, weir__monitor_handle_t **out) {
    weir__monitor_state_t *state = calloc(1, sizeof *state);
    weir_status_t status = state != NULL ? weir__condlock_init(&state->monitor) : WEIR__NO_MEMORY("the monitor");
    if (status == WEIR_OK && (*out = weir__slot_take(&weir__monitors, NULL)) == NULL) {
        weir__condlock_destroy(&state->monitor);
        status = WEIR_ERROR_OUT_OF_MEMORY;
    }
    if (status != WEIR_OK) {
        free(state);
        return status;
    }
    state->runtime = runtime;
    state->profiler = weir__profiler_new();
    state->missed_start = state->status.step = -1;
    (*out)->state = state;
    weir__slot_retain(&(*out)->slot);
    return WEIR_OK;
}

static weir_status_t learn_of_runtime(weir__monitor_state_t *state) {
    weir_status_t status = weir_runtime_affinity(state->runtime, &state->affinity, sizeof state->affinity);
    return weir__passed_on(status == WEIR_OK ? weir_runtime_rank(state->runtime, &state->rank) : status);
}

static weir_status_t start(weir__monitor_handle_t *handle, const weir_monitor_options_t *options) {
    handle->state->options = *options;
    weir_status_t status = learn_of_runtime(handle->state);
    if (status == WEIR_OK) status = claim_directory(options->directory, handle->state->directory);
    if (status == WEIR_OK) status = weir__poller_start(handle);
    if (status != WEIR_OK) return status;
    if ((status = weir__watchdog_start(handle)) == WEIR_OK) {
        (void)weir_history_step(handle->state->runtime, -1);
        return WEIR_OK;
    }
    weir__error_t cause = *weir__error();
    (void)stop(handle->state, false);
    *weir__error() = cause;
    return status;
}

weir_status_t weir_monitor_start(weir_runtime_t runtime, const weir_monitor_options_t *options, weir_monitor_t *out) {
    WEIR__REQUIRE(out);
    weir_monitor_options_t settings;
    weir__monitor_handle_t *handle = NULL;
    weir_status_t status = weir__passed_on(weir_device_count(runtime, &(int){0}));
    if (status == WEIR_OK) status = weir__passed_on(weir_check_may_block());
    if (status == WEIR_OK)
        status = weir__struct_read(&settings, sizeof settings, options,
                                   WEIR__SIZE_THROUGH(weir_monitor_options_t, stall_timeout));
    if (status == WEIR_OK) status = create(runtime, &handle);
    if (status != WEIR_OK) return WEIR__FINISH(status);
    (void)pthread_once(&exit_handler_once, install_exit_handler);
    if ((status = start(handle, &settings)) == WEIR_OK) {
        out->id = weir__slot_id(&handle->slot);
        weir__slot_publish_unretained(&handle->slot);
    }
    weir__slot_release(&handle->slot);
    return WEIR__FINISH(status);
}
