/* Weir: streams, events, memory and recovery for accelerators.
 *
 * These rules hold for every call, and are not repeated below.
 *
 * Threads.   Any thread may make any call, also while another destroys the same object or closes its runtime.
 * Handles.   They are plain values. An id of 0 is "none"; a live id is below 2^63 and is never issued again.
 *            A handle that is zero, gone or of another kind gives WEIR_ERROR_STALE_HANDLE. In a forked child, an
 *            inherited one gives WEIR_ERROR_FORKED.
 * Arguments. A NULL pointer that is not marked optional, an unknown flag or enum value, and handles of different
 *            runtimes in one call give WEIR_ERROR_INVALID_ARGUMENT. Strings are copied.
 * Structs.   Set struct_size to the sizeof your struct. Zero fields and NULL options mean the defaults. Fields that
 *            this version does not know must be zero in an input, and are zeroed in an output.
 * Failures.  A call that fails changes nothing and leaves its outputs alone, unless it says otherwise. Any call may
 *            give WEIR_ERROR_OUT_OF_MEMORY, and any that uses the driver may give the driver's error.
 * Contexts.  A call binds the device that it needs, and puts back the vendor context that the thread had. On Ascend,
 *            a thread that had none keeps that device's.
 * Capture.   While a stream captures a graph, whoever began that, a call that cannot be replayed gives
 *            WEIR_ERROR_CAPTURING. "Graphs", below, lists them.
 * Throwing.  A callback that runs on the caller's thread may throw a C++ exception. Weir finishes the call, and the
 *            exception then leaves it; of several, the first does. A submit function or converter that throws fails
 *            the call, a host function faults its stream, and a visit or a dispatch ends early. On a thread of Weir's
 *            or the driver's nobody can catch one, and it ends the process. Host functions, `dropped` callbacks and the
 *            log callback usually run there. No callback may leave by longjmp.
 * Blocking.  Each call is marked with one of:
 *              [local]    does not wait, and makes no driver call unless it says so;
 *              [driver]   may call the driver, and does not wait for the device's work;
 *              [enqueues] may block where the driver cannot queue the work or make the stream at once, and while the
 *                         stream is being rebuilt. After `enqueue_timeout` it gives TIMEOUT, and has enqueued nothing;
 *              [waits]    waits up to its timeout or the time that it names. A fault, an abort, a stop or a close
 *                         wakes it.
 *            Host functions, `dropped` callbacks and the log callback may make only [local] calls. The others give
 *            WEIR_ERROR_WOULD_DEADLOCK there, rather than wait or call the driver. Only a [waits] call is sure to end:
 *            the others may be stuck inside the vendor's own call, as they are while the driver's queue is full.
 */
#ifndef WEIR_WEIR_H
#define WEIR_WEIR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(WEIR_BUILDING_STATIC) /* whoever links a static copy must not export it */
#define WEIR_API __attribute__((visibility("default")))
#else
#define WEIR_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define WEIR_VERSION_MAJOR 0 /* the version of these headers */
#define WEIR_VERSION_MINOR 3 /* its second number */
#define WEIR_VERSION_PATCH 0 /* and its third */

/* clang-format off */
/* An open backend. */
typedef struct { uint64_t id; } weir_runtime_t;
/* A card. */
typedef struct { uint64_t id; } weir_device_t;
/* A queue of work. */
typedef struct { uint64_t id; } weir_stream_t;
/* A point in a stream's work. */
typedef struct { uint64_t id; } weir_event_t;
/* A queue of completion callbacks. */
typedef struct { uint64_t id; } weir_notifier_t;
/* Captured work. */
typedef struct { uint64_t id; } weir_graph_t;
/* clang-format on */

/* ---- Status ---- */

/* STREAM_FAULT, DEVICE_FAULT, DEVICE_LOST and ABORTED are the "faults": they stick to a stream until it is recovered.
 * None of them means that the device has let go of your memory; a recovery that returned WEIR_OK does. */
typedef enum {
    WEIR_OK = 0,                     /* success */
    WEIR_NOT_READY = 1,              /* a query's "not known to be done"; not a failure */
    WEIR_ERROR_TIMEOUT = 2,          /* the wait ended, the work goes on */
    WEIR_ERROR_INVALID_ARGUMENT = 3, /* the message says which */
    WEIR_ERROR_STALE_HANDLE = 4,     /* its object is gone */
    WEIR_ERROR_OUT_OF_MEMORY = 5,    /* on the device or the host */
    WEIR_ERROR_EXHAUSTED = 6,        /* no stream, event, thread or descriptor left */
    WEIR_ERROR_UNSUPPORTED = 7,      /* this backend cannot do it */
    WEIR_ERROR_UNAVAILABLE = 8,      /* no such backend, vendor library or device */
    WEIR_ERROR_WOULD_DEADLOCK = 9,   /* not allowed in this callback */
    WEIR_ERROR_FORKED = 10,          /* the handle is the parent process's */
    WEIR_ERROR_STREAM_FAULT = 11,    /* fixed by weir_stream_recover */
    WEIR_ERROR_DEVICE_FAULT = 12,    /* fixed by weir_device_recover */
    WEIR_ERROR_DEVICE_LOST = 13,     /* only a restart helps */
    WEIR_ERROR_ABORTED = 14,         /* dropped by abort, stop, recovery or close */
    WEIR_ERROR_BACKEND = 15,         /* any other vendor error */
    WEIR_ERROR_CAPTURING = 16        /* not possible in a graph capture, which goes on */
} weir_status_t;

/* [local] The enumerator's name, such as "WEIR_ERROR_TIMEOUT", or "unknown status". The string is static. */
WEIR_API const char *weir_status_name(weir_status_t status);

/* [local] This thread's last failure on one line: the call, device, stream, cause, vendor code and what to do next.
 * Never NULL. The text is Weir's, and stays until the thread's next failure or notification. */
