#include "observe/tracer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <weir/observe.h>

#include "base/options.h"
#include "base/paths.h"
#include "base/rank.h"
#include "base/thread.h"
#include "core/api/runtime.h"
#include "core/pool/pool.h"
#include "core/stream/submit.h"
#include "core/timeline/fault.h"
#include "observe/observers.h"
#include "observe/slices.h"

#define WRITING_INTERVAL WEIR_MS(10)
#define WRITER_PATIENCE WEIR_MS(1000)

/* The writer goes to sleep after this many turns without a record, since waking it costs a traced call a system call.
 */
enum { QUIET_TURNS = 5 };

typedef struct {
    weir__handle_t handle;
    /* The slot keeps the lock from one trace to the next, so a record need not retain it. It is a leaf. */
    bool has_lock;
    weir__condlock_t lock;    /* guards the rest */
    _Atomic uint64_t hearing; /* the handle while it is enabled, else 0; also read without the lock, as a hint */
    _Atomic bool timed;       /* work gets timing events; likewise */
    weir__trace_entry_t *entries;
    size_t count;
    uint64_t dropped; /* since the writer last looked */
    bool stepping;
    weir__trace_entry_t step;
    bool asleep; /* the writer, until there is a record or a close */
    bool closing;
    bool exiting; /* the vendor may not be called any more */
    uint64_t deadline;
    bool finished;
    weir__saved_error_t result;
    uint64_t dropped_in_all;

    weir__slices_t *slices; /* these two are the writer's */
    weir__trace_entry_t *taken;
    _Atomic uint64_t progress; /* the writer's, without the lock; only a counter */
} tracer_t;

static void finalize(void *object) {
    tracer_t *tracer = object;
    free(tracer->entries);
    free(tracer->taken);
    weir__handle_finalize(tracer);
}

static weir__table_t tracers = WEIR__TABLE(WEIR__HANDLE_TRACE, "trace", tracer_t, finalize);

/* The handler is installed again once a device is in use, to run before those that the vendor has installed by then. */
static pthread_once_t exit_handler_once = PTHREAD_ONCE_INIT;
static pthread_once_t late_exit_handler_once = PTHREAD_ONCE_INIT;
static void install_exit_handler(void);

#define RETAIN_TRACER(name, value) WEIR__RETAIN(tracer_t, name, tracers, value)

/* ---- Recording ---- */

static bool append_locked(tracer_t *tracer, const weir__trace_entry_t *entry) {
    if (tracer->count == WEIR__MOST_RECORDS) {
        tracer->dropped += entry->kind != WEIR__ENTRY_TICK;
        return false;
    }
    tracer->entries[tracer->count++] = *entry;
    if (tracer->asleep) weir__broadcast(&tracer->lock);
    tracer->asleep = false;
    return true;
}

