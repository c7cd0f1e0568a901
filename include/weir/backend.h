/* What a backend gives Weir: one table of thin vendor calls.
 *
 * Pooling, recordings, deadlines, fault tracking and recovery are the core's. So is every gap: leave an optional slot
 * NULL and the core does without. A backend never calls weir.h, and a plug-in need not link libweir.
 *
 * Growth.    A struct that starts with its size grows only at the end, and the others never do. Weir reads the part of
 *            a table that both sides know and takes the rest as NULL; a backend checks struct_size before it uses a
 *            field of a later version.
 * Threads.   Slots are called from any thread, at the same time, and never from inside a host function unless they say
 *            so. Slots that enqueue on one stream are called one at a time, though the user may enqueue on it too.
 * Waits.     A slot that blocks for work may give TIMEOUT instead, even at once. The core then polls it.
 * Binding.   `device` is in range, and is bound to the calling thread unless the slot says "unbound".
 * Failures.  A slot that fails does nothing and returns through host->fail. NOT_READY and TIMEOUT need no message.
 * Faults.    STREAM_FAULT, DEVICE_FAULT, DEVICE_LOST and ABORTED from any slot stick in the core; any other error fails
 *            only that call. No query or wait may give WEIR_OK for work that failed, even on a second asking; work
 *            that the core had the backend abort is the exception.
 */
#ifndef WEIR_BACKEND_H
#define WEIR_BACKEND_H

#include <weir/weir.h>

#if defined(__GNUC__)
#define WEIR_BACKEND_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define WEIR_BACKEND_PRINTF(format_index)
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The host's services ---- */

/* A set of key=value options. */
typedef struct weir_backend_options weir_backend_options_t;

enum { WEIR_BACKEND_SYMBOL_OPTIONAL = 1 << 0 };

/* A function to load from the vendor's library. */
typedef struct {
    const char *name; /* NULL ends a list */
    size_t offset;    /* of the function pointer that receives it */
    uint64_t flags;   /* WEIR_BACKEND_SYMBOL_ flags */
} weir_backend_symbol_t;

/* Weir's, and good from the entry call until `close` returns. Any thread may use it; only `load` can block. */
typedef struct weir_backend_host weir_backend_host_t;
struct weir_backend_host {
    size_t struct_size;
    const weir_backend_options_t *options; /* those that the runtime was opened with */

    /* Notes why the slot now running on this thread fails, and returns `status`. With WEIR_OK and a vendor code, from a
     * query or a wait, it notes a warning about work that counts as done: the core logs it, and the stream's next
     * query or synchronize gives it once, as WEIR_ERROR_BACKEND. */
    weir_status_t (*fail)(weir_status_t status, int vendor_code, const char *format, ...) WEIR_BACKEND_PRINTF(3);

    /* Runs the user's log callback, so hold no lock. */
    void (*log)(const weir_backend_host_t *host, weir_log_level_t level, const char *format, ...)
        WEIR_BACKEND_PRINTF(3);

    /* The value of a full key, such as "acl.library", or NULL. It lives as long as the options. */
    const char *(*option)(const weir_backend_options_t *options, const char *key);

    /* Reads a decimal number of at most `limit`. Leaves `*value` alone if the key is unset; else INVALID_ARGUMENT. */
    weir_status_t (*option_number)(const weir_backend_options_t *options, const char *key, uint64_t limit,
                                   uint64_t *value);

    /* Loads one library of a NULL-ended list for good, preferring a copy that the process already has, and stores its
     * symbols in the struct at `functions`; a missing optional one is NULL. `out_index` is optional. Fails with
     * UNAVAILABLE if none exists, and with BACKEND if one cannot be loaded or lacks a required symbol. */
    weir_status_t (*load)(const char *const *libraries, const weir_backend_symbol_t *symbols, void *functions,
                          size_t *out_index);

    /* For device_repair: tells the user of a range whose data is lost. Runs the log callback, so hold no lock. */
    weir_status_t (*memory_lost)(const weir_backend_host_t *host, int device, void *start, size_t size);
};

/* ---- Values that cross the table; the core zeroes each, and sets its size, before a backend fills it ---- */

/* What `open` gives. */
typedef struct {
    size_t struct_size;
    void *self;           /* passed to every other slot */
    char version[64];     /* the driver's, for people to read */
    int64_t device_count; /* 0 passes to the next backend */
} weir_backend_instance_t;

