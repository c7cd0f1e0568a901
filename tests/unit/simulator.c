/* The simulator as a device: concurrent, strict and bounded. */
#include <string.h>

#include "rig.h"

CASE(streams_run_at_the_same_time_however_many_block) {
    enum { STREAMS = 24 };
    latch_t *latch = new_latch();
    for (int i = 0; i < STREAMS; i++) ok(weir_stream_launch(acquire(NULL), block_on, latch, NULL));
    for (int i = 0; i < STREAMS; i++) await_arrival(latch);
    assert_works(default_stream());
}

CASE(a_stream_that_a_record_frees_does_not_wait_for_the_work_behind_the_record) {
    weir_stream_t first = acquire("first");
    weir_stream_t second = acquire("second");
    latch_t *latch = new_latch();
    atomic_int runs = 0;
    gate_t *closed = gate(first);
    ok(weir_stream_launch(second, bump, &runs, NULL));
    ok(weir_stream_wait_event(second, record(first)));
    ok(weir_stream_launch(second, bump, &runs, NULL));
    ok(weir_stream_launch(first, block_on, latch, NULL));
    eventually(atomic_load(&runs) == 1);
    assert_works(default_stream()); /* by now the second has parked */
    open_gate(closed);
    await_arrival(latch);
    ok(weir_stream_synchronize(second, LONG));
}

enum { CROWD = 80, CALLS_EACH = 500 };

static uv_barrier_t whole_crowd;

/* No thread exits before all have begun, so there are more of them than counters. */
static weir_status_t call_in_a_crowd(void *stream) {
    static int zero;
    weir_status_t status = WEIR_OK;
    for (int i = 0; i < CALLS_EACH && status == WEIR_OK; i++) {
        weir_event_t event;
        status = weir_stream_submit(*(weir_stream_t *)stream, return_code, &zero, NULL);
        if (i == 0) (void)uv_barrier_wait(&whole_crowd);
        if (status == WEIR_OK) status = weir_event_create(rig.device, 0, &event);
        if (status == WEIR_OK) status = weir_event_destroy(event);
    }
    return status;
}

static void run_and_note(void *stream) {
    if (call_in_a_crowd(stream) != WEIR_OK) ((weir_stream_t *)stream)->id = 0;
}

CASE(calls_are_counted_exactly_however_many_threads_make_them) {
    weir_stream_t streams[CROWD];
    uv_thread_t threads[CROWD];
    reopen((weir_config_t){.pool_streams = CROWD});
    for (int i = 0; i < CROWD; i++) streams[i] = acquire(NULL);
    uint64_t before = stats_of(rig.device).backend_calls;
    assert_int_equal(uv_barrier_init(&whole_crowd, CROWD), 0);
    for (int i = 0; i < CROWD; i++) assert_int_equal(uv_thread_create(&threads[i], run_and_note, &streams[i]), 0);
    for (int i = 0; i < CROWD; i++) assert_int_equal(uv_thread_join(&threads[i]), 0);
    uv_barrier_destroy(&whole_crowd);
    for (int i = 0; i < CROWD; i++) assert_int_not_equal(streams[i].id, 0);
    assert_int_equal(stats_of(rig.device).backend_calls - before, CROWD * CALLS_EACH);
}

CASE(a_gate_parks_a_stream_and_not_a_thread) {
    enum { STREAMS = 1984 };
    reopen((weir_config_t){.pool_streams = STREAMS});
    atomic_int runs = 0;
    weir_stream_t first = acquire(NULL);
    gate_t *closed = gate(first);
    weir_event_t event = record(first);
    for (int i = 1; i < STREAMS; i++) {
        weir_stream_t stream = acquire(NULL);
        ok(weir_stream_wait_event(stream, event));
        ok(weir_stream_launch(stream, bump, &runs, NULL));
    }
    assert_in_range(count_threads("weir"), 2, STREAMS / 20);
    assert_int_equal(runs, 0);
    open_gate(closed);
    ok(weir_device_synchronize(rig.device, LONG));
    assert_int_equal(runs, STREAMS - 1);
}

CASE(a_gate_opens_once) {
    weir_sim_gate_t made;
    ok(weir_sim_gate(default_stream(), &made));
    ok(weir_stream_abort(default_stream()));
    ok(weir_sim_open(made));
    expect(WEIR_ERROR_STALE_HANDLE, weir_sim_open(made));
    expect(WEIR_ERROR_ABORTED, weir_sim_gate(default_stream(), &made));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_sim_gate(default_stream(), NULL));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_sim_fault(default_stream(), WEIR_ERROR_TIMEOUT, 1));
}

static int launch_failure(void *native, void *arg) {
    return weir_sim_launch(native, fail_work, arg);
}

