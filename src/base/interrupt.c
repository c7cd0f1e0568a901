#include "base/interrupt.h"

#define INTERVAL WEIR_MS(20)

weir__interrupt_t weir__interrupt_exchange(weir__interrupt_t interrupt) {
    weir__interrupt_t before = weir__thread()->interrupt;
    weir__thread()->interrupt = interrupt;
    return before;
}

uint64_t weir__interrupt_due(uint64_t deadline) {
    weir__interrupt_t *interrupt = &weir__thread()->interrupt;
    if (interrupt->fn == NULL) return deadline;
    if (interrupt->due == 0) interrupt->due = weir__deadline(INTERVAL);
    return interrupt->has_fired ? 0 : weir__min(deadline, interrupt->due);
}

static int call(void *interrupt, void *arg) {
    return ((weir__interrupt_t *)interrupt)->fn(arg);
}

/* The calls that it makes are calls of their own, with their own time and error. */
bool weir__interrupt_ask(void) {
    weir__thread_t *thread = weir__thread();
    if (thread->interrupt.has_fired || uv_hrtime() < weir__interrupt_due(WEIR_FOREVER))
        return thread->interrupt.has_fired;
    weir__interrupt_t interrupt = weir__interrupt_exchange((weir__interrupt_t){0});
    weir__error_t error = *weir__error();
    uint64_t deadline = thread->deadline;
    thread->deadline = 0;
    interrupt.has_fired = weir__call(call, &interrupt, interrupt.arg) != 0;
    interrupt.due = weir__deadline(INTERVAL);
    thread->deadline = deadline;
    *weir__error() = error;
    thread->interrupt = interrupt;
    return interrupt.has_fired;
}

bool weir__condlock_wait_interruptibly(weir__condlock_t *lock, uint64_t deadline) {
    if (weir__condlock_wait_until(lock, weir__interrupt_due(deadline))) return true;
    if (weir__remaining(deadline) == 0) return false;
    weir__unlock(lock);
    bool goes_on = !weir__is_interrupted();
    weir__lock(lock);
    return goes_on;
}
