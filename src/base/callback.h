/* Calls to the user's code, which may throw.
 *
 * C has no destructors, so an exception must not unwind Weir's frames. It is caught at the callback, which then seems
 * to have returned. The public call runs to its end as usual, and weir__finish throws the exception again. */
#ifndef WEIR_BASE_CALLBACK_H
#define WEIR_BASE_CALLBACK_H

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/hints.h"

enum { WEIR__THREW = INT_MIN };

/* Gives what `fn` returns, or WEIR__THREW. */
int weir__call(int (*fn)(void *first, void *second), void *first, void *second);

/* Whether a callback of the public call now running on this thread has thrown. */
bool weir__has_thrown(void);

/* For a library on top of Weir, whose calls to Weir would throw it again: puts the exception, if there is one, out of
 * their sight; and brings it back, for weir__finish. The first gives whether one is set aside. */
bool weir__exception_set_aside(void);
void weir__exception_bring_back(void);

/* Of all threads, so that a call need not look at its own; relaxed. */
extern _Atomic unsigned weir__caught_count;

WEIR__COLD void weir__rethrow_caught(void);

/* Does not return if weir__has_thrown. */
static inline void weir__rethrow(void) {
    if (atomic_load_explicit(&weir__caught_count, memory_order_relaxed) != 0) weir__rethrow_caught();
}

#endif
