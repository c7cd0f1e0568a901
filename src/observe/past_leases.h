/* The work of released streams, for a deferred free that names one after its slot has moved on. The caller provides the
 * lock. */
#ifndef WEIR_OBSERVE_PAST_LEASES_H
#define WEIR_OBSERVE_PAST_LEASES_H

#include "observe/clocks.h"

enum { WEIR__MOST_LEASES = 4096 };

/* It starts as zeros. */
typedef struct {
    struct {
        uint64_t handle;
        weir__clock_t *clock; /* held */
    } latest[WEIR__MOST_LEASES];
    uint64_t count;
    weir__clock_t *earlier; /* held; one for all the others */
} weir__past_leases_t;

/* Keeps what is on the line now. False if memory runs out. */
bool weir__past_leases_add(weir__past_leases_t *leases, uint64_t handle, weir__line_t *line);

/* A clock that covers that lease's work. */
const weir__clock_t *weir__past_leases_find(const weir__past_leases_t *leases, uint64_t handle);

void weir__past_leases_free(weir__past_leases_t *leases);

#endif
