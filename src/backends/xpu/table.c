#include "backends/xpu/table.h"

#include <stdlib.h>

#include "backends/xpu/errors.h"
#include "base/error.h"
#include "base/waiting.h"

/* A host copy of much more than this fails. */
#define LARGEST_COPY ((size_t)256 << 20)

#define CALL(check, session, function, ...) check(session, #function, (session)->api.function(__VA_ARGS__))
#define XPU(...) CALL(weir__xpu_check, __VA_ARGS__)
#define RELEASE(...) CALL(weir__xpu_check_release, __VA_ARGS__)

/* ---- Devices ---- */

static weir_status_t load(const weir_backend_host_t *host, weir__xpu_api_t *api) {
#define SYMBOL(need, result, name, parameters) WEIR__FUNCTION_SYMBOL(weir__xpu_api_t, need, name)
    static const weir_backend_symbol_t symbols[] = {WEIR__XPU_FUNCTIONS(SYMBOL){NULL, 0, 0}};
#undef SYMBOL
    static const char *const names[] = {"libxpurt.so.2", "libxpurt.so.1", "libxpurt.so", NULL};
    static const weir__directory_t directories[] = {
        {"KUNLUN_HOME", "/xre/so/"},
        {NULL, "/usr/local/xpu/so/"},
        {NULL, "/usr/local/xpu/lib64/"},
        {NULL, "/opt/xre/so/"},
        {NULL, NULL},
    };
    static const weir__vendor_library_t library = {"xpu.library", names, directories, symbols,
                                                   "install XRE 4 or 5 and put its libraries on LD_LIBRARY_PATH"};
    return weir__vendor_load(host, &library, api);
}

static weir_status_t count_devices(const weir__xpu_session_t *session, int *out) {
    weir_status_t status = XPU(session, xpu_device_count, out);
    if (status == WEIR_OK && *out > 0) return WEIR_OK;
    if (status == WEIR_OK) weir__error_set(0, "xpu_device_count gave %d", *out);
    weir__error_prefix("no XPU is visible");
    weir__error_append(": check xpu-smi, XPU_VISIBLE_DEVICES, CUDA_VISIBLE_DEVICES and the rights to /dev/xpu*");
    return WEIR_ERROR_UNAVAILABLE;
}

static weir_status_t open_xpu(const weir_backend_host_t *host, weir_backend_t *table, weir_backend_instance_t *out) {
    weir__xpu_session_t session = {.host = host};
    int count = 0;
    weir_status_t status = load(host, &session.api);
    if (status == WEIR_OK) status = count_devices(&session, &count);
    if (status != WEIR_OK) return status;
    if ((out->self = malloc(sizeof session)) == NULL) return WEIR__NO_MEMORY("the backend");
    *(weir__xpu_session_t *)out->self = session;
    out->device_count = count;

    uint32_t major = 0;
    uint32_t minor = 0;
    (void)session.api.xpu_get_runtime_version(&major, &minor);
    weir__text_append(out->version, sizeof out->version, "XRE %d (runtime %u.%u)", weir__xpu_is_xre5(&session) ? 5 : 4,
                      major, minor);
    if (session.api.xpu_event_query == NULL) table->event_query = NULL;
    if (session.api.xpu_memcpy_async == NULL) table->stream_copy = NULL;
    if (session.api.xpu_host_register == NULL || session.api.xpu_host_unregister == NULL) table->host_register = NULL;
    if (session.api.xpu_memcpy_peer == NULL) table->peer_copy = NULL;
    return WEIR_OK;
}

static void name_model(uint64_t model, char *out, size_t size) {
    static const char *const names[] = {"K200", "K100", "R200", "R300",  "R200-8F",   "R200-8FS",
                                        "R100", NULL,   "R420", "RG800", "RG800-PRO", "RM80"};
    if (model < WEIR__COUNT(names) && names[model] != NULL) {
        weir__text_append(out, size, "Kunlunxin %s", names[model]);
    } else {
        weir__text_append(out, size, "Kunlunxin KL%d, model %u", model >= WEIR__XPU_FIRST_KL3_MODEL ? 3 : 2,
                          (unsigned)model);
    }
}

