#include "core/recovery/recovery.h"

#include "base/options.h"
#include "core/driver/selection.h"
#include "core/memory/memory.h"
#include "core/recovery/stages.h"
#include "core/stream/capture.h"
#include "core/wait/wait.h"

/* ---- Abort and stop ---- */

weir_status_t weir__stream_abort(weir__stream_t *stream) {
    weir_status_t status = weir__check_not_seen_capturing(stream, "it cannot be aborted");
    if (status != WEIR_OK) return status;
    weir__timeline_t *timeline = weir__timeline_of(stream);
    weir__timeline_halt(timeline, "the stream was aborted");
    status = weir__timeline_abort(timeline, weir__limit(timeline->driver));
    weir__timeline_release(timeline);
    return status;
}

/* Goes on after a failure, and gives the last. */
static weir_status_t abort_failed_streams(weir__device_t *device, uint64_t deadline) {
    weir__saved_error_t failure = {.status = WEIR_OK};
    WEIR__EACH_OWN_STREAM (stream, device) {
        weir__timeline_t *timeline = weir__timeline_of(stream);
        weir_status_t status = weir__timeline_abort(timeline, deadline);
        if (status != WEIR_OK) failure = weir__error_save(status);
        weir__timeline_release(timeline);
    }
    return failure.status == WEIR_OK ? WEIR_OK : weir__error_restore(&failure);
}

static bool can_abort_whole(const weir__device_t *device, uint64_t flags) {
    return (flags & WEIR_RECOVER_WHOLE_DEVICE) != 0 && device->driver->backend.device_abort != NULL &&
           atomic_load(&device->active);
}

weir_status_t weir__device_stop(weir__device_t *device, uint64_t flags, uint64_t deadline) {
    static const weir__saved_error_t fault = {.status = WEIR_ERROR_ABORTED, .text = "the device was stopped"};
    weir__device_refresh(device, WEIR__CONFIRM); /* a fault that has happened comes first */
    weir__device_fail(device, &fault);
    weir__report_device_fault(device, &fault, (flags & WEIR_RECOVER_WHOLE_DEVICE) != 0, NULL);
    weir_status_t status = can_abort_whole(device, flags) ? weir__device_abort(device) : WEIR_ERROR_UNSUPPORTED;
    return status == WEIR_ERROR_UNSUPPORTED ? abort_failed_streams(device, deadline) : status;
}

/* ---- Recovering one stream ---- */

typedef struct {
    weir_recover_options_t options;
    uint64_t deadline;
    bool of_device;
} plan_t;

static uint64_t stop_deadline(const plan_t *plan) {
    return weir__max(plan->deadline, weir__deadline(WEIR__STOP_TIME));
}

static weir_status_t drain(weir__timeline_t *timeline, const plan_t *plan) {
    weir_status_t status = weir__timeline_drain(timeline, plan->deadline);
    if (atomic_load(&timeline->driver->phase) == WEIR__CLOSED) return weir__fail_closed();
    if (status != WEIR_ERROR_TIMEOUT) return status;
    if ((plan->options.flags & WEIR_RECOVER_FORCE) == 0) {
        return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "healthy work is still pending, and none of it was dropped; "
                                              "try again, or drop it with WEIR_RECOVER_FORCE");
    }
    weir__timeline_halt(timeline, "a forced recovery dropped the stream's work");
    return WEIR_OK;
}

static weir_status_t check_cleared(weir__stream_t *stream, const plan_t *plan) {
    weir__sync_point_t end = weir__stream_end(stream, true);
    weir_status_t status = weir__wait(end, WEIR__UNTIL_DRAINED, stop_deadline(plan));
    if (weir__is_fault(status) && weir__has_failed(end.timeline)) {
        weir__saved_error_t fault = weir__timeline_fault(end.timeline);
        status = weir__error_restore(&fault);
        weir__error_append("; the native stream is still not healthy: have its owner mend or replace it");
    }
    weir__timeline_release(end.timeline);
    return status;
}

