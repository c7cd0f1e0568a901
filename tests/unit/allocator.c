/* The caching allocator, on the backend that the arguments name. */
#include <string.h>
#include <weir/allocator.h>
#include <weir/observe.h>

#include "rig.h"

#define MIB ((size_t)1 << 20)

static weir_allocator_t allocator;
static weir_stream_t a, b;
static size_t padding;

static void begin(void) {
    weir_device_info_t info = {.struct_size = sizeof info};
    ok(weir_device_info(rig.device, &info));
    padding = info.block_padding;
    ok(weir_allocator_create(rig.device, &allocator));
    a = acquire("A");
    b = acquire("B");
}

/* A size in whole MiB counts the padding. */
static char *take(weir_stream_t stream, size_t size) {
    void *pointer = NULL;
    ok(weir_allocator_alloc(allocator, stream, size > 0 && size % MIB == 0 ? size - padding : size, &pointer));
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
    char *block = take(a, 900);
    (void)gate(a);
    give(take(a, 1)); /* the first free after a submit asks whether that has begun a capture */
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
    for (int i = 0; i < 4; i++) blocks[i] = take(a, 4 * MIB - 33);
    assert_ptr_equal(blocks[3], blocks[0] + 12 * MIB);
    (void)gate(a);
    for (int i = 0; i < 4; i++) give(blocks[(3 * i + 1) % 4]);
    assert_ptr_equal(take(a, 19 * MIB), blocks[0]); /* with the idle rest of the segment */
    weir_allocator_stats_t now = stats();
    assert_memory_equal(&now.allocations, &((weir_allocator_stat_t){1, 4, 5, 4}), sizeof now.allocations);
    assert_int_equal(now.requested_bytes.freed, 4 * (4 * MIB - 33));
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

CASE(blocks_on_ascend_have_32_bytes_between_them) {
    begin();
    assert_int_equal(padding, strcmp(rig.name, "acl") == 0 ? 32 : 0);
    char *first = take(a, 4096);
    assert_ptr_equal(take(a, 4096 - 32), first + (padding > 0 ? 4608 : 4096));
    assert_int_equal(stats().allocated_bytes.current, padding > 0 ? 8704 : 8192);
    ok(weir_allocator_destroy(allocator));
}

static weir_status_t wait_for_20_mib(void *out) {
    return weir_allocator_alloc_wait(allocator, b, 20 * MIB - padding, WEIR_FOREVER, out);
}

/* The limit leaves room for two blocks. One is behind a gate that stays closed. */
static char *fill_to_the_limit(void) {
    need_independent_gates();
    begin();
    ok(weir_allocator_set_limit(allocator, 40 * MIB));
    weir_stream_t hung = acquire("hung");
    char *blocks[] = {take(hung, 20 * MIB), take(a, 20 * MIB)};
    (void)gate(hung);
    give(blocks[0]);
    return blocks[1];
}

CASE(a_wait_ends_with_whichever_block_comes_back) {
    char *block = fill_to_the_limit();
    void *pointer = NULL;
    gate_t *closed = gate(a);
    give(block);
    expect(WEIR_ERROR_OUT_OF_MEMORY, weir_allocator_alloc_wait(allocator, b, MIB, SHORT, &pointer));
    expect_message("limit is 41943040 bytes");
    expect_message("20.0 wait for stream \"A\"");
    task_t *task = start(wait_for_20_mib, &pointer);
    eventually(stats().retries == 2);
    open_gate(closed);
    ok(finish(task));
    assert_ptr_equal(pointer, block);
    assert_true(stats().failures == 1 && stats().reserved_bytes.peak == 40 * MIB);
    ok(weir_allocator_destroy(allocator));
}

CASE(a_wait_hears_of_another_threads_free) {
    char *block = fill_to_the_limit();
    void *pointer = NULL;
    task_t *task = start(wait_for_20_mib, &pointer);
    eventually(stats().retries == 1);
    give(block);
    ok(finish(task));
    assert_ptr_equal(pointer, block);
    ok(weir_allocator_destroy(allocator));
}

CASE(a_wait_without_a_timeout_ends_when_nothing_can_come_back) {
    begin();
    void *pointer = NULL;
    ok(weir_allocator_set_limit(allocator, 20 * MIB));
    char *block = take(a, 20 * MIB);
    expect(WEIR_ERROR_OUT_OF_MEMORY, wait_for_20_mib(&pointer));
    fault_now(a);
    give(block);
    expect(WEIR_ERROR_OUT_OF_MEMORY, wait_for_20_mib(&pointer));
    expect_message("to be recovered");
    ok(weir_allocator_set_limit(allocator, 0));
    ok(wait_for_20_mib(&pointer));
    ok(weir_allocator_destroy(allocator));
}

CASE(a_wait_counts_what_empty_cache_has_given_back) {
    need_simulator();
    reopen((weir_config_t){.options = "sim.memory=31457280"});
    begin();
    void *pointer = NULL;
    char *block = take(a, 20 * MIB);
    gate_t *closed = gate(a);
    give(block);
    ok(weir_allocator_empty_cache(allocator));
    task_t *task = start(wait_for_20_mib, &pointer);
    eventually(stats().retries == 1);
    open_gate(closed);
    ok(finish(task));
    ok(weir_allocator_destroy(allocator));
}

CASE(a_recorded_stream_can_be_taken_back) {
    begin();
    char *block = take(a, 20 * MIB);
    (void)gate(b);
    ok(weir_allocator_record_stream(allocator, block, b));
    ok(weir_allocator_erase_stream(allocator, block, b));
    give(block);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_allocator_erase_stream(allocator, block, b));
    assert_true(can_have(a, block));
    ok(weir_allocator_destroy(allocator));
}

