/* Each device's sets of blocks. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/memory/host_writes.h"
#include "core/memory/private.h"

weir_status_t weir__memory_create(weir__device_t *device) {
    if ((device->memory = calloc(1, sizeof *device->memory)) == NULL) return WEIR__NO_MEMORY("the devices");
    weir__list_init(&device->memory->due);
    if (uv_rwlock_init(&device->memory->sets_lock) != 0) return WEIR__NO_MEMORY("a lock");
    weir_status_t status = weir__condlock_init(&device->memory->lock);
    return status == WEIR_OK && device->index == 0 ? weir__host_writes_create(&device->memory->host_writes) : status;
}

void weir__memory_destroy(weir__device_t *device) {
    if (device->memory == NULL) return;
    weir__deferred_forget(device);
    weir__host_writes_destroy(device->memory->host_writes);
    uv_rwlock_destroy(&device->memory->sets_lock);
    weir__condlock_destroy(&device->memory->lock);
    free(device->memory);
}

static bool is_local(const weir__device_t *device, weir_memory_t kind) {
    return kind == WEIR_MEMORY_DEVICE && weir__has_quirk(device, WEIR_BACKEND_QUIRK_ADDRESSES_PER_DEVICE);
}

static weir__ranges_t *set_of(weir__device_t *device, bool local) {
    return local ? &device->memory->local : &device->memory->shared;
}

/* These give a copy of the block that holds an address. */
static bool find_on(weir__device_t *device, bool local, const void *address, weir__allocation_t *out) {
    if (atomic_load(&device->memory->allocations) == 0) return false;
    uv_rwlock_rdlock(&device->memory->sets_lock);
    const weir__allocation_t *found = weir__ranges_find(set_of(device, local), address);
    if (found != NULL) *out = *found;
    uv_rwlock_rdunlock(&device->memory->sets_lock);
    return found != NULL;
}

static bool find_shared(weir__device_t *likeliest, const void *address, weir__allocation_t *out) {
    if (find_on(likeliest, false, address, out)) return true;
    WEIR__EACH_DEVICE (device, likeliest->driver) {
        if (device != likeliest && find_on(device, false, address, out)) return true;
    }
    return false;
}

/* Memory from elsewhere is the device's if the host has nothing mapped there. */
bool weir__address_is_device_local(weir__device_t *device, const void *address) {
    if (!is_local(device, WEIR_MEMORY_DEVICE)) return false;
    char *page = (char *)address - (uintptr_t)address % (uintptr_t)sysconf(_SC_PAGESIZE);
    return find_on(device, true, address, &(weir__allocation_t){0}) ||
           (mincore(page, 1, &(unsigned char){0}) != 0 && errno == ENOMEM);
}

weir__allocation_t weir__allocation_at(weir__device_t *device, const void *address, bool on_host) {
    weir__allocation_t found = {0};
    (void)(!on_host && is_local(device, WEIR_MEMORY_DEVICE) ? find_on(device, true, address, &found)
                                                            : find_shared(device, address, &found));
    return found;
}

bool weir__allocation_is_in(weir__device_t *device, weir__range_t range) {
    bool found = false;
    WEIR__EACH_DEVICE (other, device->driver) {
        uv_rwlock_rdlock(&other->memory->sets_lock);
        found = found || weir__ranges_first_in(set_of(other, false), range) != NULL ||
                (other == device && weir__ranges_first_in(set_of(other, true), range) != NULL);
        uv_rwlock_rdunlock(&other->memory->sets_lock);
    }
    return found;
}

weir_status_t weir__allocation_find_peer(weir__device_t *device, const char *name, const void *address,
                                         weir__device_t **out) {
    *out = NULL;
    WEIR__EACH_DEVICE (other, device->driver) {
        if (other == device || !find_on(other, true, address, &(weir__allocation_t){0})) continue;
        if (*out != NULL) {
            return WEIR__INVALID("devices %d and %d both have memory at `%s`; name one in weir_stream_copy_peer",
                                 (*out)->index, other->index, name);
        }
        *out = other;
    }
    return WEIR_OK;
}

