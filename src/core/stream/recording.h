/* Recordings and the waits on them, apart from the events that users hold. */
#ifndef WEIR_CORE_STREAM_RECORDING_H
#define WEIR_CORE_STREAM_RECORDING_H

#include "core/timeline/observer.h"

typedef struct {
    weir__sync_point_t point;    /* holds its timeline */
    weir__native_event_t *event; /* held, if the recording keeps time, is shared or is captured */
    weir__vector_clock_t *clock; /* held, if an observer made one */
    uint64_t capture; /* the id of the capture that it was made in, or 0; if there is one, the point is never reached */
} weir__recording_t;

/* CAPTURING for a captured one, which has no outcome. */
weir_status_t weir__recording_check(const weir__recording_t *recording);

/* Receives a new recording, and owns it from then on. It runs before the recording can complete, and returns the field
 * that should be cleared when it succeeds, or NULL. */
typedef _Atomic(const void *) *(*weir__recorded_fn)(weir__recording_t recording, void *arg);

/* Records the work now on the stream, with WEIR_EVENT_ flags. `fn` runs on success, and on a fault with a recording
 * that has failed. */
weir_status_t weir__record(weir__stream_t *stream, uint32_t flags, weir__recorded_fn fn, void *arg);

void weir__recording_retain(weir__recording_t recording);
void weir__recording_release(weir__recording_t recording);

/* The device's time between two timed recordings that are done. */
weir_status_t weir__recordings_elapsed(weir__recording_t start, weir__recording_t end, int64_t *out_ns);

/* Holds the stream's later work until a recording is done. */
weir_status_t weir__wait_for_recording(weir__stream_t *stream, weir__recording_t source);

/* The same for a vendor's event. */
weir_status_t weir__wait_for_native(weir__stream_t *stream, void *native);

#endif
