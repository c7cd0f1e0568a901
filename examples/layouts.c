/* A tensor in a private layout: a raw copy brings it back scrambled, and a download brings it back right. */
#include <weir/tensor.h>

#include "check.h"

enum { CHANNELS = 3, WIDTH = 2 };

static void print(const char *label, float values[CHANNELS][WIDTH]) {
    printf("%-10s", label);
    for (int i = 0; i < CHANNELS * WIDTH; i++) printf(" %g", (double)values[i / WIDTH][i % WIDTH]);
    printf("\n");
}

int main(void) {
    weir_runtime_t runtime;
    weir_device_t device = open_first_device(NULL, &runtime);
    weir_stream_t stream = acquire_named(device, "copies");

    float original[CHANNELS][WIDTH] = {{0, 1}, {10, 11}, {20, 21}};
    weir_tensor_desc_t desc = {
        .struct_size = sizeof desc,
        .shape = {1, CHANNELS, 1, WIDTH},
        .rank = 4,
        .element_size = sizeof(float),
        .layout = WEIR_LAYOUT_NC1HWC0,
    };
    size_t size = 0;
    void *tensor = NULL;
    check(weir_tensor_storage_size(&desc, &size));
    check(weir_memory_alloc(device, WEIR_MEMORY_DEVICE, size, &tensor));
    check(weir_tensor_upload(stream, &desc, tensor, original));

    float raw[CHANNELS][WIDTH];
    float downloaded[CHANNELS][WIDTH];
    check(weir_stream_copy(stream, raw, tensor, sizeof raw, WEIR_COPY_TO_HOST)); /* the bug: it succeeds */
    check(weir_tensor_download(stream, &desc, downloaded, tensor));
    check(weir_stream_synchronize(stream, WEIR_MS(5000)));

    printf("%zu bytes of values take %zu on the device\n", sizeof original, size);
    print("original:", original);
    print("raw copy:", raw);
    print("download:", downloaded);
    check(weir_runtime_close(runtime, WEIR_FOREVER));
    return 0;
}
