#include "core/memory.h"

#include <stdlib.h>

#include "base/arguments.h"
#include "base/error.h"
#include "core/driver.h"
#include "core/enqueue.h"
#include "core/lease.h"
#include "core/progress.h"
#include "core/queue.h"
#include "core/staging.h"
#include "core/strike.h"

typedef struct {
    weir__range_t range;
    weir__device_t *device;
    weir_memory_t kind;
    bool doomed; /* a free has it; guarded by the memory lock */
} allocation_t;

typedef struct weir__deferred {
    struct weir__deferred *next;
    void *pointer;
    allocation_t *allocation; /* once it is in the device's list */
    size_t count;
    weir__point_t points[]; /* each holds its queue */
} deferred_t;

static weir_status_t check_within(const allocation_t *found, const weir__device_t *device, const char *name,
                                  const void *address, size_t size, bool on_host) {
    if (on_host != (found->kind == WEIR_MEMORY_PINNED_HOST)) {
        return WEIR__INVALID("`%s` is %s memory, where %s memory is needed", name, on_host ? "device" : "host",
                             on_host ? "host" : "device");
    }
    if (!on_host && found->device != device) {
        return WEIR__INVALID("`%s` is on device %d; copy between devices through host memory", name,
                             found->device->index);
    }
    size_t room = weir__range_room(&found->range, address);
    if (size <= room) return WEIR_OK;
    return WEIR__INVALID("%zu bytes at `%s` overrun its allocation, which has %zu left", size, name, room);
}

weir_status_t weir__range_check(const weir__device_t *device, const char *name, const void *address, size_t size,
                                bool on_host, bool *out_known) {
    if (address == NULL) return WEIR__INVALID("`%s` is NULL", name);
    if (size > PTRDIFF_MAX || size > UINTPTR_MAX - (uintptr_t)address) {
        return WEIR__INVALID("a size of %zu overflows the address space", size);
    }
    uv_rwlock_rdlock(&device->runtime->memory_lock);
    const allocation_t *found = weir__ranges_find(&device->runtime->allocations, address);
    weir_status_t status = found != NULL ? check_within(found, device, name, address, size, on_host) : WEIR_OK;
    uv_rwlock_rdunlock(&device->runtime->memory_lock);
    *out_known = found != NULL;
    return status;
}

weir_status_t weir_memory_find(weir_runtime_t runtime, const void *address, weir_allocation_t *out) {
    WEIR__REQUIRE(out);
    WEIR__PIN_RUNTIME(pinned, runtime);
    weir_allocation_t described = {0};
    uv_rwlock_rdlock(&pinned->runtime->memory_lock);
    const allocation_t *found = weir__ranges_find(&pinned->runtime->allocations, address);
    if (found != NULL) {
        described = (weir_allocation_t){0,           found->range.start, found->range.size, {found->device->handle},
                                        found->kind, found->doomed};
    }
    uv_rwlock_rdunlock(&pinned->runtime->memory_lock);
    weir_status_t status = weir__struct_check(out, WEIR__SIZE_THROUGH(weir_allocation_t, freed));
    if (status == WEIR_OK) weir__struct_write(out, &described, sizeof described);
    weir__unpin(pinned);
    return WEIR__FINISH(status);
}

static bool enrol(allocation_t *allocation) {
    weir__runtime_t *runtime = allocation->device->runtime;
    uv_rwlock_wrlock(&runtime->memory_lock);
    bool added = weir__ranges_add(&runtime->allocations, &allocation->range);
    uv_rwlock_wrunlock(&runtime->memory_lock);
    return added;
}

static weir_status_t vendor_free(const allocation_t *allocation) {
    weir__binding_t bound;
    weir_status_t status = weir__bind(allocation->device, &bound);
    if (status != WEIR_OK) return status;
    status = bound.backend->memory_free(bound.self, bound.index, allocation->kind, allocation->range.start);
    weir__unbind(&bound);
    return status;
}

