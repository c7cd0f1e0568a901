// weir.hpp.
#include <array>
#include <unordered_set>
#include <vector>
#include <weir/sim.h>
#include <weir/weir.hpp>

#include "cpp.h"

using namespace std::chrono_literals;

namespace {

constexpr auto patience = 30s;

// Host functions run on the driver's thread, and then on the caller's.
constexpr const char *both_routes[] = {"", "sim.without=host_fn"};

template <typename Function> weir_status_t status_of(Function function) {
    try {
        function();
    } catch (const weir::error &error) {
        return error.status();
    }
    return WEIR_OK;
}

weir_sim_gate_t gate(weir::stream_ref stream) {
    weir_sim_gate_t made{};
    weir::check(weir_sim_gate(stream, &made));
    return made;
}

static_assert(!std::is_copy_constructible_v<weir::stream> && std::is_nothrow_move_assignable_v<weir::stream>);
static_assert(!std::is_copy_assignable_v<weir::runtime> && !std::is_move_constructible_v<weir::stream_guard>);
static_assert(!std::is_convertible_v<weir::stream_ref, weir::stream> && !std::is_convertible_v<int, weir::timeout>);
static_assert(std::is_convertible_v<const weir::stream &, weir::stream_ref> &&
              std::is_assignable_v<weir::event_ref &, weir::event &>);
static_assert(!std::is_convertible_v<weir::stream, weir::stream_ref> &&
              !std::is_assignable_v<weir::event_ref &, weir::event>);
static_assert(!std::is_convertible_v<weir::runtime, weir_runtime_t> &&
              !std::is_convertible_v<const weir::graph, weir::graph_ref>);
static_assert(std::is_assignable_v<weir::stream_ref &, weir_stream_t>);
static_assert(!std::is_copy_constructible_v<weir::block> && std::is_nothrow_move_assignable_v<weir::memory>);
static_assert(sizeof(weir::event) == sizeof(weir_event_t));
static_assert(weir::timeout(1500us) == 1500000 && weir::timeout(0.5s) == WEIR_MS(500) && weir::timeout(-1s) == 0);
static_assert(weir::timeout() == WEIR_FOREVER && weir::timeout(std::chrono::hours::max()) == WEIR_FOREVER);

CASE(an_owner_ends_its_object_once_wherever_it_has_moved) {
    const weir::runtime runtime = weir::open("sim");
    const weir::device_ref device = runtime.device(0);
    std::vector<weir::stream> streams;
    streams.push_back(device.acquire("first"));
    streams.push_back(device.acquire("second"));
    const weir::stream_ref first = streams[0];
    const weir::stream_ref second = streams[1];

    streams[0] = std::move(streams[0]);
    assert_string_equal(first.info().name, "first");
    streams[0] = std::move(streams[1]);
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_query(first));
    assert_true(streams[0] == second && streams[1].id() == 0);
    streams.clear();
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_query(second));

    const weir::event_ref kept = device.create_event().detach();
    weir::event_ref gone;
    {
        const weir::event owned = device.create_event();
        gone = owned;
    }
    assert_true(kept.query());
    expect(WEIR_ERROR_STALE_HANDLE, weir_event_query(gone));
}

CASE(owners_may_outlive_their_runtime) {
    weir::runtime runtime = weir::open("sim");
    const weir::stream stream = runtime.device(0).acquire();
    const weir::stream_guard guard(stream);
    runtime = {};
    expect(WEIR_ERROR_STALE_HANDLE, status_of([&] { stream.synchronize(); }));
}

CASE(a_failure_is_an_exception_with_status_code_and_message) {
    expect_text("nonesuch", thrown<weir::error>([] { weir::open("nonesuch"); }));
    const weir::runtime runtime = weir::open("sim");
    const weir::stream stream = runtime.device(0).acquire("held");
    const weir_sim_gate_t held = gate(stream);
    assert_false(stream.query());
    expect(WEIR_ERROR_TIMEOUT, status_of([&] { stream.synchronize(1ms); }));
    ok(weir_sim_fault(stream, WEIR_ERROR_STREAM_FAULT, 77));
    ok(weir_sim_open(held));
    int code = 0;
    try {
        stream.synchronize(patience);
    } catch (const weir::error &error) {
        code = error.vendor_code();
        expect_text("\"held\"", error.what());
    }
    assert_int_equal(code, 77);
}

