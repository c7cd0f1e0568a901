#include "core/timeline/private.h"

static weir__sync_point_t at(weir__timeline_t *timeline, uint64_t value) {
    return (weir__sync_point_t){timeline, value, NULL};
}

bool weir__is_disowned(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    bool disowned = !timeline->stream->held && timeline->reported;
    weir__timeline_unlock(timeline);
    return disowned;
}

/* ---- Progress ---- */

weir__sync_point_t weir__last_completed(weir__timeline_t *timeline) {
    return at(timeline, atomic_load(&timeline->completed));
}

weir__sync_point_t weir__last_executed(weir__timeline_t *timeline) {
    return at(timeline, weir__min(atomic_load(&timeline->executed), weir__last_healthy(timeline).value));
}

weir__sync_point_t weir__last_healthy(weir__timeline_t *timeline) {
    return at(timeline, atomic_load(&timeline->failed_from) - 1);
}

weir__sync_point_t weir__last_work_locked(weir__timeline_t *timeline) {
    return at(timeline, timeline->last_work);
}

weir__sync_point_t weir__timeline_target_locked(weir__timeline_t *timeline) {
    bool may_warn = timeline->stream->device->traits.warns && timeline->confirmed < timeline->last_work;
    return may_warn ? weir__timeline_next_locked(timeline) : weir__timeline_end_locked(timeline);
}

static bool shows_progress(const weir__operation_t *operation) {
    return operation->kind == WEIR__MARKER ||
           (operation->kind == WEIR__HOST_FUNCTION && weir__calls_show_progress(operation->timeline));
}

/* A stream that has failed may never drain. */
weir__sync_point_t weir__timeline_healthy_end_locked(weir__timeline_t *timeline) {
    if (!weir__has_failed(timeline)) {
        bool out_of_reach = weir__is_imported(timeline->stream) && !weir__timeline_is_reachable_locked(timeline);
        return at(timeline, out_of_reach ? weir__min(timeline->last_marker, timeline->last_work) : timeline->last_work);
    }
    uint64_t failed_from = atomic_load(&timeline->failed_from);
    weir__sync_point_t end = weir__last_executed(timeline);
    WEIR__EACH_LINK (link, &timeline->operations) {
        const weir__operation_t *operation = OPERATION_AT(link);
        if (operation->value >= failed_from) break;
        if (operation->value < end.value || !shows_progress(operation)) continue;
        end = (weir__sync_point_t){timeline, operation->value, operation->kind == WEIR__MARKER ? operation : NULL};
    }
    return end;
}

bool weir__has_pending_marker_locked(weir__timeline_t *timeline, bool timed) {
    return (timed ? timeline->last_timed_marker : timeline->last_marker) > atomic_load(&timeline->completed);
}

bool weir__was_seen_empty_locked(weir__timeline_t *timeline) {
    return timeline->confirmed > 0 && timeline->confirmed >= timeline->last_work;
}

bool weir__can_ask_about_locked(weir__sync_point_t point) {
    return point.value <= point.timeline->last_marker || weir__timeline_is_reachable_locked(point.timeline);
}

bool weir__is_hidden_by_capture_locked(weir__sync_point_t point) {
    return point.value > point.timeline->last_marker && point.timeline->capture != 0;
}

weir__sync_point_t weir__timeline_released_end_locked(weir__timeline_t *timeline) {
    return at(timeline, weir__max(timeline->released_at, timeline->last_work));
}

bool weir__may_run_released_work_locked(weir__timeline_t *timeline) {
    return timeline->stopped < timeline->released_at;
}

/* A fault that makes the driver refuse work has ended the owner's too. What Weir has counted has a stop of its own. */
bool weir__is_unseen_import_locked(weir__timeline_t *timeline) {
    return weir__may_run_released_work_locked(timeline) && !timeline->refuses_work &&
           !weir__is_device_wide(atomic_load(&timeline->native.health)) &&
           !weir__can_ask_about_locked(weir__timeline_released_end_locked(timeline));
}

