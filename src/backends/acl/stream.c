/* A stream's life, Weir's or imported: its failure mode, its abort and its end. */
#include <stdlib.h>

#include "backends/acl/calls.h"
#include "backends/acl/collect.h"
#include "backends/acl/failures.h"
#include "backends/acl/native.h"
#include "backends/acl/reports.h"
#include "backends/acl/slots.h"
#include "backends/acl/table.h"
#include "backends/acl/trust.h"
#include "base/error.h"
#include "base/options.h"

enum { MODE_UNSET = -1 };

/* Whether any runtime has put the device's context in stop mode. It only decides a warning. */
static _Atomic bool context_stops[WEIR__ACL_MOST_DEVICES];

static weir_status_t read_mode(const weir_backend_options_t *options, int *out) {
    static const int modes[] = {WEIR__ACL_STOP_ON_FAILURE, WEIR__ACL_CONTINUE_ON_FAILURE, MODE_UNSET};
    int index = 2;
    weir_status_t status =
        weir__option_choice(options, "acl.failure_mode", (const char *[]){"stop", "continue", NULL}, &index);
    *out = modes[index];
    return status;
}

weir_status_t weir__acl_check_options(const weir_backend_host_t *host) {
    return read_mode(host->options, &(int){0});
}

weir_status_t weir__acl_read_failure_mode(weir__acl_session_t *session) {
    int mode = MODE_UNSET;
    weir_status_t status = read_mode(session->host->options, &mode);
    session->stops_at_faults = mode == WEIR__ACL_STOP_ON_FAILURE;
    return status;
}

static weir_status_t set_mode(weir__acl_session_t *session, int device, void *native, int mode) {
    if (mode == MODE_UNSET) return WEIR_OK;
    bool stops = mode == WEIR__ACL_STOP_ON_FAILURE;
    weir_status_t status = WEIR__ACL(session, aclrtSetStreamFailureMode, native, (uint64_t)mode);
    if (status != WEIR_OK) weir__error_prefix("acl.failure_mode=%s", stops ? "stop" : "continue");
    if (status == WEIR_OK && stops) atomic_store(&context_stops[device], true);
    return status;
}

/* Sets the mode on a spare stream, so that a refusal comes before a recovery has destroyed anything. Stop mode
 * cannot be tried, since it would stay with the context. */
static weir_status_t try_mode(weir__acl_session_t *session, int device, int mode) {
    void *saved = NULL;
    void *native = NULL;
    weir_status_t status = weir__acl_device_bind(session, device, &saved);
    if (status != WEIR_OK) return status;
    if (weir__acl_native_create(session, &native) == WEIR_OK) {
        status = set_mode(session, device, native, mode);
        (void)session->api.aclrtDestroyStreamForce(native);
    }
    weir__acl_device_restore(session, saved);
    return status;
}

weir_status_t weir__acl_check_stream_options(void *self, int device, const weir_backend_options_t *options) {
    weir__acl_session_t *session = self;
    int mode = MODE_UNSET;
    weir_status_t status = read_mode(options, &mode);
    if (mode == WEIR__ACL_CONTINUE_ON_FAILURE && atomic_load(&context_stops[device])) {
        session->host->log(session->host, WEIR_LOG_WARNING,
                           "device %d: ACL keeps the context in stop mode, so a failed task still fails the device",
                           device);
    }
    if (status != WEIR_OK || mode != WEIR__ACL_CONTINUE_ON_FAILURE ||
        atomic_load(&session->devices[device].context) == NULL)
        return status;
    return try_mode(session, device, mode) == WEIR_ERROR_UNSUPPORTED ? WEIR_ERROR_UNSUPPORTED : WEIR_OK;
}

