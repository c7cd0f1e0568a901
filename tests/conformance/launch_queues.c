/* Imported streams whose owner launches from a queue of its own. */
#include "suite.h"

/* A flush lasts until the latch, if there is one, is open. */
static struct {
    void *native;
    _Atomic(latch_t *) latch;
    atomic_int releases;
    _Atomic weir_status_t status;
} queue;

static weir_status_t flush(void *arg) {
    (void)arg;
    latch_t *latch = queue.latch;
    if (latch != NULL) (void)block_on(latch);
    if (queue.status != WEIR_OK) return (void)weir_host_error(FAULT_CODE, "the operator is unknown"), queue.status;
    return WEIR_OK;
}

static void release(void *arg) {
    (void)arg;
    queue.releases++;
}

static weir_stream_t import_with_queue(void) {
    weir_stream_t stream;
    need_steering();
    need_that(has_safe_events(), "events that can follow an import's work");
    queue.native = native_of(acquire_on(guest_device(), "the framework's"));
    queue.latch = NULL;
    queue.releases = 0;
    queue.status = WEIR_OK;
    ok(weir_stream_import_with(rig.device, queue.native,
                               &(weir_import_options_t){sizeof(weir_import_options_t), "queued", flush, release, NULL},
                               &stream));
    return stream;
}

static latch_t *hold_flushes(void) {
    latch_t *latch = new_latch();
    queue.latch = latch;
    return latch;
}

/* The owner's thread gets on: it launches a kernel that the second latch holds, and the flush returns. */
static latch_t *launch_late(latch_t *held) {
    latch_t *kernel = new_latch();
    ok(weir_set_current_device(rig.device, 0));
    assert_int_equal(launch_kernel(queue.native, block_on, kernel), 0);
    await_arrival(kernel);
    open_latch(held);
    return kernel;
}

CASE(waits_and_queries_end_on_time_and_never_ahead_of_the_queue) {
    weir_stream_t stream = import_with_queue();
    ok(weir_stream_synchronize(stream, LONG));
    latch_t *held = hold_flushes();
    expect(WEIR_NOT_READY, weir_stream_query(stream));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, SHORT));
    expect_message("\"queued\"");
    latch_t *kernel = launch_late(held);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, SHORT));
    open_latch(kernel);
    ok(weir_stream_synchronize(stream, LONG));
    eventually(weir_stream_query(stream) == WEIR_OK);
}

static weir_status_t wait_for(void *other) {
    weir_stream_t own;
    weir_status_t status = weir_default_stream(rig.device, &own);
    return status != WEIR_OK ? status : weir_stream_wait_stream(own, *(weir_stream_t *)other);
}

CASE(an_enqueue_follows_the_queue_or_gives_up) {
    weir_stream_t stream = import_with_queue();
    latch_t *held = hold_flushes();
    uint64_t before = weir_set_enqueue_timeout(SHORT);
    weir_status_t status = wait_for(&stream);
    (void)weir_set_enqueue_timeout(before);
    expect(WEIR_ERROR_TIMEOUT, status);
    expect_message("nothing was enqueued");
    ok(weir_stream_synchronize(default_stream(), LONG));

    task_t *waiter = start(wait_for, &stream);
    latch_t *kernel = launch_late(held);
    ok(finish(waiter));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(default_stream(), SHORT));
    open_latch(kernel);
    ok(weir_stream_synchronize(default_stream(), LONG));
    ok(weir_stream_synchronize(stream, LONG));
}

static bool is_freed_by_a_sync(void *memory) {
    weir_allocation_info_t info = {.struct_size = sizeof info};
    ok(weir_device_synchronize(rig.device, LONG));
    ok(weir_memory_find(rig.runtime, memory, &info));
    return info.size == 0;
}

CASE(frees_and_notifications_follow_the_queue_without_their_caller) {
    weir_stream_t stream = import_with_queue();
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    latch_t *held = hold_flushes();
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    ok(weir_stream_notify(stream, notifier, take_notice, &notice));
    assert_false(is_freed_by_a_sync(memory) || is_readable(notifier, 0));
    latch_t *kernel = launch_late(held);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, SHORT));
    assert_false(is_freed_by_a_sync(memory) || is_readable(notifier, 0));
    open_latch(kernel);
    dispatch_until(notifier, &notice.runs, 1);
    ok(notice.status);
    eventually(is_freed_by_a_sync(memory));
}

CASE(a_failed_flush_faults_the_stream_until_its_owner_has_mended_it) {
    weir_stream_t stream = import_with_queue();
    queue.status = WEIR_ERROR_BACKEND;
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    expect_message("the operator is unknown");
    assert_int_equal(weir_last_vendor_code(), FAULT_CODE);
    queue.status = WEIR_ERROR_ABORTED;
    expect(WEIR_ERROR_ABORTED, weir_stream_recover(stream, NULL, LONG));
    queue.status = WEIR_OK;
    ok(weir_stream_recover(stream, NULL, LONG));
    ok(weir_stream_synchronize(stream, LONG));
}

CASE(the_release_callback_comes_once_after_the_last_flush) {
    weir_stream_t stream = import_with_queue();
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    latch_t *held = hold_flushes();
    expect(WEIR_NOT_READY, weir_stream_query(stream));
    await_arrival(held);
    ok(weir_stream_release(stream));
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    assert_false(is_freed_by_a_sync(memory));
    assert_int_equal(queue.releases, 0);
    open_latch(held);
    eventually(queue.releases == 1);

    (void)import_with_queue();
    ok(weir_runtime_close(rig.runtime, LONG));
    assert_int_equal(queue.releases, 1);
}

CASE(a_release_ahead_of_the_flush_loses_no_free_and_no_notification) {
    weir_stream_t stream = import_with_queue();
    weir_notifier_t notifier = new_notifier();
    notice_t notice = {0};
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    latch_t *held = hold_flushes();
    ok(weir_memory_free_after(rig.device, memory, &stream, 1));
    ok(weir_stream_notify(stream, notifier, take_notice, &notice));
    ok(weir_stream_release(stream));
    latch_t *kernel = launch_late(held);
    assert_false(is_freed_by_a_sync(memory) || is_readable(notifier, 0));
    open_latch(kernel);
    dispatch_until(notifier, &notice.runs, 1);
    ok(notice.status);
    eventually(is_freed_by_a_sync(memory) && queue.releases == 1);
}

static const struct CMUnitTest tests[] = {
    TEST(waits_and_queries_end_on_time_and_never_ahead_of_the_queue),
    TEST(an_enqueue_follows_the_queue_or_gives_up),
    TEST(frees_and_notifications_follow_the_queue_without_their_caller),
    TEST(a_failed_flush_faults_the_stream_until_its_owner_has_mended_it),
    TEST(the_release_callback_comes_once_after_the_last_flush),
    TEST(a_release_ahead_of_the_flush_loses_no_free_and_no_notification),
};
GROUP(launch_queues);
