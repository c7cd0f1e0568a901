#include "core/wait/poll.h"

#include "base/thread.h"

enum { DEEPEST_SOURCE = 16 }; /* of a fault, that is looked for by recursion */

/* ---- Driver calls ---- */

/* About a capture, or else about progress. */
typedef struct {
    weir__timeline_t *timeline;
    weir__native_event_t *event; /* or NULL, for the stream */
    weir__asking_t how;
    bool about_capture;
    uint64_t capture;
    bool ended;
} question_t;

static weir_status_t put(void *arg) {
    question_t *question = arg;
    weir__timeline_t *timeline = question->timeline;
    if (question->about_capture)
        return weir__driver_capture_of(timeline->stream->device, &timeline->native, &question->capture);
    return weir__driver_ask(timeline->stream->device, &timeline->native,
                            question->event != NULL ? &question->event->handle : NULL, question->how, &question->ended);
}

static bool harms_captures(const question_t *question) {
    return !question->about_capture && question->event == NULL &&
           question->timeline->stream->device->traits.queries_harm_captures;
}

static void let_go(void *arg, bool late) {
    (void)late;
    const question_t *question = arg;
    weir__stream_t *stream = question->timeline->stream;
    weir__native_event_release(question->event);
    weir__stream_lock(stream);
    if (harms_captures(question)) weir__capture_let_in_locked(question->timeline);
    weir__timeline_leave_locked(question->timeline, false);
    weir__stream_unlock(stream);
}

/* A worker may outlast the caller, so it is a user of the timeline in its own right. */
WEIR__OUTLINED static weir_status_t offload(question_t *question) {
    static const weir__offload_t how = {WEIR__QUICK_CALLS, sizeof *question, put, let_go};
    (void)weir__native_event_retain(question->event);
    weir__timeline_lock(question->timeline);
    weir__timeline_enter_locked(question->timeline, false);
    if (harms_captures(question)) weir__capture_hold_off_locked(question->timeline);
    weir__timeline_unlock(question->timeline);
    return weir__offload(question->timeline->stream->device, &how, question, 0, NULL);
}

/* The caller is a user of the timeline. TIMEOUT if the driver holds the question up. */
static weir_status_t ask(question_t *question) {
    return weir__offloads_all(question->timeline->stream->device) ? offload(question) : put(question);
}

/* ---- Captures ---- */

weir_status_t weir__capture_ask_locked(weir__timeline_t *timeline, unsigned own_submitters, uint64_t *out) {
    *out = 0;
    if (!weir__may_be_capturing_locked(timeline) || !weir__timeline_is_reachable_locked(timeline)) return WEIR_OK;
    uint64_t chances = timeline->chances;
    bool all_over = timeline->submitters == own_submitters;
    weir__timeline_enter_locked(timeline, false);
    weir__timeline_unlock(timeline);
    question_t question = {timeline, .about_capture = true};
    weir_status_t status = ask(&question);
    *out = question.capture;
    weir__timeline_lock(timeline);
    /* A "no" may be older than a capture that has begun meanwhile. */
    if (status == WEIR_OK && (*out != 0 || timeline->chances == chances))
        weir__capture_learn_locked(timeline, *out, all_over ? chances : 0);
    weir__timeline_leave_locked(timeline, false);
    return status;
}

weir_status_t weir__capture_of(weir__stream_t *stream, uint64_t *out) {
    *out = 0;
    if (!weir__has_captures(stream->device->driver)) return WEIR_OK;
    weir__stream_lock(stream);
    *out = stream->timeline->capture;
    weir_status_t status =
        weir__thread()->callback_depth == 0 ? weir__capture_ask_locked(stream->timeline, 0, out) : WEIR_OK;
    if (status == WEIR_ERROR_TIMEOUT) *out = stream->timeline->capture;
    weir__stream_unlock(stream);
    return status == WEIR_ERROR_TIMEOUT ? WEIR_OK : status;
}

weir_status_t weir__refuse_for_capture(const char *reason) {
    return WEIR__FAIL(WEIR_ERROR_CAPTURING, "the stream is capturing a graph, and %s; do this outside the capture",
                      reason);
}

weir_status_t weir__check_not_capturing(weir__stream_t *stream, const char *reason) {
    uint64_t capture = 0;
    weir_status_t status = weir__capture_of(stream, &capture);
    return status == WEIR_OK && capture != 0 ? weir__refuse_for_capture(reason) : status;
}

/* ---- Progress ---- */

