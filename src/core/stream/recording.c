#include "core/stream/recording.h"

#include <inttypes.h>

#include "base/interrupt.h"
#include "core/stream/private.h"
#include "core/wait/wait.h"

void weir__recording_retain(weir__recording_t recording) {
    (void)weir__timeline_retain(recording.point.timeline);
    (void)weir__native_event_retain(recording.event);
    (void)weir__vector_clock_retain(recording.clock);
}

void weir__recording_release(weir__recording_t recording) {
    weir__vector_clock_release(recording.clock);
    weir__native_event_release(recording.event);
    weir__timeline_release(recording.point.timeline);
}

weir_status_t weir__recording_check(const weir__recording_t *recording) {
    if (recording->capture == 0) return WEIR_OK;
    return WEIR__FAIL(WEIR_ERROR_CAPTURING, "the event was recorded in a graph capture, where it only orders streams; "
                                            "record it again after the graph's launch");
}

typedef struct {
    bool timing;
    bool keeps_event;
    bool at_limit;
    weir__native_event_t *event; /* from another stream, or NULL */
    weir__vector_clock_t *clock;
    weir__recorded_fn fn;
    void *arg;
} record_t;

static weir_status_t enqueue_record(weir__operation_t *operation, void *arg) {
    record_t *record = arg;
    if (operation->event == NULL) {
        operation->event = record->event;
        record->event = NULL;
    }
    weir_status_t status = weir__operation_record(operation, record->timing, &record->at_limit);
    if (status != WEIR_OK) return status;
    weir__timeline_t *timeline = operation->timeline;
    weir__recording_t recording = {
        {timeline, operation->value, operation}, record->keeps_event ? operation->event : NULL, record->clock, 0};
    if (operation->capture != 0)
        recording = (weir__recording_t){{timeline, WEIR__LAST_VALUE, NULL}, operation->event, NULL, operation->capture};
    weir__recording_retain(recording);
    if (operation->capture == 0)
        WEIR__EMIT(timeline->driver, WEIR__TRACE_RECORDED, .stream = timeline->stream, .point = recording.point);
    operation->unfinished = record->fn(recording, record->arg);
    return WEIR_OK;
}

static weir_status_t try_record(weir__stream_t *stream, record_t *record) {
    record->at_limit = false;
    unsigned flags = WEIR__ORDERED | WEIR__REPLAYABLE | (record->timing ? WEIR__TIMING_EVENT : WEIR__EVENT);
    weir_status_t status = weir__enqueue(stream, flags, enqueue_record, record);
    weir__native_event_release(record->event);
    record->event = NULL;
    return status;
}

/* Takes other streams' events, and then looks for more that are done. For a moment it goes on trying, since a waiter's
 * answer may be on its way, or another thread may be asking about an event just now. */
WEIR__COLD static weir_status_t reclaim_events_and_record(weir__stream_t *stream, record_t *record) {
    weir__device_t *device = stream->device;
    for (uint64_t start = uv_hrtime(), round = 0;; round++) {
        WEIR__EACH_DEVICE (other, device->driver) {
            if (round > 0)
                weir__device_refresh(
                    other, WEIR__BYSTANDER | WEIR__CONFIRM); /* waits on this device's events may sit on any device */
        }
        WEIR__EACH_STREAM (other, device) {
            if ((record->event = weir__stream_take_event(other, record->timing)) != NULL) break;
        }
        weir_status_t status = try_record(stream, record);
        if (!record->at_limit) return status;
        if (round > 0 && !weir__pause(start, start + WEIR__LONGEST_LAG)) break;
    }
    weir__error_append("; all %" PRIu64
                       " of Weir's are in use: wait for earlier recordings, recover faulted streams or "
                       "destroy timing and native events",
                       atomic_load(&device->native_events));
    return WEIR_ERROR_EXHAUSTED;
}

