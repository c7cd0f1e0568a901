#include <inttypes.h>

#include "core/timeline/private.h"

enum { MOST_COUNTED = 1000 };

static const weir__saved_error_t import_unseen = {
    .status = WEIR_ERROR_ABORTED,
    .text = "the imported stream was let go with work that no event follows, so its outcome is unknown",
};

/* ---- Words ---- */

WEIR__COLD static void annotate(weir__stream_t *stream, weir_status_t status) {
    weir__stream_lock(stream);
    if (weir__is_fault(status) && weir__error()->source == stream->timeline) EDIT(stream->timeline)->reported = true;
    weir__error_prefix("device %d, stream \"%s\"", stream->device->index, stream->name);
    weir__stream_unlock(stream);
}

weir_status_t weir__annotate_stream(weir__stream_t *stream, weir_status_t status) {
    if (weir__is_error(status)) annotate(stream, status);
    return status;
}

WEIR__COLD weir__saved_error_t weir__timeline_fault(weir__timeline_t *timeline) {
    weir__saved_error_t fault = {atomic_load(&timeline->native.health), timeline->vendor_code, ""};
    weir__text_copy(fault.text, sizeof fault.text,
                    timeline->cause != NULL ? timeline->cause : "it failed, and there was no host memory to say why");
    return fault;
}

/* Work that follows other work without a marker goes by the name of the first. */
static void name_pending_work_locked(weir__timeline_t *timeline, char *text, size_t size) {
    const char *first = NULL;
    uint64_t count = 0;
    WEIR__EACH_LINK (link, &timeline->operations) {
        const weir__operation_t *operation = OPERATION_AT(link);
        if (!timeline->unplaced || operation->value <= atomic_load(&timeline->executed)) continue;
        if (first == NULL && operation->work_count > 0) first = operation->name;
        if ((count += operation->work_count) > MOST_COUNTED) break;
    }
    if (first == NULL || first[0] == '\0') return;
    weir__text_append(text, size, "; the pending work was \"%s\"", first);
    if (count > 1)
        weir__text_append(text, size, " and %s%" PRIu64 " more", count > MOST_COUNTED ? "at least " : "", count - 1);
}

static const char *advice_locked(weir__timeline_t *timeline) {
    if (weir__is_imported(timeline->stream)) return "have its owner mend the stream, then call weir_stream_recover";
    if (!timeline->stream->held) return "call weir_device_recover";
    return timeline->waited_for_old_fault ? "call weir_stream_recover with WEIR_RECOVER_EVENTS"
                                          : "call weir_stream_recover";
}

WEIR__OUTLINED weir_status_t weir__timeline_report(weir__timeline_t *timeline) {
    if (!weir__has_failed(timeline)) return weir__device_report(timeline->stream->device);
    weir__saved_error_t fault = weir__timeline_fault(timeline);
    weir_status_t status = weir__error_restore(&fault);
    weir__error()->source = timeline;
    if (atomic_load(&timeline->retired)) {
        weir__error_append("; that work was dropped, submit it again");
        return status;
    }
    weir__timeline_lock(timeline);
    name_pending_work_locked(timeline, weir__error()->text, sizeof weir__error()->text);
    weir__device_advise(timeline->stream->device, advice_locked(timeline));
    weir__timeline_unlock(timeline);
    return status;
}

weir_status_t weir__outcome_report(weir__sync_point_t point) {
    weir_status_t outcome = weir__outcome(point);
    return weir__is_fault(outcome) ? weir__timeline_report(point.timeline) : outcome;
}

static void announce(weir__timeline_t *timeline, bool logs, weir_log_level_t level) {
    weir__saved_error_t fault = weir__timeline_fault(timeline);
    WEIR__EMIT(timeline->driver, WEIR__TRACE_FAULTED, fault.status, .stream = timeline->stream, .name = fault.text);
    if (!logs) return;
    char text[WEIR__MESSAGE_SIZE] = "";
    weir__timeline_lock(timeline);
    weir__text_append(text, sizeof text, "device %d, stream \"%s\": %s", timeline->stream->device->index,
                      timeline->stream->name, fault.text);
    name_pending_work_locked(timeline, text, sizeof text);
    weir__timeline_unlock(timeline);
    weir__log(&timeline->driver->log, level, "%s", text);
}