/* The caller is a user of the timeline. `*covers` gets the value that a yes proves executed. */
static weir_status_t call_driver_locked(weir__timeline_t *timeline, const weir__operation_t *marker, weir__asking_t how,
                                        uint64_t *covers) {
    if (marker != NULL ? timeline->closed : !weir__timeline_is_reachable_locked(timeline)) return WEIR_NOT_READY;
    *covers = marker != NULL ? marker->value : timeline->reserved != 0 ? timeline->reserved - 1 : timeline->submitted;
    if (marker == NULL && weir__needs_flush_locked(timeline)) {
        weir_status_t status = weir__flush_request_locked(timeline);
        *covers = weir__min(*covers, timeline->flushed);
        /* A synchronize would prove nothing new, again and again. A query may still find a fault. */
        if (status != WEIR_OK || (how != WEIR__BY_QUERY && *covers <= timeline->stopped))
            return status != WEIR_OK ? status : WEIR_NOT_READY;
    }
    weir__native_event_t *event = marker != NULL ? weir__native_event_retain(marker->event) : NULL;
    weir__timeline_unlock(timeline);

    bool quiescing = how == WEIR__BY_QUIESCE;
    question_t question = {timeline, event, .how = how};
    weir_status_t status = ask(&question);
    bool ended = question.ended;
    if (status == WEIR_OK && !quiescing && weir__error()->vendor_code != 0) weir__timeline_keep_warning(timeline);
    weir__native_event_release(event);

    weir__timeline_lock(timeline);
    /* A whole capture may have come and gone around a waiter's record, between its two questions. */
    if (status == WEIR_ERROR_CAPTURING && marker != NULL && weir__timeline_void_marker_locked(timeline, *covers))
        return WEIR_NOT_READY;
    /* A host function that has not run, though the device has passed it, is the one trace of a stranger's abort. */
    if (status == WEIR_OK && !quiescing && weir__timeline_has_pending_call_locked(timeline, *covers))
        status = WEIR__FAIL(WEIR_ERROR_ABORTED, "the driver dropped the stream's work: something else has aborted it");
    unsigned facts = status != WEIR_OK || quiescing ? 0
                     : event != NULL                ? WEIR__EXECUTED
                                                    : WEIR__EXECUTED | WEIR__CONFIRMED;
    /* An event does not show that its stream can be destroyed, but an imported stream never is. */
    if (ended && (event == NULL || weir__is_imported(timeline->stream))) facts |= WEIR__STOPPED;
    weir__timeline_learn_locked(timeline, *covers, weir__is_fault(status) && !ended ? WEIR__NEEDS_QUIESCE : facts);
    return status == WEIR_ERROR_TIMEOUT && how == WEIR__BY_QUERY ? WEIR_NOT_READY : status;
}

/* The same, but a stream that is capturing is NOT_READY. */
static weir_status_t ask_locked(weir__timeline_t *timeline, const weir__operation_t *marker, weir__asking_t how,
                                uint64_t *covers) {
    if (marker != NULL || !weir__has_captures(timeline->driver))
        return call_driver_locked(timeline, marker, how, covers);
    if (weir__capture_is_beginning_locked(timeline)) return WEIR_NOT_READY;
    bool holds_off = how == WEIR__BY_QUERY && timeline->stream->device->traits.queries_harm_captures;
    uint64_t capture = 0;
    if (holds_off) weir__capture_hold_off_locked(timeline);
    weir_status_t status = weir__capture_ask_locked(timeline, 0, &capture);
    if (status == WEIR_OK && capture == 0) status = call_driver_locked(timeline, NULL, how, covers);
    if (holds_off) weir__capture_let_in_locked(timeline);
    bool held_up = status == WEIR_ERROR_TIMEOUT && how == WEIR__BY_QUERY;
    return capture != 0 || held_up || status == WEIR_ERROR_CAPTURING ? WEIR_NOT_READY : status;
}

bool weir__bystander_enter(weir__timeline_t *timeline) {
    if (!timeline->stream->device->traits.queries_harm_captures) return true;
    weir__timeline_lock(timeline);
    bool safe = !timeline->external && timeline->submitters == 0;
    if (safe) weir__capture_hold_off_locked(timeline);
    weir__timeline_unlock(timeline);
    return safe;
}

void weir__bystander_leave(weir__timeline_t *timeline) {
    if (!timeline->stream->device->traits.queries_harm_captures) return;
    weir__timeline_lock(timeline);
    weir__capture_let_in_locked(timeline);
    weir__timeline_unlock(timeline);
}

