/* Closing a runtime. The rig checks after each test that the device got everything back. */
#include <weir/observe.h>

#include "suite.h"

static weir_status_t close_patiently(void *arg) {
    (void)arg;
    return weir_runtime_close(rig.runtime, WEIR_FOREVER);
}

static void count_dropped(void *counter) {
    atomic_fetch_add((atomic_int *)counter, 100);
}

CASE(close_drains_and_refuses_new_work_meanwhile) {
    weir_stream_t stream = acquire("busy");
    weir_stream_t idle = default_stream();
    gate_t *closed = gate(stream);
    (void)allocate(WEIR_MEMORY_DEVICE, 100);
    ok(weir_memory_free_after(rig.device, allocate(WEIR_MEMORY_PINNED_HOST, 100), &stream, 1));
    ok(weir_event_record(new_event(WEIR_EVENT_TIMING), stream));
    task_t *closer = start(close_patiently, NULL);
    eventually(weir_stream_fill(idle, NULL, 0, 0) == WEIR_ERROR_STALE_HANDLE);
    expect(WEIR_ERROR_STALE_HANDLE, weir_runtime_close(rig.runtime, 0));
    expect(WEIR_NOT_READY, weir_stream_query(stream));
    open_gate(closed);
    ok(finish(closer));
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_query(stream));
}

CASE(close_aborts_what_is_left_and_wakes_its_waiters) {
    weir_stream_t stream = acquire("hung");
    atomic_int fate = 0;
    (void)gate(stream);
    bool queues_calls = has(WEIR_CAP_ASYNC_HOST_FN);
    if (queues_calls)
        ok(weir_stream_launch(stream, bump, &fate, &(weir_work_t){sizeof(weir_work_t), .dropped = count_dropped}));
    task_t *waiters[] = {start_stream_wait(stream), start_event_wait(record(stream))};
    expect(WEIR_ERROR_TIMEOUT, weir_runtime_close(rig.runtime, SHORT));
    expect_message("\"hung\"");
    for (size_t i = 0; i < COUNT(waiters); i++) {
        weir_status_t status = finish(waiters[i]);
        if (status != WEIR_ERROR_STALE_HANDLE) expect(WEIR_ERROR_ABORTED, status);
    }
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_query(stream));
    if (queues_calls) eventually(atomic_load(&fate) == 100);
}

CASE(an_abort_ends_a_close_that_would_wait_for_ever) {
    need(WEIR_CAP_ABORT);
    need_steering();
    weir_stream_t stream = acquire("hung");
    (void)gate(stream);
    task_t *closer = start(close_patiently, NULL);
    eventually(weir_stream_fill(stream, NULL, 0, 0) == WEIR_ERROR_STALE_HANDLE);
    ok(weir_stream_abort(stream));
    ok(finish(closer));
}

typedef struct {
    latch_t *latch;
    char *memory;
} scribbler_t;

static int scribble_late(void *arg) {
    const scribbler_t *scribbler = arg;
    char *memory = scribbler->memory;
    (void)block_on(scribbler->latch);
    memset(memory, 1, 100);
    return 0;
}

CASE(memory_that_running_work_may_touch_is_freed_when_it_ends) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    scribbler_t scribbler = {new_latch(), allocate(WEIR_MEMORY_PINNED_HOST, 100)};
    ok(weir_stream_launch(default_stream(), scribble_late, &scribbler, NULL));
    await_arrival(scribbler.latch);
    expect(WEIR_ERROR_TIMEOUT, weir_runtime_close(rig.runtime, 0));
    assert_int_equal(count_logged("close frees the rest"), 1);
    reopen((weir_config_t){0});
    if (rig.steerable) assert_int_equal(stats_of(rig.device).live_bytes, 100);
    open_latch(scribbler.latch);
    if (rig.steerable) eventually(stats_of(rig.device).live_bytes == 0);
}

CASE(a_fault_does_not_fail_close) {
    fault_now(acquire("faulty"));
    ok(weir_runtime_close(rig.runtime, LONG));
    assert_int_equal(count_logged("close frees the rest"), 0);
}

CASE(close_ends_a_wait_for_work_that_came_after_its_drain) {
    need_simulator();
    need_that(!simulator_lacks("stream_query"), "a stream query"); /* or close might be asleep for the other stream */
    weir_stream_t early = default_stream();
    void *native = native_of(early);
    latch_t *latch = new_latch();
    gate_t *late = gate(acquire("late"));
    ok(weir_set_current_device(rig.device, 0));
    task_t *closer = start(close_patiently, NULL);
    eventually(weir_stream_fill(early, NULL, 0, 0) == WEIR_ERROR_STALE_HANDLE && others_are_asleep());
    assert_int_equal(launch_kernel(native, block_on, latch), 0);
    task_t *waiter = start_stream_wait(early);
    eventually(others_are_asleep());
    open_gate(late);
    weir_status_t status = finish(waiter);
    if (status != WEIR_ERROR_STALE_HANDLE) expect(WEIR_ERROR_ABORTED, status);
    open_latch(latch);
    ok(finish(closer));
}

CASE(held_memory_outlasts_the_close) {
    weir_hold_t holds[2];
    char *pinned = allocate(WEIR_MEMORY_PINNED_HOST, 1 << 20);
    (void)allocate(WEIR_MEMORY_DEVICE, 64);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_hold(rig.device, holds, &holds[0]));
    for (int i = 0; i < 2; i++) ok(weir_memory_hold(rig.device, pinned + i, &holds[i]));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_free(rig.device, pinned));
    weir_device_t guest = guest_device();
    ok(weir_runtime_close(rig.runtime, LONG));
    ok(weir_hold_release(holds[0]));
    expect(WEIR_ERROR_STALE_HANDLE, weir_hold_release(holds[0]));
    memset(pinned, 1, 1 << 20);
    if (rig.steerable) assert_int_equal(stats_of(guest).live_bytes, 1 << 20);
    ok(weir_hold_release(holds[1]));
    eventually(count_threads("weir-reaper") == 0 && (!rig.steerable || stats_of(guest).live_bytes == 0));
}

static const struct CMUnitTest tests[] = {
    TEST(close_drains_and_refuses_new_work_meanwhile),
    TEST(close_aborts_what_is_left_and_wakes_its_waiters),
    TEST(an_abort_ends_a_close_that_would_wait_for_ever),
    TEST(memory_that_running_work_may_touch_is_freed_when_it_ends),
    TEST(a_fault_does_not_fail_close),
    TEST(close_ends_a_wait_for_work_that_came_after_its_drain),
    TEST(held_memory_outlasts_the_close),
};
GROUP(close);
