/* When the driver has no memory: trying again, waiting for freed blocks, and saying where the memory is. */
#include <weir/observe.h>

#include "allocator/state.h"

/* Attempts are repeated only while other threads change the cache. */
enum { MOST_NAMED = 8, MOST_ATTEMPTS = 32, MOST_WAITS = 4096 };

/* ---- The message ---- */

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
    if (block->state == WEIR_BLOCK_ALLOCATED) return;
    if (block->graph != 0) {
        tally->in_graphs += block->size;
    } else if (block->state == WEIR_BLOCK_WAITING) {
        for (size_t i = 0; i < block->use_count; i++) count_wait(tally, block->uses[i], block->size);
    } else if (block->pool->stream != 0) {
        count_wait(tally, (weir_stream_t){block->pool->stream}, block->size);
    } else {
        tally->idle += block->size;
    }
}

static double in_mib(uint64_t bytes) {
    return (double)bytes / (double)WEIR__MIB;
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

/* ---- Trying again ---- */

/* Changes whenever there may be more room. */
static uint64_t version(weir__allocator_t *allocator) {
    weir__mutex_lock(&allocator->lock);
    uint64_t now = allocator->cache.changes;
    weir__mutex_unlock(&allocator->lock);
    return now;
}

typedef struct {
    weir__wanted_t *wanted;
    uint64_t patience; /* until when it waits for other threads */
    weir_status_t status;
    weir__error_t error; /* of the last attempt */
    uint64_t version;    /* before it */
} effort_t;

static bool has_changed(const effort_t *effort) {
    weir__allocator_t *allocator = effort->wanted->allocator;
    return weir__fences_have_news(allocator->fences) || version(allocator) != effort->version;
}

/* True unless memory is still short. */
static bool try_until_settled(effort_t *effort) {
    weir__allocator_t *allocator = effort->wanted->allocator;
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        effort->version = version(allocator);
        effort->status = weir__segments_alloc_by_all_means(effort->wanted);
        if (effort->status != WEIR_OK) effort->error = *weir__error();
        if (effort->status != WEIR_ERROR_OUT_OF_MEMORY || weir__exception_set_aside()) return true;
        (void)weir__transits_await(allocator, effort->patience);
        if (!has_changed(effort)) break;
    }
    return false;
}

static bool is_enough(bool freed, void *effort) {
    return weir__allocator_is_destroyed(((effort_t *)effort)->wanted->allocator) ||
           ((freed || has_changed(effort)) && try_until_settled(effort));
}

/* Whether the request would fit, but for work and for the places of the blocks. */
static bool might_fit(const weir__wanted_t *wanted) {
    weir__allocator_t *allocator = wanted->allocator;
    uint64_t free_bytes = 0;
    (void)weir_memory_info(allocator->device, &free_bytes, &(uint64_t){0});
    weir__mutex_lock(&allocator->lock);
    uint64_t most = allocator->cache.stats.reserved_bytes.current + free_bytes;
    if (allocator->limit != 0) most = weir__min(most, allocator->limit);
    bool fits = allocator->cache.stats.allocated_bytes.current + wanted->size <= most;
    weir__mutex_unlock(&allocator->lock);
    return fits;
}

/* One wait is for the fences that were there at its start. */
static int wait_for_fences(void *arg, void *deadline) {
    effort_t *effort = arg;
    weir__allocator_t *allocator = effort->wanted->allocator;
    weir_status_t status = WEIR_NOT_READY;
    for (int i = 0; i < MOST_WAITS && status == WEIR_NOT_READY; i++) {
        uint64_t before = effort->version;
        status = weir_memory_await(allocator->device, is_enough, effort, weir__remaining(*(uint64_t *)deadline));
        if (status != WEIR_NOT_READY || version(allocator) == before || !might_fit(effort->wanted)) break;
        if (weir__remaining(*(uint64_t *)deadline) == 0) break;
    }
    return (int)status;
}

weir_status_t weir__shortage_overcome(weir__wanted_t *wanted, uint64_t deadline) {
    weir__allocator_t *allocator = wanted->allocator;
    effort_t effort = {.wanted = wanted, .patience = weir__max(deadline, weir__deadline(WEIR__TRANSIT_PATIENCE))};
    weir__mutex_lock(&allocator->lock);
    allocator->cache.stats.retries++;
    weir__mutex_unlock(&allocator->lock);
    if (!try_until_settled(&effort) && deadline != 0) {
        int result = weir__call(wait_for_fences, &effort, &deadline);
        (void)weir__exception_set_aside();
        if (result > WEIR_ERROR_TIMEOUT) return weir__passed_on((weir_status_t)result);
    }
    if (effort.status != WEIR_OK) *weir__error() = effort.error;
    return effort.status == WEIR_ERROR_OUT_OF_MEMORY ? report_shortage(allocator, wanted->size) : effort.status;
}
