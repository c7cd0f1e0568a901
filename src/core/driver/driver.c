#include "core/driver/driver.h"

#include "base/exit.h"
#include "base/thread.h"

#define PROPAGATION_PATIENCE WEIR_MS(100)

static weir_status_t refuse_closed(void) {
    return WEIR__FAIL(WEIR_ERROR_STALE_HANDLE, "the runtime is being closed");
}

weir_status_t weir__check_open(const weir__driver_t *driver) {
    return atomic_load(&driver->phase) == WEIR__OPEN ? WEIR_OK : refuse_closed();
}

weir_status_t weir__fail_closed(void) {
    return WEIR__FAIL(WEIR_ERROR_ABORTED, "the runtime was closed");
}

weir_status_t weir__driver_enter(weir__driver_t *driver) {
    weir_status_t status = weir__check_outside_callback();
    return status != WEIR_OK || weir__rundown_enter(&driver->calls) ? status : refuse_closed();
}

/* ---- A device's health ---- */

static int severity(weir_status_t health) {
    if (health == WEIR_OK) return 0;
    if (health == WEIR_ERROR_ABORTED) return 1;
    return health == WEIR_ERROR_DEVICE_FAULT ? 2 : 3;
}

static void fail(const weir__binding_t *call, const weir__saved_error_t *fault) {
    weir__device_t *device = call->device;
    weir__propagation_begin(device->driver);
    weir__lock(&device->lock);
    bool outdated = fault->status == WEIR_ERROR_DEVICE_FAULT && call->repairs != atomic_load(&device->repairs);
    bool worse = !outdated && severity(fault->status) > severity(atomic_load(&device->health));
    if (worse) {
        device->fault = *fault;
        atomic_store(&device->health, fault->status);
    }
    weir__unlock(&device->lock);
    if (worse) {
        weir__log(&device->driver->log, weir__level_of(fault->status), "device %d: %s", device->index, fault->text);
        device->driver->hooks.device_failed(device, fault, call->stream);
    }
    weir__propagation_end(device->driver);
}

void weir__device_fail(weir__device_t *device, const weir__saved_error_t *fault) {
    fail(&(weir__binding_t){device, .repairs = atomic_load(&device->repairs)}, fault);
}

WEIR__COLD weir__saved_error_t weir__device_fault(weir__device_t *device) {
    weir__lock(&device->lock);
    weir__saved_error_t fault = device->fault;
    fault.status = atomic_load(&device->health);
    weir__unlock(&device->lock);
    return fault;
}

void weir__device_advise(const weir__device_t *device, const char *for_stream) {
    weir_status_t health = atomic_load(&device->health);
    bool needs_abort = health == WEIR_ERROR_DEVICE_FAULT && device->traits.repairs_need_abort;
    weir__error_append("; %s", health == WEIR_OK                  ? for_stream
                               : health == WEIR_ERROR_DEVICE_LOST ? "the device is lost, restart the process"
                               : needs_abort ? "call weir_device_recover with WEIR_RECOVER_WHOLE_DEVICE"
                                             : "call weir_device_recover");
}

weir_status_t weir__device_report(weir__device_t *device) {
    if (atomic_load(&device->health) == WEIR_OK) return WEIR_OK;
    weir__saved_error_t fault = weir__device_fault(device);
    if (fault.status != WEIR_OK && weir__error_restore(&fault) != WEIR_OK) weir__device_advise(device, "try again");
    return fault.status;
}

weir_status_t weir__annotate_device(const weir__device_t *device, weir_status_t status) {
    if (weir__is_error(status)) weir__error_prefix("device %d", device->index);
    return status;
}

weir_status_t weir__device_abort(weir__device_t *device) {
    weir__binding_t binding;
    weir_status_t status = weir__bind_relaxed(&binding, device, NULL);
    if (status == WEIR_OK) status = device->driver->backend.device_abort(device->driver->self, device->index);
    return weir__unbind(&binding, status);
}

