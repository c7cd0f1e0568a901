#include "core/timeline/private.h"

static bool is_due(weir__timeline_t *timeline, weir__timepoint_kind_t kind, uint64_t value) {
    if (atomic_load(&timeline->retired)) return true;
    if (kind == WEIR__ON_STOP) return value <= timeline->stopped;
    weir_status_t outcome = weir__outcome((weir__sync_point_t){timeline, value, NULL});
    return kind == WEIR__ON_OUTCOME ? outcome != WEIR_NOT_READY : outcome == WEIR_OK;
}

static void fire_first(weir__heap_t *heap, const weir__saved_error_t *early) {
    weir__timepoint_t *timepoint = (weir__timepoint_t *)heap->first;
    weir__heap_remove(heap, heap->first);
    timepoint->fire(timepoint, early);
}

WEIR__OUTLINED void weir__timepoints_fire_locked(weir__timeline_t *timeline) {
    uint64_t next = UINT64_MAX;
    for (weir__timepoint_kind_t kind = 0; kind < WEIR__ON_FAILURE; kind++) {
        weir__heap_t *heap = &EDIT(timeline)->timepoints[kind];
        while (heap->first != NULL && is_due(timeline, kind, heap->first->key)) fire_first(heap, NULL);
        if (heap->first != NULL && kind != WEIR__ON_RELEASE) next = weir__min(next, heap->first->key);
    }
    if (next != atomic_load(&timeline->next_timepoint)) atomic_store(&EDIT(timeline)->next_timepoint, next);
}

void weir__timepoint_cancel_locked(weir__timepoint_t *timepoint, weir__timeline_t *timeline) {
    if (timepoint->node.place == NULL) return;
    weir__heap_remove(&EDIT(timeline)->timepoints[timepoint->kind], &timepoint->node);
    if (timepoint->kind != WEIR__ON_FAILURE) weir__timepoints_fire_locked(timeline); /* it may have held others back */
}

bool weir__timeline_has_timepoints_locked(weir__timeline_t *timeline) {
    return atomic_load(&timeline->next_timepoint) != UINT64_MAX;
}

uint64_t weir__timepoint_first_locked(weir__timeline_t *timeline, weir__timepoint_kind_t kind) {
    return timeline->timepoints[kind].first != NULL ? timeline->timepoints[kind].first->key : 0;
}

WEIR__COLD bool weir__timeline_interrupt_locked(weir__timeline_t *timeline, const weir__saved_error_t *error) {
    static const weir__saved_error_t changed = {.status = WEIR_NOT_READY};
    bool fired = false;
    for (weir__timepoint_kind_t kind = 0; kind <= (error != NULL ? WEIR__ON_OUTCOME : WEIR__ON_STOP); kind++) {
        weir__heap_t *heap = &EDIT(timeline)->timepoints[kind];
        for (; heap->first != NULL; fired = true) fire_first(heap, error != NULL ? error : &changed);
    }
    weir__timepoints_fire_locked(timeline);
    weir__broadcast(&timeline->stream->lock);
    return fired;
}

WEIR__COLD void weir__stream_interrupt(weir__stream_t *stream) {
    weir__stream_lock(stream);
    (void)weir__timeline_interrupt_locked(stream->timeline, NULL);
    weir__stream_unlock(stream);
}

void weir__device_interrupt(weir__device_t *device) {
    WEIR__EACH_STREAM (stream, device) {
        weir__stream_interrupt(stream);
    }
}
