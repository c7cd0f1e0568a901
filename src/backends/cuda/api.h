/* The part of CUDA's driver API that Weir uses, in its own words. Contexts, streams and events are `void *`, and enums
 * `int`. The names are those of the symbols: where there is a _v2, the plain name is an older function. */
#ifndef WEIR_BACKENDS_CUDA_API_H
#define WEIR_BACKENDS_CUDA_API_H

#include "backends/vendor.h"

enum {
    WEIR__CUDA_INVALID_VALUE = 1,
    WEIR__CUDA_OUT_OF_MEMORY = 2,
    WEIR__CUDA_DEINITIALIZED = 4,
    WEIR__CUDA_STUB_LIBRARY = 34,
    WEIR__CUDA_NOT_READY = 600,
    WEIR__CUDA_CAPTURE_IMPLICIT = 906
};

enum {
    WEIR__CUDA_STREAM_NON_BLOCKING = 0x1,
    WEIR__CUDA_EVENT_BLOCKING_SYNC = 0x1,
    WEIR__CUDA_EVENT_DISABLE_TIMING = 0x2,
    WEIR__CUDA_HOST_ALLOC_PORTABLE = 0x1,
    WEIR__CUDA_HOST_REGISTER_PORTABLE = 0x1,
    WEIR__CUDA_HOST_REGISTER_READ_ONLY = 0x8,
    WEIR__CUDA_GRAPH_AUTO_FREE = 0x1,
    WEIR__CUDA_STREAM_LEGACY = 0x1,
    WEIR__CUDA_SOURCE_IN_STREAM_ORDER = 1,
    WEIR__CUDA_ACCESS_READ_WRITE = 3,
    WEIR__CUDA_HAS_PRIORITIES = 78,
    WEIR__CUDA_USES_HOST_POINTERS = 91,
    WEIR__CUDA_HAS_MEMORY_POOLS = 115,
    WEIR__CUDA_STREAM_PER_THREAD = 0x2,
    WEIR__CUDA_ALLOCATION_PINNED = 1,
    WEIR__CUDA_LOCATION_DEVICE = 1,
    WEIR__CUDA_POOL_RELEASE_THRESHOLD = 4,
    WEIR__CUDA_NOT_CAPTURING = 0,
    WEIR__CUDA_CAPTURE_ACTIVE = 1
};

typedef struct {
    int allocation_type;
    int handle_types;
    int location_type;
    int location;
    uint64_t zeroes[9];
} weir__cuda_pool_properties_t;

typedef struct {
    int location_type;
    int location;
    int flags;
} weir__cuda_access_t;

typedef struct {
    int source_order;
    int zeroes[5];
} weir__cuda_copy_attributes_t;

typedef unsigned long long weir__cuda_address_t;

