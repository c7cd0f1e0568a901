#include "core/api/close.h"

#include "base/exit.h"
#include "base/interrupt.h"
#include "core/api/notifier.h"
#include "core/memory/memory.h"
#include "core/pool/pool.h"
#include "core/recovery/stages.h"
#include "core/stream/capture.h"
#include "core/stream/import.h"
#include "core/timeline/capture.h"
#include "core/timeline/fault.h"
#include "core/timeline/operation.h"
#include "core/wait/waiter.h"

/* How often the teardown tries a driver that fails, before it abandons what is left. */
enum { TEARDOWN_ATTEMPTS = 3 };

/* Runtimes that can never be freed. The list only keeps them findable, for debuggers and leak checkers. */
static _Atomic(weir__runtime_t *) abandoned;

/* Runs a stage on every timeline, also after one fails. Gives the last failure. */
static weir_status_t for_each_timeline(weir__driver_t *driver, uint64_t deadline,
                                       weir_status_t (*stage)(weir__timeline_t *timeline, uint64_t deadline)) {
    weir__saved_error_t failure = {.status = WEIR_OK};
    WEIR__EACH_DEVICE (device, driver) {
        WEIR__EACH_STREAM (stream, device) {
            weir__timeline_t *timeline = weir__timeline_of(stream);
            weir_status_t status = weir__annotate_stream(stream, stage(timeline, deadline));
            if (status != WEIR_OK) failure = weir__error_save(status);
            weir__timeline_release(timeline);
        }
    }
    return failure.status == WEIR_OK ? WEIR_OK : weir__error_restore(&failure);
}

static weir_status_t discard_capture(weir__timeline_t *timeline, uint64_t deadline) {
    (void)deadline;
    weir__capture_discard(timeline->stream);
    return WEIR_OK;
}

/* Weir may destroy no stream that another's capture has taken in, and cannot end that capture. */
static weir_status_t end_captures(weir__driver_t *driver) {
    weir_status_t status = weir__driver_enter(driver);
    if (status != WEIR_OK) return status;
    WEIR__EACH_DEVICE (device, driver) {
        if (status == WEIR_OK) status = weir__check_none_capturing(device, "its runtime cannot be closed", true);
    }
    return weir__driver_leave(driver, status == WEIR_OK ? for_each_timeline(driver, 0, discard_capture) : status);
}

/* Another thread may have begun a capture just before the close. */
static weir_status_t discard_late_capture(weir__timeline_t *timeline, uint64_t deadline) {
    weir__timeline_lock(timeline);
    while (weir__capture_is_beginning_locked(timeline) &&
           weir__condlock_wait_until(&timeline->stream->lock, weir__max(deadline, weir__deadline(WEIR__STOP_TIME)))) {
    }
    weir__timeline_unlock(timeline);
    return discard_capture(timeline, deadline);
}

/* An import is out of reach once the close has begun. */
static weir_status_t await_marker(weir__timeline_t *timeline, uint64_t deadline) {
    (void)weir__waiter_await_record(timeline->stream, true, deadline);
    return WEIR_OK;
}

static weir_status_t drain_or_halt(weir__timeline_t *timeline, uint64_t deadline) {
    weir_status_t status = weir__timeline_drain(timeline, deadline);
    if (status == WEIR_ERROR_TIMEOUT) weir__error_set(0, "work was still pending at the deadline, and was aborted");
    weir__timeline_lock(timeline);
    bool unfinished = !weir__timeline_is_idle_locked(timeline);
    if (status == WEIR_OK && weir__timeline_has_pending_call_locked(timeline, UINT64_MAX)) {
        status = WEIR__FAIL(WEIR_ERROR_TIMEOUT, "host functions whose end Weir could not wait for were dropped; "
                                                "synchronize imported streams before close");
    }
    weir__timeline_unlock(timeline);
    if (!unfinished) return WEIR_OK;

    weir__error_t error = *weir__error();
    weir__timeline_halt(timeline, "the runtime was closed");
    *weir__error() = error;
    return status;
}

static weir_status_t abort_work(weir__timeline_t *timeline, uint64_t deadline) {
    /* Work may have gone straight to the native stream while the others drained. */
    weir__timeline_lock(timeline);
    weir__timeline_assume_work_locked(timeline);
    weir__timeline_unlock(timeline);
    return weir__timeline_abort(timeline, deadline);
}

