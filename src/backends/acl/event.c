/* Events: reusable ones where the driver has them, and else plain ones that the core uses once. */
#include "backends/acl/slots.h"
#include "base/error.h"

weir_status_t weir__acl_event_create(void *self, int device, uint32_t flags, void **out) {
    (void)device;
    weir__acl_session_t *session = self;
    if (session->api.aclrtCreateEventExWithFlag == NULL) return WEIR__ACL(session, aclrtCreateEvent, out);
    uint32_t timing = (flags & WEIR_EVENT_TIMING) != 0 ? WEIR__ACL_EVENT_TIME_LINE : 0;
    return WEIR__ACL(session, aclrtCreateEventExWithFlag, out, WEIR__ACL_EVENT_SYNC | timing);
}

weir_status_t weir__acl_event_destroy(void *self, int device, void *event) {
    (void)device;
    weir__acl_session_t *session = self;
    return WEIR__ACL(session, aclrtDestroyEvent, event);
}

/* A record blocks when no hardware event is left, and the host program draws on the same few. */
static bool is_out_of_events(const weir__acl_session_t *session) {
    uint32_t left = 1;
    if (!session->has_few_events || session->api.aclrtGetEventAvailNum == NULL) return false;
    if (session->api.aclrtGetEventAvailNum(&left) == 0) return left == 0;
    weir__acl_forget_text(session);
    return false;
}

weir_status_t weir__acl_event_record(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    (void)device;
    weir__acl_session_t *session = self;
    if (is_out_of_events(session)) {
        return WEIR__FAIL(WEIR_ERROR_EXHAUSTED, "every hardware event of the %s is in use; wait for earlier recordings",
                          session->chip);
    }
    return WEIR__ACL_ON(session, stream, aclrtRecordEvent, event, stream->native);
}

weir_status_t weir__acl_stream_wait_event(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    (void)device;
    weir__acl_session_t *session = self;
    return WEIR__ACL_ON(session, stream, aclrtStreamWaitEvent, stream->native, event);
}

weir_status_t weir__acl_event_elapsed(void *self, int device, void *start, void *end, int64_t *out_ns) {
    (void)device;
    weir__acl_session_t *session = self;
    float milliseconds = 0;
    int code = session->api.aclrtEventElapsedTime(&milliseconds, start, end);
    if (code == WEIR__ACL_TIMESTAMPS_REVERSED) {
        weir__acl_forget_text(session);
        code = session->api.aclrtEventElapsedTime(&milliseconds, end, start);
        milliseconds = -milliseconds;
    }
    *out_ns = (int64_t)((double)milliseconds * 1e6);
    return weir__acl_check(session, NULL, "aclrtEventElapsedTime", code);
}
