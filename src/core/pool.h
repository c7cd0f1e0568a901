/* Acquiring streams, and keeping the pool fit for that. The caller keeps the backend open, and holds no lock. */
#ifndef WEIR_CORE_POOL_H
#define WEIR_CORE_POOL_H

#include "core/objects.h"

/* Replaces a queue that nobody holds. NOT_READY or TIMEOUT if it cannot be done yet. */
weir_status_t weir__pool_replace(weir__queue_t *queue, uint64_t deadline);

#endif
