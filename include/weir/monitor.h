/* libweir-monitor: an on-demand profiler, a watchdog and a dump, for a job that is already running.
 * Link weir::monitor, or use pkg-config's weir-monitor. The rules at the top of weir.h apply.
 * docs/hangs.md and docs/monitor.md describe the files. */
#ifndef WEIR_MONITOR_H
#define WEIR_MONITOR_H

#include <weir/weir.h>

#ifdef __cplusplus
extern "C" {
#endif

/* clang-format off */
/* A running monitor. */
typedef struct { uint64_t id; } weir_monitor_t;
/* clang-format on */

/* msmonitor's numbers. */
typedef enum {
    WEIR_PROFILER_UNINITIALIZED = -1, /* no poller runs */
    WEIR_PROFILER_IDLE = 0,
    WEIR_PROFILER_RUNNING = 1,
    WEIR_PROFILER_READY = 2 /* a request waits for its start step */
} weir_profiler_state_t;

/* What a watchdog can find. */
typedef enum {
    WEIR_FINDING_STALL = 0,      /* a stream has made no progress for `stall_timeout` */
    WEIR_FINDING_NO_STEP = 1,    /* the job has not stepped for `step_timeout` */
    WEIR_FINDING_FAULT = 2,      /* a stream or a device has failed, and has not been recovered within a second */
    WEIR_FINDING_DEVICE_LOST = 3 /* only a restart helps */
} weir_finding_kind_t;

/* One piece of trouble. Text that does not apply is "". */
typedef struct {
    size_t struct_size;
    weir_finding_kind_t kind; /* what it is */
    int32_t device_index;     /* or -1 */
    weir_device_t device;     /* or none */
    weir_stream_t stream;     /* that holds the others up, or none; it is stale for a pool slot that nobody holds */
    int64_t step;             /* that the host is in, or -1 */
    uint64_t duration;        /* of the trouble so far, in nanoseconds */
    const char *message;      /* all of it in words, as the log has it */
    const char *evidence;     /* the file with the streams' histories and the stacks */
    char stream_name[64];     /* that stream's */
    char work[64];            /* its oldest work that is not known to be done */
    char passed_mark[64];     /* the last mark that it has passed */
    char next_mark[64];       /* and the first that it has not */
} weir_finding_t;

/* Gets each finding once, one at a time, on a thread of its own. It waits up to 3 s for the log and the evidence
 * first. It may make any call, and may block. The finding is valid during the call. */
typedef void (*weir_finding_fn)(const weir_finding_t *finding, void *arg);

/* Says where the host's threads stand, for the evidence. The first line is for `weir status`: the place of the thread
 * that steps. It runs on a thread of the monitor's, and should return within a second. The text must stay until the
 * next call, and may be NULL. */
typedef const char *(*weir_stacks_fn)(void *arg);

enum { WEIR_MONITOR_EXIT_STATUS = 86 }; /* of a process that `exit_after` ends */

/* How to start a monitor. Times are nanoseconds, and 0 is off. Time in which the process is paused does not count. */
typedef struct {
    size_t struct_size;
    /* Holds profiler_config.json, the status files and the evidence, and is made if need be. NULL is the variable
     * PROF_CONFIG_PATH; without that too there are no files, and no profiling. */
    const char *directory;
    uint64_t stall_timeout;   /* report a stream that makes no progress for this long */
    uint64_t step_timeout;    /* after its first step, report a job that is not idle and does not step for this long */
    uint64_t exit_after;      /* end the process with _exit once a finding has stood for this long */
    weir_finding_fn on_stall; /* optional; it gets findings of every kind */
    weir_stacks_fn stacks;    /* optional */
    void *arg;                /* passed to both */
} weir_monitor_options_t;

/* Where the profiler is. */
typedef struct {
    size_t struct_size;
    int64_t current_step;        /* each step is -1 when there is none */
    int64_t start_step;          /* of the latest request */
    int64_t stop_step;           /* likewise */
    uint32_t poll_interval_s;    /* seconds between looks at the configuration */
    weir_profiler_state_t state; /* what it is doing */
} weir_monitor_status_t;

/* [driver] Publishes the status and starts the monitor's threads. `options` is optional. The caller must stop the
 * monitor, before or after closing the runtime; a close ends its poller within one poll. Later trouble with files is
 * logged, and fails no call. Findings are logged as errors, on stderr if the runtime has no log callback.
 * Fails with UNAVAILABLE if the directory cannot be made or written, with INVALID_ARGUMENT if another monitor of this
 * process has it, and with EXHAUSTED if there is no thread. */
WEIR_API weir_status_t weir_monitor_start(weir_runtime_t runtime, const weir_monitor_options_t *options,
                                          weir_monitor_t *out);

/* [local] Counts one step of the job, which is where profiling starts and stops. It touches no file. */
WEIR_API weir_status_t weir_monitor_step(weir_monitor_t monitor);

/* [local] Says that the job has nothing to do, or that it has again, as its next step does too. `step_timeout` does not
 * run meanwhile. Streams are watched all the same. */
WEIR_API weir_status_t weir_monitor_set_idle(weir_monitor_t monitor, bool idle);

/* [local] The profiler's status now; the file follows it a moment later. */
WEIR_API weir_status_t weir_monitor_status(weir_monitor_t monitor, weir_monitor_status_t *out);

/* [waits] Ends the handle, finishes a trace that is running, and publishes UNINITIALIZED. After OK no callback of
 * the monitor's runs, but for an `on_stall` that made the call. Gives TIMEOUT if a file system or a callback keeps that
 * from being done in 15 s; the monitor then finishes by itself. Its other callbacks get WOULD_DEADLOCK. */
WEIR_API weir_status_t weir_monitor_stop(weir_monitor_t monitor);

/* [local] Writes every device and stream as JSON, with its history, from what Weir last knew, so it works while the
 * driver hangs. It blocks only as a write to `fd` does, and gives UNAVAILABLE if that fails. It is not safe in a signal
 * handler. */
WEIR_API weir_status_t weir_dump(weir_runtime_t runtime, int fd);

#ifdef __cplusplus
}
#endif
#endif
