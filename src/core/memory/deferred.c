/* Frees that wait for work, and the allocations that carry them out. */
#include "base/thread.h"
#include "core/memory/private.h"
#include "core/stream/capture.h"
#include "core/wait/wait.h"

/* How many busy streams an allocation asks about, while there is memory. */
enum { STREAMS_ASKED = 16 };

/* How often it tries again because other threads have freed something meanwhile. */
enum { MOST_ATTEMPTS = 64 };

typedef struct {
    weir__timepoint_t timepoint;
    weir__deferred_t *deferred;
    weir__sync_point_t point; /* holds its timeline */
    uint64_t capture;         /* that the stream is in, or 0 */
    weir__graph_resource_t graph;
} condition_t;

struct weir__deferred {
    weir__link_t link;              /* among those that are due */
    weir__allocation_t *allocation; /* or NULL, and a call: */
    void (*fn)(void *arg);
    void *arg;
    weir__vector_clock_t *clock; /* held: the work that the call tells the program is done */
    struct weir__memory *memory;
    _Atomic size_t remaining; /* whoever lowers it to 0 has acquired the others' use */
    bool waits_for_graph;
    size_t count;
    size_t capacity;
    condition_t conditions[];
};

static void discard(weir__deferred_t *deferred) {
    while (deferred != NULL && deferred->count > 0)
        weir__timeline_release(deferred->conditions[--deferred->count].point.timeline);
    if (deferred != NULL) weir__vector_clock_release(deferred->clock);
    free(deferred);
}

static weir_status_t make_room(weir__deferred_t **deferred) {
    size_t count = *deferred != NULL ? (*deferred)->count : 0;
    if (*deferred != NULL && count < (*deferred)->capacity) return WEIR_OK;
    weir__deferred_t *grown = realloc(*deferred, sizeof *grown + (2 * count + 1) * sizeof *grown->conditions);
    if (grown == NULL) return WEIR__NO_MEMORY("a deferred free");
    if (*deferred == NULL) memset(grown, 0, sizeof *grown);
    grown->capacity = 2 * count + 1;
    *deferred = grown;
    return WEIR_OK;
}

static weir__sync_point_t released_end(weir__stream_t *import) {
    weir__stream_lock(import);
    weir__sync_point_t end = weir__timeline_released_end_locked(weir__timeline_retain(import->timeline));
    weir__stream_unlock(import);
    return end;
}

weir_status_t weir__deferred_add(weir__deferred_t **deferred, weir__stream_t *stream, bool released) {
    weir_status_t status = make_room(deferred);
    if (status != WEIR_OK) return status;
    (*deferred)->conditions[(*deferred)->count++] = (condition_t){
        .point = released && weir__is_imported(stream) ? released_end(stream) : weir__stream_snapshot(stream)};
    return WEIR_OK;
}

void weir__deferred_add_graph(weir__deferred_t *deferred, uint64_t capture) {
    deferred->conditions[deferred->count - 1].capture = capture;
    deferred->waits_for_graph = deferred->waits_for_graph || capture != 0;
}

weir_status_t weir__deferred_note_released(weir__deferred_t **deferred, weir__driver_t *driver, uint64_t handle) {
    weir_status_t status = make_room(deferred);
    if (status == WEIR_OK && weir__is_observed_closely(driver))
        WEIR__EMIT(driver, WEIR__TRACE_CLOCK_WANTED, .handle = handle, .out_clock = &(*deferred)->clock);
    return status;
}

static void count_down(weir__deferred_t *deferred) {
    struct weir__memory *memory = deferred->memory;
    if (atomic_fetch_sub(&deferred->remaining, 1) != 1) return;
    weir__lock(&memory->lock);
    weir__list_append(&memory->due, &deferred->link);
    weir__unlock(&memory->lock);
}

static void on_release(weir__timepoint_t *timepoint, const weir__saved_error_t *early) {
    (void)early;
    const condition_t *condition = (condition_t *)timepoint;
    atomic_fetch_sub(&condition->point.timeline->stream->pending_frees, 1);
    count_down(condition->deferred);
}

