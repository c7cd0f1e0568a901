/* The plain event is a probe behind the stream's work. It takes no hardware event, and no capture takes it. */
#include "backends/acl/collect.h"

#include "backends/acl/errors.h"

#define INTERVAL WEIR_MS(5)
#define LEAVING_TIME WEIR_MS(100)

/* Each expiry of a timed wait logs an error, so their interval starts at this, and doubles. */
#define EXPIRY_INTERVAL WEIR_MS(250)
enum { MOST_DOUBLINGS = 10 };

static bool is_capturing(const weir__acl_stream_t *stream) {
    const weir__acl_api_t *api = weir__acl_api_of(stream);
    int state = WEIR__ACL_NOT_CAPTURING;
    return stream->native != NULL && stream->device->session->can_capture &&
           api->aclmdlRICaptureGetInfo(stream->native, &state, &(void *){NULL}) == 0 &&
           state != WEIR__ACL_NOT_CAPTURING;
}

static bool ask(weir__acl_stream_t *stream) {
    int state = WEIR__ACL_RECORD_RETIRED;
    if (weir__acl_api_of(stream)->aclrtQueryEvent(stream->probe, &state) != 0) return false;
    stream->probing = state != WEIR__ACL_RECORD_RETIRED;
    return true;
}

static bool record(weir__acl_stream_t *stream) {
    const weir__acl_api_t *api = weir__acl_api_of(stream);
    void *probe = stream->probe;
    if (is_capturing(stream) || (probe == NULL && api->aclrtCreateEventWithFlag(&probe, WEIR__ACL_EVENT_PROGRESS) != 0))
        return false;
    stream->probe = probe;
    return stream->probing = api->aclrtRecordEvent(probe, stream->native) == 0;
}

/* Gives whether it has collected. `*out_passed` says that an earlier record has been reached. */
static bool probe(weir__acl_stream_t *stream, bool *out_passed) {
    if (stream->probing) {
        if (!ask(stream)) return false;
        if (stream->probing) return true;
        *out_passed = true;
    }
    return record(stream) && ask(stream);
}

static bool can_probe(const weir__acl_stream_t *stream) {
    return weir__acl_api_of(stream)->aclrtQueryEvent != NULL && !atomic_load(&stream->released);
}

static void wait_briefly(weir__acl_stream_t *stream, const weir__acl_event_t *event) {
    const weir__acl_session_t *session = stream->device->session;
    if (event == NULL || session->api.aclrtSynchronizeEventWithTimeout == NULL) return;
    stream->expiries += weir__acl_has_expired(session, session->api.aclrtSynchronizeEventWithTimeout(event->native, 1));
}

bool weir__acl_collect_now_and_then(weir__acl_stream_t *stream, const weir__acl_event_t *event) {
    if (atomic_exchange(&stream->collecting, true)) return false;
    bool probes = can_probe(stream);
    bool passed = false;
    uint64_t now = uv_hrtime();
    if (!probes && stream->collected_at == 0) stream->collected_at = now;
    if (now - stream->collected_at >=
        (probes ? INTERVAL : EXPIRY_INTERVAL << weir__min(stream->expiries, MOST_DOUBLINGS))) {
        stream->collected_at = now;
        if (probes) (void)probe(stream, &passed);
        if (!probes) wait_briefly(stream, event);
    }
    atomic_store(&stream->collecting, false);
    return passed;
}

/* The wait for a timing event that has fired collects too, and does not block. */
bool weir__acl_collect(weir__acl_stream_t *stream, const weir__acl_event_t *event) {
    if (atomic_exchange(&stream->collecting, true)) return false;
    bool collected = (can_probe(stream) && probe(stream, &(bool){false})) ||
                     (event != NULL && weir__acl_api_of(stream)->aclrtSynchronizeEvent(event->native) == 0);
    atomic_store(&stream->collecting, false);
    return collected;
}

void weir__acl_collect_leave(weir__acl_stream_t *stream) {
    atomic_store(&stream->released, true);
    for (uint64_t start = uv_hrtime(); atomic_load(&stream->collecting) && weir__pause(start, start + LEAVING_TIME);) {
    }
}

/* The driver keeps an event until its last record has ended. */
weir_status_t weir__acl_collect_end(weir__acl_stream_t *stream) {
    weir_status_t status =
        stream->probe != NULL ? WEIR__ACL(stream->device->session, aclrtDestroyEvent, stream->probe) : WEIR_OK;
    if (status == WEIR_OK) stream->probe = NULL;
    if (status == WEIR_OK) stream->probing = false;
    return status;
}
