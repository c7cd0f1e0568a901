/* What the README, the top of weir.h and the manual's table of recoveries promise, on each vendor's fake.
 * The third argument is that table's row: F if a kernel's fault can be mended, and H if a hang can. */
#include <dirent.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weir/monitor.h>

#include "rig.h"

enum { THREADS = 3, CYCLES = 50 };

static const char *mended = "";
static const weir_recover_options_t by_force = {sizeof by_force, .flags = WEIR_RECOVER_FORCE};

CASE(a_kernels_fault_is_mended_or_the_device_is_lost) {
    weir_stream_t stream = acquire("A");
    (void)fail_kernel(stream);
    assert_true(weir_stream_synchronize(stream, LONG) >= WEIR_ERROR_STREAM_FAULT);
    bool mends = strchr(mended, 'F') != NULL;
    expect(mends ? WEIR_OK : WEIR_ERROR_DEVICE_LOST, weir_stream_recover(stream, NULL, LONG));
    if (mends) assert_works(stream);
}

CASE(a_hang_is_mended_or_its_recovery_ends_on_time) {
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, SHORT));
    if (strchr(mended, 'H') != NULL) {
        eventually(weir_stream_recover(stream, &by_force, SHORT) == WEIR_OK);
    } else {
        expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(stream, &by_force, SHORT));
        open_gate(closed);
        ok(weir_stream_recover(stream, NULL, LONG));
    }
    assert_works(stream);
}

static int count_descriptors(void) {
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    assert_non_null(directory);
    while (readdir(directory) != NULL) count++;
    assert_int_equal(closedir(directory), 0);
    return count;
}

/* The teardown counts the driver's objects, and the sanitizers the heap's. */
CASE(recoveries_leak_nothing_and_keep_the_memory) {
    weir_stream_t stream = acquire("A");
    char *on_device = allocate(WEIR_MEMORY_DEVICE, 64);
    char bytes[64] = {0};
    ok(weir_stream_fill(stream, on_device, 7, 64));
    ok(weir_stream_synchronize(stream, LONG));
    int descriptors = count_descriptors();
    for (int i = 0; i < CYCLES; i++) {
        fault_now(stream);
        ok(weir_stream_recover(stream, NULL, LONG));
    }
    ok(weir_stream_copy(stream, bytes, on_device, 64, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(stream, LONG));
    assert_int_equal(bytes[63], 7);
    assert_int_equal(count_descriptors(), descriptors);
}

CASE(strings_are_copied) {
    char name[] = "first";
    weir_stream_t stream = acquire(name);
    ok(weir_stream_submit(stream, return_code, &(int){0}, &(weir_work_t){sizeof(weir_work_t), .name = name}));
    name[0] = 'w';
    assert_string_equal(info_of(stream).name, "first");
    assert_string_equal(info_of(stream).work, "first");
}

CASE(a_forked_child_gets_forked) {
    weir_stream_t stream = acquire("A");
    (void)gate(stream);
    pid_t child = fork();
    if (child == 0) {
        _exit(weir_stream_synchronize(stream, WEIR_FOREVER) != WEIR_ERROR_FORKED ||
              weir_runtime_close(rig.runtime, WEIR_FOREVER) != WEIR_ERROR_FORKED);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static weir_status_t use_until_closed(void *rounds) {
    for (weir_status_t status = WEIR_OK;; atomic_fetch_add((atomic_int *)rounds, 1)) {
        weir_stream_t stream = {0};
        weir_event_t event = {0};
        status = weir_stream_acquire(rig.device, NULL, WEIR_FOREVER, &stream);
        if (status == WEIR_OK) status = weir_event_create(rig.device, 0, &event);
        if (status == WEIR_OK) status = weir_stream_submit(stream, return_code, &(int){0}, NULL);
        if (status == WEIR_OK) status = weir_event_record(event, stream);
        if (status == WEIR_OK) status = weir_event_synchronize(event, WEIR_FOREVER);
        if (status == WEIR_OK) status = weir_event_destroy(event);
        if (status == WEIR_OK) status = weir_stream_release(stream);
        if (status != WEIR_OK) return status == WEIR_ERROR_ABORTED ? WEIR_ERROR_STALE_HANDLE : status;
    }
}

CASE(any_thread_may_call_while_another_closes) {
    static atomic_int rounds;
    task_t *tasks[THREADS];
    for (int i = 0; i < THREADS; i++) tasks[i] = start(use_until_closed, &rounds);
    eventually(rounds > CYCLES);
    ok(weir_runtime_close(rig.runtime, LONG));
    for (int i = 0; i < THREADS; i++) expect(WEIR_ERROR_STALE_HANDLE, finish(tasks[i]));
}

static int try_the_monitor(void *monitor) {
    return weir_monitor_stop(*(weir_monitor_t *)monitor) != WEIR_ERROR_WOULD_DEADLOCK ||
           weir_monitor_start(rig.runtime, NULL, monitor) != WEIR_ERROR_WOULD_DEADLOCK;
}

CASE(a_host_function_may_not_start_or_stop_a_monitor) {
    weir_monitor_t monitor;
    weir_stream_t stream = acquire("A");
    ok(weir_monitor_start(rig.runtime, NULL, &monitor));
    ok(weir_stream_launch(stream, try_the_monitor, &monitor, NULL));
    ok(weir_stream_synchronize(stream, LONG));
    ok(weir_monitor_stop(monitor));
}

static int prepare_exit(void *arg) {
    (void)arg;
    weir_prepare_exit();
    return strstr(weir_last_error(), "weir_prepare_exit") == NULL;
}

CASE(a_host_function_cannot_prepare_the_exit) {
    weir_stream_t stream = acquire("A");
    ok(weir_stream_launch(stream, prepare_exit, NULL, NULL));
    ok(weir_stream_synchronize(stream, LONG));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        TEST(a_hang_is_mended_or_its_recovery_ends_on_time),
        TEST(recoveries_leak_nothing_and_keep_the_memory),
        TEST(strings_are_copied),
        TEST(a_forked_child_gets_forked),
        TEST(any_thread_may_call_while_another_closes),
        TEST(a_host_function_may_not_start_or_stop_a_monitor),
        TEST(a_host_function_cannot_prepare_the_exit),
        TEST(a_kernels_fault_is_mended_or_the_device_is_lost),
    };
    if (argc > 3) mended = argv[--argc];
    choose_backend(argc, argv);
    return cmocka_run_group_tests_name("promises", tests, NULL, NULL);
}
