/* Timelines: what has been put on a native stream, and how far it has got. Nothing in this folder calls the driver.
 *
 * A stream's lock guards its timelines. Whoever holds a timeline must also keep the runtime. */
#ifndef WEIR_CORE_TIMELINE_TIMELINE_H
#define WEIR_CORE_TIMELINE_TIMELINE_H

#include "base/cache.h"
#include "base/handle.h"
#include "base/heap.h"
#include "base/list.h"
#include "base/ranges.h"
#include "core/driver/event.h"

typedef const struct weir__timeline weir__timeline_t; /* only this folder writes it */
typedef struct weir__operation weir__operation_t;

/* The part of a stream that its timelines share. It lives as long as the runtime. */
struct weir__stream {
    weir__device_t *device;
    weir_stream_kind_t kind;
    uint32_t number;                /* among the runtime's streams, from 0 */
    _Atomic(weir__stream_t *) next; /* the device's list only grows; this releases the new stream to its readers */
    _Atomic uint64_t handle;        /* the latest; only a value */
    _Atomic size_t pending_frees;   /* that wait for it; only a hint */
    struct weir__line *line;        /* the race checker's */

    _Alignas(WEIR__CACHE_LINE) weir__condlock_t lock; /* guards the rest */
    _Atomic bool marker_wanted;                       /* also read without the lock, as a hint; relaxed */
    _Atomic bool has_accesses; /* likewise, but it releases the writes of those that have ended */
    bool held;                 /* some handle of it is live */
    weir__timeline_t *timeline;
    struct weir__launch_queue *launch_queue; /* of an import's owner, or NULL */
    struct weir__history *history;           /* or NULL */
    uint64_t generation;
    uint64_t work_submitted;
    uint64_t work_completed;
    weir__event_cache_t events;
    weir__link_t *spare_operations;
    size_t spare_count;
    char name[WEIR__NAME_SIZE];
};

#define WEIR__EACH_STREAM(stream, device)                                                                              \
    for (weir__stream_t * (stream) = (device)->first_stream; (stream) != NULL; (stream) = atomic_load(&(stream)->next))

#define WEIR__EACH_OWN_STREAM(stream, device)                                                                          \
    WEIR__EACH_STREAM (stream, device)                                                                                 \
        if (!weir__is_imported(stream))

static inline bool weir__is_imported(const weir__stream_t *stream) {
    return stream->kind == WEIR_STREAM_IMPORTED;
}

/* A place in a timeline's order. Its outcome is pending, OK or the timeline's fault, and is final once known. */
typedef struct {
    weir__timeline_t *timeline; /* NULL is a sync point that has always been OK */
    uint64_t value;
    const weir__operation_t *marker; /* the one there, if known; valid under the lock while the outcome is pending */
} weir__sync_point_t;

#define WEIR__LAST_VALUE (UINT64_MAX - 1) /* is never reached, and fails with any fault */

/* When a timepoint fires. */
typedef enum {
    WEIR__ON_COMPLETION, /* its value has completed; or the timeline has been interrupted */
    WEIR__ON_STOP,       /* the work up to its value no longer runs; or likewise */
    WEIR__ON_OUTCOME,    /* it and all lower ones of this kind have an outcome */
    WEIR__ON_RELEASE,    /* its value has completed, or the timeline has been retired */
    WEIR__ON_FAILURE,    /* a wait's own, which has no callback */
    WEIR__TIMEPOINT_KINDS
} weir__timepoint_kind_t;

/* accesses.c's. The entries from `first` to `end` are pending, and the writes below `indexed` are in the index. */
typedef struct {
    struct weir__access *entries;
    size_t first;
    size_t end;
    size_t reserved;
    size_t capacity;
    size_t indexed;
    size_t index_count;
    weir__ranges_t index;
} weir__accesses_t;

/* One native stream's life: recovery gives a stream a new timeline, and recordings keep the old one.
 * completed <= executed <= submitted, and completed < failed_from. The cache lines hold, in turn, what the thread that
 * runs host functions reads, what it writes, and what submitters write. */
struct weir__timeline {
    weir__stream_t *stream;
    weir__driver_t *driver;
    weir__native_stream_t native; /* fixed once `made`, but for its health, which releases `cause` */
    _Atomic uint64_t failed_from; /* this value and all later ones have failed; like `completed`, read without lock */

    /* The device has passed this value. A host function raises it without the lock, releasing its writes, and then
     * reads `next_timepoint`; a subscriber writes that and then reads this. */
    _Alignas(WEIR__CACHE_LINE) _Atomic uint64_t executed;
    _Atomic uint64_t next_timepoint;
    _Atomic uint64_t last_called; /* the value of the last host function to begin; releases the writes ahead of it */

