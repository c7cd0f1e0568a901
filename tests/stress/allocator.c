/* The caching allocator against a model, with faults, graphs, released and imported streams and a limit, under the race
 * checker. Each block is written when it is allocated, so the checker reports any that is handed out too early; the
 * model knows which bytes are in use. WEIR_TEST_SEED fixes the choices, and WEIR_TEST_SCALE multiplies the rounds. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/allocator.h>
#include <weir/observe.h>

#include "rig.h"

enum { STREAMS = 3, BLOCKS = 40, OPERATIONS = 1500, THREADS = 3, TIGHT_LIMIT = 26 << 20 };

typedef struct {
    char *start;
    size_t size;
    int stream;
} block_t;

static weir_allocator_t allocator;
static weir_stream_t streams[STREAMS];
static gate_t *gates[STREAMS];
static gate_t *released_gates[8];
static size_t released_count;
static bool faulted[STREAMS];
static bool is_tight; /* the limit is near what the blocks need */
static block_t blocks[BLOCKS];
static block_t captured[BLOCKS]; /* the temporaries of the graphs that live */
static size_t captured_count;
static weir_stream_t owner; /* of the last stream, which is an import */

static size_t draw_size(unsigned *random) {
    size_t most = (size_t)1 << (6 + rand_r(random) % 18);
    return 1 + (size_t)rand_r(random) % most;
}

