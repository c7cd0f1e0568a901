/* Uploads and downloads that may have a conversion on their host side, as those of tensors do. */
#ifndef WEIR_CORE_MEMORY_CONVERT_H
#define WEIR_CORE_MEMORY_CONVERT_H

#include "core/driver/driver.h"

/* Converts between the user's memory and what the device holds. It runs as a host function. */
typedef struct weir__host_converter {
    int (*run)(const struct weir__host_converter *converter, void *dst, const void *src);
    char name[WEIR__NAME_SIZE];
    char context[128];
} weir__host_converter_t;

typedef struct {
    void *to;
    const void *from;
    weir__host_converter_t converter; /* without `run`, there is nothing to do */
} weir__conversion_t;

typedef struct {
    const char *name;
    void *dst;
    const void *src;
    size_t dst_size; /* the two are the same unless there is a converter; neither is 0 */
    size_t src_size;
    weir_copy_t direction;
    const weir__host_converter_t *converter; /* optional, and copied */
} weir__transfer_t;

/* Checks the two ranges. */
weir_status_t weir__transfer_check(weir__stream_t *stream, const weir__transfer_t *transfer);

/* Checks and enqueues. */
weir_status_t weir__transfer(weir__stream_t *stream, const weir__transfer_t *transfer);

#endif
