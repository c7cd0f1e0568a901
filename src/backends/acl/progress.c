/* Queries and waits. In continue mode "complete" says nothing of success: only a stream's synchronize tells of a failed
 * task, and only once. So every yes is followed by one, as soon as the stream is empty. */
#include "backends/acl/slots.h"
#include "backends/acl/tickets.h"
#include "base/error.h"

/* For the synchronize of a stream that was just seen empty; it runs out only if new work has come. */
#define CONFIRMING_TIME WEIR_MS(1)

/* The driver rejects 0. */
static int32_t whole_milliseconds(uint64_t timeout) {
    return (int32_t)weir__max(1, (timeout + WEIR_MS(1) - 1) / WEIR_MS(1));
}

static bool take_turn(weir__acl_stream_t *state, uint64_t timeout) {
    if (state == NULL) return true;
    weir__lock(&state->monitor);
    uint64_t deadline = state->synchronizing ? weir__deadline(timeout) : 0;
    while (state->synchronizing && weir__remaining(deadline) > 0) {
        weir__monitor_wait(&state->monitor, weir__remaining(deadline));
    }
    bool taken = !state->synchronizing;
    state->synchronizing = true;
    weir__unlock(&state->monitor);
    return taken;
}

static void end_turn(weir__acl_stream_t *state) {
    if (state == NULL) return;
    weir__lock(&state->monitor);
    state->synchronizing = false;
    weir__broadcast(&state->monitor);
    weir__unlock(&state->monitor);
}

/* `status` is the driver's answer, which a fault that it has forgotten overrides. */
static weir_status_t recall(weir__acl_session_t *session, int device, const weir_backend_stream_t *stream,
                            weir_status_t status) {
    weir__acl_stream_t *state = stream != NULL ? stream->state : NULL;
    if (state == NULL || status != WEIR_OK) return status;
    if (state->device_aborts != weir__acl_device_aborts(device)) {
        return WEIR__FAIL(WEIR_ERROR_ABORTED, "a device abort dropped the stream's work");
    }
    weir__lock(&state->monitor);
    bool faulted = state->fault.status != WEIR_OK;
    weir__unlock(&state->monitor);
    return faulted ? weir__acl_report(session, &state->fault) : WEIR_OK;
}

/* The driver will not repeat the error, so one that may be a task's counts as that. */
static weir_status_t fail_synchronize(weir__acl_session_t *session, const weir_backend_stream_t *stream, int code) {
    weir__acl_error_t error = weir__acl_describe(session, "aclrtSynchronizeStreamWithTimeout", code);
    if (!weir__is_fault(error.status) && error.status != WEIR_ERROR_INVALID_ARGUMENT) {
        error.status = WEIR_ERROR_STREAM_FAULT;
    }
    weir__acl_keep_fault(stream, &error);
    return weir__acl_report(session, &error);
}

static weir_status_t synchronize(weir__acl_session_t *session, int device, const weir_backend_stream_t *stream,
                                 uint64_t timeout) {
    if (!take_turn(stream->state, timeout)) return WEIR_NOT_READY;
    int code = session->api.aclrtSynchronizeStreamWithTimeout(stream->native, whole_milliseconds(timeout));
    weir_status_t status = WEIR_OK;
    if (code == WEIR__ACL_STREAM_TIMEOUT) {
        weir__acl_forget_text(session);
        status = WEIR_NOT_READY;
    } else if (code != 0) {
        status = fail_synchronize(session, stream, code);
    }
    end_turn(stream->state);
    return recall(session, device, stream, status);
}

static weir_status_t check_empty(weir__acl_session_t *session, const weir_backend_stream_t *stream) {
    int state = WEIR__ACL_STREAM_COMPLETE;
    int code = session->api.aclrtStreamQuery(stream->native, &state);
    if (code == WEIR__ACL_STREAM_NOT_COMPLETE || (code == 0 && state != WEIR__ACL_STREAM_COMPLETE))
        return WEIR_NOT_READY;
    return weir__acl_check(session, stream, "aclrtStreamQuery", code);
}