/* False if it is nothing for a timeline. */
static bool make_entry(const weir__trace_record_t *record, bool timed, weir__trace_entry_t *out) {
    static const struct {
        weir__trace_entry_kind_t kind;
        const char *name;
    } kinds[WEIR__TRACE_CLOSING] = {
        [WEIR__TRACE_SUBMITTING] = {WEIR__ENTRY_TICK, ""},       [WEIR__TRACE_SUBMITTED] = {WEIR__ENTRY_WORK, ""},
        [WEIR__TRACE_RECORDED] = {WEIR__ENTRY_RECORD, "record"}, [WEIR__TRACE_WAITED] = {WEIR__ENTRY_WAIT, "wait"},
        [WEIR__TRACE_HOST_WAITED] = {WEIR__ENTRY_HOST_WAIT, ""}, [WEIR__TRACE_LEASED] = {WEIR__ENTRY_LEASE, ""},
        [WEIR__TRACE_RELEASED] = {WEIR__ENTRY_RELEASE, ""},      [WEIR__TRACE_FAULTED] = {WEIR__ENTRY_FAULT, ""},
        [WEIR__TRACE_RECOVERED] = {WEIR__ENTRY_RECOVERY, ""},
    };
    if (record->kind == WEIR__TRACE_POOL_CHANGED) {
        const weir_pool_info_t *pool = record->pool;
        *out = (weir__trace_entry_t){WEIR__ENTRY_POOL, .began = uv_hrtime(),
                                     .pool = {record->device->index, pool->held, pool->draining, pool->idle}};
        return true;
    }
    if (kinds[record->kind].name == NULL || (record->kind == WEIR__TRACE_SUBMITTING && !(timed && record->untimed)))
        return false;
    *out = (weir__trace_entry_t){kinds[record->kind].kind, record->status, record->stream,
                                 .began = record->began != 0 ? record->began : uv_hrtime(), .span = {0}};
    if (record->point.timeline != NULL)
        out->recording = (weir__recording_key_t){record->point.timeline->stream, (uintptr_t)record->point.timeline,
                                                 record->point.value};
    weir__text_copy(out->name, sizeof out->name, record->name != NULL ? record->name : kinds[record->kind].name);
    if (out->kind == WEIR__ENTRY_WORK) out->span.number = (int64_t)record->bytes;
    if (timed && out->kind <= WEIR__ENTRY_TICK && out->kind != WEIR__ENTRY_RECORD) {
        out->end.point = weir__mark_timed(record->stream, &out->end.event);
        if (out->end.event == NULL) return out->kind != WEIR__ENTRY_TICK;
        (void)pthread_once(&late_exit_handler_once, install_exit_handler);
    } else if (out->kind == WEIR__ENTRY_HOST_WAIT || out->kind == WEIR__ENTRY_RECOVERY) {
        out->span.ended = uv_hrtime();
        out->span.number = weir__thread_id();
    } else if (out->kind == WEIR__ENTRY_WORK) {
        out->span.ended = uv_hrtime();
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
    atomic_fetch_add(&tracer->handle.runtime->driver.observer_count, enabled ? 1 : -1);
    if (atomic_load(&tracer->timed))
        atomic_fetch_add(&tracer->handle.runtime->driver.close_observer_count, enabled ? 1 : -1);
    return true;
}

static void observe_one(const weir__trace_record_t *record, void *trace) {
    weir__tracer_observe(*(uint64_t *)trace, record);
}

weir_status_t weir_trace_enable(weir_trace_t trace, bool enabled) {
    RETAIN_TRACER(tracer, trace);
    weir__lock(&tracer->lock);
    bool changed = set_enabled_locked(tracer, enabled);
    weir__unlock(&tracer->lock);
    WEIR__EACH_DEVICE (device, &tracer->handle.runtime->driver) {
        /* The leases and flags that the trace begins with. */
        if (changed && enabled && atomic_load(&device->active)) weir__pool_describe(device, observe_one, &trace.id);
    }
    weir__handle_release(tracer);
    return WEIR_OK;
}

weir_status_t weir_trace_time_work(weir_trace_t trace, bool timed) {
    RETAIN_TRACER(tracer, trace);
    weir__lock(&tracer->lock);
    if (atomic_exchange(&tracer->timed, timed) != timed && atomic_load(&tracer->hearing) != 0)
        atomic_fetch_add(&tracer->handle.runtime->driver.close_observer_count, timed ? 1 : -1);
    weir__unlock(&tracer->lock);
    weir__handle_release(tracer);
    return WEIR_OK;
}

weir_status_t weir_trace_step(weir_trace_t trace, int64_t number) {
    RETAIN_TRACER(tracer, trace);
    weir__lock(&tracer->lock);
    uint64_t now = uv_hrtime();
    end_step_locked(tracer, now);
    tracer->step = (weir__trace_entry_t){WEIR__ENTRY_STEP, .began = now, .span = {.number = number}};
    tracer->stepping = atomic_load(&tracer->hearing) != 0;
    weir__unlock(&tracer->lock);
    weir__handle_release(tracer);
    return WEIR_OK;
}

/* ---- The writer ---- */

/* Needs the lock, and lets go of it meanwhile. True if no work is pending. */
static bool write_once(tracer_t *tracer) {
    weir__trace_entry_t *entries = tracer->entries;
    size_t count = tracer->count;
    uint64_t dropped = tracer->dropped;
    bool may_ask = !tracer->exiting;
    tracer->entries = tracer->taken;
    tracer->taken = entries;
    tracer->count = tracer->dropped = 0;
    weir__unlock(&tracer->lock);
    weir__slices_add(tracer->slices, entries, count, dropped);
    bool caught_up = !may_ask || weir__slices_advance(tracer->slices);
    weir__lock(&tracer->lock);
    return caught_up;
}

static void write_trace(void *arg) {
    tracer_t *tracer = arg;
    weir__lock(&tracer->lock);
    for (unsigned quiet_turns = 0;;) {
        bool closing = tracer->closing;
        quiet_turns = tracer->count == 0 ? quiet_turns + 1 : 0;
        bool caught_up = write_once(tracer);
        if (closing && (caught_up || weir__remaining(tracer->deadline) == 0)) break;
        if (tracer->closing != closing) continue;
        tracer->asleep =
            caught_up && tracer->count == 0 && (quiet_turns >= QUIET_TURNS || atomic_load(&tracer->hearing) == 0);
        if (tracer->asleep) weir__slices_rest(tracer->slices);
        weir__condlock_wait(&tracer->lock, tracer->asleep ? WEIR_FOREVER : closing ? WEIR_MS(1) : WRITING_INTERVAL);
    }
    weir__unlock(&tracer->lock);

    uint64_t dropped = 0;
    weir__saved_error_t result = weir__error_save(weir__slices_end(tracer->slices, &dropped));
    weir__lock(&tracer->lock);
    tracer->result = result;
    tracer->dropped_in_all = dropped;
    tracer->finished = true;
    weir__broadcast(&tracer->lock);
    weir__unlock(&tracer->lock);
    weir__handle_release(tracer);
}

/* ---- Closing ---- */

static bool replace_in_list(const weir__runtime_t *runtime, uint64_t old_id, uint64_t new_id) {
    for (int i = 0; i < WEIR__MOST_TRACES; i++) {
        uint64_t expected = old_id;
        if (atomic_compare_exchange_strong(&runtime->driver.observers->traces[i], &expected, new_id)) return true;
    }
    return false;
}

static void await_writer_locked(tracer_t *tracer, uint64_t deadline) {
    while (!tracer->finished && weir__condlock_wait_until(&tracer->lock, deadline)) {
    }
}

/* For the one caller that has ended the handle. */
static weir_status_t finish(tracer_t *tracer, uint64_t timeout, bool exiting, uint64_t *out_dropped) {
    (void)replace_in_list(tracer->handle.runtime, weir__slot_id(&tracer->handle.slot), 0);
    weir__lock(&tracer->lock);
    (void)set_enabled_locked(tracer, false);
    tracer->closing = true;
    tracer->exiting = exiting;
    tracer->deadline = weir__deadline(timeout);
    weir__broadcast(&tracer->lock);
    await_writer_locked(tracer, tracer->deadline);
    /* A writer that is only slow has a bounded number of records left, and they are not given up. */
    for (uint64_t seen = UINT64_MAX; !tracer->finished && seen != atomic_load(&tracer->progress);) {
        seen = atomic_load(&tracer->progress);
        await_writer_locked(tracer, weir__deadline(WRITER_PATIENCE));
    }
    weir_status_t status = tracer->finished
                               ? weir__error_restore(&tracer->result)
                               : WEIR__FAIL(WEIR_ERROR_TIMEOUT, "the driver or the file holds up the trace's writer");
    if (tracer->finished && out_dropped != NULL) *out_dropped = tracer->dropped_in_all;
    weir__unlock(&tracer->lock);
    return status;
}

weir_status_t weir_trace_close(weir_trace_t trace, uint64_t timeout, uint64_t *out_dropped) {
    RETAIN_TRACER(tracer, trace);
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) {
        status = weir__slot_invalidate(&tracer->handle.slot) ? finish(tracer, timeout, false, out_dropped)
                                                             : weir__handle_refuse(&tracers, trace.id);
    }
    weir__handle_release(tracer);
    return WEIR__FINISH(status);
}

