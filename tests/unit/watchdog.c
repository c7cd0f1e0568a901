/* The watchdog on its own threads: what it finds, who hears of it, what it leaves behind, and how it ends a process. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weir/monitor.h>

#include "monitor/state.h"
#include "scratch.h"

#define BRIEF WEIR_MS(10)

static weir_monitor_t monitor;

static struct {
    atomic_int count; /* releases the rest */
    weir_finding_t last;
    char message[512];
    char evidence[PATH_MAX];
    weir_status_t result;
} heard;

static void hear(const weir_finding_t *finding, void *arg) {
    (void)arg;
    heard.last = *finding;
    weir__text_copy(heard.message, sizeof heard.message, finding->message);
    weir__text_copy(heard.evidence, sizeof heard.evidence, finding->evidence);
    atomic_fetch_add(&heard.count, 1);
}

static void watch(weir_monitor_options_t options) {
    options.struct_size = sizeof options;
    atomic_store(&heard.count, 0);
    ok(weir_monitor_start(rig.runtime, &options, &monitor));
}

static void await_findings(int count) {
    eventually(atomic_load(&heard.count) >= count);
    assert_int_equal(atomic_load(&heard.count), count);
}

static uint64_t refresh_count(void) {
    weir__monitor_handle_t *handle = weir__handle_retain(&weir__monitors, monitor.id);
    weir__lock(&handle->state->monitor);
    uint64_t count = handle->state->refreshes.answers;
    weir__unlock(&handle->state->monitor);
    weir__slot_release(&handle->slot);
    return count;
}

/* Each look comes with a refresh while a stream is watched, and there are ten to a timeout. */
static void let_timeouts_pass(uint64_t count) {
    weir_stream_t watched;
    ok(weir_stream_import(rig.device, foreign_stream(), &watched));
    ok(weir_stream_watch(watched, true));
    uint64_t before = refresh_count();
    eventually(refresh_count() > before + 10 * count);
    ok(weir_stream_release(watched));
}

