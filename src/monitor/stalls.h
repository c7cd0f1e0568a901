/* Tells, from one look at the streams after another, which have stalled and what holds them up. One thread uses it. */
#ifndef WEIR_MONITOR_STALLS_H
#define WEIR_MONITOR_STALLS_H

#include "base/error.h"

/* What is known of asking the driver, before the look. */
typedef struct {
    uint64_t answers;
    uint64_t last_answered; /* when the last question that it has answered was put */
    uint64_t unanswered;    /* when the open one was put, or 0 */
} weir__refreshes_t;

typedef struct {
    weir_runtime_t runtime;
    uint64_t timeout;
    struct weir__watched *streams; /* sorted by handle */
    size_t count;
    bool any_pending;
    char text[WEIR__MESSAGE_SIZE]; /* the stalls now, or "" */
} weir__stalls_t;

/* Looks once, and logs the stalls that are new or over. Makes no vendor call. STALE_HANDLE once the runtime is closed.
 */
weir_status_t weir__stalls_look(weir__stalls_t *stalls, const weir__refreshes_t *refreshes);

void weir__stalls_free(weir__stalls_t *stalls);

#endif
