#include "base/thread.h"
#include "core/stream/private.h"
#include "core/wait/wait.h"

/* So as not to starve the user's, hidden markers of each sort may use one part in this many of a device's events. */
enum { HIDDEN_SHARE = 8 };

#define REFUSAL_PATIENCE WEIR_MS(100)

static weir_status_t admit(weir__stream_t *stream, unsigned flags, weir__enqueue_fn fn, void *arg) {
    return weir__admit(stream, &(weir__request_t){flags, fn, arg, NULL, 0}, &(weir__aftermath_t){0});
}

/* ---- Markers ---- */

weir_status_t weir__operation_record(weir__operation_t *operation, bool timing, bool *out_at_limit) {
    weir__timeline_t *timeline = operation->timeline;
    operation->kind = WEIR__MARKER;
    operation->unfinished = NULL;
    return weir__native_event_record(&timeline->stream->events, &timeline->native, timing, &operation->event,
                                     out_at_limit);
}

typedef struct {
    weir__sync_point_t point;
    weir__native_event_t **out_event;
} timed_t;

static weir_status_t record_hidden(weir__operation_t *operation, void *arg) {
    timed_t *timed = arg;
    weir_status_t status = weir__operation_record(operation, timed != NULL, &(bool){false});
    /* Even a submit function may have begun a capture since the last answer. The event must then never be asked about.
     */
    if (status == WEIR_OK && weir__has_captures(operation->timeline->driver))
        (void)weir__operation_ask_capture(operation, false);
    if (status == WEIR_OK) weir__native_event_hide(operation->event);
    if (status != WEIR_OK || timed == NULL || operation->capture != 0) return status;
    timed->point = (weir__sync_point_t){weir__timeline_retain(operation->timeline), operation->value, operation};
    *timed->out_event = weir__native_event_retain(operation->event);
    return WEIR_OK;
}

/* A marker that needs a flush first is left to a waiter. */
static bool leave_to_waiter(weir__stream_t *stream) {
    weir__stream_lock(stream);
    bool leaves = weir__needs_flush_locked(stream->timeline);
    if (leaves) (void)weir__waiter_request_locked(weir__timeline_next_locked(stream->timeline), WEIR__TO_MARK);
    weir__stream_unlock(stream);
    return leaves;
}

WEIR__OUTLINED static weir_status_t mark(weir__stream_t *stream, unsigned flags, timed_t *timed) {
    const weir__device_t *device = stream->device;
    bool needed = (flags & WEIR__FOR_A_WAIT) != 0 && weir__is_imported(stream); /* nothing else can follow a release */
    if (!device->traits.may_mark || (!needed && atomic_load(&device->hidden_events[timed != NULL]) >=
                                                    device->description.max_events / HIDDEN_SHARE))
        return WEIR_ERROR_EXHAUSTED;
    if (weir__is_imported(stream) && (flags & WEIR__FOR_A_WAIT) == 0 && leave_to_waiter(stream)) return WEIR_NOT_READY;
    flags |= WEIR__HIDDEN | WEIR__ORDERED | (timed != NULL ? WEIR__TIMING_EVENT : WEIR__EVENT);
    return admit(stream, flags, record_hidden, timed);
}

void weir__mark(weir__stream_t *stream) {
    (void)mark(stream, WEIR__NO_WAIT, NULL);
}

void weir__mark_if_wanted(weir__stream_t *stream) {
    if (atomic_load_explicit(&stream->marker_wanted, memory_order_relaxed)) weir__mark(stream);
}

weir_status_t weir__mark_for_wait(weir__stream_t *stream) {
    return mark(stream, WEIR__NO_WAIT | WEIR__FOR_A_WAIT, NULL);
}

weir_status_t weir__mark_for_stop(weir__stream_t *stream) {
    return mark(stream, WEIR__NO_WAIT | WEIR__FOR_A_WAIT | WEIR__DESPITE_FAULT, NULL);
}

weir__sync_point_t weir__mark_timed(weir__stream_t *stream, weir__native_event_t **out_event) {
    timed_t timed = {.out_event = out_event};
    if (weir__can(stream->device, WEIR_CAP_TIMING)) (void)mark(stream, WEIR__NO_WAIT, &timed);
    return timed.point;
}

