/* Events: reusable ones where the driver has them, and else plain ones that the core uses once. */
#include "backends/acl/event.h"

#include <stdlib.h>

#include "backends/acl/failures.h"
#include "backends/acl/slots.h"
#include "base/error.h"

/* Where a failed task does not halt its stream, only the wait for a timing event collects its report. */
static weir_status_t create_native(weir__acl_session_t *session, uint32_t flags, void **out) {
    if (session->api.aclrtCreateEventExWithFlag == NULL) return WEIR__ACL(session, aclrtCreateEvent, out);
    uint32_t timing = (flags & WEIR_EVENT_TIMING) != 0 || !session->halts_at_faults ? WEIR__ACL_EVENT_TIME_LINE : 0;
    return WEIR__ACL(session, aclrtCreateEventExWithFlag, out, WEIR__ACL_EVENT_SYNC | timing);
}

weir_status_t weir__acl_event_create(void *self, int device, uint32_t flags, void **out) {
    (void)device;
    weir__acl_event_t *event = calloc(1, sizeof *event);
    if (event == NULL) return WEIR__NO_MEMORY("an event");
    weir_status_t status = create_native(self, flags, &event->native);
    if (status == WEIR_OK)
        *out = event;
    else
        free(event);
    return status;
}

static void *native_of(const void *event) {
    return ((const weir__acl_event_t *)event)->native;
}

weir_status_t weir__acl_event_destroy(void *self, int device, void *event) {
    (void)device;
    weir__acl_session_t *session = self;
    weir_status_t status = WEIR__ACL(session, aclrtDestroyEvent, native_of(event));
    if (status == WEIR_OK) free(event);
    return status;
}

/* A record stalls when no hardware event is left, and the host program draws on the same few. */
static bool is_out_of_events(const weir__acl_session_t *session) {
    uint32_t left = 1;
    if (!session->has_few_events || session->api.aclrtGetEventAvailNum == NULL) return false;
    return session->api.aclrtGetEventAvailNum(&left) == 0 && left == 0;
}

weir_status_t weir__acl_event_record(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    weir__acl_session_t *session = self;
    if (is_out_of_events(session)) {
        return WEIR__FAIL(WEIR_ERROR_EXHAUSTED, "every hardware event of the %s is in use; wait for earlier recordings",
                          session->chip);
    }
    weir__acl_stream_t *state = stream->state;
    uint64_t number = atomic_load_explicit(&state->records, memory_order_relaxed) + 1;
    uint64_t aborts = weir__acl_device_aborts(device).successes + atomic_load(&state->aborts);
    *(weir__acl_event_t *)event = (weir__acl_event_t){native_of(event), state, number, uv_hrtime(), aborts};
    atomic_store_explicit(&state->records, number, memory_order_relaxed);
    return WEIR__ACL_ON(session, state, aclrtRecordEvent, native_of(event), stream->native);
}

weir_status_t weir__acl_wait_natively(weir__acl_stream_t *blamed, void *stream, void *event) {
    weir__acl_session_t *session = blamed->device->session;
    if (session->api.aclrtStreamWaitEventWithTimeout == NULL)
        return WEIR__ACL_ON(session, blamed, aclrtStreamWaitEvent, stream, event);
    return WEIR__ACL_ON(session, blamed, aclrtStreamWaitEventWithTimeout, stream, event, WEIR__ACL_NO_TIME_LIMIT);
}

void *weir__acl_event_native(void *self, void *event) {
    (void)self;
    return native_of(event);
}

weir_status_t weir__acl_stream_wait_native(void *self, int device, const weir_backend_stream_t *stream, void *native) {
    (void)self;
    (void)device;
    return weir__acl_wait_natively(stream->state, stream->native, native);
}

weir_status_t weir__acl_stream_wait_event(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    return weir__acl_stream_wait_native(self, device, stream, native_of(event));
}

weir_status_t weir__acl_event_elapsed(void *self, int device, void *start, void *end, int64_t *out_ns) {
    (void)device;
    weir__acl_session_t *session = self;
    float milliseconds = 0;
    int code = session->api.aclrtEventElapsedTime(&milliseconds, native_of(start), native_of(end));
    if (code == WEIR__ACL_TIMESTAMPS_REVERSED) {
        code = session->api.aclrtEventElapsedTime(&milliseconds, native_of(end), native_of(start));
        milliseconds = -milliseconds;
    }
    if (code == WEIR__ACL_NO_TIMESTAMP) return WEIR_NOT_READY; /* older chips hand it to the host some time later */
    *out_ns = (int64_t)((double)milliseconds * 1e6);
    return weir__acl_check(session, NULL, "aclrtEventElapsedTime", code);
}
