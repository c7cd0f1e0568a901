/* Memory, copies, fills and deferred frees. */
#include <stdlib.h>

#include "suite.h"

/* An allocation carries out the frees that are due. */
static bool is_still_there(const void *memory) {
    weir_allocation_info_t found = {.struct_size = sizeof found};
    ok(weir_memory_free(rig.device, allocate(WEIR_MEMORY_DEVICE, 1)));
    ok(weir_memory_find(rig.runtime, memory, &found));
    return found.size > 0;
}

static void *free_after(weir_stream_t stream) {
    void *memory = allocate(WEIR_MEMORY_DEVICE, 1000);
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    return memory;
}

static void expect_on_device(weir_stream_t stream, const void *memory, const char *text) {
    char copy[64] = "";
    ok(weir_stream_copy(stream, copy, memory, strlen(text), WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(stream, LONG));
    assert_string_equal(copy, text);
}

CASE(memory_is_aligned_and_freed_once) {
    for (weir_memory_t kind = WEIR_MEMORY_DEVICE; kind <= WEIR_MEMORY_PINNED_HOST; kind++) {
        for (size_t size = 1; size < 100000; size = size * 7 + 1) {
            char *memory = allocate(kind, size + 1);
            assert_int_equal((uintptr_t)memory % 64, 0);
            expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_free(rig.device, memory + 1));
            ok(weir_memory_free(rig.device, memory));
            expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_free(rig.device, memory));
        }
        assert_null(allocate(kind, 0));
    }
    ok(weir_memory_free(rig.device, NULL));
}

static weir_allocation_info_t find(const void *address) {
    weir_allocation_info_t found = {.struct_size = sizeof found, .size = 1};
    ok(weir_memory_find(rig.runtime, address, &found));
    return found;
}

CASE(an_address_finds_its_allocation) {
    char *memory = allocate(WEIR_MEMORY_PINNED_HOST, 100);
    weir_allocation_info_t wanted = {sizeof wanted, memory, 100, rig.device, WEIR_MEMORY_PINNED_HOST, 0};
    weir_allocation_info_t found = find(memory + 99);
    assert_memory_equal(&found, &wanted, sizeof found);
    assert_int_equal(find(memory + 100).size + find(NULL).size, 0);
    ok(weir_memory_free_after(rig.device, memory, NULL, 0));
    assert_int_equal(find(memory).flags, WEIR_ALLOCATION_FREE_PENDING);
    ok(weir_device_synchronize(rig.device, LONG));
    assert_int_equal(find(memory).size, 0);
}

CASE(running_out_of_memory_is_no_fault) {
    void *memory = NULL;
    expect(WEIR_ERROR_OUT_OF_MEMORY, weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, (size_t)1 << 50, &memory));
    assert_null(memory);
    assert_works(default_stream());
}

CASE(memory_info_is_true_or_unsupported) {
    uint64_t before = 0;
    uint64_t after = 0;
    uint64_t total = 0;
    assert_works(default_stream());
    weir_status_t status = weir_memory_info(rig.device, &before, &total);
    if (rig.simulated) expect(simulator_lacks("memory_info") ? WEIR_ERROR_UNSUPPORTED : WEIR_OK, status);
    if (status == WEIR_ERROR_UNSUPPORTED) return;
    (void)allocate(WEIR_MEMORY_DEVICE, 1 << 24);
    ok(weir_memory_info(rig.device, &after, &total));
    assert_true(after < before && before <= total);
}