typedef struct {
    weir_block_info_t blocks[8];
    size_t count;
} snapshot_t;

static void add_block(const weir_block_info_t *info, void *snapshot) {
    snapshot_t *to = snapshot;
    to->blocks[to->count++ % COUNT(to->blocks)] = *info;
    ok(weir_allocator_set_limit(allocator, 0)); /* no lock is held */
}

static snapshot_t snapshot(void) {
    snapshot_t taken = {0};
    ok(weir_allocator_visit(allocator, add_block, &taken));
    return taken;
}

CASE(a_snapshot_shows_each_block) {
    begin();
    char *blocks[] = {take(a, 100), take(a, 600), take(a, 100)};
    (void)gate(b);
    ok(weir_allocator_record_stream(allocator, blocks[1], b));
    give(blocks[1]);
    give(blocks[2]);
    snapshot_t now = snapshot();
    const weir_block_info_t *seen = now.blocks;
    assert_int_equal(now.count, 4);
    assert_true(seen[0].state == WEIR_BLOCK_ALLOCATED && seen[0].requested == 100 && seen[0].stream.id == a.id);
    assert_true(seen[1].state == WEIR_BLOCK_WAITING && seen[1].range.start == blocks[1] &&
                seen[1].recorded_streams == 1);
    assert_true(seen[2].state == WEIR_BLOCK_CACHED && seen[2].range.size == 512 && seen[2].requested == 0);
    assert_true(seen[3].stream.id == 0 && seen[3].segment.start == blocks[0] && seen[3].range.size == 2 * MIB - 2048);
    ok(weir_allocator_destroy(allocator));
}

CASE(a_block_forgets_old_leases_but_not_their_pending_work) {
    begin();
    char *block = take(a, 20 * MIB);
    gate_t *closed = NULL;
    for (int i = 0; i < 300; i++) {
        weir_stream_t lease = acquire("request");
        if (i == 100) closed = gate(lease);
        ok(weir_allocator_record_stream(allocator, block, lease));
        ok(weir_stream_release(lease));
    }
    assert_in_range(snapshot().blocks[0].recorded_streams, 2, 16);
    give(block);
    assert_false(can_have(a, block));
    open_gate(closed);
    ok(weir_device_synchronize(rig.device, LONG));
    assert_true(can_have(a, block));
    ok(weir_allocator_destroy(allocator));
}

