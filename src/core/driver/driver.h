/* The context that the core's layers share: the backend, its devices and their health, and the one path by which the
 * driver is called. docs/architecture.md has the layers.
 *
 * Lock order: a pool's, or that of the host writes; the driver's `faults`; a stream's; one leaf (device, memory,
 * notifier, waiters); the workers'. An event's lock is taken alone. No two locks of one kind are held together, and
 * none across a driver call or user code. Functions that end in _locked need their object's lock; for others, hold
 * none. Atomics are sequentially consistent unless they say otherwise. */
#ifndef WEIR_CORE_DRIVER_DRIVER_H
#define WEIR_CORE_DRIVER_DRIVER_H

#include "base/error.h"
#include "base/log.h"
#include "base/workers.h"

enum { WEIR__NAME_SIZE = 64, WEIR__PRIORITIES = 2 };

typedef struct weir__driver weir__driver_t;
typedef struct weir__stream weir__stream_t;
struct weir__trace_record;

typedef struct {
    weir_backend_stream_t backend;
    _Atomic weir_status_t health; /* its first fault */
} weir__native_stream_t;

/* What a device's slots and quirks decide for the layers above. */
typedef struct {
    bool may_mark;            /* the core may record events of its own */
    bool may_mark_for_waits;  /* and does, where it could wait for the stream instead */
    bool may_mark_at_once;    /* on a thread that has a timeout */
    bool may_probe_unasked;   /* no framework can capture, so a marker on its stream harms nothing */
    bool stream_needs_waiter; /* a query of a stream cannot tell that its work has succeeded */
    bool warns;               /* but only to a synchronize of the stream */
    bool queries_miss_faults;
    bool queries_harm_captures;
    bool refusals_hide_faults;
    bool stream_calls_block;
    bool calls_block;
    bool frees_block;
    bool graphs_use_streams;
    bool repairs_need_abort;
    unsigned most_waiters; /* in the runtime; beyond that, one thread polls for the rest */
} weir__traits_t;

/* Calls that the driver may hold up. Those of one kind are held up together. */
typedef enum {
    WEIR__QUICK_CALLS,
    WEIR__STREAM_CALLS,
    WEIR__ALLOCATIONS,
    WEIR__UNPINNINGS,
    WEIR__RECORDS,
    WEIR__CALL_KINDS
} weir__call_kind_t;

typedef struct {
    /* Fixed at open. Each layer above keeps what it has for the device behind a pointer of its own. */
    weir__driver_t *driver;
    int index;
    weir_backend_device_t description;
    weir__traits_t traits;
    uint64_t handle;
    weir__stream_t *first_stream; /* the default stream, followed by the secondary */
    struct weir__streams *streams;
    struct weir__memory *memory;
    struct weir__pool *pool;

    /* Counts and flags that release nothing. */
    _Atomic bool active;
    _Atomic uint64_t repairs; /* raised under the lock, when `health` is cleared */
    _Atomic uint64_t native_events;
    _Atomic uint64_t hidden_events[2]; /* the core's own, and a trace's, which keep time */

    weir__condlock_t lock;        /* guards the rest */
    _Atomic weir_status_t health; /* also read without the lock */
    weir__saved_error_t fault;
    unsigned overdue_calls[WEIR__CALL_KINDS]; /* on workers, whose callers have stopped waiting for them */
    weir_memory_range_t *lost_memory;         /* that the user has not taken yet */
    size_t lost_count;
} weir__device_t;

typedef enum {
    WEIR__OPEN,
    WEIR__DRAINING, /* close has begun: handles work, new work is refused */
    WEIR__CLOSED
} weir__phase_t;

/* What lower layers have to ask of higher ones. */
typedef struct {
    /* A device's health has got worse. `told_by` is NULL, or a stream that its caller will fail. */
    void (*device_failed)(weir__device_t *device, const weir__saved_error_t *fault,
                          const weir__native_stream_t *told_by);
    weir_status_t (*record_marker)(weir__stream_t *stream);              /* for a wait, as weir__mark_for_wait */
    void (*replace_released)(weir__stream_t *stream, uint64_t deadline); /* if it has failed, and nobody holds it */
    void (*observe)(weir__driver_t *driver, const struct weir__trace_record *record);
} weir__hooks_t;

struct weir__driver {
    /* Fixed at open. */
    weir_backend_host_t host; /* first, so that the backend's pointer is the driver */
    weir_backend_t backend;
    void *self;
    char version[WEIR__NAME_SIZE];
    weir_backend_options_t *options;
    weir_config_t config; /* with its defaults filled in, and without its strings */
    int device_count;
    weir__device_t *devices;
    weir__hooks_t hooks;
    struct weir__observers *observers;
    struct weir__waiters *waiters;

