/* A copy is queued where the driver can, staged where the host memory is unfit, or else done in order here. */
#include "core/memory/batch.h"
#include "core/memory/host_writes.h"
#include "core/memory/private.h"
#include "core/stream/work.h"
#include "core/wait/poll.h"

typedef struct {
    const weir_backend_copy_t *copy;
    weir__staging_t *staging;
    const char *name;
    bool registered;
} transfer_t;

const char weir__not_replayable[] =
    "only a plain copy of aligned memory that is on the device or pinned can be replayed";

static weir_status_t enqueue_transfer(weir__operation_t *operation, void *arg) {
    const transfer_t *transfer = arg;
    if (operation->capture != 0 && transfer->copy->flags != 0) return weir__refuse_for_capture(weir__not_replayable);
    if (transfer->name != NULL) weir__operation_name(operation, transfer->name);
    if (transfer->staging != NULL) weir__staging_attach(transfer->staging, operation);
    if (transfer->registered) weir__operation_uses_registered(operation);
    return WEIR__ENQUEUE(operation, stream_copy, transfer->copy);
}

weir_status_t weir__copy_enqueue(weir__stream_t *stream, const weir_backend_copy_t *copy, weir__staging_t *staging,
                                 const char *name) {
    unsigned flags = WEIR__ORDERED | (staging == NULL ? WEIR__REPLAYABLE : 0);
    return weir__enqueue(stream, flags, enqueue_transfer, &(transfer_t){copy, staging, name, false});
}

static bool is_upload(const weir__copy_t *copy) {
    return copy->direction == WEIR_COPY_TO_DEVICE;
}

static size_t size_on_device(const weir__copy_t *copy) {
    return is_upload(copy) ? copy->dst_size : copy->src_size;
}

/* The driver's part. `buffer`, if there is one, stands in for the user's host memory. */
static weir_backend_copy_t device_part(const weir__copy_t *copy, void *buffer, bool pageable) {
    weir_backend_copy_t part = {sizeof part, copy->dst, copy->src, size_on_device(copy), copy->direction, 0};
    if (buffer != NULL && is_upload(copy)) part.src = buffer;
    if (buffer != NULL && !is_upload(copy)) part.dst = buffer;
    if (pageable && copy->direction == WEIR_COPY_TO_HOST) part.flags = WEIR_BACKEND_COPY_PAGEABLE;
    return part;
}

/* The part between the user's host memory and a buffer. */
static weir__host_copy_t host_part(const weir__copy_t *copy, void *buffer) {
    weir__host_copy_t part = {
        is_upload(copy) ? buffer : copy->dst, is_upload(copy) ? copy->src : buffer, copy->dst_size, {0}};
    if (copy->converter != NULL) part.converter = *copy->converter;
    return part;
}

static int run_host_copy(void *arg) {
    const weir__host_copy_t *part = arg;
    if (part->converter.run != NULL) return part->converter.run(&part->converter, part->to, part->from);
    memcpy(part->to, part->from, part->size);
    return 0;
}

static weir_status_t host_copy_now(const weir__copy_t *copy, void *buffer) {
    weir__host_copy_t part = host_part(copy, buffer);
    int result = weir__run_host_function(run_host_copy, &part);
    if (result == 0) return WEIR_OK;
    if (weir__has_thrown()) return WEIR__INVALID("the converter \"%s\" threw an exception", part.converter.name);
    weir__error_set(result, "the converter \"%s\" returned %d", part.converter.name, result);
    return WEIR_ERROR_BACKEND;
}

static weir_status_t enqueue_host_copy(weir__operation_t *operation, void *arg) {
    const transfer_t *transfer = arg;
    weir__staging_t *staging = transfer->staging;
    weir__staging_attach(staging, operation);
    if (transfer->registered) weir__operation_uses_registered(operation);
    weir__text_copy(operation->name, sizeof operation->name, staging->host_copy.converter.name);
    return weir__operation_launch(operation, run_host_copy, &staging->host_copy, NULL);
}

static weir_status_t host_copy_in_order(weir__stream_t *stream, const weir__checked_copy_t *checked,
                                        weir__staging_t *staging) {
    staging->host_copy = host_part(checked->copy, staging->memory);
    return weir__enqueue(stream, WEIR__ORDERED, enqueue_host_copy,
                         &(transfer_t){.staging = staging, .registered = checked->registered});
}

