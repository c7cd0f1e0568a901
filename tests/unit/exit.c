/* A process may exit at any moment, though its driver then frees what Weir's threads would use.
 * Usage: unit_exit BACKEND OPTIONS, for a fake */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

enum { STATUS = 42, WRONG = 1 };

static atomic_bool exiting;

static void refuse_messages(const char *message) {
    if (atomic_load(&exiting)) _exit(fprintf(stderr, "logged at exit: %s\n", message) > 0 ? WRONG : WRONG + 1);
}

static void expect_status(void (*run)(void)) {
    int status = 0;
    (void)fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        (void)setenv("CMOCKA_TEST_ABORT", "1", 1);
        (void)rig_setup(NULL);
        rig.fake->set(&(fake_settings_t){.exits_slowly = true});
        rig.on_message = refuse_messages;
        run();
        atomic_store(&exiting, true);
        exit(STATUS);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), STATUS);
}

static void time_out_on(weir_stream_t stream) {
    static atomic_int runs;
    (void)gate(stream);
    if (has(WEIR_CAP_ASYNC_HOST_FN)) ok(weir_stream_launch(stream, bump, &runs, NULL));
    eventually(weir_stream_synchronize(stream, SHORT) == WEIR_ERROR_TIMEOUT && count_threads("weir-worker") > 0);
    eventually(others_are_asleep());
}

static void time_out(void) {
    time_out_on(default_stream());
}

CASE(after_a_timeout) {
    expect_status(time_out);
}

static void time_out_and_close(void) {
    weir_stream_t stream;
    ok(weir_stream_import(rig.device, NULL, &stream));
    time_out_on(stream);
    expect(WEIR_ERROR_TIMEOUT, weir_runtime_close(rig.runtime, 0));
}

CASE(after_a_close_that_timed_out) {
    expect_status(time_out_and_close);
}

static void work_and_close(void) {
    atomic_int runs = 0;
    weir_stream_t stream;
    bool worked = weir_default_stream(rig.device, &stream) == WEIR_OK &&
                  weir_stream_launch(stream, bump, &runs, NULL) == WEIR_OK &&
                  weir_stream_synchronize(stream, WEIR_MS(5000)) == WEIR_OK && runs == 1;
    if (!worked || weir_runtime_close(rig.runtime, LONG) != WEIR_OK) _exit(WRONG);
}

/* As a static object's destructor would be, it is registered before the device is in use. */
static void close_in_a_handler(void) {
    assert_int_equal(atexit(work_and_close), 0);
    assert_works(default_stream());
}

CASE(with_a_handler_that_still_uses_the_runtime) {
    expect_status(close_in_a_handler);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(after_a_timeout),
                                       cmocka_unit_test(after_a_close_that_timed_out),
                                       cmocka_unit_test(with_a_handler_that_still_uses_the_runtime)};
    return cmocka_run_group_tests_name("exit", tests, NULL, NULL);
}
