/* Every thread that adds something to a stream is admitted here, and recovery and close shut it out. */
#include "base/interrupt.h"
#include "core/stream/private.h"
#include "core/timeline/accesses.h"
#include "core/wait/waiter.h"

/* Pieces of work that may follow each other without a marker, on a device that is watched. */
enum { WATCHED_RUN = 16 };

static bool must_wait(const weir__stream_t *stream, unsigned flags) {
    weir__timeline_t *timeline = stream->timeline;
    if (weir__is_closed_locked(timeline) || OWN(stream)->making || (weir__is_imported(stream) && !stream->held))
        return true;
    if ((flags & WEIR__FOR_A_WAIT) != 0 && !weir__timeline_is_reachable_locked(timeline)) return true;
    if ((flags & WEIR__ORDERED) != 0 && weir__is_reserved_locked(timeline)) return true;
    if ((flags & WEIR__INLINE) != 0 && OWN(stream)->running_inline) return true;
    if ((flags & WEIR__MAY_CAPTURE) != 0 && weir__capture_is_held_off_locked(timeline)) return true;
    /* Recovery waits for submit functions, so it must not hold back the calls that they make. */
    if ((flags & (WEIR__EARLY | WEIR__FOR_A_WAIT)) != 0 || weir__thread()->submit_depth > 0) return false;
    return OWN(stream)->recoveries > 0 ||
           (!weir__is_imported(stream) && atomic_load(&stream->device->streams->recoveries) > 0);
}

weir_status_t weir__fail_unqueued(const char *why) {
    return WEIR__FAIL(WEIR_ERROR_TIMEOUT,
                      "%s; nothing was enqueued: let that work end or abort it, or raise enqueue_timeout", why);
}

/* May let go of the lock meanwhile. A fault is given without its error. */
static weir_status_t await_admission_locked(weir__stream_t *stream, unsigned flags) {
    const weir__driver_t *driver = stream->device->driver;
    for (uint64_t deadline = 0;;) {
        bool drains = (flags & WEIR__FOR_A_WAIT) != 0 && atomic_load(&driver->phase) == WEIR__DRAINING;
        weir_status_t status = drains ? WEIR_OK : weir__check_open(driver);
        if (status == WEIR_OK && (flags & WEIR__DESPITE_FAULT) == 0) status = weir__timeline_health(stream->timeline);
        if (status != WEIR_OK) return status;
        if (!must_wait(stream, flags)) {
            if (weir__has_native_locked(stream->timeline) ||
                (status = weir__stream_make_native_locked(stream)) != WEIR_OK)
                return status;
        } else if ((flags & WEIR__NO_WAIT) != 0 &&
                   (!OWN(stream)->marking_for_wait || (flags & WEIR__FOR_A_WAIT) != 0)) {
            return WEIR_NOT_READY;
        } else {
            if (deadline == 0) deadline = weir__limit(driver);
            if (!weir__condlock_wait_interruptibly(&stream->lock, deadline))
                return weir__fail_unqueued("another thread's call still holds the stream");
        }
    }
}

static weir_status_t enter_locked(weir__stream_t *stream, const weir__request_t *request, weir__operation_t **out) {
    unsigned flags = request->flags;
    weir_status_t status = await_admission_locked(stream, flags);
    if (status != WEIR_OK) return status;
    if (request->access_count > 0 && !weir__accesses_reserve_locked(stream->timeline, request->access_count))
        return WEIR_ERROR_OUT_OF_MEMORY;
    if ((*out = weir__operation_begin_locked(stream->timeline, (flags & WEIR__ORDERED) != 0)) == NULL) {
        weir__accesses_add_locked(stream->timeline, NULL, request->access_count);
        return WEIR_ERROR_OUT_OF_MEMORY;
    }
    weir__timeline_enter_locked(stream->timeline, (flags & WEIR__FOR_A_WAIT) == 0);
    if ((flags & (WEIR__EVENT | WEIR__TIMING_EVENT)) != 0)
        (*out)->event = weir__native_event_take_locked(&stream->events, (flags & WEIR__TIMING_EVENT) != 0);
    /* To ask around every submit function would cost more than the submit. Some captured work counts, at worst. */
    (*out)->may_be_captured = flags == WEIR__SUBMIT_FUNCTION
                                  ? weir__capture_is_open_locked(stream->timeline)
                                  : (flags & WEIR__NO_WORK) == 0 && weir__may_be_capturing_locked(stream->timeline);
    (*out)->follows_queue = stream->launch_queue != NULL;
    if ((flags & WEIR__MAY_CAPTURE) != 0) weir__capture_allow_locked(stream->timeline, (flags & WEIR__ORDERED) != 0);
    if ((flags & WEIR__INLINE) != 0) OWN(stream)->running_inline = true;
    if ((flags & WEIR__FOR_A_WAIT) != 0) OWN(stream)->marking_for_wait = true;
    return WEIR_OK;
}