/* The stream is its owner's, so its work is dropped only on request, and it is cleared only if the driver says so. */
static weir_status_t check_import(weir__timeline_t *timeline, const plan_t *plan) {
    weir__timeline_lock(timeline);
    weir__sync_point_t end = weir__timeline_end_locked(timeline);
    weir__timeline_count_work_locked(end);
    weir__timeline_unlock(timeline);
    weir_status_t status = drain(timeline, plan);
    weir__replacement_t how = {.deadline = stop_deadline(plan)};
    if (status == WEIR_OK && (plan->options.flags & WEIR_RECOVER_FORCE) != 0)
        status = weir__timeline_abort(timeline, how.deadline);
    if (status == WEIR_OK) status = weir__timeline_await_stop(timeline, how.deadline, false);
    if (status != WEIR_OK) return status;
    if (!weir__has_failed(timeline)) return weir__is_executed(end) ? WEIR_OK : WEIR_NOT_READY;
    status = weir__timeline_replace(timeline, &how);
    return status == WEIR_OK ? check_cleared(timeline->stream, plan) : status;
}

static weir_status_t rebuild_timeline(weir__timeline_t *timeline, const plan_t *plan) {
    weir__device_t *device = timeline->stream->device;
    weir__replacement_t how = {.keep_loss = plan->of_device && (plan->options.flags & WEIR_RECOVER_LEASES) == 0};
    weir__timeline_lock(timeline);
    how.options = weir__stream_settings_locked(timeline->stream)->options;
    weir__timeline_unlock(timeline);
    weir_status_t status = weir__options_amend(device, plan->options.options, &how.options);
    if (status == WEIR_OK) status = drain(timeline, plan);
    if (status == WEIR_OK && !plan->of_device) status = weir__device_report(device);
    how.deadline = stop_deadline(plan);
    return status == WEIR_OK ? weir__timeline_renew(timeline, &how) : status;
}

static weir_status_t rebuild(weir__stream_t *stream, const plan_t *plan) {
    for (uint64_t deadline = stop_deadline(plan); weir__remaining(deadline) > 0;) {
        weir__timeline_t *timeline = weir__timeline_of(stream);
        weir_status_t status =
            weir__is_imported(stream) ? check_import(timeline, plan) : rebuild_timeline(timeline, plan);
        weir__timeline_release(timeline);
        if (status != WEIR_NOT_READY) return status == WEIR_OK ? weir__stream_destroy_events(stream) : status;
    }
    return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "another thread is still using the stream; try again");
}

/* ---- Recovering a device ---- */

static weir_status_t await_stop(weir__timeline_t *timeline, const plan_t *plan) {
    return weir__timeline_await_stop(timeline, plan->deadline, false);
}

static weir_status_t health_of(weir__timeline_t *timeline, const plan_t *plan) {
    (void)plan;
    return weir__timeline_health(timeline);
}

static weir_status_t check_not_lost(weir__device_t *device) {
    return atomic_load(&device->health) == WEIR_ERROR_DEVICE_LOST ? weir__device_report(device) : WEIR_OK;
}

static weir_status_t for_each_timeline(weir__device_t *device, const plan_t *plan,
                                       weir_status_t (*stage)(weir__timeline_t *timeline, const plan_t *plan)) {
    weir_status_t status = check_not_lost(device);
    WEIR__EACH_OWN_STREAM (stream, device) {
        if (status != WEIR_OK) break;
        weir__timeline_t *timeline = weir__timeline_of(stream);
        status = stage(timeline, plan);
        weir__timeline_release(timeline);
    }
    return status == WEIR_OK ? check_not_lost(device) : status;
}

static weir_status_t quiesce(weir__device_t *device, plan_t *plan) {
    uint64_t flags = plan->options.flags;
    weir_status_t status = for_each_timeline(device, plan, drain);
    if (status != WEIR_OK) return status;
    bool whole = can_abort_whole(device, flags) && for_each_timeline(device, plan, health_of) != WEIR_OK;
    status = whole ? weir__device_stop(device, flags, plan->deadline) : abort_failed_streams(device, plan->deadline);
    plan->deadline = stop_deadline(plan);
    return status == WEIR_OK ? for_each_timeline(device, plan, await_stop) : status;
}

/* Each old timeline keeps its own fault, so the device can count as healthy before they are replaced. */
static weir_status_t rebuild_device(weir__device_t *device, plan_t *plan) {
    weir_status_t status = quiesce(device, plan);
    if (status == WEIR_OK) status = weir__device_repair(device, plan->options.flags);
    const weir_backend_options_t *options = weir__device_options(device);
    if (status == WEIR_OK) status = weir__options_amend(device, plan->options.options, &options);
    if (status == WEIR_OK) weir__device_set_options(device, options);
    WEIR__EACH_OWN_STREAM (stream, device) {
        plan->deadline = stop_deadline(plan);
        if (status == WEIR_OK) status = rebuild(stream, plan);
    }
    /* A wait that was dropped later may have held an event of an earlier stream. */
    WEIR__EACH_STREAM (stream, device) {
        if (status == WEIR_OK) status = weir__stream_destroy_events(stream);
    }
    return status;
}

