/* Fails the Nth allocation, thread or backend call of one program, once or from then on, for N = 1, 2, ... until a run
 * fails nothing. Each gives the right result or the error for what was failed, with no leak, hang or lost callback. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <weir/observe.h>
#include <weir/tensor.h>

#include "base/handle.h"
#include "wraps.h"

typedef enum { NOTHING, ALLOCATION, THREAD, BACKEND_CALL } victim_t;

static struct {
    victim_t victim;
    long nth;
    bool persistent;
    bool spares_the_close;
    const char *options;

    bool hurt; /* some call has given the error, so later ones may fail in turn */
    char complaint[1024];
    atomic_int callbacks_owed;
    atomic_bool abandoned;
    weir_runtime_t runtime;
    weir_device_t device;
    weir_stream_t streams[2];
    weir_notifier_t notifier;
    weir_event_t captured;
    bool capturing; /* perhaps still */
} run;

static bool judge(weir_status_t wanted, weir_status_t status, const char *call) {
    static const weir_status_t errors[] = {WEIR_OK, WEIR_ERROR_OUT_OF_MEMORY, WEIR_ERROR_EXHAUSTED, WEIR_ERROR_BACKEND};
    if (status == wanted) return true;
    if (status == errors[run.victim] && status != WEIR_OK) run.hurt = true;
    bool follows = run.hurt && status != WEIR_ERROR_TIMEOUT && status != WEIR_ERROR_INVALID_ARGUMENT &&
                   status != WEIR_ERROR_DEVICE_LOST;
    if (!follows && run.complaint[0] == '\0') {
        (void)snprintf(run.complaint, sizeof run.complaint, "%s gave %s: %.600s", call, weir_status_name(status),
                       weir_last_error());
    }
    return false;
}

#define try(call) judge(WEIR_OK, call, #call)
#define insist(condition) (void)judge(WEIR_OK, (condition) ? WEIR_OK : WEIR_ERROR_INVALID_ARGUMENT, #condition)

static int pay(void *arg) {
    atomic_fetch_sub(&run.callbacks_owed, 1);
    return arg != NULL ? FAULT_CODE : 0;
}

static void pay_dropped(void *arg) {
    (void)pay(arg);
}

static void pay_notified(weir_status_t status, void *arg) {
    (void)status;
    (void)pay(arg);
}

static void launch(weir_stream_t stream, bool failing) {
    weir_status_t status = weir_stream_launch(stream, pay, failing ? &run : NULL,
                                              &(weir_work_t){sizeof(weir_work_t), .dropped = pay_dropped});
    if (status != WEIR_ERROR_STREAM_FAULT && try(status)) run.callbacks_owed++;
}

static void use_the_pool(void) {
    weir_acquire_options_t high = {sizeof high, "high", WEIR_PRIORITY_HIGH, 0};
    weir_pool_info_t info = {.struct_size = sizeof info};
    weir_stream_t stream = {0};
    weir_guard_t guard;
    try(weir_set_current_device(run.device, 0));
    try(weir_stream_acquire(run.device, NULL, 0, &run.streams[0]));
    if (try(weir_stream_acquire(run.device, NULL, 0, &stream))) {
        if (try(weir_guard_enter(&guard, stream))) try(weir_guard_exit(&guard));
        launch(stream, false);
        try(weir_stream_synchronize(stream, LONG));
        try(weir_stream_release(stream));
    }
    try(weir_pool_info(run.device, &info));
    try(weir_stream_acquire(run.device, &high, run.hurt ? 0 : LONG, &run.streams[1]));
    void *native = NULL;
    if (try(weir_stream_shared(run.device, WEIR_PRIORITY_NORMAL, &stream)) &&
        try(weir_stream_native(stream, &native)) && try(weir_stream_import(run.device, native, &stream))) {
        try(weir_stream_synchronize(stream, LONG));
        try(weir_stream_release(stream));
    }
}

