/* weir merge. It reads each trace twice: to check it and learn its clock, and to copy its events. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/paths.h"
#include "cli/commands.h"
#include "cli/trace_inputs.h"
#include "monitor/files.h"
#include "monitor/json_text.h"

#define SECOND INT64_C(1000000000)

/* Where the ids begin that replace those which an earlier file has used. A double holds them. */
#define FRESH_IDS (INT64_C(1) << 52)

typedef struct {
    inputs_t given;
    FILE *output;
    const char *separator;
    int64_t base; /* close to the first event, since viewers read times as doubles */
    json_int_t process_count;
    json_t *used_ids;
    int64_t fresh_ids;

    /* Of the input that is being copied. */
    const input_t *input;
    int64_t shift;     /* for the times that are not Unix time */
    json_t *processes; /* their new ids, by the old as text */
    json_t *ids;       /* likewise */
} merge_t;

/* ---- The events ---- */

static void put(merge_t *merge, const event_t *event) {
    (void)fputs(merge->separator, merge->output);
    (void)fputc('{', merge->output);
    for (size_t i = 0; i < event->count; i++)
        (void)fprintf(merge->output, "%s%s:%s", i > 0 ? "," : "", event->members[i].key, event->members[i].value);
    (void)fputc('}', merge->output);
    merge->separator = ",\n";
}

static void set_time(member_t *member, int64_t time, char text[32]) {
    uint64_t size = time < 0 ? -(uint64_t)time : (uint64_t)time;
    (void)snprintf(text, 32, "%s%" PRIu64 ".%03u", time < 0 ? "-" : "", size / 1000, (unsigned)(size % 1000));
    member->value = text;
}

/* Ranks in containers all have the same id, and viewers sort by it. */
static const char *renumber_process(merge_t *merge, const char *old_id) {
    if (json_object_get(merge->processes, old_id) == NULL) {
        long long id = ++merge->process_count;
        (void)json_object_set_new(merge->processes, old_id, json_sprintf("%lld", id));
        (void)fprintf(merge->output,
                      "%s{\"ph\":\"M\",\"pid\":%lld,\"name\":\"process_sort_index\",\"args\":{\"sort_index\":%lld}}",
                      merge->separator, id, id);
        merge->separator = ",\n";
    }
    const char *id = json_string_value(json_object_get(merge->processes, old_id));
    return id != NULL ? id : old_id;
}

/* The arguments of a "process_name" with whose process it is, or NULL. The caller frees them. */
static char *rename_process(const input_t *input, const member_t *arguments, const char *old_id) {
    char name[1024] = "";
    json_t *json = arguments != NULL && !input->is_merged ? json_loads(arguments->value, 0, NULL) : NULL;
    const char *program = json_string_value(json_object_get(json, "name"));
    if (input->rank >= 0) weir__text_append(name, sizeof name, "rank %" PRId64 ": ", input->rank);
    if (program != NULL) weir__text_append(name, sizeof name, "%s (%s, pid %s)", program, input->label, old_id);
    char *text = program != NULL && json_object_set_new(json, "name", weir__json_text(name)) == 0
                     ? json_dumps(json, JSON_COMPACT)
                     : NULL;
    json_decref(json);
    return text;
}

/* The two ends of an arrow find each other by an id that is unique only in their own file. */
static void renumber_arrow(merge_t *merge, member_t *id) {
    if (id == NULL) return;
    if (json_object_get(merge->ids, id->value) == NULL) {
        json_t *chosen = json_string(id->value);
        while (chosen != NULL && json_object_get(merge->used_ids, json_string_value(chosen)) != NULL) {
            json_decref(chosen);
            chosen = json_sprintf("%" PRId64, FRESH_IDS + merge->fresh_ids++);
        }
        (void)json_object_set_new(merge->used_ids, json_string_value(chosen), json_null());
        (void)json_object_set_new(merge->ids, id->value, chosen);
    }
    const char *chosen = json_string_value(json_object_get(merge->ids, id->value));
    if (chosen != NULL) id->value = chosen;
}

