/* The captures that Weir begins, and their graphs' launches. Those functions that may call the driver without a stream
 * need the backend kept open. */
#ifndef WEIR_CORE_STREAM_CAPTURE_H
#define WEIR_CORE_STREAM_CAPTURE_H

#include "core/stream/graphs.h"

/* As the public calls. The caller releases the graph. */
weir_status_t weir__capture_begin(weir__stream_t *stream);
weir_status_t weir__capture_end(weir__stream_t *stream, weir__graph_t **out);
weir_status_t weir__graph_launch(weir__graph_t *graph, weir__stream_t *stream, const weir_work_t *work);

/* Ends a capture that Weir began on the stream, if there is one, and keeps nothing of it. */
void weir__capture_discard(weir__stream_t *stream);
void weir__capture_discard_if_released(weir__stream_t *stream);

/* CAPTURING, naming the stream, if one that Weir made is capturing; with `foreign_only`, if Weir did not begin that. */
weir_status_t weir__check_none_capturing(weir__device_t *device, const char *reason, bool foreign_only);

/* Gives the id of the capture that the stream is in, for weir__graphs_hold, or 0. With a reason, one that Weir did not
 * begin gives CAPTURING. No other error of the driver's fails it. */
weir_status_t weir__capture_find_own(weir__stream_t *stream, const char *reason, uint64_t *out);

#endif
