/* One runtime's view of the machine: its options, and the calls that it has been told to fail. */
#ifndef WEIR_BACKENDS_SIM_SESSION_H
#define WEIR_BACKENDS_SIM_SESSION_H

#include <weir/backend.h>

#include "backends/sim/capture.h"

typedef enum {
    WEIR__SIM_STREAM_QUERY,
    WEIR__SIM_EVENT_QUERY,
    WEIR__SIM_HOST_FN,
    WEIR__SIM_ASYNC_COPY,
    WEIR__SIM_PAGEABLE_COPY,
    WEIR__SIM_CROSS_DEVICE_WAIT,
    WEIR__SIM_TIMING,
    WEIR__SIM_PRIORITY,
    WEIR__SIM_ABORT,
    WEIR__SIM_REPAIR,
    WEIR__SIM_MEMORY_INFO,
    WEIR__SIM_EVENT_REUSE,
    WEIR__SIM_SAFE_EVENTS,
    WEIR__SIM_CAPTURE,
    WEIR__SIM_HOST_REGISTER,
    WEIR__SIM_PEER_COPY,
    WEIR__SIM_FEATURES
} weir__sim_feature_t;

typedef struct {
    const weir_backend_host_t *host;
    weir__sim_machine_t *machine;
    uint64_t device_count;
    uint64_t max_streams;
    uint64_t max_events;
    uint64_t memory;
    weir__sim_capture_mode_t capture_mode;
    bool lacks[WEIR__SIM_FEATURES];
    /* Twice the number of calls until one fails, plus 1 if all then do; 0 is disarmed. It releases nothing. */
    _Atomic uint64_t failure;
} weir__sim_session_t;

weir_status_t weir__sim_session_open(const weir_backend_host_t *host, weir__sim_session_t **out);
void weir__sim_session_close(weir__sim_session_t *session);

/* Reads sim.failure_mode. */
weir_status_t weir__sim_read_failure_mode(const weir_backend_options_t *options, bool *out_stops);

void weir__sim_arm_failure(weir__sim_session_t *session, uint64_t nth, bool persistent);

/* Starts a call that needs no device bound. It fails if its turn has come. */
weir_status_t weir__sim_begin_unbound(weir__sim_session_t *session);

/* Starts a call that needs this device bound. */
weir_status_t weir__sim_begin(weir__sim_session_t *session, int index, weir__sim_device_t **out);

#endif
