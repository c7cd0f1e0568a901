/* ACL, XRE 5 and CUDA in one library whose calls do nothing, so that what is left to measure is Weir. Its work is
 * always done. The functions that are only to succeed take no parameters here, which every ABI that Weir runs on
 * allows. */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/acl/api.h"
#include "backends/cuda/api.h"

#define DEFINE(result, name, ...)                                                                                      \
    WEIR_API result name(__VA_ARGS__);                                                                                 \
    result name(__VA_ARGS__)

#define SUCCEEDS(name)                                                                                                 \
    DEFINE(int, name, void) {                                                                                          \
        return 0;                                                                                                      \
    }

#define GIVES(name, type, value)                                                                                       \
    DEFINE(int, name, __typeof__(type) *out) {                                                                         \
        return *out = (value), 0;                                                                                      \
    }

/* The answer is the second parameter. */
#define ANSWERS(name, type, value)                                                                                     \
    DEFINE(int, name, void *object, __typeof__(type) *out) {                                                           \
        return (void)object, *out = (value), 0;                                                                        \
    }

#define ALLOCATES(name)                                                                                                \
    DEFINE(int, name, void **out, size_t size) {                                                                       \
        return posix_memalign(out, 64, size);                                                                          \
    }

#define FREES(name)                                                                                                    \
    DEFINE(int, name, void *pointer) {                                                                                 \
        return free(pointer), 0;                                                                                       \
    }

#define CALLS_BACK(name)                                                                                               \
    DEFINE(int, name, void *stream, void (*fn)(void *arg), void *arg) {                                                \
        return (void)stream, fn(arg), 0;                                                                               \
    }

WEIR_API const char null_driver = 1; /* tells the benchmark */

static char context;

static void *new_handle(void) {
    static _Atomic uintptr_t last = 0x100;
    return (void *)++last; /* NOLINT(performance-no-int-to-ptr): nobody follows it */
}

/* clang-format off */
SUCCEEDS(aclInit) SUCCEEDS(aclrtSetDevice) SUCCEEDS(aclrtSetCurrentContext) SUCCEEDS(aclrtSetStreamFailureMode)
SUCCEEDS(aclrtDestroyStream) SUCCEEDS(aclrtDestroyStreamForce) SUCCEEDS(aclrtSynchronizeStream)
SUCCEEDS(aclrtSynchronizeStreamWithTimeout) SUCCEEDS(aclrtQueryDeviceStatus) GIVES(aclrtCreateEventWithFlag, void *, new_handle())
SUCCEEDS(aclrtStreamWaitEvent) SUCCEEDS(aclrtStreamAbort) SUCCEEDS(aclrtDestroyEvent) SUCCEEDS(aclrtRecordEvent)
SUCCEEDS(aclrtSynchronizeEvent) SUCCEEDS(aclrtEventElapsedTime) SUCCEEDS(aclrtGetMemInfo) SUCCEEDS(aclrtMemcpy)
SUCCEEDS(aclrtMemcpyAsync) SUCCEEDS(aclrtMemsetAsync) SUCCEEDS(aclrtSubscribeReport) SUCCEEDS(aclrtUnSubscribeReport)
SUCCEEDS(aclrtStreamGetId)
DEFINE(int, aclrtProcessReport, int32_t milliseconds) { return usleep(1000 * milliseconds), WEIR__ACL_REPORT_TIMEOUT; }
DEFINE(int, aclrtLaunchCallback, void (*fn)(void *arg), void *arg) { return fn(arg), 0; }
SUCCEEDS(rtRegTaskFailCallbackByModule) SUCCEEDS(aclrtGetDeviceIdFromExceptionInfo)
SUCCEEDS(aclrtGetStreamIdFromExceptionInfo) SUCCEEDS(aclrtGetErrorCodeFromExceptionInfo)
DEFINE(const char *, aclGetRecentErrMsg, void) { return NULL; }
DEFINE(const char *, aclrtGetSocName, void) { return "Ascend910B3"; }
GIVES(aclrtGetRunMode, int, 1) GIVES(aclrtGetDeviceCount, uint32_t, 1) GIVES(aclrtGetDevice, int32_t, 0)
GIVES(aclrtGetCurrentContext, void *, &context) GIVES(aclrtCreateStreamWithConfig, void *, new_handle())
GIVES(aclrtCreateEvent, void *, new_handle()) GIVES(aclrtCreateEventExWithFlag, void *, new_handle())
ANSWERS(aclrtStreamQuery, int, WEIR__ACL_STREAM_COMPLETE) ANSWERS(aclrtQueryEventStatus, int, WEIR__ACL_EVENT_COMPLETE)
ALLOCATES(aclrtMalloc) ALLOCATES(aclrtMallocHost) FREES(aclrtFree) FREES(aclrtFreeHost) CALLS_BACK(aclrtLaunchHostFunc)

