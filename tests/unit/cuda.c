/* The cuda backend's quirks, on a fake driver. Usage: unit_cuda cuda.library=PATH */
#include <string.h>
#include <sys/mman.h>

#include "rig.h"

enum { ILLEGAL_ADDRESS = 700 };

CASE(no_device_passes_to_the_next_backend_and_a_broken_driver_does_not) {
    weir_runtime_t runtime;
    rig.fake->set(&(fake_settings_t){.no_devices = true});
    expect(WEIR_ERROR_UNAVAILABLE, try_to_open((weir_config_t){0}, &runtime));
    expect_message("check nvidia-smi and CUDA_VISIBLE_DEVICES");
    rig.fake->set(&(fake_settings_t){.failing = "cuInit", .code = 34});
    expect(WEIR_ERROR_UNAVAILABLE, try_to_open((weir_config_t){0}, &runtime));
    expect_message("no driver, only the toolkit's link stub");
    rig.fake->set(&(fake_settings_t){.failing = "cuInit", .code = 803});
    expect(WEIR_ERROR_BACKEND, try_to_open((weir_config_t){0}, &runtime));
}

static weir_status_t work_then_read_context(void *out) {
    int (*get_context)(void **context) = NULL;
    void *memory = NULL;
    *(void **)&get_context = driver_function("cuCtxGetCurrent");
    weir_status_t status = weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, 1, &memory);
    return get_context(out) == 0 ? status : WEIR_ERROR_BACKEND;
}

CASE(a_thread_without_a_context_is_left_without_and_the_primary_one_is_retained_once) {
    void *context = &context;
    ok(finish(start(work_then_read_context, &context)));
    assert_null(context);
    assert_works(acquire("A"));
    assert_int_equal(rig.fake->calls("cuDevicePrimaryCtxRetain"), 1);
}

CASE(high_priority_is_the_drivers_greatest) {
    int (*get_priority)(void *stream, int *priority) = NULL;
    *(void **)&get_priority = driver_function("cuStreamGetPriority");
    ok(weir_set_current_device(rig.device, 0));
    for (weir_priority_t priority = WEIR_PRIORITY_NORMAL; priority <= WEIR_PRIORITY_HIGH; priority++) {
        weir_stream_t stream;
        int level = 1;
        ok(weir_stream_shared(rig.device, priority, &stream));
        assert_int_equal(get_priority(native_of(stream), &level), 0);
        assert_int_equal(level, priority == WEIR_PRIORITY_HIGH ? -5 : 0);
    }
}

CASE(a_sticky_error_loses_the_device_and_close_still_gives_everything_back) {
    weir_stream_t remote = acquire_on(need_second_device(), "remote");
    weir_stream_t stream = acquire("A");
    (void)allocate(WEIR_MEMORY_DEVICE, 8);
    (void)allocate(WEIR_MEMORY_PINNED_HOST, 8);
    gate_t *closed = gate(stream);
    (void)fail_kernel(stream);
    ok(weir_stream_wait_stream(remote, stream));
    open_gate(closed);
    expect(WEIR_ERROR_DEVICE_LOST, weir_stream_synchronize(stream, LONG));
    expect_message("an illegal memory access was encountered (vendor code 700)");
    expect(WEIR_ERROR_DEVICE_LOST, weir_device_recover(rig.device, NULL, LONG));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(remote, LONG));
    ok(weir_stream_recover(remote, NULL, LONG));
    assert_works(remote);
}

CASE(an_error_that_does_not_stick_fails_one_call) {
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_submit(default_stream(), return_code, &(int){1}, NULL));
    for (int code = 900; code <= 908; code++)
        expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_submit(default_stream(), return_code, &code, NULL));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_submit(default_stream(), return_code, &(int){701}, NULL));
    assert_works(default_stream());
    expect(WEIR_ERROR_DEVICE_LOST, weir_stream_submit(default_stream(), return_code, &(int){ILLEGAL_ADDRESS}, NULL));
}

CASE(close_waits_for_a_host_function_on_a_lost_device) {
    for (int imported = 0; imported < 2; imported++) {
        weir_stream_t stream = acquire("A");
        latch_t *latch = new_latch();
        if (imported) ok(weir_stream_import(rig.device, NULL, &stream));
        ok(weir_stream_launch(stream, block_on, latch, NULL));
        await_arrival(latch);
        (void)fail_kernel(default_stream());
        expect(WEIR_ERROR_DEVICE_LOST, weir_stream_synchronize(default_stream(), LONG));
        expect(WEIR_ERROR_TIMEOUT, weir_runtime_close(rig.runtime, 0));
        restart_rig();
    }
}

