#include "base/options.h"
#include "base/thread.h"
#include "core/stream/private.h"
#include "core/timeline/history.h"
#include "core/wait/wait.h"

weir__stream_t *weir__stream_add(weir__device_t *device, weir_stream_kind_t kind, weir_priority_t priority,
                                 const char *name) {
    weir__stream_t *stream = weir__alloc_lines(sizeof(stream_t));
    if ((stream != NULL ? weir__stream_init(stream, device, kind) : WEIR__NO_MEMORY("a stream")) != WEIR_OK) {
        if (stream != NULL) weir__stream_deinit(stream);
        free(stream);
        return NULL;
    }
    OWN(stream)->settings = (weir__stream_settings_t){priority, weir__device_options(device), .leased = true};
    stream->held = true;
    weir__text_copy(stream->name, sizeof stream->name, name);
    weir__lock(&device->lock);
    if (device->streams->last != NULL) {
        atomic_store(&device->streams->last->next, stream);
    } else {
        device->first_stream = stream;
    }
    device->streams->last = stream;
    weir__unlock(&device->lock);
    return stream;
}

weir_status_t weir__streams_create(weir__device_t *device) {
    if ((device->streams = calloc(1, sizeof *device->streams)) == NULL) return WEIR__NO_MEMORY("the devices");
    for (int stage = 0; stage < WEIR__GRAPH_STAGES; stage++) weir__list_init(&device->streams->graphs[stage]);
    weir__device_set_options(device, device->driver->options);
    bool made = weir__stream_add(device, WEIR_STREAM_DEFAULT, WEIR_PRIORITY_NORMAL, "default") != NULL &&
                weir__stream_add(device, WEIR_STREAM_SECONDARY, WEIR_PRIORITY_NORMAL, "secondary") != NULL;
    return made ? WEIR_OK : WEIR_ERROR_OUT_OF_MEMORY;
}

void weir__streams_destroy(weir__device_t *device) {
    for (weir__stream_t *stream = device->first_stream, *next; stream != NULL; stream = next) {
        next = atomic_load(&stream->next);
        weir__stream_deinit(stream);
        free(stream);
    }
    for (weir_backend_options_t *set; device->streams != NULL && (set = device->streams->option_sets) != NULL;
         free(set))
        device->streams->option_sets = set->next;
    free(device->streams);
}

const weir__stream_settings_t *weir__stream_settings_locked(const weir__stream_t *stream) {
    return &OWN(stream)->settings;
}

void weir__stream_hold_locked(weir__stream_t *stream, const char *name, bool inherits) {
    stream->held = OWN(stream)->settings.leased = true;
    OWN(stream)->settings.holder = weir__thread_id();
    OWN(stream)->settings.inherited = inherits ? stream->generation + 1 : 0;
    if (name != NULL && strcmp(name, stream->name) != 0) weir__text_copy(stream->name, sizeof stream->name, name);
    if (stream->history != NULL && !inherits) weir__history_forget_locked(stream, weir__is_imported(stream));
    if (!weir__is_imported(stream)) return;
    stream->work_submitted = stream->work_completed = 0;
    OWN(stream)->watched = stream->device->traits.may_probe_unasked;
}

void weir__stream_end_lease(weir__stream_t *stream) {
    weir__stream_lock(stream);
    OWN(stream)->settings.leased = false;
    weir__stream_unlock(stream);
}

void weir__stream_disown_locked(weir__stream_t *stream) {
    stream->held = OWN(stream)->settings.leased = false;
    weir__timeline_disown_locked(stream->timeline);
}

void weir__stream_set_priority_locked(weir__stream_t *stream, weir_priority_t priority) {
    OWN(stream)->settings.priority = priority;
}

bool weir__stream_describe(weir__stream_t *stream, weir_stream_info_t *out) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    weir__timeline_advance_locked(timeline);
    *out = (weir_stream_info_t){
        .struct_size = sizeof *out,
        .stream = {atomic_load(&stream->handle)},
        .device = {stream->device->handle},
        .generation = stream->generation,
        .submitted = stream->work_submitted,
        .completed = stream->work_completed,
        .kind = stream->kind,
        .priority = OWN(stream)->settings.priority,
        .holder = stream->held ? OWN(stream)->settings.holder : 0,
        .flags = (stream->held ? WEIR_STREAM_FLAG_HELD : 0) |
                 (stream->device->traits.may_mark ? 0 : WEIR_STREAM_FLAG_UNMARKED) |
                 (OWN(stream)->watched ? WEIR_STREAM_FLAG_WATCHED : 0) |
                 (OWN(stream)->probing || weir__is_awaited_locked(timeline) ? WEIR_STREAM_FLAG_AWAITED : 0) |
                 (weir__waiter_outlasts_abort_locked(timeline) ? WEIR_STREAM_FLAG_STOPPING : 0),
    };
    weir__text_copy(out->name, sizeof out->name, stream->name);
    weir__timeline_describe_locked(timeline, out);
    bool lingers = weir__is_imported(stream)
                       ? (out->flags & (WEIR_STREAM_FLAG_AWAITED | WEIR_STREAM_FLAG_STOPPING)) != 0
                       : weir__has_native_locked(timeline);
    bool present = out->stream.id != 0 && (stream->held || lingers);
    weir__stream_unlock(stream);
    return present;
}

