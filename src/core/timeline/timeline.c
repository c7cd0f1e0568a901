#include "core/timeline/private.h"

weir__timeline_t *weir__timeline_create(weir__stream_t *stream) {
    struct weir__timeline *timeline = weir__alloc_lines(sizeof *timeline);
    if (timeline == NULL) {
        (void)WEIR__NO_MEMORY("a stream");
        return NULL;
    }
    timeline->stream = stream;
    timeline->driver = stream->device->driver;
    timeline->references = 1;
    timeline->failed_from = timeline->next_timepoint = UINT64_MAX;
    weir__list_init(&timeline->operations);
    weir__list_init(&timeline->markers);
    weir__list_init(&timeline->waits);
    return timeline;
}

weir__timeline_t *weir__timeline_retain(weir__timeline_t *timeline) {
    if (timeline != NULL) atomic_fetch_add_explicit(&EDIT(timeline)->references, 1, memory_order_relaxed);
    return timeline;
}

void weir__timeline_release(weir__timeline_t *timeline) {
    if (timeline == NULL || atomic_fetch_sub(&EDIT(timeline)->references, 1) != 1) return;
    weir__ranges_clear(&EDIT(timeline)->accesses.index, free);
    free(timeline->accesses.entries);
    free(timeline->cause);
    free(timeline->waiter_error);
    free(timeline->warning);
    free(EDIT(timeline));
}

weir__timeline_t *weir__timeline_of(weir__stream_t *stream) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    atomic_fetch_add_explicit(&EDIT(timeline)->references, 1, memory_order_relaxed);
    weir__stream_unlock(stream);
    return timeline;
}

weir_status_t weir__stream_init(weir__stream_t *stream, weir__device_t *device, weir_stream_kind_t kind) {
    stream->device = stream->events.device = device;
    stream->kind = kind;
    stream->number = atomic_fetch_add(&device->driver->stream_count, 1);
    stream->timeline = weir__timeline_create(stream);
    return stream->timeline != NULL ? weir__condlock_init(&stream->lock) : WEIR_ERROR_OUT_OF_MEMORY;
}

void weir__stream_deinit(weir__stream_t *stream) {
    for (weir__link_t *link = stream->spare_operations, *next; link != NULL; link = next) {
        next = link->next;
        free(OPERATION_AT(link));
    }
    for (int timing = 0; timing < 2; timing++) {
        for (void *event; (event = weir__native_event_take_locked(&stream->events, timing)) != NULL;) free(event);
    }
    weir__history_forget_locked(stream, true);
    weir__timeline_release(stream->timeline);
    weir__condlock_destroy(&stream->lock);
}

void weir__stream_name(weir__stream_t *stream, char out[WEIR__NAME_SIZE]) {
    weir__stream_lock(stream);
    weir__text_copy(out, WEIR__NAME_SIZE, stream->name);
    weir__stream_unlock(stream);
}

void weir__timeline_attach_locked(weir__timeline_t *timeline, const weir_backend_stream_t *native) {
    EDIT(timeline)->native.backend = *native;
    EDIT(timeline)->made = true;
    EDIT(timeline)->external = weir__is_imported(timeline->stream);
}

void weir__timeline_expose_locked(weir__timeline_t *timeline) {
    EDIT(timeline)->external = true;
}

void weir__timeline_disown_locked(weir__timeline_t *timeline) {
    weir__timeline_assume_work_locked(timeline);
    if (timeline->external) weir__capture_allow_locked(timeline, false);
    EDIT(timeline)->external = false;
    if (timeline->warning != NULL) free(timeline->warning); /* it is in the log, and means nothing to the next holder */
    EDIT(timeline)->warning = NULL;
    if (weir__is_imported(timeline->stream)) (void)weir__timeline_interrupt_locked(timeline, NULL);
}

void weir__timeline_note_release_locked(weir__timeline_t *timeline) {
    EDIT(timeline)->released_at = ++EDIT(timeline)->submitted;
}

