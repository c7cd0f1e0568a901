/* In-order queues are the streams, markers the events, and shared virtual memory the memory. */
#include "backends/opencl/table.h"

#include <stdlib.h>

#include "backends/opencl/calls.h"
#include "backends/opencl/context.h"
#include "backends/opencl/ledger.h"
#include "base/error.h"

enum { ALIGNMENT = 64 };

/* Read and written in the core's order: never while it is being recorded. */
typedef struct {
    void *marker;              /* NULL until it is recorded */
    weir__cl_ledger_t *ledger; /* of its stream, which outlasts every question about the marker */
    uint64_t number;           /* in that */
    int failure;               /* of an earlier command, which the marker came too late to share; or 0 */
    void *context;             /* of that stream */
} event_t;

/* Queues and events know their own device, so most slots have no use for its number. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static void device_restore(void *self, void *saved) {
}

static weir_status_t translate(void *self, int device, const weir_backend_stream_t *stream, int code) {
    weir_status_t status = weir__cl_check(self, "OpenCL", code);
    if (weir__is_fault(status)) weir__cl_ledger_fail(stream->state, code);
    return status;
}

/* A queue need not start anything until it is flushed. If this fails, the flush of any later wait or record will do. */
static void flush(const weir__cl_session_t *session, const weir_backend_stream_t *stream) {
    (void)session->api.clFlush(stream->native);
}

/* Weir does not have the events of a submit function's commands, so a marker must be there to fail with them. */
static void stream_flush(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__cl_session_t *session = self;
    void *marker = NULL;
    if (session->api.clEnqueueMarkerWithWaitList(stream->native, 0, NULL, &marker) == 0)
        weir__cl_ledger_keep(stream->state, marker);
    flush(session, stream);
}

/* Enters a command that `call` has enqueued. */
static weir_status_t enter(weir__cl_session_t *session, const weir_backend_stream_t *stream, const char *call, int code,
                           void *event) {
    if (code != 0) return weir__cl_check(session, call, code);
    (void)weir__cl_ledger_add(stream->state, event);
    flush(session, stream);
    return WEIR_OK;
}

/* Waits for a marker, and gives the outcome of it and of the ledger up to `number`. */
static weir_status_t await_marker(const weir__cl_session_t *session, int device, weir__cl_ledger_t *ledger,
                                  void *marker, uint64_t number) {
    int status = 0;
    int code = weir__cl_await_status(&session->api, marker, &status);
    if (code != 0) return weir__cl_check(session, "clWaitForEvents", code);
    if (status < 0) weir__cl_ledger_fail(ledger, status);
    code = weir__cl_ledger_settle(ledger, number, &status);
    return status < 0 ? weir__cl_command_failed(session, device, status)
                      : weir__cl_check(session, "clGetEventInfo", code);
}

/* ---- Streams ---- */

/* An import may be in a context of its owner's. A failure to tell is left for the next call to find. */
static void *context_of(const weir__cl_session_t *session, int device, const weir_backend_stream_t *stream) {
    void *context = weir__cl_context(session, device)->native;
    if ((stream->flags & WEIR_BACKEND_STREAM_IMPORTED) != 0 && stream->native != NULL)
        (void)session->api.clGetCommandQueueInfo(stream->native, WEIR__CL_QUEUE_CONTEXT, sizeof context, &context,
                                                 NULL);
    return context;
}

/* Memory and events serve one context. After this refusal the core waits on the host instead. */
static weir_status_t check_context(const weir__cl_session_t *session, int device, const weir_backend_stream_t *stream,
                                   const void *needed) {
    if (needed == NULL) needed = weir__cl_context(session, device)->native;
    return context_of(session, device, stream) == needed
               ? WEIR_OK
               : WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "the queue is in another context");
}

static weir_status_t stream_launch(void *self, int device, const weir_backend_stream_t *stream,
                                   weir_backend_call_t *call) {
    weir_status_t status = check_context(self, device, stream, NULL);
    return status == WEIR_OK ? weir__cl_stream_launch(self, device, stream, call) : status;
}

static weir_status_t import_open(void *self, int device, weir_backend_stream_t *stream) {
    const weir__cl_session_t *session = self;
    if (stream->state == NULL) stream->state = weir__cl_ledger_create(&session->api);
    return stream->state != NULL ? WEIR_OK : WEIR__NO_MEMORY("a stream");
}

