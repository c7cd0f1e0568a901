/* The backend for Kunlunxin XPUs, over XRE 4 or 5. */
#ifndef WEIR_BACKENDS_XPU_TABLE_H
#define WEIR_BACKENDS_XPU_TABLE_H

#include <weir/backend.h>

const weir_backend_t *weir__xpu_entry(const weir_backend_host_t *host);

#endif
