/* The monitor at work: its poller, its status file, and the ways in which it can end. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/paths.h"
#include "monitor/config.h"
#include "monitor/state.h"
#include "scratch.h"

static char directory[PATH_MAX];
static weir_monitor_t monitor;

static void start_in(const char *path) {
    weir__text_copy(directory, sizeof directory, path);
    ok(weir_monitor_start(rig.runtime,
                          &(weir_monitor_options_t){sizeof(weir_monitor_options_t), .directory = directory}, &monitor));
}

/* Has the poller take a turn now, and waits for its end. */
static void poll_now(void) {
    weir__monitor_handle_t *handle = weir__handle_retain(&weir__monitors, monitor.id);
    weir__monitor_state_t *state = handle->state;
    weir__lock(&state->monitor);
    for (int turn = 0; turn < 2; turn++) { /* the first may have been under way */
        uint64_t polls = state->polls;
        state->poll_now = true;
        weir__wake_poller(state);
        while (state->polls == polls && state->polling) weir__condlock_wait(&state->monitor, WEIR_FOREVER);
    }
    weir__unlock(&state->monitor);
    weir__slot_release(&handle->slot);
}

static void configure(const char *format) {
    char text[2 * PATH_MAX] = "{\"prof_dir\": \"";
    const char *temporary = fresh_path();
    weir__text_append(text, sizeof text, "%s/deep/traces\", %s", directory, format);
    write_file(temporary, text, strlen(text));
    assert_int_equal(rename(temporary, path_in(directory, WEIR__CONFIG_NAME)), 0);
    poll_now();
}

static const char *find_file(const char *in, const char *prefix, int *out_count) {
    const char *path = NULL;
    DIR *listing = opendir(in);
    *out_count = 0;
    for (const struct dirent *entry; listing != NULL && (entry = readdir(listing)) != NULL;) {
        if (strncmp(entry->d_name, prefix, strlen(prefix)) != 0 || strstr(entry->d_name, ".new") != NULL) continue;
        path = path_in(in, entry->d_name);
        ++*out_count;
    }
    if (listing != NULL) (void)closedir(listing);
    return path;
}

static const char *status_path(void) {
    int count = 0;
    const char *path = find_file(directory, "weir-status-", &count);
    assert_int_equal(count, 1);
    return path;
}

static int count_traces(void) {
    int count = 0;
    (void)find_file(path_in(directory, "deep/traces"), "weir-trace-", &count);
    return count;
}

static void expect_fields(const json_t *status, const char *state, int current, int start, int stop) {
    assert_string_equal(text_at(status, "state"), state);
    assert_int_equal((int)number_at(status, "current_step"), current);
    assert_int_equal((int)number_at(status, "start_step"), start);
    assert_int_equal((int)number_at(status, "stop_step"), stop);
}

static void expect_read(const char *path, const char *state, int current, int start, int stop) {
    json_t *status = NULL;
    ok(weir__status_file_read(path, &status));
    expect_fields(status, state, current, start, stop);
    json_decref(status);
}

static weir_monitor_status_t status_now(void) {
    weir_monitor_status_t status = {.struct_size = sizeof status};
    ok(weir_monitor_status(monitor, &status));
    return status;
}

static void run_steps(int count) {
    static atomic_int runs;
    for (int i = 0; i < count; i++) {
        char name[32] = "";
        ok(weir_monitor_step(monitor));
        weir__text_append(name, sizeof name, "work %d", (int)status_now().current_step);
        ok(weir_stream_launch(default_stream(), bump, &runs, &(weir_work_t){sizeof(weir_work_t), .name = name}));
    }
}

static const char *slices_in(const char *path) {
    static char names[256];
    const json_t *events = json_object_get(read_json(path), "traceEvents");
    names[0] = '\0';
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        if (strcmp(text_at(event, "cat"), "work") == 0)
            weir__text_append(names, sizeof names, "%s;", text_at(event, "name"));
    }
    return names;
}

