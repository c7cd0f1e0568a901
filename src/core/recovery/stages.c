#include "core/recovery/stages.h"

#include "core/wait/wait.h"

#define ABORT_INTERVAL WEIR_MS(20)

/* ---- Stages on a worker ---- */

typedef struct {
    weir__stage_fn stage;
    weir__timeline_t *timeline;
    weir__replacement_t how;
} call_t;

static weir_status_t run_call(void *arg) {
    const call_t *call = arg;
    return call->stage(call->timeline, &call->how);
}

static void end_call(void *arg, bool late) {
    (void)late;
    weir__driver_t *driver = ((call_t *)arg)->timeline->driver;
    weir__timeline_release(((call_t *)arg)->timeline);
    weir__rundown_leave(&driver->calls);
}

weir_status_t weir__run_stage(weir__stage_fn stage, weir__timeline_t *timeline, const weir__replacement_t *how) {
    static const weir__offload_t offload = {WEIR__STREAM_CALLS, sizeof(call_t), run_call, end_call};
    weir__device_t *device = timeline->stream->device;
    if (!device->traits.stream_calls_block) return stage(timeline, how);
    weir__rundown_reenter(&device->driver->calls);
    return weir__offload(device, &offload, &(call_t){stage, weir__timeline_retain(timeline), *how}, how->deadline,
                         NULL);
}

/* ---- Draining ---- */

uint64_t weir__drain_deadline(const weir__driver_t *driver, uint64_t timeout) {
    return weir__deadline(weir__max(timeout, weir__has_queries(driver) ? 0 : WEIR__LONGEST_LAG));
}

static bool has_healthy_calls(weir__timeline_t *timeline) {
    return weir__has_failed(timeline) && !weir__is_imported(timeline->stream) &&
           weir__timeline_has_pending_call_locked(timeline, UINT64_MAX);
}

/* Host functions ahead of a fault may have no marker behind them, but each says when it has begun. The waiter is for a
 * fault ahead of them. */
static weir_status_t await_healthy_calls(weir__timeline_t *timeline, uint64_t deadline) {
    weir_status_t status = WEIR_OK;
    weir__timeline_lock(timeline);
    while (status == WEIR_OK && has_healthy_calls(timeline)) {
        weir__sync_point_t end = weir__last_healthy(timeline);
        status = atomic_load(&timeline->driver->phase) != WEIR__CLOSED ? weir__waiter_request_locked(end, WEIR__TO_LOOK)
                                                                       : weir__fail_closed();
        if (status == WEIR_OK && !weir__condlock_wait_until(&timeline->stream->lock, deadline))
            status = WEIR__FAIL(WEIR_ERROR_TIMEOUT, "host functions ahead of the fault have not run yet");
    }
    weir__timeline_unlock(timeline);
    return status;
}

weir_status_t weir__timeline_drain(weir__timeline_t *timeline, uint64_t deadline) {
    weir__timeline_lock(timeline);
    while (weir__has_submitters_locked(timeline) && !weir__has_failed(timeline) &&
           weir__condlock_wait_until(&timeline->stream->lock, deadline)) {
    }
    bool submitting = !weir__has_failed(timeline) && weir__has_submitters_locked(timeline);
    weir__timeline_assume_work_locked(timeline);
    weir__sync_point_t end = weir__timeline_healthy_end_locked(timeline);
    weir__timeline_unlock(timeline);
    if (submitting) return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "another thread is still submitting work");

    /* A fault that comes meanwhile moves the end back, and the work ahead of it is still healthy. */
    for (uint64_t failed = UINT64_MAX; end.value < failed;) {
        weir_status_t status = weir__wait(end, WEIR__UNTIL_OUTCOME, deadline);
        if (status == WEIR_OK) break;
        if (!weir__is_fault(status)) return status;
        failed = end.value;
        weir__timeline_lock(timeline);
        end = weir__timeline_healthy_end_locked(timeline);
        weir__timeline_unlock(timeline);
    }
    return await_healthy_calls(timeline, deadline);
}

/* ---- Stopping ---- */

void weir__timeline_halt(weir__timeline_t *timeline, const char *reason) {
    weir__refresh(timeline, WEIR__CONFIRM); /* a fault that has happened comes first */
    weir__report_fault(timeline, WEIR__FAIL(WEIR_ERROR_ABORTED, "%s", reason), 0);
}

