/* Compiles an OpenCL kernel and launches it through weir_stream_submit. Three streams overlap the work: while one chunk
 * is computed, the next is uploaded and the last is downloaded. */
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#include "check.h"

enum { CHUNKS = 8, CHUNK = 1 << 16 };

static const char *source = "kernel void square(global uint *values) {"
                            "    values[get_global_id(0)] *= values[get_global_id(0)];"
                            "}";

typedef struct {
    cl_kernel kernel;
    cl_uint *values;
} launch_t;

static void check_opencl(cl_int code, const char *what) {
    if (code == CL_SUCCESS) return;
    (void)fprintf(stderr, "cannot %s: OpenCL error %d\n", what, code);
    exit(EXIT_FAILURE);
}

/* Weir's context is found through any of its streams. */
static cl_kernel compile(weir_stream_t stream) {
    void *queue = NULL;
    cl_context context = NULL;
    cl_int code = CL_SUCCESS;
    check(weir_stream_native(stream, &queue));
    check_opencl(clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL),
                 "find the context");
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &code);
    check_opencl(code == CL_SUCCESS ? clBuildProgram(program, 0, NULL, NULL, NULL, NULL) : code, "build the program");
    cl_kernel kernel = clCreateKernel(program, "square", &code);
    check_opencl(code, "make the kernel");
    (void)clReleaseProgram(program);
    return kernel;
}

/* Weir maps the code that this returns. */
static int launch_square(void *queue, void *arg) {
    const launch_t *launch = arg;
    const size_t size = CHUNK;
    cl_int code = clSetKernelArgSVMPointer(launch->kernel, 0, launch->values);
    return code != CL_SUCCESS ? code
                              : clEnqueueNDRangeKernel(queue, launch->kernel, 1, NULL, &size, NULL, 0, NULL, NULL);
}

int main(void) {
    const size_t bytes = CHUNK * sizeof(cl_uint);
    weir_runtime_t runtime;
    weir_device_t device;
    cl_uint *host = NULL;
    cl_uint *values = NULL;
    check(weir_runtime_open(&(weir_config_t){.struct_size = sizeof(weir_config_t), .backend = "opencl"}, &runtime));
    check(weir_device_get(runtime, 0, &device));
    check(weir_memory_alloc(device, WEIR_MEMORY_PINNED_HOST, CHUNKS * bytes, (void **)&host));
    check(weir_memory_alloc(device, WEIR_MEMORY_DEVICE, CHUNKS * bytes, (void **)&values));
    for (cl_uint i = 0; i < CHUNKS * CHUNK; i++) host[i] = i;

    weir_stream_t upload = acquire_named(device, "upload");
    weir_stream_t compute = acquire_named(device, "compute");
    weir_stream_t download = acquire_named(device, "download");
    cl_kernel kernel = compile(compute);
    for (size_t first = 0; first < (size_t)CHUNKS * CHUNK; first += CHUNK) {
        weir_access_t access = {values + first, bytes, WEIR_ACCESS_READ | WEIR_ACCESS_WRITE};
        weir_work_t work = {.struct_size = sizeof work, .name = "square", .accesses = &access, .access_count = 1};
        check(weir_stream_copy(upload, values + first, host + first, bytes, WEIR_COPY_TO_DEVICE));
        check(weir_stream_wait_stream(compute, upload));
        check(weir_stream_submit(compute, launch_square, &(launch_t){kernel, values + first}, &work));
        check(weir_stream_wait_stream(download, compute));
        check(weir_stream_copy(download, host + first, values + first, bytes, WEIR_COPY_TO_HOST));
    }
    check(weir_stream_synchronize(download, WEIR_MS(60000)));

    int right = 0;
    for (cl_uint i = 0; i < CHUNKS * CHUNK; i++) right += host[i] == i * i;
    printf("%d of %d squares are right\n", right, CHUNKS * CHUNK);
    (void)clReleaseKernel(kernel);
    check(weir_runtime_close(runtime, WEIR_FOREVER));
    return right == CHUNKS * CHUNK ? EXIT_SUCCESS : EXIT_FAILURE;
}
