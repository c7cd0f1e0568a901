/* The processes that report to one directory, and what follows from their reports. */
#ifndef WEIR_CLI_JOB_H
#define WEIR_CLI_JOB_H

#include <jansson.h>
#include <stdbool.h>

typedef enum { RUNNING, FROZEN, SILENT, DEAD, ENDED } life_t;

/* A place in a rank's program: a step, and a number of marks in it. */
typedef struct {
    json_int_t step;
    json_int_t number;
} place_t;

typedef struct {
    json_t *status;
    json_int_t rank; /* or -1 */
    life_t life;
    double started;
    double written;
    place_t host;
    bool has_findings;
    bool stuck_on_device; /* these two come before a finding does */
    bool stuck_on_host;
    bool is_earlier; /* of a run that a later one has replaced */
    bool is_suspect;
} process_t;

typedef struct {
    const char *directory;
    process_t *processes; /* by rank */
    size_t count;
    bool is_reporting; /* some process is running */
    bool has_trouble;
    double started;    /* this run, or infinity if that cannot be told */
    double hang_began; /* halfway to the first finding: who stopped before that is no victim */
} job_t;

#define EACH_PROCESS(process, job)                                                                                     \
    for (process_t * (process) = (job)->processes; (process) < (job)->processes + (job)->count; (process)++)           \
        if (!(process)->is_earlier)

/* Reads every status, and gives each its "health" and "name". It says which it cannot read, and is false unless those
 * are older than this run. */
bool job_read(job_t *job, const char *directory);
void job_free(job_t *job);

extern const char *const healths[];

/* The first of its findings of that kind, or NULL. */
const json_t *finding_of(const process_t *process, const char *kind);

/* NULL or -1 if there is none. */
const char *text_in(const json_t *object, const char *key);
json_int_t number_in(const json_t *object, const char *key);

place_t place_of(const json_t *mark);
int compare_places(place_t a, place_t b);

#endif
