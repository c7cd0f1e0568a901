/* The calls that allocate, register and free. */
#include "core/memory/memory.h"

#include <weir/observe.h>

#include "base/arguments.h"
#include "core/api/current.h"
#include "core/api/lease.h"
#include "core/stream/capture.h"
#include "core/stream/stream.h"
#include "core/stream/submit.h"
#include "core/wait/poll.h"

weir_status_t weir_memory_find(weir_runtime_t runtime, const void *address, weir_allocation_info_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    weir_allocation_info_t info;
    weir_status_t status =
        weir__memory_find(&retained->runtime->driver, weir__chosen_device(runtime.id), address, &info);
    if (status == WEIR_OK) status = weir__struct_check(out, WEIR__SIZE_THROUGH(weir_allocation_info_t, flags));
    if (status == WEIR_OK) weir__struct_write(out, &info, sizeof info);
    weir__handle_release(retained);
    return WEIR__FINISH(status);
}

weir_status_t weir_memory_info(weir_device_t device, uint64_t *out_free, uint64_t *out_total) {
    WEIR__REQUIRE(out_free);
    WEIR__REQUIRE(out_total);
    WEIR__RETAIN_DEVICE(retained, device);
    weir__driver_t *driver = retained->device->driver;
    uint64_t bytes[2] = {0};
    weir_status_t status = weir__driver_enter(driver);
    if (status == WEIR_OK)
        status = weir__driver_leave(driver, weir__driver_memory_info(retained->device, &bytes[0], &bytes[1]));
    if (status == WEIR_OK) {
        *out_free = bytes[0];
        *out_total = bytes[1];
    }
    return WEIR__FINISH_DEVICE(retained, status);
}

static weir_status_t check_request(weir_memory_t kind, size_t size) {
    if ((unsigned)kind > WEIR_MEMORY_PINNED_HOST) return WEIR__INVALID("unknown kind of memory %d", (int)kind);
    return size <= PTRDIFF_MAX ? WEIR_OK : WEIR__INVALID("a size of %zu overflows the address space", size);
}

weir_status_t weir_memory_alloc(weir_device_t device, weir_memory_t kind, size_t size, void **out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    weir__driver_t *driver = retained->device->driver;
    weir_status_t status = check_request(kind, size);
    if (status == WEIR_OK && size == 0) {
        *out = NULL;
    } else if (status == WEIR_OK && (status = weir__driver_enter(driver)) == WEIR_OK) {
        status = weir__driver_leave(driver, weir__memory_alloc(retained->device, kind, size, out));
    }
    return WEIR__FINISH_DEVICE(retained, status);
}

weir_status_t weir_memory_free(weir_device_t device, void *pointer) {
    WEIR__RETAIN_DEVICE(retained, device);
    weir__driver_t *driver = retained->device->driver;
    weir_status_t status = WEIR_OK;
    if (pointer != NULL && (status = weir__driver_enter(driver)) == WEIR_OK)
        status = weir__driver_leave(driver, weir__memory_free(retained->device, pointer));
    return WEIR__FINISH_DEVICE(retained, status);
}

static weir__stream_t *find_last_holder(weir__driver_t *driver, uint64_t id) {
    WEIR__EACH_DEVICE (device, driver) {
        WEIR__EACH_STREAM (stream, device) {
            if (atomic_load(&stream->handle) == id) return stream;
        }
    }
    return NULL;
}

/* A released stream refuses nothing, since its old holder could not try again after the capture. */
static weir_status_t add(weir__deferred_t **deferred, weir__stream_t *stream, bool released, bool waits_for_graph) {
    const char *reason = released ? NULL : "each of its launches may use the memory";
    uint64_t capture = 0;
    weir_status_t status = WEIR_OK;
    if (waits_for_graph) status = weir__capture_find_own(stream, reason, &capture);
    if (!waits_for_graph && !released) status = weir__check_not_seen_capturing(stream, reason);
    if (status == WEIR_OK || released) status = weir__deferred_add(deferred, stream, released);
    if (status == WEIR_OK) weir__deferred_add_graph(*deferred, capture);
    return status;
}

/* A released lease's work is on the slot that last had its handle, or else on one that was leased again undrained. */
static weir_status_t add_released(weir__deferred_t **deferred, weir__driver_t *driver, uint64_t id,
                                  bool waits_for_graph) {
    weir__stream_t *last = find_last_holder(driver, id);
    if (last != NULL) return add(deferred, last, true, waits_for_graph);
    weir_status_t status = weir__deferred_note_released(deferred, driver, id);
    WEIR__EACH_DEVICE (device, driver) {
        WEIR__EACH_STREAM (stream, device) {
            if (weir__is_imported(stream) != weir__was_import(id)) continue;
            weir__stream_lock(stream);
            bool may_have_it = weir__stream_settings_locked(stream)->inherited == stream->generation + 1;
            weir__stream_unlock(stream);
            if (may_have_it && status == WEIR_OK) status = weir__deferred_add(deferred, stream, true);
        }
    }
    return status;
}

static weir_status_t add_stream(weir__deferred_t **deferred, weir__runtime_t *runtime, uint64_t id,
                                bool waits_for_graph) {
    weir__lease_t *lease = weir__handle_retain(&weir__leases, id);
    if (lease == NULL) {
        return weir__handle_was_issued(&weir__leases, id)
                   ? add_released(deferred, &runtime->driver, id, waits_for_graph)
                   : weir__handle_refuse(&weir__leases, id);
    }
    weir_status_t status = weir__check_same_runtime(lease->handle.runtime, runtime, "stream");
    if (status == WEIR_OK) status = add(deferred, lease->stream, false, waits_for_graph);
    weir__handle_release(lease);
    return status;
}

