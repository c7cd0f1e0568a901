#include "backends/sim/table.h"

#include <string.h>

#include "backends/sim/memory.h"
#include "backends/sim/session.h"
#include "backends/sim/stream.h"
#include "backends/vendor.h"
#include "base/error.h"
#include "base/text.h"

/* Declares `device`, or ends a slot whose call is refused or is to fail. */
#define BEGIN(self, index)                                                                                             \
    weir__sim_device_t *device = NULL;                                                                                 \
    weir_status_t status = weir__sim_begin(self, index, &device);                                                      \
    if (status != WEIR_OK) return status

/* The same for a call that a capture may forbid. */
#define BEGIN_UNSAFE(self, index, native)                                                                              \
    BEGIN(self, index);                                                                                                \
    if ((status = weir__sim_check_unsafe(device, native, NULL)) != WEIR_OK) return status

static bool lacks(const void *self, weir__sim_feature_t feature) {
    return ((const weir__sim_session_t *)self)->lacks[feature];
}

static weir_status_t check_health(weir__sim_device_t *device) {
    return weir__sim_report(device, atomic_load(&device->fault));
}

/* ---- Devices ---- */

/* No driver that captures lacks any of these. */
static bool can_capture(const void *self) {
    return !lacks(self, WEIR__SIM_CAPTURE) && !lacks(self, WEIR__SIM_STREAM_QUERY) &&
           !lacks(self, WEIR__SIM_EVENT_QUERY) && !lacks(self, WEIR__SIM_ASYNC_COPY) &&
           !lacks(self, WEIR__SIM_SAFE_EVENTS);
}

static weir_status_t open_backend(const weir_backend_host_t *host, weir_backend_t *table,
                                  weir_backend_instance_t *out) {
    weir__sim_session_t *session = NULL;
    weir_status_t status = weir__sim_session_open(host, &session);
    if (status != WEIR_OK) return status;
    if (lacks(session, WEIR__SIM_STREAM_QUERY)) table->stream_query = NULL;
    if (lacks(session, WEIR__SIM_EVENT_QUERY)) table->event_query = NULL;
    if (lacks(session, WEIR__SIM_HOST_FN)) table->stream_launch = NULL;
    if (lacks(session, WEIR__SIM_ASYNC_COPY)) table->stream_copy = NULL;
    if (lacks(session, WEIR__SIM_ASYNC_COPY)) table->stream_fill = NULL;
    if (lacks(session, WEIR__SIM_TIMING)) table->event_elapsed = NULL;
    if (lacks(session, WEIR__SIM_ABORT)) table->stream_abort = NULL;
    if (lacks(session, WEIR__SIM_ABORT)) table->device_abort = NULL;
    if (lacks(session, WEIR__SIM_REPAIR)) table->device_repair = NULL;
    if (lacks(session, WEIR__SIM_MEMORY_INFO)) table->memory_info = NULL;
    if (lacks(session, WEIR__SIM_HOST_REGISTER)) table->host_register = NULL;
    if (lacks(session, WEIR__SIM_PEER_COPY)) table->peer_copy = NULL;
    if (!can_capture(session)) table->stream_capture = NULL;
    if (!can_capture(session)) table->capture_mode_exchange = NULL;
    out->self = session;
    out->device_count = (int64_t)session->device_count;
    weir__text_copy(out->version, sizeof out->version, weir_version());
    return WEIR_OK;
}

static void close_backend(void *self) {
    weir__sim_session_close(self);
}

static weir_status_t device_describe(void *self, int index, weir_backend_device_t *out) {
    (void)index;
    weir__text_copy(out->name, sizeof out->name, "Weir simulator");
    out->capabilities =
        WEIR_CAP_TIMING | WEIR_CAP_ASYNC_COPY | WEIR_CAP_ASYNC_HOST_FN | WEIR_CAP_ABORT | WEIR_CAP_CAPTURE;
    if (!lacks(self, WEIR__SIM_PRIORITY)) out->capabilities |= WEIR_CAP_PRIORITY;
    if (!lacks(self, WEIR__SIM_CROSS_DEVICE_WAIT)) out->capabilities |= WEIR_CAP_CROSS_DEVICE_WAIT;
    if (lacks(self, WEIR__SIM_EVENT_REUSE)) out->quirks |= WEIR_BACKEND_QUIRK_EVENTS_SINGLE_USE;
    if (lacks(self, WEIR__SIM_SAFE_EVENTS)) out->quirks |= WEIR_BACKEND_QUIRK_EVENTS_SPREAD_FAULTS;
    out->max_events = ((const weir__sim_session_t *)self)->max_events;
    return WEIR_OK;
}

