/* Capturing graphs through Weir, and launching them. */
#include <weir/observe.h>

#include "suite.h"

enum { SIZE = 64 };

static char *input;
static char *on_device;
static char *output;

static weir_stream_t prepare(void) {
    need(WEIR_CAP_CAPTURE);
    input = memset(allocate(WEIR_MEMORY_PINNED_HOST, SIZE), 0, SIZE);
    output = memset(allocate(WEIR_MEMORY_PINNED_HOST, 2 * SIZE), 0, 2 * SIZE);
    on_device = allocate(WEIR_MEMORY_DEVICE, 3 * SIZE);
    return acquire("decode");
}

static weir_graph_t capture_echo(weir_stream_t stream) {
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_copy(stream, on_device, input, SIZE, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_copy(stream, on_device + SIZE, on_device, SIZE, WEIR_COPY_ON_DEVICE));
    ok(weir_stream_copy(stream, output, on_device + SIZE, SIZE, WEIR_COPY_TO_HOST));
    return end_capture(stream);
}

static void assert_echoes(weir_graph_t graph, weir_stream_t stream, char value) {
    input[0] = value;
    ok(weir_graph_launch(graph, stream, NULL));
    ok(weir_stream_synchronize(stream, LONG));
    assert_int_equal(output[0], value);
}

static bool is_capturing(weir_stream_t stream) {
    bool capturing = false;
    ok(weir_stream_is_capturing(stream, &capturing));
    assert_int_equal((info_of(stream).flags & WEIR_STREAM_FLAG_CAPTURING) != 0, capturing);
    return capturing;
}

CASE(the_capability_says_whether_a_capture_can_begin) {
    weir_stream_t stream = acquire("A");
    weir_graph_t graph = {0};
    assert_false(is_capturing(stream));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_capture_begin(stream, 1));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_capture_end(stream, &graph));
    expect(WEIR_ERROR_STALE_HANDLE, weir_graph_launch(graph, stream, NULL));
    expect(WEIR_ERROR_STALE_HANDLE, weir_graph_destroy(graph));
    expect(has(WEIR_CAP_CAPTURE) ? WEIR_OK : WEIR_ERROR_UNSUPPORTED, weir_capture_begin(stream, 0));
    assert_int_equal(is_capturing(stream), has(WEIR_CAP_CAPTURE));
    if (has(WEIR_CAP_CAPTURE)) ok(weir_graph_destroy(end_capture(stream)));
    assert_false(is_capturing(stream));
    assert_works(stream);
}

CASE(captured_work_runs_at_each_launch_and_never_before) {
    weir_stream_t stream = prepare();
    input[0] = 'x';
    weir_graph_t graph = capture_echo(stream);
    ok(weir_stream_synchronize(stream, LONG));
    assert_int_equal(output[0], 0);
    assert_int_equal(info_of(stream).submitted, 0);
    assert_echoes(graph, stream, 'a');
    assert_echoes(graph, stream, 'b');
    assert_echoes(graph, acquire("another"), 'c');
    assert_int_equal(info_of(stream).submitted, 2);
    assert_int_equal(info_of(stream).completed, 2);
    ok(weir_graph_destroy(graph));
    expect(WEIR_ERROR_STALE_HANDLE, weir_graph_destroy(graph));
}

static int launch_bump(void *native, void *counter) {
    return launch_kernel(native, bump, counter);
}

CASE(a_captured_submit_function_runs_once_and_its_kernel_at_each_launch) {
    need_steering();
    weir_stream_t stream = prepare();
    atomic_int runs = 0;
    ok(weir_capture_begin(stream, 0));
    for (int i = 0; i < 5; i++) ok(weir_stream_submit(stream, launch_bump, &runs, NULL));
    weir_graph_t graph = end_capture(stream);
    for (int i = 0; i < 3; i++) ok(weir_graph_launch(graph, stream, NULL));
    ok(weir_stream_synchronize(stream, LONG));
    assert_int_equal(runs, 15);
    assert_int_equal(info_of(stream).submitted, 3);
}