static bool lacks_marker_locked(weir__timeline_t *timeline, bool work_only) {
    const weir__operation_t *last = weir__timeline_last_locked(timeline);
    return last != NULL && last->kind != WEIR__MARKER && (!work_only || last->work_count > 0) &&
           !(last->kind == WEIR__HOST_FUNCTION && weir__calls_show_progress(timeline));
}

void weir__mark_end(weir__stream_t *stream, bool work_only) {
    if (work_only && !atomic_load_explicit(&OWN(stream)->ends_in_work, memory_order_relaxed)) return;
    weir__stream_lock(stream);
    bool lacks = lacks_marker_locked(stream->timeline, work_only);
    weir__stream_unlock(stream);
    if (lacks) weir__mark(stream);
}

/* Work that may not exist gets only half of the markers, so that the rest are there for work that does. */
weir_status_t weir__mark_before_wait(weir__stream_t *stream) {
    const weir__device_t *device = stream->device;
    if (weir__is_imported(stream)) {
        weir__mark_end(stream, true);
        return WEIR_OK;
    }
    bool in_submit = weir__thread()->submit_depth > 0;
    if (!in_submit && !atomic_load_explicit(&OWN(stream)->ends_in_work, memory_order_relaxed) &&
        !atomic_load_explicit(&OWN(stream)->exposed, memory_order_relaxed))
        return WEIR_OK;
    weir__stream_lock(stream);
    bool known = lacks_marker_locked(stream->timeline, true);
    bool exposed = weir__is_external_locked(stream->timeline);
    atomic_store_explicit(&OWN(stream)->exposed, exposed, memory_order_relaxed);
    weir__stream_unlock(stream);
    bool possible = (exposed || in_submit) &&
                    atomic_load(&device->hidden_events[0]) < device->description.max_events / HIDDEN_SHARE / 2;
    return (known || possible) && mark(stream, 0, NULL) == WEIR_ERROR_TIMEOUT ? WEIR_ERROR_TIMEOUT : WEIR_OK;
}

/* Whether host functions have shown some, and will show the rest. */
static bool has_shown_progress(weir__stream_t *stream) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    uint64_t before = weir__last_completed(timeline).value;
    weir__timeline_advance_locked(timeline);
    const weir__operation_t *last = weir__timeline_last_locked(timeline);
    bool shown = weir__last_completed(timeline).value > before &&
                 (last == NULL || (last->kind == WEIR__HOST_FUNCTION && weir__calls_show_progress(timeline)));
    weir__stream_unlock(stream);
    return shown;
}

static bool has_pending_marker(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    bool pending = weir__has_pending_marker_locked(timeline, false);
    weir__timeline_unlock(timeline);
    return pending;
}

/* No marker will be added, and a query may never find the stream empty. */
static void retire_without_marking(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    weir__sync_point_t end = weir__last_work_locked(timeline);
    if (!weir__timeline_is_reachable_locked(timeline)) end.value = 0;
    weir__timeline_unlock(timeline);
    if (weir__poll(end, 0) == WEIR_NOT_READY) (void)weir__waiter_request(end, WEIR__TO_LOOK, false);
    weir__refresh(timeline, WEIR__MARKERS);
}

WEIR__OUTLINED void weir__retire_completed(weir__stream_t *stream) {
    const weir__device_t *device = stream->device;
    if (has_shown_progress(stream)) return;
    weir__timeline_t *timeline = weir__timeline_of(stream);
    if (!device->traits.may_mark) {
        retire_without_marking(timeline);
    } else if (device->traits.stream_needs_waiter && device->driver->backend.event_query != NULL) {
        weir__refresh(timeline, WEIR__MARKERS);
        weir__mark_end(stream, false);
        if (!has_pending_marker(timeline)) weir__refresh(timeline, 0);
    } else {
        weir__refresh(timeline, 0);
        weir__mark_end(stream, false);
    }
    weir__timeline_release(timeline);
}

/* ---- Sync points ---- */

weir__sync_point_t weir__stream_target(weir__stream_t *stream, uint64_t deadline) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = weir__timeline_retain(stream->timeline);
    weir__sync_point_t end = weir__timeline_target_locked(timeline);
    if (deadline != 0) weir__timeline_want_locked(end);
    if (stream->launch_queue != NULL)
        (void)weir__flush_locked(end, deadline, false); /* the wait finds what went wrong */
    weir__stream_unlock(stream);
    /* Where there is no stream query, that lets a short wait do without a waiter. */
    if (stream->device->traits.may_mark_at_once && deadline != 0 &&
        atomic_load_explicit(&stream->marker_wanted, memory_order_relaxed))
        (void)weir__mark_for_wait(stream);
    return end;
}

