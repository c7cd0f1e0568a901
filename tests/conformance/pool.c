/* Leases and the idle flags. */
#include "suite.h"

#define expect_flags(idle_count, held_count, draining_count)                                                           \
    eventually(has_flags(idle_count, held_count, draining_count))

static bool has_flags(uint32_t idle, uint32_t held, uint32_t draining) {
    weir_pool_info_t flags = pool_flags();
    return flags.idle == idle && flags.held == held && flags.draining == draining;
}

static weir_status_t try_acquire(weir_priority_t priority, uint32_t flags, uint64_t timeout, weir_stream_t *out) {
    weir_acquire_options_t options = {sizeof options, "late", priority, flags};
    return weir_stream_acquire(rig.device, &options, timeout, out);
}

CASE(leases_never_alias) {
    enum { LEASES = 32 };
    void *natives[2 * LEASES];
    assert_int_equal(pool_flags().capacity, LEASES);
    for (int i = 0; i < LEASES; i++) {
        weir_stream_t shared;
        ok(weir_stream_shared(rig.device, WEIR_PRIORITY_NORMAL, &shared));
        natives[i] = native_of(acquire(i == 0 ? "first holder" : NULL));
        natives[LEASES + i] = native_of(shared);
    }
    for (size_t i = 0; i < COUNT(natives); i++) {
        for (size_t j = 0; j < i; j++) assert_ptr_not_equal(natives[i], natives[j]);
    }
    weir_stream_t extra = {0};
    expect(WEIR_ERROR_EXHAUSTED, try_acquire(WEIR_PRIORITY_NORMAL, WEIR_ACQUIRE_ALLOW_DRAINING, SHORT, &extra));
    expect_message("32 held");
    expect_message("\"first holder\"");
    assert_int_equal(extra.id, 0);
}

CASE(a_slot_goes_from_held_through_draining_to_idle) {
    expect_flags(0, 0, 0);
    weir_stream_t stream = acquire("worker");
    void *native = native_of(stream);
    gate_t *closed = gate(stream);
    expect_flags(0, 1, 0);
    ok(weir_stream_release(stream));
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_release(stream));
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_query(stream));
    assert_true(has_flags(0, 0, 1));
    open_gate(closed);
    expect_flags(1, 0, 0);

    weir_stream_t again = acquire("next");
    assert_int_not_equal(again.id, stream.id);
    assert_ptr_equal(native_of(again), native);
    assert_string_equal(info_of(again).name, "next");
}

CASE(work_on_the_native_handle_keeps_a_slot_draining) {
    need_kernels();
    weir_stream_t stream = acquire("framework");
    latch_t *latch = new_latch();
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native_of(stream), block_on, latch), 0);
    expect(WEIR_NOT_READY, weir_stream_query(stream));
    ok(weir_stream_release(stream));
    assert_true(has_flags(0, 0, 1));
    open_latch(latch);
    expect_flags(1, 0, 0);
}

CASE(acquire_makes_a_stream_rather_than_take_a_draining_one) {
    need_that(!rig.making_waits, "a driver that makes streams and buffers beside running work");
    weir_stream_t first = acquire("first");
    void *native = native_of(first);
    (void)gate(first);
    ok(weir_stream_release(first));
    weir_stream_t second;
    ok(try_acquire(WEIR_PRIORITY_NORMAL, WEIR_ACQUIRE_ALLOW_DRAINING, 0, &second));
    assert_ptr_not_equal(native_of(second), native);
}

