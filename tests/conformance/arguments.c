/* Bad input gets a status and a message, and changes nothing. */
#include <weir/observe.h>

#include "suite.h"

#define invalid(part, call)                                                                                            \
    do {                                                                                                               \
        expect(WEIR_ERROR_INVALID_ARGUMENT, call);                                                                     \
        expect_message(part);                                                                                          \
    } while (0)

static int never_submitted(void *native, void *arg) {
    (void)native;
    return bump(arg);
}

static void never_visited(const weir_stream_info_t *info, void *arg) {
    (void)info;
    (void)bump(arg);
}

/* Every call that takes a handle, with this id in its place. */
static void expect_stale_in_imports_memory_and_graphs(uint64_t id) {
    weir_runtime_t runtime = {id};
    weir_device_t device = {id};
    weir_stream_t stream = {id};
    weir_event_t event = {id};
    void *pointer = NULL;
    const weir_status_t statuses[] = {
        weir_stream_import_with(device, NULL, NULL, &stream),
        weir_device_take_lost_memory(device, &(weir_memory_range_t){0}, 1, &(size_t){0}),
        weir_memory_find(runtime, &pointer, &(weir_allocation_info_t){.struct_size = sizeof(weir_allocation_info_t)}),
        weir_memory_register(device, &pointer, sizeof pointer, 0),
        weir_memory_unregister(device, &pointer, 0),
        weir_stream_mark(stream, "mark"),
        weir_stream_watch(stream, true),
        weir_stream_wait_native(stream, &pointer),
        weir_event_native(event, &pointer),
        weir_stream_copy_batch(stream, NULL, 0, WEIR_COPY_TO_HOST),
        weir_stream_is_capturing(stream, &(bool){false}),
        weir_capture_begin(stream, 0),
        weir_capture_end(stream, &(weir_graph_t){0}),
    };
    for (size_t i = 0; i < COUNT(statuses); i++) {
        if (statuses[i] != WEIR_ERROR_STALE_HANDLE) fail_msg("call %zu gave %s", i, weir_status_name(statuses[i]));
    }
}

static void expect_stale_everywhere(uint64_t id) {
    expect_stale_in_imports_memory_and_graphs(id);
    weir_runtime_t runtime = {id};
    weir_device_t device = {id};
    weir_stream_t stream = {id};
    weir_event_t event = {id};
    weir_notifier_t notifier = {id};
    weir_stream_t good = default_stream();
    weir_event_t good_event = new_event(0);
    weir_notifier_t good_notifier = new_notifier();
    atomic_int runs = 0;
    weir_guard_t guard;
    const char *name = NULL;
    void *pointer = NULL;
    int number = 0;
    int64_t ns = 0;
    uint64_t bytes = 0;
    const weir_status_t statuses[] = {
        weir_runtime_close(runtime, 0),
        weir_runtime_backend(runtime, &name),
        weir_runtime_driver_version(runtime, &name),
        weir_device_count(runtime, &number),
        weir_device_get(runtime, 0, &device),
        weir_current_device(runtime, &device),
        weir_notifier_create(runtime, &notifier),
        weir_device_info(device, &(weir_device_info_t){.struct_size = sizeof(weir_device_info_t)}),
        weir_device_synchronize(device, 0),
        weir_set_current_device(device, 0),
        weir_stream_acquire(device, NULL, 0, &stream),
        weir_stream_shared(device, WEIR_PRIORITY_NORMAL, &stream),
        weir_stream_import(device, NULL, &stream),
        weir_default_stream(device, &stream),
        weir_secondary_stream(device, &stream),
        weir_pool_info(device, &(weir_pool_info_t){.struct_size = sizeof(weir_pool_info_t)}),
        weir_current_stream(device, &stream),
        weir_device_visit_streams(device, never_visited, &runs),
        weir_event_create(device, 0, &event),
        weir_device_stop(device, 0),
        weir_device_recover(device, NULL, 0),
        weir_memory_info(device, &bytes, &bytes),
        weir_memory_alloc(device, WEIR_MEMORY_DEVICE, 1, &pointer),
        weir_memory_free(device, NULL),
        weir_memory_free_after(device, NULL, NULL, 0),
        weir_stream_release(stream),
        weir_set_current_stream(stream, NULL),
        weir_guard_enter(&guard, stream),
        weir_stream_info(stream, &(weir_stream_info_t){.struct_size = sizeof(weir_stream_info_t)}),
        weir_stream_native(stream, &pointer),
        weir_stream_submit(stream, never_submitted, &runs, NULL),
        weir_stream_launch(stream, bump, &runs, NULL),
        weir_stream_query(stream),
        weir_stream_synchronize(stream, 0),
        weir_stream_wait_event(stream, good_event),
        weir_stream_wait_event(good, event),
        weir_stream_wait_stream(stream, good),
        weir_stream_wait_stream(good, stream),
        weir_stream_abort(stream),
        weir_stream_recover(stream, NULL, 0),
        weir_stream_copy(stream, &ns, &bytes, 1, WEIR_COPY_TO_HOST),
        weir_stream_fill(stream, &ns, 0, 1),
        weir_stream_notify(stream, good_notifier, take_notice, NULL),
        weir_stream_notify(good, notifier, take_notice, NULL),
        weir_event_destroy(event),
        weir_event_record(event, good),
        weir_event_record(good_event, stream),
        weir_event_query(event),
        weir_event_synchronize(event, 0),
        weir_event_elapsed(event, good_event, &ns),
        weir_event_elapsed(good_event, event, &ns),
        weir_event_notify(event, good_notifier, take_notice, NULL),
        weir_event_notify(good_event, notifier, take_notice, NULL),
        weir_notifier_destroy(notifier),
        weir_notifier_fd(notifier, &number),
        weir_notifier_dispatch(notifier, NULL),
    };
    for (size_t i = 0; i < COUNT(statuses); i++) {
        if (statuses[i] != WEIR_ERROR_STALE_HANDLE) fail_msg("call %zu gave %s", i, weir_status_name(statuses[i]));
    }
    assert_int_equal(runs, 0);
    assert_true(device.id == id && stream.id == id && event.id == id && notifier.id == id);
}

