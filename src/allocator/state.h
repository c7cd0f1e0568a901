/* An allocator, and what it does when its cache does not serve. Those functions need it retained and unlocked. */
#ifndef WEIR_ALLOCATOR_STATE_H
#define WEIR_ALLOCATOR_STATE_H

#include <weir/observe.h>

#include "allocator/cache.h"
#include "base/error.h"
#include "base/handle.h"
#include "base/waiting.h"

#define WEIR__MIB ((size_t)1 << 20)

typedef struct {
    weir__slot_t slot;
    /* The slot keeps the lock from one allocator to the next, so a call that needs no more than the lock does not
     * retain the handle. It is a leaf, and the handle ends under it. */
    bool has_lock;
    uv_mutex_t lock;
    weir_device_t device; /* these two are fixed */
    struct weir__fences *fences;
    uint64_t graph;        /* of the open bracket, or 0; the lock guards this and the rest */
    uint64_t brackets;     /* counts their beginnings and ends */
    uint64_t limit;        /* on reserved bytes, or 0 */
    weir__link_t transits; /* oldest first */
    uint64_t transit_count;
    struct {
        size_t segments, bytes;
    } unsearched; /* added since a search of the whole cache last failed */
    weir__cache_t cache;
} weir__allocator_t;

static inline bool weir__allocator_is_destroyed(const weir__allocator_t *allocator) {
    return !weir__slot_is_live(&allocator->slot, weir__slot_id(&allocator->slot));
}

/* If the driver will not say, what Weir last saw must do. */
static inline bool weir__is_capturing(weir_stream_t stream) {
    bool capturing = false;
    if (!weir_stream_is_live(stream) || weir_stream_is_capturing(stream, &capturing) == WEIR_OK) return capturing;
    weir_stream_info_t info = {.struct_size = sizeof info};
    return weir_stream_info(stream, &info) == WEIR_OK && (info.flags & WEIR_STREAM_FLAG_CAPTURING) != 0;
}

/* A thread's time outside the lock with memory that others may want. Nobody gives OUT_OF_MEMORY before it ends. */
typedef struct {
    weir__link_t link;
    uint64_t number;
} weir__transit_t;

static inline void weir__transit_begin_locked(weir__allocator_t *allocator, weir__transit_t *transit) {
    transit->number = ++allocator->transit_count;
    weir__list_append(&allocator->transits, &transit->link);
}

static inline void weir__transit_end_locked(weir__transit_t *transit) {
    weir__list_remove(&transit->link);
}

#define WEIR__TRANSIT_PATIENCE WEIR_MS(250)

/* Waits at most that long for those that are under way, and gives the number of the last. */
uint64_t weir__transits_await(weir__allocator_t *allocator, uint64_t deadline);

/* weir_memory_collect. It runs the program's deferred callbacks, whose exception is set aside until the public call
 * ends. */
weir_status_t weir__collect(weir_device_t device);

/* NULL if there is no memory. What is still pending at the release frees itself. */
struct weir__fences *weir__fences_create(void);
void weir__fences_release(struct weir__fences *fences);

/* Who gets a fence. Each has those before it too. */
typedef enum {
    WEIR__FENCE_BLOCKS, /* those that have just begun to wait */
    WEIR__FENCE_POOLS,  /* and refused blocks, until one is refused again */
    WEIR__FENCE_ALL
} weir__fencing_t;

void weir__fences_place(weir__allocator_t *allocator, weir__fencing_t which);

/* Places them, asks Weir, and takes in those that have been passed. */
void weir__fences_settle(weir__allocator_t *allocator, weir__fencing_t which);

/* Whether some that have been passed are yet to be taken in. */
bool weir__fences_have_news(const struct weir__fences *fences);

/* An allocation that the cache did not serve at once. */
typedef struct {
    weir__allocator_t *allocator;
    weir__block_pool_t *pool; /* retained */
    size_t size;
    void *pointer; /* the result */
} weir__wanted_t;

/* Allocates from the cache or a new segment. The second does all that it can to make room, without waiting. */
weir_status_t weir__segments_alloc(weir__wanted_t *wanted);
weir_status_t weir__segments_alloc_by_all_means(weir__wanted_t *wanted);

/* For one that the first has refused: tries until that is in vain or the deadline, and then says where the memory is.
 */
weir_status_t weir__shortage_overcome(weir__wanted_t *wanted, uint64_t deadline);

/* Gives back the free segments, as weir__segment_is_free has it. */
weir_status_t weir__segments_trim(weir__allocator_t *allocator, uint64_t last_fence);

/* Gives back all, once nobody else can reach the allocator. */
void weir__segments_free_all(weir__allocator_t *allocator);

#endif