void weir__timeline_note_refusal(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    EDIT(timeline)->refuses_work = true;
    weir__timeline_unlock(timeline);
}

bool weir__timeline_is_reachable_locked(weir__timeline_t *timeline) {
    if (!timeline->made || timeline->closed) return false;
    return !weir__is_imported(timeline->stream) ||
           (timeline->stream->held &&
            (atomic_load(&timeline->driver->phase) == WEIR__OPEN || timeline->submitters > 0));
}

void weir__timeline_enter_locked(weir__timeline_t *timeline, bool submitter) {
    ++*(submitter ? &EDIT(timeline)->submitters : &EDIT(timeline)->users);
}

void weir__timeline_leave_locked(weir__timeline_t *timeline, bool submitter) {
    --*(submitter ? &EDIT(timeline)->submitters : &EDIT(timeline)->users);
    weir__broadcast(&timeline->stream->lock);
}

struct weir__waiter *weir__timeline_add_waiter_locked(weir__timeline_t *timeline) {
    atomic_store(&EDIT(timeline)->waiter, (void *)EDIT(timeline)->waiter_room);
    return atomic_load(&EDIT(timeline)->waiter);
}

weir__sync_point_t weir__timeline_next_locked(weir__timeline_t *timeline) {
    return (weir__sync_point_t){timeline, ++EDIT(timeline)->submitted, NULL};
}

weir__sync_point_t weir__timeline_end_locked(weir__timeline_t *timeline) {
    if (timeline->made && (timeline->external || timeline->submitters > 0)) return weir__timeline_next_locked(timeline);
    bool marked = timeline->last_work == timeline->last_marker && !weir__list_is_empty(&timeline->markers);
    return (weir__sync_point_t){timeline, timeline->last_work, marked ? PEER_AT(timeline->markers.previous) : NULL};
}

bool weir__is_marked(weir__sync_point_t point) {
    weir__timeline_lock(point.timeline);
    bool marked = point.value <= point.timeline->last_marker;
    weir__timeline_unlock(point.timeline);
    return marked;
}

void weir__timeline_want_locked(weir__sync_point_t point) {
    if (point.value <= point.timeline->last_marker || weir__outcome(point) != WEIR_NOT_READY) return;
    EDIT(point.timeline)->wanted = weir__max(point.timeline->wanted, point.value);
    atomic_store_explicit(&point.timeline->stream->marker_wanted, true, memory_order_relaxed);
}

weir__sync_point_t weir__stream_end(weir__stream_t *stream, bool wanted) {
    weir__stream_lock(stream);
    weir__sync_point_t end = weir__timeline_end_locked(weir__timeline_retain(stream->timeline));
    if (wanted) weir__timeline_want_locked(end);
    weir__stream_unlock(stream);
    return end;
}

void weir__timeline_count_work_locked(weir__sync_point_t until) {
    EDIT(until.timeline)->last_work = weir__max(until.timeline->last_work, until.value);
    EDIT(until.timeline)->aborted = false;
}

void weir__timeline_assume_work_locked(weir__timeline_t *timeline) {
    if (timeline->external && !weir__is_imported(timeline->stream))
        weir__timeline_count_work_locked(weir__timeline_end_locked(timeline));
}

void weir__timeline_note_abort_locked(weir__timeline_t *timeline) {
    if (atomic_load(&timeline->executed) < timeline->last_work) EDIT(timeline)->lost = true;
    EDIT(timeline)->aborted = true;
}

bool weir__timeline_grant_time_locked(weir__timeline_t *timeline) {
    bool first = !timeline->has_had_time;
    EDIT(timeline)->has_had_time = true;
    return first;
}

void weir__timeline_set_closed_locked(weir__timeline_t *timeline, bool closed) {
    EDIT(timeline)->closed = closed;
    weir__broadcast(&timeline->stream->lock);
}

bool weir__timeline_is_unused_locked(weir__timeline_t *timeline) {
    return timeline->users == 0;
}
