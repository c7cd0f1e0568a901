#include "observe/checker.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/options.h"
#include "core/memory/memory.h"
#include "observe/conflicts.h"
#include "observe/past_leases.h"

struct weir__checker {
    weir__driver_t *driver;
    uv_mutex_t lock; /* guards the rest, and each stream's `line`; it comes before the memory lock */
    weir__shadow_t shadow;
    weir__line_t *lines;
    weir__line_t never; /* of deferred frees, which nothing comes after */
    weir__past_leases_t past_leases;
    uint64_t races;
    bool failed; /* memory ran out, so it has stopped */
    bool told_of_failure;
    bool told_of_forgetting;
};

weir_status_t weir__checker_create(weir__driver_t *driver, weir__checker_t **out) {
    int wanted = 1;
    weir_status_t status =
        weir__option_choice(driver->options, "check", (const char *[]){"races", "none", NULL}, &wanted);
    if (status != WEIR_OK || wanted != 0) return status;
    weir__checker_t *checker = calloc(1, sizeof *checker);
    status = checker != NULL ? weir__mutex_init(&checker->lock) : WEIR__NO_MEMORY("the race checker");
    if (status != WEIR_OK) {
        free(checker);
        return status;
    }
    checker->driver = driver;
    *out = checker;
    return WEIR_OK;
}

void weir__checker_free(weir__checker_t *checker) {
    weir__shadow_free(&checker->shadow);
    for (weir__line_t *line = checker->lines, *next; line != NULL; line = next) {
        next = line->next;
        weir__vector_clock_release((weir__vector_clock_t *)line->follows);
        free(line);
    }
    weir__past_leases_free(&checker->past_leases);
    uv_mutex_destroy(&checker->lock);
    free(checker);
}

weir_status_t weir__checker_count(weir__checker_t *checker, uint64_t *out) {
    weir__mutex_lock(&checker->lock);
    bool failed = checker->failed;
    if (!failed) *out = checker->races;
    weir__mutex_unlock(&checker->lock);
    return failed ? WEIR__NO_MEMORY("the race checker, which has stopped") : WEIR_OK;
}

/* ---- Under the lock. False or NULL means that memory ran out. ---- */

static weir__line_t *add_line(weir__checker_t *checker) {
    weir__line_t *line = calloc(1, sizeof *line);
    if (line == NULL) return NULL;
    line->next = checker->lines;
    return checker->lines = line;
}

static weir__line_t *line_of(weir__checker_t *checker, weir__stream_t *stream) {
    if (stream->line == NULL) stream->line = add_line(checker);
    return stream->line;
}

static void set_follows(weir__line_t *line, weir__vector_clock_t *clock) {
    weir__vector_clock_retain(clock);
    weir__vector_clock_release((weir__vector_clock_t *)line->follows);
    line->follows = (weir__clock_t *)clock;
}

/* The line of an earlier import of that native stream; else one that nothing needs any more, or a new one. */
static weir__line_t *line_for_native(weir__checker_t *checker, const weir__device_t *device, const void *native) {
    weir__line_t *spare = NULL;
    for (weir__line_t *line = checker->lines; line != NULL; line = line->next) {
        if (line->device == device && line->native == native) return line;
        if (line->device != NULL && line->imports == 0 && weir__line_is_settled(line)) spare = line;
    }
    if (spare == NULL && (spare = add_line(checker)) == NULL) return NULL;
    set_follows(spare, NULL);
    spare->device = device;
    spare->native = native;
    return spare;
}

/* What is known of a call before the lock is taken, and what is to be said after it. */
typedef struct {
    const weir__trace_record_t *record;
    weir__work_t work;
    weir__stream_t *twin; /* of an import: Weir's own stream with that native one */
    const void *native;
    weir__conflicts_t conflicts;
} call_t;

