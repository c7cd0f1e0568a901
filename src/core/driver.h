/* Brackets around vendor calls. */
#ifndef WEIR_CORE_DRIVER_H
#define WEIR_CORE_DRIVER_H

#include "core/objects.h"

typedef struct {
    weir__device_t *device;
    const weir_backend_t *backend;
    void *self;
    int index;
    void *saved;
} weir__binding_t;

/* Binds the device. The caller must keep the backend open: as a queue's submitter or user, or as below. */
weir_status_t weir__bind(weir__device_t *device, weir__binding_t *out);
void weir__unbind(const weir__binding_t *binding);

/* Whether a device fault from this thread's last vendor call may be one that has been mended since. */
bool weir__repaired_since_bind(const weir__device_t *device);

/* Keeps the backend open for vendor calls. Fails in a callback, and once the runtime is closed. */
weir_status_t weir__driver_enter(weir__runtime_t *runtime);
void weir__driver_leave(weir__runtime_t *runtime);

/* Brackets the making of a first native stream, or the destroying and remaking of one. Waits for the other sort. */
void weir__stream_making_begin(weir__device_t *device, bool replacing);
void weir__stream_making_end(weir__device_t *device, bool replacing);

/* STALE_HANDLE once close has begun. */
weir_status_t weir__check_open(const weir__runtime_t *runtime);

/* What a wait gives when close ends it. */
weir_status_t weir__fail_closed(void);

#endif
