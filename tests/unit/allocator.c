/* The caching allocator, on the backend that the arguments name. */
#include <weir/allocator.h>

#include "rig.h"

#define MIB ((size_t)1 << 20)

static weir_allocator_t allocator;
static weir_stream_t a, b;

static void begin(void) {
    ok(weir_allocator_create(rig.device, &allocator));
    a = acquire("A");
    b = acquire("B");
}

static char *take(weir_stream_t stream, size_t size) {
    void *pointer = NULL;
    ok(weir_allocator_alloc(allocator, stream, size, &pointer));
    return pointer;
}

static void give(void *pointer) {
    ok(weir_allocator_free(allocator, pointer));
}

static weir_allocator_stats_t stats(void) {
    weir_allocator_stats_t now = {.struct_size = sizeof now};
    ok(weir_allocator_stats(allocator, &now));
    return now;
}

/* Whether the stream can have that block now. What it gets instead it keeps, so that the next try looks again. */
static bool can_have(weir_stream_t stream, const char *block) {
    return take(stream, 20 * MIB) == block;
}

CASE(a_block_serves_its_own_stream_at_once_and_without_the_driver) {
    begin();
    char *block = take(a, 1000);
    (void)gate(a);
    uint64_t calls = rig.steerable ? stats_of(rig.device).backend_calls : 0;
    give(block);
    assert_ptr_equal(take(a, 600), block);
    if (rig.steerable) assert_int_equal(stats_of(rig.device).backend_calls, calls);
    ok(weir_allocator_destroy(allocator));
}

CASE(another_stream_gets_it_only_when_its_own_is_done) {
    begin();
    char *block = take(a, 20 * MIB);
    gate_t *closed = gate(a);
    give(block);
    ok(weir_stream_release(a));
    assert_false(can_have(b, block));
    open_gate(closed);
    ok(weir_device_synchronize(rig.device, LONG));
    assert_true(can_have(b, block));
    ok(weir_allocator_destroy(allocator));
}

CASE(a_recorded_stream_holds_a_block_and_after_a_fault_until_its_recovery) {
    begin();
    char *block = take(a, 20 * MIB);
    ok(weir_allocator_record_stream(allocator, block, b));
    ok(weir_allocator_record_stream(allocator, block, b));
    fault_now(b);
    give(block);
    assert_true(stats().allocated_bytes.current == 0 && stats().active_bytes.current == 20 * MIB);
    assert_false(can_have(a, block));
    ok(weir_stream_recover(b, NULL, LONG));
    assert_true(can_have(a, block));
    ok(weir_allocator_destroy(allocator));
}

CASE(blocks_split_and_merge_and_the_statistics_follow) {
    begin();
    char *blocks[4];
    for (int i = 0; i < 4; i++) blocks[i] = take(a, 4 * MIB - 1);
    assert_ptr_equal(blocks[3], blocks[0] + 12 * MIB);
    (void)gate(a);
    for (int i = 0; i < 4; i++) give(blocks[(3 * i + 1) % 4]);
    assert_ptr_equal(take(a, 19 * MIB), blocks[0]); /* with the idle rest of the segment */
    weir_allocator_stats_t now = stats();
    assert_memory_equal(&now.allocations, &((weir_allocator_stat_t){1, 4, 5, 4}), sizeof now.allocations);
    assert_int_equal(now.requested_bytes.freed, 16 * MIB - 4);
    assert_true(now.segments.current == 1 && now.reserved_bytes.peak == 20 * MIB &&
                now.allocated_bytes.peak == 19 * MIB);
    ok(weir_allocator_reset_stats(allocator, WEIR_ALLOCATOR_RESET_SUMS));
    give(blocks[0]);
    ok(weir_allocator_reset_stats(allocator, WEIR_ALLOCATOR_RESET_PEAKS));
    now = stats();
    assert_memory_equal(&now.allocations, &((weir_allocator_stat_t){0, 0, 0, 1}), sizeof now.allocations);
    ok(weir_allocator_empty_cache(allocator));
    assert_int_equal(stats().reserved_bytes.current, 0);
    if (rig.steerable) assert_int_equal(stats_of(rig.device).live_bytes, 20 * MIB);
    ok(weir_allocator_destroy(allocator));
}

CASE(it_gives_its_cache_back_before_it_runs_out_and_then_says_where_the_memory_is) {
    need_simulator();
    reopen((weir_config_t){.options = "sim.memory=46137344"});
    begin();
    give(take(a, 20 * MIB));
    char *large = take(b, 30 * MIB);
    assert_true(stats().retries == 1 && stats().reserved_bytes.current == 30 * MIB);
    (void)take(b, 2 * MIB); /* there is no room for the usual segment */
    (void)gate(b);
    give(large);
    expect(WEIR_ERROR_OUT_OF_MEMORY, weir_allocator_alloc(allocator, a, 20 * MIB, &(void *){NULL}));
    expect_message("Of 32.0 MiB reserved, 2.0 are allocated");
    expect_message("30.0 wait for stream \"B\"");
    assert_int_equal(stats().failures, 1);
    ok(weir_allocator_destroy(allocator));
}

