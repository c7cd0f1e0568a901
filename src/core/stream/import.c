#include "core/stream/import.h"

#include "base/thread.h"
#include "core/stream/private.h"
#include "core/stream/watch.h"
#include "core/wait/wait.h"

weir_status_t weir__import_begin(weir__stream_t *stream, void *native, const char *name) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    bool resumes = weir__has_native_locked(timeline) && !weir__is_closed_locked(timeline);
    weir__timeline_enter_locked(timeline, false);
    weir__stream_unlock(stream);
    weir_backend_stream_t import = resumes ? timeline->native.backend : weir__native_import(native, 0);
    weir_status_t status = weir__driver_exchange_import(stream->device, NULL, &import);
    weir__stream_lock(stream);
    weir__stream_hold_locked(stream, name != NULL ? name : "imported", resumes);
    if (status == WEIR_OK && resumes && weir__has_failed(timeline)) status = WEIR_NOT_READY;
    if (status == WEIR_OK && resumes) weir__timeline_expose_locked(timeline);
    if (status == WEIR_OK && !resumes) weir__timeline_attach_locked(timeline, &import);
    weir__timeline_leave_locked(timeline, false);
    weir__stream_unlock(stream);
    return status;
}

/* A record may block for room in the queue, and a release has no timeout, so a waiter makes it. */
static void mark(weir__sync_point_t end) {
    weir__stream_t *stream = end.timeline->stream;
    if (stream->device->traits.may_mark_at_once || weir__waiter_request(end, WEIR__TO_MARK, false) != WEIR_OK)
        (void)weir__mark_for_wait(stream);
}

static bool may_run(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    bool may = weir__may_run_released_work_locked(timeline);
    weir__timeline_unlock(timeline);
    return may;
}

static weir_status_t mark_failed(void *end) {
    weir__timeline_t *timeline = ((weir__sync_point_t *)end)->timeline;
    if (weir__is_fault(weir__mark_for_stop(timeline->stream))) weir__timeline_note_refusal(timeline);
    return WEIR_OK;
}

static void let_go(void *end, bool late) {
    (void)late;
    weir__timeline_release(((weir__sync_point_t *)end)->timeline);
}

/* No waiter records behind a fault. */
static void follow_failed(weir__sync_point_t end) {
    static const weir__offload_t how = {WEIR__RECORDS, sizeof end, mark_failed, let_go};
    weir__device_t *device = end.timeline->stream->device;
    (void)weir__poll_stop(end, &(weir__lag_t){WEIR__CURRENT});
    if (!may_run(end.timeline)) return;
    if (device->traits.may_mark) {
        (void)weir__timeline_retain(end.timeline);
        (void)weir__offload(device, &how, &end, device->traits.may_mark_at_once ? WEIR_FOREVER : 0, NULL);
    } else {
        (void)weir__wait(end, WEIR__UNTIL_STOPPED, weir__deadline(WEIR__LONGEST_LAG));
    }
}

/* Where a waiter must ask in place of a query, it stays in the driver until the work ends, and the owner may then
 * destroy the stream under it. So it is sent only if somebody has asked, or the stream is likely to be empty. */
static void follow(weir__sync_point_t end, bool was_empty) {
    weir__stream_t *stream = end.timeline->stream;
    (void)weir__poll_driver(end, false, &(weir__lag_t){WEIR__CURRENT});
    if (weir__outcome(end) == WEIR_OK || weir__timeline_health(end.timeline) != WEIR_OK) return;
    if (stream->device->traits.may_mark) {
        mark(end);
    } else if (was_empty || atomic_load(&stream->pending_frees) > 0) {
        (void)weir__poll(end, WEIR__THOROUGH);
    }
}

void weir__import_release(weir__stream_t *stream) {
    bool may_ask = weir__driver_enter(stream->device->driver) == WEIR_OK;
    if (may_ask) weir__capture_discard(stream);
    weir__stream_watch(stream, false);
    weir__stream_lock(stream);
    weir__timeline_t *timeline = weir__timeline_retain(stream->timeline);
    bool leased = OWN(stream)->settings.leased;
    bool was_empty = weir__was_seen_empty_locked(timeline);
    if (leased) weir__timeline_note_release_locked(timeline);
    weir__sync_point_t end = weir__timeline_released_end_locked(timeline);
    weir__stream_unlock(stream);
    if (may_ask && leased) follow(end, was_empty);
    if (weir__thread()->callback_depth == 0) weir__waiter_await_leaving(timeline, was_empty);
    /* Last, since a fault that comes meanwhile keeps the marker from being recorded. */
    if (may_ask && leased && weir__outcome(end) != WEIR_OK && weir__timeline_health(timeline) != WEIR_OK &&
        !weir__is_marked(end))
        follow_failed(end);
    weir__timeline_release(timeline);
    if (may_ask) (void)weir__driver_leave(stream->device->driver, WEIR_OK);
}

/* A timeline that is closed has no other user left who could name the stream. */
void weir__import_leave(weir__stream_t *stream) {
    if (!weir__is_imported(stream)) return;
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    if (weir__has_native_locked(timeline) && !weir__is_closed_locked(timeline)) {
        weir__timeline_enter_locked(timeline, false);
        weir__stream_unlock(stream);
        weir__driver_release_import(stream->device, &timeline->native.backend);
        weir__stream_lock(stream);
        weir__timeline_leave_locked(timeline, false);
    }
    weir__stream_unlock(stream);
}
