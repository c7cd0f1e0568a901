/* Acquiring streams, and keeping the pool fit for that. */
#include <inttypes.h>

#include "base/interrupt.h"
#include "core/pool/private.h"
#include "core/stream/capture.h"
#include "core/stream/submit.h"

/* How long weir_pool_info waits, in all, for dropped work to stop. */
#define REPLACEMENT_PATIENCE WEIR_MS(20)

/* How many draining slots an acquire asks about while it could make another instead. */
enum { SLOTS_ASKED = 8 };

enum { STREAMS_NAMED = 12 };

/* Frees that name a released import go by its timeline. */
static bool is_unseen_import(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    bool unseen = weir__is_unseen_import_locked(timeline);
    weir__timeline_unlock(timeline);
    return unseen;
}

weir_status_t weir__pool_replace(weir__timeline_t *timeline, uint64_t deadline, bool unasked) {
    weir__device_t *device = timeline->stream->device;
    if (atomic_load(&device->health) != WEIR_OK || is_unseen_import(timeline)) return WEIR_NOT_READY;
    weir_status_t status = weir__timeline_drain(timeline, deadline);
    weir__replacement_t how = {deadline, .keep_loss = true, .keep_unreported = unasked, .only_if_free = true,
                               .options = weir__device_options(device)};
    return status == WEIR_OK ? weir__timeline_renew(timeline, &how) : status;
}

void weir__pool_replace_released(weir__stream_t *stream, uint64_t deadline) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    bool holds_memory = weir__timeline_last_locked(timeline) != NULL || atomic_load(&stream->pending_frees) > 0;
    bool due = !stream->held && weir__has_failed(timeline) && holds_memory;
    if (due && deadline != 0 && !weir__timeline_grant_time_locked(timeline)) deadline = 0;
    (void)weir__timeline_retain(timeline);
    weir__stream_unlock(stream);
    if (due) (void)weir__pool_replace(timeline, deadline, true);
    weir__timeline_release(timeline);
}

/* EXHAUSTED can also mean that there is no thread to ask the driver with, which no wait for a slot will mend. */
static bool was_refused(weir__stream_t *stream, weir_status_t status) {
    if (status != WEIR_ERROR_EXHAUSTED) return false;
    weir__stream_lock(stream);
    bool made = weir__has_native_locked(stream->timeline);
    weir__stream_unlock(stream);
    return !made;
}

static weir_status_t examine(weir__pool_slot_t *slot, bool thorough, uint64_t deadline) {
    weir__stream_t *stream = slot->stream;
    weir__sync_point_t end = weir__stream_end(stream, false);
    weir_status_t status = WEIR_OK;
    if (!weir__has_failed(end.timeline))
        status = weir__poll(end, WEIR__BYSTANDER | (thorough ? WEIR__THOROUGH : WEIR__CONFIRM));

    weir__stream_lock(stream);
    bool outdated = weir__stream_settings_locked(stream)->options != weir__device_options(stream->device);
    bool unfit = !stream->held && (weir__has_failed(end.timeline) || (status == WEIR_OK && outdated));
    if (unfit && deadline != 0 && !weir__timeline_grant_time_locked(end.timeline)) deadline = 0;
    weir__stream_unlock(stream);
    if (unfit) status = weir__pool_replace(end.timeline, deadline, false);
    weir__timeline_release(end.timeline);
    bool expected = !weir__is_error(status) || weir__is_fault(status) || status == WEIR_ERROR_TIMEOUT ||
                    was_refused(stream, status);
    return expected ? WEIR_OK : status;
}

/* Brings a draining slot up to date. Gives OK, or an error that says nothing about the slot. Lets go of the lock
 * meanwhile. */
static weir_status_t examine_locked(weir__pool_slot_t *slot, bool thorough, uint64_t deadline) {
    weir__stream_t *stream = slot->stream;
    if (slot->state != DRAINING) return WEIR_OK;
    weir__mutex_unlock(&stream->device->pool->lock);
    uint64_t capture = 0;
    weir__capture_discard_if_released(stream);
    weir_status_t status = weir__capture_of(stream, &capture);
    if (status == WEIR_OK && capture == 0) status = examine(slot, thorough, deadline);
    weir__mutex_lock(&stream->device->pool->lock);
    weir__pool_refile_locked(slot);
    return status;
}