static weir_status_t add_streams(weir__deferred_t **deferred, weir__runtime_t *runtime, const weir_stream_t *streams,
                                 size_t count, bool waits_for_graph) {
    weir_status_t status = count <= PTRDIFF_MAX / sizeof *streams
                               ? WEIR_OK
                               : WEIR__INVALID("a count of %zu overflows the address space", count);
    for (size_t i = 0; i < count && status == WEIR_OK; i++)
        status = add_stream(deferred, runtime, streams[i].id, waits_for_graph);
    return status;
}

weir_status_t weir_memory_free_after(weir_device_t device, void *pointer, const weir_stream_t *streams, size_t count) {
    if (count > 0) WEIR__REQUIRE(streams);
    WEIR__RETAIN_DEVICE(retained, device);
    if (pointer == NULL) return WEIR__FINISH_DEVICE(retained, WEIR_OK);
    weir__deferred_t *deferred = NULL;
    weir_status_t status = add_streams(&deferred, retained->handle.runtime, streams, count, true);
    return WEIR__FINISH_DEVICE(retained, weir__deferred_commit(deferred, status, retained->device, pointer));
}

weir_status_t weir_memory_defer(weir_device_t device, const weir_stream_t *streams, size_t count, void (*fn)(void *arg),
                                void *arg) {
    WEIR__REQUIRE(fn);
    if (count > 0) WEIR__REQUIRE(streams);
    WEIR__RETAIN_DEVICE(retained, device);
    weir__deferred_t *deferred = NULL;
    weir_status_t status = add_streams(&deferred, retained->handle.runtime, streams, count, false);
    return WEIR__FINISH_DEVICE(retained, weir__deferred_commit_call(deferred, status, retained->device, fn, arg));
}

weir_status_t weir_memory_collect(weir_device_t device) {
    WEIR__RETAIN_DEVICE(retained, device);
    return WEIR__FINISH_DEVICE(retained, weir__deferred_collect_briefly(retained->device));
}

weir_status_t weir_memory_await(weir_device_t device, weir_enough_fn fn, void *arg, uint64_t timeout) {
    WEIR__REQUIRE(fn);
    WEIR__RETAIN_DEVICE(retained, device);
    return WEIR__FINISH_DEVICE(retained, weir__deferred_await(retained->device, fn, arg, weir__deadline(timeout)));
}

static weir_status_t check_member(weir__runtime_t *runtime, uint64_t id) {
    weir__lease_t *lease = weir__handle_retain(&weir__leases, id);
    if (lease == NULL)
        return weir__handle_was_issued(&weir__leases, id) ? WEIR_OK : weir__handle_refuse(&weir__leases, id);
    weir_status_t status = weir__check_same_runtime(lease->handle.runtime, runtime, "stream");
    weir__handle_release(lease);
    return status;
}

/* To add_released, all leases whose slots have moved on are the same, and so are all such imports. */
weir_status_t weir_streams_compact(weir_device_t device, weir_stream_t *streams, size_t *count) {
    WEIR__REQUIRE(count);
    if (*count > 0) WEIR__REQUIRE(streams);
    WEIR__RETAIN_DEVICE(retained, device);
    weir_status_t status = WEIR_OK;
    for (size_t i = 0; i < *count && status == WEIR_OK; i++)
        status = check_member(retained->handle.runtime, streams[i].id);
    if (status != WEIR_OK) return WEIR__FINISH_DEVICE(retained, status);
    size_t kept = 0;
    bool has_one[2] = {false, false};
    for (size_t i = 0; i < *count; i++) {
        uint64_t id = streams[i].id;
        bool moved_on = !weir_stream_is_live(streams[i]) && find_last_holder(retained->device->driver, id) == NULL;
        if (!moved_on || !has_one[weir__was_import(id)]) streams[kept++] = streams[i];
        if (moved_on) has_one[weir__was_import(id)] = true;
    }
    *count = kept;
    return WEIR__FINISH_DEVICE(retained, WEIR_OK);
}

weir_status_t weir_memory_register(weir_device_t device, void *pointer, size_t size, uint32_t flags) {
    WEIR__REQUIRE(pointer);
    WEIR__RETAIN_DEVICE(retained, device);
    weir__driver_t *driver = retained->device->driver;
    weir_status_t status = weir__flags_check(flags, WEIR_REGISTER_ALREADY_PINNED);
    if (status == WEIR_OK && (status = weir__driver_enter(driver)) == WEIR_OK)
        status = weir__driver_leave(driver, weir__memory_register(retained->device, pointer, size, flags != 0));
    return WEIR__FINISH_DEVICE(retained, status);
}

weir_status_t weir_memory_unregister(weir_device_t device, void *pointer, uint64_t timeout) {
    WEIR__REQUIRE(pointer);
    WEIR__RETAIN_DEVICE(retained, device);
    weir__driver_t *driver = retained->device->driver;
    weir_status_t status = weir__driver_enter(driver);
    if (status == WEIR_OK)
        status =
            weir__driver_leave(driver, weir__memory_unregister(retained->device, pointer, weir__deadline(timeout)));
    return WEIR__FINISH_DEVICE(retained, status);
}
