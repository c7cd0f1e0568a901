/* Passing findings on. The log, the handler and stderr may each block, so each gets a thread while it has some. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "monitor/state.h"

#define EVIDENCE_PATIENCE WEIR_MS(3000)

static void write_to_log(weir__monitor_state_t *state, const weir__finding_t *finding) {
    if (finding->is_over) {
        (void)weir_log(state->runtime, WEIR_LOG_INFO, finding->message);
    } else {
        (void)weir_log_always(state->runtime, WEIR_LOG_ERROR, finding->message);
    }
}

/* What the handler does would change the evidence, and may end the process before the log has the finding. */
static void call_handler(weir__monitor_state_t *state, const weir__finding_t *finding) {
    char evidence[PATH_MAX];
    weir__lock(&state->monitor);
    uint64_t deadline = weir__deadline(EVIDENCE_PATIENCE);
    for (uint64_t wanted = state->evidence_wanted;
         (state->evidence_written < wanted || state->listeners[WEIR__LOG].busy) && !state->stopping &&
         weir__condlock_wait_until(&state->monitor, deadline);) {
    }
    bool stopping = state->stopping;
    weir__text_copy(evidence, sizeof evidence, state->status.evidence);
    weir__unlock(&state->monitor);
    weir_finding_t about = finding->about;
    about.message = finding->message;
    about.evidence = evidence;
    if (!stopping) state->options.on_stall(&about, state->options.arg);
}

/* Not through stdio, whose lock a hung thread may hold. */
static void announce_exit(weir__monitor_state_t *state, const weir__finding_t *finding) {
    char escaped[WEIR__MESSAGE_SIZE];
    char line[WEIR__MESSAGE_SIZE + 128] = "";
    weir__text_escape(escaped, sizeof escaped, finding->message);
    weir__text_append(line, sizeof line,
                      "weir: error: ending the process with status %d, since this has stood for %g s: %s\n",
                      WEIR_MONITOR_EXIT_STATUS, (double)state->options.exit_after / 1e9, escaped);
    (void)weir__write_all(STDERR_FILENO, line, strlen(line));
}

static void pass_on(weir__monitor_handle_t *handle, weir__listener_t which,
                    void (*deliver)(weir__monitor_state_t *state, const weir__finding_t *finding)) {
    weir__monitor_state_t *state = handle->state;
    weir__on_monitor_thread = which != WEIR__HANDLER;
    weir__handler_of = which == WEIR__HANDLER ? state : NULL;
    weir__lock(&state->monitor);
    while (state->listeners[which].queue.count > 0) {
        weir__findings_t taken = state->listeners[which].queue;
        state->listeners[which].queue = (weir__findings_t){0};
        weir__unlock(&state->monitor);
        for (size_t i = 0; i < taken.count; i++) deliver(state, &taken.items[i]);
        weir__findings_clear(&taken);
        weir__lock(&state->monitor);
    }
    state->listeners[which].busy = false;
    weir__broadcast(&state->monitor);
    weir__unlock(&state->monitor);
    weir__slot_release(&handle->slot);
}

static void run_log(void *handle) {
    pass_on(handle, WEIR__LOG, write_to_log);
}

static void run_handler(void *handle) {
    pass_on(handle, WEIR__HANDLER, call_handler);
}

static void run_announcement(void *handle) {
    pass_on(handle, WEIR__STDERR, announce_exit);
}

void weir__reports_start(weir__monitor_handle_t *handle) {
    static const struct {
        const char *name;
        void (*run)(void *handle);
    } threads[WEIR__LISTENERS] = {
        {"weir-report", run_log}, {"weir-on-stall", run_handler}, {"weir-exit", run_announcement}};
    for (int i = 0; i < WEIR__LISTENERS; i++) {
        if (handle->state->listeners[i].queue.count > 0 && !handle->state->listeners[i].busy)
            handle->state->listeners[i].busy = weir__monitor_spawn(handle, threads[i].name, threads[i].run) == WEIR_OK;
    }
}

bool weir__reports_are_pending(const weir__monitor_state_t *state) {
    for (int i = 0; i < WEIR__LISTENERS; i++) {
        if (state->listeners[i].busy && (i != WEIR__HANDLER || weir__handler_of != state)) return true;
    }
    return false;
}
