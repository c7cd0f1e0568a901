#include "allocator/cache.h"

#include "base/hints.h"

/* How many blocks of a request's own bin are tried, unless all must be. */
enum { MOST_TRIED = 8, SMALL_BINS = 64, BINS = WEIR__BIN_WORDS * 64 };

static inline void increase(weir_allocator_stat_t *stat, uint64_t amount) {
    stat->allocated += amount;
    stat->current += amount;
    if (stat->current > stat->peak) stat->peak = stat->current;
}

bool weir__cache_init(weir__cache_t *cache, size_t padding) {
    *cache = (weir__cache_t){.padding = padding, .idle.references = 1};
    weir__list_init(&cache->unfenced_pools);
    weir__list_init(&cache->segments);
    return weir__map_init(&cache->blocks, 8) && weir__map_init(&cache->pools, 4);
}

void weir__cache_destroy(weir__cache_t *cache) {
    for (weir__block_t *block; (block = cache->spare_blocks) != NULL; free(block)) cache->spare_blocks = block->next;
    for (size_t i = 0; cache->pools.buckets != NULL && i < (size_t)1 << cache->pools.bits; i++) {
        for (weir__entry_t *pool; (pool = cache->pools.buckets[i]) != NULL; free(pool))
            cache->pools.buckets[i] = pool->next;
    }
    free((void *)cache->pools.buckets);
    free((void *)cache->blocks.buckets);
}

/* ---- Pools ---- */

static inline uint64_t key_of(uint64_t stream, uint64_t graph) {
    return stream ^ graph << 24 ^ graph >> 40;
}

weir__block_pool_t *weir__block_pool_find(weir__cache_t *cache, uint64_t stream, uint64_t graph) {
    weir__block_pool_t *pool = cache->last_pool;
    if (WEIR__LIKELY(pool != NULL && pool->stream == stream && pool->graph == graph)) return pool;
    for (weir__entry_t *entry = *weir__map_bucket(&cache->pools, key_of(stream, graph)); entry != NULL;
         entry = entry->next) {
        pool = (weir__block_pool_t *)entry;
        if (pool->stream == stream && pool->graph == graph) return cache->last_pool = pool;
    }
    return NULL;
}

weir__block_pool_t *weir__block_pool_retain(weir__cache_t *cache, uint64_t stream, uint64_t graph) {
    weir__block_pool_t *pool = weir__block_pool_find(cache, stream, graph);
    if (pool == NULL) {
        if ((pool = calloc(1, sizeof *pool)) == NULL) return NULL;
        pool->entry.key = key_of(stream, graph);
        pool->stream = stream;
        pool->graph = graph;
        weir__list_init(&pool->unfenced);
        weir__map_add(&cache->pools, &pool->entry);
    }
    pool->references++;
    return pool;
}

void weir__block_pool_release(weir__cache_t *cache, weir__block_pool_t *pool) {
    if (--pool->references > 0 || pool == &cache->idle) return;
    weir__map_remove(&cache->pools, &pool->entry);
    weir__list_remove(&pool->unfenced);
    if (cache->last_pool == pool) cache->last_pool = NULL;
    free(pool);
}

static void move_to(weir__cache_t *cache, weir__block_t *block, weir__block_pool_t *pool) {
    weir__block_pool_t *before = block->pool;
    block->pool = pool;
    block->graph = pool->graph;
    pool->references++;
    weir__block_pool_release(cache, before);
}

/* ---- Bins: four for each power of two ---- */

static inline unsigned bin_of(size_t size, bool small) {
    uint64_t units = size / WEIR__BLOCK_UNIT;
    unsigned shift = units < 8 ? 0 : 61U - (unsigned)__builtin_clzll(units);
    unsigned bin = 4 * shift + (unsigned)(units >> shift) + (small ? 0 : SMALL_BINS);
    return bin < BINS ? bin : BINS - 1;
}

