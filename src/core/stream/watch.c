#include "core/stream/watch.h"

#include "base/thread.h"
#include "core/stream/private.h"
#include "core/timeline/history.h"
#include "core/wait/wait.h"

/* Probes that follow each other show progress through a backlog. They must not fill a hung stream's queue, or take the
 * user's events. */
enum { MOST_PROBES = 64, EVENTS_PER_PROBE = 64 };

/* Each look passes at least half of the finished markers. */
enum { MOST_LOOKS = 16 };

/* ---- Probes ---- */

void weir__stream_watch(weir__stream_t *stream, bool watched) {
    if (!weir__is_imported(stream)) return;
    uint64_t deadline = weir__deadline(watched || weir__thread()->callback_depth > 0 ? 0 : WEIR__LEAVING_TIME);
    weir__stream_lock(stream);
    OWN(stream)->watched = watched;
    while (OWN(stream)->probing && weir__condlock_wait_until(&stream->lock, deadline)) {
    }
    weir__stream_unlock(stream);
}

/* On a worker, since a record may block for room in the queue. Any error means only that there is no probe. */
static void record_probe(void *arg) {
    weir__stream_t *stream = arg;
    (void)weir__mark_for_wait(stream);
    weir__stream_lock(stream);
    OWN(stream)->probing = false;
    weir__broadcast(&stream->lock);
    weir__stream_unlock(stream);
}

static bool has_room_for_a_probe_locked(weir__timeline_t *timeline) {
    size_t most = weir__min(MOST_PROBES, timeline->stream->device->description.max_events / EVENTS_PER_PROBE + 1);
    return weir__timeline_count_markers_locked(timeline, most) < most;
}

/* A flush that is under way is watched as it is. */
static void probe_locked(weir__stream_t *stream) {
    weir__timeline_t *timeline = stream->timeline;
    if (!OWN(stream)->watched || OWN(stream)->probing || !weir__timeline_is_reachable_locked(timeline) ||
        weir__timeline_health(timeline) != WEIR_OK || weir__is_flushing_locked(timeline))
        return;
    if (!stream->device->traits.may_mark) {
        if (!weir__is_awaited_locked(timeline))
            (void)weir__waiter_request_locked(weir__timeline_next_locked(timeline), WEIR__TO_LOOK);
    } else if (has_room_for_a_probe_locked(timeline)) {
        OWN(stream)->probe = (weir__job_t){.run = record_probe, .arg = stream, .is_rare = true};
        OWN(stream)->probing = weir__workers_post(&stream->device->driver->workers, &OWN(stream)->probe) == WEIR_OK;
    }
}

/* ---- Refreshing ---- */

static bool is_behind(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    bool behind = weir__timeline_last_locked(timeline) != NULL && weir__timeline_health(timeline) == WEIR_OK;
    weir__timeline_unlock(timeline);
    return behind;
}

void weir__stream_refresh(weir__stream_t *stream) {
    weir__timeline_t *timeline = weir__timeline_of(stream);
    uint64_t seen = UINT64_MAX;
    for (int i = 0; i < MOST_LOOKS && is_behind(timeline) && seen != weir__last_completed(timeline).value; i++) {
        seen = weir__last_completed(timeline).value;
        weir__refresh(timeline, WEIR__BYSTANDER | WEIR__CONFIRM);
    }
    weir__refresh_stop(timeline);
    /* Not a marker now, which could block in a driver whose queue is full and hold up the stream's owner. */
    if (is_behind(timeline) && !weir__is_imported(stream))
        weir__timeline_release(weir__stream_end(stream, true).timeline);
    weir__timeline_release(timeline);
    weir__stream_lock(stream);
    probe_locked(stream);
    weir__stream_unlock(stream);
}

/* ---- Marks ---- */

/* Without an event, a mark is seen passed along with the work behind it. */
static weir_status_t enqueue_mark(weir__operation_t *operation, void *name) {
    weir__timeline_t *timeline = operation->timeline;
    bool records = operation->capture == 0 && timeline->stream->device->traits.may_mark;
    weir_status_t status = records ? weir__operation_record(operation, false, &(bool){false}) : WEIR_OK;
    if (status != WEIR_OK && status != WEIR_ERROR_EXHAUSTED) return status;
    if (!records || status != WEIR_OK) weir__operation_clear(operation);
    if (operation->capture != 0) return WEIR_OK;
    weir__text_copy(operation->name, sizeof operation->name, name);
    WEIR__EMIT(timeline->driver, WEIR__TRACE_RECORDED, .stream = timeline->stream, .name = name,
               .point = {timeline, operation->value, NULL});
    return WEIR_OK;
}

weir_status_t weir__stream_put_mark(weir__stream_t *stream, const char *name) {
    const weir__driver_t *driver = stream->device->driver;
    if (!weir__keeps_history(driver) && !weir__is_observed(driver)) return weir__enqueue_nothing(stream);
    return weir__enqueue(stream, WEIR__ORDERED | WEIR__REPLAYABLE | WEIR__EVENT, enqueue_mark, (void *)name);
}
