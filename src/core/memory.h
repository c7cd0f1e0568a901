/* The memory that Weir allocated, and the frees that wait for work. */
#ifndef WEIR_CORE_MEMORY_H
#define WEIR_CORE_MEMORY_H

#include "core/objects.h"

/* Checks one side of a copy, and says whether Weir allocated it. */
weir_status_t weir__range_check(const weir__device_t *device, const char *name, const void *address, size_t size,
                                bool on_host, bool *out_known);

/* Device memory for work on one stream. The end cannot fail, and frees it once the work now there cannot touch it. */
typedef struct weir__deferred weir__deferred_t;
weir_status_t weir__temporary_begin(weir__device_t *device, size_t size, weir__deferred_t **out, void **out_memory);
void weir__temporary_end(weir__deferred_t *temporary, weir__stream_t *stream);

/* Carries out the device's deferred frees that are due. The caller keeps the backend open. */
weir_status_t weir__memory_collect(weir__device_t *device);

/* For close, once no work runs. */
bool weir__memory_is_in_use(weir__runtime_t *runtime);
weir_status_t weir__memory_free_all(weir__runtime_t *runtime);

#endif