enum {
    /* A record behind a failed kernel harms other streams, so the core records only when the user asks. */
    WEIR_BACKEND_QUIRK_EVENTS_SPREAD_FAULTS = 1 << 0,
    /* An event is good for one record; the core then destroys it and makes another. */
    WEIR_BACKEND_QUIRK_EVENTS_SINGLE_USE = 1 << 1,
    /* A faulted stream refuses work with UNSUPPORTED or BACKEND; the core then waits up to 100 ms to learn of it. */
    WEIR_BACKEND_QUIRK_REFUSALS_HIDE_FAULTS = 1 << 2,
    /* The device's addresses are its own: another device, or the host, may have other memory at the same ones. */
    WEIR_BACKEND_QUIRK_ADDRESSES_PER_DEVICE = 1 << 3,
    /* Only this device may use its pinned memory, so the core stages it for the others. */
    WEIR_BACKEND_QUIRK_PINNED_PER_DEVICE = 1 << 4,
    /* Only stream_synchronize gives warnings, so the core ends a wait for a stream with that where it can. */
    WEIR_BACKEND_QUIRK_EVENTS_MISS_WARNINGS = 1 << 5,
    /* Failed work reads NOT_READY until a thread synchronizes, so the core has one do that when queries stall. */
    WEIR_BACKEND_QUIRK_QUERIES_MISS_FAULTS = 1 << 6,
    /* A synchronize keeps a processor busy, so the core has fewer threads in one at a time. */
    WEIR_BACKEND_QUIRK_WAITS_SPIN = 1 << 7,
    /* Others' calls or work can hold up stream_create, stream_destroy, stream_abort and check_stream_options for long,
     * so the core makes those on a worker. */
    WEIR_BACKEND_QUIRK_STREAM_CALLS_BLOCK = 1 << 8,
    /* event_record never blocks for room in a queue, so a caller with a timeout may make it itself. */
    WEIR_BACKEND_QUIRK_QUEUES_NEVER_FILL = 1 << 9,
    /* A query or synchronize of a capturing stream gives CAPTURING and does no harm, so any thread may risk one. No
     * capture mode forbids a query. */
    WEIR_BACKEND_QUIRK_CAPTURES_SURVIVE_QUERIES = 1 << 10,
    /* A graph runs on streams of its own. They count against the device's limit, and stream_abort does not stop them.
     */
    WEIR_BACKEND_QUIRK_GRAPHS_USE_STREAMS = 1 << 11,
    /* Any call, even a query, may wait for a lock that another thread holds while it waits for the device. In a call
     * with a timeout, the core makes them all on workers. */
    WEIR_BACKEND_QUIRK_CALLS_BLOCK = 1 << 12,
    /* Allocating or freeing device memory may wait for the device's work, so the core does both on workers. */
    WEIR_BACKEND_QUIRK_DEVICE_MEMORY_WAITS = 1 << 13,
    /* The same for pinned memory, and for registering and unregistering. */
    WEIR_BACKEND_QUIRK_PINNED_MEMORY_WAITS = 1 << 14,
    /* device_repair mends a device fault only with WEIR_RECOVER_WHOLE_DEVICE, which the core's messages then say. */
    WEIR_BACKEND_QUIRK_REPAIRS_NEED_ABORT = 1 << 15,
    /* A framework can capture its streams, also where Weir cannot. The core then probes an import only on request. */
    WEIR_BACKEND_QUIRK_CAPTURES_UNSEEN = 1 << 16
};

/* What `device_describe` says of a device. */
typedef struct {
    size_t struct_size;
    char name[64];           /* the vendor's */
    uint64_t capabilities;   /* WEIR_CAP_*; the core clears those whose slots are NULL */
    uint64_t quirks;         /* WEIR_BACKEND_QUIRK_* */
    uint64_t max_events;     /* 0 if unknown */
    uint64_t copy_alignment; /* that stream_copy needs of both addresses, at most 64; 0 if none */
    uint64_t block_padding;  /* bytes that kernels may touch behind a block; memory_alloc adds its own */
} weir_backend_device_t;

enum {
    /* Set by the core: `native` is the user's, and `state` is NULL unless import_open sets it. */
    WEIR_BACKEND_STREAM_IMPORTED = 1 << 0,
    /* Set by stream_create: no host function runs behind failed work, so one that runs proves that work good. */
    WEIR_BACKEND_STREAM_STOPS_AT_FAULT = 1 << 1,
    /* Set by the core, for import_open: this takes the place of an import that the user has recovered. */
    WEIR_BACKEND_STREAM_RECOVERED = 1 << 3
};

