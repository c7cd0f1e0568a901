/* The routes of a plain copy: queued as it is, packed into staging buffers, or done in order on this thread. */
#include "core/memory/batch.h"

#include "core/memory/private.h"
#include "core/wait/poll.h"

#define CHUNK ((size_t)16 << 20)

enum { FEW = 4 }; /* entries for which no memory is allocated */

typedef struct {
    weir__stream_t *stream;
    const weir__batch_t *batch;
    weir__batch_cursor_t done; /* behind the last chunk that was queued whole */
    bool any_queued;
    weir_access_t *accesses; /* the registered memory, if it has any; then the entries of a pageable download */
    size_t access_count;
    size_t use_count; /* of the former */
} job_t;

static bool is_upload(const weir__batch_t *batch) {
    return batch->direction == WEIR_COPY_TO_DEVICE;
}

/* Cuts the start off a copy, up to the first seam on its host side. */
static weir_copy_range_t take_part(const job_t *job, weir_copy_range_t *rest, weir__allocation_t *out_block) {
    weir_copy_range_t part = *rest;
    weir__range_t on_host = {is_upload(job->batch) ? (void *)rest->src : rest->dst, rest->size};
    *out_block = (weir__allocation_t){0};
    if (job->batch->direction != WEIR_COPY_ON_DEVICE)
        part.size = weir__first_part(job->stream->device, on_host, true, out_block).size;
    *rest =
        (weir_copy_range_t){(char *)rest->dst + part.size, (const char *)rest->src + part.size, rest->size - part.size};
    return part;
}

/* ---- Queued ---- */

static weir_status_t queue_whole(job_t *job, const weir_copy_range_t *ranges, size_t count) {
    const weir__batch_t *batch = job->batch;
    weir__step_t step = {batch->name, NULL, job->accesses, job->access_count, &job->any_queued};
    return weir__queue_copies(job->stream, &step, ranges, count, batch->direction,
                              batch->pageable ? WEIR_BACKEND_COPY_PAGEABLE : 0);
}

/* A driver takes no copy across two registrations. */
WEIR__OUTLINED static weir_status_t queue_split(job_t *job) {
    size_t capacity = job->batch->count + job->batch->seams;
    weir_copy_range_t *parts = calloc(capacity, sizeof *parts);
    weir_copy_range_t rest = {0};
    size_t count = 0;
    for (weir__batch_cursor_t at = {0}; rest.size > 0 || weir__batch_next(job->batch, &at, SIZE_MAX, &rest); count++) {
        if (parts == NULL || count == capacity) break; /* another thread has registered more */
        parts[count] = take_part(job, &rest, &(weir__allocation_t){0});
    }
    weir_status_t status = rest.size == 0 ? queue_whole(job, parts, count) : WEIR_ERROR_UNSUPPORTED;
    free(parts);
    return status;
}

/* ---- Staged ---- */

/* `parts` has room for the device's copies. */
static weir_status_t queue_chunk(job_t *job, weir__staging_t *staging, weir_copy_range_t *parts) {
    const weir__batch_t *batch = job->batch;
    bool upload = is_upload(batch);
    weir__batch_cursor_t at = job->done;
    size_t count = 0;
    char *place = staging->memory;
    for (weir_copy_range_t part; weir__batch_next(batch, &at, CHUNK - (at.bytes - job->done.bytes), &part);) {
        if (!(upload ? weir__stage_source(job->stream, staging, place, (weir__range_t){(void *)part.src, part.size},
                                          batch->awaits_writes)
                     : weir__staging_add_piece(staging, part.dst, place, part.size)))
            return WEIR_ERROR_UNSUPPORTED;
        parts[count++] = (weir_copy_range_t){upload ? part.dst : place, upload ? place : part.src, part.size};
        place += weir__batch_padded(part.size);
    }
    bool last = at.bytes == batch->bytes;
    weir__step_t on_host = {NULL, staging, job->accesses, last ? job->access_count : job->use_count, &job->any_queued};
    weir__step_t on_device = {last ? batch->name : NULL, staging, NULL, 0, &job->any_queued};
    weir_status_t status = upload ? weir__queue_host_part(job->stream, &on_host) : WEIR_OK;
    if (status == WEIR_OK) status = weir__queue_copies(job->stream, &on_device, parts, count, batch->direction, 0);
    if (status == WEIR_OK && !upload) status = weir__queue_host_part(job->stream, &on_host);
    if (status == WEIR_OK) job->done = at;
    return status;
}

