#include "core/api/event.h"

#include "base/arguments.h"
#include "core/api/lease.h"
#include "core/wait/wait.h"

typedef struct {
    weir__handle_t handle;
    weir__device_t *device;
    uint32_t flags;
    /* NULL while the recording is known to be OK; may be looked up. Set under the lock, and cleared by the marker that
     * it points to, which releases the work's writes to a query. */
    _Atomic(const void *) unfinished;
    bool has_lock;   /* the slot keeps it from one event to the next */
    uv_mutex_t lock; /* guards the recording */
    weir__recording_t recording;
} event_t;

WEIR__HOT static void finalize(void *object) {
    event_t *event = object;
    weir__recording_release(event->recording);
    event->recording = (weir__recording_t){0};
    weir__handle_finalize(event);
}

static weir__table_t events = WEIR__TABLE(WEIR__HANDLE_EVENT, "event", event_t, finalize);

#define RETAIN_EVENT(name, value) WEIR__RETAIN(event_t, name, events, value)

/* Takes over the reference to the device. */
static weir_status_t create(weir__device_handle_t *retained, uint32_t flags, weir_event_t *out) {
    event_t *event = weir__handle_take_under(&events, retained);
    if (event == NULL) {
        weir__handle_release(retained);
        return WEIR_ERROR_OUT_OF_MEMORY;
    }
    weir_status_t status = event->has_lock ? WEIR_OK : weir__mutex_init(&event->lock);
    if (status != WEIR_OK) {
        weir__handle_discard(&event->handle);
        return status;
    }
    event->has_lock = true;
    event->device = retained->device;
    event->flags = flags;
    atomic_store_explicit(&event->unfinished, NULL, memory_order_release);
    return weir__handle_publish(&event->handle, &out->id);
}

WEIR__HOT weir_status_t weir_event_create(weir_device_t device, uint32_t flags, weir_event_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    weir_status_t status = weir__flags_check(flags, WEIR_EVENT_TIMING | WEIR_EVENT_NATIVE);
    if (status != WEIR_OK) return WEIR__FINISH_DEVICE(retained, status);
    return WEIR__FINISH(create(retained, flags, out));
}

WEIR__HOT weir_status_t weir_event_destroy(weir_event_t event) {
    if (weir__handle_invalidate_with(weir__handle_slot(&events, event.id), event.id, finalize)) return WEIR_OK;
    return WEIR__FINISH(weir__handle_refuse(&events, event.id));
}

static _Atomic(const void *) *adopt(weir__recording_t recording, void *arg) {
    event_t *event = arg;
    weir__mutex_lock(&event->lock);
    weir__recording_t before = event->recording;
    event->recording = recording;
    /* A failed recording has no marker, so any other address will do. */
    const void *unfinished = recording.point.marker != NULL ? (const void *)recording.point.marker : event;
    atomic_store_explicit(&event->unfinished, unfinished, memory_order_release);
    weir__mutex_unlock(&event->lock);
    weir__recording_release(before);
    /* A query of a recording with a clock must reach the observers, so it may never take the short way. */
    return recording.clock == NULL ? &event->unfinished : NULL;
}

static weir__recording_t recording_of(event_t *event) {
    weir__mutex_lock(&event->lock);
    weir__recording_t recording = event->recording;
    weir__recording_retain(recording);
    weir__mutex_unlock(&event->lock);
    return recording;
}

weir_status_t weir__event_recording(weir_event_t event, const weir__runtime_t *runtime, weir__recording_t *out) {
    event_t *retained = weir__handle_retain(&events, event.id);
    if (retained == NULL) return weir__handle_refuse(&events, event.id);
    weir_status_t status = weir__check_same_runtime(retained->handle.runtime, runtime, "event");
    if (status == WEIR_OK) *out = recording_of(retained);
    weir__handle_release(retained);
    return status;
}

/* Until its timeline is retired, the work behind a failed event may still run. */
static void forget_failure(void *object, void *device) {
    event_t *event = object;
    weir__mutex_lock(&event->lock);
    weir__recording_t recording = event->recording;
    bool forgets = event->device == device && recording.capture == 0 &&
                   weir__is_fault(weir__outcome(recording.point)) && weir__is_retired(recording.point.timeline);
    if (forgets) {
        event->recording = (weir__recording_t){0};
        atomic_store_explicit(&event->unfinished, NULL, memory_order_release);
    }
    weir__mutex_unlock(&event->lock);
    if (forgets) weir__recording_release(recording);
}

