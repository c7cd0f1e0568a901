/* Copies and fills: queued where the vendor can, staged where the host memory is unfit, or else done in order here. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "core/enqueue.h"
#include "core/lease.h"
#include "core/memory.h"
#include "core/staging.h"
#include "core/work.h"

#define FILL_PIECE ((size_t)1 << 20)

typedef struct {
    weir_backend_copy_t copy;
    weir__staging_t *staging; /* each step that uses it takes a reference */
    const char *name;         /* NULL for a piece that is not the last */
} transfer_t;

static void attach(weir__step_t *step, weir__staging_t *staging) {
    if (staging != NULL) atomic_fetch_add(&staging->references, 1);
    step->staging = staging;
}

static weir_status_t enqueue_copy(const weir__binding_t *bound, const weir__entry_t *entry, void *arg) {
    const transfer_t *transfer = arg;
    if (transfer->name != NULL) weir__step_name(entry->step, transfer->name);
    attach(entry->step, transfer->staging);
    return bound->backend->stream_copy(bound->self, bound->index, &entry->queue->native, &transfer->copy);
}

static weir_status_t copy_inline(const weir__binding_t *bound, const weir__entry_t *entry, void *arg) {
    weir__step_name(entry->step, "copy");
    return bound->backend->copy(bound->self, bound->index, arg);
}

static int relay(void *arg) {
    const weir__staging_t *staging = arg;
    memcpy(staging->to, staging->from, staging->size);
    return 0;
}

static weir_status_t enqueue_relay(const weir__binding_t *bound, const weir__entry_t *entry, void *arg) {
    attach(entry->step, arg);
    return weir__step_launch(bound, entry, relay, arg);
}

static weir_status_t relay_in_order(weir__stream_t *stream, weir__staging_t *staging, void *to, const void *from,
                                    size_t size) {
    staging->to = to;
    staging->from = from;
    staging->size = size;
    return weir__enqueue(stream, WEIR__ENTER_TURN, enqueue_relay, staging);
}

/* NULL if there is none to be had; the copy then blocks, which reports any real trouble. */
static weir__staging_t *find_staging(weir__stream_t *stream, size_t size) {
    weir__device_t *device = stream->device;
    weir__staging_t *staging = NULL;
    if (weir__driver_enter(device->runtime) != WEIR_OK) return NULL;
    if ((staging = weir__staging_reuse(device, size)) == NULL) {
        weir__tidy(stream);
        staging = weir__staging_reuse(device, size);
    }
    if (staging == NULL && weir__staging_trim(device, WEIR__STAGING_KEPT) == WEIR_OK) {
        (void)weir__staging_create(device, size, &staging);
    }
    weir__driver_leave(device->runtime);
    return staging;
}

/* What is already queued cannot be taken back. The blocking route waits for it, and reports any lasting trouble. */
static weir_status_t after_partial_enqueue(weir_status_t status) {
    return status == WEIR_OK || weir__is_fault(status) ? status : WEIR_ERROR_UNSUPPORTED;
}

/* A pageable source is read now. A pinned one is read in stream order, since earlier work may still write it. */
static weir_status_t upload_staged(weir__stream_t *stream, transfer_t *transfer, bool pageable) {
    weir__staging_t *staging = transfer->staging;
    weir_backend_copy_t *copy = &transfer->copy;
    if (pageable) memcpy(staging->memory, copy->src, copy->size);
    weir_status_t status = pageable ? WEIR_OK : relay_in_order(stream, staging, staging->memory, copy->src, copy->size);
    copy->src = staging->memory;
    if (status != WEIR_OK) return status;
    status = weir__enqueue(stream, WEIR__ENTER_TURN, enqueue_copy, transfer);
    return pageable ? status : after_partial_enqueue(status);
}

static weir_status_t download_staged(weir__stream_t *stream, transfer_t *transfer) {
    weir__staging_t *staging = transfer->staging;
    void *destination = transfer->copy.dst;
    transfer->copy.dst = staging->memory;
    transfer->copy.flags = 0;
    weir_status_t status = weir__enqueue(stream, WEIR__ENTER_TURN, enqueue_copy, transfer);
    if (status != WEIR_OK) return status;
    return after_partial_enqueue(relay_in_order(stream, staging, destination, staging->memory, transfer->copy.size));
}