static weir_status_t import_close(void *self, int device, const weir_backend_stream_t *stream) {
    weir__cl_ledger_destroy(stream->state);
    return WEIR_OK;
}

static weir_status_t stream_create(void *self, int device, weir_priority_t priority,
                                   const weir_backend_options_t *options, weir_backend_stream_t *out) {
    const weir__cl_session_t *session = self;
    if ((out->state = weir__cl_ledger_create(&session->api)) == NULL) return WEIR__NO_MEMORY("a stream");
    weir_status_t status = weir__cl_queue_create(session, device, &out->native);
    if (status != WEIR_OK) weir__cl_ledger_destroy(out->state);
    return status;
}

static weir_status_t stream_destroy(void *self, int device, const weir_backend_stream_t *stream) {
    weir__cl_session_t *session = self;
    int failure = 0;
    weir__cl_await_calls(session, stream->native); /* its last worker may still be leaving */
    (void)weir__cl_ledger_settle(stream->state, UINT64_MAX, &failure);
    weir_status_t status = weir__cl_queue_release(session, device, stream->native, failure == 0);
    if (status == WEIR_OK) weir__cl_ledger_destroy(stream->state);
    return status;
}

static weir_status_t check_import(void *self, int device, void *native) {
    const weir__cl_session_t *session = self;
    void *its_device = NULL;
    uint64_t properties = 0;
    if (native == NULL) return WEIR_OK;
    weir_status_t status =
        WEIR__CL(session, clGetCommandQueueInfo, native, WEIR__CL_QUEUE_DEVICE, sizeof its_device, &its_device, NULL);
    if (status == WEIR_OK)
        status = WEIR__CL(session, clGetCommandQueueInfo, native, WEIR__CL_QUEUE_PROPERTIES, sizeof properties,
                          &properties, NULL);
    if (status != WEIR_OK) return status;
    if (its_device != session->devices[device].id) return WEIR__INVALID("the queue is another device's");
    if ((properties & WEIR__CL_QUEUE_OUT_OF_ORDER) == 0) return WEIR_OK;
    return WEIR__INVALID(
        "the queue runs its commands out of order; make it without CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE");
}

/* The marker fails with a kernel of the user's, of which clFinish would say nothing. */
static weir_status_t stream_synchronize(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__cl_session_t *session = self;
    void *marker = NULL;
    if (stream->native == NULL) return WEIR_OK; /* OpenCL has no default queue, so nothing can be on it */
    weir_status_t status = WEIR__CL(session, clEnqueueMarkerWithWaitList, stream->native, 0, NULL, &marker);
    if (status != WEIR_OK) return status;
    status = await_marker(session, device, stream->state, marker, UINT64_MAX);
    if (status == WEIR_OK) (void)session->api.clReleaseEvent(marker);
    if (status != WEIR_OK) weir__cl_ledger_keep(stream->state, marker);
    return status;
}

/* A marker may fail while commands ahead of it still run. */
static weir_status_t stream_quiesce(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    weir__cl_session_t *session = self;
    if (stream == NULL) return await_marker(session, device, NULL, ((const event_t *)event)->marker, 0);
    weir__cl_await_calls(session, stream->native);
    return WEIR__CL(session, clFinish, stream->native);
}

static weir_status_t enqueue_barrier(const weir__cl_session_t *session, const weir_backend_stream_t *stream,
                                     void *source) {
    void *barrier = NULL;
    weir_status_t status = weir__cl_ledger_reserve(stream->state);
    if (status == WEIR_OK)
        status = WEIR__CL(session, clEnqueueBarrierWithWaitList, stream->native, 1, &source, &barrier);
    if (status == WEIR_OK) (void)weir__cl_ledger_add(stream->state, barrier);
    return status;
}

/* PoCL hangs on a wait for a command that has already failed, so the ledger stands in for that. */
static weir_status_t stream_wait_event(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cl_session_t *session = self;
    const event_t *source = event;
    int state = 0;
    weir_status_t status =
        weir__cl_check(session, "clGetEventInfo", weir__cl_read_status(&session->api, source->marker, &state));
    if (source->failure != 0) state = source->failure;
    if (status == WEIR_OK && state < 0) weir__cl_ledger_fail_next(stream->state, state);
    if (status != WEIR_OK || state < 0) return status;
    if (state == WEIR__CL_COMPLETE) return WEIR__CL(session, clWaitForEvents, 1, &source->marker);
    status = check_context(session, device, stream, source->context);
    return status == WEIR_OK ? enqueue_barrier(session, stream, source->marker) : status;
}

