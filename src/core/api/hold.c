/* Holds: allocations that outlast their runtime's close. */
#include <weir/observe.h>

#include "core/api/close.h"
#include "core/memory/memory.h"

typedef struct {
    weir__handle_t handle;
    weir__device_t *device;
    void *pointer;
} hold_t;

static void finalize(void *object) {
    hold_t *hold = object;
    (void)weir__allocation_hold(hold->device, hold->pointer, false);
    weir__runtime_end_hold(hold->handle.runtime);
    weir__handle_finalize(hold);
}

static weir__table_t holds = WEIR__TABLE(WEIR__HANDLE_HOLD, "hold", hold_t, finalize);

static weir_status_t take(weir__device_t *device, void *pointer, weir_hold_t *out) {
    hold_t *hold = weir__handle_take(&holds, weir__runtime_of(device));
    if (hold == NULL) return WEIR_ERROR_OUT_OF_MEMORY;
    weir_status_t status = weir__allocation_hold(device, pointer, true);
    if (status != WEIR_OK) {
        weir__handle_discard(&hold->handle);
        return status;
    }
    atomic_fetch_add(&hold->handle.runtime->holds, 1);
    hold->device = device;
    hold->pointer = pointer;
    out->id = weir__slot_id(&hold->handle.slot);
    weir__slot_publish_unretained(&hold->handle.slot);
    return WEIR_OK;
}

/* A close frees no memory while a thread is in the driver. */
weir_status_t weir_memory_hold(weir_device_t device, void *pointer, weir_hold_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    weir__driver_t *driver = retained->device->driver;
    bool entered = weir__rundown_enter(&driver->calls);
    return WEIR__FINISH_DEVICE(retained, entered ? weir__driver_leave(driver, take(retained->device, pointer, out))
                                                 : weir__check_open(driver));
}

weir_status_t weir_hold_release(weir_hold_t hold) {
    return weir__handle_invalidate(&holds, hold.id) ? WEIR_OK : WEIR__FINISH(weir__handle_refuse(&holds, hold.id));
}
