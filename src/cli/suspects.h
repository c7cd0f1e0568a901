/* Finds the processes that hold a job up. docs/hangs.md has the rules. */
#ifndef WEIR_CLI_SUSPECTS_H
#define WEIR_CLI_SUSPECTS_H

#include "cli/job.h"

typedef struct {
    size_t count;       /* 0 if the evidence cannot decide */
    const char *stream; /* whose marks have decided, or NULL */
    bool stopped_first; /* they failed, froze or left before the others got stuck */
    bool is_behind;     /* other ranks are stuck further on */
    bool is_guess;      /* they only differ from most */
    size_t ranks;       /* that report, if the processes are the ranks of one job; else 0 */
    json_int_t world_size;
} suspects_t;

/* For a job that has trouble. Sets each one's `is_suspect`. */
suspects_t find_suspects(job_t *job);

/* Its entry in "marks" for the stream of that name that has got least far, or NULL. */
const json_t *marks_of(const process_t *process, const char *stream);

#endif
