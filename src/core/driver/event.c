#include "core/driver/event.h"

#include "core/driver/offload.h"

#include <inttypes.h>
#include <stdlib.h>

static void make_ready(weir__native_event_t *event) {
    event->next = event->home->ready[event->timing];
    event->home->ready[event->timing] = event;
}

weir__native_event_t *weir__native_event_take_locked(weir__event_cache_t *cache, bool timing) {
    if (cache->ready[timing] == NULL && atomic_load(&cache->returned) != NULL) {
        for (weir__native_event_t *event = atomic_exchange(&cache->returned, NULL), *next; event != NULL;
             event = next) {
            next = event->next;
            make_ready(event);
        }
    }
    weir__native_event_t *event = cache->ready[timing];
    if (event == NULL) return NULL;
    cache->ready[timing] = event->next;
    atomic_store_explicit(&event->references, 1, memory_order_relaxed);
    return event;
}

void weir__native_event_hide(weir__native_event_t *event) {
    event->hidden = true;
    atomic_fetch_add(&event->home->device->hidden_events[event->timing], 1);
}

static void unhide(weir__native_event_t *event) {
    if (event->hidden) atomic_fetch_sub(&event->home->device->hidden_events[event->timing], 1);
    event->hidden = false;
}

void weir__native_event_release(weir__native_event_t *event) {
    if (event == NULL || atomic_fetch_sub(&event->references, 1) != 1) return;
    unhide(event);
    event->next = atomic_load(&event->home->returned);
    while (!atomic_compare_exchange_weak(&event->home->returned, &event->next, event)) {
    }
}

/* New references come through the marker, under this lock, so a last one stays the last. */
void weir__native_event_release_locked(weir__native_event_t *event) {
    if (atomic_load(&event->references) > 1) {
        weir__native_event_release(event);
    } else {
        unhide(event);
        make_ready(event);
    }
}

WEIR__OUTLINED weir_status_t weir__native_event_destroy(weir__native_event_t *event) {
    weir_status_t status = weir__driver_release(event->home->device, WEIR__EVENT_OBJECT, event->handle);
    if (status == WEIR_OK) {
        atomic_fetch_sub(&event->home->device->native_events, 1);
        free(event);
    } else {
        atomic_store(&event->spent, true);
        weir__native_event_release(event);
    }
    return status;
}

WEIR__OUTLINED static weir_status_t create(weir__device_t *device, bool timing, weir__native_event_t **out) {
    weir__native_event_t *event = calloc(1, sizeof *event);
    if (event == NULL) return WEIR__NO_MEMORY("an event");
    uint64_t limit = device->description.max_events;
    weir_status_t status = atomic_fetch_add(&device->native_events, 1) < limit
                               ? WEIR__CALL(device, NULL, event_create, timing ? WEIR_EVENT_TIMING : 0, &event->handle)
                               : WEIR__FAIL(WEIR_ERROR_EXHAUSTED, "the limit is %" PRIu64 " native events", limit);
    if (status != WEIR_OK) {
        atomic_fetch_sub(&device->native_events, 1);
        free(event);
        return status;
    }
    event->timing = timing;
    atomic_init(&event->references, 1);
    *out = event;
    return WEIR_OK;
}

weir_status_t weir__native_event_record(weir__event_cache_t *cache, const weir__native_stream_t *stream, bool timing,
                                        weir__native_event_t **event, bool *out_at_limit) {
    weir__native_event_t *found = *event;
    if (found == NULL || found->timing != timing || atomic_load(&found->spent)) {
        *event = NULL;
        weir_status_t status = found != NULL ? weir__native_event_destroy(found) : WEIR_OK;
        if (status == WEIR_OK) status = create(cache->device, timing, event);
        *out_at_limit = status == WEIR_ERROR_EXHAUSTED;
        if (status != WEIR_OK) return status;
    }
    (*event)->home = cache;
    weir_status_t status = WEIR__CALL_QUEUED(cache->device, stream, event_record, &stream->backend, (*event)->handle);
    bool spent = status != WEIR_OK || weir__has_quirk(cache->device, WEIR_BACKEND_QUIRK_EVENTS_SINGLE_USE);
    atomic_store_explicit(&(*event)->spent, spent, memory_order_relaxed);
    return status;
}

weir_status_t weir__native_event_export(const weir__native_event_t *event, weir__driver_t *driver, void **out) {
    if (!weir__rundown_enter(&driver->calls)) return weir__fail_closed();
    *out = driver->backend.event_native(driver->self, event->handle);
    return weir__driver_leave(driver, WEIR_OK);
}
