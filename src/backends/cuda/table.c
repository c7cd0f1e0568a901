#include "backends/cuda/table.h"

#include "backends/cuda/session.h"
#include "backends/tickets.h"
#include "base/error.h"
#include "base/waiting.h"

/* The driver acts on the bound context, so most slots have no use for the device's number. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

/* A lost context refuses to give anything back, and takes it all with it when the process ends. */
static weir_status_t released(weir_status_t status) {
    return status == WEIR_ERROR_DEVICE_LOST ? WEIR_OK : status;
}

/* The driver has no limit on streams and events but its memory. */
static weir_status_t created(weir_status_t status) {
    return status == WEIR_ERROR_OUT_OF_MEMORY ? WEIR_ERROR_EXHAUSTED : status;
}

static weir_status_t answer(const weir__cuda_session_t *session, const char *call, int code) {
    return code == WEIR__CUDA_NOT_READY ? WEIR_NOT_READY : weir__cuda_check(session, call, code);
}

/* ---- Streams ---- */

static weir_status_t translate(void *self, int device, const weir_backend_stream_t *stream, int code) {
    return weir__cuda_check(self, "CUDA", code);
}

static weir_status_t create_native(const weir__cuda_session_t *session, int level, void **out) {
    return WEIR__CUDA(session, cuStreamCreateWithPriority, out, WEIR__CUDA_STREAM_NON_BLOCKING, level);
}

static weir_status_t stream_create(void *self, int device, weir_priority_t priority,
                                   const weir_backend_options_t *options, weir_backend_stream_t *out) {
    const weir__cuda_session_t *session = self;
    int least = 0;
    int greatest = 0;
    weir_status_t status = WEIR__CUDA(session, cuCtxGetStreamPriorityRange, &least, &greatest);
    if (status != WEIR_OK) return status;
    out->flags = WEIR_BACKEND_STREAM_STOPS_AT_FAULT;
    return created(create_native(session, priority == WEIR_PRIORITY_HIGH ? greatest : least, &out->native));
}

static weir_status_t stream_destroy(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__cuda_session_t *session = self;
    return released(WEIR__CUDA(session, cuStreamDestroy_v2, stream->native));
}

/* The driver tells of a lost context at once, also while a host function runs. `stream` is optional. */
static weir_status_t await_calls(const weir__cuda_session_t *session, int device, const weir_backend_stream_t *stream,
                                 weir_status_t status) {
    if (!weir__is_fault(status)) return status;
    weir__tickets_void(&session->devices[device], stream);
    return weir__tickets_linger(&session->devices[device], stream) ? WEIR_NOT_READY : status;
}

static weir_status_t stream_query(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__cuda_session_t *session = self;
    return await_calls(session, device, stream,
                       answer(session, "cuStreamQuery", session->api.cuStreamQuery(stream->native)));
}

static weir_status_t stream_synchronize(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__cuda_session_t *session = self;
    weir_status_t status = WEIR__CUDA(session, cuStreamSynchronize, stream->native);
    while (await_calls(session, device, stream, status) == WEIR_NOT_READY) uv_sleep(1);
    return status;
}

static weir_status_t stream_wait_event(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuStreamWaitEvent, stream->native, event, 0);
}

static weir_status_t stream_launch(void *self, int device, const weir_backend_stream_t *stream,
                                   weir_backend_call_t *call) {
    const weir__cuda_session_t *session = self;
    void *ticket = weir__ticket_issue(&session->devices[device], stream, call);
    if (ticket == NULL) return WEIR_ERROR_OUT_OF_MEMORY;
    weir_status_t status = WEIR__CUDA(session, cuLaunchHostFunc, stream->native, weir__ticket_redeem, ticket);
    if (status != WEIR_OK) weir__ticket_return(ticket);
    return status;
}

/* ---- Events ---- */

static weir_status_t event_create(void *self, int device, uint32_t flags, void **out) {
    const weir__cuda_session_t *session = self;
    unsigned untimed = (flags & WEIR_EVENT_TIMING) == 0 ? WEIR__CUDA_EVENT_DISABLE_TIMING : 0;
    return created(WEIR__CUDA(session, cuEventCreate, out, untimed));
}

static weir_status_t event_destroy(void *self, int device, void *event) {
    const weir__cuda_session_t *session = self;
    return released(WEIR__CUDA(session, cuEventDestroy_v2, event));
}

static weir_status_t event_record(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuEventRecord, event, stream->native);
}

static weir_status_t event_query(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cuda_session_t *session = self;
    return await_calls(session, device, stream, answer(session, "cuEventQuery", session->api.cuEventQuery(event)));
}

static weir_status_t event_synchronize(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cuda_session_t *session = self;
    weir_status_t status = WEIR__CUDA(session, cuEventSynchronize, event);
    while (await_calls(session, device, stream, status) == WEIR_NOT_READY) uv_sleep(1);
    return status;
}

static weir_status_t event_elapsed(void *self, int device, void *start, void *end, int64_t *out_ns) {
    const weir__cuda_session_t *session = self;
    float milliseconds = 0;
    weir_status_t status = WEIR__CUDA(session, cuEventElapsedTime, &milliseconds, start, end);
    *out_ns = (int64_t)((double)milliseconds * 1e6);
    return status;
}