CASE(without_memory_pools_the_plain_allocator_is_used) {
    rig.fake->set(&(fake_settings_t){.no_pools = true});
    reopen((weir_config_t){0});
    ok(weir_memory_free(rig.device, allocate(WEIR_MEMORY_DEVICE, 8)));
    eventually(rig.fake->calls("cuMemAlloc_v2") + rig.fake->calls("cuMemFree_v2") == 2);
}

CASE(the_per_thread_stream_and_another_contexts_are_refused) {
    weir_stream_t stream;
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_import(rig.device, (void *)0x2, &stream));
    expect_message("CU_STREAM_PER_THREAD");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_import(need_second_device(), native_of(default_stream()), &stream));
    expect_message("primary context");
}

CASE(allocations_share_one_pool_and_one_stream_and_a_full_pool_is_trimmed) {
    for (int i = 0; i < 10; i++) ok(weir_memory_free(rig.device, allocate(WEIR_MEMORY_DEVICE, 8)));
    assert_int_equal(rig.fake->calls("cuMemPoolCreate") + rig.fake->calls("cuStreamCreateWithPriority"), 2);
    assert_int_equal(rig.fake->calls("cuStreamSynchronize"), 10);
    expect(WEIR_ERROR_OUT_OF_MEMORY,
           weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, (size_t)1 << 40, &(void *){NULL}));
    assert_int_equal(rig.fake->calls("cuMemPoolTrimTo"), 1);
    ok(weir_runtime_close(rig.runtime, LONG));
    assert_int_equal(rig.fake->calls("cuMemPoolDestroy"), 1);
}

CASE(the_default_stream_is_left_alone_while_a_blocking_stream_captures) {
    int (*create)(void **out, unsigned flags) = NULL;
    int (*destroy)(void *stream) = NULL;
    *(void **)&create = driver_function("cuStreamCreate");
    *(void **)&destroy = driver_function("cuStreamDestroy_v2");
    void *blocking = NULL;
    weir_stream_t vendors = {0};
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(create(&blocking, 0), 0);
    ok(weir_stream_import(rig.device, NULL, &vendors));
    weir_stream_t capturing = begin_foreign_capture(blocking);
    expect(WEIR_ERROR_CAPTURING, weir_stream_synchronize(vendors, LONG));
    expect(WEIR_ERROR_CAPTURING, weir_event_record(new_event(0), vendors));
    expect_message("a blocking stream is capturing");
    (void)end_capture(capturing);
    assert_works(vendors);
    ok(weir_stream_release(capturing));
    assert_int_equal(destroy(blocking), 0);
}

CASE(a_deferred_free_is_taken_though_the_driver_will_not_say_whether_the_stream_captures) {
    weir_stream_t stream = acquire("A");
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    (void)native_of(stream); /* from now on it may begin to at any moment */
    gate_t *closed = gate(stream);
    rig.fake->set(&(fake_settings_t){.failing = "cuStreamGetCaptureInfo", .code = 1});
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_is_capturing(stream, &(bool){false}));
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    rig.fake->set(&(fake_settings_t){0});
    assert_false(is_freed(memory));
    open_gate(closed);
    eventually(is_freed(memory));
}

CASE(a_deferred_free_goes_to_the_graph_though_the_driver_will_not_say_whether_the_stream_captures) {
    weir_stream_t stream = acquire("A");
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_fill(stream, memory, 1, 64));
    (void)native_of(stream);
    rig.fake->set(&(fake_settings_t){.failing = "cuStreamGetCaptureInfo", .code = 1});
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_is_capturing(stream, &(bool){false}));
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    rig.fake->set(&(fake_settings_t){0});
    weir_graph_t graph = end_capture(stream);
    ok(weir_graph_launch(graph, stream, NULL));
    ok(weir_stream_synchronize(stream, LONG));
    assert_false(is_freed(memory));
    ok(weir_graph_destroy(graph));
    eventually(is_freed(memory));
}

CASE(a_capture_that_a_vendor_call_has_invalidated_still_counts_as_one) {
    int (*query)(void *stream) = NULL;
    *(void **)&query = driver_function("cuStreamQuery");
    weir_stream_t stream = acquire("decode");
    ok(weir_set_current_device(rig.device, 0));
    ok(weir_capture_begin(stream, 0));
    assert_int_equal(query(native_of(stream)), 900);
    expect_misuses(1);
    expect(WEIR_ERROR_CAPTURING, weir_stream_synchronize(stream, LONG));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_capture_end(stream, &(weir_graph_t){0}));
    assert_int_equal(weir_last_vendor_code(), 901);
    assert_works(stream);
}

/* The teardown counts the bytes. */
CASE(an_allocation_that_fails_halfway_gives_its_block_back_even_if_a_free_fails) {
    for (bool retried = false; !retried; restart_rig()) {
        rig.fake->set(&(fake_settings_t){.failing = "cuStreamSynchronize", .code = 999, .failing_one_in = 4});
        assert_int_not_equal(weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, 64, &(void *){NULL}), WEIR_OK);
        retried = rig.fake->calls("cuMemFree_v2") > 1;
        rig.fake->set(&(fake_settings_t){0});
    }
}