WEIR__OUTLINED static weir_status_t queue_staged(job_t *job) {
    const weir__batch_t *batch = job->batch;
    weir_status_t status = weir__check_not_capturing(job->stream, weir__not_replayable);
    if (status != WEIR_OK) return status;
    if (!is_upload(batch) && !weir__can(job->stream->device, WEIR_CAP_ASYNC_HOST_FN)) return WEIR_ERROR_UNSUPPORTED;
    /* One that is bound to block does so now, while it can still give up and leave nothing behind. */
    if (batch->bytes > CHUNK && !weir__staging_has_room(job->stream, batch->bytes + CHUNK) &&
        (status = weir__stream_drain(job->stream)) != WEIR_OK)
        return status;
    weir_copy_range_t few[FEW];
    weir_copy_range_t *parts = batch->count <= FEW ? few : calloc(batch->count, sizeof *parts);
    while (status == WEIR_OK && job->done.bytes < batch->bytes) {
        weir__staging_t *staging =
            parts != NULL ? weir__staging_find(job->stream, weir__min(batch->bytes - job->done.bytes, CHUNK)) : NULL;
        status = staging != NULL ? queue_chunk(job, staging, parts) : WEIR_ERROR_UNSUPPORTED;
        if (staging != NULL) weir__staging_release(&staging->resource);
    }
    if (parts != few) free(parts);
    return status;
}

/* UNSUPPORTED if the rest cannot be queued. Staging mends the host's side of a copy, but not the device's. */
static weir_status_t queue(job_t *job) {
    const weir__batch_t *batch = job->batch;
    if (batch->host_unfit || (batch->pageable && is_upload(batch))) return queue_staged(job);
    weir_status_t status = batch->seams > 0 ? queue_split(job) : queue_whole(job, batch->ranges, batch->count);
    return status == WEIR_ERROR_UNSUPPORTED && batch->pageable && !job->any_queued ? queue_staged(job) : status;
}

static weir_access_t host_side(const weir__batch_t *batch, const weir_copy_range_t *range, uint64_t flags) {
    return (weir_access_t){is_upload(batch) ? range->src : range->dst, range->size, flags};
}

/* Pages of one registration need only one access between them. */
static weir_status_t queue_with_accesses(job_t *job) {
    const weir__batch_t *batch = job->batch;
    weir__range_t hull = batch->registered ? weir__batch_hull(batch, !is_upload(batch)) : (weir__range_t){0};
    bool whole = batch->registered &&
                 (batch->count == 1 ||
                  weir__first_part(job->stream->device, hull, true, &(weir__allocation_t){0}).size == hull.size);
    size_t uses = batch->registered && !whole ? batch->count : 0;
    size_t writes = batch->pageable && !is_upload(batch) ? batch->count : 0;
    weir_access_t few[2 * FEW + 1];
    weir_access_t *accesses = weir__max(uses, writes) <= FEW ? few : calloc(uses + writes + 1, sizeof *accesses);
    if (accesses == NULL) return WEIR_ERROR_UNSUPPORTED;
    job->accesses = accesses;
    if (whole) accesses[job->access_count++] = (weir_access_t){hull.start, hull.size, WEIR_ACCESS_READ};
    for (size_t i = 0; i < uses; i++)
        accesses[job->access_count++] = host_side(batch, &batch->ranges[i], WEIR_ACCESS_READ);
    job->use_count = job->access_count;
    for (size_t i = 0; i < writes; i++)
        accesses[job->access_count++] = host_side(batch, &batch->ranges[i], WEIR_ACCESS_WRITE);
    weir_status_t status = queue(job);
    job->accesses = NULL;
    if (accesses != few) free(accesses);
    return weir__after_enqueue(job->stream, status, job->any_queued);
}

/* ---- In order, on this thread ---- */

static weir_status_t copy_now(const job_t *job, weir__timeline_t *timeline, weir_copy_range_t part,
                              const weir__allocation_t *block) {
    weir__device_t *device = job->stream->device;
    bool upload = is_upload(job->batch);
    bool foreign = block->device != NULL && weir__needs_staging(device, block);
    void *buffer = foreign ? malloc(part.size) : NULL;
    if (foreign && buffer == NULL) return WEIR__NO_MEMORY("the copy's buffer");
    weir_backend_copy_t copy = {sizeof copy, part.dst, part.src, part.size, job->batch->direction, 0};
    if (foreign && upload) copy.src = memcpy(buffer, part.src, part.size);
    if (foreign && !upload) copy.dst = buffer;
    if (copy.direction == WEIR_COPY_TO_HOST && (foreign || block->device == NULL))
        copy.flags = WEIR_BACKEND_COPY_PAGEABLE;
    weir_status_t status = WEIR__CALL(device, &timeline->native, copy, &copy);
    if (status == WEIR_OK && foreign && !upload) memcpy(part.dst, buffer, part.size);
    free(buffer);
    return status;
}