weir_status_t weir__record(weir__stream_t *stream, uint32_t flags, weir__recorded_fn fn, void *arg) {
    record_t record = {.timing = (flags & WEIR_EVENT_TIMING) != 0, .keeps_event = flags != 0, .fn = fn, .arg = arg};
    weir__vector_clock_cover(&record.clock, stream);
    weir_status_t status = WEIR_OK;
    weir__sync_point_t failed = {0};
    do {
        status = try_record(stream, &record);
        if (record.at_limit) status = reclaim_events_and_record(stream, &record);
        if (weir__is_fault(status)) failed = weir__stream_failed_point(stream);
    } while (weir__is_fault(status) && failed.timeline == NULL); /* it has been recovered since */
    weir__vector_clock_release(record.clock);
    if (failed.timeline == NULL) return status;
    status = weir__timeline_report(failed.timeline);
    (void)fn((weir__recording_t){.point = failed}, arg);
    return status;
}

weir_status_t weir__recordings_elapsed(weir__recording_t start, weir__recording_t end, int64_t *out_ns) {
    weir__device_t *device = start.point.timeline->stream->device;
    int64_t elapsed = 0;
    weir_status_t status = weir__driver_enter(device->driver);
    if (status != WEIR_OK) return status;
    status = WEIR__CALL(device, NULL, event_elapsed, start.event->handle, end.event->handle, &elapsed);
    if (status == WEIR_OK) *out_ns = elapsed;
    return weir__driver_leave(device->driver, status);
}

/* A wait for a recording whose outcome is known, or that is the stream's own, needs no driver call. */
static weir_status_t enqueue_wait(weir__operation_t *operation, void *arg) {
    const weir__recording_t *wait = arg;
    if (operation->capture != 0)
        return weir__refuse_for_capture("it can wait only for that capture's events, or for work that is done");
    operation->clock = weir__vector_clock_retain(wait->clock);
    weir__wait_depend(operation, wait->point);
    weir_status_t status =
        operation->event != NULL ? WEIR__ENQUEUE(operation, stream_wait_event, operation->event->handle) : WEIR_OK;
    if (status != WEIR_OK) weir__wait_cancel(operation);
    return status;
}

/* Gives OK once the source has an outcome, whichever it is. */
WEIR__OUTLINED static weir_status_t wait_on_the_host(weir__stream_t *stream, weir__sync_point_t source) {
    weir_status_t status = WEIR_ERROR_TIMEOUT;
    uint64_t deadline = weir__limit(stream->device->driver);
    while (status == WEIR_ERROR_TIMEOUT && (status = weir__enqueue_nothing(stream)) == WEIR_OK) {
        weir__target_t targets[2] = {{source, .until = WEIR__UNTIL_OUTCOME},
                                     {{weir__timeline_of(stream), WEIR__LAST_VALUE, NULL}, .until = WEIR__UNTIL_FAULT}};
        status = weir__wait_all(targets, 2, deadline, &(weir__timeline_t *){NULL});
        weir__timeline_release(targets[1].point.timeline);
        if (status != WEIR_ERROR_TIMEOUT || !weir__is_out_of_time(deadline)) continue;
        (void)weir__fail_unqueued("the driver cannot queue a wait for this stream, and its work has not ended");
        return weir__annotate_stream(source.timeline->stream, status);
    }
    return weir__is_fault(weir__outcome(source)) ? WEIR_OK : status;
}