WEIR_API const char *weir_last_error(void);

/* [local] The vendor's code (or the host function's result) behind weir_last_error(), or 0 if there was none. */
WEIR_API int weir_last_vendor_code(void);

/* [local] The library's version, such as "0.3.0". The string is static. */
WEIR_API const char *weir_version(void);

/* Timeouts are relative nanoseconds. 0 does not wait, and gives WEIR_ERROR_TIMEOUT if the work is not done. */
#define WEIR_FOREVER UINT64_MAX

/* A timeout of that many milliseconds. */
#define WEIR_MS(ms) ((uint64_t)(ms)*1000000u)

/* ---- Runtime ---- */

/* How serious a log message is. */
typedef enum { WEIR_LOG_ERROR = 0, WEIR_LOG_WARNING = 1, WEIR_LOG_INFO = 2, WEIR_LOG_DEBUG = 3 } weir_log_level_t;

/* Receives messages of every level, on any thread and maybe on several at once, but never after close has returned.
 * The message is one line, valid during the call. */
typedef void (*weir_log_fn)(weir_log_level_t level, const char *message, void *arg);

/* What a thread does while it waits. */
typedef enum {
    WEIR_WAIT_HYBRID = 0, /* spin for some microseconds, then sleep */
    WEIR_WAIT_BLOCK = 1,  /* sleep at once */
    WEIR_WAIT_SPIN = 2    /* never sleep */
} weir_wait_policy_t;

/* Sets up a native stream that Weir has just made, before its first use: also each one that replaces another. It may
 * run on a thread of Weir's, with the device bound. It may call the vendor, and make Weir's [local] calls. A result
 * other than 0 destroys the stream, and fails the call that needed it with BACKEND and that vendor code. */
typedef int (*weir_init_stream_fn)(void *native, weir_device_t device, void *arg);

/* How to open a runtime. */
typedef struct {
    size_t struct_size;
    const char *backend;             /* tried in order: "acl", "auto,sim", "./libmine.so"; NULL is "auto" */
    const char *options;             /* "sim.devices=2,acl.library=/opt/x/libascendcl.so" */
    weir_log_fn log;                 /* NULL: stderr gets races, a monitor's findings and what WEIR_LOG asks for */
    void *log_arg;                   /* passed to `log` */
    uint32_t pool_streams;           /* leasable streams per device; default 32, at most 65,536 */
    uint32_t shared_streams;         /* per device and priority; default 32, at most 65,536 */
    uint32_t max_events;             /* native events per device; default: what the backend allows */
    weir_wait_policy_t wait_policy;  /* hybrid by default */
    uint64_t enqueue_timeout;        /* in nanoseconds; default: the option of that name, in seconds, or else 600 s */
    weir_init_stream_fn init_stream; /* optional */
    void *init_stream_arg;           /* passed to it */
} weir_config_t;

/* [driver] Opens the first backend of the list that has a device. `config` is optional. Activates no device.
 * "auto" stands for the hardware backends, and WEIR_BACKEND replaces a list that holds it. WEIR_OPTIONS supplies the
 * keys that `options` leaves unset. Weir's threads get the CPU affinity that the calling thread has now.
 * Fails with INVALID_ARGUMENT for an unknown name, key or value, with UNAVAILABLE and each candidate's reason when
 * none opens, and with the backend's own error when one is present but broken. */
WEIR_API weir_status_t weir_runtime_open(const weir_config_t *config, weir_runtime_t *out);

/* [waits] Waits for the pending work, and closes the runtime. New work is refused from the start of the call.
 *
 * Work that is not done at the timeout is aborted, and the call gives TIMEOUT. The runtime is closed all the same:
 * every handle ends, pending notifications run with ABORTED, `dropped` callbacks finish, and the memory is freed.
 *
 * Aborted work gets at least 100 ms to stop. Memory that it may still touch is freed when it ends. If Weir cannot see
 * it end, it keeps that memory and logs so. Inside a submit function the call gives WOULD_DEADLOCK. */
WEIR_API weir_status_t weir_runtime_close(weir_runtime_t runtime, uint64_t timeout);

/* [local] The name of the backend that opened. The string is good until close. */
WEIR_API weir_status_t weir_runtime_backend(weir_runtime_t runtime, const char **out_name);

/* [local] The version of the vendor's library, for people to read. The string is good until close. */
WEIR_API weir_status_t weir_runtime_driver_version(weir_runtime_t runtime, const char **out_version);

/* [local] Replaces `enqueue_timeout` for this thread's calls, in every runtime; 0 undoes that. Gives what it was. */
WEIR_API uint64_t weir_set_enqueue_timeout(uint64_t timeout);

/* Says whether to stop waiting. It may make any call, but not on a stream that the waiting call enqueues on. */
typedef bool (*weir_interrupt_fn)(void *arg);

/* [local] For an interpreter's Ctrl-C: while this thread waits, it calls `fn` every 20 ms. Once that has returned true,
 * the thread's waits end as they do at their timeout, until the next call of this. NULL undoes it. Recoveries, closes
 * and calls that the driver holds up go on regardless. */
WEIR_API void weir_set_interrupt(weir_interrupt_fn fn, void *arg);

/* [waits] For a process whose framework is about to shut the driver down, ahead of exit(). Call it after the last
 * close. Weir's threads get 250 ms to leave the driver, and stay out of it, so what a close has left to them is never
 * freed. They go on if this thread waits for Weir again, and after 10 s if a host function is still pending.
 * Where only [local] calls are allowed, it does nothing. */
WEIR_API void weir_prepare_exit(void);

/* ---- Devices ---- */

