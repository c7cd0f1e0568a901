#include "tensor/kernels.h"

#if defined(__aarch64__)
#include <arm_neon.h>

enum { VECTOR = 16 };

#define ZIP(half, bits, a, b)                                                                                          \
    vreinterpretq_u8_u##bits(vzip##half##q_u##bits(vreinterpretq_u##bits##_u8(a), vreinterpretq_u##bits##_u8(b)))

WEIR__SPECIALIZED uint8x16_t low(uint8x16_t a, uint8x16_t b, size_t size) {
    if (size == 1) return vzip1q_u8(a, b);
    if (size == 2) return ZIP(1, 16, a, b);
    return size == 4 ? ZIP(1, 32, a, b) : ZIP(1, 64, a, b);
}

WEIR__SPECIALIZED uint8x16_t high(uint8x16_t a, uint8x16_t b, size_t size) {
    if (size == 1) return vzip2q_u8(a, b);
    if (size == 2) return ZIP(2, 16, a, b);
    return size == 4 ? ZIP(2, 32, a, b) : ZIP(2, 64, a, b);
}

WEIR__SPECIALIZED void square(char *dst, size_t dst_stride, const char *src, size_t src_stride, size_t size) {
    const size_t count = VECTOR / size;
    uint8x16_t vectors[VECTOR];
    WEIR__EACH_VECTOR(i, count) vectors[i] = vld1q_u8((const uint8_t *)src + i * src_stride);
    WEIR__SHUFFLE(uint8x16_t, vectors, count, low, high, size)
    WEIR__EACH_VECTOR(i, count) vst1q_u8((uint8_t *)dst + i * dst_stride, vectors[i]);
}

WEIR__SPECIALIZED bool transpose_vectors(const weir__transposition_t *matrix, size_t size) {
    return weir__transpose_by_blocks(matrix, size, VECTOR / size, VECTOR / size, square);
}

static void transpose(const weir__transposition_t *matrix, size_t element_size) {
    if (!WEIR__SPECIALIZE(transpose_vectors, matrix, element_size))
        weir__portable_kernels.transpose(matrix, element_size);
}

const weir__kernels_t *weir__neon_kernels(void) {
    static const weir__kernels_t kernels = {.name = "neon", .transpose = transpose};
    return &kernels;
}
#else
const weir__kernels_t *weir__neon_kernels(void) {
    return NULL;
}
#endif