static weir_status_t stream_wait_native(void *self, int device, const weir_backend_stream_t *stream, void *native) {
    const weir__cl_session_t *session = self;
    int state = 0;
    weir_status_t status =
        weir__cl_check(session, "clGetEventInfo", weir__cl_read_status(&session->api, native, &state));
    if (status != WEIR_OK) return status;
    if (state < 0) return WEIR__FAIL(WEIR_ERROR_STREAM_FAULT, "it waits for a native event that has failed");
    return state == WEIR__CL_COMPLETE ? WEIR__CL(session, clWaitForEvents, 1, &native)
                                      : enqueue_barrier(session, stream, native);
}

/* ---- Events ---- */

static weir_status_t event_create(void *self, int device, uint32_t flags, void **out) {
    return (*out = calloc(1, sizeof(event_t))) != NULL ? WEIR_OK : WEIR__NO_MEMORY("an event");
}

static void *event_native(void *self, void *event) {
    return ((event_t *)event)->marker;
}

static void forget_marker(const weir__cl_session_t *session, event_t *event) {
    if (event->marker != NULL) (void)session->api.clReleaseEvent(event->marker);
    event->marker = NULL;
}

static weir_status_t event_destroy(void *self, int device, void *event) {
    forget_marker(self, event);
    free(event);
    return WEIR_OK;
}

static weir_status_t event_record(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cl_session_t *session = self;
    event_t *recorded = event;
    forget_marker(session, recorded);
    recorded->context = context_of(session, device, stream);
    weir_status_t status = weir__cl_ledger_reserve(stream->state);
    if (status == WEIR_OK)
        status = WEIR__CL(session, clEnqueueMarkerWithWaitList, stream->native, 0, NULL, &recorded->marker);
    if (status != WEIR_OK) return status;
    (void)session->api.clRetainEvent(recorded->marker);
    recorded->ledger = stream->state;
    recorded->number = weir__cl_ledger_add(stream->state, recorded->marker);
    recorded->failure = 0;
    (void)weir__cl_ledger_settle(stream->state, recorded->number, &recorded->failure);
    return WEIR__CL(session, clFlush, stream->native);
}

static weir_status_t event_synchronize(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const event_t *recorded = event;
    return await_marker(self, device, recorded->ledger, recorded->marker, recorded->number);
}

/* Reading CL_COMPLETE does not make the work's writes visible; the wait, which then returns at once, does. */
static weir_status_t event_query(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__cl_session_t *session = self;
    int state = 0;
    int code = weir__cl_read_status(&session->api, ((const event_t *)event)->marker, &state);
    if (code != 0) return weir__cl_check(session, "clGetEventInfo", code);
    return state > WEIR__CL_COMPLETE ? WEIR_NOT_READY : event_synchronize(self, device, stream, event);
}

static weir_status_t read_time(const weir__cl_session_t *session, const event_t *event, uint64_t *out) {
    return WEIR__CL(session, clGetEventProfilingInfo, event->marker, WEIR__CL_PROFILING_END, sizeof *out, out, NULL);
}

static weir_status_t event_elapsed(void *self, int device, void *start, void *end, int64_t *out_ns) {
    uint64_t times[2] = {0};
    weir_status_t status = read_time(self, start, &times[0]);
    if (status == WEIR_OK) status = read_time(self, end, &times[1]);
    *out_ns = (int64_t)(times[1] - times[0]);
    return status;
}

/* ---- Memory ---- */

/* The host may touch only the fine-grained kind of SVM. A device without it copies from any host memory. */
static bool is_svm(const weir__cl_device_t *device, weir_memory_t kind) {
    return kind == WEIR_MEMORY_DEVICE || (device->svm & WEIR__CL_SVM_FINE) != 0;
}

