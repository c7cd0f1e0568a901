/* The start of a runtime, and what users can learn about one. */
#include <inttypes.h>
#include <weir/observe.h>

#include "base/arguments.h"
#include "base/rank.h"
#include "base/thread.h"
#include "core/api/lease.h"
#include "core/memory/memory.h"
#include "core/stream/stream.h"
#include "core/stream/submit.h"
#include "core/wait/waiter.h"

enum { DEFAULT_STREAMS = 32, MOST_STREAMS = 65536 };

static weir_status_t check_stream_count(const char *name, uint32_t *count) {
    if (*count == 0) *count = DEFAULT_STREAMS;
    if (*count <= MOST_STREAMS) return WEIR_OK;
    return WEIR__INVALID("%s is %" PRIu32 ", and can be at most %d", name, *count, MOST_STREAMS);
}

static weir_status_t read_config(const weir_config_t *theirs, weir_config_t *out) {
    weir_status_t status = weir__struct_read(out, sizeof *out, theirs, WEIR__SIZE_THROUGH(weir_config_t, wait_policy));
    if (status == WEIR_OK) status = check_stream_count("pool_streams", &out->pool_streams);
    if (status == WEIR_OK) status = check_stream_count("shared_streams", &out->shared_streams);
    if (status == WEIR_OK && (unsigned)out->wait_policy > WEIR_WAIT_SPIN) {
        status = WEIR__INVALID("unknown wait_policy %d", (int)out->wait_policy);
    }
    return status;
}

static void on_device_fault(weir__device_t *device, const weir__saved_error_t *fault,
                            const weir__native_stream_t *told_by) {
    weir__pool_interrupt(device);
    weir__report_device_fault(device, fault, fault->status != WEIR_ERROR_ABORTED, told_by);
}

static weir_status_t add_shard(weir__device_t *device, _Atomic uint64_t *out) {
    weir__device_handle_t *shard = weir__handle_take(&weir__device_shards, weir__runtime_of(device));
    if (shard == NULL) return WEIR_ERROR_OUT_OF_MEMORY;
    shard->device = device;
    atomic_store(out, weir__slot_id(&shard->handle.slot));
    return weir__handle_publish(&shard->handle, &(uint64_t){0});
}

static weir_status_t add_device(weir__device_t *device) {
    weir_status_t status = weir__streams_create(device);
    if (status == WEIR_OK) status = weir__memory_create(device);
    if (status == WEIR_OK) status = weir__pool_create(device);
    weir__device_entry_t *entry =
        status == WEIR_OK ? weir__handle_take(&weir__device_entries, weir__runtime_of(device)) : NULL;
    if (entry == NULL) return WEIR_ERROR_OUT_OF_MEMORY;
    device->handle = weir__slot_id(&entry->handle.slot);
    WEIR__EACH_STREAM (stream, device) {
        if (status == WEIR_OK) status = weir__lease_create_permanent(stream);
        if (stream->kind == WEIR_STREAM_DEFAULT) atomic_store(&entry->default_stream, atomic_load(&stream->handle));
    }
    for (int i = 0; i < WEIR__SHARDS && status == WEIR_OK; i++) status = add_shard(device, &entry->shards[i]);
    if (status == WEIR_OK) return weir__handle_publish(&entry->handle, &device->handle);
    weir__handle_discard(&entry->handle);
    return status;
}

static weir_status_t publish_runtime(weir__runtime_t *runtime) {
    weir__handle_t *handle = weir__handle_take(&weir__runtime_handles, runtime);
    return handle != NULL ? weir__handle_publish(handle, &runtime->handle) : WEIR_ERROR_OUT_OF_MEMORY;
}