/* A stream that an abort or a device fault has cut short ends only with its last host function. */
static weir_status_t await_calls(weir__acl_session_t *session, int device, const weir_backend_stream_t *stream,
                                 weir_status_t status) {
    if (status != WEIR_OK && !weir__is_fault(status)) return status;
    if (status != WEIR_OK && status != WEIR_ERROR_STREAM_FAULT)
        weir__acl_tickets_void(&session->devices[device], stream);
    return weir__acl_tickets_linger(&session->devices[device], stream) ? WEIR_NOT_READY : status;
}

weir_status_t weir__acl_stream_query(void *self, int device, const weir_backend_stream_t *stream) {
    weir_status_t status = check_empty(self, stream);
    if (status == WEIR_OK) status = synchronize(self, device, stream, CONFIRMING_TIME);
    return await_calls(self, device, stream, status);
}

weir_status_t weir__acl_stream_wait_for(void *self, int device, const weir_backend_stream_t *stream, uint64_t timeout) {
    weir_status_t answer = synchronize(self, device, stream, timeout);
    weir_status_t status = await_calls(self, device, stream, answer);
    if (status != answer) uv_sleep(1); /* the driver has nothing left to wait for */
    return status == WEIR_NOT_READY ? WEIR_ERROR_TIMEOUT : status;
}

weir_status_t weir__acl_stream_synchronize(void *self, int device, const weir_backend_stream_t *stream) {
    weir_status_t status = WEIR_ERROR_TIMEOUT;
    while (status == WEIR_ERROR_TIMEOUT) status = weir__acl_stream_wait_for(self, device, stream, WEIR_MS(1000));
    return status;
}

/* An event has fired. While its stream is busy, the driver cannot be made to say whether the work before it failed. */
static weir_status_t confirm_event(weir__acl_session_t *session, int device, const weir_backend_stream_t *stream) {
    if (stream == NULL) return WEIR_OK;
    weir_status_t status = check_empty(session, stream);
    if (status == WEIR_NOT_READY) return recall(session, device, stream, WEIR_OK);
    return status == WEIR_OK ? synchronize(session, device, stream, CONFIRMING_TIME) : status;
}

static weir_status_t judge_event(weir__acl_session_t *session, int device, const weir_backend_stream_t *stream,
                                 const char *call, int code) {
    if (code == 0) return confirm_event(session, device, stream);
    if (code != WEIR__ACL_EVENT_NOT_COMPLETE && code != WEIR__ACL_EVENT_TIMEOUT) {
        return weir__acl_check(session, stream, call, code);
    }
    if (code == WEIR__ACL_EVENT_TIMEOUT) weir__acl_forget_text(session);
    weir_status_t status = recall(session, device, stream, WEIR_OK); /* after a device abort it never fires */
    return status == WEIR_OK ? WEIR_NOT_READY : status;
}

weir_status_t weir__acl_event_query(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    weir__acl_session_t *session = self;
    int state = WEIR__ACL_EVENT_COMPLETE;
    int code = session->api.aclrtQueryEventStatus(event, &state);
    if (code == 0 && state != WEIR__ACL_EVENT_COMPLETE) code = WEIR__ACL_EVENT_NOT_COMPLETE;
    return judge_event(session, device, stream, "aclrtQueryEventStatus", code);
}

weir_status_t weir__acl_event_wait_for(void *self, int device, const weir_backend_stream_t *stream, void *event,
                                       uint64_t timeout) {
    weir__acl_session_t *session = self;
    int code = session->api.aclrtSynchronizeEventWithTimeout(event, whole_milliseconds(timeout));
    weir_status_t status = judge_event(session, device, stream, "aclrtSynchronizeEventWithTimeout", code);
    return status == WEIR_NOT_READY ? WEIR_ERROR_TIMEOUT : status;
}

/* Not aclrtSynchronizeEvent, which an abort of the event's stream would leave waiting for ever. */
weir_status_t weir__acl_event_synchronize(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    uint64_t start = uv_hrtime();
    weir_status_t status = WEIR_NOT_READY;
    while ((status = weir__acl_event_query(self, device, stream, event)) == WEIR_NOT_READY) {
        (void)weir__pause(start, WEIR_FOREVER);
    }
    return status;
}
