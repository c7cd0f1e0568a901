/* The public calls. An allocation that the cache serves takes one lock and nothing else. */
#include <string.h>
#include <weir/observe.h>

#include "allocator/state.h"
#include "base/arguments.h"

enum { FEW_USES = 8 };

static void finalize(void *object) {
    weir__allocator_t *allocator = object;
    weir__error_t error = *weir__error();
    weir__segments_free_all(allocator);
    *weir__error() = error;
    weir__cache_destroy(&allocator->cache);
    weir__fences_release(allocator->fences);
}

static weir__table_t allocators = WEIR__TABLE(WEIR__HANDLE_ALLOCATOR, "allocator", weir__allocator_t, finalize);

static inline weir__allocator_t *lock(weir_allocator_t handle) {
    weir__allocator_t *allocator = weir__handle_lookup(&allocators, handle.id);
    if (allocator == NULL) return NULL;
    weir__mutex_lock(&allocator->lock);
    if (WEIR__LIKELY(weir__slot_is_live(&allocator->slot, handle.id))) return allocator;
    weir__mutex_unlock(&allocator->lock);
    return NULL;
}

#define LOCK(name, handle)                                                                                             \
    weir__allocator_t *const name = lock(handle);                                                                      \
    if ((name) == NULL) return WEIR__FINISH(weir__handle_refuse(&allocators, (handle).id))

static weir_status_t unlock(weir__allocator_t *allocator, weir_status_t status) {
    weir__mutex_unlock(&allocator->lock);
    return status;
}

/* Trades the lock for a reference, before a call to Weir. */
static void retain_and_unlock(weir__allocator_t *allocator) {
    weir__slot_retain(&allocator->slot);
    weir__mutex_unlock(&allocator->lock);
}

static weir_status_t release(weir__allocator_t *allocator, weir_status_t status) {
    weir__slot_release(&allocator->slot);
    weir__exception_bring_back();
    return status;
}

weir_status_t weir_allocator_create(weir_device_t device, weir_allocator_t *out) {
    WEIR__REQUIRE(out);
    weir_device_info_t info = {.struct_size = sizeof info};
    weir_status_t status = weir__passed_on(weir_device_info(device, &info));
    if (status != WEIR_OK) return WEIR__FINISH(status);
    weir__allocator_t *allocator = weir__slot_take(&allocators, NULL);
    if (allocator == NULL) return WEIR__FINISH(WEIR_ERROR_OUT_OF_MEMORY);
    if (!allocator->has_lock) allocator->has_lock = uv_mutex_init(&allocator->lock) == 0;
    allocator->device = device;
    allocator->graph = allocator->limit = 0;
    allocator->unsearched.segments = allocator->unsearched.bytes = 0;
    weir__list_init(&allocator->transits);
    allocator->fences = weir__fences_create();
    if (!weir__cache_init(&allocator->cache, info.block_padding) || allocator->fences == NULL || !allocator->has_lock) {
        finalize(allocator);
        weir__slot_give_back(&allocator->slot);
        return WEIR__FINISH(WEIR__NO_MEMORY("the allocator"));
    }
    out->id = weir__slot_id(&allocator->slot);
    weir__slot_publish_unretained(&allocator->slot);
    return WEIR_OK;
}

weir_status_t weir_allocator_destroy(weir_allocator_t allocator) {
    LOCK(locked, allocator);
    weir__slot_retain(&locked->slot);
    (void)weir__slot_invalidate(&locked->slot);
    return WEIR__FINISH(release(locked, unlock(locked, WEIR_OK)));
}

/* ---- Blocks ---- */

/* The graphs that get what is done for this stream now, or 0. */
static weir_status_t find_graph(weir_stream_t stream, uint64_t open, uint64_t *out) {
    bool capturing = weir__is_capturing(stream);
    *out = capturing ? open : 0;
    if (!capturing || open != 0) return WEIR_OK;
    /* A host function frees what finished work has used, and cannot tell whether a framework's capture is over. */
    if (weir_capture_count() == 0 && weir_check_may_block() != WEIR_OK) return WEIR_OK;
    return WEIR__FAIL(WEIR_ERROR_CAPTURING, "the stream is capturing a graph; call weir_allocator_begin_graph first");
}