    _Atomic int observer_count;       /* of those that listen now; releases nothing */
    _Atomic int close_observer_count; /* of those among them that follow the device's work; likewise */
    _Atomic bool keeps_history;       /* likewise */
    _Atomic int64_t step;             /* for the history; likewise */
    _Atomic uint32_t stream_count;    /* only a counter */
    _Atomic weir__phase_t phase;      /* after raising it, interrupt every stream and pool */
    weir__log_t log;
    weir__workers_t workers;
    weir__rundown_t calls;         /* threads that use the backend, where no timeline counts them */
    weir__condlock_t faults;       /* held while a fault passes from stream to stream */
    _Atomic unsigned propagations; /* faults whose consequences are still being drawn; lowered under that lock */
};

#define WEIR__EACH_DEVICE(device, driver)                                                                              \
    for (weir__device_t * (device) = (driver)->devices;                                                                \
         (device) != NULL && (device) < (driver)->devices + (driver)->device_count; (device)++)

static inline bool weir__has_quirk(const weir__device_t *device, uint64_t quirk) {
    return (device->description.quirks & quirk) != 0;
}

static inline bool weir__can(const weir__device_t *device, uint64_t capability) {
    return (device->description.capabilities & capability) != 0;
}

static inline bool weir__has_queries(const weir__driver_t *driver) {
    return driver->backend.stream_query != NULL && driver->backend.event_query != NULL;
}

/* ---- Life. A zeroed driver can be destroyed, however far it got. ---- */

weir_status_t weir__driver_open(weir__driver_t *driver, const weir_config_t *config);
void weir__driver_close(weir__driver_t *driver);
void weir__driver_destroy(weir__driver_t *driver);

/* STALE_HANDLE once close has begun. */
weir_status_t weir__check_open(const weir__driver_t *driver);

/* What a wait gives when close ends it. */
weir_status_t weir__fail_closed(void);

/* Keeps the backend open. Fails in a callback, and once the runtime is closed. */
weir_status_t weir__driver_enter(weir__driver_t *driver);

static inline weir_status_t weir__driver_leave(weir__driver_t *driver, weir_status_t status) {
    weir__rundown_leave(&driver->calls);
    return status;
}

/* ---- Calls. The caller keeps the backend open: as above, or as a timeline's submitter or user. ---- */

typedef struct {
    weir__device_t *device;
    const weir__native_stream_t *stream; /* that the call is about, or NULL */
    uint64_t repairs;                    /* a device fault from before a later repair is out of date */
    void *saved;
    bool guarded; /* against the process's exit */
    bool switched;
    bool relaxed;
    int capture_mode; /* that the thread had, if `relaxed` */
} weir__binding_t;

/* Unbind also if the bind failed, with the call's status. That keeps any fault of the device, and returns the status.
 * Any fault of the stream is for the caller to report. */
weir_status_t weir__bind(weir__binding_t *out, weir__device_t *device, const weir__native_stream_t *stream);
weir_status_t weir__unbind(const weir__binding_t *binding, weir_status_t status);

/* The same for a call that does not just enqueue, which another stream's capture could forbid in the thread's mode. */
weir_status_t weir__bind_relaxed(weir__binding_t *out, weir__device_t *device, const weir__native_stream_t *stream);

/* Call a slot, with the arguments after `self` and `device`. The second is for the slots that enqueue. */
#define WEIR__CALL(...) WEIR__CALL_WITH(weir__bind_relaxed, __VA_ARGS__)
#define WEIR__CALL_QUEUED(...) WEIR__CALL_WITH(weir__bind, __VA_ARGS__)
#define WEIR__CALL_WITH(bind, on, stream, slot, ...)                                                                   \
    __extension__({                                                                                                    \
        weir__binding_t binding_;                                                                                      \
        weir_status_t status_ = bind(&binding_, on, stream);                                                           \
        const weir__driver_t *driver_ = binding_.device->driver;                                                       \
        if (status_ == WEIR_OK) status_ = driver_->backend.slot(driver_->self, binding_.device->index, __VA_ARGS__);   \
        weir__unbind(&binding_, status_);                                                                              \
    })

/* The id of the stream's capture, or 0. A fault counts as none, and is left for the next call to find. */
weir_status_t weir__driver_capture_of(weir__device_t *device, const weir__native_stream_t *stream, uint64_t *out);

/* Has the driver set the device up, unless it has. A failure is left for the next call to find. */
void weir__device_activate(weir__device_t *device);

/* Makes a native stream, and has the user's `init_stream` set it up. */
weir_status_t weir__driver_create_stream(weir__device_t *device, const weir__native_stream_t *reporter,
                                         weir_priority_t priority, const weir_backend_options_t *options,
                                         weir_backend_stream_t *out);

