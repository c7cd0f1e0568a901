#include "core/stream/private.h"
#include "core/timeline/fault.h"

enum { GRAPHS_NAMED = 4 };

struct weir__graph {
    weir__resource_t resource;
    weir__device_t *device;
    _Atomic size_t references; /* of its owner and its launches; whoever reads 0 has acquired their use */
    uint64_t repairs;          /* the device's, when the capture began */
    char name[WEIR__NAME_SIZE];

    /* Guarded by the device's lock until the capture has ended, and fixed from then on, but for the link. */
    weir__link_t link;
    weir__stream_t *origin; /* NULL once somebody is ending the capture */
    uint64_t capture;       /* 0 once it has ended */
    void *native;
    weir_access_t *accesses;
    size_t access_count;
    size_t access_capacity;
    bool lacks_accesses;
};

#define GRAPH_AT(at) WEIR__CONTAINER(at, weir__graph_t, link)

/* ---- The device's list ---- */

_Atomic unsigned weir__open_captures;

static void enlist(weir__graph_t *graph) {
    weir__lock(&graph->device->lock);
    weir__list_append(&graph->device->streams->graphs, &graph->link);
    weir__unlock(&graph->device->lock);
}

static void forget(weir__graph_t *graph) {
    weir__lock(&graph->device->lock);
    weir__list_remove(&graph->link);
    weir__unlock(&graph->device->lock);
    free(graph->accesses);
    free(graph);
}

static weir__graph_t *find_capture_locked(weir__device_t *device, uint64_t capture) {
    /* Captures are the newest. */
    for (weir__link_t *link = device->streams->graphs.previous; link != &device->streams->graphs;
         link = link->previous) {
        if (GRAPH_AT(link)->capture == capture) return GRAPH_AT(link);
    }
    return NULL;
}

void weir__graph_release(weir__graph_t *graph) {
    struct weir__streams *streams = graph->device->streams;
    if (atomic_fetch_sub(&graph->references, 1) == 1) atomic_fetch_add(&streams->unused_graphs, 1);
}

static void release_resource(weir__resource_t *resource) {
    weir__graph_release((weir__graph_t *)resource);
}

static weir__graph_t *take_unused(weir__device_t *device) {
    weir__graph_t *found = NULL;
    weir__lock(&device->lock);
    WEIR__EACH_LINK (link, &device->streams->graphs) {
        if (found == NULL && atomic_load(&GRAPH_AT(link)->references) == 0) found = GRAPH_AT(link);
    }
    if (found != NULL) atomic_store(&found->references, 1);
    weir__unlock(&device->lock);
    if (found != NULL) atomic_fetch_sub(&device->streams->unused_graphs, 1);
    return found;
}

weir_status_t weir__graphs_collect(weir__device_t *device) {
    for (weir__graph_t *graph;
         atomic_load(&device->streams->unused_graphs) > 0 && (graph = take_unused(device)) != NULL;) {
        weir_status_t status = WEIR__CALL(device, NULL, graph_destroy, graph->native);
        if (status != WEIR_OK) {
            weir__graph_release(graph);
            return status;
        }
        forget(graph);
    }
    return WEIR_OK;
}

bool weir__graphs_remain(weir__device_t *device) {
    weir__lock(&device->lock);
    bool remain = !weir__list_is_empty(&device->streams->graphs);
    weir__unlock(&device->lock);
    return remain;
}

void weir__graphs_blame(weir__device_t *device, weir_status_t status) {
    if (status != WEIR_ERROR_EXHAUSTED || !device->traits.graphs_use_streams) return;
    char text[WEIR__MESSAGE_SIZE] = "";
    size_t count = 0;
    weir__lock(&device->lock);
    WEIR__EACH_LINK (link, &device->streams->graphs) {
        if (++count <= GRAPHS_NAMED)
            weir__text_append(text, sizeof text, "%s\"%.32s\"", count > 1 ? ", " : "", GRAPH_AT(link)->name);
    }
    weir__unlock(&device->lock);
    /* In front, since the driver's own text may be cut. */
    if (count > 0)
        weir__error_prefix("graphs use streams until they are destroyed, and Weir has %zu, captured on %s%s", count,
                           text, count > GRAPHS_NAMED ? " and others" : "");
}