static inline void put_in_bin(weir__block_t *block) {
    weir__block_pool_t *pool = block->pool;
    unsigned bin = block->bin = bin_of(block->size, block->small);
    block->state = WEIR_BLOCK_CACHED;
    block->place = &pool->bins[bin];
    if ((block->next = pool->bins[bin]) != NULL) block->next->place = &block->next;
    pool->bins[bin] = block;
    pool->filled[bin / 64] |= UINT64_C(1) << bin % 64;
}

static inline void take_from_bin(weir__block_t *block) {
    if ((*block->place = block->next) != NULL) block->next->place = block->place;
    if (block->pool->bins[block->bin] == NULL)
        block->pool->filled[block->bin / 64] &= ~(UINT64_C(1) << block->bin % 64);
}

static weir__block_t *first_above(const weir__block_pool_t *pool, unsigned bin) {
    uint64_t bits = pool->filled[bin / 64] & ~UINT64_C(1) << bin % 64;
    unsigned word = bin / 64;
    while (bits == 0 && bin >= SMALL_BINS && ++word < WEIR__BIN_WORDS) bits = pool->filled[word];
    return bits != 0 ? pool->bins[word * 64 + (unsigned)__builtin_ctzll(bits)] : NULL;
}

/* The better of `best` and the pool's own. */
static weir__block_t *best_fit(const weir__block_pool_t *pool, unsigned bin, size_t size, bool thorough,
                               weir__block_t *best) {
    if (pool == NULL || (best != NULL && best->size == size)) return best;
    weir__block_t *larger = first_above(pool, bin);
    if (best == NULL || (larger != NULL && larger->size < best->size)) best = larger;
    size_t tried = 0;
    for (weir__block_t *block = pool->bins[bin]; block != NULL && (++tried <= MOST_TRIED || (thorough && best == NULL));
         block = block->next) {
        if (block->size >= size && (best == NULL || block->size < best->size)) best = block;
    }
    return best;
}

/* ---- Splitting and merging ---- */

static weir__block_t *new_block(weir__cache_t *cache) {
    weir__block_t *block = cache->spare_blocks;
    if (block == NULL) return malloc(sizeof *block);
    cache->spare_blocks = block->next;
    return block;
}

static void end_block(weir__cache_t *cache, weir__block_t *block) {
    weir__block_pool_release(cache, block->pool);
    cache->block_count--;
    free(block->uses);
    block->next = cache->spare_blocks;
    cache->spare_blocks = block;
}

/* Without the memory for that, the block stays whole. */
static void split(weir__cache_t *cache, weir__block_t *block, size_t size) {
    weir__block_t *rest = new_block(cache);
    if (rest == NULL) return;
    *rest = *block;
    rest->entry.key += size;
    rest->size -= size;
    rest->before = block;
    if (rest->after != NULL) rest->after->before = rest;
    block->after = rest;
    block->size = size;
    rest->pool->references++;
    cache->block_count++;
    put_in_bin(rest);
}

static bool is_cached_in(const weir__block_t *block, const weir__block_pool_t *pool) {
    return block != NULL && block->state == WEIR_BLOCK_CACHED && block->pool == pool;
}

/* Neither is in a bin. */
static void absorb_next(weir__cache_t *cache, weir__block_t *block) {
    weir__block_t *next = block->after;
    block->size += next->size;
    if (next->epoch > block->epoch) block->epoch = next->epoch;
    if ((block->after = next->after) != NULL) block->after->before = block;
    end_block(cache, next);
}

static inline void merge_and_cache(weir__cache_t *cache, weir__block_t *block) {
    weir__block_pool_t *pool = block->pool;
    if (is_cached_in(block->after, pool)) {
        take_from_bin(block->after);
        absorb_next(cache, block);
    }
    if (is_cached_in(block->before, pool)) {
        take_from_bin(block = block->before);
        absorb_next(cache, block);
    }
    put_in_bin(block);
}