CASE(acquire_prefers_its_priority_then_a_new_slot_then_a_remade_one) {
    reopen((weir_config_t){.pool_streams = 2});
    weir_stream_t high[2];
    ok(weir_stream_release(acquire("normal")));
    ok(try_acquire(WEIR_PRIORITY_HIGH, 0, 0, &high[0]));
    assert_true(has_flags(1, 1, 0));
    ok(weir_stream_release(high[0]));
    ok(try_acquire(WEIR_PRIORITY_HIGH, 0, 0, &high[0]));
    assert_int_equal(info_of(high[0]).generation, 0);

    ok(try_acquire(WEIR_PRIORITY_HIGH, 0, 0, &high[1]));
    assert_int_equal(info_of(high[1]).priority, WEIR_PRIORITY_HIGH);
    assert_int_equal(info_of(high[1]).generation, 1);
    assert_works(high[1]);
    if (rig.steerable) assert_int_equal(stats_of(rig.device).live_streams, 2);
}

CASE(a_draining_slot_comes_with_its_work_and_faults_but_only_on_request) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("first");
    gate_t *closed = gate(stream);
    ok(weir_stream_launch(stream, fail_work, NULL, NULL));
    ok(weir_stream_release(stream));
    expect(WEIR_ERROR_EXHAUSTED, try_acquire(WEIR_PRIORITY_NORMAL, 0, 0, &stream));
    expect_message("1 draining");
    ok(try_acquire(WEIR_PRIORITY_NORMAL, WEIR_ACQUIRE_ALLOW_DRAINING, 0, &stream));
    expect(WEIR_NOT_READY, weir_stream_query(stream));
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
}

static weir_status_t wait_for_a_slot(void *out) {
    return try_acquire(WEIR_PRIORITY_NORMAL, 0, WEIR_FOREVER, out);
}

CASE(acquire_waits_for_a_release_and_for_the_drain) {
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("first");
    gate_t *closed = gate(stream);
    weir_stream_t next = {0};
    task_t *waiter = start(wait_for_a_slot, &next);
    ok(weir_stream_release(stream));
    assert_true(has_flags(0, 0, 1));
    assert_false(has_finished(waiter));
    open_gate(closed);
    ok(finish(waiter));
    assert_works(next);
}

CASE(a_stop_wakes_acquire) {
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("first");
    task_t *waiter = start(wait_for_a_slot, &stream);
    ok(weir_device_stop(rig.device, 0));
    expect(WEIR_ERROR_ABORTED, finish(waiter));
}

CASE(a_faulted_stream_is_replaced_before_it_is_idle) {
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("faulty");
    fault_now(stream);
    ok(weir_stream_release(stream));
    expect_flags(1, 0, 0);
    stream = acquire("next");
    assert_int_equal(info_of(stream).generation, 1);
    assert_works(stream);
    if (rig.steerable) assert_int_equal(stats_of(rig.device).live_streams, 1);
}

CASE(a_thread_in_synchronize_does_not_hold_a_released_stream) {
    weir_stream_t stream = acquire("awaited");
    gate_t *closed = gate(stream);
    task_t *waiter = start_stream_wait(stream);
    ok(weir_stream_release(stream));
    expect_flags(0, 0, 1);
    open_gate(closed);
    weir_status_t status = finish(waiter);
    if (status != WEIR_ERROR_STALE_HANDLE) ok(status);
}

CASE(the_vendors_stream_limit_is_explained) {
    limit_streams(8);
    assert_int_equal(stats_of(rig.device).live_streams, 0);
    weir_runtime_t outsider = open_another((weir_config_t){0});
    weir_device_t same_card;
    ok(weir_device_get(outsider, 0, &same_card));
    for (int i = 0; i < 5; i++) (void)acquire_on(same_card, "outside");

    weir_stream_t streams[4] = {acquire("attention"), acquire("mlp"), acquire("sampler")};
    expect(WEIR_ERROR_EXHAUSTED, try_acquire(WEIR_PRIORITY_NORMAL, 0, 0, &streams[3]));
    expect_message("streams are exhausted: 3 held");
    expect_message("\"attention\", \"mlp\", \"sampler\"");
    expect_message("vendor code");
    assert_int_not_equal(weir_last_vendor_code(), 0);
    assert_true(has_flags(0, 3, 0));
    ok(weir_stream_release(streams[1]));
    ok(try_acquire(WEIR_PRIORITY_HIGH, 0, 0, &streams[3]));
    assert_works(streams[3]);
    ok(weir_runtime_close(outsider, LONG));
}