static void close_now(void *tracer, void *exiting) {
    if (weir__slot_invalidate(tracer)) (void)finish(tracer, 0, exiting != NULL, NULL);
}

static void close_all_at_exit(void) {
    weir__table_visit(&tracers, WEIR__ANY_OWNER, close_now, &(bool){true});
    weir__trace_files_at_exit();
}

static void install_exit_handler(void) {
    (void)atexit(close_all_at_exit);
}

WEIR__COLD static void close_with_runtime(uint64_t trace) {
    tracer_t *tracer = weir__handle_retain(&tracers, trace);
    if (tracer == NULL) return;
    close_now(tracer, NULL);
    weir__handle_release(tracer);
}

WEIR__HOT void weir__tracer_observe(uint64_t trace, const weir__trace_record_t *record) {
    if (record->kind == WEIR__TRACE_CLOSING) {
        close_with_runtime(trace);
        return;
    }
    tracer_t *tracer = weir__handle_lookup(&tracers, trace);
    weir__trace_entry_t entry;
    if (tracer == NULL || atomic_load(&tracer->hearing) != trace ||
        !make_entry(record, atomic_load(&tracer->timed), &entry))
        return;
    weir__lock(&tracer->lock);
    bool kept = atomic_load(&tracer->hearing) == trace && append_locked(tracer, &entry);
    weir__unlock(&tracer->lock);
    if (!kept) weir__recording_release(entry.end);
}

/* ---- Opening ---- */