/* Notes that the work now on its pool's stream may use it. */
static inline void stamp(weir__cache_t *cache, weir__block_t *block) {
    block->epoch = block->pool->epoch;
    weir__block_pool_want_fence(cache, block->pool);
}

static void take_in(weir__cache_t *cache, weir__block_t *block, weir__block_pool_t *pool) {
    take_from_bin(block);
    move_to(cache, block, pool);
    stamp(cache, block);
    merge_and_cache(cache, block);
}

static bool is_idle_for(const weir__block_t *block, const weir__block_pool_t *pool) {
    return block != NULL && block->state == WEIR_BLOCK_CACHED && block->pool->stream == 0 &&
           (block->graph == 0 || block->graph == pool->graph);
}

static bool may_use(const weir__block_t *block, const weir__block_pool_t *pool) {
    return is_cached_in(block, pool) || is_idle_for(block, pool);
}

/* Takes in a run of blocks that the pool may use, if it is long enough. */
static bool gather_from(weir__cache_t *cache, weir__block_t *first, weir__block_pool_t *pool, size_t size) {
    size_t found = 0;
    for (const weir__block_t *block = first; found < size && may_use(block, pool); block = block->after)
        found += block->size;
    if (found < size) return false;
    if (first->pool != pool) take_in(cache, first, pool);
    while (first->size < size) take_in(cache, first->after, pool);
    return true;
}

/* Tries each run that has a block of `among`, from the first of those. */
static bool gather(weir__cache_t *cache, const weir__block_pool_t *among, weir__block_pool_t *pool, size_t size) {
    bool small = size <= WEIR__LARGEST_SMALL_BLOCK;
    for (unsigned bin = small ? 0 : SMALL_BINS; among != NULL && bin < (small ? SMALL_BINS : BINS); bin++) {
        for (weir__block_t *block = among->bins[bin]; block != NULL; block = block->next) {
            weir__block_t *first = block;
            while (may_use(first->before, pool) && first->before->pool != among) first = first->before;
            if (!may_use(first->before, pool) && gather_from(cache, first, pool, size)) return true;
        }
    }
    return false;
}

/* ---- A block's life ---- */

static weir__block_pool_t *graphs_idle_pool(weir__cache_t *cache, const weir__block_pool_t *pool) {
    return pool->graph != 0 ? weir__block_pool_find(cache, 0, pool->graph) : NULL;
}

WEIR__OUTLINED static weir__block_t *cut_best_fit(weir__cache_t *cache, weir__block_pool_t *pool, unsigned bin,
                                                  size_t size, bool thorough) {
    weir__block_t *block = best_fit(pool, bin, size, thorough, NULL);
    block = best_fit(graphs_idle_pool(cache, pool), bin, size, thorough, block);
    /* What a graph takes stays taken, so its own blocks come first. */
    if (block == NULL || pool->graph == 0) block = best_fit(&cache->idle, bin, size, thorough, block);
    if (block == NULL) return NULL;
    take_from_bin(block);
    if (block->size > size) split(cache, block, size);
    move_to(cache, block, pool);
    return block;
}

static inline void *alloc(weir__cache_t *cache, weir__block_pool_t *pool, size_t requested, bool thorough) {
    size_t size = weir__block_size(cache, requested);
    unsigned bin = bin_of(size, size <= WEIR__LARGEST_SMALL_BLOCK);
    weir__block_t *block = pool->bins[bin];
    if (WEIR__LIKELY(block != NULL && block->size == size)) {
        take_from_bin(block);
    } else if ((block = cut_best_fit(cache, pool, bin, size, thorough)) == NULL) {
        return NULL;
    }
    block->state = WEIR_BLOCK_ALLOCATED;
    block->requested = requested;
    weir__map_add(&cache->blocks, &block->entry);
    increase(&cache->stats.allocations, 1);
    increase(&cache->stats.requested_bytes, requested);
    increase(&cache->stats.allocated_bytes, block->size);
    increase(&cache->stats.active_bytes, block->size);
    return (void *)(uintptr_t)block->entry.key; /* NOLINT(performance-no-int-to-ptr): the host never follows it */
}