/* Every call works without these, except weir_event_elapsed and weir_capture_begin. */
enum {
    WEIR_CAP_TIMING = 1 << 0,            /* without it, elapsed time is UNSUPPORTED */
    WEIR_CAP_PRIORITY = 1 << 1,          /* without it, a priority is only a label */
    WEIR_CAP_ASYNC_COPY = 1 << 2,        /* without it, copies and fills block the caller */
    WEIR_CAP_ASYNC_HOST_FN = 1 << 3,     /* without it, a launch blocks and runs the function on the caller's thread */
    WEIR_CAP_CROSS_DEVICE_WAIT = 1 << 4, /* without it, a wait on another device's work blocks the caller */
    WEIR_CAP_ABORT = 1 << 5,             /* without it, aborted work runs to its end */
    WEIR_CAP_CAPTURE = 1 << 6            /* without it, graph capture is UNSUPPORTED */
};

enum { WEIR_DEVICE_LAZY = 1 << 0 }; /* bind the vendor's context only if the device is already in use */

/* What a device is, and how it is. */
typedef struct {
    size_t struct_size;
    char name[64];         /* the vendor's */
    uint64_t capabilities; /* WEIR_CAP_ flags */
    int32_t index;         /* the vendor's number for it */
    weir_status_t health;  /* as last known: OK, ABORTED (stopped), DEVICE_FAULT or DEVICE_LOST */
    size_t block_padding;  /* bytes that kernels may touch behind a block that you cut from a larger allocation */
} weir_device_info_t;

/* [local] The number of devices, at least 1. */
WEIR_API weir_status_t weir_device_count(weir_runtime_t runtime, int *out);

/* [local] A device, by the vendor's numbering; its handle lives until close. INVALID_ARGUMENT if out of range. */
WEIR_API weir_status_t weir_device_get(weir_runtime_t runtime, int index, weir_device_t *out);

/* [local] Describes the device. */
WEIR_API weir_status_t weir_device_info(weir_device_t device, weir_device_info_t *out);

/* [waits] Waits for the work now on every stream that Weir made, then carries out the deferred frees that are due.
 * Gives the first fault that it finds without waiting for the other streams, or TIMEOUT. */
WEIR_API weir_status_t weir_device_synchronize(weir_device_t device, uint64_t timeout);

/* [driver] This thread's last choice, else the device that the vendor has bound to it, else device 0.
 * It is [local] on a thread that has chosen. */
WEIR_API weir_status_t weir_current_device(weir_runtime_t runtime, weir_device_t *out);

/* [driver] Chooses this thread's device, and leaves the vendor's context bound so that the caller can launch kernels.
 * `flags` is 0 or WEIR_DEVICE_LAZY. */
WEIR_API weir_status_t weir_set_current_device(weir_device_t device, uint32_t flags);

/* ---- Stream pool ---- */

/* A stream's priority. */
typedef enum { WEIR_PRIORITY_NORMAL = 0, WEIR_PRIORITY_HIGH = 1 } weir_priority_t;

/* Rather than wait, take a stream that still runs its last holder's work, and inherit that work and its faults. */
enum { WEIR_ACQUIRE_ALLOW_DRAINING = 1 << 0 };

/* How to lease a stream. */
typedef struct {
    size_t struct_size;
    const char *name;         /* for messages and stream info; cut to 63 bytes, between characters */
    weir_priority_t priority; /* normal by default */
    uint32_t flags;           /* WEIR_ACQUIRE_ flags */
} weir_acquire_options_t;

/* The state of a device's stream pool. */
typedef struct {
    size_t struct_size;
    uint32_t capacity; /* the most streams that it holds */
    uint32_t idle;     /* healthy, empty and free to take */
    uint32_t held;     /* leased, or current on some thread */
    uint32_t draining; /* let go with work pending; idle + held + draining <= capacity */
} weir_pool_info_t;

/* [waits] Leases a stream that nobody else holds. The caller must release it. `options` is optional.
 *
 * It takes the first of these that it can get: an idle stream of that priority, a new one, an idle one remade with that
 * priority, and, if `flags` allows, one that still has work (which keeps its priority). Otherwise it waits.
 * Fails with EXHAUSTED at the timeout, naming the holders, or with the device's fault. */
WEIR_API weir_status_t weir_stream_acquire(weir_device_t device, const weir_acquire_options_t *options,
                                           uint64_t timeout, weir_stream_t *out);

/* [local] Gives back a leased or imported stream. Its pending work goes on. For other streams it does nothing.
 *
 * The handle stays valid while the stream is current on some thread, or a guard will restore it. A second release gives
 * STALE_HANDLE.
 *
 * For an imported stream, outside a host function, Weir may record an event so that it can see the remaining work end.
 * It also waits up to 100 ms for its own thread to leave the driver. A synchronize that is still waiting for the
 * framework's work gets ABORTED. */
WEIR_API weir_status_t weir_stream_release(weir_stream_t stream);

/* [local] The next of the device's shared streams, in rotation: for callers that never give a stream back. It is
 * never a pooled one, and its handle lives until close. */
WEIR_API weir_status_t weir_stream_shared(weir_device_t device, weir_priority_t priority, weir_stream_t *out);

/* [driver] Wraps a native stream of this device, NULL included. Release the handle when you are done.
 *
 * The stream stays yours. Weir never destroys, pools or rebuilds it, and touches it only in calls that name it or
 * as weir_stream_watch says. If you queue launches for a thread of your own, use weir_stream_import_with.
 *
 * Keep the native stream alive until the release, and until the work that you have asked Weir about has ended. Queries,
 * synchronizes, notifications and deferred frees all ask. After TIMEOUT or NOT_READY a thread of Weir's may still be in
 * the driver, so ask Weir again, not the driver, whether that work has ended.
 *
 * Fails with INVALID_ARGUMENT, where the driver can tell, for a stream of another device or CUDA context, for CUDA's
 * per-thread stream, and for an out-of-order OpenCL queue; and with UNSUPPORTED on a CANN that has no failure callback.
 */
