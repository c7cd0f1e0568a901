/* What a stream remembers for a monitor: its last operations, and its marks. A mark is an operation that has a name and
 * is no work. */
#ifndef WEIR_CORE_TIMELINE_HISTORY_H
#define WEIR_CORE_TIMELINE_HISTORY_H

#include <weir/observe.h>

#include "core/timeline/operation.h"

enum { WEIR__HISTORY_SIZE = 256 };

static inline bool weir__keeps_history(const weir__driver_t *driver) {
    return __builtin_expect(atomic_load_explicit(&driver->keeps_history, memory_order_relaxed), 0);
}

/* For an operation that is being published. Without memory it is forgotten. */
void weir__history_add_locked(const weir__operation_t *operation);

/* Fixes the outcomes, for a timeline that is about to be replaced. */
void weir__history_settle_locked(weir__timeline_t *timeline);

/* Forgets the marks, which mean nothing to a new holder, and with `all` the operations too. */
void weir__history_forget_locked(weir__stream_t *stream, bool all);

/* Fills in the marks, and at most `capacity` operations. */
void weir__history_read_locked(weir__stream_t *stream, weir_operation_info_t *operations, size_t capacity,
                               weir_history_t *out);

#endif