static weir_status_t device_describe(void *self, int device, weir_backend_device_t *out) {
    const weir__xpu_session_t *session = self;
    uint64_t model = 0;
    if (session->api.xpu_device_get_attr(&model, WEIR__XPU_MODEL_ATTRIBUTE, device) == 0) {
        name_model(model, out->name, sizeof out->name);
    } else {
        weir__text_copy(out->name, sizeof out->name, "Kunlunxin XPU");
    }
    out->capabilities = WEIR_CAP_ASYNC_COPY;
    out->quirks = WEIR_BACKEND_QUIRK_REFUSALS_HIDE_FAULTS |
                  (weir__xpu_is_xre5(session)
                       ? WEIR_BACKEND_QUIRK_CAPTURES_UNSEEN
                       : WEIR_BACKEND_QUIRK_EVENTS_SPREAD_FAULTS | WEIR_BACKEND_QUIRK_ADDRESSES_PER_DEVICE |
                             WEIR_BACKEND_QUIRK_PINNED_PER_DEVICE);
    return WEIR_OK;
}

static bool device_is_bound(void *self, int device) {
    const weir__xpu_session_t *session = self;
    int bound = -1;
    return session->api.xpu_current_device(&bound) == 0 && bound == device;
}

static weir_status_t device_bind(void *self, int device, void **out_saved) {
    const weir__xpu_session_t *session = self;
    int before = 0;
    weir_status_t status = XPU(session, xpu_current_device, &before);
    *out_saved = (void *)(intptr_t)before; /* NOLINT(performance-no-int-to-ptr): the core only carries it */
    return status == WEIR_OK && before != device ? XPU(session, xpu_set_device, device) : status;
}

/* Setting a device may activate it, so that is not done where nothing has changed. */
static void device_restore(void *self, void *saved) {
    const weir__xpu_session_t *session = self;
    int before = (int)(intptr_t)saved;
    int now = -1;
    if (session->api.xpu_current_device(&now) != 0 || now != before) (void)session->api.xpu_set_device(before);
}

static weir_status_t device_current(void *self, int *out) {
    const weir__xpu_session_t *session = self;
    weir_status_t status = XPU(session, xpu_current_device, out);
    if (status == WEIR_OK && *out >= WEIR__XPU_FIRST_SIMULATED_DEVICE) *out -= WEIR__XPU_FIRST_SIMULATED_DEVICE;
    return status;
}

/* The runtime acts on the bound device, so from here on most slots have no use for its number. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

/* ---- Streams ---- */

static weir_status_t translate(void *self, int device, const weir_backend_stream_t *stream, int code) {
    return weir__xpu_check(self, "XRE", code);
}

static weir_status_t stream_create(void *self, int device, weir_priority_t priority,
                                   const weir_backend_options_t *options, weir_backend_stream_t *out) {
    const weir__xpu_session_t *session = self;
    return weir__xpu_check_creation(session, "xpu_stream_create", session->api.xpu_stream_create(&out->native));
}

static weir_status_t stream_destroy(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__xpu_session_t *session = self;
    return RELEASE(session, xpu_stream_destroy, stream->native);
}

static weir_status_t stream_synchronize(void *self, int device, const weir_backend_stream_t *stream) {
    const weir__xpu_session_t *session = self;
    return weir__xpu_check_outcome(session, device, "xpu_wait", weir__xpu_await(session->api.xpu_wait, stream->native));
}

/* XRE 4's wait for an event gives the fault of the device's default stream too, which shows nothing of another. */
static bool is_about_the_event(const weir__xpu_session_t *session, int code) {
    return weir__xpu_is_xre5(session) ||
           !(weir__xpu_code_is(code, WEIR__XPU_KERNEL_FAULT) || weir__xpu_code_is(code, WEIR__XPU_TIMEOUT));
}

static weir_status_t stream_quiesce(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__xpu_session_t *session = self;
    if (stream != NULL)
        return weir__xpu_check_end(session, device, "xpu_wait", weir__xpu_await(session->api.xpu_wait, stream->native));
    int code = weir__xpu_await(session->api.xpu_event_wait, event);
    return is_about_the_event(session, code) ? weir__xpu_check_end(session, device, "xpu_event_wait", code)
                                             : weir__xpu_check(session, "xpu_event_wait", code);
}

static weir_status_t stream_wait_event(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__xpu_session_t *session = self;
    return CALL(weir__xpu_check_ordering, session, xpu_stream_wait_event, stream->native, event);
}

/* ---- Events ---- */

static weir_status_t event_create(void *self, int device, uint32_t flags, void **out) {
    const weir__xpu_session_t *session = self;
    return weir__xpu_check_creation(session, "xpu_event_create", session->api.xpu_event_create(out));
}

static weir_status_t event_destroy(void *self, int device, void *event) {
    const weir__xpu_session_t *session = self;
    return RELEASE(session, xpu_event_destroy, event);
}

static weir_status_t event_record(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__xpu_session_t *session = self;
    return CALL(weir__xpu_check_ordering, session, xpu_event_record, event, stream->native);
}

