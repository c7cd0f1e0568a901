/* The module that guest_host.c loads. */
#include <unistd.h>
#include <weir/observe.h>

const char *leave_work_pending(const char *backend, const char *options);

static void ignore(weir_status_t status, void *arg) {
    (void)status;
    (void)arg;
}

/* The work is libc's `pause`, which outlives this module and never returns on a thread that takes no signals. */
const char *leave_work_pending(const char *backend, const char *options) {
    weir_config_t config = {sizeof config, backend, options, .log = NULL};
    weir_host_fn for_ever = (weir_host_fn)(void (*)(void))pause;
    weir_runtime_t runtime;
    weir_device_t device;
    weir_stream_t stream;
    weir_notifier_t notifier;
    weir_trace_t trace;
    weir_guard_t guard;
    bool failed = weir_runtime_open(&config, &runtime) || weir_device_get(runtime, 0, &device) ||
                  weir_trace_open(runtime, "/dev/null", &trace) || weir_trace_enable(trace, true) ||
                  weir_stream_acquire(device, NULL, 0, &stream) || weir_guard_enter(&guard, stream) ||
                  weir_stream_launch(stream, for_ever, NULL, NULL) || weir_notifier_create(runtime, &notifier) ||
                  weir_stream_notify(stream, notifier, ignore, NULL) || weir_stream_release(stream);
    return failed ? weir_last_error() : NULL;
}
