/* What the layers above may ask about a timeline's state. They read none of its fields but `stream`, `driver` and
 * `native`. Sync points given here do not retain it. */
#ifndef WEIR_CORE_TIMELINE_STATE_H
#define WEIR_CORE_TIMELINE_STATE_H

#include "core/timeline/timeline.h"

/* ---- Its life ---- */

static inline bool weir__has_native_locked(weir__timeline_t *timeline) {
    return timeline->made;
}

static inline bool weir__is_external_locked(weir__timeline_t *timeline) {
    return timeline->external;
}

static inline bool weir__is_closed_locked(weir__timeline_t *timeline) {
    return timeline->closed;
}

static inline bool weir__is_retired(weir__timeline_t *timeline) {
    return atomic_load(&timeline->retired);
}

/* Whether some caller has been told of its fault. */
static inline bool weir__is_reported_locked(weir__timeline_t *timeline) {
    return timeline->reported;
}

/* Whether that is so, and its holder has gone. */
bool weir__is_disowned(weir__timeline_t *timeline);

/* Fills in the fields and flags that come from the timeline. */
void weir__timeline_describe_locked(weir__timeline_t *timeline, weir_stream_info_t *out);

/* ---- Its submitters ---- */

static inline bool weir__has_submitters_locked(weir__timeline_t *timeline) {
    return timeline->submitters > 0;
}

/* Whether some thread has submit ownership. */
static inline bool weir__is_reserved_locked(weir__timeline_t *timeline) {
    return timeline->reserved != 0;
}

/* ---- Its progress ---- */

/* Whether the device has passed a sync point, whatever the outcome. */
static inline bool weir__is_executed(weir__sync_point_t point) {
    return atomic_load(&point.timeline->executed) >= point.value;
}

/* Behind what has succeeded so far; what the device has passed ahead of any fault; and all that is ahead of one. */
weir__sync_point_t weir__last_completed(weir__timeline_t *timeline);
weir__sync_point_t weir__last_executed(weir__timeline_t *timeline);
weir__sync_point_t weir__last_healthy(weir__timeline_t *timeline);

/* Behind the work that has been counted. */
weir__sync_point_t weir__last_work_locked(weir__timeline_t *timeline);

/* Behind all that a synchronize must ask the driver about. */
weir__sync_point_t weir__timeline_target_locked(weir__timeline_t *timeline);

/* Behind the work that a drain waits for: all that is ahead of any fault, and whose end can be seen. */
weir__sync_point_t weir__timeline_healthy_end_locked(weir__timeline_t *timeline);

/* Whether a marker has yet to complete; with `timed`, one of a trace's. */
bool weir__has_pending_marker_locked(weir__timeline_t *timeline, bool timed);

/* Whether the driver has said of the whole stream that it was empty, and Weir has counted no work since. */
bool weir__was_seen_empty_locked(weir__timeline_t *timeline);

/* Whether there is a way to ask about a sync point: by a marker, or by the stream. */
bool weir__can_ask_about_locked(weir__sync_point_t point);

/* Whether it has no marker, and can get none before a capture ends. */
bool weir__is_hidden_by_capture_locked(weir__sync_point_t point);

/* Behind what a released import had on it, its owner's work included; and whether that may still run. */
weir__sync_point_t weir__timeline_released_end_locked(weir__timeline_t *timeline);
bool weir__may_run_released_work_locked(weir__timeline_t *timeline);

/* Whether it may, and only another import of the stream can tell. */
bool weir__is_unseen_import_locked(weir__timeline_t *timeline);

/* ---- Its stop ---- */

/* What keeps the timeline from being at rest; the first that applies. */
typedef enum {
    WEIR__AT_REST,    /* the driver has said that all its work has ended */
    WEIR__ABORT_DUE,  /* it has failed, and has work that no abort has covered */
    WEIR__SUBMITTING, /* a thread may yet add work */
    WEIR__UNSEEN,     /* an import that may not be named, with no marker behind its work */
    WEIR__RUNNING
} weir__stopping_t;
weir__stopping_t weir__timeline_stopping_locked(weir__timeline_t *timeline);

/* Behind all that must end before it is at rest. */
weir__sync_point_t weir__timeline_stop_point_locked(weir__timeline_t *timeline);

/* What can show that end: NULL for the stream, or the last marker of an import that may not be named. False if nothing.
 */
bool weir__find_stop_witness_locked(weir__timeline_t *timeline, const weir__operation_t **out_marker);

/* Whether it has been aborted, and work of it that can be followed has not been seen to end. */
bool weir__is_stopping_locked(weir__timeline_t *timeline);

/* Whether it has failed, and Weir may have the driver drop its work unasked. */
bool weir__may_abort(weir__timeline_t *timeline);

/* Whether the native stream may have work for an abort to drop, and can be named. */
bool weir__has_work_to_abort_locked(weir__timeline_t *timeline);

/* Whether it may be running a graph that an abort would leave running, while the stream seemed to have ended. */
bool weir__may_run_a_graph_locked(weir__timeline_t *timeline);

/* Whether replacing it may have the backend destroy a stream, as it may for an import that has had host functions. */
bool weir__has_streams_to_destroy(weir__timeline_t *timeline);

/* Whether its owner's launch queue may hold work that comes before some value. */
static inline bool weir__needs_flush_locked(weir__timeline_t *timeline) {
    return timeline->stream->launch_queue != NULL && timeline->flushed < timeline->submitted;
}

#endif