CASE(a_guard_restores_the_stream_when_its_scope_throws) {
    const weir::runtime runtime = weir::open("sim");
    const weir::device_ref device = runtime.device(0);
    const weir::stream side = device.acquire();
    expect_text("inside", thrown<std::runtime_error>([&] {
                    const weir::stream_guard guard(side);
                    if (device.current_stream() == side) throw std::runtime_error("inside");
                }));
    assert_true(device.current_stream() == device.default_stream());
}

CASE(an_exception_in_a_host_function_keeps_its_message_in_the_fault) {
    for (const char *options : both_routes) {
        const weir::runtime runtime = weir::open("sim", options);
        const weir::stream stream = runtime.device(0).acquire();
        const auto fault = [&] {
            std::string message = thrown<weir::error>([&] { stream.synchronize(patience); });
            stream.recover(patience);
            return message;
        };
        stream.launch([] { throw std::out_of_range("row 7 is 100%s missing"); }, "lookup");
        expect_text("the host function \"lookup\" failed: row 7 is 100%s missing", fault());
        stream.launch([] { return -1; });
        expect_text("returned -1", fault());
        stream.launch([] { throw 5; }); // NOLINT(misc-throw-by-value-catch-by-reference): that is the case
        expect_text("not a std::exception", fault());
        stream.launch([&] { stream.synchronize(); });
        expect_text("failed: weir_stream_synchronize", fault());
    }
}

CASE(a_lambda_is_destroyed_whether_it_runs_is_dropped_or_is_refused) {
    const weir::runtime runtime = weir::open("sim");
    const weir::stream stream = runtime.device(0).acquire();
    const auto runs = std::make_shared<int>(0);
    const auto launch = [&] { stream.launch([runs, only_moves = std::make_unique<int>(1)] { *runs += *only_moves; }); };
    launch();
    stream.synchronize(patience);
    assert_int_equal(runs.use_count(), 1);

    (void)gate(stream);
    launch();
    assert_int_equal(runs.use_count(), 2);
    stream.abort();
    expect(WEIR_ERROR_ABORTED, status_of(launch));
    stream.recover(patience);
    assert_int_equal(runs.use_count(), 1);
    assert_int_equal(*runs, 1);
}

CASE(a_submit_gets_the_native_stream_and_may_throw) {
    const weir::runtime runtime = weir::open("sim", "check=races");
    const weir::stream stream = runtime.device(0).acquire();
    void *seen = nullptr;
    stream.submit([&](void *native) { seen = native; }, "write", {{&seen, 1, WEIR_ACCESS_WRITE}});
    assert_ptr_equal(seen, stream.native());
    expect_text("bad shape", thrown<std::invalid_argument>(
                                 [&] { stream.submit([](void *) { throw std::invalid_argument("bad shape"); }); }));
    stream.synchronize(patience);
}

CASE(events_order_streams_and_keep_time) {
    const weir::runtime runtime = weir::open("sim");
    const weir::device_ref device = runtime.device(0);
    const weir::stream first = device.acquire();
    const weir::stream second = device.acquire();
    const weir::event start = device.create_event(WEIR_EVENT_TIMING);
    const weir::event end = device.create_event(WEIR_EVENT_TIMING);
    start.record(first);
    const weir_sim_gate_t held = gate(first);
    end.record(first);
    second.wait(end);
    assert_false(second.query());
    expect(WEIR_NOT_READY, status_of([&] { start.elapsed(end); }));
    ok(weir_sim_open(held));
    second.synchronize(patience);
    end.synchronize(patience);
    assert_true(start.elapsed(end) > 0ns);
}

CASE(a_graph_replays_what_was_captured) {
    const weir::runtime runtime = weir::open("sim");
    const weir::device_ref device = runtime.device(0);
    const weir::stream stream = device.acquire();
    void *memory = nullptr;
    uint8_t byte = 0;
    ok(weir_memory_alloc(device, WEIR_MEMORY_DEVICE, 1, &memory));
    stream.begin_capture();
    assert_true(stream.is_capturing());
    stream.fill(memory, 7, 1);
    const weir::graph graph = stream.end_capture();
    stream.fill(memory, 1, 1);
    graph.launch(stream);
    stream.copy(&byte, memory, 1, WEIR_COPY_TO_HOST);
    device.synchronize(patience);
    assert_int_equal(byte, 7);
}

