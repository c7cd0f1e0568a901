/* Most failures come with a callback. A few, above all a stream's wait that times out, only make the device's status
 * abnormal. That lasts until a device abort, so from the first failure on, time is the one sign of such a wait. */
#include "backends/acl/trust.h"

#include "backends/acl/errors.h"
#include "backends/acl/failures.h"
#include "base/error.h"

/* The driver counts a wait's limit in seconds. */
#define SHORTEST_WAIT_LIMIT WEIR_MS(1000)

/* In place of a count: the status is abnormal, and not for this stream's sake. */
#define ACQUITTED UINT64_MAX

/* A synchronize spins, may outlast its work, and on the 310B holds up submitters. Each expiry logs an error. */
enum { FIRST_PATIENCE = 10, MOST_PATIENCE = 10000 };

/* What a stream that is known to be good would have in `failures_seen`. */
static uint64_t read_status(const weir__acl_stream_t *stream) {
    const weir__acl_api_t *api = weir__acl_api_of(stream);
    uint64_t failures = weir__acl_failure_count(stream->device);
    int state = WEIR__ACL_DEVICE_NORMAL;
    bool known = api->aclrtQueryDeviceStatus != NULL && api->aclrtQueryDeviceStatus(stream->device->index, &state) == 0;
    return known && state == WEIR__ACL_DEVICE_NORMAL ? failures : ACQUITTED;
}

void weir__acl_trust_init(weir__acl_stream_t *stream) {
    atomic_store(&stream->failures_seen, read_status(stream));
    atomic_store(&stream->good_since, uv_hrtime());
    stream->patience = FIRST_PATIENCE;
}

static bool may_have_timed_out(const weir__acl_stream_t *stream) {
    return uv_hrtime() >= atomic_load(&stream->good_since) + SHORTEST_WAIT_LIMIT;
}

typedef enum { NORMAL, EXPLAINED, UNEXPLAINED } status_t;

/* Without a monitor, an ordinary failure may have no callback for as long as nobody waits for it. */
static status_t status_for(weir__acl_stream_t *stream) {
    uint64_t seen = read_status(stream);
    if (seen != ACQUITTED) {
        atomic_store_explicit(&stream->failures_seen, seen, memory_order_relaxed);
        return NORMAL;
    }
    bool is_news = atomic_load(&stream->failures_seen) == weir__acl_failure_count(stream->device);
    return is_news && (!stream->device->session->lacks_monitor || may_have_timed_out(stream)) ? UNEXPLAINED : EXPLAINED;
}

static bool has_doubts(const weir__acl_stream_t *stream) {
    return atomic_load(&stream->doubts) != atomic_load(&stream->doubts_cleared);
}

/* The status is read first, since a failure is counted only after its streams have been told. */
bool weir__acl_is_in_doubt(weir__acl_stream_t *stream) {
    if (stream->stops) return false;
    if (!weir__acl_hears_in_time(stream->device->session)) return true;
    status_t status = status_for(stream);
    return status == UNEXPLAINED || (status == EXPLAINED && may_have_timed_out(stream)) || has_doubts(stream);
}

bool weir__acl_is_suspect(weir__acl_stream_t *stream) {
    return !stream->stops && (status_for(stream) == UNEXPLAINED || has_doubts(stream));
}

bool weir__acl_judge(weir__acl_stream_t *stream) {
    if (stream->stops || atomic_load(&stream->failed_at) != 0) return true;
    if (status_for(stream) != UNEXPLAINED) {
        atomic_store_explicit(&stream->suspect_since, 0, memory_order_relaxed);
        if (has_doubts(stream))
            weir__acl_condemn(stream, "a task failed that may be part of a graph on this stream", 0);
        return true;
    }
    uint64_t now = uv_hrtime();
    uint64_t since = 0;
    if (atomic_compare_exchange_strong(&stream->suspect_since, &since, now) || now < since + WEIR__ACL_GRACE)
        return false;
    weir__acl_condemn(stream, "a task failed, perhaps a wait that timed out, and ACL does not say on which stream", 0);
    return true;
}

static void raise_to(_Atomic uint64_t *place, uint64_t value) {
    for (uint64_t now = atomic_load(place); now < value && !atomic_compare_exchange_weak(place, &now, value);) {
    }
}

void weir__acl_note_fired(const weir__acl_event_t *event) {
    raise_to(&event->stream->fired, event->number);
    raise_to(&event->stream->good_since, event->time);
}

void weir__acl_note_drained(weir__acl_stream_t *stream, uint64_t records) {
    raise_to(&stream->fired, records);
}

/* ---- Faults ---- */