CASE(data_makes_the_round_trip_from_any_host_memory) {
    enum { LARGEST = (3 << 20) + 17 };
    static unsigned char pageable[2][LARGEST + 1];
    unsigned char *pinned[] = {allocate(WEIR_MEMORY_PINNED_HOST, LARGEST + 1),
                               allocate(WEIR_MEMORY_PINNED_HOST, LARGEST + 1)};
    char *device[] = {allocate(WEIR_MEMORY_DEVICE, LARGEST + 1), allocate(WEIR_MEMORY_DEVICE, LARGEST + 1)};
    weir_stream_t stream = acquire("copier");
    const size_t sizes[] = {0, 1, 63, 4097, LARGEST};
    for (unsigned round = 0; round < 4 * COUNT(sizes); round++) {
        size_t size = sizes[round / 4];
        size_t offset = round % 2;
        unsigned char *in = (round % 4 < 2 ? pageable[0] : pinned[0]) + offset;
        unsigned char *out = (round % 4 < 2 ? pageable[1] : pinned[1]) + offset;
        for (size_t i = 0; i < size; i++) in[i] = (unsigned char)(i * 31 + i / 251 + round);
        ok(weir_stream_copy(stream, device[0] + offset, in, size, WEIR_COPY_TO_DEVICE));
        ok(weir_stream_copy(stream, device[1], device[0] + offset, size, WEIR_COPY_ON_DEVICE));
        ok(weir_stream_copy(stream, out, device[1], size, WEIR_COPY_TO_HOST));
        ok(weir_stream_synchronize(stream, LONG));
        assert_int_equal(memcmp(out, in, size), 0);
    }
    ok(weir_stream_fill(stream, device[1] + 1, 0xAB, LARGEST - 2));
    ok(weir_stream_copy(stream, pageable[1], device[1], LARGEST, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(stream, LONG));
    memset(pinned[0] + 2, 0xAB, LARGEST - 2);
    assert_int_equal(memcmp(pageable[1], pinned[0] + 1, LARGEST), 0);
}

typedef struct {
    weir_stream_t stream;
    char *memory;
} upload_t;

static weir_status_t upload_and_scribble(void *arg) {
    const upload_t *upload = arg;
    char text[] = "later";
    weir_status_t status = weir_stream_copy(upload->stream, upload->memory, text, 5, WEIR_COPY_TO_DEVICE);
    memset(text, '?', 5);
    return status == WEIR_OK ? weir_stream_fill(upload->stream, upload->memory, 'L', 1) : status;
}

CASE(copies_keep_stream_order_and_a_pageable_source_is_read_at_once) {
    upload_t upload = {acquire("held"), allocate(WEIR_MEMORY_DEVICE, 64)};
    ok(weir_stream_copy(upload.stream, upload.memory, "early", 5, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_synchronize(upload.stream, LONG));
    gate_t *closed = gate(upload.stream);
    task_t *task = start(upload_and_scribble, &upload);
    if (has(WEIR_CAP_ASYNC_COPY) && rig.steerable) ok(finish(task));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(upload.stream, SHORT));
    if (rig.steerable) expect_on_device(default_stream(), upload.memory, "early");
    open_gate(closed);
    ok(finish(task));
    expect_on_device(upload.stream, upload.memory, "Later");
}

static int write_greeting(void *memory) {
    memcpy(memory, "fresh", 5);
    return 0;
}

CASE(a_pinned_source_is_read_in_stream_order_however_it_is_aligned) {
    need(WEIR_CAP_ASYNC_COPY | WEIR_CAP_ASYNC_HOST_FN);
    weir_stream_t stream = acquire("held");
    char *pinned = memset(allocate(WEIR_MEMORY_PINNED_HOST, 64), 0, 64);
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    gate_t *closed = gate(stream);
    ok(weir_stream_launch(stream, write_greeting, pinned + 1, NULL));
    ok(weir_stream_copy(stream, memory, pinned + 1, 5, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_copy(stream, pinned + 33, memory, 5, WEIR_COPY_TO_HOST));
    open_gate(closed);
    ok(weir_stream_synchronize(stream, LONG));
    assert_string_equal(pinned + 33, "fresh");
}

/* More than may be staged, so that it blocks on any driver. */
#define TOO_MUCH (((size_t)256 << 20) + 1)

static weir_status_t upload_too_much(void *arg) {
    const upload_t *upload = arg;
    void *source = calloc(1, TOO_MUCH);
    weir_status_t status = weir_stream_copy(upload->stream, upload->memory, source, TOO_MUCH, WEIR_COPY_TO_DEVICE);
    free(source);
    return status;
}

CASE(an_abort_wakes_a_copy_that_blocks) {
    upload_t upload = {acquire("held"), allocate(WEIR_MEMORY_DEVICE, TOO_MUCH)};
    (void)gate(upload.stream);
    task_t *task = start(upload_too_much, &upload);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(upload.stream, SHORT));
    assert_false(has_finished(task));
    ok(weir_stream_abort(upload.stream));
    expect(WEIR_ERROR_ABORTED, finish(task));
}

CASE(device_memory_may_come_from_elsewhere) {
    weir_runtime_t other = open_another((weir_config_t){0});
    weir_device_t same_card;
    void *theirs = NULL;
    ok(weir_device_get(other, 0, &same_card));
    ok(weir_memory_alloc(same_card, WEIR_MEMORY_DEVICE, 64, &theirs));
    ok(weir_stream_copy(default_stream(), theirs, "guest", 5, WEIR_COPY_TO_DEVICE));
    expect_on_device(default_stream(), theirs, "guest");
    ok(weir_runtime_close(other, LONG));
}

CASE(copies_that_cannot_be_right_are_refused) {
    weir_stream_t stream = default_stream();
    char *device = allocate(WEIR_MEMORY_DEVICE, 64);
    char *pinned = allocate(WEIR_MEMORY_PINNED_HOST, 128);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_copy(stream, device + 1, pinned, 64, WEIR_COPY_TO_DEVICE));
    expect_message("has 63 left");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_fill(stream, device, 0, 65));
    if (!shares_addresses()) {
        expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_copy(stream, device, pinned, 8, WEIR_COPY_TO_HOST));
        expect_message("`dst` is device memory");
    }
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_copy(stream, device + 4, device, 8, WEIR_COPY_ON_DEVICE));
    expect_message("overlap");
    assert_int_equal(info_of(stream).submitted, 0);
}

