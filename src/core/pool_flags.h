/* The pool's flags: which slots are held, draining and idle. Nothing here calls the vendor.
 * Functions that end in _locked need the device's lock. */
#ifndef WEIR_CORE_POOL_FLAGS_H
#define WEIR_CORE_POOL_FLAGS_H

#include "core/objects.h"

static inline weir__stream_t *weir__stream_at(weir__link_t *link) {
    return WEIR__CONTAINER(link, weir__stream_t, link);
}

/* Gives a slot that nobody holds the flag that it deserves by what is known now. */
void weir__pool_refile_locked(weir__stream_t *stream);

/* Each marks a slot as held and returns it, or returns NULL. `name` is optional. */
weir__stream_t *weir__pool_take_idle_locked(weir__device_t *device, weir_priority_t priority, const char *name);
weir__stream_t *weir__pool_take_draining_locked(weir__device_t *device, weir_priority_t preferred);

/* The same for a slot without a native stream, made if the pool is below its cap. OK, and NULL, if it is not. */
weir_status_t weir__pool_take_empty_locked(weir__device_t *device, weir_priority_t priority, weir__stream_t **out);

/* The last hold on a pooled or imported stream is gone. */
void weir__stream_let_go(weir__stream_t *stream);

#endif