static weir_status_t copy_through(weir__stream_t *stream, const weir__checked_copy_t *checked,
                                  weir__staging_t *staging) {
    const weir__copy_t *copy = checked->copy;
    weir_backend_copy_t part = device_part(copy, staging->memory, false);
    if (!is_upload(copy)) {
        weir_status_t status = weir__copy_enqueue(stream, &part, staging, copy->name);
        return status == WEIR_OK ? weir__after_partial_enqueue(host_copy_in_order(stream, checked, staging)) : status;
    }
    weir_status_t status =
        checked->early ? host_copy_now(copy, staging->memory) : host_copy_in_order(stream, checked, staging);
    if (status != WEIR_OK) return status;
    status = weir__copy_enqueue(stream, &part, staging, copy->name);
    return checked->early ? status : weir__after_partial_enqueue(status);
}

WEIR__OUTLINED static weir_status_t copy_staged(weir__stream_t *stream, const weir__checked_copy_t *checked) {
    if (!checked->early && !weir__can(stream->device, WEIR_CAP_ASYNC_HOST_FN)) return WEIR_ERROR_UNSUPPORTED;
    weir_status_t status = weir__check_not_capturing(stream, weir__not_replayable);
    if (status != WEIR_OK) return status;
    weir__staging_t *staging = weir__staging_find(stream, size_on_device(checked->copy));
    if (staging == NULL) return WEIR_ERROR_UNSUPPORTED;
    status = copy_through(stream, checked, staging);
    weir__staging_release(&staging->resource);
    return status;
}

static bool needs_buffer(const weir__checked_copy_t *checked) {
    return checked->copy->converter != NULL || checked->foreign;
}

/* UNSUPPORTED if the copy cannot be queued. Staging mends the host's side of a copy, but not the device's. */
static weir_status_t copy_queued(weir__stream_t *stream, const weir__checked_copy_t *checked) {
    const weir__copy_t *copy = checked->copy;
    bool pageable = checked->pageable;
    const void *on_device = is_upload(copy) ? copy->dst : copy->src;
    const void *other = is_upload(copy) ? copy->src : copy->dst;
    if (!weir__copy_is_aligned(stream->device, on_device)) return WEIR_ERROR_UNSUPPORTED;
    bool fits =
        weir__copy_is_aligned(stream->device, other) && !needs_buffer(checked) && !(is_upload(copy) && pageable);
    weir_backend_copy_t part = device_part(copy, NULL, pageable);
    transfer_t transfer = {&part, NULL, copy->name, checked->registered};
    weir_status_t status = fits ? weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE, enqueue_transfer, &transfer)
                                : WEIR_ERROR_UNSUPPORTED;
    bool staging_helps = copy->direction != WEIR_COPY_ON_DEVICE && (!fits || pageable);
    if (status == WEIR_ERROR_UNSUPPORTED && staging_helps) status = copy_staged(stream, checked);
    if (status == WEIR_OK && pageable && !is_upload(copy))
        weir__host_writes_add(stream, (weir__range_t){copy->dst, copy->dst_size});
    return status;
}

static weir_status_t copy_checked_now(weir__timeline_t *timeline, const weir__checked_copy_t *checked) {
    const weir__copy_t *copy = checked->copy;
    void *buffer = needs_buffer(checked) ? malloc(size_on_device(copy)) : NULL;
    if (needs_buffer(checked) && buffer == NULL) return WEIR__NO_MEMORY("the copy's buffer");
    weir_backend_copy_t part = device_part(copy, buffer, checked->pageable || buffer != NULL);
    weir_status_t status = buffer != NULL && is_upload(copy) ? host_copy_now(copy, buffer) : WEIR_OK;
    if (status == WEIR_OK) status = WEIR__CALL(timeline->stream->device, &timeline->native, copy, &part);
    if (status == WEIR_OK && buffer != NULL && !is_upload(copy)) status = host_copy_now(copy, buffer);
    free(buffer);
    return status;
}

static weir_status_t copy_inline(weir__operation_t *operation, void *checked) {
    weir__operation_name(operation, ((const weir__checked_copy_t *)checked)->copy->name);
    return copy_checked_now(operation->timeline, checked);
}

static weir__checked_copy_t describe(const weir__device_t *device, const weir__copy_t *copy,
                                     const weir__allocation_t *on_host) {
    if (copy->direction == WEIR_COPY_ON_DEVICE) return (weir__checked_copy_t){.copy = copy};
    bool pageable = on_host->device == NULL;
    return (weir__checked_copy_t){copy,
                                  pageable,
                                  weir__needs_staging(device, on_host),
                                  on_host->origin != WEIR__ALLOCATED,
                                  pageable && is_upload(copy),
                                  false};
}