CASE(free_does_not_synchronize) {
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    (void)gate(default_stream());
    ok(weir_memory_free(rig.device, memory));
    expect(WEIR_NOT_READY, weir_stream_query(default_stream()));
}

CASE(a_deferred_free_waits_for_every_stream) {
    weir_stream_t streams[] = {acquire("B"), acquire_on(rig.device_count > 1 ? need_second_device() : rig.device, "C")};
    gate_t *gates[] = {gate(streams[0]), gate(streams[1])};
    void *memory = allocate(WEIR_MEMORY_DEVICE, 1000);
    ok(weir_memory_free_after(rig.device, memory, streams, 2));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_free(rig.device, memory));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_free_after(rig.device, memory, NULL, 0));
    open_gate(gates[0]);
    ok(weir_stream_synchronize(streams[0], LONG));
    assert_true(is_still_there(memory));
    ok(weir_stream_release(streams[1]));
    assert_true(is_still_there(memory));
    open_gate(gates[1]);
    eventually(!is_still_there(memory));
}

CASE(a_deferred_free_does_not_wait_for_later_work) {
    need_prompt_events();
    need_that(has_safe_events(), "events that are safe behind a fault");
    weir_stream_t stream = acquire("A");
    gate_t *earlier = gate(stream);
    void *memory = free_after(stream);
    (void)gate(stream);
    open_gate(earlier);
    eventually(!is_still_there(memory));
}

CASE(a_released_stream_stands_for_its_remaining_work) {
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("A");
    weir_stream_t heir;
    gate_t *closed = gate(stream);
    ok(weir_stream_release(stream));
    void *memory = free_after(stream);
    weir_acquire_options_t options = {sizeof options, .flags = WEIR_ACQUIRE_ALLOW_DRAINING};
    ok(weir_stream_acquire(rig.device, &options, 0, &heir));
    assert_true(is_still_there(free_after(stream)) && is_still_there(memory));
    open_gate(closed);
    ok(weir_device_synchronize(rig.device, LONG));
    if (rig.steerable) assert_int_equal(stats_of(rig.device).live_bytes, 0);
    assert_false(is_still_there(memory));
    expect(WEIR_ERROR_STALE_HANDLE,
           weir_memory_free_after(rig.device, allocate(WEIR_MEMORY_DEVICE, 8), &(weir_stream_t){0}, 1));
}

CASE(a_fault_alone_frees_nothing) {
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    void *memory = free_after(stream);
    ok(weir_stream_abort(stream));
    expect(WEIR_ERROR_ABORTED, weir_device_synchronize(rig.device, LONG));
    assert_true(is_still_there(memory));
    open_gate(closed);
    ok(weir_stream_recover(stream, NULL, LONG));
    if (rig.steerable) assert_int_equal(stats_of(rig.device).live_bytes, 0);
    assert_false(is_still_there(memory));
}

CASE(each_device_has_its_own_memory_and_pinned_memory_serves_all) {
    weir_device_t second = need_second_device();
    weir_stream_t remote = acquire_on(second, "remote");
    char *near = allocate(WEIR_MEMORY_DEVICE, 64);
    char *pinned = allocate(WEIR_MEMORY_PINNED_HOST, 128);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_free(second, near));
    if (!shares_addresses()) {
        expect_message("belongs to device 0");
        expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_fill(remote, near, 0, 8));
        expect_message("is on device 0");
    }
    void *far = NULL;
    memcpy(pinned, "far", 4);
    ok(weir_memory_alloc(second, WEIR_MEMORY_DEVICE, 64, &far));
    ok(weir_stream_copy(default_stream(), near, "near", 4, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_copy(remote, far, pinned, 4, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_copy(remote, pinned + 64, far, 4, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(remote, LONG));
    assert_string_equal(pinned + 64, "far");
    ok(weir_memory_free(second, far));
    expect_on_device(default_stream(), near, "near");
}

CASE(a_block_that_a_copy_has_used_is_forgotten_when_it_is_freed) {
    weir_stream_t stream = acquire("A");
    static const char bytes[200];
    for (size_t size = 200; size >= 196; size--) {
        void *memory = allocate(WEIR_MEMORY_DEVICE, size); /* most drivers give the same address again */
        expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_fill(stream, memory, 0, size + 1));
        ok(weir_stream_copy(stream, memory, bytes, size, WEIR_COPY_TO_DEVICE));
        ok(weir_stream_synchronize(stream, LONG));
        ok(weir_memory_free(rig.device, memory));
    }
}

static void *launch_and_release(void *native, latch_t *latch) {
    weir_stream_t import;
    void *memory = allocate(WEIR_MEMORY_DEVICE, 1000);
    ok(weir_stream_import(rig.device, native, &import));
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native, block_on, latch), 0);
    await_arrival(latch);
    ok(weir_stream_release(import));
    ok(weir_memory_free_after(rig.device, memory, &import, 1));
    return memory;
}