/* A stream of another runtime would make the block's fence fail for ever. */
static weir_status_t check_runtime(const weir__allocator_t *allocator, weir_stream_t stream) {
    return weir__passed_on(weir_streams_compact(allocator->device, &stream, &(size_t){1}));
}

static weir_status_t check_stream(const weir__allocator_t *allocator, weir_stream_t stream, bool any_device) {
    weir_stream_info_t info = {.struct_size = sizeof info};
    weir_status_t status = weir__passed_on(weir_stream_info(stream, &info));
    if (status != WEIR_OK || info.device.id == allocator->device.id) return status;
    return any_device ? check_runtime(allocator, stream)
                      : WEIR__INVALID("stream \"%s\" is not of the allocator's device", info.name);
}

/* A timeout bounds the driver's allocations too, where those wait for the device. */
static weir_status_t find_memory(weir__wanted_t *wanted, uint64_t timeout) {
    uint64_t deadline = weir__deadline(timeout);
    uint64_t outer = timeout != 0 ? weir_set_enqueue_timeout(timeout) : 0;
    weir_status_t status = weir__segments_alloc(wanted);
    if (timeout != 0) (void)weir_set_enqueue_timeout(weir__max(weir__remaining(deadline), 1));
    if (status == WEIR_ERROR_OUT_OF_MEMORY) status = weir__shortage_overcome(wanted, deadline);
    if (timeout != 0) (void)weir_set_enqueue_timeout(outer);
    return status;
}

WEIR__OUTLINED static weir_status_t alloc_slowly(weir__allocator_t *allocator, weir_stream_t stream, size_t size,
                                                 uint64_t timeout, void **out) {
    uint64_t graph = allocator->graph;
    retain_and_unlock(allocator);
    weir_status_t status = size <= PTRDIFF_MAX / 2 ? check_stream(allocator, stream, false)
                                                   : WEIR__INVALID("a size of %zu overflows the address space", size);
    if (status == WEIR_OK && size == 0) *out = NULL;
    if (status == WEIR_OK && size > 0) status = find_graph(stream, graph, &graph);
    if (status != WEIR_OK || size == 0) return release(allocator, status);

    weir__mutex_lock(&allocator->lock);
    weir__block_pool_t *pool = weir__block_pool_retain(&allocator->cache, stream.id, graph);
    weir__mutex_unlock(&allocator->lock);
    if (pool == NULL) return release(allocator, WEIR__NO_MEMORY("the stream's pool"));
    weir__wanted_t wanted = {allocator, pool, size, NULL};
    status = find_memory(&wanted, timeout);
    weir__mutex_lock(&allocator->lock);
    if (wanted.pointer != NULL && weir__exception_set_aside()) { /* so the caller will not get the block */
        weir__cache_free(&allocator->cache, weir__cache_block(&allocator->cache, wanted.pointer));
    } else if (weir__allocator_is_destroyed(allocator)) {
        status = weir__handle_refuse(&allocators, weir__slot_id(&allocator->slot)); /* its memory is about to go */
    } else if (status == WEIR_OK) {
        *out = wanted.pointer;
    }
    weir__block_pool_release(&allocator->cache, pool);
    return release(allocator, unlock(allocator, status));
}

/* A framework's capture without a bracket goes unseen here. That does no harm until the block's free, which asks. */
static inline void *alloc_quickly(weir__allocator_t *locked, weir_stream_t stream, size_t size) {
    bool may_be_capturing = locked->graph != 0 || weir_capture_count() != 0;
    weir__block_pool_t *pool = size - 1 < PTRDIFF_MAX / 2 && !may_be_capturing && weir_stream_is_live(stream)
                                   ? weir__block_pool_find(&locked->cache, stream.id, 0)
                                   : NULL;
    return pool != NULL ? weir__cache_alloc(&locked->cache, pool, size) : NULL;
}

/* Lets go of the lock. */
static inline weir_status_t alloc(weir__allocator_t *locked, weir_stream_t stream, size_t size, uint64_t timeout,
                                  void **out) {
    void *pointer = alloc_quickly(locked, stream, size);
    if (pointer == NULL) return alloc_slowly(locked, stream, size, timeout, out);
    *out = pointer;
    return unlock(locked, WEIR_OK);
}

weir_status_t weir_allocator_alloc(weir_allocator_t allocator, weir_stream_t stream, size_t size, void **out) {
    WEIR__REQUIRE(out);
    LOCK(locked, allocator);
    return WEIR__FINISH(alloc(locked, stream, size, 0, out));
}

