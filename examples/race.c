/* A forgotten wait, which the race checker finds whether or not it goes wrong in this run; and the same work with it.
 */
#include <weir/observe.h>

#include "check.h"

enum { SIZE = 4096 };

static int launch_kernel(void *native, void *arg) {
    (void)native; /* a real kernel would go on this stream */
    (void)arg;
    return 0;
}

static void run(weir_device_t device, weir_stream_t upload, weir_stream_t compute, void *input, bool with_the_wait) {
    static const char batch[SIZE];
    weir_access_t reads = {input, SIZE, WEIR_ACCESS_READ};
    weir_work_t work = {.struct_size = sizeof work, .name = "embedding", .accesses = &reads, .access_count = 1};
    check(weir_stream_copy(upload, input, batch, SIZE, WEIR_COPY_TO_DEVICE));
    if (with_the_wait) check(weir_stream_wait_stream(compute, upload));
    check(weir_stream_submit(compute, launch_kernel, NULL, &work));
    check(weir_device_synchronize(device, WEIR_MS(5000)));
}

int main(void) {
    weir_config_t config = {.struct_size = sizeof config, .backend = "auto,sim", .options = "check=races"};
    weir_runtime_t runtime;
    weir_device_t device;
    void *input = NULL;
    check(weir_runtime_open(&config, &runtime));
    check(weir_device_get(runtime, 0, &device));
    check(weir_memory_alloc(device, WEIR_MEMORY_DEVICE, SIZE, &input));
    weir_stream_t upload = acquire_named(device, "upload");
    weir_stream_t compute = acquire_named(device, "compute");

    uint64_t races[2] = {0};
    for (int with_the_wait = 0; with_the_wait < 2; with_the_wait++) {
        run(device, upload, compute, input, with_the_wait);
        check(weir_race_count(runtime, &races[with_the_wait]));
    }
    printf("races without the wait: %d, with it: %d\n", (int)races[0], (int)(races[1] - races[0]));
    check(weir_runtime_close(runtime, WEIR_FOREVER));
    return 0;
}
