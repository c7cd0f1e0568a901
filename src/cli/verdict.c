#include "cli/verdict.h"

#include <string.h>

#include "base/text.h"
#include "cli/suspects.h"
#include "monitor/files.h"
#include "monitor/findings.h"
#include "monitor/json_text.h"

enum { VERDICT_SIZE = 8000, MOST_DESCRIBED = 3, MOST_RUNS = 12 };

#define SAY(...) weir__text_append(text, VERDICT_SIZE, __VA_ARGS__)

/* ---- Marks ---- */

static void name_mark(const json_t *mark, char *text, size_t size) {
    weir__text_append(text, size, "\"%s\"", text_in(mark, "name") != NULL ? text_in(mark, "name") : "");
    if (number_in(mark, "step") >= 0)
        weir__text_append(text, size, " of step %lld", (long long)number_in(mark, "step"));
}

void describe_marks(const json_t *marks, char *text, size_t size) {
    const json_t *passed = json_object_get(marks, "passed");
    const json_t *next = json_object_get(marks, "next");
    weir__text_append(text, size, "stream \"%s\" has passed %s",
                      text_in(marks, "stream") != NULL ? text_in(marks, "stream") : "",
                      json_is_object(passed) ? "the mark " : "no mark");
    if (json_is_object(passed)) name_mark(passed, text, size);
    if (!json_is_object(next)) return;
    weir__text_append(text, size, "%s",
                      json_is_true(json_object_get(marks, "exact")) ? ", but not " : ", and perhaps ");
    name_mark(next, text, size);
}

/* A history that has wrapped may begin far behind it. */
static bool follows(place_t mark, place_t passed) {
    return mark.step == passed.step
               ? mark.number == passed.number + 1
               : mark.number == 1 && (mark.step - 1 == passed.step || (passed.step < 0 && mark.step == 1));
}

static json_t *mark_after(const json_t *streams, const char *name, place_t passed) {
    for (size_t i = 0; i < json_array_size(streams); i++) {
        const char *own = text_in(json_array_get(streams, i), "name");
        const json_t *history = json_object_get(json_array_get(streams, i), "history");
        for (size_t j = 0; j < json_array_size(history) && own != NULL && strcmp(own, name) == 0; j++) {
            json_t *entry = json_array_get(history, j);
            if (number_in(entry, "number") > 0 && compare_places(place_of(entry), passed) > 0)
                return follows(place_of(entry), passed) ? entry : NULL;
        }
    }
    return NULL;
}

/* A host that hangs has not enqueued its next mark, so only a rank that is further on knows the name. */
static json_t *borrow_next_mark(const job_t *job, const json_t *marks) {
    place_t passed = place_of(json_object_get(marks, "passed"));
    EACH_PROCESS (other, job) {
        char path[PATH_MAX];
        const char *file = text_in(other->status, "evidence");
        const json_t *last = json_object_get(marks_of(other, text_in(marks, "stream")), "last");
        if (file == NULL || strrchr(file, '/') == NULL || compare_places(place_of(last), passed) <= 0 ||
            weir__path_join(path, job->directory, strrchr(file, '/') + 1) != WEIR_OK)
            continue;
        json_t *evidence = json_load_file(path, 0, NULL);
        const json_t *devices = json_object_get(evidence, "devices");
        json_t *next = NULL;
        for (size_t i = 0; i < json_array_size(devices) && next == NULL; i++)
            next = mark_after(json_object_get(json_array_get(devices, i), "streams"), text_in(marks, "stream"), passed);
        for (int i = 0; i < 2 && next == NULL; i++) {
            json_t *own = json_object_get(marks_of(other, text_in(marks, "stream")), i == 0 ? "passed" : "next");
            if (follows(place_of(own), passed)) next = own;
        }
        (void)json_incref(next);
        json_decref(evidence);
        return next;
    }
    return NULL;
}

