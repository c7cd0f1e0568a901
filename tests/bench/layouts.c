/* Packing and unpacking 50 MB on one thread, against memcpy and against oneDNN, which also checks the bytes. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/tensor.h>

#include "bench.h"

static void (*reorder)(const int64_t shape[4], size_t element_size, bool packing, void *plain, void *storage);
static weir_tensor_desc_t desc;
static size_t size; /* no shape here needs padding */
static bool packing;
static unsigned char *input;
static unsigned char *output;

static void convert(size_t count) {
    for (size_t i = 0; i < count; i++) must((packing ? weir_tensor_pack : weir_tensor_unpack)(&desc, output, input));
}

static void copy(size_t count) {
    for (size_t i = 0; i < count; i++) {
        memcpy(output, input, size);
        __asm__ volatile("" ::: "memory");
    }
}

static void convert_by_onednn(size_t count) {
    for (size_t i = 0; i < count; i++) {
        reorder(desc.shape, desc.element_size, packing, packing ? input : output, packing ? output : input);
    }
}

/* Every element is an ordinary number, since oneDNN may not keep the bits of others. */
static unsigned char *make_numbers(void) {
    unsigned char *bytes = aligned_alloc(64, size);
    if (bytes == NULL) give_up("a tensor", "out of memory");
    uint64_t state = 1;
    for (size_t i = 0; i < size; i++) {
        state = state * 6364136223846793005U + 1;
        bytes[i] = (unsigned char)(i % 2 == 0 ? state >> 56 : (state >> 59) + 0x20);
    }
    return bytes;
}

static void compare_with_onednn(const char *name) {
    unsigned char *ours = make_numbers();
    convert(1);
    memcpy(ours, output, size);
    memset(output, 0, size);
    convert_by_onednn(1);
    if (memcmp(ours, output, size) != 0) give_up(name, "the bytes differ from oneDNN's");
    free(ours);
    compare(name, convert, "oneDNN reorder", convert_by_onednn, 1);
}

static void compare_one(const char *layout) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s %s, %u-byte elements", packing ? "pack" : "unpack", layout,
                   desc.element_size);
    if (!is_chosen(name)) return;
    must(weir_tensor_storage_size(&desc, &size));
    input = make_numbers();
    output = make_numbers();
    compare(name, convert, "memcpy", copy, 2);
    if (desc.layout == WEIR_LAYOUT_NC1HWC0 && reorder != NULL) compare_with_onednn(name);
    free(input);
    free(output);
}

void compare_layouts(void) {
    static const struct {
        const char *name;
        weir_layout_t layout;
        int64_t shape[4]; /* for 4-byte elements; the first doubles for 2 */
    } cases[] = {
        {"NC1HWC0", WEIR_LAYOUT_NC1HWC0, {16, 256, 56, 56}},
        {"FRACTAL_NZ", WEIR_LAYOUT_FRACTAL_NZ, {1, 1, 3072, 4096}},
        {"FRACTAL_Z", WEIR_LAYOUT_FRACTAL_Z, {1376, 1024, 3, 3}},
    };
    if (!bench.simulated) return;
    void *module = dlopen(ONEDNN_MODULE, RTLD_NOW | RTLD_GLOBAL);
    if (module != NULL) *(void **)&reorder = dlsym(module, "onednn_reorder");
    if (reorder == NULL) printf("The rows against oneDNN are left out: it was not found when this was built.\n");
    for (size_t i = 0; i < 4 * (sizeof cases / sizeof *cases); i++) {
        desc = (weir_tensor_desc_t){sizeof desc, .rank = 4, .element_size = i % 4 < 2 ? 2 : 4,
                                    .layout = cases[i / 4].layout};
        memcpy(desc.shape, cases[i / 4].shape, sizeof cases[i / 4].shape);
        desc.shape[0] = desc.shape[0] * 4 / desc.element_size;
        packing = i % 2 == 0;
        compare_one(cases[i / 4].name);
    }
}
