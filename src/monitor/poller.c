/* The thread that does all of a monitor's work with files. */
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/paths.h"
#include "monitor/dump.h"
#include "monitor/evidence.h"
#include "monitor/files.h"
#include "monitor/state.h"

/* How long a finished trace waits for the work of its last step. */
#define TRACE_PATIENCE WEIR_MS(5000)

/* What the status tells its readers to expect instead of a heartbeat, meanwhile. */
#define TRACE_HEARTBEAT WEIR_MS(20000)

WEIR_BACKEND_PRINTF(3)
static void say(const weir__monitor_state_t *state, weir_log_level_t level, const char *format, ...) {
    char text[WEIR__MESSAGE_SIZE] = "profiler: ";
    va_list arguments;
    va_start(arguments, format);
    weir__text_append_list(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)weir_log(state->runtime, level, text);
}

/* ---- Traces ---- */

static weir_status_t open_capture(weir__monitor_state_t *state, const char *given, weir__capture_t *out) {
    char directory[PATH_MAX];
    char name[256] = "weir-trace-";
    char date[32] = "";
    char absolute[PATH_MAX];
    struct tm parts;
    (void)strftime(date, sizeof date, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    if (state->rank >= 0) weir__text_append(name, sizeof name, "rank%" PRId64 "-", state->rank);
    weir__text_append(name, sizeof name, "%s-%s-%u", state->status_file.process, date, ++state->capture_count);
    weir_status_t status = weir__path_expand(directory, given);
    if (status == WEIR_OK) status = weir__make_directories(directory);
    if (status == WEIR_OK)
        status = weir__file_claim(out->path, realpath(directory, absolute) != NULL ? absolute : directory, name);
    if (status != WEIR_OK) return status;
    status = weir__passed_on(weir_trace_open(state->runtime, out->path, &out->trace));
    if (status != WEIR_OK) (void)unlink(out->path);
    return status;
}

/* At exit the vendor may not be called, and libweir finishes its traces by itself. */
static void close_capture(weir__monitor_state_t *state, weir__capture_t *capture, bool exiting) {
    if (capture == NULL) return;
    uint64_t dropped = 0;
    weir_status_t status = exiting ? WEIR_OK : weir_trace_close(capture->trace, TRACE_PATIENCE, &dropped);
    if (!capture->recorded) {
        (void)unlink(capture->path);
    } else if (status == WEIR_ERROR_TIMEOUT) {
        say(state, WEIR_LOG_WARNING, "\"%s\" is not finished yet: %s", capture->path, weir_last_error());
    } else if (status != WEIR_ERROR_UNAVAILABLE) { /* which the trace has logged */
        say(state, WEIR_LOG_INFO, "wrote \"%s\"; %" PRIu64 " records were dropped", capture->path, dropped);
        weir__lock(&state->monitor);
        weir__text_copy(state->status.trace, sizeof state->status.trace, capture->path);
        weir__unlock(&state->monitor);
    }
    free(capture);
}

static void close_ended_captures(weir__monitor_state_t *state) {
    for (int i = 0; i < WEIR__MOST_ENDED; i++) {
        weir__lock(&state->monitor);
        weir__capture_t *capture = state->ended[i];
        bool exiting = state->exiting;
        state->ended[i] = NULL;
        weir__unlock(&state->monitor);
        close_capture(state, capture, exiting);
    }
}

/* ---- The configuration ---- */

static void accept_request(weir__monitor_state_t *state, const weir__config_t *config) {
    weir__capture_t *capture = calloc(1, sizeof *capture);
    weir_status_t status =
        capture != NULL ? open_capture(state, config->directory, capture) : WEIR__NO_MEMORY("a trace");
    if (status != WEIR_OK) {
        say(state, WEIR_LOG_WARNING, "the request is ignored: %s", weir__error()->text);
        free(capture);
        return;
    }
    weir__lock(&state->monitor);
    weir__capture_t *replaced = state->waiting;
    state->waiting = capture;
    state->profiler.request = config->request;
    state->profiler.has_request = true;
    weir__unlock(&state->monitor);
    close_capture(state, replaced, false);
    say(state, WEIR_LOG_INFO, "took a request: start_step %" PRId64 ", warmup %" PRId64 ", active %" PRId64,
        config->request.start_step, config->request.warmup, config->request.active);
}

static void poll_config(weir__monitor_state_t *state) {
    weir__config_t config;
    weir_status_t status = weir__config_file_poll(&state->config_file, &config);
    if (weir__is_error(status)) say(state, WEIR_LOG_WARNING, "the configuration is ignored: %s", weir__error()->text);
    if (status != WEIR_OK) return;
    if (config.ignored_keys[0] != '\0') say(state, WEIR_LOG_INFO, "these keys are ignored: %s", config.ignored_keys);
    if (config.doubts[0] != '\0') say(state, WEIR_LOG_WARNING, "%s", config.doubts);
    if (config.never) {
        say(state, WEIR_LOG_INFO, "the file has a stop_step, as MindSpore's does, and there -1 means never");
    } else if (config.for_this_rank) {
        accept_request(state, &config);
    } else if (state->rank < 0) {
        say(state, WEIR_LOG_WARNING,
            "the request is for certain ranks, and this process has none; set RANK, or the option rank");
    } else {
        say(state, WEIR_LOG_INFO, "the request is not for rank %" PRId64, state->rank);
    }
}

/* ---- The status ---- */

static void log_transitions(weir__monitor_state_t *state, const weir__status_t *status, int64_t missed_start) {
    for (; state->logged_transitions < status->transition_count; state->logged_transitions++) {
        const weir_monitor_status_t *then = &status->transitions[state->logged_transitions % WEIR__KEPT_TRANSITIONS];
        say(state, WEIR_LOG_INFO, "%s at step %" PRId64 " (start %" PRId64 ", stop %" PRId64 ")",
            weir__profiler_state_name(then->state), then->current_step, then->start_step, then->stop_step);
    }
    if (missed_start < 0) return;
    say(state, WEIR_LOG_WARNING, "the request is dropped, since its start_step of %" PRId64 " has passed; -1 means now",
        missed_start);
}

/* Needs the lock. */
static void join_stalls(const weir__findings_t *findings, char *text, size_t size) {
    for (size_t i = 0; i < findings->count; i++) {
        if (findings->items[i].about.kind == WEIR_FINDING_STALL)
            weir__text_append(text, size, "%s%s", text[0] != '\0' ? ". " : "", findings->items[i].message);
    }
}

/* A reader that sees a finding can count on its evidence. That a process is stuck is told first, since its stacks may
 * take a second. */
static weir_status_t write_files(weir__monitor_state_t *state, const json_t *findings, bool with_evidence,
                                 weir__status_t *status) {
    json_t *marks = weir__marks_json(state->runtime);
    bool has_marks = json_array_size(marks) > 0; /* a program that unwinds lets go of its streams first */
    json_decref(has_marks ? state->marks : marks);
    if (has_marks) state->marks = marks;
    if (with_evidence && json_array_size(findings) == 0)
        (void)weir__status_file_write(&state->status_file, status, findings, state->marks);
    if (with_evidence && weir__evidence_write(state->runtime, &state->options, &state->status_file, findings, status) ==
                             WEIR_ERROR_UNAVAILABLE)
        say(state, WEIR_LOG_WARNING, "%s", weir__error()->text);
    return weir__status_file_write(&state->status_file, status, findings, state->marks);
}

static weir_status_t write_status(weir__monitor_state_t *state, uint64_t heartbeat) {
    weir__lock(&state->monitor);
    weir__status_t status = state->status;
    json_t *findings = weir__findings_json(&state->findings);
    int64_t missed_start = state->missed_start;
    uint64_t evidence = state->evidence_wanted;
    bool with_evidence = evidence != state->evidence_written && (!state->stopping || status.exits);
    status.now = state->profiler.status;
    status.heartbeat = heartbeat;
    if (!state->stopping) join_stalls(&state->findings, status.stall, sizeof status.stall);
    state->missed_start = -1;
    weir__unlock(&state->monitor);
    if (status.stuck_in == NULL && json_array_size(findings) == 0) status.where[0] = '\0';
    weir_status_t result = state->directory[0] != '\0' ? write_files(state, findings, with_evidence, &status) : WEIR_OK;
    json_decref(findings);

    weir__lock(&state->monitor);
    weir__text_copy(state->status.where, sizeof status.where, status.where);
    weir__text_copy(state->status.evidence, sizeof status.evidence, status.evidence);
    state->evidence_written = evidence;
    weir__broadcast(&state->monitor);
    weir__unlock(&state->monitor);
    log_transitions(state, &status, missed_start);
    return result;
}

static void publish(weir__monitor_state_t *state, uint64_t heartbeat) {
    bool failed = write_status(state, heartbeat) != WEIR_OK;
    if (failed && !state->cannot_publish)
        say(state, WEIR_LOG_WARNING, "%s; it will be tried again at each poll", weir__error()->text);
    state->cannot_publish = failed;
}

/* ---- The loop ---- */

/* Needs the lock. */
static uint64_t next_poll(const weir__monitor_state_t *state, uint64_t last_poll) {
    return state->poll_now ? 0 : last_poll + state->profiler.status.poll_interval_s * WEIR_MS(1000);
}

/* Needs the lock, and lets go of it meanwhile. */
static void take_turn(weir__monitor_state_t *state, bool polls, uint64_t heartbeat) {
    bool any_ended = state->ended[0] != NULL;
    state->has_news = state->poll_now = false;
    weir__unlock(&state->monitor);
    if (any_ended) publish(state, TRACE_HEARTBEAT);
    close_ended_captures(state);
    if (polls && state->directory[0] != '\0') poll_config(state);
    publish(state, heartbeat);
    weir__lock(&state->monitor);
    state->polls += polls;
    weir__broadcast(&state->monitor);
}

static void take_turns(weir__monitor_state_t *state) {
    uint64_t heartbeat = weir__heartbeat_interval(&state->options);
    weir__lock(&state->monitor);
    for (uint64_t last_poll = uv_hrtime();;) {
        uint64_t next_write = state->directory[0] != '\0' ? weir__deadline(heartbeat) : WEIR_FOREVER;
        while (!state->has_news &&
               weir__condlock_wait_until(&state->monitor, weir__min(next_write, next_poll(state, last_poll)))) {
        }
        if (state->stopping || weir_device_count(state->runtime, &(int){0}) != WEIR_OK) break;
        bool polls = uv_hrtime() >= next_poll(state, last_poll);
        take_turn(state, polls, heartbeat);
        if (polls) last_poll = uv_hrtime();
    }
    weir__unlock(&state->monitor);
}

/* Every way for the poller to end comes through here. */
static void wind_up(weir__monitor_state_t *state) {
    weir__lock(&state->monitor);
    weir__capture_t *const captures[] = {state->running, state->waiting};
    bool exiting = state->exiting;
    state->running = state->waiting = NULL;
    state->profiler.status = weir__uninitialized;
    state->stopping = true;
    weir__note_transition(state);
    weir__broadcast(&state->monitor);
    while (state->watching) weir__condlock_wait(&state->monitor, WEIR_FOREVER);
    weir__unlock(&state->monitor);
    close_ended_captures(state);
    for (int i = 0; i < 2; i++) close_capture(state, captures[i], exiting);
    publish(state, TRACE_HEARTBEAT);
    weir__status_file_close(&state->status_file);
    json_decref(state->marks);
    weir__lock(&state->monitor);
    state->polling = false;
    weir__broadcast(&state->monitor);
    weir__unlock(&state->monitor);
}

static void run_poller(void *arg) {
    weir__monitor_handle_t *handle = arg;
    weir__on_monitor_thread = true;
    if (handle->state->directory[0] != '\0') weir__status_files_prune(handle->state->directory);
    take_turns(handle->state);
    wind_up(handle->state);
    weir__slot_release(&handle->slot);
}

weir_status_t weir__poller_start(weir__monitor_handle_t *handle) {
    weir__monitor_state_t *state = handle->state;
    weir_status_t status = WEIR_OK;
    state->polling = true;
    if (state->directory[0] != '\0') {
        status = weir__config_file_init(&state->config_file, state->directory, state->rank);
        if (status == WEIR_OK) status = weir__status_file_open(&state->status_file, state->directory, state->rank);
    }
    if (status == WEIR_OK) status = write_status(state, weir__heartbeat_interval(&state->options));
    if (status == WEIR_OK && (status = weir__monitor_spawn(handle, "weir-poller", run_poller)) == WEIR_OK)
        return WEIR_OK;

    weir__error_t cause = *weir__error();
    if (state->status_file.descriptor == NULL) state->directory[0] = '\0';
    state->cannot_publish = true;
    wind_up(state);
    *weir__error() = cause;
    return status;
}
