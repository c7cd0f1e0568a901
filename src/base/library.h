/* Loads shared libraries. */
#ifndef WEIR_BASE_LIBRARY_H
#define WEIR_BASE_LIBRARY_H

#include <weir/backend.h>

/* As `load` in weir_backend_host_t. */
weir_status_t weir__library_load(const char *const *libraries, const weir_backend_symbol_t *symbols, void *functions,
                                 size_t *out_index);

#endif
