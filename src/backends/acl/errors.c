#include "backends/acl/errors.h"

#include <string.h>

#include "base/error.h"

enum { CONTEXT_QUERIES = 3 };

#define ONE(code) code, code

static const weir__vendor_code_t codes[] = {
    {ONE(100000), WEIR_ERROR_INVALID_ARGUMENT, "a bad argument"},
    {ONE(100001), WEIR_ERROR_BACKEND, "ACL is not initialised, or the host program has finalised it"},
    {ONE(100002), WEIR_ERROR_BACKEND, "ACL is already initialised"},
    {100033, 100035, WEIR_ERROR_BACKEND, "the stream's callbacks are set up wrongly"},
    {ONE(100036), WEIR_ERROR_TIMEOUT, "the wait timed out"},
    {ONE(100037), WEIR_ERROR_BACKEND, "ACL is already finalised"},
    {ONE(100039), WEIR_ERROR_UNAVAILABLE, "the library is a link stub"},
    {107000, 107001, WEIR_ERROR_INVALID_ARGUMENT, "a bad argument"},
    {ONE(107002), WEIR_ERROR_BACKEND, "no context is bound, or the host program has reset the device"},
    {ONE(107003), WEIR_ERROR_INVALID_ARGUMENT, "the stream is not in this device's default context"},
    {107006, 107007, WEIR_ERROR_INVALID_ARGUMENT, "the events have no usable times"},
    {ONE(107008), WEIR_ERROR_INVALID_ARGUMENT, "a misaligned address"},
    {107011, 107012, WEIR_ERROR_BACKEND, "the stream's callbacks are set up wrongly"},
    {ONE(107015), WEIR_ERROR_BACKEND, "the stream's callbacks are set up wrongly"},
    {107016, 107017, WEIR_ERROR_INVALID_ARGUMENT, "a bad handle or kind of memory"},
    {ONE(107019), WEIR_ERROR_TIMEOUT, "the wait timed out"},
    {ONE(107020), WEIR_ERROR_STREAM_FAULT, "a task ran too long"},
    {107022, 107023, WEIR_ERROR_ABORTED, "the work was aborted"},
    {ONE(107024), WEIR_ERROR_CAPTURING, "a capturing stream waited for an event from outside the capture"},
    {ONE(107025), WEIR_ERROR_CAPTURING, "a stream that joined the capture was not joined back"},
    {107026, 107032, WEIR_ERROR_CAPTURING, "a graph capture does not allow this"},
    {ONE(107035), WEIR_ERROR_ABORTED, "the work was aborted"},
    {ONE(107036), WEIR_ERROR_CAPTURING, "the capture began on another stream"},
    {ONE(107037), WEIR_ERROR_BACKEND, "the graph is still running"},
    {ONE(107038), WEIR_ERROR_CAPTURING, "the capture began on another thread"},
    {ONE(107041), WEIR_ERROR_CAPTURING, "a graph capture does not allow this"},
    {ONE(200000), WEIR_ERROR_OUT_OF_MEMORY, "out of memory"},
    {ONE(200001), WEIR_ERROR_UNSUPPORTED, "the chip or driver does not support this"},
    {200002, 200003, WEIR_ERROR_INVALID_ARGUMENT, "a bad device or a misaligned address"},
    {ONE(200006), WEIR_ERROR_UNSUPPORTED, "the chip or driver does not support this"},
    {ONE(207000), WEIR_ERROR_UNSUPPORTED, "the chip or driver does not support this"},
    {ONE(207001), WEIR_ERROR_OUT_OF_MEMORY, "out of memory"},
    {ONE(207003), WEIR_ERROR_BACKEND, "a numeric overflow"},
    {ONE(207004), WEIR_ERROR_UNAVAILABLE, "no device"},
    {ONE(207005), WEIR_ERROR_EXHAUSTED, "the device is out of resources"},
    {ONE(207006), WEIR_ERROR_UNAVAILABLE, "no permission to use the device"},
    {ONE(207007), WEIR_ERROR_EXHAUSTED, "the device is out of events"},
    {ONE(207008), WEIR_ERROR_EXHAUSTED, "the device is out of streams, of which each captured graph holds some"},
    {ONE(207009), WEIR_ERROR_EXHAUSTED, "the device is out of notify objects"},
    {ONE(207010), WEIR_ERROR_EXHAUSTED, "the device is out of models, of which each captured graph is one"},
    {ONE(207012), WEIR_ERROR_EXHAUSTED, "a limit of the device was reached"},
    {ONE(207015), WEIR_ERROR_BACKEND, "ACL is already initialised"},
    {207016, 207017, WEIR_ERROR_BACKEND, "a numeric overflow"},
    {ONE(207018), WEIR_ERROR_OUT_OF_MEMORY, "out of device memory"},
    {ONE(207020), WEIR_ERROR_TIMEOUT, "the driver timed out"},
    {500000, 500004, WEIR_ERROR_BACKEND, "an internal error"},
    {507000, 507001, WEIR_ERROR_BACKEND, "an internal error"},
    {ONE(507002), WEIR_ERROR_EXHAUSTED, "the stream's queue is full"},
    {ONE(507004), WEIR_ERROR_BACKEND, "the stream is not done"},
    {ONE(507005), WEIR_ERROR_BACKEND, "the end of a sequence"},
    {ONE(507006), WEIR_ERROR_BACKEND, "the event is not done"},
    {ONE(507008), WEIR_ERROR_UNAVAILABLE, "the chip could not be named"},
    {ONE(507010), WEIR_ERROR_DEVICE_LOST, "the device's heartbeat stopped"},
    {ONE(507011), WEIR_ERROR_STREAM_FAULT, "a model failed"},
    {ONE(507012), WEIR_ERROR_TIMEOUT, "the wait timed out"},
    {ONE(507013), WEIR_ERROR_STREAM_FAULT, "a copy failed"},
    {ONE(507014), WEIR_ERROR_STREAM_FAULT, "an AI core task ran too long"},
    {507015, 507016, WEIR_ERROR_STREAM_FAULT, "an AI core exception"},
    {ONE(507017), WEIR_ERROR_STREAM_FAULT, "an AI CPU task ran too long"},
    {ONE(507018), WEIR_ERROR_STREAM_FAULT, "an AI CPU exception"},
    {ONE(507023), WEIR_ERROR_BACKEND, "a model was aborted on request"},
    {ONE(507033), WEIR_ERROR_UNAVAILABLE, "the device could not be set up"},
    {ONE(507034), WEIR_ERROR_STREAM_FAULT, "a vector core task ran too long"},
    {507035, 507036, WEIR_ERROR_STREAM_FAULT, "a vector core exception"},
    {507042, 507045, WEIR_ERROR_STREAM_FAULT, "a kernel read or wrote out of bounds"},
    {507046, 507047, WEIR_ERROR_TIMEOUT, "the wait timed out"},
    {ONE(507048), WEIR_ERROR_STREAM_FAULT, "an FFTS+ task ran too long"},
    {507049, 507050, WEIR_ERROR_STREAM_FAULT, "an FFTS+ exception"},
    {507053, 507054, WEIR_ERROR_DEVICE_FAULT, "an uncorrectable memory error"},
    {ONE(507055), WEIR_ERROR_DEVICE_FAULT, "a memory error, perhaps on a peer"},
    {ONE(507056), WEIR_ERROR_DEVICE_FAULT, "a link failed"},
    {ONE(507057), WEIR_ERROR_DEVICE_FAULT, "a peer failed, or a kernel went out of bounds"},
    {ONE(507899), WEIR_ERROR_BACKEND, "an internal error of the driver"},
    {ONE(507901), WEIR_ERROR_DEVICE_LOST, "the connection to the device closed"},
    {ONE(507903), WEIR_ERROR_CAPTURING, "an earlier error has invalidated the capture"},
    {ONE(507904), WEIR_ERROR_DEVICE_FAULT, "a collective failed, also when retried"},
    {ONE(507914), WEIR_ERROR_DEVICE_FAULT, "a link's port failed"},
    {ONE(507915), WEIR_ERROR_STREAM_FAULT, "a CCU task ran too long"},
    {ONE(507916), WEIR_ERROR_STREAM_FAULT, "a CCU exception"},
};

