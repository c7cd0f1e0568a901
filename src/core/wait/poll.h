/* Asking the driver how far a timeline has got, and what follows from the answer. The caller holds the timeline. */
#ifndef WEIR_CORE_WAIT_POLL_H
#define WEIR_CORE_WAIT_POLL_H

#include "core/driver/offload.h"
#include "core/timeline/capture.h"
#include "core/timeline/fault.h"
#include "core/timeline/operation.h"
#include "core/wait/flush.h"

/* ---- Whether a stream is capturing a graph ---- */

/* The capture's id, or 0. It asks only if it has to and may, and lets go of the lock meanwhile. `own_submitters` is 1
 * for a submitter that will not begin a capture itself. */
weir_status_t weir__capture_ask_locked(weir__timeline_t *timeline, unsigned own_submitters, uint64_t *out);

/* The same for the stream's present timeline. In a callback, and if the driver holds it up, it gives what was last
 * seen. */
weir_status_t weir__capture_of(weir__stream_t *stream, uint64_t *out);

/* CAPTURING, for a reason such as "it cannot be queried": always, and only if the stream is capturing. */
WEIR__COLD weir_status_t weir__refuse_for_capture(const char *reason);
weir_status_t weir__check_not_capturing(weir__stream_t *stream, const char *reason);

/* The same for a call that no error of the driver's may fail. */
static inline weir_status_t weir__check_not_seen_capturing(weir__stream_t *stream, const char *reason) {
    return weir__check_not_capturing(stream, reason) == WEIR_ERROR_CAPTURING ? WEIR_ERROR_CAPTURING : WEIR_OK;
}

/* ---- Progress ---- */

/* One driver call about a marker, or with NULL about the stream. Notes any progress and reports any fault. Gives the
 * driver's answer, or NOT_READY if it may not be asked now; TIMEOUT only from a wait, which is then to be repeated.
 * Lets go of the lock meanwhile. */
weir_status_t weir__ask_locked(weir__timeline_t *timeline, const weir__operation_t *marker, weir__asking_t how);

/* A thread whose call does not name the stream may query it only between these, since its holder may begin a capture at
 * any moment. If the first gives false, it may ask only about markers, and does not leave. */
bool weir__bystander_enter(weir__timeline_t *timeline);
void weir__bystander_leave(weir__timeline_t *timeline);

/* Why a NOT_READY may be out of date until a waiter has asked. */
typedef enum {
    WEIR__CURRENT,
    WEIR__NO_QUERY,
    WEIR__UNCONFIRMED /* the work has ended, and a synchronize will tell how */
} weir__lag_t;

/* Queries a sync point and those that it has waited for; if `deep`, those that it has yet to wait for too. Gives OK,
 * whatever the outcome, or an error that is no fault. */
weir_status_t weir__poll_driver(weir__sync_point_t point, bool deep, weir__lag_t *out_lag);

/* The same for whether the work up to a sync point no longer runs. */
weir_status_t weir__poll_stop(weir__sync_point_t point, weir__lag_t *out_lag);

/* ---- Faults whose place is not known: these find out what completed before them, and fail the rest ---- */

/* Takes in a status that the driver gave for this timeline, with the error set; does nothing unless it is a fault.
 * Everything up to `ended` is known to have ended. Keeps the error. */
void weir__report_fault(weir__timeline_t *timeline, weir_status_t status, uint64_t ended);

/* Fails the timelines of a device that has a fault, but for `except`. */
void weir__report_device_fault(weir__device_t *device, const weir__saved_error_t *fault, bool imported_too,
                               const weir__native_stream_t *except);

/* For a host function that is about to run. False if the backend knows of a fault on its stream. Any on the streams
 * that this one has waited for it passes on. */
bool weir__check_ahead_of_call(weir__timeline_t *timeline, uint64_t value);

/* Asks the driver, if that does not block, whether all work on a failed timeline has in fact succeeded. */
void weir__check_drained(weir__timeline_t *timeline);

#endif