/* A native stream. */
typedef struct {
    size_t struct_size;
    void *native;   /* what users get from weir_stream_native */
    void *state;    /* the backend's own */
    uint64_t flags; /* WEIR_BACKEND_STREAM_ flags */
} weir_backend_stream_t;

/* A host function. Call `run(call)` at most once, in stream order, on any thread, and do not touch `call` after it.
 * Non-zero means that the core has failed the stream; a backend that can skip the work behind it may do so. */
typedef struct weir_backend_call weir_backend_call_t;
struct weir_backend_call {
    int (*run)(weir_backend_call_t *call); /* runs it */
};

enum { WEIR_BACKEND_COPY_PAGEABLE = 1 << 0 }; /* the destination is host memory that Weir did not pin */

/* One copy. */
typedef struct {
    size_t struct_size;
    void *dst;             /* where the bytes go */
    const void *src;       /* where they come from */
    size_t size;           /* never 0 */
    weir_copy_t direction; /* which of those are on the device */
    uint32_t flags;        /* WEIR_BACKEND_COPY_ flags */
} weir_backend_copy_t;

enum { WEIR_BACKEND_CAPTURE_RELAXED = 2 }; /* the mode in which a thread may make any call; CUDA's and ACL's number */

/* For a capture whose id the driver does not give. */
#define WEIR_BACKEND_CAPTURE_UNKNOWN UINT64_MAX

/* ---- The table ---- */

typedef struct weir_backend weir_backend_t;

/* A backend's functions, or slots. */
struct weir_backend {
    size_t struct_size;
    const char *name;               /* lower case, without a dot or a comma */
    const char *const *keys;        /* NULL, or a NULL-ended list of its options, without the "<name>." in front */
    const char *const *stream_keys; /* likewise: those that a recovery may set as well */

    /* -- Required -- */

    /* Unbound. Loads the driver, and activates no device. `table` is this runtime's copy: clear the optional slots
     * that this driver lacks. UNAVAILABLE passes to the next backend of the user's list; any other error ends it. */
    weir_status_t (*open)(const weir_backend_host_t *host, weir_backend_t *table, weir_backend_instance_t *out);

    /* Unbound. Frees `self`. Never finalises, resets or unloads the driver, which others may be using. */
    void (*close)(void *self);

    /* Unbound. Called once for each device, at open. Activates nothing. */
    weir_status_t (*device_describe)(void *self, int device, weir_backend_device_t *out);

    /* Unbound. Binds the device to this thread, activating it if need be, and saves what the thread had. */
    weir_status_t (*device_bind)(void *self, int device, void **out_saved);

    /* Puts back what device_bind saved. Binds nest; one that is meant to stay is never restored. */
    void (*device_restore)(void *self, void *saved);

    /* Maps the non-zero result of a user's submit function on that stream, through host->fail. */
    weir_status_t (*translate)(void *self, int device, const weir_backend_stream_t *stream, int vendor_code);

    /* Makes a stream that is ordered with no other. EXHAUSTED at the vendor's limit. */
    weir_status_t (*stream_create)(void *self, int device, weir_priority_t priority,
                                   const weir_backend_options_t *options, weir_backend_stream_t *out);

    /* Called only once the stream has been seen to end, as below. After WEIR_OK none of its work runs. */
    weir_status_t (*stream_destroy)(void *self, int device, const weir_backend_stream_t *stream);

    /* Blocks until the stream's work has ended. WEIR_OK means that all of it succeeded, and a fault that some did not.
     * Without stream_quiesce, a fault also means that none of it runs any more. */
    weir_status_t (*stream_synchronize)(void *self, int device, const weir_backend_stream_t *stream);

    /* Holds later work until the event fires. It has been recorded, and is another device's only with
     * WEIR_CAP_CROSS_DEVICE_WAIT. If it fails, the core fails this stream; the backend need not. After UNSUPPORTED the
     * core waits on the host. */
    weir_status_t (*stream_wait_event)(void *self, int device, const weir_backend_stream_t *stream, void *event);

    /* `flags` is 0, or WEIR_EVENT_TIMING with WEIR_CAP_TIMING. EXHAUSTED at the vendor's limit. */
    weir_status_t (*event_create)(void *self, int device, uint32_t flags, void **out);

    /* An event is destroyed, or recorded again, only after its record and all waits on it have ended. */
    weir_status_t (*event_destroy)(void *self, int device, void *event);

    /* Records the event behind the work now on the stream. */
    weir_status_t (*event_record)(void *self, int device, const weir_backend_stream_t *stream, void *event);