weir_status_t weir_allocator_alloc_wait(weir_allocator_t allocator, weir_stream_t stream, size_t size, uint64_t timeout,
                                        void **out) {
    WEIR__REQUIRE(out);
    LOCK(locked, allocator);
    return WEIR__FINISH(alloc(locked, stream, size, timeout, out));
}

static weir_status_t refuse_pointer(const void *pointer) {
    return WEIR__INVALID("%p is not from this allocator, or has been freed", pointer);
}

/* Gives the block, which goes to the open bracket's graphs if the stream is capturing. Lets go of the lock meanwhile.
 */
static weir_status_t use_locked(weir__allocator_t *allocator, void *pointer, weir_stream_t stream,
                                weir__block_t **out) {
    weir_status_t status = WEIR_OK;
    uint64_t graph = 0;
    for (bool outdated = true; outdated;) {
        uint64_t brackets = allocator->brackets;
        graph = allocator->graph;
        weir__mutex_unlock(&allocator->lock);
        status = find_graph(stream, graph, &graph);
        weir__mutex_lock(&allocator->lock);
        outdated = status != WEIR_OK && allocator->brackets != brackets;
    }
    if ((*out = weir__cache_block(&allocator->cache, pointer)) == NULL) return refuse_pointer(pointer);
    if (status != WEIR_OK || graph == 0 || weir__block_add_owner(*out, graph)) return status;
    return WEIR__NO_MEMORY("the block's graphs");
}

/* The same for each stream that is recorded for the block, inside a bracket. */
static weir_status_t use_recorded_locked(weir__allocator_t *allocator, void *pointer, weir__block_t **block) {
    weir_status_t status = WEIR_OK;
    for (size_t i = 0; status == WEIR_OK && allocator->graph != 0 && i < (*block)->use_count; i++)
        status = use_locked(allocator, pointer, (*block)->uses[i], block);
    return status;
}

/* Lets go of the lock. */
static weir_status_t free_block(weir__allocator_t *allocator, void *pointer) {
    weir__block_t *block = weir__cache_block(&allocator->cache, pointer);
    if (block == NULL) return unlock(allocator, pointer != NULL ? refuse_pointer(pointer) : WEIR_OK);
    weir__slot_retain(&allocator->slot);
    weir_status_t status = use_locked(allocator, pointer, (weir_stream_t){block->pool->stream}, &block);
    if (status == WEIR_OK) status = use_recorded_locked(allocator, pointer, &block);
    /* The stream may be about to capture, and could then have no fence. */
    bool precedes_capture = status == WEIR_OK && allocator->graph != 0 && block->graph == 0;
    if (status == WEIR_OK) weir__cache_free(&allocator->cache, block);
    bool wants_fence = status == WEIR_OK && (precedes_capture || allocator->cache.unfenced_blocks != NULL);
    weir__mutex_unlock(&allocator->lock);
    if (wants_fence) weir__fences_place(allocator, precedes_capture ? WEIR__FENCE_POOLS : WEIR__FENCE_BLOCKS);
    return release(allocator, status);
}

weir_status_t weir_allocator_free(weir_allocator_t allocator, void *pointer) {
    LOCK(locked, allocator);
    return WEIR__FINISH(free_block(locked, pointer));
}

/* Keeps a long-lived block's list from growing with each lease that has used it. Lets go of the lock meanwhile. */
static void compact_uses_locked(weir__allocator_t *allocator, const void *pointer) {
    weir__block_t *block = weir__cache_block(&allocator->cache, pointer);
    size_t count = block != NULL && block->use_count == block->use_room ? block->use_count : 0;
    weir_stream_t *before = count >= FEW_USES ? malloc(2 * count * sizeof *before) : NULL;
    if (before == NULL) return;
    size_t bytes = count * sizeof *before;
    weir_stream_t *after = memcpy(before + count, memcpy(before, block->uses, bytes), bytes);
    size_t kept = count;
    weir__mutex_unlock(&allocator->lock);
    bool compacted = weir_streams_compact(allocator->device, after, &kept) == WEIR_OK;
    weir__mutex_lock(&allocator->lock);
    block = weir__cache_block(&allocator->cache, pointer);
    if (compacted && block != NULL && block->use_count >= count && memcmp(block->uses, before, bytes) == 0) {
        memcpy(block->uses, after, kept * sizeof *after);
        memmove(block->uses + kept, block->uses + count, (block->use_count - count) * sizeof *after);
        block->use_count -= (uint32_t)(count - kept);
        block->compacted = block->compacted || kept < count;
        (void)weir__block_reserve_uses(block, 2 * kept); /* so that the next time is far off */
    }
    free(before);
}

