#include "monitor/status_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <uv.h>

#include "base/descriptors.h"
#include "base/paths.h"
#include "monitor/files.h"
#include "monitor/findings.h"
#include "monitor/json_text.h"

enum { MOST_FILES = 64, NOT_WRITTEN = -1, READ_ATTEMPTS = 8 };

/* A writer that has missed this many polls, and a minute for clocks that differ, is taken to have ended. */
enum { MISSED_POLLS = 3, CLOCK_SLACK_S = 60 };

/* It is late after as many heartbeats and some seconds, which are more where its clock is another. */
enum { LATE_S = 2, LATE_ELSEWHERE_S = 10 };

enum { KEPT_S = 24 * 60 * 60 };

/* A forked child that kept these would keep its parent's locks after the parent's end. 0 is a free place. */
static _Atomic int descriptors[MOST_FILES];
static _Atomic json_int_t instance; /* tells this process from others with its host and id; 0 until it is needed */
static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;

static void replace_descriptor(_Atomic int *place, int value) {
    int before = atomic_exchange(place, value);
    if (before > 0) (void)close(before - 1);
}

static void close_inherited(void) {
    for (int i = 0; i < MOST_FILES; i++) replace_descriptor(&descriptors[i], 0);
    atomic_store(&instance, 0);
}

static void install_fork_handler(void) {
    (void)pthread_atfork(NULL, NULL, close_inherited);
}

/* It fits a double. */
static json_int_t this_instance(void) {
    uint64_t random = uv_hrtime();
    (void)uv_random(NULL, NULL, &random, sizeof random, 0, NULL);
    (void)atomic_compare_exchange_strong(&instance, &(json_int_t){0}, (json_int_t)(random >> 12) + 1);
    return atomic_load(&instance);
}

/* Whether an earlier monitor of this process wrote it. */
static bool is_ours(const char *path) {
    json_t *json = NULL;
    bool ours = weir__status_file_read(path, &json) == WEIR_OK &&
                json_integer_value(json_object_get(json, "instance")) == this_instance();
    json_decref(json);
    return ours;
}

static weir_status_t choose_path(weir__status_file_t *file, const char *directory) {
    char stem[sizeof file->process + 32] = "";
    weir__text_append(stem, sizeof stem, "weir-status-%s.json", file->process);
    weir_status_t status = weir__path_join(file->path, directory, stem);
    *strrchr(stem, '.') = '\0';
    return status != WEIR_OK || is_ours(file->path) ? status : weir__file_claim(file->path, directory, stem);
}

weir_status_t weir__status_file_open(weir__status_file_t *file, const char *directory, int64_t rank) {
    char host[WEIR__HOST_SIZE];
    weir__host_name(host);
    char variable[32];
    uint64_t world_size = 0;
    bool sized =
        weir__variable("WORLD_SIZE", variable, sizeof variable) && weir__text_number(variable, INT32_MAX, &world_size);
    *file = (weir__status_file_t){
        .rank = rank, .world_size = sized ? (int64_t)world_size : -1, .started = weir__unix_time()};
    weir__text_append(file->process, sizeof file->process, "%s-%d", host, (int)getpid());
    (void)pthread_once(&fork_handler_once, install_fork_handler);
    for (int i = 0; i < MOST_FILES && file->descriptor == NULL; i++) {
        if (atomic_compare_exchange_strong(&descriptors[i], &(int){0}, NOT_WRITTEN)) file->descriptor = &descriptors[i];
    }
    if (file->descriptor == NULL)
        return WEIR__FAIL(WEIR_ERROR_EXHAUSTED, "the process has %d monitors already", MOST_FILES);
    weir_status_t status = choose_path(file, directory);
    if (status != WEIR_OK) weir__status_file_close(file);
    return status;
}

void weir__status_file_close(weir__status_file_t *file) {
    if (file->descriptor != NULL) replace_descriptor(file->descriptor, 0);
    file->descriptor = NULL;
}

static json_t *describe(const weir_monitor_status_t *status) {
    return json_pack("{ss si sI sI sI si}", "state", weir__profiler_state_name(status->state), "profiler_status",
                     status->state, "current_step", (json_int_t)status->current_step, "start_step",
                     (json_int_t)status->start_step, "stop_step", (json_int_t)status->stop_step, "poll_interval_s",
                     (int)status->poll_interval_s);
}