CASE(a_request_traces_its_active_steps_and_every_transition_is_published) {
    start_in(path_in(fresh_path(), "made/for/it"));
    expect_read(status_path(), "IDLE", -1, -1, -1);
    assert_int_equal(status_now().poll_interval_s, 2);
    configure("\"start_step\": 3, \"warmup\": 1, \"active\": 2, \"analyse\": true, \"with_stack\": false}");
    run_steps(8);
    poll_now();
    const json_t *status = read_json(status_path());
    const json_t *transitions = json_object_get(status, "transitions");
    assert_int_equal(number_at(status, "format"), 1);
    expect_fields(status, "IDLE", 8, 3, 6);
    assert_int_equal(json_array_size(transitions), 3);
    expect_fields(json_array_get(transitions, 0), "READY", 1, 3, 6);
    expect_fields(json_array_get(transitions, 1), "RUNNING", 3, 3, 6);
    expect_fields(json_array_get(transitions, 2), "IDLE", 6, 3, 6);
    assert_string_equal(slices_in(text_at(status, "trace")), "work 4;work 5;");
    assert_int_equal(count_logged("these keys are ignored: analyse, with_stack"), 1);
    ok(weir_monitor_stop(monitor));
    expect_fields(read_json(status_path()), "UNINITIALIZED", -1, -1, -1);
    expect(WEIR_ERROR_STALE_HANDLE, weir_monitor_step(monitor));
}

CASE(requests_that_never_run_leave_no_file) {
    assert_int_equal(setenv("RANK", "2", 1), 0);
    start_in(fresh_path());
    run_steps(3);
    configure("\"start_step\": -1, \"is_rank\": true, \"rank_list\": [0, 1]}");
    run_steps(1);
    assert_int_equal(status_now().state, WEIR_PROFILER_IDLE);
    configure("\"start_step\": 90}");
    configure("\"start_step\": 2}");
    run_steps(1);
    configure("\"start_step\": 80, \"is_rank\": true, \"rank_list\": [2]}");
    run_steps(1);
    assert_int_equal(status_now().start_step, 80);
    assert_int_equal(count_logged("its start_step of 2 has passed"), 1);
    ok(weir_monitor_stop(monitor));
    assert_int_equal(count_traces(), 0);
    assert_int_equal(number_at(read_json(status_path()), "rank"), 2);
}

CASE(trouble_with_files_is_logged_once_and_passes) {
    start_in(fresh_path());
    configure("\"active\": ");
    configure("\"start_step\": -1, \"prof_dir\": \"/dev/null/traces\"}");
    run_steps(1);
    assert_int_equal(count_logged("the configuration is ignored"), 1);
    assert_int_equal(count_logged("cannot make the directory \"/dev/null/traces\""), 1);
    assert_int_equal(rename(directory, fresh_path()), 0);
    poll_now();
    run_steps(1);
    assert_int_equal(count_logged("no such file or directory"), 1);
    assert_int_equal(mkdir(directory, 0700), 0);
    configure("\"start_step\": -1, \"active\": 100}");
    run_steps(1);
    poll_now();
    expect_read(status_path(), "RUNNING", 3, 3, 103);
    ok(weir_monitor_stop(monitor));
    assert_string_equal(slices_in(text_at(read_json(status_path()), "trace")), "work 3;");
}

static void fill_the_disk(const char *path) {
    reopen((weir_config_t){0});
    start_in(path);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){16, 16}), 0);
    run_steps(2);
    poll_now();
    assert_int_equal(count_logged("file too large"), 1);
    expect_read(status_path(), "IDLE", -1, -1, -1);
    ok(weir_monitor_stop(monitor));
    expect_read(status_path(), "UNINITIALIZED", -1, -1, -1);
    ok(weir_runtime_close(rig.runtime, LONG));
    _exit(EXIT_SUCCESS);
}

CASE(a_full_disk_leaves_the_last_status_whole) {
    assert_int_equal(in_a_child(fill_the_disk, fresh_path()), 0);
}

CASE(closing_the_runtime_ends_the_poller) {
    start_in(fresh_path());
    configure("\"start_step\": -1, \"active\": 100}");
    run_steps(2);
    ok(weir_runtime_close(rig.runtime, LONG));
    ok(weir_monitor_step(monitor));
    poll_now();
    ok(weir_monitor_step(monitor));
    weir_monitor_status_t status = status_now();
    assert_memory_equal(&status, &weir__uninitialized, sizeof status);
    expect_fields(read_json(status_path()), "UNINITIALIZED", -1, -1, -1);
    assert_string_equal(slices_in(text_at(read_json(status_path()), "trace")), "work 1;work 2;");
    ok(weir_monitor_stop(monitor));
}

