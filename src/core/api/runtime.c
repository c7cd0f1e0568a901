#include "core/api/runtime.h"

#include <weir/observe.h>

#include "core/memory/memory.h"
#include "core/pool/pool.h"
#include "core/stream/stream.h"
#include "core/wait/waiter.h"

weir__table_t weir__runtime_handles =
    WEIR__TABLE(WEIR__HANDLE_RUNTIME, "runtime", weir__handle_t, weir__handle_finalize);
weir__table_t weir__device_entries =
    WEIR__TABLE(WEIR__HANDLE_DEVICE, "device", weir__device_entry_t, weir__handle_finalize);
weir__table_t weir__device_shards =
    WEIR__TABLE(WEIR__HANDLE_DEVICE_SHARD, "device", weir__device_handle_t, weir__handle_finalize);

void weir__runtime_retain(weir__runtime_t *runtime) {
    atomic_fetch_add_explicit(&runtime->references, 1, memory_order_relaxed);
}

WEIR__OUTLINED void weir__runtime_release(weir__runtime_t *runtime) {
    weir__driver_t *driver = &runtime->driver;
    if (atomic_fetch_sub(&runtime->references, 1) != 1) return;
    if (driver->hooks.observe != NULL) driver->hooks.observe(driver, &(weir__trace_record_t){.kind = WEIR__TRACE_GONE});
    WEIR__EACH_DEVICE (device, driver) {
        weir__pool_destroy(device);
        weir__memory_destroy(device);
        weir__streams_destroy(device);
    }
    weir__waiters_destroy(driver);
    weir__driver_destroy(driver);
    free(runtime);
}

void *weir__handle_take(weir__table_t *table, weir__runtime_t *runtime) {
    weir__handle_t *handle = weir__slot_take(table, runtime);
    if (handle == NULL) return NULL;
    weir__runtime_retain(runtime);
    handle->runtime = runtime;
    handle->parent = NULL;
    return handle;
}

void *weir__handle_take_under(weir__table_t *table, weir__device_handle_t *retained) {
    weir__handle_t *handle = weir__slot_take(table, retained->handle.runtime);
    if (handle == NULL) return NULL;
    handle->runtime = retained->handle.runtime;
    handle->parent = &retained->handle.slot;
    return handle;
}

void weir__handle_finalize(void *object) {
    weir__handle_t *handle = object;
    if (handle->parent != NULL) {
        weir__slot_release(handle->parent);
    } else {
        weir__runtime_release(handle->runtime);
    }
    handle->runtime = NULL;
}

void weir__handle_discard(weir__handle_t *handle) {
    weir__handle_finalize(handle);
    weir__slot_give_back(&handle->slot);
}

/* Once it is live, a close may finalise the object, and with it a runtime that the caller no longer keeps. Close ends
 * the parents' handles before it sweeps their children's. */
weir_status_t weir__handle_publish(weir__handle_t *handle, uint64_t *out_id) {
    weir__table_t *table = handle->slot.table;
    const weir__runtime_t *runtime = handle->runtime;
    const weir__slot_t *parent = handle->parent;
    uint64_t parent_id = parent != NULL ? weir__slot_id(parent) : 0;
    uint64_t id = weir__slot_id(&handle->slot);
    weir__slot_publish_unretained(&handle->slot);
    if (parent != NULL ? weir__slot_is_live(parent, parent_id) : atomic_load(&runtime->driver.phase) != WEIR__CLOSED) {
        *out_id = id;
        return WEIR_OK;
    }
    (void)weir__handle_invalidate(table, id);
    return WEIR__FAIL(WEIR_ERROR_STALE_HANDLE, "the runtime was closed");
}

weir_status_t weir__check_same_runtime(const weir__runtime_t *a, const weir__runtime_t *b, const char *what) {
    return a == b ? WEIR_OK : WEIR__INVALID("the %s belongs to another runtime", what);
}

weir_status_t weir__finish_device(const char *call, weir__device_handle_t *retained, weir_status_t status) {
    status = weir__annotate_device(retained->device, status);
    weir__handle_release(retained);
    return weir__finish(call, status);
}

weir_status_t weir_check_may_block(void) {
    return WEIR__FINISH(weir__check_outside_callback());
}
