/* The xpu backend's quirks, on a fake XRE. Usage: unit_xpu xpu.library=PATH */
#include <string.h>
#include <weir/observe.h>

#include "rig.h"

enum { NOT_SUPPORTED = -712, TIMEOUT = -715 };

static bool is_xre5(void) {
    return has(WEIR_CAP_ASYNC_COPY);
}

static weir_status_t submit_code(weir_stream_t stream, int code) {
    return weir_stream_submit(stream, return_code, &code, NULL);
}

CASE(no_device_passes_to_the_next_backend_with_advice) {
    weir_runtime_t runtime;
    rig.fake->set(&(fake_settings_t){.no_devices = true});
    expect(WEIR_ERROR_UNAVAILABLE, try_to_open((weir_config_t){0}, &runtime));
    expect_message("xpu_device_count gave 0: check xpu-smi");
    rig.fake->set(&(fake_settings_t){.failing = "xpu_device_count", .code = -703});
    expect(WEIR_ERROR_UNAVAILABLE, try_to_open((weir_config_t){0}, &runtime));
    expect_message("-703");
}

CASE(codes_of_either_sign_are_mapped_and_kept) {
    for (int sign = -1; sign <= 1; sign += 2) {
        expect(WEIR_ERROR_OUT_OF_MEMORY, submit_code(default_stream(), sign * 705));
        assert_int_equal(weir_last_vendor_code(), sign * 705);
        expect(is_xre5() ? WEIR_ERROR_BACKEND : WEIR_ERROR_INVALID_ARGUMENT, submit_code(default_stream(), sign * 707));
    }
    expect(WEIR_ERROR_BACKEND, submit_code(default_stream(), INT32_MIN));
    /* On XRE 5 these numbers may be CUDA's, so the stream is asked, and it is well. */
    expect(WEIR_ERROR_BACKEND, submit_code(default_stream(), -801));
    expect(is_xre5() ? WEIR_ERROR_BACKEND : WEIR_ERROR_DEVICE_LOST, submit_code(default_stream(), -718));
}

CASE(both_signs_of_not_ready_are_not_ready) {
    weir_stream_t stream = acquire("A");
    (void)gate(stream);
    weir_event_t event = record(stream);
    for (int i = 0; i < 4; i++) expect(WEIR_NOT_READY, weir_event_query(event));
    assert_int_equal(rig.fake->calls("xpu_event_query") >= 4, is_xre5());
}

static int do_nothing(void *arg) {
    (void)arg;
    return 0;
}

static int launch_nothing(void *native, void *arg) {
    return launch_kernel(native, do_nothing, arg);
}

CASE(not_supported_is_a_fault_only_on_a_stream_that_has_one) {
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    expect(is_xre5() ? WEIR_ERROR_BACKEND : WEIR_ERROR_UNSUPPORTED, submit_code(stream, NOT_SUPPORTED));
    assert_int_equal(weir_last_vendor_code(), NOT_SUPPORTED);
    open_gate(closed);
    assert_works(stream);
    rig.fake->set(&(fake_settings_t){.stream_faults = true});
    int code = fail_kernel(stream);
    ok(weir_set_current_device(rig.device, 0));
    eventually(launch_nothing(native_of(stream), NULL) == NOT_SUPPORTED);
    weir_event_t event = new_event(0);
    eventually(weir_event_record(event, stream) == WEIR_ERROR_STREAM_FAULT); /* at once, unless the machine stalls */
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_query(event));
    assert_int_equal(weir_last_vendor_code(), is_xre5() ? code : NOT_SUPPORTED);
    ok(weir_stream_recover(stream, NULL, LONG));
    ok(weir_stream_submit(stream, launch_nothing, NULL, NULL));
}

CASE(a_timeout_that_lasts_is_a_fault) {
    rig.fake->set(&(fake_settings_t){.stream_faults = true});
    fail_kernel_with(default_stream(), TIMEOUT);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(default_stream(), LONG));
    assert_int_equal(weir_last_vendor_code(), TIMEOUT);
}

