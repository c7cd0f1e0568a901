/* Waiters: the worker threads that block in the driver so that nobody else has to.
 * A waiter stays until its timeline has got as far as anybody has asked. */
#ifndef WEIR_CORE_WAIT_WAITER_H
#define WEIR_CORE_WAIT_WAITER_H

#include "core/wait/poll.h"

weir_status_t weir__waiters_create(weir__driver_t *driver);
void weir__waiters_destroy(weir__driver_t *driver);

typedef enum {
    WEIR__TO_LOOK,    /* in place of a query */
    WEIR__TO_WAIT,    /* for which a marker is worth recording */
    WEIR__TO_MARK,    /* only to have that marker */
    WEIR__TO_CONFIRM, /* for which no marker will do */
    WEIR__TO_STOP,    /* for the work to have ended, well or not */
    WEIR__TO_WATCH    /* only to hear of a fault, which needs no waiter */
} weir__intent_t;

/* For a query that has found work pending, where queries miss faults. Requests a waiter once the timeline has stalled.
 */
void weir__waiter_request_if_stalled(weir__sync_point_t point, uint64_t now);

/* Sees to it that the timeline advances to the sync point when the device does. */
weir_status_t weir__waiter_request_locked(weir__sync_point_t point, weir__intent_t intent);

/* The same for a caller without a timepoint. It takes or drops a waiter's error that no timepoint was there to get. */
weir_status_t weir__waiter_request(weir__sync_point_t point, weir__intent_t intent, bool take_error);

/* For a submitter that has published an operation. */
void weir__waiter_follow_locked(weir__timeline_t *timeline, bool is_marker);
static inline void weir__waiter_update_locked(weir__timeline_t *timeline, bool is_marker) {
    if (timeline->waiter != NULL) weir__waiter_follow_locked(timeline, is_marker);
}

/* Whether one of the waiters that the caller has requested is about to answer rather than blocked for long. */
bool weir__waiter_may_answer(weir__timeline_t *timeline, weir__lag_t lag, uint64_t now);

/* Gives waiters time to leave an imported stream, which its owner may destroy once the work on it has ended. One
 * that is slow to answer is taken to be blocked by work, unless the owner has reason to think that there is none. */
#define WEIR__LEAVING_TIME WEIR_MS(100)
void weir__waiter_await_leaving(weir__timeline_t *timeline, bool seems_empty);

/* Waits while a waiter needs a flush before it can record a marker: any, or one behind work that Weir has counted. An
 * import must stay reachable for so long. False at the deadline. */
bool weir__waiter_await_record(weir__stream_t *stream, bool for_work_only, uint64_t deadline);

/* Whether a marker is pending, or a waiter is out to see pending work end. */
bool weir__is_awaited_locked(weir__timeline_t *timeline);

/* Whether an import has been aborted, and a waiter is still in the driver for work of it that has no marker. */
bool weir__waiter_outlasts_abort_locked(weir__timeline_t *timeline);

/* The most that a caller gives waiters beyond its deadline. */
#define WEIR__LONGEST_LAG WEIR_MS(5)

#endif
