#include "core/stream/private.h"

enum { GRAPHS_NAMED = 4 };

#define GRAPH_AT(at) WEIR__CONTAINER(at, weir__graph_t, link)

_Atomic unsigned weir__open_captures;

/* With WEIR__GRAPH_STAGES it is in no list. */
static void file(weir__graph_t *graph, weir__graph_stage_t stage) {
    struct weir__streams *streams = graph->device->streams;
    weir__lock(&graph->device->lock);
    weir__list_remove(&graph->link);
    if (stage != WEIR__GRAPH_STAGES) weir__list_append(&streams->graphs[stage], &graph->link);
    if (stage == WEIR__GRAPH_UNUSED) atomic_store(&streams->has_unused_graphs, true);
    weir__unlock(&graph->device->lock);
}

static void forget(weir__graph_t *graph) {
    file(graph, WEIR__GRAPH_STAGES);
    for (int purpose = 0; purpose < WEIR__ACCESS_LISTS; purpose++) free(graph->lists[purpose].accesses);
    free(graph);
}

static void release_held(weir__graph_t *graph) {
    for (weir__graph_resource_t *held = graph->resources, *next; held != NULL; held = next) {
        next = held->next;
        held->resource.release(&held->resource);
    }
}

void weir__graph_release(weir__graph_t *graph) {
    if (atomic_fetch_sub(&graph->references, 1) != 1) return;
    release_held(graph);
    file(graph, WEIR__GRAPH_UNUSED);
}

static void release_resource(weir__resource_t *resource) {
    weir__graph_release((weir__graph_t *)resource);
}

/* ---- Captures ---- */

weir__graph_t *weir__graph_create(weir__stream_t *origin) {
    weir__graph_t *graph = malloc(sizeof *graph);
    if (graph == NULL) return NULL;
    *graph = (weir__graph_t){{release_resource}, origin->device, 1, .origin = origin};
    weir__list_init(&graph->link);
    weir__stream_name(origin, graph->name);
    return graph;
}

void weir__graph_open(weir__graph_t *graph) {
    graph->repairs = atomic_load(&graph->device->repairs);
    file(graph, WEIR__GRAPH_CAPTURING);
    atomic_fetch_add(&weir__open_captures, 1);
}

weir__graph_t *weir__graph_claim(weir__stream_t *origin) {
    weir__graph_t *found = NULL;
    weir__lock(&origin->device->lock);
    WEIR__EACH_LINK (link, &origin->device->streams->graphs[WEIR__GRAPH_CAPTURING]) {
        if (GRAPH_AT(link)->origin == origin) found = GRAPH_AT(link);
    }
    if (found != NULL) found->origin = NULL;
    weir__unlock(&origin->device->lock);
    return found;
}

void weir__graph_unclaim(weir__graph_t *graph, weir__stream_t *origin) {
    weir__lock(&graph->device->lock);
    graph->origin = origin;
    weir__unlock(&graph->device->lock);
}

static int by_use_and_address(const void *first, const void *second) {
    const weir_access_t *a = first;
    const weir_access_t *b = second;
    if (a->flags != b->flags) return a->flags < b->flags ? -1 : 1;
    return ((uintptr_t)a->address > (uintptr_t)b->address) - ((uintptr_t)a->address < (uintptr_t)b->address);
}

/* Each launch copies the list, and a graph's kernels use the same few buffers again and again. */
static void merge(weir__access_list_t *list) {
    if (list->count == 0) return;
    qsort(list->accesses, list->count, sizeof *list->accesses, by_use_and_address);
    weir_access_t *last = list->accesses;
    for (const weir_access_t *next = last + 1; next < list->accesses + list->count; next++) {
        size_t offset = (uintptr_t)next->address - (uintptr_t)last->address;
        if (next->flags == last->flags && offset <= last->size) {
            last->size = weir__max(last->size, offset + next->size);
        } else {
            *++last = *next;
        }
    }
    list->count = (size_t)(last - list->accesses) + 1;
}

void weir__graph_close(weir__graph_t *graph, void *native) {
    atomic_fetch_sub(&weir__open_captures, 1);
    graph->native = native;
    file(graph, WEIR__GRAPH_READY);
    if (native != NULL) {
        merge(&graph->lists[WEIR__FOR_ORDER]);
    } else {
        release_held(graph);
        forget(graph);
    }
}

/* A driver need not give an id. */
static bool may_be(const weir__graph_t *graph, uint64_t capture) {
    return graph->capture == capture || weir__max(graph->capture, capture) == WEIR_BACKEND_CAPTURE_UNKNOWN;
}