static void announce(weir__runtime_t *runtime, weir__news_kind_t kind, weir__range_t range, weir__stamp_t *stamp) {
    weir_access_t access = {range.start, range.size, WEIR_ACCESS_WRITE};
    WEIR__TELL(runtime, kind, .accesses = &access, .access_count = 1, .stamp = stamp);
}

/* It leaves the set first, since the vendor may hand the address to another thread at once. If the vendor refuses, it
 * returns there as `doomed_if_kept` says; NULL in `*allocation` tells that it is gone either way. */
static weir_status_t free_doomed(allocation_t **allocation, bool doomed_if_kept) {
    weir__runtime_t *runtime = (*allocation)->device->runtime;
    uv_rwlock_wrlock(&runtime->memory_lock);
    weir__ranges_remove(&runtime->allocations, &(*allocation)->range);
    uv_rwlock_wrunlock(&runtime->memory_lock);

    announce(runtime, WEIR__NEWS_FREED, (*allocation)->range, NULL);
    weir_status_t status = vendor_free(*allocation);
    (*allocation)->doomed = doomed_if_kept;
    if (status == WEIR_OK || !enrol(*allocation)) {
        free(*allocation);
        *allocation = NULL;
    }
    return status;
}

/* Needs the memory lock, for writing. */
static weir_status_t doom_locked(weir__device_t *device, void *pointer, allocation_t **out) {
    allocation_t *found = weir__ranges_find(&device->runtime->allocations, pointer);
    if (found == NULL) return WEIR__INVALID("%p is not from weir_memory_alloc, or has been freed", pointer);
    if (found->range.start != pointer)
        return WEIR__INVALID("%p is inside the allocation at %p", pointer, found->range.start);
    if (found->device != device) return WEIR__INVALID("%p belongs to device %d", pointer, found->device->index);
    if (found->doomed) return WEIR__INVALID("%p is already being freed", pointer);
    found->doomed = true;
    *out = found;
    return WEIR_OK;
}

static void discard(deferred_t *deferred) {
    while (deferred->count > 0) weir__queue_release(deferred->points[--deferred->count].queue);
    free(deferred);
}

/* A failed point is not enough: the device may run on until the queue is retired. `busy` remembers the last point that
 * was not done, so that many frees behind one stream cost one query. */
static bool is_due(deferred_t *deferred, weir__point_t *busy) {
    for (; deferred->count > 0; deferred->count--) {
        weir__point_t point = deferred->points[deferred->count - 1];
        if (weir__point_outcome(point) != WEIR_OK && !atomic_load(&point.queue->retired)) {
            if (point.queue == busy->queue && point.position >= busy->position) return false;
            if (weir__point_poll(point) != WEIR_OK) {
                *busy = point;
                return false;
            }
        }
        weir__queue_release(point.queue);
    }
    return true;
}

static deferred_t *take_deferred(weir__device_t *device) {
    uv_rwlock_wrlock(&device->runtime->memory_lock);
    deferred_t *newest = device->deferred;
    device->deferred = NULL;
    uv_rwlock_wrunlock(&device->runtime->memory_lock);

    deferred_t *oldest = NULL;
    for (deferred_t *next; newest != NULL; newest = next) {
        next = newest->next;
        newest->next = oldest;
        oldest = newest;
    }
    return oldest;
}

weir_status_t weir__memory_collect(weir__device_t *device) {
    deferred_t *kept = NULL;
    weir__point_t busy = {0};
    weir_status_t status = WEIR_OK;
    for (deferred_t *deferred = take_deferred(device), *next; deferred != NULL; deferred = next) {
        next = deferred->next;
        if (status == WEIR_OK && is_due(deferred, &busy)) status = free_doomed(&deferred->allocation, true);
        if (deferred->allocation == NULL) {
            discard(deferred);
        } else {
            deferred->next = kept;
            kept = deferred;
        }
    }
    if (kept != NULL) {
        uv_rwlock_wrlock(&device->runtime->memory_lock);
        deferred_t **end = &device->deferred;
        while (*end != NULL) end = &(*end)->next;
        *end = kept;
        uv_rwlock_wrunlock(&device->runtime->memory_lock);
    }
    if (status == WEIR_OK) status = weir__staging_trim(device, WEIR__STAGING_KEPT);
    return weir__device_checked(device, status);
}

