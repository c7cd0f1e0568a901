/* What moves a timeline on: operations that join it, and news of the device. */
#include "core/timeline/private.h"

/* Somebody looks for progress after this many operations, or accesses that weigh as much. */
enum { LOOKING_INTERVAL = 64, ACCESSES_PER_OPERATION = 32 };

static void raise_executed(weir__timeline_t *timeline, uint64_t value) {
    uint64_t executed = atomic_load(&timeline->executed);
    while (executed < value && !atomic_compare_exchange_weak(&EDIT(timeline)->executed, &executed, value)) {
    }
}

WEIR__OUTLINED void weir__timeline_learn_locked(weir__timeline_t *timeline, uint64_t value, unsigned facts) {
    if ((facts & WEIR__EXECUTED) != 0) raise_executed(timeline, value);
    if ((facts & WEIR__CONFIRMED) != 0) EDIT(timeline)->confirmed = weir__max(timeline->confirmed, value);
    if ((facts & WEIR__STOPPED) != 0) EDIT(timeline)->stopped = weir__max(timeline->stopped, value);
    if ((facts & WEIR__FLUSHED) != 0) EDIT(timeline)->flushed = weir__max(timeline->flushed, value);
    if ((facts & WEIR__NEEDS_QUIESCE) != 0) EDIT(timeline)->needs_quiesce = true;
    weir__timeline_advance_locked(timeline);
    weir__timepoints_fire_locked(timeline);
}

void weir__timeline_note_call(weir__timeline_t *timeline, uint64_t value) {
    atomic_store_explicit(&EDIT(timeline)->last_called, value, memory_order_release);
}

void weir__timeline_execute(weir__timeline_t *timeline, uint64_t value) {
    raise_executed(timeline, value);
    if (value < atomic_load(&timeline->next_timepoint)) return;
    weir__timeline_lock(timeline);
    weir__timeline_advance_locked(timeline);
    weir__timeline_unlock(timeline);
}

WEIR__OUTLINED void weir__timeline_advance_locked(weir__timeline_t *timeline) {
    uint64_t limit = atomic_load(&timeline->executed);
    while (!weir__list_is_empty(&timeline->markers) && PEER_AT(timeline->markers.next)->value <= limit)
        weir__list_remove(timeline->markers.next);
    const weir__operation_t *wait = NULL;
    while ((wait = weir__timeline_first_wait_locked(timeline)) != NULL && weir__outcome(wait->source) == WEIR_OK)
        weir__list_remove(timeline->waits.next);
    if (wait != NULL) limit = weir__min(limit, wait->value - 1);
    EDIT(timeline)->held_back = timeline->reserved != 0 && limit >= timeline->reserved;
    if (timeline->held_back) limit = timeline->reserved - 1;
    limit = weir__min(limit, atomic_load(&timeline->failed_from) - 1);
    if (limit <= atomic_load(&timeline->completed)) return;

    weir__operations_complete_locked(timeline, limit);
    if (timeline->accesses.end > 0) weir__accesses_complete_locked(timeline, limit);
    /* Before `completed` says so, when the waits that hold these may be reused. */
    weir__heap_t *dependents = &EDIT(timeline)->timepoints[WEIR__ON_FAILURE];
    while (dependents->first != NULL && dependents->first->key <= limit)
        weir__heap_remove(dependents, dependents->first);
    atomic_store_explicit(&EDIT(timeline)->completed, limit, memory_order_release);
    /* An imported stream is never destroyed, so any sign of the end will do. */
    if (weir__is_imported(timeline->stream)) EDIT(timeline)->stopped = weir__max(timeline->stopped, limit);
    if (limit >= timeline->wanted) atomic_store_explicit(&timeline->stream->marker_wanted, false, memory_order_relaxed);
    weir__timepoints_fire_locked(timeline);
}

bool weir__timeline_is_idle_locked(weir__timeline_t *timeline) {
    if (atomic_load(&timeline->completed) < timeline->last_work) weir__timeline_advance_locked(timeline);
    return !weir__has_failed(timeline) && timeline->submitters == 0 &&
           atomic_load(&timeline->completed) >= timeline->last_work;
}