bool weir__graphs_own(weir__device_t *device, uint64_t capture) {
    bool found = false;
    weir__lock(&device->lock);
    WEIR__EACH_LINK (link, &device->streams->graphs[WEIR__GRAPH_CAPTURING])
        found = found || may_be(GRAPH_AT(link), capture);
    weir__unlock(&device->lock);
    return found;
}

bool weir__graphs_hold(weir__stream_t *stream, uint64_t capture, weir__graph_resource_t *resource) {
    weir__graph_t *found = NULL;
    weir__lock(&stream->device->lock);
    WEIR__EACH_LINK (link, &stream->device->streams->graphs[WEIR__GRAPH_CAPTURING]) {
        weir__graph_t *graph = GRAPH_AT(link);
        if (graph->capture == capture && (capture != WEIR_BACKEND_CAPTURE_UNKNOWN || graph->origin == stream))
            found = graph;
    }
    if (found != NULL && resource != NULL) {
        resource->next = found->resources;
        found->resources = resource;
    }
    weir__unlock(&stream->device->lock);
    return found != NULL;
}

static bool append(weir__access_list_t *list, const weir_access_t *accesses, size_t count) {
    if (list->count + count > list->capacity) {
        weir_access_t *grown = reallocarray(list->accesses, 2 * (list->count + count), sizeof *grown);
        if (grown == NULL) return false;
        list->accesses = grown;
        list->capacity = 2 * (list->count + count);
    }
    memcpy(list->accesses + list->count, accesses, count * sizeof *accesses);
    list->count += count;
    return true;
}

void weir__graphs_add_accesses(weir__device_t *device, uint64_t capture, weir__purpose_t purpose,
                               const weir_access_t *accesses, size_t count) {
    if (count == 0) return;
    weir__lock(&device->lock);
    WEIR__EACH_LINK (link, &device->streams->graphs[WEIR__GRAPH_CAPTURING]) {
        weir__graph_t *graph = GRAPH_AT(link);
        if (may_be(graph, capture) && !append(&graph->lists[purpose], accesses, count)) graph->lacks_accesses = true;
    }
    weir__unlock(&device->lock);
}

/* ---- The end ---- */

/* It counts as ready again meanwhile, so that no other thread takes it and a close waits for it. */
static weir__graph_t *take_unused(weir__device_t *device) {
    weir__link_t *lists = device->streams->graphs;
    weir__lock(&device->lock);
    weir__link_t *link = weir__list_is_empty(&lists[WEIR__GRAPH_UNUSED]) ? NULL : lists[WEIR__GRAPH_UNUSED].next;
    if (link != NULL) weir__list_remove(link);
    if (link != NULL) weir__list_append(&lists[WEIR__GRAPH_READY], link);
    atomic_store(&device->streams->has_unused_graphs, !weir__list_is_empty(&lists[WEIR__GRAPH_UNUSED]));
    weir__unlock(&device->lock);
    return link != NULL ? GRAPH_AT(link) : NULL;
}

weir_status_t weir__graphs_collect(weir__device_t *device) {
    for (weir__graph_t *graph;
         atomic_load(&device->streams->has_unused_graphs) && (graph = take_unused(device)) != NULL;) {
        weir_status_t status = weir__driver_release(device, WEIR__GRAPH_OBJECT, graph->native);
        if (status != WEIR_OK) return file(graph, WEIR__GRAPH_UNUSED), status;
        forget(graph);
    }
    return WEIR_OK;
}

bool weir__graphs_remain(weir__device_t *device) {
    bool remain = false;
    weir__lock(&device->lock);
    for (int stage = 0; stage < WEIR__GRAPH_STAGES; stage++)
        remain = remain || !weir__list_is_empty(&device->streams->graphs[stage]);
    weir__unlock(&device->lock);
    return remain;
}

void weir__graphs_blame(weir__device_t *device, weir_status_t status) {
    if (status != WEIR_ERROR_EXHAUSTED || !device->traits.graphs_use_streams) return;
    char text[WEIR__MESSAGE_SIZE] = "";
    size_t count = 0;
    weir__lock(&device->lock);
    for (int stage = 0; stage < WEIR__GRAPH_STAGES; stage++) {
        WEIR__EACH_LINK (link, &device->streams->graphs[stage]) {
            if (++count <= GRAPHS_NAMED)
                weir__text_append(text, sizeof text, "%s\"%.32s\"", count > 1 ? ", " : "", GRAPH_AT(link)->name);
        }
    }
    weir__unlock(&device->lock);
    /* In front, since the driver's own text may be cut. */
    if (count > 0)
        weir__error_prefix("graphs use streams until they are destroyed, and Weir has %zu, captured on %s%s", count,
                           text, count > GRAPHS_NAMED ? " and others" : "");
}