/* ---- Capturing ---- */

static weir_status_t end_natively(weir__timeline_t *timeline, void **out) {
    return WEIR__CALL(timeline->stream->device, NULL, capture_end, &timeline->native.backend, out);
}

static weir_status_t enqueue_begin(weir__operation_t *operation, void *arg) {
    weir__graph_t *graph = arg;
    if (operation->capture != 0) return weir__refuse_for_capture("captures do not nest");
    if (!weir__can_capture_on(operation->timeline)) return WEIR__INVALID("the vendor's default stream cannot capture");
    weir__timeline_t *timeline = operation->timeline;
    weir_status_t status = WEIR__CALL(graph->device, &timeline->native, capture_begin, &timeline->native.backend);
    weir__graphs_blame(graph->device, status);
    if (status != WEIR_OK) return status;
    if (weir__driver_capture_of(graph->device, &timeline->native, &graph->capture) != WEIR_OK || graph->capture == 0) {
        graph->capture = WEIR_BACKEND_CAPTURE_UNKNOWN;
        graph->lacks_accesses = weir__is_observed_closely(timeline->driver);
    }
    weir__operation_capture(operation, graph->capture);
    graph->repairs = atomic_load(&graph->device->repairs);
    enlist(graph);
    atomic_fetch_add(&weir__open_captures, 1);
    return WEIR_OK;
}

weir_status_t weir__capture_begin(weir__stream_t *stream) {
    if (!weir__can(stream->device, WEIR_CAP_CAPTURE))
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "the driver cannot capture graphs");
    weir__graph_t *graph = malloc(sizeof *graph);
    if (graph == NULL) return WEIR__NO_MEMORY("a graph");
    *graph = (weir__graph_t){{release_resource}, stream->device, 1, .origin = stream};
    weir__stream_name(stream, graph->name);
    (void)weir__graphs_collect(stream->device);
    weir__mark_end(stream, true); /* nothing else could show the end of earlier work before the capture's */
    weir_status_t status =
        weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE | WEIR__MAY_CAPTURE, enqueue_begin, graph);
    if (status != WEIR_OK) free(graph);
    return status;
}

void weir__graph_add_accesses(weir__device_t *device, uint64_t capture, const weir_work_t *work) {
    weir__lock(&device->lock);
    weir__graph_t *graph = find_capture_locked(device, capture);
    size_t count = graph != NULL ? graph->access_count + work->access_count : 0;
    if (graph != NULL && count > graph->access_capacity) {
        weir_access_t *grown = realloc(graph->accesses, 2 * count * sizeof *grown);
        if (grown != NULL) graph->accesses = grown;
        if (grown != NULL) graph->access_capacity = 2 * count;
        graph->lacks_accesses = graph->lacks_accesses || grown == NULL;
    }
    if (graph != NULL && count <= graph->access_capacity) {
        memcpy(graph->accesses + graph->access_count, work->accesses, work->access_count * sizeof *work->accesses);
        graph->access_count = count;
    }
    weir__unlock(&device->lock);
}

static weir__graph_t *claim_capture(weir__stream_t *stream) {
    weir__graph_t *found = NULL;
    weir__lock(&stream->device->lock);
    WEIR__EACH_LINK (link, &stream->device->streams->graphs) {
        if (GRAPH_AT(link)->origin == stream) found = GRAPH_AT(link);
    }
    if (found != NULL) found->origin = NULL;
    weir__unlock(&stream->device->lock);
    return found;
}

