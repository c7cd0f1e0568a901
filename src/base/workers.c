#include "base/workers.h"

#include <pthread.h>

#include "base/exit.h"
#include "base/thread.h"

#define IDLE_TIME WEIR_MS(1000)

weir_status_t weir__workers_init(weir__workers_t *workers, bool may_spin) {
    *workers = (weir__workers_t){.affinity = weir__thread_affinity(), .may_spin = may_spin};
    return weir__condlock_init(&workers->lock);
}

void weir__workers_destroy(weir__workers_t *workers) {
    weir__condlock_destroy(&workers->lock);
}

/* Needs the lock. Short waits come in runs, and waking a thread for each would cost more than they do. */
static void spin(weir__workers_t *workers) {
    if (!workers->may_spin || workers->spinning || workers->jobs != NULL) return;
    workers->spinning = true;
    weir__unlock(&workers->lock);
    uint64_t start = uv_hrtime();
    for (uint64_t now = start; weir__may_spin(start, now); now = uv_hrtime()) {
        if (atomic_load_explicit(&workers->has_jobs, memory_order_relaxed) &&
            pthread_mutex_trylock(&workers->lock.mutex) == 0) {
            workers->spinning = false;
            return;
        }
        weir__relax(now - start);
    }
    weir__lock(&workers->lock);
    workers->spinning = false;
}

/* Needs the lock. False if this thread should end. */
static bool await_job(weir__workers_t *workers, bool spins) {
    if (spins) spin(workers);
    uint64_t deadline = weir__deadline(IDLE_TIME);
    while (workers->jobs == NULL && !workers->stopping && weir__condlock_wait_until(&workers->lock, deadline)) {
    }
    return workers->jobs != NULL;
}

static void join_and_unlock(weir__workers_t *workers, bool take_its_place) {
    bool has_ended = workers->has_ended;
    uv_thread_t ended = workers->ended;
    workers->has_ended = take_its_place;
    workers->ended = uv_thread_self();
    weir__unlock(&workers->lock);
    if (has_ended) (void)uv_thread_join(&ended);
}

static void serve(void *arg) {
    weir__workers_t *workers = arg;
    weir__exit_guard_thread();
    weir__lock(&workers->lock);
    for (weir__job_t job = {0}; await_job(workers, !job.is_rare);) {
        job = *workers->jobs;
        workers->jobs = job.next;
        atomic_store_explicit(&workers->has_jobs, job.next != NULL, memory_order_relaxed);
        weir__unlock(&workers->lock);
        job.run(job.arg);
        weir__lock(&workers->lock);
        workers->free_threads++;
    }
    workers->free_threads--;
    if (--workers->threads == 0) weir__broadcast(&workers->lock);
    if (workers->stopping) {
        join_and_unlock(workers, true);
    } else {
        weir__unlock(&workers->lock);
        (void)pthread_detach(pthread_self()); /* nobody may ever stop the workers */
    }
}

static weir_status_t provide_thread(weir__workers_t *workers) {
    if (workers->stopping) return WEIR__FAIL(WEIR_ERROR_ABORTED, "the runtime was closed");
    if (workers->free_threads > 0) return WEIR_OK;
    uv_thread_t thread;
    weir_status_t status = weir__thread_start(&thread, "weir-worker", &workers->affinity, serve, workers);
    if (status != WEIR_OK) return status;
    workers->threads++;
    workers->free_threads++;
    return WEIR_OK;
}

weir_status_t weir__workers_post(weir__workers_t *workers, weir__job_t *job) {
    weir__lock(&workers->lock);
    weir_status_t status = provide_thread(workers);
    if (status == WEIR_OK) {
        workers->free_threads--;
        job->next = workers->jobs;
        workers->jobs = job;
        atomic_store_explicit(&workers->has_jobs, true, memory_order_relaxed);
        if (!workers->spinning || job->next != NULL) uv_cond_signal(&workers->lock.changed);
    }
    weir__unlock(&workers->lock);
    return status;
}

void weir__workers_stop(weir__workers_t *workers) {
    weir__lock(&workers->lock);
    workers->stopping = true;
    weir__broadcast(&workers->lock);
    while (workers->threads > 0) weir__condlock_wait(&workers->lock, WEIR_FOREVER);
    join_and_unlock(workers, false);
}
