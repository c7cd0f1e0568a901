/* The race checker. First come the 20 behaviours that PyTorch tests its stream sanitizer for, then what that misses. */
#include <weir/observe.h>
#include <weir/tensor.h>

#include "suite.h"

enum { SIZE = 64, R = WEIR_ACCESS_READ, W = WEIR_ACCESS_WRITE, MANY = 10 };

static weir_stream_t a, b, c;
static char buffers[MANY][SIZE];
static char *const x = buffers[0];
static char *const y = buffers[1];
static uint64_t races_seen;

static void begin(void) {
    reopen((weir_config_t){.options = "check=races"});
    a = acquire("A");
    b = acquire("B");
    c = acquire("C");
    races_seen = 0;
}

static uint64_t new_races(void) {
    uint64_t before = races_seen;
    ok(weir_race_count(rig.runtime, &races_seen));
    return races_seen - before;
}

static uint64_t submit(weir_stream_t stream, const char *name, const weir_access_t *accesses, size_t count) {
    ok(weir_stream_submit(stream, return_code, &(int){0},
                          &(weir_work_t){sizeof(weir_work_t), name, accesses, count, NULL}));
    return new_races();
}

static uint64_t touch(weir_stream_t stream, const void *address, size_t size, uint64_t flags) {
    return submit(stream, flags == R ? "reader" : "writer", &(weir_access_t){address, size, flags}, 1);
}

#define clean(stream, flags, address) assert_int_equal(touch(stream, address, SIZE, flags), 0)
#define races(stream, flags, address) assert_int_equal(touch(stream, address, SIZE, flags), 1)

static void follow(weir_stream_t stream, weir_stream_t other) {
    ok(weir_stream_wait_event(stream, record(other)));
}

CASE(nothing_is_counted_without_the_option) {
    weir_runtime_t runtime;
    reopen((weir_config_t){.options = "check=none"});
    expect(WEIR_ERROR_UNSUPPORTED, weir_race_count(rig.runtime, &races_seen));
    expect(WEIR_ERROR_INVALID_ARGUMENT, try_to_open((weir_config_t){.options = "check=race"}, &runtime));
    expect_message("it must be races or none");
}

CASE(work_that_touches_nothing_or_only_reads_is_clean) { /* 1, 2 */
    begin();
    assert_int_equal(submit(a, NULL, NULL, 0), 0);
    clean(a, R, x);
    clean(b, R, x);
    assert_int_equal(touch(c, x, 0, W), 0);
}

CASE(a_write_races_with_a_read_unless_it_waits) { /* 3, 4 */
    begin();
    clean(a, R, x);
    races(b, W, x);
    assert_int_equal(count_logged("<0> race: write after read, 64 bytes at "), 1);
    assert_int_equal(
        count_logged(": \"writer\" on stream \"B\" (device 0) writes what \"reader\" on stream \"A\" (device 0) "
                     "reads; first make \"B\" wait for an event recorded on \"A\" after \"reader\""),
        1);
    assert_int_equal(info_of(b).submitted, 1);
    clean(a, R, y);
    follow(b, a);
    clean(b, W, y);
}

CASE(only_the_reader_that_did_not_wait_races) { /* 5 */
    begin();
    clean(a, W, x);
    follow(b, a);
    clean(b, R, x);
    races(c, R, x);
    assert_int_equal(count_logged("read after write"), 1);
}

CASE(one_record_orders_two_readers_but_not_with_each_other) { /* 6, 15 */
    begin();
    clean(a, W, x);
    weir_event_t event = record(a);
    ok(weir_stream_wait_event(b, event));
    ok(weir_stream_wait_event(c, event));
    clean(b, R, x);
    clean(c, R, x);
    races(b, W, x);
    assert_int_equal(count_logged("what \"reader\" on stream \"C\""), 1);
}

CASE(order_is_handed_along_a_chain) { /* 7 */
    begin();
    clean(a, W, x);
    weir_stream_t last = a;
    for (int i = 0; i < MANY; i++) {
        weir_stream_t next = acquire(NULL);
        follow(next, last);
        last = next;
    }
    clean(last, W, x);
}

CASE(a_record_covers_only_the_work_before_it) { /* 8 */
    begin();
    clean(a, R, x);
    weir_event_t event = record(a);
    clean(a, R, x);
    ok(weir_stream_wait_event(b, event));
    races(b, W, x);
}