weir__sync_point_t weir__stream_snapshot(weir__stream_t *stream) {
    weir__stream_lock(stream);
    weir__sync_point_t point = weir__timeline_end_locked(weir__timeline_retain(stream->timeline));
    weir__timeline_want_locked(point);
    bool external = weir__is_external_locked(point.timeline);
    /* An imported stream's timeline must not be taken for finished while its owner's work up to here may run. */
    if (external) weir__timeline_count_work_locked(point);
    weir__stream_unlock(stream);
    /* Work that goes straight to the native stream would not put the wanted marker in front of itself. */
    if (external) weir__mark(stream);
    return point;
}

/* A recovery clears the device's fault before it makes new timelines, so reading in this order spares those. */
WEIR__COLD weir__sync_point_t weir__stream_failed_point(weir__stream_t *stream) {
    weir__timeline_t *timeline = weir__timeline_of(stream);
    weir__saved_error_t fault = weir__device_fault(stream->device);
    if (fault.status != WEIR_OK && weir__timeline_set_error(timeline, &fault, false, true))
        weir__timeline_announce(timeline, false);
    if (weir__has_failed(timeline)) return (weir__sync_point_t){timeline, WEIR__LAST_VALUE, NULL};
    weir__timeline_release(timeline);
    return (weir__sync_point_t){0};
}

static weir_status_t drain(weir__stream_t *stream, uint64_t deadline) {
    weir__sync_point_t end = weir__stream_target(stream, deadline);
    weir_status_t status = weir__wait(end, WEIR__UNTIL_DRAINED, deadline);
    weir__timeline_release(end.timeline);
    return status;
}

/* ---- Operations ---- */

/* A faulted stream has ended, so its answer comes at once; a healthy one must not keep the caller for long. */
WEIR__COLD static weir_status_t explain_refusal(weir__stream_t *stream, weir_status_t status) {
    bool vague = status == WEIR_ERROR_UNSUPPORTED || status == WEIR_ERROR_BACKEND;
    if (!vague || !stream->device->traits.refusals_hide_faults) return status;
    weir__saved_error_t refusal = weir__error_save(status);
    weir_status_t health = drain(stream, weir__deadline(REFUSAL_PATIENCE));
    return weir__is_fault(health) ? health : weir__error_restore(&refusal);
}

weir_status_t weir__enqueue_request(weir__stream_t *stream, const weir__request_t *request) {
    bool is_record = (request->flags & (WEIR__EVENT | WEIR__TIMING_EVENT)) != 0;
    if (!is_record && atomic_load_explicit(&stream->marker_wanted, memory_order_relaxed) &&
        mark(stream, 0, NULL) == WEIR_ERROR_TIMEOUT)
        return WEIR_ERROR_TIMEOUT;
    weir__aftermath_t aftermath = {false, false};
    weir_status_t status = weir__admit(stream, request, &aftermath);
    if (status != WEIR_OK) return explain_refusal(stream, status);
    if (aftermath.mark && !is_record) (void)mark(stream, 0, NULL);
    if (aftermath.look) weir__retire_completed(stream);
    return WEIR_OK;
}

WEIR__OUTLINED weir_status_t weir__enqueue_nothing(weir__stream_t *stream) {
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) status = weir__check_open(stream->device->driver);
    if (status != WEIR_OK) return status;
    weir__timeline_t *timeline = weir__timeline_of(stream);
    status = weir__timeline_report(timeline);
    weir__timeline_release(timeline);
    return status;
}

weir_status_t weir__stream_drain(weir__stream_t *stream) {
    weir_status_t status = drain(stream, weir__limit(stream->device->driver));
    return status != WEIR_ERROR_TIMEOUT
               ? status
               : weir__fail_unqueued("the driver cannot queue this call, and the stream's earlier work has not ended");
}

