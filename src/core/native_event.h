/* The vendor's events, counted and reused. Those that call the vendor need the backend kept open. */
#ifndef WEIR_CORE_NATIVE_EVENT_H
#define WEIR_CORE_NATIVE_EVENT_H

#include "core/objects.h"

struct weir__native_event {
    weir__native_event_t *next;
    weir__stream_t *home;        /* whose cache it returns to */
    _Atomic unsigned references; /* the last release acquires the others' use */
    _Atomic bool spent;          /* it must not be recorded again; ordered by `references` */
    bool timing;
    bool hidden; /* it counts in the device's hidden_events */
    void *handle;
};

/* Takes one from the stream's cache, or makes one. EXHAUSTED at the limit. */
weir_status_t weir__native_event_take(weir__stream_t *stream, bool timing, weir__native_event_t **out);

/* One without timing that the stream's own marks have left, or NULL. Needs the stream's lock. */
weir__native_event_t *weir__native_event_take_ready_locked(weir__stream_t *stream);

/* Takes one from any cache of the device, remaking it if it is of the wrong sort. EXHAUSTED if none is at rest. */
weir_status_t weir__native_event_steal(weir__stream_t *stream, bool timing, weir__native_event_t **out);

static inline void weir__native_event_retain(weir__native_event_t *event) {
    atomic_fetch_add_explicit(&event->references, 1, memory_order_relaxed);
}

/* Makes no vendor call. NULL does nothing. */
void weir__native_event_release(weir__native_event_t *event);

/* The same for a mark's reference, under its stream's lock. */
void weir__native_event_release_locked(weir__native_event_t *event);

/* Destroys the events in the stream's cache. Those that the vendor will not destroy stay there, spent. */
weir_status_t weir__native_events_destroy(weir__stream_t *stream);

/* Frees what is left in the cache, without the vendor. */
void weir__native_events_forget(weir__stream_t *stream);

#endif