static weir_status_t enter(weir__stream_t *stream, const weir__request_t *request, weir__operation_t **out) {
    weir_status_t status = weir__check_outside_callback();
    while (status == WEIR_OK) {
        weir__stream_lock(stream);
        status = enter_locked(stream, request, out);
        weir__timeline_t *failed = weir__is_fault(status) ? weir__timeline_retain(stream->timeline) : NULL;
        weir__stream_unlock(stream);
        if (failed == NULL) break;
        status = weir__timeline_report(failed); /* OK again if the device has just been mended */
        weir__timeline_release(failed);
    }
    return status;
}

static bool publish_locked(weir__operation_t *operation, unsigned flags) {
    weir__timeline_t *timeline = operation->timeline;
    bool is_marker = operation->kind == WEIR__MARKER;
    /* Work that ran on the caller's thread is done as soon as it is counted, if all before it is. */
    bool done = (flags & WEIR__INLINE) != 0 && weir__timeline_is_caught_up_locked(timeline);
    bool backlog = weir__operation_publish_locked(operation, (flags & WEIR__FOR_A_WAIT) == 0);
    if (done) weir__timeline_learn_locked(timeline, weir__last_work_locked(timeline).value, WEIR__EXECUTED);
    weir__waiter_update_locked(timeline, is_marker);

    const weir__operation_t *last = weir__timeline_last_locked(timeline);
    uint64_t run = last != NULL ? last->work_count : 0;
    atomic_store_explicit(&OWN(timeline->stream)->ends_in_work, run > 0, memory_order_relaxed);
    if (run >= WATCHED_RUN && atomic_load(&timeline->stream->device->streams->watched))
        weir__timeline_want_locked((weir__sync_point_t){timeline, last->value, NULL});
    return backlog;
}

WEIR__COLD static weir_status_t take_in_failure(weir__timeline_t *timeline, weir_status_t status) {
    if (!weir__is_fault(status)) return status;
    weir__report_fault(timeline, status, 0);
    return weir__timeline_report(timeline);
}

weir_status_t weir__operation_ask_capture(weir__operation_t *operation, bool may_capture) {
    weir__timeline_t *timeline = operation->timeline;
    weir__timeline_lock(timeline);
    bool is_submitter = !(OWN(timeline->stream)->marking_for_wait && operation->value != 0);
    uint64_t capture = 0;
    weir_status_t status = weir__capture_ask_locked(timeline, is_submitter && !may_capture, &capture);
    operation->capture = capture;
    operation->may_be_captured = weir__may_be_capturing_locked(timeline);
    weir__timeline_unlock(timeline);
    return status;
}

WEIR__OUTLINED static weir_status_t run_unless_refused(weir__operation_t *operation, unsigned flags,
                                                       weir__enqueue_fn fn, void *arg) {
    weir_status_t status = weir__operation_ask_capture(operation, (flags & WEIR__MAY_CAPTURE) != 0);
    uint64_t capture = operation->capture;
    if (status != WEIR_OK) {
        operation->capture = WEIR_BACKEND_CAPTURE_UNKNOWN; /* so that it leaves no trace */
        return status;
    }
    if (capture != 0 && (flags & WEIR__REPLAYABLE) == 0) return weir__refuse_for_capture("this cannot be part of one");
    status = fn(operation, arg);
    if (capture == 0 || flags != WEIR__SUBMIT_FUNCTION) return status;
    /* A function that has ended the capture may have gone on to launch work. */
    weir__error_t error = *weir__error();
    if (weir__operation_ask_capture(operation, false) != WEIR_OK || operation->capture != capture)
        operation->capture = 0;
    *weir__error() = error;
    return status;
}

