/* The calls by which a monitor looks into streams. */
#include <weir/observe.h>

#include "base/thread.h"
#include "core/api/lease.h"
#include "core/stream/stream.h"
#include "core/stream/watch.h"
#include "core/timeline/history.h"

typedef struct {
    weir_visit_fn of_info; /* one of these two */
    weir_history_fn of_history;
    weir_operation_info_t *operations;
    size_t capacity;
    weir_stream_info_t info;
    weir_history_t history;
} visit_t;

static int call_visitor(void *first, void *arg) {
    const visit_t *visit = first;
    if (visit->of_info != NULL) visit->of_info(&visit->info, arg);
    if (visit->of_history != NULL) visit->of_history(&visit->info, &visit->history, arg);
    return 0;
}

static void visit_streams(weir__device_t *device, visit_t *visit, void *arg) {
    uint32_t count = atomic_load(&device->driver->stream_count); /* the visitor may add more */
    WEIR__EACH_STREAM (stream, device) {
        if (stream->number >= count || !weir__stream_describe(stream, &visit->info)) continue;
        if (visit->of_history != NULL) {
            weir__stream_lock(stream);
            weir__history_read_locked(stream, visit->operations, visit->capacity, &visit->history);
            weir__stream_unlock(stream);
        }
        if (weir__call(call_visitor, visit, arg) != 0) break;
    }
}

weir_status_t weir_device_visit_streams(weir_device_t device, weir_visit_fn fn, void *arg) {
    WEIR__REQUIRE(fn);
    WEIR__RETAIN_DEVICE(retained, device);
    visit_streams(retained->device, &(visit_t){.of_info = fn}, arg);
    return WEIR__FINISH_DEVICE(retained, WEIR_OK);
}

weir_status_t weir_device_visit_history(weir_device_t device, size_t most, weir_history_fn fn, void *arg) {
    WEIR__REQUIRE(fn);
    WEIR__RETAIN_DEVICE(retained, device);
    visit_t visit = {.of_history = fn, .capacity = weir__min(most, WEIR__HISTORY_SIZE)};
    if (most > 0 && (visit.operations = malloc(visit.capacity * sizeof *visit.operations)) == NULL)
        return WEIR__FINISH_DEVICE(retained, WEIR__NO_MEMORY("the history"));
    visit_streams(retained->device, &visit, arg);
    free(visit.operations);
    return WEIR__FINISH_DEVICE(retained, WEIR_OK);
}

weir_status_t weir_history_step(weir_runtime_t runtime, int64_t step) {
    WEIR__RETAIN_RUNTIME(retained, runtime);
    atomic_store_explicit(&retained->runtime->driver.step, step, memory_order_relaxed);
    atomic_store_explicit(&retained->runtime->driver.keeps_history, true, memory_order_relaxed);
    weir__handle_release(retained);
    return WEIR_OK;
}

weir_status_t weir_device_refresh(weir_device_t device) {
    WEIR__RETAIN_DEVICE(retained, device);
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) weir__device_watch(retained->device);
    WEIR__EACH_STREAM (stream, retained->device) {
        if (status == WEIR_OK) weir__stream_refresh(stream);
    }
    return WEIR__FINISH_DEVICE(retained, status);
}

weir_status_t weir_stream_watch(weir_stream_t stream, bool watched) {
    WEIR__RETAIN_STREAM(lease, stream);
    weir__stream_watch(lease->stream, watched);
    return WEIR__FINISH_STREAM(lease, WEIR_OK);
}

weir_status_t weir_stream_mark(weir_stream_t stream, const char *name) {
    WEIR__REQUIRE(name);
    WEIR__RETAIN_STREAM(lease, stream);
    return WEIR__FINISH_STREAM(lease, name[0] != '\0' ? weir__stream_put_mark(lease->stream, name)
                                                      : WEIR__INVALID("a mark needs a name"));
}