static allocation_t *any_allocation(weir__runtime_t *runtime) {
    uv_rwlock_rdlock(&runtime->memory_lock);
    allocation_t *allocation = weir__ranges_any(&runtime->allocations);
    uv_rwlock_rdunlock(&runtime->memory_lock);
    return allocation;
}

bool weir__memory_is_in_use(weir__runtime_t *runtime) {
    return any_allocation(runtime) != NULL;
}

weir_status_t weir__memory_free_all(weir__runtime_t *runtime) {
    weir_status_t status = WEIR_OK;
    WEIR__EACH_DEVICE (device, runtime) {
        for (deferred_t *deferred = take_deferred(device), *next; deferred != NULL; deferred = next) {
            next = deferred->next;
            discard(deferred);
        }
        if (status == WEIR_OK) status = weir__staging_trim(device, 0);
    }
    for (allocation_t *allocation; status == WEIR_OK && (allocation = any_allocation(runtime)) != NULL;) {
        status = free_doomed(&allocation, true);
    }
    return status;
}

static weir_status_t vendor_alloc(allocation_t *allocation) {
    weir__binding_t bound;
    weir_status_t status = weir__bind(allocation->device, &bound);
    if (status != WEIR_OK) return status;
    status = bound.backend->memory_alloc(bound.self, bound.index, allocation->kind, allocation->range.size,
                                         &allocation->range.start);
    weir__unbind(&bound);
    return status;
}

static weir_status_t allocate(weir__device_t *device, weir_memory_t kind, size_t size, void **out) {
    allocation_t *allocation = malloc(sizeof *allocation);
    if (allocation == NULL) return WEIR__NO_MEMORY("the record of an allocation");
    *allocation = (allocation_t){{NULL, size}, device, kind, false};
    (void)weir__memory_collect(device); /* what it cannot free stays for the next time */
    weir_status_t status = vendor_alloc(allocation);
    if (status == WEIR_ERROR_OUT_OF_MEMORY && kind == WEIR_MEMORY_PINNED_HOST) {
        (void)weir__staging_trim(device, 0);
        status = vendor_alloc(allocation);
    }
    void *pointer = allocation->range.start;
    if (status == WEIR_OK && !enrol(allocation)) {
        (void)vendor_free(allocation);
        status = WEIR__NO_MEMORY("the record of an allocation");
    }
    if (status != WEIR_OK) {
        free(allocation);
        return weir__device_checked(device, status);
    }
    *out = pointer;
    return WEIR_OK;
}

static weir_status_t check_request(weir_memory_t kind, size_t size) {
    if ((unsigned)kind > WEIR_MEMORY_PINNED_HOST) return WEIR__INVALID("unknown kind of memory %d", (int)kind);
    return size <= PTRDIFF_MAX ? WEIR_OK : WEIR__INVALID("a size of %zu overflows the address space", size);
}

weir_status_t weir_memory_alloc(weir_device_t device, weir_memory_t kind, size_t size, void **out) {
    WEIR__REQUIRE(out);
    WEIR__PIN_DEVICE(pinned, device);
    weir_status_t status = check_request(kind, size);
    if (status == WEIR_OK && size == 0) {
        *out = NULL;
    } else if (status == WEIR_OK && (status = weir__driver_enter(pinned->handle.runtime)) == WEIR_OK) {
        status = allocate(pinned->device, kind, size, out);
        weir__driver_leave(pinned->handle.runtime);
    }
    return WEIR__FINISH_DEVICE(pinned, status);
}