CASE(a_capture_can_use_what_its_warm_up_has_freed) {
    need(WEIR_CAP_CAPTURE);
    begin();
    ok(weir_allocator_set_limit(allocator, 20 * MIB));
    for (uint64_t pool = 1; pool <= 2; pool++) {
        char *block = take(a, 20 * MIB);
        if (pool == 1) give(block);
        ok(weir_allocator_begin_graph(allocator, pool));
        if (pool == 2) give(block);
        ok(weir_capture_begin(a, 0));
        assert_ptr_equal(take(a, 20 * MIB), block);
        give(block);
        (void)end_capture(a);
        ok(weir_allocator_end_graph(allocator));
        ok(weir_allocator_release_graph(allocator, pool, NULL, 0));
    }
    ok(weir_allocator_destroy(allocator));
}

/* Each has a first stream of its own, and a second that uses its temporary. */
static char *capture_with_temporary(void) {
    weir_stream_t first = acquire("first");
    ok(weir_allocator_begin_graph(allocator, 1));
    ok(weir_capture_begin(first, 0));
    char *temporary = take(first, 20 * MIB);
    ok(weir_stream_wait_stream(b, first));
    ok(weir_allocator_record_stream(allocator, temporary, b));
    ok(weir_stream_copy(b, temporary, temporary + 64, 64, WEIR_COPY_ON_DEVICE));
    give(temporary);
    char *later = take(first, 20 * MIB);
    assert_ptr_not_equal(later, temporary);
    give(later);
    ok(weir_stream_wait_stream(first, b));
    (void)end_capture(first);
    ok(weir_allocator_end_graph(allocator));
    ok(weir_stream_release(first));
    return temporary;
}

CASE(graphs_that_share_a_pool_share_their_temporaries) {
    need(WEIR_CAP_CAPTURE);
    begin();
    for (int i = 0; i < 5; i++) (void)capture_with_temporary();
    assert_int_equal(stats().reserved_bytes.current, 40 * MIB);
    give(take(a, 20 * MIB));
    assert_int_equal(stats().reserved_bytes.current, 60 * MIB);
    ok(weir_allocator_destroy(allocator));
}

CASE(a_release_counts_for_a_block_that_was_waiting_already) {
    need(WEIR_CAP_CAPTURE);
    begin();
    char *temporary = capture_with_temporary();
    gate_t *closed = gate(a);
    ok(weir_allocator_release_graph(allocator, 1, &a, 1));
    assert_false(can_have(b, temporary));
    assert_int_equal(stats().reserved_bytes.current, 60 * MIB);
    open_gate(closed);
    ok(weir_device_synchronize(rig.device, LONG));
    ok(weir_allocator_empty_cache(allocator));
    assert_int_equal(stats().reserved_bytes.current, 20 * MIB);
    ok(weir_allocator_destroy(allocator));
}

/* Captured on `a`, and not yet released. */
static char *output_of_graph(size_t size) {
    ok(weir_allocator_begin_graph(allocator, 1));
    ok(weir_capture_begin(a, 0));
    char *output = take(a, size);
    ok(weir_stream_copy(a, output, output + 64, 64, WEIR_COPY_ON_DEVICE));
    (void)end_capture(a);
    ok(weir_allocator_end_graph(allocator));
    return output;
}

CASE(a_release_counts_the_own_stream_of_a_block_whose_fence_was_refused) {
    need(WEIR_CAP_CAPTURE);
    begin();
    (void)take(a, 1);
    for (int i = 0; i < 3; i++) { /* so that the stream has passed more fences than the graph's pool */
        give(take(a, 1));
        ok(weir_allocator_empty_cache(allocator));
    }
    char *output = output_of_graph(20 * MIB);
    ok(weir_allocator_record_stream(allocator, output, b));
    ok(weir_capture_begin(b, 0));
    give(output);
    ok(weir_allocator_empty_cache(allocator));
    (void)gate(a);
    ok(weir_allocator_release_graph(allocator, 1, &a, 1));
    (void)end_capture(b);
    for (int i = 0; i < 2; i++) assert_false(can_have(b, output));
    ok(weir_allocator_destroy(allocator));
}

CASE(a_destroy_frees_a_graphs_memory_behind_its_launches) {
    need(WEIR_CAP_CAPTURE);
    begin();
    weir_allocation_info_t found = {.struct_size = sizeof found};
    char *output = output_of_graph(20 * MIB);
    give(output);
    (void)gate(b);
    ok(weir_allocator_destroy(allocator));
    ok(weir_memory_collect(rig.device));
    ok(weir_memory_find(rig.runtime, output, &found));
    assert_ptr_equal(found.start, output);
}