void weir__timeline_announce(weir__timeline_t *timeline, bool own) {
    announce(timeline, own, weir__level_of(atomic_load(&timeline->native.health)));
}

/* ---- Errors that are given once ---- */

static void keep_first(weir__saved_error_t **place, const weir__saved_error_t *error) {
    if (*place == NULL && (*place = malloc(sizeof *error)) != NULL) **place = *error;
}

static weir_status_t take(weir__saved_error_t **place) {
    if (*place == NULL) return WEIR_OK;
    weir_status_t status = weir__error_restore(*place);
    free(*place);
    *place = NULL;
    return status;
}

WEIR__COLD void weir__timeline_keep_warning(weir__timeline_t *timeline) {
    weir__saved_error_t warning = weir__error_save(WEIR_ERROR_BACKEND);
    (void)weir__annotate_stream(timeline->stream, warning.status);
    weir__log(&timeline->driver->log, WEIR_LOG_WARNING, "%s", weir__error()->text);
    weir__timeline_lock(timeline);
    if (timeline->stream->held) keep_first(&EDIT(timeline)->warning, &warning);
    weir__timeline_unlock(timeline);
}

weir_status_t weir__timeline_take_warning(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    weir_status_t status = take(&EDIT(timeline)->warning);
    weir__timeline_unlock(timeline);
    return status;
}

void weir__timeline_keep_error_locked(weir__timeline_t *timeline, const weir__saved_error_t *error) {
    if (atomic_load(&timeline->driver->phase) != WEIR__CLOSED) keep_first(&EDIT(timeline)->waiter_error, error);
}

weir_status_t weir__timeline_take_error_locked(weir__timeline_t *timeline) {
    return take(&EDIT(timeline)->waiter_error);
}

/* ---- Propagation ---- */

/* One fault's way through the streams, under the driver's lock for that. */
typedef struct {
    weir__driver_t *driver;
    weir__heap_t waits;       /* whose sources have failed */
    weir__timeline_t *failed; /* retained, and yet to be announced */
    bool retires;             /* its source, at this very moment */
} propagation_t;

static propagation_t begin(weir__driver_t *driver) {
    weir__propagation_begin(driver);
    weir__lock(&driver->faults);
    return (propagation_t){.driver = driver};
}

static bool set_error_locked(weir__timeline_t *timeline, const weir__saved_error_t *fault, bool own) {
    if (weir__has_failed(timeline) || atomic_load(&timeline->retired)) return false;
    weir__timeline_assume_work_locked(timeline);
    EDIT(timeline)->vendor_code = fault->vendor_code;
    EDIT(timeline)->cause = strdup(fault->text);
    EDIT(timeline)->lost = own;
    atomic_store(&EDIT(timeline)->native.health, fault->status);
    atomic_store(&EDIT(timeline)->failed_from, timeline->submitted + 1);
    (void)weir__timeline_interrupt_locked(timeline, NULL);
    return true;
}

static void fail_from_locked(weir__timeline_t *timeline, uint64_t value, propagation_t *propagation) {
    value = weir__max(value, atomic_load(&timeline->completed) + 1);
    if (!weir__has_failed(timeline) || value >= atomic_load(&timeline->failed_from)) return;
    if (value <= timeline->last_work) EDIT(timeline)->lost = true;
    atomic_store(&EDIT(timeline)->failed_from, value);
    weir__timeline_start_dropping_locked(timeline);
    (void)weir__timeline_interrupt_locked(timeline, NULL);

    weir__heap_t *dependents = &EDIT(timeline)->timepoints[WEIR__ON_FAILURE];
    weir__heap_t all = {0};
    weir__heap_move(dependents, &all, UINT64_MAX);
    weir__heap_move(&all, dependents, value);
    weir__heap_move(&all, &propagation->waits, UINT64_MAX);
}

