/* A conversion goes through one buffer: a staging buffer where the copy can be queued, else one of its own. */
#include "core/memory/batch.h"
#include "core/memory/private.h"
#include "core/stream/work.h"
#include "core/wait/poll.h"

typedef struct {
    const weir__transfer_t *transfer;
    bool upload;
    weir__range_t on_device;
    weir__range_t on_host;
    weir__extent_t extent; /* of the latter */
    bool awaits_writes;
} job_t;

static weir_status_t check(weir__stream_t *stream, const weir__transfer_t *transfer, job_t *out) {
    bool upload = transfer->direction == WEIR_COPY_TO_DEVICE;
    weir__range_t dst = {transfer->dst, transfer->dst_size};
    weir__range_t src = {(void *)transfer->src, transfer->src_size};
    *out = (job_t){transfer, upload, upload ? dst : src, .on_host = upload ? src : dst};
    weir__extent_t extents[2];
    weir_status_t status = weir__range_check(stream->device, "dst", dst.start, dst.size,
                                             upload ? WEIR__ON_THIS_DEVICE : WEIR__ON_HOST, &extents[0]);
    if (status == WEIR_OK)
        status = weir__range_check(stream->device, "src", src.start, src.size,
                                   upload ? WEIR__ON_HOST : WEIR__ON_THIS_DEVICE, &extents[1]);
    if (status == WEIR_OK) out->extent = extents[upload];
    return status;
}

weir_status_t weir__transfer_check(weir__stream_t *stream, const weir__transfer_t *transfer) {
    return check(stream, transfer, &(job_t){0});
}

static bool is_read_at_once(const job_t *job) {
    return job->upload && job->extent.pageable && !job->extent.registered && !job->awaits_writes;
}

/* The two halves, with a buffer between them. */
static weir__conversion_t host_half(const job_t *job, void *buffer) {
    return (weir__conversion_t){job->upload ? buffer : job->on_host.start, job->upload ? job->on_host.start : buffer,
                                *job->transfer->converter};
}

static weir_copy_range_t device_half(const job_t *job, void *buffer) {
    return (weir_copy_range_t){job->upload ? job->on_device.start : buffer, job->upload ? buffer : job->on_device.start,
                               job->on_device.size};
}

static int run_conversion(void *arg) {
    const weir__conversion_t *conversion = arg;
    return conversion->converter.run(&conversion->converter, conversion->to, conversion->from);
}

static weir_status_t convert_now(const job_t *job, void *buffer) {
    weir__conversion_t conversion = host_half(job, buffer);
    int result = weir__run_host_function(run_conversion, &conversion);
    if (result == 0) return WEIR_OK;
    if (weir__has_thrown()) return WEIR__INVALID("the converter \"%s\" threw an exception", conversion.converter.name);
    weir__error_set(result, "the converter \"%s\" returned %d", conversion.converter.name, result);
    return WEIR_ERROR_BACKEND;
}

/* A source that is read partly now and partly in stream order is gathered first. */
static weir_status_t prepare(weir__stream_t *stream, const job_t *job, weir__staging_t *staging) {
    if (is_read_at_once(job)) return convert_now(job, staging->memory);
    staging->conversion = host_half(job, staging->memory);
    if (!job->upload || !job->extent.pageable) return WEIR_OK;
    staging->conversion.from = staging->gathered = malloc(job->on_host.size);
    bool staged = staging->gathered != NULL &&
                  weir__stage_source(stream, staging, staging->gathered, job->on_host, job->awaits_writes);
    return staged ? WEIR_OK : WEIR_ERROR_UNSUPPORTED;
}