static weir_status_t memory_alloc(void *self, int device, weir_memory_t kind, size_t size, void **out) {
    const weir__cl_session_t *session = self;
    const weir__cl_device_t *owner = &session->devices[device];
    if (!is_svm(owner, kind)) return posix_memalign(out, ALIGNMENT, size) == 0 ? WEIR_OK : WEIR__NO_MEMORY("the block");
    uint64_t flags = WEIR__CL_MEMORY_READ_WRITE | (kind == WEIR_MEMORY_DEVICE ? 0 : WEIR__CL_MEMORY_FINE);
    *out =
        session->api.clSVMAlloc(weir__cl_context(session, device)->native, flags, size, 0); /* aligned for any type */
    if (*out != NULL) return WEIR_OK;
    return WEIR__FAIL(WEIR_ERROR_OUT_OF_MEMORY, "clSVMAlloc: out of memory, or more than the device's largest block");
}

static weir_status_t memory_free(void *self, int device, weir_memory_t kind, void *pointer) {
    const weir__cl_session_t *session = self;
    const weir__cl_device_t *owner = &session->devices[device];
    if (is_svm(owner, kind)) {
        session->api.clSVMFree(weir__cl_context(session, device)->native, pointer);
    } else {
        free(pointer);
    }
    return WEIR_OK;
}

/* A queue copies any host memory in its order, so there is nothing to pin. */
static weir_status_t host_register(void *self, int device, void *pointer, size_t size) {
    return WEIR_OK;
}

static weir_status_t host_unregister(void *self, int device, void *pointer) {
    return WEIR_OK;
}

static weir_status_t copy_now(void *self, int device, const weir_backend_copy_t *copy) {
    const weir__cl_session_t *session = self;
    void *queue = weir__cl_context(session, device)->copy_queue;
    return WEIR__CL(session, clEnqueueSVMMemcpy, queue, true, copy->dst, copy->src, copy->size, 0, NULL, NULL);
}

static weir_status_t stream_copy(void *self, int device, const weir_backend_stream_t *stream,
                                 const weir_backend_copy_t *copy) {
    weir__cl_session_t *session = self;
    void *event = NULL;
    weir_status_t status = check_context(session, device, stream, NULL);
    if (status == WEIR_OK) status = weir__cl_ledger_reserve(stream->state);
    if (status != WEIR_OK) return status;
    int code =
        session->api.clEnqueueSVMMemcpy(stream->native, false, copy->dst, copy->src, copy->size, 0, NULL, &event);
    return enter(session, stream, "clEnqueueSVMMemcpy", code, event);
}

static weir_status_t stream_fill(void *self, int device, const weir_backend_stream_t *stream, void *dst, uint8_t value,
                                 size_t size) {
    weir__cl_session_t *session = self;
    void *event = NULL;
    weir_status_t status = check_context(session, device, stream, NULL);
    if (status == WEIR_OK) status = weir__cl_ledger_reserve(stream->state);
    if (status != WEIR_OK) return status;
    int code = session->api.clEnqueueSVMMemFill(stream->native, dst, &value, sizeof value, size, 0, NULL, &event);
    return enter(session, stream, "clEnqueueSVMMemFill", code, event);
}

/* NOLINTEND(misc-unused-parameters) */

const weir_backend_t *weir__opencl_entry(const weir_backend_host_t *host) {
    (void)host;
    static const char *const keys[] = {"library", "platform", "device_type", NULL};
    static const weir_backend_t table = {
        .struct_size = sizeof table,
        .name = "opencl",
        .keys = keys,
        .open = weir__cl_open,
        .close = weir__cl_close,
        .device_describe = weir__cl_device_describe,
        .device_bind = weir__cl_device_bind,
        .device_restore = device_restore,
        .translate = translate,
        .stream_create = stream_create,
        .stream_destroy = stream_destroy,
        .stream_synchronize = stream_synchronize,
        .stream_wait_event = stream_wait_event,
        .stream_wait_native = stream_wait_native,
        .event_native = event_native,
        .event_create = event_create,
        .event_destroy = event_destroy,
        .event_record = event_record,
        .event_synchronize = event_synchronize,
        .memory_alloc = memory_alloc,
        .memory_free = memory_free,
        .copy = copy_now,
        .event_query = event_query,
        .stream_launch = stream_launch,
        .stream_copy = stream_copy,
        .stream_fill = stream_fill,
        .event_elapsed = event_elapsed,
        .check_import = check_import,
        .import_open = import_open,
        .import_close = import_close,
        .stream_flush = stream_flush,
        .stream_quiesce = stream_quiesce,
        .host_register = host_register,
        .host_unregister = host_unregister,
    };
    return &table;
}
