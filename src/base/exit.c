#include "base/exit.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/thread.h"

/* How long an exit waits for a call, which on some drivers lasts as long as the device's work. */
#define LEAVING_TIME WEIR_MS(250)

/* Some later handler may wait for a thread of the program's that needs Weir's, so they do not sleep for ever. */
#define LONGEST_EXIT WEIR_MS(10000)

/* Each registration takes memory for good. */
enum { MOST_REGISTRATIONS = 256 };

/* A thread raises the count and then reads the time; the handler sets the time and then reads the count. */
static _Atomic unsigned inside;
static _Atomic uint64_t exit_began;

/* These release nothing. */
static _Atomic(weir__thread_t *) exiting_thread;
static _Atomic unsigned registrations;
static _Atomic bool awaits_first_call;
static _Atomic bool prepared;
static _Atomic(bool (*)(void)) is_needed;

void weir__exit_guard_thread(void) {
    weir__thread()->guarded = true;
}

void weir__exit_guard_await(bool (*is_busy)(void)) {
    atomic_store(&is_needed, is_busy);
}

void weir__exit_begin(void) {
    (void)atomic_compare_exchange_strong(&exit_began, &(uint64_t){0}, uv_hrtime());
}

/* A host function or a callback may have called exit, on a guarded thread. */
static void hold_threads(void) {
    weir__thread_t *self = weir__thread();
    bool (*is_busy)(void) = atomic_load(&is_needed);
    for (uint64_t start = uv_hrtime(); is_busy != NULL && is_busy() && uv_hrtime() < start + LEAVING_TIME;) uv_sleep(1);
    if (self->driver_depth > 0) atomic_fetch_sub(&inside, 1);
    self->driver_depth = 0;
    self->guarded = false;
    weir__exit_begin();
    while (atomic_load(&inside) > 0 && uv_hrtime() < atomic_load(&exit_began) + LEAVING_TIME) uv_sleep(1);
    atomic_store(&exiting_thread, self);
}

void weir__exit_prepare(void) {
    atomic_store(&prepared, true);
    hold_threads();
}

static bool may_stay_asleep(void) {
    bool (*is_busy)(void) = atomic_load(&is_needed);
    return atomic_load(&prepared) && (is_busy == NULL || !is_busy());
}

static void forget_threads(void) {
    atomic_store(&inside, weir__thread()->driver_depth > 0);
    atomic_store(&exit_began, 0);
    atomic_store(&exiting_thread, NULL);
}

static void add_handler(void) {
    unsigned before =
        atomic_load(&registrations) < MOST_REGISTRATIONS ? atomic_fetch_add(&registrations, 1) : MOST_REGISTRATIONS;
    if (before == 0) (void)pthread_atfork(NULL, NULL, forget_threads);
    if (before < MOST_REGISTRATIONS) (void)atexit(hold_threads);
}

void weir__exit_guard_arm(void) {
    add_handler();
    atomic_store(&awaits_first_call, true);
}

static bool is_exiting(void) {
    return atomic_load(&exit_began) != 0;
}

/* A handler that is registered during an exit runs when the present one returns. */
static void sleep_during_exit(void) {
    for (uint64_t began; (began = atomic_load(&exit_began)) != 0; uv_sleep(1)) {
        if (uv_hrtime() >= began + LONGEST_EXIT && !may_stay_asleep() &&
            atomic_compare_exchange_strong(&exit_began, &began, 0))
            (void)atexit(hold_threads);
    }
}

void weir__exit_guard_enter(void) {
    if (!weir__thread()->guarded || weir__thread()->driver_depth++ > 0) return;
    for (atomic_fetch_add(&inside, 1); is_exiting(); atomic_fetch_add(&inside, 1)) {
        atomic_fetch_sub(&inside, 1);
        sleep_during_exit();
    }
}

/* The first wait may have made the driver set up more, so the handler gets ahead of that too. */
void weir__exit_guard_leave(void) {
    if (!weir__thread()->guarded || --weir__thread()->driver_depth > 0) return;
    atomic_fetch_sub(&inside, 1);
    sleep_during_exit();
    if (atomic_load(&awaits_first_call) && atomic_exchange(&awaits_first_call, false)) add_handler();
}

void weir__exit_resume(void) {
    weir__thread_t *exiting = atomic_load_explicit(&exiting_thread, memory_order_relaxed);
    if (exiting == NULL || exiting != weir__thread() || atexit(hold_threads) != 0) return;
    atomic_store(&exiting_thread, NULL);
    atomic_store(&exit_began, 0);
}
