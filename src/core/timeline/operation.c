#include "core/timeline/private.h"

enum { MOST_SPARE_OPERATIONS = 4096 };

weir__operation_t *weir__operation_begin_locked(weir__timeline_t *timeline, bool reserved) {
    weir__stream_t *stream = timeline->stream;
    weir__operation_t *operation = NULL;
    if (stream->spare_operations != NULL) {
        operation = OPERATION_AT(stream->spare_operations);
        stream->spare_operations = operation->order.next;
        stream->spare_count--;
    } else if ((operation = weir__alloc_lines(sizeof *operation)) == NULL) {
        weir__error_set(0, "no host memory to keep track of the work");
        return NULL;
    }
    operation->timeline = timeline;
    operation->value = reserved ? (EDIT(timeline)->reserved = ++EDIT(timeline)->submitted) : 0;
    operation->capture = 0;
    return operation;
}

void weir__operation_name(weir__operation_t *operation, const char *name) {
    operation->work_count = 1;
    if (name != NULL) weir__text_copy(operation->name, sizeof operation->name, name);
}

void weir__operation_capture(weir__operation_t *operation, uint64_t id) {
    weir__timeline_lock(operation->timeline);
    weir__capture_learn_locked(operation->timeline, operation->capture = id, 0);
    weir__timeline_unlock(operation->timeline);
}

void weir__operation_uses_peer(const weir__operation_t *operation, const weir__device_t *peer) {
    struct weir__timeline *timeline = EDIT(operation->timeline);
    bool pending = atomic_load(&timeline->last_peer_copy) > atomic_load(&timeline->completed);
    atomic_store(&timeline->peers, (pending ? atomic_load(&timeline->peers) : 0) | UINT64_C(1) << peer->index);
    atomic_store(&timeline->last_peer_copy, operation->value);
}

void weir__operation_clear(weir__operation_t *operation) {
    if (operation->kind == WEIR__WAIT) {
        weir__timeline_release(operation->source.timeline);
        weir__vector_clock_release(operation->clock);
    }
    weir__native_event_release(operation->event);
    if (operation->resource != NULL) operation->resource->release(operation->resource);
    operation->kind = WEIR__WORK;
    operation->work_count = 0;
    operation->name[0] = '\0';
    operation->event = NULL;
    operation->resource = NULL;
}

void weir__operation_recycle_locked(weir__operation_t *operation) {
    weir__stream_t *stream = operation->timeline->stream;
    weir__operation_clear(operation);
    if (stream->spare_count == MOST_SPARE_OPERATIONS) {
        free(operation);
        return;
    }
    operation->order.next = stream->spare_operations;
    stream->spare_operations = &operation->order;
    stream->spare_count++;
}

void weir__operations_complete_locked(weir__timeline_t *timeline, uint64_t until) {
    for (weir__link_t *link = timeline->operations.next; link != &timeline->operations;) {
        weir__operation_t *operation = OPERATION_AT(link);
        if (operation->value > until) break;
        link = link->next;
        weir__list_remove(&operation->order);
        EDIT(timeline)->operation_count--;
        timeline->stream->work_completed += operation->work_count;
        /* Takes these lines back from the other thread all at once, and not one by one when they are reused. */
        if (operation->kind == WEIR__HOST_FUNCTION) __builtin_prefetch(&operation->host, 1);
        if (operation->kind == WEIR__MARKER) {
            if (operation->unfinished != NULL && atomic_load(operation->unfinished) == operation)
                (void)atomic_compare_exchange_strong(operation->unfinished, &(const void *){operation}, NULL);
            weir__native_event_release_locked(operation->event);
            operation->event = NULL;
        }
        weir__operation_recycle_locked(operation);
    }
}

const weir__operation_t *weir__timeline_last_locked(weir__timeline_t *timeline) {
    return weir__list_is_empty(&timeline->operations) ? NULL : OPERATION_AT(timeline->operations.previous);
}

const weir__operation_t *weir__timeline_marker_locked(weir__timeline_t *timeline, size_t nth, uint64_t until) {
    const weir__operation_t *marker = NULL;
    WEIR__EACH_LINK (link, &timeline->markers) {
        marker = PEER_AT(link);
        if (--nth == 0 || marker->value >= until) break;
    }
    return marker;
}

size_t weir__timeline_count_markers_locked(weir__timeline_t *timeline, size_t most) {
    size_t count = 0;
    for (const weir__link_t *link = timeline->markers.next; link != &timeline->markers && count < most;
         link = link->next)
        count++;
    return count;
}

const weir__operation_t *weir__timeline_first_wait_locked(weir__timeline_t *timeline) {
    return weir__list_is_empty(&timeline->waits) ? NULL : PEER_AT(timeline->waits.next);
}

const weir__operation_t *weir__timeline_last_wait_locked(weir__timeline_t *timeline) {
    return weir__list_is_empty(&timeline->waits) ? NULL : PEER_AT(timeline->waits.previous);
}

bool weir__timeline_has_pending_call_locked(weir__timeline_t *timeline, uint64_t until) {
    until = weir__min(until, atomic_load(&timeline->failed_from) - 1);
    if (until <= atomic_load(&timeline->executed)) return false;
    WEIR__EACH_LINK (link, &timeline->operations) {
        const weir__operation_t *operation = OPERATION_AT(link);
        if (operation->value > until) break;
        if (operation->kind == WEIR__HOST_FUNCTION && !atomic_load(&operation->host.claimed)) return true;
    }
    return false;
}

bool weir__timeline_void_marker_locked(weir__timeline_t *timeline, uint64_t value) {
    weir__operation_t *marker = (weir__operation_t *)weir__timeline_marker_locked(timeline, SIZE_MAX, value);
    if (marker == NULL || marker->value != value) return true; /* another thread has done it */
    if (!marker->event->hidden || marker->event->timing) return false;
    marker->capture = WEIR_BACKEND_CAPTURE_UNKNOWN;
    atomic_store(&marker->event->spent, true);
    weir__list_remove(&marker->peers);
    EDIT(timeline)->last_marker =
        weir__list_is_empty(&timeline->markers) ? 0 : PEER_AT(timeline->markers.previous)->value;
    return true;
}

bool weir__timeline_forget_unseen_locked(weir__timeline_t *timeline, bool needed) {
    uint64_t seen = weir__max(timeline->last_marker, timeline->stopped);
    if (timeline->last_work > seen && needed) return false;
    WEIR__EACH_LINK (link, &timeline->operations) {
        const weir__operation_t *operation = OPERATION_AT(link);
        bool never_enqueued = operation->kind == WEIR__WAIT && operation->event == NULL;
        if (operation->value > seen && !weir__holds_nothing(operation) && !never_enqueued) return false;
    }
    if (timeline->submitters == 0) EDIT(timeline)->last_work = weir__min(timeline->last_work, seen);
    return true;
}

weir__sync_point_t weir__timeline_last_holder_locked(weir__timeline_t *timeline, const weir__resource_t *resource) {
    weir__sync_point_t last = {timeline, 0, NULL};
    WEIR__EACH_LINK (link, &timeline->operations) {
        if (OPERATION_AT(link)->resource == resource) last.value = OPERATION_AT(link)->value;
    }
    return last;
}
