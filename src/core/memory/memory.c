/* The start and end of a device's memory. */
#include "core/memory/private.h"

weir_status_t weir__memory_create(weir__device_t *device) {
    if ((device->memory = calloc(1, sizeof *device->memory)) == NULL) return WEIR__NO_MEMORY("the devices");
    weir__list_init(&device->memory->due);
    for (int kind = 0; kind < WEIR__MEMORY_KINDS; kind++) {
        device->memory->freers[kind].device = device;
        weir__list_init(&device->memory->freers[kind].blocks);
    }
    if (uv_rwlock_init(&device->memory->sets_lock) != 0) return WEIR__NO_MEMORY("a lock");
    return weir__condlock_init(&device->memory->lock);
}

void weir__memory_destroy(weir__device_t *device) {
    if (device->memory == NULL) return;
    weir__deferred_forget(device);
    uv_rwlock_destroy(&device->memory->sets_lock);
    weir__condlock_destroy(&device->memory->lock);
    free(device->memory);
}

static weir__allocation_t *first_unheld(struct weir__memory *memory, const weir__ranges_t *set, weir__range_t *rest) {
    uv_rwlock_rdlock(&memory->sets_lock);
    weir__allocation_t *found = NULL;
    while ((found = weir__ranges_first_in(set, *rest)) != NULL && found->holds > 0)
        *rest = weir__range_after(*rest, found->range);
    uv_rwlock_rdunlock(&memory->sets_lock);
    return found;
}

static weir_status_t free_unheld(struct weir__memory *memory, const weir__ranges_t *set) {
    weir_status_t status = WEIR_OK;
    weir__range_t rest = {NULL, SIZE_MAX};
    for (weir__allocation_t *allocation;
         status == WEIR_OK && (allocation = first_unheld(memory, set, &rest)) != NULL;) {
        if (allocation->origin != WEIR__ALLOCATED) status = weir__block_unpin(allocation);
        if (status == WEIR_OK) status = weir__allocation_free(&allocation, true);
    }
    return status;
}

weir_status_t weir__memory_free_all(weir__device_t *device) {
    struct weir__memory *memory = device->memory;
    weir__lock(&memory->lock);
    bool busy = memory->busy_bytes > 0;
    weir__unlock(&memory->lock);
    weir_status_t status = busy ? WEIR_NOT_READY : weir__blocks_finish(device);
    if (status == WEIR_OK) status = weir__staging_trim(device, 0);
    if (status == WEIR_OK) status = free_unheld(memory, &memory->local);
    return status == WEIR_OK ? free_unheld(memory, &memory->shared) : status;
}
