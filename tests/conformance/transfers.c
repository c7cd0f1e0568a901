/* Moving blocks as a serving engine does: order through host memory, registered memory, and batches. */
#include <stdlib.h>
#include <weir/observe.h>
#include <weir/tensor.h>

#include "suite.h"

enum { BLOCK = 4096, BLOCKS = 8, SIZE = BLOCK * BLOCKS };

static _Alignas(BLOCK) char host[SIZE];
static char result[SIZE];

/* Only where copies through host memory are queued can a gate stay in front of them. */
static gate_t *gate_if_queued(weir_stream_t stream) {
    return has(WEIR_CAP_ASYNC_COPY) && has(WEIR_CAP_ASYNC_HOST_FN) ? gate(stream) : NULL;
}

static void finish_behind(gate_t *closed, weir_stream_t stream) {
    if (closed != NULL) open_gate(closed);
    ok(weir_stream_synchronize(stream, LONG));
}

static char *filled(weir_stream_t stream, uint8_t value) {
    char *memory = allocate(WEIR_MEMORY_DEVICE, SIZE);
    ok(weir_stream_fill(stream, memory, value, SIZE));
    return memory;
}

static void read_back(weir_stream_t stream, const char *memory) {
    ok(weir_stream_copy(stream, result, memory, SIZE, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(stream, LONG));
}

CASE(an_upload_follows_the_download_that_fills_its_source) {
    const weir_tensor_desc_t tensor = {sizeof tensor, {16, BLOCK / 32}, 2, 2, 0, WEIR_LAYOUT_FRACTAL_NZ};
    weir_stream_t out = acquire("out");
    weir_stream_t streams[] = {out, acquire("in")};
    for (int way = 0; way < 2 * (1 + has(WEIR_CAP_ASYNC_HOST_FN)); way++) {
        weir_stream_t in = streams[way % 2];
        char *from = filled(out, 7);
        char *to = filled(in, 0);
        memset(host, 1, SIZE);
        gate_t *closed = gate_if_queued(out);
        ok(weir_stream_copy(out, host, from, BLOCK, WEIR_COPY_TO_HOST));
        ok(weir_stream_wait_stream(in, out));
        ok(way < 2 ? weir_stream_copy(in, to, host, BLOCK, WEIR_COPY_TO_DEVICE)
                   : weir_tensor_upload(in, &tensor, to, host));
        finish_behind(closed, in);
        read_back(in, to);
        assert_true(result[0] == 7 && result[BLOCK - 1] == 7);
    }
}

CASE(the_bytes_that_nothing_will_write_are_still_read_at_once) {
    weir_stream_t stream = acquire("A");
    char *sevens = filled(stream, 7);
    char *to = filled(stream, 0);
    memset(host, 1, SIZE);
    gate_t *closed = gate_if_queued(stream);
    const weir_copy_range_t odd_blocks[] = {{host + BLOCK, sevens, BLOCK}, {host + 3 * BLOCK, sevens, BLOCK}};
    ok(weir_stream_copy_batch(stream, odd_blocks, 2, WEIR_COPY_TO_HOST));
    ok(weir_stream_copy(stream, host + BLOCK + 64, sevens, 64, WEIR_COPY_TO_HOST));
    ok(weir_stream_copy(stream, to, host, 5 * BLOCK, WEIR_COPY_TO_DEVICE));
    for (int i = 0; i < 5; i += 2) memset(host + i * BLOCK, 2, BLOCK);
    finish_behind(closed, stream);
    read_back(stream, to);
    for (int i = 0; i < 5 * BLOCK; i++) assert_int_equal(result[i], i / BLOCK % 2 == 1 ? 7 : 1);
}

static int write_nines(void *memory) {
    memset(memory, 9, BLOCK);
    return 0;
}

CASE(an_upload_follows_work_that_declares_the_write) {
    weir_stream_t stream = acquire("A");
    char *to = filled(stream, 0);
    weir_access_t access = {host, BLOCK, WEIR_ACCESS_WRITE};
    memset(host, 1, SIZE);
    gate_t *closed = gate_if_queued(stream);
    ok(weir_stream_launch(stream, write_nines, host, &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
    ok(weir_stream_copy(stream, to, host, BLOCK, WEIR_COPY_TO_DEVICE));
    finish_behind(closed, stream);
    read_back(stream, to);
    assert_int_equal(result[BLOCK - 1], 9);
}

CASE(a_download_that_a_host_function_has_reported_holds_up_nothing) {
    need(WEIR_CAP_ASYNC_COPY | WEIR_CAP_ASYNC_HOST_FN);
    weir_stream_t stream = acquire("A");
    char *to = filled(stream, 0);
    latch_t *latch = new_latch();
    ok(weir_stream_copy(stream, host, filled(stream, 7), BLOCK, WEIR_COPY_TO_HOST));
    ok(weir_stream_launch(stream, block_on, latch, NULL));
    await_arrival(latch);
    ok(weir_stream_copy(stream, to, host, BLOCK, WEIR_COPY_TO_DEVICE));
    memset(host, 1, BLOCK);
    open_latch(latch);
    read_back(stream, to);
    assert_int_equal(result[0], 7);
}

static uint32_t flags_of(const void *address) {
    weir_allocation_info_t found = {.struct_size = sizeof found};
    ok(weir_memory_find(rig.runtime, address, &found));
    return found.flags;
}

CASE(registered_memory_is_read_in_stream_order) {
    weir_stream_t stream = acquire("A");
    char *to = filled(stream, 0);
    for (size_t offset = 0; offset <= 64; offset += 64) { /* Ascend cannot pin the second */
        char *memory = host + offset;
        ok(weir_memory_register(rig.device, memory, BLOCK, 0));
        assert_true(flags_of(memory + BLOCK - 1) & WEIR_ALLOCATION_REGISTERED);
        memset(memory, 1, BLOCK);
        gate_t *closed = gate_if_queued(stream);
        ok(weir_stream_launch(stream, write_nines, memory, NULL));
        ok(weir_stream_copy(stream, to, memory, BLOCK, WEIR_COPY_TO_DEVICE));
        if (closed != NULL) {
            expect(WEIR_ERROR_TIMEOUT, weir_memory_unregister(rig.device, memory, SHORT));
            expect_message("a copy may still use the memory: device 0, stream \"A\"");
            open_gate(closed);
        }
        ok(weir_memory_unregister(rig.device, memory, LONG));
        memset(memory, 2, BLOCK);
        assert_int_equal(flags_of(memory), 0);
        read_back(stream, to);
        assert_int_equal(result[BLOCK - 1], 9);
    }
    ok(weir_memory_register(rig.device, host, SIZE, 0)); /* for close to end */
}

CASE(memory_stays_registered_until_a_failed_copy_has_been_recovered) {
    need(WEIR_CAP_ASYNC_COPY | WEIR_CAP_ASYNC_HOST_FN);
    weir_stream_t stream = acquire("A");
    char *memory = filled(stream, 0);
    ok(weir_memory_register(rig.device, host, SIZE, 0));
    gate_t *closed = gate(stream);
    ok(weir_stream_launch(stream, fail_work, NULL, NULL));
    ok(weir_stream_copy(stream, host, memory, SIZE, WEIR_COPY_TO_HOST));
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_memory_unregister(rig.device, host, LONG));
    ok(weir_stream_recover(stream, NULL, LONG));
    ok(weir_memory_unregister(rig.device, host, 0));
}

CASE(a_frameworks_pinned_memory_is_declared_and_left_alone) {
    weir_stream_t stream = acquire("A");
    char *theirs = NULL;
    ok(weir_memory_alloc(guest_device(), WEIR_MEMORY_PINNED_HOST, SIZE, (void **)&theirs));
    ok(weir_memory_register(rig.device, theirs, SIZE, WEIR_REGISTER_ALREADY_PINNED));
    assert_int_equal(flags_of(theirs), WEIR_ALLOCATION_REGISTERED);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_register(rig.device, theirs + 64, 64, 0));
    expect_message("overlap");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_free(rig.device, theirs));
    expect_message("unregister it");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_unregister(rig.device, theirs + 64, 0));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_unregister(rig.device, allocate(WEIR_MEMORY_PINNED_HOST, 1), 0));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_memory_register(rig.device, host, 0, 0));
    ok(weir_stream_copy(stream, theirs, filled(stream, 7), SIZE, WEIR_COPY_TO_HOST));
    ok(weir_memory_unregister(rig.device, theirs, LONG));
    assert_int_equal(theirs[SIZE - 1], 7);
    ok(weir_memory_free(guest_device(), theirs));
}