CASE(zero_and_made_up_handles_are_stale) {
    const uint64_t ids[] = {
        0, 1, UINT64_MAX, UINT64_MAX >> 1, default_stream().id ^ (UINT64_C(1) << 50), default_stream().id | 0xFFFFFF};
    for (size_t i = 0; i < COUNT(ids); i++) expect_stale_everywhere(ids[i]);
}

CASE(handles_of_a_closed_runtime_are_stale) {
    const uint64_t ids[] = {rig.runtime.id,      rig.device.id,   default_stream().id,
                            acquire("lease").id, new_event(0).id, new_notifier().id};
    reopen((weir_config_t){0});
    for (size_t i = 0; i < COUNT(ids); i++) {
        assert_true(ids[i] != 0 && ids[i] < UINT64_C(1) << 63);
        expect_stale_everywhere(ids[i]);
    }
}

CASE(a_handle_of_another_kind_is_stale) {
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_query((weir_stream_t){new_event(0).id}));
    expect_message("is no stream handle");
    expect(WEIR_ERROR_STALE_HANDLE, weir_event_query((weir_event_t){default_stream().id}));
    expect(WEIR_ERROR_STALE_HANDLE, weir_device_synchronize((weir_device_t){rig.runtime.id}, 0));
}

CASE(a_destroyed_handle_stays_stale_when_its_slot_is_reused) {
    weir_event_t old = new_event(0);
    ok(weir_event_destroy(old));
    weir_event_t fresh = new_event(0);
    assert_int_not_equal(fresh.id, old.id);
    expect(WEIR_ERROR_STALE_HANDLE, weir_event_destroy(old));
    expect_message("weir_event_destroy: the event handle is gone");
    ok(weir_event_query(fresh));
}

CASE(handles_of_two_runtimes_do_not_mix) {
    weir_runtime_t other = open_another((weir_config_t){0});
    weir_device_t device;
    ok(weir_device_get(other, 0, &device));
    weir_stream_t foreign = acquire_on(device, "foreign");
    weir_event_t foreign_event = record(foreign);
    invalid("another runtime", weir_event_record(new_event(0), foreign));
    invalid("another runtime", weir_stream_wait_event(default_stream(), foreign_event));
    invalid("another runtime", weir_stream_wait_stream(default_stream(), foreign));
    invalid("another runtime", weir_stream_notify(foreign, new_notifier(), take_notice, NULL));
    invalid("another runtime", weir_event_notify(foreign_event, new_notifier(), take_notice, NULL));
    void *memory = allocate(WEIR_MEMORY_DEVICE, 8);
    invalid("another runtime", weir_memory_free_after(rig.device, memory, &foreign, 1));
    invalid("not from weir_memory_alloc", weir_memory_free(device, memory));
    ok(weir_runtime_close(other, LONG));
    ok(weir_memory_free(rig.device, memory));
    assert_works(default_stream());
}