static weir_status_t copy_inline(weir__operation_t *operation, void *arg) {
    job_t *job = arg;
    weir_status_t status = WEIR_OK;
    weir__operation_name(operation, job->batch->name);
    for (weir_copy_range_t rest = {0};
         status == WEIR_OK && (rest.size > 0 || weir__batch_next(job->batch, &job->done, SIZE_MAX, &rest));) {
        weir__allocation_t block;
        weir_copy_range_t part = take_part(job, &rest, &block);
        status = copy_now(job, operation->timeline, part, &block);
    }
    return status;
}

static weir_status_t copy_by_best_route(weir__stream_t *stream, const void *arg) {
    const weir__batch_t *batch = arg;
    if (batch->dst_device != stream->device || batch->src_device != stream->device)
        return weir__copy_between_devices(stream, batch);
    job_t job = {.stream = stream, .batch = batch};
    bool can_queue = weir__can(stream->device, WEIR_CAP_ASYNC_COPY) && !batch->device_unfit;
    weir_status_t status = can_queue ? queue_with_accesses(&job) : WEIR_ERROR_UNSUPPORTED;
    return status == WEIR_ERROR_UNSUPPORTED ? weir__run_in_order(stream, copy_inline, &job) : status;
}

/* ---- Observed ---- */

static uint64_t flags_for(const weir__stream_t *stream, const weir__device_t *device) {
    return device == stream->device ? 0 : (uint64_t)(device->index + 1) << WEIR__ACCESS_DEVICE_SHIFT;
}

static bool is_read_at_once(weir__stream_t *stream, const weir__batch_t *batch, weir__range_t source) {
    return is_upload(batch) && batch->pageable && source.size > 0 && !weir__allocation_is_in(stream->device, source) &&
           (!batch->awaits_writes || !weir__awaits_writes(stream, source, false));
}

static const char *label_of(const weir__batch_t *batch) {
    static const char *const copies[] = {"copy to device", "copy to host", "copy on device"};
    static const char *const batches[] = {"batch to device", "batch to host", "batch on device"};
    if (strcmp(batch->name, "copy") == 0) return copies[batch->direction];
    return strcmp(batch->name, "batch") == 0 ? batches[batch->direction] : batch->name;
}

WEIR__OUTLINED static weir_status_t copy_observed(weir__stream_t *stream, const weir__batch_t *batch) {
    size_t count = weir__is_observed_closely(stream->device->driver) ? batch->count : 0;
    weir_access_t few[2 * FEW];
    weir_access_t *accesses = count <= FEW ? few : calloc(count, 2 * sizeof *accesses);
    if (accesses == NULL) return WEIR__NO_MEMORY("the batch's accesses");
    for (size_t i = 0; i < count; i++) {
        const weir_copy_range_t *range = &batch->ranges[i];
        bool at_once = is_read_at_once(stream, batch, (weir__range_t){(void *)range->src, range->size});
        uint64_t reader = at_once ? WEIR__ACCESS_BY_CALLER : flags_for(stream, batch->src_device);
        accesses[2 * i] = (weir_access_t){range->src, range->size, WEIR_ACCESS_READ | reader};
        accesses[2 * i + 1] =
            (weir_access_t){range->dst, range->size, WEIR_ACCESS_WRITE | flags_for(stream, batch->dst_device)};
    }
    size_t bytes = 0;
    for (size_t i = 0; i < batch->count; i++) bytes += batch->ranges[i].size;
    weir_work_t work = {sizeof work, label_of(batch), accesses, 2 * count, NULL};
    weir_status_t status = weir__route_observed(stream, &work, bytes, copy_by_best_route, batch);
    if (accesses != few) free(accesses);
    return status;
}

weir_status_t weir__copy_batch(weir__stream_t *stream, weir__batch_t *batch) {
    weir_status_t status = weir__batch_check(stream, batch);
    if (status != WEIR_OK) return status;
    if (batch->bytes == 0) return weir__enqueue_nothing(stream);
    if (batch->pageable && is_upload(batch))
        batch->awaits_writes = weir__awaits_writes(stream, weir__batch_hull(batch, false), true);
    return weir__is_observed(stream->device->driver) ? copy_observed(stream, batch) : copy_by_best_route(stream, batch);
}
