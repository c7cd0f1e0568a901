/* Memory from the driver: how much to ask for, when to give it back, and what to say when there is none. */
#include <weir/observe.h>

#include "allocator/state.h"
#include "base/ranges.h"

#define MIB ((size_t)1 << 20)

enum { MOST_NAMED = 8 };

/* PyTorch's sizes. */
static size_t segment_size(size_t size) {
    if (size <= WEIR__LARGEST_SMALL_BLOCK) return 2 * MIB;
    return size < 10 * MIB ? 20 * MIB : (size + 2 * MIB - 1) / (2 * MIB) * (2 * MIB);
}

/* ---- Giving back ---- */

static void add_stream(weir_stream_t *streams, size_t *count, weir_stream_t stream) {
    size_t i = 0;
    while (i < *count && streams[i].id != stream.id) i++;
    if (i == *count && stream.id != 0) streams[(*count)++] = stream;
}

static weir_status_t free_segment(weir_device_t device, const weir__segment_t *segment) {
    size_t room = 1;
    size_t count = 0;
    WEIR__EACH_BLOCK(block, segment) room += 1 + block->use_count;
    weir_stream_t *streams = malloc(room * sizeof *streams);
    if (streams == NULL) return WEIR__NO_MEMORY("a segment's streams");
    WEIR__EACH_BLOCK(block, segment) {
        add_stream(streams, &count, (weir_stream_t){block->pool->entry.key});
        for (size_t i = 0; i < block->use_count; i++) add_stream(streams, &count, block->uses[i]);
    }
    weir_status_t status = weir__passed_on(weir_memory_free_after(device, segment->start, streams, count));
    free(streams);
    return status;
}

weir_status_t weir__segments_trim(weir__allocator_t *allocator, bool pending_too) {
    weir__cache_t *cache = &allocator->cache;
    weir__link_t leaving;
    weir__list_init(&leaving);
    weir__mutex_lock(&allocator->lock);
    for (weir__link_t *link = cache->segments.next, *next; link != &cache->segments; link = next) {
        next = link->next;
        if (!weir__segment_is_free(cache, (weir__segment_t *)link, pending_too)) continue;
        weir__segment_detach((weir__segment_t *)link);
        weir__list_append(&leaving, link);
    }
    weir_status_t status = WEIR_OK;
    while (!weir__list_is_empty(&leaving)) {
        weir__segment_t *segment = (weir__segment_t *)leaving.next;
        weir__list_remove(&segment->link);
        weir__mutex_unlock(&allocator->lock);
        weir_status_t result = free_segment(allocator->device, segment);
        weir__mutex_lock(&allocator->lock);
        (result == WEIR_OK ? weir__segment_destroy : weir__segment_attach)(cache, segment);
        if (result != WEIR_OK && result != WEIR_ERROR_CAPTURING) status = result;
    }
    weir__mutex_unlock(&allocator->lock);
    return status == WEIR_OK ? weir__collect(allocator->device) : status;
}

/* What Weir will not take now, it frees at close. */
void weir__segments_free_all(weir__allocator_t *allocator) {
    weir__link_t *segments = &allocator->cache.segments;
    for (weir__link_t *link = segments->next, *next; link != segments; link = next) {
        next = link->next;
        (void)free_segment(allocator->device, (weir__segment_t *)link);
        weir__segment_destroy(&allocator->cache, (weir__segment_t *)link);
    }
}

/* ---- Out of memory ---- */

typedef struct {
    size_t idle;
    size_t in_graphs;
    size_t count;
    struct {
        weir_stream_t stream;
        size_t bytes;
    } waits[MOST_NAMED];
} tally_t;

static void count_wait(tally_t *tally, weir_stream_t stream, size_t bytes) {
    size_t i = 0;
    while (i < tally->count && tally->waits[i].stream.id != stream.id) i++;
    if (i == MOST_NAMED) return;
    if (i == tally->count) tally->waits[tally->count++].stream = stream;
    tally->waits[i].bytes += bytes;
}

static void count_block(tally_t *tally, const weir__block_t *block) {
    if (block->state == WEIR__BLOCK_ALLOCATED) return;
    if (block->graph != 0) {
        tally->in_graphs += block->size;
    } else if (block->state == WEIR__BLOCK_WAITING) {
        for (size_t i = 0; i < block->use_count; i++) count_wait(tally, block->uses[i], block->size);
    } else if (block->pool->entry.key != 0) {
        count_wait(tally, (weir_stream_t){block->pool->entry.key}, block->size);
    } else {
        tally->idle += block->size;
    }
}

static double in_mib(uint64_t bytes) {
    return (double)bytes / (double)MIB;
}