static void touch(int stream, const block_t *block, uint64_t how) {
    weir_access_t access = {block->start, block->size, how};
    ok(weir_stream_submit(streams[stream], return_code, &(int){0},
                          &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
}

static void expect_apart(const char *start, size_t size, const block_t *others, size_t count) {
    for (const block_t *other = others; other < others + count; other++)
        assert_true(other->size == 0 || start + size <= other->start || other->start + other->size <= start);
}

static void allocate_block(block_t *block, int stream, size_t size) {
    char *start = NULL;
    weir_status_t status = weir_allocator_alloc(allocator, streams[stream], size, (void **)&start);
    if (status == WEIR_ERROR_OUT_OF_MEMORY && is_tight) return;
    ok(status);
    assert_int_equal((uintptr_t)start % 64, 0);
    expect_apart(start, size, blocks, BLOCKS);
    expect_apart(start, size, captured, captured_count);
    *block = (block_t){start, size, stream};
    touch(stream, block, WEIR_ACCESS_WRITE);
}

/* Only its owner could mend it, so it gets no faults. */
static bool is_import(int stream) {
    return stream == STREAMS - 1 && rig.steerable && has_safe_events();
}

static void open_gates(void) {
    for (int i = 0; i < STREAMS; i++) {
        if (gates[i] != NULL) open_gate(gates[i]);
        gates[i] = NULL;
    }
    if (released_count == 0) return;
    while (released_count > 0) open_gate(released_gates[--released_count]);
    /* The checker must hear of their end before they are leased or imported again. */
    eventually(pool_flags().draining == 0);
    if (is_import(STREAMS - 1)) ok(weir_stream_synchronize(streams[STREAMS - 1], LONG));
}

static void share(const block_t *block, int stream) {
    if (faulted[block->stream]) return;
    ok(weir_stream_wait_stream(streams[stream], streams[block->stream]));
    ok(weir_allocator_record_stream(allocator, block->start, streams[stream]));
    touch(stream, block, WEIR_ACCESS_READ);
}

static void take_stream(int stream) {
    if (is_import(stream)) {
        if (owner.id == 0) owner = acquire_on(guest_device(), "owner");
        ok(weir_stream_import(rig.device, native_of(owner), &streams[stream]));
    } else {
        streams[stream] = acquire((char[]){(char)('A' + stream), '\0'});
    }
}

/* Its blocks are freed before or after the release, and its work stays behind a gate. */
static void replace_stream(int stream, bool frees_first) {
    if (released_count == COUNT(released_gates)) open_gates();
    if (!rig.steerable) {
        ok(weir_stream_synchronize(streams[stream], LONG));
    } else {
        released_gates[released_count++] = gate(streams[stream]);
    }
    if (!frees_first) ok(weir_stream_release(streams[stream]));
    for (block_t *block = blocks; block < blocks + BLOCKS; block++) {
        if (block->size > 0 && block->stream == stream) ok(weir_allocator_free(allocator, block->start));
        if (block->stream == stream) block->size = 0;
    }
    if (frees_first) ok(weir_stream_release(streams[stream]));
    take_stream(stream);
}

/* A graph whose temporary nobody else may get, until all are released behind their launches. */
static void capture(unsigned *random) {
    weir_stream_t stream = streams[0];
    block_t *temporary = &captured[captured_count];
    *temporary = (block_t){NULL, draw_size(random), 0};
    ok(weir_allocator_begin_graph(allocator, 1));
    ok(weir_capture_begin(stream, 0));
    weir_status_t status = weir_allocator_alloc(allocator, stream, temporary->size, (void **)&temporary->start);
    if (status != WEIR_ERROR_OUT_OF_MEMORY || !is_tight) {
        ok(status);
        expect_apart(temporary->start, temporary->size, blocks, BLOCKS);
        touch(0, temporary, WEIR_ACCESS_WRITE);
        ok(weir_allocator_free(allocator, temporary->start));
        captured_count++;
    }
    weir_graph_t graph = end_capture(stream);
    ok(weir_allocator_end_graph(allocator));
    ok(weir_graph_launch(graph, stream, NULL));
    ok(weir_graph_destroy(graph));
}

static void release_graphs(void) {
    ok(weir_allocator_release_graph(allocator, 1, streams, 1));
    captured_count = 0;
}

static void step(unsigned *random) {
    block_t *block = &blocks[rand_r(random) % BLOCKS];
    int stream = rand_r(random) % STREAMS;
    int choice = rand_r(random) % 100;
    if (faulted[stream] && choice < 10) {
        open_gates();
        ok(weir_stream_recover(streams[stream], NULL, LONG));
        faulted[stream] = false;
    } else if (block->size > 0 && choice < 60) {
        ok(weir_allocator_free(allocator, block->start));
        block->size = 0;
    } else if (faulted[stream] || choice == 99 || (choice == 98 && is_import(stream))) {
        if (choice == 99) ok(weir_allocator_empty_cache(allocator));
    } else if (choice == 98) {
        open_gates();
        fault_now(streams[stream]);
        faulted[stream] = true;
    } else if (choice >= 96) {
        open_gates();
        ok(weir_stream_synchronize(streams[stream], LONG));
    } else if (choice >= 92) {
        if (gates[stream] == NULL && rig.steerable) gates[stream] = gate(streams[stream]);
    } else if (choice == 91) {
        if (stream == 0) release_graphs();
        replace_stream(stream, rand_r(random) % 2 == 0);
    } else if (choice >= 89) {
        if (has(WEIR_CAP_CAPTURE) && !faulted[0] && captured_count < BLOCKS) capture(random);
    } else if (block->size > 0) {
        share(block, stream);
    } else {
        allocate_block(block, stream, draw_size(random));
    }
}

static weir_allocator_stats_t check_stats(void) {
    weir_allocator_stats_t stats = {.struct_size = sizeof stats};
    size_t requested = 0;
    for (int i = 0; i < BLOCKS; i++) requested += blocks[i].size;
    ok(weir_allocator_stats(allocator, &stats));
    assert_int_equal(stats.requested_bytes.current, requested);
    assert_in_range(stats.active_bytes.current, stats.allocated_bytes.current, stats.reserved_bytes.current);
    if (is_tight) assert_in_range(stats.reserved_bytes.peak, 0, TIGHT_LIMIT);
    return stats;
}

static void expect_empty(void) {
    ok(weir_device_synchronize(rig.device, LONG));
    ok(weir_allocator_empty_cache(allocator));
    assert_int_equal(check_stats().reserved_bytes.current, 0);
    ok(weir_allocator_destroy(allocator));
}

CASE(no_block_is_handed_out_while_work_may_use_it) {
    for (unsigned seed = first_seed(); seed < first_seed() + 2 * scale(); seed++) {
        unsigned random = seed;
        uint64_t races = 1;
        restart_rig();
        reopen((weir_config_t){.options = "check=races"});
        ok(weir_allocator_create(rig.device, &allocator));
        is_tight = seed % 2 == 0;
        ok(weir_allocator_set_limit(allocator, is_tight ? TIGHT_LIMIT : 0));
        owner.id = 0;
        for (int i = 0; i < STREAMS; i++) take_stream(i);
        for (int i = 0; i < OPERATIONS; i++) {
            step(&random);
            (void)check_stats();
        }
        open_gates();
        for (int i = 0; i < STREAMS; i++) {
            ok(weir_stream_recover(streams[i], NULL, LONG));
            faulted[i] = false;
        }
        for (block_t *block = blocks; block < blocks + BLOCKS; block++->size = 0)
            ok(weir_allocator_free(allocator, block->size > 0 ? block->start : NULL));
        release_graphs();
        for (int i = 0; i < STREAMS; i++) ok(weir_stream_synchronize(streams[i], LONG));
        expect_empty();
        is_tight = false;
        ok(weir_race_count(rig.runtime, &races));
        if (races != 0) fail_msg("%d races with WEIR_TEST_SEED=%u", (int)races, seed);
    }
}

static weir_status_t churn(void *seed) {
    void *kept[8] = {0};
    weir_status_t status = WEIR_OK;
    for (int i = 0; i < 1000 && status == WEIR_OK; i++) {
        void **place = &kept[rand_r(seed) % COUNT(kept)];
        if (i % 7 == 0) status = weir_allocator_record_stream(allocator, *place, streams[rand_r(seed) % STREAMS]);
        if (status == WEIR_OK) status = weir_allocator_free(allocator, *place);
        if (status == WEIR_OK)
            status = weir_allocator_alloc(allocator, streams[rand_r(seed) % STREAMS], draw_size(seed), place);
        if (status == WEIR_OK && i % 100 == 0) status = weir_allocator_empty_cache(allocator);
    }
    for (size_t i = 0; i < COUNT(kept) && status == WEIR_OK; i++) status = weir_allocator_free(allocator, kept[i]);
    return status;
}

CASE(threads_share_one_allocator) {
    unsigned seeds[THREADS];
    task_t *tasks[THREADS];
    ok(weir_allocator_create(rig.device, &allocator));
    for (int i = 0; i < STREAMS; i++) streams[i] = acquire("A");
    for (unsigned i = 0; i < THREADS; i++) {
        seeds[i] = first_seed() + i;
        tasks[i] = start(churn, &seeds[i]);
    }
    for (int i = 0; i < THREADS; i++) ok(finish(tasks[i]));
    expect_empty();
}

/* Each thread has one block at a time, and there is room for one each. */
static weir_status_t take_turns(void *stream) {
    weir_status_t status = WEIR_OK;
    for (int i = 0; i < 200 && status == WEIR_OK; i++) {
        void *block = NULL;
        status = weir_allocator_alloc(allocator, *(weir_stream_t *)stream, (20 << 20) - 32, &block);
        if (status == WEIR_OK) status = weir_stream_fill(*(weir_stream_t *)stream, block, 1, 64);
        if (status == WEIR_OK) status = weir_stream_synchronize(*(weir_stream_t *)stream, LONG);
        if (status == WEIR_OK) status = weir_allocator_free(allocator, block);
        if (status == WEIR_OK && i % 3 == 0) status = weir_allocator_empty_cache(allocator);
    }
    return status;
}

static void fill_the_device(void) {
    task_t *tasks[THREADS];
    reopen((weir_config_t){.options = "sim.memory=62914560"});
    ok(weir_allocator_create(rig.device, &allocator));
    for (int i = 0; i < THREADS; i++) streams[i] = acquire("A");
    for (int i = 0; i < THREADS; i++) tasks[i] = start(take_turns, &streams[i]);
    for (int i = 0; i < THREADS; i++) ok(finish(tasks[i]));
    expect_empty();
}

/* In rounds: `finish` takes a long task for a hung one, and under a sanitizer each segment is slow to make. */
CASE(on_a_full_device_what_fits_is_never_refused) {
    need_simulator();
    for (unsigned round = 0; round < 10 * scale(); round++, restart_rig()) fill_the_device();
}

static void print_race(const char *message) {
    if (strstr(message, "race") != NULL) (void)fprintf(stderr, "%s\n", message);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {TEST(no_block_is_handed_out_while_work_may_use_it),
                                       TEST(threads_share_one_allocator),
                                       TEST(on_a_full_device_what_fits_is_never_refused)};
    choose_backend(argc, argv);
    rig.on_message = print_race;
    return cmocka_run_group_tests_name("allocator model", tests, NULL, NULL);
}
