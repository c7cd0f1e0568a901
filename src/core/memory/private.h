/* What the files of this folder share. */
#ifndef WEIR_CORE_MEMORY_PRIVATE_H
#define WEIR_CORE_MEMORY_PRIVATE_H

#include "base/ranges.h"
#include "core/driver/offload.h"
#include "core/memory/convert.h"
#include "core/memory/memory.h"
#include "core/stream/submit.h"

#define WEIR__STAGING_IN_FLIGHT ((size_t)256 << 20) /* at most, on each device */

/* How long a thorough search for memory waits for dropped work to stop. */
#define WEIR__RECLAIMING_TIME WEIR_MS(20)

enum { WEIR__STAGING_SIZES = 21 }; /* powers of two from 256 bytes up */

typedef enum {
    WEIR__ALLOCATED,
    WEIR__REGISTERED, /* the user's, from here on; the driver has pinned this one for Weir */
    WEIR__DECLARED,   /* and this for somebody else */
    WEIR__UNPINNED    /* and this for nobody */
} weir__origin_t;

typedef struct {
    weir__range_t range;
    weir__device_t *device;
    weir_memory_t kind;
    weir__origin_t origin;
    bool free_pending; /* these two are guarded by the sets' lock */
    unsigned holds;
} weir__allocation_t;

/* A pinned buffer that stands in for pageable or misaligned memory. */
typedef struct weir__staging {
    weir__resource_t resource;
    struct weir__staging *next;
    weir__device_t *device;
    _Atomic unsigned references; /* the last release acquires the others' use */
    unsigned size_class;
    void *memory;

    /* What its host function does, if it has one: these copies, and then the conversion. */
    weir_copy_range_t *pieces; /* the array stays with the buffer */
    size_t piece_count;
    size_t piece_capacity;
    weir__conversion_t conversion;
    void *gathered; /* NULL, or the conversion's source; it is freed with the last reference */
} weir__staging_t;

enum { WEIR__MEMORY_KINDS = 2 };

/* Makes the frees of one kind of memory, if those may wait for the device. */
typedef struct {
    weir__job_t job;
    weir__device_t *device;
    weir__link_t blocks;
    bool busy;
} weir__freer_t;

struct weir__memory {
    uv_rwlock_t sets_lock;          /* guards these two */
    weir__ranges_t shared;          /* of weir__allocation_t, at addresses that mean the same to all devices */
    weir__ranges_t local;           /* and at addresses that are the device's own */
    _Atomic size_t allocations;     /* only a hint */
    _Atomic size_t deferred;        /* likewise: frees not yet carried out */
    _Atomic bool has_allocated;     /* likewise: some device memory */
    _Atomic bool waits_elsewhere;   /* likewise: one has waited for another device's stream */
    _Atomic(weir__stream_t *) turn; /* the next stream to ask about; releases it, as the device's list does */
    _Atomic uint64_t freed;         /* deferred frees carried out, and the freers'; raised under the lock */
    _Atomic uint64_t peers_asked;   /* a bit for each device; raised after the next */
    _Atomic uint64_t peers_enabled;

    weir__condlock_t lock; /* guards the rest */
    weir__link_t due;
    unsigned freeing;
    weir__freer_t freers[WEIR__MEMORY_KINDS];
    weir__staging_t *spare[WEIR__STAGING_SIZES];
    size_t spare_bytes;
    size_t busy_bytes;
};

/* Has the driver allocate a block, or pin it if it is WEIR__REGISTERED. */
weir_status_t weir__block_obtain(weir__allocation_t *block);

/* Makes a claimed block WEIR__UNPINNED, if Weir has pinned it. After TIMEOUT that may still be under way. */
weir_status_t weir__block_unpin(weir__allocation_t *block);

/* After OK, the driver may get the memory later. */
weir_status_t weir__block_free(weir__device_t *device, weir_memory_t kind, void *pointer);

/* For close: makes the frees that are left. NOT_READY while a worker is at one, or at an unpinning. */
weir_status_t weir__blocks_finish(weir__device_t *device);

/* The bytes of staging buffers to keep at rest. */
size_t weir__staging_kept(const weir__device_t *device);

weir_status_t weir__allocation_create(weir__device_t *device, weir_memory_t kind, size_t size, void **out);

/* Puts a block into its set, or takes it out. False if it cannot be added. */
bool weir__allocation_set_member(weir__allocation_t *allocation, bool member);

/* Claims the block for one free, or for one unregistration; and gives it up. */
weir_status_t weir__allocation_claim(weir__device_t *device, void *pointer, bool registered, weir__allocation_t **out);
void weir__allocation_unclaim(weir__allocation_t *allocation);

/* Whether a block overlaps the range, at addresses that all devices share or that are this one's own. */
bool weir__allocation_is_in(weir__device_t *device, weir__range_t range);

/* The start of a range, for as far as that is all in one block or all in none, as this device sees it. `*out` is a copy
 * of the block, or has no device. */
weir__range_t weir__first_part(weir__device_t *device, weir__range_t range, bool on_host, weir__allocation_t *out);

