#include "backends/cuda/memory.h"

#include <stdlib.h>

#include "backends/cuda/graph.h"
#include "base/error.h"

/* Freed memory that the pool keeps from the system, and so from the process's other allocators. */
#define POOL_RESERVE (UINT64_C(256) << 20)

enum { MOST_ATTEMPTS = 8 };

/* Drivers have been reported to crash on batches of tens of thousands. */
enum { BATCH_PIECE = 4096 };

/* cuMemFree waits for every stream, unless the block came from a pool. Nothing but allocations goes on the stream. */
typedef struct weir__cuda_pool {
    void *native;
    void *stream;
} pool_t;

/* The driver acts on the bound context, so most slots have no use for the device's number. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static void destroy_pool(const weir__cuda_session_t *session, pool_t *pool) {
    if (pool->stream != NULL) (void)session->api.cuStreamDestroy_v2(pool->stream);
    if (pool->native != NULL) (void)session->api.cuMemPoolDestroy(pool->native);
    free(pool);
}

static weir_status_t provide_pool(weir__cuda_session_t *session, int device, pool_t **out) {
    if ((*out = atomic_load(&session->devices[device].pool)) != NULL) return WEIR_OK;
    pool_t *pool = calloc(1, sizeof *pool);
    if (pool == NULL) return WEIR__NO_MEMORY("a memory pool");
    weir__cuda_pool_properties_t properties = {
        WEIR__CUDA_ALLOCATION_PINNED, 0, WEIR__CUDA_LOCATION_DEVICE, device, {0}};
    uint64_t reserve = POOL_RESERVE;
    weir_status_t status = WEIR__CUDA(session, cuMemPoolCreate, &pool->native, &properties);
    if (status == WEIR_OK)
        status = WEIR__CUDA(session, cuMemPoolSetAttribute, pool->native, WEIR__CUDA_POOL_RELEASE_THRESHOLD, &reserve);
    if (status == WEIR_OK) status = weir__cuda_create_stream(session, 0, &pool->stream);
    if (status == WEIR_OK && atomic_compare_exchange_strong(&session->devices[device].pool, out, pool)) {
        *out = pool;
    } else {
        destroy_pool(session, pool);
    }
    return status;
}

void weir__cuda_pool_close(weir__cuda_session_t *session, int device) {
    pool_t *pool = atomic_load(&session->devices[device].pool);
    void *saved = NULL;
    void *copy_stream = atomic_load(&session->devices[device].copy_stream);
    if (pool == NULL && copy_stream == NULL) return;
    if (weir__cuda_device_bind(session, device, &saved) != WEIR_OK) {
        free(pool);
        return;
    }
    int mode = WEIR_BACKEND_CAPTURE_RELAXED;
    bool relaxed = weir__cuda_capture_mode_exchange(session, &mode);
    if (pool != NULL) destroy_pool(session, pool);
    if (copy_stream != NULL) (void)session->api.cuStreamDestroy_v2(copy_stream);
    if (relaxed) (void)weir__cuda_capture_mode_exchange(session, &mode);
    weir__cuda_device_restore(session, saved);
}

/* Waits for one call that stands alone on a stream. It has been accepted, so an error may not leave it running unseen.
 */
static weir_status_t finish(const weir__cuda_session_t *session, void *stream) {
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        weir_status_t status = WEIR__CUDA(session, cuStreamSynchronize, stream);
        if (status == WEIR_OK || weir__is_fault(status)) return status;
    }
    return WEIR_ERROR_DEVICE_FAULT;
}

/* The core never hears of this block, so nobody else could try again. */
static void take_back(const weir__cuda_session_t *session, weir__cuda_address_t block) {
    weir__error_t error = *weir__error();
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        if (weir__cuda_released(WEIR__CUDA(session, cuMemFree_v2, block)) == WEIR_OK) break;
    }
    *weir__error() = error;
}

/* A pool can be short of a block although it holds enough, in pieces. Other streams may use one after a synchronize. */
static weir_status_t allocate_pooled(weir__cuda_session_t *session, int device, size_t size,
                                     weir__cuda_address_t *out) {
    pool_t *pool = NULL;
    weir_status_t status = provide_pool(session, device, &pool);
    if (status != WEIR_OK) return status;
    int code = session->api.cuMemAllocFromPoolAsync(out, size, pool->native, pool->stream);
    if (code == WEIR__CUDA_OUT_OF_MEMORY && session->api.cuMemPoolTrimTo(pool->native, 0) == 0) {
        code = session->api.cuMemAllocFromPoolAsync(out, size, pool->native, pool->stream);
    }
    if (code != 0) return weir__cuda_check(session, "cuMemAllocFromPoolAsync", code);
    if ((status = finish(session, pool->stream)) != WEIR_OK) take_back(session, *out);
    return status;
}

