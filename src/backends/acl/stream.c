/* A stream's life: its failure mode, its abort and its end. */
#include <stdlib.h>
#include <strings.h>

#include "backends/acl/slots.h"
#include "backends/tickets.h"
#include "base/error.h"

enum { MODE_UNSET = -1 };

/* Whether any runtime has put the device's context in stop mode. It only decides a warning. */
static _Atomic bool context_stops[WEIR__ACL_MOST_DEVICES];

static weir_status_t read_mode(const weir_backend_host_t *host, const weir_backend_options_t *options, int *out) {
    const char *value = host->option(options, "acl.failure_mode");
    *out = MODE_UNSET;
    if (value == NULL) return WEIR_OK;
    if (strcasecmp(value, "stop") == 0) *out = WEIR__ACL_STOP_ON_FAILURE;
    if (strcasecmp(value, "continue") == 0) *out = WEIR__ACL_CONTINUE_ON_FAILURE;
    return *out != MODE_UNSET ? WEIR_OK : WEIR__INVALID("acl.failure_mode is \"%.200s\", not stop or continue", value);
}

/* The driver reserves the priority, and gives the host program's streams 0. */
static weir_status_t create_native(weir__acl_session_t *session, void **out) {
    return WEIR__ACL(session, aclrtCreateStreamWithConfig, out, 0, WEIR__ACL_STREAM_FAST_LAUNCH);
}

static weir_status_t set_mode(weir__acl_session_t *session, int device, void *native, int mode) {
    if (mode == MODE_UNSET) return WEIR_OK;
    bool stops = mode == WEIR__ACL_STOP_ON_FAILURE;
    weir_status_t status = WEIR__ACL(session, aclrtSetStreamFailureMode, native, (uint64_t)mode);
    if (status != WEIR_OK) weir__cause_prefix("acl.failure_mode=%s", stops ? "stop" : "continue");
    if (status == WEIR_OK && atomic_exchange(&context_stops[device], stops) && !stops) {
        session->host->log(
            session->host, WEIR_LOG_WARNING,
            "device %d: ACL may keep the context in stop mode, so that a failed task still fails the device", device);
    }
    return status;
}

/* Sets the mode on a spare stream, so that a refusal comes before a recovery has destroyed anything. */
static weir_status_t try_mode(weir__acl_session_t *session, int device, int mode) {
    void *saved = NULL;
    void *native = NULL;
    weir_status_t status = weir__acl_device_bind(session, device, &saved);
    if (status != WEIR_OK) return status;
    if (create_native(session, &native) == WEIR_OK) {
        status = set_mode(session, device, native, mode);
        (void)session->api.aclrtDestroyStreamForce(native);
    }
    weir__acl_device_restore(session, saved);
    return status;
}

weir_status_t weir__acl_check_stream_options(void *self, int device, const weir_backend_options_t *options) {
    weir__acl_session_t *session = self;
    int mode = MODE_UNSET;
    weir_status_t status = read_mode(session->host, options, &mode);
    if (status != WEIR_OK || mode == MODE_UNSET || atomic_load(&session->devices[device].context) == NULL)
        return status;
    return try_mode(session, device, mode) == WEIR_ERROR_UNSUPPORTED ? WEIR_ERROR_UNSUPPORTED : WEIR_OK;
}

static void free_state(weir__acl_stream_t *state) {
    weir__monitor_destroy(&state->monitor);
    free(state);
}

weir_status_t weir__acl_stream_create(void *self, int device, weir_priority_t priority,
                                      const weir_backend_options_t *options, weir_backend_stream_t *out) {
    (void)priority;
    weir__acl_session_t *session = self;
    weir__acl_stream_t *state = calloc(1, sizeof *state);
    if (state == NULL || weir__monitor_init(&state->monitor) != WEIR_OK) {
        free(state);
        return WEIR__NO_MEMORY("a stream");
    }
    state->device_aborts = weir__acl_device_aborts(device);
    out->state = state;

    int mode = MODE_UNSET;
    weir_status_t status = read_mode(session->host, options, &mode);
    if (status == WEIR_OK) status = create_native(session, &out->native);
    if (status == WEIR_OK && (status = set_mode(session, device, out->native, mode)) != WEIR_OK) {
        (void)session->api.aclrtDestroyStreamForce(out->native);
    }
    if (status != WEIR_OK) free_state(state);
    return status;
}

static bool ended_well(weir__acl_stream_t *state, int device) {
    weir__lock(&state->monitor);
    bool faulted = state->fault.status != WEIR_OK;
    weir__unlock(&state->monitor);
    return !faulted && !atomic_load(&state->aborted) && state->device_aborts == weir__acl_device_aborts(device);
}

/* The plain call waits for the stream's tasks, and after a fault some may never end. */
weir_status_t weir__acl_stream_destroy(void *self, int device, const weir_backend_stream_t *stream) {
    weir__acl_session_t *session = self;
    weir__acl_device_t *owner = &session->devices[device];
    bool gently = ended_well(stream->state, device) && !atomic_load(&owner->damaged);
    weir__tickets_void(owner, stream);
    if (weir__tickets_linger(owner, stream)) return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "a host function still runs");
    weir__acl_unsubscribe(owner, stream);
    weir_status_t status = gently ? WEIR__ACL_ON(session, stream, aclrtDestroyStream, stream->native)
                                  : WEIR__ACL(session, aclrtDestroyStreamForce, stream->native);
    if (status == WEIR_OK) free_state(stream->state);
    return status;
}

weir_status_t weir__acl_stream_abort(void *self, int device, const weir_backend_stream_t *stream) {
    weir__acl_session_t *session = self;
    weir__acl_stream_t *state = stream->state;
    if (state != NULL) atomic_store(&state->aborted, true);
    weir__tickets_void(&session->devices[device], stream);
    weir_status_t status = WEIR__ACL(session, aclrtStreamAbort, stream->native);
    if (status == WEIR_OK) weir__acl_drop_import_events(&session->devices[device], stream);
    return status;
}