static weir_status_t abort_natively(weir__timeline_t *timeline, const weir__replacement_t *how) {
    (void)how;
    uint64_t capture = 0;
    weir__timeline_lock(timeline);
    weir_status_t status = weir__capture_ask_locked(timeline, 0, &capture);
    if (status == WEIR_OK && capture == 0 && !weir__may_run_a_graph_locked(timeline) &&
        weir__timeline_is_reachable_locked(timeline)) {
        weir__timeline_enter_locked(timeline, false);
        weir__timeline_unlock(timeline);
        status = WEIR__CALL(timeline->stream->device, &timeline->native, stream_abort, &timeline->native.backend);
        weir__report_fault(timeline, status, 0);
        weir__timeline_lock(timeline);
        weir__timeline_leave_locked(timeline, false);
    }
    weir__timeline_unlock(timeline);
    return weir__is_fault(status) || status == WEIR_ERROR_UNSUPPORTED ? WEIR_OK : status;
}

weir_status_t weir__timeline_abort(weir__timeline_t *timeline, uint64_t deadline) {
    if (!weir__has_failed(timeline) || !weir__can(timeline->stream->device, WEIR_CAP_ABORT)) return WEIR_OK;
    weir__check_drained(timeline);
    /* Whatever the driver drops must have failed first, or a later yes from it would pass for success. */
    weir__timeline_fail_pending(timeline);
    weir__timeline_lock(timeline);
    weir__timeline_note_abort_locked(timeline);
    bool busy = weir__has_work_to_abort_locked(timeline);
    weir__timeline_unlock(timeline);
    return busy ? weir__run_stage(abort_natively, timeline, &(weir__replacement_t){.deadline = deadline}) : WEIR_OK;
}

/* A deadline, and whether the caller is a close, which would otherwise end the wait. */
typedef struct {
    uint64_t deadline;
    bool outlasts_close;
} limit_t;

/* These let go of the lock meanwhile. */
static weir_status_t abort_locked(weir__timeline_t *timeline, limit_t limit) {
    weir__timeline_unlock(timeline);
    weir_status_t status = weir__timeline_abort(timeline, limit.deadline);
    weir__timeline_lock(timeline);
    return status;
}

/* One that stays may have filled the queue again, and be waiting for room. */
static weir_status_t await_submitters_locked(weir__timeline_t *timeline, limit_t limit) {
    uint64_t next_abort = weir__may_abort(timeline) ? weir__deadline(ABORT_INTERVAL) : WEIR_FOREVER;
    if (!weir__condlock_wait_until(&timeline->stream->lock, weir__min(limit.deadline, next_abort)) &&
        weir__remaining(limit.deadline) == 0)
        return WEIR_ERROR_TIMEOUT;
    return weir__remaining(next_abort) > 0 ? WEIR_OK : abort_locked(timeline, limit);
}

/* Where queries miss faults, a stream stays halted at one until a waiter asks, and so do those that wait for it. */
static void send_waiters_to_sources(weir__device_t *device) {
    WEIR__EACH_STREAM (stream, device) {
        weir__stream_lock(stream);
        if (weir__has_pending_marker_locked(stream->timeline, false))
            (void)weir__waiter_request_locked(weir__timeline_stop_point_locked(stream->timeline), WEIR__TO_STOP);
        weir__stream_unlock(stream);
    }
}

static weir_status_t await_driver_locked(weir__timeline_t *timeline, limit_t limit) {
    weir__device_t *device = timeline->stream->device;
    bool may_be_held = device->traits.queries_miss_faults && weir__has_failed(timeline) && !weir__may_abort(timeline) &&
                       weir__timeline_first_wait_locked(timeline) != NULL;
    weir__target_t target = {weir__timeline_stop_point_locked(timeline), WEIR__UNTIL_STOPPED,
                             .outlasts_close = limit.outlasts_close};
    weir__timeline_unlock(timeline);
    if (may_be_held) send_waiters_to_sources(device);
    weir_status_t status = weir__wait_all(&target, 1, limit.deadline, &(weir__timeline_t *){NULL});
    weir__timeline_lock(timeline);
    return status;
}

static weir_status_t step_locked(weir__timeline_t *timeline, weir__stopping_t state, limit_t limit) {
    if (!limit.outlasts_close && atomic_load(&timeline->driver->phase) == WEIR__CLOSED) return weir__fail_closed();
    switch (state) {
    case WEIR__ABORT_DUE:
        return abort_locked(timeline, limit);
    case WEIR__SUBMITTING:
        return await_submitters_locked(timeline, limit);
    case WEIR__UNSEEN:
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "no event follows the imported stream's work");
    default:
        return await_driver_locked(timeline, limit);
    }
}