WEIR_API weir_status_t weir_stream_import(weir_device_t device, void *native, weir_stream_t *out);

/* Returns once all that the stream's owner had queued when this began is on the native stream. It runs on a worker with
 * the device bound, one call at a time for each import. It may block and call the vendor, and make Weir's [local]
 * calls.
 *
 * An error says that none of the rest will be launched. The stream then fails, with ABORTED after ABORTED and else with
 * STREAM_FAULT; weir_host_error gives that a message. */
typedef weir_status_t (*weir_flush_fn)(void *arg);

/* How to import a stream. */
typedef struct {
    size_t struct_size;
    const char *name;    /* as for acquire */
    weir_flush_fn flush; /* optional: for an owner that launches from a queue, as torch_npu does */
    void (*release)(
        void *arg); /* optional: runs once after the last flush, on any thread, with a host function's rules */
    void *arg;      /* passed to both */
} weir_import_options_t;

/* [driver] The same, with `options`, which is optional. After a failure no callback runs.
 *
 * Weir flushes before it relies on what is on the stream. A call with a timeout waits for that until its timeout, a
 * call that enqueues until `enqueue_timeout`, and a query for 20 ms. Notifications and deferred frees do not wait for
 * it, and a release may leave its last flush and event to a worker: keep the native stream alive until `release` runs.
 */
WEIR_API weir_status_t weir_stream_import_with(weir_device_t device, void *native, const weir_import_options_t *options,
                                               weir_stream_t *out);

/* [local] The device's default stream. It is not the vendor's NULL stream, and is ordered with no other stream. Its
 * handle lives until close. */
WEIR_API weir_status_t weir_default_stream(weir_device_t device, weir_stream_t *out);

/* [local] A second stream of the same kind as the default one. */
WEIR_API weir_status_t weir_secondary_stream(weir_device_t device, weir_stream_t *out);

/* [driver] Brings the pool's flags up to date, and counts them. Like acquire, it replaces released streams that
 * have faulted; it gives their dropped work up to 20 ms, once, to stop. */
WEIR_API weir_status_t weir_pool_info(weir_device_t device, weir_pool_info_t *out);

/* ---- Current stream ---- */

/* clang-format off */
/* A guard's state. Put it on the stack, and leave it alone. */
typedef struct { uint64_t opaque[4]; } weir_guard_t;
/* clang-format on */

/* [local] This thread's current stream on the device: at first the default stream. Takes no lock. */
WEIR_API weir_status_t weir_current_stream(weir_device_t device, weir_stream_t *out);

/* [local] Makes the stream current for this thread on its device, which holds it until the thread switches away or
 * exits. Adds no ordering and leaves the current device alone. `out_previous` is optional; the handle that it gets is
 * already stale if that stream was released and held by nothing else. */
WEIR_API weir_status_t weir_set_current_stream(weir_stream_t stream, weir_stream_t *out_previous);

/* [local] Makes the stream current until weir_guard_exit, and holds the stream that it will restore. */
WEIR_API weir_status_t weir_guard_enter(weir_guard_t *guard, weir_stream_t stream);

/* [local] Restores the stream that was current at entry, on the thread that entered. Exit guards innermost first. One
 * that exits out of order gives INVALID_ARGUMENT, logs a warning, and takes effect when the guards inside it have
 * exited; a second try is harmless. If the runtime has closed meanwhile, it ends the guard and gives STALE_HANDLE. */
WEIR_API weir_status_t weir_guard_exit(weir_guard_t *guard);

/* ---- Streams ---- */

/* Where a stream came from. */
typedef enum {
    WEIR_STREAM_DEFAULT = 0,
    WEIR_STREAM_SECONDARY = 1,
    WEIR_STREAM_POOLED = 2,
    WEIR_STREAM_SHARED = 3,
    WEIR_STREAM_IMPORTED = 4
} weir_stream_kind_t;

enum {
    WEIR_STREAM_FLAG_HELD = 1 << 0,     /* its handle is live */
    WEIR_STREAM_FLAG_IN_CALL = 1 << 1,  /* a thread is enqueuing work that is not yet counted */
    WEIR_STREAM_FLAG_UNMARKED = 1 << 2, /* Weir adds no events here, so `completed` may grow only when it is empty */
    WEIR_STREAM_FLAG_OWN_WORK_FIRST = 1 << 3, /* when last seen, it had not yet come to the wait of `waiting_on` */
    WEIR_STREAM_FLAG_CAPTURING = 1 << 4,      /* when last seen, it was capturing a graph */
    WEIR_STREAM_FLAG_AWAITED = 1 << 5,  /* an event, a probe, a wait or a notification has yet to see its work end */
    WEIR_STREAM_FLAG_STOPPING = 1 << 6, /* it has been aborted, and its work has not been seen to end */
    WEIR_STREAM_FLAG_WATCHED = 1 << 7   /* an import that a monitor probes */
};

/* What Weir knows of a stream. */
typedef struct {
    size_t struct_size;
    char name[64];            /* from acquire, or else that of its kind */
    char work[64];            /* name of the oldest work not known to be done, or "" */
    weir_stream_t stream;     /* its latest handle, which is stale for a pool slot that nobody holds */
    weir_stream_t waiting_on; /* none, unless it is behind another stream's recording */
    weir_device_t device;     /* that it runs on */
    uint64_t generation;      /* grows when the native stream is replaced */
    uint64_t submitted;       /* launches, submits, copies and fills that Weir accepted */
    uint64_t completed;       /* those last known to be done, or dropped by a recovery */
    weir_stream_kind_t kind;  /* where it came from */
    weir_priority_t priority; /* as it was made */
    weir_status_t health;     /* OK or the first fault, as last known */
    int32_t vendor_code;      /* of that fault */
    int32_t holder;           /* the kernel's id of the thread that acquired or imported it, while it is held; else 0 */
    uint32_t flags;           /* WEIR_STREAM_FLAG_ flags */
    uint64_t progress;        /* changes whenever Weir sees work end, whoever submitted it */
} weir_stream_info_t;

