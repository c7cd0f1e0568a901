/* Stream handles. Each is a lease on a stream, which lives while it is *held*: by its owner until release, and by each
 * thread and guard that has it as current. Its slot is released once the handle is stale and no call still uses it. */
#ifndef WEIR_CORE_API_LEASE_H
#define WEIR_CORE_API_LEASE_H

#include "core/api/runtime.h"
#include "core/pool/pool.h"

typedef struct {
    weir__handle_t handle;
    weir__stream_t *stream;
    weir__pool_slot_t *slot; /* NULL if it lives until close */
    _Atomic uint64_t device; /* its handle; may be looked up */
    /* generation | permanent | pooled | released | count. With the generation in the word, a hold need not retain it.
     */
    _Atomic uint64_t holds;
} weir__lease_t;

extern weir__table_t weir__leases;

/* A handle tells this even when it is stale. */
static inline bool weir__was_import(uint64_t id) {
    return weir__handle_tag(id);
}

/* Gives a stream the handle that it has until close. */
weir_status_t weir__lease_create_permanent(weir__stream_t *stream);

/* Gives a held slot a new handle, or releases it. Takes over the reference to the device. */
weir_status_t weir__lease_create(weir__device_handle_t *retained, weir__pool_slot_t *slot, weir_stream_t *out);

/* Adds a hold, and gives the handle of the stream's device; or gives 0 if the handle is not live. Takes no lock. */
uint64_t weir__lease_hold(uint64_t id);

/* Drops a hold. Does nothing if the runtime has closed. Makes no driver call. */
void weir__lease_drop(uint64_t id);

/* Ends a lease on a pooled stream that only its owner holds, which need not retain it. False for any other handle. */
bool weir__lease_release_if_alone(uint64_t id);

/* Ends the owner's hold on a retained lease. */
weir_status_t weir__lease_release(weir__lease_t *lease);

#define WEIR__RETAIN_STREAM(name, value) WEIR__RETAIN(weir__lease_t, name, weir__leases, value)

/* Ends a public call that retained a stream: names the stream in any error, and releases it. */
weir_status_t weir__finish_stream(const char *call, weir__lease_t *lease, weir_status_t status);
#define WEIR__FINISH_STREAM(lease, status) weir__finish_stream(__func__, lease, status)

#endif
