/* What a wait costs and what may prolong it, counted in calls, threads and sleeps rather than in time. */
#include <string.h>
#include <sys/resource.h>
#include <weir/observe.h>

#include "rig.h"

#define A_WHILE WEIR_MS(150)

static uint64_t calls(void) {
    return stats_of(rig.device).backend_calls;
}

static weir_status_t synchronize_device(void *arg) {
    (void)arg;
    return weir_device_synchronize(rig.device, WEIR_FOREVER);
}

static weir_status_t acquire_patiently(void *out) {
    return weir_stream_acquire(rig.device, NULL, WEIR_FOREVER, out);
}

static void need_stream_waits_that_end_in_place(void) {
    need_that(has_safe_events(), "a way to mark where a wait ends");
}

static void need_blocking_waits(void) {
    need_steering();
    need_that(strcmp(rig.name, "acl") != 0, "a driver whose own waits are fit to use");
}

CASE(waits_make_no_calls_while_they_last) {
    need_blocking_waits();
    reopen((weir_config_t){.pool_streams = 2});
    weir_stream_t stream = acquire("A");
    weir_stream_t draining = acquire("B");
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    gate_t *closed = gate(stream);
    weir_event_t event = record(stream);
    ok(weir_stream_wait_event(draining, event));
    ok(weir_stream_release(draining));
    ok(weir_stream_submit(stream, return_code, &(int){0}, NULL));
    uint64_t before = calls();
    task_t *tasks[] = {start_stream_wait(stream), start_event_wait(event), start(synchronize_device, NULL),
                       start(acquire_patiently, &draining)};
    ok(weir_stream_notify(stream, notifier, take_notice, &notice));
    eventually(others_are_asleep());
    uint64_t asleep = calls();
    assert_false(is_readable(notifier, A_WHILE / WEIR_MS(1)));
    assert_int_equal(calls(), asleep);
    assert_in_range(asleep - before, 1, 150); /* six targets, with ten polls each in the spin, and their markers */
    open_gate(closed);
    for (size_t i = 0; i < COUNT(tasks); i++) ok(finish(tasks[i]));
    dispatch_until(notifier, &notice.runs, 1);
    ok(notice.status);
}

CASE(a_wait_with_a_timeout_makes_a_few_calls) {
    need_blocking_waits();
    reopen((weir_config_t){.wait_policy = WEIR_WAIT_BLOCK});
    weir_stream_t stream = acquire("A");
    (void)gate(stream);
    uint64_t before = calls();
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, A_WHILE));
    assert_in_range(calls() - before, 1, 30);
    if (strcmp(rig.name, "cuda") == 0) assert_int_equal(rig.fake->calls("cuStreamSynchronize"), 0); /* it spins */
}

CASE(later_native_work_does_not_prolong_a_stream_synchronize) {
    need_prompt_events();
    need_kernels();
    need_stream_waits_that_end_in_place();
    weir_stream_t stream = acquire("A");
    void *native = native_of(stream);
    latch_t *first = new_latch();
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native, block_on, first), 0);
    task_t *waiter = start_stream_wait(stream);
    eventually(others_are_asleep());
    assert_int_equal(launch_kernel(native, block_on, new_latch()), 0);
    open_latch(first);
    ok(finish(waiter));
}

CASE(later_work_does_not_prolong_a_device_synchronize) {
    need_prompt_events();
    need_independent_gates();
    weir_stream_t early = acquire("A");
    weir_stream_t late = acquire("B");
    gate_t *closed = gate(early);
    task_t *waiter = start(synchronize_device, NULL);
    eventually(others_are_asleep());
    (void)gate(late);
    if (has_safe_events()) (void)gate(early);
    open_gate(closed);
    ok(finish(waiter));
}

CASE(a_wait_for_later_work_does_not_hold_up_an_earlier_one) {
    need_prompt_events();
    weir_stream_t stream = acquire("A");
    gate_t *first = gate(stream);
    weir_event_t early = record(stream);
    gate_t *second = gate(stream);
    task_t *patient = start_event_wait(record(stream));
    eventually(others_are_asleep());
    task_t *waiter = start_event_wait(early);
    eventually(others_are_asleep());
    open_gate(first);
    ok(finish(waiter));
    open_gate(second);
    ok(finish(patient));
}

