/* Host memory that the user owns, and that copies treat as pinned. */
#include "core/memory/private.h"
#include "core/timeline/accesses.h"
#include "core/wait/wait.h"

static weir_status_t pin(weir__allocation_t *block) {
    weir__device_t *device = block->device;
    const weir_backend_t *backend = &device->driver->backend;
    block->origin = WEIR__REGISTERED;
    weir_status_t status = backend->host_register != NULL && backend->host_unregister != NULL
                               ? weir__block_obtain(block)
                               : WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "the driver cannot pin memory");
    block->origin = status == WEIR_OK ? WEIR__REGISTERED : WEIR__UNPINNED;
    if (status == WEIR_ERROR_UNSUPPORTED) {
        weir__log(&device->driver->log, WEIR_LOG_WARNING, "copies of the %zu bytes at %p will be staged: %s",
                  block->range.size, block->range.start, weir__error()->text);
        return WEIR_OK;
    }
    if (status == WEIR_ERROR_BACKEND || status == WEIR_ERROR_INVALID_ARGUMENT)
        weir__error_append("; if the memory is pinned already, say so with WEIR_REGISTER_ALREADY_PINNED");
    return status;
}

weir_status_t weir__memory_register(weir__device_t *device, void *pointer, size_t size, bool already_pinned) {
    if (size == 0 || size > PTRDIFF_MAX || size > UINTPTR_MAX - (uintptr_t)pointer)
        return WEIR__INVALID("a size of %zu cannot be registered", size);
    if (weir__allocation_is_in(device, (weir__range_t){pointer, size}))
        return WEIR__INVALID("the %zu bytes at %p overlap memory that is allocated or registered", size, pointer);
    weir__allocation_t *block = malloc(sizeof *block);
    if (block == NULL) return WEIR__NO_MEMORY("the record of a registration");
    *block = (weir__allocation_t){{pointer, size}, device, WEIR_MEMORY_PINNED_HOST, .origin = WEIR__DECLARED};
    weir_status_t status = already_pinned ? WEIR_OK : pin(block);
    if (status == WEIR_OK && weir__allocation_set_member(block, true)) return WEIR_OK;
    if (block->origin == WEIR__REGISTERED) (void)WEIR__CALL(device, NULL, host_unregister, pointer);
    free(block);
    return status != WEIR_OK ? status : WEIR__NO_MEMORY("the record of a registration");
}

/* Work that has failed may run on until its timeline is retired. */
static weir_status_t await_uses(weir__stream_t *stream, weir__range_t range, uint64_t deadline) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = weir__timeline_retain(stream->timeline);
    weir__sync_point_t last = weir__last_access_locked(timeline, range);
    weir__timeline_want_locked(last);
    weir__stream_unlock(stream);
    weir_status_t status = WEIR_OK;
    if (weir__outcome(last) != WEIR_OK) {
        if (!weir__is_marked(last) && stream->device->traits.may_mark && !weir__is_imported(stream))
            (void)weir__waiter_request(last, WEIR__TO_MARK, false);
        status = weir__wait(last, WEIR__UNTIL_OUTCOME, deadline);
        weir__error_t error = *weir__error();
        if (weir__is_fault(status)) weir__reclaim(timeline, deadline);
        *weir__error() = error;
    }
    if (weir__is_retired(timeline)) status = WEIR_OK;
    weir__timeline_release(timeline);
    return weir__annotate_stream(stream, status);
}

static weir_status_t await_all_uses(weir__driver_t *driver, weir__range_t range, uint64_t deadline) {
    weir_status_t status = WEIR_OK;
    WEIR__EACH_DEVICE (device, driver) {
        WEIR__EACH_STREAM (stream, device) {
            if (status == WEIR_OK) status = await_uses(stream, range, deadline);
        }
    }
    if (status != WEIR_OK) weir__error_prefix("a copy may still use the memory");
    return status;
}

weir_status_t weir__memory_unregister(weir__device_t *device, void *pointer, uint64_t deadline) {
    weir__allocation_t *block = NULL;
    weir_status_t status = weir__allocation_claim(device, pointer, true, &block);
    if (status != WEIR_OK) return status;
    uint64_t outer = weir__timed_begin(deadline);
    status = await_all_uses(device->driver, block->range, deadline);
    if (status == WEIR_OK) status = weir__block_unpin(block);
    weir__timed_end(outer);
    if (status == WEIR_OK) return weir__allocation_free(&block, false);
    weir__allocation_unclaim(block);
    return status;
}