const weir_backend_options_t *weir__device_options(const weir__device_t *device) {
    return atomic_load(&device->streams->options);
}

void weir__device_set_options(weir__device_t *device, const weir_backend_options_t *options) {
    atomic_store(&device->streams->options, options);
}

weir_status_t weir__options_amend(weir__device_t *device, const char *text, const weir_backend_options_t **options) {
    weir_backend_options_t *amended = NULL;
    weir_status_t status = text != NULL ? weir__options_parse(text, *options, &amended) : WEIR_OK;
    if (amended == NULL) return status;
    weir__lock(&device->lock);
    weir_backend_options_t *known = device->streams->option_sets;
    while (known != NULL && !weir__options_equal(known, amended)) known = known->next;
    if (weir__options_equal(device->driver->options, amended)) known = device->driver->options;
    if (known == NULL) {
        amended->next = device->streams->option_sets;
        device->streams->option_sets = amended;
    }
    weir__unlock(&device->lock);
    *options = known != NULL ? known : amended;
    if (known != NULL) free(amended);
    return WEIR_OK;
}

void weir__hold_back_work(weir__device_t *device, weir__stream_t *stream, bool hold) {
    if (stream == NULL) {
        atomic_fetch_add(&device->streams->recoveries, hold ? 1 : -1);
        weir__device_interrupt(device);
        return;
    }
    weir__stream_lock(stream);
    OWN(stream)->recoveries += hold ? 1 : -1;
    weir__broadcast(&stream->lock);
    weir__stream_unlock(stream);
}

void weir__device_watch(weir__device_t *device) {
    atomic_store(&device->streams->watched, true);
}

void weir__device_refresh(weir__device_t *device, unsigned flags) {
    WEIR__EACH_STREAM (stream, device) {
        weir__timeline_t *timeline = weir__timeline_of(stream);
        weir__refresh(timeline, flags);
        weir__timeline_release(timeline);
    }
}

/* ---- Native streams ---- */

static void begin_making(weir__device_t *device, bool replacing) {
    struct weir__streams *streams = device->streams;
    weir__lock(&device->lock);
    if (replacing) streams->replacing++;
    while ((replacing ? streams->creating : streams->replacing) > 0) weir__condlock_wait(&device->lock, WEIR_FOREVER);
    if (!replacing) streams->creating++;
    weir__unlock(&device->lock);
}

static void end_making(weir__device_t *device, bool replacing) {
    weir__lock(&device->lock);
    --*(replacing ? &device->streams->replacing : &device->streams->creating);
    weir__broadcast(&device->lock);
    weir__unlock(&device->lock);
}

static weir_status_t make_native(weir__timeline_t *timeline, const weir__native_stream_t *reporter) {
    weir__timeline_lock(timeline);
    weir__stream_settings_t settings = OWN(timeline->stream)->settings;
    weir__timeline_unlock(timeline);
    weir_backend_stream_t native = {.struct_size = sizeof native};
    weir__device_t *device = timeline->stream->device;
    (void)weir__graphs_collect(device);
    weir_status_t status = weir__driver_create_stream(device, reporter, settings.priority, settings.options, &native);
    weir__graphs_blame(device, status);
    weir__timeline_lock(timeline);
    if (status == WEIR_OK) weir__timeline_attach_locked(timeline, &native);
    weir__timeline_unlock(timeline);
    return status;
}

static weir_status_t make_first_native(void *arg) {
    weir__timeline_t *timeline = *(weir__timeline_t **)arg;
    begin_making(timeline->stream->device, false);
    weir_status_t status = make_native(timeline, &timeline->native);
    end_making(timeline->stream->device, false);
    weir__report_fault(timeline, status, 0);
    return weir__is_fault(status) ? WEIR_OK : status;
}

static void end_first_native(void *arg, bool late) {
    (void)late;
    weir__timeline_t *timeline = *(weir__timeline_t **)arg;
    weir__stream_t *stream = timeline->stream;
    weir__stream_lock(stream);
    OWN(stream)->making = false;
    weir__timeline_leave_locked(timeline, true);
    weir__stream_unlock(stream);
}

