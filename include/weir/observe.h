/* Looking inside a runtime: timelines, the race checker, and what a library on top of Weir needs to report in Weir's
 * own way. The rules at the top of weir.h apply. */
#ifndef WEIR_OBSERVE_H
#define WEIR_OBSERVE_H

#include <weir/weir.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Timelines ---- */

/* clang-format off */
/* An open trace. */
typedef struct { uint64_t id; } weir_trace_t;
/* clang-format on */

/* [driver] Creates or empties a file, and starts a thread that writes Trace Event JSON to it. Nothing is recorded until
 * the trace is enabled. Closing the runtime closes the trace. Fails with UNAVAILABLE if the file cannot be written or
 * another trace is writing it, and with EXHAUSTED if the runtime has four traces open. */
WEIR_API weir_status_t weir_trace_open(weir_runtime_t runtime, const char *path, weir_trace_t *out);

/* [local] Starts or pauses recording. */
WEIR_API weir_status_t weir_trace_enable(weir_trace_t trace, bool enabled);

/* [local] Says whether work and waits get a timing event each, as they do at first. Without those a slice is the host's
 * call, and the trace costs little and makes no driver call. */
WEIR_API weir_status_t weir_trace_time_work(weir_trace_t trace, bool timed);

/* [local] Ends the slice of the step before, and begins one with this number. A pause ends it too. */
WEIR_API weir_status_t weir_trace_step(weir_trace_t trace, int64_t number);

/* [waits] Ends the handle and finishes the file. Work that is still pending at the timeout is
 * written with host times. `out_dropped` is optional, and gets the number of records that found no room.
 * Gives UNAVAILABLE if writing failed, and TIMEOUT if the writer stands still for a second after the timeout; the
 * handle ends all the same. */
WEIR_API weir_status_t weir_trace_close(weir_trace_t trace, uint64_t timeout, uint64_t *out_dropped);

/* ---- Races ---- */

/* [local] How many races the checker has reported. It runs with the option check=races, and docs/races.md says what it
 * sees. Gives UNSUPPORTED without the option, so that a test cannot pass unchecked, and OUT_OF_MEMORY if the checker
 * has had to stop. */
WEIR_API weir_status_t weir_race_count(weir_runtime_t runtime, uint64_t *out);

/* ---- History ---- */

/* What a stream was given. */
typedef enum {
    WEIR_OPERATION_WORK = 0, /* a launch, a submit, a copy, a fill or a graph */
    WEIR_OPERATION_RECORD = 1,
    WEIR_OPERATION_WAIT = 2,
    WEIR_OPERATION_MARK = 3
} weir_operation_kind_t;

/* One of those. It lies in arrays, so it has no size field and never grows. */
typedef struct {
    char name[64];              /* of work or a mark, or "" */
    weir_operation_kind_t kind; /* what it is */
    weir_status_t outcome;      /* OK, NOT_READY or the fault, as last known */
    int64_t step;               /* in which it was enqueued */
    uint64_t number;            /* of a mark, among those of its stream and step, from 1; else 0 */
    uint64_t time;              /* when it was enqueued, in Unix nanoseconds, to some milliseconds */
    weir_stream_t source;       /* that a wait is for */
} weir_operation_info_t;

/* What a stream remembers. A mark whose number is 0 is none. */
typedef struct {
    size_t struct_size;
    const weir_operation_info_t *operations; /* its last ones, oldest first */
    size_t count;                            /* at most 256 */
    weir_operation_info_t passed_mark;       /* the last that the device is known to have passed */
    weir_operation_info_t next_mark;         /* the one after that */
    weir_operation_info_t last_mark;         /* the last that was enqueued, without its outcome */
} weir_history_t;

/* Gets one stream from weir_device_visit_history. Both structs are valid during the call. */
typedef void (*weir_history_fn)(const weir_stream_info_t *info, const weir_history_t *history, void *arg);

/* [local] Has each stream remember its operations from now on, as this step's. A monitor calls this for you. */
WEIR_API weir_status_t weir_history_step(weir_runtime_t runtime, int64_t step);

/* [local] Like weir_device_visit_streams, with each stream's marks and its last `most` operations. */
WEIR_API weir_status_t weir_device_visit_history(weir_device_t device, size_t most, weir_history_fn fn, void *arg);

