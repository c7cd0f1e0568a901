/* Threads that use, break, recover and close the same objects at random. The sanitizers and the rig do most of the
 * judging; here, every accepted callback must run exactly once, and every status must be one that the call can give.
 * Usage: stress_threads [BACKEND OPTIONS] */
#include <stdio.h>
#include <weir/observe.h>

#include "rig.h"

enum { THREADS = 8, SHARED = 4, ROUNDS = 1500 };

typedef struct {
    _Atomic uint64_t streams[SHARED];
    _Atomic uint64_t events[SHARED];
    weir_notifier_t notifier;
    atomic_int callbacks_owed;
    atomic_int rounds;
    atomic_uint seed;
} arena_t;

static int pay(void *arena) {
    atomic_fetch_sub(&((arena_t *)arena)->callbacks_owed, 1);
    return 0;
}

static void pay_dropped(void *arena) {
    (void)pay(arena);
}

static void pay_notified(weir_status_t status, void *arena) {
    (void)status;
    (void)pay(arena);
}

static weir_status_t owe_if_accepted(arena_t *arena, weir_status_t status) {
    if (status == WEIR_OK) atomic_fetch_add(&arena->callbacks_owed, 1);
    return status;
}

static weir_status_t swap_stream(_Atomic uint64_t *shared, unsigned dice) {
    weir_acquire_options_t options = {sizeof options, "shared", (weir_priority_t)(dice % 2), dice / 2 % 2};
    weir_stream_t fresh;
    weir_status_t status = weir_stream_acquire(rig.device, &options, 0, &fresh);
    return status == WEIR_OK ? weir_stream_release((weir_stream_t){atomic_exchange(shared, fresh.id)}) : status;
}

static weir_status_t swap_event(_Atomic uint64_t *shared, unsigned dice) {
    weir_event_t fresh;
    weir_status_t status = weir_event_create(rig.device, dice % 2, &fresh);
    return status == WEIR_OK ? weir_event_destroy((weir_event_t){atomic_exchange(shared, fresh.id)}) : status;
}

static weir_status_t copy_and_free(weir_stream_t stream, unsigned dice) {
    void *memory = NULL;
    weir_status_t status = weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, sizeof dice, &memory);
    if (status == WEIR_OK) status = weir_stream_copy(stream, memory, &dice, sizeof dice, WEIR_COPY_TO_DEVICE);
    return status == WEIR_OK ? weir_memory_free_after(rig.device, memory, &stream, 1) : status;
}

static weir_status_t submit_a_run(weir_stream_t stream, unsigned count) {
    weir_status_t status = WEIR_OK;
    while (status == WEIR_OK && count-- > 0) status = weir_stream_submit(stream, return_code, &(int){0}, NULL);
    return status;
}

static weir_status_t make_trouble(weir_stream_t stream, unsigned dice) {
    weir_recover_options_t options = {sizeof options, .flags = dice / 16 % 4};
    switch (dice % 16) {
    case 0:
        return weir_stream_abort(stream);
    case 1:
        return rig.simulated ? weir_sim_fault(stream, WEIR_ERROR_STREAM_FAULT, 1) : WEIR_OK;
    case 2:
        return weir_stream_launch(stream, fail_work, NULL, NULL);
    case 3:
        return dice / 16 % 4 == 0 ? weir_device_stop(rig.device, 0) : WEIR_OK;
    case 4:
        return dice / 16 % 4 == 0 && rig.simulated && !simulator_lacks("repair")
                   ? weir_sim_fault(stream, WEIR_ERROR_DEVICE_FAULT, 2)
                   : WEIR_OK;
    case 5:
    case 6:
    case 7:
    case 8:
        return weir_device_recover(rig.device, &options, SHORT);
    default:
        return weir_stream_recover(stream, &options, SHORT);
    }
}

static weir_status_t act(arena_t *arena, unsigned dice) {
    _Atomic uint64_t *shared_stream = &arena->streams[dice % SHARED];
    _Atomic uint64_t *shared_event = &arena->events[dice / SHARED % SHARED];
    weir_stream_t stream = {atomic_load(shared_stream)};
    weir_event_t event = {atomic_load(shared_event)};
    weir_work_t work = {sizeof work, .dropped = pay_dropped};
    unsigned rest = dice >> 8;
    switch (dice >> 4 & 15) {
    case 0:
        return swap_stream(shared_stream, rest);
    case 1:
        return swap_event(shared_event, rest);
    case 2:
        return submit_a_run(stream, rest % 16);
    case 3:
        return owe_if_accepted(arena, weir_stream_launch(stream, pay, arena, &work));
    case 4:
    case 5:
        return weir_event_record(event, stream);
    case 6:
        return weir_stream_wait_event(stream, event);
    case 7:
        return weir_event_synchronize(event, WEIR_FOREVER);
    case 8:
        return weir_stream_synchronize(stream, WEIR_FOREVER);
    case 9:
        return rest % 2 == 0 ? weir_stream_query(stream) : weir_device_synchronize(rig.device, SHORT);
    case 10:
        return owe_if_accepted(arena, weir_stream_notify(stream, arena->notifier, pay_notified, arena));
    case 11:
        return weir_notifier_dispatch(arena->notifier, NULL);
    case 12:
        return weir_set_current_stream(stream, NULL);
    case 13:
        return copy_and_free(stream, dice);
    default:
        return make_trouble(stream, rest);
    }
}