CASE(a_destroyed_or_new_event_orders_nothing) { /* 9 */
    begin();
    for (int variant = 0; variant < 3; variant++) {
        clean(a, R, buffers[variant]);
        weir_event_t event = record(a);
        if (variant != 1) ok(weir_event_destroy(event));
        if (variant != 0) event = new_event(0);
        expect(variant == 0 ? WEIR_ERROR_STALE_HANDLE : WEIR_OK, weir_stream_wait_event(b, event));
        races(b, W, buffers[variant]);
    }
}

CASE(a_writer_must_wait_for_every_reader) { /* 10, 11 */
    begin();
    for (int i = 0; i < MANY; i++) {
        weir_stream_t reader = acquire(NULL);
        clean(reader, R, x);
        clean(reader, R, y);
        if (i != 4) follow(a, reader);
        follow(b, reader);
    }
    races(a, W, x);
    clean(b, W, y);
}

CASE(each_buffer_of_a_launch_has_its_report) { /* 12 */
    weir_access_t accesses[MANY];
    begin();
    for (int i = 0; i < MANY; i++) accesses[i] = (weir_access_t){buffers[i], SIZE, R | W};
    assert_int_equal(submit(a, "first", accesses, MANY), 0);
    assert_int_equal(submit(b, "second", accesses, MANY), MANY);
    assert_int_equal(count_logged("write after write"), MANY);
}

CASE(waiting_on_an_older_record_loses_nothing) { /* 13 */
    begin();
    clean(a, W, x);
    clean(b, W, y);
    weir_event_t older[] = {record(a), record(b)};
    clean(a, W, x);
    clean(b, W, y);
    weir_event_t newer[] = {record(a), record(b)};
    for (int i = 0; i < 4; i++) ok(weir_stream_wait_event(i % 2 == 0 ? b : a, (i < 2 ? newer : older)[i % 2]));
    clean(a, W, y);
    clean(b, W, x);
}

CASE(the_last_record_wins) { /* 14 */
    begin();
    clean(a, R, x);
    weir_event_t event = record(a);
    ok(weir_event_record(event, b));
    ok(weir_stream_wait_event(c, event));
    races(c, W, x);
}

CASE(a_device_synchronize_orders_what_came_before_it) { /* 16, 17, 18 */
    begin();
    for (int i = 0; i < MANY; i++) clean(acquire(NULL), W, buffers[i]);
    ok(weir_device_synchronize(rig.device, LONG));
    for (int i = 1; i < MANY; i++) clean(a, W, buffers[i]);
    clean(acquire("later"), W, x);
    races(b, W, y);
}

CASE(a_stream_synchronize_orders_only_that_stream) { /* 19 */
    begin();
    clean(a, W, x);
    clean(b, W, y);
    ok(weir_stream_synchronize(a, LONG));
    clean(c, R, x);
    races(c, R, y);
}

CASE(an_event_synchronize_orders_only_up_to_the_record) { /* 20 */
    begin();
    clean(a, W, x);
    weir_event_t event = record(a);
    clean(a, W, y);
    ok(weir_event_synchronize(event, LONG));
    clean(b, W, x);
    races(b, W, y);
}

CASE(views_that_overlap_race_once_and_neighbours_do_not) {
    begin();
    assert_int_equal(touch(a, x + 10, 40, W) + touch(a, x + 20, 5, R), 0);
    assert_int_equal(touch(b, x, 10, W) + touch(b, x + 50, 14, W), 0);
    assert_int_equal(submit(b, "twice", (weir_access_t[]){{x + 5, 25, R}, {x + 5, 25, R}}, 2), 1);
    assert_int_equal(count_logged("read after write, 20 bytes"), 1);
}

CASE(copies_fills_and_tensors_declare_themselves) {
    begin();
    char *device = allocate(WEIR_MEMORY_DEVICE, 1024);
    char *pinned = memset(allocate(WEIR_MEMORY_PINNED_HOST, SIZE), 0, SIZE);
    weir_tensor_desc_t desc = {sizeof desc, {2, 2}, 2, 2, 0, WEIR_LAYOUT_FRACTAL_NZ};
    ok(weir_stream_fill(a, device + 512, 0, SIZE));
    races(b, R, device + 512);
    ok(weir_stream_copy(a, device + 640, pinned, SIZE, WEIR_COPY_TO_DEVICE));
    clean(b, R, pinned);
    races(b, W, pinned);
    ok(weir_tensor_upload(a, &desc, device, x));
    races(c, R, device + 448); /* the padding */
    clean(c, W, x);
    assert_int_equal(count_logged("what \"tensor upload\""), 1);
}

