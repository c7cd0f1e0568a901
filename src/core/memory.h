/* The memory that Weir allocated, and the frees that wait for work. */
#ifndef WEIR_CORE_MEMORY_H
#define WEIR_CORE_MEMORY_H

#include "core/objects.h"

typedef struct {
    bool known; /* the address is inside an allocation of this runtime */
    weir_memory_t kind;
    const weir__device_t *device;
    size_t room; /* bytes from the address to the allocation's end */
} weir__place_t;

weir__place_t weir__memory_locate(weir__runtime_t *runtime, const void *address);

/* Carries out the device's deferred frees that are due. The caller keeps the backend open. */
weir_status_t weir__memory_collect(weir__device_t *device);

/* For close, once no work runs. */
bool weir__memory_is_in_use(weir__runtime_t *runtime);
weir_status_t weir__memory_free_all(weir__runtime_t *runtime);

#endif