CASE(work_behind_a_fault_is_skipped) {
    weir_stream_t stream = acquire("A");
    char *memory = allocate(WEIR_MEMORY_DEVICE, 1);
    *memory = 'a';
    gate_t *closed = gate(stream);
    ok(weir_stream_submit(stream, launch_failure, NULL, NULL));
    ok(weir_stream_fill(stream, memory, 'b', 1));
    ok(info_of(stream).health);
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    assert_int_equal(weir_last_vendor_code(), FAULT_CODE);
    /* It refuses work once it has told of its fault, which Weir may have learned from an event instead. */
    weir_stream_t owner;
    ok(weir_stream_import(guest_device(), native_of(stream), &owner));
    eventually(weir_stream_query(owner) == WEIR_ERROR_STREAM_FAULT);
    ok(weir_stream_release(owner));
    ok(weir_set_current_device(rig.device, 0));
    assert_int_not_equal(weir_sim_launch(native_of(stream), fail_work, NULL), 0);
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_int_equal(*memory, 'a');
}

CASE(quotas_hold) {
    reopen((weir_config_t){.options = "sim.memory=1000,sim.max_events=1"});
    void *memory = allocate(WEIR_MEMORY_DEVICE, 600);
    void *more = NULL;
    uint64_t free_bytes = 0;
    uint64_t total = 0;
    ok(weir_memory_info(rig.device, &free_bytes, &total));
    assert_true(free_bytes == 400 && total == 1000);
    expect(WEIR_ERROR_OUT_OF_MEMORY, weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, 401, &more));
    weir_stream_t stream = default_stream();
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    (void)allocate(WEIR_MEMORY_DEVICE, 1000);

    weir_runtime_t other = open_another((weir_config_t){0});
    weir_device_t same_card;
    ok(weir_device_get(other, 0, &same_card));
    (void)record(acquire_on(same_card, "takes the last event"));
    expect(WEIR_ERROR_EXHAUSTED, weir_event_record(new_event(0), stream));
    expect_message("no event left");
    ok(weir_runtime_close(other, LONG));
    ok(weir_event_record(new_event(0), stream));
}

CASE(the_nth_call_fails_once_or_from_then_on) {
    weir_device_t device; /* asking for it is one backend call */
    ok(weir_sim_fail_call(rig.runtime, 3, false));
    for (int call = 1; call <= 5; call++)
        expect(call == 3 ? WEIR_ERROR_BACKEND : WEIR_OK, weir_current_device(rig.runtime, &device));
    ok(weir_sim_fail_call(rig.runtime, 2, true));
    for (int call = 1; call <= 5; call++)
        expect(call >= 2 ? WEIR_ERROR_BACKEND : WEIR_OK, weir_current_device(rig.runtime, &device));
    ok(weir_sim_fail_call(rig.runtime, 0, true));
    ok(weir_current_device(rig.runtime, &device));
}

static int launch_from_a_host_function(void *native) {
    return weir_sim_launch(native, fail_work, NULL) == 0;
}

CASE(misuse_is_refused_and_counted) {
    weir_device_t second = need_second_device();
    weir_stream_t stream = acquire("A");
    void *native = native_of(stream);
    atomic_int runs = 0;
    assert_int_not_equal(weir_sim_launch(native, bump, &runs), 0); /* nothing is bound */
    ok(weir_set_current_device(second, 0));
    assert_int_not_equal(weir_sim_launch(native, bump, &runs), 0);
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(weir_sim_launch(native, bump, &runs), 0);
    assert_int_equal(weir_sim_launch(native, launch_from_a_host_function, native), 0);
    ok(weir_stream_synchronize(stream, LONG));
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_int_not_equal(weir_sim_launch(native, bump, &runs), 0); /* it is dead */
    assert_int_equal(runs, 1);
    expect_misuses(4);
}

/* Last, because what it abandons stays on the simulated device. */
CASE(close_abandons_memory_that_work_it_cannot_see_may_touch) {
    weir_stream_t imported;
    reopen((weir_config_t){.options = "sim.without=safe_events"});
    ok(weir_stream_import(rig.device, NULL, &imported));
    char *memory = allocate(WEIR_MEMORY_DEVICE, 100);
    (void)gate(imported);
    ok(weir_stream_launch(imported, fail_work, NULL, NULL));
    expect(WEIR_ERROR_TIMEOUT, weir_runtime_close(rig.runtime, LONG));
    expect_message("synchronize imported streams before close");
    assert_int_equal(count_logged("close abandons"), 1);
    memset(memory, 0, 100);
    expect_abandoned_bytes(100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(streams_run_at_the_same_time_however_many_block),
        TEST(a_stream_that_a_record_frees_does_not_wait_for_the_work_behind_the_record),
        TEST(calls_are_counted_exactly_however_many_threads_make_them),
        TEST(a_gate_parks_a_stream_and_not_a_thread),
        TEST(a_gate_opens_once),
        TEST(work_behind_a_fault_is_skipped),
        TEST(quotas_hold),
        TEST(the_nth_call_fails_once_or_from_then_on),
        TEST(misuse_is_refused_and_counted),
        TEST(close_abandons_memory_that_work_it_cannot_see_may_touch),
    };
    return cmocka_run_group_tests_name("simulator", tests, NULL, NULL);
}