static void copy_between_streams(void) {
    static const weir_tensor_desc_t desc = {sizeof desc, {2, 2}, 2, 2, 0, WEIR_LAYOUT_FRACTAL_NZ};
    static char results[2][8];
    char *memory = NULL;
    weir_event_t event = {0};
    memset(results, 0, sizeof results);
    if (!try(weir_memory_alloc(run.device, WEIR_MEMORY_DEVICE, 1024, (void **)&memory))) return;
    bool copied = try(weir_stream_fill(run.streams[0], memory, '!', 64)) &&
                  try(weir_stream_copy(run.streams[0], memory, "weir", 4, WEIR_COPY_TO_DEVICE)) &&
                  try(weir_tensor_upload(run.streams[0], &desc, memory + 512, "a tensor")) &&
                  try(weir_event_create(run.device, WEIR_EVENT_TIMING, &event)) &&
                  try(weir_event_record(event, run.streams[0])) && try(weir_stream_wait_event(run.streams[1], event)) &&
                  try(weir_stream_copy(run.streams[1], results[0], memory, 5, WEIR_COPY_TO_HOST)) &&
                  try(weir_tensor_download(run.streams[1], &desc, results[1], memory + 512)) &&
                  try(weir_stream_synchronize(run.streams[1], LONG));
    if (copied) insist(memcmp(results, "weir!\0\0\0a tensor", sizeof results) == 0);
    try(weir_memory_free_after(run.device, memory, run.streams, 2));
    try(weir_event_destroy(event));
}

static void swap_blocks(void) {
    static _Alignas(4096) char pages[4096][4096]; /* an abandoned runtime keeps its page */
    static size_t used;
    char *registered = pages[used++ % COUNT(pages)];
    static char pageable[2][8];
    char *memory = NULL;
    memset(pageable, 0, sizeof pageable);
    if (!try(weir_memory_alloc(run.device, WEIR_MEMORY_DEVICE, 256, (void **)&memory))) return;
    const weir_copy_range_t in[] = {{memory, "out", 4}, {memory + 64, registered, 64}};
    const weir_copy_range_t out[] = {{pageable[0], memory, 4}, {registered + 64, memory + 64, 64}};
    bool known = try(weir_memory_register(run.device, registered, 128, 0));
    bool copied = try(weir_stream_copy_batch(run.streams[0], in, 2, WEIR_COPY_TO_DEVICE)) &&
                  try(weir_stream_copy_batch(run.streams[0], out, 2, WEIR_COPY_TO_HOST)) &&
                  try(weir_stream_copy(run.streams[0], memory + 128, pageable[0], 4, WEIR_COPY_TO_DEVICE)) &&
                  try(weir_stream_copy(run.streams[0], pageable[1], memory + 128, 4, WEIR_COPY_TO_HOST)) &&
                  try(weir_stream_synchronize(run.streams[0], LONG));
    if (copied) insist(strcmp(pageable[1], "out") == 0);
    if (known) try(weir_memory_unregister(run.device, registered, LONG));
}

static void capture_and_launch(void) {
    weir_device_info_t info = {.struct_size = sizeof info};
    weir_graph_t graph = {0};
    void *memory = NULL;
    if (!try(weir_device_info(run.device, &info)) || (info.capabilities & WEIR_CAP_CAPTURE) == 0 ||
        !try(weir_memory_alloc(run.device, WEIR_MEMORY_DEVICE, 64, &memory)) ||
        !try(weir_capture_begin(run.streams[0], 0)))
        return;
    run.capturing = true;
    try(weir_stream_fill(run.streams[0], memory, 1, 64));
    try(weir_event_create(run.device, 0, &run.captured));
    try(weir_event_record(run.captured, run.streams[0]));
    if (!try(weir_capture_end(run.streams[0], &graph))) return;
    try(weir_graph_launch(graph, run.streams[0], NULL));
    try(weir_graph_destroy(graph));
}