static weir_status_t provide_copy_stream(weir__cuda_session_t *session, int device, void **out) {
    if ((*out = atomic_load(&session->devices[device].copy_stream)) != NULL) return WEIR_OK;
    void *made = NULL;
    weir_status_t status = weir__cuda_create_stream(session, 0, &made);
    if (status != WEIR_OK) return status;
    if (atomic_compare_exchange_strong(&session->devices[device].copy_stream, out, made)) {
        *out = made;
    } else {
        (void)session->api.cuStreamDestroy_v2(made);
    }
    return WEIR_OK;
}

/* A blocking copy comes only after staging buffers have run out. Its stream is made with those, since making one may
 * wait for the device, and the core gives that a limit here. */
static weir_status_t allocate_pinned(weir__cuda_session_t *session, int device, size_t size, void **out) {
    (void)provide_copy_stream(session, device, &(void *){NULL});
    return WEIR__CUDA(session, cuMemHostAlloc, out, size, WEIR__CUDA_HOST_ALLOC_PORTABLE);
}

weir_status_t weir__cuda_memory_alloc(void *self, int device, weir_memory_t kind, size_t size, void **out) {
    weir__cuda_session_t *session = self;
    if (kind != WEIR_MEMORY_DEVICE) return allocate_pinned(session, device, size, out);
    weir__cuda_address_t address = 0;
    weir_status_t status = session->devices[device].has_pools ? allocate_pooled(session, device, size, &address)
                                                              : WEIR__CUDA(session, cuMemAlloc_v2, &address, size);
    *out = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): host and device share one address space */
    return status;
}

weir_status_t weir__cuda_memory_free(void *self, int device, weir_memory_t kind, void *pointer) {
    const weir__cuda_session_t *session = self;
    return weir__cuda_released(kind == WEIR_MEMORY_DEVICE ? WEIR__CUDA(session, cuMemFree_v2, (uintptr_t)pointer)
                                                          : WEIR__CUDA(session, cuMemFreeHost, pointer));
}

weir_status_t weir__cuda_memory_info(void *self, int device, uint64_t *out_free, uint64_t *out_total) {
    const weir__cuda_session_t *session = self;
    if (atomic_load(&session->devices[device].context) == NULL) {
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "CUDA can tell only once the device is in use");
    }
    return WEIR__CUDA(session, cuMemGetInfo_v2, out_free, out_total);
}

static weir_status_t enqueue_copy(const weir__cuda_session_t *session, void *stream, const weir_backend_copy_t *copy) {
    return WEIR__CUDA(session, cuMemcpyAsync, (uintptr_t)copy->dst, (uintptr_t)copy->src, copy->size, stream);
}

/* cuMemcpy would wait for the host program's default stream, so these copies have a stream of their own. */
weir_status_t weir__cuda_copy(void *self, int device, const weir_backend_copy_t *copy) {
    void *stream = NULL;
    weir_status_t status = provide_copy_stream(self, device, &stream);
    if (status == WEIR_OK) status = enqueue_copy(self, stream, copy);
    return status == WEIR_OK ? finish(self, stream) : status;
}

/* Into pageable memory, the driver would block until the copy is done. */
weir_status_t weir__cuda_stream_copy(void *self, int device, const weir_backend_stream_t *stream,
                                     const weir_backend_copy_t *copy) {
    if ((copy->flags & WEIR_BACKEND_COPY_PAGEABLE) != 0) return WEIR_ERROR_UNSUPPORTED;
    return enqueue_copy(self, stream->native, copy);
}

weir_status_t weir__cuda_stream_fill(void *self, int device, const weir_backend_stream_t *stream, void *dst,
                                     uint8_t value, size_t size) {
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuMemsetD8Async, (uintptr_t)dst, value, size, stream->native);
}

weir_status_t weir__cuda_host_register(void *self, int device, void *pointer, size_t size) {
    const weir__cuda_session_t *session = self;
    unsigned flags = WEIR__CUDA_HOST_REGISTER_PORTABLE;
    int code = session->api.cuMemHostRegister_v2(pointer, size, flags);
    if (code != WEIR__CUDA_INVALID_VALUE) return weir__cuda_check(session, "cuMemHostRegister_v2", code);
    /* It may be a mapping that cannot be written, such as a file of weights. */
    return WEIR__CUDA(session, cuMemHostRegister_v2, pointer, size, flags | WEIR__CUDA_HOST_REGISTER_READ_ONLY);
}