CASE(timed_waits_on_a_stream_that_hangs_do_not_use_up_events) {
    need_steering();
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    (void)native_of(stream);
    for (int i = 0; i < 40; i++) expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, SHORT));
    assert_in_range(stats_of(rig.device).live_events, 0, 10);
    task_t *waiter = start_stream_wait(stream);
    open_gate(closed);
    ok(finish(waiter));
}

static long own_sleeps(void) {
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_THREAD, &usage), 0);
    return usage.ru_nvcsw;
}

/* Any one round may sleep for a lock or a new thread, so one quiet round shows that none has to. On CUDA a call with a
 * timeout leaves the driver to a worker, and sleeps unless that answers at once. */
static bool asks_without_sleeping(void) {
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    weir_event_t event = record(stream);
    ok(weir_stream_submit(stream, return_code, &(int){0}, NULL));
    eventually(others_are_asleep());
    long before = own_sleeps();
    expect(WEIR_NOT_READY, weir_event_query(event));
    expect(WEIR_NOT_READY, weir_stream_query(stream));
    ok(weir_stream_release(stream));
    bool quiet = own_sleeps() == before;
    expect(WEIR_ERROR_EXHAUSTED, weir_stream_acquire(rig.device, NULL, 0, &stream));
    if (strcmp(rig.name, "cuda") != 0) quiet = own_sleeps() == before;
    open_gate(closed);
    ok(weir_device_synchronize(rig.device, LONG));
    return quiet;
}

CASE(queries_and_an_acquire_without_time_do_not_sleep) {
    reopen((weir_config_t){.pool_streams = 1});
    int rounds = 1;
    while (rounds < 100 && !asks_without_sleeping()) rounds++;
    assert_in_range(rounds, 1, 99);
}

static bool nothing_wakes(weir_notifier_t notifier) {
    long before = count_others_sleeps();
    return !is_readable(notifier, A_WHILE / WEIR_MS(1)) &&
           count_others_sleeps() - before <= 2 /* ThreadSanitizer has a thread */;
}

CASE(waiters_are_bounded_and_end_and_then_nothing_wakes) {
    enum { STREAMS = 100 };
    need_steering();
    reopen((weir_config_t){.pool_streams = STREAMS});
    gate_t *gates[STREAMS];
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    for (int i = 0; i < STREAMS; i++) {
        weir_stream_t stream = acquire("A");
        gates[i] = gate(stream);
        ok(weir_stream_notify(stream, notifier, take_notice, &notice));
    }
    bool has_queries = strcmp(rig.name, "xpu") != 0 && !simulator_lacks("stream_query");
    if (has_queries) assert_in_range(count_threads("weir-worker"), 1, STREAMS - 20);
    for (int i = STREAMS - 1; i >= 0; i--) {
        open_gate(gates[i]);
        dispatch_until(notifier, &notice.runs, STREAMS - i);
        ok(notice.status);
    }
    assert_works(default_stream());
    eventually(count_threads("weir-worker") == 0 && nothing_wakes(notifier));
}

CASE(a_fault_reaches_the_end_of_a_chain_longer_than_there_are_waiters) {
    enum { STREAMS = 100 };
    need_steering();
    reopen((weir_config_t){.pool_streams = STREAMS});
    for (int fails = 0; fails < 2; fails++) {
        weir_stream_t streams[STREAMS];
        gate_t *closed = gate(streams[0] = acquire("first"));
        for (int i = 1; i < STREAMS; i++) ok(weir_stream_wait_stream(streams[i] = acquire("next"), streams[i - 1]));
        task_t *waiter = start_stream_wait(streams[STREAMS - 1]);
        expect(WEIR_ERROR_TIMEOUT, weir_device_synchronize(rig.device, SHORT));
        if (fails) ok(weir_stream_abort(streams[0]));
        open_gate(closed);
        expect(fails ? WEIR_ERROR_ABORTED : WEIR_OK, finish(waiter));
        for (int i = 0; i < STREAMS; i++) ok(weir_stream_release(streams[i]));
        ok(weir_device_recover(rig.device, NULL, LONG));
    }
}

