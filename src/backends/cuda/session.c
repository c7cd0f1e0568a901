#include "backends/cuda/session.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/memory.h"
#include "backends/tokens.h"
#include "base/error.h"
#include "base/exit.h"

/* The driver has the words. What is DEVICE_LOST here sticks to the context until the process ends. */
static const weir__vendor_code_t codes[] = {
    {1, 1, WEIR_ERROR_INVALID_ARGUMENT, NULL},     {2, 2, WEIR_ERROR_OUT_OF_MEMORY, NULL},
    {4, 4, WEIR_ERROR_DEVICE_LOST, NULL},          {34, 34, WEIR_ERROR_UNAVAILABLE, NULL},
    {46, 46, WEIR_ERROR_UNAVAILABLE, NULL},        {100, 100, WEIR_ERROR_UNAVAILABLE, NULL},
    {101, 101, WEIR_ERROR_INVALID_ARGUMENT, NULL}, {201, 201, WEIR_ERROR_INVALID_ARGUMENT, NULL},
    {214, 214, WEIR_ERROR_DEVICE_LOST, NULL},      {220, 220, WEIR_ERROR_DEVICE_LOST, NULL},
    {226, 226, WEIR_ERROR_DEVICE_LOST, NULL},      {400, 400, WEIR_ERROR_INVALID_ARGUMENT, NULL},
    {700, 700, WEIR_ERROR_DEVICE_LOST, NULL},      {701, 701, WEIR_ERROR_INVALID_ARGUMENT, NULL},
    {702, 702, WEIR_ERROR_DEVICE_LOST, NULL},      {709, 710, WEIR_ERROR_DEVICE_LOST, NULL},
    {714, 719, WEIR_ERROR_DEVICE_LOST, NULL},      {721, 721, WEIR_ERROR_DEVICE_LOST, NULL},
    {801, 801, WEIR_ERROR_UNSUPPORTED, NULL},      {810, 810, WEIR_ERROR_DEVICE_LOST, NULL},
    {900, 908, WEIR_ERROR_CAPTURING, NULL},        {911, 911, WEIR_ERROR_DEVICE_LOST, NULL},
    {912, 912, WEIR_ERROR_INVALID_ARGUMENT, NULL},
};

weir_status_t weir__cuda_check(const weir__cuda_session_t *session, const char *call, int code) {
    if (code == 0) return WEIR_OK;
    if (code == WEIR__CUDA_DEINITIALIZED) weir__exit_begin();
    const char *text = NULL;
    if (session->api.cuGetErrorString(code, &text) != 0 || text == NULL)
        text = "an error that the driver does not name";
    weir_status_t status = weir__vendor_code_find(codes, WEIR__COUNT(codes), code)->status;
    return session->host->fail(status, code, "%s: %s", call, text);
}

/* On a Kunlunxin P800, libcuda.so.1 is a link to that vendor's imitation. Its contexts must be left alone. */
static bool is_kunlunxins(const weir__cuda_api_t *api) {
    void *function = NULL;
    Dl_info library;
    char path[PATH_MAX];
    memcpy(&function, &api->cuInit, sizeof function);
    if (dladdr(function, &library) == 0 || realpath(library.dli_fname, path) == NULL) return false;
    return strstr(strrchr(path, '/'), "/libxpucuda.") != NULL;
}

static weir_status_t load(const weir_backend_host_t *host, weir__cuda_api_t *api) {
#define SYMBOL(need, result, name, parameters) WEIR__FUNCTION_SYMBOL(weir__cuda_api_t, need, name)
    static const weir_backend_symbol_t symbols[] = {WEIR__CUDA_FUNCTIONS(SYMBOL)
                                                        WEIR__CUDA_OLDER_FUNCTIONS(SYMBOL){NULL, 0, 0}};
#undef SYMBOL
    static const char *const names[] = {"libcuda.so.1", NULL};
    static const weir__vendor_library_t library = {"cuda.library", names, NULL, symbols,
                                                   "install NVIDIA's driver, for CUDA 10 or later"};
    weir_status_t status = weir__vendor_load(host, &library, api);
    if (api->cuInit == NULL || !is_kunlunxins(api)) return status;
    return WEIR__FAIL(WEIR_ERROR_UNAVAILABLE, "the library is Kunlunxin's imitation of CUDA: use the xpu backend");
}

static weir_status_t count_devices(const weir__cuda_session_t *session, int *out) {
    int code = session->api.cuInit(0);
    if (code == WEIR__CUDA_STUB_LIBRARY) {
        return session->host->fail(WEIR_ERROR_UNAVAILABLE, code,
                                   "no driver, only the toolkit's link stub: install NVIDIA's driver, and take the "
                                   "stubs directory off LD_LIBRARY_PATH");
    }
    weir_status_t status = weir__cuda_check(session, "cuInit", code);
    if (status == WEIR_OK) status = WEIR__CUDA(session, cuDeviceGetCount, out);
    if (status == WEIR_OK && *out <= 0) status = WEIR__FAIL(WEIR_ERROR_UNAVAILABLE, "cuDeviceGetCount gave %d", *out);
    if (status == WEIR_ERROR_UNAVAILABLE) weir__error_prefix("no GPU is visible");
    if (status != WEIR_OK) weir__error_append(": check nvidia-smi and CUDA_VISIBLE_DEVICES");
    return status;
}

