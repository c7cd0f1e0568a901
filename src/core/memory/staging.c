/* Staging buffers. Their sizes are powers of two, so that a steady run of copies soon finds every one at rest. */
#include "core/memory/private.h"
#include "core/wait/wait.h"

/* A buffer of that size, or with WEIR__STAGING_SIZES the largest, if more than `keep` bytes are at rest. */
static weir__staging_t *take(struct weir__memory *memory, unsigned size_class, size_t keep) {
    weir__lock(&memory->lock);
    if (size_class == WEIR__STAGING_SIZES) {
        while (--size_class > 0 && memory->spare[size_class] == NULL) {
        }
    }
    weir__staging_t *staging = memory->spare_bytes > keep ? memory->spare[size_class] : NULL;
    if (staging != NULL) {
        memory->spare[size_class] = staging->next;
        memory->spare_bytes -= weir__staging_capacity(size_class);
        memory->busy_bytes += weir__staging_capacity(size_class);
        atomic_store(&staging->references, 1);
    }
    weir__unlock(&memory->lock);
    return staging;
}

void weir__staging_release(weir__resource_t *resource) {
    weir__staging_t *staging = (weir__staging_t *)resource;
    struct weir__memory *memory = staging->device->memory;
    if (atomic_fetch_sub(&staging->references, 1) != 1) return;
    free(staging->gathered);
    staging->gathered = NULL;
    staging->piece_count = 0;
    staging->conversion.converter.run = NULL;
    weir__lock(&memory->lock);
    staging->next = memory->spare[staging->size_class];
    memory->spare[staging->size_class] = staging;
    memory->spare_bytes += weir__staging_capacity(staging->size_class);
    memory->busy_bytes -= weir__staging_capacity(staging->size_class);
    weir__unlock(&memory->lock);
}

void weir__staging_attach(weir__staging_t *staging, weir__operation_t *operation) {
    atomic_fetch_add(&staging->references, 1);
    operation->resource = &staging->resource;
}

bool weir__staging_add_piece(weir__staging_t *staging, void *dst, const void *src, size_t size) {
    if (staging->piece_count == staging->piece_capacity) {
        weir_copy_range_t *grown = reallocarray(staging->pieces, 2 * staging->piece_capacity + 4, sizeof *grown);
        if (grown == NULL) return false;
        staging->pieces = grown;
        staging->piece_capacity = 2 * staging->piece_capacity + 4;
    }
    staging->pieces[staging->piece_count++] = (weir_copy_range_t){dst, src, size};
    return true;
}

/* False if too much would be in flight. */
static bool count_busy(struct weir__memory *memory, unsigned size_class, bool adding) {
    weir__lock(&memory->lock);
    bool fits = !adding || memory->busy_bytes + weir__staging_capacity(size_class) <= WEIR__STAGING_IN_FLIGHT;
    if (fits) memory->busy_bytes += adding ? weir__staging_capacity(size_class) : -weir__staging_capacity(size_class);
    weir__unlock(&memory->lock);
    return fits;
}

static weir__staging_t *create(weir__device_t *device, unsigned size_class) {
    if (!count_busy(device->memory, size_class, true)) return NULL;
    weir__staging_t *staging = malloc(sizeof *staging);
    weir__allocation_t block = {
        {NULL, weir__staging_capacity(size_class)}, device, WEIR_MEMORY_PINNED_HOST, .origin = WEIR__ALLOCATED};
    if (staging != NULL && weir__block_obtain(&block) == WEIR_OK) {
        *staging = (weir__staging_t){{weir__staging_release},
                                     .device = device,
                                     .references = 1,
                                     .size_class = size_class,
                                     .memory = block.range.start};
        return staging;
    }
    (void)count_busy(device->memory, size_class, false);
    free(staging);
    return NULL;
}

weir_status_t weir__staging_trim(weir__device_t *device, size_t keep) {
    for (weir__staging_t *staging; (staging = take(device->memory, WEIR__STAGING_SIZES, keep)) != NULL; free(staging)) {
        weir_status_t status = weir__block_free(device, WEIR_MEMORY_PINNED_HOST, staging->memory);
        if (status != WEIR_OK) {
            weir__staging_release(&staging->resource);
            return status;
        }
        free(staging->pieces);
        (void)count_busy(device->memory, staging->size_class, false);
    }
    return WEIR_OK;
}

static weir__staging_t *take_or_create(weir__device_t *device, unsigned size_class) {
    weir__staging_t *staging = take(device->memory, size_class, 0);
    return staging == NULL && weir__staging_trim(device, weir__staging_kept(device)) == WEIR_OK
               ? create(device, size_class)
               : staging;
}

/* A buffer counts as in flight until somebody has seen its copy end. */
static void look_at_all_streams(weir__device_t *device) {
    WEIR__EACH_STREAM (stream, device) {
        weir__timeline_t *timeline = weir__timeline_of(stream);
        weir__refresh(timeline, WEIR__BYSTANDER | WEIR__THOROUGH);
        weir__reclaim(timeline, weir__deadline(WEIR__RECLAIMING_TIME));
        weir__timeline_release(timeline);
    }
}

static bool has_room(struct weir__memory *memory, size_t size) {
    weir__lock(&memory->lock);
    bool fits = memory->busy_bytes + size <= WEIR__STAGING_IN_FLIGHT;
    weir__unlock(&memory->lock);
    return fits;
}

bool weir__staging_has_room(weir__stream_t *stream, size_t size) {
    weir__device_t *device = stream->device;
    if (!has_room(device->memory, size) && weir__driver_enter(device->driver) == WEIR_OK) {
        look_at_all_streams(device);
        (void)weir__driver_leave(device->driver, WEIR_OK);
    }
    return has_room(device->memory, size);
}

weir__staging_t *weir__staging_find(weir__stream_t *stream, size_t size) {
    weir__device_t *device = stream->device;
    if (size > WEIR__STAGING_IN_FLIGHT || weir__driver_enter(device->driver) != WEIR_OK) return NULL;
    unsigned size_class = 0;
    while (weir__staging_capacity(size_class) < size) size_class++;
    weir__staging_t *staging = take(device->memory, size_class, 0);
    if (staging == NULL) {
        weir__retire_completed(stream);
        staging = take_or_create(device, size_class);
    }
    if (staging == NULL && !weir__is_overdue(device, WEIR__ALLOCATIONS)) {
        look_at_all_streams(device);
        staging = take_or_create(device, size_class);
    }
    (void)weir__driver_leave(device->driver, WEIR_OK);
    return staging;
}
