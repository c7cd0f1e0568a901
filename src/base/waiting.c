#include "base/waiting.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/exit.h"

#define SPIN_TIME UINT64_C(50000)
#define PAUSING_TIME UINT64_C(2500)
#define LATE_YIELD UINT64_C(500000)
#define LONGEST_COUNTED_DELAY WEIR_MS(5)
#define SHORTEST_SLEEP UINT64_C(20000)
#define LONGEST_SLEEP WEIR_MS(4)

/* uv_cond_timedwait adds the present time without checking for overflow. */
#define LONGEST_TIMED_WAIT WEIR_MS(3600 * 1000)

/* After a late yield nobody spins for this many times the delay, which bounds what finding out again can cost. */
enum { RESPITE = 32 };

static _Atomic uint64_t crowded_until; /* only a hint; relaxed */

uint64_t weir__deadline(uint64_t timeout) {
    if (timeout == 0 || timeout == WEIR_FOREVER) return timeout;
    uint64_t now = uv_hrtime();
    return timeout < WEIR_FOREVER - now ? now + timeout : WEIR_FOREVER;
}

uint64_t weir__remaining(uint64_t deadline) {
    if (deadline == WEIR_FOREVER) return WEIR_FOREVER;
    uint64_t now = uv_hrtime();
    return deadline > now ? deadline - now : 0;
}

weir_status_t weir__mutex_init(uv_mutex_t *mutex) {
    return uv_mutex_init(mutex) == 0 ? WEIR_OK : WEIR__NO_MEMORY("a lock");
}

weir_status_t weir__condlock_init(weir__condlock_t *lock) {
    lock->waiters = 0;
    weir_status_t status = weir__mutex_init(&lock->mutex);
    if (status != WEIR_OK || uv_cond_init(&lock->changed) == 0) return status;
    uv_mutex_destroy(&lock->mutex);
    return WEIR__NO_MEMORY("a condition variable");
}

void weir__condlock_destroy(weir__condlock_t *lock) {
    uv_cond_destroy(&lock->changed);
    uv_mutex_destroy(&lock->mutex);
}

WEIR__OUTLINED void weir__condlock_wait(weir__condlock_t *lock, uint64_t timeout) {
    weir__exit_resume();
    lock->waiters++;
    if (timeout == WEIR_FOREVER) {
        uv_cond_wait(&lock->changed, &lock->mutex);
    } else {
        (void)uv_cond_timedwait(&lock->changed, &lock->mutex, weir__min(timeout, LONGEST_TIMED_WAIT));
    }
    lock->waiters--;
}

bool weir__condlock_wait_until(weir__condlock_t *lock, uint64_t deadline) {
    uint64_t left = weir__remaining(deadline);
    if (left > 0) weir__condlock_wait(lock, left);
    return left > 0;
}

bool weir__futex_wait(const void *word, uint32_t value, uint64_t deadline) {
    weir__exit_resume();
    uint64_t left = weir__min(weir__remaining(deadline), LONGEST_TIMED_WAIT);
    struct timespec timeout = {(time_t)(left / WEIR_MS(1000)), (long)(left % WEIR_MS(1000))};
    if (left > 0) (void)syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, deadline != WEIR_FOREVER ? &timeout : NULL);
    return left > 0;
}

void weir__futex_wake(const void *word) {
    (void)syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

static void offer_the_core(void) {
    weir__exit_resume();
    uint64_t before = uv_hrtime();
    (void)sched_yield();
    uint64_t now = uv_hrtime();
    if (now - before < LATE_YIELD) return;
    uint64_t respite = RESPITE * weir__min(now - before, LONGEST_COUNTED_DELAY);
    atomic_store_explicit(&crowded_until, now + respite, memory_order_relaxed);
}

bool weir__may_spin(uint64_t start, uint64_t now) {
    return now - start < SPIN_TIME && now >= atomic_load_explicit(&crowded_until, memory_order_relaxed);
}

void weir__relax(uint64_t elapsed) {
    if (elapsed >= PAUSING_TIME) {
        offer_the_core();
        return;
    }
    for (int i = 0; i < 4; i++) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    }
}

uint64_t weir__poll_interval(uint64_t elapsed) {
    return weir__min(weir__max(elapsed / 8, SHORTEST_SLEEP), LONGEST_SLEEP);
}

bool weir__pause(uint64_t start, uint64_t deadline) {
    uint64_t now = uv_hrtime();
    if (now >= deadline) return false;
    weir__exit_resume();
    struct timespec interval = {.tv_nsec = (long)weir__min(weir__poll_interval(now - start), deadline - now)};
    (void)nanosleep(&interval, NULL);
    return true;
}
