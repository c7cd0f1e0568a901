#include "cli/suspects.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#define EACH_SUSPECT(process, job)                                                                                     \
    EACH_PROCESS (process, job)                                                                                        \
        if ((process)->is_suspect)

static const place_t nowhere = {INT64_MAX, 0};

typedef bool (*test_fn)(const job_t *job, const process_t *process);

static size_t count_suspects(const job_t *job) {
    size_t count = 0;
    EACH_SUSPECT (process, job) count++;
    return count;
}

static size_t choose(job_t *job, test_fn test) {
    EACH_PROCESS (process, job) process->is_suspect = test(job, process);
    return count_suspects(job);
}

/* Only then can their steps and marks be compared. */
static void count_ranks(const job_t *job, suspects_t *out) {
    json_int_t last = -1;
    bool distinct = true;
    EACH_PROCESS (process, job) {
        distinct = distinct && process->rank > last;
        last = process->rank;
        out->ranks++;
        if (number_in(process->status, "world_size") > out->world_size)
            out->world_size = number_in(process->status, "world_size");
    }
    if (!distinct) out->ranks = 0;
}

/* ---- Those that stopped first ---- */

static double found_at(const json_t *finding) {
    return finding != NULL ? json_number_value(json_object_get(finding, "found")) : INFINITY;
}

static double fault_time(const process_t *process) {
    return fmin(found_at(finding_of(process, "device_lost")), found_at(finding_of(process, "fault")));
}

/* A collective that times out faults the ranks that waited in it, long after the hang was found. */
static bool failed_first(const job_t *job, const process_t *process) {
    if (isinf(fault_time(process))) return false;
    EACH_PROCESS (other, job) {
        if (other != process && isinf(fault_time(other)) &&
            fmin(found_at(finding_of(other, "stall")), found_at(finding_of(other, "no_step"))) + 1 <
                fault_time(process))
            return false;
    }
    return true;
}

static bool went_first(const job_t *job, const process_t *process) {
    return process->life != RUNNING && process->life != ENDED && !process->has_findings &&
           process->written < job->hang_began;
}

static bool has_ended(const job_t *job, const process_t *process) {
    return process->life == ENDED && !job->is_reporting;
}

/* A launcher kills the rest when one rank dies or raises, so that one has gone in another way than most. */
static size_t choose_those_that_went(job_t *job, size_t ranks) {
    size_t ended = choose(job, has_ended);
    size_t killed = choose(job, went_first);
    if (ranks == 1 || ended + killed < ranks || killed < ended) return killed;
    return ended < killed ? choose(job, has_ended) : 0;
}

static bool is_stuck(const job_t *job, const process_t *process) {
    bool has_left = process->life == ENDED && (job->is_reporting || process->written < job->hang_began);
    return (process->stuck_on_device || process->stuck_on_host) && !has_left && isinf(fault_time(process));
}

static place_t least_host(const job_t *job, bool on_device, size_t *out_count) {
    place_t least = nowhere;
    *out_count = 0;
    EACH_SUSPECT (process, job) {
        if (process->stuck_on_device != on_device) continue;
        if (compare_places(process->host, least) < 0) least = process->host;
        ++*out_count;
    }
    return least;
}

/* An exception ends a monitor as the end of the job does, but earlier in the program. */
static size_t choose_those_that_left(job_t *job) {
    size_t on_device = 0;
    size_t on_host = 0;
    size_t level = 0;
    (void)choose(job, is_stuck);
    place_t least = least_host(job, true, &on_device);
    place_t other = least_host(job, false, &on_host);
    if (compare_places(other, least) < 0) least = other;
    EACH_PROCESS (process, job) {
        process->is_suspect = process->life == ENDED && !process->is_suspect && on_device + on_host > 0 &&
                              compare_places(process->host, least) <= 0;
        level += process->is_suspect && compare_places(process->host, least) == 0;
    }
    EACH_SUSPECT (process, job) process->is_suspect = level < on_device || compare_places(process->host, least) < 0;
    return count_suspects(job);
}

/* ---- Those that are behind. Each of these narrows the suspects down, or leaves them as they are. ---- */

const json_t *marks_of(const process_t *process, const char *stream) {
    const json_t *marks = json_object_get(process->status, "marks");
    const json_t *least = NULL;
    for (size_t i = 0; i < json_array_size(marks) && stream != NULL; i++) {
        const json_t *entry = json_array_get(marks, i);
        if (text_in(entry, "stream") == NULL || strcmp(text_in(entry, "stream"), stream) != 0) continue;
        if (least == NULL ||
            compare_places(place_of(json_object_get(entry, "passed")), place_of(json_object_get(least, "passed"))) < 0)
            least = entry;
    }
    return least;
}

static place_t passed_on(const process_t *process, const char *stream) {
    return place_of(json_object_get(marks_of(process, stream), "passed"));
}

/* The earliest mark at which one of them has stopped, if they all have the stream and another has got further. */
static place_t parting_on(const job_t *job, const char *stream) {
    place_t least = nowhere;
    bool differ = false;
    EACH_SUSPECT (process, job) {
        if (!json_is_true(json_object_get(marks_of(process, stream), "exact"))) return nowhere;
        int order = compare_places(passed_on(process, stream), least);
        differ = differ || (order != 0 && least.step != nowhere.step);
        if (order < 0) least = passed_on(process, stream);
    }
    return differ ? least : nowhere;
}

