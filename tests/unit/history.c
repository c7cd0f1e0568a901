/* What streams remember for a monitor, and their marks, on any driver. */
#include <string.h>
#include <time.h>
#include <weir/observe.h>

#include "rig.h"

static struct {
    weir_stream_t stream;
    weir_history_t history;
    weir_operation_info_t operations[256];
} seen;

static void keep(const weir_stream_info_t *info, const weir_history_t *history, void *arg) {
    (void)arg;
    if (info->stream.id != seen.stream.id) return;
    seen.history = *history;
    for (size_t i = 0; i < history->count; i++) seen.operations[i] = history->operations[i];
}

static const weir_history_t *history_of(weir_stream_t stream) {
    seen.stream = stream;
    ok(weir_device_refresh(rig.device));
    ok(weir_device_visit_history(rig.device, SIZE_MAX, keep, NULL));
    return &seen.history;
}

static void expect_operation(size_t index, weir_operation_kind_t kind, const char *name, int64_t step,
                             weir_status_t outcome) {
    assert_int_equal(seen.operations[index].kind, kind);
    assert_string_equal(seen.operations[index].name, name);
    assert_int_equal(seen.operations[index].step, step);
    expect(outcome, seen.operations[index].outcome);
}

static void submit_named(weir_stream_t stream, const char *name) {
    ok(weir_stream_submit(stream, return_code, &(int){0}, &(weir_work_t){sizeof(weir_work_t), .name = name}));
}

CASE(operations_are_kept_from_the_first_step_with_names_steps_and_times) {
    weir_stream_t stream = acquire("A");
    weir_stream_t other = acquire("B");
    submit_named(stream, "before");
    ok(weir_stream_mark(stream, "before"));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_mark(stream, ""));
    assert_int_equal(history_of(stream)->count, 0);
    uint64_t start = (uint64_t)time(NULL) - 1;
    ok(weir_history_step(rig.runtime, 7));
    submit_named(stream, "matmul");
    ok(weir_stream_mark(stream, "forward"));
    ok(weir_history_step(rig.runtime, 8));
    gate_t *closed = gate(other);
    ok(weir_stream_wait_stream(stream, other));
    (void)record(stream);
    open_gate(closed);
    ok(weir_stream_synchronize(stream, LONG));
    assert_int_equal(history_of(stream)->count, 4);
    expect_operation(0, WEIR_OPERATION_WORK, "matmul", 7, WEIR_OK);
    expect_operation(1, WEIR_OPERATION_MARK, "forward", 7, WEIR_OK);
    expect_operation(2, WEIR_OPERATION_WAIT, "", 8, WEIR_OK);
    expect_operation(3, WEIR_OPERATION_RECORD, "", 8, WEIR_OK);
    assert_int_equal(seen.operations[2].source.id, other.id);
    assert_in_range(seen.operations[0].time / WEIR_MS(1000), start, time(NULL));
}

CASE(the_marks_around_a_hang_outlast_the_ring) {
    need_steering();
    need_prompt_events();
    weir_stream_t stream = acquire("A");
    ok(weir_history_step(rig.runtime, 1));
    for (int i = 0; i < 9; i++) ok(weir_stream_mark(stream, i < 8 ? "layer" : "forward"));
    gate_t *closed = gate(stream);
    ok(weir_stream_mark(stream, "allreduce"));
    ok(weir_history_step(rig.runtime, 2));
    for (int i = 0; i < 300; i++) submit_named(stream, "kernel");
    ok(weir_stream_mark(stream, "update"));
    if (has_safe_events()) {
        eventually(history_of(stream)->passed_mark.number == 9);
        assert_string_equal(seen.history.passed_mark.name, "forward");
        assert_string_equal(seen.history.next_mark.name, "allreduce");
    }
    assert_int_equal(history_of(stream)->count, 256);
    assert_true(seen.history.last_mark.step == 2 && seen.history.last_mark.number == 1);
    expect_operation(255, WEIR_OPERATION_MARK, "update", 2, WEIR_NOT_READY);
    open_gate(closed);
    eventually(strcmp(history_of(stream)->passed_mark.name, "update") == 0);
    assert_int_equal(seen.history.next_mark.number, 0);
}

CASE(a_recovery_keeps_the_outcomes_and_a_new_holder_has_no_marks) {
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("A");
    ok(weir_history_step(rig.runtime, 1));
    ok(weir_stream_mark(stream, "good"));
    ok(weir_stream_synchronize(stream, LONG));
    fault_now(stream);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_mark(stream, "refused"));
    ok(weir_stream_recover(stream, NULL, LONG));
    for (int i = 0; i < 9; i++) submit_named(stream, "later");
    ok(weir_stream_synchronize(stream, LONG));
    assert_string_equal(history_of(stream)->passed_mark.name, "good");
    expect(WEIR_OK, seen.operations[0].outcome);
    expect(WEIR_ERROR_STREAM_FAULT, seen.operations[1].outcome);
    ok(weir_stream_release(stream));
    assert_int_equal(history_of(acquire("B"))->last_mark.number, 0);
    assert_int_equal(seen.history.count, 11);
}

CASE(a_mark_in_a_capture_does_nothing) {
    need(WEIR_CAP_CAPTURE);
    weir_stream_t stream = acquire("A");
    ok(weir_history_step(rig.runtime, 1));
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_mark(stream, "captured"));
    ok(weir_graph_destroy(end_capture(stream)));
    assert_int_equal(history_of(stream)->count, 0);
}

CASE(marks_do_not_fail_for_want_of_events) {
    need_steering();
    reopen((weir_config_t){.max_events = 4});
    weir_stream_t stream = acquire("A");
    ok(weir_history_step(rig.runtime, 1));
    gate_t *closed = gate(stream);
    for (int i = 0; i < 10; i++) ok(weir_stream_mark(stream, "layer"));
    open_gate(closed);
    eventually(history_of(stream)->passed_mark.number == 10);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        TEST(operations_are_kept_from_the_first_step_with_names_steps_and_times),
        TEST(the_marks_around_a_hang_outlast_the_ring),
        TEST(a_recovery_keeps_the_outcomes_and_a_new_holder_has_no_marks),
        TEST(a_mark_in_a_capture_does_nothing),
        TEST(marks_do_not_fail_for_want_of_events),
    };
    choose_backend(argc, argv);
    return cmocka_run_group_tests_name("history", tests, NULL, NULL);
}
