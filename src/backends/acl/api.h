/* The part of AscendCL that Weir uses, in its own words. Streams, events and contexts are `void *`, and enums `int`.
 * What is required is in CANN 8.0. A function that resolves may still be refused by a chip or a driver. */
#ifndef WEIR_BACKENDS_ACL_API_H
#define WEIR_BACKENDS_ACL_API_H

#include "backends/vendor.h"

enum {
    WEIR__ACL_ALREADY_INITIALISED = 100002,
    WEIR__ACL_LINK_STUB = 100039,
    WEIR__ACL_BAD_ARGUMENT = 107000,
    WEIR__ACL_NO_CONTEXT = 107002,
    WEIR__ACL_NO_TIMESTAMP = 107006,
    WEIR__ACL_TIMESTAMPS_REVERSED = 107007,
    WEIR__ACL_DEVICE_ABORTING = 107022,
    WEIR__ACL_STREAM_CAPTURED = 107027,
    WEIR__ACL_NOT_SUPPORTED = 207000,
    WEIR__ACL_FIRST_INTERNAL_ERROR = 500000,
    WEIR__ACL_STREAM_NOT_COMPLETE = 507004,
    WEIR__ACL_EVENT_NOT_COMPLETE = 507006,
    WEIR__ACL_UNKNOWN_CHIP = 507008,
    WEIR__ACL_REPORT_TIMEOUT = 507012,
    WEIR__ACL_STREAM_TIMEOUT = 507046,
    WEIR__ACL_EVENT_TIMEOUT = 507047
};

enum {
    WEIR__ACL_STREAM_COMPLETE = 0,
    WEIR__ACL_EVENT_COMPLETE = 1, /* the opposite of a stream's */
    WEIR__ACL_STREAM_FAST_LAUNCH = 0x1,
    WEIR__ACL_CONTINUE_ON_FAILURE = 0,
    WEIR__ACL_STOP_ON_FAILURE = 1,
    WEIR__ACL_EVENT_SYNC = 0x1,
    WEIR__ACL_EVENT_PROGRESS = 0x2,
    WEIR__ACL_EVENT_TIME_LINE = 0x8,
    WEIR__ACL_RECORD_RETIRED = 0, /* from aclrtQueryEvent */
    WEIR__ACL_NO_TIME_LIMIT = 0,  /* for a stream's wait */
    WEIR__ACL_CALLBACK_BLOCK = 1,
    WEIR__ACL_HOST_TO_DEVICE = 1,
    WEIR__ACL_DEVICE_TO_HOST = 2,
    WEIR__ACL_DEVICE_TO_DEVICE = 3,
    WEIR__ACL_LOCATION_HOST = 0,
    WEIR__ACL_LOCATION_DEVICE = 1,
    WEIR__ACL_REGISTER_MAPPED = 0x2,
    WEIR__ACL_REGISTER_PINNED = 0x10000000,
    WEIR__ACL_HUGE_PAGES_FIRST = 0,
    WEIR__ACL_HBM_MEMORY = 1,
    WEIR__ACL_RUNS_ON_DEVICE = 0,
    WEIR__ACL_DEVICE_NORMAL = 0,
    WEIR__ACL_NOT_CAPTURING = 0,
    WEIR__ACL_VERSION_SIZE = 128,
    WEIR__ACL_MOST_BAD_RANGES = 128
};

typedef struct {
    void *address;
    size_t size;
    size_t reserved[14];
} weir__acl_bad_range_t;

typedef struct {
    uint8_t needs_repair;
    uint8_t has_detail;
    uint8_t reserved[2];
    int32_t type;
    size_t range_count; /* these two only for WEIR__ACL_MEMORY_DAMAGE */
    weir__acl_bad_range_t ranges[20];
} weir__acl_fault_detail_t;

enum { WEIR__ACL_MEMORY_DAMAGE = 1 };

typedef struct {
    uint32_t id;
    int type;
} weir__acl_location_t;

typedef struct {
    weir__acl_location_t dst;
    weir__acl_location_t src;
    uint8_t reserved[16];
} weir__acl_batch_attributes_t;

