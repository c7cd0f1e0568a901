/* Threads for jobs that block. Each job gets a thread at once; threads start on demand, and end after a second idle. */
#ifndef WEIR_BASE_WORKERS_H
#define WEIR_BASE_WORKERS_H

#include <sched.h>
#include <stdatomic.h>

#include "base/waiting.h"

typedef struct weir__job {
    struct weir__job *next;
    void (*run)(void *arg); /* the job may be posted again, or freed, once this has been entered */
    void *arg;
    bool is_rare; /* so its worker does not spin for another afterwards */
} weir__job_t;

typedef struct {
    cpu_set_t affinity;    /* of the thread that made them */
    weir__condlock_t lock; /* guards the rest; no other lock is taken under it */
    weir__job_t *jobs;
    _Atomic bool has_jobs; /* also read without the lock, as a hint; relaxed */
    bool may_spin;
    bool spinning;
    size_t threads;
    size_t free_threads; /* those without a job, less the jobs that wait */
    bool stopping;
    bool has_ended;
    uv_thread_t ended; /* the last thread that the stop has ended, which the next one joins */
} weir__workers_t;

/* With `may_spin`, one thread at a time stays awake for a moment after its job. */
weir_status_t weir__workers_init(weir__workers_t *workers, bool may_spin);
void weir__workers_destroy(weir__workers_t *workers);

/* Fails if no thread can be started, or after the stop. */
weir_status_t weir__workers_post(weir__workers_t *workers, weir__job_t *job);

/* Waits for the jobs that were posted, and ends the threads. */
void weir__workers_stop(weir__workers_t *workers);

#endif
