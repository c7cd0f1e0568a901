/* weir profile: edits the configuration that the job's monitors watch, and keeps the keys that it does not set. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/error.h"
#include "base/paths.h"
#include "cli/commands.h"
#include "cli/job.h"
#include "monitor/config.h"
#include "monitor/files.h"

typedef struct {
    char directory[PATH_MAX];
    char output[PATH_MAX]; /* or "" */
    uint64_t steps;
    json_t *ranks; /* empty for all; NULL leaves the file's */
} request_t;

static weir_status_t load_existing(const char *path, json_t **out) {
    int descriptor = weir__open(path, O_RDONLY);
    if (descriptor < 0) return errno == ENOENT ? WEIR_OK : weir__file_failure("read", path, errno);
    char *bytes = NULL;
    size_t size = 0;
    weir__config_t checked;
    weir_status_t status = weir__file_read(descriptor, path, &bytes, &size);
    (void)close(descriptor);
    if (status != WEIR_OK) return status;
    if (size > 0 && (status = weir__config_parse(bytes, size, -1, &checked)) == WEIR_OK)
        status = weir__config_load(bytes, size, out);
    if (status != WEIR_OK) weir__error_set(0, "\"%s\": %s; mend it or remove it", path, weir__error()->text);
    free(bytes);
    return status;
}

/* Absolute, since the job has a working directory of its own. */
static weir_status_t set_output(json_t *config, const char *base, const char *name) {
    char absolute[PATH_MAX];
    char path[PATH_MAX];
    if (realpath(base, absolute) == NULL) return weir__file_failure("find", base, errno);
    weir_status_t status = weir__path_join(path, absolute, name);
    if (status != WEIR_OK || json_object_set_new(config, "prof_dir", json_string(name[0] == '/' ? name : path)) == 0)
        return status;
    return WEIR__INVALID("the traces' directory is not UTF-8; name another with --output");
}

static weir_status_t amend(json_t *config, const request_t *request) {
    (void)json_object_set_new(config, "start_step", json_integer(WEIR__START_NOW));
    (void)json_object_set_new(config, "active", json_integer((json_int_t)request->steps));
    (void)json_object_del(config, "stop_step");
    if (request->ranks != NULL) {
        (void)json_object_set_new(config, "is_rank", json_boolean(json_array_size(request->ranks) > 0));
        (void)json_object_set(config, "rank_list", request->ranks);
    }
    if (request->output[0] != '\0') return set_output(config, ".", request->output);
    return json_string_length(json_object_get(config, "prof_dir")) > 0
               ? WEIR_OK
               : set_output(config, request->directory, "traces");
}

/* A new file in its place would part the names that lead to it: a hard link, a link that dangles, or a mount. */
static weir_status_t overwrite(const char *path, const json_t *config) {
    int descriptor = weir__open(path, O_WRONLY | O_CREAT | O_TRUNC);
    int error = descriptor >= 0 ? weir__json_write(descriptor, config) : errno;
    if (descriptor >= 0) (void)close(descriptor);
    return error == 0 ? WEIR_OK : weir__file_failure("write", path, error);
}

static weir_status_t save(const char *path, json_t *config) {
    char target[PATH_MAX];
    struct stat file;
    if (realpath(path, target) == NULL)
        return lstat(path, &file) == 0 ? overwrite(path, config) : weir__file_replace(path, config, NULL, NULL);
    if (stat(target, &file) == 0 && file.st_nlink > 1) return overwrite(path, config);
    weir_status_t status = weir__file_replace(target, config, NULL, NULL);
    return status != WEIR_OK && (errno == EBUSY || errno == EACCES) ? overwrite(path, config) : status;
}

static size_t count_listeners(json_t *config, const char *directory) {
    size_t count = 0;
    job_t job;
    (void)job_read(&job, directory);
    for (size_t i = 0; i < job.count; i++) {
        bool selected = false;
        (void)weir__config_selects(config, job.processes[i].rank, &selected);
        count += selected && number_in(job.processes[i].status, "profiler_status") != WEIR_PROFILER_UNINITIALIZED;
    }
    job_free(&job);
    return count;
}

static void print_value(const char *before, const json_t *value, const char *after) {
    char text[256] = "";
    bool fits = json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) < sizeof text;
    printf("%s%s%s\n", before, !fits ? "[...]" : value != NULL ? text : "[]", after);
}

/* With whatever the file adds to the request. */
static void describe(json_t *config, const request_t *request) {
    char shown[PATH_MAX];
    size_t listening = count_listeners(config, request->directory);
    weir__text_escape(shown, sizeof shown, json_string_value(json_object_get(config, "prof_dir")));
    printf("Asked for %llu step%s; %zu process%s listening. Traces go to %s\n", (unsigned long long)request->steps,
           request->steps == 1 ? "" : "s", listening, listening == 1 ? " is" : "es are", shown);
    bool for_all = true;
    (void)weir__config_selects(config, -1, &for_all);
    if (!for_all)
        print_value("Only for the ranks ", json_object_get(config, "rank_list"), "; --ranks all asks every one.");
    const json_t *warmup = json_object_get(config, "warmup");
    if (json_is_string(warmup) || json_number_value(warmup) > 0)
        print_value("The file's warmup of ", warmup, " comes first.");
    if (listening == 0) printf("A job that starts later ignores this request.\n");
}

static weir_status_t ask(const request_t *request) {
    char path[PATH_MAX];
    json_t *config = NULL;
    weir_status_t status = weir__path_join(path, request->directory, WEIR__CONFIG_NAME);
    if (status == WEIR_OK) status = load_existing(path, &config);
    if (config == NULL) config = json_object();
    if (status == WEIR_OK) status = amend(config, request);
    if (status == WEIR_OK) status = save(path, config);
    if (status == WEIR_OK) describe(config, request);
    json_decref(config);
    return status;
}

static bool read_number(const char *text, size_t length, uint64_t *out) {
    char copy[32] = "";
    weir__text_append(copy, sizeof copy, "%.*s", (int)length, text);
    const char *digits = weir__text_next_field(&(char *){copy}, '\0');
    return length < sizeof copy && weir__text_number(digits + (digits[0] == '+'), INT32_MAX, out);
}

static bool read_ranks(const char *text, json_t *out) {
    if (strcasecmp(text, "all") == 0) return true;
    for (size_t length = 0; *(text += strspn(text, ", []")) != '\0'; text += length) {
        uint64_t rank = 0;
        if (!read_number(text, length = strcspn(text, ", []"), &rank)) return false;
        (void)json_array_append_new(out, json_integer((json_int_t)rank));
    }
    return json_array_size(out) > 0;
}

int run_profile(const arguments_t *arguments) {
    request_t request = {0};
    if (arguments->count > 1) return refuse_argument("one directory too many:", arguments->operands[1]);
    if (arguments->count == 0 || arguments->steps == NULL)
        return refuse_argument("DIR and --steps N are needed after", "profile");
    if (!read_number(arguments->steps, strlen(arguments->steps), &request.steps) || request.steps == 0)
        return refuse_argument("--steps needs a whole number from 1 up, not", arguments->steps);
    if (arguments->ranks != NULL && !read_ranks(arguments->ranks, request.ranks = json_array())) {
        json_decref(request.ranks);
        return refuse_argument("--ranks needs a list like 0,3 or all, not", arguments->ranks);
    }
    weir_status_t status = weir__path_expand(request.directory, arguments->operands[0]);
    if (status == WEIR_OK && arguments->output != NULL) status = weir__path_expand(request.output, arguments->output);
    if (status == WEIR_OK) status = ask(&request);
    json_decref(request.ranks);
    return complain(status);
}