/* Entry i takes block i to block 3i + 1, less `skew` bytes at its start. */
static void scatter(weir_stream_t stream, char *dst, const char *src, size_t skew, weir_copy_t direction) {
    weir_copy_range_t ranges[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        ranges[i] =
            (weir_copy_range_t){dst + (3 * i + 1) % BLOCKS * BLOCK + skew, src + i * BLOCK + skew, BLOCK - skew};
    uint64_t before = info_of(stream).submitted;
    ok(weir_stream_copy_batch(stream, ranges, BLOCKS, direction));
    assert_int_equal(info_of(stream).submitted - before, 1);
}

CASE(a_batch_is_one_piece_of_work_from_any_host_memory) {
    weir_stream_t stream = acquire("A");
    char *pageable = malloc(SIZE + 1);
    char *kinds[] = {allocate(WEIR_MEMORY_PINNED_HOST, SIZE), host, pageable + 1};
    ok(weir_memory_register(rig.device, host, SIZE, 0));
    for (size_t way = 0; way < 2 * COUNT(kinds); way++) {
        char *memory = kinds[way / 2];
        char *first = filled(stream, 0);
        char *second = filled(stream, 0);
        size_t skew = way % 2 * 3;
        for (int i = 0; i < SIZE; i++) memory[i] = (char)(i / BLOCK + 1);
        scatter(stream, first, memory, skew, WEIR_COPY_TO_DEVICE);
        scatter(stream, second, first, skew, WEIR_COPY_ON_DEVICE);
        scatter(stream, memory, second, skew, WEIR_COPY_TO_HOST);
        ok(weir_stream_synchronize(stream, LONG));
        for (size_t i = 0; i < BLOCKS; i++) {
            const char *block = memory + (27 * i + 13) % BLOCKS * BLOCK;
            assert_true(block[skew] == (char)(i + 1) && block[BLOCK - 1] == (char)(i + 1));
        }
    }
    free(pageable);
}

CASE(a_batch_larger_than_a_staging_buffer_arrives_whole) {
    enum { LARGE = 20 << 20 };
    weir_stream_t stream = acquire("A");
    char *memory = allocate(WEIR_MEMORY_DEVICE, LARGE);
    uint32_t *words = malloc(LARGE);
    for (uint32_t i = 0; i < LARGE / 4; i++) words[i] = i;
    const weir_copy_range_t up[] = {{memory, words, 64}, {NULL, NULL, 0}, {memory + 64, words + 16, LARGE - 64}};
    const weir_copy_range_t down[] = {{words, memory, LARGE - 64}, {words + LARGE / 4 - 16, memory + LARGE - 64, 64}};
    ok(weir_stream_copy_batch(stream, up, COUNT(up), WEIR_COPY_TO_DEVICE));
    memset(words, 0, LARGE);
    ok(weir_stream_copy_batch(stream, down, COUNT(down), WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(stream, LONG));
    for (uint32_t i = 0; i < LARGE / 4; i += 15) assert_int_equal(words[i], i);
    assert_int_equal(info_of(stream).submitted, 2);
    free(words);
}

CASE(a_bad_entry_is_named_and_nothing_is_enqueued) {
    weir_stream_t stream = acquire("A");
    char *memory = filled(stream, 0);
    char *other = filled(stream, 5);
    const weir_copy_range_t bad[] = {{memory + SIZE - 8, other, 9},
                                     {NULL, other, 1},
                                     {memory + 64, memory + 65, 2},
                                     {allocate(WEIR_MEMORY_PINNED_HOST, 8), other, 8},
                                     {memory, other, SIZE_MAX}};
    for (size_t i = 0; i < COUNT(bad); i++) {
        const weir_copy_range_t ranges[] = {{memory, other, 8}, {NULL, NULL, 0}, bad[i]};
        if (i == 3 && shares_addresses()) continue;
        expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_copy_batch(stream, ranges, 3, WEIR_COPY_ON_DEVICE));
        expect_message("entry 2: ");
    }
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_copy_batch(stream, NULL, 1, WEIR_COPY_ON_DEVICE));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_copy_batch(stream, bad, 1, (weir_copy_t)3));
    ok(weir_stream_copy_batch(stream, NULL, 0, WEIR_COPY_ON_DEVICE));
    read_back(stream, memory);
    assert_int_equal(result[0], 0);
    fault_now(stream);
    expect(WEIR_ERROR_STREAM_FAULT,
           weir_stream_copy_batch(stream, &(weir_copy_range_t){memory, other, 8}, 1, WEIR_COPY_ON_DEVICE));
}

