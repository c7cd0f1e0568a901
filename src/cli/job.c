#include "cli/job.h"

#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "monitor/files.h"
#include "monitor/findings.h"
#include "monitor/json_text.h"
#include "monitor/status_file.h"

/* The first five are in the order of life_t. */
const char *const healths[] = {"healthy", "frozen",  "silent",       "dead",    "ended",       "idle",
                               "waiting", "stalled", "not_stepping", "faulted", "device_lost", NULL};

const char *text_in(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

json_int_t number_in(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static double real_in(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static bool has_text(const json_t *object, const char *key, const char *wanted) {
    return text_in(object, key) != NULL && strcmp(text_in(object, key), wanted) == 0;
}

const json_t *finding_of(const process_t *process, const char *kind) {
    const json_t *findings = json_object_get(process->status, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        if (has_text(json_array_get(findings, i), "kind", kind)) return json_array_get(findings, i);
    }
    return NULL;
}

place_t place_of(const json_t *mark) {
    return (place_t){number_in(mark, "step"), number_in(mark, "number")};
}

int compare_places(place_t a, place_t b) {
    return a.step != b.step ? (a.step > b.step) - (a.step < b.step) : (a.number > b.number) - (a.number < b.number);
}

/* ---- Reading ---- */

static process_t take_in(json_t *status, const char *file_name) {
    process_t process = {status,
                         number_in(status, "rank"),
                         RUNNING,
                         real_in(status, "started"),
                         real_in(status, "written"),
                         .host = {number_in(status, "step"), 0}};
    for (life_t life = FROZEN; life <= ENDED; life++) {
        if (has_text(status, "life", healths[life])) process.life = life;
    }
    const json_t *marks = json_object_get(status, "marks");
    for (size_t i = 0; i < json_array_size(marks); i++) {
        place_t last = place_of(json_object_get(json_array_get(marks, i), "last"));
        if (last.step == process.host.step) process.host.number += last.number & INT32_MAX;
    }
    process.has_findings = json_array_size(json_object_get(status, "findings")) > 0;
    process.stuck_on_device = has_text(status, "stuck_in", "device") || finding_of(&process, "stall") != NULL;
    process.stuck_on_host =
        !process.stuck_on_device && (has_text(status, "stuck_in", "host") || finding_of(&process, "no_step") != NULL);
    char name[NAME_MAX + 1];
    weir__text_copy(name, sizeof name, file_name + strlen("weir-status-"));
    *strrchr(name, '.') = '\0';
    (void)json_object_set_new(status, "name", weir__json_text(name));
    (void)json_object_del(status, "life");
    return process;
}

static int is_status_file(const struct dirent *entry) {
    return weir__is_status_file_name(entry->d_name);
}

static int by_rank(const void *left, const void *right) {
    const process_t *a = left;
    const process_t *b = right;
    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank)
                              : (a->started > b->started) - (a->started < b->started);
}

/* Gives when the last of those that it cannot read was written. */
static double read_files(job_t *job) {
    struct dirent **entries = NULL;
    int count = scandir(job->directory, &entries, is_status_file, versionsort);
    job->processes = count >= 0 ? calloc((size_t)count + 1, sizeof *job->processes) : NULL;
    double unreadable = job->processes != NULL ? -INFINITY : INFINITY;
    if (job->processes == NULL) complain(weir__file_failure("read the directory", job->directory, errno));
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        json_t *status = NULL;
        weir_status_t result = weir__path_join(path, job->directory, entries[i]->d_name);
        if (result == WEIR_OK && job->processes != NULL) result = weir__status_file_read(path, &status);
        struct stat file;
        if (complain(result) != EXIT_SUCCESS)
            unreadable = fmax(unreadable, stat(path, &file) == 0 ? (double)file.st_mtime + 1 : INFINITY);
        if (status != NULL) job->processes[job->count++] = take_in(status, entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    if (job->processes != NULL) qsort(job->processes, job->count, sizeof *job->processes, by_rank);
    return unreadable;
}

/* ---- Health ---- */

static bool is_gone(const process_t *process) {
    return process->life >= SILENT;
}

/* A restart leaves the old files behind, and a liveness probe must not fail on them for ever. Ranks of one run may
 * start after another has died, so without a sign of a restart the gap must be longer than a heartbeat. */
static void set_aside_earlier_runs(job_t *job) {
    double run_started = INFINITY;
    double restarted = INFINITY;
    const process_t *newest = NULL; /* of its rank */
    for (size_t i = job->count; i-- > 0;) {
        process_t *process = &job->processes[i];
        if (newest == NULL || newest->rank != process->rank) newest = process;
        process->is_earlier = is_gone(process) && process != newest && process->written <= newest->started;
        if (process->is_earlier) restarted = fmin(restarted, newest->started);
        if (!is_gone(process)) run_started = fmin(run_started, process->started);
    }
    job->started = isfinite(run_started) ? run_started : restarted;
    EACH_PROCESS (process, job) {
        double gap = isfinite(restarted) ? 0 : real_in(process->status, "heartbeat_s") + 2;
        process->is_earlier = is_gone(process) && isfinite(job->started) && process->written + gap < job->started;
    }
}

static void find_trouble(job_t *job) {
    job->hang_began = INFINITY;
    EACH_PROCESS (process, job) job->is_reporting = job->is_reporting || process->life == RUNNING;
    EACH_PROCESS (process, job) {
        if (process->life == ENDED && job->is_reporting) continue;
        if (process->has_findings || (process->life != RUNNING && process->life != ENDED)) job->has_trouble = true;
        const json_t *findings = json_object_get(process->status, "findings");
        for (size_t i = 0; i < json_array_size(findings); i++) {
            const json_t *finding = json_array_get(findings, i);
            job->hang_began = fmin(job->hang_began, (real_in(finding, "began") + real_in(finding, "found")) / 2);
        }
    }
}

/* With a short timeout, the others have their findings before a frozen process counts as late. */
static bool fell_silent_first(const job_t *job, const process_t *process) {
    return isfinite(job->hang_began) && process->written < job->hang_began && !process->stuck_on_device &&
           !process->stuck_on_host &&
           weir__unix_time() - process->written > 2 * real_in(process->status, "heartbeat_s");
}

static const char *health_of(const job_t *job, const process_t *process) {
    static const char *const kinds[][2] = {
        {"device_lost", "device_lost"}, {"fault", "faulted"}, {"stall", "stalled"}, {"no_step", "not_stepping"}};
    if (process->life != RUNNING) return healths[process->life];
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (finding_of(process, kinds[i][0]) != NULL) return kinds[i][1];
    }
    if (job->has_trouble && (process->stuck_on_device || process->stuck_on_host)) return "waiting";
    return json_is_true(json_object_get(process->status, "idle")) ? "idle" : "healthy";
}

bool job_read(job_t *job, const char *directory) {
    *job = (job_t){.directory = directory};
    double unreadable = read_files(job);
    if (job->processes == NULL || job->count == 0) return unreadable < 0;
    set_aside_earlier_runs(job);
    find_trouble(job);
    for (process_t *process = job->processes; process < job->processes + job->count; process++) {
        if (process->life == RUNNING && fell_silent_first(job, process)) process->life = FROZEN;
        (void)json_object_set_new(process->status, "health", json_string(health_of(job, process)));
        (void)json_object_set_new(process->status, "earlier_run", json_boolean(process->is_earlier));
    }
    return unreadable < (isfinite(job->started) ? job->started : 0);
}

void job_free(job_t *job) {
    for (size_t i = 0; i < job->count; i++) json_decref(job->processes[i].status);
    free(job->processes);
}
