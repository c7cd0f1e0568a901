/* The stages by which a timeline is brought to its end and replaced. Each can be repeated, and several threads may be
 * at it at once. The caller holds the timeline, and keeps the backend open. */
#ifndef WEIR_CORE_RECOVERY_STAGES_H
#define WEIR_CORE_RECOVERY_STAGES_H

#include "core/driver/offload.h"
#include "core/stream/stream.h"

/* The least time that dropped work is given to stop, whatever the caller's timeout. */
#define WEIR__STOP_TIME WEIR_MS(100)

/* The deadline for a drain, never too soon for a waiter to answer in place of a query. */
uint64_t weir__drain_deadline(const weir__driver_t *driver, uint64_t timeout);

/* Waits for the timeline's submitters and its healthy work. A fault is no failure here. TIMEOUT at the deadline. */
weir_status_t weir__timeline_drain(weir__timeline_t *timeline, uint64_t deadline);

/* Fails the timeline with ABORTED, for a reason such as "the stream was aborted", unless it has a fault. */
void weir__timeline_halt(weir__timeline_t *timeline, const char *reason);

/* Has the driver drop a failed timeline's work, if it can. */
weir_status_t weir__timeline_abort(weir__timeline_t *timeline, uint64_t deadline);

/* Waits until the driver says that none of the timeline's work runs. TIMEOUT at the deadline. A close ends
 * the wait, unless it is the caller. */
weir_status_t weir__timeline_await_stop(weir__timeline_t *timeline, uint64_t deadline, bool closing);

/* What those two waits would be for, and whether that is the stop. If neither is next, a sync point that is done. */
bool weir__timeline_next_stage(weir__timeline_t *timeline, weir__sync_point_t *out);

/* Destroys a stopped timeline's native stream, and gives the stream a new timeline. NOT_READY if work has come
 * meanwhile, another thread has replaced it, or others still use it at the deadline. */
weir_status_t weir__timeline_replace(weir__timeline_t *timeline, const weir__replacement_t *how);

/* Aborts the timeline if it has a fault, waits for it to stop and replaces it. */
weir_status_t weir__timeline_renew(weir__timeline_t *timeline, const weir__replacement_t *how);

/* Runs a stage that creates, destroys or aborts native streams. Where those calls can be held up, a worker runs it, and
 * goes on after a TIMEOUT. */
typedef weir_status_t (*weir__stage_fn)(weir__timeline_t *timeline, const weir__replacement_t *how);
weir_status_t weir__run_stage(weir__stage_fn stage, weir__timeline_t *timeline, const weir__replacement_t *how);

#endif