static const char *only_file(const char *directory, const char *pattern) {
    static char path[PATH_MAX];
    glob_t found;
    assert_int_equal(glob(path_in(directory, pattern), 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    weir__text_copy(path, sizeof path, found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static const char *two_stacks(void *arg) {
    return arg;
}

CASE(a_stall_is_told_once_with_its_evidence_and_its_end) {
    watch((weir_monitor_options_t){.directory = fresh_path(),
                                   .stall_timeout = BRIEF,
                                   .on_stall = hear,
                                   .stacks = two_stacks,
                                   .arg = "main.c:7\nThread 1\n  \xff main"});
    weir_stream_t stream = acquire("A");
    ok(weir_monitor_step(monitor));
    ok(weir_stream_mark(stream, "forward"));
    ok(weir_stream_synchronize(stream, LONG));
    gate_t *closed = gate(stream);
    ok(weir_stream_mark(stream, "allreduce"));
    eventually(count_logged("<0> device 0, stream \"A\" (held by thread") > 0);
    eventually(atomic_load(&heard.count) == count_logged("no progress"));
    assert_true(heard.last.kind == WEIR_FINDING_STALL && heard.last.stream.id == stream.id && heard.last.step == 1);
    assert_true(heard.last.device.id == rig.device.id && heard.last.duration >= BRIEF);
    assert_string_equal(heard.last.passed_mark, "forward");
    assert_string_equal(heard.last.next_mark, "allreduce");
    const json_t *evidence = read_json(heard.evidence);
    assert_string_equal(text_at(evidence, "where"), "main.c:7");
    assert_string_equal(json_string_value(json_array_get(json_object_get(evidence, "stacks"), 1)), "  \\xff main");
    assert_string_equal(text_at(json_array_get(json_object_get(evidence, "findings"), 0), "message"), heard.message);
    int logged = count_logged("stream \"A\" (held");
    let_timeouts_pass(3);
    assert_int_equal(count_logged("stream \"A\" (held"), logged);
    open_gate(closed);
    eventually(count_logged("stream \"A\" is no longer stalled") == logged);
    assert_works(stream);
    ok(weir_monitor_stop(monitor));
}

static void recover_and_stop(const weir_finding_t *finding, void *arg) {
    weir_recover_options_t options = {sizeof options, .flags = WEIR_RECOVER_FORCE};
    heard.result = weir_stream_abort(finding->stream);
    if (heard.result == WEIR_OK) heard.result = weir_stream_recover(finding->stream, &options, LONG);
    if (heard.result == WEIR_OK) heard.result = weir_monitor_stop(monitor);
    hear(finding, arg);
}

CASE(the_handler_may_recover_and_stop_the_monitor) {
    weir_stream_t stream = acquire("A");
    weir_monitor_options_t options = {sizeof options, .stall_timeout = BRIEF, .on_stall = recover_and_stop};
    atomic_store(&heard.count, 0);
    ok(weir_monitor_start(rig.runtime, &options, &monitor));
    (void)gate(stream);
    await_findings(1);
    ok(heard.result);
    assert_works(stream);
    eventually(count_threads("weir-on-stall") == 0);
}

static void block_in_handler(const weir_finding_t *finding, void *latch) {
    if (strcmp(finding->stream_name, "first") == 0) (void)block_on(latch);
}

CASE(a_handler_that_blocks_holds_up_no_other_report) {
    latch_t *latch = new_latch();
    watch((weir_monitor_options_t){.stall_timeout = BRIEF, .on_stall = block_in_handler, .arg = latch});
    (void)gate(acquire("first"));
    await_arrival(latch);
    (void)gate(acquire("second"));
    eventually(count_logged("stream \"second\"") > 0);
    open_latch(latch);
    ok(weir_monitor_stop(monitor));
}

CASE(a_job_that_stops_stepping_is_found_unless_it_is_idle) {
    watch((weir_monitor_options_t){.step_timeout = BRIEF, .on_stall = hear});
    let_timeouts_pass(3);
    assert_int_equal(atomic_load(&heard.count), 0);
    ok(weir_monitor_step(monitor));
    await_findings(1);
    assert_true(heard.last.kind == WEIR_FINDING_NO_STEP && heard.last.step == 1 && heard.last.device_index == -1);
    ok(weir_monitor_set_idle(monitor, true));
    eventually(count_logged("stepping again, or idle") == 1);
    let_timeouts_pass(3);
    assert_int_equal(atomic_load(&heard.count), 1);
    ok(weir_monitor_step(monitor));
    await_findings(2);
    ok(weir_monitor_stop(monitor));
}

CASE(a_fault_stands_until_its_recovery_and_an_abort_is_none) {
    weir_stream_t stream = acquire("faulty");
    weir_stream_t released = acquire("released");
    ok(weir_stream_abort(acquire("aborted")));
    fault_now(released);
    ok(weir_stream_release(released));
    fault_now(stream);
    watch((weir_monitor_options_t){.step_timeout = BRIEF, .on_stall = hear});
    await_findings(1);
    assert_true(heard.last.kind == WEIR_FINDING_FAULT && heard.last.stream.id == stream.id);
    ok(weir_stream_recover(stream, NULL, LONG));
    eventually(count_logged("\"faulty\" no longer has a fault") == 1);
    ok(weir_monitor_stop(monitor));
    assert_int_equal(atomic_load(&heard.count), 1);
}

/* Nobody waits for the kernel, so only the watchdog can find out. */
CASE(a_lost_device_is_one_finding) {
    watch((weir_monitor_options_t){.step_timeout = WEIR_MS(1000), .on_stall = hear});
    ok(weir_sim_fault(acquire("A"), WEIR_ERROR_DEVICE_LOST, 1));
    await_findings(1);
    assert_true(heard.last.kind == WEIR_FINDING_DEVICE_LOST && heard.last.device_index == 0);
    ok(weir_monitor_stop(monitor));
}

static void never_return(weir_log_level_t level, const char *message, void *arg) {
    while (level == WEIR_LOG_ERROR && message != arg) (void)pause();
}

static void hang_with(weir_log_fn log, const char *directory) {
    weir_stream_t stream;
    assert_int_equal(dup2(open(directory, O_WRONLY | O_CREAT, 0600), STDERR_FILENO), STDERR_FILENO);
    ok(weir_runtime_open(&(weir_config_t){sizeof(weir_config_t), "sim", .log = log}, &rig.runtime));
    ok(weir_device_get(rig.runtime, 0, &rig.device));
    ok(weir_default_stream(rig.device, &stream));
    char folder[PATH_MAX] = "";
    weir__text_append(folder, sizeof folder, "%s.d", directory);
    watch((weir_monitor_options_t){.directory = folder, .stall_timeout = BRIEF, .exit_after = BRIEF});
    ok(weir_sim_gate(stream, &(weir_sim_gate_t){0}));
    ok(weir_stream_synchronize(stream, LONG));
}

static void hang_without_a_log(const char *path) {
    hang_with(NULL, path);
}

static void hang_with_a_log_that_blocks(const char *path) {
    hang_with(never_return, path);
}

CASE(exit_after_ends_the_process_once_stderr_and_the_directory_have_the_finding) {
    for (int blocks = 0; blocks < 2; blocks++) {
        char printed[2048] = "";
        char folder[PATH_MAX] = "";
        const char *path = fresh_path();
        weir__text_append(folder, sizeof folder, "%s.d", path);
        int status = in_a_child(blocks ? hang_with_a_log_that_blocks : hang_without_a_log, path);
        assert_true(WIFEXITED(status) && WEXITSTATUS(status) == WEIR_MONITOR_EXIT_STATUS);
        int descriptor = open(path, O_RDONLY | O_CLOEXEC);
        assert_true(read(descriptor, printed, sizeof printed - 1) > 0 && close(descriptor) == 0);
        expect_text("ending the process with status 86", printed);
        if (!blocks) expect_text("weir: error: device 0, stream \"default\" has made no progress", printed);
        const json_t *published = read_json(only_file(folder, "weir-status-*.json"));
        assert_int_equal(number_at(published, "exit_status"), WEIR_MONITOR_EXIT_STATUS);
        assert_int_equal(json_array_size(json_object_get(read_json(text_at(published, "evidence")), "findings")), 1);
    }
}

/* It is stopped for longer than the timeout, by a child that it has made for that. */
static void be_paused(const char *path) {
    reopen((weir_config_t){0});
    (void)gate(acquire("A"));
    watch((weir_monitor_options_t){.directory = path, .stall_timeout = WEIR_MS(3000), .on_stall = hear});
    eventually(refresh_count() >= 2);
    pid_t self = getpid();
    pid_t child = fork();
    if (child == 0) _exit(kill(self, SIGSTOP) + (int)sleep(4) + kill(self, SIGCONT));
    assert_int_equal(waitpid(child, NULL, 0), child);
    uint64_t before = refresh_count();
    eventually(refresh_count() >= before + 3);
    _exit(count_logged("no progress"));
}

CASE(time_in_which_the_process_is_paused_does_not_count) {
    assert_int_equal(in_a_child(be_paused, fresh_path()), 0);
}

static void start_with_few_descriptors(const char *path) {
    reopen((weir_config_t){0});
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}), 0);
    while (open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0) {
    }
    weir_monitor_options_t options = {sizeof options, .directory = path, .stall_timeout = BRIEF};
    int spare = 0;
    for (weir_status_t status; (status = weir_monitor_start(rig.runtime, &options, &monitor)) != WEIR_OK; spare++) {
        expect(WEIR_ERROR_UNAVAILABLE, status);
        assert_int_equal(close(63 - spare), 0);
    }
    _exit(spare == 0);
}

CASE(a_monitor_without_descriptors_fails_and_does_not_abort) {
    assert_int_equal(in_a_child(start_with_few_descriptors, fresh_path()), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_stall_is_told_once_with_its_evidence_and_its_end),
        TEST(the_handler_may_recover_and_stop_the_monitor),
        TEST(a_handler_that_blocks_holds_up_no_other_report),
        TEST(a_job_that_stops_stepping_is_found_unless_it_is_idle),
        TEST(a_fault_stands_until_its_recovery_and_an_abort_is_none),
        TEST(a_lost_device_is_one_finding),
        TEST(exit_after_ends_the_process_once_stderr_and_the_directory_have_the_finding),
        TEST(time_in_which_the_process_is_paused_does_not_count),
        TEST(a_monitor_without_descriptors_fails_and_does_not_abort),
    };
    return cmocka_run_group_tests_name("watchdog", tests, NULL, NULL);
}
