/* The function by which a thread may end its own waits early, as weir_set_interrupt describes. */
#ifndef WEIR_BASE_INTERRUPT_H
#define WEIR_BASE_INTERRUPT_H

#include "base/thread.h"
#include "base/waiting.h"

/* Gives the one that it had. Around a call that must not be cut short, exchange it for none and back. */
weir__interrupt_t weir__interrupt_exchange(weir__interrupt_t interrupt);

/* Whether it has said so. It is asked if that is due, so hold no lock. */
bool weir__interrupt_ask(void);
static inline bool weir__is_interrupted(void) {
    return weir__thread()->interrupt.fn != NULL && weir__interrupt_ask();
}

/* When to wake up: at the deadline, or earlier to ask. */
uint64_t weir__interrupt_due(uint64_t deadline);

/* Whether the deadline has passed, or counts as that. Hold no lock. */
static inline bool weir__is_out_of_time(uint64_t deadline) {
    return weir__remaining(deadline) == 0 || weir__is_interrupted();
}

/* As weir__condlock_wait_until, for a caller that holds no other lock. */
bool weir__condlock_wait_interruptibly(weir__condlock_t *lock, uint64_t deadline);

#endif