static void on_graph_end(weir__resource_t *resource) {
    count_down(WEIR__CONTAINER(resource, condition_t, graph.resource)->deferred);
}

/* If another thread has ended the capture since, the free counts as made after that. */
static void subscribe_to_graph(condition_t *condition, weir__stream_t *stream) {
    condition->graph.resource.release = on_graph_end;
    atomic_fetch_add(&condition->deferred->remaining, 1);
    if (!weir__graphs_hold(stream, condition->capture, &condition->graph)) count_down(condition->deferred);
}

static void subscribe(weir__deferred_t *deferred, weir__device_t *device) {
    deferred->memory = device->memory;
    atomic_init(&deferred->remaining, deferred->count + 1);
    atomic_fetch_add(&device->memory->deferred, 1);
    for (condition_t *condition = deferred->conditions; condition < deferred->conditions + deferred->count;
         condition++) {
        weir__stream_t *stream = condition->point.timeline->stream;
        if (stream->device != device) atomic_store(&device->memory->waits_elsewhere, true);
        condition->deferred = deferred;
        if (condition->capture != 0) subscribe_to_graph(condition, stream);
        atomic_fetch_add(&stream->pending_frees, 1);
        weir__stream_lock(stream);
        weir__timepoint_add_locked(&condition->timepoint, condition->point, WEIR__ON_RELEASE, on_release);
        weir__stream_unlock(stream);
    }
    count_down(deferred);
}

/* A close that has begun since frees the memory itself, but not before the commit has left the driver. */
static weir_status_t begin_commit(weir__deferred_t **deferred, weir_status_t status, weir__driver_t *driver) {
    if (status == WEIR_OK && *deferred == NULL) status = make_room(deferred);
    if (status == WEIR_OK) status = weir__check_open(driver);
    if (status == WEIR_OK && !weir__rundown_enter(&driver->calls)) status = weir__check_open(driver);
    for (size_t i = 0; status == WEIR_OK && i < (*deferred)->count; i++)
        weir__vector_clock_cover(&(*deferred)->clock, (*deferred)->conditions[i].point.timeline->stream);
    return status;
}

weir_status_t weir__deferred_commit(weir__deferred_t *deferred, weir_status_t status, weir__device_t *device,
                                    void *pointer) {
    status = begin_commit(&deferred, status, device->driver);
    bool entered = status == WEIR_OK;
    if (entered) status = weir__allocation_claim(device, pointer, false, &deferred->allocation);
    if (status == WEIR_OK) {
        /* A graph's launches may still use it, so observers must not count it as gone. */
        weir__allocation_emit(
            deferred->allocation,
            (weir__trace_record_t){deferred->waits_for_graph ? WEIR__TRACE_FREEING : WEIR__TRACE_FREE_DEFERRED,
                                   .clock = deferred->clock});
        subscribe(deferred, device);
    } else {
        discard(deferred);
    }
    return entered ? weir__driver_leave(device->driver, status) : status;
}

weir_status_t weir__deferred_commit_call(weir__deferred_t *deferred, weir_status_t status, weir__device_t *device,
                                         void (*fn)(void *arg), void *arg) {
    if ((status = begin_commit(&deferred, status, device->driver)) != WEIR_OK) {
        discard(deferred);
        return status;
    }
    deferred->fn = fn;
    deferred->arg = arg;
    subscribe(deferred, device);
    return weir__driver_leave(device->driver, WEIR_OK);
}

static void do_nothing(void *arg) {
    (void)arg;
}

