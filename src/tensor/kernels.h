/* The inner loops of packing, for each instruction set. Strides and sizes are in bytes; nothing need be aligned. */
#ifndef WEIR_TENSOR_KERNELS_H
#define WEIR_TENSOR_KERNELS_H

#include <stdbool.h>
#include <stddef.h>

/* The element at (row, column) of `src` goes to (column, row) of `dst`. */
typedef struct {
    char *dst;
    const char *src;
    size_t dst_stride;
    size_t src_stride;
    size_t rows;
    size_t columns;
} weir__transposition_t;

typedef struct {
    const char *name;
    void (*transpose)(const weir__transposition_t *matrix, size_t element_size);
    /* Optional: a copy that bypasses the cache, and what must follow the last one before another thread may look. */
    void (*stream)(char *dst, const char *src, size_t size);
    void (*end_streaming)(void);
} weir__kernels_t;

extern const weir__kernels_t weir__portable_kernels;

/* NULL if this processor cannot run them. */
const weir__kernels_t *weir__avx2_kernels(void);
const weir__kernels_t *weir__neon_kernels(void);

const weir__kernels_t *weir__best_kernels(void);

/* For functions that are fast only once their size is a constant. */
#define WEIR__SPECIALIZED static inline __attribute__((always_inline))

#define WEIR__SPECIALIZE(function, matrix, element_size)                                                               \
    ((element_size) == 1   ? function(matrix, 1)                                                                       \
     : (element_size) == 2 ? function(matrix, 2)                                                                       \
     : (element_size) == 4 ? function(matrix, 4)                                                                       \
                           : function(matrix, 8))

typedef void (*weir__block_fn)(char *dst, size_t dst_stride, const char *src, size_t src_stride, size_t element_size);

/* Covers the matrix with blocks, of which the last in each direction overlaps the one before. False if it is smaller
 * than one. */
WEIR__SPECIALIZED bool weir__transpose_by_blocks(const weir__transposition_t *matrix, size_t element_size,
                                                 size_t height, size_t width, weir__block_fn block) {
    const weir__transposition_t m = *matrix;
    if (m.rows < height || m.columns < width) return false;
    for (size_t top = 0; top < m.rows; top += height) {
        size_t row = top + height <= m.rows ? top : m.rows - height;
        for (size_t left = 0; left < m.columns; left += width) {
            size_t column = left + width <= m.columns ? left : m.columns - width;
            block(m.dst + column * m.dst_stride + row * element_size, m.dst_stride,
                  m.src + row * m.src_stride + column * element_size, m.src_stride, element_size);
        }
    }
    return true;
}

/* Transposes `count` vectors of `count` elements: interleaving the first half with the second, log2(count) times. */
#define WEIR__SHUFFLE(type, vectors, count, low, high, element_size)                                                   \
    _Pragma("GCC unroll 4") for (size_t span = 1; span < (count); span *= 2) {                                         \
        type mixed[16];                                                                                                \
        _Pragma("GCC unroll 8") for (size_t i = 0; i < (count) / 2; i++) {                                             \
            mixed[2 * i] = low((vectors)[i], (vectors)[i + (count) / 2], element_size);                                \
            mixed[2 * i + 1] = high((vectors)[i], (vectors)[i + (count) / 2], element_size);                           \
        }                                                                                                              \
        WEIR__EACH_VECTOR(i, count)(vectors)[i] = mixed[i];                                                            \
    }

#define WEIR__EACH_VECTOR(i, count) _Pragma("GCC unroll 16") for (size_t i = 0; (i) < (count); (i)++)

#endif
