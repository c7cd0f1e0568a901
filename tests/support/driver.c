/* What the driver under test can do, and the steering of those that allow it: the simulator and the fakes. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rig.h"
#include "rig_private.h"

void *driver_function(const char *name) {
    char path[1024];
    const char *option = strstr(rig.options, ".library=");
    const char *usual = strcmp(rig.name, "cuda") == 0  ? "libcuda.so.1"
                        : strcmp(rig.name, "acl") == 0 ? "libascendcl.so"
                                                       : "libOpenCL.so.1";
    const char *file = option != NULL ? strchr(option, '=') + 1 : usual;
    (void)snprintf(path, sizeof path, "%.*s", (int)strcspn(file, ","), file);
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    return library != NULL ? dlsym(library, name) : NULL;
}

/* WEIR_TEST_UNSTEERED hides a fake's controls, to show what the owner of a real card would see. */
const fake_controls_t *find_fake(void) {
    return getenv("WEIR_TEST_UNSTEERED") == NULL ? driver_function("fake_controls") : NULL;
}

bool has(uint64_t capability) {
    return (rig.capabilities & capability) == capability;
}

bool simulator_lacks(const char *feature) {
    return rig.simulated && (strstr(rig.options, feature) != NULL || strstr(rig.options, "without=all") != NULL);
}

static bool version_starts(const char *start) {
    const char *version = "";
    ok(weir_runtime_driver_version(rig.runtime, &version));
    return strncmp(version, start, strlen(start)) == 0;
}

bool shares_addresses(void) {
    return version_starts("XRE 4");
}

bool has_safe_events(void) {
    return !simulator_lacks("safe_events") && !version_starts("XRE 4");
}

void need_that(bool condition, const char *what) {
    if (condition) return;
    rig.lacked = what;
    skip();
}

void need(uint64_t capabilities) {
    if ((capabilities & WEIR_CAP_ASYNC_HOST_FN) != 0) need_that(has(WEIR_CAP_ASYNC_HOST_FN), "queued host functions");
    if ((capabilities & WEIR_CAP_ASYNC_COPY) != 0) need_that(has(WEIR_CAP_ASYNC_COPY), "queued copies");
    if ((capabilities & WEIR_CAP_ABORT) != 0) need_that(has(WEIR_CAP_ABORT), "a driver that can abort work");
    if ((capabilities & WEIR_CAP_CAPTURE) != 0) need_that(has(WEIR_CAP_CAPTURE), "graph capture");
    need_that(has(capabilities), "a capability");
}

void need_simulator(void) {
    need_that(rig.simulated, "the simulator");
}

void need_steering(void) {
    need_that(rig.steerable, "the simulator or a fake driver");
}

/* On the other Ascend chips, and without the device's status, only the stream's synchronize can vouch for an event. */
void need_prompt_events(void) {
    weir_device_info_t info = {.struct_size = sizeof info};
    ok(weir_device_info(rig.device, &info));
    bool halts = strstr(info.name, "310B") != NULL || has(WEIR_CAP_ABORT);
    need_that(strcmp(rig.name, "acl") != 0 || (halts && driver_function("aclrtQueryDeviceStatus") != NULL),
              "a driver whose events show their outcome ahead of later work");
}

void need_kernels(void) {
    if (rig.steerable) return;
    need(WEIR_CAP_ASYNC_HOST_FN);
    need_that(strcmp(rig.name, "acl") != 0 || driver_function("aclrtCreateEventExWithFlag") != NULL,
              "host functions on imported streams");
    (void)guest_device();
}

void need_copy_kernels(void) {
    need(WEIR_CAP_ASYNC_COPY);
    need_that(strcmp(rig.name, "acl") != 0, "queued copies at any alignment");
    (void)guest_device();
}

void need_kernel_faults(void) {
    if (rig.steerable) return;
    need_that(can_fail_real_kernel(), "a way to make a kernel fault");
    need_that(rig.may_disturb, "--kernel-faults");
}

weir_device_t need_second_device(void) {
    weir_device_t device = {0};
    need_that(rig.device_count > 1, "a second device");
    ok(weir_device_get(rig.runtime, 1, &device));
    return device;
}

/* A wrong "no" only skips tests, so this is the one wait that may expire on a slow machine. */
static bool runs_host_functions_apart(void) {
    weir_runtime_t runtime;
    weir_device_t device;
    ok(try_to_open((weir_config_t){0}, &runtime));
    latch_t *latch = new_latch();
    atomic_int runs = 0;
    ok(weir_device_get(runtime, 0, &device));
    weir_stream_t streams[] = {acquire_on(device, "held"), acquire_on(device, "free")};
    ok(weir_stream_launch(streams[0], block_on, latch, NULL));
    await_arrival(latch);
    ok(weir_stream_launch(streams[1], bump, &runs, NULL));
    bool apart = weir_stream_synchronize(streams[1], WEIR_MS(500)) == WEIR_OK;
    open_latch(latch);
    ok(weir_runtime_close(runtime, LONG));
    return apart;
}