static weir_status_t play(void *arg) {
    arena_t *arena = arg;
    uint64_t state = atomic_fetch_add(&arena->seed, 1);
    for (int count = 0; weir_device_count(rig.runtime, &count) == WEIR_OK; atomic_fetch_add(&arena->rounds, 1)) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        weir_status_t status = act(arena, (unsigned)(state >> 33));
        if (status != WEIR_ERROR_BACKEND && status != WEIR_ERROR_INVALID_ARGUMENT && status != WEIR_ERROR_DEVICE_LOST)
            continue;
        (void)fprintf(stderr, "%s\n", weir_last_error());
        atomic_fetch_add(&arena->rounds, THREADS * ROUNDS);
        return status;
    }
    return WEIR_OK;
}

static void start_tracing(void) {
    weir_trace_t trace;
    ok(weir_trace_open(rig.runtime, "/dev/null", &trace));
    ok(weir_trace_enable(trace, true));
}

CASE(threads_use_recover_and_close_the_same_objects) {
    static const char *const drivers[] = {"",
                                          "sim.failure_mode=continue",
                                          "sim.without=all",
                                          "sim.without=event_reuse",
                                          "sim.without=stream_query+event_query",
                                          "check=races"};
    static arena_t arena;
    const char *given = rig.options;
    unsigned kinds = rig.simulated ? COUNT(drivers) : 1;
    for (unsigned run = 0; run < 2 * kinds * scale(); run++) {
        bool patient = run / kinds % 2 == 0;
        if (rig.simulated) rig.options = drivers[run % kinds];
        reopen((weir_config_t){.pool_streams = 12, .max_events = 32});
        arena = (arena_t){.notifier = new_notifier(), .seed = first_seed() + run * THREADS};
        print_message("seeds from %u, options \"%s\"\n", first_seed() + run * THREADS, rig.options);
        if (run % 5 == 1) start_tracing();
        for (int i = 0; i < SHARED; i++) {
            arena.streams[i] = acquire("shared").id;
            arena.events[i] = new_event(0).id;
        }
        task_t *tasks[THREADS];
        for (int i = 0; i < THREADS; i++) tasks[i] = start(play, &arena);
        eventually(arena.rounds >= THREADS * ROUNDS);
        weir_status_t status = weir_runtime_close(rig.runtime, patient ? LONG : 0);
        for (int i = 0; i < THREADS; i++) ok(finish(tasks[i]));
        if (patient || status != WEIR_ERROR_TIMEOUT) ok(status);
        eventually(count_threads("weir-reaper") == 0);
        assert_int_equal(arena.callbacks_owed, 0);
        restart_rig();
    }
    rig.options = given;
}

static weir_status_t submit_many(void *stream) {
    return submit_a_run(*(const weir_stream_t *)stream, 20000);
}

CASE(submits_from_many_threads_are_each_counted_once) {
    static weir_stream_t stream;
    stream = acquire("shared");
    task_t *tasks[THREADS];
    for (int i = 0; i < THREADS; i++) tasks[i] = start(submit_many, &stream);
    while (!has_finished(tasks[0])) ok(weir_stream_synchronize(stream, LONG));
    for (int i = 0; i < THREADS; i++) ok(finish(tasks[i]));
    ok(weir_stream_synchronize(stream, LONG));
    ok(submit_many(&stream)); /* alone, it surely does without the lock */
    ok(weir_stream_synchronize(stream, LONG));
    assert_int_equal(info_of(stream).submitted, (THREADS + 1) * 20000);
    assert_int_equal(info_of(stream).completed, (THREADS + 1) * 20000);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        TEST(threads_use_recover_and_close_the_same_objects),
        TEST(submits_from_many_threads_are_each_counted_once),
    };
    choose_backend(argc, argv);
    return cmocka_run_group_tests_name("threads", tests, NULL, NULL);
}