/* ---- For libraries on top of Weir ---- */

/* [driver] Brings what stream info says of the device's streams up to date, without waiting for their work. So that a
 * stream which is never empty shows progress, its next work gets an event ahead of it, and from the first call on so
 * does every 16th piece. Of an imported stream it asks only about events, and a watched one gets a probe. Faults that
 * it finds do not fail the call. */
WEIR_API weir_status_t weir_device_refresh(weir_device_t device);

/* [local] Like weir_memory_free_after, for memory that the caller manages: `fn` runs in place of the free, once, and
 * may make only [local] calls. For a runtime that closes first it may run after the close, on any thread. Any capture
 * refuses it. */
WEIR_API weir_status_t weir_memory_defer(weir_device_t device, const weir_stream_t *streams, size_t count,
                                         void (*fn)(void *arg), void *arg);

/* [driver] Asks about the streams that the device's deferred frees wait for, and carries out those that are due. */
WEIR_API weir_status_t weir_memory_collect(weir_device_t device);

/* Says whether to stop waiting for memory; `freed` is whether some may have come back since it was last asked. It may
 * make any call but close. */
typedef bool (*weir_enough_fn)(bool freed, void *arg);

/* [waits] Collects again and again, and asks `fn` each time. Gives OK once that returns true, and NOT_READY once the
 * deferred frees that were pending at the call are over, but for those that a fault or a capture holds up. */
WEIR_API weir_status_t weir_memory_await(weir_device_t device, weir_enough_fn fn, void *arg, uint64_t timeout);

/* [local] Drops from a list the released streams that add nothing to a deferred free on the others, and lowers
 * `*count`. Fails like weir_memory_defer for a handle that is not of the device's runtime. */
WEIR_API weir_status_t weir_streams_compact(weir_device_t device, weir_stream_t *streams, size_t *count);

/* clang-format off */
/* A claim on an allocation. */
typedef struct { uint64_t id; } weir_hold_t;
/* clang-format on */

/* [local] Keeps the allocation that has this address from being freed, for a view of it that you give away. It outlasts
 * a close, and the backend stays open for it. A free gives INVALID_ARGUMENT meanwhile, as does this call for memory
 * that is not from weir_memory_alloc on this device. The caller must release the hold. */
WEIR_API weir_status_t weir_memory_hold(weir_device_t device, void *pointer, weir_hold_t *out);

/* [local] Ends a hold, also after the close. The last one of a closed runtime has a thread free what they kept. */
WEIR_API weir_status_t weir_hold_release(weir_hold_t hold);

/* [local] WOULD_DEADLOCK in a callback that may make only [local] calls, and else OK. */
WEIR_API weir_status_t weir_check_may_block(void);

/* [local] Whether the handle is live. It takes no lock. */
WEIR_API bool weir_stream_is_live(weir_stream_t stream);

/* [local] How many captures weir_capture_begin has open in this process. It is one load. */
WEIR_API unsigned weir_capture_count(void);

/* [local] The process's rank in its job: the option `rank`, else what the launcher's variables say now, else -1. */
WEIR_API weir_status_t weir_runtime_rank(weir_runtime_t runtime, int64_t *out);

/* [local] Fills a cpu_set_t of `size` bytes with the processors that Weir's threads run on: those of the thread that
 * opened the runtime. It is empty if they cannot be told. INVALID_ARGUMENT if it is smaller than a cpu_set_t. */
WEIR_API weir_status_t weir_runtime_affinity(weir_runtime_t runtime, void *out_cpu_set, size_t size);

/* [local] Writes one message to the runtime's log. */
WEIR_API weir_status_t weir_log(weir_runtime_t runtime, weir_log_level_t level, const char *message);

/* [local] The same for a message that must be heard: without a log callback it goes to stderr, whatever WEIR_LOG says.
 */
WEIR_API weir_status_t weir_log_always(weir_runtime_t runtime, weir_log_level_t level, const char *message);

/* [local] Replaces this thread's weir_last_error() and weir_last_vendor_code(). NULL is "no error". */
WEIR_API void weir_set_last_error(const char *message, int vendor_code);

#ifdef __cplusplus
}
#endif
#endif