static weir_status_t free_now(weir__device_t *device, void *pointer) {
    weir__runtime_t *runtime = device->runtime;
    weir_status_t status = weir__driver_enter(runtime);
    if (status != WEIR_OK) return status;
    allocation_t *allocation = NULL;
    uv_rwlock_wrlock(&runtime->memory_lock);
    status = doom_locked(device, pointer, &allocation);
    uv_rwlock_wrunlock(&runtime->memory_lock);
    if (status == WEIR_OK) announce(runtime, WEIR__NEWS_FREEING, allocation->range, NULL);
    if (status == WEIR_OK) status = weir__device_checked(device, free_doomed(&allocation, false));
    weir__driver_leave(runtime);
    return status;
}

weir_status_t weir_memory_free(weir_device_t device, void *pointer) {
    WEIR__PIN_DEVICE(pinned, device);
    return WEIR__FINISH_DEVICE(pinned, pointer != NULL ? free_now(pinned->device, pointer) : WEIR_OK);
}

static weir_status_t add_point(deferred_t **deferred, weir__stream_t *stream) {
    deferred_t *grown = realloc(*deferred, sizeof *grown + ((*deferred)->count + 1) * sizeof *grown->points);
    if (grown == NULL) return WEIR__NO_MEMORY("a deferred free");
    grown->points[grown->count++] = weir__stream_bookmark(stream);
    *deferred = grown;
    return WEIR_OK;
}

/* A released lease's work is on the slot that last had its handle, or on one that was leased again before it drained.
 */
static weir_status_t add_released(deferred_t **deferred, weir__runtime_t *runtime, uint64_t id) {
    weir_status_t status = WEIR_OK;
    WEIR__EACH_DEVICE (device, runtime) {
        WEIR__EACH_STREAM (stream, device) {
            weir__lock(&stream->monitor);
            bool may_have_it = stream->inherited || atomic_load(&stream->handle) == id;
            weir__unlock(&stream->monitor);
            if (may_have_it && status == WEIR_OK) status = add_point(deferred, stream);
        }
    }
    return status;
}

static weir_status_t add_stream(deferred_t **deferred, weir__runtime_t *runtime, uint64_t id) {
    weir__lease_t *lease = weir__handle_pin(&weir__leases, id);
    if (lease == NULL) {
        return weir__handle_was_issued(&weir__leases, id) ? add_released(deferred, runtime, id)
                                                          : weir__handle_refuse(&weir__leases, id);
    }
    weir_status_t status = weir__check_same_runtime(lease->handle.runtime, runtime, "stream");
    if (status == WEIR_OK) status = add_point(deferred, lease->stream);
    weir__unpin(lease);
    return status;
}

/* Before it is in the list, where another thread could carry it out first. */
static void announce_deferred(weir__device_t *device, const deferred_t *deferred) {
    uv_rwlock_rdlock(&device->runtime->memory_lock);
    const allocation_t *found = weir__ranges_find(&device->runtime->allocations, deferred->pointer);
    bool valid = found != NULL && found->range.start == deferred->pointer && found->device == device && !found->doomed;
    weir__range_t range = valid ? found->range : (weir__range_t){0};
    uv_rwlock_rdunlock(&device->runtime->memory_lock);
    weir__stamp_t *stamp = NULL;
    for (size_t i = 0; i < deferred->count; i++) weir__stamp_cover(&stamp, deferred->points[i].queue->stream);
    if (valid) announce(device->runtime, WEIR__NEWS_FREE_DEFERRED, range, stamp);
    weir__stamp_release(stamp);
}

/* Takes over `deferred`. */
static weir_status_t defer(weir__device_t *device, deferred_t *deferred) {
    weir__runtime_t *runtime = device->runtime;
    if (weir__is_observed(runtime)) announce_deferred(device, deferred);
    uv_rwlock_wrlock(&runtime->memory_lock);
    weir_status_t status = weir__check_open(runtime);
    if (status == WEIR_OK) status = doom_locked(device, deferred->pointer, &deferred->allocation);
    if (status == WEIR_OK) {
        deferred->next = device->deferred;
        device->deferred = deferred;
    }
    uv_rwlock_wrunlock(&runtime->memory_lock);
    if (status != WEIR_OK) discard(deferred);
    return status;
}

