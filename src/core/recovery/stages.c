#include "core/recovery/stages.h"

#include "core/wait/wait.h"

/* What a driver call on a worker gets beyond the deadline, so that one which nothing holds up ends in time. */
#define CALL_TIME WEIR_MS(250)

#define ABORT_INTERVAL WEIR_MS(20)

/* ---- Stages on a worker ---- */

typedef struct {
    weir__job_t job;
    weir__stage_fn stage;
    weir__timeline_t *timeline;
    weir__replacement_t how;
    weir__saved_error_t result; /* these three are guarded by the device's lock */
    bool done;
    bool overdue; /* so it is the worker's to free */
} call_t;

static void run_call(void *arg) {
    call_t *call = arg;
    weir__device_t *device = call->timeline->stream->device;
    weir__saved_error_t result = weir__error_save(call->stage(call->timeline, &call->how));
    weir__timeline_release(call->timeline);
    weir__lock(&device->lock);
    call->result = result;
    call->done = true;
    device->overdue_calls -= call->overdue;
    if (call->overdue) free(call);
    weir__broadcast(&device->lock);
    weir__unlock(&device->lock);
    weir__rundown_leave(&device->driver->calls);
}

static weir_status_t fail_held_up(void) {
    return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "the driver holds up its stream calls, as it does while another thread "
                                          "synchronizes the device; try again");
}

static weir_status_t await_call(weir__device_t *device, call_t *call, uint64_t deadline) {
    weir__lock(&device->lock);
    while (!call->done && weir__condlock_wait_until(&device->lock, deadline)) {
    }
    bool done = call->done;
    device->overdue_calls += call->overdue = !done;
    weir__unlock(&device->lock);
    if (!done) return fail_held_up();
    weir_status_t status = weir__error_restore(&call->result);
    free(call);
    return status;
}

weir_status_t weir__run_stage(weir__stage_fn stage, weir__timeline_t *timeline, const weir__replacement_t *how) {
    weir__device_t *device = timeline->stream->device;
    if (!weir__has_quirk(device, WEIR_BACKEND_QUIRK_STREAM_CALLS_BLOCK) || how->deadline >= WEIR_FOREVER - CALL_TIME)
        return stage(timeline, how);
    weir__lock(&device->lock);
    while (device->overdue_calls > 0 && weir__condlock_wait_until(&device->lock, how->deadline)) {
    }
    bool held_up = device->overdue_calls > 0;
    weir__unlock(&device->lock);
    if (held_up) return fail_held_up();

    call_t *call = malloc(sizeof *call);
    if (call == NULL) return stage(timeline, how);
    *call = (call_t){{.run = run_call, .arg = call}, stage, weir__timeline_retain(timeline), *how, .done = false};
    weir__rundown_reenter(&device->driver->calls);
    if (weir__workers_post(&device->driver->workers, &call->job) == WEIR_OK)
        return await_call(device, call, weir__max(how->deadline, uv_hrtime()) + CALL_TIME);
    free(call);
    weir__timeline_release(timeline);
    return weir__driver_leave(device->driver, stage(timeline, how));
}

/* ---- Draining ---- */

uint64_t weir__drain_deadline(const weir__driver_t *driver, uint64_t timeout) {
    return weir__deadline(weir__max(timeout, weir__has_queries(driver) ? 0 : WEIR__LONGEST_LAG));
}

