/* Default, secondary, shared and imported streams. */
#include "suite.h"

static weir_stream_t import(void *native) {
    weir_stream_t stream = {0};
    ok(weir_stream_import(rig.device, native, &stream));
    return stream;
}

CASE(standing_streams_are_permanent_and_unordered) {
    weir_stream_t streams[3] = {default_stream()};
    ok(weir_secondary_stream(rig.device, &streams[1]));
    ok(weir_stream_shared(rig.device, WEIR_PRIORITY_NORMAL, &streams[2]));
    const weir_stream_kind_t kinds[] = {WEIR_STREAM_DEFAULT, WEIR_STREAM_SECONDARY, WEIR_STREAM_SHARED};
    if (rig.steerable) assert_int_equal(stats_of(rig.device).live_streams, 0);
    for (size_t i = 0; i < COUNT(streams); i++) {
        ok(weir_stream_release(streams[i]));
        ok(weir_stream_release(streams[i]));
        assert_int_equal(info_of(streams[i]).kind, kinds[i]);
        assert_int_equal(info_of(streams[i]).device.id, rig.device.id);
        ok(weir_event_synchronize(record(streams[i]), LONG));
        (void)gate(streams[i]);
        if (rig.steerable) assert_int_equal(stats_of(rig.device).live_streams, i + 1);
    }
    assert_int_equal(pool_flags().held, 0);
}

CASE(shared_streams_are_dealt_in_rotation_by_priority) {
    reopen((weir_config_t){.shared_streams = 3});
    weir_stream_t dealt[2][6];
    for (int turn = 0; turn < 6; turn++) {
        ok(weir_stream_shared(rig.device, WEIR_PRIORITY_NORMAL, &dealt[0][turn]));
        ok(weir_stream_shared(rig.device, WEIR_PRIORITY_HIGH, &dealt[1][turn]));
        assert_int_equal(info_of(dealt[1][turn]).priority, WEIR_PRIORITY_HIGH);
    }
    for (int a = 0; a < 6; a++) {
        for (int b = 0; b < 6; b++) {
            assert_int_equal(dealt[0][a].id == dealt[0][b].id, a % 3 == b % 3);
            assert_int_not_equal(dealt[0][a].id, dealt[1][b].id);
        }
    }
}

CASE(imported_streams_round_trip_and_stay_their_owners) {
    need_independent_gates();
    weir_runtime_t owner = open_another((weir_config_t){0});
    weir_device_t same_card;
    ok(weir_device_get(owner, 0, &same_card));
    weir_stream_t owned = acquire_on(same_card, "the framework's");
    void *native = native_of(owned);

    void *foreign = foreign_stream(); /* NULL where the driver can be steered */
    weir_stream_t held = import(foreign);
    weir_stream_t other = import(native);
    assert_ptr_equal(native_of(held), foreign);
    assert_int_equal(info_of(other).kind, WEIR_STREAM_IMPORTED);
    gate_t *closed = gate(held);
    ok(weir_stream_wait_event(other, record(held)));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(other, SHORT));
    ok(weir_device_synchronize(rig.device, 0));
    ok(weir_device_recover(rig.device, NULL, 0));
    open_gate(closed);
    ok(weir_stream_synchronize(other, LONG));
    ok(weir_stream_recover(other, NULL, LONG));
    assert_ptr_equal(native_of(other), native);
    assert_int_equal(info_of(other).generation, 0);

    ok(weir_stream_release(other));
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_release(other));
    assert_int_equal(pool_flags().idle + pool_flags().draining, 0);
    ok(weir_runtime_close(rig.runtime, LONG));
    if (rig.steerable) assert_int_equal(stats_of(same_card).live_streams, 1);
    assert_works(owned);
    ok(weir_runtime_close(owner, LONG));
}

CASE(an_imported_stream_is_touched_only_by_calls_that_name_it) {
    weir_stream_t owned = acquire("owner");
    weir_stream_t imported = import(native_of(owned));
    assert_works(imported);
    ok(weir_stream_recover(owned, NULL, LONG)); /* the native stream is dead now, so any use is a misuse */
    ok(weir_device_synchronize(rig.device, LONG));
    ok(weir_device_stop(rig.device, 0));
    ok(weir_device_recover(rig.device, NULL, LONG));
    ok(info_of(imported).health);
}