weir_status_t weir__timeline_await_stop(weir__timeline_t *timeline, uint64_t deadline, bool closing) {
    weir_status_t status = WEIR_OK;
    weir__timeline_lock(timeline);
    while (status == WEIR_OK) {
        weir__stopping_t state = weir__timeline_stopping_locked(timeline);
        if (state == WEIR__AT_REST) break;
        status = step_locked(timeline, state, (limit_t){deadline, closing});
    }
    weir__timeline_unlock(timeline);
    return status != WEIR_ERROR_TIMEOUT
               ? status
               : WEIR__FAIL(status, "work that cannot be stopped still runs; try again when it ends");
}

bool weir__timeline_next_stage(weir__timeline_t *timeline, weir__sync_point_t *out) {
    weir__timeline_lock(timeline);
    *out = weir__timeline_healthy_end_locked(timeline);
    bool drained = weir__outcome(*out) != WEIR_NOT_READY && !has_healthy_calls(timeline) &&
                   weir__timeline_stopping_locked(timeline) != WEIR__ABORT_DUE;
    if (drained) *out = weir__timeline_stop_point_locked(timeline);
    weir__timeline_unlock(timeline);
    return drained;
}

/* ---- Replacing ---- */

/* Those who use a stream that has stopped are about to leave, so they get a moment even after the deadline. */
static bool await_users_locked(weir__timeline_t *timeline, uint64_t deadline) {
    while (!weir__timeline_is_unused_locked(timeline) && weir__condlock_wait_until(&timeline->stream->lock, deadline)) {
    }
    for (uint64_t start = uv_hrtime(), spent = 0; !weir__timeline_is_unused_locked(timeline);
         spent = uv_hrtime() - start) {
        if (spent >= WEIR__LONGEST_LAG) return false;
        weir__timeline_unlock(timeline);
        weir__relax(spent);
        weir__timeline_lock(timeline);
    }
    return true;
}

/* Shuts out every other use of the native stream first. */
static weir_status_t close_and_replace(weir__timeline_t *timeline, const weir__replacement_t *how) {
    weir__timeline_lock(timeline);
    while (weir__is_closed_locked(timeline) && !weir__is_retired(timeline) &&
           weir__condlock_wait_until(&timeline->stream->lock, how->deadline)) {
    }
    bool ready = !weir__is_closed_locked(timeline) && weir__timeline_stopping_locked(timeline) == WEIR__AT_REST &&
                 !(how->only_if_free && timeline->stream->held);
    if (ready) {
        weir__timeline_set_closed_locked(timeline, true);
        ready = await_users_locked(timeline, how->deadline);
        weir__timeline_advance_locked(timeline);
        ready = ready && (weir__has_failed(timeline) || weir__timeline_last_locked(timeline) == NULL);
        if (!ready) weir__timeline_set_closed_locked(timeline, false);
    }
    weir__timeline_unlock(timeline);
    return ready ? weir__stream_replace(timeline, how) : WEIR_NOT_READY;
}

weir_status_t weir__timeline_replace(weir__timeline_t *timeline, const weir__replacement_t *how) {
    /* What the device has passed may still depend on recordings that nobody has asked about. */
    weir__target_t target = {weir__last_executed(timeline), WEIR__UNTIL_OUTCOME, .outlasts_close = how->last};
    weir_status_t status =
        weir__wait_all(&target, 1, weir__has_failed(timeline) ? 0 : how->deadline, &(weir__timeline_t *){NULL});
    if (status != WEIR_OK && !weir__has_failed(timeline)) return status;
    if (!weir__has_streams_to_destroy(timeline)) return close_and_replace(timeline, how);
    status = weir__is_imported(timeline->stream)
                 ? WEIR_OK
                 : weir__check_not_capturing(timeline->stream, "it cannot be destroyed");
    return status == WEIR_OK ? weir__run_stage(close_and_replace, timeline, how) : status;
}

weir_status_t weir__timeline_renew(weir__timeline_t *timeline, const weir__replacement_t *how) {
    weir_status_t status = weir__timeline_abort(timeline, how->deadline);
    if (status == WEIR_OK) status = weir__timeline_await_stop(timeline, how->deadline, how->last);
    return status == WEIR_OK ? weir__timeline_replace(timeline, how) : status;
}