CASE(null_pointers_are_named) {
    weir_stream_t stream = default_stream();
    weir_event_t event = new_event(0);
    weir_notifier_t notifier = new_notifier();
    uint64_t bytes = 0;
    invalid("weir_runtime_open: `out` is NULL", weir_runtime_open(NULL, NULL));
    invalid("`out_name`", weir_runtime_backend(rig.runtime, NULL));
    invalid("`out_version`", weir_runtime_driver_version(rig.runtime, NULL));
    invalid("`out`", weir_device_count(rig.runtime, NULL));
    invalid("`out`", weir_device_get(rig.runtime, 0, NULL));
    invalid("`out`", weir_device_info(rig.device, NULL));
    invalid("`out`", weir_current_device(rig.runtime, NULL));
    invalid("`out`", weir_stream_acquire(rig.device, NULL, 0, NULL));
    invalid("`out`", weir_stream_shared(rig.device, WEIR_PRIORITY_NORMAL, NULL));
    invalid("`out`", weir_stream_import(rig.device, NULL, NULL));
    invalid("`out`", weir_default_stream(rig.device, NULL));
    invalid("`out`", weir_secondary_stream(rig.device, NULL));
    invalid("`out`", weir_pool_info(rig.device, NULL));
    invalid("`out`", weir_current_stream(rig.device, NULL));
    invalid("`guard`", weir_guard_enter(NULL, stream));
    invalid("`guard`", weir_guard_exit(NULL));
    invalid("`out`", weir_stream_info(stream, NULL));
    invalid("`fn`", weir_device_visit_streams(rig.device, NULL, NULL));
    invalid("`out`", weir_stream_native(stream, NULL));
    invalid("`fn`", weir_stream_submit(stream, NULL, NULL, NULL));
    invalid("`fn`", weir_stream_launch(stream, NULL, NULL, NULL));
    invalid("`out`", weir_event_create(rig.device, 0, NULL));
    invalid("`out_ns`", weir_event_elapsed(event, event, NULL));
    invalid("`out_free`", weir_memory_info(rig.device, NULL, &bytes));
    invalid("`out_total`", weir_memory_info(rig.device, &bytes, NULL));
    invalid("`out`", weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, 1, NULL));
    invalid("`streams`", weir_memory_free_after(rig.device, &bytes, NULL, 1));
    invalid("`dst`", weir_stream_copy(stream, NULL, &bytes, 1, WEIR_COPY_TO_HOST));
    invalid("`src`", weir_stream_copy(stream, &bytes, NULL, 1, WEIR_COPY_TO_HOST));
    invalid("`dst`", weir_stream_fill(stream, NULL, 0, 1));
    invalid("`out`", weir_notifier_create(rig.runtime, NULL));
    invalid("`out`", weir_notifier_fd(notifier, NULL));
    invalid("`fn`", weir_event_notify(event, notifier, NULL, NULL));
    invalid("`fn`", weir_stream_notify(stream, notifier, NULL, NULL));
    assert_int_equal(info_of(stream).submitted, 0);
}