static weir_status_t check_within(const weir__allocation_t *found, const weir__device_t *device, const char *name,
                                  const void *address, size_t size, weir__side_t side) {
    bool on_host = side == WEIR__ON_HOST;
    if (on_host != (found->kind == WEIR_MEMORY_PINNED_HOST)) {
        return WEIR__INVALID("`%s` is %s memory, where %s memory is needed", name, on_host ? "device" : "host",
                             on_host ? "host" : "device");
    }
    if (side == WEIR__ON_THIS_DEVICE && found->device != device)
        return WEIR__INVALID("`%s` is on device %d, not on device %d", name, found->device->index, device->index);
    size_t room = weir__range_room(&found->range, address);
    if (size <= room) return WEIR_OK;
    return WEIR__INVALID("%zu bytes at `%s` overrun its allocation, which has %zu left", size, name, room);
}

weir_status_t weir__range_check(weir__device_t *device, const char *name, const void *address, size_t size,
                                weir__side_t side, weir__allocation_t *out) {
    if (address == NULL) return WEIR__INVALID("`%s` is NULL", name);
    if (size > PTRDIFF_MAX || size > UINTPTR_MAX - (uintptr_t)address) {
        return WEIR__INVALID("a size of %zu overflows the address space", size);
    }
    *out = weir__allocation_at(device, address, side == WEIR__ON_HOST);
    return out->device != NULL ? check_within(out, device, name, address, size, side) : WEIR_OK;
}

/* Where devices share an address, the thread's choice of device decides, as it does in the driver. */
weir_status_t weir__memory_find(weir__driver_t *driver, uint64_t chosen, const void *address,
                                weir_allocation_info_t *out) {
    weir__allocation_t found = {0};
    const weir__device_t *rival = NULL;
    bool shared = find_shared(driver->devices, address, &found);
    WEIR__EACH_DEVICE (device, driver) {
        const weir__device_t *earlier = found.device;
        if (shared || !find_on(device, true, address, &found)) continue;
        rival = device->handle != chosen ? earlier : NULL;
        if (device->handle == chosen) break;
    }
    if (rival != NULL) {
        return WEIR__INVALID("devices %d and %d both have memory at %p; choose one with weir_set_current_device",
                             rival->index, found.device->index, address);
    }
    *out = (weir_allocation_info_t){0,
                                    found.range.start,
                                    found.range.size,
                                    {found.device != NULL ? found.device->handle : 0},
                                    found.kind,
                                    found.free_pending ? WEIR_ALLOCATION_FREE_PENDING : 0};
    if (found.origin != WEIR__ALLOCATED) out->flags |= WEIR_ALLOCATION_REGISTERED;
    if (found.origin == WEIR__UNPINNED) out->flags |= WEIR_ALLOCATION_STAGED;
    return WEIR_OK;
}

bool weir__memory_is_in_use(weir__driver_t *driver) {
    WEIR__EACH_DEVICE (device, driver) {
        if (atomic_load(&device->memory->allocations) > 0) return true;
    }
    return false;
}

bool weir__allocation_set_member(weir__allocation_t *allocation, bool member) {
    struct weir__memory *memory = allocation->device->memory;
    weir__ranges_t *set = set_of(allocation->device, is_local(allocation->device, allocation->kind));
    uv_rwlock_wrlock(&memory->sets_lock);
    bool done = !member || weir__ranges_add(set, &allocation->range);
    if (!member) weir__ranges_remove(set, &allocation->range);
    if (done) atomic_fetch_add(&memory->allocations, member ? 1 : -1);
    uv_rwlock_wrunlock(&memory->sets_lock);
    return done;
}

void weir__allocation_emit(const weir__allocation_t *allocation, weir__trace_record_t record) {
    weir__driver_t *driver = allocation->device->driver;
    uint64_t local = is_local(allocation->device, allocation->kind) ? WEIR__ACCESS_DEVICE_LOCAL : 0;
    record.device = allocation->device;
    record.accesses = &(weir_access_t){allocation->range.start, allocation->range.size, WEIR_ACCESS_WRITE | local};
    record.access_count = 1;
    if (weir__is_observed(driver)) driver->hooks.observe(driver, &record);
}