static weir_status_t add_state(weir__acl_device_t *device, weir_backend_stream_t *stream) {
    weir__acl_stream_t *state = calloc(1, sizeof *state);
    if (state == NULL || weir__condlock_init(&state->lock) != WEIR_OK) {
        free(state);
        return WEIR__NO_MEMORY("a stream");
    }
    state->device = device;
    state->native = stream->native;
    state->imported = (stream->flags & WEIR_BACKEND_STREAM_IMPORTED) != 0;
    state->device_aborts = weir__acl_device_aborts(device->index);
    weir__acl_trust_init(state);
    stream->state = state;
    return WEIR_OK;
}

static void free_state(weir__acl_stream_t *state) {
    if (state == NULL) return;
    weir__acl_stop_listening_to(state);
    weir__condlock_destroy(&state->lock);
    free(state);
}

weir_status_t weir__acl_stream_create(void *self, int device, weir_priority_t priority,
                                      const weir_backend_options_t *options, weir_backend_stream_t *out) {
    (void)priority;
    weir__acl_session_t *session = self;
    int mode = MODE_UNSET;
    weir_status_t status = read_mode(options, &mode);
    if (status == WEIR_OK) status = weir__acl_native_create(session, &out->native);
    if (status != WEIR_OK) return status;
    status = add_state(&session->devices[device], out);
    if (status == WEIR_OK) {
        ((weir__acl_stream_t *)out->state)->stops = mode == WEIR__ACL_STOP_ON_FAILURE;
        status = weir__acl_listen_to(out->state, false);
    }
    if (status == WEIR_OK) status = set_mode(session, device, out->native, mode);
    if (status == WEIR_OK) return WEIR_OK;
    free_state(out->state);
    (void)session->api.aclrtDestroyStreamForce(out->native);
    return status;
}

static bool ended_well(const weir__acl_stream_t *state) {
    return !atomic_load(&state->faulted) && atomic_load(&state->failed_at) == 0 && !atomic_load(&state->aborted) &&
           state->device_aborts.changes == weir__acl_device_aborts(state->device->index).changes &&
           !atomic_load(&state->device->damaged);
}

/* Serves for an import too, which it leaves to its owner. */
weir_status_t weir__acl_stream_destroy(void *self, int device, const weir_backend_stream_t *stream) {
    (void)device;
    weir__acl_stream_t *state = stream->state;
    bool gently = ended_well(state);
    weir_status_t status = weir__acl_calls_end(state, gently);
    if (status == WEIR_OK) status = weir__acl_collect_end(state);
    if (status == WEIR_OK && !state->imported) status = weir__acl_native_destroy(self, stream->native, gently);
    if (status == WEIR_OK) free_state(state);
    return status;
}

weir_status_t weir__acl_stream_abort(void *self, int device, const weir_backend_stream_t *stream) {
    weir__acl_session_t *session = self;
    weir__acl_note_abort(stream->state, false);
    (void)weir__acl_calls_void(stream->state);
    weir_status_t status = WEIR__ACL(session, aclrtStreamAbort, stream->native);
    if (status == WEIR_OK) weir__acl_note_abort(stream->state, true);
    if (status != WEIR_OK) weir__acl_expect_strays(&session->devices[device]);
    return status;
}

weir_status_t weir__acl_import_open(void *self, int device, weir_backend_stream_t *stream) {
    weir__acl_session_t *session = self;
    if (!session->hears_of_failures || (!session->halts_at_faults && session->api.aclrtQueryEvent == NULL)) {
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED,
                          "this CANN tells of a failed task only to a synchronize, which would take the error from the "
                          "stream's owner; use a stream of Weir's, or a later CANN");
    }
    if (stream->state != NULL) return weir__acl_listen_again(stream->state);
    weir_status_t status = add_state(&session->devices[device], stream);
    if (status == WEIR_OK)
        status = weir__acl_listen_to(stream->state, (stream->flags & WEIR_BACKEND_STREAM_RECOVERED) != 0);
    if (status != WEIR_OK) free_state(stream->state);
    return status;
}

void weir__acl_import_release(void *self, int device, const weir_backend_stream_t *stream) {
    (void)self;
    (void)device;
    weir__acl_collect_leave(stream->state);
}
