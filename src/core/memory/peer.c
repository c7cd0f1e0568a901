/* Copies between devices: by the driver where it can, else through two host buffers, of which one fills while the other
 * empties. That route uses no second stream, so nothing of it outlives its call. */
#include "core/memory/batch.h"
#include "core/memory/private.h"
#include "core/wait/poll.h"

#define CHUNK ((size_t)4 << 20)

enum { MOST_PEERS = 64 };

static weir_status_t report_devices(const weir__batch_t *batch) {
    weir_status_t status = weir__annotate_device(batch->src_device, weir__device_report(batch->src_device));
    return status == WEIR_OK ? weir__annotate_device(batch->dst_device, weir__device_report(batch->dst_device))
                             : status;
}

/* Inside an operation, another device's fault must not pass for one of the stream's own device. */
static weir_status_t as_seen_by(const weir__stream_t *stream, weir_status_t status) {
    return weir__is_fault(status) && atomic_load(&stream->device->health) == WEIR_OK ? WEIR_ERROR_STREAM_FAULT : status;
}

/* ---- By the driver ---- */

typedef struct {
    const weir__batch_t *batch;
    bool direct;
    bool any_queued;
} request_t;

static bool enable(weir__device_t *device, const weir__device_t *peer) {
    struct weir__memory *memory = device->memory;
    uint64_t bit = UINT64_C(1) << peer->index;
    if ((atomic_load(&memory->peers_asked) & bit) == 0) {
        weir_status_t status = weir__driver_enable_peer(device, peer);
        if (status == WEIR_OK) atomic_fetch_or(&memory->peers_enabled, bit);
        if (status == WEIR_OK || status == WEIR_ERROR_UNSUPPORTED) atomic_fetch_or(&memory->peers_asked, bit);
    }
    return (atomic_load(&memory->peers_enabled) & bit) != 0;
}

static weir__device_t *peer_of(const weir__stream_t *stream, const weir__batch_t *batch) {
    return batch->src_device == stream->device ? batch->dst_device : batch->src_device;
}

static bool can_copy_directly(weir__stream_t *stream, const weir__batch_t *batch) {
    weir__device_t *device = stream->device;
    weir__device_t *peer = peer_of(stream, batch);
    if (device->driver->backend.peer_copy == NULL || batch->device_unfit ||
        weir__max(device->index, peer->index) >= MOST_PEERS ||
        (batch->src_device != device && batch->dst_device != device) || weir__driver_enter(device->driver) != WEIR_OK)
        return false;
    bool enabled = enable(device, peer) && enable(peer, device);
    (void)weir__driver_leave(device->driver, WEIR_OK);
    return enabled;
}

static weir_status_t copy_directly(weir__timeline_t *timeline, request_t *request, bool queued) {
    const weir__batch_t *batch = request->batch;
    weir_status_t status = WEIR_OK;
    weir__batch_cursor_t at = {0};
    for (weir_copy_range_t part; status == WEIR_OK && weir__batch_next(batch, &at, SIZE_MAX, &part);) {
        status = WEIR__CALL(timeline->stream->device, &timeline->native, peer_copy,
                            queued ? &timeline->native.backend : NULL, batch->dst_device->index,
                            batch->src_device->index, &part);
        request->any_queued = request->any_queued || status == WEIR_OK;
    }
    return status;
}

/* The devices are looked at after the note, so that a fault is seen either here or by its reporter. */
static weir_status_t enqueue_directly(weir__operation_t *operation, void *arg) {
    const weir__batch_t *batch = ((request_t *)arg)->batch;
    weir__stream_t *stream = operation->timeline->stream;
    weir__operation_name(operation, batch->name);
    weir__operation_uses_peer(operation, peer_of(stream, batch));
    weir_status_t status = as_seen_by(stream, report_devices(batch));
    return status == WEIR_OK ? copy_directly(operation->timeline, arg, true) : status;
}

/* ---- Through the host ---- */

/* The downloads, or the uploads. */
typedef struct {
    const weir__batch_t *batch;
    weir_copy_t direction;
    uint32_t flags;
    weir__batch_cursor_t at;
    char *buffer;
    weir__saved_error_t result;
    uv_sem_t done; /* posted after each chunk on a worker, which releases the rest */
} leg_t;