/* Runs a submit function, and maps its result. */
weir_status_t weir__driver_submit(weir__device_t *device, const weir__native_stream_t *stream, weir_submit_fn fn,
                                  void *arg);

typedef struct {
    const weir_copy_range_t *ranges;
    size_t count;
    weir_copy_t direction;
    uint32_t flags; /* WEIR_BACKEND_COPY_ */
    bool one_by_one;
} weir__driver_copies_t;

/* Queues them, in one call if the backend can. `*out_any_queued` is set if some may have been. */
weir_status_t weir__driver_copy(weir__device_t *device, const weir__native_stream_t *stream,
                                const weir__driver_copies_t *copies, bool *out_any_queued);

/* Activates the device, and lets it copy to and from the peer. */
weir_status_t weir__driver_enable_peer(weir__device_t *device, const weir__device_t *peer);

typedef enum { WEIR__BY_QUERY, WEIR__BY_SYNCHRONIZE, WEIR__BY_QUIESCE } weir__asking_t;

/* Asks about an event on the stream, or with NULL about the stream. `*out_ended` says whether the answer shows that the
 * work has ended. After OK, a vendor code in the thread's error is a warning. */
weir_status_t weir__driver_ask(weir__device_t *device, const weir__native_stream_t *stream, void *const *event,
                               weir__asking_t how, bool *out_ended);

static inline weir_backend_stream_t weir__native_import(void *native, uint64_t flags) {
    return (weir_backend_stream_t){sizeof(weir_backend_stream_t), native, NULL, WEIR_BACKEND_STREAM_IMPORTED | flags};
}

/* Closes one of the backend's imports and opens another; either may be NULL. It does both or neither. */
weir_status_t weir__driver_exchange_import(weir__device_t *device, const weir_backend_stream_t *old,
                                           weir_backend_stream_t *fresh);

/* The slots that may be called with no device bound. */
void weir__driver_release_import(const weir__device_t *device, const weir_backend_stream_t *import);
weir_status_t weir__driver_stream_fault(const weir__device_t *device, const weir__native_stream_t *stream);
weir_status_t weir__driver_current_device(weir__driver_t *driver, weir__device_t **out);
weir_status_t weir__driver_memory_info(weir__device_t *device, uint64_t *out_free, uint64_t *out_total);
weir_status_t weir__driver_check_options(weir__device_t *device, const weir_backend_options_t *options);

/* ---- A device's health ---- */

/* Gives the device the fault, unless it has one that is as bad. */
void weir__device_fail(weir__device_t *device, const weir__saved_error_t *fault);

/* Its status is OK if there is none. */
weir__saved_error_t weir__device_fault(weir__device_t *device);

/* Sets the error to the fault and what to do about it, and returns it; or returns OK if there is none. */
weir_status_t weir__device_report(weir__device_t *device);

/* Appends the step that mends a stream's fault: `for_stream`, unless the device has one too. */
void weir__device_advise(const weir__device_t *device, const char *for_stream);

/* Has the driver drop all work on the device, and mend it. */
weir_status_t weir__device_abort(weir__device_t *device);
weir_status_t weir__device_repair(weir__device_t *device, uint64_t flags);

/* Keeps a range whose data a repair has lost; and moves the oldest of them to `out`, giving their number. */
weir_status_t weir__device_keep_lost(weir__device_t *device, weir_memory_range_t range);
size_t weir__device_take_lost(weir__device_t *device, weir_memory_range_t *out, size_t capacity);

/* Adds the device in front of the error if `status` is one, and returns it. */
weir_status_t weir__annotate_device(const weir__device_t *device, weir_status_t status);

static inline bool weir__is_device_wide(weir_status_t status) {
    return status == WEIR_ERROR_DEVICE_FAULT || status == WEIR_ERROR_DEVICE_LOST;
}

static inline weir_log_level_t weir__level_of(weir_status_t fault) {
    return fault == WEIR_ERROR_ABORTED ? WEIR_LOG_WARNING : WEIR_LOG_ERROR;
}

/* A caller who is told of a fault usually sees its consequences too: failed streams, the log, `dropped` callbacks. The
 * wait for them is short, since a callback may need a lock of the caller's. */
void weir__propagation_begin(weir__driver_t *driver);
void weir__propagation_end(weir__driver_t *driver);
void weir__propagation_await(weir__driver_t *driver, uint64_t deadline);

/* Returns once any fault that the caller has seen on one stream has reached those that wait for it. */
static inline void weir__propagation_pass(weir__driver_t *driver) {
    weir__lock(&driver->faults);
    weir__unlock(&driver->faults);
}

#endif