static void be_notified(void) {
    int descriptor = -1;
    launch(run.streams[0], false);
    if (!try(weir_notifier_create(run.runtime, &run.notifier)) || !try(weir_notifier_fd(run.notifier, &descriptor)))
        return;
    if (!try(weir_stream_notify(run.streams[0], run.notifier, pay_notified, NULL))) return;
    run.callbacks_owed++;
    insist(poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, (int)(LONG / WEIR_MS(1))) == 1);
    try(weir_notifier_dispatch(run.notifier, NULL));
}

static void fault_and_recover(void) {
    weir_recover_options_t options = {sizeof options, "a sweep",
                                      strcmp(rig.backend, "sim") == 0 ? "sim.failure_mode=continue" : NULL, 0};
    launch(run.streams[0], true);
    launch(run.streams[0], false);
    if (try(weir_stream_notify(run.streams[0], run.notifier, pay_notified, NULL))) run.callbacks_owed++;
    try(weir_stream_wait_stream(run.streams[1], run.streams[0]));
    (void)judge(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(run.streams[1], LONG), "a wait for the fault");
    try(weir_stream_recover(run.streams[0], &options, LONG));
    try(weir_stream_release(run.streams[1]));
    try(weir_device_stop(run.device, 0));
    try(weir_device_recover(run.device, &options, LONG));
    try(weir_device_synchronize(run.device, LONG));
}

static void arm(long nth) {
    injector_t *injector = run.victim == THREAD ? &failing_threads : &failing_allocations;
    injector->persistent = run.persistent;
    if (run.victim == ALLOCATION || run.victim == THREAD) injector->countdown = nth;
    if (run.victim == BACKEND_CALL) (void)weir_sim_fail_call(run.runtime, (uint64_t)nth, run.persistent);
}

/* Whatever happened, recovery must leave a device that works. A waiter may first have a failure to hand in. */
static void check_that_it_works_again(void) {
    static const weir_recover_options_t options = {sizeof options, .flags = WEIR_RECOVER_LEASES};
    weir_stream_t stream = {0};
    weir_status_t status = WEIR_ERROR_BACKEND;
    arm(0);
    if (run.capturing) (void)weir_capture_end(run.streams[0], &(weir_graph_t){0});
    for (int tries = 0; tries < 8 && status == WEIR_ERROR_BACKEND; tries++)
        status = weir_device_recover(run.device, &options, LONG);
    insist(status == WEIR_OK);
    insist(weir_default_stream(run.device, &stream) == WEIR_OK);
    launch(stream, false);
    insist(weir_stream_synchronize(stream, LONG) == WEIR_OK);
}

static void note_abandonment(weir_log_level_t level, const char *message, void *arg) {
    (void)arg;
    if (level == WEIR_LOG_WARNING && strstr(message, "close abandons") != NULL) run.abandoned = true;
}

static void run_program(void *arg) {
    weir_config_t config = {
        .options = run.options, .log = note_abandonment, .pool_streams = 2, .wait_policy = WEIR_WAIT_BLOCK};
    weir_trace_t trace;
    if (run.victim != BACKEND_CALL) arm(run.nth);
    if (!try(try_to_open(config, &run.runtime))) {
        arm(0);
        return;
    }
    if (run.victim == BACKEND_CALL) arm(run.nth);
    try(weir_device_get(run.runtime, 0, &run.device));
    if (arg != NULL && try(weir_trace_open(run.runtime, "/dev/null", &trace))) try(weir_trace_enable(trace, true));
    use_the_pool();
    copy_between_streams();
    swap_blocks();
    capture_and_launch();
    be_notified();
    fault_and_recover();
    if (run.spares_the_close) check_that_it_works_again();
    launch(run.streams[0], false);
    try(weir_runtime_close(run.runtime, LONG));
    arm(0);
}

static uint64_t count_native_objects(void) {
    weir_sim_stats_t stats = stats_of(rig.device);
    return stats.live_streams + stats.live_events + stats.live_bytes;
}

