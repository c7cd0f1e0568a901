/* Native events, counted and reused. Those functions that call the driver need the backend kept open. */
#ifndef WEIR_CORE_DRIVER_EVENT_H
#define WEIR_CORE_DRIVER_EVENT_H

#include "core/driver/driver.h"

typedef struct weir__native_event weir__native_event_t;

/* Events at rest. Each stream has its own, under its lock, so that threads do not share one. */
typedef struct {
    weir__device_t *device;
    weir__native_event_t *ready[2];           /* by whether they keep time */
    _Atomic(weir__native_event_t *) returned; /* pushed without the lock, and taken whole with it */
} weir__event_cache_t;

struct weir__native_event {
    weir__native_event_t *next;
    weir__event_cache_t *home;
    _Atomic unsigned references; /* the last release acquires the others' use */
    _Atomic bool spent;          /* it must not be recorded again; ordered by `references` */
    _Atomic bool capture_ended;  /* the one that it was recorded in; releases nothing */
    bool timing;
    bool hidden; /* it counts in the device's hidden_events */
    void *handle;
    uint64_t kept_until; /* among a timeline's captured events, the value that must be executed first */
};

/* An event at rest, retained, or NULL. */
weir__native_event_t *weir__native_event_take_locked(weir__event_cache_t *cache, bool timing);

/* Records `*event`, or a new one in its place if that is NULL or unfit. The caller releases whichever is left there.
 * `*out_at_limit` says that it failed for want of a new one. */
weir_status_t weir__native_event_record(weir__event_cache_t *cache, const weir__native_stream_t *stream, bool timing,
                                        weir__native_event_t **event, bool *out_at_limit);

/* The vendor's own event, on a backend that has the slot. Fails only at a close. */
weir_status_t weir__native_event_export(const weir__native_event_t *event, weir__driver_t *driver, void **out);

/* Makes an event that has just been recorded count as the core's own. */
void weir__native_event_hide(weir__native_event_t *event);

static inline weir__native_event_t *weir__native_event_retain(weir__native_event_t *event) {
    if (event != NULL) atomic_fetch_add_explicit(&event->references, 1, memory_order_relaxed);
    return event;
}

/* These make no driver call. The first takes NULL; the second is for a marker's reference, under its home's lock. */
void weir__native_event_release(weir__native_event_t *event);
void weir__native_event_release_locked(weir__native_event_t *event);

/* Takes over the one reference. An event that the driver will not destroy goes home, spent. */
weir_status_t weir__native_event_destroy(weir__native_event_t *event);

#endif