/* Once an imported stream is released, only an event can tell when what Weir put on it is done. The release sees to
 * that for submit functions, if it is yet to come. */
static bool needs_marker_locked(const weir__stream_t *stream, unsigned flags) {
    return weir__is_imported(stream) && ((flags & WEIR__ORDERED) != 0 || !OWN(stream)->settings.leased);
}

/* An operation follows what the stream's owner had queued before it. A hidden marker stands for no call of the user's,
 * so it needs only the values ahead of it flushed. */
WEIR__OUTLINED static weir_status_t flush(weir__operation_t *operation, unsigned flags) {
    weir__timeline_t *timeline = operation->timeline;
    bool hidden = (flags & WEIR__HIDDEN) != 0;
    uint64_t deadline = !hidden ? weir__limit(timeline->driver) : weir__thread()->guarded ? WEIR_FOREVER : 0;
    weir__timeline_lock(timeline);
    weir__sync_point_t point = {timeline, operation->value - hidden, NULL};
    if (operation->value == 0) point = weir__timeline_next_locked(timeline);
    weir_status_t status = weir__flush_locked(point, deadline, (flags & WEIR__DESPITE_FAULT) != 0);
    if (status == WEIR_OK && hidden) weir__timeline_learn_locked(timeline, operation->value, WEIR__FLUSHED);
    weir__timeline_unlock(timeline);
    if (weir__is_fault(status)) return (void)weir__timeline_report(timeline), status;
    if (status == WEIR_OK || (hidden && status == WEIR_NOT_READY)) return status;
    if (status == WEIR_NOT_READY) return weir__fail_closed();
    if (status != WEIR_ERROR_TIMEOUT) return status;
    return hidden ? WEIR_NOT_READY : weir__fail_unqueued("its owner's launch queue is held up by earlier work");
}

weir_status_t weir__admit(weir__stream_t *stream, const weir__request_t *request, weir__aftermath_t *out) {
    unsigned flags = request->flags;
    weir__operation_t *operation = NULL;
    weir_status_t status = enter(stream, request, &operation);
    if (status != WEIR_OK) return status;
    weir__timeline_t *timeline = operation->timeline;
    weir_status_t flushed = operation->follows_queue ? flush(operation, flags) : WEIR_OK;
    if (flushed != WEIR_OK) flags |= WEIR__NO_WORK;
    if (request->fn != NULL && flushed == WEIR_OK)
        status = operation->may_be_captured ? run_unless_refused(operation, flags, request->fn, request->arg)
                                            : request->fn(operation, request->arg);
    if (status != WEIR_OK) {
        /* It stays as a blank one: a submit function may have enqueued something before it failed. */
        weir__operation_clear(operation);
        status = take_in_failure(timeline, status);
    } else if (operation->capture != 0) {
        weir__graphs_add_accesses(stream->device, operation->capture, WEIR__FOR_ORDER, request->accesses,
                                  request->access_count);
    }

    weir__stream_lock(stream);
    bool stays = (flags & WEIR__NO_WORK) == 0 && operation->capture == 0 &&
                 ((flags & WEIR__FOR_A_WAIT) == 0 || status == WEIR_OK);
    if (stays) *out = (weir__aftermath_t){publish_locked(operation, flags), needs_marker_locked(stream, flags)};
    if (!stays) weir__operation_discard_locked(operation);
    if (request->access_count > 0)
        weir__accesses_add_locked(timeline, stays && status == WEIR_OK ? request->accesses : NULL,
                                  request->access_count);
    if ((flags & WEIR__INLINE) != 0) OWN(stream)->running_inline = false;
    if ((flags & WEIR__FOR_A_WAIT) != 0) OWN(stream)->marking_for_wait = false;
    weir__timeline_leave_locked(timeline, (flags & WEIR__FOR_A_WAIT) == 0);
    weir__stream_unlock(stream);
    return flushed != WEIR_OK ? flushed : status;
}