CASE(a_fault_that_spreads_through_an_event_loses_the_device) {
    for (int by_event = 0; by_event < 2; by_event++) {
        rig.fake->set(&(fake_settings_t){.stream_faults = true});
        weir_stream_t stream = acquire("A");
        weir_stream_t bystander = acquire("B");
        gate_t *closed = gate(stream);
        (void)fail_kernel(stream);
        weir_event_t event = record(stream);
        ok(weir_stream_submit(stream, launch_nothing, NULL, NULL));
        open_gate(closed);
        expect(is_xre5() ? WEIR_ERROR_STREAM_FAULT : WEIR_ERROR_DEVICE_LOST,
               by_event ? weir_event_synchronize(event, LONG) : weir_stream_synchronize(stream, LONG));
        if (!is_xre5()) expect_message("spread to the device");
        expect(is_xre5() ? WEIR_OK : WEIR_ERROR_DEVICE_LOST, weir_stream_query(bystander));
        expect(is_xre5() ? WEIR_OK : WEIR_ERROR_DEVICE_LOST, weir_device_recover(rig.device, NULL, LONG));
        assert_works(acquire_on(need_second_device(), "unharmed"));
        restart_rig();
    }
}

CASE(weirs_own_bookkeeping_does_not_spread_a_fault) {
    rig.fake->set(&(fake_settings_t){.stream_faults = true});
    weir_stream_t stream = acquire("A");
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    gate_t *closed = gate(stream);
    (void)fail_kernel(stream);
    for (int i = 0; i < 200; i++) {
        ok(weir_stream_notify(stream, notifier, take_notice, &notice));
        ok(weir_stream_submit(stream, launch_nothing, NULL, NULL));
    }
    open_gate(closed);
    dispatch_until(notifier, &notice.runs, 200);
    expect(WEIR_ERROR_STREAM_FAULT, notice.status);
    ok(weir_stream_recover(stream, NULL, LONG));
}

CASE(a_busy_stream_is_not_destroyed_even_by_force) {
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    weir_recover_options_t force = {sizeof force, .flags = WEIR_RECOVER_FORCE};
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(stream, &force, 0));
    assert_int_equal(rig.fake->calls("xpu_stream_destroy"), 0);
    open_gate(closed);
    ok(weir_stream_recover(stream, NULL, LONG));
}

CASE(a_large_copy_goes_in_pieces) {
    const size_t piece = (size_t)256 << 20;
    const size_t size = piece + (100 << 20);
    const size_t places[] = {0, piece - 1, piece, size - 1};
    char *in = allocate(WEIR_MEMORY_PINNED_HOST, size);
    char *out = allocate(WEIR_MEMORY_PINNED_HOST, size);
    char *device = allocate(WEIR_MEMORY_DEVICE, size);
    for (size_t i = 0; i < COUNT(places); i++) in[places[i]] = (char)('a' + i);
    ok(weir_stream_copy(default_stream(), device, in, size, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_copy(default_stream(), out, device, size, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(default_stream(), LONG));
    for (size_t i = 0; i < COUNT(places); i++) assert_int_equal(out[places[i]], 'a' + i);
    if (!is_xre5()) return;

    rig.fake->set(&(fake_settings_t){.failing = "xpu_memcpy_async", .code = -999, .passes = 1});
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_copy(default_stream(), device, in, size, WEIR_COPY_TO_DEVICE));
}

CASE(on_xre5_a_fault_that_sticks_to_the_context_loses_the_device) {
    need_that(is_xre5(), "XRE 5");
    (void)allocate(WEIR_MEMORY_DEVICE, 8);
    (void)fail_kernel(default_stream());
    expect(WEIR_ERROR_DEVICE_LOST, weir_stream_synchronize(default_stream(), LONG));
    expect(WEIR_ERROR_DEVICE_LOST, weir_device_recover(rig.device, NULL, LONG));
}

CASE(on_xre5_recovery_finds_a_lost_device_that_the_wait_could_not) {
    need_that(is_xre5(), "XRE 5");
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    (void)fail_kernel(stream);
    rig.fake->set(&(fake_settings_t){.failing = "xpu_stream_create", .code = -800});
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    rig.fake->set(&(fake_settings_t){0});
    expect(WEIR_ERROR_DEVICE_LOST, weir_device_recover(rig.device, NULL, LONG));
}

CASE(a_wait_that_fails_shows_no_end) {
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    rig.fake->set(&(fake_settings_t){.failing = "xpu_wait", .code = -800});
    ok(weir_stream_abort(stream));
    eventually(weir_stream_recover(stream, NULL, 0) == WEIR_ERROR_BACKEND);
    assert_int_equal(rig.fake->calls("xpu_stream_destroy"), 0);
    rig.fake->set(&(fake_settings_t){0});
    open_gate(closed);
    eventually(weir_stream_recover(stream, NULL, LONG) == WEIR_OK);
}

CASE(a_fault_on_the_first_generation_halts_nothing_so_nothing_is_freed) {
    need_that(!is_xre5(), "XRE 4");
    rig.fake->set(&(fake_settings_t){.chip = "K200"});
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    (void)fail_kernel(stream);
    (void)gate(stream);
    open_gate(closed);
    expect(WEIR_ERROR_DEVICE_LOST, weir_stream_synchronize(stream, LONG));
    ok(weir_runtime_close(rig.runtime, LONG));
    expect_abandonment();
}

CASE(the_default_streams_fault_is_not_taken_for_an_events) {
    need_that(!is_xre5(), "XRE 4");
    weir_stream_t imported;
    ok(weir_stream_import(rig.device, NULL, &imported));
    (void)fail_kernel(imported);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(imported, LONG));
    ok(weir_event_synchronize(record(acquire("healthy")), LONG));
}