enum { WEIR_ACCESS_READ = 1 << 0, WEIR_ACCESS_WRITE = 1 << 1 };

/* Memory that a piece of work uses. It lies in arrays, so it has no size field and never grows. */
typedef struct {
    const void *address; /* the first byte */
    size_t size;         /* in bytes */
    uint64_t flags;      /* WEIR_ACCESS_ flags */
} weir_access_t;

/* Describes one piece of work. Read during the call only. */
typedef struct {
    size_t struct_size;
    const char *name;              /* cut to 63 bytes, between characters */
    const weir_access_t *accesses; /* the memory that it reads and writes, for the race checker and weir_stream_copy */
    size_t access_count;           /* how many those are */
    /* Runs once, with the function's argument, in place of an accepted host function that will never run. It runs on
     * a thread of Weir's soon after the fault is known, and at the latest inside the stream's recovery or close. */
    void (*dropped)(void *arg);
} weir_work_t;

/* Runs in stream order and must not call the vendor. Non-zero faults the stream, and becomes its vendor code. */
typedef int (*weir_host_fn)(void *arg);

/* [local] Gives a host function's failure a message, which the stream's fault then shows. End the function with
 * `return weir_host_error(code, message)`. Returns `code`, or -1 in place of 0. */
WEIR_API int weir_host_error(int code, const char *message);

/* Runs at once and enqueues vendor work on `native`, which it must not keep. Returns the vendor's code. */
typedef int (*weir_submit_fn)(void *native, void *arg);

/* Gets one stream from weir_device_visit_streams. `info` is valid during the call. */
typedef void (*weir_visit_fn)(const weir_stream_info_t *info, void *arg);

/* [local] Describes the stream, from what Weir last knew. */
WEIR_API weir_status_t weir_stream_info(weir_stream_t stream, weir_stream_info_t *out);

/* [local] Calls `fn` on this thread for each stream of the device, with idle pool slots, and released imports whose
 * work Weir still follows. It may make any call. */
WEIR_API weir_status_t weir_device_visit_streams(weir_device_t device, weir_visit_fn fn, void *arg);

/* [enqueues] The vendor's stream, made now if need be. Work put on it keeps its order with Weir's. The pointer is
 * good until release, recovery or close; prefer weir_stream_submit where another thread may recover.
 * It is [local] once the native stream exists, but may record an event that a notification or a wait needs. */
WEIR_API weir_status_t weir_stream_native(weir_stream_t stream, void **out);

/* [enqueues] Runs `fn` on this thread, with the device bound and recovery held off, and maps its code to a status.
 * `fn` may make any call but recover and close. `work` is optional. On a faulted stream, gives the fault instead. */
WEIR_API weir_status_t weir_stream_submit(weir_stream_t stream, weir_submit_fn fn, void *arg, const weir_work_t *work);

/* [enqueues] Queues a host function. `work` is optional. After WEIR_OK exactly one of `fn` and `work->dropped` runs,
 * once; after a failure, such as the stream's fault, neither does. */
WEIR_API weir_status_t weir_stream_launch(weir_stream_t stream, weir_host_fn fn, void *arg, const weir_work_t *work);

/* [driver] OK if all work on the stream is done, NOT_READY, or the stream's fault. It sleeps only for a flush. Where
 * the vendor's query cannot tell, a worker thread asks instead: the answer may lag, and the call spins for it, 5 ms at
 * the most. */
WEIR_API weir_status_t weir_stream_query(weir_stream_t stream);

/* [waits] Waits for the work now on the stream. Gives OK, TIMEOUT or the stream's fault. */
WEIR_API weir_status_t weir_stream_synchronize(weir_stream_t stream, uint64_t timeout);

/* [enqueues] Holds the stream's later work until the event's present recording is done. The event may belong to any
 * device. If that recording fails, or has failed, the call still succeeds and the stream fails: with ABORTED after
 * ABORTED, else with STREAM_FAULT. Gives the fault of a stream that had one before. */
WEIR_API weir_status_t weir_stream_wait_event(weir_stream_t stream, weir_event_t event);

/* [enqueues] Records an event on `other` and makes `stream` wait for it, as above. Can give EXHAUSTED like a record. */
WEIR_API weir_status_t weir_stream_wait_stream(weir_stream_t stream, weir_stream_t other);

/* [enqueues] Puts a named point behind the work now on the stream, so that a monitor can say how far the device has
 * got. It costs a record. It does nothing in a capture, or unless a monitor or a trace has been started. The name may
 * not be empty, and is cut to 63 bytes. Gives the stream's fault. */
WEIR_API weir_status_t weir_stream_mark(weir_stream_t stream, const char *name);

/* [local] Whether a monitor probes an imported stream, to see hangs in work that Weir knows nothing of. That is the
 * default on devices where nobody can capture a graph. Elsewhere a probe may break a capture that the stream has
 * joined, so switch them off around one; the call then waits up to 100 ms for a probe to leave the driver. On XRE 4 a
 * probe is a wait for the stream, so synchronize it through Weir before you destroy it. Other streams are always
 * watched. */
WEIR_API weir_status_t weir_stream_watch(weir_stream_t stream, bool watched);

/* ---- Events ----
 *
 * Each weir_event_record makes a new "recording". A wait is for the recording that the event had when the wait began,
 * as in CUDA. */

/* With either, an event keeps one native event while it has a recording. */
enum {
    WEIR_EVENT_TIMING = 1 << 0, /* for weir_event_elapsed */
    WEIR_EVENT_NATIVE = 1 << 1  /* for weir_event_native */
};