static weir_status_t copy_staged(weir__stream_t *stream, const weir_backend_copy_t *copy, bool pageable) {
    bool upload = copy->direction == WEIR_COPY_TO_DEVICE;
    if (!(upload && pageable) && !weir__can(stream->device, WEIR_CAP_ASYNC_HOST_FN)) return WEIR_ERROR_UNSUPPORTED;
    transfer_t transfer = {*copy, find_staging(stream, copy->size), "copy"};
    if (transfer.staging == NULL) return WEIR_ERROR_UNSUPPORTED;
    weir_status_t status = upload ? upload_staged(stream, &transfer, pageable) : download_staged(stream, &transfer);
    weir__staging_release(transfer.staging);
    return status;
}

static bool is_aligned(const weir__device_t *device, const void *address) {
    uint64_t alignment = device->description.copy_alignment;
    return alignment == 0 || (uintptr_t)address % alignment == 0;
}

/* UNSUPPORTED if the copy cannot be queued. Staging mends the host's side of a copy, but not the device's. */
static weir_status_t copy_queued(weir__stream_t *stream, const weir_backend_copy_t *copy, bool pageable) {
    const weir__device_t *device = stream->device;
    bool upload = copy->direction == WEIR_COPY_TO_DEVICE;
    bool dst_fits = is_aligned(device, copy->dst);
    bool src_fits = is_aligned(device, copy->src) && !(upload && pageable);
    weir_status_t status = WEIR_ERROR_UNSUPPORTED;
    if (dst_fits && src_fits)
        status = weir__enqueue(stream, WEIR__ENTER_TURN, enqueue_copy, &(transfer_t){*copy, NULL, "copy"});
    bool staging_helps =
        upload ? dst_fits && !src_fits : copy->direction == WEIR_COPY_TO_HOST && src_fits && (pageable || !dst_fits);
    return status == WEIR_ERROR_UNSUPPORTED && staging_helps ? copy_staged(stream, copy, pageable) : status;
}

static weir_status_t copy_by_best_route(weir__stream_t *stream, weir_backend_copy_t *copy, bool pageable) {
    if (pageable && copy->direction == WEIR_COPY_TO_HOST) copy->flags = WEIR_BACKEND_COPY_PAGEABLE;
    weir_status_t status = WEIR_ERROR_UNSUPPORTED;
    if (weir__can(stream->device, WEIR_CAP_ASYNC_COPY)) status = copy_queued(stream, copy, pageable);
    return status == WEIR_ERROR_UNSUPPORTED ? weir__run_in_order(stream, copy_inline, copy) : status;
}

/* `out_pageable` is set only for a host range. */
static weir_status_t check_range(weir__stream_t *stream, const char *name, const void *address, size_t size,
                                 bool on_host, bool *out_pageable) {
    if (address == NULL) return WEIR__INVALID("`%s` is NULL", name);
    if (size > PTRDIFF_MAX || size > UINTPTR_MAX - (uintptr_t)address) {
        return WEIR__INVALID("a size of %zu overflows the address space", size);
    }
    weir__place_t place = weir__memory_locate(stream->device->runtime, address);
    if (on_host) *out_pageable = !place.known;
    if (!place.known) return WEIR_OK;
    if (on_host != (place.kind == WEIR_MEMORY_PINNED_HOST)) {
        return WEIR__INVALID("`%s` is %s memory, where %s memory is needed", name, on_host ? "device" : "host",
                             on_host ? "host" : "device");
    }
    if (!on_host && place.device != stream->device) {
        return WEIR__INVALID("`%s` is on device %d; copy between devices through host memory", name,
                             place.device->index);
    }
    if (size <= place.room) return WEIR_OK;
    return WEIR__INVALID("%zu bytes at `%s` overrun its allocation, which has %zu left", size, name, place.room);
}

static weir_status_t check_copy(weir__stream_t *stream, const weir_backend_copy_t *copy, bool *out_pageable) {
    weir_status_t status =
        check_range(stream, "dst", copy->dst, copy->size, copy->direction == WEIR_COPY_TO_HOST, out_pageable);
    if (status != WEIR_OK) return status;
    status = check_range(stream, "src", copy->src, copy->size, copy->direction == WEIR_COPY_TO_DEVICE, out_pageable);
    if (status != WEIR_OK || copy->direction != WEIR_COPY_ON_DEVICE) return status;
    uintptr_t dst = (uintptr_t)copy->dst;
    uintptr_t src = (uintptr_t)copy->src;
    return (dst > src ? dst - src : src - dst) < copy->size ? WEIR__INVALID("`dst` and `src` overlap") : WEIR_OK;
}

