#include "core/api/lease.h"

#include "core/stream/stream.h"
#include "core/timeline/fault.h"

#define PERMANENT (UINT64_C(1) << (WEIR__GENERATION_SHIFT - 1))
#define POOLED (UINT64_C(1) << (WEIR__GENERATION_SHIFT - 2))
#define RELEASED (UINT64_C(1) << (WEIR__GENERATION_SHIFT - 3))
#define COUNT (RELEASED - 1)

WEIR__HOT static void finalize(void *object) {
    weir__lease_t *lease = object;
    atomic_store_explicit(&lease->holds, 0, memory_order_release);
    if (lease->slot != NULL) weir__pool_release(lease->slot);
    lease->stream = NULL;
    weir__handle_finalize(lease);
}

weir__table_t weir__leases = WEIR__TABLE(WEIR__HANDLE_STREAM, "stream", weir__lease_t, finalize);

static uint64_t first_holds(uint64_t id, uint64_t kind) {
    return weir__handle_generation(id) << WEIR__GENERATION_SHIFT | (kind == PERMANENT ? PERMANENT : kind | 1);
}

static weir_status_t publish(weir__lease_t *lease, weir__stream_t *stream, weir__pool_slot_t *slot,
                             weir_stream_t *out) {
    weir__slot_tag(&lease->handle.slot, weir__is_imported(stream));
    uint64_t id = weir__slot_id(&lease->handle.slot);
    uint64_t kind = stream->kind == WEIR_STREAM_POOLED ? POOLED : 0;
    lease->stream = stream;
    lease->slot = slot;
    atomic_store_explicit(&lease->device, stream->device->handle, memory_order_release);
    atomic_store_explicit(&lease->holds, first_holds(id, slot == NULL ? PERMANENT : kind), memory_order_release);
    atomic_store_explicit(&stream->handle, id, memory_order_release);
    return weir__handle_publish(&lease->handle, &out->id);
}

weir_status_t weir__lease_create_permanent(weir__stream_t *stream) {
    weir__lease_t *lease = weir__handle_take(&weir__leases, weir__runtime_of(stream->device));
    return lease != NULL ? publish(lease, stream, NULL, &(weir_stream_t){0}) : WEIR_ERROR_OUT_OF_MEMORY;
}

weir_status_t weir__lease_create(weir__device_handle_t *retained, weir__pool_slot_t *slot, weir_stream_t *out) {
    weir__lease_t *lease = weir__handle_take_under(&weir__leases, retained);
    if (lease != NULL) return publish(lease, weir__pool_stream(slot), slot, out);
    weir__pool_release(slot);
    weir__handle_release(retained);
    return WEIR_ERROR_OUT_OF_MEMORY;
}

static bool is_for(uint64_t holds, uint64_t id) {
    return holds >> WEIR__GENERATION_SHIFT == weir__handle_generation(id);
}

uint64_t weir__lease_hold(uint64_t id) {
    weir__lease_t *lease = weir__handle_lookup(&weir__leases, id);
    if (lease == NULL) return 0;
    uint64_t device = atomic_load(&lease->device);
    uint64_t holds = atomic_load(&lease->holds);
    while (is_for(holds, id) && (holds & (PERMANENT | COUNT)) != 0) {
        if ((holds & PERMANENT) != 0 || atomic_compare_exchange_weak(&lease->holds, &holds, holds + 1)) return device;
    }
    return 0;
}

void weir__lease_drop(uint64_t id) {
    weir__lease_t *lease = weir__handle_lookup(&weir__leases, id);
    if (lease == NULL) return;
    uint64_t holds = atomic_load(&lease->holds);
    do {
        if (!is_for(holds, id) || (holds & PERMANENT) != 0) return;
    } while (!atomic_compare_exchange_weak(&lease->holds, &holds, holds - 1));
    if ((holds & COUNT) == 1) (void)weir__handle_invalidate(&weir__leases, id);
}

bool weir__lease_release_if_alone(uint64_t id) {
    weir__lease_t *lease = weir__handle_lookup(&weir__leases, id);
    uint64_t alone = first_holds(id, POOLED);
    if (lease == NULL || !atomic_compare_exchange_strong(&lease->holds, &alone, (alone - 1) | RELEASED)) return false;
    (void)weir__handle_invalidate_with(&lease->handle.slot, id, finalize);
    return true;
}

WEIR__OUTLINED weir_status_t weir__lease_release(weir__lease_t *lease) {
    if (lease->slot == NULL) return WEIR_OK;
    if ((atomic_fetch_or(&lease->holds, RELEASED) & RELEASED) != 0) {
        return WEIR__FAIL(WEIR_ERROR_STALE_HANDLE, "it has been released already");
    }
    weir__stream_end_lease(lease->stream);
    weir__lease_drop(weir__slot_id(&lease->handle.slot));
    return WEIR_OK;
}

weir_status_t weir__finish_stream(const char *call, weir__lease_t *lease, weir_status_t status) {
    status = weir__annotate_stream(lease->stream, status);
    weir__handle_release(lease);
    return weir__finish(call, status);
}
