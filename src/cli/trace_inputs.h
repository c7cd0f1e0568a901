/* Finds the traces that `weir merge` is given, and learns whose each is and how it counts time. */
#ifndef WEIR_CLI_TRACE_INPUTS_H
#define WEIR_CLI_TRACE_INPUTS_H

#include <limits.h>
#include <sys/stat.h>

#include "cli/trace_reader.h"

/* A time from this on, in nanoseconds, is Unix time: no host has been up for thirty years. */
#define UNIX_TIMES INT64_C(1000000000000000000)

typedef struct {
    char path[PATH_MAX];
    char label[256]; /* its host, or else its file */
    struct stat file;
    int64_t base;  /* Unix time in nanoseconds, or 0 if the trace does not say */
    int64_t first; /* the earliest time of an event, with the base; INT64_MAX if there is none */
    int64_t rank;  /* or -1 */
    int64_t dropped;
    bool is_merged;
    bool cut;
} input_t;

typedef struct {
    input_t *inputs;
    size_t count;
    struct stat output_file;
} inputs_t;

/* Adds a file, or the traces in and below a directory. Says which of a directory's files it leaves out. */
weir_status_t add_inputs(inputs_t *inputs, const char *operand);

/* Reads microseconds, also from a string, as nanoseconds. False if `member` is NULL or no time. */
bool read_time(const member_t *member, int64_t *out);

/* Its "ph", or 0. */
char phase_of(const event_t *event);

#endif
