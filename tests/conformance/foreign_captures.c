/* Living beside the captures that a framework begins behind Weir's back. A capture that Weir had harmed would not end
 * well, and on the simulator and the fakes the teardown counts each broken rule. */
#include <weir/observe.h>
#include <weir/tensor.h>

#include "suite.h"

enum { SIZE = 1024 };

typedef enum { IMPORTED, LEASED, IN_A_SUBMIT_FUNCTION, PLACES } place_t;

static struct {
    weir_stream_t stream; /* the runtime under test's handle */
    void *native;
    weir_stream_t frameworks;
    char *on_device;
    char *pinned;
} capture;

static int begin_here(void *native, void *arg) {
    (void)arg;
    capture.frameworks = begin_foreign_capture(native);
    return 0;
}

static void begin(void) {
    ok(capture.native != NULL ? (weir_status_t)begin_here(capture.native, NULL)
                              : weir_stream_submit(capture.stream, begin_here, NULL, NULL));
}

static uint64_t count_captured(void) {
    return rig.fake != NULL ? rig.fake->calls("captured") : 0;
}

static void end_and_launch(void) {
    ok(weir_graph_launch(end_capture(capture.frameworks), capture.frameworks, NULL));
    ok(weir_stream_synchronize(capture.frameworks, LONG));
}

/* In each mode and place, plainly and with the tracer and the race checker. */
static void in_every_way(void (*run)(void)) {
    need(WEIR_CAP_CAPTURE);
    for (int way = 0; way < CAPTURE_MODES * PLACES * 2; way++) {
        weir_trace_t trace;
        if (way % 2 == 1) reopen((weir_config_t){.options = "check=races"});
        if (way % 2 == 1) ok(weir_trace_open(rig.runtime, "/dev/null", &trace));
        if (way % 2 == 1) ok(weir_trace_enable(trace, true));
        set_capture_mode(way / 2 / PLACES);
        place_t place = way / 2 % PLACES;
        capture.stream = acquire_on(place == IMPORTED ? guest_device() : rig.device, "captured");
        capture.native = place != IN_A_SUBMIT_FUNCTION ? native_of(capture.stream) : NULL;
        if (place == IMPORTED) ok(weir_stream_import(rig.device, capture.native, &capture.stream));
        capture.on_device = allocate(WEIR_MEMORY_DEVICE, SIZE);
        capture.pinned = memset(allocate(WEIR_MEMORY_PINNED_HOST, SIZE), 0, SIZE);
        run();
        ok(weir_stream_release(capture.frameworks));
        ok(weir_stream_synchronize(capture.stream, LONG));
        if (rig.fake != NULL) assert_int_equal(rig.fake->capture_mode(), GLOBAL_MODE);
        restart_rig();
    }
}

#define refused(call, why) (expect(WEIR_ERROR_CAPTURING, call), expect_message(why))