weir_status_t weir_allocator_record_stream(weir_allocator_t allocator, void *pointer, weir_stream_t stream) {
    LOCK(locked, allocator);
    retain_and_unlock(locked);
    weir__block_t *block = NULL;
    weir_status_t status = check_stream(locked, stream, true);
    weir__mutex_lock(&locked->lock);
    if (status == WEIR_OK) compact_uses_locked(locked, pointer);
    if (status == WEIR_OK && pointer != NULL) status = use_locked(locked, pointer, stream, &block);
    if (status == WEIR_OK && block != NULL && !weir__block_add_use(block, stream))
        status = WEIR__NO_MEMORY("the block's streams");
    return WEIR__FINISH(release(locked, unlock(locked, status)));
}

weir_status_t weir_allocator_erase_stream(weir_allocator_t allocator, void *pointer, weir_stream_t stream) {
    LOCK(locked, allocator);
    weir__block_t *block = weir__cache_block(&locked->cache, pointer);
    if (block == NULL && pointer != NULL) return WEIR__FINISH(unlock(locked, refuse_pointer(pointer)));
    if (block != NULL && (!block->compacted || weir_stream_is_live(stream))) weir__block_remove_use(block, stream);
    return unlock(locked, WEIR_OK);
}

weir_status_t weir_allocator_set_limit(weir_allocator_t allocator, uint64_t bytes) {
    LOCK(locked, allocator);
    locked->limit = bytes;
    locked->cache.changes++;
    return unlock(locked, WEIR_OK);
}

weir_status_t weir_allocator_empty_cache(weir_allocator_t allocator) {
    LOCK(locked, allocator);
    retain_and_unlock(locked);
    weir__fences_place(locked, WEIR__FENCE_ALL);
    uint64_t last_fence = weir__transits_await(locked, WEIR_FOREVER);
    weir__fences_settle(locked, WEIR__FENCE_BLOCKS);
    return WEIR__FINISH(release(locked, weir__segments_trim(locked, last_fence)));
}

/* ---- Graphs ---- */

/* A capturing stream can have no fence, so both ends of the bracket place those that are wanted. */
static weir_status_t set_bracket(weir__allocator_t *locked, uint64_t graph) {
    locked->graph = graph;
    locked->brackets++;
    retain_and_unlock(locked);
    (graph != 0 ? weir__fences_settle : weir__fences_place)(locked, WEIR__FENCE_ALL);
    return release(locked, WEIR_OK);
}

weir_status_t weir_allocator_begin_graph(weir_allocator_t allocator, uint64_t pool) {
    if (pool == 0) return WEIR__FINISH(WEIR__INVALID("`pool` is 0"));
    LOCK(locked, allocator);
    if (locked->graph != 0) return WEIR__FINISH(unlock(locked, WEIR__INVALID("a graph's bracket is open already")));
    return WEIR__FINISH(set_bracket(locked, pool));
}

weir_status_t weir_allocator_end_graph(weir_allocator_t allocator) {
    LOCK(locked, allocator);
    if (locked->graph == 0) return WEIR__FINISH(unlock(locked, WEIR__INVALID("no graph's bracket is open")));
    return WEIR__FINISH(set_bracket(locked, 0));
}

weir_status_t weir_allocator_release_graph(weir_allocator_t allocator, uint64_t pool, const weir_stream_t *streams,
                                           size_t count) {
    if (count > 0) WEIR__REQUIRE(streams);
    LOCK(locked, allocator);
    retain_and_unlock(locked);
    weir_status_t status = WEIR_OK;
    for (size_t i = 0; i < count && status == WEIR_OK; i++) status = check_runtime(locked, streams[i]);
    weir__mutex_lock(&locked->lock);
    if (status == WEIR_OK && (pool == 0 || pool == locked->graph))
        status = WEIR__INVALID("`pool` is 0, or its bracket is open");
    if (status == WEIR_OK && !weir__cache_release_graph(&locked->cache, pool, streams, count))
        status = WEIR__NO_MEMORY("the blocks' streams");
    weir__mutex_unlock(&locked->lock);
    if (status == WEIR_OK) weir__fences_place(locked, WEIR__FENCE_BLOCKS);
    return WEIR__FINISH(release(locked, status));
}