CASE(a_pageable_source_that_an_unordered_stream_writes_is_read_during_the_call) {
    begin();
    clean(a, W, x);
    ok(weir_stream_copy(b, allocate(WEIR_MEMORY_DEVICE, SIZE), x, SIZE, WEIR_COPY_TO_DEVICE));
    assert_int_equal(new_races(), 1);
    assert_int_equal(count_logged("reads, during the call, what"), 1);
}

CASE(a_pageable_source_that_earlier_work_writes_is_no_race) {
    begin();
    clean(a, W, x);
    ok(weir_stream_copy(a, allocate(WEIR_MEMORY_DEVICE, SIZE), x, SIZE, WEIR_COPY_TO_DEVICE));
    follow(b, a);
    ok(weir_stream_copy(b, allocate(WEIR_MEMORY_DEVICE, SIZE), x, SIZE, WEIR_COPY_TO_DEVICE));
    assert_int_equal(new_races(), 0);
}

CASE(freeing_what_is_in_use_races_and_the_address_starts_afresh) {
    begin();
    char *memory = allocate(WEIR_MEMORY_DEVICE, 2 * SIZE);
    clean(a, R, memory + SIZE);
    ok(weir_memory_free(rig.device, memory));
    assert_int_equal(new_races(), 1);
    assert_int_equal(count_logged("free while in use"), 1);
    clean(b, W, memory + SIZE);
    ok(weir_stream_synchronize(b, LONG));
    clean(a, W, memory = allocate(WEIR_MEMORY_DEVICE, 2 * SIZE));
    ok(weir_stream_synchronize(a, LONG));
    ok(weir_memory_free(rig.device, memory));
    assert_int_equal(new_races(), 0);
}

CASE(a_deferred_free_must_name_every_stream_that_uses_it) {
    begin();
    char *memory = allocate(WEIR_MEMORY_DEVICE, SIZE);
    clean(a, R, memory);
    clean(b, R, memory);
    clean(c, R, memory);
    follow(a, b);
    ok(weir_memory_free_after(rig.device, memory, &a, 1));
    assert_int_equal(new_races(), 1);
    assert_int_equal(count_logged("synchronize \"C\", or name it"), 1);
    races(a, R, memory);
    assert_int_equal(count_logged("use after free"), 1);
    ok(weir_device_synchronize(rig.device, LONG));
    clean(a, W, memory);
}

static void learn_by(int way, weir_stream_t stream) {
    weir_notifier_t notifier = new_notifier();
    weir_event_t event = new_event(WEIR_EVENT_TIMING);
    notice_t notice = {0};
    ok(weir_event_record(event, stream));
    if (way == 0) eventually(weir_stream_query(stream) == WEIR_OK);
    if (way == 1)
        eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(stream).completed > 0 &&
                   weir_event_query(event) == WEIR_OK);
    if (way == 2) ok(weir_event_notify(event, notifier, take_notice, &notice));
    if (way == 3) ok(weir_stream_notify(stream, notifier, take_notice, &notice));
    if (way == 2 || way == 3) dispatch_until(notifier, &notice.runs, 1);
    if (way == 4) ok(weir_stream_recover(stream, NULL, LONG));
    if (way == 5) ok(weir_device_recover(rig.device, NULL, LONG));
    if (way == 6) ok(weir_stream_release(stream));
    if (way == 6) eventually(pool_flags().draining == 0);
    if (way == 7) eventually(weir_event_elapsed(event, event, &(int64_t){0}) == WEIR_OK);
}

CASE(whatever_tells_the_host_orders_the_work) {
    begin();
    for (int way = 0; way < (has(WEIR_CAP_TIMING) ? 8 : 7); way++) {
        weir_stream_t stream = acquire(NULL);
        clean(a, W, buffers[way]);
        follow(stream, a);
        clean(stream, W, buffers[way]);
        learn_by(way, stream);
        clean(b, W, buffers[way]);
    }
}

CASE(work_that_merely_has_finished_still_races) {
    begin();
    clean(a, W, x);
    eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(a).completed == 1);
    races(b, R, x);
    clean(default_stream(), W, y);
    races(a, R, y); /* the default stream is ordered with no other */
}

CASE(a_wait_that_timed_out_orders_nothing) {
    need_independent_gates();
    begin();
    clean(a, W, x);
    (void)gate(a);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(a, 0));
    expect(WEIR_NOT_READY, weir_event_query(record(a)));
    races(b, R, x);
}