weir_status_t weir__device_repair(weir__device_t *device, uint64_t flags) {
    weir__saved_error_t before = weir__device_fault(device);
    if (device->driver->backend.device_repair != NULL) {
        weir_status_t status = atomic_load(&device->active) ? WEIR__CALL(device, NULL, device_repair, flags) : WEIR_OK;
        if (status != WEIR_OK) return status;
    } else if (before.status == WEIR_ERROR_DEVICE_FAULT) {
        weir__error_set(before.vendor_code, "the driver cannot mend the device: %s", before.text);
        before = weir__error_save(WEIR_ERROR_DEVICE_LOST);
        weir__device_fail(device, &before);
    }
    weir__lock(&device->lock);
    if (before.status != WEIR_ERROR_DEVICE_LOST &&
        atomic_compare_exchange_strong(&device->health, &before.status, WEIR_OK))
        atomic_fetch_add(&device->repairs, 1);
    weir__unlock(&device->lock);
    return weir__device_report(device);
}

weir_status_t weir__device_keep_lost(weir__device_t *device, weir_memory_range_t range) {
    weir__lock(&device->lock);
    weir_memory_range_t *grown = reallocarray(device->lost_memory, device->lost_count + 1, sizeof *grown);
    if (grown != NULL) (device->lost_memory = grown)[device->lost_count++] = range;
    weir__unlock(&device->lock);
    return grown != NULL ? WEIR_OK : WEIR__NO_MEMORY("the list of lost memory");
}

size_t weir__device_take_lost(weir__device_t *device, weir_memory_range_t *out, size_t capacity) {
    weir__lock(&device->lock);
    size_t count = weir__min(capacity, device->lost_count);
    if (count > 0) {
        memcpy(out, device->lost_memory, count * sizeof *out);
        memmove(device->lost_memory, device->lost_memory + count, (device->lost_count -= count) * sizeof *out);
    }
    weir__unlock(&device->lock);
    return count;
}

void weir__propagation_begin(weir__driver_t *driver) {
    atomic_fetch_add(&driver->propagations, 1);
}

void weir__propagation_end(weir__driver_t *driver) {
    weir__lock(&driver->faults);
    if (atomic_fetch_sub(&driver->propagations, 1) == 1) weir__broadcast(&driver->faults);
    weir__unlock(&driver->faults);
}

void weir__propagation_await(weir__driver_t *driver, uint64_t deadline) {
    deadline = weir__thread()->callback_depth > 0 ? 0 : weir__min(deadline, weir__deadline(PROPAGATION_PATIENCE));
    weir__lock(&driver->faults);
    while (atomic_load(&driver->propagations) > 0 && weir__condlock_wait_until(&driver->faults, deadline)) {
    }
    weir__unlock(&driver->faults);
}

/* ---- Calls ---- */

static bool is_bound(const weir__device_t *device) {
    const weir__driver_t *driver = device->driver;
    return driver->backend.device_is_bound != NULL && driver->backend.device_is_bound(driver->self, device->index);
}

WEIR__OUTLINED static weir_status_t switch_to(weir__device_t *device, void **out_saved) {
    weir_status_t status = device->driver->backend.device_bind(device->driver->self, device->index, out_saved);
    if (status == WEIR_OK && !atomic_load(&device->active) && !atomic_exchange(&device->active, true))
        weir__exit_guard_arm();
    return status;
}

weir_status_t weir__bind(weir__binding_t *out, weir__device_t *device, const weir__native_stream_t *stream) {
    *out =
        (weir__binding_t){device, stream, .repairs = atomic_load(&device->repairs), .guarded = weir__thread()->guarded};
    if (out->guarded) weir__exit_guard_enter();
    if (WEIR__LIKELY(atomic_load(&device->active) && is_bound(device))) return WEIR_OK;
    weir_status_t status = switch_to(device, &out->saved);
    out->switched = status == WEIR_OK;
    return status;
}

