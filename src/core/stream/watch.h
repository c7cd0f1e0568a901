/* What lets a watchdog see into a stream: probes behind work that Weir did not submit, and the user's marks. */
#ifndef WEIR_CORE_STREAM_WATCH_H
#define WEIR_CORE_STREAM_WATCH_H

#include "core/timeline/timeline.h"

/* Whether an import gets probes. Switching them off gives one that is under way a moment to leave the driver. */
void weir__stream_watch(weir__stream_t *stream, bool watched);

/* One stream's part of weir_device_refresh. */
void weir__stream_refresh(weir__stream_t *stream);

weir_status_t weir__stream_put_mark(weir__stream_t *stream, const char *name);

#endif