static void say_marks(const job_t *job, const process_t *process, const char *stream, char *text) {
    const json_t *own = marks_of(process, stream != NULL ? stream : text_in(finding_of(process, "stall"), "stream"));
    const char *first = text_in(json_array_get(json_object_get(process->status, "marks"), 0), "stream");
    json_t *marks = json_deep_copy(own != NULL ? own : marks_of(process, first));
    if (marks == NULL) return;
    if (!json_is_object(json_object_get(marks, "next")))
        (void)json_object_set_new(marks, "next", borrow_next_mark(job, marks));
    SAY(" Its ");
    describe_marks(marks, text, VERDICT_SIZE);
    SAY(".");
    json_decref(marks);
}

/* ---- One suspect ---- */

static const char *cause_of(const process_t *process, const suspects_t *suspects) {
    if (finding_of(process, "device_lost") != NULL) return "device_lost";
    if (finding_of(process, "fault") != NULL) return "fault";
    bool was_stuck = process->has_findings || (suspects->ranks > 0 && !suspects->stopped_first);
    return !was_stuck ? healths[process->life] : process->stuck_on_device ? "hung_kernel" : "hung_host";
}

static void say_cause(const process_t *process, const char *cause, char *text) {
    static const char *const words[][2] = {{"device_lost", "has lost its device"},
                                           {"fault", "has a fault that it has not recovered from"},
                                           {"hung_kernel", "has a kernel that hangs"},
                                           {"hung_host", "has a host that hangs"},
                                           {"frozen", "is frozen: the process exists, but its monitor does not run"},
                                           {"silent", "is frozen or dead; only its own host can tell which"},
                                           {"dead", "is dead"},
                                           {"ended", "has left the job early"}};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (strcmp(cause, words[i][0]) == 0) SAY("%s", words[i][1]);
    }
    if (strcmp(cause, "hung_host") == 0 && !process->stuck_on_host)
        SAY(json_is_true(json_object_get(process->status, "idle")) ? " or is idle" : " or is busy with something else");
    const char *work = text_in(finding_of(process, "stall"), "work");
    if (work != NULL && strcmp(cause, "hung_kernel") == 0) SAY(", in or after \"%s\"", work);
    SAY(".");
}

static void describe(const job_t *job, const process_t *process, const suspects_t *suspects, char *text) {
    const char *cause = cause_of(process, suspects);
    bool is_out_of_date = strcmp(cause, healths[process->life]) == 0;
    SAY("%s%s", text[0] != '\0' ? " " : "", process->rank >= 0 ? "Rank " : "A process");
    if (process->rank >= 0) SAY("%lld", (long long)process->rank);
    SAY(" (%s, pid %lld) ", text_in(process->status, "host"), (long long)number_in(process->status, "pid"));
    if (suspects->is_behind) SAY("is %sbehind: it ", suspects->is_guess ? "probably " : "");
    say_cause(process, cause, text);
    if (!is_out_of_date) say_marks(job, process, suspects->stream, text);
    if (!is_out_of_date && text_in(process->status, "where") != NULL) {
        SAY(" Its host stands at %s", text_in(process->status, "where"));
        SAY(process->host.step >= 0 ? ", in step %lld." : ".", (long long)process->host.step);
    } else if (process->host.step >= 0) {
        SAY(is_out_of_date ? " It last reported from step %lld." : " Its host is in step %lld.",
            (long long)process->host.step);
    }
    if (is_out_of_date || process->life == RUNNING) return;
    if (number_in(process->status, "exit_status") >= 0) {
        SAY(" Its exit_after has ended it since.");
    } else {
        SAY(process->life == ENDED ? " It has %s since." : " It is now %s.", healths[process->life]);
    }
}

/* ---- The whole ---- */

