/* The calls that abort, stop and recover. */
#include "core/recovery/recovery.h"

#include "base/arguments.h"
#include "base/interrupt.h"
#include "core/api/event.h"
#include "core/api/lease.h"
#include "core/driver/offload.h"

/* One stream, or with NULL the device. */
static weir_status_t stop(weir__device_t *device, weir__stream_t *stream, uint32_t flags) {
    weir_status_t status = weir__flags_check(flags, WEIR_RECOVER_WHOLE_DEVICE);
    if (status != WEIR_OK || (status = weir__driver_enter(device->driver)) != WEIR_OK) return status;
    status = weir__driver_leave(device->driver, stream != NULL
                                                    ? weir__stream_abort(stream)
                                                    : weir__device_stop(device, flags, weir__limit(device->driver)));
    weir__propagation_await(device->driver, WEIR_FOREVER);
    return status;
}

weir_status_t weir_stream_abort(weir_stream_t stream) {
    WEIR__RETAIN_STREAM(lease, stream);
    return WEIR__FINISH_STREAM(lease, stop(lease->stream->device, lease->stream, 0));
}

weir_status_t weir_device_stop(weir_device_t device, uint32_t flags) {
    WEIR__RETAIN_DEVICE(retained, device);
    return WEIR__FINISH_DEVICE(retained, stop(retained->device, NULL, flags));
}

static weir_status_t recover(weir__device_t *device, weir__stream_t *stream, const weir_recover_options_t *theirs,
                             uint64_t timeout) {
    weir_recover_options_t options;
    weir_status_t status =
        weir__struct_read(&options, sizeof options, theirs, WEIR__SIZE_THROUGH(weir_recover_options_t, flags));
    if (status == WEIR_OK)
        status = weir__flags_check(options.flags, WEIR_RECOVER_FORCE | WEIR_RECOVER_WHOLE_DEVICE | WEIR_RECOVER_LEASES |
                                                      WEIR_RECOVER_EVENTS);
    if (status == WEIR_OK) status = weir__check_outside_submit();
    if (status == WEIR_OK) status = weir__check_open(device->driver);
    if (status == WEIR_OK) status = weir__driver_enter(device->driver);
    weir__interrupt_t interrupt = weir__interrupt_exchange((weir__interrupt_t){0});
    if (status == WEIR_OK)
        status = weir__driver_leave(device->driver, weir__recover(device, stream, &options, timeout));
    (void)weir__interrupt_exchange(interrupt);
    if (status == WEIR_OK && (options.flags & WEIR_RECOVER_EVENTS) != 0) weir__events_forget_failures(device);
    return status;
}

weir_status_t weir_stream_recover(weir_stream_t stream, const weir_recover_options_t *options, uint64_t timeout) {
    WEIR__RETAIN_STREAM(lease, stream);
    return WEIR__FINISH_STREAM(lease, recover(lease->stream->device, lease->stream, options, timeout));
}

weir_status_t weir_device_recover(weir_device_t device, const weir_recover_options_t *options, uint64_t timeout) {
    WEIR__RETAIN_DEVICE(retained, device);
    return WEIR__FINISH_DEVICE(retained, recover(retained->device, NULL, options, timeout));
}

weir_status_t weir_device_take_lost_memory(weir_device_t device, weir_memory_range_t *out, size_t capacity,
                                           size_t *out_count) {
    WEIR__REQUIRE(out);
    WEIR__REQUIRE(out_count);
    WEIR__RETAIN_DEVICE(retained, device);
    *out_count = weir__device_take_lost(retained->device, out, capacity);
    return WEIR__FINISH_DEVICE(retained, WEIR_OK);
}