weir_status_t weir__bind_relaxed(weir__binding_t *out, weir__device_t *device, const weir__native_stream_t *stream) {
    const weir__driver_t *driver = device->driver;
    weir_status_t status = weir__bind(out, device, stream);
    if (status != WEIR_OK || driver->backend.capture_mode_exchange == NULL) return status;
    out->capture_mode = WEIR_BACKEND_CAPTURE_RELAXED;
    out->relaxed = driver->backend.capture_mode_exchange(driver->self, &out->capture_mode) &&
                   out->capture_mode != WEIR_BACKEND_CAPTURE_RELAXED;
    return WEIR_OK;
}

/* A stream goes on telling of a device fault after the device was mended, which must not fail it again. */
WEIR__COLD static void keep_fault(const weir__binding_t *binding, weir_status_t status) {
    if (binding->stream != NULL && atomic_load(&binding->stream->health) == status) return;
    weir__saved_error_t fault = weir__error_save(status);
    fail(binding, &fault);
    if (binding->stream != NULL || weir__device_report(binding->device) == WEIR_OK) (void)weir__error_restore(&fault);
}

weir_status_t weir__unbind(const weir__binding_t *binding, weir_status_t status) {
    const weir__driver_t *driver = binding->device->driver;
    if (binding->relaxed) (void)driver->backend.capture_mode_exchange(driver->self, &(int){binding->capture_mode});
    if (binding->switched) driver->backend.device_restore(driver->self, binding->saved);
    if (binding->guarded) weir__exit_guard_leave();
    if (weir__is_device_wide(status)) keep_fault(binding, status);
    return status;
}

WEIR__COLD static weir_status_t translate(const weir__binding_t *binding, int code) {
    const weir__driver_t *driver = binding->device->driver;
    if (code == WEIR__THREW && weir__has_thrown()) return WEIR__INVALID("the submit function threw an exception");
    weir_status_t status =
        driver->backend.translate(driver->self, binding->device->index, &binding->stream->backend, code);
    if (!weir__is_error(status) || status == WEIR_ERROR_TIMEOUT) weir__error_set(code, "vendor code %d", code);
    weir__error_prefix("the submit function failed");
    if (status == WEIR_ERROR_CAPTURING) return WEIR_ERROR_INVALID_ARGUMENT; /* the capture may not have survived */
    return weir__is_error(status) ? status : WEIR_ERROR_BACKEND;
}

weir_status_t weir__driver_submit(weir__device_t *device, const weir__native_stream_t *stream, weir_submit_fn fn,
                                  void *arg) {
    const weir__driver_t *driver = device->driver;
    weir__binding_t binding;
    weir_status_t status = weir__bind(&binding, device, stream);
    if (status != WEIR_OK) return weir__unbind(&binding, status);
    weir__thread()->submit_depth++;
    int code = weir__call(fn, stream->backend.native, arg);
    weir__thread()->submit_depth--;
    /* The function may have bound another device. */
    if (!binding.switched && !is_bound(device)) (void)switch_to(device, &binding.saved);
    if (driver->backend.stream_flush != NULL)
        driver->backend.stream_flush(driver->self, device->index, &stream->backend);
    return weir__unbind(&binding, code == 0 ? WEIR_OK : translate(&binding, code));
}

void weir__device_activate(weir__device_t *device) {
    weir__binding_t binding;
    if (!atomic_load(&device->active)) (void)weir__unbind(&binding, weir__bind(&binding, device, NULL));
}

static int call_init(void *binding, void *native) {
    const weir__device_t *device = ((weir__binding_t *)binding)->device;
    const weir_config_t *config = &device->driver->config;
    return config->init_stream(native, (weir_device_t){device->handle}, config->init_stream_arg);
}

/* A stream whose destruction fails too is lost, since nobody else has heard of it. */
static weir_status_t init_stream(weir__binding_t *binding, const weir_backend_stream_t *stream) {
    const weir__driver_t *driver = binding->device->driver;
    if (driver->config.init_stream == NULL || atomic_load(&driver->phase) == WEIR__CLOSED) return WEIR_OK;
    int code = weir__call_restricted(call_init, binding, stream->native);
    if (code == 0) return WEIR_OK;
    (void)driver->backend.stream_destroy(driver->self, binding->device->index, stream);
    if (code == WEIR__THREW && weir__has_thrown()) return WEIR__INVALID("init_stream threw an exception");
    weir__error_set(code, "init_stream returned %d", code);
    return WEIR_ERROR_BACKEND;
}

