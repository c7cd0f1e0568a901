/* The calls that capture and launch graphs. */
#include <weir/observe.h>

#include "core/stream/capture.h"

#include "base/arguments.h"
#include "core/api/lease.h"
#include "core/api/stream.h"
#include "core/memory/memory.h"
#include "core/wait/poll.h"

typedef struct {
    weir__handle_t handle;
    weir__device_t *device;
    weir__graph_t *graph;
} graph_handle_t;

static void finalize(void *object) {
    weir__graph_release(((graph_handle_t *)object)->graph);
    weir__handle_finalize(object);
}

static weir__table_t graphs = WEIR__TABLE(WEIR__HANDLE_GRAPH, "graph", graph_handle_t, finalize);

weir_status_t weir_stream_is_capturing(weir_stream_t stream, bool *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_STREAM(lease, stream);
    uint64_t capture = 0;
    weir_status_t status = weir__capture_of(lease->stream, &capture);
    if (status == WEIR_OK) *out = capture != 0;
    return WEIR__FINISH_STREAM(lease, status);
}

unsigned weir_capture_count(void) {
    return atomic_load(&weir__open_captures);
}

weir_status_t weir_capture_begin(weir_stream_t stream, uint32_t flags) {
    WEIR__RETAIN_STREAM(lease, stream);
    weir__driver_t *driver = lease->stream->device->driver;
    weir_status_t status = weir__flags_check(flags, 0);
    if (status == WEIR_OK && (status = weir__driver_enter(driver)) == WEIR_OK)
        status = weir__driver_leave(driver, weir__capture_begin(lease->stream));
    return WEIR__FINISH_STREAM(lease, status);
}

static weir_status_t end(weir__stream_t *stream, weir_graph_t *out) {
    weir__graph_t *graph = NULL;
    weir_status_t status = weir__capture_end(stream, &graph);
    if (status != WEIR_OK) return status;
    graph_handle_t *handle = weir__handle_take(&graphs, weir__runtime_of(stream->device));
    if (handle == NULL) {
        weir__graph_release(graph);
        return WEIR_ERROR_OUT_OF_MEMORY;
    }
    handle->device = stream->device;
    handle->graph = graph;
    return weir__handle_publish(&handle->handle, &out->id);
}

weir_status_t weir_capture_end(weir_stream_t stream, weir_graph_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_STREAM(lease, stream);
    weir__driver_t *driver = lease->stream->device->driver;
    weir_status_t status = weir__driver_enter(driver);
    if (status == WEIR_OK) status = weir__driver_leave(driver, end(lease->stream, out));
    return WEIR__FINISH_STREAM(lease, status);
}

weir_status_t weir_graph_launch(weir_graph_t graph, weir_stream_t stream, const weir_work_t *work) {
    WEIR__RETAIN_STREAM(lease, stream);
    graph_handle_t *retained = weir__handle_retain(&graphs, graph.id);
    if (retained == NULL) return WEIR__FINISH_STREAM(lease, weir__handle_refuse(&graphs, graph.id));
    weir_work_t checked;
    weir_status_t status = weir__check_same_runtime(retained->handle.runtime, lease->handle.runtime, "graph");
    if (status == WEIR_OK) status = weir__work_read(work, &checked);
    if (status == WEIR_OK) status = weir__graph_launch(retained->graph, lease->stream, &checked);
    if (status == WEIR_OK && !weir__slot_is_live(&retained->handle.slot, graph.id))
        weir__deferred_follow_launches(retained->graph); /* the destroy may have missed this one */
    weir__handle_release(retained);
    return WEIR__FINISH_STREAM(lease, status);
}

weir_status_t weir_graph_destroy(weir_graph_t graph) {
    WEIR__RETAIN(graph_handle_t, retained, graphs, graph);
    weir__device_t *device = retained->device;
    weir__runtime_retain(weir__runtime_of(device));
    bool first = weir__slot_invalidate(&retained->handle.slot);
    if (first) weir__deferred_follow_launches(retained->graph);
    weir__handle_release(retained);
    if (first && weir__driver_enter(device->driver) == WEIR_OK)
        (void)weir__driver_leave(device->driver, weir__graphs_collect(device));
    weir__runtime_release(weir__runtime_of(device));
    return first ? WEIR_OK : WEIR__FINISH(weir__handle_refuse(&graphs, graph.id));
}