/* ---- Memory ---- */

/* The driver's blocking calls wait for other streams: cuMemFree for all, cuMemcpy for the host program's default one.
 * So those go on a stream of their own, which this waits for and destroys. */
static weir_status_t finish_aside(const weir__cuda_session_t *session, void *stream, weir_status_t status) {
    if (status == WEIR_OK) status = WEIR__CUDA(session, cuStreamSynchronize, stream);
    if (stream != NULL) (void)session->api.cuStreamDestroy_v2(stream);
    return status;
}

static weir_status_t allocate_pooled(const weir__cuda_session_t *session, size_t size, weir__cuda_address_t *out) {
    void *aside = NULL;
    weir_status_t status = create_native(session, 0, &aside);
    if (status == WEIR_OK) status = WEIR__CUDA(session, cuMemAllocAsync, out, size, aside);
    return finish_aside(session, aside, status);
}

static weir_status_t memory_alloc(void *self, int device, weir_memory_t kind, size_t size, void **out) {
    const weir__cuda_session_t *session = self;
    if (kind != WEIR_MEMORY_DEVICE)
        return WEIR__CUDA(session, cuMemHostAlloc, out, size, WEIR__CUDA_HOST_ALLOC_PORTABLE);
    weir__cuda_address_t address = 0;
    weir_status_t status = session->devices[device].has_pools ? allocate_pooled(session, size, &address)
                                                              : WEIR__CUDA(session, cuMemAlloc_v2, &address, size);
    *out = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): host and device share one address space */
    return status;
}

static weir_status_t memory_free(void *self, int device, weir_memory_t kind, void *pointer) {
    const weir__cuda_session_t *session = self;
    if (kind != WEIR_MEMORY_DEVICE) return released(WEIR__CUDA(session, cuMemFreeHost, pointer));
    void *aside = NULL;
    if (!session->devices[device].has_pools || create_native(session, 0, &aside) != WEIR_OK) {
        return released(WEIR__CUDA(session, cuMemFree_v2, (uintptr_t)pointer));
    }
    return released(finish_aside(session, aside, WEIR__CUDA(session, cuMemFreeAsync, (uintptr_t)pointer, aside)));
}

static weir_status_t memory_info(void *self, int device, uint64_t *out_free, uint64_t *out_total) {
    const weir__cuda_session_t *session = self;
    if (atomic_load(&session->devices[device].context) == NULL) {
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "CUDA can tell only once the device is in use");
    }
    return WEIR__CUDA(session, cuMemGetInfo_v2, out_free, out_total);
}

static weir_status_t enqueue_copy(const weir__cuda_session_t *session, void *stream, const weir_backend_copy_t *copy) {
    return WEIR__CUDA(session, cuMemcpyAsync, (uintptr_t)copy->dst, (uintptr_t)copy->src, copy->size, stream);
}

static weir_status_t copy_now(void *self, int device, const weir_backend_copy_t *copy) {
    void *aside = NULL;
    weir_status_t status = create_native(self, 0, &aside);
    return finish_aside(self, aside, status == WEIR_OK ? enqueue_copy(self, aside, copy) : status);
}

/* Into pageable memory, the driver would block until the copy is done. */
static weir_status_t stream_copy(void *self, int device, const weir_backend_stream_t *stream,
                                 const weir_backend_copy_t *copy) {
    if ((copy->flags & WEIR_BACKEND_COPY_PAGEABLE) != 0) return WEIR_ERROR_UNSUPPORTED;
    return enqueue_copy(self, stream->native, copy);
}

static weir_status_t stream_fill(void *self, int device, const weir_backend_stream_t *stream, void *dst, uint8_t value,
                                 size_t size) {
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuMemsetD8Async, (uintptr_t)dst, value, size, stream->native);
}

/* NOLINTEND(misc-unused-parameters) */

const weir_backend_t *weir__cuda_entry(const weir_backend_host_t *host) {
    (void)host;
    static const char *const keys[] = {"library", NULL};
    static const weir_backend_t table = {
        .struct_size = sizeof table,
        .name = "cuda",
        .keys = keys,
        .open = weir__cuda_open,
        .close = weir__cuda_close,
        .device_describe = weir__cuda_device_describe,
        .device_bind = weir__cuda_device_bind,
        .device_restore = weir__cuda_device_restore,
        .translate = translate,
        .stream_create = stream_create,
        .stream_destroy = stream_destroy,
        .stream_synchronize = stream_synchronize,
        .stream_wait_event = stream_wait_event,
        .event_create = event_create,
        .event_destroy = event_destroy,
        .event_record = event_record,
        .event_synchronize = event_synchronize,
        .memory_alloc = memory_alloc,
        .memory_free = memory_free,
        .copy = copy_now,
        .stream_query = stream_query,
        .event_query = event_query,
        .stream_launch = stream_launch,
        .stream_copy = stream_copy,
        .stream_fill = stream_fill,
        .event_elapsed = event_elapsed,
        .device_current = weir__cuda_device_current,
        .memory_info = memory_info,
    };
    return &table;
}