/* [local] Makes an event, which counts as complete until it is recorded. The caller must destroy it. */
WEIR_API weir_status_t weir_event_create(weir_device_t device, uint32_t flags, weir_event_t *out);

/* [local] Ends the handle. Its recordings, and the waits and notifications on them, go on. */
WEIR_API weir_status_t weir_event_destroy(weir_event_t event);

/* [enqueues] Makes a new recording of the work now on the stream. Earlier waits stay bound to their own recording.
 * On a faulted stream it gives the fault and still makes a failed recording, so that no waiter runs on unchecked.
 * Fails with INVALID_ARGUMENT for another device's stream, and with EXHAUSTED when every native event is in use. */
WEIR_API weir_status_t weir_event_record(weir_event_t event, weir_stream_t stream);

/* [driver] OK, NOT_READY or the fault of the present recording, whose outcome is final.
 * It is [local] once the outcome is known, and takes no lock if that is OK and the race checker is off. */
WEIR_API weir_status_t weir_event_query(weir_event_t event);

/* [waits] Waits for the present recording. Gives OK, TIMEOUT or its fault. It is [local] once the outcome is known. */
WEIR_API weir_status_t weir_event_synchronize(weir_event_t event, uint64_t timeout);

/* [driver] The device's time from one recording to the other, negative if `end` came first. Gives NOT_READY until both
 * are done, or the fault of either. Fails with UNSUPPORTED without WEIR_CAP_TIMING, and with INVALID_ARGUMENT unless
 * both are recorded timing events of one device. */
WEIR_API weir_status_t weir_event_elapsed(weir_event_t start, weir_event_t end, int64_t *out_ns);

/* [local] The vendor's event for the present recording, for a library that takes one. It stays Weir's: wait for it or
 * query it, and nothing else. Do not record or destroy this event, or close, until those waits have ended.
 *
 * Gives the fault of a recording that is known to have failed. Of a later one the native event may tell nothing, or
 * never fire, so ask Weir before you trust the result. One that was recorded in a capture only serves to join that.
 * Fails with INVALID_ARGUMENT unless the event has WEIR_EVENT_NATIVE and a recording, and with UNSUPPORTED on a backend
 * that has no native events. */
WEIR_API weir_status_t weir_event_native(weir_event_t event, void **out);

/* [enqueues] Holds the stream's later work until a vendor's event fires, which somebody else has recorded on this
 * device. To query that event, or to wait for it or hear of it on the host, record one of Weir's behind this wait.
 *
 * The native event stays its owner's. Keep it, and do not record it again, until the stream has passed the wait.
 * The stream fails only if the driver passes a failure on; Ascend's does not, so there import the owner's stream and
 * wait for that if you can. The race checker sees no order in this wait. An event from a capture makes the stream join
 * that, by the vendor's rules. Fails with UNSUPPORTED on a backend that has no native events. */
WEIR_API weir_status_t weir_stream_wait_native(weir_stream_t stream, void *native_event);

/* ---- Recovery ---- */

enum {
    WEIR_RECOVER_FORCE = 1 << 0,        /* drop healthy work that is still pending at the deadline */
    WEIR_RECOVER_WHOLE_DEVICE = 1 << 1, /* may use the vendor's device-wide abort, which hits the host's streams too */
    WEIR_RECOVER_LEASES = 1 << 2,       /* the caller speaks for every lease's holder, so none keeps its fault */
    WEIR_RECOVER_EVENTS = 1 << 3 /* the failed events of the device's recovered streams count as never recorded */
};

/* How to recover. */
typedef struct {
    size_t struct_size;
    const char *reason;  /* goes to the log */
    const char *options; /* backend keys for the new streams: "acl.failure_mode=continue" */
    uint64_t flags;      /* WEIR_RECOVER_ flags */
} weir_recover_options_t;

/* [driver] Fails the stream and its pending recordings with ABORTED until recovery, wakes their waiters and, with
 * WEIR_CAP_ABORT, stops its work. A running host function is never interrupted. If the driver's abort fails, the call
 * gives that error and the stream is aborted all the same. */
WEIR_API weir_status_t weir_stream_abort(weir_stream_t stream);

/* [driver] Aborts every stream that Weir made, and makes the device refuse work until weir_device_recover. Work on
 * imported streams goes on unless `flags` is WEIR_RECOVER_WHOLE_DEVICE. Fails like weir_stream_abort. */
WEIR_API weir_status_t weir_device_stop(weir_device_t device, uint32_t flags);

/* [waits] Makes a stream work again. Healthy work finishes, work behind a fault is dropped, and the native stream is
 * replaced. The handle, name, priority and memory stay. After WEIR_OK none of the old work runs any more.
 *
 * `options` is optional; WHOLE_DEVICE and LEASES have no effect here.
 * An imported stream is not replaced: Weir checks it, and forgets its fault if its owner has
 * mended it. Only FORCE drops that owner's work.
 *
 * Gives TIMEOUT if healthy work is still pending (unless FORCE is set), or if dropped work has not stopped; that gets
 * at least 100 ms. Gives the device's fault if it has one, and WOULD_DEADLOCK in a submit function. After a failure the
 * stream either works or reports an error, and you can call this again. */
WEIR_API weir_status_t weir_stream_recover(weir_stream_t stream, const weir_recover_options_t *options,
                                           uint64_t timeout);

/* [waits] Does the same for every stream that Weir made on the device, and repairs the device. A lease that faulted or
 * lost work keeps its fault until its holder releases it or passes it to weir_stream_recover, unless LEASES is set.
 * Gives DEVICE_LOST for what cannot be repaired. */
WEIR_API weir_status_t weir_device_recover(weir_device_t device, const weir_recover_options_t *options,
                                           uint64_t timeout);

/* Bytes of device memory. It lies in arrays, so it has no size field and never grows. */
typedef struct {
    void *start; /* the first byte */
    size_t size; /* in bytes */
} weir_memory_range_t;

