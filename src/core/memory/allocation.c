/* Each device's sets of blocks. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/memory/private.h"

static bool is_local(const weir__device_t *device, weir_memory_t kind) {
    return kind == WEIR_MEMORY_DEVICE && weir__has_quirk(device, WEIR_BACKEND_QUIRK_ADDRESSES_PER_DEVICE);
}

static weir__ranges_t *set_of(weir__device_t *device, bool local) {
    return local ? &device->memory->local : &device->memory->shared;
}

/* These give a copy of the first block in a range, or of the one that holds an address. */
static bool find_first_on(weir__device_t *device, bool local, weir__range_t range, weir__allocation_t *out) {
    if (atomic_load(&device->memory->allocations) == 0) return false;
    uv_rwlock_rdlock(&device->memory->sets_lock);
    const weir__allocation_t *found = weir__ranges_first_in(set_of(device, local), range);
    if (found != NULL) *out = *found;
    uv_rwlock_rdunlock(&device->memory->sets_lock);
    return found != NULL;
}

static bool find_first_shared(weir__device_t *likeliest, weir__range_t range, weir__allocation_t *out) {
    bool found = false;
    for (int i = 0, count = likeliest->driver->device_count; i < count; i++) {
        weir__device_t *device = i == 0 ? likeliest : &likeliest->driver->devices[(likeliest->index + i) % count];
        if (!find_first_on(device, false, range, out)) continue;
        if ((uintptr_t)out->range.start <= (uintptr_t)range.start) return true;
        range.size = (uintptr_t)out->range.start - (uintptr_t)range.start;
        found = true;
    }
    return found;
}

static bool find_on(weir__device_t *device, bool local, const void *address, weir__allocation_t *out) {
    return find_first_on(device, local, (weir__range_t){(void *)address, 1}, out);
}

static bool find_shared(weir__device_t *likeliest, const void *address, weir__allocation_t *out) {
    return find_first_shared(likeliest, (weir__range_t){(void *)address, 1}, out);
}

/* Memory from elsewhere is the device's if the host has nothing mapped there. */
bool weir__address_is_device_local(weir__device_t *device, const void *address) {
    if (!is_local(device, WEIR_MEMORY_DEVICE)) return false;
    char *page = (char *)address - (uintptr_t)address % (uintptr_t)sysconf(_SC_PAGESIZE);
    return find_on(device, true, address, &(weir__allocation_t){0}) ||
           (mincore(page, 1, &(unsigned char){0}) != 0 && errno == ENOMEM);
}

weir__range_t weir__first_part(weir__device_t *device, weir__range_t range, bool on_host, weir__allocation_t *out) {
    bool local = !on_host && is_local(device, WEIR_MEMORY_DEVICE);
    bool found = local ? find_first_on(device, true, range, out) : find_first_shared(device, range, out);
    if (found && (uintptr_t)out->range.start <= (uintptr_t)range.start) return weir__range_common(range, out->range);
    if (found) range.size = (uintptr_t)out->range.start - (uintptr_t)range.start;
    *out = (weir__allocation_t){0};
    return range;
}

bool weir__is_allocated_on(weir__device_t *device, const void *address) {
    return find_on(device, true, address, &(weir__allocation_t){0});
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
    *allocation = (weir__allocation_t){{NULL, size}, device, kind, .origin = WEIR__ALLOCATED};
    weir_status_t status = weir__block_obtain(allocation);
    void *pointer = allocation->range.start;
    if (status == WEIR_OK && !weir__allocation_set_member(allocation, true)) {
        (void)weir__driver_release(device, (weir__object_t)kind, pointer);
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
    if (*out != NULL && found.range.start == pointer && registered == (found.origin != WEIR__ALLOCATED) &&
        found.holds == 0)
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
    if (found.holds > 0) return WEIR__INVALID("%p has a hold; release that first", pointer);
    return found.free_pending ? WEIR__INVALID("%p is already being freed", pointer) : WEIR_OK;
}

weir_status_t weir__allocation_hold(weir__device_t *device, void *pointer, bool held) {
    uv_rwlock_wrlock(&device->memory->sets_lock);
    weir__allocation_t *found = weir__ranges_find(set_of(device, true), pointer);
    if (found == NULL) found = weir__ranges_find(set_of(device, false), pointer);
    bool valid = found != NULL && found->origin == WEIR__ALLOCATED && !found->free_pending;
    if (valid) found->holds += held ? 1 : -1;
    uv_rwlock_wrunlock(&device->memory->sets_lock);
    return valid ? WEIR_OK : WEIR__INVALID("%p is not in memory from weir_memory_alloc on this device", pointer);
}

void weir__allocation_unclaim(weir__allocation_t *allocation) {
    uv_rwlock_wrlock(&allocation->device->memory->sets_lock);
    allocation->free_pending = false;
    uv_rwlock_wrunlock(&allocation->device->memory->sets_lock);
}

/* It leaves the set first, since the driver may hand the address to another thread at once. */
weir_status_t weir__allocation_free(weir__allocation_t **allocation, bool pending_if_kept) {
    weir__allocation_t *block = *allocation;
    (void)weir__allocation_set_member(block, false);
    weir__allocation_emit(block, (weir__trace_record_t){.kind = WEIR__TRACE_FREED});
    weir_status_t status =
        block->origin == WEIR__ALLOCATED ? weir__block_free(block->device, block->kind, block->range.start) : WEIR_OK;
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