static weir__sync_point_t end_of_healthy_work(weir__timeline_t *timeline) {
    if (weir__has_failed(timeline)) return weir__timeline_healthy_end_locked(timeline);
    bool out_of_reach = weir__is_imported(timeline->stream) && !weir__timeline_is_reachable_locked(timeline);
    return (weir__sync_point_t){
        timeline, out_of_reach ? weir__min(timeline->last_marker, timeline->last_work) : timeline->last_work, NULL};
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
        weir__sync_point_t end = {timeline, atomic_load(&timeline->failed_from) - 1, NULL};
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
    while (timeline->submitters > 0 && !weir__has_failed(timeline) &&
           weir__condlock_wait_until(&timeline->stream->lock, deadline)) {
    }
    bool submitting = !weir__has_failed(timeline) && timeline->submitters > 0;
    weir__timeline_assume_work_locked(timeline);
    weir__sync_point_t end = end_of_healthy_work(timeline);
    weir__timeline_unlock(timeline);
    if (submitting) return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "another thread is still submitting work");

    /* A fault that comes meanwhile moves the end back, and the work ahead of it is still healthy. */
    for (uint64_t failed = UINT64_MAX; end.value < failed;) {
        weir_status_t status = weir__wait(end, WEIR__UNTIL_OUTCOME, deadline);
        if (status == WEIR_OK) break;
        if (!weir__is_fault(status)) return status;
        failed = end.value;
        weir__timeline_lock(timeline);
        end = end_of_healthy_work(timeline);
        weir__timeline_unlock(timeline);
    }
    return await_healthy_calls(timeline, deadline);
}

/* ---- Stopping ---- */

void weir__timeline_halt(weir__timeline_t *timeline, const char *reason) {
    weir__refresh(timeline, true); /* a fault that has happened comes first */
    weir__report_fault(timeline, WEIR__FAIL(WEIR_ERROR_ABORTED, "%s", reason), 0);
}

static uint64_t last_value(weir__timeline_t *timeline) {
    return weir__max(timeline->last_work, timeline->last_marker);
}

/* One that an abort would leave running, while the stream seemed to have ended. */
static bool may_run_a_graph(weir__timeline_t *timeline) {
    return weir__has_quirk(timeline->stream->device, WEIR_BACKEND_QUIRK_GRAPHS_USE_STREAMS) &&
           timeline->last_launch > weir__max(atomic_load(&timeline->executed), timeline->stopped);
}

static weir_status_t abort_natively(weir__timeline_t *timeline, const weir__replacement_t *how) {
    (void)how;
    uint64_t capture = 0;
    weir__timeline_lock(timeline);
    weir_status_t status = weir__capture_ask_locked(timeline, 0, &capture);
    if (status == WEIR_OK && capture == 0 && !may_run_a_graph(timeline) &&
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
    weir__timeline_fail_from(timeline, atomic_load(&timeline->executed) + 1);
    weir__timeline_lock(timeline);
    weir__timeline_note_abort_locked(timeline);
    bool busy = timeline->stopped < last_value(timeline) || timeline->submitters > 0 || timeline->external;
    busy = busy && weir__timeline_is_reachable_locked(timeline) &&
           (!weir__is_imported(timeline->stream) || atomic_load(&timeline->driver->phase) == WEIR__OPEN);
    weir__timeline_unlock(timeline);
    return busy ? weir__run_stage(abort_natively, timeline, &(weir__replacement_t){.deadline = deadline}) : WEIR_OK;
}

static bool is_closed(weir__timeline_t *timeline) {
    return atomic_load(&timeline->driver->phase) == WEIR__CLOSED;
}

static bool has_stopped(weir__timeline_t *timeline) {
    return atomic_load(&timeline->retired) || (timeline->submitters == 0 && timeline->reserved == 0 &&
                                               (!timeline->made || timeline->stopped >= last_value(timeline)));
}

static bool may_abort(weir__timeline_t *timeline) {
    return weir__has_failed(timeline) && !weir__is_imported(timeline->stream) &&
           weir__can(timeline->stream->device, WEIR_CAP_ABORT);
}

/* A submitter that was under way at the abort may have added work since. */
static bool has_latecomers(weir__timeline_t *timeline) {
    return may_abort(timeline) && !timeline->aborted;
}

/* One that stays may have filled the queue again, and be waiting for room. */
static weir_status_t await_submitters_locked(weir__timeline_t *timeline, uint64_t deadline) {
    uint64_t next_abort = may_abort(timeline) ? weir__deadline(ABORT_INTERVAL) : WEIR_FOREVER;
    if (!weir__condlock_wait_until(&timeline->stream->lock, weir__min(deadline, next_abort))) return WEIR_ERROR_TIMEOUT;
    if (weir__remaining(next_abort) > 0) return WEIR_OK;
    weir__timeline_unlock(timeline);
    weir_status_t status = weir__timeline_abort(timeline, deadline);
    weir__timeline_lock(timeline);
    return status;
}

weir_status_t weir__timeline_await_stop(weir__timeline_t *timeline, uint64_t deadline, bool closing) {
    weir__target_t target = {.until = WEIR__UNTIL_STOPPED, .outlasts_close = closing};
    weir_status_t status = WEIR_OK;
    weir__timeline_lock(timeline);
    while (status == WEIR_OK && !has_stopped(timeline)) {
        bool late = has_latecomers(timeline);
        if (!target.outlasts_close && is_closed(timeline)) {
            status = weir__fail_closed();
        } else if (!late && (timeline->submitters > 0 || timeline->reserved != 0)) {
            status = await_submitters_locked(timeline, deadline);
        } else if (!late && weir__is_imported(timeline->stream) && !timeline->closed &&
                   !weir__find_stop_witness_locked(timeline, &(const weir__operation_t *){NULL})) {
            status = WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "no event follows the imported stream's work");
        } else {
            target.point = (weir__sync_point_t){timeline, last_value(timeline), NULL};
            weir__timeline_unlock(timeline);
            status = late ? weir__timeline_abort(timeline, deadline)
                          : weir__wait_all(&target, 1, deadline, &(weir__timeline_t *){NULL});
            weir__timeline_lock(timeline);
        }
    }
    weir__timeline_unlock(timeline);
    return status != WEIR_ERROR_TIMEOUT
               ? status
               : WEIR__FAIL(status, "work that cannot be stopped still runs; try again when it ends");
}

