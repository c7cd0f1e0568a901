/* What the files of this folder share. */
#ifndef WEIR_CORE_TIMELINE_PRIVATE_H
#define WEIR_CORE_TIMELINE_PRIVATE_H

#include "core/timeline/accesses.h"
#include "core/timeline/capture.h"
#include "core/timeline/fault.h"
#include "core/timeline/history.h"
#include "core/timeline/operation.h"

#define EDIT(timeline) ((struct weir__timeline *)(timeline))

#define OPERATION_AT(link) WEIR__CONTAINER(link, weir__operation_t, order)
#define PEER_AT(link) WEIR__CONTAINER(link, weir__operation_t, peers)

static inline bool weir__holds_nothing(const weir__operation_t *operation) {
    return operation->kind == WEIR__WORK && operation->resource == NULL;
}

void weir__timepoints_fire_locked(weir__timeline_t *timeline);

/* Ends the operations up to a value. */
void weir__operations_complete_locked(weir__timeline_t *timeline, uint64_t until);

/* The same for accesses. With UINT64_MAX, their room goes too. */
void weir__accesses_complete_locked(weir__timeline_t *timeline, uint64_t until);

/* Runs the `dropped` callback of a failed host function, if that is still due. Lets go of the lock meanwhile. */
bool weir__operation_drop_locked(weir__operation_t *operation);

/* Has a worker run the `dropped` callbacks of the failed host functions. */
void weir__timeline_start_dropping_locked(weir__timeline_t *timeline);

#endif