/* Whether the device has a block at that address of its own. */
bool weir__is_allocated_on(weir__device_t *device, const void *address);

/* The other device that has a block at an address of its own, or NULL. INVALID_ARGUMENT if several do. */
weir_status_t weir__allocation_find_peer(weir__device_t *device, const char *name, const void *address,
                                         weir__device_t **out);

typedef enum { WEIR__ON_HOST, WEIR__ON_THIS_DEVICE, WEIR__ON_ANY_DEVICE } weir__side_t;

/* What a range is made of. */
typedef struct {
    weir__allocation_t block; /* that holds all of it; or it has no device */
    bool pageable;            /* some of it is in no block */
    bool registered;
    bool needs_staging;
    size_t seams;           /* at which one part ends and the next begins */
    uintptr_t seam_offsets; /* their bits, together */
} weir__extent_t;

/* Checks one side of a copy. It may run across registrations and plain memory, but not into or out of an allocation. */
weir_status_t weir__range_check(weir__device_t *device, const char *name, const void *address, size_t size,
                                weir__side_t side, weir__extent_t *out);

/* Whether a device needs a buffer to copy from or to a block on the host. */
static inline bool weir__needs_staging(const weir__device_t *device, const weir__allocation_t *block) {
    return block->origin == WEIR__UNPINNED || (block->device != NULL && block->device != device &&
                                               weir__has_quirk(block->device, WEIR_BACKEND_QUIRK_PINNED_PER_DEVICE));
}

static inline bool weir__overlap(const void *dst, const void *src, size_t size) {
    return (uintptr_t)dst - (uintptr_t)src < size || (uintptr_t)src - (uintptr_t)dst < size;
}

/* A registration must have been unpinned. A block that the driver will not free returns to its set, as
 * `pending_if_kept` says; NULL in `*allocation` tells that it is gone. */
weir_status_t weir__allocation_free(weir__allocation_t **allocation, bool pending_if_kept);

void weir__allocation_emit(const weir__allocation_t *allocation, weir__trace_record_t record);

/* Forgets the frees that are due, and makes the calls. */
void weir__deferred_forget(weir__device_t *device);

static inline size_t weir__staging_capacity(unsigned size_class) {
    return (size_t)256 << size_class;
}

/* NULL if there is none to be had; the copy then blocks, which reports any real trouble. */
weir__staging_t *weir__staging_find(weir__stream_t *stream, size_t size);

/* Whether that many more bytes could be in flight. */
bool weir__staging_has_room(weir__stream_t *stream, size_t size);

/* Makes no driver call. */
void weir__staging_release(weir__resource_t *resource);

/* Has the operation hold it too. */
void weir__staging_attach(weir__staging_t *staging, weir__operation_t *operation);

/* Frees buffers at rest until at most `keep` bytes of them are left. */
weir_status_t weir__staging_trim(weir__device_t *device, size_t keep);

static inline bool weir__copy_is_aligned(const weir__device_t *device, uintptr_t address) {
    uint64_t alignment = device->description.copy_alignment;
    return alignment == 0 || address % alignment == 0;
}

extern const char weir__not_replayable[];

/* One operation of a copy. Without a name it counts as no work. */
typedef struct {
    const char *name;
    weir__staging_t *staging; /* optional; the operation holds it too */
    const weir_access_t *accesses;
    size_t access_count;
    bool *any_queued; /* set if something has been, also by a call that then fails */
} weir__step_t;

/* Queues the driver's copies, whose memory is aligned and all of one block, and pinned unless `flags` says otherwise.
 */
weir_status_t weir__queue_copies(weir__stream_t *stream, const weir__step_t *step, const weir_copy_range_t *ranges,
                                 size_t count, weir_copy_t direction, uint32_t flags);

/* Queues the buffer's host function, if that has anything to do. */
weir_status_t weir__queue_host_part(weir__stream_t *stream, const weir__step_t *step);

/* Adds a copy to that. False if there is no memory. */
bool weir__staging_add_piece(weir__staging_t *staging, void *dst, const void *src, size_t size);

/* Copies what may be read now of an upload's source to `to`, and leaves the rest to the buffer's host function. Without
 * `awaits_writes` that is only pinned and registered memory. False if there is no memory. */
bool weir__stage_source(weir__stream_t *stream, weir__staging_t *staging, char *to, weir__range_t source,
                        bool awaits_writes);

/* Whether work that may be ahead of the stream's has yet to write some of the range. With `ask`, it has the driver tell
 * of that work's progress first. */
bool weir__awaits_writes(weir__stream_t *stream, weir__range_t range, bool ask);

/* Replaces a timeline that has failed and been released, so that it gives back what its work holds. */
static inline void weir__reclaim(weir__timeline_t *timeline, uint64_t deadline) {
    if (weir__has_failed(timeline)) timeline->driver->hooks.replace_released(timeline->stream, deadline);
}

/* What is already queued cannot be taken back. After an error this waits for it, and gives UNSUPPORTED so that the
 * blocking route does the rest; or fails the stream if that wait runs out. */
weir_status_t weir__after_enqueue(weir__stream_t *stream, weir_status_t status, bool any_queued);

#endif
