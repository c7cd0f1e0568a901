#include "tensor/kernels.h"

#include <string.h>

WEIR__SPECIALIZED void transpose_elements(const weir__transposition_t *matrix, size_t size) {
    const weir__transposition_t m = *matrix;
    for (size_t row = 0; row < m.rows; row++) {
        for (size_t column = 0; column < m.columns; column++) {
            memcpy(m.dst + column * m.dst_stride + row * size, m.src + row * m.src_stride + column * size, size);
        }
    }
}

static void transpose(const weir__transposition_t *matrix, size_t element_size) {
    WEIR__SPECIALIZE(transpose_elements, matrix, element_size);
}

const weir__kernels_t weir__portable_kernels = {.name = "portable", .transpose = transpose};

const weir__kernels_t *weir__best_kernels(void) {
    const weir__kernels_t *kernels = weir__avx2_kernels();
    if (kernels == NULL) kernels = weir__neon_kernels();
    return kernels != NULL ? kernels : &weir__portable_kernels;
}