    /* Executed, and every wait up to here was for something that succeeded. */
    _Alignas(WEIR__CACHE_LINE) _Atomic uint64_t completed;
    _Atomic size_t references;
    uint64_t submitted;
    uint64_t reserved; /* the value of the operation that is being handed to the driver, or 0 */
    uint64_t last_work;
    uint64_t last_marker;
    uint64_t last_timed_marker; /* of the hidden ones */
    uint64_t last_launch;       /* of a graph */
    uint64_t released_at;       /* behind the work that an import had when it was last released */
    uint64_t wanted;            /* somebody waits for this value, and it has no marker */
    uint64_t stopped;           /* the driver has said that everything up to here has ended, well or not */
    uint64_t confirmed;         /* and of the whole stream, that everything up to here has succeeded */
    uint64_t flushed;           /* what the launch queue held up to here is on the native stream */
    unsigned submitters;        /* threads that may add work */
    unsigned users;             /* other threads that use the native stream or the operations */
    bool made;
    bool external;             /* the user has the native handle, so there may be work that no operation tells of */
    bool closed;               /* no new driver call may name it */
    bool lost;                 /* it failed of itself, or some of its work was dropped */
    bool refuses_work;         /* the driver has refused a marker at its release, with a fault */
    bool unplaced;             /* its fault is the driver's, which does not say what work has failed */
    bool waited_for_old_fault; /* its fault is from an event that outlived a recovery */
    bool reported;             /* some caller has been told of its fault */
    bool aborted;              /* the driver has been told to drop all that is on it */
    bool has_had_time;         /* for its dropped work to stop */
    bool has_calls;            /* it has had a host function */
    bool needs_quiesce;        /* the driver gave a fault that does not show the end of its work */
    _Atomic bool retired;      /* none of its work runs any more; read without the lock */
    _Atomic(struct weir__waiter *) waiter; /* set once, which releases it */
    int vendor_code;                       /* of its fault */
    char *cause;                           /* likewise; NULL if there was no memory for it */
    weir__saved_error_t *waiter_error;     /* that no timepoint was there to get, or NULL */

    /* Written by whoever has submit ownership, and read without the lock. They release nothing. */
    _Atomic uint64_t last_peer_copy;
    _Atomic uint64_t peers; /* a bit for each device that the pending ones touch */

    /* What capture.h knows. */
    uint64_t capture;         /* the id of the one that it was last seen in, or 0 */
    uint64_t chances;         /* that there have been to begin or join one */
    uint64_t chances_checked; /* those after which the driver has said that there is none */
    uint64_t beginning;       /* the value of the last operation by which Weir itself began or joined one */
    unsigned queriers;        /* threads that are about to query the native stream */
    weir__native_event_t *captured_events;

    /* Of no use outside this folder. */
    weir__link_t operations;
    weir__link_t markers; /* those not known to be executed */
    weir__link_t waits;   /* from the first whose source is not known to have succeeded */
    weir__accesses_t accesses;
    size_t operation_count;
    size_t looked_at; /* the least that the backlog has been since somebody last looked for progress */
    weir__heap_t timepoints[WEIR__TIMEPOINT_KINDS];
    weir__saved_error_t *warning;
    weir__job_t dropper;
    bool held_back; /* `completed` would be higher, but for the reservation */
    bool dropping;
    bool has_dropped_callbacks;
    weir__timeline_t *next_failed;
    uint64_t waiter_room[50]; /* so that a wait, and a close, need no memory */
};

/* Starts a zeroed stream, with a timeline and no native stream; and ends one, however far it got. */
weir_status_t weir__stream_init(weir__stream_t *stream, weir__device_t *device, weir_stream_kind_t kind);
void weir__stream_deinit(weir__stream_t *stream);

void weir__stream_name(weir__stream_t *stream, char out[WEIR__NAME_SIZE]);

/* NULL, with the error set, on failure. */
weir__timeline_t *weir__timeline_create(weir__stream_t *stream);

/* Both take NULL. */
weir__timeline_t *weir__timeline_retain(weir__timeline_t *timeline);
void weir__timeline_release(weir__timeline_t *timeline);

/* The stream's present timeline, retained. */
weir__timeline_t *weir__timeline_of(weir__stream_t *stream);

static inline void weir__stream_lock(weir__stream_t *stream) {
    weir__lock(&stream->lock);
}

static inline void weir__stream_unlock(weir__stream_t *stream) {
    weir__unlock(&stream->lock);
}

static inline void weir__timeline_lock(weir__timeline_t *timeline) {
    weir__stream_lock(timeline->stream);
}

static inline void weir__timeline_unlock(weir__timeline_t *timeline) {
    weir__stream_unlock(timeline->stream);
}

