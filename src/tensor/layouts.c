#include "tensor/layouts.h"

#include <inttypes.h>

#include "base/arguments.h"
#include "base/error.h"
#include "tensor/tiles.h"

enum { MOST_DIMENSIONS = 8, USUAL_C0 = 16 };

/* More than this would only push everything else out of the cache. */
#define STREAMING_SIZE ((size_t)4 << 20)

static const char *blocked_name(weir_layout_t layout) {
    if (layout == WEIR_LAYOUT_NC1HWC0) return "NC1HWC0";
    if (layout == WEIR_LAYOUT_FRACTAL_Z) return "FRACTAL_Z";
    return layout == WEIR_LAYOUT_FRACTAL_NZ ? "FRACTAL_NZ" : NULL;
}

weir__layout_kind_t weir__layout_kind(weir_layout_t layout) {
    if (layout == WEIR_LAYOUT_NCHW || layout == WEIR_LAYOUT_ND) return WEIR__LAYOUT_PLAIN;
    return blocked_name(layout) != NULL ? WEIR__LAYOUT_BLOCKED : WEIR__LAYOUT_UNKNOWN;
}

static weir_status_t check_common(const weir_tensor_desc_t *desc) {
    uint32_t size = desc->element_size;
    if ((int32_t)desc->layout < 0) return WEIR__INVALID("the layout is %d, which is undefined", (int)desc->layout);
    if (size != 1 && size != 2 && size != 4 && size != 8) {
        return WEIR__INVALID("element_size is %" PRIu32 "; it must be 1, 2, 4 or 8", size);
    }
    if (desc->rank > MOST_DIMENSIONS) return WEIR__INVALID("the rank is %" PRIu32 "; it may be at most 8", desc->rank);
    for (uint32_t i = 0; i < desc->rank; i++) {
        if (desc->shape[i] < 0) return WEIR__INVALID("shape[%" PRIu32 "] is negative: %" PRId64, i, desc->shape[i]);
    }
    return WEIR_OK;
}

static weir_status_t check_blocked(const weir_tensor_desc_t *desc) {
    bool matrices = desc->layout == WEIR_LAYOUT_FRACTAL_NZ;
    if (matrices ? desc->rank < 2 : desc->rank < 1 || desc->rank > 4) {
        return WEIR__INVALID("the rank is %" PRIu32 "; %s needs %s", desc->rank, blocked_name(desc->layout),
                             matrices ? "2 or more" : "1 to 4");
    }
    if (desc->c0 == 0 && desc->element_size == 1) {
        return WEIR__INVALID("c0 is missing; 1-byte elements must state it, since some frameworks use 16 and some 32");
    }
    if (desc->c0 == 0 || desc->c0 == 8 || desc->c0 == 16 || desc->c0 == 32) return WEIR_OK;
    return WEIR__INVALID("c0 is %" PRIu32 "; it must be 8, 16 or 32", desc->c0);
}