CASE(a_wait_that_a_recovery_dropped_orders_nothing) {
    need(WEIR_CAP_ABORT);
    need_steering();
    begin();
    clean(a, W, y);
    weir_event_t passed = record(a);
    ok(weir_stream_wait_event(b, passed));
    eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(b).waiting_on.id == 0);
    (void)gate(a);
    clean(a, W, x);
    follow(b, a);
    clean(b, W, x);
    ok(weir_stream_abort(b));
    expect(WEIR_ERROR_ABORTED,
           weir_stream_submit(b, return_code, &(int){0},
                              &(weir_work_t){sizeof(weir_work_t), NULL, &(weir_access_t){x, SIZE, W}, 1, NULL}));
    ok(weir_stream_recover(b, NULL, LONG));
    clean(b, W, y);
    races(b, W, x);
}

CASE(a_wait_that_the_pool_dropped_orders_nothing) {
    need(WEIR_CAP_ABORT);
    need_steering();
    begin();
    (void)gate(a);
    clean(a, W, x);
    follow(b, a);
    clean(b, W, y);
    ok(weir_stream_abort(b));
    ok(weir_stream_release(b));
    eventually(pool_flags().draining == 0);
    clean(c, W, y);
    races(c, W, x);
}

CASE(a_deferred_free_may_name_a_lease_whose_slot_is_held_again) {
    reopen((weir_config_t){.options = "check=races", .pool_streams = 1});
    races_seen = 0;
    void *memory = allocate(WEIR_MEMORY_DEVICE, SIZE);
    clean(a = acquire("first"), W, memory);
    ok(weir_stream_release(a));
    (void)acquire("second");
    ok(weir_memory_free_after(rig.device, memory, &a, 1));
    assert_int_equal(new_races(), 0);
}

CASE(a_slot_or_a_native_stream_keeps_its_order_under_a_new_handle) {
    weir_stream_t stream;
    reopen((weir_config_t){.options = "check=races", .pool_streams = 1});
    races_seen = 0;
    clean(stream = acquire("first"), W, x);
    ok(weir_stream_release(stream));
    ok(weir_stream_acquire(rig.device, NULL, LONG, &stream));
    clean(stream, W, x);
    void *native = native_of(stream);
    ok(weir_stream_import(rig.device, native, &a));
    clean(a, W, x);
    races(default_stream(), R, x);
    ok(weir_stream_synchronize(a, LONG));
}

CASE(a_foreign_stream_keeps_its_order_from_one_import_to_the_next) {
    begin();
    weir_device_t device;
    weir_runtime_t owner = open_another((weir_config_t){0});
    ok(weir_device_get(owner, 0, &device));
    void *natives[] = {native_of(acquire_on(device, NULL)), native_of(acquire_on(device, NULL))};
    for (int i = 0; i < 3; i++) {
        ok(weir_stream_import(rig.device, natives[i / 2], &a));
        assert_int_equal(touch(a, x, SIZE, W), i / 2);
        ok(weir_stream_release(a));
    }
    ok(weir_runtime_close(rig.runtime, LONG));
    ok(weir_runtime_close(owner, LONG));
}

CASE(a_foreign_stream_keeps_its_waits_from_one_import_to_the_next) {
    need_that(has_safe_events(), "events that follow a released import");
    begin();
    weir_device_t device;
    weir_runtime_t owner = open_another((weir_config_t){0});
    ok(weir_device_get(owner, 0, &device));
    void *natives[] = {native_of(acquire_on(device, NULL)), native_of(acquire_on(device, NULL))};
    clean(a, W, x);
    for (int i = 0; i < 3; i++) {
        ok(weir_stream_import(rig.device, natives[i % 2], &b));
        if (i == 0) follow(b, a);
        if (i == 2) clean(b, W, x);
        ok(weir_stream_release(b));
        eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(a).completed == 1);
    }
    ok(weir_runtime_close(rig.runtime, LONG));
    ok(weir_runtime_close(owner, LONG));
}

CASE(order_and_races_cross_devices) {
    begin();
    weir_stream_t far = acquire_on(need_second_device(), "far");
    clean(far, W, x);
    follow(a, far);
    clean(a, R, x);
    ok(weir_device_synchronize(rig.device, LONG)); /* which has waited for the other device */
    clean(b, W, x);
    clean(far, W, y);
    ok(weir_device_synchronize(rig.device, LONG));
    races(a, R, y);
    assert_int_equal(count_logged("\"far\" (device 1)"), 1);
}