static bool device_is_bound(void *self, int index) {
    return weir__sim_thread.binding == ((const weir__sim_session_t *)self)->machine->devices[index].binding;
}

static weir_status_t device_bind(void *self, int index, void **out_saved) {
    uintptr_t before = weir__sim_thread.binding;
    weir__sim_device_t *device = &((weir__sim_session_t *)self)->machine->devices[index];
    weir__sim_thread.binding = device->binding;
    weir_status_t status = weir__sim_begin(self, index, &device);
    if (status != WEIR_OK) weir__sim_thread.binding = before;
    *out_saved = weir__sim_native(before);
    return status;
}

static void device_restore(void *self, void *saved) {
    (void)self;
    weir__sim_thread.binding = (uintptr_t)saved;
}

static weir_status_t device_current(void *self, int *out) {
    weir__sim_session_t *session = self;
    *out = weir__sim_bound_index(session->machine);
    return weir__sim_begin_unbound(session);
}

static weir_status_t device_abort(void *self, int index) {
    BEGIN(self, index);
    weir__sim_fail_streams(device, weir__sim_pack(WEIR_ERROR_ABORTED, WEIR__SIM_CODE_BASE + WEIR_ERROR_ABORTED));
    return WEIR_OK;
}

static weir_status_t device_repair(void *self, int index, uint64_t flags) {
    (void)flags;
    BEGIN(self, index);
    weir__sim_fault_t fault = atomic_load(&device->fault);
    if (weir__sim_status(fault) == WEIR_ERROR_DEVICE_FAULT)
        (void)atomic_compare_exchange_strong(&device->fault, &fault, 0);
    return check_health(device);
}

static weir_status_t translate(void *self, int device, const weir_backend_stream_t *stream, int code) {
    (void)device;
    (void)stream;
    const weir_backend_host_t *host = ((const weir__sim_session_t *)self)->host;
    bool own = code > WEIR__SIM_CODE_BASE + WEIR_NOT_READY && code <= WEIR__SIM_CODE_BASE + WEIR_ERROR_CAPTURING;
    if (!own) return host->fail(WEIR_ERROR_BACKEND, code, "its code is none of the simulator's");
    return host->fail((weir_status_t)(code - WEIR__SIM_CODE_BASE), code, "the simulator refused a launch");
}

/* ---- Streams ---- */

static weir_status_t check_stream_options(void *self, int index, const weir_backend_options_t *options) {
    (void)index;
    bool stops = true;
    (void)self;
    return weir__sim_read_failure_mode(options, &stops);
}

static weir_status_t stream_create(void *self, int index, weir_priority_t priority,
                                   const weir_backend_options_t *options, weir_backend_stream_t *out) {
    (void)priority;
    BEGIN(self, index);
    bool stops = true;
    if ((status = check_health(device)) == WEIR_OK) status = weir__sim_read_failure_mode(options, &stops);
    if (status != WEIR_OK) return status;
    if (!weir__sim_charge(&device->streams, 1, ((const weir__sim_session_t *)self)->max_streams)) {
        return weir__sim_refuse(WEIR_ERROR_EXHAUSTED, "the simulated device has no stream left");
    }
    if ((status = weir__sim_stream_create(device, stops, &out->native)) != WEIR_OK)
        atomic_fetch_sub(&device->streams, 1);
    if (stops) out->flags |= WEIR_BACKEND_STREAM_STOPS_AT_FAULT;
    return status;
}

static weir_status_t retain_stream(void *self, int index, const weir_backend_stream_t *stream,
                                   weir__sim_stream_t **out) {
    BEGIN_UNSAFE(self, index, stream->native);
    return weir__sim_stream_retain(device, stream->native, out);
}

static weir_status_t stream_destroy(void *self, int index, const weir_backend_stream_t *stream) {
    weir__sim_device_t *device = &((weir__sim_session_t *)self)->machine->devices[index];
    if ((stream->flags & WEIR_BACKEND_STREAM_IMPORTED) != 0)
        return weir__sim_misuse(device, "it is an imported stream");
    weir__sim_stream_t *retained = NULL;
    weir_status_t status = retain_stream(self, index, stream, &retained);
    if (status != WEIR_OK) return status;
    if ((status = weir__sim_stream_destroy(retained)) == WEIR_OK) atomic_fetch_sub(&device->streams, 1);
    weir__sim_stream_release(retained);
    return status;
}

