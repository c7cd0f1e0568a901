/* Frees that wait for work. */
#ifndef WEIR_CORE_DEFERRED_H
#define WEIR_CORE_DEFERRED_H

#include "core/objects.h"

/* Device memory for work on one stream. The end cannot fail, and frees it once the work now there cannot touch it. */
typedef struct weir__deferred weir__deferred_t;
weir_status_t weir__temporary_begin(weir__device_t *device, size_t size, weir__deferred_t **out, void **out_memory);
void weir__temporary_end(weir__deferred_t *temporary, weir__stream_t *stream);

/* Carries out those that are due. The caller keeps the backend open. */
weir_status_t weir__deferred_collect(weir__device_t *device);

/* For close, which frees the memory itself. */
void weir__deferred_forget(weir__device_t *device);

#endif