static weir_status_t start(weir__runtime_t *runtime, const weir_config_t *config) {
    weir__driver_t *driver = &runtime->driver;
    driver->hooks = (weir__hooks_t){on_device_fault, weir__mark_for_wait, weir__pool_replace_released, NULL};
    weir_status_t status = weir__driver_open(driver, config);
    if (status != WEIR_OK) return status;
    status = weir__waiters_create(driver);
    WEIR__EACH_DEVICE (device, driver) {
        if (status == WEIR_OK) status = add_device(device);
    }
    if (status == WEIR_OK) status = weir__observers_start(driver);
    if (status == WEIR_OK) status = publish_runtime(runtime);
    if (status != WEIR_OK) {
        weir__runtime_end_handles(runtime);
        weir__driver_close(driver);
        return status;
    }
    weir__log(&driver->log, WEIR_LOG_INFO, "backend %s, version %s, %d device%s (%s); Weir %s, libuv %s",
              driver->backend.name, driver->version, driver->device_count, driver->device_count == 1 ? "" : "s",
              driver->devices[0].description.name, weir_version(), uv_version_string());
    return WEIR_OK;
}

weir_status_t weir_runtime_open(const weir_config_t *config, weir_runtime_t *out) {
    WEIR__REQUIRE(out);
    weir_config_t settings;
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) status = read_config(config, &settings);
    if (status != WEIR_OK) return WEIR__FINISH(status);
    weir__runtime_t *runtime = calloc(1, sizeof *runtime);
    if (runtime == NULL) return WEIR__FINISH(WEIR__NO_MEMORY("the runtime"));
    atomic_init(&runtime->references, 1);
    status = start(runtime, &settings);
    if (status == WEIR_OK) out->id = runtime->handle;
    if (status != WEIR_OK) weir__runtime_release(runtime);
    return WEIR__FINISH(status);
}

weir_status_t weir_runtime_backend(weir_runtime_t runtime, const char **out_name) {
    WEIR__REQUIRE(out_name);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    *out_name = retained->runtime->driver.backend.name;
    weir__handle_release(retained);
    return WEIR_OK;
}

weir_status_t weir_runtime_driver_version(weir_runtime_t runtime, const char **out_version) {
    WEIR__REQUIRE(out_version);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    *out_version = retained->runtime->driver.version;
    weir__handle_release(retained);
    return WEIR_OK;
}

weir_status_t weir_runtime_rank(weir_runtime_t runtime, int64_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    *out = weir__rank(retained->runtime->driver.options, &retained->runtime->driver.log);
    weir__handle_release(retained);
    return WEIR__FINISH(WEIR_OK);
}

weir_status_t weir_runtime_affinity(weir_runtime_t runtime, void *out_cpu_set, size_t size) {
    WEIR__REQUIRE(out_cpu_set);
    if (size < sizeof(cpu_set_t)) return WEIR__FINISH(WEIR__INVALID("`size` is %zu, less than a cpu_set_t", size));
    WEIR__RETAIN_RUNTIME(retained, runtime);
    memcpy(memset(out_cpu_set, 0, size), &retained->runtime->driver.workers.affinity, sizeof(cpu_set_t));
    weir__handle_release(retained);
    return WEIR_OK;
}

static weir_status_t log_with(void (*write)(weir__log_t *log, weir_log_level_t level, const char *format, ...),
                              weir__handle_t *retained, weir_log_level_t level, const char *message) {
    bool known = (unsigned)level <= WEIR_LOG_DEBUG;
    if (known) write(&retained->runtime->driver.log, level, "%s", message);
    weir__handle_release(retained);
    return known ? WEIR_OK : WEIR__INVALID("unknown level %d", (int)level);
}

weir_status_t weir_log(weir_runtime_t runtime, weir_log_level_t level, const char *message) {
    WEIR__REQUIRE(message);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    return WEIR__FINISH(log_with(weir__log, retained, level, message));
}

weir_status_t weir_log_always(weir_runtime_t runtime, weir_log_level_t level, const char *message) {
    WEIR__REQUIRE(message);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    return WEIR__FINISH(log_with(weir__log_always, retained, level, message));
}