/* Likewise, a wrong "yes" only skips tests. */
static bool making_waits(void) {
    weir_runtime_t runtime;
    weir_device_t device;
    weir_stream_t stream;
    void *memory = NULL;
    ok(try_to_open((weir_config_t){.enqueue_timeout = WEIR_MS(1000)}, &runtime));
    latch_t *latch = new_latch();
    ok(weir_device_get(runtime, 0, &device));
    ok(weir_stream_launch(acquire_on(device, "held"), block_on, latch, NULL));
    await_arrival(latch);
    bool waits = weir_stream_acquire(device, NULL, WEIR_MS(1000), &stream) != WEIR_OK ||
                 weir_memory_alloc(device, WEIR_MEMORY_PINNED_HOST, 64, &memory) != WEIR_OK;
    open_latch(latch);
    ok(weir_runtime_close(runtime, LONG));
    return waits;
}

/* The standing streams, two for the pool, the driver's memory pool, and a staging buffer of each small size. */
void make_in_advance(void) {
    static char plain[4096];
    rig.made_in_advance = true;
    weir_stream_t streams[2] = {default_stream()};
    ok(weir_secondary_stream(rig.device, &streams[1]));
    for (size_t i = 0; i < COUNT(streams); i++) ok(weir_event_destroy(record(streams[i])));
    weir_stream_t spares[2] = {{0}};
    for (size_t i = 0; i < COUNT(spares); i++) (void)weir_stream_acquire(rig.device, NULL, 0, &spares[i]);
    for (size_t i = 0; i < COUNT(spares); i++) (void)weir_stream_release(spares[i]);
    void *memory = allocate(WEIR_MEMORY_DEVICE, sizeof plain);
    for (size_t size = 256; size <= sizeof plain; size *= 2)
        ok(weir_stream_copy(streams[1], memory, plain, size, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_synchronize(streams[1], LONG));
    ok(weir_memory_free(rig.device, memory));
}

static bool gates_are_independent;

void probe_gates(void) {
    static bool probed;
    if (!probed) gates_are_independent = rig.steerable || (has(WEIR_CAP_ASYNC_HOST_FN) && runs_host_functions_apart());
    if (!probed && !rig.steerable && strcmp(rig.name, "cuda") == 0) rig.making_waits = making_waits();
    probed = true;
}

void need_independent_gates(void) {
    need_that(gates_are_independent, "a way to hold one stream apart from the others");
}

weir_sim_stats_t stats_of(weir_device_t device) {
    weir_sim_stats_t stats = {.struct_size = sizeof stats};
    weir_device_info_t info = {.struct_size = sizeof info};
    ok(rig.fake != NULL ? weir_device_info(device, &info) : weir_sim_stats(device, &stats));
    if (rig.fake != NULL) rig.fake->stats(info.index, &stats);
    return stats;
}

void limit_streams(uint64_t count) {
    char options[64];
    (void)snprintf(options, sizeof options, "sim.max_streams=%u", (unsigned)count);
    need_steering();
    reopen((weir_config_t){.options = options});
    if (rig.fake != NULL) rig.fake->set(&(fake_settings_t){.max_streams = count});
}

static int give_code(void *code) {
    return (int)(intptr_t)code;
}

static int launch_failing_kernel(void *native, void *code) {
    return rig.fake->launch(native, give_code, code);
}

void fail_kernel_with(weir_stream_t stream, int code) {
    void *carried = (void *)(intptr_t)code; /* NOLINT(performance-no-int-to-ptr) */
    ok(rig.fake != NULL ? weir_stream_submit(stream, launch_failing_kernel, carried, NULL)
                        : weir_sim_fault(stream, WEIR_ERROR_STREAM_FAULT, code));
}

int fail_kernel(weir_stream_t stream) {
    need_kernel_faults();
    if (!rig.steerable) return fail_real_kernel(stream), 0;
    int code = rig.fake != NULL ? rig.fake->kernel_fault : FAULT_CODE;
    fail_kernel_with(stream, code);
    return code;
}

int fail_unseen(weir_stream_t stream) {
    bool stays = strcmp(rig.name, "cuda") != 0 && !version_starts("XRE 5");
    bool possible = rig.steerable || (rig.may_disturb && can_fail_real_kernel());
    return stays && possible ? fail_kernel(stream) : fail_in_order(stream);
}

int fail_in_order(weir_stream_t stream) {
    if (rig.simulated) return fail_kernel(stream);
    need(WEIR_CAP_ASYNC_HOST_FN);
    ok(weir_stream_launch(stream, fail_work, NULL, NULL));
    return FAULT_CODE;
}
