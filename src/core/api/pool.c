/* The calls that give out streams, and the one that takes them back. */
#include "base/arguments.h"
#include "core/api/lease.h"
#include "core/stream/import.h"
#include "core/wait/flush.h"
#include "core/wait/waiter.h"

weir_status_t weir_default_stream(weir_device_t device, weir_stream_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    out->id = atomic_load(&retained->device->first_stream->handle);
    return WEIR__FINISH_DEVICE(retained, WEIR_OK);
}

weir_status_t weir_secondary_stream(weir_device_t device, weir_stream_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    out->id = atomic_load(&atomic_load(&retained->device->first_stream->next)->handle);
    return WEIR__FINISH_DEVICE(retained, WEIR_OK);
}

static weir_status_t check_priority(weir_priority_t priority) {
    return (unsigned)priority < WEIR__PRIORITIES ? WEIR_OK : WEIR__INVALID("unknown priority %d", (int)priority);
}

weir_status_t weir_stream_shared(weir_device_t device, weir_priority_t priority, weir_stream_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    weir_status_t status = check_priority(priority);
    if (status == WEIR_OK)
        status = weir__pool_next_shared(retained->device, priority, weir__lease_create_permanent, out);
    return WEIR__FINISH_DEVICE(retained, status);
}

WEIR__HOT weir_status_t weir_stream_acquire(weir_device_t device, const weir_acquire_options_t *options,
                                            uint64_t timeout, weir_stream_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    weir_acquire_options_t checked;
    weir_status_t status =
        weir__struct_read(&checked, sizeof checked, options, WEIR__SIZE_THROUGH(weir_acquire_options_t, flags));
    if (status == WEIR_OK) status = check_priority(checked.priority);
    if (status == WEIR_OK) status = weir__flags_check(checked.flags, WEIR_ACQUIRE_ALLOW_DRAINING);
    if (checked.name == NULL) checked.name = "pooled";
    weir__pool_slot_t *slot = NULL;
    if (status == WEIR_OK) status = weir__pool_acquire(retained->device, &checked, timeout, &slot);
    if (status != WEIR_OK) return WEIR__FINISH_DEVICE(retained, status);
    WEIR__EMIT(retained->device->driver, WEIR__TRACE_LEASED, .stream = weir__pool_stream(slot), .name = checked.name);
    return WEIR__FINISH(weir__lease_create(retained, slot, out));
}

/* Takes over the reference to the device. The lease comes first, so that no failure has to take the callbacks back. */
static weir_status_t import(weir__device_handle_t *retained, void *native, const weir_import_options_t *theirs,
                            weir_stream_t *out) {
    weir_import_options_t options;
    weir__pool_slot_t *slot = NULL;
    weir__launch_queue_t *queue = NULL;
    weir_status_t status =
        weir__struct_read(&options, sizeof options, theirs, WEIR__SIZE_THROUGH(weir_import_options_t, arg));
    if (status == WEIR_OK && options.release != NULL && options.flush == NULL)
        status = WEIR__INVALID("`release` needs a `flush`");
    if (status == WEIR_OK && options.flush != NULL && (queue = weir__launch_queue_create(&options)) == NULL)
        status = WEIR_ERROR_OUT_OF_MEMORY;
    if (status == WEIR_OK) status = weir__pool_import(retained->device, native, options.name, &slot);
    if (status != WEIR_OK) {
        free(queue);
        status = weir__annotate_device(retained->device, status);
        weir__handle_release(retained);
        return status;
    }
    weir__lease_t *lease = NULL;
    status = weir__lease_create(retained, slot, out);
    if (status == WEIR_OK && queue != NULL && (lease = weir__handle_retain(&weir__leases, out->id)) == NULL)
        status = weir__handle_refuse(&weir__leases, out->id);
    if (lease == NULL) free(queue);
    if (lease == NULL) return status;
    weir__launch_queue_attach(lease->stream, queue);
    weir__handle_release(lease);
    return WEIR_OK;
}

weir_status_t weir_stream_import(weir_device_t device, void *native, weir_stream_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    return WEIR__FINISH(import(retained, native, NULL, out));
}

weir_status_t weir_stream_import_with(weir_device_t device, void *native, const weir_import_options_t *options,
                                      weir_stream_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    return WEIR__FINISH(import(retained, native, options, out));
}

typedef struct {
    weir__job_t job;
    weir__lease_t *lease;
} late_release_t;

static void finish_release(void *arg) {
    weir__lease_t *lease = ((late_release_t *)arg)->lease;
    free(arg);
    (void)weir__waiter_await_record(lease->stream, false, WEIR_FOREVER);
    weir__handle_release(lease);
}

/* While its last marker waits for a flush, a worker keeps the import in use, though its handle goes stale. */
WEIR__OUTLINED static void release_import(weir__stream_t *stream, uint64_t id) {
    weir__import_release(stream);
    late_release_t *late = weir__waiter_await_record(stream, false, 0) ? NULL : malloc(sizeof *late);
    if (late == NULL) return;
    *late =
        (late_release_t){{.run = finish_release, .arg = late, .is_rare = true}, weir__handle_retain(&weir__leases, id)};
    if (late->lease != NULL && weir__workers_post(&stream->device->driver->workers, &late->job) == WEIR_OK) return;
    if (late->lease != NULL) weir__handle_release(late->lease);
    free(late);
}

WEIR__HOT weir_status_t weir_stream_release(weir_stream_t stream) {
    if (weir__lease_release_if_alone(stream.id)) return WEIR_OK;
    WEIR__RETAIN_STREAM(lease, stream);
    if (weir__is_imported(lease->stream)) release_import(lease->stream, stream.id);
    return WEIR__FINISH_STREAM(lease, weir__lease_release(lease));
}

weir_status_t weir_pool_info(weir_device_t device, weir_pool_info_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    weir_pool_info_t info;
    weir_status_t status = weir__struct_check(out, WEIR__SIZE_THROUGH(weir_pool_info_t, draining));
    if (status == WEIR_OK) status = weir__pool_info(retained->device, &info);
    if (status == WEIR_OK) weir__struct_write(out, &info, sizeof info);
    return WEIR__FINISH_DEVICE(retained, status);
}