/* The driver will not repeat the error, so one that may be a task's counts as that. */
static weir_status_t fail_task(weir__acl_stream_t *stream, weir__acl_error_t error) {
    if (weir__acl_is_notice(error.code)) {
        error.status = WEIR_OK;
    } else if (!weir__is_fault(error.status) && error.status != WEIR_ERROR_INVALID_ARGUMENT &&
               error.status != WEIR_ERROR_CAPTURING) {
        error.status = WEIR_ERROR_STREAM_FAULT;
    }
    weir__acl_keep_fault(stream, &error);
    return weir__acl_report(stream->device->session, &error);
}

WEIR__COLD static weir_status_t report_failure(weir__acl_stream_t *stream) {
    weir__acl_error_t error = {.status = WEIR_ERROR_STREAM_FAULT};
    if (stream->failure_code != 0) {
        error = weir__acl_describe_report(stream->device, stream->failure, stream->failure_code);
    } else {
        weir__text_copy(error.text, sizeof error.text, stream->failure);
    }
    if (!weir__is_fault(error.status)) error.status = WEIR_ERROR_STREAM_FAULT;
    return fail_task(stream, error);
}

static weir_status_t check_aborts_and_fault(const weir__acl_stream_t *stream) {
    if (stream->device_aborts.changes != weir__acl_device_aborts(stream->device->index).changes)
        return WEIR__FAIL(WEIR_ERROR_ABORTED, "a device abort dropped the stream's work");
    if (atomic_load(&stream->faulted)) return weir__acl_report(stream->device->session, &stream->fault);
    return atomic_load(&stream->aborted) ? WEIR__FAIL(WEIR_ERROR_ABORTED, "an abort dropped the stream's work")
                                         : WEIR_OK;
}

weir_status_t weir__acl_recall(weir__acl_stream_t *stream, bool at_once) {
    weir_status_t status = check_aborts_and_fault(stream);
    uint64_t failed_at = atomic_load(&stream->failed_at);
    if (status != WEIR_OK || failed_at == 0) return status;
    return at_once || uv_hrtime() >= failed_at + WEIR__ACL_GRACE ? report_failure(stream) : WEIR_OK;
}

weir_status_t weir__acl_recall_locally(weir__acl_stream_t *stream) {
    if (atomic_load(&stream->failed_at) == 0) return check_aborts_and_fault(stream);
    int code = stream->failure_code;
    return stream->device->session->host->fail(WEIR_ERROR_STREAM_FAULT, code, "%s%s%s", stream->failure,
                                               code != 0 ? ": " : "", code != 0 ? weir__acl_meaning(code) : "");
}

/* ---- Synchronizing ---- */

static int32_t begin_turn(weir__acl_stream_t *stream) {
    weir__lock(&stream->lock);
    while (stream->synchronizing) weir__condlock_wait(&stream->lock, WEIR_FOREVER);
    stream->synchronizing = true;
    int32_t patience = stream->patience;
    weir__unlock(&stream->lock);
    return patience;
}

static void end_turn(weir__acl_stream_t *stream, int32_t next_patience) {
    weir__lock(&stream->lock);
    stream->synchronizing = false;
    stream->patience = next_patience;
    weir__broadcast(&stream->lock);
    weir__unlock(&stream->lock);
}

static weir_status_t synchronize(weir__acl_stream_t *stream, int32_t patience) {
    weir__acl_session_t *session = stream->device->session;
    int code = session->api.aclrtSynchronizeStreamWithTimeout(stream->native, patience);
    if (code == 0) return WEIR_OK;
    if (weir__acl_has_expired(session, code)) return WEIR_ERROR_TIMEOUT;
    weir_status_t status = fail_task(stream, weir__acl_describe(session, "aclrtSynchronizeStream", code));
    if (status == WEIR_ERROR_STREAM_FAULT) weir__acl_count_failure(stream->device);
    return status;
}

weir_status_t weir__acl_confirm(weir__acl_stream_t *stream) {
    int32_t patience = begin_turn(stream);
    uint64_t began = uv_hrtime();
    uint64_t seen = read_status(stream);
    uint64_t doubts = atomic_load(&stream->doubts);
    weir_status_t status = synchronize(stream, patience);
    if (status == WEIR_OK) {
        atomic_store(&stream->failures_seen, seen);
        atomic_store(&stream->doubts_cleared, doubts);
        raise_to(&stream->good_since, began);
    }
    end_turn(stream,
             status == WEIR_ERROR_TIMEOUT ? (int32_t)weir__min(2 * (uint64_t)patience, MOST_PATIENCE) : FIRST_PATIENCE);
    return status == WEIR_OK ? weir__acl_recall(stream, true) : status;
}