static bool import(weir__checker_t *checker, const call_t *call) {
    weir__stream_t *stream = call->record->stream;
    if (stream->line != NULL) stream->line->imports--;
    stream->line =
        call->twin != NULL ? line_of(checker, call->twin) : line_for_native(checker, stream->device, call->native);
    if (stream->line != NULL) stream->line->imports++;
    return stream->line != NULL;
}

static void *key_of(const weir__trace_record_t *record, const weir_access_t *access) {
    weir__device_t *device = record->stream != NULL ? record->stream->device : record->device;
    uint16_t peer = (uint16_t)(access->flags >> WEIR__ACCESS_DEVICE_SHIFT);
    if (peer != 0) device = &device->driver->devices[peer - 1];
    bool local = (access->flags & WEIR__ACCESS_DEVICE_LOCAL) != 0 ||
                 (record->stream != NULL && weir__address_is_device_local(device, access->address));
    return (char *)access->address + (local ? (uintptr_t)(device->index + 1) << WEIR__SHADOW_ADDRESS_BITS : 0);
}

static weir__attempt_t attempt_at(const weir__trace_record_t *record, size_t index) {
    const weir_access_t *access = &record->accesses[index];
    size_t size = access->flags != 0 ? access->size : 0;
    return (weir__attempt_t){.actor = (access->flags & WEIR__ACCESS_BY_CALLER) != 0 ? WEIR__BY_CALLER : WEIR__BY_STREAM,
                             .probe.range = {size > 0 ? key_of(record, access) : NULL, size},
                             .index = index,
                             .probe.writes = (access->flags & WEIR_ACCESS_WRITE) != 0};
}

static bool remember(weir__checker_t *checker, const call_t *call) {
    weir__work_t *work = malloc(sizeof *work);
    if (work == NULL) return false;
    *work = call->work;
    work->references = 1;
    bool complete = true;
    for (size_t i = 0; i < call->record->access_count && complete; i++) {
        weir__attempt_t attempt = attempt_at(call->record, i);
        if (attempt.actor != WEIR__BY_STREAM || attempt.probe.range.size == 0) continue;
        complete =
            weir__shadow_add(&checker->shadow, attempt.probe.range, (weir__touch_t){work, i, attempt.probe.writes});
    }
    weir__work_release(work);
    return complete;
}

static bool submit(weir__checker_t *checker, call_t *call, weir__line_t *line) {
    for (size_t i = 0; i < call->record->access_count; i++) {
        weir__attempt_t attempt = attempt_at(call->record, i);
        /* Also for a read during the call, which the core makes only once the writes ahead of it are done. */
        attempt.probe.line = line;
        attempt.probe.clock = line->follows;
        weir__conflicts_find(&call->conflicts, &checker->shadow, &attempt);
    }
    weir__conflicts_end(&call->conflicts);
    call->work.tick = (weir__tick_t){line, ++line->submitted};
    return remember(checker, call);
}

/* Until a deferred free is carried out, its memory counts as written by work that nothing can follow. */
static bool free_memory(weir__checker_t *checker, call_t *call) {
    bool deferred = call->record->kind == WEIR__TRACE_FREE_DEFERRED;
    weir__attempt_t attempt = attempt_at(call->record, 0);
    attempt.actor = deferred ? WEIR__BY_DEFERRED_FREE : WEIR__BY_FREE;
    attempt.probe.line = &checker->never;
    attempt.probe.clock = (const weir__clock_t *)call->record->clock;
    if (call->record->kind != WEIR__TRACE_FREED) weir__conflicts_find(&call->conflicts, &checker->shadow, &attempt);
    weir__conflicts_end(&call->conflicts);
    call->work = (weir__work_t){.tick = {&checker->never, 1}, .device = -1};
    return weir__shadow_erase(&checker->shadow, attempt.probe.range) && (!deferred || remember(checker, call));
}

static bool widen(weir__vector_clock_t **out_clock, const weir__clock_t *other, weir__line_t *line) {
    weir__clock_t *clock = (weir__clock_t *)*out_clock;
    bool joined = weir__clock_join(&clock, other, line);
    *out_clock = (weir__vector_clock_t *)clock;
    return joined;
}

