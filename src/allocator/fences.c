/* Fences: Weir's word that some streams' work can no longer touch memory. */
#include <weir/observe.h>

#include "allocator/state.h"

typedef struct fence {
    struct fence *next;
    struct weir__fences *fences; /* held until it is passed */
    weir__block_t *block;        /* that waits for it; or NULL, and */
    weir__block_pool_t *pool;    /* retained */
    uint64_t epoch;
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

/* Lets go of the lock meanwhile. */
static bool place_locked(weir__allocator_t *allocator, fence_t wanted, const weir_stream_t *streams, size_t count) {
    fence_t *fence = malloc(sizeof *fence);
    if (fence == NULL) return false;
    *fence = wanted;
    fence->fences = allocator->fences;
    atomic_fetch_add(&allocator->fences->references, 1);
    weir__mutex_unlock(&allocator->lock);
    bool placed = weir_memory_defer(allocator->device, streams, count, on_passed, fence) == WEIR_OK;
    weir__mutex_lock(&allocator->lock);
    if (placed) return true;
    atomic_fetch_sub(&allocator->fences->references, 1);
    free(fence);
    return false;
}

static void fence_blocks_locked(weir__allocator_t *allocator) {
    weir__block_t *block = allocator->cache.unfenced_blocks;
    allocator->cache.unfenced_blocks = NULL;
    for (weir__block_t *next; block != NULL; block = next) {
        next = block->next;
        if (place_locked(allocator, (fence_t){.block = block}, block->uses, block->use_count)) continue;
        block->next = allocator->cache.unfenced_blocks;
        allocator->cache.unfenced_blocks = block;
    }
}

static void fence_pools_locked(weir__allocator_t *allocator) {
    weir__cache_t *cache = &allocator->cache;
    size_t count = 0;
    WEIR__EACH_LINK (link, &cache->unfenced_pools) count++;
    while (count-- > 0 && !weir__list_is_empty(&cache->unfenced_pools)) {
        weir__block_pool_t *pool = WEIR__CONTAINER(cache->unfenced_pools.next, weir__block_pool_t, unfenced);
        weir__list_remove(&pool->unfenced);
        pool->references++;
        if (place_locked(allocator, (fence_t){.pool = pool, .epoch = pool->epoch++}, &(weir_stream_t){pool->entry.key},
                         1))
            continue;
        weir__block_pool_want_fence(cache, pool);
        weir__block_pool_release(cache, pool);
    }
}

void weir__fences_place(weir__allocator_t *allocator, bool pools_too) {
    weir__mutex_lock(&allocator->lock);
    fence_blocks_locked(allocator);
    if (pools_too) fence_pools_locked(allocator);
    weir__mutex_unlock(&allocator->lock);
}

/* True if a block has gone back to its pool, from where another fence may take it further. */
static bool take_in_passed(weir__allocator_t *allocator) {
    bool returned = false;
    weir__mutex_lock(&allocator->lock);
    for (fence_t *fence = atomic_exchange(&allocator->fences->passed, NULL), *next; fence != NULL; fence = next) {
        next = fence->next;
        returned = returned || fence->block != NULL;
        if (fence->block != NULL) {
            weir__cache_end_wait(&allocator->cache, fence->block);
        } else {
            weir__cache_end_epoch(&allocator->cache, fence->pool, fence->epoch);
            weir__block_pool_release(&allocator->cache, fence->pool);
        }
        free(fence);
    }
    weir__mutex_unlock(&allocator->lock);
    return returned;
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

void weir__fences_settle(weir__allocator_t *allocator) {
    for (int round = 0; round < 2; round++) {
        weir__fences_place(allocator, true);
        if (atomic_load(&allocator->fences->references) > 1) (void)weir__collect(allocator->device);
        if (!take_in_passed(allocator)) break;
    }
}
