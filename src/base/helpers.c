#include "base/helpers.h"

#include <stdlib.h>

#include "base/thread.h"

struct weir__helper {
    struct weir__helper *next;
    uv_thread_t thread;
};

weir_status_t weir__helpers_init(weir__helpers_t *helpers) {
    *helpers = (weir__helpers_t){0};
    return weir__monitor_init(&helpers->monitor);
}

void weir__helpers_destroy(weir__helpers_t *helpers) {
    weir__monitor_destroy(&helpers->monitor);
}

static void serve(void *arg) {
    weir__helpers_t *helpers = arg;
    weir__lock(&helpers->monitor);
    while (helpers->jobs != NULL || !helpers->stopping) {
        if (helpers->jobs == NULL) {
            weir__monitor_wait(&helpers->monitor, WEIR_FOREVER);
            continue;
        }
        weir__job_t job = *helpers->jobs;
        helpers->jobs = job.next;
        weir__unlock(&helpers->monitor);
        job.run(job.arg);
        weir__lock(&helpers->monitor);
        helpers->free_threads++;
    }
    weir__unlock(&helpers->monitor);
}

static weir_status_t provide_thread(weir__helpers_t *helpers) {
    if (helpers->stopping) return WEIR__FAIL(WEIR_ERROR_ABORTED, "the runtime was closed");
    if (helpers->free_threads > 0) return WEIR_OK;
    struct weir__helper *helper = malloc(sizeof *helper);
    if (helper == NULL) return WEIR__NO_MEMORY("a helper thread");
    weir_status_t status = weir__thread_start(&helper->thread, "weir-helper", serve, helpers);
    if (status != WEIR_OK) {
        free(helper);
        return status;
    }
    helper->next = helpers->threads;
    helpers->threads = helper;
    helpers->free_threads++;
    return WEIR_OK;
}

weir_status_t weir__helpers_post(weir__helpers_t *helpers, weir__job_t *job) {
    weir__lock(&helpers->monitor);
    weir_status_t status = provide_thread(helpers);
    if (status == WEIR_OK) {
        helpers->free_threads--;
        job->next = helpers->jobs;
        helpers->jobs = job;
        uv_cond_signal(&helpers->monitor.changed);
    }
    weir__unlock(&helpers->monitor);
    return status;
}

void weir__helpers_stop(weir__helpers_t *helpers) {
    weir__lock(&helpers->monitor);
    helpers->stopping = true;
    struct weir__helper *helper = helpers->threads;
    helpers->threads = NULL;
    weir__broadcast(&helpers->monitor);
    weir__unlock(&helpers->monitor);

    while (helper != NULL) {
        struct weir__helper *next = helper->next;
        (void)uv_thread_join(&helper->thread);
        free(helper);
        helper = next;
    }
}