CASE(streams_fork_and_join_and_the_pool_keeps_a_fork_until_the_end) {
    reopen((weir_config_t){.pool_streams = 2});
    weir_stream_t stream = prepare();
    weir_stream_t fork = acquire("fork");
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_copy(stream, on_device, input, SIZE, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_wait_event(fork, record(stream)));
    assert_true(is_capturing(fork));
    ok(weir_stream_fill(fork, on_device + SIZE, 'f', SIZE));
    ok(weir_stream_wait_stream(stream, fork));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_capture_end(fork, &(weir_graph_t){0}));
    ok(weir_stream_release(fork));
    assert_int_equal(pool_flags().draining, 1);
    weir_acquire_options_t eager = {sizeof eager, .flags = WEIR_ACQUIRE_ALLOW_DRAINING};
    expect(WEIR_ERROR_EXHAUSTED, weir_stream_acquire(rig.device, &eager, SHORT, &fork));
    ok(weir_stream_copy(stream, output, on_device, 2 * SIZE, WEIR_COPY_TO_HOST));
    weir_graph_t graph = end_capture(stream);
    assert_int_equal(pool_flags().idle, 1);
    assert_echoes(graph, acquire("the fork's slot"), 'a');
    assert_int_equal(output[SIZE], 'f');
}

CASE(a_fork_that_is_not_joined_loses_the_capture_and_nothing_else) {
    weir_stream_t stream = prepare();
    weir_stream_t fork = acquire("fork");
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_wait_stream(fork, stream));
    ok(weir_stream_fill(fork, on_device, 1, SIZE));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_capture_end(stream, &(weir_graph_t){0}));
    expect_message("the capture is lost");
    assert_false(is_capturing(stream) || is_capturing(fork));
    assert_works(fork);
    assert_echoes(capture_echo(stream), stream, 'a');
}

CASE(a_captured_event_only_orders_the_streams_of_its_capture) {
    weir_stream_t stream = prepare();
    weir_stream_t other = acquire("other");
    weir_event_t event = new_event(WEIR_EVENT_TIMING);
    weir_event_t outside = new_event(WEIR_EVENT_TIMING);
    ok(weir_event_record(outside, other));
    ok(weir_event_synchronize(outside, LONG));
    ok(weir_capture_begin(stream, 0));
    ok(weir_capture_begin(other, 0));
    ok(weir_event_record(event, stream));
    for (int ended = 0; ended < 2; ended++) {
        expect(WEIR_ERROR_CAPTURING, weir_event_query(event));
        expect(WEIR_ERROR_CAPTURING, weir_event_synchronize(event, LONG));
        expect(WEIR_ERROR_CAPTURING, weir_event_elapsed(outside, event, &(int64_t){0}));
        expect(WEIR_ERROR_CAPTURING, weir_event_notify(event, new_notifier(), take_notice, NULL));
        expect(WEIR_ERROR_CAPTURING, weir_stream_wait_event(other, event));
        expect_message(ended ? "has ended" : "another graph capture");
        if (!ended) (void)end_capture(stream), (void)end_capture(other);
    }
    ok(weir_event_record(event, stream));
    ok(weir_event_synchronize(event, LONG));
}

CASE(a_capture_waits_for_outside_work_only_if_that_is_done) {
    weir_stream_t stream = prepare();
    weir_stream_t other = acquire("other");
    gate_t *held = gate(other);
    weir_event_t event = record(other);
    ok(weir_capture_begin(stream, 0));
    expect(WEIR_ERROR_CAPTURING, weir_stream_wait_event(stream, event));
    open_gate(held);
    eventually(weir_stream_wait_event(stream, event) == WEIR_OK);
    (void)end_capture(stream);
}

CASE(the_default_stream_and_other_devices_stay_out) {
    weir_stream_t stream = prepare();
    weir_stream_t vendors = {0};
    ok(weir_stream_import(rig.device, NULL, &vendors));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_capture_begin(vendors, 0));
    weir_stream_t far = acquire_on(need_second_device(), "far");
    ok(weir_capture_begin(stream, 0));
    weir_event_t event = record(stream);
    expect(WEIR_ERROR_CAPTURING, weir_stream_wait_event(vendors, event));
    expect(WEIR_ERROR_CAPTURING, weir_stream_wait_event(far, event));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_graph_launch(end_capture(stream), far, NULL));
    ok(weir_stream_synchronize(vendors, LONG));
}

CASE(work_from_before_a_capture_is_still_heard_of) {
    need_prompt_events();
    weir_stream_t stream = prepare();
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    gate_t *held = gate(stream);
    ok(weir_stream_notify(stream, notifier, take_notice, &notice));
    ok(weir_capture_begin(stream, 0));
    open_gate(held);
    dispatch_until(notifier, &notice.runs, 1);
    ok(notice.status);
    (void)end_capture(stream);
}