/* Only a stream that something deferred waits for is polled, so this defers an empty call behind the launches. */
void weir__deferred_follow_launches(weir__graph_t *graph) {
    weir__deferred_t *deferred = NULL;
    if (graph->resources == NULL || begin_commit(&deferred, WEIR_OK, graph->device->driver) != WEIR_OK) {
        discard(deferred);
        return;
    }
    WEIR__EACH_STREAM (stream, graph->device) {
        if (make_room(&deferred) != WEIR_OK) break;
        weir__stream_lock(stream);
        weir__sync_point_t launch = weir__timeline_last_holder_locked(stream->timeline, &graph->resource);
        bool marks = launch.value != 0 && weir__is_external_locked(launch.timeline); /* as weir__stream_snapshot does */
        if (launch.value != 0) {
            weir__timeline_want_locked(launch);
            (void)weir__timeline_retain(launch.timeline);
            deferred->conditions[deferred->count++] = (condition_t){.point = launch};
        }
        weir__stream_unlock(stream);
        if (marks) weir__mark_if_wanted(stream);
    }
    deferred->fn = do_nothing;
    subscribe(deferred, graph->device);
    (void)weir__driver_leave(graph->device->driver, WEIR_OK);
}

static int call(void *deferred, void *arg) {
    ((weir__deferred_t *)deferred)->fn(arg);
    return 0;
}

static weir_status_t carry_out(weir__deferred_t *deferred, weir__driver_t *driver) {
    if (deferred->fn == NULL) return weir__allocation_free(&deferred->allocation, true);
    if (deferred->clock != NULL) WEIR__EMIT(driver, WEIR__TRACE_LEARNED, .clock = deferred->clock);
    (void)weir__call_restricted(call, deferred, deferred->arg);
    return WEIR_OK;
}

/* A failed sync point is not enough: the device may run on until the timeline is retired. */
static void poll_stream(weir__stream_t *stream, bool thorough) {
    for (weir_status_t status = WEIR_OK; status == WEIR_OK;) {
        weir__stream_lock(stream);
        weir__sync_point_t point = {weir__timeline_retain(stream->timeline),
                                    weir__timepoint_first_locked(stream->timeline, WEIR__ON_RELEASE), NULL};
        if (!weir__can_ask_about_locked(point)) point.value = 0;
        weir__stream_unlock(stream);
        status = point.value == 0 ? WEIR_NOT_READY
                                  : weir__poll(point, WEIR__BYSTANDER | (thorough ? WEIR__THOROUGH : WEIR__CONFIRM));
        if (status != WEIR_OK) weir__reclaim(point.timeline, thorough ? weir__deadline(WEIR__RECLAIMING_TIME) : 0);
        weir__timeline_release(point.timeline);
    }
}

/* Takes the streams in turn, so that none is passed over for long. */
static void poll_streams(weir__device_t *device, bool thorough) {
    weir__stream_t *first = atomic_load(&device->memory->turn);
    if (first == NULL) first = device->first_stream;
    weir__stream_t *stream = first;
    size_t asked = 0;
    do {
        if (atomic_load(&stream->pending_frees) > 0 && ++asked > 0) poll_stream(stream, thorough);
        if ((stream = atomic_load(&stream->next)) == NULL) stream = device->first_stream;
    } while (stream != first && (thorough || asked < STREAMS_ASKED));
    atomic_store(&device->memory->turn, stream);
}

/* What the driver will not free stays for the next time. */
static weir_status_t free_due(weir__device_t *device) {
    struct weir__memory *memory = device->memory;
    weir_status_t status = WEIR_OK;
    weir__lock(&memory->lock);
    while (status == WEIR_OK && !weir__list_is_empty(&memory->due)) {
        weir__deferred_t *deferred = (weir__deferred_t *)memory->due.next;
        weir__list_remove(&deferred->link);
        memory->freeing++;
        weir__unlock(&memory->lock);
        status = carry_out(deferred, device->driver);
        weir__lock(&memory->lock);
        memory->freeing--;
        weir__broadcast(&memory->lock);
        if (deferred->allocation != NULL) {
            weir__list_append(&memory->due, &deferred->link);
        } else {
            atomic_fetch_add(&memory->freed, 1);
            atomic_fetch_sub(&memory->deferred, 1);
            discard(deferred);
        }
    }
    weir__unlock(&memory->lock);
    return status;
}