CASE(a_block_that_is_freed_while_a_recorded_stream_captures_is_the_graphs) {
    need(WEIR_CAP_CAPTURE);
    begin();
    char *block = take(a, 20 * MIB);
    ok(weir_allocator_record_stream(allocator, block, b));
    ok(weir_allocator_begin_graph(allocator, 1));
    ok(weir_capture_begin(b, 0));
    give(block);
    (void)end_capture(b);
    ok(weir_allocator_end_graph(allocator));
    assert_false(can_have(a, block));
    ok(weir_stream_release(b));
    ok(weir_allocator_release_graph(allocator, 1, &b, 1));
    assert_true(can_have(a, block));
    ok(weir_allocator_destroy(allocator));
}

CASE(a_stream_has_one_cache_after_its_graphs_are_released) {
    need(WEIR_CAP_CAPTURE);
    begin();
    char *block = take(a, 20 * MIB);
    (void)output_of_graph(400);
    ok(weir_allocator_release_graph(allocator, 1, NULL, 0));
    (void)gate(a);
    give(block);
    assert_true(can_have(a, block));
    ok(weir_allocator_destroy(allocator));
}

CASE(a_wait_follows_a_released_import) {
    need_steering();
    need_that(has_safe_events(), "events of Weir's own");
    begin();
    void *pointer = NULL;
    weir_stream_t owner = acquire_on(guest_device(), "owner");
    ok(weir_stream_import(rig.device, native_of(owner), &a));
    ok(weir_allocator_set_limit(allocator, 20 * MIB));
    char *block = take(a, 20 * MIB);
    gate_t *closed = gate(owner);
    ok(weir_stream_release(a));
    give(block);
    uint64_t began = uv_hrtime();
    expect(WEIR_ERROR_OUT_OF_MEMORY, weir_allocator_alloc_wait(allocator, b, MIB, WEIR_MS(30), &pointer));
    assert_true(uv_hrtime() - began >= WEIR_MS(30));
    open_gate(closed);
    ok(wait_for_20_mib(&pointer));
    ok(weir_allocator_destroy(allocator));
}

CASE(a_destroy_ends_a_wait) {
    (void)fill_to_the_limit();
    task_t *task = start(wait_for_20_mib, &(void *){NULL});
    eventually(stats().retries == 1);
    ok(weir_allocator_destroy(allocator));
    expect(WEIR_ERROR_STALE_HANDLE, finish(task));
}

