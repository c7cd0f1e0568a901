/* What the tracer keeps of one piece of news until its writer has time for it. Times are the host's. */
#ifndef WEIR_OBSERVE_RECORD_H
#define WEIR_OBSERVE_RECORD_H

#include "core/recording.h"

typedef enum {
    WEIR__RECORD_WORK, /* these four are in their stream's order */
    WEIR__RECORD_RECORD,
    WEIR__RECORD_WAIT,
    WEIR__RECORD_TICK, /* a timed mark ahead of work, which only sets the clock */
    WEIR__RECORD_HOST_WAIT,
    WEIR__RECORD_RECOVERY,
    WEIR__RECORD_FAULT,
    WEIR__RECORD_LEASE,
    WEIR__RECORD_LET_GO,
    WEIR__RECORD_POOL,
    WEIR__RECORD_STEP
} weir__record_kind_t;

/* Names a recording without holding it. */
typedef struct {
    const weir__stream_t *stream;
    uintptr_t queue;
    uint64_t position;
} weir__recording_key_t;

typedef struct {
    weir__record_kind_t kind;
    weir_status_t status;
    weir__stream_t *stream; /* NULL if it is about no one stream */
    uint64_t began;
    uint64_t seen_pending; /* the last time that its mark was */
    weir__recording_t end; /* held: a timed mark behind work or a wait, if there is one */
    union {
        weir__recording_key_t recording; /* of a record or a wait */
        struct {
            uint64_t ended;
            int64_t number; /* of the thread or the step */
        } span;
        struct {
            int device;
            uint32_t held, draining, idle;
        } pool;
    };
    char name[WEIR__NAME_SIZE];
} weir__record_t;

#endif