CASE(a_batch_is_one_call_to_the_driver) {
    char *memory = allocate(WEIR_MEMORY_DEVICE, 128);
    char *pinned = allocate(WEIR_MEMORY_PINNED_HOST, 128);
    const weir_copy_range_t ranges[] = {{memory, pinned + 64, 64}, {memory + 64, pinned, 64}};
    ok(weir_stream_copy_batch(default_stream(), ranges, 2, WEIR_COPY_TO_DEVICE));
    assert_true(rig.fake->calls("cuMemcpyBatchAsync") == 1 && rig.fake->calls("cuMemcpyAsync") == 0);
    ok(weir_stream_synchronize(default_stream(), LONG));
}

CASE(a_wait_outlives_a_capture_that_swallowed_its_marker) {
    weir_stream_t stream = acquire("A");
    (void)native_of(stream);
    gate_t *closed = gate(stream);
    rig.fake->set(&(fake_settings_t){.captures_a_record = true});
    task_t *waiter = start_stream_wait(stream);
    eventually(rig.fake->calls("cuEventRecord") == 2 || has_finished(waiter));
    expect(WEIR_NOT_READY, weir_stream_query(stream));
    open_gate(closed);
    ok(finish(waiter));
    assert_works(stream);
}

static int begin_capturing(void *native, void *out) {
    *(weir_stream_t *)out = begin_foreign_capture(native);
    return 0;
}

/* The waiter's first marker is lost, so that no submit puts one in for it. Its second is held until a capture is on. */
static void capture_under_a_waiters_record(bool in_a_submit_function, bool behind_it) {
    weir_stream_t stream = acquire("A");
    weir_stream_t frameworks;
    void *native = in_a_submit_function ? NULL : native_of(stream);
    gate_t *closed = gate(stream);
    rig.fake->set(&(fake_settings_t){
        .captures_a_record = true, .records_start_late = !behind_it, .records_return_late = behind_it});
    task_t *waiter = start_stream_wait(stream);
    eventually(rig.fake->calls("cuEventRecord") == 2);
    if (in_a_submit_function) ok(weir_stream_submit(stream, begin_capturing, &frameworks, NULL));
    if (!in_a_submit_function) frameworks = begin_foreign_capture(native);
    uint64_t asked = rig.fake->calls("cuStreamGetCaptureInfo");
    uint64_t waits = rig.fake->calls("cuEventSynchronize");
    rig.fake->set(&(fake_settings_t){0});
    eventually(rig.fake->calls("cuStreamGetCaptureInfo") >= asked + 2 || rig.fake->calls("violations") > 0);
    ok(weir_graph_destroy(end_capture(frameworks)));

    /* A wait for the stream would meet the start of the next capture. */
    eventually(rig.fake->calls("cuEventSynchronize") + rig.fake->calls("cuStreamSynchronize") > waits);
    assert_int_equal(rig.fake->calls("cuStreamSynchronize"), 0);
    (void)record(stream); /* it takes an event that is at rest, which a pending one must not be */
    open_gate(closed);
    ok(finish(waiter));
    ok(weir_stream_release(frameworks));
}

CASE(a_waiter_whose_record_was_captured_records_again) {
    capture_under_a_waiters_record(false, false);
}

CASE(a_waiter_notices_a_capture_that_a_submit_function_begins_under_its_record) {
    capture_under_a_waiters_record(true, false);
}

CASE(a_record_just_ahead_of_a_capture_keeps_its_event_until_it_is_done) {
    capture_under_a_waiters_record(false, true);
}