static weir_status_t stream_wait_for(void *self, int index, const weir_backend_stream_t *stream, uint64_t timeout) {
    weir__sim_stream_t *retained = NULL;
    weir_status_t status = retain_stream(self, index, stream, &retained);
    if (status != WEIR_OK) return status;
    status = weir__sim_stream_wait(retained, timeout);
    weir__sim_stream_release(retained);
    return status == WEIR_ERROR_TIMEOUT && timeout == 0 ? WEIR_NOT_READY : status;
}

static weir_status_t stream_query(void *self, int index, const weir_backend_stream_t *stream) {
    return stream_wait_for(self, index, stream, 0);
}

static weir_status_t stream_synchronize(void *self, int index, const weir_backend_stream_t *stream) {
    return stream_wait_for(self, index, stream, WEIR_FOREVER);
}

static weir_status_t stream_abort(void *self, int index, const weir_backend_stream_t *stream) {
    weir__sim_stream_t *retained = NULL;
    weir_status_t status = retain_stream(self, index, stream, &retained);
    if (status != WEIR_OK) return status;
    weir__sim_stream_abort(retained);
    weir__sim_stream_release(retained);
    return WEIR_OK;
}

static int run_call(void *arg) {
    weir_backend_call_t *call = arg;
    return call->run(call);
}

WEIR__HOT static weir_status_t stream_launch(void *self, int index, const weir_backend_stream_t *stream,
                                             weir_backend_call_t *call) {
    BEGIN(self, index);
    return weir__sim_enqueue(device, stream->native, &(weir__sim_command_t){WEIR__SIM_CALL, .call = {run_call, call}});
}

/* ---- Events ---- */

static weir_status_t event_create(void *self, int index, uint32_t flags, void **out) {
    BEGIN(self, index);
    if ((status = check_health(device)) != WEIR_OK) return status;
    if (!weir__sim_charge(&device->events, 1, ((const weir__sim_session_t *)self)->max_events)) {
        return weir__sim_refuse(WEIR_ERROR_EXHAUSTED, "the simulated device has no event left");
    }
    weir__sim_signal_t *event = weir__sim_signal_create(&weir__sim_events, device, device, WEIR__SIM_UNRECORDED,
                                                        (flags & WEIR_EVENT_TIMING) != 0);
    if (event == NULL) {
        atomic_fetch_sub(&device->events, 1);
        return WEIR_ERROR_OUT_OF_MEMORY;
    }
    uint64_t live = atomic_load(&device->events);
    uint64_t peak = atomic_load(&device->peak_events);
    while (peak < live && !atomic_compare_exchange_weak(&device->peak_events, &peak, live)) {
    }
    *out = weir__sim_native(weir__slot_id(&event->slot));
    weir__slot_release(&event->slot);
    return WEIR_OK;
}

typedef enum { AT_REST = 1 << 0, FRESH = 1 << 1, RECORDED = 1 << 2, TIMED = 1 << 3, ANY_DEVICE = 1 << 4 } demands_t;

static const char *find_misuse(const weir__sim_signal_t *event, const weir__sim_device_t *device, unsigned demands) {
    weir__sim_signal_state_t state = atomic_load(&event->state);
    bool in_use = state == WEIR__SIM_PENDING || atomic_load(&event->waits) > 0;
    if ((demands & ANY_DEVICE) == 0 && event->device != device) return "the native event is another device's";
    if ((demands & AT_REST) != 0 && in_use) return "the native event's record, or a wait on it, is still pending";
    if ((demands & FRESH) != 0 && state != WEIR__SIM_UNRECORDED) return "a single-use event was recorded again";
    if ((demands & RECORDED) != 0 && state == WEIR__SIM_UNRECORDED && atomic_load(&event->capture) == 0)
        return "the native event was never recorded";
    if ((demands & TIMED) != 0 && (!event->timing || state != WEIR__SIM_FIRED)) return "the native event has no time";
    return NULL;
}

static weir_status_t retain_event(weir__sim_device_t *device, void *native, unsigned demands,
                                  weir__sim_signal_t **out) {
    *out = weir__handle_retain(&weir__sim_events, (uintptr_t)native);
    const char *misuse =
        *out != NULL ? find_misuse(*out, device, demands) : "the native event is dead, or never was one";
    if (misuse == NULL) return WEIR_OK;
    if (*out != NULL) weir__slot_release(&(*out)->slot);
    (void)weir__sim_misuse(device, misuse);
    return WEIR_ERROR_BACKEND;
}