    /* Blocks until a recorded event fires. Gives a fault if work before it failed, or if it can never fire. `stream` is
     * where it was recorded, or NULL if that was an imported one; without stream_quiesce, a fault then also means
     * that the work before the event has ended. */
    weir_status_t (*event_synchronize)(void *self, int device, const weir_backend_stream_t *stream, void *event);

    /* Memory is 64-byte aligned, and `size` is never 0. */
    weir_status_t (*memory_alloc)(void *self, int device, weir_memory_t kind, size_t size, void **out);

    /* Frees memory that no work uses. */
    weir_status_t (*memory_free)(void *self, int device, weir_memory_t kind, void *pointer);

    /* Copies now, from or to any host memory, without waiting for any stream. */
    weir_status_t (*copy)(void *self, int device, const weir_backend_copy_t *copy);

    /* -- Optional -- */

    /* Like the synchronize slots, but give NOT_READY rather than block. Without them, worker threads block.
     * They, and event_synchronize, may give UNSUPPORTED for work that has ended, if only stream_synchronize can tell
     * how. */
    weir_status_t (*stream_query)(void *self, int device, const weir_backend_stream_t *stream);

    /* The same for an event. */
    weir_status_t (*event_query)(void *self, int device, const weir_backend_stream_t *stream, void *event);

    /* WEIR_CAP_ASYNC_HOST_FN. Later work waits for the function. After a fault or an abort it need never run, and
     * must not once the stream has been seen to end. It may decline with UNSUPPORTED; the core then blocks. */
    weir_status_t (*stream_launch)(void *self, int device, const weir_backend_stream_t *stream,
                                   weir_backend_call_t *call);

    /* WEIR_CAP_ASYNC_COPY. A host source is always pinned. Either may decline with UNSUPPORTED, for a
     * pageable destination say; the core then stages the data or blocks. Without the fill, the core queues copies. */
    weir_status_t (*stream_copy)(void *self, int device, const weir_backend_stream_t *stream,
                                 const weir_backend_copy_t *copy);

    /* Queues a fill. */
    weir_status_t (*stream_fill)(void *self, int device, const weir_backend_stream_t *stream, void *dst, uint8_t value,
                                 size_t size);

    /* WEIR_CAP_TIMING. Both events have fired. */
    weir_status_t (*event_elapsed)(void *self, int device, void *start, void *end, int64_t *out_ns);

    /* WEIR_CAP_ABORT. Drops the stream's queued work and stops what runs. Does not wait for a host function.
     * UNSUPPORTED if the driver turns out to refuse; then, and without it, the work fails at once but runs to its end.
     */
    weir_status_t (*stream_abort)(void *self, int device, const weir_backend_stream_t *stream);

    /* The same for all of the process's streams on the device. Called only for WEIR_RECOVER_WHOLE_DEVICE. */
    weir_status_t (*device_abort)(void *self, int device);

    /* Repairs the device, if it needs it: called in each device recovery, with the user's WEIR_RECOVER_* flags, after
     * Weir's streams have stopped and before they are replaced. DEVICE_LOST if it cannot be repaired, which is also
     * what a device fault becomes without this slot. */
    weir_status_t (*device_repair)(void *self, int device, uint64_t flags);

    /* Unbound. The device that this thread has bound, or -1. Without it, a thread that has not chosen gets device 0. */
    weir_status_t (*device_current)(void *self, int *out);

    /* Unbound if the device is not yet in use, and must then not activate it: give UNSUPPORTED if need be. */
    weir_status_t (*memory_info)(void *self, int device, uint64_t *out_free, uint64_t *out_total);

    /* Unbound. Checks the values of a recovery's options before anything is torn down. */
    weir_status_t (*check_stream_options)(void *self, int device, const weir_backend_options_t *options);

    /* Refuses, with INVALID_ARGUMENT, a user's stream on which Weir could not keep its promises. */
    weir_status_t (*check_import)(void *self, int device, void *native);

    /* Called after each submit function, also beside other enqueues: for a driver that must be told to start work. */
    void (*stream_flush)(void *self, int device, const weir_backend_stream_t *stream);

    /* For a driver that may tell of a fault while work still runs. Called once a query or a wait has given a fault, it
     * blocks until none of the stream's work runs, and none of its host functions can begin. Only WEIR_OK shows that;
     * after any error the core destroys, reuses and frees nothing, and asks again later. For an imported stream that
     * may no longer be named, `stream` is NULL and `event` is the last one recorded there; else `event` is NULL. */
    weir_status_t (*stream_quiesce)(void *self, int device, const weir_backend_stream_t *stream, void *event);

