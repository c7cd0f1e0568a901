/* A plug-in with the required slots alone, whose streams are always empty. It is built in several variants:
 * its table is shorter than ours unless NEWER, WITHOUT_COPY leaves a required slot out, and RELEASED has the symbol
 * of 0.2. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weir/backend.h>

#ifdef RELEASED
#undef weir_backend_entry
const weir_backend_t *weir_backend_entry(const weir_backend_host_t *host);
#endif

#ifdef NEWER
#define TABLE_SIZE (sizeof(weir_backend_t) + 4 * sizeof(void *))
#define STREAM_QUERY stream_is_done
#else
#define TABLE_SIZE offsetof(weir_backend_t, stream_query)
#define STREAM_QUERY beyond_the_table
#endif

static weir_status_t load_driver(const weir_backend_host_t *host, const char *path) {
    struct {
        void *required;
        void *optional;
    } driver = {NULL, &driver};
    static const weir_backend_symbol_t symbols[] = {
        {"weir_backend_entry_2", 0, 0}, {"newer_call", sizeof(void *), WEIR_BACKEND_SYMBOL_OPTIONAL}, {NULL, 0, 0}};
    size_t index = 0;
    weir_status_t status =
        host->load((const char *const[]){"libno-such-driver.so", path, NULL}, symbols, &driver, &index);
    if (status != WEIR_OK) return status;
    host->log(host, WEIR_LOG_INFO, "library %zu: required %d, optional %d", index, driver.required != NULL,
              driver.optional != NULL);
    return WEIR_OK;
}

static weir_status_t open_plugin(const weir_backend_host_t *host, weir_backend_t *table, weir_backend_instance_t *out) {
    (void)table;
    uint64_t devices = 1;
    const char *library = host->option(host->options, "tiny.library");
    weir_status_t status = host->option_number(host->options, "tiny.devices", 8, &devices);
    if (status == WEIR_OK && library != NULL) status = load_driver(host, library);
    out->self = (void *)host;
    out->device_count = (int64_t)devices;
    memcpy(out->version, "1.2.3", 6);
    return status;
}

/* Parameters are left unused throughout, since there is no device. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-function"
/* NOLINTBEGIN(misc-unused-parameters) */

static void close_plugin(void *self) {
}

static weir_status_t device_describe(void *self, int device, weir_backend_device_t *out) {
    memcpy(out->name, "tiny", 5);
    out->capabilities = WEIR_CAP_TIMING | WEIR_CAP_ASYNC_COPY | WEIR_CAP_ASYNC_HOST_FN | WEIR_CAP_ABORT;
    return WEIR_OK;
}

static weir_status_t device_bind(void *self, int device, void **out_saved) {
    return WEIR_OK;
}

static void device_restore(void *self, void *saved) {
}

static weir_status_t translate(void *self, int device, const weir_backend_stream_t *stream, int code) {
    return ((const weir_backend_host_t *)self)->fail(WEIR_ERROR_STREAM_FAULT, code, "the kernel trapped");
}

static weir_status_t stream_create(void *self, int device, weir_priority_t priority,
                                   const weir_backend_options_t *options, weir_backend_stream_t *out) {
    return (out->native = malloc(1)) != NULL ? WEIR_OK : WEIR_ERROR_OUT_OF_MEMORY;
}

static weir_status_t stream_destroy(void *self, int device, const weir_backend_stream_t *stream) {
    free(stream->native);
    return WEIR_OK;
}

/* With tiny.hang_on, only once that pipe has been closed. */
static weir_status_t stream_is_done(void *self, int device, const weir_backend_stream_t *stream) {
    const weir_backend_host_t *host = self;
    uint64_t pipe_end = 0;
    char byte = 0;
    (void)host->option_number(host->options, "tiny.hang_on", INT32_MAX, &pipe_end);
    if (pipe_end != 0 && read((int)pipe_end, &byte, 1) != 0) return WEIR_ERROR_BACKEND;
    return WEIR_OK;
}

static weir_status_t event_is_done(void *self, int device, const weir_backend_stream_t *stream, void *event) {
    return WEIR_OK;
}

static weir_status_t event_create(void *self, int device, uint32_t flags, void **out) {
    return (*out = malloc(1)) != NULL ? WEIR_OK : WEIR_ERROR_OUT_OF_MEMORY;
}

static weir_status_t event_destroy(void *self, int device, void *event) {
    free(event);
    return WEIR_OK;
}

static weir_status_t memory_alloc(void *self, int device, weir_memory_t kind, size_t size, void **out) {
    return posix_memalign(out, 64, size) == 0 ? WEIR_OK : WEIR_ERROR_OUT_OF_MEMORY;
}

static weir_status_t memory_free(void *self, int device, weir_memory_t kind, void *pointer) {
    free(pointer);
    return WEIR_OK;
}

static weir_status_t copy_now(void *self, int device, const weir_backend_copy_t *copy) {
    memcpy(copy->dst, copy->src, copy->size);
    return WEIR_OK;
}

static weir_status_t beyond_the_table(void *self, int device, const weir_backend_stream_t *stream) {
    return WEIR_ERROR_BACKEND;
}

const weir_backend_t *weir_backend_entry(const weir_backend_host_t *host) {
    static const char *const keys[] = {"devices", "library", "hang_on", NULL};
    static const struct {
        weir_backend_t known;
        void *later[4];
    } table = {.known = {
                   .struct_size = TABLE_SIZE,
                   .name = "tiny",
                   .keys = keys,
                   .open = open_plugin,
                   .close = close_plugin,
                   .device_describe = device_describe,
                   .device_bind = device_bind,
                   .device_restore = device_restore,
                   .translate = translate,
                   .stream_create = stream_create,
                   .stream_destroy = stream_destroy,
                   .stream_synchronize = stream_is_done,
                   .stream_wait_event = event_is_done,
                   .event_create = event_create,
                   .event_destroy = event_destroy,
                   .event_record = event_is_done,
                   .event_synchronize = event_is_done,
                   .memory_alloc = memory_alloc,
                   .memory_free = memory_free,
#ifndef WITHOUT_COPY
                   .copy = copy_now,
#endif
                   .stream_query = STREAM_QUERY,
               }};
    return &table.known;
}

/* NOLINTEND(misc-unused-parameters) */