/* These two stop once `enough`, which is optional in the first, has an entry. */
static weir_status_t examine_all_locked(struct weir__pool *pool, const weir__link_t *enough, uint64_t deadline) {
    weir_status_t status = WEIR_OK;
    for (weir__pool_slot_t *slot = pool->slots; slot != NULL && status == WEIR_OK; slot = slot->next) {
        if (enough != NULL && (pool->counts[DRAINING] == 0 || !weir__list_is_empty(enough))) break;
        if (enough == NULL) weir__pool_refile_locked(slot);
        status = examine_locked(slot, true, deadline);
    }
    return status;
}

/* The oldest go first, and then to the back if there are more. */
static weir_status_t examine_some_locked(struct weir__pool *pool, const weir__link_t *enough) {
    weir__pool_slot_t *slots[SLOTS_ASKED];
    size_t count = 0;
    WEIR__EACH_LINK (link, &pool->draining) {
        if (count == SLOTS_ASKED) break;
        slots[count++] = SLOT_AT(link);
    }
    for (size_t i = 0; i < count && pool->counts[DRAINING] > SLOTS_ASKED; i++) {
        weir__list_remove(&slots[i]->link);
        weir__list_append(&pool->draining, &slots[i]->link);
    }
    weir_status_t status = WEIR_OK;
    for (size_t i = 0; i < count && status == WEIR_OK && weir__list_is_empty(enough); i++)
        status = examine_locked(slots[i], false, 0);
    return status;
}

weir_status_t weir__pool_info(weir__device_t *device, weir_pool_info_t *out) {
    weir_status_t status = weir__driver_enter(device->driver);
    if (status != WEIR_OK) return status;
    weir__mutex_lock(&device->pool->lock);
    weir__pool_search_begin_locked(device->pool);
    status = examine_all_locked(device->pool, NULL, weir__deadline(REPLACEMENT_PATIENCE));
    *out = weir__pool_count_locked(device);
    weir__pool_search_end(device->pool);
    weir__mutex_unlock(&device->pool->lock);
    if (status == WEIR_OK && out->draining == 0) weir__host_sync_idle_slots(device);
    return weir__driver_leave(device->driver, status);
}

/* ---- Choosing. These need the lock, and let go of it meanwhile. ---- */

typedef struct {
    weir__device_t *device;
    const weir_acquire_options_t *options;
    uint64_t deadline;
    weir__pool_slot_t *slot;     /* the one that it has got */
    weir__saved_error_t refusal; /* why the driver gave no stream, unless its status is OK */
    uint64_t retrying_since;
} request_t;

static void set_priority(weir__stream_t *stream, weir_priority_t priority) {
    weir__stream_lock(stream);
    weir__stream_set_priority_locked(stream, priority);
    weir__stream_unlock(stream);
}

/* Gives a slot that was just taken a native stream of the right priority, or lets it go. A refusal is no error yet. */
static weir_status_t prepare(request_t *request, bool has_other_priority) {
    if (request->slot == NULL) return WEIR_OK;
    weir__stream_t *stream = request->slot->stream;
    weir__mutex_unlock(&request->device->pool->lock);
    weir__timeline_t *timeline = weir__timeline_of(stream);
    weir__replacement_t how = {.deadline = weir__min(request->deadline, weir__deadline(WEIR__STOP_TIME))};
    set_priority(stream, request->options->priority);
    weir_status_t status = has_other_priority ? weir__timeline_renew(timeline, &how) : weir__stream_make_native(stream);
    if (status != WEIR_OK && has_other_priority) set_priority(stream, !request->options->priority);
    weir__timeline_release(timeline);
    bool refused = was_refused(stream, status) || status == WEIR_ERROR_TIMEOUT;
    if (refused) request->refusal = weir__error_save(status);
    if (status != WEIR_OK) {
        weir__pool_release(request->slot);
        request->slot = NULL;
    }
    weir__mutex_lock(&request->device->pool->lock);
    return refused || status == WEIR_NOT_READY ? WEIR_OK : status;
}

