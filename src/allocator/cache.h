/* The allocator's books: segments from the driver, cut into blocks, of which the free ones lie in pools. Nothing here
 * calls Weir, and the caller provides the lock.
 *
 * A stream's pool has blocks that only its own later work may use. A fence behind its work moves them to the idle pool,
 * which serves every stream. Fences are placed only when memory is short, so a free needs none. Each number of a graph
 * has such pools of its own, and its idle one is that of stream 0. */
#ifndef WEIR_ALLOCATOR_CACHE_H
#define WEIR_ALLOCATOR_CACHE_H

#include <weir/allocator.h>

#include "allocator/map.h"
#include "base/list.h"

enum { WEIR__BLOCK_UNIT = 512, WEIR__LARGEST_SMALL_BLOCK = 1 << 20, WEIR__BIN_WORDS = 4 };

typedef struct weir__owner {
    struct weir__owner *next;
    uint64_t graph;
} weir__owner_t;

typedef struct weir__block {
    weir__entry_t entry; /* its key is the address; in the map while it is allocated */
    size_t size;
    size_t requested;
    struct weir__block_pool *pool; /* counts it */
    struct weir__block *before;    /* its neighbours in the segment */
    struct weir__block *after;
    struct weir__block *next;   /* in a bin; or among the spare ones, or those that need a fence */
    struct weir__block **place; /* what points at it in its bin */
    uint64_t epoch;             /* its pool's, when it was freed */
    uint64_t graph;             /* the number of the last graphs that came to own it, or 0 */
    weir__owner_t *earlier;     /* those before them, the latest first; so its pool's number comes last */
    weir_stream_t *uses;        /* other streams than its pool's */
    uint32_t use_count;
    uint32_t use_room;
    weir_block_state_t state;
    unsigned bin;
    bool waits_again; /* it has got more uses since its fence was placed */
    bool compacted;   /* a released stream among its uses may stand for others */
    bool small;       /* those have segments of their own, so that they pin no large one */
} weir__block_t;

typedef struct weir__block_pool {
    weir__entry_t entry; /* its key is made of the next two */
    uint64_t stream;
    uint64_t graph;
    uint64_t epoch;        /* how many fences it has had */
    uint64_t passed;       /* and how many of those have been passed */
    uint64_t last_fence;   /* the number of that one's transit */
    size_t references;     /* blocks, fences and calls */
    weir__link_t unfenced; /* in that list if blocks have been cached since its last fence */
    uint64_t filled[WEIR__BIN_WORDS];
    weir__block_t *bins[WEIR__BIN_WORDS * 64];
} weir__block_pool_t;

typedef struct {
    weir__link_t link;
    void *start;
    size_t size;
    weir__block_t *first; /* merging keeps the lower block, so this stays */
} weir__segment_t;

#define WEIR__EACH_BLOCK(block, segment)                                                                               \
    for (weir__block_t * (block) = (segment)->first; (block) != NULL; (block) = (block)->after)

/* `freed` is not kept up: it holds what `current` was when the sums were reset. */
typedef struct {
    weir__map_t blocks;
    weir__map_t pools;
    weir__block_pool_t *last_pool;
    weir__block_t *spare_blocks;
    weir__block_t *unfenced_blocks;
    weir__block_t *refused_blocks; /* Weir would not place their fences, as in a capture */
    weir__link_t unfenced_pools;
    weir__link_t segments;
    size_t padding;
    size_t block_count;
    uint64_t changes; /* counts whatever may let an allocation succeed */
    weir_allocator_stats_t stats;
    weir__block_pool_t idle;
} weir__cache_t;

/* These give false, or NULL, if the host's memory runs out. Destroy it however far this got, and without segments. */
bool weir__cache_init(weir__cache_t *cache, size_t padding);
void weir__cache_destroy(weir__cache_t *cache);

/* A stream's pool if it has one; and one that is made if need be, and retained. */
weir__block_pool_t *weir__block_pool_find(weir__cache_t *cache, uint64_t stream, uint64_t graph);
weir__block_pool_t *weir__block_pool_retain(weir__cache_t *cache, uint64_t stream, uint64_t graph);
void weir__block_pool_release(weir__cache_t *cache, weir__block_pool_t *pool);

static inline void weir__block_pool_want_fence(weir__cache_t *cache, weir__block_pool_t *pool) {
    if (pool->stream != 0 && weir__list_is_empty(&pool->unfenced))
        weir__list_append(&cache->unfenced_pools, &pool->unfenced);
}

static inline size_t weir__block_size(const weir__cache_t *cache, size_t requested) {
    return (requested + cache->padding + WEIR__BLOCK_UNIT - 1) / WEIR__BLOCK_UNIT * WEIR__BLOCK_UNIT;
}

/* Allocates from the pool or an idle one, or gives NULL. The first looks at a few blocks. The second looks at all, and
 * lets the pool take in the idle neighbours of its blocks if that makes one that fits. */
void *weir__cache_alloc(weir__cache_t *cache, weir__block_pool_t *pool, size_t requested);
void *weir__cache_search(weir__cache_t *cache, weir__block_pool_t *pool, size_t requested);

/* An allocated block, or NULL. */
static inline weir__block_t *weir__cache_block(const weir__cache_t *cache, const void *pointer) {
    return (weir__block_t *)*weir__map_find(&cache->blocks, (uintptr_t)pointer);
}

void weir__cache_free(weir__cache_t *cache, weir__block_t *block);

/* The other streams that use a block, and the graphs that own it. */
bool weir__block_add_use(weir__block_t *block, weir_stream_t stream);
bool weir__block_reserve_uses(weir__block_t *block, size_t room);
void weir__block_remove_use(weir__block_t *block, weir_stream_t stream);
void weir__block_forget_uses(weir__block_t *block);
bool weir__block_add_owner(weir__block_t *block, uint64_t graph);
bool weir__block_is_owned_by(const weir__block_t *block, uint64_t graph);
void weir__block_remove_owner(weir__block_t *block, uint64_t graph);

/* What a fence shows: that the other streams are done with a block, or that a pool's stream is with those up to an
 * epoch. */
void weir__cache_end_wait(weir__cache_t *cache, weir__block_t *block);
void weir__cache_end_epoch(weir__cache_t *cache, weir__block_pool_t *pool, uint64_t epoch);

bool weir__cache_release_graph(weir__cache_t *cache, uint64_t graph, const weir_stream_t *streams, size_t count);

/* Adds a segment as one idle block. */
bool weir__segment_add(weir__cache_t *cache, void *start, size_t size, bool small);

/* Whether all its blocks are cached for no graph; and each is idle, or still waits for a fence numbered up to
 * `last_fence`. The free of any other might wait for later work of its stream, though it could serve at once. */
bool weir__segment_is_free(const weir__segment_t *segment, uint64_t last_fence);

/* Takes a free segment out of use, and puts it back; and ends one that is out, or whose cache is being destroyed. */
void weir__segment_detach(weir__segment_t *segment);
void weir__segment_attach(weir__cache_t *cache, weir__segment_t *segment);
void weir__segment_destroy(weir__cache_t *cache, weir__segment_t *segment);

#endif