static weir_status_t free_after(weir__device_t *device, void *pointer, const weir_stream_t *streams, size_t count) {
    deferred_t *deferred = calloc(1, sizeof *deferred);
    if (deferred == NULL) return WEIR__NO_MEMORY("a deferred free");
    deferred->pointer = pointer;
    weir_status_t status = WEIR_OK;
    for (size_t i = 0; i < count && status == WEIR_OK; i++)
        status = add_stream(&deferred, device->runtime, streams[i].id);
    if (status == WEIR_OK) return defer(device, deferred);
    discard(deferred);
    return status;
}

weir_status_t weir__temporary_begin(weir__device_t *device, size_t size, weir__deferred_t **out, void **out_memory) {
    deferred_t *deferred = calloc(1, sizeof *deferred + sizeof *deferred->points);
    weir_status_t status = deferred != NULL ? weir__driver_enter(device->runtime) : WEIR__NO_MEMORY("a deferred free");
    if (status == WEIR_OK) {
        status = allocate(device, WEIR_MEMORY_DEVICE, size, &deferred->pointer);
        weir__driver_leave(device->runtime);
    }
    if (status != WEIR_OK) {
        free(deferred);
        return status;
    }
    *out = deferred;
    *out_memory = deferred->pointer;
    return WEIR_OK;
}

void weir__temporary_end(weir__deferred_t *temporary, weir__stream_t *stream) {
    weir__cause_t cause = *weir__cause();
    temporary->points[temporary->count++] = weir__stream_bookmark(stream);
    (void)defer(stream->device, temporary); /* refused only by a close, which frees the memory itself */
    *weir__cause() = cause;
}

weir_status_t weir_memory_free_after(weir_device_t device, void *pointer, const weir_stream_t *streams, size_t count) {
    if (count > 0) WEIR__REQUIRE(streams);
    WEIR__PIN_DEVICE(pinned, device);
    weir_status_t status = WEIR_OK;
    if (count > PTRDIFF_MAX / sizeof *streams)
        status = WEIR__INVALID("a count of %zu overflows the address space", count);
    if (status == WEIR_OK && pointer != NULL) status = free_after(pinned->device, pointer, streams, count);
    return WEIR__FINISH_DEVICE(pinned, status);
}

static weir_status_t ask_memory_info(weir__device_t *device, uint64_t bytes[2]) {
    weir__runtime_t *runtime = device->runtime;
    if (runtime->backend.memory_info == NULL) {
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "the driver cannot tell how much memory is free");
    }
    weir_status_t status = weir__driver_enter(runtime);
    if (status != WEIR_OK) return status;
    weir__binding_t bound;
    bool bind = atomic_load(&device->active);
    if (!bind || (status = weir__bind(device, &bound)) == WEIR_OK) {
        status = runtime->backend.memory_info(runtime->self, device->index, &bytes[0], &bytes[1]);
        if (bind) weir__unbind(&bound);
    }
    status = weir__device_checked(device, status);
    weir__driver_leave(runtime);
    return status;
}

weir_status_t weir_memory_info(weir_device_t device, uint64_t *out_free, uint64_t *out_total) {
    WEIR__REQUIRE(out_free);
    WEIR__REQUIRE(out_total);
    WEIR__PIN_DEVICE(pinned, device);
    uint64_t bytes[2] = {0};
    weir_status_t status = ask_memory_info(pinned->device, bytes);
    if (status == WEIR_OK) {
        *out_free = bytes[0];
        *out_total = bytes[1];
    }
    return WEIR__FINISH_DEVICE(pinned, status);
}