static weir_status_t queue_through(weir__stream_t *stream, const job_t *job, weir__staging_t *staging) {
    bool any_queued = false;
    weir_access_t access = {job->on_host.start, job->on_host.size, job->upload ? WEIR_ACCESS_READ : WEIR_ACCESS_WRITE};
    weir__step_t on_host = {NULL, staging, &access, 1, &any_queued};
    weir__step_t on_device = {job->transfer->name, staging, NULL, 0, &any_queued};
    weir_copy_range_t range = device_half(job, staging->memory);
    weir_status_t status = prepare(stream, job, staging);
    if (status == WEIR_OK && job->upload) status = weir__queue_host_part(stream, &on_host);
    if (status == WEIR_OK) status = weir__queue_copies(stream, &on_device, &range, 1, job->transfer->direction, 0);
    if (status == WEIR_OK && !job->upload) status = weir__queue_host_part(stream, &on_host);
    return weir__after_enqueue(stream, status, any_queued);
}

/* UNSUPPORTED if it cannot be queued. */
static weir_status_t queue(weir__stream_t *stream, const job_t *job) {
    uint64_t needs = WEIR_CAP_ASYNC_COPY | (is_read_at_once(job) ? 0 : WEIR_CAP_ASYNC_HOST_FN);
    if ((stream->device->description.capabilities & needs) != needs ||
        !weir__copy_is_aligned(stream->device, (uintptr_t)job->on_device.start))
        return WEIR_ERROR_UNSUPPORTED;
    weir_status_t status = weir__check_not_capturing(stream, weir__not_replayable);
    if (status != WEIR_OK) return status;
    weir__staging_t *staging = weir__staging_find(stream, job->on_device.size);
    if (staging == NULL) return WEIR_ERROR_UNSUPPORTED;
    status = queue_through(stream, job, staging);
    weir__staging_release(&staging->resource);
    return status;
}

static weir_status_t convert_inline(weir__operation_t *operation, void *arg) {
    const job_t *job = arg;
    weir__operation_name(operation, job->transfer->name);
    void *buffer = malloc(job->on_device.size);
    if (buffer == NULL) return WEIR__NO_MEMORY("the copy's buffer");
    weir_copy_range_t range = device_half(job, buffer);
    weir_backend_copy_t copy = {sizeof copy,
                                range.dst,
                                range.src,
                                range.size,
                                job->transfer->direction,
                                job->upload ? 0 : WEIR_BACKEND_COPY_PAGEABLE};
    weir_status_t status = job->upload ? convert_now(job, buffer) : WEIR_OK;
    if (status == WEIR_OK)
        status = WEIR__CALL(operation->timeline->stream->device, &operation->timeline->native, copy, &copy);
    if (status == WEIR_OK && !job->upload) status = convert_now(job, buffer);
    free(buffer);
    return status;
}

static weir_status_t convert_by_best_route(weir__stream_t *stream, const void *job) {
    weir_status_t status = queue(stream, job);
    return status == WEIR_ERROR_UNSUPPORTED ? weir__run_in_order(stream, convert_inline, (void *)job) : status;
}

weir_status_t weir__transfer(weir__stream_t *stream, const weir__transfer_t *transfer) {
    weir_copy_range_t plain = {transfer->dst, transfer->src, transfer->dst_size};
    if (transfer->converter == NULL)
        return weir__copy_batch(stream,
                                &(weir__batch_t){transfer->name, &plain, 1, transfer->direction, .single = true});
    job_t job;
    weir_status_t status = check(stream, transfer, &job);
    if (status != WEIR_OK) return status;
    job.awaits_writes = job.upload && job.extent.pageable && weir__awaits_writes(stream, job.on_host, true);
    const weir_access_t accesses[] = {
        {transfer->src, transfer->src_size, WEIR_ACCESS_READ | (is_read_at_once(&job) ? WEIR__ACCESS_BY_CALLER : 0)},
        {transfer->dst, transfer->dst_size, WEIR_ACCESS_WRITE}};
    return weir__route(stream, &(weir_work_t){sizeof(weir_work_t), transfer->name, accesses, 2, NULL},
                       job.upload ? transfer->dst_size : transfer->src_size, convert_by_best_route, &job);
}
