/* Fences: Weir's word that some streams' work can no longer touch memory. */
#include <weir/observe.h>

#include "allocator/state.h"

typedef struct fence {
    struct fence *next;
    struct weir__fences *fences; /* held until it is passed */
    weir__block_t *block;        /* that waits for it; or NULL, and */
    weir__block_pool_t *pool;    /* retained */
    uint64_t epoch;
    weir_stream_t streams[]; /* a copy, since a block's may change while the lock is let go */
} fence_t;

/* Apart from the allocator, since a fence may be passed after that is gone. */
struct weir__fences {
    _Atomic size_t references; /* the last release acquires the others' pushes */
    _Atomic(fence_t *) passed; /* a push releases the fence */
};

struct weir__fences *weir__fences_create(void) {
    struct weir__fences *fences = malloc(sizeof *fences);
    if (fences != NULL) *fences = (struct weir__fences){1, NULL};
    return fences;
}

void weir__fences_release(struct weir__fences *fences) {
    if (fences == NULL || atomic_fetch_sub(&fences->references, 1) != 1) return;
    for (fence_t *fence = atomic_load(&fences->passed), *next; fence != NULL; fence = next) {
        next = fence->next;
        free(fence);
    }
    free(fences);
}

static void on_passed(void *arg) {
    fence_t *fence = arg;
    struct weir__fences *fences = fence->fences;
    fence_t *first = atomic_load(&fences->passed);
    do {
        fence->next = first;
    } while (!atomic_compare_exchange_weak(&fences->passed, &first, fence));
    weir__fences_release(fences);
}

bool weir__fences_have_news(const struct weir__fences *fences) {
    return atomic_load(&fences->passed) != NULL;
}

/* For a block, or else for the pool's present epoch. Lets go of the lock meanwhile. */
static bool place_locked(weir__allocator_t *allocator, weir__block_t *block, weir__block_pool_t *pool) {
    size_t count = block != NULL ? block->use_count : 1;
    fence_t *fence = malloc(sizeof *fence + count * sizeof *fence->streams);
    if (fence == NULL) return false;
    *fence = (fence_t){NULL, allocator->fences, block, pool, block != NULL ? 0 : pool->epoch++};
    for (size_t i = 0; i < count; i++) fence->streams[i].id = block != NULL ? block->uses[i].id : pool->stream;
    if (block != NULL) block->waits_again = false;
    atomic_fetch_add(&allocator->fences->references, 1);
    weir__transit_t transit;
    weir__transit_begin_locked(allocator, &transit);
    if (pool != NULL) pool->last_fence = transit.number;
    weir__mutex_unlock(&allocator->lock);
    bool placed = weir_memory_defer(allocator->device, fence->streams, count, on_passed, fence) == WEIR_OK;
    weir__mutex_lock(&allocator->lock);
    weir__transit_end_locked(&transit);
    allocator->cache.changes += placed;
    if (placed) return true;
    atomic_fetch_sub(&allocator->fences->references, 1);
    free(fence);
    return false;
}

static bool fence_block_locked(weir__allocator_t *allocator, weir__block_t *block) {
    if (place_locked(allocator, block, NULL)) return true;
    block->next = allocator->cache.refused_blocks;
    allocator->cache.refused_blocks = block;
    return false;
}

static weir__block_t *pop(weir__block_t **list) {
    weir__block_t *block = *list;
    if (block != NULL) *list = block->next;
    return block;
}

static void fence_blocks_locked(weir__allocator_t *allocator, weir__fencing_t which) {
    weir__cache_t *cache = &allocator->cache;
    weir__block_t *block = NULL;
    while (which == WEIR__FENCE_POOLS && (block = pop(&cache->refused_blocks)) != NULL &&
           fence_block_locked(allocator, block)) {
    }
    while (which == WEIR__FENCE_ALL && (block = pop(&cache->refused_blocks)) != NULL) {
        block->next = cache->unfenced_blocks;
        cache->unfenced_blocks = block;
    }
    while ((block = pop(&cache->unfenced_blocks)) != NULL) (void)fence_block_locked(allocator, block);
}

static void fence_pools_locked(weir__allocator_t *allocator) {
    weir__cache_t *cache = &allocator->cache;
    size_t count = 0;
    WEIR__EACH_LINK (link, &cache->unfenced_pools) count++;
    while (count-- > 0 && !weir__list_is_empty(&cache->unfenced_pools)) {
        weir__block_pool_t *pool = WEIR__CONTAINER(cache->unfenced_pools.next, weir__block_pool_t, unfenced);
        weir__list_remove(&pool->unfenced);
        pool->references++;
        if (place_locked(allocator, NULL, pool)) continue;
        weir__block_pool_want_fence(cache, pool);
        weir__block_pool_release(cache, pool);
    }
}

void weir__fences_place(weir__allocator_t *allocator, weir__fencing_t which) {
    weir__mutex_lock(&allocator->lock);
    fence_blocks_locked(allocator, which);
    if (which != WEIR__FENCE_BLOCKS) fence_pools_locked(allocator);
    weir__mutex_unlock(&allocator->lock);
}

/* True if a block needs another fence. */
static bool take_in_passed(weir__allocator_t *allocator) {
    weir__mutex_lock(&allocator->lock);
    for (fence_t *fence = atomic_exchange(&allocator->fences->passed, NULL), *next; fence != NULL; fence = next) {
        next = fence->next;
        if (fence->block != NULL) {
            weir__cache_end_wait(&allocator->cache, fence->block);
        } else {
            weir__cache_end_epoch(&allocator->cache, fence->pool, fence->epoch);
            weir__block_pool_release(&allocator->cache, fence->pool);
        }
        free(fence);
    }
    bool again = allocator->cache.unfenced_blocks != NULL;
    weir__mutex_unlock(&allocator->lock);
    return again;
}

static int call_collect(void *device, void *unused) {
    (void)unused;
    return (int)weir_memory_collect(*(weir_device_t *)device);
}

weir_status_t weir__collect(weir_device_t device) {
    int result = weir__call(call_collect, &device, NULL);
    (void)weir__exception_set_aside();
    return result != WEIR__THREW ? weir__passed_on((weir_status_t)result) : WEIR_OK;
}

void weir__fences_settle(weir__allocator_t *allocator, weir__fencing_t which) {
    for (int round = 0; round < 2; round++) {
        weir__fences_place(allocator, which);
        if (atomic_load(&allocator->fences->references) > 1) (void)weir__collect(allocator->device);
        if (!take_in_passed(allocator)) break;
    }
}

uint64_t weir__transits_await(weir__allocator_t *allocator, uint64_t deadline) {
    uint64_t start = uv_hrtime();
    weir__mutex_lock(&allocator->lock);
    uint64_t last = allocator->transit_count;
    for (bool patient = true; patient && !weir__list_is_empty(&allocator->transits) &&
                              ((weir__transit_t *)allocator->transits.next)->number <= last;) {
        weir__mutex_unlock(&allocator->lock);
        patient = weir__pause(start, weir__min(deadline, start + WEIR__TRANSIT_PATIENCE));
        weir__mutex_lock(&allocator->lock);
    }
    weir__mutex_unlock(&allocator->lock);
    return last;
}