/* OK, NOT_READY or the fault, as far as is known. Takes no lock, and sets no error. */
static inline weir_status_t weir__outcome(weir__sync_point_t point) {
    weir__timeline_t *timeline = point.timeline;
    if (timeline == NULL || point.value <= atomic_load(&timeline->completed)) return WEIR_OK;
    return point.value >= atomic_load(&timeline->failed_from) ? atomic_load(&timeline->native.health) : WEIR_NOT_READY;
}

static inline bool weir__has_failed(weir__timeline_t *timeline) {
    return atomic_load(&timeline->native.health) != WEIR_OK;
}

/* The timeline's fault, else its device's. Takes no lock, and sets no error. */
static inline weir_status_t weir__timeline_health(weir__timeline_t *timeline) {
    return atomic_load(weir__has_failed(timeline) ? &timeline->native.health : &timeline->stream->device->health);
}

/* Whether a host function that runs proves the work ahead of it good. */
static inline bool weir__calls_show_progress(weir__timeline_t *timeline) {
    return (timeline->native.backend.flags & WEIR_BACKEND_STREAM_STOPS_AT_FAULT) != 0;
}

/* Gives the timeline its native stream. A successor that is not yet in use needs no lock. */
void weir__timeline_attach_locked(weir__timeline_t *timeline, const weir_backend_stream_t *native);

/* Notes that the user has the native handle; and that the holder is gone, with whatever work it put there. */
void weir__timeline_expose_locked(weir__timeline_t *timeline);
void weir__timeline_disown_locked(weir__timeline_t *timeline);

/* Notes where an import's work ends at its release. That counts as no work, so a close does not wait for it. */
void weir__timeline_note_release_locked(weir__timeline_t *timeline);
void weir__timeline_note_refusal(weir__timeline_t *timeline); /* of the marker there, with a fault */

/* Whether a driver call may name the native stream. An imported one is off limits without a live handle, and
 * during a close, but for its submitters. */
bool weir__timeline_is_reachable_locked(weir__timeline_t *timeline);

/* Count a thread in and out, as a submitter or else as a user. */
void weir__timeline_enter_locked(weir__timeline_t *timeline, bool submitter);
void weir__timeline_leave_locked(weir__timeline_t *timeline, bool submitter);

/* Gives the zeroed room for `waiter`, and sets that. */
struct weir__waiter *weir__timeline_add_waiter_locked(weir__timeline_t *timeline);

/* A sync point behind all work now on the timeline, seen or not. It does not retain the timeline. The first is
 * behind every marker too. */
weir__sync_point_t weir__timeline_next_locked(weir__timeline_t *timeline);
weir__sync_point_t weir__timeline_end_locked(weir__timeline_t *timeline);

/* Whether a marker lies at or behind the sync point. */
bool weir__is_marked(weir__sync_point_t point);

/* Asks the next submitter for a marker, so that later work cannot keep this sync point from being seen done. */
void weir__timeline_want_locked(weir__sync_point_t point);

/* The two above, for the stream's present timeline, which is retained. */
weir__sync_point_t weir__stream_end(weir__stream_t *stream, bool wanted);

/* Counts whatever the user may have put on the native stream as work: up to a sync point, or, if the stream is Weir's
 * own and external, up to now. */
void weir__timeline_count_work_locked(weir__sync_point_t until);
void weir__timeline_assume_work_locked(weir__timeline_t *timeline);

/* Takes in what the driver has said of everything up to a value. */
enum {
    WEIR__EXECUTED = 1 << 0,
    WEIR__CONFIRMED = 1 << 1,
    WEIR__STOPPED = 1 << 2,
    WEIR__NEEDS_QUIESCE = 1 << 3,
    WEIR__FLUSHED = 1 << 4
};
void weir__timeline_learn_locked(weir__timeline_t *timeline, uint64_t value, unsigned facts);

/* For a host function that begins, and for one that has shown progress. */
void weir__timeline_note_call(weir__timeline_t *timeline, uint64_t value);
void weir__timeline_execute(weir__timeline_t *timeline, uint64_t value);

/* Raises `completed` as far as `executed` and the waits allow, ends the operations up to there, and fires timepoints.
 */
void weir__timeline_advance_locked(weir__timeline_t *timeline);

/* Whether the timeline is known to be healthy and empty. */
bool weir__timeline_is_idle_locked(weir__timeline_t *timeline);

/* Notes that the driver is about to be told to drop the timeline's work. */
void weir__timeline_note_abort_locked(weir__timeline_t *timeline);

/* True only once: a call that did not ask for it gives dropped work time to stop, but no later one is held up too. */
bool weir__timeline_grant_time_locked(weir__timeline_t *timeline);

/* Shuts out all new uses of the native stream, or lets them in again; and whether none is under way. */
void weir__timeline_set_closed_locked(weir__timeline_t *timeline, bool closed);
bool weir__timeline_is_unused_locked(weir__timeline_t *timeline);

#endif
