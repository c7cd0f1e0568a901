#include "backends/sim/session.h"

#include <stdlib.h>
#include <string.h>

#include "backends/sim/stream.h"
#include "backends/sim/table.h"
#include "base/error.h"
#include "base/options.h"

static const char *const feature_names[WEIR__SIM_FEATURES] = {
    "stream_query", "event_query", "host_fn",       "async_copy", "pageable_copy", "cross_device_wait",
    "timing",       "priority",    "abort",         "repair",     "memory_info",   "event_reuse",
    "safe_events",  "capture",     "host_register", "peer_copy",
};

static weir_status_t remove_feature(weir__sim_session_t *session, const char *name) {
    bool found = name[0] == '\0';
    for (int feature = 0; feature < WEIR__SIM_FEATURES; feature++) {
        if (strcmp(name, feature_names[feature]) == 0 || strcmp(name, "all") == 0)
            found = session->lacks[feature] = true;
    }
    if (found) return WEIR_OK;
    weir__error_set(0, "sim.without names the unknown feature \"%.200s\"; the valid ones are all", name);
    for (int feature = 0; feature < WEIR__SIM_FEATURES; feature++) weir__error_append(", %s", feature_names[feature]);
    return WEIR_ERROR_INVALID_ARGUMENT;
}

static weir_status_t read_features(weir__sim_session_t *session) {
    const char *value = session->host->option(session->host->options, "sim.without");
    if (value == NULL) return WEIR_OK;
    char *names = strdup(value);
    if (names == NULL) return WEIR__NO_MEMORY("the options");
    weir__text_lower(names);
    weir_status_t status = WEIR_OK;
    char *rest = names;
    for (const char *name; status == WEIR_OK && (name = weir__text_next_field(&rest, '+')) != NULL;) {
        status = remove_feature(session, name);
    }
    free(names);
    return status;
}

weir_status_t weir__sim_read_failure_mode(const weir_backend_options_t *options, bool *out_stops) {
    int mode = 0;
    weir_status_t status =
        weir__option_choice(options, "sim.failure_mode", (const char *[]){"stop", "continue", NULL}, &mode);
    *out_stops = mode == 0;
    return status;
}

static weir_status_t read_capture_mode(weir__sim_session_t *session) {
    static const char *const names[] = {"global", "thread_local", "relaxed", NULL};
    int mode = WEIR__SIM_RELAXED;
    weir_status_t status = weir__option_choice(session->host->options, "sim.capture_mode", names, &mode);
    session->capture_mode = (weir__sim_capture_mode_t)mode;
    return status;
}

static weir_status_t read_options(weir__sim_session_t *session) {
    const weir_backend_host_t *host = session->host;
    const struct {
        const char *key;
        uint64_t *value;
        uint64_t fallback;
        uint64_t limit;
    } numbers[] = {
        {"sim.devices", &session->device_count, 1, WEIR__SIM_DEVICES},
        {"sim.max_streams", &session->max_streams, 2048, UINT32_MAX},
        {"sim.max_events", &session->max_events, 65536, UINT32_MAX},
        {"sim.memory", &session->memory, UINT64_C(16) << 30, INT64_MAX},
    };
    bool stops = true;
    weir_status_t status = weir__sim_read_failure_mode(host->options, &stops);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers && status == WEIR_OK; i++) {
        *numbers[i].value = numbers[i].fallback;
        status = host->option_number(host->options, numbers[i].key, numbers[i].limit, numbers[i].value);
    }
    if (status == WEIR_OK) status = read_capture_mode(session);
    return status == WEIR_OK ? read_features(session) : status;
}

weir_status_t weir__sim_check_options(const weir_backend_host_t *host) {
    return read_options(&(weir__sim_session_t){.host = host});
}

weir_status_t weir__sim_session_open(const weir_backend_host_t *host, weir__sim_session_t **out) {
    weir__sim_session_t *session = calloc(1, sizeof *session);
    if (session == NULL) return WEIR__NO_MEMORY("the simulator");
    session->host = host;
    weir_status_t status = read_options(session);
    if (status == WEIR_OK) status = weir__sim_machine_join(weir__sim_end_null_streams, &session->machine);
    if (status != WEIR_OK) {
        free(session);
        return status;
    }
    *out = session;
    return WEIR_OK;
}

static void open_gate(void *gate, void *arg) {
    (void)arg;
    (void)weir__sim_gate_open(gate);
}

void weir__sim_session_close(weir__sim_session_t *session) {
    weir__table_visit(&weir__sim_gates, session, open_gate, NULL);
    weir__sim_machine_leave(session->machine);
    free(session);
}

void weir__sim_arm_failure(weir__sim_session_t *session, uint64_t nth, bool persistent) {
    atomic_store(&session->failure, nth == 0 ? 0 : weir__min(nth, INT64_MAX) << 1 | persistent);
}

weir_status_t weir__sim_begin_unbound(weir__sim_session_t *session) {
    enum { NEXT_FAILS = 2, ALL_FAIL = 3 };
    uint64_t failure = atomic_load(&session->failure);
    while (failure != 0 && failure != ALL_FAIL &&
           !atomic_compare_exchange_weak(&session->failure, &failure, failure - 2)) {
    }
    if (failure != NEXT_FAILS && failure != ALL_FAIL) return WEIR_OK;
    return weir__sim_refuse(WEIR_ERROR_BACKEND, "the simulator failed the call, as weir_sim_fail_call asked");
}

weir_status_t weir__sim_begin(weir__sim_session_t *session, int index, weir__sim_device_t **out) {
    *out = &session->machine->devices[index];
    weir_status_t status = weir__sim_check_call(*out);
    return status == WEIR_OK ? weir__sim_begin_unbound(session) : status;
}