weir_status_t weir__deferred_collect(weir__device_t *device, bool thorough) {
    WEIR__EACH_DEVICE (other, device->driver) {
        if (atomic_load(&device->memory->deferred) == 0) break;
        if (other == device || atomic_load(&device->memory->waits_elsewhere)) poll_streams(other, thorough);
    }
    weir_status_t status = free_due(device);
    if (status == WEIR_OK) status = weir__graphs_collect(device);
    return status == WEIR_OK ? weir__staging_trim(device, weir__staging_kept(device)) : status;
}

weir_status_t weir__deferred_collect_briefly(weir__device_t *device) {
    weir_status_t status = weir__driver_enter(device->driver);
    uint64_t outer = weir__timed_begin(0); /* it follows timed waits, which it must not undo */
    if (status == WEIR_OK) status = weir__driver_leave(device->driver, weir__deferred_collect(device, true));
    weir__timed_end(outer);
    return status;
}

void weir__deferred_forget(weir__device_t *device) {
    for (weir__link_t *link = device->memory->due.next, *next; link != &device->memory->due; link = next) {
        next = link->next;
        weir__deferred_t *deferred = (weir__deferred_t *)link;
        if (deferred->fn != NULL) deferred->fn(deferred->arg);
        discard(deferred);
    }
}

/* A free may wait for the graph of one. */
static void discard_released_captures(weir__driver_t *driver) {
    WEIR__EACH_DEVICE (device, driver) {
        if (atomic_load(&weir__open_captures) == 0) break;
        WEIR__EACH_OWN_STREAM (stream, device) weir__capture_discard_if_released(stream);
    }
}

/* Whether some free has been carried out since the count was `freed`. Waits for those under way. */
static bool make_memory(weir__device_t *device, weir_memory_t kind, uint64_t freed, uint64_t deadline) {
    struct weir__memory *memory = device->memory;
    weir__error_t error = *weir__error();
    discard_released_captures(device->driver);
    (void)weir__deferred_collect(device, true);
    weir__lock(&memory->lock);
    while ((memory->freers[kind].busy || (memory->freeing > 0 && atomic_load(&memory->freed) == freed)) &&
           weir__condlock_wait_until(&memory->lock, deadline)) {
    }
    weir__unlock(&memory->lock);
    *weir__error() = error;
    return atomic_load(&memory->freed) != freed;
}

weir_status_t weir__memory_alloc(weir__device_t *device, weir_memory_t kind, size_t size, void **out) {
    (void)weir__deferred_collect(device, false);
    for (uint64_t attempt = 1, deadline = 0;; attempt++) {
        uint64_t freed = atomic_load(&device->memory->freed);
        weir_status_t status = weir__allocation_create(device, kind, size, out);
        if (status != WEIR_ERROR_OUT_OF_MEMORY || attempt == MOST_ATTEMPTS) return status;
        bool trimmed = attempt == 1 && kind == WEIR_MEMORY_PINNED_HOST;
        if (trimmed) (void)weir__staging_trim(device, 0);
        if (attempt == 1) deadline = weir__limit(device->driver);
        if (!make_memory(device, kind, freed, deadline) && !trimmed) return status;
    }
}

weir_status_t weir__temporary_begin(weir__device_t *device, size_t size, weir__deferred_t **out, void **out_memory) {
    *out = NULL;
    weir_status_t status = make_room(out);
    if (status == WEIR_OK && (status = weir__driver_enter(device->driver)) == WEIR_OK)
        status = weir__driver_leave(device->driver, weir__memory_alloc(device, WEIR_MEMORY_DEVICE, size, out_memory));
    if (status != WEIR_OK) discard(*out);
    return status;
}

void weir__temporary_end(weir__deferred_t *temporary, weir__stream_t *stream, void *memory) {
    weir__error_t error = *weir__error();
    weir_status_t status = weir__deferred_add(&temporary, stream, false);
    (void)weir__deferred_commit(temporary, status, stream->device, memory); /* refused only by a close */
    *weir__error() = error;
}
