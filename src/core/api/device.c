/* The calls on a whole device. */
#include "base/arguments.h"
#include "base/interrupt.h"
#include "core/api/runtime.h"
#include "core/memory/memory.h"
#include "core/pool/pool.h"
#include "core/stream/capture.h"
#include "core/stream/stream.h"
#include "core/stream/submit.h"
#include "core/wait/wait.h"

weir_status_t weir_device_count(weir_runtime_t runtime, int *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    *out = retained->runtime->driver.device_count;
    weir__handle_release(retained);
    return WEIR_OK;
}

weir_status_t weir_device_get(weir_runtime_t runtime, int index, weir_device_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    int count = retained->runtime->driver.device_count;
    bool exists = index >= 0 && index < count;
    if (exists) out->id = retained->runtime->driver.devices[index].handle;
    weir__handle_release(retained);
    return WEIR__FINISH(exists ? WEIR_OK : WEIR__INVALID("no device %d; they are numbered 0 to %d", index, count - 1));
}

weir_status_t weir_device_info(weir_device_t device, weir_device_info_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_DEVICE(retained, device);
    weir_status_t status = weir__struct_check(out, WEIR__SIZE_THROUGH(weir_device_info_t, health));
    if (status == WEIR_OK) {
        const weir__device_t *described = retained->device;
        weir_device_info_t info = {
            .capabilities = described->description.capabilities,
            .index = described->index,
            .health = atomic_load(&described->health),
            .block_padding = described->description.block_padding,
        };
        weir__text_copy(info.name, sizeof info.name, described->description.name);
        weir__struct_write(out, &info, sizeof info);
    }
    return WEIR__FINISH_DEVICE(retained, status);
}

static weir_status_t await_replacement(weir__timeline_t *timeline, uint64_t deadline) {
    for (;;) {
        weir_status_t status = weir__pool_replace(timeline, deadline, false);
        if (weir__is_retired(timeline)) return WEIR_OK;
        if (status != WEIR_NOT_READY) return status;
        if ((status = weir__device_report(timeline->stream->device)) != WEIR_OK) return status;
        if (!weir__is_disowned(timeline)) return weir__timeline_report(timeline);
        if (weir__is_out_of_time(deadline))
            return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "its dropped work has not stopped yet");
    }
}

/* A fault ends with its lease, provided that somebody has been told of it.
 * Such timelines move to the back, and are replaced once the others are done. The default stream is never one. */
static weir_status_t wait_for_targets(weir__target_t *targets, size_t count, uint64_t deadline) {
    weir__timeline_t *culprit = NULL;
    size_t owned = count;
    weir_status_t status = WEIR_OK;
    do {
        for (size_t i = owned; i-- > 0;) {
            if (!weir__is_disowned(targets[i].point.timeline)) continue;
            weir__target_t disowned = targets[i];
            targets[i] = targets[--owned];
            targets[owned] = disowned;
        }
        status = weir__wait_all(targets, owned, deadline, &culprit);
    } while (weir__is_fault(status) && weir__is_disowned(culprit));
    for (size_t i = 0; i < count && status == WEIR_OK; i++) {
        culprit = targets[i].point.timeline;
        status = i < owned ? weir__timeline_take_warning(culprit) : await_replacement(culprit, deadline);
    }
    return weir__annotate_stream(culprit->stream, status);
}

/* Its errors name the device already. */
static weir_status_t synchronize(weir__device_t *device, uint64_t deadline) {
    weir_status_t status = weir__check_none_capturing(device, "its device cannot be synchronized", false);
    if (status != WEIR_OK) return status;
    weir__target_t few[40];
    size_t capacity = 0;
    size_t count = 0;
    WEIR__EACH_OWN_STREAM (stream, device) capacity++;
    weir__target_t *targets = capacity <= sizeof few / sizeof *few ? few : malloc(capacity * sizeof *targets);
    status = weir__annotate_device(device, targets != NULL ? weir__device_report(device) : WEIR__NO_MEMORY("a wait"));
    WEIR__EACH_OWN_STREAM (stream, device) {
        if (status == WEIR_OK && count < capacity)
            targets[count++] = (weir__target_t){weir__stream_target(stream, deadline), .until = WEIR__UNTIL_DRAINED};
    }
    if (status == WEIR_OK) status = wait_for_targets(targets, count, deadline);
    while (count > 0) weir__timeline_release(targets[--count].point.timeline);
    if (targets != few) free(targets);
    if (status == WEIR_OK) return weir__annotate_device(device, weir__deferred_collect(device, true));
    weir__error_t error = *weir__error();
    (void)weir__deferred_collect(device, false);
    *weir__error() = error;
    return status;
}

weir_status_t weir_device_synchronize(weir_device_t device, uint64_t timeout) {
    WEIR__RETAIN_DEVICE(retained, device);
    weir__driver_t *driver = retained->device->driver;
    weir_status_t status = weir__driver_enter(driver);
    if (status != WEIR_OK) return WEIR__FINISH_DEVICE(retained, status);
    weir__host_sync_t sync = weir__host_sync_begin(retained->device, NULL);
    uint64_t deadline = weir__deadline(timeout);
    uint64_t outer = weir__timed_begin(deadline);
    status = weir__host_sync_end(sync, "device synchronize", synchronize(retained->device, deadline));
    weir__timed_end(outer);
    if (status == WEIR_OK) weir__host_sync_idle_slots(retained->device);
    (void)weir__driver_leave(driver, status);
    weir__handle_release(retained);
    return WEIR__FINISH(status);
}