weir_status_t weir__cuda_host_unregister(void *self, int device, void *pointer) {
    const weir__cuda_session_t *session = self;
    return weir__cuda_released(WEIR__CUDA(session, cuMemHostUnregister, pointer));
}

/* The driver takes a batch as three arrays. */
static weir_status_t enqueue_piece(const weir__cuda_session_t *session, void *stream, const weir_copy_range_t *ranges,
                                   size_t count) {
    weir__cuda_address_t *dsts = malloc(count * (2 * sizeof *dsts + sizeof(size_t)));
    if (dsts == NULL) return WEIR__NO_MEMORY("a batch");
    weir__cuda_address_t *srcs = dsts + count;
    size_t *sizes = (size_t *)(srcs + count);
    for (size_t i = 0; i < count; i++) {
        dsts[i] = (uintptr_t)ranges[i].dst;
        srcs[i] = (uintptr_t)ranges[i].src;
        sizes[i] = ranges[i].size;
    }
    weir__cuda_copy_attributes_t attributes = {WEIR__CUDA_SOURCE_IN_STREAM_ORDER, {0}};
    weir_status_t status = WEIR__CUDA(session, cuMemcpyBatchAsync, dsts, srcs, sizes, count, &attributes, &(size_t){0},
                                      1, &(size_t){0}, stream);
    free(dsts);
    return status;
}

/* No entry writes what another reads, so a piece that was refused halfway can be copied again. */
weir_status_t weir__cuda_stream_copy_batch(void *self, int device, const weir_backend_stream_t *stream,
                                           const weir_copy_range_t *ranges, size_t count, weir_copy_t direction) {
    weir__cuda_session_t *session = self;
    weir__cuda_device_t *state = &session->devices[device];
    if ((uintptr_t)stream->native <= WEIR__CUDA_STREAM_LEGACY || /* the call refuses that */
        (direction != WEIR_COPY_ON_DEVICE && !state->batches_host))
        return WEIR_ERROR_UNSUPPORTED;
    weir_status_t status = WEIR_OK;
    const weir_copy_range_t *end = ranges + count;
    while (ranges < end && status == WEIR_OK) {
        size_t piece = end - ranges < BATCH_PIECE ? (size_t)(end - ranges) : BATCH_PIECE;
        if ((status = enqueue_piece(session, stream->native, ranges, piece)) == WEIR_OK) ranges += piece;
    }
    if (status == WEIR_OK || weir__is_fault(status)) return status;
    if (!atomic_exchange(&state->has_refused_batch, true))
        session->host->log(session->host, WEIR_LOG_WARNING, "device %d: a batch goes as single copies: %s", device,
                           weir__error()->text);
    for (status = WEIR_OK; ranges < end && status == WEIR_OK; ranges++)
        status = WEIR__CUDA(session, cuMemcpyAsync, (uintptr_t)ranges->dst, (uintptr_t)ranges->src, ranges->size,
                            stream->native);
    return status;
}

/* The driver goes through the host by itself where the cards have no path. */
weir_status_t weir__cuda_peer_copy(void *self, int device, const weir_backend_stream_t *stream, int dst_device,
                                   int src_device, const weir_copy_range_t *range) {
    const weir__cuda_session_t *session = self;
    if (stream == NULL)
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "the blocking copy would wait for the default stream");
    return WEIR__CUDA(session, cuMemcpyPeerAsync, (uintptr_t)range->dst,
                      atomic_load(&session->devices[dst_device].context), (uintptr_t)range->src,
                      atomic_load(&session->devices[src_device].context), range->size, stream->native);
}

/* Opens Weir's own pool to the peer. Access between whole contexts would slow the host program's allocations, so that
 * is left to it. */
weir_status_t weir__cuda_peer_enable(void *self, int device, int peer) {
    weir__cuda_session_t *session = self;
    const weir__cuda_api_t *api = &session->api;
    pool_t *pool = NULL;
    int can = 0;
    if (session->devices[device].has_pools && api->cuDeviceCanAccessPeer != NULL && api->cuMemPoolSetAccess != NULL &&
        api->cuDeviceCanAccessPeer(&can, session->devices[peer].handle, session->devices[device].handle) == 0 &&
        can != 0 && provide_pool(session, device, &pool) == WEIR_OK)
        (void)api->cuMemPoolSetAccess(
            pool->native, &(weir__cuda_access_t){WEIR__CUDA_LOCATION_DEVICE, peer, WEIR__CUDA_ACCESS_READ_WRITE}, 1);
    return WEIR_OK;
}

/* NOLINTEND(misc-unused-parameters) */
