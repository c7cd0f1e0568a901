#include "tensor/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#include "base/cache.h"

#define AVX2 __attribute__((target("avx2")))

enum { HALF = 16, WHOLE = 32 }; /* bytes of a vector; interleaving works within each half */

AVX2 WEIR__SPECIALIZED __m256i low(__m256i a, __m256i b, size_t size) {
    if (size == 1) return _mm256_unpacklo_epi8(a, b);
    if (size == 2) return _mm256_unpacklo_epi16(a, b);
    return size == 4 ? _mm256_unpacklo_epi32(a, b) : _mm256_unpacklo_epi64(a, b);
}

AVX2 WEIR__SPECIALIZED __m256i high(__m256i a, __m256i b, size_t size) {
    if (size == 1) return _mm256_unpackhi_epi8(a, b);
    if (size == 2) return _mm256_unpackhi_epi16(a, b);
    return size == 4 ? _mm256_unpackhi_epi32(a, b) : _mm256_unpackhi_epi64(a, b);
}

/* Two squares, one above the other. */
AVX2 WEIR__SPECIALIZED void tall_block(char *dst, size_t dst_stride, const char *src, size_t src_stride, size_t size) {
    const size_t count = HALF / size;
    __m256i vectors[HALF];
    WEIR__EACH_VECTOR(i, count) {
        vectors[i] =
            _mm256_loadu2_m128i((const void *)(src + (i + count) * src_stride), (const void *)(src + i * src_stride));
    }
    WEIR__SHUFFLE(__m256i, vectors, count, low, high, size)
    WEIR__EACH_VECTOR(i, count) _mm256_storeu_si256((void *)(dst + i * dst_stride), vectors[i]);
}

/* Two squares, side by side. */
AVX2 WEIR__SPECIALIZED void wide_block(char *dst, size_t dst_stride, const char *src, size_t src_stride, size_t size) {
    const size_t count = HALF / size;
    __m256i vectors[HALF];
    WEIR__EACH_VECTOR(i, count) vectors[i] = _mm256_loadu_si256((const void *)(src + i * src_stride));
    WEIR__SHUFFLE(__m256i, vectors, count, low, high, size)
    WEIR__EACH_VECTOR(i, count) {
        _mm256_storeu2_m128i((void *)(dst + (i + count) * dst_stride), (void *)(dst + i * dst_stride), vectors[i]);
    }
}

AVX2 WEIR__SPECIALIZED bool transpose_vectors(const weir__transposition_t *matrix, size_t size) {
    return weir__transpose_by_blocks(matrix, size, WHOLE / size, HALF / size, tall_block) ||
           weir__transpose_by_blocks(matrix, size, HALF / size, WHOLE / size, wide_block);
}

AVX2 static void transpose(const weir__transposition_t *matrix, size_t element_size) {
    if (!WEIR__SPECIALIZE(transpose_vectors, matrix, element_size))
        weir__portable_kernels.transpose(matrix, element_size);
}

/* Only whole cache lines go round the cache. */
AVX2 static void stream(char *dst, const char *src, size_t size) {
    size_t done = -(uintptr_t)dst % WEIR__CACHE_LINE;
    if (done > size) done = size;
    if (done > 0) memcpy(dst, src, done);
    for (; size - done >= WEIR__CACHE_LINE; done += WEIR__CACHE_LINE) {
        _mm256_stream_si256((void *)(dst + done), _mm256_loadu_si256((const void *)(src + done)));
        _mm256_stream_si256((void *)(dst + done + WHOLE), _mm256_loadu_si256((const void *)(src + done + WHOLE)));
    }
    if (done < size) memcpy(dst + done, src + done, size - done);
}

static void end_streaming(void) {
    _mm_sfence();
}

const weir__kernels_t *weir__avx2_kernels(void) {
    static const weir__kernels_t kernels = {"avx2", transpose, stream, end_streaming};
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") ? &kernels : NULL;
}
#else
const weir__kernels_t *weir__avx2_kernels(void) {
    return NULL;
}
#endif
