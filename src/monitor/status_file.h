/* A process's status file: writing ours, and reading anybody's. docs/monitor.md has the format.
 *
 * The writer holds a lock on the file, which the kernel drops however the process ends. That tells a reader on the same
 * host whether it lives; one elsewhere goes by the file's age. A writer that holds the lock and is late is frozen. */
#ifndef WEIR_MONITOR_STATUS_FILE_H
#define WEIR_MONITOR_STATUS_FILE_H

#include <jansson.h>
#include <limits.h>
#include <stdatomic.h>

#include "base/error.h"
#include "monitor/profiler.h"

enum { WEIR__STATUS_FORMAT = 1, WEIR__KEPT_TRANSITIONS = 16 };

typedef struct {
    weir_monitor_status_t now;
    weir_monitor_status_t transitions[WEIR__KEPT_TRANSITIONS]; /* a ring */
    uint64_t transition_count;
    char stall[WEIR__MESSAGE_SIZE];
    char trace[PATH_MAX]; /* the last one that was finished */
    int64_t step;         /* which outlasts the profiler's */
    bool idle;
    const char *stuck_in; /* "device", "host" or NULL */
    bool exits;           /* `exit_after` has run out */
    uint64_t heartbeat;   /* the most time until the next write */
    char where[1024];     /* the host stands, while it is stuck */
    char evidence[PATH_MAX];
} weir__status_t;

typedef struct {
    char path[PATH_MAX];
    char process[128]; /* host and id, fit for a file's name */
    int64_t rank;
    int64_t world_size;      /* or -1 */
    double started;          /* Unix time */
    _Atomic int *descriptor; /* of the file as last written, plus 1 */
} weir__status_file_t;

/* Claims a name that no other process has. EXHAUSTED if the process has too many. One thread at a time uses it. */
weir_status_t weir__status_file_open(weir__status_file_t *file, const char *directory, int64_t rank);
weir_status_t weir__status_file_write(weir__status_file_t *file, const weir__status_t *status, const json_t *findings,
                                      const json_t *marks);
void weir__status_file_close(weir__status_file_t *file);

bool weir__is_status_file_name(const char *name);

/* The file's object, which the caller must release, with the profiler of a process that has ended put right. Its "life"
 * is "running", "frozen", "dead", "ended", or "silent" for one that is frozen or dead. It has this version's keys.
 * NOT_READY if it is yet to be written, or has been removed. */
weir_status_t weir__status_file_read(const char *path, json_t **out);

/* Removes the status files and the evidence that nobody holds and that are over a day old. */
void weir__status_files_prune(const char *directory);

#endif