WEIR__COLD static void pass_on(const weir__operation_t *wait, propagation_t *propagation) {
    weir__timeline_t *source = wait->source.timeline;
    char name[WEIR__NAME_SIZE];
    weir__stream_name(source->stream, name);
    weir__saved_error_t cause = weir__timeline_fault(source);
    weir__saved_error_t fault = {
        .status = cause.status == WEIR_ERROR_ABORTED ? WEIR_ERROR_ABORTED : WEIR_ERROR_STREAM_FAULT,
        .vendor_code = cause.vendor_code,
    };
    weir__text_append(fault.text, sizeof fault.text, "it waited for stream \"%s\" of device %d, which failed: %s", name,
                      source->stream->device->index, cause.text);
    weir__timeline_lock(wait->timeline);
    if (set_error_locked(wait->timeline, &fault, true)) {
        EDIT(wait->timeline)->waited_for_old_fault = atomic_load(&source->retired) && !propagation->retires;
        EDIT(wait->timeline)->next_failed = propagation->failed;
        propagation->failed = weir__timeline_retain(wait->timeline);
    }
    fail_from_locked(wait->timeline, wait->value, propagation);
    weir__timeline_unlock(wait->timeline);
}

WEIR__COLD static void end(propagation_t *propagation) {
    for (weir__heap_node_t *node; (node = propagation->waits.first) != NULL;) {
        weir__heap_remove(&propagation->waits, node);
        pass_on((weir__operation_t *)node, propagation);
    }
    weir__unlock(&propagation->driver->faults);
    for (weir__timeline_t *timeline = propagation->failed, *next; timeline != NULL; timeline = next) {
        next = timeline->next_failed;
        announce(timeline, true, WEIR_LOG_INFO); /* the fault that it waited for has had its warning */
        weir__timeline_release(timeline);
    }
    weir__propagation_end(propagation->driver);
}

bool weir__timeline_set_error(weir__timeline_t *timeline, const weir__saved_error_t *fault, bool own, bool drivers) {
    weir__timeline_lock(timeline);
    bool is_first = set_error_locked(timeline, fault, own);
    if (is_first) EDIT(timeline)->unplaced = drivers;
    bool matters = is_first && (own || timeline->made);
    weir__timeline_unlock(timeline);
    return matters;
}

static void fail_from(weir__timeline_t *timeline, uint64_t value) {
    propagation_t propagation = begin(timeline->driver);
    weir__timeline_lock(timeline);
    fail_from_locked(timeline, value, &propagation);
    weir__timeline_unlock(timeline);
    end(&propagation);
}

void weir__timeline_fail_pending(weir__timeline_t *timeline) {
    fail_from(timeline, atomic_load(&timeline->executed) + 1);
}

static void fail_at(weir__sync_point_t point, const weir__saved_error_t *fault, bool unless_reachable) {
    weir__timeline_t *timeline = point.timeline;
    weir__propagation_begin(timeline->driver);
    weir__timeline_lock(timeline);
    bool fails = !unless_reachable || !weir__timeline_is_reachable_locked(timeline);
    bool is_first = fails && set_error_locked(timeline, fault, true);
    weir__timeline_unlock(timeline);
    if (is_first) weir__timeline_announce(timeline, true);
    if (fails) fail_from(timeline, point.value);
    weir__propagation_end(timeline->driver);
}

WEIR__COLD void weir__timeline_fail_at(weir__timeline_t *timeline, const weir__saved_error_t *fault, uint64_t value) {
    fail_at((weir__sync_point_t){timeline, value, NULL}, fault, false);
}

/* Another import may have resumed the timeline since the caller looked. */
WEIR__COLD void weir__timeline_give_up(weir__sync_point_t point) {
    fail_at(point, &import_unseen, true);
}

