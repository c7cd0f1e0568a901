/* A C++ exception from each kind of callback that runs on the caller's thread. */
#include <poll.h>

#include <stdexcept>

#include <weir/allocator.h>
#include <weir/observe.h>
#include <weir/tensor.h>

#include "cpp.h"

namespace {

weir_runtime_t runtime;
const char *backend = "sim";
const char *backend_options = "";
weir_device_t device;
weir_stream_t stream;
thread_local bool log_throws;

template <typename Result, typename... Arguments> Result refuse(Arguments...) {
    throw std::invalid_argument("bad shape");
}

#define expect_throw(call) expect_text("bad shape", thrown<std::invalid_argument>([&] { (void)(call); }))

void open(const char *options) {
    weir_config_t config{};
    config.struct_size = sizeof config;
    const std::string all = std::string(backend_options) + "," + options;
    config.backend = backend;
    config.options = all.c_str();
    config.log = [](weir_log_level_t, const char *, void *) {
        if (log_throws) refuse<void>();
    };
    ok(weir_runtime_open(&config, &runtime));
    ok(weir_device_get(runtime, 0, &device));
    ok(weir_stream_acquire(device, nullptr, 0, &stream));
}

/* Each of these would be refused, or would wait for ever, if a call had been left half done. */
int expect_whole(void **) {
    ok(weir_stream_recover(stream, nullptr, LONG));
    ok(weir_stream_launch(
        stream, [](void *) { return 0; }, nullptr, nullptr));
    ok(weir_stream_synchronize(stream, LONG));
    ok(weir_device_recover(device, nullptr, LONG));
    ok(weir_runtime_close(runtime, LONG));
    return 0;
}

} // namespace

CASE(from_a_submit_function) {
    open("check=none");
    for (int i = 0; i < 300; i++) { /* beyond the first calls, a submit takes no lock */
        ok(weir_stream_submit(
            stream, [](void *, void *) { return 0; }, nullptr, nullptr));
        if (i % 100 == 99) expect_throw(weir_stream_submit(stream, refuse, nullptr, nullptr));
    }
    ok(weir_stream_synchronize(stream, LONG));
}

CASE(through_a_submit_inside_a_submit) {
    open("check=races");
    weir_submit_fn outer = [](void *, void *) -> int { return weir_stream_submit(stream, refuse, nullptr, nullptr); };
    expect_throw(weir_stream_submit(stream, outer, nullptr, nullptr));
    ok(weir_stream_synchronize(stream, LONG));
}

CASE(from_a_host_function_that_runs_in_the_call) {
    weir_device_info_t info{};
    info.struct_size = sizeof info;
    open("sim.without=host_fn");
    ok(weir_device_info(device, &info));
    if ((info.capabilities & WEIR_CAP_ASYNC_HOST_FN) != 0) skip();
    expect_throw(weir_stream_launch(stream, refuse, nullptr, nullptr));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    expect_text("exception", weir_last_error());
}

CASE(from_a_visitor) {
    open("");
    expect_throw(weir_device_visit_streams(device, refuse, nullptr));
}

CASE(from_the_log_callback) {
    open("");
    log_throws = true;
    expect_throw(weir_log(runtime, WEIR_LOG_INFO, "hello"));
    expect_throw(weir_stream_abort(stream) + weir_stream_recover(stream, nullptr, LONG));
    log_throws = false;
}

CASE(from_a_notification_which_leaves_the_others_due) {
    weir_notifier_t notifier;
    pollfd readable{-1, POLLIN, 0};
    int runs = 0;
    weir_notify_fn count = [](weir_status_t, void *counter) { ++*static_cast<int *>(counter); };
    open("");
    ok(weir_notifier_create(runtime, &notifier));
    ok(weir_notifier_fd(notifier, &readable.fd));
    ok(weir_stream_notify(stream, notifier, refuse, nullptr));
    ok(weir_stream_notify(stream, notifier, count, &runs));
    expect_throw(weir_notifier_dispatch(notifier, nullptr));
    assert_int_equal(runs, 0);
    assert_int_equal(poll(&readable, 1, 0), 1);
    ok(weir_notifier_dispatch(notifier, nullptr));
    assert_int_equal(runs, 1);

    for (int i = 0; i < 2; i++) ok(weir_stream_notify(stream, notifier, refuse, nullptr));
    ok(weir_stream_notify(stream, notifier, count, &runs));
    expect_throw(weir_notifier_destroy(notifier));
    assert_int_equal(runs, 2);
    expect(WEIR_ERROR_STALE_HANDLE, weir_notifier_destroy(notifier));
}

