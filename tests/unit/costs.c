/* What the hot paths may not do, counted by wrapping the allocator and the mutex at link time. */
#include "wraps.h"

static _Thread_local long locks;

typedef struct {
    weir_stream_t stream;
    weir_event_t event;
    const uv_mutex_t *mutexes[64];
    size_t count;
} locks_taken_t;

static _Thread_local locks_taken_t *noted;

static void count_lock(const uv_mutex_t *mutex) {
    locks++;
    if (noted == NULL) return;
    size_t i = 0;
    while (i < noted->count && noted->mutexes[i] != mutex) i++;
    if (i == noted->count && i < COUNT(noted->mutexes)) noted->mutexes[noted->count++] = mutex;
}

CASE(reads_and_switches_take_no_lock) {
    weir_stream_t stream = acquire("A");
    weir_event_t event = record(stream);
    weir_guard_t guard;
    ok(weir_stream_synchronize(stream, LONG));
    on_lock = count_lock;
    assert_int_equal(current_stream(rig.device).id != 0, true);
    ok(weir_guard_enter(&guard, stream));
    assert_int_equal(current_stream(rig.device).id, stream.id);
    ok(weir_guard_exit(&guard));
    ok(weir_event_query(event));
    ok(weir_event_synchronize(event, 0));
    assert_int_equal(locks, 0);
    ok(weir_stream_query(stream));
    assert_int_not_equal(locks, 0);
}

static int submit_bump(void *native, void *counter) {
    return weir_sim_launch(native, bump, counter);
}

static weir_status_t note_locks(void *arg) {
    static atomic_int runs;
    locks_taken_t *taken = noted = arg;
    weir_guard_t guard;
    weir_status_t status = WEIR_OK;
    on_lock = count_lock;
    for (int i = 0; i < 200 && status == WEIR_OK; i++) {
        status = weir_guard_enter(&guard, taken->stream) || weir_stream_launch(taken->stream, bump, &runs, NULL) ||
                 weir_stream_submit(taken->stream, submit_bump, &runs, NULL) ||
                 weir_event_record(taken->event, taken->stream) ||
                 weir_stream_wait_event(taken->stream, taken->event) ||
                 weir_stream_query(taken->stream) != WEIR_NOT_READY || weir_guard_exit(&guard);
    }
    return status;
}

/* The gates keep the streams busy: starting one at rest takes the simulator's scheduler's lock. */
CASE(threads_on_streams_of_their_own_share_no_lock) {
    locks_taken_t taken[2] = {{acquire("A"), new_event(0), {0}, 0}, {acquire("B"), new_event(0), {0}, 0}};
    for (int i = 0; i < 2; i++) {
        (void)gate(taken[i].stream);
        ok(finish(start(note_locks, &taken[i])));
        assert_in_range(taken[i].count, 1, COUNT(taken[i].mutexes) - 1);
    }
    for (size_t a = 0; a < taken[0].count; a++) {
        for (size_t b = 0; b < taken[1].count; b++) assert_ptr_not_equal(taken[0].mutexes[a], taken[1].mutexes[b]);
    }
}

/* The gate makes every round as deep as any other. */
static long allocations_in_a_round(void *memory, weir_notifier_t notifier) {
    long before = allocations;
    weir_stream_t streams[] = {acquire("A"), acquire("B")};
    atomic_int runs = 0;
    notice_t notice = {0};
    weir_guard_t guard;
    gate_t *closed = gate(streams[0]);
    for (int i = 0; i < 20; i++) {
        ok(weir_guard_enter(&guard, streams[0]));
        ok(weir_stream_launch(streams[0], bump, &runs, &(weir_work_t){sizeof(weir_work_t), .name = "named"}));
        ok(weir_stream_submit(streams[0], submit_bump, &runs, NULL));
        ok(weir_stream_copy(streams[0], memory, &i, sizeof i, WEIR_COPY_TO_DEVICE));
        weir_event_t event = record(streams[0]);
        ok(weir_stream_wait_event(streams[1], event));
        ok(weir_event_notify(event, notifier, take_notice, &notice));
        ok(weir_event_destroy(event));
        ok(weir_guard_exit(&guard));
    }
    open_gate(closed);
    dispatch_until(notifier, &notice.runs, 20);
    ok(weir_device_synchronize(rig.device, LONG));
    ok(weir_stream_release(streams[1]));
    ok(weir_stream_release(streams[0]));
    return allocations - before;
}

CASE(the_steady_state_allocates_nothing) {
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    weir_notifier_t notifier = new_notifier();
    assert_int_not_equal(allocations_in_a_round(memory, notifier), 0);
    /* How a worker happens to split the commands decides when the simulator's two buffers reach their full size. */
    int quiet_rounds = 0;
    for (int round = 0; round < 500 && quiet_rounds < 20; round++) {
        quiet_rounds = allocations_in_a_round(memory, notifier) == 0 ? quiet_rounds + 1 : 0;
    }
    assert_int_equal(quiet_rounds, 20);
}

CASE(work_that_nobody_waits_for_takes_no_memory) {
    weir_stream_t stream = acquire("A");
    static atomic_int runs;
    (void)gate(stream);
    long before = live_blocks;
    for (int i = 0; i < 10000; i++)
        ok(weir_stream_submit(stream, submit_bump, &runs, &(weir_work_t){sizeof(weir_work_t), .name = "op"}));
    assert_in_range(live_blocks - before, 0, 4);
    assert_int_equal(info_of(stream).submitted, 10001);
}

