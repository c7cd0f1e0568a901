/* Runs the simulator's streams on a few workers, and adds workers while all of them are stuck in host functions. */
#ifndef WEIR_BACKENDS_SIM_SCHEDULER_H
#define WEIR_BACKENDS_SIM_SCHEDULER_H

#include <stdatomic.h>

#include "base/waiting.h"

typedef struct weir__sim_task {
    struct weir__sim_task *next;
    void (*run)(struct weir__sim_task *task);
} weir__sim_task_t;

typedef struct {
    weir__monitor_t monitor; /* guards the rest; workers sleep on it */
    uv_cond_t alarm;         /* the supervisor sleeps on this */
    weir__sim_task_t *head;
    weir__sim_task_t *tail;
    _Atomic size_t ready; /* written under the lock; read without it only as a hint, relaxed */
    struct weir__sim_worker *workers;
    uv_thread_t supervisor;
    size_t usual; /* workers that may be awake without the supervisor's say */
    size_t awake;
    size_t spinning;
    size_t asleep;
    size_t wake_ups; /* promised to sleepers */
    uint64_t started;
    bool supervised;
    bool stopping;
} weir__sim_scheduler_t;

extern _Thread_local bool weir__sim_on_worker;

weir_status_t weir__sim_scheduler_start(weir__sim_scheduler_t *scheduler);
void weir__sim_scheduler_stop(weir__sim_scheduler_t *scheduler); /* no task may be left */

/* Runs the task once, soon. It must not be waiting to run already. */
void weir__sim_schedule(weir__sim_scheduler_t *scheduler, weir__sim_task_t *task);

static inline bool weir__sim_others_are_ready(weir__sim_scheduler_t *scheduler) {
    return atomic_load_explicit(&scheduler->ready, memory_order_relaxed) > 0;
}

#endif