/* clang-format off */
#define WEIR__CUDA_FUNCTIONS(X) \
    X(REQUIRED, int, cuInit, (unsigned flags)) \
    X(REQUIRED, int, cuDriverGetVersion, (int *version)) \
    X(REQUIRED, int, cuGetErrorString, (int code, const char **text)) \
    X(REQUIRED, int, cuDeviceGetCount, (int *count)) \
    X(REQUIRED, int, cuDeviceGet, (int *device, int ordinal)) \
    X(REQUIRED, int, cuDeviceGetName, (char *name, int size, int device)) \
    X(REQUIRED, int, cuDeviceGetAttribute, (int *value, int attribute, int device)) \
    X(REQUIRED, int, cuDevicePrimaryCtxRetain, (void **context, int device)) \
    X(REQUIRED, int, cuCtxGetCurrent, (void **context)) \
    X(REQUIRED, int, cuCtxSetCurrent, (void *context)) \
    X(REQUIRED, int, cuCtxGetDevice, (int *device)) \
    X(REQUIRED, int, cuCtxGetStreamPriorityRange, (int *least, int *greatest)) \
    X(REQUIRED, int, cuStreamCreateWithPriority, (void **stream, unsigned flags, int priority)) \
    X(REQUIRED, int, cuStreamDestroy_v2, (void *stream)) \
    X(REQUIRED, int, cuStreamGetCtx, (void *stream, void **context)) \
    X(REQUIRED, int, cuStreamQuery, (void *stream)) \
    X(REQUIRED, int, cuStreamSynchronize, (void *stream)) \
    X(REQUIRED, int, cuStreamWaitEvent, (void *stream, void *event, unsigned flags)) \
    X(REQUIRED, int, cuLaunchHostFunc, (void *stream, void (*fn)(void *arg), void *arg)) \
    X(REQUIRED, int, cuEventCreate, (void **event, unsigned flags)) \
    X(REQUIRED, int, cuEventDestroy_v2, (void *event)) \
    X(REQUIRED, int, cuEventRecord, (void *event, void *stream)) \
    X(REQUIRED, int, cuEventQuery, (void *event)) \
    X(REQUIRED, int, cuEventSynchronize, (void *event)) \
    X(REQUIRED, int, cuEventElapsedTime, (float *milliseconds, void *start, void *end)) \
    X(REQUIRED, int, cuMemAlloc_v2, (weir__cuda_address_t *address, size_t size)) \
    X(REQUIRED, int, cuMemFree_v2, (weir__cuda_address_t address)) \
    X(OPTIONAL, int, cuMemPoolCreate, (void **pool, const void *properties)) \
    X(OPTIONAL, int, cuMemPoolSetAttribute, (void *pool, int attribute, void *value)) \
    X(OPTIONAL, int, cuMemPoolTrimTo, (void *pool, size_t keep)) \
    X(OPTIONAL, int, cuMemPoolDestroy, (void *pool)) \
    X(OPTIONAL, int, cuMemAllocFromPoolAsync, (weir__cuda_address_t *address, size_t size, void *pool, void *stream)) \
    X(REQUIRED, int, cuMemHostAlloc, (void **pointer, size_t size, unsigned flags)) \
    X(REQUIRED, int, cuMemFreeHost, (void *pointer)) \
    X(REQUIRED, int, cuMemGetInfo_v2, (size_t *free_bytes, size_t *total_bytes)) \
    X(REQUIRED, int, cuMemcpyAsync, (weir__cuda_address_t dst, weir__cuda_address_t src, size_t size, void *stream)) \
    X(OPTIONAL, int, cuMemHostRegister_v2, (void *pointer, size_t size, unsigned flags)) \
    X(OPTIONAL, int, cuMemHostUnregister, (void *pointer)) \
    X(OPTIONAL, int, cuDeviceCanAccessPeer, (int *can, int device, int peer)) \
    X(OPTIONAL, int, cuMemPoolSetAccess, (void *pool, const void *accesses, size_t count)) \
    X(OPTIONAL, int, cuMemcpyPeerAsync, (weir__cuda_address_t dst, void *dst_context, weir__cuda_address_t src, \
                                         void *src_context, size_t size, void *stream)) \
    X(REQUIRED, int, cuMemsetD8Async, (weir__cuda_address_t dst, unsigned char value, size_t size, void *stream)) \
    X(OPTIONAL, int, cuThreadExchangeStreamCaptureMode, (int *mode)) \
    X(OPTIONAL, int, cuStreamBeginCapture_v2, (void *stream, int mode)) \
    X(OPTIONAL, int, cuStreamEndCapture, (void *stream, void **graph)) \
    X(OPTIONAL, int, cuGraphInstantiateWithFlags, (void **executable, void *graph, unsigned long long flags)) \
    X(OPTIONAL, int, cuGraphDestroy, (void *graph)) \
    X(OPTIONAL, int, cuGraphLaunch, (void *executable, void *stream)) \
    X(OPTIONAL, int, cuGraphExecDestroy, (void *executable))

/* The header gives these names to later functions, but every driver since 12.8 and 10.1 has the symbols. */
#define WEIR__CUDA_OLDER_FUNCTIONS(X) \
    X(OPTIONAL, int, cuMemcpyBatchAsync, (weir__cuda_address_t *dsts, weir__cuda_address_t *srcs, size_t *sizes, \
                                          size_t count, void *attributes, size_t *first_entries, \
                                          size_t attribute_count, size_t *failed, void *stream)) \
    X(OPTIONAL, int, cuStreamGetCaptureInfo, (void *stream, int *status, uint64_t *id))
/* clang-format on */

typedef struct {
    WEIR__CUDA_FUNCTIONS(WEIR__FUNCTION_FIELD)
    WEIR__CUDA_OLDER_FUNCTIONS(WEIR__FUNCTION_FIELD)
} weir__cuda_api_t;

#endif