CASE(a_free_that_names_a_released_import_waits_for_its_owners_work) {
    need_kernels();
    void *native = foreign_stream();
    latch_t *latch = new_latch();
    weir_stream_t import;
    void *memory = launch_and_release(native, latch);
    ok(weir_device_synchronize(rig.device, LONG));
    assert_true(is_still_there(memory));
    open_latch(latch);
    if (!has_safe_events()) { /* only another import can see the end */
        ok(weir_stream_import(rig.device, native, &import));
        ok(weir_stream_synchronize(import, LONG));
    }
    eventually(!is_still_there(memory));
}

CASE(a_close_does_not_wait_for_the_work_that_an_import_had_at_its_release) {
    need_steering();
    (void)launch_and_release(NULL, new_latch());
    ok(weir_runtime_close(rig.runtime, LONG));
}

CASE(an_import_that_was_synchronized_holds_up_no_free_after_its_release) {
    weir_stream_t import;
    void *blocks[] = {allocate(WEIR_MEMORY_DEVICE, 1000), allocate(WEIR_MEMORY_DEVICE, 1000)};
    ok(weir_stream_import(rig.device, foreign_stream(), &import));
    ok(weir_stream_synchronize(import, LONG));
    ok(weir_memory_free_after(rig.device, blocks[0], &import, 1));
    ok(weir_stream_release(import));
    ok(weir_memory_free_after(rig.device, blocks[1], &import, 1));
    eventually(!is_still_there(blocks[0]) && !is_still_there(blocks[1]));
}

CASE(a_released_stream_that_has_failed_gives_its_memory_back_and_keeps_its_fault) {
    weir_stream_t stream = acquire("A");
    void *memory = allocate(WEIR_MEMORY_DEVICE, 1000);
    gate_t *closed = gate(stream);
    (void)fail_in_order(stream);
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    ok(weir_stream_release(stream));
    open_gate(closed);
    eventually(!is_still_there(memory));
    expect(WEIR_ERROR_STREAM_FAULT, weir_device_synchronize(rig.device, LONG));
    ok(weir_device_synchronize(rig.device, LONG));
}

CASE(a_stop_does_not_free_memory_under_a_released_imports_work) {
    need_steering();
    weir_stream_t import;
    latch_t *latch = new_latch();
    void *memory = allocate(WEIR_MEMORY_DEVICE, 1000);
    ok(weir_stream_import(rig.device, NULL, &import));
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(NULL, block_on, latch), 0);
    await_arrival(latch);
    ok(weir_device_stop(rig.device, 0));
    ok(weir_stream_release(import));
    ok(weir_memory_free_after(rig.device, memory, &import, 1));
    ok(weir_device_recover(rig.device, NULL, LONG));
    assert_true(is_still_there(memory));
    open_latch(latch);
    if (has_safe_events()) eventually(!is_still_there(memory));
}

static const struct CMUnitTest tests[] = {
    TEST(memory_is_aligned_and_freed_once),
    TEST(an_address_finds_its_allocation),
    TEST(running_out_of_memory_is_no_fault),
    TEST(memory_info_is_true_or_unsupported),
    TEST(data_makes_the_round_trip_from_any_host_memory),
    TEST(copies_keep_stream_order_and_a_pageable_source_is_read_at_once),
    TEST(a_pinned_source_is_read_in_stream_order_however_it_is_aligned),
    TEST(an_abort_wakes_a_copy_that_blocks),
    TEST(device_memory_may_come_from_elsewhere),
    TEST(copies_that_cannot_be_right_are_refused),
    TEST(free_does_not_synchronize),
    TEST(a_deferred_free_waits_for_every_stream),
    TEST(a_deferred_free_does_not_wait_for_later_work),
    TEST(a_released_stream_stands_for_its_remaining_work),
    TEST(a_fault_alone_frees_nothing),
    TEST(each_device_has_its_own_memory_and_pinned_memory_serves_all),
    TEST(a_block_that_a_copy_has_used_is_forgotten_when_it_is_freed),
    TEST(a_free_that_names_a_released_import_waits_for_its_owners_work),
    TEST(a_close_does_not_wait_for_the_work_that_an_import_had_at_its_release),
    TEST(an_import_that_was_synchronized_holds_up_no_free_after_its_release),
    TEST(a_released_stream_that_has_failed_gives_its_memory_back_and_keeps_its_fault),
    TEST(a_stop_does_not_free_memory_under_a_released_imports_work),
};
GROUP(memory);