/* The part that an ordinary load uses is touched now, so that the traced calls take no page faults. */
static weir__trace_entry_t *make_buffer(void) {
    weir__trace_entry_t *entries = malloc(WEIR__MOST_RECORDS * sizeof *entries);
    if (entries != NULL) explicit_bzero(entries, WEIR__MOST_RECORDS / 4 * sizeof *entries);
    return entries;
}

static weir_status_t equip(tracer_t *tracer) {
    weir_status_t status = tracer->has_lock ? WEIR_OK : weir__condlock_init(&tracer->lock);
    tracer->has_lock = status == WEIR_OK;
    memset(&tracer->entries, 0, sizeof *tracer - offsetof(tracer_t, entries));
    atomic_store(&tracer->timed, true);
    tracer->entries = make_buffer();
    tracer->taken = make_buffer();
    return tracer->entries != NULL && tracer->taken != NULL ? status : WEIR__NO_MEMORY("the trace's buffers");
}

typedef weir_status_t (*open_fn)(const char *path, int64_t rank, weir__trace_file_t **out);

/* The writer gets a reference of its own. */
static weir_status_t start_writer(tracer_t *tracer, open_fn open_file, const char *path) {
    weir__trace_file_t *file = NULL;
    weir__driver_t *driver = &tracer->handle.runtime->driver;
    weir_status_t status = open_file(path, weir__rank(driver->options, &driver->log), &file);
    if (status != WEIR_OK) return status;
    if ((tracer->slices = weir__slices_create(driver, file, &tracer->progress)) == NULL) {
        weir__trace_file_close(file);
        return WEIR__NO_MEMORY("the trace's buffers");
    }
    weir__slot_retain(&tracer->handle.slot);
    status = weir__thread_start_detached("weir-trace", &driver->workers.affinity, write_trace, tracer);
    if (status == WEIR_OK) return WEIR_OK;
    weir__error_t cause = *weir__error();
    (void)weir__slices_end(tracer->slices, &(uint64_t){0});
    *weir__error() = cause;
    weir__handle_release(tracer);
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
        weir__slot_publish_unretained(&tracer->handle.slot);
        /* A close that began before the handle was live may have passed it by. */
        if (weir__check_open(&runtime->driver) != WEIR_OK) close_now(tracer, NULL);
        status = weir__check_open(&runtime->driver);
    }
    if (status == WEIR_OK) out->id = id;
    if (status != WEIR_OK) (void)replace_in_list(runtime, id, 0);
    weir__handle_release(tracer);
    return status;
}

weir_status_t weir_trace_open(weir_runtime_t runtime, const char *path, weir_trace_t *out) {
    WEIR__REQUIRE(path);
    WEIR__REQUIRE(out);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) status = open_trace(retained->runtime, weir__trace_file_open, path, out);
    weir__handle_release(retained);
    return WEIR__FINISH(status);
}

static bool is_among(const char *word, const char *const *words) {
    while (*words != NULL && strcasecmp(word, *words) != 0) words++;
    return *words != NULL;
}

/* People take the variable for a switch. NOT_READY if it is off. */
static weir_status_t read_variable(weir__log_t *log, char out[PATH_MAX]) {
    static const char usual_name[] = "weir-trace.json";
    char value[PATH_MAX + 1];
    if (!weir__variable("WEIR_TRACE", value, sizeof value) ||
        is_among(value, (const char *[]){"0", "off", "no", "false", "none", NULL}))
        return WEIR_NOT_READY;
    if (!is_among(value, (const char *[]){"1", "on", "yes", "true", NULL})) return weir__path_expand(out, value);
    weir__log_always(log, WEIR_LOG_WARNING, "WEIR_TRACE=%s names no file, so the trace goes to %s", value, usual_name);
    return weir__path_expand(out, usual_name);
}

weir_status_t weir__tracer_start_from_environment(weir__driver_t *driver) {
    int clock = 0;
    weir_status_t status =
        weir__option_choice(driver->options, "trace", (const char *[]){"device", "host", NULL}, &clock);
    if (status != WEIR_OK) return status;
    char path[PATH_MAX];
    weir_trace_t trace = {0};
    status = read_variable(&driver->log, path);
    if (status == WEIR_OK) status = open_trace((weir__runtime_t *)driver, weir__trace_file_of_process, path, &trace);
    if (status == WEIR_OK) {
        (void)weir_trace_time_work(trace, clock == 0);
        (void)weir_trace_enable(trace, true);
    } else if (status != WEIR_NOT_READY) {
        weir__log_always(&driver->log, WEIR_LOG_WARNING, "WEIR_TRACE: %s", weir__error()->text);
    }
    return WEIR_OK;
}