CASE(an_allocation_asks_once_about_each_stream_that_frees_wait_for) {
    need_steering();
    weir_stream_t streams[] = {acquire("A"), acquire("B")};
    void *blocks[400];
    (void)gate(streams[0]);
    (void)gate(streams[1]);
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = allocate(WEIR_MEMORY_DEVICE, 64);
    for (size_t i = 0; i < COUNT(blocks); i++) ok(weir_memory_free_after(rig.device, blocks[i], &streams[i % 2], 1));
    uint64_t before = calls();
    (void)allocate(WEIR_MEMORY_DEVICE, 64);
    assert_in_range(calls() - before, 1, 30);
}

CASE(an_acquire_with_room_asks_about_a_few_draining_slots) {
    enum { STREAMS = 200 };
    need_simulator();
    reopen((weir_config_t){.pool_streams = STREAMS + 1});
    for (int i = 0; i < STREAMS; i++) {
        weir_stream_t stream = acquire("A");
        (void)gate(stream);
        ok(weir_stream_release(stream));
    }
    eventually(others_are_asleep());
    uint64_t before = calls();
    (void)acquire("B");
    assert_in_range(calls() - before, 1, 40);
}

enum { BLOCK = 1 << 16 };

static weir_status_t churn(void *stream) {
    weir_status_t status = WEIR_OK;
    for (int i = 0; i < 20000 && status == WEIR_OK; i++) {
        void *block = NULL;
        status = weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, BLOCK, &block);
        if (status == WEIR_OK) status = weir_memory_free_after(rig.device, block, stream, 1);
    }
    return status;
}

CASE(an_allocation_sees_a_free_that_another_thread_is_carrying_out) {
    need_simulator();
    reopen((weir_config_t){.options = "sim.memory=131072"});
    weir_stream_t streams[] = {acquire("A"), acquire("B")};
    task_t *other = start(churn, &streams[1]);
    ok(churn(&streams[0]));
    ok(finish(other));
}

static weir_status_t close_at_once(void *arg) {
    (void)arg;
    return weir_runtime_close(rig.runtime, 0);
}

static void block_when_dropped(void *latch) {
    (void)block_on(latch);
}

CASE(close_waits_for_dropped_callbacks_however_long_they_take) {
    need(WEIR_CAP_ASYNC_HOST_FN | WEIR_CAP_ABORT);
    weir_stream_t stream = acquire("A");
    weir_notifier_t notifier = {0};
    weir_runtime_t other = open_another((weir_config_t){0});
    latch_t *latch = new_latch();
    ok(weir_notifier_create(other, &notifier));
    (void)gate(stream);
    ok(weir_stream_launch(stream, fail_work, latch,
                          &(weir_work_t){sizeof(weir_work_t), .dropped = block_when_dropped}));
    task_t *closer = start(close_at_once, NULL);
    await_arrival(latch);
    assert_false(is_readable(notifier, 2 * A_WHILE / WEIR_MS(1))); /* outlasts what dropped work gets to stop */
    assert_false(has_finished(closer));
    open_latch(latch);
    expect(WEIR_ERROR_TIMEOUT, finish(closer));
    ok(weir_runtime_close(other, LONG));
}

static weir_status_t recover(void *stream) {
    return weir_stream_recover(*(weir_stream_t *)stream, NULL, LONG);
}

CASE(recovery_runs_the_host_functions_ahead_of_a_fault_that_no_marker_follows) {
    need_simulator();
    need(WEIR_CAP_ASYNC_HOST_FN);
    reopen((weir_config_t){.options = "sim.failure_mode=continue", .max_events = 4});
    weir_stream_t stream = acquire("A");
    weir_stream_t other = acquire("B");
    atomic_int runs = 0;
    gate_t *closed = gate(stream);
    ok(weir_stream_launch(stream, bump, &runs, NULL));
    (void)gate(other);
    ok(weir_stream_wait_stream(stream, other));
    ok(weir_stream_abort(other));
    task_t *recovery = start(recover, &stream);
    eventually(others_are_asleep());
    open_gate(closed);
    ok(finish(recovery));
    assert_int_equal(runs, 1);
}

