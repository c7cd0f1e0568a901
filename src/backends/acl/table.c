/* Finding AscendCL, learning what its release and chip can do, and the table. */
#include "backends/acl/table.h"

#include <stdlib.h>
#include <string.h>

#include "backends/acl/failures.h"
#include "backends/acl/reports.h"
#include "backends/acl/slots.h"
#include "backends/tokens.h"
#include "base/error.h"
#include "base/thread.h"

enum { FEW_EVENTS = 1023, MANY_EVENTS = 65535 };

static weir_status_t load(const weir_backend_host_t *host, weir__acl_api_t *api) {
#define SYMBOL(need, result, name, parameters) WEIR__FUNCTION_SYMBOL(weir__acl_api_t, need, name)
    static const weir_backend_symbol_t symbols[] = {WEIR__ACL_FUNCTIONS(SYMBOL){NULL, 0, 0}};
#undef SYMBOL
    static const char *const names[] = {"libascendcl.so", "libacl_rt.so", NULL};
    static const weir__directory_t directories[] = {
        {"ASCEND_HOME_PATH", "/lib64/"},
        {"ASCEND_TOOLKIT_HOME", "/lib64/"},
        {NULL, "/usr/local/Ascend/cann/lib64/"},
        {"HOME", "/Ascend/cann/lib64/"},
        {NULL, "/usr/local/Ascend/ascend-toolkit/latest/lib64/"},
        {"HOME", "/Ascend/ascend-toolkit/latest/lib64/"},
        {NULL, "/usr/local/Ascend/nnrt/latest/lib64/"},
        {NULL, NULL},
    };
    static const weir__vendor_library_t library = {"acl.library", names, directories, symbols,
                                                   "install CANN 8.0 or later and source its set_env.sh"};
    weir_status_t status = weir__vendor_load(host, &library, api);
    if (status != WEIR_ERROR_BACKEND || strstr(weir__error()->text, "libascend_hal.so:") == NULL) return status;
    /* A toolkit without the driver is how machines that only compile are set up. */
    weir__error_prefix("the NPU's driver is not installed, or its lib64/driver is not on LD_LIBRARY_PATH");
    return WEIR_ERROR_UNAVAILABLE;
}

static weir_status_t fail_without_devices(void) {
    weir__error_prefix("no NPU is visible");
    weir__error_append(": check npu-smi info, ASCEND_RT_VISIBLE_DEVICES and the rights to /dev/davinci*");
    return WEIR_ERROR_UNAVAILABLE;
}

/* aclInit itself fails if it cannot name the chip. */
static weir_status_t initialise(weir__acl_session_t *session) {
    int code = session->api.aclInit(NULL);
    if (code == 0 || code == WEIR__ACL_ALREADY_INITIALISED) return WEIR_OK;
    if (code == WEIR__ACL_LINK_STUB) {
        return session->host->fail(WEIR_ERROR_UNAVAILABLE, code,
                                   "the library is CANN's link stub: take its stub or devlib directory off "
                                   "LD_LIBRARY_PATH, or set acl.library to the real one");
    }
    weir__acl_error_t error = weir__acl_describe_init(session, code);
    weir_status_t status = weir__acl_report(session, &error);
    bool no_chip = code == WEIR__ACL_UNKNOWN_CHIP ||
                   (code == WEIR__ACL_FIRST_INTERNAL_ERROR && session->api.aclrtGetSocName() == NULL);
    return no_chip ? fail_without_devices() : status;
}