/* Like "0-2, 5". */
static void say_ranks(const json_t *ranks, char *text) {
    for (size_t i = 0, runs = 0; i < json_array_size(ranks) && runs <= MOST_RUNS; i++, runs++) {
        json_int_t first = json_integer_value(json_array_get(ranks, i));
        json_int_t last = first;
        for (; i + 1 < json_array_size(ranks) && json_integer_value(json_array_get(ranks, i + 1)) - 1 == last; i++)
            last++;
        SAY(runs == MOST_RUNS ? "%sand more" : "%s%lld", runs > 0 ? ", " : "", (long long)first);
        if (last > first && runs < MOST_RUNS) SAY("-%lld", (long long)last);
    }
}

static void say_undecided(const job_t *job, char *text) {
    size_t stuck = 0;
    bool has_marks = false;
    const process_t *any = NULL;
    EACH_PROCESS (process, job) {
        stuck += process->stuck_on_device || process->stuck_on_host;
        has_marks = has_marks || json_array_size(json_object_get(process->status, "marks")) > 0;
        any = process;
    }
    SAY("The evidence cannot decide which rank is at fault: ");
    if (stuck == 0 || any == NULL) {
        SAY("none of them reported trouble before it stopped.");
        return;
    }
    SAY("none is seen to be behind.");
    if (!has_marks) SAY(" A mark ahead of each collective would show which has not come to it.");
    for (size_t i = 0; i < json_array_size(json_object_get(any->status, "marks")) && i < MOST_DESCRIBED; i++) {
        SAY(" On rank %lld, ", (long long)any->rank);
        describe_marks(json_array_get(json_object_get(any->status, "marks"), i), text, VERDICT_SIZE);
        SAY(".");
    }
}

/* Gives the cause that the suspects share. */
static const char *say_trouble(job_t *job, json_t *ranks, char *text) {
    suspects_t suspects = find_suspects(job);
    const char *cause = NULL;
    size_t described = 0;
    json_int_t last = -1;
    EACH_PROCESS (process, job) {
        if (process->is_suspect && process->rank > last)
            (void)json_array_append_new(ranks, json_integer(last = process->rank));
    }
    if (suspects.count == 0) say_undecided(job, text);
    if (suspects.count > 1 && suspects.ranks > 0) {
        SAY("The suspects are the ranks ");
        say_ranks(ranks, text);
        SAY("%s", suspects.stopped_first ? "." : "; the evidence cannot decide among them.");
    }
    EACH_PROCESS (process, job) {
        if (!process->is_suspect) continue;
        if (described++ < MOST_DESCRIBED) describe(job, process, &suspects, text);
        cause = cause == NULL || strcmp(cause, cause_of(process, &suspects)) == 0 ? cause_of(process, &suspects)
                                                                                  : "undecided";
    }
    if (suspects.ranks > 0 && (json_int_t)suspects.ranks < suspects.world_size)
        SAY(" Only %zu of the job's %lld ranks report here, and one of the others may be at fault.", suspects.ranks,
            (long long)suspects.world_size);
    if (suspects.ranks == 0 && job->count > 1)
        SAY(" The processes have no ranks of their own, so they are not compared; set RANK if they are one job.");
    return cause != NULL ? cause : "undecided";
}

json_t *judge(job_t *job) {
    char text[VERDICT_SIZE] = "";
    size_t running = 0;
    json_t *ranks = json_array();
    const char *cause = job->has_trouble ? say_trouble(job, ranks, text) : NULL;
    for (size_t i = 0; i < job->count; i++) {
        running += job->processes[i].life == RUNNING;
        (void)json_object_set_new(job->processes[i].status, "suspect", json_boolean(job->processes[i].is_suspect));
    }
    if (cause == NULL && running == 0) SAY("No process reports there%s.", job->count > 0 ? " any more" : "");
    if (cause == NULL && running > 0) SAY("No trouble in %zu running process%s.", running, running > 1 ? "es" : "");
    return json_pack("{sb ss? so so}", "trouble", job->has_trouble, "cause", cause, "suspects", ranks, "verdict",
                     weir__json_text(text));
}