static int touch_another_device_and_fail(void *native, void *other) {
    void *block = NULL;
    (void)native;
    (void)weir_memory_alloc(*(weir_device_t *)other, WEIR_MEMORY_DEVICE, 64, &block);
    return 9000 + WEIR_ERROR_DEVICE_FAULT;
}

CASE(a_device_fault_sticks_after_a_call_on_another_device) {
    need_simulator();
    need_that(!simulator_lacks("repair"), "a repair");
    weir_device_t other = need_second_device();
    weir_device_info_t info = {.struct_size = sizeof info};
    ok(weir_device_recover(rig.device, NULL, LONG));
    expect(WEIR_ERROR_DEVICE_FAULT, weir_stream_submit(acquire("A"), touch_another_device_and_fail, &other, NULL));
    ok(weir_device_info(rig.device, &info));
    expect(WEIR_ERROR_DEVICE_FAULT, info.health);
}

static int launch_bump(void *native, void *runs) {
    return launch_kernel(native, bump, runs);
}

CASE(an_import_that_only_waits_and_submits_gives_events_back) {
    enum { STEPS = 2000 };
    need_steering();
    weir_stream_t upload = acquire("upload");
    weir_stream_t theirs;
    weir_event_t ready = new_event(0);
    static atomic_int runs;
    ok(weir_stream_import(rig.device, NULL, &theirs));
    for (int step = 1, before = runs; step <= STEPS; step++) {
        gate_t *closed = step % 8 == 0 ? gate(upload) : NULL; /* so that some waits are for pending recordings */
        ok(weir_event_record(ready, upload));
        ok(weir_stream_wait_event(theirs, ready));
        if (closed != NULL) open_gate(closed);
        eventually(runs - before == step - 1);
        ok(weir_stream_submit(theirs, launch_bump, &runs, NULL));
    }
    assert_in_range(info_of(theirs).completed, STEPS / 2, STEPS);
    assert_in_range(stats_of(rig.device).live_events, 1, STEPS / 4);
    ok(weir_stream_synchronize(theirs, LONG));
}

static weir_event_t failed_event(void) {
    weir_stream_t stream = acquire("failed");
    weir_event_t event = new_event(0);
    ok(weir_stream_abort(stream));
    expect(WEIR_ERROR_ABORTED, weir_event_record(event, stream));
    return event;
}

CASE(work_ahead_of_a_fault_is_seen_to_end_while_every_waiter_is_busy) {
    need_prompt_events();
    enum { BUSY = 70 };
    need_steering();
    reopen((weir_config_t){.pool_streams = BUSY + 2});
    weir_notifier_t notifier = new_notifier();
    static notice_t others;
    notice_t notices[2] = {0};
    for (int i = 0; i < BUSY; i++) {
        weir_stream_t busy = acquire("busy");
        (void)gate(busy);
        ok(weir_event_notify(record(busy), notifier, take_notice, &others));
    }
    weir_stream_t stream = acquire("A");
    weir_stream_t source = acquire("source");
    gate_t *closed = gate(stream);
    (void)gate(source);
    ok(weir_event_notify(record(stream), notifier, take_notice, &notices[0]));
    ok(weir_stream_wait_stream(stream, source));
    ok(weir_event_notify(record(stream), notifier, take_notice, &notices[1]));
    ok(weir_stream_abort(source));
    open_gate(closed);
    dispatch_until(notifier, &notices[1].runs, 1);
    ok(notices[0].status);
    expect(WEIR_ERROR_ABORTED, notices[1].status);
    expect(WEIR_ERROR_ABORTED, weir_stream_query(stream));
}