/* The tables of handles keep their memory for good, so that is left out. */
static long count_blocks(void) {
    long blocks = live_blocks;
    for (int kind = 0; kind < WEIR__HANDLE_KINDS; kind++) {
        const weir__table_t *table = weir__table_of((weir__handle_kind_t)kind);
        for (int chunk = 0; table != NULL && chunk < WEIR__CHUNKS; chunk++) blocks -= table->chunks[chunk] != NULL;
    }
    return blocks - count_threads("weir-sim"); /* and each of the simulator's workers has a block */
}

enum { PERSISTENT = 1, IN_THE_CLOSE_TOO = 2, OBSERVED = 4, VARIANTS = 8 };

static bool may_abandon(int variant) {
    return (variant & PERSISTENT) != 0 && (variant & IN_THE_CLOSE_TOO) != 0;
}

/* The workers of an abandoned runtime free their blocks late, so the variants that may abandon one run last. */
static bool abandoned_some;

/* Only a close that is failed for good may keep anything, and then it must say so. */
static void check_for_leaks(uint64_t objects_before, long blocks_before) {
    eventually(count_threads("weir-reaper") + count_threads("weir-trace") == 0);
    if (run.abandoned) {
        insist(run.persistent && !run.spares_the_close);
        abandoned_some = true;
    } else {
        insist(count_native_objects() == objects_before);
        insist(abandoned_some ? count_blocks() <= blocks_before : count_blocks() == blocks_before);
    }
    insist(run.callbacks_owed == 0);
    insist(stats_of(rig.device).misuses == 0);
}

/* On a thread of its own, whose state is then made afresh. False if nothing was failed. */
static bool run_once(victim_t victim, long nth, int variant) {
    uv_thread_t thread;
    memset(&run, 0, sizeof run);
    run.victim = victim;
    run.nth = nth;
    run.persistent = (variant & PERSISTENT) != 0;
    run.spares_the_close = (variant & IN_THE_CLOSE_TOO) == 0;
    run.options = (variant & OBSERVED) != 0 ? "check=races" : NULL;
    failing_allocations.fired = failing_threads.fired = false;
    uint64_t objects = count_native_objects();
    uint64_t calls = stats_of(rig.device).backend_calls;
    long blocks = count_blocks();
    uint64_t hung = uv_hrtime() + LONG;
    assert_int_equal(uv_thread_create(&thread, run_program, (variant & OBSERVED) != 0 ? &run : NULL), 0);
    assert_int_equal(uv_thread_join(&thread), 0);
    insist(uv_hrtime() < hung);
    check_for_leaks(objects, blocks);
    if (run.complaint[0] != '\0') fail_msg("failing number %ld, variant %d: %s", nth, variant, run.complaint);
    if (victim != BACKEND_CALL) return failing_allocations.fired || failing_threads.fired;
    return stats_of(rig.device).backend_calls - calls >= (uint64_t)nth;
}

static void sweep(victim_t victim, bool abandoning) {
    static const long at_least[] = {[ALLOCATION] = 20, [THREAD] = 1, [BACKEND_CALL] = 30};
    for (int variant = 0; variant < VARIANTS; variant++) {
        if (may_abandon(variant) != abandoning) continue;
        long nth = 1;
        while (run_once(victim, nth, variant)) nth++;
        print_message("variant %d: %ld runs\n", variant, nth);
        assert_true(nth > at_least[victim]);
    }
}

CASE(allocations_fail) {
    sweep(ALLOCATION, false);
}

CASE(threads_fail) {
    sweep(THREAD, false);
}

CASE(backend_calls_fail) {
    need_simulator();
    sweep(BACKEND_CALL, false);
}

CASE(the_close_fails_for_good) {
    sweep(ALLOCATION, true);
    sweep(THREAD, true);
    if (rig.simulated) sweep(BACKEND_CALL, true);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(allocations_fail), cmocka_unit_test(threads_fail),
                                       cmocka_unit_test(backend_calls_fail),
                                       cmocka_unit_test(the_close_fails_for_good)};
    choose_backend(argc, argv);
    return cmocka_run_group_tests_name("sweeps", tests, rig_setup, NULL); /* each run checks for its own leaks */
}