/* SIZE_MAX stands for any overflow, and stays unless the other factor is 0. */
static size_t times(size_t a, size_t b) {
    size_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static size_t product_of(const int64_t *extents, uint32_t count) {
    size_t product = 1;
    for (uint32_t i = 0; i < count; i++) product = times(product, (size_t)extents[i]);
    return product;
}

static size_t round_up(size_t count, size_t unit) {
    return (count + unit - 1) / unit * unit;
}

static weir__blocking_t blocking_of(const weir_tensor_desc_t *desc) {
    weir__blocking_t blocking = {1, 1, 1, 1, 1, desc->c0, desc->element_size};
    const int64_t *shape = desc->shape;
    uint32_t rank = desc->rank;
    if (desc->layout == WEIR_LAYOUT_FRACTAL_NZ) {
        blocking.batches = product_of(shape, rank - 2);
        blocking.rows = (size_t)shape[rank - 2];
        blocking.channels = (size_t)shape[rank - 1];
    } else {
        uint32_t channel_axis = rank == 4 ? 1 : 0;
        *(desc->layout == WEIR_LAYOUT_NC1HWC0 ? &blocking.batches : &blocking.rows) = product_of(shape, channel_axis);
        blocking.channels = (size_t)shape[channel_axis];
        blocking.positions = product_of(shape + channel_axis + 1, rank - channel_axis - 1);
    }
    if (desc->layout != WEIR_LAYOUT_NC1HWC0) blocking.stored_rows = round_up(blocking.rows, WEIR__FRACTAL_ROWS);
    return blocking;
}

static size_t storage_size_of(const weir__blocking_t *blocking) {
    size_t row_size =
        times(times(round_up(blocking->channels, blocking->c0), blocking->positions), blocking->element_size);
    return times(times(row_size, blocking->stored_rows), blocking->batches);
}

weir_status_t weir__tensor_read(const weir_tensor_desc_t *theirs, weir__tensor_t *out) {
    if (theirs == NULL) return WEIR__INVALID("`desc` is NULL");
    *out = (weir__tensor_t){.kind = WEIR__LAYOUT_UNKNOWN};
    weir_tensor_desc_t *desc = &out->desc;
    weir_status_t status =
        weir__struct_read(desc, sizeof *desc, theirs, WEIR__SIZE_THROUGH(weir_tensor_desc_t, layout));
    if (status == WEIR_OK) status = check_common(desc);
    if (status != WEIR_OK) return status;
    desc->struct_size = sizeof *desc;
    out->plain_size = times(product_of(desc->shape, desc->rank), desc->element_size);

    out->kind = weir__layout_kind(desc->layout);
    if (out->kind == WEIR__LAYOUT_PLAIN) out->storage_size = out->plain_size;
    if (out->kind == WEIR__LAYOUT_BLOCKED) {
        if ((status = check_blocked(desc)) != WEIR_OK) return status;
        if (desc->c0 == 0) desc->c0 = USUAL_C0;
        weir__blocking_t blocking = blocking_of(desc);
        out->storage_size = storage_size_of(&blocking);
    }
    if (out->plain_size <= PTRDIFF_MAX && out->storage_size <= PTRDIFF_MAX) return WEIR_OK;
    return WEIR__INVALID("the shape overflows the address space%s",
                         out->plain_size > PTRDIFF_MAX ? "" : " once it is padded");
}

int weir__tensor_pack(const weir_tensor_desc_t *desc, void *storage, const void *plain, void *native, void *arg) {
    (void)native;
    (void)arg;
    weir__blocking_t blocking = blocking_of(desc);
    weir__pack_blocks(&blocking, weir__best_kernels(), storage_size_of(&blocking) > STREAMING_SIZE, storage, plain);
    return 0;
}

int weir__tensor_unpack(const weir_tensor_desc_t *desc, void *plain, const void *storage, void *native, void *arg) {
    (void)native;
    (void)arg;
    weir__blocking_t blocking = blocking_of(desc);
    weir__unpack_blocks(&blocking, weir__best_kernels(), storage_size_of(&blocking) > STREAMING_SIZE, plain, storage);
    return 0;
}

static weir_status_t read_known(const weir_tensor_desc_t *desc, weir__tensor_t *out) {
    weir_status_t status = weir__tensor_read(desc, out);
    if (status != WEIR_OK || out->kind != WEIR__LAYOUT_UNKNOWN) return status;
    return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED,
                      "layout %d is not built in; a registered converter serves only uploads, downloads and "
                      "weir_converter_find",
                      (int)out->desc.layout);
}

weir_status_t weir_tensor_storage_size(const weir_tensor_desc_t *desc, size_t *out) {
    WEIR__REQUIRE(out);
    weir__tensor_t tensor;
    weir_status_t status = read_known(desc, &tensor);
    if (status == WEIR_OK) *out = tensor.storage_size;
    return WEIR__FINISH(status);
}

static weir_status_t check_buffers(const weir__tensor_t *tensor, const void *plain, const void *storage) {
    if (plain == NULL || storage == NULL) return WEIR__INVALID("`%s` is NULL", plain == NULL ? "plain" : "storage");
    bool overlap = (uintptr_t)storage - (uintptr_t)plain < tensor->plain_size ||
                   (uintptr_t)plain - (uintptr_t)storage < tensor->storage_size;
    return overlap ? WEIR__INVALID("`plain` and `storage` overlap") : WEIR_OK;
}

static weir_status_t convert(const weir_tensor_desc_t *desc, void *dst, const void *src, bool packing) {
    weir__tensor_t tensor;
    weir_status_t status = read_known(desc, &tensor);
    if (status != WEIR_OK || tensor.plain_size == 0) return status;
    if ((status = check_buffers(&tensor, packing ? src : dst, packing ? dst : src)) != WEIR_OK) return status;
    if (tensor.kind == WEIR__LAYOUT_PLAIN) {
        memcpy(dst, src, tensor.plain_size);
    } else {
        (void)(packing ? weir__tensor_pack : weir__tensor_unpack)(&tensor.desc, dst, src, NULL, NULL);
    }
    return WEIR_OK;
}

weir_status_t weir_tensor_pack(const weir_tensor_desc_t *desc, void *storage, const void *plain) {
    return WEIR__FINISH(convert(desc, storage, plain, true));
}

weir_status_t weir_tensor_unpack(const weir_tensor_desc_t *desc, void *plain, const void *storage) {
    return WEIR__FINISH(convert(desc, plain, storage, false));
}
