#include "core/stream/private.h"
#include "core/timeline/fault.h"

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
    if (weir__driver_capture_of(graph->device, &timeline->native, &graph->capture) != WEIR_OK || graph->capture == 0)
        graph->capture = WEIR_BACKEND_CAPTURE_UNKNOWN;
    weir__operation_capture(operation, graph->capture);
    weir__graph_open(graph);
    return WEIR_OK;
}

weir_status_t weir__capture_begin(weir__stream_t *stream) {
    if (!weir__can(stream->device, WEIR_CAP_CAPTURE))
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "the driver cannot capture graphs");
    weir__graph_t *graph = weir__graph_create(stream);
    if (graph == NULL) return WEIR__NO_MEMORY("a graph");
    (void)weir__graphs_collect(stream->device);
    weir__mark_end(stream, true); /* nothing else could show the end of earlier work before the capture's */
    weir_status_t status =
        weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE | WEIR__MAY_CAPTURE, enqueue_begin, graph);
    if (status != WEIR_OK) free(graph);
    return status;
}

static void note_end(weir__device_t *device, uint64_t capture) {
    WEIR__EACH_STREAM (stream, device) {
        weir__stream_lock(stream);
        bool was_in_it = weir__capture_seen_locked(stream->timeline) == capture;
        if (was_in_it) weir__capture_learn_locked(stream->timeline, 0, 0);
        weir__stream_unlock(stream);
        if (was_in_it) weir__mark_if_wanted(stream); /* by a deferred free in the capture */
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
    if (goes_on) weir__graph_unclaim(graph, stream);
    return goes_on;
}

static weir_status_t end(weir__graph_t *graph, weir__stream_t *stream) {
    void *native = NULL;
    weir_status_t status = finish_capture(graph, stream, &native);
    if (status != WEIR_OK && native == NULL && resume_capture(graph, stream)) return status;
    note_end(graph->device, graph->capture);
    weir__graph_close(graph, native);
    if (native == NULL) return status != WEIR_OK ? status : WEIR__FAIL(WEIR_ERROR_BACKEND, "the driver gave no graph");
    if (status == WEIR_OK && graph->lacks_accesses) status = WEIR__NO_MEMORY("the graph's accesses");
    if (status != WEIR_OK) weir__graph_release(graph);
    return status;
}

weir_status_t weir__capture_end(weir__stream_t *stream, weir__graph_t **out) {
    weir__graph_t *graph = weir__graph_claim(stream);
    if (graph == NULL) return WEIR__INVALID("weir_capture_begin has begun no capture on this stream");
    weir_status_t status = end(graph, stream);
    if (status == WEIR_OK) *out = graph;
    return status;
}

typedef struct {
    weir__stream_t *stream;
    bool only_if_released;
} discard_t;

/* It claims the capture under the lock, or that might be the next holder's. */
static weir_status_t discard(void *arg) {
    const discard_t *wanted = arg;
    weir__stream_t *stream = wanted->stream;
    weir__stream_lock(stream);
    weir__graph_t *graph = wanted->only_if_released && stream->held ? NULL : weir__graph_claim(stream);
    weir__stream_unlock(stream);
    if (graph != NULL && end(graph, stream) == WEIR_OK) weir__graph_release(graph);
    return WEIR_OK;
}

static void run_discard(discard_t wanted) {
    static const weir__offload_t how = {WEIR__QUICK_CALLS, sizeof wanted, discard, NULL};
    weir__device_t *device = wanted.stream->device;
    if (atomic_load(&weir__open_captures) == 0) return;
    (void)(weir__offloads_all(device) ? weir__offload(device, &how, &wanted, 0, NULL) : discard(&wanted));
}

void weir__capture_discard(weir__stream_t *stream) {
    run_discard((discard_t){stream, false});
}

void weir__capture_discard_if_released(weir__stream_t *stream) {
    weir__stream_lock(stream);
    bool released = !stream->held && weir__capture_seen_locked(stream->timeline) != 0;
    weir__stream_unlock(stream);
    if (released) run_discard((discard_t){stream, true});
}

weir_status_t weir__check_none_capturing(weir__device_t *device, const char *reason, bool foreign_only) {
    if (!weir__has_captures(device->driver)) return WEIR_OK;
    WEIR__EACH_OWN_STREAM (stream, device) weir__capture_discard_if_released(stream);
    WEIR__EACH_OWN_STREAM (stream, device) {
        uint64_t capture = 0;
        (void)weir__capture_of(stream, &capture); /* whatever would name it asks again */
        if (capture != 0 && !(foreign_only && weir__graphs_own(device, capture)))
            return weir__annotate_stream(stream, weir__refuse_for_capture(reason));
    }
    return WEIR_OK;
}

/* One of Weir's may end between the question and the search, and the next may get its id. So a capture is somebody
 * else's only if it is seen twice, and Weir has begun none in between. */
weir_status_t weir__capture_find_own(weir__stream_t *stream, const char *reason, uint64_t *out) {
    for (uint64_t last_id = 0, last_begun = 0, begun = 0;; last_id = *out, last_begun = begun) {
        weir_status_t status = weir__capture_of(stream, out);
        if (status == WEIR_ERROR_CAPTURING) return status;
        weir__stream_lock(stream);
        if (status != WEIR_OK) *out = weir__capture_seen_locked(stream->timeline);
        begun = weir__capture_last_begun_locked(stream->timeline);
        bool is_beginning = weir__capture_is_beginning_locked(stream->timeline);
        weir__stream_unlock(stream);
        if (*out == 0 || is_beginning || status != WEIR_OK || weir__graphs_hold(stream, *out, NULL)) return WEIR_OK;
        if (*out == last_id && begun == last_begun) return reason != NULL ? weir__refuse_for_capture(reason) : WEIR_OK;
    }
}

/* ---- Launching ---- */

typedef struct {
    weir__graph_t *graph;
    const char *name;
    weir__access_list_t lists[WEIR__ACCESS_LISTS];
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
    const weir__access_list_t *list = &((const launch_t *)launch)->lists[WEIR__FOR_ORDER];
    weir_status_t status =
        weir__enqueue_request(stream, &(weir__request_t){WEIR__ORDERED | WEIR__REPLAYABLE, enqueue_launch,
                                                         (void *)launch, list->accesses, list->count});
    /* There the stream can be aborted only once its launches are known to have ended. */
    if (status == WEIR_OK && stream->device->traits.graphs_use_streams) weir__mark_end(stream, true);
    return status == WEIR_NOT_READY ? refuse_outdated() : status;
}

/* The graph's accesses and the launch's own. It is the caller's to free if it has a capacity. */
static bool join(const weir__access_list_t *captured, const weir_work_t *work, weir__access_list_t *out) {
    size_t count = captured->count + work->access_count;
    *out = (weir__access_list_t){captured->count > 0 ? captured->accesses : (weir_access_t *)work->accesses, count, 0};
    if (captured->count == 0 || work->access_count == 0) return true;
    *out = (weir__access_list_t){calloc(count, sizeof(weir_access_t)), count, count};
    for (size_t i = 0; out->accesses != NULL && i < count; i++)
        out->accesses[i] = i < work->access_count ? work->accesses[i] : captured->accesses[i - work->access_count];
    return out->accesses != NULL;
}

weir_status_t weir__graph_launch(weir__graph_t *graph, weir__stream_t *stream, const weir_work_t *work) {
    if (graph->device != stream->device) return WEIR__INVALID("the graph belongs to device %d", graph->device->index);
    if (is_outdated(graph)) return refuse_outdated();
    launch_t launch = {.graph = graph, .name = work->name != NULL ? work->name : "graph"};
    weir_status_t status = WEIR_OK;
    for (int purpose = 0; purpose < WEIR__ACCESS_LISTS && status == WEIR_OK; purpose++) {
        if (!join(&graph->lists[purpose], work, &launch.lists[purpose]))
            status = WEIR__NO_MEMORY("the graph's accesses");
    }
    const weir__access_list_t *observed = &launch.lists[WEIR__FOR_OBSERVERS];
    if (status == WEIR_OK)
        status =
            weir__route(stream, &(weir_work_t){sizeof *work, launch.name, observed->accesses, observed->count, NULL}, 0,
                        launch_on, &launch);
    for (int purpose = 0; purpose < WEIR__ACCESS_LISTS; purpose++) {
        if (launch.lists[purpose].capacity > 0) free(launch.lists[purpose].accesses);
    }
    return status;
}
