/* Operations: what the core remembers of something enqueued, until it is known to be done. */
#ifndef WEIR_CORE_TIMELINE_OPERATION_H
#define WEIR_CORE_TIMELINE_OPERATION_H

#include "core/timeline/observer.h"
#include "core/timeline/state.h"
#include "core/timeline/timepoint.h"

typedef enum {
    WEIR__WORK,   /* one or more pieces of work */
    WEIR__MARKER, /* a native event's record */
    WEIR__WAIT,   /* a wait for a marker */
    WEIR__HOST_FUNCTION,
    WEIR__GRAPH /* a graph's launch */
} weir__operation_kind_t;

/* The start of something that an operation holds, such as a staging buffer. */
typedef struct weir__resource {
    void (*release)(struct weir__resource *resource); /* may run under the stream's lock */
} weir__resource_t;

/* All that the thread which runs a host function touches. */
typedef struct {
    weir_backend_call_t call; /* first, so that the backend's pointer is the operation */
    weir_host_fn fn;
    void *arg;
    void (*dropped)(void *arg);
    weir__timeline_t *timeline;
    uint64_t value;
    _Atomic bool claimed; /* whoever sets it runs `fn` or `dropped` */
} weir__host_function_t;

/* Its submitter fills it in. Once it is published, the stream's lock guards it. */
struct weir__operation {
    union {
        weir__host_function_t host;
        struct {
            weir__timepoint_t dependency; /* on the source; first, likewise */
            weir__sync_point_t source;    /* holds its timeline */
            weir__vector_clock_t *clock;  /* held: the stream's order without this wait */
        };
        /* Of a marker: NULL, or the event's field that points here, to be cleared on success. Events stay mapped. */
        _Atomic(const void *) *unfinished;
    };
    weir__link_t peers; /* among the markers or the waits */
    uint64_t capture;   /* the id of the capture that takes it in place of the device, or 0 */

    _Alignas(WEIR__CACHE_LINE) weir__timeline_t *timeline; /* ending one needs only this line */
    uint64_t value;
    weir__link_t order;
    weir__operation_kind_t kind;
    bool may_be_captured;
    bool follows_queue; /* it must wait for a flush of the owner's launch queue */
    uint64_t work_count;
    weir__native_event_t *event; /* held by a marker or a wait */
    weir__resource_t *resource;  /* held */
    char name[WEIR__NAME_SIZE];
};

/* Blank work, or NULL with the error set. A `reserved` one has its value now, so that the order is the driver's; there
 * is one of those at a time. Any other gets its value when it is published. */
weir__operation_t *weir__operation_begin_locked(weir__timeline_t *timeline, bool reserved);

/* Adds it to the timeline. Unless it counts, the timeline can be idle without it. True if enough operations have
 * gathered that somebody should look for progress, which a hidden marker leaves to the next. */
bool weir__operation_publish_locked(weir__operation_t *operation, bool counts);

/* For a submitter that has yet to publish: whether all else on the stream has been executed. */
bool weir__timeline_is_caught_up_locked(weir__timeline_t *timeline);

/* Ends one that never reached the device, in place of publishing it. */
void weir__operation_discard_locked(weir__operation_t *operation);

/* Notes that the operation has made its stream begin or join a capture. */
void weir__operation_capture(weir__operation_t *operation, uint64_t id);

/* Makes it count as one piece of work. */
void weir__operation_name(weir__operation_t *operation, const char *name);

/* Notes that a reserved one copies memory of another device, one of the first 64. */
void weir__operation_uses_peer(const weir__operation_t *operation, const weir__device_t *peer);

/* Lets go of what it holds, and leaves it blank. A wait's source must have succeeded, or the wait be cancelled. */
void weir__operation_clear(weir__operation_t *operation);

/* Clears one that is in no list, and keeps it for reuse. */
void weir__operation_recycle_locked(weir__operation_t *operation);

/* These give NULL if there is none. Markers and waits are as of the last advance. The marker is the nth that is not
 * executed, or else the first at or after `until`, or else the last. */
const weir__operation_t *weir__timeline_last_locked(weir__timeline_t *timeline);
const weir__operation_t *weir__timeline_marker_locked(weir__timeline_t *timeline, size_t nth, uint64_t until);
const weir__operation_t *weir__timeline_first_wait_locked(weir__timeline_t *timeline);
const weir__operation_t *weir__timeline_last_wait_locked(weir__timeline_t *timeline);

/* Those that are not executed, up to `most`. */
size_t weir__timeline_count_markers_locked(weir__timeline_t *timeline, size_t most);

/* Whether some host function up to a value has neither run nor failed. */
bool weir__timeline_has_pending_call_locked(weir__timeline_t *timeline, uint64_t until);

/* Stops asking about the hidden marker at that value. False if it is the user's or a trace's. */
bool weir__timeline_void_marker_locked(weir__timeline_t *timeline, uint64_t value);

/* Stops counting an import's work that no marker follows. False if an operation there holds something, or if there is
 * such work and `needed` says that it matters. */
bool weir__timeline_forget_unseen_locked(weir__timeline_t *timeline, bool needed);

/* The last operation that holds the resource; its value is 0 if there is none. */
weir__sync_point_t weir__timeline_last_holder_locked(weir__timeline_t *timeline, const weir__resource_t *resource);

#endif
