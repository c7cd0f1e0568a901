/* The driver's allocations, pinnings and frees. Those that may wait for the device are made on workers. */
#include "core/driver/offload.h"
#include "core/memory/private.h"

static bool may_wait(const weir__device_t *device, weir_memory_t kind) {
    return weir__has_quirk(device, kind == WEIR_MEMORY_DEVICE ? WEIR_BACKEND_QUIRK_DEVICE_MEMORY_WAITS
                                                              : WEIR_BACKEND_QUIRK_PINNED_MEMORY_WAITS);
}

size_t weir__staging_kept(const weir__device_t *device) {
    return may_wait(device, WEIR_MEMORY_PINNED_HOST) ? WEIR__STAGING_IN_FLIGHT : WEIR__STAGING_IN_FLIGHT / 4;
}

/* ---- Allocating and pinning ---- */

typedef struct {
    weir__allocation_t block;
    weir_status_t status;
} request_t;

static weir_status_t obtain(void *arg) {
    request_t *request = arg;
    weir__allocation_t *block = &request->block;
    weir__range_t *range = &block->range;
    request->status = block->origin == WEIR__ALLOCATED
                          ? WEIR__CALL(block->device, NULL, memory_alloc, block->kind, range->size, &range->start)
                          : WEIR__CALL(block->device, NULL, host_register, range->start, range->size);
    return request->status;
}

static void give_back_if_late(void *arg, bool late) {
    const request_t *request = arg;
    const weir__allocation_t *block = &request->block;
    if (!late || request->status != WEIR_OK) return;
    (void)(block->origin == WEIR__ALLOCATED
               ? weir__driver_release(block->device, (weir__object_t)block->kind, block->range.start)
               : WEIR__CALL(block->device, NULL, host_unregister, block->range.start));
}

/* A backend may make a stream for its first allocation. */
weir_status_t weir__block_obtain(weir__allocation_t *block) {
    static const weir__offload_t how = {WEIR__ALLOCATIONS, sizeof(request_t), obtain, give_back_if_late};
    weir__device_t *device = block->device;
    request_t request = {*block, WEIR_OK};
    bool on_device = block->kind == WEIR_MEMORY_DEVICE;
    bool offloads = may_wait(device, block->kind) ||
                    (on_device && device->traits.calls_block && !atomic_load(&device->memory->has_allocated));
    weir_status_t status =
        offloads ? weir__offload(device, &how, &request, weir__limit(device->driver), NULL) : obtain(&request);
    if (status == WEIR_OK && offloads && on_device) atomic_store(&device->memory->has_allocated, true);
    if (status == WEIR_OK) block->range = request.block.range;
    return status;
}

/* ---- Unpinning ---- */

static void set_pinning(weir__allocation_t *block, weir__origin_t origin) {
    uv_rwlock_wrlock(&block->device->memory->sets_lock);
    block->origin = origin;
    uv_rwlock_wrunlock(&block->device->memory->sets_lock);
}

/* Its copies are staged from the start, since the caller may leave and go on using it. */
static weir_status_t unpin(void *arg) {
    weir__allocation_t *block = *(weir__allocation_t **)arg;
    if (block->origin != WEIR__REGISTERED) return WEIR_OK;
    set_pinning(block, WEIR__UNPINNED);
    weir_status_t status = WEIR__CALL(block->device, NULL, host_unregister, block->range.start);
    if (status != WEIR_OK) set_pinning(block, WEIR__REGISTERED);
    return status;
}

weir_status_t weir__block_unpin(weir__allocation_t *block) {
    static const weir__offload_t how = {WEIR__UNPINNINGS, sizeof(weir__allocation_t *), unpin, NULL};
    if (!may_wait(block->device, block->kind)) return unpin(&block);
    return weir__offload(block->device, &how, &block, weir__limit(block->device->driver), NULL);
}

/* ---- Freeing ---- */

typedef struct {
    weir__link_t link;
    void *pointer;
} freed_t;

/* Lets go of the lock meanwhile. What the driver will not free stays for the next time. */
static weir_status_t free_all_locked(weir__freer_t *freer) {
    struct weir__memory *memory = freer->device->memory;
    weir_status_t status = WEIR_OK;
    while (status == WEIR_OK && !weir__list_is_empty(&freer->blocks)) {
        freed_t *block = (freed_t *)freer->blocks.next;
        weir__unlock(&memory->lock);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it takes the head of the list for one that was removed */
        status = weir__driver_release(freer->device, (weir__object_t)(freer - memory->freers), block->pointer);
        weir__lock(&memory->lock);
        if (status != WEIR_OK) break;
        weir__list_remove(&block->link);
        free(block);
        atomic_fetch_add(&memory->freed, 1);
        weir__broadcast(&memory->lock);
    }
    freer->busy = false;
    weir__broadcast(&memory->lock);
    return status;
}

static void run_freer(void *arg) {
    weir__freer_t *freer = arg;
    weir__lock(&freer->device->memory->lock);
    weir_status_t status = free_all_locked(freer);
    weir__unlock(&freer->device->memory->lock);
    if (status == WEIR_OK) return;
    weir__log(&freer->device->driver->log, WEIR_LOG_WARNING, "device %d: a free is put off until the next: %s",
              freer->device->index, weir__error()->text);
}

weir_status_t weir__block_free(weir__device_t *device, weir_memory_t kind, void *pointer) {
    if (!may_wait(device, kind) || atomic_load(&device->driver->phase) == WEIR__CLOSED)
        return weir__driver_release(device, (weir__object_t)kind, pointer);
    freed_t *block = malloc(sizeof *block);
    if (block == NULL) return WEIR__NO_MEMORY("a free");
    weir__freer_t *freer = &device->memory->freers[kind];
    block->pointer = pointer;
    weir__lock(&device->memory->lock);
    if (!freer->busy) freer->job = (weir__job_t){.run = run_freer, .arg = freer};
    weir_status_t status = freer->busy ? WEIR_OK : weir__workers_post(&device->driver->workers, &freer->job);
    freer->busy = status == WEIR_OK;
    if (status == WEIR_OK) weir__list_append(&freer->blocks, &block->link);
    weir__unlock(&device->memory->lock);
    if (status != WEIR_OK) free(block);
    return status;
}

weir_status_t weir__blocks_finish(weir__device_t *device) {
    weir_status_t status = weir__is_overdue(device, WEIR__UNPINNINGS) ? WEIR_NOT_READY : WEIR_OK;
    weir__lock(&device->memory->lock);
    for (int kind = 0; kind < WEIR__MEMORY_KINDS && status == WEIR_OK; kind++) {
        weir__freer_t *freer = &device->memory->freers[kind];
        status = freer->busy ? WEIR_NOT_READY : free_all_locked(freer);
    }
    weir__unlock(&device->memory->lock);
    return status;
}
