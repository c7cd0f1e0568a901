/* What the files of this folder share. */
#ifndef WEIR_CORE_STREAM_PRIVATE_H
#define WEIR_CORE_STREAM_PRIVATE_H

#include "core/driver/offload.h"
#include "core/stream/capture.h"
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
    bool marking_for_wait; /* no reason for the user's thread to go without a marker of its own */
    bool watched;          /* an import that gets probes */
    bool probing;          /* a worker has `probe` */
    weir__job_t probe;
    _Atomic bool ends_in_work; /* the last operation counts as work; also read without the lock, as a hint; relaxed */
    _Atomic bool exposed;      /* likewise: its holder may have the native handle */
} stream_t;

#define OWN(stream) ((stream_t *)(stream))

typedef enum { WEIR__GRAPH_CAPTURING, WEIR__GRAPH_READY, WEIR__GRAPH_UNUSED, WEIR__GRAPH_STAGES } weir__graph_stage_t;

struct weir__streams {
    _Atomic unsigned recoveries;                     /* after lowering it, interrupt every stream */
    _Atomic bool has_unused_graphs;                  /* only a hint */
    _Atomic bool watched;                            /* releases nothing */
    _Atomic(const weir_backend_options_t *) options; /* releases the set, which never changes */

    /* Guarded by the device's lock. */
    weir__stream_t *last;
    weir__link_t graphs[WEIR__GRAPH_STAGES];
    weir_backend_options_t *option_sets;
    unsigned creating;  /* native streams being made for the first time */
    unsigned replacing; /* and being remade; the two take turns, so that nobody takes a place that was just freed */
};

/* Gives the stream's timeline its first native stream. Lets go of the lock meanwhile. A fault is reported, for the next
 * admission to find. */
weir_status_t weir__stream_make_native_locked(weir__stream_t *stream);

/* What a call that only enqueues gives at its limit. */
WEIR__COLD weir_status_t weir__fail_unqueued(const char *why);

/* What is left for the submitter to do. */
typedef struct {
    bool look; /* for progress */
    bool mark;
} weir__aftermath_t;

/* weir__enqueue_request without its hidden markers. */
weir_status_t weir__admit(weir__stream_t *stream, const weir__request_t *request, weir__aftermath_t *out);

/* Asks whether the stream of an admitted operation is capturing, and tells the operation. */
weir_status_t weir__operation_ask_capture(weir__operation_t *operation, bool may_capture);

/* Makes the operation a marker. */
weir_status_t weir__operation_record(weir__operation_t *operation, bool timing, bool *out_at_limit);

#endif