    /* Unbound, for a device that has been bound before. Whether device_bind would change nothing. The core then leaves
     * out both that and device_restore. */
    bool (*device_is_bound)(void *self, int device);

    /* These two keep Weir from harming a graph capture, and need both queries. The first gives 0 if the stream is not
     * capturing, else an id that all streams of that capture share; or CAPTURING if another stream's capture forbids
     * any use of this one. The second swaps this thread's capture mode with `*mode`, or gives false. Without them the
     * core assumes that nobody captures. */
    weir_status_t (*stream_capture)(void *self, int device, const weir_backend_stream_t *stream, uint64_t *out_id);

    /* The second of those two. */
    bool (*capture_mode_exchange)(void *self, int *mode);

    /* WEIR_CAP_CAPTURE, with those. A capture begins in relaxed mode, and ends even if capture_end fails. A graph is
     * destroyed only after its launches have ended. */
    weir_status_t (*capture_begin)(void *self, int device, const weir_backend_stream_t *stream);

    /* Ends the capture, and gives a graph that is ready to launch. */
    weir_status_t (*capture_end)(void *self, int device, const weir_backend_stream_t *stream, void **out_graph);

    /* Queues the graph. */
    weir_status_t (*graph_launch)(void *self, int device, const weir_backend_stream_t *stream, void *graph);

    /* Destroys it. */
    weir_status_t (*graph_destroy)(void *self, int device, void *graph);

    /* Pins the user's host memory for all devices, unless pinned memory is per device. UNSUPPORTED if it cannot; the
     * core then stages. It is unregistered only after its copies have ended. */
    weir_status_t (*host_register)(void *self, int device, void *pointer, size_t size);

    /* Unpins it. */
    weir_status_t (*host_unregister)(void *self, int device, void *pointer);

    /* With stream_copy: many aligned copies, none empty, whose host memory is pinned. Never called in a capture. It may
     * decline with UNSUPPORTED, and the core then loops. After another error, some may have been queued. */
    weir_status_t (*stream_copy_batch)(void *self, int device, const weir_backend_stream_t *stream,
                                       const weir_copy_range_t *ranges, size_t count, weir_copy_t direction);

    /* A copy between `device` and another: in a stream's order, or now if `stream` is NULL. First the core binds each
     * of the two, and calls peer_enable for the other if there is that slot. Each may decline with UNSUPPORTED; in the
     * end the core copies through the host. */
    weir_status_t (*peer_copy)(void *self, int device, const weir_backend_stream_t *stream, int dst_device,
                               int src_device, const weir_copy_range_t *range);

    /* Lets `device` reach the peer's memory. */
    weir_status_t (*peer_enable)(void *self, int device, int peer);

    /* For a backend that keeps state for imported streams; the first needs the third. It may set `state` and add flags,
     * or refuse. If `state` is set already, a released import is being taken up again, and both stay as they are.
     * The stream's recovery opens another import, and then closes this one. */
    weir_status_t (*import_open)(void *self, int device, weir_backend_stream_t *stream);

    /* Unbound, perhaps repeatedly or inside a host function, and must not call the driver. Once it has returned, no
     * slot that is asked about an event may name the native stream. */
    void (*import_release)(void *self, int device, const weir_backend_stream_t *stream);

    /* Frees the state, once Weir's work on the stream has been seen to end. Must not name the native stream. */
    weir_status_t (*import_close)(void *self, int device, const weir_backend_stream_t *stream);

    /* Unbound, and inside the driver's callback. For a driver that goes on behind failed work: the stream's fault, if
     * the backend has heard of one, which queries must then give too. The core asks before each host function. */
    weir_status_t (*stream_fault)(void *self, int device, const weir_backend_stream_t *stream);

    /* Unbound, and must not call the driver. The vendor's own event for one that has been recorded. */
    void *(*event_native)(void *self, void *event);

    /* As stream_wait_event, for a vendor's event that somebody else has recorded. It may give that work's fault. */
    weir_status_t (*stream_wait_native)(void *self, int device, const weir_backend_stream_t *stream, void *native);
};

/* Gives a table that lives for good, or NULL if the host is too old. Does not touch the driver. */
typedef const weir_backend_t *(*weir_backend_entry_fn)(const weir_backend_host_t *host);

/* The symbol carries the version of the table's layout. */
#define weir_backend_entry weir_backend_entry_2

/* The one function that a plug-in defines. */
WEIR_API const weir_backend_t *weir_backend_entry(const weir_backend_host_t *host);

#ifdef __cplusplus
}
#endif
#endif
