/* An allocator, and what it does when its cache does not serve. Those functions need it retained and unlocked. */
#ifndef WEIR_ALLOCATOR_STATE_H
#define WEIR_ALLOCATOR_STATE_H

#include "allocator/cache.h"
#include "base/error.h"
#include "base/handle.h"
#include "base/waiting.h"

typedef struct {
    weir__slot_t slot;
    /* The slot keeps the lock from one allocator to the next, so a call that needs no more than the lock does not
     * retain the handle. It is a leaf, and the handle ends under it. */
    bool has_lock;
    uv_mutex_t lock;
    weir_device_t device; /* these two are fixed */
    struct weir__fences *fences;
    uint64_t graph; /* of the open bracket, or 0; the lock guards this and the cache */
    weir__cache_t cache;
} weir__allocator_t;

/* weir_memory_collect. It runs the program's deferred callbacks, whose exception is set aside until the public call
 * ends. */
weir_status_t weir__collect(weir_device_t device);

/* NULL if there is no memory. What is still pending at the release frees itself. */
struct weir__fences *weir__fences_create(void);
void weir__fences_release(struct weir__fences *fences);

/* Places the fences that waiting blocks lack, and with `pools_too` those of the pools. One that fails is tried again.
 */
void weir__fences_place(weir__allocator_t *allocator, bool pools_too);

/* Places all, asks Weir, and takes in those that have been passed. */
void weir__fences_settle(weir__allocator_t *allocator);

/* Allocates for a retained pool that has nothing to fit. */
weir_status_t weir__segments_alloc(weir__allocator_t *allocator, weir__block_pool_t *pool, size_t size, void **out);

/* Gives back the free segments, as weir__segment_is_free has it. */
weir_status_t weir__segments_trim(weir__allocator_t *allocator, bool pending_too);

/* Gives back all, once nobody else can reach the allocator. */
void weir__segments_free_all(weir__allocator_t *allocator);

#endif