static void note_end(weir__graph_t *graph, void *native) {
    weir__lock(&graph->device->lock);
    uint64_t capture = graph->capture;
    graph->capture = 0;
    graph->native = native;
    weir__unlock(&graph->device->lock);
    atomic_fetch_sub(&weir__open_captures, 1);
    WEIR__EACH_STREAM (stream, graph->device) {
        weir__stream_lock(stream);
        if (weir__capture_seen_locked(stream->timeline) == capture) weir__capture_learn_locked(stream->timeline, 0, 0);
        weir__stream_unlock(stream);
    }
}

/* It is no operation, since a stream that has failed meanwhile admits none. */
static weir_status_t finish_capture(weir__graph_t *graph, weir__stream_t *stream, void **out) {
    uint64_t capture = 0;
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    bool ours = weir__capture_ask_locked(timeline, 0, &capture) != WEIR_OK || capture == graph->capture ||
                (capture != 0 && weir__max(capture, graph->capture) == WEIR_BACKEND_CAPTURE_UNKNOWN) ||
                (capture == 0 && weir__timeline_health(timeline) != WEIR_OK);
    ours = ours && weir__timeline_is_reachable_locked(timeline);
    weir__timeline_enter_locked(timeline, false);
    weir__stream_unlock(stream);
    weir_status_t status = ours ? end_natively(timeline, out) : WEIR__INVALID("something else has ended the capture");
    weir__graphs_blame(graph->device, status);
    if (status == WEIR_ERROR_CAPTURING) {
        weir__error_prefix("the capture is lost");
        status = WEIR_ERROR_INVALID_ARGUMENT;
    }
    if (weir__timeline_health(timeline) != WEIR_OK) status = weir__timeline_report(timeline);
    weir__stream_lock(stream);
    weir__timeline_leave_locked(timeline, false);
    weir__stream_unlock(stream);
    return status;
}

/* After a driver's error that left the capture as it was, the caller may try again. */
static bool resume_capture(weir__graph_t *graph, weir__stream_t *stream) {
    weir__error_t error = *weir__error();
    uint64_t capture = 0;
    bool goes_on = weir__capture_of(stream, &capture) != WEIR_OK || capture == graph->capture;
    *weir__error() = error;
    weir__lock(&graph->device->lock);
    if (goes_on) graph->origin = stream;
    weir__unlock(&graph->device->lock);
    return goes_on;
}

static weir_status_t end(weir__graph_t *graph, weir__stream_t *stream) {
    void *native = NULL;
    weir_status_t status = finish_capture(graph, stream, &native);
    if (status != WEIR_OK && native == NULL && resume_capture(graph, stream)) return status;
    note_end(graph, native);
    if (status == WEIR_OK && graph->lacks_accesses) status = WEIR__NO_MEMORY("the graph's accesses");
    if (native == NULL) {
        forget(graph);
        return status != WEIR_OK ? status : WEIR__FAIL(WEIR_ERROR_BACKEND, "the driver gave no graph");
    }
    if (status != WEIR_OK) weir__graph_release(graph);
    return status;
}

weir_status_t weir__capture_end(weir__stream_t *stream, weir__graph_t **out) {
    weir__graph_t *graph = claim_capture(stream);
    if (graph == NULL) return WEIR__INVALID("weir_capture_begin has begun no capture on this stream");
    weir_status_t status = end(graph, stream);
    if (status == WEIR_OK) *out = graph;
    return status;
}

void weir__capture_discard(weir__stream_t *stream) {
    weir__graph_t *graph = weir__can(stream->device, WEIR_CAP_CAPTURE) ? claim_capture(stream) : NULL;
    if (graph != NULL && end(graph, stream) == WEIR_OK) weir__graph_release(graph);
}

void weir__capture_discard_if_released(weir__stream_t *stream) {
    weir__stream_lock(stream);
    bool released = !stream->held && weir__capture_seen_locked(stream->timeline) != 0;
    weir__stream_unlock(stream);
    if (released) weir__capture_discard(stream);
}