/* A leak checker would miss this: whatever a handle still retains can be reached from its table. */
CASE(a_closed_runtime_leaves_nothing_allocated) {
    long baseline = 0;
    for (int round = 0; round < 4; round++) {
        weir_stream_t stream;
        (void)allocations_in_a_round(allocate(WEIR_MEMORY_DEVICE, 64), new_notifier());
        ok(weir_stream_import(rig.device, native_of(default_stream()), &stream));
        assert_works(stream);
        ok(weir_set_current_stream(stream = acquire("faulty"), NULL));
        fault_now(stream);
        (void)record(stream);
        ok(weir_device_recover(
            rig.device,
            &(weir_recover_options_t){sizeof(weir_recover_options_t), .options = "sim.failure_mode=continue"}, LONG));
        restart_rig();
        if (round == 1) baseline = live_blocks;
    }
    assert_int_equal(live_blocks, baseline);
}

static long locks_in_a_stop(uint32_t streams) {
    reopen((weir_config_t){.pool_streams = streams});
    for (uint32_t i = 0; i < streams; i++) assert_works(acquire("A"));
    long before = locks;
    on_lock = count_lock;
    ok(weir_device_stop(rig.device, 0));
    return locks - before;
}

CASE(a_stop_is_linear_in_the_streams) {
    long few = locks_in_a_stop(20);
    assert_in_range(locks_in_a_stop(200), few, 10 * few);
}

static weir_status_t note_locks_of_leases_and_events(void *arg) {
    weir_status_t status = WEIR_OK;
    weir_stream_t stream;
    weir_event_t event;
    on_lock = count_lock;
    for (int i = 0; i < 200 && status == WEIR_OK; i++) {
        noted = i >= 10 ? arg : NULL; /* the first rounds fill the thread's caches */
        status = weir_stream_acquire(rig.device, NULL, 0, &stream) || weir_event_create(rig.device, 0, &event) ||
                 weir_event_destroy(event) || weir_stream_release(stream);
    }
    return status;
}

CASE(leases_and_events_take_only_the_streams_lock) {
    locks_taken_t taken = {0};
    ok(finish(start(note_locks_of_leases_and_events, &taken)));
    assert_int_equal(taken.count, 1);
}

static long searches_for_a_growing_cache(size_t slices) {
    reopen((weir_config_t){.options = "check=races"});
    char *cache = allocate(WEIR_MEMORY_DEVICE, slices * 64);
    weir_access_t all = {cache, slices * 64, WEIR_ACCESS_READ};
    long before = searches;
    gate_t *closed = gate(default_stream());
    for (size_t i = 0; i < slices; i++) {
        ok(weir_stream_fill(default_stream(), cache + i * 64, 0, 64));
        ok(weir_stream_submit(default_stream(), return_code, &(int){0},
                              &(weir_work_t){sizeof(weir_work_t), NULL, &all, 1, NULL}));
    }
    open_gate(closed);
    return searches - before;
}

CASE(the_race_checker_is_linear_when_slices_are_written_and_the_whole_is_read) {
    long few = searches_for_a_growing_cache(100);
    assert_in_range(searches_for_a_growing_cache(1000), few, 12 * few);
}

static long searches_in_a_swap(size_t pages) {
    enum { PAGE = 64 };
    static char host[5000 * PAGE];
    static weir_copy_range_t back[5000];
    weir_stream_t stream = acquire("A");
    weir_event_t event = new_event(0);
    char *memory = allocate(WEIR_MEMORY_DEVICE, pages * PAGE);
    gate_t *closed = gate(stream);
    for (size_t i = 0; i < pages; i++) {
        ok(weir_stream_copy(stream, host + i * PAGE, memory + i * PAGE, PAGE, WEIR_COPY_TO_HOST));
        ok(weir_event_record(event, stream));
        back[i] = (weir_copy_range_t){memory + i * PAGE, host + i * PAGE, PAGE};
    }
    long before = searches;
    ok(weir_stream_copy_batch(stream, back, pages, WEIR_COPY_TO_DEVICE));
    long count = searches - before;
    open_gate(closed);
    ok(weir_stream_synchronize(stream, LONG));
    return count;
}

CASE(swapping_pages_straight_back_in_is_linear) {
    long few = searches_in_a_swap(500);
    assert_in_range(searches_in_a_swap(5000), few, 11 * few);
}

CASE(declared_work_that_nobody_waits_for_takes_no_memory) {
    static char bytes[1 << 16];
    weir_stream_t stream = acquire("A");
    long most = 0;
    for (size_t i = 0; i < 4 * sizeof bytes; i++) {
        long before = allocations;
        weir_access_t access = {bytes + i % sizeof bytes, 1, WEIR_ACCESS_WRITE};
        ok(weir_stream_submit(stream, return_code, &(int){0},
                              &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
        most += allocations - before;
    }
    assert_in_range(most, 1, 2000);
    assert_in_range(info_of(stream).completed, 3 * sizeof bytes, 4 * sizeof bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(reads_and_switches_take_no_lock),
        TEST(threads_on_streams_of_their_own_share_no_lock),
        TEST(the_steady_state_allocates_nothing),
        TEST(work_that_nobody_waits_for_takes_no_memory),
        TEST(a_closed_runtime_leaves_nothing_allocated),
        TEST(a_stop_is_linear_in_the_streams),
        TEST(leases_and_events_take_only_the_streams_lock),
        TEST(the_race_checker_is_linear_when_slices_are_written_and_the_whole_is_read),
        TEST(swapping_pages_straight_back_in_is_linear),
        TEST(declared_work_that_nobody_waits_for_takes_no_memory),
    };
    return cmocka_run_group_tests_name("costs", tests, NULL, NULL);
}
