/* Packs and unpacks the blocked layouts, a tile at a time. All three are one arrangement:
 *
 *   plain    (batch, row, channel, position)
 *   storage  (batch, channel / C0, position, row, channel % C0), with rows and channels padded
 *
 * NC1HWC0 has one row, FRACTAL_NZ one position, and FRACTAL_Z one batch. */
#ifndef WEIR_TENSOR_TILES_H
#define WEIR_TENSOR_TILES_H

#include "tensor/kernels.h"

enum { WEIR__FRACTAL_ROWS = 16 };

typedef struct {
    size_t batches;
    size_t rows;
    size_t stored_rows;
    size_t channels;
    size_t positions;
    size_t c0;
    size_t element_size;
} weir__blocking_t;

/* `streaming` writes round the cache where the kernels can. No count may be 0. */
void weir__pack_blocks(const weir__blocking_t *blocking, const weir__kernels_t *kernels, bool streaming, void *storage,
                       const void *plain);
void weir__unpack_blocks(const weir__blocking_t *blocking, const weir__kernels_t *kernels, bool streaming, void *plain,
                         const void *storage);

#endif