static weir_status_t report_shortage(weir__allocator_t *allocator, size_t size) {
    tally_t tally = {0};
    weir__mutex_lock(&allocator->lock);
    allocator->cache.stats.failures++;
    weir_allocator_stats_t stats = allocator->cache.stats;
    WEIR__EACH_LINK (link, &allocator->cache.segments) {
        WEIR__EACH_BLOCK(block, (weir__segment_t *)link) count_block(&tally, block);
    }
    weir__mutex_unlock(&allocator->lock);
    weir__error_append("; %zu bytes were asked for. Of %.1f MiB reserved, %.1f are allocated, %.1f are free in pieces, "
                       "%.1f are kept for graphs",
                       size, in_mib(stats.reserved_bytes.current), in_mib(stats.allocated_bytes.current),
                       in_mib(tally.idle), in_mib(tally.in_graphs));
    weir__error_t error = *weir__error();
    for (size_t i = 0; i < tally.count; i++) {
        weir_stream_info_t info = {.struct_size = sizeof info};
        bool live = weir_stream_info(tally.waits[i].stream, &info) == WEIR_OK;
        weir__text_append(error.text, sizeof error.text, ", %.1f wait for %s%s%s", in_mib(tally.waits[i].bytes),
                          live ? "stream \"" : "a released stream", info.name,
                          !live                    ? ""
                          : info.health == WEIR_OK ? "\""
                                                   : "\" to be recovered");
    }
    *weir__error() = error;
    return WEIR_ERROR_OUT_OF_MEMORY;
}

/* ---- Growing ---- */

static void *alloc_cached(weir__allocator_t *allocator, weir__block_pool_t *pool, size_t size) {
    weir__mutex_lock(&allocator->lock);
    void *pointer = weir__cache_alloc(&allocator->cache, pool, size);
    if (pointer == NULL) {
        weir__cache_gather(&allocator->cache, pool, size);
        pointer = weir__cache_alloc(&allocator->cache, pool, size);
    }
    weir__mutex_unlock(&allocator->lock);
    return pointer;
}

/* It carries out deferred calls too. */
static int call_alloc(void *device, void *segment) {
    weir__range_t *range = segment;
    return (int)weir_memory_alloc(*(weir_device_t *)device, WEIR_MEMORY_DEVICE, range->size, &range->start);
}

static weir_status_t alloc_fresh(weir__allocator_t *allocator, weir__block_pool_t *pool, size_t size, size_t reserve,
                                 void **out) {
    weir__range_t segment = {NULL, reserve};
    int result = weir__call(call_alloc, &allocator->device, &segment);
    (void)weir__exception_set_aside();
    void *start = segment.start;
    if (start == NULL)
        return result != WEIR__THREW ? weir__passed_on((weir_status_t)result) : WEIR__NO_MEMORY("a segment");
    weir__mutex_lock(&allocator->lock);
    bool added =
        weir__segment_add(&allocator->cache, start, reserve, weir__block_size(size) <= WEIR__LARGEST_SMALL_BLOCK);
    if (added) *out = weir__cache_alloc(&allocator->cache, pool, size);
    weir__mutex_unlock(&allocator->lock);
    if (!added) (void)weir_memory_free(allocator->device, start);
    return added ? WEIR_OK : WEIR__NO_MEMORY("a segment");
}

/* Whether growing would reserve much more than the program has ever used at once. */
static bool has_excess(weir__allocator_t *allocator, size_t size) {
    weir__mutex_lock(&allocator->lock);
    const weir_allocator_stats_t *stats = &allocator->cache.stats;
    uint64_t used = weir__max(stats->active_bytes.peak, stats->active_bytes.current + size);
    bool excess = stats->reserved_bytes.current + size > used + used / 8 + 20 * MIB;
    weir__mutex_unlock(&allocator->lock);
    return excess;
}

weir_status_t weir__segments_alloc(weir__allocator_t *allocator, weir__block_pool_t *pool, size_t size, void **out) {
    void *pointer = alloc_cached(allocator, pool, size);
    if (pointer == NULL) {
        weir__fences_settle(allocator);
        pointer = alloc_cached(allocator, pool, size);
    }
    if (pointer != NULL) {
        *out = pointer;
        return WEIR_OK;
    }
    size_t reserve = segment_size(weir__block_size(size));
    if (has_excess(allocator, reserve)) (void)weir__segments_trim(allocator, false);
    weir_status_t status = alloc_fresh(allocator, pool, size, reserve, out);
    if (status != WEIR_ERROR_OUT_OF_MEMORY) return status;

    weir__mutex_lock(&allocator->lock);
    allocator->cache.stats.retries++;
    weir__mutex_unlock(&allocator->lock);
    (void)weir__segments_trim(allocator, false);
    status = alloc_fresh(allocator, pool, size, reserve, out);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) status = alloc_fresh(allocator, pool, size, weir__block_size(size), out);
    return status == WEIR_ERROR_OUT_OF_MEMORY ? report_shortage(allocator, size) : status;
}