static uint64_t write_on(weir_stream_t stream, const void *address) {
    weir_access_t access = {address, 64, WEIR_ACCESS_WRITE};
    uint64_t races = 0;
    ok(weir_stream_submit(stream, return_code, &(int){0}, &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
    ok(weir_race_count(rig.runtime, &races));
    return races;
}

CASE(two_cards_have_memory_at_one_address) {
    need_that(!is_xre5(), "XRE 4");
    reopen((weir_config_t){.options = "check=races"});
    weir_device_t second = need_second_device();
    weir_stream_t streams[] = {acquire("near"), acquire_on(second, "far")};
    char *near = allocate(WEIR_MEMORY_DEVICE, 64);
    void *far = NULL;
    ok(weir_memory_alloc(second, WEIR_MEMORY_DEVICE, 128, &far));
    assert_ptr_equal(near, far);
    ok(weir_stream_fill(streams[1], far, 0, 128));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_fill(streams[0], near, 0, 128));

    weir_allocation_info_t found = {.struct_size = sizeof found};
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_find(rig.runtime, near, &found));
    expect_message("devices 0 and 1 both have memory");
    ok(weir_set_current_device(second, WEIR_DEVICE_LAZY));
    ok(weir_memory_find(rig.runtime, near, &found));
    assert_int_equal(found.size, 128);

    const char *foreign = near + ((size_t)1 << 48); /* no host has it mapped */
    assert_int_equal(write_on(streams[0], near) + write_on(streams[0], foreign) + write_on(streams[1], foreign), 0);
    ok(weir_memory_free_after(second, far, &streams[1], 1));
    assert_int_equal(write_on(streams[0], near), 0);
    assert_int_equal(write_on(default_stream(), near), 1);
    assert_int_equal(count_logged("64 bytes at 0x830000000:"), 1);
}

/* A waiter that is blocked by work cannot be told from one that has yet to enter the driver with a dying stream. */
CASE(the_release_of_an_import_that_was_empty_gives_its_waiter_the_whole_grace_period) {
    need_that(!is_xre5(), "a driver without safe events");
    weir_stream_t theirs = acquire_on(guest_device(), "theirs");
    weir_stream_t stream;
    ok(weir_stream_import(rig.device, native_of(theirs), &stream));
    ok(weir_stream_synchronize(stream, LONG));
    (void)gate(theirs);
    uint64_t began = uv_hrtime();
    ok(weir_stream_release(stream));
    assert_true(uv_hrtime() - began >= WEIR_MS(100));
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    rig.backend = "xpu";
    rig.options = argv[1];
    const struct CMUnitTest tests[] = {
        TEST(no_device_passes_to_the_next_backend_with_advice),
        TEST(codes_of_either_sign_are_mapped_and_kept),
        TEST(both_signs_of_not_ready_are_not_ready),
        TEST(not_supported_is_a_fault_only_on_a_stream_that_has_one),
        TEST(a_timeout_that_lasts_is_a_fault),
        TEST(a_fault_that_spreads_through_an_event_loses_the_device),
        TEST(weirs_own_bookkeeping_does_not_spread_a_fault),
        TEST(a_busy_stream_is_not_destroyed_even_by_force),
        TEST(a_large_copy_goes_in_pieces),
        TEST(on_xre5_a_fault_that_sticks_to_the_context_loses_the_device),
        TEST(on_xre5_recovery_finds_a_lost_device_that_the_wait_could_not),
        TEST(a_wait_that_fails_shows_no_end),
        TEST(a_fault_on_the_first_generation_halts_nothing_so_nothing_is_freed),
        TEST(the_default_streams_fault_is_not_taken_for_an_events),
        TEST(two_cards_have_memory_at_one_address),
        TEST(the_release_of_an_import_that_was_empty_gives_its_waiter_the_whole_grace_period),
    };
    return cmocka_run_group_tests_name("xpu", tests, NULL, NULL);
}