static bool has_room(const weir__device_t *device) {
    return device->pool->size < device->driver->config.pool_streams || device->pool->counts[EMPTY] > 0;
}

static bool take_idle(request_t *request, weir_priority_t priority) {
    return (request->slot = weir__pool_take_idle_locked(request->device, priority, request->options->name)) != NULL;
}

/* One pass through the choices. */
static weir_status_t choose(request_t *request) {
    struct weir__pool *pool = request->device->pool;
    weir_priority_t priority = request->options->priority;
    weir_status_t status = WEIR_OK;
    request->refusal.status = WEIR_OK;
    for (int thorough = !has_room(request->device); thorough < 2; thorough++) {
        if (take_idle(request, priority)) return WEIR_OK;
        status = thorough ? examine_all_locked(pool, &pool->idle[priority], 0)
                          : examine_some_locked(pool, &pool->idle[priority]);
        if (status != WEIR_OK || take_idle(request, priority)) return status;
        if (request->refusal.status == WEIR_OK)
            status = weir__pool_take_empty_locked(request->device, request->options, &request->slot);
        if (status == WEIR_OK) status = prepare(request, false);
        if (status != WEIR_OK || request->slot != NULL) return status;
    }
    if (take_idle(request, !priority)) status = prepare(request, true);
    /* A release may have come while the lock was let go. */
    if (status != WEIR_OK || request->slot != NULL || take_idle(request, priority)) return status;
    if ((request->options->flags & WEIR_ACQUIRE_ALLOW_DRAINING) != 0)
        request->slot = weir__pool_take_draining_locked(request->device, request->options);
    return WEIR_OK;
}

static bool is_draining(weir__stream_t *stream) {
    weir__stream_lock(stream);
    bool draining = !stream->held && !weir__timeline_is_idle_locked(stream->timeline);
    weir__stream_unlock(stream);
    return draining;
}

static void name_streams(weir__device_t *device, bool held) {
    unsigned count = 0;
    WEIR__EACH_STREAM (stream, device) {
        weir_stream_info_t info;
        if (stream->kind != WEIR_STREAM_POOLED || !weir__stream_describe(stream, &info)) continue;
        if (!(held ? (info.flags & WEIR_STREAM_FLAG_HELD) != 0 : is_draining(stream)) || ++count > STREAMS_NAMED)
            continue;
        weir__error_append("%s\"%s\"", count > 1 ? ", " : held ? "; holders: " : "; draining: ", info.name);
        if (!held && info.work[0] != '\0') weir__error_append(" at \"%.32s\"", info.work);
    }
    if (count > STREAMS_NAMED) weir__error_append(" and %u more", count - STREAMS_NAMED);
}

static weir_status_t fail_exhausted(const request_t *request) {
    weir_pool_info_t info = weir__pool_count_locked(request->device);
    bool refused = request->refusal.status != WEIR_OK;
    weir__error_set(refused ? request->refusal.vendor_code : 0,
                    "streams are exhausted: %" PRIu32 " held and %" PRIu32 " draining, in a pool of %" PRIu32,
                    info.held, info.draining, info.capacity);
    name_streams(request->device, true);
    name_streams(request->device, false);
    if (refused) weir__error_append("; the driver refused another: %s", request->refusal.text);
    if (request->refusal.status == WEIR_ERROR_TIMEOUT) return WEIR_ERROR_EXHAUSTED; /* which has its own advice */
    if (info.draining > 0) weir__error_append("; drop hung work with weir_device_recover and WEIR_RECOVER_FORCE");
    if (info.held > 0 || info.draining == 0)
        weir__error_append("%srelease a stream", info.draining > 0 ? ", or " : "; ");
    if (!refused) weir__error_append(" or raise pool_streams");
    return WEIR_ERROR_EXHAUSTED;
}