/* ---- Both ---- */

static weir_status_t check_values(weir__timeline_t *any, const weir__replacement_t *how) {
    return weir__driver_check_options(any->stream->device, how->options);
}

static weir_status_t check_options(weir__device_t *device, const plan_t *plan) {
    weir__replacement_t how = {.deadline = plan->deadline};
    weir_status_t status = weir__options_amend(device, plan->options.options, &how.options);
    if (how.options == NULL || (status = weir__check_stream_keys(device->driver, how.options)) != WEIR_OK)
        return status;
    weir__timeline_t *any = weir__timeline_of(device->first_stream);
    status = weir__run_stage(check_values, any, &how);
    weir__timeline_release(any);
    return status;
}

static void announce(weir__device_t *device, weir__stream_t *stream, const char *reason, weir_status_t status) {
    char name[WEIR__NAME_SIZE];
    char what[WEIR__NAME_SIZE + 16] = "";
    if (stream != NULL) weir__stream_name(stream, name);
    weir__text_append(what, sizeof what, stream != NULL ? "stream \"%s\"" : "%s",
                      stream != NULL ? name : "all streams");
    weir__log_t *log = &device->driver->log;
    if (reason == NULL) reason = "no reason given";
    if (status == WEIR_OK) {
        weir__log(log, WEIR_LOG_INFO, "device %d: recovered %s: %s", device->index, what, reason);
    } else {
        weir__log(log, WEIR_LOG_WARNING, "device %d: could not recover %s (%s): %s", device->index, what, reason,
                  weir__error()->text);
    }
}

/* The usual advice for a fault would be the very call that has failed. */
static void advise(const weir__stream_t *stream, uint64_t flags) {
    char *advice =
        strstr(weir__error()->text, stream != NULL ? "; call weir_stream_recover" : "; call weir_device_recover");
    if (advice == NULL) return;
    bool lacks_flag = strstr(advice, "WHOLE_DEVICE") != NULL && (flags & WEIR_RECOVER_WHOLE_DEVICE) == 0;
    *advice = '\0';
    weir__error_append(lacks_flag ? "; add WEIR_RECOVER_WHOLE_DEVICE to the flags"
                                  : "; it failed again during the recovery, so stop whatever still uses it");
}

static weir_status_t recover(weir__device_t *device, weir__stream_t *stream, plan_t plan) {
    uint64_t began = uv_hrtime();
    const weir_recover_options_t *options = &plan.options;
    weir_status_t status = check_options(device, &plan);
    if (status == WEIR_OK)
        status = stream != NULL ? weir__check_not_capturing(stream, "it cannot be recovered")
                                : weir__check_none_capturing(device, "its device cannot be recovered", false);
    if (status != WEIR_OK) return status;
    if (stream == NULL || (status = weir__device_report(device)) == WEIR_OK) {
        weir__hold_back_work(device, stream, true);
        status = stream != NULL ? rebuild(stream, &plan) : rebuild_device(device, &plan);
        /* While new work is still held back, so that none of it counts. */
        (void)weir__host_sync_end(weir__host_sync_begin(device, stream), NULL, status);
        weir__hold_back_work(device, stream, false);
    }
    if (status == WEIR_OK) status = weir__deferred_collect(device, true);
    if (status == WEIR_OK && stream == NULL) status = weir__device_report(device);
    if (weir__is_fault(status)) advise(stream, options->flags);
    WEIR__EMIT(device->driver, WEIR__TRACE_RECOVERED, status, device, stream, options->reason, .began = began);
    announce(device, stream, options->reason, status);
    return status;
}

weir_status_t weir__recover(weir__device_t *device, weir__stream_t *stream, const weir_recover_options_t *options,
                            uint64_t timeout) {
    plan_t plan = {*options, weir__drain_deadline(device->driver, timeout), stream == NULL};
    uint64_t outer = weir__timed_begin(plan.deadline);
    weir_status_t status = recover(device, stream, plan);
    weir__timed_end(outer);
    return status;
}
