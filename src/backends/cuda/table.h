/* The backend for NVIDIA GPUs, over the driver API. */
#ifndef WEIR_BACKENDS_CUDA_TABLE_H
#define WEIR_BACKENDS_CUDA_TABLE_H

#include <weir/backend.h>

const weir_backend_t *weir__cuda_entry(const weir_backend_host_t *host);

#endif
