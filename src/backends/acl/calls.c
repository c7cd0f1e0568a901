/* Host functions. */
#include "backends/acl/calls.h"

#include "backends/acl/relay.h"
#include "backends/acl/reports.h"
#include "backends/acl/slots.h"
#include "backends/acl/trust.h"
#include "backends/tokens.h"
#include "base/error.h"

/* Tokens go by the state, since several imports may be of one native stream. */
#define KEY(state) (&(weir_backend_stream_t){.native = (state)})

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
    void *token = weir__token_issue(state->device, KEY(state), call);
    if (token == NULL) return WEIR_ERROR_OUT_OF_MEMORY;
    weir_status_t status = state->imported ? weir__acl_relay_launch(state, token)
                                           : weir__acl_launch_callback(state, state->native, &state->subscribed, token);
    /* A launch is several tasks, and may be refused after the one that runs the function. */
    if (status == WEIR_OK || !weir__token_return(token)) return WEIR_OK;
    weir__acl_expect_strays(state->device);
    return status;
}

/* An abort of an import leaves its relay's callbacks queued, and they may yet be delivered. */
bool weir__acl_calls_void(weir__acl_stream_t *stream) {
    weir__tokens_void(stream->device, KEY(stream));
    if (stream->imported) weir__acl_expect_strays(stream->device);
    return !weir__tokens_linger(stream->device, KEY(stream));
}

weir_status_t weir__acl_calls_end(weir__acl_stream_t *stream, bool gently) {
    if (stream->subscribed || stream->relay != NULL) weir__tokens_await(stream->device, KEY(stream));
    weir__acl_unsubscribe(stream->device, stream->native, &stream->subscribed, gently);
    return weir__acl_relay_leave(stream);
}
