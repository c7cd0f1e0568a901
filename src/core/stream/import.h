/* Imported streams: a lease's start, its release, and the end of Weir's right to name the native stream. */
#ifndef WEIR_CORE_STREAM_IMPORT_H
#define WEIR_CORE_STREAM_IMPORT_H

#include "core/timeline/timeline.h"

/* Makes a stream that nobody holds stand for the user's, and holds it, also on failure. Its timeline is new, or goes on
 * from an earlier import of the same native stream. The caller keeps the backend open. NOT_READY if the released import
 * that it would take up has just failed. */
weir_status_t weir__import_begin(weir__stream_t *stream, void *native, const char *name);

/* For the last call that names it, and so the last chance to learn when the work now there ends. */
void weir__import_release(weir__stream_t *stream);

/* Has the backend stop naming the native stream. Does nothing for a stream of Weir's, and makes no driver call. */
void weir__import_leave(weir__stream_t *stream);

#endif
