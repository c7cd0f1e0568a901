/* Where streams come from: the pool, the shared ones in rotation, and imports. Those functions that may call the driver
 * keep the backend open themselves. */
#ifndef WEIR_CORE_POOL_POOL_H
#define WEIR_CORE_POOL_POOL_H

#include "core/timeline/observer.h"

/* The place of a pooled or imported stream. */
typedef struct weir__pool_slot weir__pool_slot_t;

/* Destroy it however far this got. */
weir_status_t weir__pool_create(weir__device_t *device);
void weir__pool_destroy(weir__device_t *device);

/* As the public calls, with their arguments checked and a name given. The slot is held until it is released. */
weir_status_t weir__pool_acquire(weir__device_t *device, const weir_acquire_options_t *options, uint64_t timeout,
                                 weir__pool_slot_t **out);
weir_status_t weir__pool_import(weir__device_t *device, void *native, const char *name, weir__pool_slot_t **out);
weir_status_t weir__pool_info(weir__device_t *device, weir_pool_info_t *out);

/* `publish` gives a stream its handle, under the pool's lock. */
weir_status_t weir__pool_next_shared(weir__device_t *device, weir_priority_t priority,
                                     weir_status_t (*publish)(weir__stream_t *stream), weir_stream_t *out);

weir__stream_t *weir__pool_stream(const weir__pool_slot_t *slot);

/* The last hold on the stream is gone. Makes no driver call. */
void weir__pool_release(weir__pool_slot_t *slot);

/* Replaces a timeline that nobody holds. NOT_READY or TIMEOUT if it cannot be done yet. If that is `unasked`, a fault
 * that nobody has been told of stays for a device synchronize. The caller keeps the backend open. */
weir_status_t weir__pool_replace(weir__timeline_t *timeline, uint64_t deadline, bool unasked);

/* The driver's hook of that name. */
void weir__pool_replace_released(weir__stream_t *stream, uint64_t deadline);

/* Has those who wait for a slot look again. */
void weir__pool_interrupt(weir__device_t *device);

/* Tells one observer of the pool's present flags and leases. */
void weir__pool_describe(weir__device_t *device, void (*observe)(const weir__trace_record_t *record, void *arg),
                         void *arg);

#endif
