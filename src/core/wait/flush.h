/* Imported streams whose owner launches from a queue of its own. What the driver says of such a stream covers a value
 * only once a flush that began after that value has ended. A worker makes the flushes, one at a time. */
#ifndef WEIR_CORE_WAIT_FLUSH_H
#define WEIR_CORE_WAIT_FLUSH_H

#include "core/timeline/timeline.h"

/* What a call without time for it gives a flush, counted from when that began. */
#define WEIR__FLUSH_TIME WEIR_MS(20)

typedef struct weir__launch_queue weir__launch_queue_t;

/* NULL, with the error set, on failure. The caller frees it until a stream has it. */
weir__launch_queue_t *weir__launch_queue_create(const weir_import_options_t *options);
void weir__launch_queue_attach(weir__stream_t *stream, weir__launch_queue_t *queue);

/* Takes it from a stream that nobody holds any more. Its `release` runs now, or when its flush has ended. */
void weir__launch_queue_detach(weir__stream_t *stream);

/* Has a flush made for the values so far, unless one has covered them. */
weir_status_t weir__flush_request_locked(weir__timeline_t *timeline);

/* Waits until a flush has covered the value, and lets go of the lock meanwhile. Gives TIMEOUT; NOT_READY if the stream
 * is released or closed; or, unless `faults_ignored`, the stream's fault without its error. */
weir_status_t weir__flush_locked(weir__sync_point_t point, uint64_t deadline, bool faults_ignored);

bool weir__is_flushing_locked(weir__timeline_t *timeline);

#endif