CASE(a_launch_times_out_notifies_and_outlives_its_handle) {
    weir_stream_t stream = prepare();
    weir_graph_t graph = capture_echo(stream);
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    input[0] = 'a';
    gate_t *held = gate(stream);
    ok(weir_graph_launch(graph, stream, &(weir_work_t){sizeof(weir_work_t), .name = "step"}));
    ok(weir_graph_destroy(graph));
    ok(weir_stream_notify(stream, notifier, take_notice, &notice));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, SHORT));
    if (rig.fake != NULL) assert_int_equal(rig.fake->calls("graphs"), 1);
    open_gate(held);
    dispatch_until(notifier, &notice.runs, 1);
    assert_int_equal(output[0], 'a');
    ok(weir_device_synchronize(rig.device, LONG));
    if (rig.fake != NULL) assert_int_equal(rig.fake->calls("graphs"), 0);
}

CASE(a_graph_outlives_a_streams_recovery_but_not_its_devices) {
    weir_stream_t stream = prepare();
    weir_graph_t graph = capture_echo(stream);
    fault_now(stream);
    expect(WEIR_ERROR_STREAM_FAULT, weir_graph_launch(graph, stream, NULL));
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_echoes(graph, stream, 'a');
    ok(weir_device_recover(rig.device, NULL, LONG));
    expect(WEIR_ERROR_ABORTED, weir_graph_launch(graph, stream, NULL));
    expect_message("capture the graph again");
    ok(weir_graph_destroy(graph));
    assert_echoes(capture_echo(stream), stream, 'b');
}

CASE(a_kernel_that_fails_in_a_graph_fails_the_launch) {
    need_steering();
    weir_stream_t stream = prepare();
    ok(weir_capture_begin(stream, 0));
    int code = fail_kernel(stream);
    weir_graph_t graph = end_capture(stream);
    ok(weir_stream_synchronize(stream, LONG));
    ok(weir_graph_launch(graph, stream, NULL));
    weir_status_t status = weir_stream_synchronize(stream, LONG);
    expect(strcmp(rig.name, "cuda") == 0 ? WEIR_ERROR_DEVICE_LOST : WEIR_ERROR_STREAM_FAULT, status);
    assert_int_equal(weir_last_vendor_code(), code);
}

CASE(a_stop_during_a_capture_shows_at_its_end) {
    weir_stream_t stream = prepare();
    ok(weir_capture_begin(stream, 0));
    ok(weir_device_stop(rig.device, 0));
    expect(WEIR_ERROR_CAPTURING, weir_device_recover(rig.device, NULL, LONG));
    expect(WEIR_ERROR_ABORTED, weir_capture_end(stream, &(weir_graph_t){0}));
    ok(weir_device_recover(
        rig.device, &(weir_recover_options_t){sizeof(weir_recover_options_t), .flags = WEIR_RECOVER_LEASES}, LONG));
    assert_echoes(capture_echo(stream), stream, 'a');
}

CASE(release_and_close_discard_a_capture) {
    weir_stream_t stream = prepare();
    weir_stream_t imported = {0};
    ok(weir_stream_import(rig.device, native_of(stream), &imported));
    ok(weir_capture_begin(imported, 0));
    ok(weir_stream_release(imported));
    assert_false(is_capturing(stream));
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_release(stream));
    eventually(pool_flags().idle == 1);
    stream = acquire("again");
    assert_false(is_capturing(stream));
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_wait_stream(default_stream(), stream));
    ok(weir_runtime_close(rig.runtime, LONG));
}

static uint64_t count_races(void) {
    uint64_t count = 0;
    ok(weir_race_count(rig.runtime, &count));
    return count;
}

CASE(the_race_checker_applies_a_captures_accesses_to_each_launch) {
    reopen((weir_config_t){.options = "check=races"});
    weir_stream_t stream = prepare();
    weir_stream_t fork = acquire("fork");
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_wait_stream(fork, stream));
    ok(weir_stream_fill(fork, on_device, 1, SIZE));
    ok(weir_stream_wait_stream(stream, fork));
    weir_graph_t graph = end_capture(stream);
    ok(weir_stream_fill(stream, on_device, 2, SIZE));
    ok(weir_stream_wait_stream(fork, stream));
    ok(weir_graph_launch(graph, fork, NULL));
    assert_int_equal(count_races(), 0);

    /* The checker sees the missing wait, and the device never the race. */
    eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(fork).completed == 1);
    weir_access_t own = {on_device + SIZE, SIZE, WEIR_ACCESS_WRITE};
    ok(weir_graph_launch(graph, stream, &(weir_work_t){sizeof(weir_work_t), "second", &own, 1, NULL}));
    assert_int_equal(count_races(), 1);
    assert_int_equal(
        count_logged("\"second\" on stream \"decode\" (device 0) writes what \"graph\" on stream \"fork\""), 1);
    ok(weir_stream_fill(fork, on_device + SIZE, 3, SIZE));
    assert_int_equal(count_races(), 2);
}