static void run_without_stopping(const char *path) {
    assert_int_equal(close(STDIN_FILENO), 0);
    reopen((weir_config_t){0});
    start_in(path);
    configure("\"start_step\": -1, \"active\": 100}");
    run_steps(2);
    poll_now();
    assert_int_equal(dup(STDERR_FILENO), STDIN_FILENO);
}

CASE(an_exit_ends_the_poller_and_finishes_the_trace) {
    weir__text_copy(directory, sizeof directory, fresh_path());
    assert_int_equal(in_a_child(run_without_stopping, path_in(directory, ".")), 0);
    expect_fields(read_json(status_path()), "UNINITIALIZED", -1, -1, -1);
    assert_string_equal(slices_in(text_at(read_json(status_path()), "trace")), "work 1;work 2;");
}

static int lifeline[2];

/* It leaves a child behind, as a data loader's worker would be. */
static void be_killed(const char *path) {
    int started[2];
    char byte = 0;
    run_without_stopping(path);
    assert_int_equal(pipe(started), 0);
    if (fork() == 0) {
        byte = (char)weir_monitor_step(monitor);
        _exit(close(lifeline[1]) + (int)write(started[1], &byte, 1) + (int)read(lifeline[0], &byte, 1));
    }
    assert_int_equal(read(started[0], &byte, 1), 1);
    assert_int_equal(byte, WEIR_ERROR_FORKED);
    expect_read(status_path(), "RUNNING", 2, 1, 101);
    (void)raise(SIGKILL);
}

CASE(a_process_that_was_killed_reads_as_uninitialized) {
    weir__text_copy(directory, sizeof directory, fresh_path());
    assert_int_equal(pipe(lifeline), 0);
    int status = in_a_child(be_killed, path_in(directory, "."));
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    expect_fields(read_json(status_path()), "RUNNING", 2, 1, 101);
    expect_read(status_path(), "UNINITIALIZED", -1, -1, -1);
    json_t *read = NULL;
    ok(weir__status_file_read(status_path(), &read));
    assert_true(strcmp(text_at(read, "life"), "dead") == 0 && number_at(read, "step") == 2);
    json_decref(read);
    assert_int_equal(close(lifeline[0]) + close(lifeline[1]), 0);
}

static const char *status_from_elsewhere(int format, long age) {
    char text[512] = "";
    const char *path = fresh_path();
    weir__text_append(
        text, sizeof text,
        "{\"format\": %d, \"host\": \"far away\", \"pid\": 1, \"locked\": true, \"updated\": %ld, \"state\": \"READY\","
        " \"current_step\": 4, \"start_step\": 5, \"stop_step\": 6, \"poll_interval_s\": 50}",
        format, time(NULL) - age);
    write_file(path, text, strlen(text));
    return path;
}

CASE(a_process_on_another_host_is_judged_by_the_age_of_its_file) {
    json_t *status = NULL;
    expect_read(status_from_elsewhere(1, 100), "READY", 4, 5, 6);
    expect_read(status_from_elsewhere(1, 300), "UNINITIALIZED", -1, -1, -1);
    expect(WEIR_ERROR_UNSUPPORTED, weir__status_file_read(status_from_elsewhere(2, 0), &status));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir__status_file_read(status_from_elsewhere(0, 0), &status));
}