static weir_status_t run_dropped_callbacks(weir__timeline_t *timeline, uint64_t deadline) {
    (void)deadline;
    weir__timeline_drop_failed(timeline);
    return WEIR_OK;
}

static void end_handle(void *object, void *is_notifier) {
    if (weir__slot_invalidate(object) && is_notifier != NULL) weir__notifier_end(object);
}

static void set_phase(weir__runtime_t *runtime, weir__phase_t phase) {
    atomic_store(&runtime->driver.phase, phase);
    WEIR__EACH_DEVICE (device, &runtime->driver) {
        if (device->pool != NULL) weir__pool_interrupt(device);
        weir__device_interrupt(device);
    }
}

void weir__runtime_end_handles(weir__runtime_t *runtime) {
    weir__driver_t *driver = &runtime->driver;
    if (driver->hooks.observe != NULL)
        driver->hooks.observe(driver, &(weir__trace_record_t){.kind = WEIR__TRACE_CLOSING});
    set_phase(runtime, WEIR__CLOSED);
    for (weir__handle_kind_t kind = WEIR__HANDLE_RUNTIME; kind <= WEIR__HANDLE_NOTIFIER; kind++) {
        if (weir__table_of(kind) != NULL)
            weir__table_visit(weir__table_of(kind), runtime, end_handle,
                              kind == WEIR__HANDLE_NOTIFIER ? runtime : NULL);
    }
}

/* A wait that timed out may have left a waiter behind the owner's work, which is not for close to wait for. */
static bool has_only_its_owners_work(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    bool only = weir__is_imported(timeline->stream) && weir__timeline_is_idle_locked(timeline);
    weir__timeline_unlock(timeline);
    return only;
}

static weir_status_t check_ended(weir__timeline_t *timeline, uint64_t deadline) {
    (void)deadline;
    return weir__is_retired(timeline) || has_only_its_owners_work(timeline) ? WEIR_OK : WEIR_ERROR_TIMEOUT;
}

static weir_status_t fail_in_use(void) {
    return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "another thread is still in a call");
}

/* Weir may not ask an imported stream now, so work there that no event follows has no end that it can see. That is
 * harmless if the work cannot be using anything of Weir's. */
static weir_status_t retire(weir__timeline_t *timeline, uint64_t deadline) {
    if (weir__is_retired(timeline)) return WEIR_OK;
    weir__capture_discard(timeline->stream); /* if the driver refused before */
    if (weir__is_overdue(timeline->stream->device, WEIR__QUICK_CALLS)) return fail_in_use();
    weir__timeline_lock(timeline);
    bool safe = !weir__is_imported(timeline->stream) ||
                weir__timeline_forget_unseen_locked(timeline, weir__memory_is_in_use(timeline->driver));
    weir__timeline_unlock(timeline);
    if (!safe)
        return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED,
                          "work on it may still run; synchronize imported streams before close");
    if (has_only_its_owners_work(timeline)) deadline = weir__min(deadline, weir__deadline(WEIR__STOP_TIME));
    weir_status_t status = WEIR_NOT_READY;
    for (uint64_t start = uv_hrtime(); status == WEIR_NOT_READY;) {
        status = weir__timeline_renew(timeline, &(weir__replacement_t){deadline, .last = true});
        if (status == WEIR_NOT_READY && !weir__pause(start, deadline))
            status = WEIR__FAIL(WEIR_ERROR_TIMEOUT, "it is still in use");
    }
    return status;
}

/* An import may be of one of Weir's own streams, which must outlast the waiters that are still leaving it. */
static weir_status_t retire_import(weir__timeline_t *timeline, uint64_t deadline) {
    return weir__is_imported(timeline->stream) ? retire(timeline, weir__min(deadline, weir__deadline(WEIR__STOP_TIME)))
                                               : WEIR_OK;
}

/* NOT_READY while a call that began before the close still holds an event, a graph or a staging buffer. */
static weir_status_t free_resources(weir__device_t *device) {
    weir_status_t status = WEIR_OK;
    WEIR__EACH_STREAM (stream, device) {
        if (status == WEIR_OK) status = weir__stream_destroy_events(stream);
    }
    if (status == WEIR_OK) status = weir__graphs_collect(device);
    if (status == WEIR_OK && (atomic_load(&device->native_events) > 0 || weir__graphs_remain(device)))
        status = WEIR_NOT_READY;
    return status == WEIR_OK ? weir__memory_free_all(device) : status;
}

