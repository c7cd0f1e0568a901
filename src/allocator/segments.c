/* Memory from the driver: how much to ask for, and when to give it back. */
#include <inttypes.h>
#include <weir/observe.h>

#include "allocator/state.h"
#include "base/ranges.h"

/* A search of the whole cache may cost this many blocks for each new segment. One is also due whenever the new segments
 * come to this share of all. So growth takes linear time, and wastes little for want of a search. */
enum { SEARCH_COST = 64, SEARCH_SHARE = 32 };

/* PyTorch's sizes. */
static size_t segment_size(size_t size) {
    if (size <= WEIR__LARGEST_SMALL_BLOCK) return 2 * WEIR__MIB;
    return size < 10 * WEIR__MIB ? 20 * WEIR__MIB : (size + 2 * WEIR__MIB - 1) / (2 * WEIR__MIB) * (2 * WEIR__MIB);
}

/* ---- Giving back ---- */

static int compare_streams(const void *a, const void *b) {
    uint64_t first = ((const weir_stream_t *)a)->id;
    uint64_t second = ((const weir_stream_t *)b)->id;
    return (first > second) - (first < second);
}

/* Leaves each stream once, and gives their number. */
static size_t drop_repeats(weir_stream_t *streams, size_t count) {
    size_t kept = 0;
    qsort(streams, count, sizeof *streams, compare_streams);
    for (size_t i = 0; i < count; i++) {
        if (streams[i].id != (kept > 0 ? streams[kept - 1].id : 0)) streams[kept++] = streams[i];
    }
    return kept;
}

typedef struct {
    weir_stream_t *streams;
    size_t count;
    size_t room;
    bool failed;
} users_t;

static void add_user(users_t *users, weir_stream_t stream) {
    if (users->count == users->room) {
        weir_stream_t *grown = realloc(users->streams, (2 * users->room + 8) * sizeof *grown);
        users->failed = users->failed || grown == NULL;
        if (grown == NULL) return;
        users->streams = grown;
        users->room = 2 * users->room + 8;
    }
    users->streams[users->count++] = stream;
}

static void add_visited(const weir_stream_info_t *info, void *users) {
    add_user(users, info->stream);
}

/* A free in a capture would keep the segment for as long as that graph lives. */
static bool has_capturing_stream(const weir__segment_t *segment) {
    WEIR__EACH_BLOCK(block, segment) {
        if (weir__is_capturing((weir_stream_t){block->pool->stream})) return true;
    }
    return false;
}

/* A graph that has not been released may have been launched on any stream. */
static weir_status_t free_segment(weir_device_t device, const weir__segment_t *segment) {
    users_t users = {0};
    bool has_graphs = false;
    WEIR__EACH_BLOCK(block, segment) {
        add_user(&users, (weir_stream_t){block->pool->stream});
        for (size_t i = 0; i < block->use_count; i++) add_user(&users, block->uses[i]);
        has_graphs = has_graphs || block->graph != 0;
    }
    weir_status_t status =
        has_graphs ? weir__passed_on(weir_device_visit_streams(device, add_visited, &users)) : WEIR_OK;
    if (users.failed || users.streams == NULL) {
        status = WEIR__NO_MEMORY("a segment's streams");
    } else if (status == WEIR_OK) {
        size_t count = drop_repeats(users.streams, users.count);
        status = weir__passed_on(weir_memory_free_after(device, segment->start, users.streams, count));
    }
    free(users.streams);
    return status;
}

