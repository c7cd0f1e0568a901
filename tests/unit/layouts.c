/* The layouts against their formulas, with every set of kernels that this processor runs. */
#include <stdlib.h>
#include <string.h>
#include <weir/tensor.h>

#include "rig.h"
#include "tensor/tiles.h"

#define DESC(format, size, block, ...)                                                                                 \
    ((weir_tensor_desc_t){sizeof(weir_tensor_desc_t),                                                                  \
                          {__VA_ARGS__},                                                                               \
                          COUNT(((int64_t[]){__VA_ARGS__})),                                                           \
                          size,                                                                                        \
                          block,                                                                                       \
                          WEIR_LAYOUT_##format})

/* For FRACTAL_NZ, n is the batch, c is M and w is K. */
typedef struct {
    size_t n, c, h, w;
} index_t;

static size_t blocks(size_t count, size_t size) {
    return (count + size - 1) / size;
}

static size_t offset_of(weir_layout_t layout, size_t c0, index_t shape, index_t i) {
    if (layout == WEIR_LAYOUT_NC1HWC0) {
        return (((i.n * blocks(shape.c, c0) + i.c / c0) * shape.h + i.h) * shape.w + i.w) * c0 + i.c % c0;
    }
    if (layout == WEIR_LAYOUT_FRACTAL_Z) {
        return (((i.c / c0 * shape.h + i.h) * shape.w + i.w) * blocks(shape.n, 16) * 16 + i.n) * c0 + i.c % c0;
    }
    return ((i.n * blocks(shape.w, c0) + i.w / c0) * blocks(shape.c, 16) * 16 + i.c) * c0 + i.w % c0;
}

static size_t storage_size(weir_tensor_desc_t desc) {
    size_t size = 1;
    ok(weir_tensor_storage_size(&desc, &size));
    return size;
}

/* Each pair is a plain index and where the vendor's own converters expect it. */
static void expect_places(weir_tensor_desc_t desc, size_t slots, const size_t (*places)[2], size_t count) {
    static uint16_t plain[1024];
    static uint16_t storage[1024];
    for (size_t i = 0; i < COUNT(plain); i++) plain[i] = (uint16_t)(i + 1);
    assert_int_equal(storage_size(desc), slots * sizeof *storage);
    ok(weir_tensor_pack(&desc, storage, plain));
    for (size_t i = 0; i < count; i++) assert_int_equal(storage[places[i][1]], places[i][0] + 1);
}

CASE(the_worked_examples_hold) {
    const size_t five_d[][2] = {{0, 0}, {1, 16}, {2, 1}, {31, 31}, {32, 32}, {33, 48}};
    const size_t nz[][2] = {{0, 0}, {17, 16}, {272, 256}, {16, 512}, {288, 768}};
    const size_t wide_nz[][2] = {{31, 31}, {34, 32}, {32, 512}, {67, 545}};
    const size_t z[][2] = {{0, 0}, {2, 1}, {34, 16}, {1, 256}, {32, 512}, {67, 784}};
    expect_places(DESC(NC1HWC0, 2, 0, 1, 17, 1, 2), 64, five_d, COUNT(five_d));
    expect_places(DESC(FRACTAL_NZ, 2, 0, 17, 17), 1024, nz, COUNT(nz));
    expect_places(DESC(FRACTAL_NZ, 2, 32, 2, 34), 1024, wide_nz, COUNT(wide_nz));
    expect_places(DESC(FRACTAL_Z, 2, 16, 2, 17, 1, 2), 1024, z, COUNT(z));
}

typedef struct {
    weir_tensor_desc_t desc;
    index_t shape;
    size_t plain_size;
    size_t storage_size;
    unsigned char *plain;
    unsigned char *zero_padded;
    unsigned char *noise_padded;
} sample_t;

static uint64_t seed;

static size_t below(size_t limit) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(seed >> 33) % limit;
}

static unsigned char *noise(size_t size) {
    unsigned char *bytes = malloc(size);
    for (size_t i = 0; i < size; i++) bytes[i] = (unsigned char)(1 + below(255));
    return bytes;
}

static sample_t make_sample(weir_tensor_desc_t desc, index_t shape) {
    size_t size = desc.element_size;
    size_t count = shape.n * shape.c * shape.h * shape.w;
    size_t stored = storage_size(desc);
    sample_t sample = {desc, shape, count * size, stored, noise(count * size), calloc(stored, 1), noise(stored)};
    for (size_t flat = 0; flat < count; flat++) {
        index_t i = {flat / shape.w / shape.h / shape.c, flat / shape.w / shape.h % shape.c, flat / shape.w % shape.h,
                     flat % shape.w};
        size_t offset = offset_of(desc.layout, desc.c0, shape, i) * size;
        memcpy(sample.zero_padded + offset, sample.plain + flat * size, size);
        memcpy(sample.noise_padded + offset, sample.plain + flat * size, size);
    }
    return sample;
}

static weir__blocking_t blocking_of(const sample_t *sample) {
    index_t s = sample->shape;
    size_t c0 = sample->desc.c0;
    size_t size = sample->desc.element_size;
    if (sample->desc.layout == WEIR_LAYOUT_NC1HWC0) return (weir__blocking_t){s.n, 1, 1, s.c, s.h * s.w, c0, size};
    if (sample->desc.layout == WEIR_LAYOUT_FRACTAL_Z)
        return (weir__blocking_t){1, s.n, blocks(s.n, 16) * 16, s.c, s.h * s.w, c0, size};
    return (weir__blocking_t){s.n, s.c, blocks(s.c, 16) * 16, s.w, 1, c0, size};
}

/* Without kernels it goes through the public calls. The output starts anywhere in a cache line, between guards. */
static void check_one_way(const sample_t *sample, const weir__kernels_t *kernels, bool streaming, bool packing) {
    enum { GUARD = 128, UNTOUCHED = 0xEE };
    size_t size = packing ? sample->storage_size : sample->plain_size;
    unsigned char *block = memset(malloc(size + 2 * GUARD), UNTOUCHED, size + 2 * GUARD);
    unsigned char *out = block + 1 + below(GUARD - 1);
    const unsigned char *in = packing ? sample->plain : sample->noise_padded;
    weir__blocking_t blocking = blocking_of(sample);
    if (kernels == NULL) ok((packing ? weir_tensor_pack : weir_tensor_unpack)(&sample->desc, out, in));
    if (kernels != NULL) (packing ? weir__pack_blocks : weir__unpack_blocks)(&blocking, kernels, streaming, out, in);
    bool right = memcmp(out, packing ? sample->zero_padded : sample->plain, size) == 0 && out[-1] == UNTOUCHED &&
                 out[size] == UNTOUCHED;
    free(block);
    if (right) return;
    fail_msg("%s with %s: layout %d, shape (%zu, %zu, %zu, %zu), size %u, C0 %u", packing ? "pack" : "unpack",
             kernels != NULL ? kernels->name : "the public call", sample->desc.layout, sample->shape.n, sample->shape.c,
             sample->shape.h, sample->shape.w, sample->desc.element_size, sample->desc.c0);
}

static void check(weir_tensor_desc_t desc, index_t shape) {
    const weir__kernels_t *sets[] = {&weir__portable_kernels, weir__avx2_kernels(), weir__neon_kernels()};
    sample_t sample = make_sample(desc, shape);
    for (int packing = 0; packing < 2; packing++) {
        check_one_way(&sample, NULL, false, packing);
        for (size_t i = 0; i < 2 * COUNT(sets); i++) {
            if (sets[i / 2] != NULL) check_one_way(&sample, sets[i / 2], i % 2, packing);
        }
    }
    free(sample.plain);
    free(sample.zero_padded);
    free(sample.noise_padded);
}

static int64_t extent(size_t large) {
    return (int64_t)(1 + below(below(3) == 0 ? large : 4));
}

CASE(random_shapes_match_the_formulas) {
    print_message("the best kernels here are %s\n", weir__best_kernels()->name);
    seed = first_seed();
    for (unsigned round = 0; round < 900 * scale(); round++) {
        uint32_t size = 1U << below(4);
        uint32_t c0 = 8U << below(3);
        int64_t channels = below(2) == 0 ? (int64_t)(c0 * (1 + below(3))) : (int64_t)(1 + below(70));
        weir_tensor_desc_t desc = DESC(NC1HWC0, size, c0, extent(4), channels, extent(40), extent(70));
        if (round % 3 == 1) desc = DESC(FRACTAL_Z, size, c0, extent(40), channels, extent(7), extent(19));
        if (round % 3 == 2) desc = DESC(FRACTAL_NZ, size, c0, extent(3), 1, extent(70), channels * extent(20));
        index_t shape = {(size_t)desc.shape[0], (size_t)desc.shape[1], (size_t)desc.shape[2], (size_t)desc.shape[3]};
        check(desc, round % 3 == 2 ? (index_t){shape.n, shape.h, 1, shape.w} : shape);
    }
}

CASE(a_tensor_too_large_for_the_cache_matches_too) {
    check(DESC(NC1HWC0, 4, 16, 1, 35, 181, 190), (index_t){1, 35, 181, 190});
}

CASE(low_ranks_gain_ones_and_high_ranks_are_batches) {
    check(DESC(NC1HWC0, 2, 16, 19), (index_t){1, 19, 1, 1});
    check(DESC(NC1HWC0, 2, 16, 19, 5), (index_t){1, 19, 5, 1});
    check(DESC(FRACTAL_Z, 4, 8, 19, 5, 3), (index_t){1, 19, 5, 3});
    check(DESC(FRACTAL_NZ, 1, 32, 2, 1, 3, 1, 2, 2, 18, 40), (index_t){24, 18, 1, 40});
}

CASE(plain_and_empty_tensors_need_no_blocks) {
    char copy[6] = "";
    weir_tensor_desc_t scalar = {sizeof scalar, .element_size = 8, .layout = WEIR_LAYOUT_ND};
    assert_int_equal(storage_size(scalar), 8);
    ok(weir_tensor_pack(&DESC(NCHW, 1, 0, 1, 2, 3, 1), copy, "plain"));
    assert_string_equal(copy, "plain");
    assert_int_equal(storage_size(DESC(FRACTAL_Z, 2, 0, INT64_MAX, INT64_MAX, 0, 1)), 0);
    assert_int_equal(storage_size(DESC(FRACTAL_NZ, 2, 0, 0, 5)), 0);
    ok(weir_tensor_pack(&DESC(NC1HWC0, 2, 0, 3, 0, 2, 2), NULL, NULL));
    ok(weir_tensor_unpack(&DESC(ND, 2, 0, 0), NULL, NULL));
}

static void expect_refusal(weir_status_t status, weir_tensor_desc_t desc, const char *message) {
    size_t size = 7;
    expect(status, weir_tensor_storage_size(&desc, &size));
    expect_message(message);
    assert_int_equal(size, 7);
    expect(status, weir_tensor_pack(&desc, &size, ""));
    expect(status, weir_tensor_unpack(&desc, &size, ""));
}

CASE(a_bad_description_says_what_is_wrong) {
    const weir_status_t invalid = WEIR_ERROR_INVALID_ARGUMENT;
    weir_tensor_desc_t odd = DESC(ND, 4, 0, 1);
    expect_refusal(invalid, DESC(FRACTAL_NZ, 2, 0, 5), "the rank is 1; FRACTAL_NZ needs 2 or more");
    expect_refusal(invalid, DESC(NC1HWC0, 2, 0, 1, 1, 1, 1, 1), "the rank is 5; NC1HWC0 needs 1 to 4");
    expect_refusal(invalid, DESC(ND, 2, 0, 0, -3), "shape[1] is negative: -3");
    expect_refusal(invalid, DESC(ND, 2, 0, INT64_C(1) << 32, INT64_C(1) << 32), "overflows");
    expect_refusal(invalid, DESC(FRACTAL_Z, 2, 0, 1, 1, INT64_C(1) << 58, 1), "once it is padded");
    expect_refusal(invalid, DESC(NC1HWC0, 1, 0, 4), "c0 is missing");
    expect_refusal(invalid, DESC(NC1HWC0, 2, 4, 4), "c0 is 4");
    expect_refusal(invalid, DESC(ND, 3, 0, 4), "element_size is 3");
    expect_refusal(WEIR_ERROR_UNSUPPORTED, DESC(CUSTOM, 2, 0, 4), "layout 65536");
    odd.rank = 9;
    expect_refusal(invalid, odd, "the rank is 9");
    odd.layout = (weir_layout_t)-1;
    expect_refusal(invalid, odd, "the layout is -1");
    odd.struct_size = 0;
    expect_refusal(invalid, odd, "struct_size");
}

CASE(bad_buffers_are_refused) {
    char buffer[40] = "";
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_tensor_pack(NULL, buffer, buffer));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_tensor_pack(&DESC(NC1HWC0, 2, 0, 4), buffer, NULL));
    expect_message("`plain` is NULL");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_tensor_pack(&DESC(NC1HWC0, 2, 0, 4), buffer, buffer + 31));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_tensor_unpack(&DESC(NC1HWC0, 2, 0, 4), buffer, buffer + 7));
    expect_message("overlap");
    ok(weir_tensor_pack(&DESC(NC1HWC0, 2, 0, 4), buffer, memset(buffer + 32, 1, 8)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_worked_examples_hold),
        TEST(random_shapes_match_the_formulas),
        TEST(a_tensor_too_large_for_the_cache_matches_too),
        TEST(low_ranks_gain_ones_and_high_ranks_are_batches),
        TEST(plain_and_empty_tensors_need_no_blocks),
        TEST(a_bad_description_says_what_is_wrong),
        TEST(bad_buffers_are_refused),
    };
    return cmocka_run_group_tests_name("layouts", tests, NULL, NULL);
}