weir_status_t weir__copy_now(weir__timeline_t *timeline, const weir_copy_range_t *range, weir_copy_t direction) {
    weir__device_t *device = timeline->stream->device;
    weir__copy_t copy = {NULL, range->dst, range->src, range->size, range->size, direction, NULL};
    weir__allocation_t on_host = weir__allocation_at(device, is_upload(&copy) ? range->src : range->dst, true);
    weir__checked_copy_t checked = describe(device, &copy, &on_host);
    return copy_checked_now(timeline, &checked);
}

static weir__side_t side_of(const weir__copy_t *copy, weir_copy_t on_host_in) {
    if (copy->direction == WEIR_COPY_ON_DEVICE) return WEIR__ON_ANY_DEVICE;
    return copy->direction == on_host_in ? WEIR__ON_HOST : WEIR__ON_THIS_DEVICE;
}

weir_status_t weir__copy_check(weir__stream_t *stream, const weir__copy_t *copy, weir__checked_copy_t *out) {
    weir__device_t *device = stream->device;
    weir__allocation_t dst;
    weir__allocation_t src;
    weir_status_t status =
        weir__range_check(device, "dst", copy->dst, copy->dst_size, side_of(copy, WEIR_COPY_TO_HOST), &dst);
    if (status == WEIR_OK)
        status = weir__range_check(device, "src", copy->src, copy->src_size, side_of(copy, WEIR_COPY_TO_DEVICE), &src);
    if (status != WEIR_OK) return status;
    *out = describe(device, copy, is_upload(copy) ? &src : &dst);
    if (out->early &&
        weir__host_writes_find(stream, (weir__range_t){(void *)copy->src, copy->src_size}, true).size > 0) {
        out->early = false;
        out->as_batch = copy->converter == NULL;
    }
    if (copy->direction != WEIR_COPY_ON_DEVICE) return WEIR_OK;
    out->as_batch = dst.device != device || src.device != device;
    return !out->as_batch && weir__overlap(copy->dst, copy->src, copy->dst_size)
               ? WEIR__INVALID("`dst` and `src` overlap")
               : WEIR_OK;
}

const char *weir__copy_label(const char *name, weir_copy_t direction) {
    static const char *const copies[] = {"copy to device", "copy to host", "copy on device"};
    static const char *const batches[] = {"batch to device", "batch to host", "batch on device"};
    if (strcmp(name, "copy") == 0) return copies[direction];
    return strcmp(name, "batch") == 0 ? batches[direction] : name;
}

WEIR__OUTLINED static weir_status_t copy_as_batch(weir__stream_t *stream, const weir__copy_t *copy) {
    weir_copy_range_t range = {copy->dst, copy->src, copy->dst_size};
    return weir__copy_batch(stream, &(weir__batch_t){copy->name, &range, 1, copy->direction, .single = true});
}

static weir_status_t copy_by_best_route(weir__stream_t *stream, const void *arg) {
    const weir__checked_copy_t *checked = arg;
    weir_status_t status = WEIR_ERROR_UNSUPPORTED;
    if (weir__can(stream->device, WEIR_CAP_ASYNC_COPY)) status = copy_queued(stream, checked);
    return status == WEIR_ERROR_UNSUPPORTED ? weir__run_in_order(stream, copy_inline, (void *)checked) : status;
}

weir_status_t weir__copy(weir__stream_t *stream, const weir__copy_t *copy) {
    weir__checked_copy_t checked;
    weir_status_t status = weir__copy_check(stream, copy, &checked);
    if (status != WEIR_OK) return status;
    if (checked.as_batch) return copy_as_batch(stream, copy);
    if (!weir__is_observed(stream->device->driver)) return copy_by_best_route(stream, &checked);

    const weir_access_t accesses[] = {
        {copy->src, copy->src_size, WEIR_ACCESS_READ | (checked.early ? WEIR__ACCESS_BY_CALLER : 0)},
        {copy->dst, copy->dst_size, WEIR_ACCESS_WRITE}};
    weir_work_t work = {sizeof work, weir__copy_label(copy->name, copy->direction), accesses, 2, NULL};
    return weir__route_observed(stream, &work, copy_by_best_route, &checked);
}
