/* The current stream: operators use whichever stream is current, and guards switch it for a scope. */
#include "check.h"

/* An operator knows nothing of its caller's streams. */
static void run_operator(weir_device_t device, const char *name, void *tensor) {
    weir_stream_t stream;
    check(weir_current_stream(device, &stream));
    check(weir_stream_fill(stream, tensor, 1, 64));
    printf("%s on %s\n", name, describe(stream).name);
}

int main(void) {
    weir_runtime_t runtime;
    weir_device_t device = open_first_device(NULL, &runtime);
    weir_stream_t side = acquire_named(device, "side");
    weir_stream_t main_stream;
    void *tensor = NULL;
    check(weir_current_stream(device, &main_stream));
    check(weir_memory_alloc(device, WEIR_MEMORY_DEVICE, 64, &tensor));

    run_operator(device, "embed", tensor);

    /* A switch adds no ordering, so say what must come first. */
    check(weir_stream_wait_stream(side, main_stream));
    weir_guard_t guard;
    check(weir_guard_enter(&guard, side));
    check(weir_stream_release(side)); /* being current keeps it ours until the guard exits */
    run_operator(device, "attend", tensor);
    check(weir_stream_wait_stream(main_stream, side));
    check(weir_guard_exit(&guard));

    run_operator(device, "project", tensor);
    check(weir_runtime_close(runtime, WEIR_FOREVER));
    return 0;
}
