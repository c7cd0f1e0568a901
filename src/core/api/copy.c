/* The calls that copy and fill. */
#include "core/api/lease.h"
#include "core/memory/batch.h"
#include "core/stream/submit.h"

static weir_status_t copy_batch(weir__stream_t *stream, weir__batch_t *batch) {
    if ((unsigned)batch->direction > WEIR_COPY_ON_DEVICE)
        return WEIR__INVALID("unknown direction %d", (int)batch->direction);
    if (batch->count == 0) return weir__enqueue_nothing(stream);
    if (batch->ranges == NULL) return WEIR__INVALID("`ranges` is NULL");
    if (batch->count > PTRDIFF_MAX / sizeof *batch->ranges)
        return WEIR__INVALID("a count of %zu overflows the address space", batch->count);
    return weir__copy_batch(stream, batch);
}

WEIR__HOT weir_status_t weir_stream_copy(weir_stream_t stream, void *dst, const void *src, size_t size,
                                         weir_copy_t direction) {
    WEIR__RETAIN_STREAM(lease, stream);
    weir__batch_t batch = {"copy", &(weir_copy_range_t){dst, src, size}, 1, direction, .single = true};
    return WEIR__FINISH_STREAM(lease, copy_batch(lease->stream, &batch));
}

weir_status_t weir_stream_fill(weir_stream_t stream, void *dst, uint8_t value, size_t size) {
    WEIR__RETAIN_STREAM(lease, stream);
    return WEIR__FINISH_STREAM(lease, size > 0 ? weir__fill(lease->stream, dst, value, size)
                                               : weir__enqueue_nothing(lease->stream));
}

weir_status_t weir_stream_copy_batch(weir_stream_t stream, const weir_copy_range_t *ranges, size_t count,
                                     weir_copy_t direction) {
    WEIR__RETAIN_STREAM(lease, stream);
    return WEIR__FINISH_STREAM(
        lease, copy_batch(lease->stream, &(weir__batch_t){"batch", ranges, count, .direction = direction}));
}

/* The lease keeps the runtime, and so its devices. */
static weir_status_t find_device(const weir__lease_t *lease, weir_device_t device, weir__device_t **out) {
    weir__device_handle_t *retained = weir__device_retain(device.id);
    if (retained == NULL) return weir__handle_refuse(&weir__device_entries, device.id);
    weir_status_t status = weir__check_same_runtime(retained->handle.runtime, lease->handle.runtime, "device");
    *out = retained->device;
    weir__handle_release(retained);
    return status;
}

weir_status_t weir_stream_copy_peer(weir_stream_t stream, weir_device_t dst_device, weir_device_t src_device,
                                    const weir_copy_range_t *ranges, size_t count) {
    WEIR__RETAIN_STREAM(lease, stream);
    weir__batch_t batch = {"peer copy", ranges, count, .direction = WEIR_COPY_ON_DEVICE};
    weir_status_t status = find_device(lease, dst_device, &batch.dst_device);
    if (status == WEIR_OK) status = find_device(lease, src_device, &batch.src_device);
    return WEIR__FINISH_STREAM(lease, status == WEIR_OK ? copy_batch(lease->stream, &batch) : status);
}