CASE(the_race_checker_sees_each_range_of_a_batch_and_the_order_of_a_swap) {
    reopen((weir_config_t){.options = "check=races"});
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    char *memory = allocate(WEIR_MEMORY_DEVICE, SIZE);
    uint64_t races = 0;
    const weir_copy_range_t out[] = {{host, memory, BLOCK}, {host + BLOCK, memory + 2 * BLOCK, BLOCK}};
    gate_t *closed = gate_if_queued(a);
    ok(weir_stream_copy_batch(a, out, 2, WEIR_COPY_TO_HOST));
    if (closed != NULL) ok(weir_stream_copy(a, memory + 4 * BLOCK, host, BLOCK, WEIR_COPY_TO_DEVICE));
    if (closed != NULL) open_gate(closed);
    for (int block = 1; block <= 2; block++) {
        weir_access_t access = {memory + block * BLOCK, BLOCK, WEIR_ACCESS_WRITE};
        ok(weir_stream_submit(b, return_code, &(int){0}, &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
        ok(weir_race_count(rig.runtime, &races));
        assert_int_equal(races, block - 1);
    }
    assert_int_equal(count_logged("\"batch to host\" on stream \"A\""), 1);
}

CASE(a_range_that_runs_into_an_allocation_is_refused) {
    char *pinned = allocate(WEIR_MEMORY_PINNED_HOST, BLOCK);
    char *memory = allocate(WEIR_MEMORY_DEVICE, SIZE);
    expect(WEIR_ERROR_INVALID_ARGUMENT,
           /* NOLINTNEXTLINE(performance-no-int-to-ptr): it points outside the block */
           weir_stream_copy(default_stream(), memory, (char *)((uintptr_t)pinned - 8), BLOCK,
                            WEIR_COPY_TO_DEVICE)); /* NOLINT(performance-no-int-to-ptr) */
    expect_message("run into the allocation");
}

static weir_status_t upload_much(void *stream) {
    static char *plain;
    static const size_t size = (size_t)100 << 20;
    void *memory = NULL;
    if (plain == NULL) plain = calloc(1, size);
    weir_status_t status = weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, size, &memory);
    return status == WEIR_OK ? weir_stream_copy(*(weir_stream_t *)stream, memory, plain, size, WEIR_COPY_TO_DEVICE)
                             : status;
}

CASE(uploads_that_have_ended_unseen_do_not_block_another_streams) {
    need_that(rig.simulated && rig.options[0] == '\0', "the simulator"); /* it moves much memory */
    weir_stream_t first = acquire("A");
    weir_stream_t second = acquire("B");
    latch_t *latch = new_latch();
    gate_t *closed = gate(first);
    for (int i = 0; i < 2; i++) ok(upload_much(&first));
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native_of(first), block_on, latch), 0);
    open_gate(closed);
    await_arrival(latch);
    (void)gate(second);
    ok(finish(start(upload_much, &second)));
}

