/* The end of a runtime. */
#ifndef WEIR_CORE_API_CLOSE_H
#define WEIR_CORE_API_CLOSE_H

#include "core/api/runtime.h"

/* Counts a hold out. After a close, the last one has a thread finish that. */
void weir__runtime_end_hold(weir__runtime_t *runtime);

#endif