/* `wait` has the source, and the stream's clock from before. */
static weir_status_t wait_for(weir__stream_t *stream, weir__recording_t wait) {
    const weir__device_t *device = stream->device;
    weir__timeline_t *source = wait.point.timeline;
    if (source != NULL && source->stream->device != device && !weir__can(device, WEIR_CAP_CROSS_DEVICE_WAIT)) {
        weir_status_t status = wait_on_the_host(stream, wait.point);
        if (status != WEIR_OK) return status;
    }
    if (weir__outcome(wait.point) == WEIR_OK) return weir__enqueue_nothing(stream);
    if (weir__can(device, WEIR_CAP_ABORT) && weir__mark_before_wait(stream) != WEIR_OK) return WEIR_ERROR_TIMEOUT;
    weir_status_t status = weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE, enqueue_wait, &wait);
    if (status == WEIR_ERROR_UNSUPPORTED && (status = wait_on_the_host(stream, wait.point)) == WEIR_OK)
        status = weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE, enqueue_wait, &wait);
    if (status != WEIR_ERROR_CAPTURING) return status;
    weir__error_t refusal = *weir__error();
    if (weir__poll(wait.point, WEIR__THOROUGH) == WEIR_OK) return WEIR_OK;
    *weir__error() = refusal;
    return status;
}

/* Each of these mistakes would invalidate the capture if the driver saw it. */
static weir_status_t check_join(const weir__operation_t *operation, const weir__recording_t *source) {
    weir__timeline_t *origin = source->point.timeline;
    uint64_t capture = operation->capture;
    weir_status_t status = WEIR_OK;
    if (origin->stream->device != operation->timeline->stream->device || !weir__can_capture_on(operation->timeline))
        return WEIR__FAIL(WEIR_ERROR_CAPTURING, "the event is in a graph capture, which the vendor's default stream "
                                                "and other devices' streams cannot join");
    if (capture == 0) {
        weir__timeline_lock(origin);
        status = weir__capture_ask_locked(origin, 0, &capture);
        weir__timeline_unlock(origin);
    }
    /* A driver may give a later capture the id of one that has ended. */
    if (status != WEIR_OK || (capture == source->capture && !atomic_load(&source->event->capture_ended))) return status;
    return WEIR__FAIL(WEIR_ERROR_CAPTURING, "the event was recorded in %s; record it again",
                      operation->capture != 0 ? "another graph capture than this stream's"
                                              : "a graph capture that has ended");
}

static weir_status_t enqueue_join(weir__operation_t *operation, void *arg) {
    const weir__recording_t *source = arg;
    weir_status_t status = check_join(operation, source);
    if (status == WEIR_OK) status = WEIR__ENQUEUE(operation, stream_wait_event, source->event->handle);
    if (status == WEIR_OK) weir__operation_capture(operation, source->capture);
    return status;
}

weir_status_t weir__wait_for_recording(weir__stream_t *stream, weir__recording_t source) {
    weir__driver_t *driver = stream->device->driver;
    if (source.capture != 0)
        return weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE | WEIR__MAY_CAPTURE, enqueue_join, &source);
    weir__recording_t wait = {.point = source.point};
    uint64_t capture = 0;
    if (!weir__is_observed(driver) || source.point.timeline == NULL ||
        (weir__capture_of(stream, &capture) == WEIR_OK && capture != 0))
        return wait_for(stream, wait);
    uint64_t began = uv_hrtime();
    weir__vector_clock_cover(&wait.clock, stream);
    weir_status_t status = wait_for(stream, wait);
    weir__vector_clock_release(wait.clock);
    if (status == WEIR_OK)
        WEIR__EMIT(driver, WEIR__TRACE_WAITED, .stream = stream, .began = began, .point = source.point,
                   .clock = source.clock);
    return status;
}

/* Only the driver knows whether the event is in a capture, which the stream has then joined. */
static weir_status_t enqueue_native_wait(weir__operation_t *operation, void *native) {
    weir__operation_name(operation, "wait for a native event");
    weir_status_t status = WEIR__ENQUEUE(operation, stream_wait_native, native);
    if (status == WEIR_OK && weir__has_captures(operation->timeline->driver))
        (void)weir__operation_ask_capture(operation, false);
    return status;
}

weir_status_t weir__wait_for_native(weir__stream_t *stream, void *native) {
    if (stream->device->driver->backend.stream_wait_native == NULL)
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "this backend has no native events");
    return weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE | WEIR__MAY_CAPTURE, enqueue_native_wait, native);
}
