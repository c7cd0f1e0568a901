#include "observe/tracer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <weir/observe.h>

#include "base/thread.h"
#include "core/enqueue.h"
#include "core/fault.h"
#include "core/runtime.h"
#include "observe/observers.h"
#include "observe/timeline.h"

#define WRITING_INTERVAL WEIR_MS(10)
#define WRITER_PATIENCE WEIR_MS(1000)

typedef struct {
    weir__handle_t handle;
    /* The slot keeps the monitor from one trace to the next, so news needs no pin. Only an event cache's lock comes
     * after it. */
    bool has_monitor;
    weir__monitor_t monitor;  /* guards the rest */
    _Atomic uint64_t hearing; /* the handle while it is enabled, else 0; also read without the lock, as a hint */
    weir__record_t *records;
    size_t count;
    uint64_t dropped; /* since the writer last looked */
    bool stepping;
    weir__record_t step;
    bool asleep; /* the writer, until it is enabled or closed */
    bool closing;
    bool exiting; /* the vendor may not be called any more */
    uint64_t deadline;
    bool finished;
    weir__fault_t result;
    uint64_t dropped_in_all;

    weir__timeline_t *timeline; /* these two are the writer's */
    weir__record_t *taken;
} tracer_t;

static void finalize(void *object) {
    tracer_t *tracer = object;
    free(tracer->records);
    free(tracer->taken);
    weir__handle_finalize(tracer);
}

static weir__table_t tracers = WEIR__TABLE(WEIR__HANDLE_TRACE, "trace", tracer_t, finalize);

/* The handler is installed again once a device is in use, to run before those that the vendor has installed by then. */
static pthread_once_t exit_handler_once = PTHREAD_ONCE_INIT;
static pthread_once_t late_exit_handler_once = PTHREAD_ONCE_INIT;
static void install_exit_handler(void);

#define PIN_TRACER(name, value) WEIR__PIN(tracer_t, name, tracers, value)

/* ---- Recording ---- */

static bool append_locked(tracer_t *tracer, const weir__record_t *record) {
    if (tracer->count == WEIR__MOST_RECORDS) {
        tracer->dropped += record->kind != WEIR__RECORD_TICK;
        return false;
    }
    tracer->records[tracer->count++] = *record;
    return true;
}

static weir__record_t pool_record(const weir__device_t *device) {
    const uint32_t *counts = device->pool.counts;
    return (weir__record_t){
        WEIR__RECORD_POOL, .began = uv_hrtime(),
        .pool = {device->index, counts[WEIR__SLOT_HELD], counts[WEIR__SLOT_DRAINING], counts[WEIR__SLOT_IDLE]}};
}

static weir__recording_key_t key_of(weir__point_t point) {
    return (weir__recording_key_t){point.queue != NULL ? point.queue->stream : NULL, (uintptr_t)point.queue,
                                   point.position};
}

/* False if it is nothing for a timeline. */
static bool make_record(const weir__news_t *news, weir__record_t *out) {
    static const struct {
        weir__record_kind_t kind;
        const char *name;
    } kinds[WEIR__NEWS_CLOSING] = {
        [WEIR__NEWS_SUBMITTING] = {WEIR__RECORD_TICK, ""},       [WEIR__NEWS_SUBMITTED] = {WEIR__RECORD_WORK, ""},
        [WEIR__NEWS_RECORDED] = {WEIR__RECORD_RECORD, "record"}, [WEIR__NEWS_WAITED] = {WEIR__RECORD_WAIT, "wait"},
        [WEIR__NEWS_HOST_WAITED] = {WEIR__RECORD_HOST_WAIT, ""}, [WEIR__NEWS_LEASED] = {WEIR__RECORD_LEASE, ""},
        [WEIR__NEWS_LET_GO] = {WEIR__RECORD_LET_GO, ""},         [WEIR__NEWS_FAULTED] = {WEIR__RECORD_FAULT, ""},
        [WEIR__NEWS_RECOVERED] = {WEIR__RECORD_RECOVERY, ""},
    };
    if (news->kind == WEIR__NEWS_POOL_CHANGED) {
        *out = pool_record(news->device);
        return true;
    }
    if (kinds[news->kind].name == NULL || (news->kind == WEIR__NEWS_SUBMITTING && !news->untimed)) return false;
    *out = (weir__record_t){kinds[news->kind].kind, news->status, news->stream,
                            .began = news->began != 0 ? news->began : uv_hrtime(), .recording = key_of(news->point)};
    weir__text_copy(out->name, sizeof out->name, news->name != NULL ? news->name : kinds[news->kind].name);
    if (out->kind <= WEIR__RECORD_TICK && out->kind != WEIR__RECORD_RECORD) {
        out->end.point = weir__mark_timed(news->stream, &out->end.clock);
        if (out->end.clock == NULL) return out->kind != WEIR__RECORD_TICK;
        (void)pthread_once(&late_exit_handler_once, install_exit_handler);
    } else if (out->kind == WEIR__RECORD_HOST_WAIT || out->kind == WEIR__RECORD_RECOVERY) {
        out->span.ended = uv_hrtime();
        out->span.number = weir__thread_id();
    }
    return true;
}