/* [local] Takes up to `capacity` of the ranges whose data the device's repairs have lost, oldest first. Each is given
 * once, so call this after a recovery until `*out_count` is 0. The memory is usable, and may be a framework's. */
WEIR_API weir_status_t weir_device_take_lost_memory(weir_device_t device, weir_memory_range_t *out, size_t capacity,
                                                    size_t *out_count);

/* ---- Memory ---- */

/* A kind of memory. */
typedef enum { WEIR_MEMORY_DEVICE = 0, WEIR_MEMORY_PINNED_HOST = 1 } weir_memory_t;

/* The direction of a copy. */
typedef enum { WEIR_COPY_TO_DEVICE = 0, WEIR_COPY_TO_HOST = 1, WEIR_COPY_ON_DEVICE = 2 } weir_copy_t;

enum {
    WEIR_ALLOCATION_FREE_PENDING = 1 << 0, /* it has been given to weir_memory_free_after, or is being unregistered */
    WEIR_ALLOCATION_REGISTERED = 1 << 1,   /* it is from weir_memory_register */
    WEIR_ALLOCATION_STAGED = 1 << 2        /* and the driver could not pin it, so copies go through a buffer */
};

/* A block of memory that Weir allocated or registered. */
typedef struct {
    size_t struct_size;
    void *start;          /* its first byte */
    size_t size;          /* in bytes */
    weir_device_t device; /* that it was allocated or registered for */
    weir_memory_t kind;   /* device or pinned */
    uint32_t flags;       /* WEIR_ALLOCATION_ flags */
} weir_allocation_info_t;

/* [local] The allocation of this runtime that holds the address. If there is none, all fields are zero.
 * Where several devices have memory at that address, as on XRE 4, it is the one on the device that this thread chose
 * with weir_set_current_device; without such a choice the call gives INVALID_ARGUMENT. */
WEIR_API weir_status_t weir_memory_find(weir_runtime_t runtime, const void *address, weir_allocation_info_t *out);

/* [driver] The device's free and total bytes. UNSUPPORTED where the vendor cannot tell, or cannot without activating
 * a device that is not yet in use. */
WEIR_API weir_status_t weir_memory_info(weir_device_t device, uint64_t *out_free, uint64_t *out_total);

/* [driver] Allocates uninitialised memory, 64-byte aligned, after carrying out the deferred frees that are due. It is
 * the caller's until freed or until close. A size of 0 gives NULL. Fails with OUT_OF_MEMORY. Where the driver makes
 * it wait for the device, it gives TIMEOUT after `enqueue_timeout`. */
WEIR_API weir_status_t weir_memory_alloc(weir_device_t device, weir_memory_t kind, size_t size, void **out);

/* [driver] Frees without waiting for any work. Where the driver's free would wait, as CUDA's does for pinned memory,
 * a worker makes it later. NULL does nothing. INVALID_ARGUMENT unless the pointer came from
 * weir_memory_alloc on this device and has not been freed. */
WEIR_API weir_status_t weir_memory_free(weir_device_t device, void *pointer);

/* [local] Frees the memory once the work now on those streams has ended. For a stream with a fault, that is after its
 * recovery or its release. You may name a stream that you have released; of an import, the work at the release counts.
 *
 * The free itself happens in a later alloc, device synchronize, recovery or close. Outside a host function, this call
 * may ask the driver whether a stream is capturing, and record an event on one whose native handle you have.
 * Fails like weir_memory_free. */
WEIR_API weir_status_t weir_memory_free_after(weir_device_t device, void *pointer, const weir_stream_t *streams,
                                              size_t count);

enum { WEIR_REGISTER_ALREADY_PINNED = 1 << 0 }; /* somebody else has pinned it, and Weir leaves that alone */

/* [driver] Makes host memory of your own count as pinned, until it is unregistered or until close; keep it valid that
 * long. The driver pins it if it can; on Ascend that needs an address that is a multiple of 4,096. Otherwise copies
 * keep the same order, but are staged. Fails with INVALID_ARGUMENT if it is empty or overlaps memory that Weir knows.
 * Where pinning waits for the device, it gives TIMEOUT after `enqueue_timeout`. The driver may then still pin and unpin
 * the memory, so keep it mapped until a later registration has succeeded, or until close. */
WEIR_API weir_status_t weir_memory_register(weir_device_t device, void *pointer, size_t size, uint32_t flags);

/* [waits] Waits for the copies, graph launches and declared work that use the memory, and ends the registration that
 * starts at `pointer`. After WEIR_OK you may free the memory. After TIMEOUT, or the fault of a stream that has such
 * work and has not been recovered, it stays registered. Unpinning may wait for the whole device, as it does on CUDA; a
 * TIMEOUT there leaves it registered and staged, but unfit for the graphs that have captured it. */
WEIR_API weir_status_t weir_memory_unregister(weir_device_t device, void *pointer, uint64_t timeout);

/* [enqueues] Copies in stream order. The host memory may be pinned or not, and the device memory need not be Weir's.
 *
 * Keep the destination valid until the copy is done. The same goes for a source that is pinned or on the device.
 * Any other source is read before the call returns, so you may reuse it at once. The exception is bytes that earlier
 * work has yet to write, which are read in stream order. That work is a download, or work that declares the write,
 * until Weir has seen it end. In a range that is partly registered, each part follows its own rule.
 *
 * With WEIR_COPY_ON_DEVICE, Weir's own allocations may be on any device, as in weir_stream_copy_peer.
 * It blocks where the driver cannot queue the copy, or 256 MiB of unpinned data are already in flight.
 * Fails with INVALID_ARGUMENT for ranges that overlap, run into or out of an allocation, or are on the wrong side. */
WEIR_API weir_status_t weir_stream_copy(weir_stream_t stream, void *dst, const void *src, size_t size,
                                        weir_copy_t direction);