CASE(null_pointers_are_named_by_the_calls_for_frameworks) {
    weir_stream_t stream = default_stream();
    void *memory = allocate(WEIR_MEMORY_DEVICE, 1);
    weir_device_t device = rig.device;
    invalid("`out`", weir_stream_import_with(device, NULL, NULL, NULL));
    invalid("`out`", weir_stream_is_capturing(stream, NULL));
    invalid("`out`", weir_capture_end(stream, NULL));
    invalid("`out`", weir_event_native(new_event(0), NULL));
    invalid("is NULL", weir_stream_wait_native(stream, NULL));
    invalid("is NULL", weir_stream_mark(stream, NULL));
    invalid("`ranges`", weir_stream_copy_batch(stream, NULL, 1, WEIR_COPY_ON_DEVICE));
    invalid("`ranges`", weir_stream_copy_peer(stream, device, device, NULL, 1));
    invalid("`pointer`", weir_memory_register(device, NULL, 1, 0));
    invalid("`pointer`", weir_memory_unregister(device, NULL, 0));
    invalid("`out`", weir_memory_find(rig.runtime, memory, NULL));
    invalid("`out`", weir_memory_hold(device, memory, NULL));
    invalid("`fn`", weir_memory_defer(device, &stream, 1, NULL, NULL));
    invalid("`fn`", weir_memory_await(device, NULL, NULL, 0));
    invalid("`count`", weir_streams_compact(device, &stream, NULL));
    invalid("is NULL", weir_device_take_lost_memory(device, NULL, 1, &(size_t){0}));
    invalid("is NULL", weir_device_take_lost_memory(device, &(weir_memory_range_t){0}, 1, NULL));
    invalid("`fn`", weir_device_visit_history(device, 1, NULL, NULL));
    invalid("`out`", weir_runtime_rank(rig.runtime, NULL));
    invalid("is NULL", weir_runtime_affinity(rig.runtime, NULL, 128));
    invalid("`out`", weir_race_count(rig.runtime, NULL));
    invalid("`message`", weir_log(rig.runtime, WEIR_LOG_INFO, NULL));
    invalid("`out`", weir_trace_open(rig.runtime, "/dev/null", NULL));
    assert_int_equal(info_of(stream).submitted, 0);
}

