#include "cli/trace_inputs.h"

#include <errno.h>
#include <fts.h>
#include <glob.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/paths.h"
#include "cli/commands.h"
#include "cli/job.h"
#include "monitor/files.h"

/* torch_npu writes a folder for each rank. The other traces in it repeat parts of this one. */
#define ASCEND_TRACE "ASCEND_PROFILER_OUTPUT/trace_view.json"

/* A long double holds 64 bits, and so a Unix time in nanoseconds. */
bool read_time(const member_t *member, int64_t *out) {
    if (member == NULL) return false;
    const char *text = member->value + (member->value[0] == '"');
    char *end = NULL;
    long double whole = strtold(text, &end);
    if (end == text || (*end != '\0' && *end != '"') || !(fabsl(whole) < 4e15L)) return false;
    *out = llroundl(whole * 1000);
    return true;
}

char phase_of(const event_t *event) {
    const member_t *phase = member_of(event, "ph");
    return (char)(phase != NULL && phase->value[0] == '"' ? phase->value[1] : '\0');
}

typedef struct {
    int64_t since_base;
    int64_t after_zero; /* without a base, 0 is no time */
    int64_t absolute;
} earliest_t;

static void find_earliest(event_t *event, void *arg) {
    earliest_t *earliest = arg;
    int64_t time = 0;
    if (phase_of(event) == 'M' || !read_time(member_of(event, "ts"), &time)) return;
    int64_t *least = time >= UNIX_TIMES ? &earliest->absolute : &earliest->since_base;
    if (time < *least) *least = time;
    if (time > 0 && time < earliest->after_zero) earliest->after_zero = time;
}

/* Its rank is in the name of a file beside it. */
static void learn_of_ascend(input_t *input) {
    char folder[PATH_MAX];
    char pattern[PATH_MAX] = "";
    glob_t found;
    const char *tail = realpath(input->path, folder) != NULL ? strstr(folder, "/" ASCEND_TRACE) : NULL;
    if (tail == NULL) return;
    folder[tail - folder] = '\0';
    for (const char *at = folder; *at != '\0'; at++)
        weir__text_append(pattern, sizeof pattern, *at == '/' ? "%c" : "\\%c", *at);
    weir__text_append(pattern, sizeof pattern, "/profiler_info_[0-9]*.json");
    if (glob(pattern, 0, NULL, &found) == 0) input->rank = strtol(strrchr(found.gl_pathv[0], '_') + 1, NULL, 10);
    globfree(&found);
    weir__text_copy(input->label, sizeof input->label, basename(folder));
}

static weir_status_t examine(input_t *input) {
    earliest_t earliest = {INT64_MAX, INT64_MAX, INT64_MAX};
    json_t *header = json_object();
    weir_status_t status = read_trace(input->path, header, find_earliest, &earliest, &input->cut);
    const json_t *base = json_object_get(header, "baseTimeNanoseconds");
    const json_t *other = json_object_get(header, "otherData");
    if (json_number_value(base) > 0 && json_number_value(base) < 4e18)
        input->base = json_is_integer(base) ? json_integer_value(base) : (int64_t)json_real_value(base);
    input->first = earliest.absolute;
    if (input->base != 0 && earliest.since_base != INT64_MAX && input->base + earliest.since_base < input->first)
        input->first = input->base + earliest.since_base;
    if (input->first == INT64_MAX) input->first = earliest.after_zero;
    input->rank = number_in(json_object_get(header, "distributedInfo"), "rank");
    input->dropped = json_integer_value(json_object_get(other, "dropped")) & INT32_MAX;
    input->is_merged = json_object_get(other, "merged") != NULL;
    const char *slash = strrchr(input->path, '/');
    weir__text_copy(input->label, sizeof input->label,
                    text_in(header, "host_name") != NULL ? text_in(header, "host_name")
                    : slash != NULL                      ? slash + 1
                                                         : input->path);
    json_decref(header);
    learn_of_ascend(input);
    return status;
}

static bool is_same(const struct stat *a, const struct stat *b) {
    return a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

/* UNSUPPORTED for a file that a directory may well have beside its traces. */
static weir_status_t add_file(inputs_t *inputs, const char *path, bool named) {
    input_t input = {0};
    weir__text_copy(input.path, sizeof input.path, path);
    if (stat(path, &input.file) != 0) return weir__file_failure("read", path, errno);
    if (is_same(&input.file, &inputs->output_file)) {
        return named || (examine(&input) == WEIR_OK && !input.is_merged)
                   ? WEIR__INVALID("\"%s\" is both an input and the output", path)
                   : WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "\"%s\" is the output", path);
    }
    for (size_t i = 0; i < inputs->count; i++) {
        if (is_same(&input.file, &inputs->inputs[i].file)) return WEIR_OK;
    }
    input_t *grown = reallocarray(inputs->inputs, inputs->count + 1, sizeof *grown);
    if (grown == NULL) return WEIR__NO_MEMORY("the traces");
    inputs->inputs = grown;
    weir_status_t status = examine(&input);
    if (status == WEIR_OK && input.is_merged && !named)
        status = WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "\"%s\" is the result of a merge", path);
    if (status == WEIR_OK) inputs->inputs[inputs->count++] = input;
    return status;
}

static weir_status_t add_entry(inputs_t *inputs, FTS *walk, FTSENT *entry) {
    char path[PATH_MAX];
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
        return weir__file_failure("read", entry->fts_path, entry->fts_errno);
    if (entry->fts_info == FTS_DP || entry->fts_info == FTS_DC) return WEIR_OK;
    if (entry->fts_info != FTS_D) return add_file(inputs, entry->fts_path, entry->fts_level == FTS_ROOTLEVEL);
    if (weir__path_join(path, entry->fts_path, ASCEND_TRACE) != WEIR_OK || access(path, F_OK) != 0) return WEIR_OK;
    (void)fts_set(walk, entry, FTS_SKIP);
    weir_status_t status = add_file(inputs, path, true);
    if (status == WEIR_OK) (void)complain(WEIR__INVALID("of \"%s\", only " ASCEND_TRACE " is merged", entry->fts_path));
    return status;
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strverscmp((*a)->fts_name, (*b)->fts_name);
}

weir_status_t add_inputs(inputs_t *inputs, const char *operand) {
    char given[PATH_MAX];
    weir_status_t status = weir__path_expand(given, operand);
    if (status != WEIR_OK) return status;
    FTS *walk = fts_open((char *[]){given, NULL}, FTS_LOGICAL, by_name);
    if (walk == NULL) return weir__file_failure("read", given, errno);
    bool has_trace = false;
    for (FTSENT *entry; status == WEIR_OK && (entry = fts_read(walk)) != NULL;) {
        size_t before = inputs->count;
        status = add_entry(inputs, walk, entry);
        has_trace = has_trace || inputs->count > before || (status == WEIR_OK && entry->fts_info == FTS_F);
        if (status != WEIR_ERROR_UNSUPPORTED || entry->fts_level == FTS_ROOTLEVEL) continue;
        weir__error_prefix("left out");
        (void)complain(status);
        status = WEIR_OK;
    }
    (void)fts_close(walk);
    return status != WEIR_OK || has_trace ? status : WEIR__INVALID("there is no trace in \"%s\"", given);
}