static size_t subscribe_to_draining(struct weir__pool *pool, weir__sleeper_t *sleeper, weir__subscription_t *out) {
    size_t count = 0;
    WEIR__EACH_LINK (link, &pool->draining) {
        weir__sync_point_t point;
        bool stop = weir__timeline_next_stage(weir__timeline_of(SLOT_AT(link)->stream), &point);
        weir__subscribe(&out[count++], sleeper, point, stop ? WEIR__TO_STOP : WEIR__TO_WAIT);
    }
    return count;
}

/* Sleeps until a slot is released or has drained. Nothing tells when the driver has a stream again, or when another
 * thread is done with a slot that has drained, so for those it tries again after a while. */
static weir_status_t await_change(request_t *request) {
    struct weir__pool *pool = request->device->pool;
    weir__subscription_t *subscriptions = calloc(pool->counts[DRAINING] + 1, sizeof *subscriptions);
    if (subscriptions == NULL) return WEIR__NO_MEMORY("a wait");
    acquirer_t self;
    weir__sleeper_init(&self.sleeper, 1);
    size_t count = subscribe_to_draining(pool, &self.sleeper, subscriptions);
    self.retries =
        atomic_exchange(&self.sleeper.remaining, 1) != 1 || has_room(request->device) || pool->counts[IDLE] > 0;
    weir__list_append(&pool->acquirers, &self.link);
    weir__mutex_unlock(&pool->lock);

    uint64_t now = uv_hrtime();
    request->retrying_since = !self.retries ? 0 : request->retrying_since != 0 ? request->retrying_since : now;
    weir__sleep(&self.sleeper,
                weir__min(request->deadline,
                          self.retries ? now + weir__poll_interval(now - request->retrying_since) : WEIR_FOREVER));
    while (count > 0) {
        weir__unsubscribe(&subscriptions[--count]);
        weir__timeline_release(subscriptions[count].timeline);
    }
    free(subscriptions);
    if (weir__is_interrupted()) request->deadline = 0;
    weir__mutex_lock(&pool->lock);
    weir__list_remove(&self.link);
    weir_status_t status = weir__sleeper_report(&self.sleeper);
    return weir__is_fault(status) ? WEIR_OK : status;
}

static weir_status_t check_device(weir__device_t *device, bool has_waited) {
    weir_status_t status = weir__check_open(device->driver);
    return status == WEIR_OK ? weir__device_report(device) : has_waited ? weir__fail_closed() : status;
}

static weir_status_t await_slot(request_t *request) {
    weir_status_t status = WEIR_OK;
    for (bool has_waited = false; status == WEIR_OK; has_waited = true) {
        if ((status = check_device(request->device, has_waited)) == WEIR_OK) status = choose(request);
        if (status != WEIR_OK || request->slot != NULL || (status = check_device(request->device, true)) != WEIR_OK)
            break;
        status = weir__remaining(request->deadline) > 0 ? await_change(request) : fail_exhausted(request);
    }
    return status;
}

/* An idle slot needs neither the driver nor a wait. */
WEIR__OUTLINED static weir_status_t search(weir__device_t *device, const weir_acquire_options_t *options,
                                           uint64_t timeout, weir__pool_slot_t **out) {
    weir_status_t status = WEIR_OK;
    weir__mutex_lock(&device->pool->lock);
    *out = weir__pool_take_idle_locked(device, options->priority, options->name);
    if (*out == NULL && (status = weir__driver_enter(device->driver)) == WEIR_OK) {
        request_t request = {device, options, weir__deadline(timeout), .slot = NULL};
        weir__pool_search_begin_locked(device->pool);
        uint64_t outer = weir__timed_begin(request.deadline);
        status = weir__driver_leave(device->driver, await_slot(&request));
        weir__timed_end(outer);
        weir__pool_search_end(device->pool);
        *out = request.slot;
    }
    weir__mutex_unlock(&device->pool->lock);
    return status;
}

weir_status_t weir__pool_acquire(weir__device_t *device, const weir_acquire_options_t *options, uint64_t timeout,
                                 weir__pool_slot_t **out) {
    weir_status_t status = weir__check_outside_callback();
    if (status == WEIR_OK) status = check_device(device, false);
    if (status != WEIR_OK || (*out = weir__pool_take_cached(device, options)) != NULL) return status;
    return search(device, options, timeout, out);
}
