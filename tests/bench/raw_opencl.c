/* OpenCL without Weir, in the context that Weir made. The library is the one that Weir loaded. */
#include <dlfcn.h>

#include "backends/opencl/api.h"
#include "bench.h"

enum { QUEUE_DEVICE = 0x1091, EXECUTION_CAPABILITIES = 0x1029, RUNS_NATIVE_KERNELS = 1 << 1 };

/* clang-format off */
#define KERNEL_FUNCTIONS(X) \
    X(REQUIRED, void *, clCreateProgramWithSource, (void *, uint32_t, const char **, const size_t *, int *)) \
    X(REQUIRED, int, clBuildProgram, (void *, uint32_t, void *const *, const char *, void (*)(void *, void *), void *)) \
    X(REQUIRED, void *, clCreateKernel, (void *, const char *, int *)) \
    X(REQUIRED, int, clEnqueueNDRangeKernel, (void *, void *, uint32_t, const size_t *, const size_t *, const size_t *, \
                                              WEIR__CL_ORDER)) \
    X(REQUIRED, int, clEnqueueNativeKernel, (void *, void (*)(void *), void *, size_t, uint32_t, void *const *, \
                                             const void **, WEIR__CL_ORDER))
/* clang-format on */

static struct functions {
    WEIR__CL_FUNCTIONS(WEIR__FUNCTION_FIELD)
    KERNEL_FUNCTIONS(WEIR__FUNCTION_FIELD)
} cl;

static void *context;
static void *device;
static void *kernel;

/* As Weir makes them on this driver. As a yardstick for the simulator it goes without profiling, which is faster. */
static void *stream_create(void) {
    const uint64_t properties[] = {WEIR__CL_QUEUE_PROPERTIES, bench.simulated ? 0 : WEIR__CL_QUEUE_PROFILING, 0};
    int code = 0;
    void *queue = cl.clCreateCommandQueueWithProperties(context, device, properties, &code);
    must_succeed("clCreateCommandQueueWithProperties", code);
    return queue;
}

static void stream_destroy(void *queue) {
    RAW(cl, clReleaseCommandQueue, queue);
}

static void synchronize(void *queue) {
    RAW(cl, clFinish, queue);
}

static void *event_create(void) {
    return NULL;
}

static void event_destroy(void *event) {
    if (event != NULL) RAW(cl, clReleaseEvent, event);
}

/* OpenCL needs the flush before another queue may wait for the marker. */
static void record(void **event, void *queue) {
    event_destroy(*event);
    RAW(cl, clEnqueueMarkerWithWaitList, queue, 0, NULL, event);
    RAW(cl, clFlush, queue);
}

static void wait_for(void *queue, void *event) {
    RAW(cl, clEnqueueBarrierWithWaitList, queue, 1, &event, NULL);
}

static void event_synchronize(void *event) {
    RAW(cl, clWaitForEvents, 1, &event);
}

static void query(void *event) {
    int status = 0;
    RAW(cl, clGetEventInfo, event, WEIR__CL_EVENT_STATUS, sizeof status, &status, NULL);
}

static void launch_native_kernel(void *queue, void (*fn)(void *arg)) {
    RAW(cl, clEnqueueNativeKernel, queue, fn, NULL, 0, 0, NULL, NULL, 0, NULL, NULL);
}

static int launch_kernel(void *queue, void *arg) {
    (void)arg;
    const size_t size = 1;
    return cl.clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &size, 0, NULL, NULL);
}

static void compile_kernel(void) {
    const char *source = "kernel void nothing(void) {}";
    int code = 0;
    void *program = cl.clCreateProgramWithSource(context, 1, &source, NULL, &code);
    RAW(cl, clBuildProgram, program, 0, NULL, NULL, NULL, NULL);
    kernel = cl.clCreateKernel(program, "nothing", &code);
    must_succeed("clCreateKernel", code);
}

const raw_t *raw_opencl(weir_stream_t of_that_device) {
    static raw_t loaded = {stream_create, stream_destroy,    synchronize, event_create, event_destroy, record,
                           wait_for,      event_synchronize, query,       NULL,         launch_kernel, NULL,
                           NULL};
    void *library = loaded_library("opencl", (const char *const[]){"libOpenCL.so.1", "libOpenCL.so", NULL});
    struct functions *api = &cl;
    WEIR__CL_FUNCTIONS(LOOK_UP)
    KERNEL_FUNCTIONS(LOOK_UP)

    void *queue = NULL;
    uint64_t kinds = 0;
    must(weir_stream_native(of_that_device, &queue));
    RAW(cl, clGetCommandQueueInfo, queue, WEIR__CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    RAW(cl, clGetCommandQueueInfo, queue, QUEUE_DEVICE, sizeof device, &device, NULL);
    RAW(cl, clGetDeviceInfo, device, EXECUTION_CAPABILITIES, sizeof kinds, &kinds, NULL);
    if ((kinds & RUNS_NATIVE_KERNELS) != 0) loaded.launch_host_function = launch_native_kernel;
    if (!bench.simulated) compile_kernel();
    return &loaded;
}