void *weir__cache_alloc(weir__cache_t *cache, weir__block_pool_t *pool, size_t requested) {
    return alloc(cache, pool, requested, false);
}

void *weir__cache_search(weir__cache_t *cache, weir__block_pool_t *pool, size_t requested) {
    size_t size = weir__block_size(cache, requested);
    void *pointer = alloc(cache, pool, requested, true);
    if (pointer == NULL &&
        (gather(cache, pool, pool, size) || gather(cache, graphs_idle_pool(cache, pool), pool, size)))
        pointer = alloc(cache, pool, requested, true);
    return pointer;
}

static void begin_wait(weir__cache_t *cache, weir__block_t *block) {
    block->state = WEIR_BLOCK_WAITING;
    block->next = cache->unfenced_blocks;
    cache->unfenced_blocks = block;
}

/* For a freed block that cannot be cached at once. */
WEIR__OUTLINED static void set_aside(weir__cache_t *cache, weir__block_t *block) {
    block->state = WEIR_BLOCK_HELD;
    if (block->graph != block->pool->graph) return;
    stamp(cache, block);
    begin_wait(cache, block);
}

void weir__cache_free(weir__cache_t *cache, weir__block_t *block) {
    weir__map_remove(&cache->blocks, &block->entry);
    cache->changes++;
    cache->stats.allocations.current--;
    cache->stats.requested_bytes.current -= block->requested;
    cache->stats.allocated_bytes.current -= block->size;
    if (WEIR__LIKELY(block->use_count == 0 && block->graph == block->pool->graph)) {
        cache->stats.active_bytes.current -= block->size;
        stamp(cache, block);
        merge_and_cache(cache, block);
    } else {
        set_aside(cache, block);
    }
}

/* Retained. Without the memory for a graph's, its blocks stay where they are. */
static weir__block_pool_t *idle_pool_for(weir__cache_t *cache, const weir__block_pool_t *pool) {
    if (pool->graph != 0) return weir__block_pool_retain(cache, 0, pool->graph);
    cache->idle.references++;
    return &cache->idle;
}

void weir__cache_end_wait(weir__cache_t *cache, weir__block_t *block) {
    cache->changes++;
    if (block->waits_again) {
        block->waits_again = false;
        set_aside(cache, block);
        return;
    }
    weir__block_forget_uses(block);
    cache->stats.active_bytes.current -= block->size;
    bool is_idle = block->pool->stream == 0 || block->epoch < block->pool->passed;
    weir__block_pool_t *idle = is_idle ? idle_pool_for(cache, block->pool) : NULL;
    if (idle != NULL) move_to(cache, block, idle);
    merge_and_cache(cache, block);
    if (idle != NULL) weir__block_pool_release(cache, idle);
}

void weir__cache_end_epoch(weir__cache_t *cache, weir__block_pool_t *pool, uint64_t epoch) {
    weir__block_pool_t *idle = epoch >= pool->passed ? idle_pool_for(cache, pool) : NULL;
    if (idle == NULL) return;
    cache->changes++;
    pool->passed = epoch + 1;
    for (unsigned bin = 0; bin < BINS; bin++) {
        for (weir__block_t *block = pool->bins[bin], *next; block != NULL; block = next) {
            next = block->next;
            if (block->epoch <= epoch) take_in(cache, block, idle);
        }
    }
    weir__block_pool_release(cache, idle);
}

/* ---- Graphs ---- */