CASE(unknown_flags_and_values_are_refused) {
    weir_stream_t stream = default_stream();
    weir_stream_t out = {0};
    weir_event_t event;
    void *pointer = NULL;
    atomic_int runs = 0;
    weir_access_t access = {&runs, 1, 4};
    invalid("flags 0x2", weir_set_current_device(rig.device, 2));
    invalid("flags 0x4", weir_event_create(rig.device, 5, &event));
    invalid("flags 0x1", weir_device_stop(rig.device, WEIR_RECOVER_FORCE));
    invalid("flags 0x2",
            weir_stream_acquire(rig.device, &(weir_acquire_options_t){sizeof(weir_acquire_options_t), .flags = 2}, 0,
                                &out));
    invalid("priority 2",
            weir_stream_acquire(rig.device, &(weir_acquire_options_t){sizeof(weir_acquire_options_t), .priority = 2}, 0,
                                &out));
    invalid("priority -1", weir_stream_shared(rig.device, (weir_priority_t)-1, &out));
    invalid("flags 0x100000000",
            weir_device_recover(
                rig.device, &(weir_recover_options_t){sizeof(weir_recover_options_t), .flags = UINT64_C(1) << 32}, 0));
    invalid("\"nonsense.key\"",
            weir_stream_recover(
                stream, &(weir_recover_options_t){sizeof(weir_recover_options_t), .options = "nonsense.key=1"}, 0));
    invalid("kind of memory 2", weir_memory_alloc(rig.device, (weir_memory_t)2, 1, &pointer));
    invalid("direction 3", weir_stream_copy(stream, &out, &event, 1, (weir_copy_t)3));
    invalid("access 0: unknown flags 0x4",
            weir_stream_launch(stream, bump, &runs, &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
    invalid("`accesses` is NULL",
            weir_stream_launch(stream, bump, &runs, &(weir_work_t){sizeof(weir_work_t), .access_count = 1}));
    invalid("no device -1", weir_device_get(rig.runtime, -1, &rig.device));
    invalid("numbered 0 to", weir_device_get(rig.runtime, rig.device_count, &rig.device));
    assert_int_equal(info_of(stream).generation + info_of(stream).submitted + pool_flags().held, 0);
    assert_works(stream);
}

CASE(sizes_that_overflow_are_refused) {
    weir_stream_t stream = default_stream();
    char *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    void *pointer = NULL;
    weir_access_t access = {memory, SIZE_MAX, WEIR_ACCESS_READ};
    invalid("overflows", weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, SIZE_MAX, &pointer));
    invalid("overflows", weir_stream_copy(stream, memory, &pointer, SIZE_MAX, WEIR_COPY_TO_DEVICE));
    invalid("overflows", weir_stream_fill(stream, memory, 0, SIZE_MAX - 8));
    invalid("overflows", weir_memory_free_after(rig.device, memory, &stream, SIZE_MAX));
    invalid("overflows",
            weir_stream_launch(stream, bump, NULL, &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
    invalid("overflows",
            weir_stream_launch(stream, bump, NULL, &(weir_work_t){sizeof(weir_work_t), NULL, &access, SIZE_MAX, NULL}));
    weir_runtime_t runtime = {0};
    invalid(
        "pool_streams is 4000000000",
        weir_runtime_open(&(weir_config_t){sizeof(weir_config_t), rig.backend, .pool_streams = 4000000000U}, &runtime));
    invalid("shared_streams is 65537",
            weir_runtime_open(&(weir_config_t){sizeof(weir_config_t), rig.backend, .shared_streams = 65537}, &runtime));
    invalid("wait_policy 3",
            weir_runtime_open(&(weir_config_t){sizeof(weir_config_t), rig.backend, .wait_policy = 3}, &runtime));
    assert_int_equal(runtime.id, 0);
    ok(weir_memory_free(rig.device, memory));
}

CASE(structs_may_be_newer_but_not_older) {
    struct {
        weir_acquire_options_t known;
        uint64_t later;
    } options = {{sizeof options, "newer", WEIR_PRIORITY_NORMAL, 0}, 0};
    weir_stream_t stream = {0};
    ok(weir_stream_acquire(rig.device, &options.known, 0, &stream));
    options.later = 1;
    invalid("does not know", weir_stream_acquire(rig.device, &options.known, 0, &stream));
    options.known.struct_size = sizeof options.known - 1;
    invalid("struct_size is 23", weir_stream_acquire(rig.device, &options.known, 0, &stream));
    options.known.struct_size = 0;
    invalid("struct_size is 0", weir_stream_acquire(rig.device, &options.known, 0, &stream));

    struct {
        weir_pool_info_t known;
        uint64_t later;
        uint64_t beyond;
    } info = {{.struct_size = sizeof info.known + sizeof info.later}, 7, 7};
    ok(weir_pool_info(rig.device, &info.known));
    assert_int_equal(info.known.struct_size, sizeof info.known + sizeof info.later);
    assert_true(info.known.held == 1 && info.later == 0 && info.beyond == 7);
    invalid("struct_size", weir_pool_info(rig.device, &(weir_pool_info_t){.struct_size = 8}));
    invalid("struct_size", weir_stream_info(stream, &(weir_stream_info_t){.struct_size = 8}));
    invalid("struct_size", weir_device_info(rig.device, &(weir_device_info_t){.struct_size = SIZE_MAX}));
}

static weir_status_t has_no_error_yet(void *arg) {
    (void)arg;
    bool clean = strcmp(weir_last_error(), "no error") == 0 && weir_last_vendor_code() == 0;
    (void)weir_event_query((weir_event_t){0});
    return clean ? WEIR_OK : WEIR_ERROR_BACKEND;
}

CASE(the_last_error_is_the_threads_own_and_survives_success) {
    invalid("no device 999", weir_device_get(rig.runtime, 999, &rig.device));
    ok(finish(start(has_no_error_yet, NULL)));
    assert_works(default_stream());
    expect_message("no device 999");
}

CASE(names_stay_text) {
    char name[128] = "tab\there \x1b[31m";
    while (strlen(name) < 100) memcpy(name + strlen(name), "\xe6\xb5\x81", 4);
    weir_stream_t stream = acquire(name);
    weir_stream_info_t info = info_of(stream);
    assert_int_equal(strlen(info.name), 62); /* 14 bytes, and 16 whole characters */
    assert_memory_equal(info.name, name, 62);
    fault_now(stream);
    expect_message("\"tab\\x09here \\x1b[31m\xe6\xb5\x81");
    assert_int_equal(count_logged("\x1b"), 0);
    assert_int_equal(count_logged("\\x1b[31m"), 1);
}

static const struct CMUnitTest tests[] = {
    TEST(zero_and_made_up_handles_are_stale),
    TEST(handles_of_a_closed_runtime_are_stale),
    TEST(a_handle_of_another_kind_is_stale),
    TEST(a_destroyed_handle_stays_stale_when_its_slot_is_reused),
    TEST(handles_of_two_runtimes_do_not_mix),
    TEST(null_pointers_are_named),
    TEST(null_pointers_are_named_by_the_calls_for_frameworks),
    TEST(unknown_flags_and_values_are_refused),
    TEST(sizes_that_overflow_are_refused),
    TEST(structs_may_be_newer_but_not_older),
    TEST(the_last_error_is_the_threads_own_and_survives_success),
    TEST(names_stay_text),
};
GROUP(arguments);
