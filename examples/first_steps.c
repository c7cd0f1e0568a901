#include <stdio.h>
#include <weir/weir.h>

int main(void) {
    weir_config_t config = {.struct_size = sizeof config, .backend = "auto,sim"};
    weir_runtime_t runtime;
    weir_device_t device;
    weir_stream_t stream;
    void *buffer;
    char text[6] = "";
    if (weir_runtime_open(&config, &runtime) || weir_device_get(runtime, 0, &device) ||
        weir_stream_acquire(device, NULL, WEIR_FOREVER, &stream) ||
        weir_memory_alloc(device, WEIR_MEMORY_DEVICE, 5, &buffer) ||
        weir_stream_copy(stream, buffer, "hello", 5, WEIR_COPY_TO_DEVICE) ||
        weir_stream_copy(stream, text, buffer, 5, WEIR_COPY_TO_HOST) ||
        weir_stream_synchronize(stream, WEIR_MS(5000)) || weir_runtime_close(runtime, WEIR_FOREVER)) {
        return puts(weir_last_error()), 1;
    }
    printf("%s from the device\n", text);
}