static weir_status_t event_synchronize(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__xpu_session_t *session = self;
    int code = weir__xpu_await(session->api.xpu_event_wait, event);
    if (stream != NULL && !is_about_the_event(session, code)) return stream_synchronize(self, device, stream);
    return weir__xpu_check_outcome(session, device, "xpu_event_wait", code);
}

static weir_status_t event_query(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    const weir__xpu_session_t *session = self;
    int code = session->api.xpu_event_query(event);
    if (weir__xpu_code_is(code, WEIR__XPU_NOT_READY)) return WEIR_NOT_READY;
    return weir__xpu_check_outcome(session, device, "xpu_event_query", code);
}

/* ---- Memory ---- */

static weir_status_t memory_alloc(void *self, int device, weir_memory_t kind, size_t size, void **out) {
    const weir__xpu_session_t *session = self;
    return kind == WEIR_MEMORY_DEVICE ? XPU(session, xpu_malloc, out, size, WEIR__XPU_MAIN_MEMORY)
                                      : XPU(session, xpu_host_alloc, out, size, 0);
}

static weir_status_t memory_free(void *self, int device, weir_memory_t kind, void *pointer) {
    const weir__xpu_session_t *session = self;
    return kind == WEIR_MEMORY_DEVICE ? RELEASE(session, xpu_free, pointer) : RELEASE(session, xpu_host_free, pointer);
}

static int kind_of(const weir_backend_copy_t *copy) {
    if (copy->direction == WEIR_COPY_ON_DEVICE) return WEIR__XPU_DEVICE_TO_DEVICE;
    return copy->direction == WEIR_COPY_TO_DEVICE ? WEIR__XPU_HOST_TO_DEVICE : WEIR__XPU_DEVICE_TO_HOST;
}

static weir_status_t copy_now(void *self, int device, const weir_backend_copy_t *copy) {
    const weir__xpu_session_t *session = self;
    weir_status_t status = WEIR_OK;
    for (size_t done = 0; done < copy->size && status == WEIR_OK; done += LARGEST_COPY) {
        status = XPU(session, xpu_memcpy, (char *)copy->dst + done, (const char *)copy->src + done,
                     weir__min(copy->size - done, LARGEST_COPY), kind_of(copy));
    }
    return status;
}

static weir_status_t stream_copy(void *self, int device, const weir_backend_stream_t *stream,
                                 const weir_backend_copy_t *copy) {
    const weir__xpu_session_t *session = self;
    if ((copy->flags & WEIR_BACKEND_COPY_PAGEABLE) != 0) return WEIR_ERROR_UNSUPPORTED;
    for (size_t done = 0; done < copy->size; done += LARGEST_COPY) {
        weir_status_t status = XPU(session, xpu_memcpy_async, (char *)copy->dst + done, (const char *)copy->src + done,
                                   weir__min(copy->size - done, LARGEST_COPY), kind_of(copy), stream->native);
        /* Pieces that are queued cannot be taken back, so only a recovery can say when the memory is free again. */
        if (status != WEIR_OK) return done == 0 || weir__is_fault(status) ? status : WEIR_ERROR_STREAM_FAULT;
    }
    return WEIR_OK;
}

static weir_status_t host_register(void *self, int device, void *pointer, size_t size) {
    const weir__xpu_session_t *session = self;
    return XPU(session, xpu_host_register, pointer, size, 0);
}

static weir_status_t host_unregister(void *self, int device, void *pointer) {
    const weir__xpu_session_t *session = self;
    return RELEASE(session, xpu_host_unregister, pointer);
}

/* The runtime has it only as a call that blocks. */
static weir_status_t peer_copy(void *self, int device, const weir_backend_stream_t *stream, int dst_device,
                               int src_device, const weir_copy_range_t *range) {
    const weir__xpu_session_t *session = self;
    if (stream != NULL) return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "XRE cannot queue a copy between devices");
    return XPU(session, xpu_memcpy_peer, dst_device, range->dst, src_device, range->src, range->size);
}

/* NOLINTEND(misc-unused-parameters) */

const weir_backend_t *weir__xpu_entry(const weir_backend_host_t *host) {
    (void)host;
    static const char *const keys[] = {"library", NULL};
    static const weir_backend_t table = {
        .struct_size = sizeof table,
        .name = "xpu",
        .keys = keys,
        .open = open_xpu,
        .close = free,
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
        .event_query = event_query,
        .stream_copy = stream_copy,
        .device_current = device_current,
        .stream_quiesce = stream_quiesce,
        .device_is_bound = device_is_bound,
        .host_register = host_register,
        .host_unregister = host_unregister,
        .peer_copy = peer_copy,
    };
    return &table;
}