static void try_what_cannot_be_replayed(void) {
    static const weir_tensor_desc_t desc = {sizeof desc, {2, 2}, 2, 2, 0, WEIR_LAYOUT_FRACTAL_NZ};
    weir_stream_t stream = capture.stream;
    char pageable[64] = "";
    atomic_int runs = 0;
    bool capturing = false;
    ok(weir_capture_begin(default_stream(), 0));
    weir_graph_t graph = end_capture(default_stream());
    begin();
    uint64_t submitted = info_of(stream).submitted;
    ok(weir_stream_is_capturing(stream, &capturing));
    assert_true(capturing);
    refused(weir_stream_launch(stream, bump, &runs, NULL), has(WEIR_CAP_ASYNC_HOST_FN) ? "host function" : "queue");
    refused(weir_stream_copy(stream, capture.on_device, pageable, 64, WEIR_COPY_TO_DEVICE), "pinned");
    refused(weir_stream_copy(stream, pageable, capture.on_device, 64, WEIR_COPY_TO_HOST),
            has(WEIR_CAP_ASYNC_HOST_FN) ? "pinned" : "is capturing");
    refused(weir_tensor_upload(stream, &desc, capture.on_device, capture.pinned), "is capturing");
    refused(weir_stream_query(stream), "queried");
    refused(weir_stream_synchronize(stream, LONG), "synchronized");
    refused(weir_stream_notify(stream, new_notifier(), take_notice, NULL), "no end");
    refused(weir_memory_free_after(rig.device, capture.on_device, &stream, 1), "may use the memory");
    refused(weir_stream_abort(stream), "aborted");
    refused(weir_stream_recover(stream, NULL, LONG), "recovered");
    refused(weir_capture_begin(stream, 0), "nest");
    refused(weir_graph_launch(graph, stream, NULL), "another");
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_capture_end(stream, &graph));
    if (info_of(stream).kind != WEIR_STREAM_IMPORTED) {
        refused(weir_device_synchronize(rig.device, LONG), "stream \"captured\"");
        refused(weir_device_recover(rig.device, NULL, LONG), "stream \"captured\"");
        refused(weir_runtime_close(rig.runtime, LONG), "stream \"captured\"");
    }
    ok(weir_stream_submit(stream, return_code, &(int){0}, NULL));
    ok(weir_stream_fill(stream, capture.on_device, 'a', SIZE));
    ok(weir_stream_copy(stream, capture.pinned, capture.on_device, SIZE, WEIR_COPY_TO_HOST));
    assert_int_equal(info_of(stream).submitted, submitted);
    if (rig.fake != NULL) assert_int_equal(count_captured(), 2);
    end_and_launch();
    assert_int_equal(capture.pinned[SIZE - 1], 'a');
    assert_int_equal(runs, 0);
    assert_works(stream);
}

CASE(what_cannot_be_replayed_is_refused_and_only_what_was_asked_for_is_captured) {
    in_every_way(try_what_cannot_be_replayed);
}

static weir_status_t use_another_stream(void *arg) {
    char text[8] = "";
    void *memory = NULL;
    weir_stream_t stream = {0};
    weir_status_t status = weir_stream_acquire(rig.device, NULL, LONG, &stream);
    if (status == WEIR_OK) status = weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, 64, &memory);
    if (status == WEIR_OK) status = weir_stream_copy(stream, memory, "as usual", 8, WEIR_COPY_TO_DEVICE);
    if (status == WEIR_OK) status = weir_stream_copy(stream, text, (char *)memory + 3, 5, WEIR_COPY_TO_HOST);
    if (status == WEIR_OK) status = weir_memory_free_after(rig.device, memory, &stream, 1);
    if (status == WEIR_OK) status = weir_stream_synchronize(stream, LONG);
    if (status == WEIR_OK) status = weir_stream_recover(stream, NULL, LONG);
    if (status == WEIR_OK) status = weir_stream_release(stream);
    if (status == WEIR_OK) status = weir_device_refresh(rig.device);
    if (status == WEIR_OK) status = weir_pool_info(rig.device, arg);
    return status == WEIR_OK && strcmp(text, "usual") != 0 ? WEIR_ERROR_BACKEND : status;
}

static bool is_allocated(const void *memory) {
    weir_allocation_info_t info = {.struct_size = sizeof info};
    ok(weir_memory_free(rig.device, allocate(WEIR_MEMORY_DEVICE, 2 * SIZE)));
    ok(weir_memory_find(rig.runtime, memory, &info));
    return info.start == memory && info.size == SIZE;
}

static void go_on_beside_it(void) {
    weir_pool_info_t pool = {.struct_size = sizeof pool};
    weir_notifier_t notifier = new_notifier();
    notice_t notices[2] = {0};
    gate_t *held = gate(capture.stream);
    ok(weir_stream_notify(capture.stream, notifier, take_notice, &notices[0]));
    ok(weir_memory_free_after(rig.device, capture.on_device, &capture.stream, 1));
    weir_event_t before = record(capture.stream);
    ok(weir_stream_wait_event(default_stream(), before));
    ok(weir_stream_notify(default_stream(), notifier, take_notice, &notices[1]));
    begin();
    assert_true(is_allocated(capture.on_device));
    expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(before, SHORT));
    open_gate(held);
    ok(use_another_stream(&pool));
    ok(finish(start(use_another_stream, &pool)));
    for (int i = 0; i < 2; i++) dispatch_until(notifier, &notices[i].runs, 1), ok(notices[i].status);
    ok(weir_event_synchronize(before, LONG));
    eventually(!is_allocated(capture.on_device));
    assert_int_equal(count_captured(), 0);
    end_and_launch();
}