static bool is_weirs(weir__device_t *device, uint64_t capture) {
    weir__lock(&device->lock);
    bool found = find_capture_locked(device, capture) != NULL;
    WEIR__EACH_LINK (link, &device->streams->graphs) {
        found = found || (GRAPH_AT(link)->origin != NULL && capture == WEIR_BACKEND_CAPTURE_UNKNOWN);
    }
    weir__unlock(&device->lock);
    return found;
}

weir_status_t weir__check_none_capturing(weir__device_t *device, const char *reason, bool foreign_only) {
    if (!weir__has_captures(device->driver)) return WEIR_OK;
    WEIR__EACH_OWN_STREAM (stream, device) weir__capture_discard_if_released(stream);
    WEIR__EACH_OWN_STREAM (stream, device) {
        uint64_t capture = 0;
        (void)weir__capture_of(stream, &capture); /* whatever would name it asks again */
        if (capture != 0 && !(foreign_only && is_weirs(device, capture)))
            return weir__annotate_stream(stream, weir__refuse_for_capture(reason));
    }
    return WEIR_OK;
}

/* ---- Launching ---- */

typedef struct {
    weir__graph_t *graph;
    const char *name;
} launch_t;

static bool is_outdated(const weir__graph_t *graph) {
    return graph->repairs != atomic_load(&graph->device->repairs);
}

static weir_status_t refuse_outdated(void) {
    return WEIR__FAIL(WEIR_ERROR_ABORTED, "the device has been recovered since the capture; capture the graph again");
}

static weir_status_t enqueue_launch(weir__operation_t *operation, void *arg) {
    const launch_t *launch = arg;
    if (operation->capture != 0) return weir__refuse_for_capture("one graph cannot launch another");
    if (is_outdated(launch->graph)) return WEIR_NOT_READY; /* ABORTED from here would stick to the stream */
    atomic_fetch_add(&launch->graph->references, 1);
    operation->kind = WEIR__GRAPH;
    operation->resource = &launch->graph->resource;
    weir__operation_name(operation, launch->name);
    return WEIR__ENQUEUE(operation, graph_launch, launch->graph->native);
}

static weir_status_t launch_on(weir__stream_t *stream, const void *launch) {
    weir_status_t status = weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE, enqueue_launch, (void *)launch);
    /* There the stream can be aborted only once its launches are known to have ended. */
    if (status == WEIR_OK && stream->device->traits.graphs_use_streams) weir__mark_end(stream, true);
    return status == WEIR_NOT_READY ? refuse_outdated() : status;
}

static weir_status_t launch_observed(weir__stream_t *stream, const launch_t *launch, const weir_work_t *work) {
    const weir__graph_t *graph = launch->graph;
    weir_work_t whole = {sizeof whole, launch->name, graph->accesses, graph->access_count + work->access_count, NULL};
    weir_access_t *both = work->access_count > 0 ? calloc(whole.access_count, sizeof *both) : NULL;
    if (work->access_count > 0 && both == NULL) return WEIR__NO_MEMORY("the graph's accesses");
    for (size_t i = 0; both != NULL && i < whole.access_count; i++)
        both[i] = i < work->access_count ? work->accesses[i] : graph->accesses[i - work->access_count];
    if (both != NULL) whole.accesses = both;
    weir_status_t status = weir__route_observed(stream, &whole, launch_on, launch);
    free(both);
    return status;
}

weir_status_t weir__graph_launch(weir__graph_t *graph, weir__stream_t *stream, const weir_work_t *work) {
    if (graph->device != stream->device) return WEIR__INVALID("the graph belongs to device %d", graph->device->index);
    if (is_outdated(graph)) return refuse_outdated();
    launch_t launch = {graph, work->name != NULL ? work->name : "graph"};
    return weir__is_observed(stream->device->driver) ? launch_observed(stream, &launch, work)
                                                     : launch_on(stream, &launch);
}