weir_status_t weir__segments_trim(weir__allocator_t *allocator, uint64_t last_fence) {
    weir__cache_t *cache = &allocator->cache;
    weir__link_t leaving;
    weir__list_init(&leaving);
    weir__mutex_lock(&allocator->lock);
    for (weir__link_t *link = cache->segments.next, *next; link != &cache->segments; link = next) {
        next = link->next;
        if (!weir__segment_is_free((weir__segment_t *)link, last_fence)) continue;
        weir__segment_detach((weir__segment_t *)link);
        weir__list_append(&leaving, link);
    }
    weir_status_t status = WEIR_OK;
    weir__transit_t transit;
    weir__transit_begin_locked(allocator, &transit);
    while (!weir__list_is_empty(&leaving)) {
        weir__segment_t *segment = (weir__segment_t *)leaving.next;
        weir__list_remove(&segment->link);
        weir__mutex_unlock(&allocator->lock);
        weir_status_t result =
            has_capturing_stream(segment) ? WEIR_ERROR_CAPTURING : free_segment(allocator->device, segment);
        weir__mutex_lock(&allocator->lock);
        (result == WEIR_OK ? weir__segment_destroy : weir__segment_attach)(cache, segment);
        if (result != WEIR_OK && result != WEIR_ERROR_CAPTURING) status = result;
    }
    weir__transit_end_locked(&transit);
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

/* ---- Growing ---- */

static bool alloc_cached(weir__wanted_t *wanted, bool thorough) {
    weir__allocator_t *allocator = wanted->allocator;
    weir__mutex_lock(&allocator->lock);
    wanted->pointer =
        (thorough ? weir__cache_search : weir__cache_alloc)(&allocator->cache, wanted->pool, wanted->size);
    weir__mutex_unlock(&allocator->lock);
    return wanted->pointer != NULL;
}

/* It carries out deferred calls too. */
static int call_alloc(void *device, void *segment) {
    weir__range_t *range = segment;
    return (int)weir_memory_alloc(*(weir_device_t *)device, WEIR_MEMORY_DEVICE, range->size, &range->start);
}

static weir_status_t check_limit_locked(const weir__allocator_t *allocator, size_t size) {
    if (allocator->limit == 0 || allocator->cache.stats.reserved_bytes.current + size <= allocator->limit)
        return WEIR_OK;
    return WEIR__FAIL(WEIR_ERROR_OUT_OF_MEMORY, "the allocator's limit is %" PRIu64 " bytes", allocator->limit);
}

/* Lets go of the lock meanwhile, so another thread may have reached the limit by the end. */
static weir_status_t reserve_locked(weir__allocator_t *allocator, weir__range_t *segment) {
    if (check_limit_locked(allocator, segment->size) != WEIR_OK) return WEIR_ERROR_OUT_OF_MEMORY;
    weir__transit_t transit;
    weir__transit_begin_locked(allocator, &transit);
    weir__mutex_unlock(&allocator->lock);
    int result = weir__call(call_alloc, &allocator->device, segment);
    (void)weir__exception_set_aside();
    weir__mutex_lock(&allocator->lock);
    weir__transit_end_locked(&transit);
    if (segment->start != NULL) return check_limit_locked(allocator, segment->size);
    return result != WEIR__THREW ? weir__passed_on((weir_status_t)result) : WEIR__NO_MEMORY("a segment");
}

static weir_status_t alloc_fresh(weir__wanted_t *wanted, size_t reserve) {
    weir__allocator_t *allocator = wanted->allocator;
    weir__cache_t *cache = &allocator->cache;
    weir__range_t segment = {NULL, reserve};
    bool small = weir__block_size(cache, wanted->size) <= WEIR__LARGEST_SMALL_BLOCK;
    weir__mutex_lock(&allocator->lock);
    weir_status_t status = reserve_locked(allocator, &segment);
    bool added = status == WEIR_OK && weir__segment_add(cache, segment.start, reserve, small);
    if (added) {
        wanted->pointer = weir__cache_alloc(cache, wanted->pool, wanted->size);
        allocator->unsearched.segments++;
        allocator->unsearched.bytes += reserve;
    }
    weir__mutex_unlock(&allocator->lock);
    if (added) return WEIR_OK;
    if (segment.start != NULL) (void)weir_memory_free(allocator->device, segment.start);
    return status != WEIR_OK ? status : WEIR__NO_MEMORY("a segment");
}

static bool is_search_due(weir__allocator_t *allocator, size_t reserve) {
    weir__mutex_lock(&allocator->lock);
    bool due = (allocator->unsearched.segments + 1) * SEARCH_COST >= allocator->cache.block_count ||
               allocator->unsearched.bytes + reserve >= allocator->cache.stats.reserved_bytes.current / SEARCH_SHARE;
    weir__mutex_unlock(&allocator->lock);
    return due;
}

/* Gives back the idle segments if growing would reserve much more than the program has ever used at once. */
static void end_failed_search(weir__allocator_t *allocator, size_t reserve) {
    weir__mutex_lock(&allocator->lock);
    const weir_allocator_stats_t *stats = &allocator->cache.stats;
    uint64_t used = weir__max(stats->active_bytes.peak, stats->active_bytes.current + reserve);
    bool excess = stats->reserved_bytes.current + reserve > used + used / 8 + 20 * WEIR__MIB;
    allocator->unsearched.segments = allocator->unsearched.bytes = 0;
    weir__mutex_unlock(&allocator->lock);
    if (excess) (void)weir__segments_trim(allocator, 0);
}

weir_status_t weir__segments_alloc(weir__wanted_t *wanted) {
    weir__allocator_t *allocator = wanted->allocator;
    size_t reserve = segment_size(weir__block_size(&allocator->cache, wanted->size));
    if (alloc_cached(wanted, false)) return WEIR_OK;
    weir__fences_settle(allocator, WEIR__FENCE_POOLS);
    bool thorough = is_search_due(allocator, reserve);
    if (alloc_cached(wanted, thorough)) return WEIR_OK;
    if (thorough) end_failed_search(allocator, reserve);
    return alloc_fresh(wanted, reserve);
}

weir_status_t weir__segments_alloc_by_all_means(weir__wanted_t *wanted) {
    size_t size = weir__block_size(&wanted->allocator->cache, wanted->size);
    weir__fences_settle(wanted->allocator, WEIR__FENCE_ALL);
    if (alloc_cached(wanted, true)) return WEIR_OK;
    (void)weir__segments_trim(wanted->allocator, 0);
    weir_status_t status = alloc_fresh(wanted, segment_size(size));
    return status == WEIR_ERROR_OUT_OF_MEMORY && size < segment_size(size) ? alloc_fresh(wanted, size) : status;
}