typedef void (*weir__acl_failure_fn)(void *failure);
typedef void (*weir__acl_life_fn)(void *stream, bool created);
typedef int32_t (*weir__acl_abort_fn)(uint32_t device, int stage, uint32_t milliseconds, void *arg);

/* clang-format off */
#define WEIR__ACL_FUNCTIONS(X) \
    X(REQUIRED, int, aclInit, (const char *config_path)) \
    X(REQUIRED, const char *, aclGetRecentErrMsg, (void)) \
    X(OPTIONAL, int, aclrtGetVersion, (int32_t *major, int32_t *minor, int32_t *patch)) \
    X(OPTIONAL, int, aclsysGetVersionStr, (char *package, char *version)) \
    X(REQUIRED, const char *, aclrtGetSocName, (void)) \
    X(REQUIRED, int, aclrtGetRunMode, (int *mode)) \
    X(REQUIRED, int, aclrtGetDeviceCount, (uint32_t *count)) \
    X(REQUIRED, int, aclrtSetDevice, (int32_t device)) \
    X(REQUIRED, int, aclrtGetDevice, (int32_t *device)) \
    X(REQUIRED, int, aclrtGetCurrentContext, (void **context)) \
    X(REQUIRED, int, aclrtSetCurrentContext, (void *context)) \
    X(OPTIONAL, int, aclrtQueryDeviceStatus, (int32_t device, int *status)) \
    X(OPTIONAL, int, aclrtDeviceTaskAbort, (int32_t device, uint32_t milliseconds)) \
    X(OPTIONAL, int, aclrtGetMemUceInfo, (int32_t device, weir__acl_bad_range_t *ranges, size_t room, size_t *count)) \
    X(OPTIONAL, int, aclrtMemUceRepair, (int32_t device, weir__acl_bad_range_t *ranges, size_t count)) \
    X(OPTIONAL, int, aclrtGetErrorVerbose, (int32_t device, weir__acl_fault_detail_t *detail)) \
    X(OPTIONAL, int, aclrtRepairError, (int32_t device, const weir__acl_fault_detail_t *detail)) \
    X(OPTIONAL, int, aclrtExceptionInfoCallbackRegister, (weir__acl_failure_fn fn)) \
    X(OPTIONAL, int, aclrtExceptionInfoCallbackUnregister, (weir__acl_failure_fn fn)) \
    X(OPTIONAL, int, rtRegTaskFailCallbackByModule, (const char *module, weir__acl_failure_fn fn)) \
    X(OPTIONAL, uint32_t, aclrtGetDeviceIdFromExceptionInfo, (const void *failure)) \
    X(OPTIONAL, uint32_t, aclrtGetStreamIdFromExceptionInfo, (const void *failure)) \
    X(OPTIONAL, uint32_t, aclrtGetErrorCodeFromExceptionInfo, (const void *failure)) \
    X(OPTIONAL, int, rtRegStreamStateCallback, (const char *module, weir__acl_life_fn fn)) \
    X(OPTIONAL, int, rtSetTaskAbortCallBack, (const char *module, weir__acl_abort_fn fn, void *arg)) \
    X(OPTIONAL, int, aclrtStreamGetId, (void *stream, int32_t *id)) \
    X(OPTIONAL, int, rtGetStreamId, (void *stream, int32_t *id)) \
    X(REQUIRED, int, aclrtCreateStreamWithConfig, (void **stream, uint32_t priority, uint32_t flags)) \
    X(REQUIRED, int, aclrtSetStreamFailureMode, (void *stream, uint64_t mode)) \
    X(REQUIRED, int, aclrtDestroyStream, (void *stream)) \
    X(REQUIRED, int, aclrtDestroyStreamForce, (void *stream)) \
    X(REQUIRED, int, aclrtStreamQuery, (void *stream, int *status)) \
    X(REQUIRED, int, aclrtSynchronizeStreamWithTimeout, (void *stream, int32_t milliseconds)) \
    X(REQUIRED, int, aclrtStreamWaitEvent, (void *stream, void *event)) \
    X(OPTIONAL, int, aclrtStreamWaitEventWithTimeout, (void *stream, void *event, int32_t seconds)) \
    X(OPTIONAL, int, aclrtStreamAbort, (void *stream)) \
    X(REQUIRED, int, aclrtCreateEvent, (void **event)) \
    X(REQUIRED, int, aclrtCreateEventWithFlag, (void **event, uint32_t flags)) \
    X(OPTIONAL, int, aclrtCreateEventExWithFlag, (void **event, uint32_t flags)) \
    X(OPTIONAL, int, aclrtGetEventAvailNum, (uint32_t *count)) \
    X(REQUIRED, int, aclrtDestroyEvent, (void *event)) \
    X(REQUIRED, int, aclrtRecordEvent, (void *event, void *stream)) \
    X(REQUIRED, int, aclrtQueryEventStatus, (void *event, int *status)) \
    X(OPTIONAL, int, aclrtQueryEvent, (void *event, int *status)) \
    X(REQUIRED, int, aclrtSynchronizeEvent, (void *event)) \
    X(OPTIONAL, int, aclrtSynchronizeEventWithTimeout, (void *event, int32_t milliseconds)) \
    X(REQUIRED, int, aclrtEventElapsedTime, (float *milliseconds, void *start, void *end)) \
    X(REQUIRED, int, aclrtMalloc, (void **pointer, size_t size, int policy)) \
    X(REQUIRED, int, aclrtFree, (void *pointer)) \
    X(REQUIRED, int, aclrtMallocHost, (void **pointer, size_t size)) \
    X(REQUIRED, int, aclrtFreeHost, (void *pointer)) \
    X(REQUIRED, int, aclrtGetMemInfo, (int kind, size_t *free_bytes, size_t *total_bytes)) \
    X(REQUIRED, int, aclrtMemcpy, (void *dst, size_t room, const void *src, size_t size, int kind)) \
    X(REQUIRED, int, aclrtMemcpyAsync, (void *dst, size_t room, const void *src, size_t size, int kind, void *stream)) \
    X(OPTIONAL, int, aclrtMemcpyBatchAsync, (void **dsts, size_t *rooms, void **srcs, size_t *sizes, size_t count, \
                                             weir__acl_batch_attributes_t *attributes, size_t *first_entries, \
                                             size_t attribute_count, size_t *failed, void *stream)) \
    X(OPTIONAL, int, aclrtHostRegisterV2, (void *pointer, uint64_t size, uint32_t flags)) \
    X(OPTIONAL, int, aclrtHostUnregister, (void *pointer)) \
    X(OPTIONAL, int, aclrtDeviceCanAccessPeer, (int32_t *can, int32_t device, int32_t peer)) \
    X(OPTIONAL, int, aclrtDeviceEnablePeerAccess, (int32_t peer, uint32_t flags)) \
    X(REQUIRED, int, aclrtMemsetAsync, (void *dst, size_t room, int32_t value, size_t size, void *stream)) \
    X(REQUIRED, int, aclrtSubscribeReport, (uint64_t thread, void *stream)) \
    X(REQUIRED, int, aclrtUnSubscribeReport, (uint64_t thread, void *stream)) \
    X(REQUIRED, int, aclrtProcessReport, (int32_t milliseconds)) \
    X(REQUIRED, int, aclrtLaunchCallback, (void (*fn)(void *arg), void *arg, int blocking, void *stream)) \
    X(OPTIONAL, int, aclmdlRICaptureGetInfo, (void *stream, int *status, void **graph)) \
    X(OPTIONAL, int, aclmdlRICaptureThreadExchangeMode, (int *mode)) \
    X(OPTIONAL, int, aclmdlRICaptureBegin, (void *stream, int mode)) \
    X(OPTIONAL, int, aclmdlRICaptureEnd, (void *stream, void **graph)) \
    X(OPTIONAL, int, aclmdlRIExecuteAsync, (void *graph, void *stream)) \
    X(OPTIONAL, int, aclmdlRIGetStreams, (void *graph, void **streams, uint32_t *count)) \
    X(OPTIONAL, int, aclmdlRIDestroy, (void *graph))
/* clang-format on */

typedef struct {
    WEIR__ACL_FUNCTIONS(WEIR__FUNCTION_FIELD)
} weir__acl_api_t;

#endif