CASE(a_framework_gets_shared_streams_once_the_pool_is_empty) {
    auto config = weir::sized<weir_config_t>();
    config.backend = "sim";
    config.pool_streams = 1;
    const weir::runtime runtime = weir::open(config);
    const weir::device_ref device = runtime.device(0);
    const weir::stream leased = device.acquire_or_share();
    assert_int_equal(leased.info().kind, WEIR_STREAM_POOLED);
    assert_int_equal(device.acquire_or_share().info().kind, WEIR_STREAM_SHARED);
    expect(WEIR_ERROR_EXHAUSTED, status_of([&] { device.acquire(); }));
}

uint64_t count_races(weir::runtime_ref runtime) {
    uint64_t count = 0;
    weir::check(weir_race_count(runtime, &count));
    return count;
}

CASE(accesses_come_from_any_contiguous_range) {
    const weir::runtime runtime = weir::open("sim", "check=races");
    const weir::stream first = runtime.device(0).acquire();
    const weir::stream second = runtime.device(0).acquire();
    const std::vector<int> rows(8);
    const auto nothing = [](void * /*native*/) {};
    first.submit(nothing, "write", std::vector{weir::writes(rows)});
    second.submit(nothing, "beside", std::array{weir_access_t{rows.data() + 8, 4, WEIR_ACCESS_READ}});
    assert_int_equal(count_races(runtime), 0);
    second.submit(nothing, "last row", {{&rows[7], 4, WEIR_ACCESS_READ}});
    assert_int_equal(count_races(runtime), 1);
}

CASE(memory_and_blocks_are_freed_once_behind_their_streams) {
    const weir::runtime runtime = weir::open("sim");
    const weir::device_ref device = runtime.device(0);
    const weir::stream stream = device.acquire();
    const weir::allocator cache = device.create_allocator();
    weir::memory memory = device.allocate(100, {stream});
    weir::block block = cache.allocate(stream, 100);
    const void *const start = memory.data();
    const weir_sim_gate_t closed = gate(stream);
    memory = device.allocate(200, {stream});
    block = cache.allocate(stream, 200);
    assert_int_equal(runtime.find(start).flags, WEIR_ALLOCATION_FREE_PENDING);
    assert_int_equal(weir::writes(memory).size, 200);
    assert_int_equal(cache.stats().requested_bytes.current, 200);
    weir::check(weir_sim_open(closed));
    device.synchronize(patience);
    assert_null(runtime.find(start).start);
}

CASE(a_device_guard_restores_the_device_and_handles_are_keys) {
    const weir::runtime runtime = weir::open("sim", "sim.devices=2");
    std::unordered_set<weir::device_ref> seen{runtime.current_device()};
    {
        const weir::device_guard guard(runtime, runtime.device(1));
        seen.insert(runtime.current_device());
    }
    seen.insert(runtime.current_device());
    assert_true(seen.size() == 2 && runtime.current_device() == runtime.device(0));
    assert_int_equal(std::hash<weir::runtime>{}(runtime), std::hash<weir::runtime_ref>{}(runtime));
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(an_owner_ends_its_object_once_wherever_it_has_moved),
        cmocka_unit_test(owners_may_outlive_their_runtime),
        cmocka_unit_test(a_failure_is_an_exception_with_status_code_and_message),
        cmocka_unit_test(a_guard_restores_the_stream_when_its_scope_throws),
        cmocka_unit_test(an_exception_in_a_host_function_keeps_its_message_in_the_fault),
        cmocka_unit_test(a_lambda_is_destroyed_whether_it_runs_is_dropped_or_is_refused),
        cmocka_unit_test(a_submit_gets_the_native_stream_and_may_throw),
        cmocka_unit_test(events_order_streams_and_keep_time),
        cmocka_unit_test(accesses_come_from_any_contiguous_range),
        cmocka_unit_test(memory_and_blocks_are_freed_once_behind_their_streams),
        cmocka_unit_test(a_device_guard_restores_the_device_and_handles_are_keys),
        cmocka_unit_test(a_graph_replays_what_was_captured),
        cmocka_unit_test(a_framework_gets_shared_streams_once_the_pool_is_empty),
    };
    return cmocka_run_group_tests_name("cpp_layer", tests, nullptr, nullptr);
}
