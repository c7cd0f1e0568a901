/* Faults whose place is known: keeping them, passing them along waits, and putting them into words. */
#ifndef WEIR_CORE_TIMELINE_FAULT_H
#define WEIR_CORE_TIMELINE_FAULT_H

#include "core/timeline/timeline.h"

/* Adds the device and stream in front of the error if `status` is one, and returns it. It is for a status on its way
 * to the user: the stream's fault counts as reported from then on. */
weir_status_t weir__annotate_stream(weir__stream_t *stream, weir_status_t status);

/* Of a timeline that has failed. */
weir__saved_error_t weir__timeline_fault(weir__timeline_t *timeline);

/* Set the error to the fault and what to do about it, and return it. Without one they give OK, or the outcome. */
weir_status_t weir__timeline_report(weir__timeline_t *timeline);
weir_status_t weir__outcome_report(weir__sync_point_t point);

/* What the driver said of work that counts as done: kept from the thread's error, and given once. */
void weir__timeline_keep_warning(weir__timeline_t *timeline);
weir_status_t weir__timeline_take_warning(weir__timeline_t *timeline);

/* Keeps a waiter's error, if there is memory for it; and gives that once, or OK. */
void weir__timeline_keep_error_locked(weir__timeline_t *timeline, const weir__saved_error_t *error);
weir_status_t weir__timeline_take_error_locked(weir__timeline_t *timeline);

/* Gives the timeline its first fault, its `own` or its device's, which fails all values yet to come. If it is the
 * `drivers`, messages name the work that was pending. True if the caller must announce it. */
bool weir__timeline_set_error(weir__timeline_t *timeline, const weir__saved_error_t *fault, bool own, bool drivers);

/* Tells observers, and the log if the fault is the timeline's own. */
void weir__timeline_announce(weir__timeline_t *timeline, bool own);

/* Fails a timeline that has an error from the first value that the device is not known to have passed, and those that
 * wait for it, and so on. The host functions behind each failure are dropped. */
void weir__timeline_fail_pending(weir__timeline_t *timeline);

/* All of this, for a fault of the timeline's own. */
void weir__timeline_fail_at(weir__timeline_t *timeline, const weir__saved_error_t *fault, uint64_t value);

/* The same for a sync point on an imported stream that Weir may no longer ask about. */
void weir__timeline_give_up(weir__sync_point_t point);

/* Makes a reserved operation a wait that fails if its source does, and gives it the source's native event while that is
 * pending. A wait that the driver refuses must be cancelled. */
void weir__wait_depend(weir__operation_t *wait, weir__sync_point_t source);
void weir__wait_cancel(weir__operation_t *wait);

/* Returns once the `dropped` callback of each host function that has failed so far has run. */
void weir__timeline_drop_failed(weir__timeline_t *timeline);

/* Gives every value of a closed timeline its outcome, and puts the successor, if any, in its place. With `keep_loss`
 * that takes on the fault of one that has lost work. */
void weir__timeline_retire(weir__timeline_t *timeline, weir__timeline_t *successor, bool keep_loss);

#endif
