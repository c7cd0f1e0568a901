/* The examples' error handling: say what went wrong, and stop. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <weir/weir.h>

static inline void check(weir_status_t status) {
    if (status == WEIR_OK) return;
    (void)fprintf(stderr, "%s: %s\n", weir_status_name(status), weir_last_error());
    exit(EXIT_FAILURE);
}

/* Opens real hardware if there is any, and else the simulator. */
static inline weir_device_t open_first_device(weir_log_fn log, weir_runtime_t *out_runtime) {
    weir_config_t config = {.struct_size = sizeof config, .backend = "auto,sim", .log = log};
    weir_device_t device;
    check(weir_runtime_open(&config, out_runtime));
    check(weir_device_get(*out_runtime, 0, &device));
    return device;
}

static inline weir_stream_t acquire_named(weir_device_t device, const char *name) {
    weir_acquire_options_t options = {.struct_size = sizeof options, .name = name};
    weir_stream_t stream;
    check(weir_stream_acquire(device, &options, WEIR_MS(1000), &stream));
    return stream;
}

static inline weir_stream_info_t describe(weir_stream_t stream) {
    weir_stream_info_t info = {.struct_size = sizeof info};
    check(weir_stream_info(stream, &info));
    return info;
}

#endif