CASE(a_native_event_from_a_capture_makes_a_stream_join_it) {
    need(WEIR_CAP_CAPTURE);
    weir_stream_t first = acquire("first");
    weir_stream_t side = acquire("side");
    char *bytes = allocate(WEIR_MEMORY_DEVICE, 128);
    char result[64] = {0};
    weir_event_t fork = new_event(WEIR_EVENT_NATIVE);
    void *native = NULL;
    ok(weir_stream_fill(first, bytes, 7, 64));
    ok(weir_stream_synchronize(first, LONG));
    ok(weir_capture_begin(first, 0));
    ok(weir_event_record(fork, first));
    ok(weir_event_native(fork, &native));
    ok(weir_stream_wait_native(side, native));
    expect(WEIR_ERROR_CAPTURING, weir_stream_query(side));
    ok(weir_stream_copy(side, bytes + 64, bytes, 64, WEIR_COPY_ON_DEVICE));
    ok(weir_stream_wait_stream(first, side));
    ok(weir_graph_launch(end_capture(first), side, NULL));
    ok(weir_stream_copy(side, result, bytes + 64, 64, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(side, LONG));
    assert_int_equal(result[63], 7);
}

CASE(a_deferred_free_in_a_capture_waits_for_the_graph_and_its_launches) {
    reopen((weir_config_t){.options = "check=races"});
    weir_stream_t stream = prepare();
    weir_stream_t other = acquire("other");
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_copy(stream, on_device, input, SIZE, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_copy(stream, output, on_device, SIZE, WEIR_COPY_TO_HOST));
    ok(weir_memory_free_after(rig.device, on_device, &stream, 1));
    weir_graph_t graph = end_capture(stream);
    assert_echoes(graph, stream, 'a');
    assert_false(is_freed(on_device));
    gate_t *holding = gate(other);
    ok(weir_graph_launch(graph, other, NULL));
    ok(weir_graph_destroy(graph));
    assert_false(is_freed(on_device));
    open_gate(holding);
    eventually(is_freed(on_device));
    uint64_t races = 1;
    ok(weir_race_count(rig.runtime, &races));
    assert_int_equal(races, 0);
}

CASE(a_deferred_free_outlives_a_lost_capture_only_by_the_work_before_it) {
    weir_stream_t stream = prepare();
    weir_stream_t fork = acquire("fork");
    gate_t *holding = gate(fork);
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_wait_stream(fork, stream));
    ok(weir_stream_fill(fork, on_device, 1, SIZE));
    ok(weir_memory_free_after(rig.device, on_device, &fork, 1));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_capture_end(stream, &(weir_graph_t){0}));
    assert_false(is_freed(on_device));
    open_gate(holding);
    eventually(is_freed(on_device));
}

CASE(a_deferred_free_waits_for_the_graph_of_a_released_fork) {
    weir_stream_t stream = prepare();
    weir_stream_t fork = acquire("fork");
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_wait_stream(fork, stream));
    ok(weir_stream_fill(fork, on_device, 1, SIZE));
    ok(weir_stream_wait_stream(stream, fork));
    ok(weir_stream_release(fork));
    ok(weir_memory_free_after(rig.device, on_device, &fork, 1));
    weir_graph_t graph = end_capture(stream);
    ok(weir_device_synchronize(rig.device, LONG));
    assert_false(is_freed(on_device));
    ok(weir_graph_destroy(graph));
    eventually(is_freed(on_device));
}

CASE(a_deferred_free_in_a_capture_races_with_a_stream_that_it_does_not_name) {
    reopen((weir_config_t){.options = "check=races"});
    weir_stream_t stream = prepare();
    ok(weir_stream_fill(acquire("unnamed"), on_device, 1, SIZE));
    ok(weir_capture_begin(stream, 0));
    ok(weir_memory_free_after(rig.device, on_device, &stream, 1));
    (void)end_capture(stream);
    uint64_t races = 0;
    ok(weir_race_count(rig.runtime, &races));
    assert_int_equal(races, 1);
}