weir_status_t weir__cuda_open(const weir_backend_host_t *host, weir_backend_t *table, weir_backend_instance_t *out) {
    weir__cuda_session_t loaded = {.host = host};
    uint64_t batches = 1;
    weir_status_t status = host->option_number(host->options, "cuda.batch", 1, &batches);
    if (status == WEIR_OK) status = load(host, &loaded.api);
    if (status == WEIR_OK) status = count_devices(&loaded, &loaded.device_count);
    if (status != WEIR_OK) return status;
    weir__cuda_session_t *session = calloc(1, sizeof *session + (size_t)loaded.device_count * sizeof *session->devices);
    if (session == NULL) return WEIR__NO_MEMORY("the backend");
    memcpy(session, &loaded, sizeof loaded);

    if (loaded.api.cuStreamGetCaptureInfo == NULL) table->stream_capture = NULL;
    if (loaded.api.cuThreadExchangeStreamCaptureMode == NULL) table->capture_mode_exchange = NULL;
    if (loaded.api.cuGraphInstantiateWithFlags == NULL) table->capture_begin = NULL; /* the newest of them all */
    if (loaded.api.cuMemHostRegister_v2 == NULL || loaded.api.cuMemHostUnregister == NULL) table->host_register = NULL;
    if (loaded.api.cuMemcpyBatchAsync == NULL || batches == 0) table->stream_copy_batch = NULL;
    if (loaded.api.cuMemcpyPeerAsync == NULL) table->peer_copy = NULL;
    int version = 0;
    (void)session->api.cuDriverGetVersion(&version);
    weir__text_append(out->version, sizeof out->version, "CUDA %d.%d", version / 1000, version % 1000 / 10);
    out->self = session;
    out->device_count = session->device_count;
    return WEIR_OK;
}

/* The primary contexts stay retained: threads may still have them bound. */
void weir__cuda_close(void *self) {
    weir__cuda_session_t *session = self;
    for (int device = 0; device < session->device_count; device++) {
        weir__tokens_void(&session->devices[device], NULL);
        weir__cuda_pool_close(session, device);
    }
    free(session);
}

static bool has_attribute(const weir__cuda_session_t *session, int handle, int attribute) {
    int value = 0;
    return session->api.cuDeviceGetAttribute(&value, attribute, handle) == 0 && value != 0;
}

weir_status_t weir__cuda_device_describe(void *self, int device, weir_backend_device_t *out) {
    weir__cuda_session_t *session = self;
    weir__cuda_device_t *state = &session->devices[device];
    weir_status_t status = WEIR__CUDA(session, cuDeviceGet, &state->handle, device);
    if (status == WEIR_OK)
        status = WEIR__CUDA(session, cuDeviceGetName, out->name, (int)sizeof out->name, state->handle);
    if (status != WEIR_OK) return status;
    state->has_pools = session->api.cuMemAllocFromPoolAsync != NULL &&
                       has_attribute(session, state->handle, WEIR__CUDA_HAS_MEMORY_POOLS);
    state->batches_host = has_attribute(session, state->handle, WEIR__CUDA_USES_HOST_POINTERS);
    out->quirks = WEIR_BACKEND_QUIRK_CALLS_BLOCK | WEIR_BACKEND_QUIRK_PINNED_MEMORY_WAITS |
                  WEIR_BACKEND_QUIRK_CAPTURES_UNSEEN | (state->has_pools ? 0 : WEIR_BACKEND_QUIRK_DEVICE_MEMORY_WAITS);
    out->capabilities = WEIR_CAP_TIMING | WEIR_CAP_ASYNC_COPY | WEIR_CAP_ASYNC_HOST_FN | WEIR_CAP_CROSS_DEVICE_WAIT |
                        WEIR_CAP_CAPTURE |
                        (has_attribute(session, state->handle, WEIR__CUDA_HAS_PRIORITIES) ? WEIR_CAP_PRIORITY : 0);
    return WEIR_OK;
}

bool weir__cuda_device_is_bound(void *self, int device) {
    const weir__cuda_session_t *session = self;
    void *wanted = atomic_load(&session->devices[device].context);
    void *context = NULL;
    return session->api.cuCtxGetCurrent(&context) == 0 && context == wanted;
}

weir_status_t weir__cuda_device_bind(void *self, int device, void **out_saved) {
    weir__cuda_session_t *session = self;
    weir__cuda_device_t *state = &session->devices[device];
    void *context = atomic_load(&state->context);
    weir_status_t status = WEIR__CUDA(session, cuCtxGetCurrent, out_saved);
    if (status == WEIR_OK && context == NULL) {
        status = WEIR__CUDA(session, cuDevicePrimaryCtxRetain, &context, state->handle);
        if (status == WEIR_OK) atomic_store(&state->context, context);
    }
    return status == WEIR_OK && context != *out_saved ? WEIR__CUDA(session, cuCtxSetCurrent, context) : status;
}

void weir__cuda_device_restore(void *self, void *saved) {
    const weir__cuda_session_t *session = self;
    (void)session->api.cuCtxSetCurrent(saved);
}

weir_status_t weir__cuda_device_current(void *self, int *out) {
    const weir__cuda_session_t *session = self;
    int handle = -1;
    *out = -1;
    if (session->api.cuCtxGetDevice(&handle) != 0) return WEIR_OK;
    for (int device = 0; device < session->device_count; device++) {
        if (session->devices[device].handle == handle) *out = device;
    }
    return WEIR_OK;
}