static void copy_chunk(leg_t *leg) {
    bool upload = leg->direction == WEIR_COPY_TO_DEVICE;
    weir__device_t *device = upload ? leg->batch->dst_device : leg->batch->src_device;
    weir_status_t status = weir__device_report(device);
    size_t start = leg->at.bytes;
    char *place = leg->buffer;
    for (weir_copy_range_t part;
         status == WEIR_OK && weir__batch_next(leg->batch, &leg->at, CHUNK - (leg->at.bytes - start), &part);) {
        weir_backend_copy_t copy = {
            sizeof copy, upload ? part.dst : place, upload ? place : part.src, part.size, leg->direction, leg->flags};
        status = WEIR__CALL(device, NULL, copy, &copy);
        place += weir__batch_padded(part.size);
    }
    if (status != WEIR_OK) leg->result = weir__error_save(weir__annotate_device(device, status));
}

static void copy_chunk_and_post(void *leg) {
    copy_chunk(leg);
    uv_sem_post(&((leg_t *)leg)->done);
}

/* Each turn fills one buffer here while a worker empties the other. */
static weir_status_t run_legs(weir__timeline_t *timeline, leg_t *down, leg_t *up, char *buffers, size_t chunk) {
    weir__job_t job = {.run = copy_chunk_and_post, .arg = up};
    down->buffer = buffers;
    copy_chunk(down);
    while (down->result.status == WEIR_OK && up->result.status == WEIR_OK && up->at.bytes < up->batch->bytes) {
        if (weir__has_failed(timeline)) return weir__timeline_report(timeline);
        up->buffer = down->buffer;
        down->buffer = down->buffer == buffers ? buffers + chunk : buffers;
        bool more = down->at.bytes < down->batch->bytes;
        bool posted = more && weir__workers_post(&timeline->driver->workers, &job) == WEIR_OK;
        if (!posted) copy_chunk(up);
        if (more) copy_chunk(down);
        if (posted) uv_sem_wait(&up->done);
    }
    const weir__saved_error_t *result = down->result.status != WEIR_OK ? &down->result : &up->result;
    return result->status == WEIR_OK ? WEIR_OK : as_seen_by(timeline->stream, weir__error_restore(result));
}

static weir_status_t copy_through_host(weir__timeline_t *timeline, const weir__batch_t *batch) {
    weir__stream_t *stream = timeline->stream;
    size_t chunk = weir__min(batch->bytes, CHUNK);
    size_t size = batch->bytes > CHUNK ? 2 * chunk : chunk;
    weir__staging_t *staging =
        weir__has_quirk(stream->device, WEIR_BACKEND_QUIRK_PINNED_PER_DEVICE) ? NULL : weir__staging_find(stream, size);
    char *pageable = staging == NULL ? malloc(size) : NULL;
    leg_t down = {batch, WEIR_COPY_TO_HOST, .flags = staging == NULL ? WEIR_BACKEND_COPY_PAGEABLE : 0};
    leg_t up = {batch, WEIR_COPY_TO_DEVICE, .flags = 0};
    weir_status_t status = WEIR_OK;
    if ((staging != NULL || pageable != NULL) && uv_sem_init(&up.done, 0) == 0) {
        status = run_legs(timeline, &down, &up, staging != NULL ? staging->memory : pageable, chunk);
        uv_sem_destroy(&up.done);
    } else {
        status = WEIR__NO_MEMORY("the copy's buffers");
    }
    if (staging != NULL) weir__staging_release(&staging->resource);
    free(pageable);
    return status;
}

/* ---- Choosing ---- */

static weir_status_t copy_inline(weir__operation_t *operation, void *arg) {
    request_t *request = arg;
    weir__timeline_t *timeline = operation->timeline;
    weir__operation_name(operation, request->batch->name);
    weir_status_t status = as_seen_by(timeline->stream, report_devices(request->batch));
    if (status != WEIR_OK) return status;
    status = request->direct ? copy_directly(timeline, request, false) : WEIR_ERROR_UNSUPPORTED;
    return status == WEIR_ERROR_UNSUPPORTED ? copy_through_host(timeline, request->batch) : status;
}

weir_status_t weir__copy_between_devices(weir__stream_t *stream, const weir__batch_t *batch) {
    weir_status_t status = weir__enqueue_nothing(stream);
    if (status == WEIR_OK) status = report_devices(batch);
    if (status == WEIR_OK) status = weir__check_not_capturing(stream, "a graph stays on one device");
    if (status != WEIR_OK) return status;
    request_t request = {batch, can_copy_directly(stream, batch), false};
    status = WEIR_ERROR_UNSUPPORTED;
    if (request.direct && weir__can(stream->device, WEIR_CAP_ASYNC_COPY))
        status = weir__enqueue(stream, WEIR__ORDERED, enqueue_directly, &request);
    status = weir__after_enqueue(stream, status, request.any_queued);
    if (status == WEIR_OK) weir__mark(stream); /* so that a later fault of the peer can tell that it is done */
    return status == WEIR_ERROR_UNSUPPORTED ? weir__run_in_order(stream, copy_inline, &request) : status;
}