/* Sends so many bytes, one by one, behind a gate, and checks that they arrive. */
static void send_batch(size_t count) {
    enum { MOST = 60000 };
    static weir_copy_range_t ranges[MOST];
    static char arrived[MOST];
    weir_stream_t stream = default_stream();
    char *pinned = allocate(WEIR_MEMORY_PINNED_HOST, count);
    char *memory = allocate(WEIR_MEMORY_DEVICE, count);
    for (size_t i = 0; i < count; i++)
        ranges[i] = (weir_copy_range_t){memory + i, memset(pinned + i, (int)(i % 251), 1), 1};
    gate_t *closed = gate(stream);
    ok(weir_stream_copy_batch(stream, ranges, count, WEIR_COPY_TO_DEVICE));
    open_gate(closed);
    ok(weir_stream_copy(stream, arrived, memory, count, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(stream, LONG));
    assert_memory_equal(arrived, pinned, count);
}

CASE(a_large_batch_goes_in_pieces) {
    send_batch(60000);
    assert_int_equal(rig.fake->calls("cuMemcpyBatchAsync"), 15);
}

CASE(a_batch_that_is_refused_halfway_is_queued_as_single_copies_with_one_warning) {
    reopen((weir_config_t){.enqueue_timeout = SHORT});
    rig.fake->set(&(fake_settings_t){.failing = "cuMemcpyBatchAsync", .code = 1, .passes = 1});
    send_batch(5000);
    send_batch(2);
    assert_int_equal(count_logged("a batch goes as single copies"), 1);
}

CASE(batches_are_not_used_if_turned_off_or_unsafe) {
    reopen((weir_config_t){.options = "cuda.batch=0"});
    send_batch(2);
    rig.fake->set(&(fake_settings_t){.no_host_pointers = true});
    reopen((weir_config_t){0});
    send_batch(2);
    assert_int_equal(rig.fake->calls("cuMemcpyBatchAsync"), 0);
}

CASE(a_mapping_that_cannot_be_written_is_pinned_for_reading) {
    void *weights = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ok(weir_memory_register(rig.device, weights, 4096, 0));
    assert_int_equal(count_logged("staged"), 0);
    ok(weir_memory_unregister(rig.device, weights, LONG));
    assert_int_equal(munmap(weights, 4096), 0);
}

CASE(an_allocation_that_finds_no_memory_waits_for_the_frees_under_way) {
    rig.fake->set(&(fake_settings_t){.no_pools = true});
    reopen((weir_config_t){0});
    for (int i = 0; i < 3; i++) ok(weir_memory_free(rig.device, allocate(WEIR_MEMORY_DEVICE, (size_t)3 << 30)));
}

CASE(a_copy_that_is_cut_short_at_the_limit_fails_its_stream) {
    static char plain[40 << 20];
    reopen((weir_config_t){.enqueue_timeout = SHORT});
    weir_stream_t stream = acquire("A");
    weir_stream_t other = acquire("other");
    void *memory = NULL;
    eventually(weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, sizeof plain, &memory) == WEIR_OK);
    eventually(weir_stream_copy(stream, memory, plain, 16 << 20, WEIR_COPY_TO_DEVICE) == WEIR_OK);
    ok(weir_stream_synchronize(stream, LONG));
    (void)gate(other);
    rig.fake->set(&(fake_settings_t){.making_waits = true});
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_copy(stream, memory, plain, sizeof plain, WEIR_COPY_TO_DEVICE));
    expect_message("only part of a copy");
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    rig.backend = "cuda";
    rig.options = argv[1];
    const struct CMUnitTest tests[] = {
        TEST(no_device_passes_to_the_next_backend_and_a_broken_driver_does_not),
        TEST(a_thread_without_a_context_is_left_without_and_the_primary_one_is_retained_once),
        TEST(high_priority_is_the_drivers_greatest),
        TEST(a_sticky_error_loses_the_device_and_close_still_gives_everything_back),
        TEST(an_error_that_does_not_stick_fails_one_call),
        TEST(close_waits_for_a_host_function_on_a_lost_device),
        TEST(without_memory_pools_the_plain_allocator_is_used),
        TEST(the_per_thread_stream_and_another_contexts_are_refused),
        TEST(allocations_share_one_pool_and_one_stream_and_a_full_pool_is_trimmed),
        TEST(the_default_stream_is_left_alone_while_a_blocking_stream_captures),
        TEST(a_deferred_free_is_taken_though_the_driver_will_not_say_whether_the_stream_captures),
        TEST(a_deferred_free_goes_to_the_graph_though_the_driver_will_not_say_whether_the_stream_captures),
        TEST(a_capture_that_a_vendor_call_has_invalidated_still_counts_as_one),
        TEST(an_allocation_that_fails_halfway_gives_its_block_back_even_if_a_free_fails),
        TEST(a_batch_is_one_call_to_the_driver),
        TEST(a_wait_outlives_a_capture_that_swallowed_its_marker),
        TEST(a_waiter_whose_record_was_captured_records_again),
        TEST(a_waiter_notices_a_capture_that_a_submit_function_begins_under_its_record),
        TEST(a_record_just_ahead_of_a_capture_keeps_its_event_until_it_is_done),
        TEST(a_large_batch_goes_in_pieces),
        TEST(a_batch_that_is_refused_halfway_is_queued_as_single_copies_with_one_warning),
        TEST(batches_are_not_used_if_turned_off_or_unsafe),
        TEST(a_mapping_that_cannot_be_written_is_pinned_for_reading),
        TEST(an_allocation_that_finds_no_memory_waits_for_the_frees_under_way),
        TEST(a_copy_that_is_cut_short_at_the_limit_fails_its_stream),
    };
    return cmocka_run_group_tests_name("cuda", tests, NULL, NULL);
}
