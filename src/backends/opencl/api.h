/* The part of OpenCL 2.0 that Weir uses, in its own words. Every object is `void *`. */
#ifndef WEIR_BACKENDS_OPENCL_API_H
#define WEIR_BACKENDS_OPENCL_API_H

#include "backends/vendor.h"

enum {
    WEIR__CL_COMPLETE = 0, /* a command's status: more is pending, and less is a failure */
    WEIR__CL_TYPE_CPU = 1 << 1,
    WEIR__CL_TYPE_GPU = 1 << 2,
    WEIR__CL_TYPE_ACCELERATOR = 1 << 3,
    WEIR__CL_PLATFORM_VERSION = 0x0901,
    WEIR__CL_PLATFORM_NAME = 0x0902,
    WEIR__CL_DEVICE_NAME = 0x102B,
    WEIR__CL_DEVICE_SVM = 0x1053,
    WEIR__CL_SVM_COARSE = 1 << 0,
    WEIR__CL_SVM_FINE = 1 << 1,
    WEIR__CL_CONTEXT_PLATFORM = 0x1084,
    WEIR__CL_QUEUE_CONTEXT = 0x1090,
    WEIR__CL_QUEUE_DEVICE = 0x1091,
    WEIR__CL_QUEUE_PROPERTIES = 0x1093,
    WEIR__CL_QUEUE_OUT_OF_ORDER = 1 << 0,
    WEIR__CL_QUEUE_PROFILING = 1 << 1,
    WEIR__CL_MEMORY_READ_WRITE = 1 << 0,
    WEIR__CL_MEMORY_FINE = 1 << 10,
    WEIR__CL_EVENT_STATUS = 0x11D3,
    WEIR__CL_PROFILING_END = 0x1283
};

#define WEIR__CL_TYPE_ALL UINT64_C(0xFFFFFFFF)

typedef void (*weir__cl_error_fn)(const char *text, const void *detail, size_t size, void *arg);

/* The tails of parameter lists: an info call's answer, and a command's wait list and event. */
#define WEIR__CL_ANSWER uint32_t key, size_t room, void *value, size_t *size
#define WEIR__CL_ORDER uint32_t wait_count, void *const *waits, void **event

/* clang-format off */
#define WEIR__CL_FUNCTIONS(X) \
    X(REQUIRED, int, clGetPlatformIDs, (uint32_t room, void **platforms, uint32_t *count)) \
    X(REQUIRED, int, clGetPlatformInfo, (void *platform, WEIR__CL_ANSWER)) \
    X(REQUIRED, int, clGetDeviceIDs, (void *platform, uint64_t type, uint32_t room, void **devices, uint32_t *count)) \
    X(REQUIRED, int, clGetDeviceInfo, (void *device, WEIR__CL_ANSWER)) \
    X(REQUIRED, void *, clCreateContext, (const intptr_t *properties, uint32_t count, void *const *devices, \
                                          weir__cl_error_fn on_error, void *arg, int *code)) \
    X(REQUIRED, int, clReleaseContext, (void *context)) \
    X(REQUIRED, void *, clCreateCommandQueueWithProperties, (void *context, void *device, const uint64_t *properties, \
                                                             int *code)) \
    X(REQUIRED, int, clReleaseCommandQueue, (void *queue)) \
    X(REQUIRED, int, clGetCommandQueueInfo, (void *queue, WEIR__CL_ANSWER)) \
    X(REQUIRED, int, clFlush, (void *queue)) \
    X(REQUIRED, int, clFinish, (void *queue)) \
    X(REQUIRED, int, clEnqueueMarkerWithWaitList, (void *queue, WEIR__CL_ORDER)) \
    X(REQUIRED, int, clEnqueueBarrierWithWaitList, (void *queue, WEIR__CL_ORDER)) \
    X(REQUIRED, void *, clCreateUserEvent, (void *context, int *code)) \
    X(REQUIRED, int, clSetUserEventStatus, (void *event, int status)) \
    X(REQUIRED, int, clRetainEvent, (void *event)) \
    X(REQUIRED, int, clReleaseEvent, (void *event)) \
    X(REQUIRED, int, clWaitForEvents, (uint32_t count, void *const *events)) \
    X(REQUIRED, int, clGetEventInfo, (void *event, WEIR__CL_ANSWER)) \
    X(REQUIRED, int, clGetEventProfilingInfo, (void *event, WEIR__CL_ANSWER)) \
    X(REQUIRED, void *, clSVMAlloc, (void *context, uint64_t flags, size_t size, uint32_t alignment)) \
    X(REQUIRED, void, clSVMFree, (void *context, void *pointer)) \
    X(REQUIRED, int, clEnqueueSVMMemcpy, (void *queue, uint32_t blocking, void *dst, const void *src, size_t size, \
                                          WEIR__CL_ORDER)) \
    X(REQUIRED, int, clEnqueueSVMMemFill, (void *queue, void *dst, const void *pattern, size_t pattern_size, \
                                           size_t size, WEIR__CL_ORDER))
/* clang-format on */

typedef struct {
    WEIR__CL_FUNCTIONS(WEIR__FUNCTION_FIELD)
} weir__cl_api_t;

#endif
