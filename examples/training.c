/* A training loop that can be looked into while it runs:
 *
 *     training DIR [STEPS] &
 *     weir profile DIR --steps 3
 *     weir status DIR
 *
 * With a file named "hang" in DIR, its collective never ends, and the watchdog says so. */
#include <unistd.h>
#include <weir/monitor.h>

#include "check.h"

static char hang_file[4096];

static int compute(void *arg) {
    (void)arg;
    return usleep(3000);
}

static int reduce(void *arg) {
    (void)arg;
    do {
        (void)usleep(2000);
    } while (access(hang_file, F_OK) == 0);
    return 0;
}

static void print_log(weir_log_level_t level, const char *message, void *arg) {
    (void)arg;
    if (level <= WEIR_LOG_INFO) (void)fprintf(stderr, "%s\n", message);
}

static void launch(weir_stream_t stream, weir_host_fn fn, const char *name) {
    check(weir_stream_launch(stream, fn, NULL, &(weir_work_t){.struct_size = sizeof(weir_work_t), .name = name}));
}

int main(int argc, char **argv) {
    if (argc < 2) return (void)fputs("usage: training DIR [STEPS]\n", stderr), 2;
    long steps = argc > 2 ? strtol(argv[2], NULL, 10) : 10000;
    (void)snprintf(hang_file, sizeof hang_file, "%s/hang", argv[1]);

    weir_runtime_t runtime;
    weir_device_t device = open_first_device(print_log, &runtime);
    weir_stream_t computing = acquire_named(device, "compute");
    weir_stream_t network = acquire_named(device, "network");
    weir_monitor_options_t options = {
        .struct_size = sizeof options, .directory = argv[1], .stall_timeout = WEIR_MS(1000)};
    weir_monitor_t monitor;
    check(weir_monitor_start(runtime, &options, &monitor));

    for (long step = 0; step < steps; step++) {
        check(weir_monitor_step(monitor));
        launch(computing, compute, "forward and backward");
        check(weir_stream_wait_stream(network, computing));
        launch(network, reduce, "allreduce");
        check(weir_stream_wait_stream(computing, network));
        launch(computing, compute, "update");
        check(weir_stream_synchronize(computing, WEIR_FOREVER));
    }
    check(weir_monitor_stop(monitor));
    check(weir_runtime_close(runtime, WEIR_FOREVER));
    return 0;
}