static void update(json_t *json, json_t *fields) {
    (void)json_object_update(json, fields);
    json_decref(fields);
}

static json_t *describe_health(const weir__status_file_t *file, const weir__status_t *status) {
    return json_pack("{so sf sf sf so sb ss? so so so so}", "world_size", weir__json_count(file->world_size), "started",
                     file->started, "written", weir__unix_time(), "heartbeat_s", (double)status->heartbeat / 1e9,
                     "step", weir__json_count(status->step), "idle", status->idle, "stuck_in", status->stuck_in,
                     "stall", weir__json_text(status->stall), "where", weir__json_text(status->where), "evidence",
                     weir__json_text(status->evidence), "exit_status",
                     weir__json_count(status->exits ? WEIR_MONITOR_EXIT_STATUS : -1));
}

static void lock(int descriptor, json_t *json) {
    bool locked = fcntl(descriptor, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
    (void)json_object_set_new(json, "locked", json_boolean(locked));
}

weir_status_t weir__status_file_write(weir__status_file_t *file, const weir__status_t *status, const json_t *findings,
                                      const json_t *marks) {
    char host[WEIR__HOST_SIZE];
    weir__host_name(host);
    json_t *json =
        json_pack("{si ss si sI so sI}", "format", WEIR__STATUS_FORMAT, "host", host, "pid", (int)getpid(), "instance",
                  this_instance(), "rank", weir__json_count(file->rank), "updated", (json_int_t)time(NULL));
    json_t *transitions = json_array();
    update(json, describe(&status->now));
    update(json, describe_health(file, status));
    update(json, json_pack("{sO? sO?}", "findings", findings, "marks", marks));
    uint64_t count = status->transition_count;
    for (uint64_t i = count > WEIR__KEPT_TRANSITIONS ? count - WEIR__KEPT_TRANSITIONS : 0; i < count; i++) {
        (void)json_array_append_new(transitions, describe(&status->transitions[i % WEIR__KEPT_TRANSITIONS]));
    }
    (void)json_object_set_new(json, "trace", weir__json_text(status->trace));
    (void)json_object_set_new(json, "transitions", transitions);
    int descriptor = -1;
    weir_status_t result = weir__file_replace(file->path, json, lock, &descriptor);
    if (result == WEIR_OK) replace_descriptor(file->descriptor, descriptor + 1);
    json_decref(json);
    return result;
}

bool weir__is_status_file_name(const char *name) {
    return fnmatch("weir-status-*.json", name, 0) == 0;
}

static weir_status_t parse(int descriptor, const char *path, json_t **out) {
    char *bytes = NULL;
    size_t size = 0;
    weir_status_t status = weir__file_read(descriptor, path, &bytes, &size);
    if (status != WEIR_OK) return status;
    json_t *json = json_loadb(bytes, size, 0, NULL);
    json_int_t format = json_integer_value(json_object_get(json, "format"));
    free(bytes);
    json_int_t number = 0;
    const char *text = NULL;
    if (format == WEIR__STATUS_FORMAT &&
        json_unpack(json, "{ss ss sI sI sI sI}", "host", &text, "state", &text, "pid", &number, "current_step", &number,
                    "start_step", &number, "stop_step", &number) == 0) {
        *out = json;
        return WEIR_OK;
    }
    json_decref(json);
    if (size == 0) return WEIR_NOT_READY;
    if (format <= WEIR__STATUS_FORMAT) return WEIR__INVALID("\"%s\" is no status file", path);
    return WEIR__FAIL(WEIR_ERROR_UNSUPPORTED, "\"%s\" has format %lld, which needs a newer weir", path,
                      (long long)format);
}

/* Gives a file of 0.1.0 or 0.2.0 the keys that it lacks. Its writer had no heartbeat, and could be late. */
static void upgrade(json_t *json) {
    if (json_object_get(json, "written") != NULL) return;
    json_t *stall = json_object_get(json, "stall");
    double updated = json_number_value(json_object_get(json, "updated"));
    double interval = json_number_value(json_object_get(json, "poll_interval_s"));
    json_t *findings = json_is_string(stall) ? json_pack("[{ss sO sf sf}]", "kind", "stall", "message", stall, "began",
                                                         updated, "found", updated)
                                             : json_array();
    update(json, json_pack("{sf sf sf so so}", "started", updated, "written", updated, "heartbeat_s",
                           interval + (double)CLOCK_SLACK_S / MISSED_POLLS, "step",
                           weir__json_count(json_integer_value(json_object_get(json, "current_step"))), "findings",
                           findings));
}

static const char *life_of(int descriptor, const json_t *json, bool *out_ended) {
    char host[WEIR__HOST_SIZE];
    struct flock found = {.l_type = F_RDLCK};
    weir__host_name(host);
    bool is_here = strcmp(host, json_string_value(json_object_get(json, "host"))) == 0;
    bool can_tell = fcntl(descriptor, F_OFD_GETLK, &found) == 0;
    bool holds_lock = can_tell && found.l_type != F_UNLCK;
    bool dead = can_tell && !holds_lock && is_here && json_is_true(json_object_get(json, "locked"));
    double age = weir__unix_time() - json_number_value(json_object_get(json, "written"));
    bool late = age > MISSED_POLLS * json_number_value(json_object_get(json, "heartbeat_s")) +
                          (is_here ? LATE_S : LATE_ELSEWHERE_S);
    *out_ended =
        dead || (!holds_lock &&
                 age > MISSED_POLLS * json_number_value(json_object_get(json, "poll_interval_s")) + CLOCK_SLACK_S);
    if (strcmp(json_string_value(json_object_get(json, "state")), "UNINITIALIZED") == 0) return "ended";
    return dead ? "dead" : !late ? "running" : holds_lock ? "frozen" : "silent";
}

/* A writer lets go of the old file's lock when it has put a new one in its place. */
static bool was_replaced(int descriptor, const char *path) {
    struct stat opened;
    struct stat named;
    return fstat(descriptor, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino != named.st_ino;
}

weir_status_t weir__status_file_read(const char *path, json_t **out) {
    for (int attempt = 1;; attempt++) {
        int descriptor = weir__open(path, O_RDONLY);
        if (descriptor < 0) return errno == ENOENT ? WEIR_NOT_READY : weir__file_failure("read", path, errno);
        weir_status_t status = parse(descriptor, path, out);
        bool ended = false;
        if (status == WEIR_OK) {
            upgrade(*out);
            (void)json_object_set_new(*out, "life", json_string(life_of(descriptor, *out, &ended)));
        }
        bool replaced = ended && was_replaced(descriptor, path);
        (void)close(descriptor);
        if (ended && !replaced) update(*out, describe(&weir__uninitialized));
        if (!replaced || attempt == READ_ATTEMPTS) return status;
        json_decref(*out);
        *out = NULL;
    }
}

/* A process that is stopped writes nothing, but keeps its lock. */
static bool is_locked(const char *directory, const char *name) {
    char path[PATH_MAX];
    struct flock found = {.l_type = F_RDLCK};
    int descriptor = weir__path_join(path, directory, name) == WEIR_OK ? weir__open(path, O_RDONLY) : -1;
    bool locked = descriptor < 0 || (fcntl(descriptor, F_OFD_GETLK, &found) == 0 && found.l_type != F_UNLCK);
    if (descriptor >= 0) (void)close(descriptor);
    return locked;
}

void weir__status_files_prune(const char *directory) {
    int descriptor = weir__open(directory, O_RDONLY | O_DIRECTORY);
    /* Of ranks that start together, one is enough. */
    bool taken = descriptor < 0 || (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK);
    DIR *listing = taken ? NULL : fdopendir(descriptor);
    if (listing == NULL) {
        if (descriptor >= 0) (void)close(descriptor);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        const char *name = entry->d_name;
        struct stat found;
        if ((weir__is_status_file_name(name) || fnmatch("weir-status-*.json.*.new", name, 0) == 0 ||
             fnmatch("weir-evidence-*.json*", name, 0) == 0) &&
            fstatat(descriptor, name, &found, 0) == 0 && time(NULL) - found.st_mtime > KEPT_S &&
            !is_locked(directory, name))
            (void)unlinkat(descriptor, name, 0);
    }
    (void)flock(descriptor, LOCK_UN); /* a forked child may have the descriptor too */
    (void)closedir(listing);
}
