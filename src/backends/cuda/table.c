#include "backends/cuda/table.h"

#include "backends/cuda/graph.h"
#include "backends/cuda/memory.h"
#include "backends/tokens.h"
#include "base/error.h"

/* The driver acts on the bound context, so most slots have no use for the device's number. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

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

static weir_status_t stream_create(void *self, int device, weir_priority_t priority,
                                   const weir_backend_options_t *options, weir_backend_stream_t *out) {
    const weir__cuda_session_t *session = self;
    int least = 0;
    int greatest = 0;
    weir_status_t status = WEIR__CUDA(session, cuCtxGetStreamPriorityRange, &least, &greatest);
    if (status != WEIR_OK) return status;
    out->flags = WEIR_BACKEND_STREAM_STOPS_AT_FAULT;
    return created(weir__cuda_create_stream(session, priority == WEIR_PRIORITY_HIGH ? greatest : least, &out->native));
}

static weir_status_t stream_destroy(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__cuda_session_t *session = self;
    return weir__cuda_released(WEIR__CUDA(session, cuStreamDestroy_v2, stream->native));
}

static weir_status_t check_import(void *self, int device, void *native) {
    const weir__cuda_session_t *session = self;
    if ((uintptr_t)native == WEIR__CUDA_STREAM_PER_THREAD) {
        return WEIR__INVALID("CU_STREAM_PER_THREAD is another stream on each thread; import one that was created");
    }
    int capture = WEIR__CUDA_NOT_CAPTURING;
    if (session->api.cuStreamGetCaptureInfo != NULL)
        (void)session->api.cuStreamGetCaptureInfo(native, &capture, &(uint64_t){0});
    if (capture != WEIR__CUDA_NOT_CAPTURING) return WEIR_OK; /* the next question might spoil the capture */
    void *context = NULL;
    weir_status_t status = WEIR__CUDA(session, cuStreamGetCtx, native, &context);
    if (status != WEIR_OK || context == atomic_load(&session->devices[device].context)) return status;
    return WEIR__INVALID("the stream is not in this device's primary context");
}

static weir_status_t stream_query(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__cuda_session_t *session = self;
    return answer(session, "cuStreamQuery", session->api.cuStreamQuery(stream->native));
}

static weir_status_t stream_synchronize(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuStreamSynchronize, stream->native);
}

/* Every fault loses the context, which ends its kernels and copies, but not a host function that has begun. */
static weir_status_t stream_quiesce(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cuda_session_t *session = self;
    weir_status_t status = weir__cuda_released(stream != NULL ? stream_synchronize(self, device, stream)
                                                              : WEIR__CUDA(session, cuEventSynchronize, event));
    if (status == WEIR_OK) weir__tokens_await(&session->devices[device], stream);
    return status;
}

static weir_status_t stream_wait_event(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuStreamWaitEvent, stream->native, event, 0);
}

static weir_status_t stream_launch(void *self, int device, const weir_backend_stream_t *stream,
                                   weir_backend_call_t *call) {
    const weir__cuda_session_t *session = self;
    void *token = weir__token_issue(&session->devices[device], stream, call);
    if (token == NULL) return WEIR_ERROR_OUT_OF_MEMORY;
    weir_status_t status = WEIR__CUDA(session, cuLaunchHostFunc, stream->native, weir__token_redeem, token);
    if (status != WEIR_OK) (void)weir__token_return(token);
    return status;
}

/* ---- Events ---- */

/* A waiter may block on any event, and without the flag it would spin. */
static weir_status_t event_create(void *self, int device, uint32_t flags, void **out) {
    const weir__cuda_session_t *session = self;
    unsigned untimed = (flags & WEIR_EVENT_TIMING) == 0 ? WEIR__CUDA_EVENT_DISABLE_TIMING : 0;
    return created(WEIR__CUDA(session, cuEventCreate, out, untimed | WEIR__CUDA_EVENT_BLOCKING_SYNC));
}

static weir_status_t event_destroy(void *self, int device, void *event) {
    const weir__cuda_session_t *session = self;
    return weir__cuda_released(WEIR__CUDA(session, cuEventDestroy_v2, event));
}

static weir_status_t event_record(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuEventRecord, event, stream->native);
}

static weir_status_t event_query(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cuda_session_t *session = self;
    return answer(session, "cuEventQuery", session->api.cuEventQuery(event));
}

static weir_status_t event_synchronize(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cuda_session_t *session = self;
    return WEIR__CUDA(session, cuEventSynchronize, event);
}

static weir_status_t event_elapsed(void *self, int device, void *start, void *end, int64_t *out_ns) {
    const weir__cuda_session_t *session = self;
    float milliseconds = 0;
    weir_status_t status = WEIR__CUDA(session, cuEventElapsedTime, &milliseconds, start, end);
    *out_ns = (int64_t)((double)milliseconds * 1e6);
    return status;
}

/* NOLINTEND(misc-unused-parameters) */

const weir_backend_t *weir__cuda_entry(const weir_backend_host_t *host) {
    (void)host;
    static const char *const keys[] = {"library", "batch", NULL};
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
        .stream_wait_native = stream_wait_event,
        .event_native = weir__event_is_native,
        .event_create = event_create,
        .event_destroy = event_destroy,
        .event_record = event_record,
        .event_synchronize = event_synchronize,
        .memory_alloc = weir__cuda_memory_alloc,
        .memory_free = weir__cuda_memory_free,
        .copy = weir__cuda_copy,
        .stream_query = stream_query,
        .event_query = event_query,
        .stream_launch = stream_launch,
        .stream_copy = weir__cuda_stream_copy,
        .stream_fill = weir__cuda_stream_fill,
        .event_elapsed = event_elapsed,
        .device_current = weir__cuda_device_current,
        .memory_info = weir__cuda_memory_info,
        .check_import = check_import,
        .stream_quiesce = stream_quiesce,
        .device_is_bound = weir__cuda_device_is_bound,
        .stream_capture = weir__cuda_stream_capture,
        .capture_mode_exchange = weir__cuda_capture_mode_exchange,
        .capture_begin = weir__cuda_capture_begin,
        .capture_end = weir__cuda_capture_end,
        .graph_launch = weir__cuda_graph_launch,
        .graph_destroy = weir__cuda_graph_destroy,
        .host_register = weir__cuda_host_register,
        .host_unregister = weir__cuda_host_unregister,
        .stream_copy_batch = weir__cuda_stream_copy_batch,
        .peer_copy = weir__cuda_peer_copy,
        .peer_enable = weir__cuda_peer_enable,
    };
    return &table;
}