weir_status_t weir_stream_copy(weir_stream_t stream, void *dst, const void *src, size_t size, weir_copy_t direction) {
    WEIR__PIN_STREAM(lease, stream);
    weir_backend_copy_t copy = {sizeof copy, dst, src, size, direction, 0};
    bool pageable = false;
    weir_status_t status = WEIR_OK;
    if ((unsigned)direction > WEIR_COPY_ON_DEVICE) {
        status = WEIR__INVALID("unknown direction %d", (int)direction);
    } else if (size == 0) {
        status = weir__enqueue_nothing(lease->stream);
    } else if ((status = check_copy(lease->stream, &copy, &pageable)) == WEIR_OK) {
        status = copy_by_best_route(lease->stream, &copy, pageable);
    }
    return WEIR__FINISH_STREAM(lease, status);
}

typedef struct {
    char *dst;
    uint8_t value;
    size_t size;
} fill_t;

static weir_status_t enqueue_fill(const weir__binding_t *bound, const weir__entry_t *entry, void *arg) {
    const fill_t *fill = arg;
    weir__step_name(entry->step, "fill");
    return bound->backend->stream_fill(bound->self, bound->index, &entry->queue->native, fill->dst, fill->value,
                                       fill->size);
}

static weir_backend_copy_t piece_of(const fill_t *fill, size_t offset, const void *pattern) {
    size_t size = weir__min(fill->size - offset, FILL_PIECE);
    return (weir_backend_copy_t){
        sizeof(weir_backend_copy_t), fill->dst + offset, pattern, size, WEIR_COPY_TO_DEVICE, 0};
}

static weir_status_t fill_inline(const weir__binding_t *bound, const weir__entry_t *entry, void *arg) {
    const fill_t *fill = arg;
    weir__step_name(entry->step, "fill");
    size_t piece = weir__min(fill->size, FILL_PIECE);
    void *pattern = malloc(piece);
    if (pattern == NULL) return WEIR__NO_MEMORY("the fill's pattern");
    memset(pattern, fill->value, piece);
    weir_status_t status = WEIR_OK;
    for (size_t offset = 0; offset < fill->size && status == WEIR_OK; offset += piece) {
        weir_backend_copy_t copy = piece_of(fill, offset, pattern);
        status = bound->backend->copy(bound->self, bound->index, &copy);
    }
    free(pattern);
    return status;
}

static weir_status_t fill_by_copies(weir__stream_t *stream, const fill_t *fill) {
    size_t piece = weir__min(fill->size, FILL_PIECE);
    weir__staging_t *pattern = is_aligned(stream->device, fill->dst) ? find_staging(stream, piece) : NULL;
    if (pattern == NULL) return WEIR_ERROR_UNSUPPORTED;
    memset(pattern->memory, fill->value, piece);
    weir_status_t status = WEIR_OK;
    for (size_t offset = 0; offset < fill->size && status == WEIR_OK; offset += piece) {
        transfer_t transfer = {piece_of(fill, offset, pattern->memory), pattern,
                               fill->size - offset <= piece ? "fill" : NULL};
        status = weir__enqueue(stream, WEIR__ENTER_TURN, enqueue_copy, &transfer);
    }
    weir__staging_release(pattern);
    return after_partial_enqueue(status);
}

static weir_status_t fill_by_best_route(weir__stream_t *stream, fill_t *fill) {
    weir_status_t status = WEIR_ERROR_UNSUPPORTED;
    if (weir__can(stream->device, WEIR_CAP_ASYNC_COPY)) {
        status = stream->device->runtime->backend.stream_fill != NULL
                     ? weir__enqueue(stream, WEIR__ENTER_TURN, enqueue_fill, fill)
                     : fill_by_copies(stream, fill);
    }
    return status == WEIR_ERROR_UNSUPPORTED ? weir__run_in_order(stream, fill_inline, fill) : status;
}

weir_status_t weir_stream_fill(weir_stream_t stream, void *dst, uint8_t value, size_t size) {
    WEIR__PIN_STREAM(lease, stream);
    if (size == 0) return WEIR__FINISH_STREAM(lease, weir__enqueue_nothing(lease->stream));
    weir_status_t status = check_range(lease->stream, "dst", dst, size, false, NULL);
    if (status == WEIR_OK) status = fill_by_best_route(lease->stream, &(fill_t){dst, value, size});
    return WEIR__FINISH_STREAM(lease, status);
}