void weir__wait_depend(weir__operation_t *wait, weir__sync_point_t source) {
    wait->kind = WEIR__WAIT;
    wait->source = source;
    wait->dependency.node.place = NULL;
    if (weir__timeline_retain(source.timeline) == wait->timeline) return;
    weir__timeline_lock(source.timeline);
    weir_status_t outcome = weir__outcome(source);
    if (outcome == WEIR_NOT_READY) {
        wait->event = weir__native_event_retain(source.marker->event);
        weir__timepoint_add_locked(&wait->dependency, source, WEIR__ON_FAILURE, NULL);
    }
    weir__timeline_unlock(source.timeline);
    if (!weir__is_fault(outcome)) return;
    propagation_t propagation = begin(wait->timeline->driver);
    pass_on(wait, &propagation);
    end(&propagation);
}

WEIR__COLD void weir__wait_cancel(weir__operation_t *wait) {
    weir__lock(&wait->timeline->driver->faults); /* a propagation may have it in hand */
    weir__timeline_lock(wait->source.timeline);
    weir__timepoint_cancel_locked(&wait->dependency, wait->source.timeline);
    weir__timeline_unlock(wait->source.timeline);
    weir__unlock(&wait->timeline->driver->faults);
}

/* ---- Retirement ---- */

static void settle_locked(struct weir__timeline *timeline, propagation_t *propagation) {
    if (weir__is_imported(timeline->stream) && atomic_load(&timeline->executed) < timeline->submitted)
        (void)set_error_locked(timeline, &import_unseen, false); /* its owner's work may still run */
    fail_from_locked(timeline, 0, propagation);
    if (!weir__has_failed(timeline))
        weir__timeline_learn_locked(timeline, timeline->submitted, WEIR__EXECUTED | WEIR__CONFIRMED);
    weir__accesses_complete_locked(timeline, UINT64_MAX);
    weir__list_init(&timeline->markers);
    weir__list_init(&timeline->waits);
    timeline->external = false;
    timeline->stream->work_completed = timeline->stream->work_submitted;
    atomic_store(&timeline->retired, true);
    weir__capture_learn_locked(timeline, 0, timeline->chances);
    (void)weir__timeline_interrupt_locked(timeline, NULL);
}

static void install_locked(weir__timeline_t *successor, weir__timeline_t *timeline, bool keep_loss) {
    weir__stream_t *stream = timeline->stream;
    if (keep_loss && timeline->lost) {
        weir__saved_error_t fault = weir__timeline_fault(timeline);
        (void)set_error_locked(successor, &fault, true);
        EDIT(successor)->reported = timeline->reported;
    }
    if (!weir__is_imported(stream)) stream->generation++;
    weir__history_settle_locked(timeline);
    stream->timeline = successor;
    atomic_store_explicit(&stream->marker_wanted, false, memory_order_relaxed);
    weir__timeline_release(timeline);
}

void weir__timeline_retire(weir__timeline_t *timeline, weir__timeline_t *successor, bool keep_loss) {
    weir__error_t error = *weir__error();
    propagation_t propagation = begin(timeline->driver);
    propagation.retires = true;
    weir__timeline_lock(timeline);
    settle_locked(EDIT(timeline), &propagation);
    EDIT(timeline)->dropping = true;
    if (successor != NULL) install_locked(successor, timeline, keep_loss);
    weir__timeline_unlock(timeline);
    end(&propagation);

    weir__timeline_lock(timeline);
    while (!weir__list_is_empty(&timeline->operations)) {
        weir__operation_t *operation = OPERATION_AT(timeline->operations.next);
        weir__list_remove(&operation->order);
        (void)weir__operation_drop_locked(operation);
        if (operation->kind == WEIR__MARKER) atomic_store(&operation->event->spent, true);
        if (operation->kind == WEIR__WAIT) {
            weir__timeline_unlock(timeline);
            weir__wait_cancel(operation);
            weir__timeline_lock(timeline);
        }
        weir__operation_recycle_locked(operation);
    }
    EDIT(timeline)->dropping = false;
    weir__broadcast(&timeline->stream->lock);
    weir__timeline_unlock(timeline);
    *weir__error() = error;
}
