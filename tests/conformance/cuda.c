/* What only NVIDIA's own calls can show: a real kernel in a graph, and a capture in PyTorch's mode. */
#include <string.h>

#include "suite.h"

enum { CAPTURE_MODE_GLOBAL = 0, LAUNCHES = 3 };

static const char ptx[] = ".version 6.0\n.target sm_50\n.address_size 64\n"
                          ".visible .entry count(.param .u64 counter) {\n"
                          "    .reg .u64 address;\n"
                          "    ld.param.u64 address, [counter];\n"
                          "    red.add.u32 [address], 1;\n"
                          "    ret;\n"
                          "}\n";

static int (*cuModuleLoadData)(void **module, const void *image);
static int (*cuModuleGetFunction)(void **function, void *module, const char *name);
static int (*cuLaunchKernel)(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                             unsigned shared_bytes, void *stream, void **parameters, void **extra);
static int (*cuStreamBeginCapture_v2)(void *stream, int mode);
static int (*cuStreamEndCapture)(void *stream, void **graph);
static int (*cuGraphDestroy)(void *graph);

#define LOAD(function) assert_non_null(*(void **)&(function) = driver_function(#function))

static void *kernel;

static int launch_count(void *native, void *counter) {
    return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, native, (void *[]){&counter}, NULL);
}

static uint32_t read_counter(weir_stream_t stream, const void *counter) {
    static uint32_t value;
    ok(weir_stream_copy(stream, &value, counter, sizeof value, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(stream, LONG));
    return value;
}

/* The kernel runs once, so that lazy loading is over before any capture. */
static void *load_and_count_once(weir_stream_t stream) {
    void *module = NULL;
    need_that(strcmp(rig.name, "cuda") == 0 && has(WEIR_CAP_CAPTURE), "CUDA with graph capture");
    LOAD(cuModuleLoadData);
    LOAD(cuModuleGetFunction);
    LOAD(cuLaunchKernel);
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(cuModuleLoadData(&module, ptx), 0);
    assert_int_equal(cuModuleGetFunction(&kernel, module, "count"), 0);
    void *counter = allocate(WEIR_MEMORY_DEVICE, sizeof(uint32_t));
    ok(weir_stream_fill(stream, counter, 0, sizeof(uint32_t)));
    ok(weir_stream_submit(stream, launch_count, counter, NULL));
    assert_int_equal(read_counter(stream, counter), 1);
    return counter;
}

CASE(a_kernel_in_a_graph_runs_once_for_each_launch) {
    weir_stream_t stream = acquire("A");
    void *counter = load_and_count_once(stream);
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_submit(stream, launch_count, counter, NULL));
    weir_graph_t graph = end_capture(stream);
    for (int i = 0; i < LAUNCHES; i++) ok(weir_graph_launch(graph, stream, NULL));
    assert_int_equal(read_counter(stream, counter), 1 + LAUNCHES);
}

CASE(a_capture_in_global_mode_survives_weirs_work_on_other_streams) {
    weir_stream_t other = acquire("other");
    weir_stream_t captured;
    void *counter = load_and_count_once(other);
    void *native = native_of(acquire_on(guest_device(), "the framework's"));
    void *graph = NULL;
    LOAD(cuStreamBeginCapture_v2);
    LOAD(cuStreamEndCapture);
    LOAD(cuGraphDestroy);
    assert_int_equal(cuStreamBeginCapture_v2(native, CAPTURE_MODE_GLOBAL), 0);
    ok(weir_stream_import(rig.device, native, &captured));
    ok(weir_stream_submit(captured, launch_count, counter, NULL));
    expect(WEIR_ERROR_CAPTURING, weir_stream_synchronize(captured, LONG));

    ok(weir_memory_free(rig.device, allocate(WEIR_MEMORY_DEVICE, 64)));
    ok(weir_stream_submit(other, launch_count, counter, NULL));
    ok(weir_event_synchronize(record(other), WEIR_FOREVER));
    assert_int_equal(read_counter(acquire("new"), counter), 2);
    ok(weir_device_synchronize(rig.device, LONG));

    assert_int_equal(cuStreamEndCapture(native, &graph), 0);
    assert_int_equal(cuGraphDestroy(graph), 0);
    ok(weir_stream_synchronize(captured, LONG));
}

CASE(an_import_gets_no_probes_unasked_even_where_weir_cannot_capture) {
    need_that(strcmp(rig.name, "cuda") == 0, "CUDA");
    weir_stream_t stream;
    ok(weir_stream_import(rig.device, foreign_stream(), &stream));
    assert_int_equal(info_of(stream).flags & WEIR_STREAM_FLAG_WATCHED, 0);
}

static const struct CMUnitTest tests[] = {
    TEST(a_kernel_in_a_graph_runs_once_for_each_launch),
    TEST(a_capture_in_global_mode_survives_weirs_work_on_other_streams),
    TEST(an_import_gets_no_probes_unasked_even_where_weir_cannot_capture),
};
GROUP(cuda);