CASE(what_a_graph_uses_stays_the_graphs_until_its_launches_are_done) {
    need(WEIR_CAP_CAPTURE);
    begin();
    char *input = take(a, 20 * MIB);
    ok(weir_capture_begin(a, 0));
    expect(WEIR_ERROR_CAPTURING, weir_allocator_alloc(allocator, a, 1, &(void *){NULL}));
    expect(WEIR_ERROR_CAPTURING, weir_allocator_free(allocator, input));
    ok(weir_allocator_begin_graph(allocator, 7));
    char *scratch = take(a, 20 * MIB);
    ok(weir_stream_copy(a, scratch, input, 64, WEIR_COPY_ON_DEVICE));
    give(input);
    give(scratch);
    assert_ptr_equal(take(a, 20 * MIB), scratch);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_allocator_release_graph(allocator, 7, NULL, 0));
    weir_graph_t graph = end_capture(a);
    ok(weir_allocator_end_graph(allocator));
    give(scratch);
    ok(weir_allocator_empty_cache(allocator));
    assert_int_equal(stats().reserved_bytes.current, 40 * MIB);
    char *other = take(a, 20 * MIB);
    assert_true(other != input && other != scratch);

    gate_t *closed = gate(b);
    ok(weir_graph_launch(graph, b, NULL));
    ok(weir_allocator_release_graph(allocator, 7, &b, 1));
    ok(weir_allocator_empty_cache(allocator));
    assert_int_equal(stats().reserved_bytes.current, 60 * MIB);
    open_gate(closed);
    ok(weir_device_synchronize(rig.device, LONG));
    ok(weir_allocator_empty_cache(allocator));
    assert_int_equal(stats().reserved_bytes.current, 20 * MIB);
    ok(weir_allocator_destroy(allocator));
}

static void use_in_graph(uint64_t pool, char **block) {
    ok(weir_allocator_begin_graph(allocator, pool));
    ok(weir_capture_begin(a, 0));
    if (*block == NULL) *block = take(a, 20 * MIB);
    ok(weir_allocator_record_stream(allocator, *block, a));
    ok(weir_stream_copy(a, *block, *block + 64, 64, WEIR_COPY_ON_DEVICE));
    (void)end_capture(a);
    ok(weir_allocator_end_graph(allocator));
}

CASE(a_block_of_several_graphs_stays_until_the_last_is_released) {
    need(WEIR_CAP_CAPTURE);
    begin();
    for (uint64_t round = 0; round < 6; round++) {
        char *block = round < 3 ? take(a, 20 * MIB) : NULL; /* or the first graph's own */
        for (uint64_t i = 0; i < 4; i++) use_in_graph(1 + i % 3, &block);
        give(block);
        for (uint64_t i = 0; i < 3; i++) {
            assert_int_equal(stats().reserved_bytes.current, 20 * MIB);
            ok(weir_allocator_release_graph(allocator, 1 + (round + i) % 3, &b, 1));
            ok(weir_device_synchronize(rig.device, LONG));
            ok(weir_allocator_empty_cache(allocator));
        }
        assert_int_equal(stats().reserved_bytes.current, 0);
        assert_int_equal(stats().active_bytes.current, 0);
    }
    char *kept = NULL;
    for (uint64_t pool = 1; pool <= 2; pool++) use_in_graph(pool, &kept);
    ok(weir_allocator_destroy(allocator));
}

CASE(bad_arguments_are_named) {
    begin();
    void *pointer = &a;
    char *block = take(a, 1024);
    weir_stream_t foreign = acquire_on(guest_device(), "theirs");
    assert_null(take(a, 0));
    give(NULL);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_allocator_free(allocator, block + 512));
    expect_message("is not from this allocator");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_allocator_alloc(allocator, a, SIZE_MAX, &pointer));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_allocator_alloc(allocator, foreign, 1, &pointer));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_allocator_record_stream(allocator, block, foreign));
    expect(WEIR_ERROR_STALE_HANDLE, weir_allocator_alloc(allocator, (weir_stream_t){0}, 1, &pointer));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_allocator_end_graph(allocator));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_allocator_reset_stats(allocator, 4));
    assert_ptr_equal(pointer, &a);
    ok(weir_allocator_record_stream(allocator, block, b));
    give(block);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_allocator_free(allocator, block));
    restart_rig();
    ok(weir_allocator_destroy(allocator));
    expect(WEIR_ERROR_STALE_HANDLE, weir_allocator_destroy(allocator));
}

CASE(the_cache_serves_no_stream_that_is_gone) {
    void *pointer = NULL;
    begin();
    give(take(a, 1000));
    give(take(b, 1000));
    ok(weir_stream_release(a));
    expect(WEIR_ERROR_STALE_HANDLE, weir_allocator_alloc(allocator, a, 1000, &pointer));
    ok(weir_runtime_close(rig.runtime, LONG));
    expect(WEIR_ERROR_STALE_HANDLE, weir_allocator_alloc(allocator, b, 1000, &pointer));
    ok(weir_allocator_destroy(allocator));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        TEST(a_block_serves_its_own_stream_at_once_and_without_the_driver),
        TEST(another_stream_gets_it_only_when_its_own_is_done),
        TEST(a_recorded_stream_holds_a_block_and_after_a_fault_until_its_recovery),
        TEST(blocks_split_and_merge_and_the_statistics_follow),
        TEST(it_gives_its_cache_back_before_it_runs_out_and_then_says_where_the_memory_is),
        TEST(what_a_graph_uses_stays_the_graphs_until_its_launches_are_done),
        TEST(a_block_of_several_graphs_stays_until_the_last_is_released),
        TEST(bad_arguments_are_named),
        TEST(the_cache_serves_no_stream_that_is_gone),
    };
    choose_backend(argc, argv);
    return cmocka_run_group_tests_name("allocator", tests, NULL, NULL);
}
