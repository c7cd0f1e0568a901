/* What a description means: its checks, its sizes, and the built-in conversions. */
#ifndef WEIR_TENSOR_LAYOUTS_H
#define WEIR_TENSOR_LAYOUTS_H

#include <weir/tensor.h>

typedef enum { WEIR__LAYOUT_PLAIN, WEIR__LAYOUT_BLOCKED, WEIR__LAYOUT_UNKNOWN } weir__layout_kind_t;

typedef struct {
    weir_tensor_desc_t desc; /* of this version, with the C0 of a blocked layout filled in */
    weir__layout_kind_t kind;
    size_t plain_size;
    size_t storage_size; /* 0 for an unknown layout */
} weir__tensor_t;

weir__layout_kind_t weir__layout_kind(weir_layout_t layout);

weir_status_t weir__tensor_read(const weir_tensor_desc_t *theirs, weir__tensor_t *out);

/* The built-in converter, for the blocked layouts. */
int weir__tensor_pack(const weir_tensor_desc_t *desc, void *storage, const void *plain, void *native, void *arg);
int weir__tensor_unpack(const weir_tensor_desc_t *desc, void *plain, const void *storage, void *native, void *arg);

#endif