void weir__events_forget_failures(weir__device_t *device) {
    weir__table_visit(&events, weir__runtime_of(device), forget_failure, device);
}

static weir_status_t record(weir_event_t event, weir__stream_t *stream) {
    event_t *retained = weir__handle_retain(&events, event.id);
    if (retained == NULL) return weir__handle_refuse(&events, event.id);
    weir_status_t status =
        weir__check_same_runtime(retained->handle.runtime, weir__runtime_of(stream->device), "event");
    if (status == WEIR_OK && retained->device != stream->device) {
        status = WEIR__INVALID("the event belongs to device %d, and is recorded only on its streams",
                               retained->device->index);
    }
    if (status == WEIR_OK) {
        uint32_t flags = retained->flags;
        if (flags != 0 && !weir__can(stream->device, WEIR_CAP_TIMING)) flags &= WEIR_EVENT_NATIVE;
        status = weir__record(stream, flags, adopt, retained);
    }
    weir__handle_release(retained);
    return status;
}

WEIR__HOT weir_status_t weir_event_record(weir_event_t event, weir_stream_t stream) {
    WEIR__RETAIN_STREAM(lease, stream);
    return WEIR__FINISH_STREAM(lease, record(event, lease->stream));
}

static bool is_known_complete(weir_event_t event) {
    const event_t *found = weir__handle_lookup(&events, event.id);
    return found != NULL && atomic_load(&found->unfinished) == NULL &&
           weir__slot_is_live(&found->handle.slot, event.id);
}

static weir_status_t annotate(weir__sync_point_t point, weir_status_t status) {
    return point.timeline != NULL ? weir__annotate_stream(point.timeline->stream, status) : status;
}

static weir_status_t answer(weir__recording_t recording, weir_status_t status) {
    return weir__host_sync_end(weir__host_sync_with(recording.point, recording.clock), NULL, status);
}

weir_status_t weir_event_query(weir_event_t event) {
    if (is_known_complete(event)) return WEIR_OK;
    RETAIN_EVENT(retained, event);
    weir__recording_t recording = recording_of(retained);
    weir_status_t status = weir__recording_check(&recording);
    if (status == WEIR_OK) status = weir__poll(recording.point, WEIR__THOROUGH);
    status = answer(recording, annotate(recording.point, status));
    weir__recording_release(recording);
    weir__handle_release(retained);
    return WEIR__FINISH(status);
}

weir_status_t weir_event_synchronize(weir_event_t event, uint64_t timeout) {
    if (is_known_complete(event)) return WEIR_OK;
    RETAIN_EVENT(retained, event);
    weir__recording_t recording = recording_of(retained);
    weir__host_sync_t sync = weir__host_sync_with(recording.point, recording.clock);
    weir_status_t status = weir__recording_check(&recording);
    uint64_t deadline = weir__deadline(timeout);
    uint64_t outer = weir__timed_begin(deadline);
    if (status == WEIR_OK) status = weir__wait(recording.point, WEIR__UNTIL_OUTCOME, deadline);
    weir__timed_end(outer);
    status = weir__host_sync_end(sync, "event synchronize", annotate(recording.point, status));
    weir__recording_release(recording);
    weir__handle_release(retained);
    return WEIR__FINISH(status);
}

static weir_status_t measure(const weir__recording_t recordings[2], int64_t *out_ns) {
    if (recordings[0].point.timeline == NULL) return WEIR__INVALID("the start event has not been recorded");
    if (recordings[1].point.timeline == NULL) return WEIR__INVALID("the end event has not been recorded");
    weir_status_t start = weir__recording_check(&recordings[recordings[0].capture == 0]);
    if (start == WEIR_OK) start = weir__poll(recordings[0].point, WEIR__THOROUGH);
    if (weir__is_error(start)) return start;
    weir_status_t end = weir__poll(recordings[1].point, WEIR__THOROUGH);
    if (end != WEIR_OK) return end;
    return start == WEIR_OK ? weir__recordings_elapsed(recordings[0], recordings[1], out_ns) : start;
}