static void end_step_locked(tracer_t *tracer, uint64_t now) {
    tracer->step.span.ended = now;
    if (tracer->stepping) (void)append_locked(tracer, &tracer->step);
    tracer->stepping = false;
}

/* False if it was so already, or is closing. */
static bool set_enabled_locked(tracer_t *tracer, bool enabled) {
    if (enabled == (atomic_load(&tracer->hearing) != 0) || tracer->closing) return false;
    end_step_locked(tracer, uv_hrtime());
    atomic_store(&tracer->hearing, enabled ? weir__slot_id(&tracer->handle.slot) : 0);
    atomic_fetch_add(&tracer->handle.runtime->observer_count, enabled ? 1 : -1);
    if (tracer->asleep) weir__broadcast(&tracer->monitor);
    return true;
}

/* The leases and flags that the trace begins with. */
static void describe_device(uint64_t trace, weir__device_t *device) {
    if (!atomic_load(&device->active)) return;
    weir__lock(&device->monitor);
    weir__tracer_hear(trace, &(weir__news_t){WEIR__NEWS_POOL_CHANGED, .device = device});
    WEIR__EACH_STREAM (stream, device) {
        if (stream->kind != WEIR_STREAM_POOLED) continue;
        weir__lock(&stream->monitor);
        if (stream->held)
            weir__tracer_hear(trace, &(weir__news_t){WEIR__NEWS_LEASED, .stream = stream, .name = stream->name});
        weir__unlock(&stream->monitor);
    }
    weir__unlock(&device->monitor);
}

weir_status_t weir_trace_enable(weir_trace_t trace, bool enabled) {
    PIN_TRACER(tracer, trace);
    weir__lock(&tracer->monitor);
    bool changed = set_enabled_locked(tracer, enabled);
    weir__unlock(&tracer->monitor);
    WEIR__EACH_DEVICE (device, tracer->handle.runtime) {
        if (changed && enabled) describe_device(trace.id, device);
    }
    weir__unpin(tracer);
    return WEIR_OK;
}

weir_status_t weir_trace_step(weir_trace_t trace, int64_t number) {
    PIN_TRACER(tracer, trace);
    weir__lock(&tracer->monitor);
    uint64_t now = uv_hrtime();
    end_step_locked(tracer, now);
    tracer->step = (weir__record_t){WEIR__RECORD_STEP, .began = now, .span = {.number = number}};
    tracer->stepping = atomic_load(&tracer->hearing) != 0;
    weir__unlock(&tracer->monitor);
    weir__unpin(tracer);
    return WEIR_OK;
}

/* ---- The writer ---- */

/* Needs the lock, and lets go of it meanwhile. True if no work is pending. */
static bool write_once(tracer_t *tracer) {
    weir__record_t *records = tracer->records;
    size_t count = tracer->count;
    uint64_t dropped = tracer->dropped;
    bool may_ask = !tracer->exiting;
    tracer->records = tracer->taken;
    tracer->taken = records;
    tracer->count = tracer->dropped = 0;
    weir__unlock(&tracer->monitor);
    weir__timeline_add(tracer->timeline, records, count, dropped);
    bool caught_up = !may_ask || weir__timeline_advance(tracer->timeline);
    weir__lock(&tracer->monitor);
    return caught_up;
}