/* ---- Statistics ---- */

#define EACH_STAT(stat, stats)                                                                                         \
    for (weir_allocator_stat_t *const *(stat) =                                                                        \
             (weir_allocator_stat_t *[]){&(stats).allocations, &(stats).segments, &(stats).requested_bytes,            \
                                         &(stats).allocated_bytes, &(stats).active_bytes, &(stats).reserved_bytes,     \
                                         NULL};                                                                        \
         *(stat) != NULL; (stat)++)

weir_status_t weir_allocator_stats(weir_allocator_t allocator, weir_allocator_stats_t *out) {
    WEIR__REQUIRE(out);
    weir_status_t status = weir__struct_check(out, WEIR__SIZE_THROUGH(weir_allocator_stats_t, failures));
    if (status != WEIR_OK) return WEIR__FINISH(status);
    LOCK(locked, allocator);
    weir_allocator_stats_t stats = locked->cache.stats;
    weir__mutex_unlock(&locked->lock);
    EACH_STAT(stat, stats)(*stat)->freed += (*stat)->allocated - (*stat)->current;
    weir__struct_write(out, &stats, sizeof stats);
    return WEIR_OK;
}

weir_status_t weir_allocator_reset_stats(weir_allocator_t allocator, uint32_t flags) {
    weir_status_t status = weir__flags_check(flags, WEIR_ALLOCATOR_RESET_PEAKS | WEIR_ALLOCATOR_RESET_SUMS);
    if (status != WEIR_OK) return WEIR__FINISH(status);
    LOCK(locked, allocator);
    weir_allocator_stats_t *stats = &locked->cache.stats;
    bool sums = (flags & WEIR_ALLOCATOR_RESET_SUMS) != 0;
    EACH_STAT(stat, *stats) {
        if ((flags & WEIR_ALLOCATOR_RESET_PEAKS) != 0) (*stat)->peak = (*stat)->current;
        if (sums) **stat = (weir_allocator_stat_t){(*stat)->current, (*stat)->peak, 0, (*stat)->current};
    }
    if (sums) stats->retries = stats->failures = 0;
    return unlock(locked, WEIR_OK);
}

/* ---- Snapshots ---- */

static size_t describe_blocks(const weir__cache_t *cache, weir_block_info_t *out) {
    size_t count = 0;
    WEIR__EACH_LINK (link, &cache->segments) {
        const weir__segment_t *segment = (weir__segment_t *)link;
        WEIR__EACH_BLOCK(block, segment) {
            char *start = (char *)segment->start + (block->entry.key - (uintptr_t)segment->start);
            out[count++] =
                (weir_block_info_t){sizeof *out,           {segment->start, segment->size},
                                    {start, block->size},  block->state == WEIR_BLOCK_ALLOCATED ? block->requested : 0,
                                    {block->pool->stream}, block->graph,
                                    block->state,          block->use_count};
        }
    }
    return count;
}

typedef struct {
    weir_block_fn fn;
    void *arg;
} visitor_t;

static int call_visitor(void *visitor, void *info) {
    ((visitor_t *)visitor)->fn(info, ((visitor_t *)visitor)->arg);
    return 0;
}

weir_status_t weir_allocator_visit(weir_allocator_t allocator, weir_block_fn fn, void *arg) {
    WEIR__REQUIRE(fn);
    LOCK(locked, allocator);
    weir_block_info_t *blocks = malloc((locked->cache.block_count + 1) * sizeof *blocks);
    if (blocks == NULL) return WEIR__FINISH(unlock(locked, WEIR__NO_MEMORY("the snapshot")));
    size_t count = describe_blocks(&locked->cache, blocks);
    weir__mutex_unlock(&locked->lock);
    for (size_t i = 0; i < count && weir__call(call_visitor, &(visitor_t){fn, arg}, &blocks[i]) == 0; i++) {
    }
    free(blocks);
    return WEIR__FINISH(WEIR_OK);
}