CASE(another_import_spares_the_healthy_work_of_a_released_one) {
    need_simulator();
    weir_stream_t stream;
    ok(weir_stream_import(rig.device, NULL, &stream));
    gate_t *closed = gate(stream);
    weir_event_t healthy = record(stream);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, SHORT));
    ok(weir_stream_wait_event(stream, failed_event()));
    ok(weir_stream_release(stream));
    ok(weir_device_refresh(rig.device));
    ok(weir_stream_import(rig.device, native_of(default_stream()), &stream));
    open_gate(closed);
    ok(weir_event_synchronize(healthy, LONG));
}

CASE(close_wakes_a_device_synchronize_that_drains_a_released_slot) {
    need_simulator();
    reopen((weir_config_t){.options = "sim.without=abort"});
    weir_stream_t stream = acquire("A");
    weir_event_t failed = failed_event();
    ok(weir_device_recover(
        rig.device, &(weir_recover_options_t){sizeof(weir_recover_options_t), .flags = WEIR_RECOVER_LEASES}, LONG));
    (void)gate(stream);
    (void)record(stream);
    ok(weir_stream_wait_event(stream, failed));
    expect(WEIR_ERROR_ABORTED, weir_stream_query(stream));
    ok(weir_stream_release(stream));
    task_t *waiter = start(synchronize_device, NULL);
    eventually(others_are_asleep());
    expect(WEIR_ERROR_TIMEOUT, weir_runtime_close(rig.runtime, 0));
    expect(WEIR_ERROR_ABORTED, finish(waiter));
}

typedef struct {
    weir_stream_t stream;
    latch_t *latch;
} held_submit_t;

static int synchronize_inside(void *native, void *arg) {
    const held_submit_t *held = arg;
    (void)native;
    (void)block_on(held->latch);
    (void)weir_stream_synchronize(held->stream, WEIR_FOREVER);
    return 0;
}

static weir_status_t submit_held(void *held) {
    return weir_stream_submit(((held_submit_t *)held)->stream, synchronize_inside, held, NULL);
}

static weir_status_t close_patiently(void *arg) {
    (void)arg;
    return weir_runtime_close(rig.runtime, WEIR_FOREVER);
}

CASE(close_ends_although_a_submit_function_on_an_import_synchronizes) {
    need_simulator();
    for (int aborted = 0; aborted < 2; aborted++) {
        held_submit_t held = {.latch = new_latch()};
        ok(weir_stream_import(rig.device, NULL, &held.stream));
        task_t *submitter = start(submit_held, &held);
        await_arrival(held.latch);
        if (aborted) ok(weir_stream_abort(held.stream));
        task_t *closer = start(close_patiently, NULL);
        eventually(others_are_asleep());
        open_latch(held.latch);
        ok(finish(submitter));
        ok(finish(closer));
        reopen((weir_config_t){0});
    }
}

CASE(close_does_not_wait_for_an_imports_work_that_a_wait_timed_out_on) {
    need_steering();
    weir_stream_t stream;
    latch_t *latch = new_latch();
    ok(weir_stream_import(rig.device, NULL, &stream));
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(NULL, block_on, latch), 0);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, SHORT));
    eventually(others_are_asleep());
    ok(finish(start(close_patiently, NULL)));
    open_latch(latch);
}

CASE(a_submit_on_a_bound_device_does_not_bind_it_again) {
    need_that(rig.fake != NULL, "a fake driver");
    static const char *const setters[] = {"cuCtxSetCurrent", "cuCtxPushCurrent_v2", "aclrtSetCurrentContext",
                                          "aclrtSetDevice", "xpu_set_device"};
    weir_stream_t stream = acquire("A");
    ok(weir_set_current_device(rig.device, 0));
    uint64_t counts[2] = {0};
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 100; i++) ok(weir_stream_submit(stream, return_code, &(int){0}, NULL));
        for (size_t i = 0; i < COUNT(setters); i++) counts[round] += rig.fake->calls(setters[i]);
    }
    assert_int_equal(counts[1], counts[0]);
}

/* It makes calls of its own, as a signal handler of Python's may. */
static bool interrupt_at_the_third(void *asked) {
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_device_count(rig.runtime, NULL));
    ok(weir_stream_synchronize(default_stream(), LONG));
    return ++*(int *)asked == 3;
}