static bool follow(weir__checker_t *checker, call_t *call) {
    const weir__trace_record_t *record = call->record;
    if (record->kind == WEIR__TRACE_IMPORTED) return import(checker, call);
    if (record->kind == WEIR__TRACE_LEARNED) {
        weir__clock_tell_host((const weir__clock_t *)record->clock);
        return true;
    }
    if (record->handle != 0)
        return widen(record->out_clock, weir__past_leases_find(&checker->past_leases, record->handle), NULL);
    if (record->stream == NULL) return free_memory(checker, call);

    if (record->kind == WEIR__TRACE_RELEASED && record->stream->line == NULL) return true;
    weir__line_t *line = line_of(checker, record->stream);
    if (line == NULL) return false;
    if (record->kind == WEIR__TRACE_SUBMITTING) return submit(checker, call, line);
    if (record->kind == WEIR__TRACE_RELEASED)
        return weir__past_leases_add(&checker->past_leases, atomic_load(&record->stream->handle), line);
    if (record->kind == WEIR__TRACE_WAITED)
        return weir__clock_join(&line->follows, (const weir__clock_t *)record->clock, NULL);
    if (record->kind == WEIR__TRACE_WAITS_DROPPED) {
        set_follows(line, record->clock);
        return true;
    }
    return widen(record->out_clock, NULL, line);
}

/* ---- Without it ---- */

static void find_twin(call_t *call) {
    weir__stream_t *imported = call->record->stream;
    weir__stream_lock(imported);
    call->native = imported->timeline->native.backend.native;
    weir__stream_unlock(imported);
    WEIR__EACH_STREAM (stream, imported->device) {
        weir__stream_lock(stream);
        if (!weir__is_imported(stream) && weir__has_native_locked(stream->timeline) &&
            stream->timeline->native.backend.native == call->native)
            call->twin = stream;
        weir__stream_unlock(stream);
    }
}

static void name_work(call_t *call) {
    weir__stream_t *stream = call->record->stream;
    call->work.device = stream->device->index;
    weir__text_copy(call->work.name, sizeof call->work.name, call->record->name);
    weir__stream_lock(stream);
    weir__text_copy(call->work.stream, sizeof call->work.stream, stream->name);
    weir__stream_unlock(stream);
}

static bool is_new(bool *told, bool condition) {
    bool first = condition && !*told;
    *told = *told || condition;
    return first;
}

void weir__checker_observe(weir__checker_t *checker, const weir__trace_record_t *record) {
    if (record->kind != WEIR__TRACE_WAITED && record->kind != WEIR__TRACE_RELEASED &&
        (record->kind < WEIR__TRACE_SUBMITTING || record->kind > WEIR__TRACE_FREED))
        return;
    if (record->kind == WEIR__TRACE_SUBMITTING && record->access_count == 0) return;
    call_t call = {.record = record};
    if (record->kind == WEIR__TRACE_SUBMITTING) name_work(&call);
    if (record->kind == WEIR__TRACE_IMPORTED) find_twin(&call);

    weir__mutex_lock(&checker->lock);
    if (!checker->failed) checker->failed = !follow(checker, &call) || call.conflicts.incomplete;
    checker->races += call.conflicts.count;
    bool fails = is_new(&checker->told_of_failure, checker->failed);
    bool forgets = is_new(&checker->told_of_forgetting, checker->shadow.has_forgotten);
    weir__mutex_unlock(&checker->lock);

    weir__log_t *log = &checker->driver->log;
    weir__conflicts_report(&call.conflicts, log, &call.work);
    if (fails) weir__log_always(log, WEIR_LOG_WARNING, "the race checker has run out of memory, and stops");
    if (!forgets) return;
    weir__log_always(log, WEIR_LOG_WARNING,
                     "work that nobody has waited for touches over %d ranges; the race checker forgets the "
                     "older half, and may miss races with them",
                     WEIR__MOST_SPANS);
}
