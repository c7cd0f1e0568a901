/* Batches: lists of copies that are one piece of work, on one device or between two. A plain copy is a batch of one. */
#ifndef WEIR_CORE_MEMORY_BATCH_H
#define WEIR_CORE_MEMORY_BATCH_H

#include "core/timeline/timeline.h"

typedef struct {
    const char *name;
    const weir_copy_range_t *ranges;
    size_t count;
    weir_copy_t direction;
    bool single;                /* the user made one plain copy, so messages give no index */
    weir__device_t *dst_device; /* both NULL, unless the user named them; the check fills them in */
    weir__device_t *src_device;

    /* What the check finds, of any entry. */
    size_t bytes; /* with each entry padded to WEIR__BATCH_ALIGNMENT; it saturates */
    size_t seams; /* on the host, between one block and another or plain memory */
    bool pageable;
    bool awaits_writes; /* pageable, and earlier work may have yet to write it */
    bool registered;
    bool host_unfit;   /* misaligned, or a block that is not pinned for this device */
    bool device_unfit; /* misaligned */
} weir__batch_t;

enum { WEIR__BATCH_ALIGNMENT = 64 };

static inline size_t weir__batch_padded(size_t size) {
    return (size + WEIR__BATCH_ALIGNMENT - 1) / WEIR__BATCH_ALIGNMENT * WEIR__BATCH_ALIGNMENT;
}

weir_status_t weir__batch_check(weir__stream_t *stream, weir__batch_t *batch);

/* The least range that holds one side of every entry. */
weir__range_t weir__batch_hull(const weir__batch_t *batch, bool of_dst);

/* Checks and enqueues. */
weir_status_t weir__copy_batch(weir__stream_t *stream, weir__batch_t *batch);

/* A place in a batch that is cut into chunks. It starts as zero. */
typedef struct {
    size_t index;
    size_t offset;
    size_t bytes; /* padded, so far */
} weir__batch_cursor_t;

/* The next part that is not empty and fits the room, a multiple of the alignment. False if there is no more of either.
 */
bool weir__batch_next(const weir__batch_t *batch, weir__batch_cursor_t *at, size_t room, weir_copy_range_t *out);

/* Enqueues a checked batch that touches another device than the stream's. */
weir_status_t weir__copy_between_devices(weir__stream_t *stream, const weir__batch_t *batch);

/* As weir_stream_fill, with a size that is not 0. */
weir_status_t weir__fill(weir__stream_t *stream, void *dst, uint8_t value, size_t size);

#endif
