/* Puts operations on a stream, with the hidden markers that keep their progress visible. */
#ifndef WEIR_CORE_STREAM_SUBMIT_H
#define WEIR_CORE_STREAM_SUBMIT_H

#include "core/timeline/operation.h"

enum {
    WEIR__SHARED = 0,
    WEIR__ORDERED = 1 << 0,        /* take submit ownership, so that the operation's place is the driver's */
    WEIR__INLINE = 1 << 1,         /* one at a time among those that run their work on the caller's thread */
    WEIR__NO_WAIT = 1 << 2,        /* NOT_READY rather than wait for anything */
    WEIR__NO_WORK = 1 << 3,        /* only make sure of the native stream */
    WEIR__EVENT = 1 << 4,          /* give the operation a native event, if one is at rest */
    WEIR__TIMING_EVENT = 1 << 5,   /* likewise */
    WEIR__EARLY = 1 << 6,          /* do not wait for a recovery that is still draining */
    WEIR__FOR_A_WAIT = 1 << 7,     /* a marker that is no work, and that a drain admits too */
    WEIR__REPLAYABLE = 1 << 8,     /* a capture may take it, which the operation then says; all else is refused there */
    WEIR__MAY_CAPTURE = 1 << 9,    /* it may begin or join a capture */
    WEIR__DESPITE_FAULT = 1 << 10, /* a marker that can show only that work has ended */
    WEIR__HIDDEN = 1 << 11,        /* a marker of the core's own */
    WEIR__SUBMIT_FUNCTION = WEIR__SHARED | WEIR__REPLAYABLE | WEIR__MAY_CAPTURE
};

/* Fills in the operation and makes the driver call for it. */
typedef weir_status_t (*weir__enqueue_fn)(weir__operation_t *operation, void *arg);

/* Makes that call: the arguments are those after the stream. */
#define WEIR__ENQUEUE(operation, slot, ...)                                                                            \
    WEIR__CALL_QUEUED((operation)->timeline->stream->device, &(operation)->timeline->native, slot,                     \
                      &(operation)->timeline->native.backend, __VA_ARGS__)

typedef struct {
    unsigned flags;
    weir__enqueue_fn fn;
    void *arg;
    const weir_access_t *accesses; /* for the timeline to remember, or the graph that captures the operation */
    size_t access_count;
} weir__request_t;

/* Runs `fn` on a healthy stream, making its native stream if need be. Gives its fault otherwise. */
weir_status_t weir__enqueue_request(weir__stream_t *stream, const weir__request_t *request);

static inline weir_status_t weir__enqueue(weir__stream_t *stream, unsigned flags, weir__enqueue_fn fn, void *arg) {
    return weir__enqueue_request(stream, &(weir__request_t){flags, fn, arg, NULL, 0});
}

/* What a submission would meet, for a call that has nothing to enqueue. */
weir_status_t weir__enqueue_nothing(weir__stream_t *stream);

/* Waits for the stream's work, in a call that only enqueues. TIMEOUT at that call's limit. */
weir_status_t weir__stream_drain(weir__stream_t *stream);

/* Fills the gap where the driver cannot queue something: waits for the stream, then runs `fn` as its next work. */
weir_status_t weir__run_in_order(weir__stream_t *stream, weir__enqueue_fn fn, void *arg);

/* Runs the route by which one piece of work is enqueued, and tells any observers. `bytes` is a copy's size. */
typedef weir_status_t (*weir__route_fn)(weir__stream_t *stream, const void *arg);
weir_status_t weir__route_observed(weir__stream_t *stream, const weir_work_t *work, size_t bytes, weir__route_fn route,
                                   const void *arg);

static inline weir_status_t weir__route(weir__stream_t *stream, const weir_work_t *work, size_t bytes,
                                        weir__route_fn route, const void *arg) {
    return weir__is_observed(stream->device->driver) ? weir__route_observed(stream, work, bytes, route, arg)
                                                     : route(stream, arg);
}

/* As weir_stream_native; and the same without handing it out. */
weir_status_t weir__stream_native(weir__stream_t *stream, void **out);
weir_status_t weir__stream_make_native(weir__stream_t *stream);

/* Record a hidden marker if that is safe and possible without waiting. Nothing depends on one but promptness. */
void weir__mark(weir__stream_t *stream);
void weir__mark_if_wanted(weir__stream_t *stream);
weir_status_t weir__mark_for_wait(weir__stream_t *stream); /* NOT_READY while it is busy; CAPTURING in a capture */
weir_status_t weir__mark_for_stop(weir__stream_t *stream); /* likewise, on a stream that has failed */

/* Records a hidden marker if the end of the last operation, or only if that is work, would otherwise show only when the
 * whole stream drains. */
void weir__mark_end(weir__stream_t *stream, bool work_only);

/* If a wait fails, recovery must see the work ahead of it end before it aborts the stream. That includes what went
 * straight to the native stream. It fails only with an enqueue's TIMEOUT. */
weir_status_t weir__mark_before_wait(weir__stream_t *stream);

/* One that keeps time. The timeline and `*out_event` are retained; if the timeline is NULL, there is none. */
weir__sync_point_t weir__mark_timed(weir__stream_t *stream, weir__native_event_t **out_event);

/* Learns the stream's progress, and makes sure that the next look can learn more. */
void weir__retire_completed(weir__stream_t *stream);

/* A sync point behind the work now on the stream, with its timeline retained: for a caller that will wait for it until
 * the deadline, and for one that will hear of it later. */
weir__sync_point_t weir__stream_target(weir__stream_t *stream, uint64_t deadline);
weir__sync_point_t weir__stream_snapshot(weir__stream_t *stream);

/* If the stream or its device has a fault, a failed sync point with its timeline retained; else that is NULL. */
weir__sync_point_t weir__stream_failed_point(weir__stream_t *stream);

#endif