#define expect_interrupted(status, call)                                                                               \
    do {                                                                                                               \
        int asked = 0;                                                                                                 \
        weir_set_interrupt(interrupt_at_the_third, &asked);                                                            \
        weir_status_t result = call;                                                                                   \
        weir_set_interrupt(NULL, NULL);                                                                                \
        expect(status, result);                                                                                        \
        assert_int_equal(asked, 3);                                                                                    \
    } while (0)

static weir_status_t flush_at(void *latch) {
    return (weir_status_t)block_on(latch);
}

CASE(a_thread_can_interrupt_its_own_waits_but_not_a_recovery) {
    need_steering();
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    weir_event_t event = record(stream);
    expect_interrupted(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, WEIR_FOREVER));
    expect_interrupted(WEIR_ERROR_TIMEOUT, weir_event_synchronize(event, WEIR_FOREVER));
    expect_interrupted(WEIR_ERROR_TIMEOUT, weir_device_synchronize(rig.device, WEIR_FOREVER));
    expect_interrupted(WEIR_ERROR_EXHAUSTED, weir_stream_acquire(rig.device, NULL, WEIR_FOREVER, &stream));
    if (!has(WEIR_CAP_ASYNC_HOST_FN))
        expect_interrupted(WEIR_ERROR_TIMEOUT, weir_stream_launch(stream, fail_work, NULL, NULL));
    int calls = 0;
    weir_set_interrupt(interrupt_at_the_third, &calls);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(stream, NULL, WEIR_MS(100)));
    weir_set_interrupt(NULL, NULL);
    assert_int_equal(calls, 0);
    open_gate(closed);

    latch_t *latch = new_latch();
    weir_import_options_t options = {sizeof options, .flush = flush_at, .arg = latch};
    ok(weir_stream_import_with(rig.device, foreign_stream(), &options, &stream));
    expect_interrupted(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, WEIR_FOREVER));
    expect_interrupted(WEIR_ERROR_TIMEOUT, weir_event_record(event, stream));
    for (int i = 0; i < 4; i++) open_latch(latch);
}

int main(int argc, char **argv) {
    choose_backend(argc, argv);
    const struct CMUnitTest tests[] = {
        TEST(waits_make_no_calls_while_they_last),
        TEST(a_wait_with_a_timeout_makes_a_few_calls),
        TEST(later_native_work_does_not_prolong_a_stream_synchronize),
        TEST(later_work_does_not_prolong_a_device_synchronize),
        TEST(a_wait_for_later_work_does_not_hold_up_an_earlier_one),
        TEST(timed_waits_on_a_stream_that_hangs_do_not_use_up_events),
        TEST(queries_and_an_acquire_without_time_do_not_sleep),
        TEST(waiters_are_bounded_and_end_and_then_nothing_wakes),
        TEST(a_fault_reaches_the_end_of_a_chain_longer_than_there_are_waiters),
        TEST(an_allocation_asks_once_about_each_stream_that_frees_wait_for),
        TEST(an_acquire_with_room_asks_about_a_few_draining_slots),
        TEST(an_allocation_sees_a_free_that_another_thread_is_carrying_out),
        TEST(close_waits_for_dropped_callbacks_however_long_they_take),
        TEST(recovery_runs_the_host_functions_ahead_of_a_fault_that_no_marker_follows),
        TEST(a_device_fault_sticks_after_a_call_on_another_device),
        TEST(an_import_that_only_waits_and_submits_gives_events_back),
        TEST(work_ahead_of_a_fault_is_seen_to_end_while_every_waiter_is_busy),
        TEST(another_import_spares_the_healthy_work_of_a_released_one),
        TEST(close_wakes_a_device_synchronize_that_drains_a_released_slot),
        TEST(close_ends_although_a_submit_function_on_an_import_synchronizes),
        TEST(close_does_not_wait_for_an_imports_work_that_a_wait_timed_out_on),
        TEST(a_submit_on_a_bound_device_does_not_bind_it_again),
        TEST(a_thread_can_interrupt_its_own_waits_but_not_a_recovery),
    };
    return cmocka_run_group_tests_name("waits", tests, NULL, NULL);
}
