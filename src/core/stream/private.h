/* What the files of this folder share. */
#ifndef WEIR_CORE_STREAM_PRIVATE_H
#define WEIR_CORE_STREAM_PRIVATE_H

#include "core/stream/graph.h"
#include "core/stream/stream.h"
#include "core/stream/submit.h"
#include "core/wait/poll.h"

/* Guarded by the stream's lock. */
typedef struct {
    weir__stream_t shared;
    weir__stream_settings_t settings;
    unsigned recoveries;
    bool making; /* its first native stream */
    bool running_inline;
    bool marking_for_wait;     /* no reason for the user's thread to go without a marker of its own */
    _Atomic bool ends_in_work; /* the last operation counts as work; also read without the lock, as a hint; relaxed */
} stream_t;

#define OWN(stream) ((stream_t *)(stream))

struct weir__streams {
    _Atomic unsigned recoveries;                     /* after lowering it, interrupt every stream */
    _Atomic int unused_graphs;                       /* that are due to be destroyed; only a hint */
    _Atomic bool watched;                            /* releases nothing */
    _Atomic(const weir_backend_options_t *) options; /* releases the set, which never changes */

    /* Guarded by the device's lock. */
    weir__stream_t *last;
    weir__link_t graphs;
    weir_backend_options_t *option_sets;
    unsigned creating;  /* native streams being made for the first time */
    unsigned replacing; /* and being remade; the two take turns, so that nobody takes a place that was just freed */
};

/* Gives the stream's timeline its first native stream. Lets go of the lock meanwhile. A fault is reported, for the next
 * admission to find. */
weir_status_t weir__stream_make_native_locked(weir__stream_t *stream);

/* weir__enqueue without its hidden markers. `*out_backlog` says that somebody should look for progress. */
weir_status_t weir__admit(weir__stream_t *stream, unsigned flags, weir__enqueue_fn fn, void *arg, bool *out_backlog);

/* Where a faulted stream only refuses work, gives its fault in place of that. */
WEIR__COLD weir_status_t weir__explain_refusal(weir__stream_t *stream, weir_status_t status);

/* Asks whether the stream of an admitted operation is capturing, and tells the operation. */
weir_status_t weir__operation_ask_capture(weir__operation_t *operation, bool may_capture);

/* Makes the operation a marker. */
weir_status_t weir__operation_record(weir__operation_t *operation, bool timing, bool *out_at_limit);

/* Records a hidden marker if the end of the last operation, or only if that is work, would otherwise show only when the
 * whole stream drains. */
void weir__mark_end(weir__stream_t *stream, bool work_only);

#endif