static weir_status_t event_destroy(void *self, int index, void *native) {
    BEGIN(self, index);
    weir__sim_signal_t *event = NULL;
    if ((status = retain_event(device, native, AT_REST, &event)) != WEIR_OK) return status;
    if (weir__slot_invalidate(&event->slot)) atomic_fetch_sub(&device->events, 1);
    weir__slot_release(&event->slot);
    return WEIR_OK;
}

WEIR__HOT static weir_status_t enqueue_event(void *self, int index, const weir_backend_stream_t *stream, void *native,
                                             weir__sim_command_kind_t kind, unsigned demands) {
    BEGIN(self, index);
    weir__sim_signal_t *event = NULL;
    if ((status = retain_event(device, native, demands, &event)) != WEIR_OK) return status;
    return weir__sim_enqueue(device, stream->native, &(weir__sim_command_t){kind, .signal = event});
}

static weir_status_t event_record(void *self, int index, const weir_backend_stream_t *stream, void *native) {
    unsigned demands = lacks(self, WEIR__SIM_EVENT_REUSE) ? FRESH : AT_REST;
    return enqueue_event(self, index, stream, native, WEIR__SIM_RECORD, demands);
}

static weir_status_t stream_wait_event(void *self, int index, const weir_backend_stream_t *stream, void *native) {
    unsigned demands = lacks(self, WEIR__SIM_CROSS_DEVICE_WAIT) ? RECORDED : RECORDED | ANY_DEVICE;
    return enqueue_event(self, index, stream, native, WEIR__SIM_WAIT, demands);
}

static weir_status_t event_wait_for(void *self, int index, const weir_backend_stream_t *stream, void *native,
                                    uint64_t timeout) {
    (void)stream;
    BEGIN(self, index);
    weir__sim_signal_t *event = NULL;
    if ((status = retain_event(device, native, RECORDED, &event)) != WEIR_OK) return status;
    if ((status = weir__sim_check_unsafe(device, NULL, event)) == WEIR_OK)
        status = weir__sim_signal_wait(event, timeout) ? weir__sim_report(device, event->fault) : WEIR_NOT_READY;
    weir__slot_release(&event->slot);
    return status;
}

static weir_status_t event_query(void *self, int index, const weir_backend_stream_t *stream, void *native) {
    return event_wait_for(self, index, stream, native, 0);
}

static weir_status_t event_synchronize(void *self, int index, const weir_backend_stream_t *stream, void *native) {
    return event_wait_for(self, index, stream, native, WEIR_FOREVER);
}

static weir_status_t event_elapsed(void *self, int index, void *start, void *end, int64_t *out_ns) {
    BEGIN_UNSAFE(self, index, NULL);
    void *const natives[] = {start, end};
    int64_t times[2];
    for (int i = 0; i < 2; i++) {
        weir__sim_signal_t *event = NULL;
        if ((status = retain_event(device, natives[i], TIMED, &event)) != WEIR_OK) return status;
        times[i] = (int64_t)event->time;
        weir__slot_release(&event->slot);
    }
    *out_ns = times[1] - times[0];
    return WEIR_OK;
}

/* ---- Memory ---- */

static weir_status_t memory_info(void *self, int index, uint64_t *out_free, uint64_t *out_total) {
    weir__sim_session_t *session = self;
    *out_total = session->memory;
    *out_free =
        session->memory - weir__min(session->memory, atomic_load(&session->machine->devices[index].device_bytes));
    return weir__sim_begin_unbound(session);
}

static weir_status_t memory_alloc(void *self, int index, weir_memory_t kind, size_t size, void **out) {
    BEGIN_UNSAFE(self, index, NULL);
    if ((status = check_health(device)) != WEIR_OK) return status;
    return weir__sim_alloc(device, kind, size, ((const weir__sim_session_t *)self)->memory, out);
}

static weir_status_t memory_free(void *self, int index, weir_memory_t kind, void *pointer) {
    BEGIN_UNSAFE(self, index, NULL);
    return weir__sim_free(device, kind, pointer);
}

static weir_status_t copy_now(void *self, int index, const weir_backend_copy_t *copy) {
    BEGIN_UNSAFE(self, index, NULL);
    if ((status = check_health(device)) == WEIR_OK) memcpy(copy->dst, copy->src, copy->size);
    return status;
}

static weir_status_t stream_copy(void *self, int index, const weir_backend_stream_t *stream,
                                 const weir_backend_copy_t *copy) {
    BEGIN(self, index);
    if ((copy->flags & WEIR_BACKEND_COPY_PAGEABLE) != 0 && lacks(self, WEIR__SIM_PAGEABLE_COPY)) {
        return weir__sim_refuse(WEIR_ERROR_UNSUPPORTED, "the destination is pageable");
    }
    if (copy->direction == WEIR_COPY_TO_DEVICE && !weir__sim_is_pinned(device->machine, copy->src, copy->size)) {
        return weir__sim_misuse(device, "the source of a queued copy is pageable");
    }
    weir__sim_command_t command = {WEIR__SIM_COPY, .memory = {copy->dst, copy->src, copy->size}};
    return weir__sim_enqueue(device, stream->native, &command);
}