static void write_on(weir_stream_t stream, void *block) {
    weir_access_t access = {block, 1, WEIR_ACCESS_WRITE};
    ok(weir_stream_submit(stream, return_code, &(int){0}, &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
}

CASE(a_block_of_a_stream_that_has_a_new_holder_moves_on_without_a_race) {
    static char other;
    uint64_t races = 0;
    reopen((weir_config_t){.options = "check=races", .pool_streams = 2});
    begin();
    char *block = take(a, 20 * MIB);
    write_on(a, block);
    ok(weir_stream_release(a));
    ok(weir_stream_acquire(rig.device, NULL, LONG, &a));
    write_on(a, &other);
    give(block);
    assert_true(can_have(b, block));
    write_on(b, block);
    ok(weir_race_count(rig.runtime, &races));
    assert_int_equal(races, 0);
    write_on(b, &other);
    ok(weir_race_count(rig.runtime, &races));
    assert_int_equal(races, 1);
    ok(weir_allocator_destroy(allocator));
}

/* Not through a second runtime, whose captures the allocator could count. */
static int capture_natively(void *native, void *out_native) {
    int (*begin_capture)(void *stream, int mode) = NULL;
    *(void **)&begin_capture = driver_function("cuStreamBeginCapture_v2");
    *(void **)out_native = native;
    return begin_capture(native, 0);
}

static void end_native_capture(void *native) {
    int (*end)(void *stream, void **graph) = NULL;
    int (*destroy)(void *graph) = NULL;
    void *graph = NULL;
    *(void **)&end = driver_function("cuStreamEndCapture");
    *(void **)&destroy = driver_function("cuGraphDestroy");
    assert_int_equal(end(native, &graph), 0);
    assert_int_equal(destroy(graph), 0);
}

CASE(a_frameworks_capture_without_a_bracket_neither_grows_the_cache_nor_frees_into_it) {
    need_that(strcmp(rig.name, "cuda") == 0, "CUDA");
    begin();
    ok(weir_set_current_device(rig.device, 0));
    for (int in_submit = 0; in_submit < 2; in_submit++) {
        weir_stream_t stream = in_submit ? b : a;
        void *native = NULL;
        char *scratch = take(stream, 20 * MIB);
        char *others = take(acquire("another"), 20 * MIB);
        if (in_submit) ok(weir_stream_submit(stream, capture_natively, &native, NULL));
        if (!in_submit) assert_int_equal(capture_natively(native_of(stream), &native), 0);
        expect(WEIR_ERROR_CAPTURING, weir_allocator_free(allocator, scratch));
        expect_message("weir_allocator_begin_graph");
        expect(WEIR_ERROR_CAPTURING, weir_allocator_record_stream(allocator, others, stream));
        expect(WEIR_ERROR_CAPTURING, weir_allocator_alloc(allocator, stream, 1, &(void *){NULL}));
        end_native_capture(native);
        assert_false(can_have(stream, scratch));
        give(scratch);
        assert_true(can_have(stream, scratch));
    }
    ok(weir_allocator_destroy(allocator));
}

CASE(emptying_the_cache_in_a_capture_gives_the_graph_nothing) {
    need(WEIR_CAP_CAPTURE);
    begin();
    char *block = take(a, 20 * MIB);
    (void)gate(a);
    give(block);
    (void)take(b, 20 * MIB); /* a miss, which puts a fence behind the block */
    ok(weir_capture_begin(a, 0));
    ok(weir_allocator_empty_cache(allocator));
    weir_graph_t graph = end_capture(a);
    assert_true(can_have(a, block));
    ok(weir_graph_destroy(graph));
    ok(weir_allocator_destroy(allocator));
}

static int free_in_host_function(void *block) {
    return (int)weir_allocator_free(allocator, block);
}

CASE(a_host_function_can_free_after_a_frameworks_capture) {
    need_that(strcmp(rig.name, "cuda") == 0, "CUDA");
    begin();
    ok(weir_set_current_device(rig.device, 0));
    void *native = NULL;
    char *block = take(a, 64);
    assert_int_equal(capture_natively(native_of(a), &native), 0);
    ok(weir_stream_fill(a, take(b, 64), 1, 64));
    end_native_capture(native);
    ok(weir_stream_launch(b, free_in_host_function, block, NULL));
    ok(weir_stream_synchronize(b, LONG));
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
        TEST(blocks_on_ascend_have_32_bytes_between_them),
        TEST(a_wait_ends_with_whichever_block_comes_back),
        TEST(a_wait_hears_of_another_threads_free),
        TEST(a_wait_without_a_timeout_ends_when_nothing_can_come_back),
        TEST(a_wait_counts_what_empty_cache_has_given_back),
        TEST(a_recorded_stream_can_be_taken_back),
        TEST(a_snapshot_shows_each_block),
        TEST(a_block_forgets_old_leases_but_not_their_pending_work),
        TEST(a_capture_can_use_what_its_warm_up_has_freed),
        TEST(graphs_that_share_a_pool_share_their_temporaries),
        TEST(a_release_counts_for_a_block_that_was_waiting_already),
        TEST(a_release_counts_the_own_stream_of_a_block_whose_fence_was_refused),
        TEST(a_destroy_frees_a_graphs_memory_behind_its_launches),
        TEST(a_block_that_is_freed_while_a_recorded_stream_captures_is_the_graphs),
        TEST(a_stream_has_one_cache_after_its_graphs_are_released),
        TEST(a_wait_follows_a_released_import),
        TEST(a_destroy_ends_a_wait),
        TEST(a_block_of_a_stream_that_has_a_new_holder_moves_on_without_a_race),
        TEST(a_frameworks_capture_without_a_bracket_neither_grows_the_cache_nor_frees_into_it),
        TEST(emptying_the_cache_in_a_capture_gives_the_graph_nothing),
        TEST(a_host_function_can_free_after_a_frameworks_capture),
    };
    choose_backend(argc, argv);
    return cmocka_run_group_tests_name("allocator", tests, NULL, NULL);
}
