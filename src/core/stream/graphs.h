/* The graphs that Weir has on a device, from the start of their capture. Nothing here enqueues. */
#ifndef WEIR_CORE_STREAM_GRAPHS_H
#define WEIR_CORE_STREAM_GRAPHS_H

#include "core/timeline/operation.h"

typedef struct {
    weir_access_t *accesses;
    size_t count;
    size_t capacity;
} weir__access_list_t;

/* What a launch tells its timeline, and what it tells observers. */
typedef enum { WEIR__FOR_ORDER, WEIR__FOR_OBSERVERS, WEIR__ACCESS_LISTS } weir__purpose_t;

/* Something that a graph holds until it has been released and its launches are known to have ended. */
typedef struct weir__graph_resource {
    weir__resource_t resource;
    struct weir__graph_resource *next;
} weir__graph_resource_t;

typedef struct weir__graph {
    weir__resource_t resource;
    weir__device_t *device;
    _Atomic size_t references; /* of its owner and its launches; whoever lowers it to 0 has acquired their use */
    uint64_t repairs;          /* the device's, when the capture began */
    char name[WEIR__NAME_SIZE];

    /* Guarded by the device's lock until the capture has ended, and fixed from then on, but for the link. */
    weir__link_t link;
    weir__stream_t *origin; /* NULL once somebody is ending the capture */
    uint64_t capture;
    void *native;
    weir__access_list_t lists[WEIR__ACCESS_LISTS];
    bool lacks_accesses;
    weir__graph_resource_t *resources;
} weir__graph_t;

/* A graph for a capture that is about to begin, which the caller frees until it is opened; or NULL. */
weir__graph_t *weir__graph_create(weir__stream_t *origin);
void weir__graph_open(weir__graph_t *graph);

/* Takes the open capture that began on the stream, if there is one, in order to end it; and puts it back. The caller
 * may hold the stream's lock. */
weir__graph_t *weir__graph_claim(weir__stream_t *origin);
void weir__graph_unclaim(weir__graph_t *graph, weir__stream_t *origin);

/* Notes the capture's end. Without a native graph, that is the graph's end too. */
void weir__graph_close(weir__graph_t *graph, void *native);

/* Makes no driver call. */
void weir__graph_release(weir__graph_t *graph);

/* Whether Weir has begun that capture. */
bool weir__graphs_own(weir__device_t *device, uint64_t capture);

/* Whether Weir has certainly begun the capture that the stream is in. Its graph then holds `resource`, unless that is
 * NULL. */
bool weir__graphs_hold(weir__stream_t *stream, uint64_t capture, weir__graph_resource_t *resource);

/* Adds captured work's accesses to its graph, if that is Weir's. */
void weir__graphs_add_accesses(weir__device_t *device, uint64_t capture, weir__purpose_t purpose,
                               const weir_access_t *accesses, size_t count);

/* Destroys the graphs that have been released and whose launches are known to have ended. The caller keeps the backend
 * open. */
weir_status_t weir__graphs_collect(weir__device_t *device);
bool weir__graphs_remain(weir__device_t *device);

/* If `status` says that streams have run out, adds the graphs that use some to the error. */
void weir__graphs_blame(weir__device_t *device, weir_status_t status);

/* That Weir has begun, in the whole process; only a count. */
extern _Atomic unsigned weir__open_captures;

#endif