static weir_status_t synchronize_device(void *arg) {
    (void)arg;
    return weir_device_synchronize(rig.device, LONG);
}

CASE(a_draining_slot_that_is_taken_is_not_replaced_under_its_holder) {
    need(WEIR_CAP_ASYNC_HOST_FN);
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("first");
    latch_t *latch = new_latch();
    ok(weir_stream_launch(stream, block_on, latch, NULL));
    await_arrival(latch);
    ok(weir_stream_abort(stream));
    expect(WEIR_ERROR_ABORTED, weir_stream_query(stream));
    uint64_t generation = info_of(stream).generation;
    ok(weir_stream_release(stream));
    task_t *replacer = start(synchronize_device, NULL);
    ok(weir_stream_acquire(
        rig.device, &(weir_acquire_options_t){sizeof(weir_acquire_options_t), .flags = WEIR_ACQUIRE_ALLOW_DRAINING},
        LONG, &stream));
    open_latch(latch);
    expect(WEIR_ERROR_ABORTED, finish(replacer));
    assert_int_equal(info_of(stream).generation, generation);
}

static weir_status_t lease_and_release(void *priority) {
    weir_acquire_options_t options = {sizeof options, .priority = *(const weir_priority_t *)priority};
    weir_stream_t stream;
    weir_status_t status = weir_stream_acquire(rig.device, &options, 0, &stream);
    return status == WEIR_OK ? weir_stream_release(stream) : status;
}

CASE(a_slot_that_one_thread_released_is_any_threads) {
    static weir_priority_t priorities[] = {WEIR_PRIORITY_NORMAL, WEIR_PRIORITY_HIGH};
    reopen((weir_config_t){.pool_streams = 1});
    for (int i = 0; i < 8; i++) {
        ok(finish(start(lease_and_release, &priorities[i / 2 % 2])));
        ok(lease_and_release(&priorities[i % 2]));
    }
    assert_int_equal(pool_flags().idle, 1);
    ok(lease_and_release(&priorities[0]));
    ok(weir_device_stop(rig.device, 0));
    expect(WEIR_ERROR_ABORTED, lease_and_release(&priorities[0]));
    ok(weir_device_recover(rig.device, NULL, LONG));
    assert_works(acquire("A"));
}

CASE(an_exhausted_pool_names_the_streams_that_hang) {
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("loader");
    (void)gate(stream);
    ok(weir_stream_release(stream));
    expect(WEIR_ERROR_EXHAUSTED, try_acquire(WEIR_PRIORITY_NORMAL, 0, SHORT, &stream));
    expect_message("; draining: \"loader\"");
    expect_message("WEIR_RECOVER_FORCE");
}

static const struct CMUnitTest tests[] = {
    TEST(leases_never_alias),
    TEST(a_slot_goes_from_held_through_draining_to_idle),
    TEST(work_on_the_native_handle_keeps_a_slot_draining),
    TEST(acquire_makes_a_stream_rather_than_take_a_draining_one),
    TEST(acquire_prefers_its_priority_then_a_new_slot_then_a_remade_one),
    TEST(a_draining_slot_comes_with_its_work_and_faults_but_only_on_request),
    TEST(acquire_waits_for_a_release_and_for_the_drain),
    TEST(a_stop_wakes_acquire),
    TEST(a_faulted_stream_is_replaced_before_it_is_idle),
    TEST(a_thread_in_synchronize_does_not_hold_a_released_stream),
    TEST(the_vendors_stream_limit_is_explained),
    TEST(a_draining_slot_that_is_taken_is_not_replaced_under_its_holder),
    TEST(a_slot_that_one_thread_released_is_any_threads),
    TEST(an_exhausted_pool_names_the_streams_that_hang),
};
GROUP(pool);
