/* Checks ranges and batches. Most entries lie in the same blocks as the one before, and cost a few comparisons. */
#include "core/memory/batch.h"
#include "core/memory/private.h"

static weir_status_t check_block(const weir__allocation_t *block, const weir__device_t *device, const char *name,
                                 weir__range_t range, weir__side_t side) {
    bool on_host = side == WEIR__ON_HOST;
    if (on_host && block->origin != WEIR__ALLOCATED) return WEIR_OK;
    if ((uintptr_t)block->range.start > (uintptr_t)range.start)
        return WEIR__INVALID("%zu bytes at `%s` run into the allocation at %p", range.size, name, block->range.start);
    if (on_host != (block->kind == WEIR_MEMORY_PINNED_HOST)) {
        return WEIR__INVALID("`%s` is %s memory, where %s memory is needed", name, on_host ? "device" : "host",
                             on_host ? "host" : "device");
    }
    if (side == WEIR__ON_THIS_DEVICE && block->device != device) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it takes a stream for one without a device */
        return WEIR__INVALID("`%s` is on device %d, not on device %d", name, block->device->index, device->index);
    }
    size_t room = weir__range_room(&block->range, range.start);
    if (range.size <= room) return WEIR_OK;
    return WEIR__INVALID("%zu bytes at `%s` overrun its allocation, which has %zu left", range.size, name, room);
}

weir_status_t weir__range_check(weir__device_t *device, const char *name, const void *address, size_t size,
                                weir__side_t side, weir__extent_t *out) {
    if (address == NULL) return WEIR__INVALID("`%s` is NULL", name);
    if (size > PTRDIFF_MAX || size > UINTPTR_MAX - (uintptr_t)address)
        return WEIR__INVALID("a size of %zu overflows the address space", size);
    weir__range_t whole = {(void *)address, size};
    *out = (weir__extent_t){0};
    for (weir__range_t rest = whole;; out->seams++) {
        rest = weir__range_after(rest, weir__first_part(device, rest, side == WEIR__ON_HOST, &out->block));
        weir_status_t status =
            out->block.device != NULL ? check_block(&out->block, device, name, whole, side) : WEIR_OK;
        if (status != WEIR_OK) return status;
        out->pageable = out->pageable || out->block.device == NULL;
        out->registered = out->registered || out->block.origin != WEIR__ALLOCATED;
        out->needs_staging = out->needs_staging || weir__needs_staging(device, &out->block);
        if (rest.size == 0) break;
        out->seam_offsets |= size - rest.size;
    }
    if (out->seams > 0) out->block = (weir__allocation_t){0};
    return WEIR_OK;
}

/* ---- Batches ---- */

typedef struct {
    const char *name;
    bool is_dst;
    weir__side_t where;
    weir__device_t **device; /* the batch's for this side */
    weir__range_t known;     /* in which an entry needs no more checks */
    bool searched;           /* for a range that holds the whole side and no block */
} side_t;

static bool holds(weir__range_t range, const void *address, size_t size) {
    size_t offset = (uintptr_t)address - (uintptr_t)range.start;
    return offset < range.size && size <= range.size - offset;
}

weir__range_t weir__batch_hull(const weir__batch_t *batch, bool of_dst) {
    const char *start = NULL;
    uintptr_t end = 0;
    for (const weir_copy_range_t *range = batch->ranges; range < batch->ranges + batch->count; range++) {
        const char *address = of_dst ? range->dst : range->src;
        if (address == NULL || range->size - 1 >= PTRDIFF_MAX) continue;
        if (start == NULL || (uintptr_t)address < (uintptr_t)start) start = address;
        end = weir__max(end, (uintptr_t)address + range->size);
    }
    return (weir__range_t){(void *)start, end - (uintptr_t)start};
}

static void note_host_side(weir__batch_t *batch, const weir__device_t *device, const weir__extent_t *extent) {
    batch->pageable = batch->pageable || extent->pageable;
    batch->registered = batch->registered || extent->registered;
    batch->host_unfit =
        batch->host_unfit || extent->needs_staging || !weir__copy_is_aligned(device, extent->seam_offsets);
    batch->seams += extent->seams;
}

static weir_status_t check_side(weir__stream_t *stream, weir__batch_t *batch, side_t *side, const void *address,
                                size_t size) {
    if (holds(side->known, address, size)) return WEIR_OK;
    weir__device_t *device = *side->device != NULL ? *side->device : stream->device;
    weir__extent_t extent;
    weir_status_t status = weir__range_check(device, side->name, address, size, side->where, &extent);
    if (status != WEIR_OK) return status;
    if (extent.block.device != NULL) side->known = extent.block.range;
    if (side->where == WEIR__ON_HOST) {
        note_host_side(batch, device, &extent);
    } else {
        *side->device = extent.block.device != NULL ? extent.block.device : device;
        side->where = WEIR__ON_THIS_DEVICE;
    }
    if (!extent.pageable || side->searched || batch->count == 1) return WEIR_OK;
    /* A framework's memory is in no block. One search then shows that for all entries. */
    weir__range_t hull = weir__batch_hull(batch, side->is_dst);
    if (!weir__allocation_is_in(device, hull)) side->known = hull;
    side->searched = true;
    return WEIR_OK;
}