bool weir__timeline_next_stage(weir__timeline_t *timeline, weir__sync_point_t *out) {
    weir__timeline_lock(timeline);
    *out = end_of_healthy_work(timeline);
    bool drained = weir__outcome(*out) != WEIR_NOT_READY && !has_healthy_calls(timeline) && !has_latecomers(timeline);
    if (drained) *out = (weir__sync_point_t){timeline, last_value(timeline), NULL};
    weir__timeline_unlock(timeline);
    return drained;
}

/* ---- Replacing ---- */

/* Those who use a stream that has stopped are about to leave, so they get a moment even after the deadline. */
static bool await_users_locked(weir__timeline_t *timeline, uint64_t deadline) {
    while (timeline->users > 0 && weir__condlock_wait_until(&timeline->stream->lock, deadline)) {
    }
    for (uint64_t start = uv_hrtime(), spent = 0; timeline->users > 0 && spent < WEIR__LONGEST_LAG;
         spent = uv_hrtime() - start) {
        weir__timeline_unlock(timeline);
        weir__relax(spent);
        weir__timeline_lock(timeline);
    }
    return timeline->users == 0;
}

/* Shuts out every other use of the native stream first. */
static weir_status_t close_and_replace(weir__timeline_t *timeline, const weir__replacement_t *how) {
    weir__timeline_lock(timeline);
    while (timeline->closed && !atomic_load(&timeline->retired) &&
           weir__condlock_wait_until(&timeline->stream->lock, how->deadline)) {
    }
    bool ready = !timeline->closed && has_stopped(timeline) && !(how->only_if_free && timeline->stream->held);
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
    uint64_t passed = weir__min(atomic_load(&timeline->executed), atomic_load(&timeline->failed_from) - 1);
    weir__target_t target = {{timeline, passed, NULL}, WEIR__UNTIL_OUTCOME, .outlasts_close = how->last};
    weir_status_t status =
        weir__wait_all(&target, 1, weir__has_failed(timeline) ? 0 : how->deadline, &(weir__timeline_t *){NULL});
    if (status != WEIR_OK && !weir__has_failed(timeline)) return status;
    weir__timeline_lock(timeline);
    bool has_streams = !weir__is_imported(timeline->stream) || timeline->has_calls; /* of the backend's, to destroy */
    weir__timeline_unlock(timeline);
    if (!has_streams) return close_and_replace(timeline, how);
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