/* NOLINTBEGIN(misc-no-recursion): a fault asks its source first, to a depth of DEEPEST_SOURCE */

/* It stays a user until a fault is reported, or a recovery could take the stream for one that ended well. */
weir_status_t weir__ask_locked(weir__timeline_t *timeline, const weir__operation_t *marker, weir__asking_t how) {
    uint64_t covers = 0;
    weir__timeline_enter_locked(timeline, false);
    weir_status_t status = ask_locked(timeline, marker, how, &covers);
    if (weir__is_fault(status) && how != WEIR__BY_QUIESCE) {
        weir__timeline_unlock(timeline);
        weir__report_fault(timeline, status, marker != NULL ? covers - 1 : covers);
        weir__timeline_lock(timeline);
    }
    weir__timeline_leave_locked(timeline, false);
    return status;
}

static bool has_query(weir__timeline_t *timeline, bool of_marker) {
    return of_marker ? timeline->driver->backend.event_query != NULL : timeline->driver->backend.stream_query != NULL;
}

static weir_status_t query_locked(weir__timeline_t *timeline, const weir__operation_t *marker, weir__lag_t *lag) {
    bool possible = has_query(timeline, marker != NULL);
    weir_status_t status = possible ? weir__ask_locked(timeline, marker, WEIR__BY_QUERY) : WEIR_ERROR_UNSUPPORTED;
    if (status != WEIR_ERROR_UNSUPPORTED) return status;
    *lag = possible ? WEIR__UNCONFIRMED : WEIR__NO_QUERY;
    return WEIR_NOT_READY;
}

static weir_status_t unless_fault(weir_status_t status) {
    return weir__is_error(status) && !weir__is_fault(status) ? status : WEIR_OK;
}

/* Asks about the sync point's own timeline. `*out_source`, retained, is what holds it back, if anything does. */
static weir_status_t poll_one(weir__sync_point_t point, bool deep, weir__lag_t *lag, weir__sync_point_t *out_source) {
    weir__timeline_t *timeline = point.timeline;
    weir_status_t status = WEIR_OK;
    bool orphaned = false;
    weir__timeline_lock(timeline);
    weir__timeline_advance_locked(timeline);
    /* Doubling strides pass n finished markers in log n queries. */
    for (size_t stride = 1; status == WEIR_OK && !timeline->closed; stride *= 2) {
        if (weir__outcome(point) != WEIR_NOT_READY || atomic_load(&timeline->executed) >= point.value) break;
        const weir__operation_t *marker = point.marker != NULL && point.marker->capture == 0 ? point.marker : NULL;
        if (marker == NULL && point.value <= timeline->last_marker)
            marker = weir__timeline_marker_locked(timeline, stride, point.value);
        bool possible = marker != NULL || weir__timeline_is_reachable_locked(timeline);
        orphaned = !possible && weir__is_imported(timeline->stream) && timeline->reserved + timeline->submitters == 0;
        if (possible) status = query_locked(timeline, marker, lag);
        if (marker == NULL) break;
    }
    const weir__operation_t *wait = weir__timeline_first_wait_locked(timeline);
    uint64_t until = deep ? point.value : weir__min(point.value, atomic_load(&timeline->executed));
    bool held_back = wait != NULL && wait->value <= until && weir__outcome(point) == WEIR_NOT_READY;
    *out_source = held_back ? wait->source : (weir__sync_point_t){0};
    (void)weir__timeline_retain(out_source->timeline);
    weir__timeline_unlock(timeline);
    if (orphaned) weir__timeline_give_up(point);
    return unless_fault(status);
}

/* A sync point succeeds only if those that it waited for did, and may never be reached if they failed. */
WEIR__HOT weir_status_t weir__poll_driver(weir__sync_point_t point, bool deep, weir__lag_t *out_lag) {
    weir__sync_point_t first_few[8];
    weir__sync_point_t *sources = first_few; /* each holds back the one before it */
    size_t count = 0;
    size_t capacity = sizeof first_few / sizeof *first_few;
    weir__lag_t lags[2] = {WEIR__CURRENT, WEIR__CURRENT};
    weir_status_t status = WEIR_OK;
    for (weir__sync_point_t source; status == WEIR_OK;) {
        weir__sync_point_t next = count > 0 ? sources[count - 1] : point;
        status = poll_one(next, deep, &lags[count > 0], &source);
        if (source.timeline != NULL && count == capacity) {
            void *grown = realloc(sources != first_few ? sources : NULL, (capacity *= 2) * sizeof *sources);
            if (grown != NULL) sources = sources != first_few ? grown : memcpy(grown, first_few, sizeof first_few);
            if (grown == NULL) status = WEIR__NO_MEMORY("a query");
        }
        if (source.timeline != NULL && status == WEIR_OK) {
            sources[count++] = source;
            continue;
        }
        weir__timeline_release(source.timeline);
        if (count == 0 || weir__outcome(next) == WEIR_NOT_READY) break;
        if (weir__outcome(next) != WEIR_OK) weir__propagation_pass(next.timeline->driver);
        weir__timeline_release(sources[--count].timeline);
    }
    while (count > 0) weir__timeline_release(sources[--count].timeline);
    if (sources != first_few) free(sources);
    *out_lag = lags[0] == WEIR__CURRENT && lags[1] != WEIR__CURRENT ? WEIR__NO_QUERY : lags[0];
    return status;
}