static bool has_imports(const weir__device_t *device) {
    WEIR__EACH_STREAM (stream, device) {
        if (weir__is_imported(stream)) return true;
    }
    return false;
}

/* Where cards share addresses, one side must be Weir's on this card before the other is looked for elsewhere. Beside a
 * framework even that is not enough, since its memory here may be at that address too. */
static weir_status_t find_cards(weir__device_t *device, weir__batch_t *batch, const weir_copy_range_t *range) {
    bool dst_here = weir__is_allocated_on(device, range->dst);
    if (dst_here == weir__is_allocated_on(device, range->src)) return WEIR_OK;
    const char *name = dst_here ? "src" : "dst";
    weir__device_t **other = dst_here ? &batch->src_device : &batch->dst_device;
    weir_status_t status = weir__allocation_find_peer(device, name, dst_here ? range->src : range->dst, other);
    if (status != WEIR_OK || *other == NULL || !has_imports(device)) return status;
    return WEIR__INVALID(
        "`%s` may be Weir's on device %d, or the framework's on this one; say which in weir_stream_copy_peer", name,
        (*other)->index);
}

WEIR__OUTLINED static weir_status_t check_entry(weir__stream_t *stream, weir__batch_t *batch, side_t *dst, side_t *src,
                                                const weir_copy_range_t *range) {
    weir_status_t status = WEIR_OK;
    if (dst->where == WEIR__ON_ANY_DEVICE && weir__has_quirk(stream->device, WEIR_BACKEND_QUIRK_ADDRESSES_PER_DEVICE))
        status = find_cards(stream->device, batch, range);
    if (status == WEIR_OK) status = check_side(stream, batch, dst, range->dst, range->size);
    return status == WEIR_OK ? check_side(stream, batch, src, range->src, range->size) : status;
}

static weir__side_t side_of(const weir__batch_t *batch, weir_copy_t on_host_in) {
    if (batch->direction == on_host_in) return WEIR__ON_HOST;
    return batch->direction == WEIR_COPY_ON_DEVICE && batch->dst_device == NULL ? WEIR__ON_ANY_DEVICE
                                                                                : WEIR__ON_THIS_DEVICE;
}

static void note_alignment(weir__batch_t *batch, const weir__device_t *device, uintptr_t bits, bool on_host) {
    if (!weir__copy_is_aligned(device, bits)) *(on_host ? &batch->host_unfit : &batch->device_unfit) = true;
}

weir_status_t weir__batch_check(weir__stream_t *stream, weir__batch_t *batch) {
    side_t dst = {"dst", true, side_of(batch, WEIR_COPY_TO_HOST), .device = &batch->dst_device};
    side_t src = {"src", false, side_of(batch, WEIR_COPY_TO_DEVICE), .device = &batch->src_device};
    uintptr_t dst_bits = 0;
    uintptr_t src_bits = 0;
    size_t bytes = 0;
    for (const weir_copy_range_t *range = batch->ranges, *end = range + batch->count; range < end; range++) {
        weir_status_t status = WEIR_OK;
        if (range->size == 0) continue;
        if (!WEIR__LIKELY(holds(dst.known, range->dst, range->size) && holds(src.known, range->src, range->size)))
            status = check_entry(stream, batch, &dst, &src, range);
        if (status == WEIR_OK && batch->dst_device == batch->src_device &&
            weir__overlap(range->dst, range->src, range->size))
            status = WEIR__INVALID("`dst` and `src` overlap");
        if (status != WEIR_OK) {
            if (!batch->single) weir__error_prefix("entry %td", range - batch->ranges);
            return status;
        }
        dst_bits |= (uintptr_t)range->dst;
        src_bits |= (uintptr_t)range->src;
        if (__builtin_add_overflow(bytes, weir__batch_padded(range->size), &bytes)) bytes = SIZE_MAX;
    }
    batch->bytes = bytes;
    note_alignment(batch, stream->device, dst_bits, dst.where == WEIR__ON_HOST);
    note_alignment(batch, stream->device, src_bits, src.where == WEIR__ON_HOST);
    if (batch->dst_device == NULL) batch->dst_device = stream->device;
    if (batch->src_device == NULL) batch->src_device = stream->device;
    return WEIR_OK;
}

bool weir__batch_next(const weir__batch_t *batch, weir__batch_cursor_t *at, size_t room, weir_copy_range_t *out) {
    while (at->index < batch->count && at->offset == batch->ranges[at->index].size) {
        at->index++;
        at->offset = 0;
    }
    if (at->index == batch->count || room == 0) return false;
    const weir_copy_range_t *range = &batch->ranges[at->index];
    *out = (weir_copy_range_t){(char *)range->dst + at->offset, (const char *)range->src + at->offset,
                               weir__min(range->size - at->offset, room)};
    at->offset += out->size;
    at->bytes += weir__batch_padded(out->size);
    return true;
}
