/* Queries and waits. A wait is a poll that gives TIMEOUT, since the driver's own spins, can outlast its work, holds up
 * submitters on the 310B, crashes if the process exits under it, and takes the stream's error from its owner.
 *
 * A waiter's poll may do what a query must not: collect reports, and synchronize a stream of Weir's that is empty. */
#include "backends/acl/calls.h"
#include "backends/acl/collect.h"
#include "backends/acl/device.h"
#include "backends/acl/failures.h"
#include "backends/acl/slots.h"
#include "backends/acl/trust.h"
#include "base/error.h"

static weir_status_t check_empty(weir__acl_stream_t *stream) {
    weir__acl_session_t *session = stream->device->session;
    int state = WEIR__ACL_STREAM_COMPLETE;
    int code = session->api.aclrtStreamQuery(stream->native, &state);
    if (code == WEIR__ACL_STREAM_CAPTURED)
        (void)session->api.aclGetRecentErrMsg(); /* or it would head a later error's */
    if (code == WEIR__ACL_STREAM_NOT_COMPLETE || code == WEIR__ACL_STREAM_CAPTURED ||
        (code == 0 && state != WEIR__ACL_STREAM_COMPLETE))
        return WEIR_NOT_READY;
    return weir__acl_check(session, stream, "aclrtStreamQuery", code);
}

static weir_status_t check_fired(const weir__acl_event_t *event) {
    weir__acl_session_t *session = event->stream->device->session;
    int state = WEIR__ACL_EVENT_COMPLETE;
    int code = session->api.aclrtQueryEventStatus(event->native, &state);
    if (code == WEIR__ACL_EVENT_NOT_COMPLETE || (code == 0 && state != WEIR__ACL_EVENT_COMPLETE)) return WEIR_NOT_READY;
    return weir__acl_check(session, event->stream, "aclrtQueryEventStatus", code);
}

/* A failure need not be told at once here, and if the stream drains first, the driver has words for it. */
static weir_status_t report_pending(weir__acl_stream_t *stream, const weir__acl_event_t *event, bool is_waiter) {
    weir_status_t status = weir__acl_recall(stream, false);
    if (status != WEIR_OK || !is_waiter) return status != WEIR_OK ? status : WEIR_NOT_READY;
    (void)weir__acl_collect_now_and_then(stream, event);
    return WEIR_NOT_READY;
}

static weir_status_t report_ended(weir__acl_stream_t *stream, const weir__acl_event_t *event) {
    weir_status_t status = weir__acl_recall(stream, true);
    if (status == WEIR_OK && event != NULL) weir__acl_note_fired(event);
    return status;
}

static weir_status_t vouch_for_import(weir__acl_stream_t *stream, const weir__acl_event_t *event, bool is_waiter) {
    if (!stream->device->session->halts_at_faults) {
        if (!is_waiter) return WEIR_ERROR_UNSUPPORTED;
        if (!weir__acl_collect(stream, event)) return WEIR_NOT_READY;
    }
    return weir__acl_judge(stream) ? report_ended(stream, event) : WEIR_NOT_READY;
}

static weir_status_t confirm(weir__acl_stream_t *stream, const weir__acl_event_t *event) {
    weir_status_t status = weir__acl_confirm(stream);
    if (status == WEIR_OK && event != NULL) weir__acl_note_fired(event);
    return status == WEIR_ERROR_TIMEOUT ? WEIR_NOT_READY : status;
}

/* A synchronize waits for the stream's later work too. So it is put off until there is none, unless more keeps coming.
 */
static weir_status_t confirm_if_flowing(weir__acl_stream_t *stream, const weir__acl_event_t *event) {
    bool flowing = weir__acl_collect_now_and_then(stream, event);
    return flowing && weir__acl_is_in_doubt(stream) ? confirm(stream, event) : WEIR_NOT_READY;
}

/* A known failure is worth a synchronize too, for the driver's text. */
static weir_status_t vouch_for_own(weir__acl_stream_t *stream, const weir__acl_event_t *event, bool is_waiter) {
    if (!weir__acl_is_in_doubt(stream) && atomic_load(&stream->failed_at) == 0) return report_ended(stream, event);
    weir_status_t status = check_empty(stream);
    if (status == WEIR_OK) return is_waiter ? confirm(stream, event) : WEIR_ERROR_UNSUPPORTED;
    if (status != WEIR_NOT_READY || (status = weir__acl_recall(stream, true)) != WEIR_OK) return status;
    return is_waiter ? confirm_if_flowing(stream, event) : WEIR_NOT_READY;
}