weir_status_t weir__poll_stop(weir__sync_point_t point, weir__lag_t *out_lag) {
    weir__timeline_t *timeline = point.timeline;
    const weir__operation_t *marker = NULL;
    weir_status_t status = WEIR_OK;
    *out_lag = WEIR__CURRENT;
    weir__timeline_lock(timeline);
    if (timeline->stopped < point.value && !timeline->needs_quiesce &&
        weir__find_stop_witness_locked(timeline, &marker))
        status = query_locked(timeline, marker, out_lag);
    if (timeline->needs_quiesce) *out_lag = WEIR__NO_QUERY;
    weir__timeline_unlock(timeline);
    return unless_fault(status);
}

/* ---- Faults ---- */

/* Whether the first pending marker, or else the stream, has succeeded. It blocks only for what is known to have ended:
 * markers up to `ended`, and a stream that a query says so of while nobody can add work. */
static bool has_succeeded(weir__timeline_t *timeline, bool of_marker, uint64_t ended) {
    bool can_query = has_query(timeline, of_marker);
    weir_status_t status = WEIR_ERROR_UNSUPPORTED;
    weir__timeline_lock(timeline);
    weir__timeline_enter_locked(timeline, false);
    for (weir__asking_t how = can_query ? WEIR__BY_QUERY : WEIR__BY_SYNCHRONIZE;
         status == WEIR_ERROR_UNSUPPORTED && how <= WEIR__BY_SYNCHRONIZE; how++) {
        weir__timeline_advance_locked(timeline);
        const weir__operation_t *marker = of_marker ? weir__timeline_marker_locked(timeline, 1, 0) : NULL;
        bool pending = of_marker ? marker != NULL && marker->value < atomic_load(&timeline->failed_from)
                                 : atomic_load(&timeline->executed) < timeline->last_work;
        bool prompt = can_query
                          ? how == WEIR__BY_QUERY || (!of_marker && !timeline->external && timeline->submitters == 0)
                          : marker != NULL && marker->value <= ended;
        status = pending && prompt ? ask_locked(timeline, marker, how, &(uint64_t){0}) : WEIR_NOT_READY;
    }
    weir__timeline_leave_locked(timeline, false);
    weir__timeline_unlock(timeline);
    return status == WEIR_OK;
}

void weir__check_drained(weir__timeline_t *timeline) {
    if (!weir__is_imported(timeline->stream)) (void)has_succeeded(timeline, false, 0);
}

static void fail(weir__timeline_t *timeline, const weir__saved_error_t *fault, bool own, uint64_t ended) {
    weir__propagation_begin(timeline->driver);
    bool is_news = weir__timeline_set_error(timeline, fault, own, true);
    weir__check_drained(timeline);
    /* Asked without its imported stream, an event may know nothing of the fault. */
    bool markers_can_tell = !weir__is_imported(timeline->stream) || fault->status != WEIR_ERROR_STREAM_FAULT;
    while (markers_can_tell && has_succeeded(timeline, true, ended)) {
    }
    weir__timeline_fail_pending(timeline);
    if (is_news) weir__timeline_announce(timeline, own);
    weir__propagation_end(timeline->driver);
}

/* Some drivers pass a fault along waits themselves. If its source is heard first, it stays one fault, with one cause.
 */
static void ask_source(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    weir__timeline_advance_locked(timeline);
    const weir__operation_t *wait = weir__timeline_first_wait_locked(timeline);
    bool asks = wait != NULL && !weir__has_failed(timeline) && weir__thread()->fault_depth < DEEPEST_SOURCE;
    weir__sync_point_t source = asks ? wait->source : (weir__sync_point_t){0};
    (void)weir__timeline_retain(source.timeline);
    weir__timeline_unlock(timeline);
    if (!asks) return;
    weir__thread()->fault_depth++;
    (void)weir__poll_driver(source, false, &(weir__lag_t){WEIR__CURRENT});
    weir__thread()->fault_depth--;
    if (weir__has_failed(source.timeline) && !weir__has_failed(timeline)) /* another thread is still passing it on */
        weir__propagation_await(timeline->driver, WEIR_FOREVER);
    weir__timeline_release(source.timeline);
}