static const weir__vendor_code_t *row_for(int code) {
    return weir__vendor_code_find(codes, WEIR__COUNT(codes), code);
}

const char *weir__acl_meaning(int code) {
    return row_for(code)->meaning;
}

/* The driver's text has many lines, and lives only until its next call. */
static void take_text(const weir__acl_session_t *session, char *buffer, size_t size) {
    const char *text = session->api.aclGetRecentErrMsg();
    buffer[0] = '\0';
    while (text != NULL && *(text += strspn(text, " \t\r\n")) != '\0') {
        size_t length = strcspn(text, "\r\n");
        weir__text_append(buffer, size, "%s%.*s", buffer[0] != '\0' ? " " : "", (int)length, text);
        text += length;
    }
}

bool weir__acl_has_expired(const weir__acl_session_t *session, int code) {
    bool expired = code == WEIR__ACL_STREAM_TIMEOUT || code == WEIR__ACL_EVENT_TIMEOUT;
    if (expired) (void)session->api.aclGetRecentErrMsg(); /* or it would head a later error's */
    return expired;
}

bool weir__acl_is_notice(int code) {
    return code == 507005 || code == 507023 || code == 207003 || code == 207016 || code == 207017;
}

/* The firmware's errors mostly come as internal ones. */
static bool may_be_a_tasks(int code) {
    weir_status_t status = row_for(code)->status;
    if (code == WEIR__ACL_STREAM_NOT_COMPLETE || status == WEIR_ERROR_ABORTED || weir__acl_is_notice(code))
        return false;
    return weir__is_fault(status) || (status == WEIR_ERROR_BACKEND && code >= WEIR__ACL_FIRST_INTERNAL_ERROR);
}