WEIR__COLD weir_status_t weir__stream_make_native_locked(weir__stream_t *stream) {
    static const weir__offload_t how = {WEIR__STREAM_CALLS, sizeof(weir__timeline_t *), make_first_native,
                                        end_first_native};
    weir__device_t *device = stream->device;
    weir__timeline_t *timeline = stream->timeline;
    OWN(stream)->making = true;
    weir__timeline_enter_locked(timeline, true);
    weir__stream_unlock(stream);
    if (device->traits.stream_calls_block) weir__device_activate(device); /* which is slow, but waits for no work */
    weir_status_t status = weir__offload(
        device, &how, &timeline, device->traits.stream_calls_block ? weir__limit(device->driver) : WEIR_FOREVER, NULL);
    weir__stream_lock(stream);
    return status;
}

/* Destroying first makes this work at the driver's limit. If the driver then refuses, the successor goes without, and
 * its first work tries again. */
static weir_status_t remake_native(weir__timeline_t *timeline, weir__timeline_t *successor,
                                   const weir__replacement_t *how, bool *out_destroyed) {
    weir__stream_t *stream = timeline->stream;
    begin_making(stream->device, true);
    weir_status_t status = weir__has_native_locked(timeline)
                               ? WEIR__CALL(stream->device, NULL, stream_destroy, &timeline->native.backend)
                               : WEIR_OK;
    *out_destroyed = status == WEIR_OK;
    weir__stream_lock(stream);
    if (status == WEIR_OK && how->options != NULL) OWN(stream)->settings.options = how->options;
    bool needs_native = weir__has_native_locked(timeline) || (stream->kind == WEIR_STREAM_POOLED && stream->held);
    weir__stream_unlock(stream);
    if (status == WEIR_OK && successor != NULL && needs_native) status = make_native(successor, NULL);
    end_making(stream->device, true);
    return status;
}

/* The backend forgets what it knew of the import, and begins afresh if that is still held. */
static weir_status_t remake_import(weir__timeline_t *timeline, weir__timeline_t *successor, bool *out_closed) {
    const weir_backend_stream_t *old = &timeline->native.backend;
    weir__timeline_lock(timeline);
    bool goes_on = successor != NULL && timeline->stream->held;
    weir__timeline_unlock(timeline);
    weir_backend_stream_t fresh = weir__native_import(old->native, WEIR_BACKEND_STREAM_RECOVERED);
    weir_status_t status = weir__driver_exchange_import(
        timeline->stream->device, weir__has_native_locked(timeline) ? old : NULL, goes_on ? &fresh : NULL);
    if (status == WEIR_OK && goes_on) weir__timeline_attach_locked(successor, &fresh);
    *out_closed = status == WEIR_OK;
    return status;
}

weir_status_t weir__stream_replace(weir__timeline_t *timeline, const weir__replacement_t *how) {
    weir__stream_t *stream = timeline->stream;
    weir__timeline_t *successor = how->last ? NULL : weir__timeline_create(stream);
    weir_status_t status = how->last || successor != NULL ? WEIR_OK : WEIR_ERROR_OUT_OF_MEMORY;
    bool ended = status == WEIR_OK;
    if (ended)
        status = weir__is_imported(stream) ? remake_import(timeline, successor, &ended)
                                           : remake_native(timeline, successor, how, &ended);

    weir__stream_lock(stream);
    if (!ended) weir__timeline_set_closed_locked(timeline, false);
    bool keep_loss = how->keep_loss && stream->kind == WEIR_STREAM_POOLED &&
                     (OWN(stream)->settings.leased || (how->keep_unreported && !weir__is_reported_locked(timeline)));
    /* The stream's new work will not come after what the old work was still waiting for. */
    weir__timeline_advance_locked(timeline);
    const weir__operation_t *wait = ended ? weir__timeline_first_wait_locked(timeline) : NULL;
    weir__vector_clock_t *clock = wait != NULL ? weir__vector_clock_retain(wait->clock) : NULL;
    weir__stream_unlock(stream);
    if (clock != NULL) WEIR__EMIT(timeline->driver, WEIR__TRACE_WAITS_DROPPED, .stream = stream, .clock = clock);
    weir__vector_clock_release(clock);
    if (ended) weir__timeline_retire(timeline, successor, keep_loss);
    if (!ended) weir__timeline_release(successor);
    return status;
}

weir__native_event_t *weir__stream_take_event(weir__stream_t *stream, bool preferred_timing) {
    weir__stream_lock(stream);
    weir__native_event_t *event = weir__native_event_take_locked(&stream->events, preferred_timing);
    if (event == NULL) event = weir__native_event_take_locked(&stream->events, !preferred_timing);
    weir__stream_unlock(stream);
    return event;
}

weir_status_t weir__stream_destroy_events(weir__stream_t *stream) {
    weir_status_t status = WEIR_OK;
    for (weir__native_event_t *event; status == WEIR_OK && (event = weir__stream_take_event(stream, false)) != NULL;)
        status = weir__native_event_destroy(event);
    return status;
}
