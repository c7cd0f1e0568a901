#include "core/staging.h"

#include <stdlib.h>

#include "base/error.h"
#include "core/driver.h"

#define SMALLEST ((size_t)256)
#define MOST_IN_FLIGHT ((size_t)256 << 20)

/* Powers of two, so that a steady run of copies soon finds every buffer at rest. */
static size_t capacity_for(size_t size) {
    size_t capacity = SMALLEST;
    while (capacity < size && capacity <= MOST_IN_FLIGHT) capacity *= 2;
    return capacity;
}

static weir__staging_t *unlink_spare(weir__staging_pool_t *pool, weir__staging_t **link) {
    weir__staging_t *staging = *link;
    *link = staging->next;
    pool->spare_bytes -= staging->capacity;
    pool->busy_bytes += staging->capacity;
    atomic_store(&staging->references, 1);
    return staging;
}

weir__staging_t *weir__staging_reuse(weir__device_t *device, size_t size) {
    weir__staging_pool_t *pool = &device->staging;
    size_t capacity = capacity_for(size);
    uv_mutex_lock(&pool->lock);
    weir__staging_t **link = &pool->spare;
    while (*link != NULL && (*link)->capacity != capacity) link = &(*link)->next;
    weir__staging_t *staging = *link != NULL ? unlink_spare(pool, link) : NULL;
    uv_mutex_unlock(&pool->lock);
    return staging;
}

static bool reserve(weir__staging_pool_t *pool, size_t capacity) {
    uv_mutex_lock(&pool->lock);
    bool fits = pool->busy_bytes + capacity <= MOST_IN_FLIGHT;
    if (fits) pool->busy_bytes += capacity;
    uv_mutex_unlock(&pool->lock);
    return fits;
}

static void discard(weir__staging_pool_t *pool, weir__staging_t *staging, size_t capacity) {
    uv_mutex_lock(&pool->lock);
    pool->busy_bytes -= capacity;
    uv_mutex_unlock(&pool->lock);
    free(staging);
}

weir_status_t weir__staging_create(weir__device_t *device, size_t size, weir__staging_t **out) {
    size_t capacity = capacity_for(size);
    if (!reserve(&device->staging, capacity)) return WEIR__NO_MEMORY("more staging");
    weir__staging_t *staging = calloc(1, sizeof *staging);
    weir__binding_t bound;
    weir_status_t status = staging != NULL ? weir__bind(device, &bound) : WEIR__NO_MEMORY("staging");
    if (status == WEIR_OK) {
        status =
            bound.backend->memory_alloc(bound.self, bound.index, WEIR_MEMORY_PINNED_HOST, capacity, &staging->memory);
        weir__unbind(&bound);
    }
    if (status != WEIR_OK) {
        discard(&device->staging, staging, capacity);
        return status;
    }
    staging->device = device;
    staging->capacity = capacity;
    atomic_store(&staging->references, 1);
    *out = staging;
    return WEIR_OK;
}

void weir__staging_release(weir__staging_t *staging) {
    if (staging == NULL || atomic_fetch_sub(&staging->references, 1) != 1) return;
    weir__staging_pool_t *pool = &staging->device->staging;
    uv_mutex_lock(&pool->lock);
    staging->next = pool->spare;
    pool->spare = staging;
    pool->spare_bytes += staging->capacity;
    pool->busy_bytes -= staging->capacity;
    uv_mutex_unlock(&pool->lock);
}

static weir__staging_t *take_surplus(weir__staging_pool_t *pool, size_t keep) {
    uv_mutex_lock(&pool->lock);
    weir__staging_t *staging = pool->spare_bytes > keep ? unlink_spare(pool, &pool->spare) : NULL;
    uv_mutex_unlock(&pool->lock);
    return staging;
}

weir_status_t weir__staging_trim(weir__device_t *device, size_t keep) {
    for (weir__staging_t *staging; (staging = take_surplus(&device->staging, keep)) != NULL;) {
        weir__binding_t bound;
        weir_status_t status = weir__bind(device, &bound);
        if (status == WEIR_OK) {
            status = bound.backend->memory_free(bound.self, bound.index, WEIR_MEMORY_PINNED_HOST, staging->memory);
            weir__unbind(&bound);
        }
        if (status != WEIR_OK) {
            weir__staging_release(staging);
            return status;
        }
        discard(&device->staging, staging, staging->capacity);
    }
    return WEIR_OK;
}