weir_status_t weir__allocation_create(weir__device_t *device, weir_memory_t kind, size_t size, void **out) {
    weir__allocation_t *allocation = malloc(sizeof *allocation);
    if (allocation == NULL) return WEIR__NO_MEMORY("the record of an allocation");
    void *pointer = NULL;
    weir_status_t status = WEIR__CALL(device, NULL, memory_alloc, kind, size, &pointer);
    *allocation = (weir__allocation_t){{pointer, size}, device, kind, WEIR__ALLOCATED, false};
    if (status == WEIR_OK && !weir__allocation_set_member(allocation, true)) {
        (void)WEIR__CALL(device, NULL, memory_free, kind, pointer);
        status = WEIR__NO_MEMORY("the record of an allocation");
    }
    if (status == WEIR_OK) *out = pointer;
    if (status != WEIR_OK) free(allocation);
    return status;
}

weir_status_t weir__allocation_claim(weir__device_t *device, void *pointer, bool registered, weir__allocation_t **out) {
    uv_rwlock_wrlock(&device->memory->sets_lock);
    *out = registered ? NULL : weir__ranges_find(set_of(device, true), pointer);
    if (*out == NULL) *out = weir__ranges_find(set_of(device, false), pointer);
    weir__allocation_t found = *out != NULL ? **out : (weir__allocation_t){0};
    if (*out != NULL && found.range.start == pointer && registered == (found.origin != WEIR__ALLOCATED))
        (*out)->free_pending = true;
    uv_rwlock_wrunlock(&device->memory->sets_lock);
    if (*out == NULL && (!find_shared(device, pointer, &found) || found.device == device)) {
        return registered ? WEIR__INVALID("%p is not registered", pointer)
                          : WEIR__INVALID("%p is not from weir_memory_alloc, or has been freed", pointer);
    }
    if (registered != (found.origin != WEIR__ALLOCATED))
        return WEIR__INVALID("%p is from weir_memory_%s", pointer,
                             registered ? "alloc; free it" : "register; unregister it");
    if (found.range.start != pointer)
        return WEIR__INVALID("%p is inside the allocation at %p", pointer, found.range.start);
    if (found.device != device) return WEIR__INVALID("%p belongs to device %d", pointer, found.device->index);
    return found.free_pending ? WEIR__INVALID("%p is already being freed", pointer) : WEIR_OK;
}

void weir__allocation_unclaim(weir__allocation_t *allocation) {
    uv_rwlock_wrlock(&allocation->device->memory->sets_lock);
    allocation->free_pending = false;
    uv_rwlock_wrunlock(&allocation->device->memory->sets_lock);
}

static weir_status_t give_back(const weir__allocation_t *block) {
    if (block->origin == WEIR__ALLOCATED)
        return WEIR__CALL(block->device, NULL, memory_free, block->kind, block->range.start);
    return block->origin == WEIR__REGISTERED ? WEIR__CALL(block->device, NULL, host_unregister, block->range.start)
                                             : WEIR_OK;
}

/* It leaves the set first, since the driver may hand the address to another thread at once. */
weir_status_t weir__allocation_free(weir__allocation_t **allocation, bool pending_if_kept) {
    weir__allocation_t *block = *allocation;
    (void)weir__allocation_set_member(block, false);
    weir__allocation_emit(block, (weir__trace_record_t){.kind = WEIR__TRACE_FREED});
    weir_status_t status = give_back(block);
    block->free_pending = pending_if_kept;
    if (status == WEIR_OK || !weir__allocation_set_member(block, true)) {
        free(block);
        *allocation = NULL;
    }
    return status;
}

weir_status_t weir__memory_free(weir__device_t *device, void *pointer) {
    weir__allocation_t *allocation = NULL;
    weir_status_t status = weir__allocation_claim(device, pointer, false, &allocation);
    if (status != WEIR_OK) return status;
    weir__allocation_emit(allocation, (weir__trace_record_t){.kind = WEIR__TRACE_FREEING});
    return weir__allocation_free(&allocation, false);
}

weir_status_t weir__memory_free_all(weir__device_t *device) {
    struct weir__memory *memory = device->memory;
    weir__lock(&memory->lock);
    bool busy = memory->busy_bytes > 0;
    weir__unlock(&memory->lock);
    weir_status_t status = busy ? WEIR_NOT_READY : weir__staging_trim(device, 0);
    while (status == WEIR_OK && atomic_load(&memory->allocations) > 0) {
        uv_rwlock_rdlock(&memory->sets_lock);
        weir__allocation_t *allocation = weir__ranges_any(set_of(device, memory->local.root != NULL));
        uv_rwlock_rdunlock(&memory->sets_lock);
        status = weir__allocation_free(&allocation, true);
    }
    return status;
}
