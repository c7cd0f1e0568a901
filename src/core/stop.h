/* Aborting a stream, and stopping a device. For each of these, the caller keeps the backend open. */
#ifndef WEIR_CORE_STOP_H
#define WEIR_CORE_STOP_H

#include "core/objects.h"

/* Has the vendor drop the work of each of Weir's streams that has faulted. Goes on after a failure, and gives the last.
 */
weir_status_t weir__device_abort_faulted(weir__device_t *device);

bool weir__device_can_abort_whole(const weir__device_t *device, uint64_t flags);

/* As weir_device_stop. */
weir_status_t weir__device_stop(weir__device_t *device, uint64_t flags);

#endif
