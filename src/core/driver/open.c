/* The start and end of a driver: the services that it gives the backend, and its devices. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "base/library.h"
#include "base/options.h"
#include "core/driver/selection.h"

#define ENQUEUE_TIMEOUT WEIR_MS(600 * 1000)

enum { MOST_DEVICES = 4096, MOST_WAITERS = 64, MOST_SPINNING_WAITERS = 8 };

WEIR_BACKEND_PRINTF(3) static weir_status_t host_fail(weir_status_t status, int vendor_code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    weir__error_set_list(vendor_code, format, arguments);
    va_end(arguments);
    if (vendor_code != 0) weir__error_append(" (vendor code %d)", vendor_code);
    return status;
}

WEIR_BACKEND_PRINTF(3)
static void host_log(const weir_backend_host_t *host, weir_log_level_t level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    weir__log_list(&((weir__driver_t *)host)->log, level, format, arguments);
    va_end(arguments);
}

static weir_status_t host_memory_lost(const weir_backend_host_t *host, int device, void *start, size_t size) {
    weir__driver_t *driver = (weir__driver_t *)host;
    weir__log(&driver->log, WEIR_LOG_WARNING, "device %d: repaired %zu bytes at %p; their data is lost", device, size,
              start);
    return weir__device_keep_lost(&driver->devices[device], (weir_memory_range_t){start, size});
}

static weir_status_t read_enqueue_timeout(weir__driver_t *driver) {
    uint64_t timeout = ENQUEUE_TIMEOUT;
    weir_status_t status = weir__option_seconds(driver->options, "enqueue_timeout", &timeout);
    if (driver->config.enqueue_timeout == 0) driver->config.enqueue_timeout = timeout;
    return status;
}

static weir_status_t provide_services(weir__driver_t *driver, const char *options) {
    weir_backend_options_t *from_environment = NULL;
    weir_status_t status = weir__options_parse(secure_getenv("WEIR_OPTIONS"), NULL, &from_environment);
    if (status != WEIR_OK) weir__error_prefix("WEIR_OPTIONS");
    if (status == WEIR_OK) status = weir__options_parse(options, from_environment, &driver->options);
    free(from_environment);
    driver->host = (weir_backend_host_t){
        .struct_size = sizeof driver->host,
        .options = driver->options,
        .fail = host_fail,
        .log = host_log,
        .option = weir__option,
        .option_number = weir__option_number,
        .load = weir__library_load,
        .memory_lost = host_memory_lost,
    };
    return status;
}

static bool can_capture(const weir_backend_t *backend) {
    return backend->stream_capture != NULL && backend->capture_begin != NULL && backend->capture_end != NULL &&
           backend->graph_launch != NULL && backend->graph_destroy != NULL;
}

static weir_status_t describe_device(const weir__driver_t *driver, int index, weir_backend_device_t *out) {
    const weir_backend_t *backend = &driver->backend;
    *out = (weir_backend_device_t){.struct_size = sizeof *out};
    weir_status_t status = backend->device_describe(driver->self, index, out);
    out->name[sizeof out->name - 1] = '\0';
    out->capabilities &=
        WEIR_CAP_PRIORITY | WEIR_CAP_CROSS_DEVICE_WAIT | (backend->event_elapsed != NULL ? WEIR_CAP_TIMING : 0) |
        (backend->stream_copy != NULL ? WEIR_CAP_ASYNC_COPY : 0) |
        (backend->stream_launch != NULL ? WEIR_CAP_ASYNC_HOST_FN : 0) |
        (backend->stream_abort != NULL ? WEIR_CAP_ABORT : 0) | (can_capture(backend) ? WEIR_CAP_CAPTURE : 0);
    if (out->max_events == 0) out->max_events = UINT32_MAX;
    if (driver->config.max_events != 0) out->max_events = weir__min(out->max_events, driver->config.max_events);
    return status;
}

/* Without queries, a limit on waiters would starve streams that have finished. */
static weir__traits_t derive_traits(const weir__device_t *device) {
#define HAS(quirk) weir__has_quirk(device, WEIR_BACKEND_QUIRK_##quirk)
    bool has_queries = weir__has_queries(device->driver);
    bool may_mark_for_waits = !HAS(EVENTS_SPREAD_FAULTS) && !HAS(EVENTS_MISS_WARNINGS);
    unsigned most_waiters = HAS(WAITS_SPIN) ? MOST_SPINNING_WAITERS : MOST_WAITERS;
    return (weir__traits_t){
        .may_mark = !HAS(EVENTS_SPREAD_FAULTS),
        .may_mark_for_waits = may_mark_for_waits,
        .may_mark_at_once = HAS(QUEUES_NEVER_FILL),
        .may_probe_unasked = !weir__can(device, WEIR_CAP_CAPTURE) && !HAS(CAPTURES_UNSEEN),
        .stream_needs_waiter = !has_queries || !may_mark_for_waits,
        .warns = HAS(EVENTS_MISS_WARNINGS),
        .queries_miss_faults = HAS(QUERIES_MISS_FAULTS),
        .queries_harm_captures = device->driver->backend.stream_capture != NULL && !HAS(CAPTURES_SURVIVE_QUERIES),
        .refusals_hide_faults = HAS(REFUSALS_HIDE_FAULTS),
        .stream_calls_block = HAS(STREAM_CALLS_BLOCK) || HAS(CALLS_BLOCK),
        .calls_block = HAS(CALLS_BLOCK),
        .frees_block = HAS(CALLS_BLOCK) || HAS(DEVICE_MEMORY_WAITS) || HAS(PINNED_MEMORY_WAITS),
        .repairs_need_abort = HAS(REPAIRS_NEED_ABORT),
        .graphs_use_streams = HAS(GRAPHS_USE_STREAMS),
        .most_waiters = has_queries ? most_waiters : UINT_MAX,
    };
#undef HAS
}