/* One copy of a batch. It lies in arrays, so it has no size field and never grows. */
typedef struct {
    void *dst;       /* where the bytes go */
    const void *src; /* where they come from */
    size_t size;     /* in bytes */
} weir_copy_range_t;

/* [enqueues] Makes many such copies as one piece of work, in no order among themselves: none may write what another
 * reads or writes, which is not checked. The list is read during the call. Each entry is checked before any is
 * enqueued, and the message gives a bad one's index. All must go from the same device to the same device. */
WEIR_API weir_status_t weir_stream_copy_batch(weir_stream_t stream, const weir_copy_range_t *ranges, size_t count,
                                              weir_copy_t direction);

/* [enqueues] A batch from one device to another, which the caller names: for memory that is not Weir's, and for cards
 * that share addresses. It is ordered only with this stream. Unless the driver can queue it, it blocks until it is
 * done. Gives the fault of either device; if the other one faults under the copy, the stream gets STREAM_FAULT. */
WEIR_API weir_status_t weir_stream_copy_peer(weir_stream_t stream, weir_device_t dst_device, weir_device_t src_device,
                                             const weir_copy_range_t *ranges, size_t count);

/* [enqueues] Sets device memory to one byte value, in stream order. Fails like weir_stream_copy. */
WEIR_API weir_status_t weir_stream_fill(weir_stream_t stream, void *dst, uint8_t value, size_t size);

/* ---- Graphs ----
 *
 * A capturing stream keeps submits, fills, records, waits, copies on the device, and plain copies to and from memory
 * that is pinned, and does not run them. It refuses host functions, other copies, graph launches, queries,
 * synchronizes, notifications, aborts and recoveries. So do synchronize and recover of its device, unless it is
 * imported, and close, unless it is imported or Weir began the capture.
 *
 * In a capture that Weir began, weir_memory_free_after also waits until the graph is destroyed and its launches have
 * ended. In any other it is refused, since nothing tells Weir of the graph's end.
 *
 * An event that is recorded in a capture only orders that capture's streams, and cannot be asked about until it is
 * recorded again. A stream of the same device that waits for it joins the capture, and the first stream must wait for
 * it in turn before the end. A capturing stream may wait for no other recording, unless that is done. */

/* [local] Whether the stream is in a capture, also one that Weir did not begin or that has been invalidated. It may ask
 * the driver; in a host function it gives what Weir last saw. */
WEIR_API weir_status_t weir_stream_is_capturing(weir_stream_t stream, bool *out);

/* [enqueues] Begins a capture, in the vendors' relaxed mode, so that other threads and streams are not restricted.
 * `flags` is 0. Releasing the stream or closing the runtime discards it. Fails with UNSUPPORTED without
 * WEIR_CAP_CAPTURE, with CAPTURING in a capture, and with INVALID_ARGUMENT on the vendor's default stream. */
WEIR_API weir_status_t weir_capture_begin(weir_stream_t stream, uint32_t flags);

/* [driver] Ends the capture that weir_capture_begin began on this stream, on any thread. The caller must destroy the
 * graph. The capture also ends when the call fails with INVALID_ARGUMENT, because a stream was not joined back or a
 * vendor call invalidated it, and when it gives the stream's fault. */
WEIR_API weir_status_t weir_capture_end(weir_stream_t stream, weir_graph_t *out);

/* [enqueues] Queues the graph as one piece of work, on any stream of its device. The memory that it uses must stay
 * valid. `work` is optional, and its accesses add to those of the capture. A graph outlives a stream's recovery, but
 * after its device's it gives ABORTED: destroy it, and capture again. */
WEIR_API weir_status_t weir_graph_launch(weir_graph_t graph, weir_stream_t stream, const weir_work_t *work);

/* [local] Ends the handle; launches go on. Outside a host function it has the driver destroy a graph that is known to
 * be idle. Others go in a later capture, alloc, device synchronize, recovery or close. If deferred frees wait for it,
 * it may record events as weir_memory_free_after does. */
WEIR_API weir_status_t weir_graph_destroy(weir_graph_t graph);

/* ---- Completion for event loops ---- */

/* Gets OK, the work's fault, or the driver's error if Weir could not find out; weir_last_error() describes it.
 * It may make any call. */
typedef void (*weir_notify_fn)(weir_status_t status, void *arg);

/* [local] Makes a queue of notifications with a descriptor to poll. The caller must destroy it. */
WEIR_API weir_status_t weir_notifier_create(weir_runtime_t runtime, weir_notifier_t *out);

/* [local] Runs every notification not yet dispatched with ABORTED, on this thread, and closes the descriptor. */
WEIR_API weir_status_t weir_notifier_destroy(weir_notifier_t notifier);

/* [local] A descriptor that is readable while any notification is due. It is Weir's: only poll it, and stop before
 * destroy or close. */
WEIR_API weir_status_t weir_notifier_fd(weir_notifier_t notifier, int *out);

/* [local] Runs the notifications that are due now, on this thread, each stream's in order. `out_count` is optional. */
WEIR_API weir_status_t weir_notifier_dispatch(weir_notifier_t notifier, size_t *out_count);

/* [local] Asks for `fn` to run once the event's present recording is done or has failed. After WEIR_OK it runs exactly
 * once, in dispatch, destroy or close; after a failure, never. */
WEIR_API weir_status_t weir_event_notify(weir_event_t event, weir_notifier_t notifier, weir_notify_fn fn, void *arg);

/* [local] The same for the work now on the stream; on a faulted stream it succeeds, and `fn` gets the fault. Outside a
 * host function it may ask whether the stream is capturing, and record an event if the caller has its native handle. */
WEIR_API weir_status_t weir_stream_notify(weir_stream_t stream, weir_notifier_t notifier, weir_notify_fn fn, void *arg);

#ifdef __cplusplus
}
#endif
#endif