/* These two can be repeated. TIMEOUT if something still runs. */
static weir_status_t retire_all(weir__driver_t *driver, uint64_t deadline) {
    if (!weir__rundown_close(&driver->calls, deadline)) return fail_in_use();
    (void)for_each_timeline(driver, deadline, retire_import);
    return for_each_timeline(driver, deadline, retire);
}

static weir_status_t give_everything_back(weir__driver_t *driver, uint64_t deadline) {
    weir_status_t status = retire_all(driver, deadline);
    uint64_t start = uv_hrtime();
    WEIR__EACH_DEVICE (device, driver) {
        while (status == WEIR_OK && (status = free_resources(device)) == WEIR_NOT_READY && weir__pause(start, deadline))
            status = WEIR_OK;
    }
    return status != WEIR_NOT_READY ? status : fail_in_use();
}

static void abandon(weir__runtime_t *runtime) {
    weir__log(&runtime->driver.log, WEIR_LOG_WARNING, "close abandons the runtime's memory and events: %s",
              weir__error()->text);
    weir__runtime_retain(runtime);
    runtime->next_abandoned = atomic_exchange(&abandoned, runtime);
}

#define LEFT_TO_HOLDS (SIZE_MAX / 2 + 1)

/* False if the last hold has ended since the teardown passed over its memory. */
static bool leave_to_holds(weir__runtime_t *runtime) {
    size_t holds = atomic_load(&runtime->holds);
    while (holds > 0 && !atomic_compare_exchange_weak(&runtime->holds, &holds, holds | LEFT_TO_HOLDS)) {
    }
    return holds > 0;
}

/* False if something still runs at the deadline. */
static bool tear_down(weir__runtime_t *runtime, uint64_t deadline) {
    for (int failures = 0; failures < TEARDOWN_ATTEMPTS;) {
        weir_status_t status = give_everything_back(&runtime->driver, deadline);
        if (status == WEIR_ERROR_TIMEOUT) return false;
        if (status != WEIR_OK) {
            failures++;
        } else if (!weir__memory_is_in_use(&runtime->driver)) {
            weir__driver_close(&runtime->driver);
            return true;
        } else if (leave_to_holds(runtime)) {
            return true;
        }
    }
    abandon(runtime);
    return true;
}

static void tear_down_patiently(weir__runtime_t *runtime) {
    weir__exit_guard_thread();
    (void)weir__timed_begin(WEIR_FOREVER);
    while (!tear_down(runtime, weir__deadline(WEIR_MS(1000)))) {
    }
}

static void finish_after_holds(void *runtime) {
    tear_down_patiently(runtime);
    weir__runtime_release(runtime);
}

void weir__runtime_end_hold(weir__runtime_t *runtime) {
    if (atomic_fetch_sub(&runtime->holds, 1) != LEFT_TO_HOLDS + 1) return;
    atomic_store(&runtime->holds, 0);
    weir__runtime_retain(runtime);
    if (weir__thread_start_detached("weir-reaper", &runtime->driver.workers.affinity, finish_after_holds, runtime) ==
        WEIR_OK)
        return;
    abandon(runtime);
    weir__runtime_release(runtime);
}

enum { REAPING, REAPED, LEFT_ALONE };

/* It has the last reference only if the close has left, since the end of the runtime may run the user's callbacks. */
static void reap(void *arg) {
    weir__runtime_t *runtime = arg;
    tear_down_patiently(runtime);
    if (atomic_exchange(&runtime->reaping, REAPED) == LEFT_ALONE) {
        weir__runtime_release(runtime);
    } else {
        weir__futex_wake(&runtime->reaping);
    }
}

static bool start_reaper(weir__runtime_t *runtime) {
    return weir__thread_start(&runtime->reaper, "weir-reaper", &runtime->driver.workers.affinity, reap, runtime) ==
           WEIR_OK;
}

/* With the error set to what the reaper may still be waiting for. */
static void await_reaper(weir__runtime_t *runtime, uint64_t deadline) {
    while (atomic_load(&runtime->reaping) == REAPING && weir__futex_wait(&runtime->reaping, REAPING, deadline)) {
    }
    if (deadline == 0 || atomic_load(&runtime->reaping) == REAPING)
        weir__log(&runtime->driver.log, WEIR_LOG_WARNING, "close frees the rest when this has ended: %s",
                  weir__error()->text);
    weir__runtime_retain(runtime);
    if (atomic_exchange(&runtime->reaping, LEFT_ALONE) == REAPED) {
        (void)uv_thread_join(&runtime->reaper);
        weir__runtime_release(runtime);
    } else {
        (void)pthread_detach(runtime->reaper);
    }
}