static void write_trace(void *arg) {
    tracer_t *tracer = arg;
    weir__lock(&tracer->monitor);
    for (;;) {
        bool closing = tracer->closing;
        bool caught_up = write_once(tracer);
        if (closing && (caught_up || weir__remaining(tracer->deadline) == 0)) break;
        if (tracer->closing != closing) continue;
        tracer->asleep = caught_up && tracer->count == 0 && atomic_load(&tracer->hearing) == 0;
        if (tracer->asleep) weir__timeline_rest(tracer->timeline);
        weir__monitor_wait(&tracer->monitor, tracer->asleep ? WEIR_FOREVER : closing ? WEIR_MS(1) : WRITING_INTERVAL);
    }
    weir__unlock(&tracer->monitor);

    uint64_t dropped = 0;
    weir__fault_t result = weir__fault_from_cause(weir__timeline_end(tracer->timeline, &dropped));
    weir__lock(&tracer->monitor);
    tracer->result = result;
    tracer->dropped_in_all = dropped;
    tracer->finished = true;
    weir__broadcast(&tracer->monitor);
    weir__unlock(&tracer->monitor);
    weir__unpin(tracer);
}

/* ---- Closing ---- */

static bool replace_in_list(const weir__runtime_t *runtime, uint64_t old_id, uint64_t new_id) {
    for (int i = 0; i < WEIR__MOST_TRACES; i++) {
        uint64_t expected = old_id;
        if (atomic_compare_exchange_strong(&runtime->observers->traces[i], &expected, new_id)) return true;
    }
    return false;
}

/* For the one caller that has ended the handle. */
static weir_status_t finish(tracer_t *tracer, uint64_t timeout, bool exiting, uint64_t *out_dropped) {
    (void)replace_in_list(tracer->handle.runtime, weir__slot_id(&tracer->handle.slot), 0);
    weir__lock(&tracer->monitor);
    (void)set_enabled_locked(tracer, false);
    tracer->closing = true;
    tracer->exiting = exiting;
    tracer->deadline = weir__deadline(timeout);
    weir__broadcast(&tracer->monitor);
    uint64_t patience =
        weir__deadline(timeout < WEIR_FOREVER - WRITER_PATIENCE ? timeout + WRITER_PATIENCE : WEIR_FOREVER);
    while (!tracer->finished && weir__remaining(patience) > 0)
        weir__monitor_wait(&tracer->monitor, weir__remaining(patience));
    weir_status_t status = tracer->finished
                               ? weir__fault_to_cause(&tracer->result)
                               : WEIR__FAIL(WEIR_ERROR_TIMEOUT, "the driver or the file holds up the trace's writer");
    if (tracer->finished && out_dropped != NULL) *out_dropped = tracer->dropped_in_all;
    weir__unlock(&tracer->monitor);
    return status;
}

weir_status_t weir_trace_close(weir_trace_t trace, uint64_t timeout, uint64_t *out_dropped) {
    PIN_TRACER(tracer, trace);
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) {
        status = weir__slot_retire(&tracer->handle.slot) ? finish(tracer, timeout, false, out_dropped)
                                                         : weir__handle_refuse(&tracers, trace.id);
    }
    weir__unpin(tracer);
    return WEIR__FINISH(status);
}

static void close_now(void *tracer, void *exiting) {
    if (weir__slot_retire(tracer)) (void)finish(tracer, 0, exiting != NULL, NULL);
}

static void close_all_at_exit(void) {
    weir__table_visit(&tracers, WEIR__ANY_OWNER, close_now, &(bool){true});
    weir__trace_files_at_exit();
}

static void install_exit_handler(void) {
    (void)atexit(close_all_at_exit);
}

static void close_with_runtime(uint64_t trace) {
    tracer_t *tracer = weir__handle_pin(&tracers, trace);
    if (tracer == NULL) return;
    close_now(tracer, NULL);
    weir__unpin(tracer);
}

void weir__tracer_hear(uint64_t trace, const weir__news_t *news) {
    if (news->kind == WEIR__NEWS_CLOSING) {
        close_with_runtime(trace);
        return;
    }
    tracer_t *tracer = weir__handle_peek(&tracers, trace);
    weir__record_t record;
    if (tracer == NULL || atomic_load(&tracer->hearing) != trace || !make_record(news, &record)) return;
    weir__lock(&tracer->monitor);
    bool kept = atomic_load(&tracer->hearing) == trace && append_locked(tracer, &record);
    weir__unlock(&tracer->monitor);
    if (!kept) weir__recording_release(record.end);
}

