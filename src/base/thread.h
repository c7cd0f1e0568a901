/* Weir's own threads, and what it keeps for each thread. */
#ifndef WEIR_BASE_THREAD_H
#define WEIR_BASE_THREAD_H

#include <sched.h>
#include <uv.h>

#include "base/error.h"
#include "base/handle.h"

/* This thread's processors. It is empty if they cannot be told. */
cpu_set_t weir__thread_affinity(void);

/* Starts a thread that has a name (at most 15 bytes) and takes no signal. It runs on those processors, or where the
 * caller does if the system allows none of them. EXHAUSTED if it cannot. */
weir_status_t weir__thread_start(uv_thread_t *out, const char *name, const cpu_set_t *affinity, void (*run)(void *arg),
                                 void *arg);

/* The same for one that nobody joins. */
weir_status_t weir__thread_start_detached(const char *name, const cpu_set_t *affinity, void (*run)(void *arg),
                                          void *arg);

/* Lies in thread-local memory, and is zero until it is armed. */
typedef struct weir__exit_hook {
    struct weir__exit_hook *next;
    void (*run)(void);
} weir__exit_hook_t;

typedef struct {
    weir_interrupt_fn fn; /* or NULL */
    void *arg;
    uint64_t due; /* when to ask it next; 0 before the first wait */
    bool has_fired;
} weir__interrupt_t;

typedef struct {
    unsigned callback_depth; /* host functions, `dropped` callbacks and log callbacks that it is inside */
    unsigned submit_depth;   /* likewise, submit functions */
    unsigned driver_depth;   /* likewise, driver calls, if it is `guarded`; these two are exit.c's */
    bool guarded;
    unsigned fault_depth;        /* poll.c's */
    unsigned offload_depth;      /* these three are offload.h's */
    uint64_t enqueue_timeout;    /* its own, or 0 */
    uint64_t deadline;           /* of the timed call that it is in, or 0 */
    weir__interrupt_t interrupt; /* interrupt.h's */
    int32_t id;
    unsigned number; /* from 1, in the order in which threads first asked for it */
    weir__exit_hook_t *exit_hooks;
    /* One free slot of each kind stays with the thread that freed it, so that threads do not meet at the free list. */
    weir__slot_t *spare_slots[WEIR__HANDLE_KINDS];
    weir__exit_hook_t spare_slots_hook;
} weir__thread_t;

/* In a shared library the address of a thread-local variable costs a call. As with errno, the compiler makes only one
 * of these in a function. */
__attribute__((const)) WEIR__OUTLINED weir__thread_t *weir__thread(void);

/* What all threads would write is kept in this many copies, each on a cache line of its own. */
enum { WEIR__SHARDS = 32 };

WEIR__COLD unsigned weir__thread_take_number(void);
static inline unsigned weir__thread_shard(void) {
    return (weir__thread()->number != 0 ? weir__thread()->number : weir__thread_take_number()) % WEIR__SHARDS;
}

/* Has `run` called once when this thread exits, unless the hook is armed already. False if that cannot be arranged. */
WEIR__COLD bool weir__thread_arm(weir__exit_hook_t *hook, void (*run)(void));
static inline bool weir__thread_at_exit(weir__exit_hook_t *hook, void (*run)(void)) {
    return hook->run != NULL || weir__thread_arm(hook, run);
}

/* The kernel's id for this thread, as debuggers show it. */
WEIR__COLD int32_t weir__thread_read_id(void);
static inline int32_t weir__thread_id(void) {
    return weir__thread()->id != 0 ? weir__thread()->id : weir__thread_read_id();
}

/* weir__call for a callback that may make only [local] calls. */
static inline int weir__call_restricted(int (*fn)(void *first, void *second), void *first, void *second) {
    weir__thread()->callback_depth++;
    int result = weir__call(fn, first, second);
    weir__thread()->callback_depth--;
    return result;
}

/* The check of every call that may use the driver or wait. */
WEIR__COLD weir_status_t weir__refuse_in_callback(void);
static inline weir_status_t weir__check_outside_callback(void) {
    return weir__thread()->callback_depth == 0 ? WEIR_OK : weir__refuse_in_callback();
}

/* The check of the calls that wait for submit functions to end. */
weir_status_t weir__check_outside_submit(void);

#endif