static bool frees_block(const weir__driver_t *driver) {
    WEIR__EACH_DEVICE (device, driver) {
        if (device->traits.frees_block && atomic_load(&device->active)) return true;
    }
    return false;
}

/* Gives TIMEOUT if work of Weir's still runs at the deadline. What has to wait for any work is left to a thread. */
static weir_status_t end_runtime(weir__runtime_t *runtime, uint64_t deadline) {
    weir__driver_t *driver = &runtime->driver;
    bool has_limit = deadline < WEIR_FOREVER - WEIR__CALL_TIME;
    weir_status_t status = has_limit && frees_block(driver) ? retire_all(driver, deadline) : WEIR_ERROR_UNSUPPORTED;
    if (status == WEIR_OK && start_reaper(runtime)) {
        weir__error_set(0, "the device's other work, which the driver's frees wait for");
        await_reaper(runtime, weir__max(deadline, uv_hrtime()) + WEIR__CALL_TIME);
        return WEIR_OK;
    }
    if (status != WEIR_ERROR_TIMEOUT && tear_down(runtime, deadline)) return WEIR_OK;
    weir__error_t error = *weir__error();
    status = for_each_timeline(driver, deadline, check_ended);
    bool started = start_reaper(runtime);
    *weir__error() = error;
    if (started) await_reaper(runtime, 0);
    if (!started) abandon(runtime);
    return status;
}

static weir_status_t close_runtime(weir__runtime_t *runtime, uint64_t deadline) {
    weir__driver_t *driver = &runtime->driver;
    (void)for_each_timeline(driver, deadline, await_marker);
    if (!atomic_compare_exchange_strong(&driver->phase, &(weir__phase_t){WEIR__OPEN}, WEIR__DRAINING)) {
        return WEIR__FAIL(WEIR_ERROR_STALE_HANDLE, "another thread is closing the runtime");
    }
    set_phase(runtime, WEIR__DRAINING);
    WEIR__EACH_DEVICE (device, driver) {
        WEIR__EACH_STREAM (stream, device) weir__import_leave(stream);
    }
    uint64_t outer = weir__timed_begin(deadline);
    (void)for_each_timeline(driver, deadline, discard_late_capture);
    weir__saved_error_t result = weir__error_save(for_each_timeline(driver, deadline, drain_or_halt));
    (void)for_each_timeline(driver, deadline, abort_work); /* the teardown tries again */
    (void)for_each_timeline(driver, deadline, run_dropped_callbacks);
    weir__timed_end(outer);
    weir__runtime_end_handles(runtime); /* which runs notifications */

    outer = weir__timed_begin(deadline);
    weir_status_t status = end_runtime(runtime, weir__max(deadline, weir__deadline(WEIR__STOP_TIME)));
    weir__timed_end(outer);
    if (result.status == WEIR_OK) result = weir__error_save(status);
    weir__log_end_callback(&runtime->driver.log);
    weir__runtime_release(runtime); /* the one from open; the caller's handle keeps another */
    return weir__error_restore(&result);
}

weir_status_t weir_runtime_close(weir_runtime_t runtime, uint64_t timeout) {
    WEIR__RETAIN_RUNTIME(retained, runtime);
    weir_status_t status = weir__check_outside_submit();
    uint64_t deadline = weir__drain_deadline(&retained->runtime->driver, timeout);
    uint64_t outer = weir__timed_begin(deadline);
    if (status == WEIR_OK) status = end_captures(&retained->runtime->driver);
    weir__timed_end(outer);
    weir__interrupt_t interrupt = weir__interrupt_exchange((weir__interrupt_t){0});
    if (status == WEIR_OK) status = close_runtime(retained->runtime, deadline);
    (void)weir__interrupt_exchange(interrupt);
    weir__handle_release(retained);
    return WEIR__FINISH(status);
}

void weir_prepare_exit(void) {
    if (WEIR__FINISH(weir__check_outside_callback()) == WEIR_OK) weir__exit_prepare();
}