static atomic_bool has_freed_enough;

static weir_status_t capture_again_and_again(void *stream) {
    weir_status_t status = WEIR_OK;
    for (weir_graph_t graph; status == WEIR_OK && !atomic_load(&has_freed_enough);) {
        status = weir_capture_begin(*(weir_stream_t *)stream, 0);
        if (status == WEIR_OK) status = weir_capture_end(*(weir_stream_t *)stream, &graph);
        if (status == WEIR_OK) status = weir_graph_destroy(graph);
    }
    return status;
}

CASE(no_deferred_free_is_refused_while_another_thread_captures) {
    need_steering();
    static weir_stream_t stream;
    stream = prepare();
    atomic_store(&has_freed_enough, false);
    task_t *task = start(capture_again_and_again, &stream);
    weir_status_t status = WEIR_OK;
    for (int i = 0; i < 5000 && status == WEIR_OK; i++)
        status = weir_memory_free_after(rig.device, allocate(WEIR_MEMORY_DEVICE, SIZE), &stream, 1);
    atomic_store(&has_freed_enough, true);
    ok(status);
    ok(finish(task));
}

CASE(an_allocation_gets_the_memory_of_a_capture_that_was_released) {
    need_simulator();
    reopen((weir_config_t){.options = "sim.memory=1048576"});
    const weir_stream_t streams[] = {prepare(), acquire_on(need_second_device(), "remote")};
    for (size_t i = 0; i < COUNT(streams); i++) {
        ok(weir_capture_begin(streams[i], 0));
        ok(weir_memory_free_after(rig.device, allocate(WEIR_MEMORY_DEVICE, 600000), &streams[i], 1));
        ok(weir_stream_release(streams[i]));
        ok(weir_memory_free(rig.device, allocate(WEIR_MEMORY_DEVICE, 600000)));
    }
}

CASE(a_destroyed_graphs_memory_does_not_wait_for_a_frameworks_next_capture) {
    need_steering();
    need_prompt_events();
    weir_stream_t stream = prepare();
    weir_stream_t shared = acquire("shared with the framework");
    void *native = native_of(shared);
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_fill(stream, on_device, 1, SIZE));
    ok(weir_memory_free_after(rig.device, on_device, &stream, 1));
    weir_graph_t graph = end_capture(stream);
    ok(weir_graph_launch(graph, shared, NULL));
    ok(weir_graph_destroy(graph));
    weir_stream_t theirs = begin_foreign_capture(native);
    eventually(is_freed(on_device));
    (void)end_capture(theirs);
}

static const struct CMUnitTest tests[] = {
    TEST(the_capability_says_whether_a_capture_can_begin),
    TEST(captured_work_runs_at_each_launch_and_never_before),
    TEST(a_captured_submit_function_runs_once_and_its_kernel_at_each_launch),
    TEST(streams_fork_and_join_and_the_pool_keeps_a_fork_until_the_end),
    TEST(a_fork_that_is_not_joined_loses_the_capture_and_nothing_else),
    TEST(a_captured_event_only_orders_the_streams_of_its_capture),
    TEST(a_capture_waits_for_outside_work_only_if_that_is_done),
    TEST(the_default_stream_and_other_devices_stay_out),
    TEST(work_from_before_a_capture_is_still_heard_of),
    TEST(a_launch_times_out_notifies_and_outlives_its_handle),
    TEST(a_graph_outlives_a_streams_recovery_but_not_its_devices),
    TEST(a_kernel_that_fails_in_a_graph_fails_the_launch),
    TEST(a_stop_during_a_capture_shows_at_its_end),
    TEST(release_and_close_discard_a_capture),
    TEST(the_race_checker_applies_a_captures_accesses_to_each_launch),
    TEST(a_native_event_from_a_capture_makes_a_stream_join_it),
    TEST(a_deferred_free_in_a_capture_waits_for_the_graph_and_its_launches),
    TEST(a_deferred_free_outlives_a_lost_capture_only_by_the_work_before_it),
    TEST(a_deferred_free_waits_for_the_graph_of_a_released_fork),
    TEST(a_deferred_free_in_a_capture_races_with_a_stream_that_it_does_not_name),
    TEST(no_deferred_free_is_refused_while_another_thread_captures),
    TEST(an_allocation_gets_the_memory_of_a_capture_that_was_released),
    TEST(a_destroyed_graphs_memory_does_not_wait_for_a_frameworks_next_capture),
};

GROUP(graphs);