CASE(a_batch_holds_only_the_registrations_that_it_touches) {
    need(WEIR_CAP_ASYNC_COPY | WEIR_CAP_ASYNC_HOST_FN);
    need_that(strcmp(rig.name, "cuda") != 0, "a driver that unpins beside running work");
    static _Alignas(4096) char pages[3][4096];
    weir_stream_t stream = acquire("A");
    char *memory = allocate(WEIR_MEMORY_DEVICE, 128);
    for (int i = 0; i < 3; i++) ok(weir_memory_register(rig.device, pages[i], 4096, 0));
    (void)gate(stream);
    ok(weir_stream_copy_batch(stream, (weir_copy_range_t[]){{memory, pages[0], 64}, {memory + 64, pages[2], 64}}, 2,
                              WEIR_COPY_TO_DEVICE));
    for (int i = 0; i < 3; i++)
        expect(i == 1 ? WEIR_OK : WEIR_ERROR_TIMEOUT, weir_memory_unregister(rig.device, pages[i], 0));
}

static const struct CMUnitTest tests[] = {
    TEST(an_upload_follows_the_download_that_fills_its_source),
    TEST(the_bytes_that_nothing_will_write_are_still_read_at_once),
    TEST(an_upload_follows_work_that_declares_the_write),
    TEST(a_download_that_a_host_function_has_reported_holds_up_nothing),
    TEST(registered_memory_is_read_in_stream_order),
    TEST(memory_stays_registered_until_a_failed_copy_has_been_recovered),
    TEST(a_frameworks_pinned_memory_is_declared_and_left_alone),
    TEST(a_batch_is_one_piece_of_work_from_any_host_memory),
    TEST(a_batch_larger_than_a_staging_buffer_arrives_whole),
    TEST(a_bad_entry_is_named_and_nothing_is_enqueued),
    TEST(the_race_checker_sees_each_range_of_a_batch_and_the_order_of_a_swap),
    TEST(a_range_that_runs_into_an_allocation_is_refused),
    TEST(uploads_that_have_ended_unseen_do_not_block_another_streams),
    TEST(a_batch_holds_only_the_registrations_that_it_touches),
};
GROUP(transfers);
