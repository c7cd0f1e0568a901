/* The stages by which a queue is brought to its end and replaced. Each can be repeated, and several threads may be at
 * it at once. The caller holds the queue and no lock, and keeps the backend open. */
#ifndef WEIR_CORE_REBUILD_H
#define WEIR_CORE_REBUILD_H

#include "core/objects.h"

/* The least time that dropped work is given to stop, whatever the caller's timeout. */
#define WEIR__STOP_TIME WEIR_MS(100)

/* Waits for the queue's submitters and its healthy work. A fault is no failure here. TIMEOUT at the deadline. */
weir_status_t weir__queue_drain(weir__queue_t *queue, uint64_t deadline);

/* Fails the queue with ABORTED, for a reason such as "the stream was aborted", unless it has a fault. */
void weir__queue_halt(weir__queue_t *queue, const char *reason);

/* Has the vendor drop a faulted queue's work, if it can. */
weir_status_t weir__queue_abort(weir__queue_t *queue);

/* Waits until the vendor says that none of the queue's work runs. TIMEOUT at the deadline. */
weir_status_t weir__queue_await_stop(weir__queue_t *queue, uint64_t deadline);

typedef struct {
    bool keep_loss;                        /* a lease that lost work goes on reporting it */
    bool only_if_free;                     /* leave the stream alone if somebody holds it */
    bool last;                             /* the runtime is closing: put nothing in its place */
    const weir_backend_options_t *options; /* for the new native stream; NULL keeps the stream's */
} weir__replacement_t;

/* Destroys a stopped queue's native stream, and gives the stream a new queue. NOT_READY if work has come meanwhile,
 * another thread is replacing it or has done so, or others still use it at the deadline. */
weir_status_t weir__queue_replace(weir__queue_t *queue, const weir__replacement_t *how, uint64_t deadline);

/* Aborts the queue if it has a fault, waits for it to stop and replaces it. */
weir_status_t weir__queue_renew(weir__queue_t *queue, const weir__replacement_t *how, uint64_t deadline);

#endif
