/* Host functions. A stream has one subscriber for its callbacks, and an import's is for its owner to choose. So an
 * import's run on a relay: a stream of Weir's that waits for the import, and for which the import then waits. */
#include "backends/acl/calls.h"

#include <stdlib.h>

#include "backends/acl/event.h"
#include "backends/acl/native.h"
#include "backends/acl/reports.h"
#include "backends/acl/slots.h"
#include "backends/acl/trust.h"
#include "backends/tokens.h"
#include "base/error.h"

/* A wait is for the record that the event had then, so one event serves all functions, in both directions. */
typedef struct weir__acl_relay {
    weir_backend_stream_t stream;
    void *event;
    bool subscribed;
} relay_t;

static weir_status_t provide_relay(weir__acl_stream_t *import) {
    weir__acl_session_t *session = import->device->session;
    relay_t *relay = atomic_load(&import->relay);
    weir_status_t status = WEIR_OK;
    if (relay == NULL) {
        if ((relay = calloc(1, sizeof *relay)) == NULL) return WEIR__NO_MEMORY("a host function");
        status = weir__acl_native_create(session, &relay->stream.native);
        if (status == WEIR_OK) atomic_store(&import->relay, relay);
        if (status != WEIR_OK) free(relay);
    }
    if (status != WEIR_OK || relay->event != NULL)
        return status == WEIR_ERROR_EXHAUSTED ? WEIR_ERROR_UNSUPPORTED : status;
    return WEIR__ACL(session, aclrtCreateEventExWithFlag, &relay->event, WEIR__ACL_EVENT_SYNC);
}

static weir_status_t launch_on_relay(weir__acl_stream_t *import, relay_t *relay, void *token) {
    weir__acl_session_t *session = import->device->session;
    void *side = relay->stream.native;
    weir_status_t status = WEIR__ACL_ON(session, import, aclrtRecordEvent, relay->event, import->native);
    if (status == WEIR_OK) status = weir__acl_wait_natively(import, side, relay->event);
    if (status == WEIR_OK) status = weir__acl_launch_callback(import, side, &relay->subscribed, token);
    if (status == WEIR_OK) status = WEIR__ACL_ON(session, import, aclrtRecordEvent, relay->event, side);
    return status == WEIR_OK ? weir__acl_wait_natively(import, import->native, relay->event) : status;
}

/* Inside the function there is no way to ask about the work ahead of it, so Weir must have heard by then. */
static bool can_queue(weir__acl_stream_t *stream) {
    const weir__acl_session_t *session = stream->device->session;
    if (stream->imported) return weir__acl_hears_in_time(session) && session->api.aclrtCreateEventExWithFlag != NULL;
    return stream->stops || (weir__acl_hears_in_time(session) && !weir__acl_is_suspect(stream));
}

weir_status_t weir__acl_stream_launch(void *self, int device, const weir_backend_stream_t *stream,
                                      weir_backend_call_t *call) {
    (void)self;
    (void)device;
    weir__acl_stream_t *state = stream->state;
    if (!can_queue(state))
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "a queued host function could run behind a failed task");
    weir_status_t status = state->imported ? provide_relay(state) : WEIR_OK;
    if (status != WEIR_OK) return status;
    relay_t *relay = atomic_load(&state->relay);
    void *token = weir__token_issue(state->device, relay != NULL ? &relay->stream : stream, call);
    if (token == NULL) return WEIR_ERROR_OUT_OF_MEMORY;
    status = relay != NULL ? launch_on_relay(state, relay, token)
                           : weir__acl_launch_callback(state, state->native, &state->subscribed, token);
    /* A launch is several tasks, and may be refused after the one that runs the function. */
    if (status == WEIR_OK || !weir__token_return(token)) return WEIR_OK;
    weir__acl_expect_strays(state->device);
    return status;
}

/* What its tokens are issued for. False if it has none. */
static bool find_carrier(const weir__acl_stream_t *stream, weir_backend_stream_t *out) {
    const relay_t *relay = atomic_load(&stream->relay);
    *out = (weir_backend_stream_t){.native = relay != NULL ? relay->stream.native : stream->native};
    return relay != NULL || !stream->imported;
}

/* An abort of an import leaves its relay's callbacks queued, and they may yet be delivered. */
bool weir__acl_calls_void(weir__acl_stream_t *stream) {
    weir_backend_stream_t carrier;
    if (!find_carrier(stream, &carrier)) return true;
    weir__tokens_void(stream->device, &carrier);
    if (stream->imported) weir__acl_expect_strays(stream->device);
    return !weir__tokens_linger(stream->device, &carrier);
}

/* It may be waiting for a record that an abort of the import has dropped. */
static weir_status_t destroy_relay(weir__acl_device_t *device, relay_t *relay) {
    weir__acl_session_t *session = device->session;
    void *side = relay->stream.native;
    int state = WEIR__ACL_STREAM_COMPLETE;
    bool empty = session->api.aclrtStreamQuery(side, &state) == 0 && state == WEIR__ACL_STREAM_COMPLETE;
    weir_status_t status =
        empty || session->api.aclrtStreamAbort == NULL ? WEIR_OK : WEIR__ACL(session, aclrtStreamAbort, side);
    if (status == WEIR_OK && relay->event != NULL) status = WEIR__ACL(session, aclrtDestroyEvent, relay->event);
    if (status != WEIR_OK) return status;
    relay->event = NULL;
    weir__acl_unsubscribe(device, side, &relay->subscribed, empty);
    return weir__acl_native_destroy(session, side, empty);
}

weir_status_t weir__acl_calls_end(weir__acl_stream_t *stream, bool gently) {
    weir_backend_stream_t carrier;
    if (find_carrier(stream, &carrier)) weir__tokens_await(stream->device, &carrier);
    weir__acl_unsubscribe(stream->device, stream->native, &stream->subscribed, gently);
    relay_t *relay = atomic_load(&stream->relay);
    weir_status_t status = relay != NULL ? destroy_relay(stream->device, relay) : WEIR_OK;
    if (status == WEIR_OK) free(atomic_exchange(&stream->relay, NULL));
    return status;
}
