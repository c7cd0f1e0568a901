/* Races whose window is too narrow for a gate. The test makes the other thread's step itself, through the core. */
#include <weir/allocator.h>

#include "wraps.h"

#include "allocator/state.h"
#include "core/api/lease.h"
#include "core/stream/capture.h"
#include "core/stream/submit.h"
#include "core/timeline/fault.h"

static weir__sync_point_t unseen; /* holds its timeline */
static bool gives_up_within_an_import;
static weir_graph_t destroyed_within_a_launch;
static weir_allocator_t allocator;
static bool captures_within_a_free;
static void (*after_a_refusal)(weir__allocator_t *short_of_memory);

/* It lasts as long as the runtime. */
static weir__stream_t *core_of(weir_stream_t stream) {
    weir__lease_t *lease = weir__handle_retain(&weir__leases, stream.id);
    weir__stream_t *core = lease->stream;
    weir__handle_release(lease);
    return core;
}

/* What a waiter does once it has found that nobody holds the import. */
static void give_up(void) {
    weir__timeline_give_up(unseen);
    weir__timeline_release(unseen.timeline);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(weir__driver_exchange_import) __real_weir__driver_exchange_import, __wrap_weir__driver_exchange_import;

weir_status_t __wrap_weir__driver_exchange_import(weir__device_t *device, const weir_backend_stream_t *old,
                                                  weir_backend_stream_t *fresh) {
    if (gives_up_within_an_import) give_up();
    gives_up_within_an_import = false;
    return __real_weir__driver_exchange_import(device, old, fresh);
}

__typeof__(weir__graph_launch) __real_weir__graph_launch, __wrap_weir__graph_launch;

weir_status_t __wrap_weir__graph_launch(weir__graph_t *graph, weir__stream_t *stream, const weir_work_t *work) {
    ok(weir_graph_destroy(destroyed_within_a_launch));
    return __real_weir__graph_launch(graph, stream, work);
}

__typeof__(weir_stream_is_capturing) __real_weir_stream_is_capturing, __wrap_weir_stream_is_capturing;

weir_status_t __wrap_weir_stream_is_capturing(weir_stream_t stream, bool *out) {
    if (captures_within_a_free) {
        captures_within_a_free = false;
        ok(weir_allocator_begin_graph(allocator, 1));
        ok(weir_capture_begin(stream, 0));
    }
    return __real_weir_stream_is_capturing(stream, out);
}

__typeof__(weir__transits_await) __real_weir__transits_await, __wrap_weir__transits_await;

uint64_t __wrap_weir__transits_await(weir__allocator_t *short_of_memory, uint64_t deadline) {
    if (after_a_refusal != NULL) after_a_refusal(short_of_memory);
    after_a_refusal = NULL;
    return __real_weir__transits_await(short_of_memory, deadline);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static weir_stream_t import(void *native) {
    weir_stream_t stream = {0};
    ok(weir_stream_import(rig.device, native, &stream));
    return stream;
}

/* With work that no event follows. Gives the native stream. */
static void *release_an_import(void) {
    reopen((weir_config_t){.options = "sim.without=safe_events"});
    void *native = native_of(acquire_on(guest_device(), "the framework's"));
    weir_stream_t stream = import(native);
    (void)gate(stream);
    unseen = weir__stream_end(core_of(stream), false);
    ok(weir_stream_release(stream));
    return native;
}

CASE(an_import_is_healthy_if_a_waiter_gives_up_on_the_last_one_late) {
    weir_stream_t stream = import(release_an_import());
    give_up();
    open_everything();
    ok(weir_stream_synchronize(stream, LONG));
}

CASE(an_import_is_healthy_if_a_waiter_gives_up_on_the_last_one_meanwhile) {
    void *native = release_an_import();
    gives_up_within_an_import = true;
    weir_stream_t stream = import(native);
    assert_false(gives_up_within_an_import);
    open_everything();
    ok(weir_stream_synchronize(stream, LONG));
}

CASE(a_free_follows_a_launch_that_its_graphs_destroy_has_overtaken) {
    weir_stream_t stream = acquire("captures");
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    ok(weir_capture_begin(stream, 0));
    ok(weir_stream_fill(stream, memory, 1, 64));
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    destroyed_within_a_launch = end_capture(stream);
    ok(weir_graph_launch(destroyed_within_a_launch, acquire("launches"), NULL));
    eventually(is_freed(memory));
}

static struct {
    weir__stream_t *slot;
    int locks;
    weir_stream_t holder;
} next;

/* Under the first lock the discard has seen that the slot is released. */
static void capture_before_the_second_lock(const uv_mutex_t *mutex) {
    if (mutex != &next.slot->lock.mutex || ++next.locks < 2) return;
    on_lock = NULL;
    next.holder = acquire("next");
    ok(weir_capture_begin(next.holder, 0));
}

CASE(the_discard_of_a_released_capture_spares_that_of_the_next_holder) {
    reopen((weir_config_t){.pool_streams = 1});
    weir_stream_t first = acquire("first");
    next.slot = core_of(first);
    ok(weir_capture_begin(first, 0));
    ok(weir_stream_release(first));
    on_lock = capture_before_the_second_lock;
    weir__capture_discard_if_released(next.slot);
    assert_null(on_lock);
    ok(weir_graph_destroy(end_capture(next.holder)));
}

CASE(a_block_goes_to_the_graph_whose_bracket_opens_during_its_free) {
    weir_stream_t stream = acquire("captures");
    void *block = NULL;
    void *other = NULL;
    ok(weir_allocator_create(rig.device, &allocator));
    ok(weir_allocator_alloc(allocator, stream, 64, &block));
    captures_within_a_free = true;
    ok(weir_allocator_free(allocator, block));
    weir_graph_t graph = end_capture(stream);
    ok(weir_allocator_end_graph(allocator));
    ok(weir_allocator_alloc(allocator, stream, 64, &other));
    assert_ptr_not_equal(other, block);
    ok(weir_graph_destroy(graph));
    ok(weir_allocator_destroy(allocator));
}

enum { MOST_OF_THE_DEVICE = 40 << 20 };

static struct {
    weir_stream_t stream;
    void *block;
    gate_t *use; /* of the block, on another stream */
} full;

static void fill_the_device(void) {
    reopen((weir_config_t){.options = "sim.memory=62914560"});
    full.stream = acquire("A");
    ok(weir_allocator_create(rig.device, &allocator));
    ok(weir_allocator_alloc(allocator, full.stream, MOST_OF_THE_DEVICE, &full.block));
}

static void expect_room_after(void (*step)(weir__allocator_t *short_of_memory)) {
    after_a_refusal = step;
    ok(weir_allocator_alloc_wait(allocator, full.stream, MOST_OF_THE_DEVICE, 0, &full.block));
    assert_null(after_a_refusal);
    ok(weir_allocator_free(allocator, full.block));
    ok(weir_allocator_destroy(allocator));
}

static void free_the_block(weir__allocator_t *short_of_memory) {
    (void)short_of_memory;
    ok(weir_allocator_free(allocator, full.block));
}

CASE(an_allocation_gets_the_block_that_is_freed_just_after_the_drivers_refusal) {
    fill_the_device();
    expect_room_after(free_the_block);
}

static void pass_the_fence(weir__allocator_t *short_of_memory) {
    open_gate(full.use);
    eventually(weir_memory_collect(rig.device) == WEIR_OK && weir__fences_have_news(short_of_memory->fences));
}

CASE(an_allocation_gets_the_block_whose_fence_passes_just_after_the_drivers_refusal) {
    fill_the_device();
    weir_stream_t other = acquire("B");
    full.use = gate(other);
    ok(weir_allocator_record_stream(allocator, full.block, other));
    ok(weir_allocator_free(allocator, full.block));
    expect_room_after(pass_the_fence);
}

static struct {
    weir_stream_t stream;
    weir_event_t failed;
    atomic_int runs;
} waiting;

static weir_status_t hold_the_order(weir__operation_t *operation, void *latch) {
    (void)operation;
    return block_on(latch) == 0 ? WEIR_OK : WEIR_ERROR_BACKEND;
}

static weir_status_t enqueue_slowly(void *latch) {
    return weir__enqueue(core_of(waiting.stream), WEIR__ORDERED, hold_the_order, latch);
}

static weir_status_t wait_for_the_failed_event(void *arg) {
    (void)arg;
    return weir_stream_wait_event(waiting.stream, waiting.failed);
}

CASE(work_ahead_of_a_failed_wait_is_healthy_beside_another_threads_enqueue) {
    weir_stream_t faulty = acquire("faulty");
    latch_t *kernel = new_latch();
    latch_t *enqueue = new_latch();
    waiting.stream = acquire("waiter");
    waiting.failed = new_event(0);
    fault_now(faulty);
    expect(WEIR_ERROR_STREAM_FAULT, weir_event_record(waiting.failed, faulty));
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(native_of(waiting.stream), block_on, kernel), 0);
    assert_int_equal(launch_kernel(native_of(waiting.stream), bump, &waiting.runs), 0);
    await_arrival(kernel);

    task_t *enqueuer = start(enqueue_slowly, enqueue);
    await_arrival(enqueue);
    task_t *waiter = start(wait_for_the_failed_event, NULL);
    eventually(others_are_asleep());
    open_latch(enqueue);
    ok(finish(enqueuer));
    ok(finish(waiter));

    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(waiting.stream, NULL, SHORT));
    open_latch(kernel);
    ok(weir_stream_recover(waiting.stream, NULL, LONG));
    assert_int_equal(waiting.runs, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(an_import_is_healthy_if_a_waiter_gives_up_on_the_last_one_late),
        TEST(an_import_is_healthy_if_a_waiter_gives_up_on_the_last_one_meanwhile),
        TEST(a_free_follows_a_launch_that_its_graphs_destroy_has_overtaken),
        TEST(the_discard_of_a_released_capture_spares_that_of_the_next_holder),
        TEST(a_block_goes_to_the_graph_whose_bracket_opens_during_its_free),
        TEST(an_allocation_gets_the_block_that_is_freed_just_after_the_drivers_refusal),
        TEST(an_allocation_gets_the_block_whose_fence_passes_just_after_the_drivers_refusal),
        TEST(work_ahead_of_a_failed_wait_is_healthy_beside_another_threads_enqueue),
    };
    return cmocka_run_group_tests_name("interleavings", tests, NULL, NULL);
}