static const char *narrow_by_marks(job_t *job) {
    const json_t *marks = NULL;
    const char *chosen = NULL;
    place_t least = nowhere;
    EACH_SUSPECT (process, job) marks = json_object_get(process->status, "marks");
    for (size_t i = 0; i < json_array_size(marks); i++) {
        const char *stream = text_in(json_array_get(marks, i), "stream");
        place_t parting = parting_on(job, stream);
        if (compare_places(parting, least) >= 0) continue;
        least = parting;
        chosen = stream;
    }
    if (chosen == NULL) return NULL;
    EACH_SUSPECT (process, job) process->is_suspect = compare_places(passed_on(process, chosen), least) == 0;
    return chosen;
}

/* A host runs ahead of a stalled device as far as it can, so stalled ranks are not compared by their hosts. Gives
 * whether only numbers have decided. */
static bool narrow_by_hosts(job_t *job) {
    size_t on_device = 0;
    size_t on_host = 0;
    place_t stalled = least_host(job, true, &on_device);
    place_t stopped = least_host(job, false, &on_host);
    int order = compare_places(stopped, stalled);
    bool by_numbers = order == 0 && on_host != on_device;
    if (by_numbers) order = on_host < on_device ? -1 : 1;
    if (order == 0 || on_host == 0) return false;
    EACH_SUSPECT (process, job) {
        process->is_suspect = order > 0 ? process->stuck_on_device
                                        : process->stuck_on_host && compare_places(process->host, stopped) == 0;
    }
    return by_numbers;
}

static const char *trait_of(const process_t *process) {
    const char *trait =
        process->stuck_on_device ? text_in(finding_of(process, "stall"), "work") : text_in(process->status, "where");
    return trait != NULL ? trait : "";
}

/* Most stand in the same work or on the same line, which Boyer and Moore's vote finds. */
static bool narrow_to_the_odd(job_t *job) {
    const char *usual = "";
    size_t lead = 0;
    size_t alike = 0;
    size_t count = count_suspects(job);
    EACH_SUSPECT (process, job) {
        if (trait_of(process)[0] == '\0') return false;
        if (lead == 0) usual = trait_of(process);
        lead = strcmp(usual, trait_of(process)) == 0 ? lead + 1 : lead - 1;
    }
    EACH_SUSPECT (process, job) alike += strcmp(usual, trait_of(process)) == 0;
    if (2 * alike <= count || alike == count) return false;
    EACH_SUSPECT (process, job) process->is_suspect = strcmp(usual, trait_of(process)) != 0;
    return true;
}

/* A rank that is idle, or busy with something else, may never have come to where most of the others wait. */
static bool choose_stragglers(job_t *job, size_t stuck) {
    size_t count = 0;
    place_t least = least_host(job, true, &count);
    place_t other = least_host(job, false, &count);
    if (compare_places(other, least) < 0) least = other;
    count = 0;
    EACH_PROCESS (process, job)
        count += process->life == RUNNING && !process->is_suspect && compare_places(process->host, least) < 0;
    if (count == 0 || count >= stuck) return false;
    EACH_PROCESS (process, job)
        process->is_suspect =
            process->life == RUNNING && !process->is_suspect && compare_places(process->host, least) < 0;
    return true;
}

static bool has_own_trouble(const job_t *job, const process_t *process) {
    return process->life == ENDED ? process->has_findings && !job->is_reporting
                                  : process->has_findings || process->life != RUNNING;
}

static void compare_the_stuck(job_t *job, suspects_t *out) {
    size_t stuck = choose(job, is_stuck);
    out->stream = narrow_by_marks(job);
    size_t by_marks = count_suspects(job);
    bool by_numbers = narrow_by_hosts(job);
    out->is_guess = narrow_to_the_odd(job) || (by_numbers && by_marks == stuck);
    if (count_suspects(job) == stuck) out->is_guess = choose_stragglers(job, stuck);
    out->count = count_suspects(job);
    out->is_behind = out->count < stuck;
    bool stands_alone = stuck == 1 && (json_int_t)out->ranks >= out->world_size;
    if (!out->is_behind && stuck == out->ranks && !stands_alone) out->count = 0;
}

suspects_t find_suspects(job_t *job) {
    suspects_t suspects = {.stopped_first = true};
    count_ranks(job, &suspects);
    if (suspects.ranks == 0) {
        suspects.count = choose(job, has_own_trouble);
        suspects.stopped_first = false;
        return suspects;
    }
    suspects.count = choose(job, failed_first);
    if (suspects.count == 0) suspects.count = choose_those_that_went(job, suspects.ranks);
    if (suspects.count == 0) suspects.count = choose_those_that_left(job);
    if (suspects.count == 0) {
        suspects.stopped_first = false;
        compare_the_stuck(job, &suspects);
    }
    EACH_PROCESS (process, job) process->is_suspect = process->is_suspect && suspects.count > 0;
    return suspects;
}