/* It shows in a query of any stream, and unlike a call's own failure, it lasts. */
int weir__acl_context_error(const weir__acl_session_t *session) {
    int code = 0;
    for (int query = 0; query < CONTEXT_QUERIES; query++) {
        code = session->api.aclrtStreamQuery(NULL, &(int){0});
        if (code != WEIR__ACL_DEVICE_ABORTING && !may_be_a_tasks(code)) return 0;
    }
    return code;
}

/* NULL unless the thread has the context of a device that this runtime uses. */
static weir__acl_device_t *bound_device(weir__acl_session_t *session) {
    void *context = NULL;
    if (session->api.aclrtGetCurrentContext(&context) != 0 || context == NULL) return NULL;
    for (weir__acl_device_t *device = session->devices; device < session->devices + session->device_count; device++) {
        if (atomic_load(&device->context) == context) return device;
    }
    return NULL;
}

/* The code alone does not say how far a fault reaches. */
static weir_status_t find_reach(weir__acl_device_t *device, int code) {
    weir_status_t status = row_for(code)->status;
    if (status == WEIR_ERROR_DEVICE_FAULT) atomic_store(&device->damaged, true);
    if (status == WEIR_ERROR_DEVICE_LOST || !may_be_a_tasks(code)) return status;
    return may_be_a_tasks(weir__acl_context_error(device->session)) ? WEIR_ERROR_DEVICE_FAULT : status;
}

static weir__acl_error_t describe(weir__acl_session_t *session, const char *call, int code, weir_status_t status,
                                  const char *text) {
    const weir__vendor_code_t *row = row_for(code);
    weir__acl_error_t error = {.status = status, .code = code};
    bool mendable = error.status == WEIR_ERROR_DEVICE_FAULT && session->api.aclrtDeviceTaskAbort != NULL;
    weir__text_append(error.text, sizeof error.text, "%s: %s%s%s%s", call, row->meaning,
                      mendable ? ", which only WEIR_RECOVER_WHOLE_DEVICE mends" : "", text[0] != '\0' ? ": " : "",
                      text);
    if (strstr(error.text, text) == NULL) {
        session->host->log(session->host, WEIR_LOG_WARNING, "all that ACL said of code %d: %s", code, text);
    }
    return error;
}

weir__acl_error_t weir__acl_describe(weir__acl_session_t *session, const char *call, int code) {
    char text[WEIR__MESSAGE_SIZE] = "";
    weir__acl_device_t *device = bound_device(session);
    if (device != NULL) take_text(session, text, sizeof text);
    return describe(session, call, code, device != NULL ? find_reach(device, code) : row_for(code)->status, text);
}

weir__acl_error_t weir__acl_describe_report(weir__acl_device_t *device, const char *what, int code) {
    return describe(device->session, what, code, find_reach(device, code), "");
}

weir__acl_error_t weir__acl_describe_init(weir__acl_session_t *session, int code) {
    char text[WEIR__MESSAGE_SIZE];
    take_text(session, text, sizeof text);
    return describe(session, "aclInit", code, row_for(code)->status, text);
}

weir_status_t weir__acl_report(const weir__acl_session_t *session, const weir__acl_error_t *error) {
    return session->host->fail(error->status, error->code, "%s", error->text);
}

void weir__acl_keep_fault(weir__acl_stream_t *stream, const weir__acl_error_t *error) {
    if (!weir__is_fault(error->status)) return;
    weir__lock(&stream->lock);
    if (!atomic_load(&stream->faulted)) stream->fault = *error;
    atomic_store(&stream->faulted, true);
    weir__unlock(&stream->lock);
}

weir_status_t weir__acl_check(weir__acl_session_t *session, weir__acl_stream_t *stream, const char *call, int code) {
    if (code == 0) return WEIR_OK;
    weir__acl_error_t error = weir__acl_describe(session, call, code);
    if (stream != NULL) weir__acl_keep_fault(stream, &error);
    return weir__acl_report(session, &error);
}
