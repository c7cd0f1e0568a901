/* Reads a file of Trace Event JSON one event at a time, since it may be larger than memory, or cut short by a kill.
 *
 * Values stay text. jansson would refuse an id beyond 2^63, and round a Unix time with nanoseconds. */
#ifndef WEIR_CLI_TRACE_READER_H
#define WEIR_CLI_TRACE_READER_H

#include <jansson.h>
#include <weir/weir.h>

/* Both are JSON, the key with its quotes. */
typedef struct {
    const char *key;
    const char *value;
} member_t;

typedef struct {
    member_t *members;
    size_t count;
} event_t;

/* The member of that name, or NULL. */
member_t *member_of(const event_t *event, const char *name);

/* It may change the event, and must not keep it. */
typedef void (*event_fn)(event_t *event, void *arg);

/* Calls `visit` for each event, and puts the file's other keys into `header`, which is optional. The file may be
 * gzipped, and may be a bare array. `*out_cut` says whether it stops before its end, and so may lack its last event.
 * UNSUPPORTED if it is something other than a trace. */
weir_status_t read_trace(const char *path, json_t *header, event_fn visit, void *arg, bool *out_cut);

#endif