static weir_status_t add_devices(weir__driver_t *driver, int64_t count) {
    if (count > MOST_DEVICES) return WEIR__FAIL(WEIR_ERROR_BACKEND, "the backend claims %" PRId64 " devices", count);
    driver->devices = calloc((size_t)count, sizeof *driver->devices);
    weir_status_t status = driver->devices != NULL ? WEIR_OK : WEIR__NO_MEMORY("the devices");
    while (status == WEIR_OK && driver->device_count < count) {
        weir__device_t *device = &driver->devices[driver->device_count];
        device->driver = driver;
        device->index = driver->device_count++;
        status = weir__condlock_init(&device->lock);
        if (status == WEIR_OK) status = describe_device(driver, device->index, &device->description);
        device->traits = derive_traits(device);
        if (status != WEIR_OK) weir__error_prefix("%s, device %d", driver->backend.name, device->index);
    }
    return status;
}

weir_status_t weir__driver_open(weir__driver_t *driver, const weir_config_t *config) {
    weir_backend_instance_t instance;
    driver->config = *config;
    driver->config.backend = driver->config.options = NULL;
    weir__log_init(&driver->log, config->log, config->log_arg);
    weir_status_t status = weir__workers_init(&driver->workers, config->wait_policy != WEIR_WAIT_BLOCK);
    if (status == WEIR_OK) status = weir__condlock_init(&driver->faults);
    if (status == WEIR_OK) status = provide_services(driver, config->options);
    if (status == WEIR_OK) status = read_enqueue_timeout(driver);
    if (status == WEIR_OK) status = weir__select_backend(driver, config->backend, &instance);
    if (status != WEIR_OK) return status;
    weir__text_append(driver->version, sizeof driver->version, "%.*s", (int)sizeof instance.version, instance.version);
    status = add_devices(driver, instance.device_count);
    if (status != WEIR_OK) weir__driver_close(driver);
    return status;
}

void weir__driver_close(weir__driver_t *driver) {
    weir__workers_stop(&driver->workers);
    driver->backend.close(driver->self);
}

void weir__driver_destroy(weir__driver_t *driver) {
    WEIR__EACH_DEVICE (device, driver) {
        weir__condlock_destroy(&device->lock);
        free(device->lost_memory);
    }
    free(driver->devices);
    free(driver->options);
    weir__workers_destroy(&driver->workers);
    weir__condlock_destroy(&driver->faults);
}
