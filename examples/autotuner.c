/* An autotuner that survives candidates which fault, and rebuilds its streams on every switch of compile backend.
 * Host functions stand in for the compiled kernels. */
#include "check.h"

typedef struct {
    const char *name;
    const char *stream_options; /* those of other backends than the one in use are ignored */
} compiler_t;

typedef struct {
    int tile;
    int cost; /* set by running it */
} candidate_t;

static int run_candidate(void *arg) {
    candidate_t *candidate = arg;
    if (candidate->tile > 128) return 507015; /* it overruns the device's buffer */
    candidate->cost = 4096 / candidate->tile + candidate->tile;
    return 0;
}

static void print_log(weir_log_level_t level, const char *message, void *arg) {
    (void)arg;
    if (level <= WEIR_LOG_INFO) printf("  log: %s\n", message);
}

/* The one path for a switch, whichever compiler it is from or to. Healthy work drains first, and nothing leaks. */
static void switch_compiler(weir_device_t device, const compiler_t *compiler) {
    char reason[64];
    (void)snprintf(reason, sizeof reason, "compile backend is now %s", compiler->name);
    weir_recover_options_t options = {sizeof options, reason, compiler->stream_options, 0};
    check(weir_device_recover(device, &options, WEIR_MS(10000)));
}

static bool survives(weir_stream_t stream, candidate_t *candidate) {
    weir_status_t status = weir_stream_launch(stream, run_candidate, candidate, NULL);
    if (status == WEIR_OK) status = weir_stream_synchronize(stream, WEIR_MS(5000));
    if (status == WEIR_OK) return true;
    /* FORCE also deals with a candidate that hangs. */
    weir_recover_options_t options = {sizeof options, "a candidate failed", NULL, WEIR_RECOVER_FORCE};
    check(weir_stream_recover(stream, &options, WEIR_MS(1000)));
    return false;
}

int main(void) {
    static const compiler_t compilers[] = {{"mlir", "acl.failure_mode=continue"}, {"triton", "acl.failure_mode=stop"}};
    weir_runtime_t runtime;
    weir_device_t device = open_first_device(print_log, &runtime);
    weir_stream_t stream = acquire_named(device, "tuner");

    for (size_t i = 0; i < sizeof compilers / sizeof *compilers; i++) {
        switch_compiler(device, &compilers[i]);
        candidate_t best = {0};
        int failed = 0;
        for (int tile = 256; tile >= 16; tile /= 2) {
            candidate_t candidate = {.tile = tile};
            if (!survives(stream, &candidate)) {
                failed++;
            } else if (best.tile == 0 || candidate.cost < best.cost) {
                best = candidate;
            }
        }
        printf("%s: best tile %d, %d failed, stream generation %d\n", compilers[i].name, best.tile, failed,
               (int)describe(stream).generation);
    }
    check(weir_runtime_close(runtime, WEIR_FOREVER));
    return 0;
}
