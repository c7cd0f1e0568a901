/* Tells, from one look at the streams after another, which have stalled and what holds them up. One thread uses it.
 * Times are by its clock. */
#ifndef WEIR_MONITOR_STALLS_H
#define WEIR_MONITOR_STALLS_H

#include "monitor/findings.h"

/* What is known of asking the driver, before the look. */
typedef struct {
    uint64_t answers;
    uint64_t last_answered; /* when the last question that it has answered was put */
    uint64_t unanswered;    /* when the open one was put, or 0 */
} weir__refreshes_t;

typedef struct {
    weir_runtime_t runtime;
    uint64_t timeout;  /* for a stall, or 0 */
    uint64_t patience; /* for `is_stuck` */
    bool has_stepped;  /* the job, since the last look */

    struct weir__watched *streams; /* sorted by handle */
    size_t count;
    bool needs_refresh; /* some stream has work pending, or gets probes */
    bool has_new_work;  /* some stream has been given work or a mark since the last look */
    bool is_stuck;      /* some stream has made no progress for `patience` */
} weir__stalls_t;

/* Looks once, and adds the stalls. Makes no vendor call. STALE_HANDLE once the runtime is closed. */
weir_status_t weir__stalls_look(weir__stalls_t *stalls, const weir__refreshes_t *refreshes, uint64_t now,
                                weir__findings_t *findings);

void weir__stalls_free(weir__stalls_t *stalls);

#endif
