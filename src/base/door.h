/* A count of the threads inside something that can be shut to newcomers. */
#ifndef WEIR_BASE_DOOR_H
#define WEIR_BASE_DOOR_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    _Atomic unsigned state; /* twice the count, plus 1 once shut; leaving releases to whoever then finds it empty */
} weir__door_t;

static inline bool weir__door_enter(weir__door_t *door) {
    unsigned state = atomic_load(&door->state);
    while ((state & 1) == 0) {
        if (atomic_compare_exchange_weak(&door->state, &state, state + 2)) return true;
    }
    return false;
}

static inline void weir__door_leave(weir__door_t *door) {
    atomic_fetch_sub(&door->state, 2);
}

/* Shuts the door, and says whether everybody has left. */
static inline bool weir__door_shut(weir__door_t *door) {
    return atomic_fetch_or(&door->state, 1) <= 1;
}

#endif