WEIR__OUTLINED weir_status_t weir__run_in_order(weir__stream_t *stream, weir__enqueue_fn fn, void *arg) {
    weir_status_t status = weir__enqueue_nothing(stream);
    if (status == WEIR_OK) status = weir__check_not_capturing(stream, "the driver cannot queue this call");
    if (status == WEIR_OK && weir__is_overdue(stream->device, WEIR__ALLOCATIONS))
        return weir__fail_unqueued("the driver holds up a staging buffer's allocation while the device's work runs");
    if (status == WEIR_OK) status = weir__stream_drain(stream);
    return status == WEIR_OK ? weir__enqueue(stream, WEIR__INLINE, fn, arg) : status;
}

/* Before the work, which may run, and be waited for, before its call returns. */
static weir_status_t announce(weir__stream_t *stream, weir__trace_record_t *record) {
    weir_status_t status = record->access_count > 0 ? weir__enqueue_nothing(stream) : WEIR_OK;
    if (status != WEIR_OK) return status;
    weir__stream_lock(stream);
    record->untimed = !weir__has_pending_marker_locked(stream->timeline, true);
    weir__stream_unlock(stream);
    stream->device->driver->hooks.observe(stream->device->driver, record);
    return WEIR_OK;
}

/* Observers hear of captured work when it is launched. */
static weir_status_t route_captured(weir__stream_t *stream, const weir_work_t *work, uint64_t capture,
                                    weir__route_fn route, const void *arg) {
    weir_status_t status = route(stream, arg);
    if (status == WEIR_OK)
        weir__graphs_add_accesses(stream->device, capture, WEIR__FOR_OBSERVERS, work->accesses, work->access_count);
    return status;
}

WEIR__OUTLINED weir_status_t weir__route_observed(weir__stream_t *stream, const weir_work_t *work, size_t bytes,
                                                  weir__route_fn route, const void *arg) {
    weir__driver_t *driver = stream->device->driver;
    uint64_t capture = 0;
    if (weir__capture_of(stream, &capture) == WEIR_OK && capture != 0)
        return route_captured(stream, work, capture, route, arg);
    weir__trace_record_t record = {
        WEIR__TRACE_SUBMITTING, .stream = stream,           .name = work->name,
        .began = uv_hrtime(),   .accesses = work->accesses, .access_count = work->access_count,
        .bytes = bytes};
    weir_status_t status = weir__is_observed_closely(driver) ? announce(stream, &record) : WEIR_OK;
    if (status == WEIR_OK) status = route(stream, arg);
    record.kind = WEIR__TRACE_SUBMITTED;
    if (status == WEIR_OK) driver->hooks.observe(driver, &record);
    return status;
}

/* ---- The native stream ---- */

/* False if the native stream is yet to be made, may be about to go, or is behind a launch queue. */
static bool expose(weir__stream_t *stream, bool admitted, void **out) {
    weir__stream_lock(stream);
    /* A query that is under way has relied on nobody having the native handle. */
    while (!weir__is_external_locked(stream->timeline) && weir__capture_is_held_off_locked(stream->timeline) &&
           weir__thread()->callback_depth == 0)
        weir__condlock_wait(&stream->lock, WEIR_FOREVER);
    weir__timeline_t *timeline = stream->timeline;
    bool recovering = weir__is_closed_locked(timeline) || OWN(stream)->recoveries > 0 ||
                      atomic_load(&stream->device->streams->recoveries) > 0;
    bool flushes = stream->launch_queue != NULL && weir__thread()->callback_depth == 0 &&
                   weir__timeline_health(timeline) == WEIR_OK;
    bool ready = admitted || (weir__is_imported(stream) ? !flushes : weir__has_native_locked(timeline) && !recovering);
    if (ready) {
        weir__timeline_expose_locked(timeline);
        atomic_store_explicit(&OWN(stream)->exposed, true, memory_order_relaxed);
        *out = timeline->native.backend.native;
    }
    weir__stream_unlock(stream);
    return ready;
}

static weir_status_t expose_admitted(weir__operation_t *operation, void *out) {
    (void)expose(operation->timeline->stream, true, out);
    return WEIR_OK;
}

weir_status_t weir__stream_native(weir__stream_t *stream, void **out) {
    /* What the caller does with it, a capture above all, could keep a waiter from recording this. */
    weir__mark_if_wanted(stream);
    return expose(stream, false, out) ? WEIR_OK : admit(stream, WEIR__NO_WORK, expose_admitted, out);
}

weir_status_t weir__stream_make_native(weir__stream_t *stream) {
    return admit(stream, WEIR__NO_WORK | WEIR__EARLY, NULL, NULL);
}
