/* Timepoints: the one way to learn that a timeline has got somewhere. */
#ifndef WEIR_CORE_TIMELINE_TIMEPOINT_H
#define WEIR_CORE_TIMELINE_TIMEPOINT_H

#include "core/timeline/timeline.h"

typedef struct weir__timepoint weir__timepoint_t;

/* Runs once, under the stream's lock, so it only wakes a thread or queues work. `early` is NULL if the timepoint is
 * due. Otherwise it is the driver's error, or has the status NOT_READY to say that something else has changed. */
typedef void (*weir__timepoint_fn)(weir__timepoint_t *timepoint, const weir__saved_error_t *early);

struct weir__timepoint {
    weir__heap_node_t node;
    weir__timepoint_fn fire;
    weir__timepoint_kind_t kind;
};

/* It may fire before this returns. Something else must see to it that the timeline advances. */
void weir__timepoint_add_locked(weir__timepoint_t *timepoint, weir__sync_point_t point, weir__timepoint_kind_t kind,
                                weir__timepoint_fn fire);

/* Does nothing if it has fired. */
void weir__timepoint_cancel_locked(weir__timepoint_t *timepoint, weir__timeline_t *timeline);

/* Whether a thread or a notification waits for the timeline. */
bool weir__timeline_has_timepoints_locked(weir__timeline_t *timeline);

/* The lowest value that has a timepoint of that kind, or 0. */
uint64_t weir__timepoint_first_locked(weir__timeline_t *timeline, weir__timepoint_kind_t kind);

/* Fires the timepoints of sleeping threads early. With an error it fires notifications too. False if there were none.
 */
bool weir__timeline_interrupt_locked(weir__timeline_t *timeline, const weir__saved_error_t *error);

/* Wake whoever waits on a stream, or on one of a device's. */
void weir__stream_interrupt(weir__stream_t *stream);
void weir__device_interrupt(weir__device_t *device);

#endif