static weir_status_t stream_fill(void *self, int index, const weir_backend_stream_t *stream, void *dst, uint8_t value,
                                 size_t size) {
    BEGIN(self, index);
    weir__sim_command_t command = {WEIR__SIM_FILL, value, .memory = {dst, NULL, size}};
    return weir__sim_enqueue(device, stream->native, &command);
}

static weir_status_t host_register(void *self, int index, void *pointer, size_t size) {
    BEGIN_UNSAFE(self, index, NULL);
    return weir__sim_register(device, pointer, size);
}

static weir_status_t host_unregister(void *self, int index, void *pointer) {
    BEGIN_UNSAFE(self, index, NULL);
    return weir__sim_unregister(device, pointer);
}

static weir_status_t peer_copy(void *self, int index, const weir_backend_stream_t *stream, int dst_device,
                               int src_device, const weir_copy_range_t *range) {
    (void)dst_device;
    (void)src_device;
    weir_backend_copy_t copy = {sizeof copy, range->dst, range->src, range->size, WEIR_COPY_ON_DEVICE, 0};
    return stream != NULL ? stream_copy(self, index, stream, &copy) : copy_now(self, index, &copy);
}

/* ---- Graphs ---- */

/* It is neither counted nor failed, so that the calls which a program counts on do not depend on it. */
static weir_status_t stream_capture(void *self, int index, const weir_backend_stream_t *stream, uint64_t *out_id) {
    *out_id = weir__sim_capture_id(&((weir__sim_session_t *)self)->machine->devices[index], stream->native);
    return WEIR_OK;
}

static bool capture_mode_exchange(void *self, int *mode) {
    (void)self;
    weir__sim_exchange_mode(mode);
    return true;
}

static weir_status_t capture_begin(void *self, int index, const weir_backend_stream_t *stream) {
    BEGIN(self, index);
    return weir__sim_capture_begin(device, stream->native, ((const weir__sim_session_t *)self)->capture_mode);
}

static weir_status_t capture_end(void *self, int index, const weir_backend_stream_t *stream, void **out_graph) {
    BEGIN(self, index);
    return weir__sim_capture_end(device, stream->native, (weir__sim_graph_t **)out_graph);
}

static weir_status_t graph_launch(void *self, int index, const weir_backend_stream_t *stream, void *graph) {
    BEGIN(self, index);
    return weir__sim_enqueue(device, stream->native, &(weir__sim_command_t){WEIR__SIM_GRAPH, .graph = graph});
}

static weir_status_t graph_destroy(void *self, int index, void *graph) {
    BEGIN(self, index);
    return weir__sim_graph_destroy(device, graph);
}

const weir_backend_t *weir__sim_entry(const weir_backend_host_t *host) {
    (void)host;
    static const char *const keys[] = {"devices", "max_streams",  "max_events", "memory",
                                       "without", "capture_mode", NULL};
    static const char *const stream_keys[] = {"failure_mode", NULL};
    static const weir_backend_t table = {
        .struct_size = sizeof table,
        .name = "sim",
        .keys = keys,
        .stream_keys = stream_keys,
        .open = open_backend,
        .close = close_backend,
        .device_describe = device_describe,
        .device_bind = device_bind,
        .device_restore = device_restore,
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
        .memory_alloc = memory_alloc,
        .memory_free = memory_free,
        .copy = copy_now,
        .stream_query = stream_query,
        .event_query = event_query,
        .stream_launch = stream_launch,
        .stream_copy = stream_copy,
        .stream_fill = stream_fill,
        .event_elapsed = event_elapsed,
        .stream_abort = stream_abort,
        .device_abort = device_abort,
        .device_repair = device_repair,
        .device_current = device_current,
        .memory_info = memory_info,
        .check_stream_options = check_stream_options,
        .device_is_bound = device_is_bound,
        .stream_capture = stream_capture,
        .capture_mode_exchange = capture_mode_exchange,
        .capture_begin = capture_begin,
        .capture_end = capture_end,
        .graph_launch = graph_launch,
        .graph_destroy = graph_destroy,
        .host_register = host_register,
        .host_unregister = host_unregister,
        .peer_copy = peer_copy,
    };
    return &table;
}
