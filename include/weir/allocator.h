/* libweir-allocator: a caching allocator of device memory, in stream order.
 * Link weir::allocator, or use pkg-config's weir-allocator. The rules at the top of weir.h apply.
 *
 * A block belongs to the stream that it was allocated for. Once freed, it can be allocated for that stream again at
 * once, since the stream's order keeps the two uses apart. Another stream gets it only when the work that may use it is
 * done; after a fault, that means after recovery. Tell the allocator of every other stream that uses a block. */
#ifndef WEIR_ALLOCATOR_H
#define WEIR_ALLOCATOR_H

#include <weir/weir.h>

#ifdef __cplusplus
extern "C" {
#endif

/* clang-format off */
/* A caching allocator. */
typedef struct { uint64_t id; } weir_allocator_t;
/* clang-format on */

/* [local] Makes an empty allocator for the device. The caller must destroy it, and allocates nothing after close. */
WEIR_API weir_status_t weir_allocator_create(weir_device_t device, weir_allocator_t *out);

/* [local] Ends the handle, and gives all its memory to weir_memory_free_after, allocated blocks included. What
 * a graph still uses waits for the work now on all of the device's streams. */
WEIR_API weir_status_t weir_allocator_destroy(weir_allocator_t allocator);

/* [driver] Allocates uninitialised memory, 64-byte aligned and followed by the device's block_padding, for work on the
 * stream. A size of 0 gives NULL. It is [local] when a cached block fits, and else blocks only as weir_memory_alloc
 * does. Before it gives OUT_OF_MEMORY it returns its cache to the driver; the message then says what is allocated, and
 * what waits for which stream. */
WEIR_API weir_status_t weir_allocator_alloc(weir_allocator_t allocator, weir_stream_t stream, size_t size, void **out);

/* [waits] The same, but when memory is short it waits for the work behind the blocks that have been freed. It gives
 * OUT_OF_MEMORY at the timeout, or once all of that work has ended, failed or gone out of reach in a capture. */
WEIR_API weir_status_t weir_allocator_alloc_wait(weir_allocator_t allocator, weir_stream_t stream, size_t size,
                                                 uint64_t timeout, void **out);

/* [local] Frees a block; work that is already queued may still use it. NULL does nothing. It calls
 * weir_stream_is_capturing, and for a block that other streams use it may record events as weir_memory_free_after
 * does. INVALID_ARGUMENT unless the block is allocated. */
WEIR_API weir_status_t weir_allocator_free(weir_allocator_t allocator, void *pointer);

/* [local] Says that another stream uses the block, so that its free waits for the work then on that stream. This adds
 * no ordering: the stream must still wait for the block's own before it touches the memory. It calls
 * weir_stream_is_capturing. */
WEIR_API weir_status_t weir_allocator_record_stream(weir_allocator_t allocator, void *pointer, weir_stream_t stream);

/* [local] Takes that back, once the block's own stream has been made to wait for the other's use of it. It does nothing
 * if the stream is not recorded, and may do nothing if it has been released. INVALID_ARGUMENT unless the block is
 * allocated. */
WEIR_API weir_status_t weir_allocator_erase_stream(weir_allocator_t allocator, void *pointer, weir_stream_t stream);

/* [local] Keeps later allocations from reserving more than that many bytes in all; 0 lifts the limit. */
WEIR_API weir_status_t weir_allocator_set_limit(weir_allocator_t allocator, uint64_t bytes);

/* [driver] Returns to the driver each segment in which all blocks are free, as soon as its streams are done with it. */
WEIR_API weir_status_t weir_allocator_empty_cache(weir_allocator_t allocator);

/* ---- Graphs ----
 *
 * A graph goes on using the addresses that it captured. Bracket each capture, Weir's or a framework's, with the first
 * two calls. Between them, blocks that are allocated, freed or recorded for a capturing stream go to a pool that only
 * captures with the same number can reuse. Graphs may share a number if they never run at the same time. Without the
 * bracket the allocator keeps nothing for a graph, so it gives CAPTURING for a free whose own stream is capturing, and
 * for the other two calls. A framework's capture may go unnoticed by a host function, and by an allocation that the
 * cache serves. */

/* [local] Call it before the capture begins, so that the capture can use what is cached; outside a host function it
 * collects, as weir_memory_collect does. `pool` is any number but 0.
 * This and the next two may record events as weir_memory_free_after does. INVALID_ARGUMENT if a bracket is open. */
WEIR_API weir_status_t weir_allocator_begin_graph(weir_allocator_t allocator, uint64_t pool);

/* [local] Closes the bracket. INVALID_ARGUMENT if none is open. */
WEIR_API weir_status_t weir_allocator_end_graph(weir_allocator_t allocator);

/* [local] Says that the pool's graphs will not be launched again. Its memory becomes ordinary once the launches now on
 * those streams are done, but for blocks that another pool's graphs use too. INVALID_ARGUMENT inside the pool's
 * bracket. */
WEIR_API weir_status_t weir_allocator_release_graph(weir_allocator_t allocator, uint64_t pool,
                                                    const weir_stream_t *streams, size_t count);

/* ---- Statistics, with PyTorch's meanings ---- */

/* One statistic. It lies inside another struct, so it never grows. */
typedef struct {
    uint64_t current;   /* the value now */
    uint64_t peak;      /* its highest */
    uint64_t allocated; /* the sum of its increases */
    uint64_t freed;     /* and of its decreases */
} weir_allocator_stat_t;

/* An allocator's statistics. */
typedef struct {
    size_t struct_size;
    weir_allocator_stat_t allocations;     /* blocks that have not been freed */
    weir_allocator_stat_t segments;        /* allocations from the driver */
    weir_allocator_stat_t requested_bytes; /* of those blocks, as asked for */
    weir_allocator_stat_t allocated_bytes; /* the same, each padded and rounded up to 512 */
    weir_allocator_stat_t active_bytes;    /* with the freed blocks that wait for another stream or a graph */
    weir_allocator_stat_t reserved_bytes;  /* of the segments */
    uint64_t retries;                      /* times that the cache was given back because the driver had no memory */
    uint64_t failures;                     /* times that this did not help */
} weir_allocator_stats_t;

enum {
    WEIR_ALLOCATOR_RESET_PEAKS = 1 << 0, /* each peak becomes the current value */
    WEIR_ALLOCATOR_RESET_SUMS = 1 << 1   /* the sums, retries and failures become 0 */
};

/* [local] The statistics now. */
WEIR_API weir_status_t weir_allocator_stats(weir_allocator_t allocator, weir_allocator_stats_t *out);

/* [local] Resets those that `flags` names. */
WEIR_API weir_status_t weir_allocator_reset_stats(weir_allocator_t allocator, uint32_t flags);

/* What a block is used for. */
typedef enum {
    WEIR_BLOCK_ALLOCATED = 0,
    WEIR_BLOCK_CACHED = 1,  /* free for its stream, or for any if it has none */
    WEIR_BLOCK_WAITING = 2, /* freed, and other streams may still use it */
    WEIR_BLOCK_HELD = 3     /* freed, and a graph may */
} weir_block_state_t;

/* One piece of a segment. */
typedef struct {
    size_t struct_size;
    weir_memory_range_t segment; /* the allocation from the driver that it lies in */
    weir_memory_range_t range;   /* its own bytes */
    size_t requested;            /* as asked for, while it is allocated; else 0 */
    weir_stream_t stream;        /* that it belongs to, or none */
    uint64_t pool;               /* of the last graphs that came to use it, or 0 */
    weir_block_state_t state;    /* what it is used for */
    uint32_t recorded_streams;   /* how many others use it */
} weir_block_info_t;

/* Gets one block from weir_allocator_visit. `info` is valid during the call. */
typedef void (*weir_block_fn)(const weir_block_info_t *info, void *arg);

/* [local] Takes a snapshot, and calls `fn` on this thread for each of its blocks: segment by segment, and by address
 * within one. It may make any call. */
WEIR_API weir_status_t weir_allocator_visit(weir_allocator_t allocator, weir_block_fn fn, void *arg);

#ifdef __cplusplus
}
#endif
#endif