weir_status_t weir__driver_create_stream(weir__device_t *device, const weir__native_stream_t *reporter,
                                         weir_priority_t priority, const weir_backend_options_t *options,
                                         weir_backend_stream_t *out) {
    const weir__driver_t *driver = device->driver;
    weir__binding_t binding;
    weir_status_t status = weir__bind_relaxed(&binding, device, reporter);
    if (status == WEIR_OK) status = driver->backend.stream_create(driver->self, device->index, priority, options, out);
    return weir__unbind(&binding, status == WEIR_OK ? init_stream(&binding, out) : status);
}

static bool is_one_call(const weir_backend_t *backend, const weir__driver_copies_t *copies) {
    if (copies->count == 1 || copies->one_by_one || copies->flags != 0 || backend->stream_copy_batch == NULL)
        return false;
    size_t i = 0;
    while (i < copies->count && copies->ranges[i].size > 0) i++;
    return i == copies->count;
}

static weir_status_t queue_copies(const weir__device_t *device, const weir_backend_stream_t *stream,
                                  const weir__driver_copies_t *copies, bool *out_any_queued) {
    const weir_backend_t *backend = &device->driver->backend;
    void *self = device->driver->self;
    weir_status_t status = WEIR_ERROR_UNSUPPORTED;
    if (is_one_call(backend, copies))
        status =
            backend->stream_copy_batch(self, device->index, stream, copies->ranges, copies->count, copies->direction);
    if ((*out_any_queued = status != WEIR_ERROR_UNSUPPORTED)) return status;
    for (const weir_copy_range_t *range = copies->ranges; range < copies->ranges + copies->count; range++) {
        weir_backend_copy_t copy = {sizeof copy, range->dst, range->src, range->size, copies->direction, copies->flags};
        if (copy.size == 0) continue;
        if ((status = backend->stream_copy(self, device->index, stream, &copy)) != WEIR_OK) return status;
        *out_any_queued = true;
    }
    return WEIR_OK;
}

weir_status_t weir__driver_copy(weir__device_t *device, const weir__native_stream_t *stream,
                                const weir__driver_copies_t *copies, bool *out_any_queued) {
    weir__binding_t binding;
    weir_status_t status = weir__bind(&binding, device, stream);
    if (status == WEIR_OK) status = queue_copies(device, &stream->backend, copies, out_any_queued);
    return weir__unbind(&binding, status);
}

weir_status_t weir__driver_enable_peer(weir__device_t *device, const weir__device_t *peer) {
    const weir__driver_t *driver = device->driver;
    weir__binding_t binding;
    weir_status_t status = weir__bind_relaxed(&binding, device, NULL);
    if (status == WEIR_OK && driver->backend.peer_enable != NULL)
        status = driver->backend.peer_enable(driver->self, device->index, peer->index);
    return weir__unbind(&binding, status);
}

static weir_status_t ask(const weir__device_t *device, const weir_backend_stream_t *stream, void *const *event,
                         weir__asking_t how) {
    const weir_backend_t *backend = &device->driver->backend;
    void *self = device->driver->self;
    bool query = how == WEIR__BY_QUERY;
    weir__error()->vendor_code = 0;
    if (event != NULL && (stream->flags & WEIR_BACKEND_STREAM_IMPORTED) != 0) stream = NULL;
    if (how == WEIR__BY_QUIESCE && backend->stream_quiesce != NULL)
        return backend->stream_quiesce(self, device->index, stream, event != NULL ? *event : NULL);
    if (event == NULL)
        return (query ? backend->stream_query : backend->stream_synchronize)(self, device->index, stream);
    return (query ? backend->event_query : backend->event_synchronize)(self, device->index, stream, *event);
}