static weir_status_t count_devices(weir__acl_session_t *session, uint32_t *out) {
    weir_status_t status = WEIR__ACL(session, aclrtGetDeviceCount, out);
    if (status == WEIR_OK && *out > 0) return WEIR_OK;
    if (status == WEIR_OK) weir__error_set(0, "aclrtGetDeviceCount gave 0");
    return fail_without_devices();
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* A2 and later. An Ascend910B without a digit after it is of the first generation. */
static bool can_abort(const char *chip) {
    if (starts_with(chip, "Ascend910B")) return chip[strlen("Ascend910B")] != '\0';
    return starts_with(chip, "Ascend910_9") || starts_with(chip, "Ascend950");
}

static bool can_capture(const weir__acl_session_t *session) {
    const weir__acl_api_t *api = &session->api;
    return (can_abort(session->chip) || starts_with(session->chip, "Ascend310P")) &&
           api->aclrtCreateEventExWithFlag != NULL && api->aclmdlRICaptureGetInfo != NULL &&
           api->aclmdlRICaptureThreadExchangeMode != NULL && api->aclmdlRICaptureBegin != NULL &&
           api->aclmdlRICaptureEnd != NULL && api->aclmdlRIExecuteAsync != NULL && api->aclmdlRIDestroy != NULL;
}

static void learn_chip(weir__acl_session_t *session) {
    weir__acl_api_t *api = &session->api;
    const char *chip = api->aclrtGetSocName();
    weir__text_copy(session->chip, sizeof session->chip, chip != NULL ? chip : "Ascend NPU");
    session->has_few_events = chip == NULL || starts_with(chip, "Ascend310P");
    session->lacks_monitor = starts_with(session->chip, "Ascend310B");
    session->halts_at_faults = session->lacks_monitor || can_abort(session->chip);
    if (!can_abort(session->chip)) {
        api->aclrtStreamAbort = NULL;
        api->aclrtDeviceTaskAbort = NULL;
    }
    session->can_capture = can_capture(session);
    int mode = WEIR__ACL_RUNS_ON_DEVICE;
    session->pads_pinned_memory = api->aclrtGetRunMode(&mode) != 0 || mode == WEIR__ACL_RUNS_ON_DEVICE;
}

static void read_version(const weir__acl_api_t *api, char *out, size_t size) {
    char package[] = "runtime";
    char release[WEIR__ACL_VERSION_SIZE] = "";
    int32_t parts[3] = {0};
    if (api->aclsysGetVersionStr != NULL && api->aclsysGetVersionStr(package, release) == 0) {
        weir__text_append(out, size, "CANN %.*s", (int)sizeof release, release);
    } else if (api->aclrtGetVersion != NULL && api->aclrtGetVersion(&parts[0], &parts[1], &parts[2]) == 0) {
        weir__text_append(out, size, "ACL API %d.%d.%d", parts[0], parts[1], parts[2]);
    } else {
        weir__text_copy(out, size, "unknown");
    }
}

static weir_status_t start(weir__acl_session_t *session) {
    uint32_t count = 0;
    weir_status_t status = weir__acl_read_failure_mode(session);
    if (status == WEIR_OK) status = load(session->host, &session->api);
    if (status == WEIR_OK) status = initialise(session);
    if (status == WEIR_OK) status = count_devices(session, &count);
    if (status != WEIR_OK) return status;
    session->device_count = (int)weir__min(count, WEIR__ACL_MOST_DEVICES);
    for (int device = 0; device < session->device_count; device++) {
        session->devices[device].session = session;
        session->devices[device].index = device;
        weir__list_init(&session->devices[device].relays);
    }
    learn_chip(session);
    return weir__condlock_init(&session->lock);
}

/* The vendor documents these for A2 and later. Earlier chips copy to a peer only memory that was allocated for it. */
static void choose_copies(const weir__acl_session_t *session, weir_backend_t *table) {
    const weir__acl_api_t *api = &session->api;
    bool recent = can_abort(session->chip);
    if (!recent || api->aclrtMemcpyBatchAsync == NULL) table->stream_copy_batch = NULL;
    if (!recent || api->aclrtHostRegisterV2 == NULL || api->aclrtHostUnregister == NULL) table->host_register = NULL;
    if (!recent || api->aclrtDeviceCanAccessPeer == NULL || api->aclrtDeviceEnablePeerAccess == NULL)
        table->peer_copy = NULL;
}

static weir_status_t open_acl(const weir_backend_host_t *host, weir_backend_t *table, weir_backend_instance_t *out) {
    weir__acl_session_t *session = calloc(1, sizeof *session);
    if (session == NULL) return WEIR__NO_MEMORY("the backend");
    session->host = host;
    session->affinity = weir__thread_affinity();
    weir_status_t status = start(session);
    if (status != WEIR_OK) {
        free(session);
        return status;
    }
    if (session->api.aclrtStreamAbort == NULL) table->stream_abort = NULL;
    if (session->api.aclrtDeviceTaskAbort == NULL) table->device_abort = NULL;
    if (!session->can_capture) table->stream_capture = NULL;
    if (!session->can_capture) table->capture_mode_exchange = NULL;
    choose_copies(session, table);
    read_version(&session->api, out->version, sizeof out->version);
    weir__acl_listen(session);
    out->self = session;
    out->device_count = session->device_count;
    return WEIR_OK;
}

static void close_acl(void *self) {
    weir__acl_session_t *session = self;
    weir__acl_stop_listening(session);
    weir__acl_report_threads_stop(session);
    for (weir__acl_device_t *device = session->devices; device < session->devices + session->device_count; device++) {
        weir__tokens_void(device, NULL);
        free(atomic_load(&device->damage));
    }
    weir__condlock_destroy(&session->lock);
    free(session);
}

static weir_status_t device_describe(void *self, int device, weir_backend_device_t *out) {
    (void)device;
    const weir__acl_session_t *session = self;
    weir__text_copy(out->name, sizeof out->name, session->chip);
    out->capabilities = WEIR_CAP_TIMING | WEIR_CAP_ASYNC_COPY | WEIR_CAP_ABORT | WEIR_CAP_CAPTURE;
    if (weir__acl_hears_in_time(session) || session->stops_at_faults) out->capabilities |= WEIR_CAP_ASYNC_HOST_FN;
    out->quirks = WEIR_BACKEND_QUIRK_EVENTS_MISS_WARNINGS | WEIR_BACKEND_QUIRK_QUERIES_MISS_FAULTS |
                  WEIR_BACKEND_QUIRK_WAITS_SPIN | WEIR_BACKEND_QUIRK_STREAM_CALLS_BLOCK |
                  WEIR_BACKEND_QUIRK_CAPTURES_SURVIVE_QUERIES | WEIR_BACKEND_QUIRK_GRAPHS_USE_STREAMS;
    if (session->api.aclrtDeviceTaskAbort != NULL) out->quirks |= WEIR_BACKEND_QUIRK_REPAIRS_NEED_ABORT;
    if (session->api.aclrtCreateEventExWithFlag == NULL) out->quirks |= WEIR_BACKEND_QUIRK_EVENTS_SINGLE_USE;
    out->max_events = session->has_few_events ? FEW_EVENTS : MANY_EVENTS;
    out->copy_alignment = WEIR__ACL_ALIGNMENT;
    out->block_padding = starts_with(session->chip, "Ascend950") ? 0 : 32; /* as aclrtMalloc adds */
    return WEIR_OK;
}

static weir_status_t translate(void *self, int device, const weir_backend_stream_t *stream, int code) {
    (void)device;
    return weir__acl_check(self, stream->state, "ACL", code);
}

const weir_backend_t *weir__acl_entry(const weir_backend_host_t *host) {
    (void)host;
    static const char *const keys[] = {"library", NULL};
    static const char *const stream_keys[] = {"failure_mode", NULL};
    static const weir_backend_t table = {
        .struct_size = sizeof table,
        .name = "acl",
        .keys = keys,
        .stream_keys = stream_keys,
        .open = open_acl,
        .close = close_acl,
        .device_describe = device_describe,
        .device_bind = weir__acl_device_bind,
        .device_restore = weir__acl_device_restore,
        .translate = translate,
        .stream_create = weir__acl_stream_create,
        .stream_destroy = weir__acl_stream_destroy,
        .stream_synchronize = weir__acl_stream_synchronize,
        .stream_wait_event = weir__acl_stream_wait_event,
        .stream_wait_native = weir__acl_stream_wait_native,
        .event_native = weir__acl_event_native,
        .event_create = weir__acl_event_create,
        .event_destroy = weir__acl_event_destroy,
        .event_record = weir__acl_event_record,
        .event_synchronize = weir__acl_event_synchronize,
        .memory_alloc = weir__acl_memory_alloc,
        .memory_free = weir__acl_memory_free,
        .copy = weir__acl_copy,
        .stream_query = weir__acl_stream_query,
        .event_query = weir__acl_event_query,
        .stream_launch = weir__acl_stream_launch,
        .stream_copy = weir__acl_stream_copy,
        .stream_fill = weir__acl_stream_fill,
        .event_elapsed = weir__acl_event_elapsed,
        .stream_abort = weir__acl_stream_abort,
        .device_abort = weir__acl_device_abort,
        .device_repair = weir__acl_device_repair,
        .device_current = weir__acl_device_current,
        .memory_info = weir__acl_memory_info,
        .check_stream_options = weir__acl_check_stream_options,
        .stream_quiesce = weir__acl_stream_quiesce,
        .device_is_bound = weir__acl_device_is_bound,
        .stream_capture = weir__acl_stream_capture,
        .capture_mode_exchange = weir__acl_capture_mode_exchange,
        .capture_begin = weir__acl_capture_begin,
        .capture_end = weir__acl_capture_end,
        .graph_launch = weir__acl_graph_launch,
        .graph_destroy = weir__acl_graph_destroy,
        .host_register = weir__acl_host_register,
        .host_unregister = weir__acl_host_unregister,
        .stream_copy_batch = weir__acl_stream_copy_batch,
        .peer_copy = weir__acl_peer_copy,
        .peer_enable = weir__acl_peer_enable,
        .import_open = weir__acl_import_open,
        .import_release = weir__acl_import_release,
        .import_close = weir__acl_stream_destroy,
        .stream_fault = weir__acl_stream_fault,
    };
    return &table;
}