static weir_status_t poll_event(const weir__acl_event_t *event, bool is_waiter) {
    weir__acl_stream_t *stream = event->stream;
    weir_status_t status = check_fired(event);
    if (status != WEIR_OK) return status == WEIR_NOT_READY ? report_pending(stream, event, is_waiter) : status;
    return (stream->imported ? vouch_for_import : vouch_for_own)(stream, event, is_waiter);
}

/* A stream of Weir's is always synchronized, since only that gives its warnings. */
static weir_status_t poll_stream(weir__acl_stream_t *stream, bool is_waiter) {
    uint64_t records = atomic_load(&stream->records);
    weir_status_t status = check_empty(stream);
    if (status != WEIR_OK) return status == WEIR_NOT_READY ? report_pending(stream, NULL, is_waiter) : status;
    if (!stream->imported && !is_waiter) return WEIR_ERROR_UNSUPPORTED;
    status = stream->imported ? vouch_for_import(stream, NULL, is_waiter) : confirm(stream, NULL);
    if (status == WEIR_OK) weir__acl_note_drained(stream, records);
    return status;
}

static weir_status_t as_wait(weir_status_t status) {
    return status == WEIR_NOT_READY ? WEIR_ERROR_TIMEOUT : status;
}

/* Each state knows its device, and each event its stream. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

weir_status_t weir__acl_stream_query(void *self, int device, const weir_backend_stream_t *stream) {
    return poll_stream(stream->state, false);
}

weir_status_t weir__acl_stream_synchronize(void *self, int device, const weir_backend_stream_t *stream) {
    return as_wait(poll_stream(stream->state, true));
}

weir_status_t weir__acl_event_query(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    return poll_event(event, false);
}

weir_status_t weir__acl_event_synchronize(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    return as_wait(poll_event(event, true));
}

/* The host function itself keeps a synchronize from telling, so a suspect stream fails. */
weir_status_t weir__acl_stream_fault(void *self, int device, const weir_backend_stream_t *stream) {
    for (uint64_t start = uv_hrtime(); !weir__acl_judge(stream->state);) (void)weir__pause(start, WEIR_FOREVER);
    return weir__acl_recall_locally(stream->state);
}

/* ---- After a fault ---- */

/* A stopped context gives its error for every stream and event, while their work runs on. It takes no new work, so an
 * abort now is proof of the end, unless a device abort is under way: then the call does nothing. */
static weir_status_t end_in_stopped_context(const weir__acl_stream_t *stream, int code) {
    weir__acl_session_t *session = stream->device->session;
    weir_status_t status = weir__acl_check(session, NULL, "aclrtStreamQuery", code);
    if (status == WEIR_ERROR_DEVICE_LOST || weir__acl_context_error(session) == 0) return status;
    bool may_abort = !stream->imported && session->api.aclrtStreamAbort != NULL;
    if (may_abort && session->api.aclrtStreamAbort(stream->native) == 0 &&
        weir__acl_context_error(session) != WEIR__ACL_DEVICE_ABORTING)
        return WEIR_OK;
    return weir__acl_needs_device_abort(session, code);
}

/* `event` is NULL to ask about the stream. One whose record an abort has dropped may never fire. */
static weir_status_t check_ended(weir__acl_stream_t *stream, const weir__acl_event_t *event) {
    const weir__acl_api_t *api = weir__acl_api_of(stream);
    weir__acl_aborts_t before = weir__acl_device_aborts(stream->device->index);
    if (event != NULL && event->aborts != before.successes + atomic_load(&stream->aborts)) return WEIR_OK;
    int complete = event != NULL ? WEIR__ACL_EVENT_COMPLETE : WEIR__ACL_STREAM_COMPLETE;
    int state = complete;
    int code = event != NULL ? api->aclrtQueryEventStatus(event->native, &state)
                             : api->aclrtStreamQuery(stream->native, &state);
    if (code == 0 && state == complete) return WEIR_OK;
    bool aborting = before.changes % 2 == 1 || before.changes != weir__acl_device_aborts(stream->device->index).changes;
    if (code == WEIR__ACL_DEVICE_ABORTING && aborting) return WEIR_ERROR_TIMEOUT;
    if (code != 0 && code != WEIR__ACL_STREAM_NOT_COMPLETE && code != WEIR__ACL_EVENT_NOT_COMPLETE)
        return end_in_stopped_context(stream, code);
    (void)weir__acl_collect_now_and_then(stream, event);
    return WEIR_ERROR_TIMEOUT;
}

weir_status_t weir__acl_stream_quiesce(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    weir__acl_stream_t *state = stream != NULL ? stream->state : ((weir__acl_event_t *)event)->stream;
    weir_status_t status = check_ended(state, event);
    return status != WEIR_OK || weir__acl_calls_void(state) ? status : WEIR_ERROR_TIMEOUT;
}

/* NOLINTEND(misc-unused-parameters) */