void weir__timeline_describe_locked(weir__timeline_t *timeline, weir_stream_info_t *out) {
    out->health = weir__timeline_health(timeline);
    out->vendor_code = timeline->vendor_code;
    out->progress = atomic_load(&timeline->completed);
    if (timeline->submitters > 0) out->flags |= WEIR_STREAM_FLAG_IN_CALL;
    if (timeline->capture != 0) out->flags |= WEIR_STREAM_FLAG_CAPTURING;
    if (weir__is_stopping_locked(timeline)) out->flags |= WEIR_STREAM_FLAG_STOPPING;
    WEIR__EACH_LINK (link, &timeline->operations) {
        if (OPERATION_AT(link)->work_count == 0) continue;
        weir__text_copy(out->work, sizeof out->work, OPERATION_AT(link)->name);
        break;
    }
    const weir__operation_t *wait = weir__timeline_first_wait_locked(timeline);
    if (wait == NULL || wait->value >= atomic_load(&timeline->failed_from)) return;
    out->waiting_on.id = atomic_load(&wait->source.timeline->stream->handle);
    /* Work with nothing behind it that could tell of its end may well be done. */
    for (weir__link_t *link = wait->order.previous; link != &timeline->operations; link = link->previous) {
        if (OPERATION_AT(link)->value > atomic_load(&timeline->executed) && shows_progress(OPERATION_AT(link))) {
            out->flags |= WEIR_STREAM_FLAG_OWN_WORK_FIRST;
            break;
        }
    }
}

/* ---- Stopping ---- */

weir__sync_point_t weir__timeline_stop_point_locked(weir__timeline_t *timeline) {
    return at(timeline, weir__max(timeline->last_work, timeline->last_marker));
}

static bool may_still_run(weir__timeline_t *timeline) {
    return timeline->made && timeline->stopped < weir__timeline_stop_point_locked(timeline).value;
}

bool weir__find_stop_witness_locked(weir__timeline_t *timeline, const weir__operation_t **out_marker) {
    *out_marker = NULL;
    if (weir__timeline_is_reachable_locked(timeline)) return true;
    if (!weir__is_imported(timeline->stream) || timeline->last_marker <= timeline->stopped) return false;
    return (*out_marker = weir__timeline_marker_locked(timeline, SIZE_MAX, UINT64_MAX)) != NULL;
}

bool weir__is_stopping_locked(weir__timeline_t *timeline) {
    if (weir__timeline_health(timeline) != WEIR_ERROR_ABORTED || !timeline->made || weir__is_retired(timeline))
        return false;
    uint64_t end =
        weir__is_imported(timeline->stream) ? timeline->last_marker : weir__timeline_stop_point_locked(timeline).value;
    return weir__max(atomic_load(&timeline->executed), timeline->stopped) < end;
}

bool weir__may_abort(weir__timeline_t *timeline) {
    return weir__has_failed(timeline) && !weir__is_imported(timeline->stream) &&
           weir__can(timeline->stream->device, WEIR_CAP_ABORT);
}

weir__stopping_t weir__timeline_stopping_locked(weir__timeline_t *timeline) {
    bool submitting = timeline->submitters > 0 || timeline->reserved != 0;
    if (weir__is_retired(timeline) || (!submitting && !may_still_run(timeline))) return WEIR__AT_REST;
    if (weir__may_abort(timeline) && !timeline->aborted) return WEIR__ABORT_DUE;
    if (submitting) return WEIR__SUBMITTING;
    bool has_witness = weir__find_stop_witness_locked(timeline, &(const weir__operation_t *){NULL});
    return weir__is_imported(timeline->stream) && !timeline->closed && !has_witness ? WEIR__UNSEEN : WEIR__RUNNING;
}

bool weir__has_work_to_abort_locked(weir__timeline_t *timeline) {
    return (may_still_run(timeline) || timeline->submitters > 0 || timeline->external) &&
           weir__timeline_is_reachable_locked(timeline) &&
           (!weir__is_imported(timeline->stream) || atomic_load(&timeline->driver->phase) == WEIR__OPEN);
}

bool weir__may_run_a_graph_locked(weir__timeline_t *timeline) {
    return timeline->stream->device->traits.graphs_use_streams &&
           timeline->last_launch > weir__max(atomic_load(&timeline->executed), timeline->stopped);
}

bool weir__has_streams_to_destroy(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    bool has = !weir__is_imported(timeline->stream) || timeline->has_calls;
    weir__timeline_unlock(timeline);
    return has;
}