static weir_status_t write_both_and_wait_for_one(void *arg) {
    (void)arg;
    weir_access_t access = {x, SIZE, W};
    weir_work_t work = {sizeof work, "loader", &access, 1, NULL};
    weir_status_t status = weir_stream_submit(a, return_code, &(int){0}, &work);
    if (status == WEIR_OK) status = weir_stream_synchronize(a, LONG);
    access.address = y;
    return status == WEIR_OK ? weir_stream_submit(a, return_code, &(int){0}, &work) : status;
}

CASE(what_one_thread_has_waited_for_counts_for_all) {
    begin();
    ok(finish(start(write_both_and_wait_for_one, NULL)));
    clean(b, R, x);
    races(b, R, y);
}

static void do_nothing(void *arg) {
    (void)arg;
}

CASE(a_deferred_free_follows_its_own_lease_after_the_slot_has_moved_on) {
    reopen((weir_config_t){.options = "check=races", .pool_streams = 3});
    races_seen = 0;
    weir_stream_t old[] = {acquire("A"), acquire("B")};
    c = acquire("C");
    char *memory[] = {allocate(WEIR_MEMORY_PINNED_HOST, SIZE), allocate(WEIR_MEMORY_PINNED_HOST, SIZE)};
    for (int i = 0; i < 2; i++) clean(old[0], W, memory[i]);
    clean(old[0], W, x);
    clean(old[1], W, y);
    for (int i = 0; i < 2; i++) ok(weir_stream_release(old[i]));
    for (int i = 0; i < 2; i++) ok(weir_stream_acquire(rig.device, NULL, LONG, &a));
    for (int i = 0; i < 2; i++) {
        ok(weir_memory_free_after(rig.device, memory[i], &old[i], 1));
        assert_int_equal(new_races(), i);
    }
    ok(weir_memory_defer(rig.device, &old[1], 1, do_nothing, NULL));
    ok(weir_memory_collect(rig.device));
    clean(c, W, y);
    races(c, W, x);
}

static const struct CMUnitTest tests[] = {
    TEST(nothing_is_counted_without_the_option),
    TEST(work_that_touches_nothing_or_only_reads_is_clean),
    TEST(a_write_races_with_a_read_unless_it_waits),
    TEST(only_the_reader_that_did_not_wait_races),
    TEST(one_record_orders_two_readers_but_not_with_each_other),
    TEST(order_is_handed_along_a_chain),
    TEST(a_record_covers_only_the_work_before_it),
    TEST(a_destroyed_or_new_event_orders_nothing),
    TEST(a_writer_must_wait_for_every_reader),
    TEST(each_buffer_of_a_launch_has_its_report),
    TEST(waiting_on_an_older_record_loses_nothing),
    TEST(the_last_record_wins),
    TEST(a_device_synchronize_orders_what_came_before_it),
    TEST(a_stream_synchronize_orders_only_that_stream),
    TEST(an_event_synchronize_orders_only_up_to_the_record),
    TEST(views_that_overlap_race_once_and_neighbours_do_not),
    TEST(copies_fills_and_tensors_declare_themselves),
    TEST(a_pageable_source_that_an_unordered_stream_writes_is_read_during_the_call),
    TEST(a_pageable_source_that_earlier_work_writes_is_no_race),
    TEST(freeing_what_is_in_use_races_and_the_address_starts_afresh),
    TEST(a_deferred_free_must_name_every_stream_that_uses_it),
    TEST(whatever_tells_the_host_orders_the_work),
    TEST(work_that_merely_has_finished_still_races),
    TEST(a_wait_that_timed_out_orders_nothing),
    TEST(a_wait_that_a_recovery_dropped_orders_nothing),
    TEST(a_wait_that_the_pool_dropped_orders_nothing),
    TEST(a_deferred_free_may_name_a_lease_whose_slot_is_held_again),
    TEST(a_slot_or_a_native_stream_keeps_its_order_under_a_new_handle),
    TEST(a_foreign_stream_keeps_its_order_from_one_import_to_the_next),
    TEST(a_foreign_stream_keeps_its_waits_from_one_import_to_the_next),
    TEST(order_and_races_cross_devices),
    TEST(what_one_thread_has_waited_for_counts_for_all),
    TEST(a_deferred_free_follows_its_own_lease_after_the_slot_has_moved_on),
};

GROUP(races);