static void copy_event(event_t *event, void *arg) {
    merge_t *merge = arg;
    char phase = phase_of(event);
    char texts[2][32];
    char *renamed = NULL;
    int64_t time = 0;
    member_t *start = member_of(event, "ts");
    member_t *length = member_of(event, "dur");
    member_t *process = member_of(event, "pid");
    const member_t *name = member_of(event, "name");
    if (read_time(start, &time))
        set_time(start, phase == 'M' ? 0 : time >= UNIX_TIMES ? time - merge->base : time + merge->shift, texts[0]);
    if (length != NULL && length->value[0] == '"' && read_time(length, &time)) set_time(length, time, texts[1]);
    if (phase == 'M' && process != NULL && name != NULL && strcmp(name->value, "\"process_name\"") == 0)
        renamed = rename_process(merge->input, member_of(event, "args"), process->value);
    if (renamed != NULL) member_of(event, "args")->value = renamed;
    if (process != NULL) process->value = renumber_process(merge, process->value);
    if (phase != '\0' && strchr("stfbneSTpF", phase) != NULL) renumber_arrow(merge, member_of(event, "id"));
    renumber_arrow(merge, member_of(event, "bind_id"));
    put(merge, event);
    free(renamed);
}

/* ---- The whole ---- */

static void warn(const input_t *input, const char *what) {
    (void)complain(WEIR__INVALID("\"%s\" %s", input->path, what));
}

static bool has_wall_clock(const input_t *input) {
    return input->base != 0 || input->first >= UNIX_TIMES;
}

/* Traces without a wall clock count from their host's boot, so those of one host agree with each other. */
static weir_status_t copy_input(merge_t *merge, input_t *input, int64_t first_since_boot) {
    if (input->cut) warn(input, "was cut short; its events up to there are merged");
    if (!has_wall_clock(input))
        warn(input, "has no wall-clock time; it lines up only with such traces of its own host");
    merge->input = input;
    merge->shift = input->base != 0 ? input->base - merge->base : has_wall_clock(input) ? 0 : -first_since_boot;
    merge->processes = json_object();
    merge->ids = json_object();
    weir_status_t status = read_trace(input->path, NULL, copy_event, merge, &input->cut);
    json_decref(merge->processes);
    json_decref(merge->ids);
    return status;
}

static weir_status_t write_merged(merge_t *merge) {
    input_t *end = merge->given.inputs + merge->given.count;
    int64_t firsts[2] = {INT64_MAX, INT64_MAX};
    int64_t dropped = 0;
    for (const input_t *input = merge->given.inputs; input < end; input++) {
        if (input->first < firsts[has_wall_clock(input)]) firsts[has_wall_clock(input)] = input->first;
        dropped += input->dropped;
    }
    merge->base = firsts[true] != INT64_MAX ? firsts[true] / SECOND * SECOND : 0;
    (void)fputs("{\"displayTimeUnit\":\"ns\",", merge->output);
    if (merge->base != 0) (void)fprintf(merge->output, "\"baseTimeNanoseconds\":%" PRId64 ",", merge->base);
    (void)fputs("\"traceEvents\":[", merge->output);
    weir_status_t status = WEIR_OK;
    for (input_t *input = merge->given.inputs; input < end && status == WEIR_OK; input++)
        status = copy_input(merge, input, firsts[false]);
    (void)fprintf(merge->output, "\n],\n\"otherData\":{\"weir_format\":1,\"dropped\":%" PRId64 ",\"merged\":%zu}}\n",
                  dropped, merge->given.count);
    return status;
}

static weir_status_t write_to(merge_t *merge, const char *path) {
    if ((merge->output = fopen(path, "w")) == NULL) return weir__file_failure("write", path, errno);
    weir_status_t status = write_merged(merge);
    bool failed = ferror(merge->output) != 0;
    failed = fclose(merge->output) != 0 || failed;
    if (status == WEIR_OK && failed) status = weir__file_failure("write", path, errno);
    return status;
}

static int by_rank(const void *left, const void *right) {
    const input_t *a = left;
    const input_t *b = right;
    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank) : strverscmp(a->path, b->path);
}

int run_merge(const arguments_t *arguments) {
    if (arguments->count == 0) return refuse_argument("a trace is needed after", "merge");
    char path[PATH_MAX];
    merge_t merge = {.output = stdout, .separator = "\n", .used_ids = json_object()};
    bool to_file = arguments->output != NULL && strcmp(arguments->output, "-") != 0;
    weir_status_t status = to_file ? weir__path_expand(path, arguments->output) : WEIR_OK;
    if (status == WEIR_OK)
        (void)(to_file ? stat(path, &merge.given.output_file) : fstat(fileno(stdout), &merge.given.output_file));
    for (int i = 0; i < arguments->count && status == WEIR_OK; i++)
        status = add_inputs(&merge.given, arguments->operands[i]);
    if (status == WEIR_OK && merge.given.count > 0) {
        qsort(merge.given.inputs, merge.given.count, sizeof *merge.given.inputs, by_rank);
        status = to_file ? write_to(&merge, path) : write_merged(&merge);
    }
    json_decref(merge.used_ids);
    free(merge.given.inputs);
    return complain(status);
}