SUCCEEDS(xpu_get_runtime_version) SUCCEEDS(xpu_set_device) SUCCEEDS(xpu_stream_destroy) SUCCEEDS(xpu_wait)
SUCCEEDS(xpu_stream_wait_event) SUCCEEDS(xpu_event_destroy) SUCCEEDS(xpu_event_record) SUCCEEDS(xpu_event_wait)
SUCCEEDS(xpu_event_query) SUCCEEDS(xpu_memcpy) SUCCEEDS(xpu_memcpy_async)
GIVES(xpu_device_count, int, 1) GIVES(xpu_device_get_attr, uint64_t, 300) GIVES(xpu_current_device, int, 0)
GIVES(xpu_stream_create, void *, new_handle()) GIVES(xpu_event_create, void *, new_handle())
ALLOCATES(xpu_malloc) ALLOCATES(xpu_host_alloc) FREES(xpu_free) FREES(xpu_host_free)

SUCCEEDS(cuInit) SUCCEEDS(cuGetErrorString) SUCCEEDS(cuDeviceGetName) SUCCEEDS(cuDeviceGetAttribute)
SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxGetStreamPriorityRange) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamQuery)
SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamWaitEvent) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventQuery) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventElapsedTime) SUCCEEDS(cuMemGetInfo_v2)
SUCCEEDS(cuMemcpyAsync) SUCCEEDS(cuMemsetD8Async)
GIVES(cuDriverGetVersion, int, 13000) GIVES(cuDeviceGetCount, int, 1) GIVES(cuDeviceGet, int, 0)
GIVES(cuDevicePrimaryCtxRetain, void *, &context) GIVES(cuCtxGetCurrent, void *, &context) GIVES(cuCtxGetDevice, int, 0)
GIVES(cuStreamCreateWithPriority, void *, new_handle()) GIVES(cuEventCreate, void *, new_handle())
ANSWERS(cuStreamGetCtx, void *, &context)
ALLOCATES(cuMemAlloc_v2) ALLOCATES(cuMemHostAlloc) FREES(cuMemFree_v2) FREES(cuMemFreeHost) CALLS_BACK(cuLaunchHostFunc)

SUCCEEDS(aclrtMemcpyBatchAsync) SUCCEEDS(aclrtHostRegisterV2) SUCCEEDS(aclrtHostUnregister) SUCCEEDS(xpu_host_register)
SUCCEEDS(xpu_host_unregister) SUCCEEDS(cuMemcpyBatchAsync) SUCCEEDS(cuMemHostRegister_v2) SUCCEEDS(cuMemHostUnregister)

SUCCEEDS(aclmdlRICaptureGetInfo) SUCCEEDS(aclmdlRICaptureBegin) SUCCEEDS(aclmdlRIExecuteAsync) SUCCEEDS(aclmdlRIDestroy)
GIVES(aclmdlRICaptureThreadExchangeMode, int, 0) ANSWERS(aclmdlRICaptureEnd, void *, new_handle())
SUCCEEDS(cuStreamGetCaptureInfo) GIVES(cuThreadExchangeStreamCaptureMode, int, 0)
    /* clang-format on */
