/* The calls that allocate and free at once. */
#ifndef WEIR_CORE_MEMORY_H
#define WEIR_CORE_MEMORY_H

#include "core/objects.h"

/* For close, once no work runs. */
weir_status_t weir__memory_free_all(weir__runtime_t *runtime);

#endif
