/* Races whose window is too narrow for a gate. The test makes the other thread's step itself, through the core. */
#include "rig.h"

#include "core/api/lease.h"
#include "core/stream/capture.h"
#include "core/timeline/fault.h"

static weir__sync_point_t unseen; /* holds its timeline */
static bool gives_up_within_an_import;
static weir_graph_t destroyed_within_a_launch;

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
    weir__lease_t *lease = weir__handle_retain(&weir__leases, stream.id);
    unseen = weir__stream_end(lease->stream, false);
    weir__handle_release(lease);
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

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(an_import_is_healthy_if_a_waiter_gives_up_on_the_last_one_late),
        TEST(an_import_is_healthy_if_a_waiter_gives_up_on_the_last_one_meanwhile),
        TEST(a_free_follows_a_launch_that_its_graphs_destroy_has_overtaken),
    };
    return cmocka_run_group_tests_name("interleavings", tests, NULL, NULL);
}
