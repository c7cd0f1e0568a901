/* What the tracer keeps of a trace record until its writer has time for it. Times are the host's. */
#ifndef WEIR_OBSERVE_RECORD_H
#define WEIR_OBSERVE_RECORD_H

#include "core/stream/recording.h"

typedef enum {
    WEIR__ENTRY_WORK, /* these four are in their stream's order */
    WEIR__ENTRY_RECORD,
    WEIR__ENTRY_WAIT,
    WEIR__ENTRY_TICK, /* a timed marker ahead of work, which only sets the clock */
    WEIR__ENTRY_HOST_WAIT,
    WEIR__ENTRY_RECOVERY,
    WEIR__ENTRY_FAULT,
    WEIR__ENTRY_LEASE,
    WEIR__ENTRY_RELEASE,
    WEIR__ENTRY_POOL,
    WEIR__ENTRY_STEP
} weir__trace_entry_kind_t;

/* Names a recording without holding it. */
typedef struct {
    const weir__stream_t *stream;
    uintptr_t timeline;
    uint64_t value;
} weir__recording_key_t;

typedef struct {
    weir__trace_entry_kind_t kind;
    weir_status_t status;
    weir__stream_t *stream; /* NULL if it is about no one stream */
    uint64_t began;
    uint64_t seen_pending; /* the last time that its marker was */
    weir__recording_t end; /* held: a timed marker behind work or a wait, if there is one */
    union {
        weir__recording_key_t recording; /* of a record or a wait */
        struct {
            uint64_t ended;
            int64_t number; /* of the thread or the step; or the bytes of work */
        } span;
        struct {
            int device;
            uint32_t held, draining, idle;
        } pool;
    };
    char name[WEIR__NAME_SIZE];
} weir__trace_entry_t;

#endif
