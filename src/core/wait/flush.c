#include "core/wait/flush.h"

#include "base/interrupt.h"
#include "core/timeline/fault.h"
#include "core/timeline/state.h"

/* Guarded by its stream's lock. */
struct weir__launch_queue {
    weir_import_options_t options;
    weir__job_t job;
    weir__timeline_t *timeline; /* NULL, or that of which the worker is a user */
    uint64_t goal;
    uint64_t began; /* the flush that is under way */
};

weir__launch_queue_t *weir__launch_queue_create(const weir_import_options_t *options) {
    weir__launch_queue_t *queue = calloc(1, sizeof *queue);
    if (queue == NULL) (void)WEIR__NO_MEMORY("a stream");
    if (queue != NULL) queue->options = *options;
    return queue;
}

void weir__launch_queue_attach(weir__stream_t *stream, weir__launch_queue_t *queue) {
    weir__stream_lock(stream);
    stream->launch_queue = queue;
    weir__stream_unlock(stream);
}

static int call_release(void *queue, void *arg) {
    ((weir__launch_queue_t *)queue)->options.release(arg);
    return 0;
}

static void destroy(weir__launch_queue_t *queue) {
    if (queue->options.release != NULL) (void)weir__call_restricted(call_release, queue, queue->options.arg);
    free(queue);
}

void weir__launch_queue_detach(weir__stream_t *stream) {
    weir__stream_lock(stream);
    weir__launch_queue_t *queue = stream->launch_queue;
    bool idle = queue != NULL && queue->timeline == NULL;
    stream->launch_queue = NULL;
    weir__stream_unlock(stream);
    if (idle) destroy(queue);
}

static int call_flush(void *queue, void *arg) {
    return (int)((weir__launch_queue_t *)queue)->options.flush(arg);
}

/* A queue that has failed launches nothing more, so that too counts as a flush. */
static void flush_once(weir__launch_queue_t *queue, weir__timeline_t *timeline, uint64_t flushed) {
    weir__binding_t binding;
    (void)weir__bind(&binding, timeline->stream->device, &timeline->native);
    weir__error()->source = NULL;
    weir_status_t status = (weir_status_t)weir__call_restricted(call_flush, queue, queue->options.arg);
    (void)weir__unbind(&binding, WEIR_OK);
    if (status == WEIR_OK) return;
    if (weir__error()->source == NULL) weir__error_set(0, "%s", weir_status_name(status));
    weir__error_prefix("its owner's launch queue has failed");
    weir__saved_error_t fault = weir__error_save(status == WEIR_ERROR_ABORTED ? status : WEIR_ERROR_STREAM_FAULT);
    /* The owner may tell of it only once, and a stream keeps its first fault. */
    if (status != WEIR_ERROR_ABORTED && weir__has_failed(timeline))
        weir__log(&timeline->driver->log, WEIR_LOG_ERROR, "%s", fault.text);
    weir__timeline_fail_at(timeline, &fault, flushed + 1);
}

static void run_flushes(void *arg) {
    weir__launch_queue_t *queue = arg;
    weir__timeline_t *timeline = queue->timeline;
    weir__stream_t *stream = timeline->stream;
    weir__stream_lock(stream);
    while (stream->launch_queue == queue && timeline->flushed < queue->goal &&
           weir__timeline_is_reachable_locked(timeline)) {
        uint64_t flushed = timeline->flushed;
        uint64_t covers = timeline->submitted;
        queue->began = uv_hrtime();
        weir__stream_unlock(stream);
        flush_once(queue, timeline, flushed);
        weir__stream_lock(stream);
        weir__timeline_learn_locked(timeline, covers, WEIR__FLUSHED);
        weir__broadcast(&stream->lock);
    }
    queue->timeline = NULL;
    bool detached = stream->launch_queue != queue;
    weir__timeline_leave_locked(timeline, false);
    weir__stream_unlock(stream);
    if (detached) destroy(queue);
}

weir_status_t weir__flush_request_locked(weir__timeline_t *timeline) {
    weir__launch_queue_t *queue = timeline->stream->launch_queue;
    if (!weir__needs_flush_locked(timeline) || !weir__timeline_is_reachable_locked(timeline)) return WEIR_OK;
    queue->goal = timeline->submitted;
    if (queue->timeline != NULL) return WEIR_OK;
    queue->job = (weir__job_t){.run = run_flushes, .arg = queue, .is_rare = true};
    queue->timeline = timeline;
    queue->began = uv_hrtime();
    weir_status_t status = weir__workers_post(&timeline->driver->workers, &queue->job);
    if (status == WEIR_OK) weir__timeline_enter_locked(timeline, false);
    if (status != WEIR_OK) queue->timeline = NULL;
    return status;
}

bool weir__is_flushing_locked(weir__timeline_t *timeline) {
    return timeline->stream->launch_queue != NULL && timeline->stream->launch_queue->timeline == timeline;
}

weir_status_t weir__flush_locked(weir__sync_point_t point, uint64_t deadline, bool faults_ignored) {
    weir__timeline_t *timeline = point.timeline;
    weir_status_t status = timeline->flushed < point.value ? weir__flush_request_locked(timeline) : WEIR_OK;
    if (weir__is_flushing_locked(timeline))
        deadline = weir__max(deadline, timeline->stream->launch_queue->began + WEIR__FLUSH_TIME);
    while (status == WEIR_OK && (faults_ignored || (status = weir__timeline_health(timeline)) == WEIR_OK)) {
        if (!weir__timeline_is_reachable_locked(timeline) || atomic_load(&timeline->driver->phase) == WEIR__CLOSED)
            return WEIR_NOT_READY;
        if (timeline->flushed >= point.value) break;
        if (!weir__condlock_wait_interruptibly(&timeline->stream->lock, deadline)) status = WEIR_ERROR_TIMEOUT;
    }
    return status;
}
