/* Threads for jobs that block. Each job gets a thread at once; threads start on demand and sleep between jobs. */
#ifndef WEIR_BASE_HELPERS_H
#define WEIR_BASE_HELPERS_H

#include "base/waiting.h"

typedef struct weir__job {
    struct weir__job *next;
    void (*run)(void *arg); /* the job may be posted again, or freed, once this has been entered */
    void *arg;
} weir__job_t;

typedef struct {
    weir__monitor_t monitor; /* guards the rest; no other lock is taken under it */
    weir__job_t *jobs;
    struct weir__helper *threads;
    size_t free_threads; /* those without a job, less the jobs that wait */
    bool stopping;
} weir__helpers_t;

weir_status_t weir__helpers_init(weir__helpers_t *helpers);
void weir__helpers_destroy(weir__helpers_t *helpers);

/* Fails if no thread can be started, or after the stop. */
weir_status_t weir__helpers_post(weir__helpers_t *helpers, weir__job_t *job);

/* Waits for the jobs that were posted, and ends the threads. */
void weir__helpers_stop(weir__helpers_t *helpers);

#endif
