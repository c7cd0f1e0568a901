/* Fills: queued where the driver can, else made of copies of a pattern. */
#include "core/memory/batch.h"
#include "core/memory/private.h"

#define FILL_PIECE ((size_t)1 << 20)

typedef struct {
    char *dst;
    uint8_t value;
    size_t size;
} fill_t;

static weir_status_t enqueue_fill(weir__operation_t *operation, void *arg) {
    const fill_t *fill = arg;
    weir__operation_name(operation, "fill");
    return WEIR__ENQUEUE(operation, stream_fill, fill->dst, fill->value, fill->size);
}

static weir_status_t fill_inline(weir__operation_t *operation, void *arg) {
    const fill_t *fill = arg;
    weir__operation_name(operation, "fill");
    size_t piece = weir__min(fill->size, FILL_PIECE);
    void *pattern = malloc(piece);
    if (pattern == NULL) return WEIR__NO_MEMORY("the fill's pattern");
    memset(pattern, fill->value, piece);
    weir_status_t status = WEIR_OK;
    for (size_t offset = 0; offset < fill->size && status == WEIR_OK; offset += piece) {
        weir_backend_copy_t copy = {
            sizeof copy, fill->dst + offset, pattern, weir__min(fill->size - offset, piece), WEIR_COPY_TO_DEVICE, 0};
        status = WEIR__CALL(operation->timeline->stream->device, &operation->timeline->native, copy, &copy);
    }
    free(pattern);
    return status;
}

static weir_status_t fill_by_copies(weir__stream_t *stream, const fill_t *fill) {
    size_t piece = weir__min(fill->size, FILL_PIECE);
    weir__staging_t *pattern =
        weir__copy_is_aligned(stream->device, (uintptr_t)fill->dst) ? weir__staging_find(stream, piece) : NULL;
    if (pattern == NULL) return WEIR_ERROR_UNSUPPORTED;
    memset(pattern->memory, fill->value, piece);
    weir_status_t status = WEIR_OK;
    bool any_queued = false;
    for (size_t offset = 0; offset < fill->size && status == WEIR_OK; offset += piece) {
        weir_copy_range_t range = {fill->dst + offset, pattern->memory, weir__min(fill->size - offset, piece)};
        weir__step_t step = {fill->size - offset <= piece ? "fill" : NULL, pattern, NULL, 0, &any_queued};
        status = weir__queue_copies(stream, &step, &range, 1, WEIR_COPY_TO_DEVICE, 0);
    }
    weir__staging_release(&pattern->resource);
    return weir__after_enqueue(stream, status, any_queued);
}

static weir_status_t fill_by_best_route(weir__stream_t *stream, const void *arg) {
    fill_t *fill = (fill_t *)arg;
    weir_status_t status = WEIR_ERROR_UNSUPPORTED;
    if (weir__can(stream->device, WEIR_CAP_ASYNC_COPY)) {
        status = stream->device->driver->backend.stream_fill != NULL
                     ? weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE, enqueue_fill, fill)
                     : fill_by_copies(stream, fill);
    }
    return status == WEIR_ERROR_UNSUPPORTED ? weir__run_in_order(stream, fill_inline, fill) : status;
}

weir_status_t weir__fill(weir__stream_t *stream, void *dst, uint8_t value, size_t size) {
    weir_status_t status =
        weir__range_check(stream->device, "dst", dst, size, WEIR__ON_THIS_DEVICE, &(weir__extent_t){0});
    if (status != WEIR_OK) return status;
    fill_t fill = {dst, value, size};
    weir_access_t access = {dst, size, WEIR_ACCESS_WRITE};
    return weir__route(stream, &(weir_work_t){sizeof(weir_work_t), "fill", &access, 1, NULL}, size, fill_by_best_route,
                       &fill);
}
