/* The state of one runtime on AscendCL. The locks here are leaves, and none is held across a call into the driver. */
#ifndef WEIR_BACKENDS_ACL_SESSION_H
#define WEIR_BACKENDS_ACL_SESSION_H

#include <stdatomic.h>

#include "backends/acl/api.h"
#include "base/list.h"
#include "base/waiting.h"

enum { WEIR__ACL_MOST_DEVICES = 128, WEIR__ACL_ALIGNMENT = 64 };

/* How long a failure may take to show in full: for the driver's callback to follow the device's status, and for the
 * stream to drain, or its context to stop, after the callback. */
#define WEIR__ACL_GRACE WEIR_MS(250)

typedef struct weir__acl_session weir__acl_session_t;
typedef struct weir__acl_device weir__acl_device_t;

typedef struct {
    weir_status_t status;
    int code;
    char text[340];
} weir__acl_error_t;

/* Counts of a device's aborts, by any runtime. The driver leaves no trace of the work that one drops. */
typedef struct {
    uint64_t changes; /* beginnings and ends */
    uint64_t successes;
} weir__acl_aborts_t;

/* A launch of a graph, for each stream inside that. */
typedef struct {
    int32_t id;      /* or -1, if the driver does not name them */
    uint64_t number; /* among the stream's records */
} weir__acl_launch_t;

/* A stream, Weir's or imported. Atomics release nothing unless they say so. */
typedef struct weir__acl_stream {
    /* Fixed once it is in use. */
    weir__acl_device_t *device;
    void *native;
    bool imported;
    bool stops;                       /* Weir has put it in stop mode */
    weir__acl_aborts_t device_aborts; /* when it was made or imported */

    /* Ordered by the core, which enqueues one call at a time. */
    bool subscribed;               /* to the report thread */
    _Atomic uint64_t records;      /* and launches of graphs, that the driver has taken */
    struct weir__acl_relay *relay; /* an import's, once it has had a host function */

    /* These are failures.c's, and guarded by its lock. */
    struct {
        weir__link_t link;
        bool listening;
        int32_t id;
        bool gone; /* the native stream has been destroyed */
        weir__acl_launch_t *launches;
        size_t launch_count;
        size_t launch_capacity;
    } listener;
    _Atomic uint64_t failed_at; /* when Weir learnt that it has failed, or may have; releases the next two */
    int failure_code;
    const char *failure;
    _Atomic uint64_t doubts; /* failures that may have been its own */
    _Atomic bool aborted;    /* an abort has begun */
    _Atomic uint64_t aborts; /* that have succeeded */

    /* These are trust.c's. */
    _Atomic uint64_t fired;          /* the highest number of a record or launch that has been seen to end */
    _Atomic uint64_t doubts_cleared; /* by a synchronize */
    _Atomic uint64_t good_since;     /* the work that is not known to be good began after this time */
    _Atomic uint64_t failures_seen;  /* the device's count, when that last read as normal */
    _Atomic uint64_t suspect_since;

    /* These are collect.c's. Whoever sets the flag has the rest, and clearing it releases them. */
    _Atomic bool collecting;
    _Atomic bool released; /* an import that may no longer be named; set before `collecting` is read */
    void *probe;
    bool probing;
    uint64_t collected_at;
    uint64_t expiries;

    /* The driver tells of a failed task once, to the first synchronize. So those take turns, and the fault is kept. */
    weir__condlock_t lock; /* guards the rest */
    bool synchronizing;
    int32_t patience;        /* of the next synchronize, in milliseconds */
    _Atomic bool faulted;    /* also read without the lock; releases `fault` */
    weir__acl_error_t fault; /* fixed from then on */
} weir__acl_stream_t;

/* All but `native` changes only in a record. The stream lives for as long as the core asks about that. */
typedef struct {
    void *native;
    weir__acl_stream_t *stream;
    uint64_t number; /* among the stream's records */
    uint64_t time;
    uint64_t aborts; /* of the stream and its device, until then */
} weir__acl_event_t;

struct weir__acl_device {
    int index;
    weir__acl_session_t *session;
    _Atomic(void *) context;                   /* the default one, or NULL until the device is in use */
    _Atomic bool damaged;                      /* a hardware fault has been seen and not yet mended; releases nothing */
    _Atomic(struct weir__acl_damage *) damage; /* read before a device abort; whoever exchanges it out owns it */

    /* Guarded by the session's lock. */
    bool has_report_thread;
    uv_thread_t report_thread;
    size_t subscribers;
    weir__link_t relays;
    bool launched;   /* since the report thread last timed out */
    bool has_strays; /* the driver may hold callbacks that no token stands for */
};

struct weir__acl_session {
    /* Fixed at open. */
    const weir_backend_host_t *host;
    cpu_set_t affinity;
    weir__acl_api_t api; /* without the functions that the chip lacks */
    char chip[64];
    bool has_few_events;
    bool can_capture;
    bool halts_at_faults;   /* a failed task holds up its stream until the host has collected the report */
    bool lacks_monitor;     /* and no thread of the driver's does that */
    bool hears_of_failures; /* the driver calls back when a task fails */
    bool hears_of_destroys; /* and when a stream is destroyed */
    bool stops_at_faults;   /* acl.failure_mode=stop */
    bool pads_pinned_memory;
    int device_count;

    weir__condlock_t lock;
    bool closing; /* guarded by the lock */
    weir__acl_device_t devices[WEIR__ACL_MOST_DEVICES];
};

static inline const weir__acl_api_t *weir__acl_api_of(const weir__acl_stream_t *stream) {
    return &stream->device->session->api;
}

/* Whether Weir hears of a failed task before its stream goes on. */
static inline bool weir__acl_hears_in_time(const weir__acl_session_t *session) {
    return session->hears_of_failures && session->halts_at_faults;
}

#endif
