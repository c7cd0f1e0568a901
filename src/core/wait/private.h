/* A timeline's waiters. All of this needs the stream's lock. */
#ifndef WEIR_CORE_WAIT_PRIVATE_H
#define WEIR_CORE_WAIT_PRIVATE_H

#include "core/wait/waiter.h"

/* Each has a thread of its own, since any of them may block for longer than the others. */
typedef enum {
    RECORD, /* puts a marker behind a value that has none */
    MARKER, /* waits for the oldest marker */
    STREAM, /* waits for the stream, where there can be no marker */
    SOURCE, /* sleeps on the source of the oldest wait */
    STOP,   /* waits for the end of all work */
    ROLES
} role_t;

typedef struct {
    weir__job_t job;
    weir__timeline_t *timeline;
    role_t role;
    uint64_t goal;
    _Atomic uint64_t answer_by; /* 0 while it has no thread; also read without the lock, releasing nothing */
} duty_t;

/* Guarded by the stream's lock. A thread holds the timeline, and so does the list of those that are polled. */
struct weir__waiter {
    duty_t duties[ROLES];
    weir__link_t link;
    bool polled;
    uint64_t to_confirm;  /* a second goal of the wait for the stream */
    unsigned records;     /* since no marker was last waited for */
    uint64_t stream_time; /* how long the last wait for the stream took */
    uint64_t stalled_at;  /* a value, which was the last executed one */
    uint64_t stalled_since;
    uint64_t polling_since;    /* for the latest request; 0 until the first pause after that */
    _Atomic uint32_t requests; /* a futex, on which pauses sleep; releases nothing */
};

_Static_assert(sizeof(struct weir__waiter) <= sizeof((weir__timeline_t *)0)->waiter_room, "a timeline must hold it");

static inline bool is_busy(const duty_t *duty) {
    return atomic_load(&duty->answer_by) != 0;
}

static inline void raise_goal(weir__timeline_t *timeline, role_t role, uint64_t value) {
    timeline->waiter->duties[role].goal = weir__max(timeline->waiter->duties[role].goal, value);
}

static inline uint64_t clamp(weir__timeline_t *timeline, uint64_t goal) {
    return weir__min(goal, atomic_load(&timeline->failed_from) - 1);
}

/* The stream may never be found empty if the user can feed it without Weir. */
static inline role_t role_for_unmarked(weir__timeline_t *timeline) {
    const weir__traits_t *traits = &timeline->stream->device->traits;
    return traits->may_mark_for_waits || (traits->may_mark && timeline->external) ? RECORD : STREAM;
}

bool weir__duty_is_needed(weir__timeline_t *timeline, role_t role);

/* Lets go of the lock meanwhile. NOT_READY and TIMEOUT ask for a pause before the next. */
weir_status_t weir__duty_step(weir__timeline_t *timeline, role_t role);

/* Gives each duty that is needed a thread; or, unless it is urgent, perhaps the poller. */
weir_status_t weir__waiters_start(weir__timeline_t *timeline, bool urgent);

#endif
