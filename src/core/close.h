/* The end of a runtime. */
#ifndef WEIR_CORE_CLOSE_H
#define WEIR_CORE_CLOSE_H

#include "core/objects.h"

/* Marks the runtime closed and makes all its handles stale. */
void weir__end_handles(weir__runtime_t *runtime);

#endif