WEIR__COLD void weir__report_fault(weir__timeline_t *timeline, weir_status_t status, uint64_t ended) {
    if (!weir__is_fault(status)) return;
    weir__saved_error_t fault = weir__error_save(status);
    if (status == WEIR_ERROR_STREAM_FAULT) ask_source(timeline);
    fail(timeline, &fault, !weir__is_device_wide(status), ended);
    (void)weir__error_restore(&fault);
}

/* NOLINTEND(misc-no-recursion) */

/* The driver may not be asked how far it had got, so all that is not known to be executed fails. */
static void fail_if_known(weir__stream_t *stream) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    if (!timeline->closed && weir__timepoint_first_locked(timeline, WEIR__ON_FAILURE) != 0) {
        weir__timeline_enter_locked(timeline, false);
        weir__stream_unlock(stream);
        weir__saved_error_t fault = weir__error_save(weir__driver_stream_fault(stream->device, &timeline->native));
        if (weir__is_fault(fault.status))
            weir__timeline_fail_at(timeline, &fault, atomic_load(&timeline->executed) + 1);
        weir__stream_lock(stream);
        weir__timeline_leave_locked(timeline, false);
    }
    weir__stream_unlock(stream);
}

/* A chain of waits may lead to any stream that has dependents. */
bool weir__check_ahead_of_call(weir__timeline_t *timeline, uint64_t value) {
    weir__device_t *own = timeline->stream->device;
    if (timeline->driver->backend.stream_fault == NULL) return true;
    if (weir__driver_stream_fault(own, &timeline->native) != WEIR_OK) return false;
    weir__timeline_lock(timeline);
    weir__timeline_advance_locked(timeline);
    const weir__operation_t *wait = weir__timeline_first_wait_locked(timeline);
    bool has_waited = wait != NULL && wait->value < value;
    weir__timeline_unlock(timeline);
    if (!has_waited) return true;
    WEIR__EACH_DEVICE (device, timeline->driver) {
        if (device != own && !weir__can(own, WEIR_CAP_CROSS_DEVICE_WAIT)) continue;
        WEIR__EACH_STREAM (stream, device) fail_if_known(stream);
    }
    weir__propagation_pass(timeline->driver);
    return true;
}

/* The copy's own stream need not hear from the driver that its other side has failed. */
static void fail_peer_copies(weir__device_t *failed, const weir__saved_error_t *cause) {
    weir__saved_error_t fault = {.status = WEIR_ERROR_STREAM_FAULT, .vendor_code = cause->vendor_code};
    weir__text_append(fault.text, sizeof fault.text, "device %d failed under a copy: %s", failed->index, cause->text);
    WEIR__EACH_DEVICE (device, failed->driver) {
        WEIR__EACH_STREAM (stream, device) {
            weir__timeline_t *timeline = weir__timeline_of(stream);
            weir__sync_point_t copy = {timeline, atomic_load(&timeline->last_peer_copy), NULL};
            if (copy.value != 0 && failed->index < 64 && (atomic_load(&timeline->peers) >> failed->index & 1) != 0) {
                if (weir__is_marked(copy)) (void)weir__poll_driver(copy, false, &(weir__lag_t){WEIR__CURRENT});
                if (weir__outcome(copy) == WEIR_NOT_READY) fail(timeline, &fault, true, 0);
            }
            weir__timeline_release(timeline);
        }
    }
}

/* A recovery clears the device's fault before it makes new timelines, so checking in this order spares those. */
void weir__report_device_fault(weir__device_t *device, const weir__saved_error_t *fault, bool imported_too,
                               const weir__native_stream_t *except) {
    WEIR__EACH_STREAM (stream, device) {
        if (weir__is_imported(stream) && !imported_too) continue;
        weir__timeline_t *timeline = weir__timeline_of(stream);
        if (atomic_load(&device->health) != WEIR_OK && &timeline->native != except) fail(timeline, fault, false, 0);
        weir__timeline_release(timeline);
    }
    if (weir__is_device_wide(fault->status)) fail_peer_copies(device, fault);
    weir__device_interrupt(device);
}