CASE(from_a_notification_in_close) {
    weir_notifier_t notifier;
    open("");
    ok(weir_notifier_create(runtime, &notifier));
    ok(weir_stream_notify(stream, notifier, refuse, nullptr));
    expect_throw(weir_runtime_close(runtime, LONG));
    expect(WEIR_ERROR_STALE_HANDLE, weir_runtime_close(runtime, LONG));
    open("");
}

CASE(from_each_function_of_a_converter) {
    const weir_tensor_desc_t tensor{sizeof tensor, {16}, 1, 4, 0, WEIR_LAYOUT_ND};
    const char plain[64] = "";
    void *memory = nullptr;
    open("");
    ok(weir_memory_alloc(device, WEIR_MEMORY_DEVICE, sizeof plain, &memory));
    for (int kind = 0; kind < 3; kind++) {
        weir_converter_t converter;
        weir_converter_desc_t desc{sizeof desc, "mine", WEIR_LAYOUT_ND, 0, nullptr, refuse, nullptr, nullptr};
        if (kind == 1) desc.flags = WEIR_CONVERTER_ON_DEVICE;
        if (kind == 2) desc.accepts = refuse;
        ok(weir_converter_register(runtime, device, &desc, &converter));
        expect_throw(weir_tensor_upload(stream, &tensor, memory, plain));
        ok(weir_converter_unregister(converter));
    }
}

CASE(from_a_deferred_call_that_the_allocator_carries_out) {
    weir_allocator_t allocator;
    weir_allocation_info_t info{};
    void *blocks[2] = {};
    info.struct_size = sizeof info;
    open("");
    ok(weir_allocator_create(device, &allocator));
    ok(weir_allocator_alloc(allocator, stream, 1000, &blocks[0]));
    ok(weir_memory_defer(device, nullptr, 0, refuse, nullptr));
    expect_throw(weir_allocator_alloc(allocator, stream, 30 << 20, &blocks[1]));
    ok(weir_memory_defer(device, nullptr, 0, refuse, nullptr));
    expect_throw(weir_allocator_empty_cache(allocator));
    expect_throw(weir_allocator_visit(allocator, refuse, nullptr));
    ok(weir_allocator_destroy(allocator));
    ok(weir_device_synchronize(device, LONG));
    ok(weir_memory_find(runtime, blocks[0], &info));
    assert_true(blocks[1] == nullptr && info.size == 0);
}

int main(int argc, char **argv) {
    if (argc > 2) {
        backend = argv[1];
        backend_options = argv[2];
    }
    const CMUnitTest tests[] = {
        cmocka_unit_test_teardown(from_a_submit_function, expect_whole),
        cmocka_unit_test_teardown(through_a_submit_inside_a_submit, expect_whole),
        cmocka_unit_test_teardown(from_a_host_function_that_runs_in_the_call, expect_whole),
        cmocka_unit_test_teardown(from_a_visitor, expect_whole),
        cmocka_unit_test_teardown(from_the_log_callback, expect_whole),
        cmocka_unit_test_teardown(from_a_notification_which_leaves_the_others_due, expect_whole),
        cmocka_unit_test_teardown(from_a_notification_in_close, expect_whole),
        cmocka_unit_test_teardown(from_each_function_of_a_converter, expect_whole),
        cmocka_unit_test_teardown(from_a_deferred_call_that_the_allocator_carries_out, expect_whole),
    };
    return cmocka_run_group_tests_name("exceptions", tests, nullptr, nullptr);
}