/* A device fault that keeps a stream from quiescing is a present one, whatever the stream has told of before. */
weir_status_t weir__driver_ask(weir__device_t *device, const weir__native_stream_t *stream, void *const *event,
                               weir__asking_t how, bool *out_ended) {
    bool can_quiesce = device->driver->backend.stream_quiesce != NULL;
    weir__binding_t binding;
    bool any_mode = how == WEIR__BY_QUERY && !device->traits.queries_harm_captures;
    weir_status_t status =
        any_mode ? weir__bind(&binding, device, stream)
                 : weir__bind_relaxed(&binding, device, how == WEIR__BY_QUIESCE && can_quiesce ? NULL : stream);
    bool asked = status == WEIR_OK;
    if (asked) status = ask(device, &stream->backend, event, how);
    *out_ended = status == WEIR_OK || (weir__is_fault(status) && asked && !can_quiesce);
    return weir__unbind(&binding, status);
}

weir_status_t weir__driver_capture_of(weir__device_t *device, const weir__native_stream_t *stream, uint64_t *out) {
    const weir__driver_t *driver = device->driver;
    weir__binding_t binding;
    weir_status_t status = weir__bind(&binding, device, stream);
    if (status == WEIR_OK) status = driver->backend.stream_capture(driver->self, device->index, &stream->backend, out);
    if (status != WEIR_OK) *out = 0;
    return weir__unbind(&binding, weir__is_fault(status) ? WEIR_OK : status);
}

weir_status_t weir__driver_stream_fault(const weir__device_t *device, const weir__native_stream_t *stream) {
    return device->driver->backend.stream_fault(device->driver->self, device->index, &stream->backend);
}

static weir_status_t exchange_import(const weir__device_t *device, const weir_backend_stream_t *old,
                                     weir_backend_stream_t *fresh) {
    const weir__driver_t *driver = device->driver;
    weir_status_t status = fresh != NULL ? driver->backend.import_open(driver->self, device->index, fresh) : WEIR_OK;
    if (status != WEIR_OK || old == NULL) return status;
    status = driver->backend.import_close(driver->self, device->index, old);
    if (status != WEIR_OK && fresh != NULL) (void)driver->backend.import_close(driver->self, device->index, fresh);
    return status;
}

weir_status_t weir__driver_exchange_import(weir__device_t *device, const weir_backend_stream_t *old,
                                           weir_backend_stream_t *fresh) {
    if (device->driver->backend.import_open == NULL || (old == NULL && fresh == NULL)) return WEIR_OK;
    weir__binding_t binding;
    weir_status_t status = weir__bind_relaxed(&binding, device, NULL);
    return weir__unbind(&binding, status == WEIR_OK ? exchange_import(device, old, fresh) : status);
}

void weir__driver_release_import(const weir__device_t *device, const weir_backend_stream_t *import) {
    const weir__driver_t *driver = device->driver;
    if (driver->backend.import_release != NULL) driver->backend.import_release(driver->self, device->index, import);
}

weir_status_t weir__driver_current_device(weir__driver_t *driver, weir__device_t **out) {
    int index = -1;
    weir_status_t status =
        driver->backend.device_current != NULL ? driver->backend.device_current(driver->self, &index) : WEIR_OK;
    *out = &driver->devices[index >= 0 && index < driver->device_count ? index : 0];
    return status;
}

weir_status_t weir__driver_memory_info(weir__device_t *device, uint64_t *out_free, uint64_t *out_total) {
    const weir__driver_t *driver = device->driver;
    if (driver->backend.memory_info == NULL) {
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "the driver cannot tell how much memory is free");
    }
    if (atomic_load(&device->active)) return WEIR__CALL(device, NULL, memory_info, out_free, out_total);
    weir__binding_t none = {device, .repairs = atomic_load(&device->repairs)};
    return weir__unbind(&none, driver->backend.memory_info(driver->self, device->index, out_free, out_total));
}

weir_status_t weir__driver_check_options(weir__device_t *device, const weir_backend_options_t *options) {
    const weir__driver_t *driver = device->driver;
    if (driver->backend.check_stream_options == NULL) return WEIR_OK;
    return driver->backend.check_stream_options(driver->self, device->index, options);
}