void weir__timepoint_add_locked(weir__timepoint_t *timepoint, weir__sync_point_t point, weir__timepoint_kind_t kind,
                                weir__timepoint_fn fire) {
    *timepoint = (weir__timepoint_t){{.key = point.value}, fire, kind};
    weir__heap_add(&EDIT(point.timeline)->timepoints[kind], &timepoint->node);
    if (kind == WEIR__ON_FAILURE) return;
    weir__timepoints_fire_locked(point.timeline);
    weir__timeline_advance_locked(point.timeline);
}

/* ---- Publishing ---- */

WEIR__OUTLINED void weir__operation_discard_locked(weir__operation_t *operation) {
    struct weir__timeline *timeline = EDIT(operation->timeline);
    if (operation->value == timeline->reserved) timeline->reserved = 0;
    if (operation->kind == WEIR__MARKER) {
        weir__capture_keep_event_locked(timeline, operation->event, operation->value);
        operation->event = NULL;
    }
    weir__operation_recycle_locked(operation);
    if (timeline->held_back) weir__timeline_advance_locked(timeline);
}

/* Work that holds nothing joins the like before it, so that an endless run of it takes no memory. */
static bool can_join(const weir__operation_t *ahead, const weir__operation_t *operation) {
    return weir__holds_nothing(ahead) && weir__holds_nothing(operation) && ahead->value >= ahead->timeline->reserved;
}

static void insert(struct weir__timeline *timeline, weir__operation_t *operation) {
    weir__link_t *behind = &timeline->operations; /* submit functions may have ended while it was reserved */
    while (behind->previous != &timeline->operations && OPERATION_AT(behind->previous)->value > operation->value)
        behind = behind->previous;
    if (behind->previous == &timeline->operations || !can_join(OPERATION_AT(behind->previous), operation)) {
        weir__list_append(behind, &operation->order);
        timeline->operation_count++;
        return;
    }
    weir__operation_t *ahead = OPERATION_AT(behind->previous);
    if (ahead->work_count == 0) weir__text_copy(ahead->name, sizeof ahead->name, operation->name);
    ahead->value = operation->value;
    ahead->work_count += operation->work_count;
    weir__operation_recycle_locked(operation);
}

bool weir__operation_publish_locked(weir__operation_t *operation, bool counts) {
    struct weir__timeline *timeline = EDIT(operation->timeline);
    if (operation->value == 0) operation->value = ++timeline->submitted;
    uint64_t value = operation->value;
    if (value == timeline->reserved) timeline->reserved = 0;
    weir__timeline_count_work_locked((weir__sync_point_t){timeline, counts ? value : 0, NULL});
    timeline->stream->work_submitted += operation->work_count;
    bool hidden = operation->kind == WEIR__MARKER && operation->event->hidden;
    if (operation->kind == WEIR__MARKER) {
        weir__list_append(&timeline->markers, &operation->peers);
        timeline->last_marker = value;
        if (hidden && operation->event->timing) timeline->last_timed_marker = value;
        if (timeline->wanted <= value)
            atomic_store_explicit(&timeline->stream->marker_wanted, false, memory_order_relaxed);
    } else if (operation->kind == WEIR__WAIT && operation->source.timeline != timeline) {
        weir__list_append(&timeline->waits, &operation->peers);
    } else if (operation->kind == WEIR__HOST_FUNCTION) {
        timeline->has_calls = true;
        timeline->has_dropped_callbacks = timeline->has_dropped_callbacks || operation->host.dropped != NULL;
    } else if (operation->kind == WEIR__GRAPH) {
        timeline->last_launch = value;
    }
    if (weir__keeps_history(timeline->driver)) weir__history_add_locked(operation);
    insert(timeline, operation);
    if (value >= atomic_load(&timeline->failed_from)) {
        timeline->lost = timeline->lost || counts;
        weir__timeline_start_dropping_locked(timeline);
    }
    if (timeline->held_back) weir__timeline_advance_locked(timeline);

    size_t backlog =
        timeline->operation_count + (timeline->accesses.end - timeline->accesses.first) / ACCESSES_PER_OPERATION;
    timeline->looked_at = weir__min(timeline->looked_at, backlog);
    if (hidden || backlog < timeline->looked_at + LOOKING_INTERVAL) return false;
    timeline->looked_at = backlog;
    return true;
}

bool weir__timeline_is_caught_up_locked(weir__timeline_t *timeline) {
    return !timeline->external && timeline->submitters == 1 && timeline->reserved == 0 &&
           atomic_load(&timeline->executed) >= weir__max(timeline->last_work, timeline->last_marker);
}