static weir_status_t elapsed(event_t *start, event_t *end, int64_t *out_ns) {
    if (start->device != end->device) return WEIR__INVALID("the events belong to different devices");
    if (!weir__can(start->device, WEIR_CAP_TIMING)) {
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "the device's events keep no time");
    }
    if ((start->flags & end->flags & WEIR_EVENT_TIMING) == 0)
        return WEIR__INVALID("create both events with WEIR_EVENT_TIMING");
    weir__recording_t recordings[2] = {recording_of(start), recording_of(end)};
    weir_status_t status = measure(recordings, out_ns);
    for (int i = 0; i < 2; i++) {
        (void)answer(recordings[i], status);
        weir__recording_release(recordings[i]);
    }
    return status;
}

weir_status_t weir_event_elapsed(weir_event_t start, weir_event_t end, int64_t *out_ns) {
    WEIR__REQUIRE(out_ns);
    RETAIN_EVENT(first, start);
    event_t *second = weir__handle_retain(&events, end.id);
    weir_status_t status = second != NULL ? elapsed(first, second, out_ns) : weir__handle_refuse(&events, end.id);
    status = weir__annotate_device(first->device, status);
    if (second != NULL) weir__handle_release(second);
    weir__handle_release(first);
    return WEIR__FINISH(status);
}

WEIR__HOT weir_status_t weir_stream_wait_event(weir_stream_t stream, weir_event_t event) {
    WEIR__RETAIN_STREAM(lease, stream);
    weir__recording_t recording = {0};
    weir_status_t status = weir__event_recording(event, lease->handle.runtime, &recording);
    if (status == WEIR_OK) status = weir__wait_for_recording(lease->stream, recording);
    weir__recording_release(recording);
    return WEIR__FINISH_STREAM(lease, status);
}

static _Atomic(const void *) *keep(weir__recording_t recording, void *arg) {
    *(weir__recording_t *)arg = recording;
    return NULL;
}

static weir_status_t wait_for_stream(weir__stream_t *stream, weir__stream_t *other) {
    weir_status_t status =
        weir__check_same_runtime(weir__runtime_of(other->device), weir__runtime_of(stream->device), "other stream");
    if (status != WEIR_OK) return status;
    weir__recording_t recording = {0};
    if (other != stream) status = weir__record(other, 0, keep, &recording);
    if (status == WEIR_OK || weir__is_fault(status)) status = weir__wait_for_recording(stream, recording);
    weir__recording_release(recording);
    return status;
}

weir_status_t weir_stream_wait_stream(weir_stream_t stream, weir_stream_t other) {
    WEIR__RETAIN_STREAM(lease, stream);
    weir__lease_t *source = weir__handle_retain(&weir__leases, other.id);
    if (source == NULL) return WEIR__FINISH_STREAM(lease, weir__handle_refuse(&weir__leases, other.id));
    weir_status_t status = wait_for_stream(lease->stream, source->stream);
    weir__handle_release(source);
    return WEIR__FINISH_STREAM(lease, status);
}

/* ---- Native events ---- */

static weir_status_t find_native(const event_t *event, weir__recording_t recording, void **out) {
    weir__driver_t *driver = event->device->driver;
    if (driver->backend.event_native == NULL)
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "this backend has no native events");
    if ((event->flags & WEIR_EVENT_NATIVE) == 0) return WEIR__INVALID("create the event with WEIR_EVENT_NATIVE");
    if (recording.point.timeline == NULL) return WEIR__INVALID("the event has not been recorded");
    if (recording.capture == 0 && weir__is_fault(weir__outcome(recording.point)))
        return weir__poll(recording.point, 0); /* for its message */
    return weir__native_event_export(recording.event, driver, out);
}

weir_status_t weir_event_native(weir_event_t event, void **out) {
    WEIR__REQUIRE(out);
    RETAIN_EVENT(retained, event);
    weir__recording_t recording = recording_of(retained);
    weir_status_t status = annotate(recording.point, find_native(retained, recording, out));
    weir__recording_release(recording);
    weir__handle_release(retained);
    return WEIR__FINISH(status);
}

weir_status_t weir_stream_wait_native(weir_stream_t stream, void *native_event) {
    WEIR__REQUIRE(native_event);
    WEIR__RETAIN_STREAM(lease, stream);
    return WEIR__FINISH_STREAM(lease, weir__wait_for_native(lease->stream, native_event));
}