static bool add_uses(weir__cache_t *cache, uint64_t graph, const weir_stream_t *streams, size_t count) {
    bool added = true;
    WEIR__EACH_LINK (link, &cache->segments) {
        WEIR__EACH_BLOCK(block, (weir__segment_t *)link) {
            if (!weir__block_is_owned_by(block, graph)) continue;
            if (block->state == WEIR_BLOCK_CACHED) {
                take_from_bin(block);
                increase(&cache->stats.active_bytes, block->size);
                block->state = WEIR_BLOCK_HELD;
            }
            block->waits_again = block->state == WEIR_BLOCK_WAITING;
            for (size_t i = 0; i < count; i++) added = added && weir__block_add_use(block, streams[i]);
        }
    }
    return added;
}

/* Moves a block that is not cached from a graph's pool to its stream's own. */
static bool make_ordinary(weir__cache_t *cache, weir__block_t *block) {
    weir__block_pool_t *before = block->pool;
    weir__block_pool_t *pool = before->stream != 0 ? weir__block_pool_retain(cache, before->stream, 0) : &cache->idle;
    if (pool == NULL) return false;
    if (pool == &cache->idle) pool->references++;
    block->pool = pool;
    weir__block_pool_release(cache, before);
    return true;
}

bool weir__cache_release_graph(weir__cache_t *cache, uint64_t graph, const weir_stream_t *streams, size_t count) {
    if (!add_uses(cache, graph, streams, count)) return false;
    WEIR__EACH_LINK (link, &cache->segments) {
        WEIR__EACH_BLOCK(block, (weir__segment_t *)link) {
            if (!weir__block_is_owned_by(block, graph)) continue;
            if (block->pool->graph == graph && !make_ordinary(cache, block)) return false;
            weir__block_remove_owner(block, graph);
            if (block->state == WEIR_BLOCK_WAITING) stamp(cache, block); /* its own stream may have launches too */
            if (block->state == WEIR_BLOCK_HELD) set_aside(cache, block);
        }
    }
    return true;
}

/* ---- Segments ---- */

bool weir__segment_add(weir__cache_t *cache, void *start, size_t size, bool small) {
    weir__segment_t *segment = malloc(sizeof *segment);
    weir__block_t *block = segment != NULL ? new_block(cache) : NULL;
    if (block == NULL) {
        free(segment);
        return false;
    }
    *block = (weir__block_t){.entry.key = (uintptr_t)start, .size = size, .pool = &cache->idle, .small = small};
    *segment = (weir__segment_t){.start = start, .size = size, .first = block};
    cache->idle.references++;
    cache->block_count++;
    increase(&cache->stats.segments, 1);
    increase(&cache->stats.reserved_bytes, size);
    weir__segment_attach(cache, segment);
    return true;
}

bool weir__segment_is_free(const weir__segment_t *segment, uint64_t last_fence) {
    WEIR__EACH_BLOCK(block, segment) {
        const weir__block_pool_t *pool = block->pool;
        bool is_pending = block->epoch < pool->epoch && pool->last_fence <= last_fence;
        if (block->state != WEIR_BLOCK_CACHED || block->graph != 0 || (pool->stream != 0 && !is_pending)) return false;
    }
    return true;
}

void weir__segment_detach(weir__segment_t *segment) {
    weir__list_remove(&segment->link);
    WEIR__EACH_BLOCK(block, segment) take_from_bin(block);
}

void weir__segment_attach(weir__cache_t *cache, weir__segment_t *segment) {
    cache->changes++;
    weir__list_append(&cache->segments, &segment->link);
    WEIR__EACH_BLOCK(block, segment) {
        put_in_bin(block);
        weir__block_pool_want_fence(cache, block->pool);
    }
}

void weir__segment_destroy(weir__cache_t *cache, weir__segment_t *segment) {
    for (weir__block_t *block = segment->first, *after; block != NULL; block = after) {
        after = block->after;
        while (block->earlier != NULL) weir__block_remove_owner(block, block->graph);
        end_block(cache, block);
    }
    cache->changes++;
    cache->stats.segments.current--;
    cache->stats.reserved_bytes.current -= segment->size;
    weir__list_remove(&segment->link);
    free(segment);
}