CASE(other_streams_and_earlier_work_go_on_beside_a_capture) {
    need_prompt_events();
    in_every_way(go_on_beside_it);
}

static void fork_a_lease(void) {
    weir_stream_t fork = acquire("fork");
    gate_t *held = gate(fork);
    begin();
    ok(weir_stream_wait_stream(fork, capture.stream));
    ok(weir_stream_fill(fork, capture.on_device, 'f', SIZE));
    ok(weir_stream_wait_stream(capture.stream, fork));
    ok(weir_stream_copy(capture.stream, capture.pinned, capture.on_device, SIZE, WEIR_COPY_TO_HOST));
    ok(weir_stream_release(fork));
    open_gate(held);
    ok(weir_device_refresh(rig.device));
    assert_int_equal(pool_flags().draining, 1);
    if (rig.fake != NULL) assert_int_equal(count_captured(), 6);
    end_and_launch();
    assert_int_equal(capture.pinned[0], 'f');
    eventually(pool_flags().draining == 0);
}

CASE(a_lease_joins_a_frameworks_capture_and_returns_to_the_pool_after_it) {
    need_that(!rig.making_waits, "a pool without streams that were made in advance");
    in_every_way(fork_a_lease);
}

static int end_and_go_on(void *native, void *runs) {
    (void)end_capture(capture.frameworks);
    return launch_kernel(native, bump, runs);
}

CASE(work_behind_the_end_of_a_capture_in_one_submit_function_counts) {
    need(WEIR_CAP_CAPTURE);
    need_kernels();
    atomic_int runs = 0;
    capture.stream = acquire("captured");
    capture.native = NULL;
    begin();
    refused(weir_stream_query(capture.stream), "capturing");
    ok(weir_stream_submit(capture.stream, end_and_go_on, &runs, NULL));
    assert_int_equal(info_of(capture.stream).submitted, 2);
    ok(weir_stream_synchronize(capture.stream, LONG));
    assert_int_equal(runs, 1);
}

static atomic_bool captures_are_over;

static weir_status_t look_at_everything(void *arg) {
    weir_status_t status = WEIR_OK;
    for (void *memory; status == WEIR_OK && !captures_are_over;) {
        status = weir_device_refresh(rig.device);
        if (status == WEIR_OK) status = weir_pool_info(rig.device, arg);
        if (status == WEIR_OK) status = weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, 64, &memory);
        if (status == WEIR_OK) status = weir_memory_free(rig.device, memory);
    }
    return status;
}

/* The other thread's calls do not name the stream, so nobody can order them with its captures. */
static void begin_again_and_again(void) {
    weir_pool_info_t pool = {.struct_size = sizeof pool};
    captures_are_over = false;
    task_t *looker = start(look_at_everything, &pool);
    for (unsigned i = 0; i < 40 * scale(); i++) {
        if (i > 0) ok(weir_stream_release(capture.frameworks));
        ok(weir_stream_fill(capture.stream, capture.on_device, 1, SIZE));
        ok(weir_memory_free_after(rig.device, allocate(WEIR_MEMORY_DEVICE, 64), &capture.stream, 1));
        ok(weir_stream_submit(capture.stream, return_code, &(int){0}, NULL));
        begin();
        ok(weir_graph_destroy(end_capture(capture.frameworks)));
    }
    captures_are_over = true;
    ok(finish(looker));
}

CASE(another_threads_calls_never_meet_the_start_of_a_capture) {
    in_every_way(begin_again_and_again);
}

static const struct CMUnitTest tests[] = {
    TEST(what_cannot_be_replayed_is_refused_and_only_what_was_asked_for_is_captured),
    TEST(other_streams_and_earlier_work_go_on_beside_a_capture),
    TEST(a_lease_joins_a_frameworks_capture_and_returns_to_the_pool_after_it),
    TEST(work_behind_the_end_of_a_capture_in_one_submit_function_counts),
    TEST(another_threads_calls_never_meet_the_start_of_a_capture),
};

GROUP(foreign_captures);