CASE(a_recording_outlives_its_import) {
    need_independent_gates(); /* a driver with one thread for host functions may have none for an import */
    weir_stream_t imported = import(native_of(acquire("owner")));
    gate_t *closed = gate(imported);
    weir_event_t event = record(imported);
    ok(weir_stream_release(imported));
    expect(WEIR_NOT_READY, weir_event_query(event));
    open_gate(closed);
    ok(weir_event_synchronize(event, LONG));
}

CASE(imports_come_and_go_without_piling_up) {
    void *native = native_of(acquire("owner"));
    for (int i = 0; i < 200; i++) {
        weir_stream_t imported = import(native);
        assert_int_equal(info_of(imported).submitted, 0);
        assert_works(imported);
        ok(weir_stream_release(imported));
    }
    if (rig.steerable) assert_in_range(stats_of(rig.device).peak_events, 0, 16);
}

CASE(a_stop_refuses_new_work_on_an_import_but_leaves_its_own_running) {
    need_kernels();
    weir_stream_t imported = import(foreign_stream());
    gate_t *closed = gate(imported);
    weir_event_t event = record(imported);
    task_t *waiter = start_stream_wait(imported);
    ok(weir_device_stop(rig.device, 0));
    expect(WEIR_ERROR_ABORTED, finish(waiter));
    expect(WEIR_ERROR_ABORTED, weir_stream_launch(imported, fail_work, NULL, NULL));
    ok(weir_device_recover(rig.device, NULL, LONG));
    expect(WEIR_NOT_READY, weir_event_query(event));
    open_gate(closed);
    ok(weir_event_synchronize(event, LONG));
    assert_works(imported);
}

CASE(a_whole_device_stop_hits_imports_and_a_recovery_clears_a_healthy_one) {
    need_that(rig.steerable || rig.may_disturb || strcmp(rig.name, "acl") != 0,
              "--kernel-faults"); /* it aborts the device */
    weir_stream_t imported = import(foreign_stream());
    assert_works(imported);
    ok(weir_device_stop(rig.device, WEIR_RECOVER_WHOLE_DEVICE));
    ok(weir_device_recover(rig.device, NULL, LONG));
    expect(WEIR_ERROR_ABORTED, weir_stream_query(imported));
    ok(weir_stream_recover(imported, NULL, LONG));
    assert_works(imported);
}

CASE(a_probe_does_not_clear_a_broken_import) {
    need_simulator();
    weir_stream_t imported = import(NULL);
    ok(weir_sim_fault(imported, WEIR_ERROR_STREAM_FAULT, 31));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_recover(imported, NULL, LONG));
    expect_message("have its owner mend or replace it");
    assert_int_equal(info_of(imported).vendor_code, 31);
}

CASE(a_wait_on_an_import_that_is_let_go_never_ends_in_false_success) {
    need_kernels();
    void *native = native_of(acquire("owner"));
    weir_stream_t imported = import(native);
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native, block_on, new_latch()), 0);
    uint64_t calls = rig.steerable ? stats_of(rig.device).backend_calls : 0;
    task_t *waiter = start_stream_wait(imported);
    eventually(!rig.steerable || stats_of(rig.device).backend_calls > calls);
    ok(weir_stream_release(imported));
    (void)import(foreign_stream());
    weir_status_t status = finish(waiter);
    if (rig.steerable || status != WEIR_ERROR_STALE_HANDLE) expect(WEIR_ERROR_ABORTED, status);
}

static const struct CMUnitTest tests[] = {
    TEST(standing_streams_are_permanent_and_unordered),
    TEST(shared_streams_are_dealt_in_rotation_by_priority),
    TEST(imported_streams_round_trip_and_stay_their_owners),
    TEST(an_imported_stream_is_touched_only_by_calls_that_name_it),
    TEST(a_recording_outlives_its_import),
    TEST(imports_come_and_go_without_piling_up),
    TEST(a_stop_refuses_new_work_on_an_import_but_leaves_its_own_running),
    TEST(a_whole_device_stop_hits_imports_and_a_recovery_clears_a_healthy_one),
    TEST(a_probe_does_not_clear_a_broken_import),
    TEST(a_wait_on_an_import_that_is_let_go_never_ends_in_false_success),
};
GROUP(stream_kinds);
