/* One runtime's hold on the CUDA driver: loading it, its devices and its error codes. */
#ifndef WEIR_BACKENDS_CUDA_SESSION_H
#define WEIR_BACKENDS_CUDA_SESSION_H

#include <stdatomic.h>

#include "backends/cuda/api.h"

typedef struct {
    int handle;
    bool has_pools;                         /* these three are fixed at open */
    bool batches_host;                      /* a batch may name registered memory by the host's address */
    _Atomic bool has_refused_batch;         /* releases nothing */
    _Atomic(void *) copy_stream;            /* for blocking copies; set once */
    _Atomic(void *) context;                /* the primary one, or NULL until the device is in use */
    _Atomic(struct weir__cuda_pool *) pool; /* set once, at the first allocation; releases the struct */
} weir__cuda_device_t;

typedef struct {
    const weir_backend_host_t *host;
    weir__cuda_api_t api;
    int device_count;
    weir__cuda_device_t devices[];
} weir__cuda_session_t;

/* Gives WEIR_OK for 0, and else fails the running slot. */
weir_status_t weir__cuda_check(const weir__cuda_session_t *session, const char *call, int code);
#define WEIR__CUDA(session, function, ...) weir__cuda_check(session, #function, (session)->api.function(__VA_ARGS__))

/* A lost context refuses to give anything back, and takes it all with it when the process ends. */
static inline weir_status_t weir__cuda_released(weir_status_t status) {
    return status == WEIR_ERROR_DEVICE_LOST ? WEIR_OK : status;
}

static inline weir_status_t weir__cuda_create_stream(const weir__cuda_session_t *session, int priority, void **out) {
    return WEIR__CUDA(session, cuStreamCreateWithPriority, out, WEIR__CUDA_STREAM_NON_BLOCKING, priority);
}

/* Slots. */
weir_status_t weir__cuda_open(const weir_backend_host_t *host, weir_backend_t *table, weir_backend_instance_t *out);
void weir__cuda_close(void *self);
weir_status_t weir__cuda_device_describe(void *self, int device, weir_backend_device_t *out);
bool weir__cuda_device_is_bound(void *self, int device);
weir_status_t weir__cuda_device_bind(void *self, int device, void **out_saved);
void weir__cuda_device_restore(void *self, void *saved);
weir_status_t weir__cuda_device_current(void *self, int *out);

#endif