/* ---- Opening ---- */

/* The part that an ordinary load uses is touched now, so that the traced calls take no page faults. */
static weir__record_t *make_buffer(void) {
    weir__record_t *records = malloc(WEIR__MOST_RECORDS * sizeof *records);
    if (records != NULL) explicit_bzero(records, WEIR__MOST_RECORDS / 4 * sizeof *records);
    return records;
}

static weir_status_t equip(tracer_t *tracer) {
    weir_status_t status = tracer->has_monitor ? WEIR_OK : weir__monitor_init(&tracer->monitor);
    tracer->has_monitor = status == WEIR_OK;
    memset(&tracer->records, 0, sizeof *tracer - offsetof(tracer_t, records));
    tracer->records = make_buffer();
    tracer->taken = make_buffer();
    return tracer->records != NULL && tracer->taken != NULL ? status : WEIR__NO_MEMORY("the trace's buffers");
}

typedef weir_status_t (*open_fn)(const char *path, weir__trace_file_t **out);

/* The writer gets a pin of its own. */
static weir_status_t start_writer(tracer_t *tracer, open_fn open_file, const char *path) {
    weir__trace_file_t *file = NULL;
    weir_status_t status = open_file(path, &file);
    if (status != WEIR_OK) return status;
    if ((tracer->timeline = weir__timeline_create(tracer->handle.runtime, file)) == NULL) {
        weir__trace_file_close(file);
        return WEIR__NO_MEMORY("the trace's buffers");
    }
    weir__slot_retain(&tracer->handle.slot);
    status = weir__thread_start_detached("weir-trace", write_trace, tracer);
    if (status == WEIR_OK) return WEIR_OK;
    weir__cause_t cause = *weir__cause();
    (void)weir__timeline_end(tracer->timeline, &(uint64_t){0});
    *weir__cause() = cause;
    weir__unpin(tracer);
    return status;
}

static weir_status_t open_trace(weir__runtime_t *runtime, open_fn open_file, const char *path, weir_trace_t *out) {
    (void)pthread_once(&exit_handler_once, install_exit_handler);
    tracer_t *tracer = weir__handle_take(&tracers, runtime);
    if (tracer == NULL) return WEIR_ERROR_OUT_OF_MEMORY;
    uint64_t id = weir__slot_id(&tracer->handle.slot);
    weir__slot_retain(&tracer->handle.slot);
    weir_status_t status = equip(tracer);
    if (status == WEIR_OK && !replace_in_list(runtime, 0, id)) {
        status = WEIR__FAIL(WEIR_ERROR_EXHAUSTED, "the runtime has %d traces open already", WEIR__MOST_TRACES);
    }
    if (status == WEIR_OK) status = start_writer(tracer, open_file, path);
    if (status == WEIR_OK) {
        weir__slot_publish_unpinned(&tracer->handle.slot);
        /* A close that began before the handle was live may have passed it by. */
        if (weir__check_open(runtime) != WEIR_OK) close_now(tracer, NULL);
        status = weir__check_open(runtime);
    }
    if (status == WEIR_OK) out->id = id;
    if (status != WEIR_OK) (void)replace_in_list(runtime, id, 0);
    weir__unpin(tracer);
    return status;
}

weir_status_t weir_trace_open(weir_runtime_t runtime, const char *path, weir_trace_t *out) {
    WEIR__REQUIRE(path);
    WEIR__REQUIRE(out);
    WEIR__PIN_RUNTIME(pinned, runtime);
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) status = open_trace(pinned->runtime, weir__trace_file_open, path, out);
    weir__unpin(pinned);
    return WEIR__FINISH(status);
}

void weir__tracer_start_from_environment(weir__runtime_t *runtime) {
    const char *path = secure_getenv("WEIR_TRACE");
    weir_trace_t trace = {0};
    if (path == NULL || path[0] == '\0') return;
    if (open_trace(runtime, weir__trace_file_of_process, path, &trace) == WEIR_OK) {
        (void)weir_trace_enable(trace, true);
    } else {
        weir__log_always(&runtime->log, WEIR_LOG_WARNING, "WEIR_TRACE: %s", weir__cause()->text);
    }
}