CASE(a_monitor_that_cannot_start_says_why) {
    weir_monitor_t other;
    weir_monitor_options_t options = {sizeof options, .directory = "/dev/null/x"};
    expect(WEIR_ERROR_UNAVAILABLE, weir_monitor_start(rig.runtime, &options, &other));
    expect_message("weir_monitor_start: cannot make the directory \"/dev/null/x\": not a directory");
    options.directory = "/proc/self";
    expect(WEIR_ERROR_UNAVAILABLE, weir_monitor_start(rig.runtime, &options, &other));
    expect_message("cannot write");
    expect(WEIR_ERROR_STALE_HANDLE, weir_monitor_start((weir_runtime_t){0}, NULL, &other));
    expect_message("weir_monitor_start: the runtime handle is zero");
    start_in(fresh_path());
    assert_int_equal(setenv("PROF_CONFIG_PATH", path_in(directory, "."), 1), 0);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_monitor_start(rig.runtime, NULL, &other));
    expect_message("another monitor");
    assert_int_equal(unsetenv("PROF_CONFIG_PATH"), 0);
    ok(weir_monitor_start(rig.runtime, NULL, &other));
    ok(weir_monitor_stop(other));
    ok(weir_monitor_stop(monitor));
    eventually(count_threads("weir-poller") == 0);
}

/* In another container, a process has this one's host name and id. */
CASE(a_namesake_keeps_its_status_file) {
    char host[WEIR__HOST_SIZE];
    char name[256] = "";
    int count = 0;
    const char *shared = fresh_path();
    weir__host_name(host);
    weir__text_append(name, sizeof name, "weir-status-%s-%d.json", host, (int)getpid());
    assert_int_equal(mkdir(shared, 0700), 0);
    write_file(path_in(shared, name), "{\"rank\": 1}", 11);
    start_in(shared);
    ok(weir_monitor_stop(monitor));
    (void)find_file(directory, "weir-status-", &count);
    assert_int_equal(count, 2);
    assert_int_equal(number_at(read_json(path_in(directory, name)), "rank"), 1);
}

static void leave_file(const char *name, time_t hours_ago) {
    struct timespec then = {time(NULL) - hours_ago * 3600, 0};
    write_file(path_in(directory, name), "{}", 2);
    assert_int_equal(utimensat(AT_FDCWD, path_in(directory, name), (struct timespec[]){then, then}, 0), 0);
}

CASE(the_status_files_of_runs_that_ended_a_day_ago_are_removed) {
    weir__text_copy(directory, sizeof directory, fresh_path());
    assert_int_equal(mkdir(directory, 0700), 0);
    leave_file("weir-status-old-1.json", 25);
    leave_file("weir-status-recent-1.json", 23);
    leave_file("notes.json", 25);
    start_in(path_in(directory, "."));
    eventually(access(path_in(directory, "weir-status-old-1.json"), F_OK) != 0);
    ok(weir_monitor_stop(monitor));
    assert_int_equal(access(path_in(directory, "weir-status-recent-1.json"), F_OK), 0);
    assert_int_equal(access(path_in(directory, "notes.json"), F_OK), 0);
}

CASE(the_files_of_the_first_release_still_open) {
    weir__config_t config;
    char *text = json_dumps(read_json(SAMPLES "/0.1.0/profiler_config.json"), 0);
    ok(weir__config_parse(text, strlen(text), 3, &config));
    free(text);
    assert_true(config.request.start_step == -1 && config.request.active == 2 && !config.never);
    assert_string_equal(config.directory, "/data/job/traces");

    json_t *status = NULL;
    ok(weir__status_file_read(SAMPLES "/0.1.0/weir-status-node7-7395.json", &status));
    assert_int_equal(number_at(status, "rank"), 3);
    expect_text("weir-trace-rank3", text_at(status, "trace"));
    expect_fields(json_array_get(json_object_get(status, "transitions"), 1), "IDLE", 123, 121, 123);
    json_decref(status);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_request_traces_its_active_steps_and_every_transition_is_published),
        TEST(requests_that_never_run_leave_no_file),
        TEST(trouble_with_files_is_logged_once_and_passes),
        TEST(a_full_disk_leaves_the_last_status_whole),
        TEST(closing_the_runtime_ends_the_poller),
        TEST(an_exit_ends_the_poller_and_finishes_the_trace),
        TEST(a_process_that_was_killed_reads_as_uninitialized),
        TEST(a_process_on_another_host_is_judged_by_the_age_of_its_file),
        TEST(a_monitor_that_cannot_start_says_why),
        TEST(a_namesake_keeps_its_status_file),
        TEST(the_status_files_of_runs_that_ended_a_day_ago_are_removed),
        TEST(the_files_of_the_first_release_still_open),
    };
    return cmocka_run_group_tests_name("monitor", tests, NULL, NULL);
}
