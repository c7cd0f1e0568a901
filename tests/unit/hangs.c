/* How the watchdog tells a stall, and the dump. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <weir/monitor.h>
#include <weir/observe.h>

#include "monitor/stalls.h"
#include "scratch.h"

static weir__stalls_t stalls;
static char found[WEIR__MESSAGE_SIZE];
static size_t found_count;

/* The watchdog's loop without its threads, and with a timeout that has always passed. */
static const char *look(void) {
    static weir__refreshes_t refreshes;
    weir__findings_t findings = {0};
    weir_device_t device;
    stalls.runtime = rig.runtime;
    stalls.timeout = 1;
    ok(weir__stalls_look(&stalls, &refreshes, uv_hrtime(), &findings));
    refreshes = (weir__refreshes_t){refreshes.answers + 1, uv_hrtime(), 0};
    for (int i = 0; weir_device_get(rig.runtime, i, &device) == WEIR_OK; i++) ok(weir_device_refresh(device));
    found[0] = '\0';
    found_count = findings.count;
    for (size_t i = 0; i < findings.count; i++) weir__text_append(found, sizeof found, "%s", findings.items[i].message);
    weir__findings_clear(&findings);
    return found;
}

static const char *look_long(void) {
    for (int i = 0; i < 5; i++) (void)look();
    return look();
}

static void launch_named(weir_stream_t stream, weir_host_fn fn, void *arg, const char *name) {
    ok(weir_stream_launch(stream, fn, arg, &(weir_work_t){sizeof(weir_work_t), .name = name}));
}

CASE(a_stall_is_followed_to_its_root) {
    weir_stream_t root = acquire("comm");
    weir_stream_t middle = acquire("compute");
    weir_stream_t far = acquire_on(need_second_device(), "far");
    latch_t *latch = new_latch();
    launch_named(root, block_on, latch, "allreduce");
    ok(weir_stream_wait_stream(middle, root));
    ok(weir_stream_wait_stream(far, middle));
    expect_text("device 0, stream \"comm\" (held by thread ", look_long());
    expect_text("in \"allreduce\"; it holds up ", found);
    expect_text("\"compute\"", found);
    expect_text("\"far\" of device 1", found);
    assert_int_equal(found_count, 1);
    open_latch(latch);
    ok(weir_stream_synchronize(far, LONG));
    assert_string_equal(look_long(), "");
}

static int launch_bump(void *native, void *counter) {
    return launch_kernel(native, bump, counter);
}

CASE(finished_work_that_nobody_asked_about_is_no_stall) {
    atomic_int runs = 0;
    weir_stream_t streams[] = {acquire("kept"), acquire("released"), {0}};
    void *native = native_of(default_stream());
    ok(weir_stream_import(rig.device, native, &streams[2]));
    for (int i = 0; i < 3; i++) ok(weir_stream_submit(streams[i], launch_bump, &runs, NULL));
    ok(weir_stream_release(streams[1]));
    eventually(atomic_load(&runs) == 3);
    assert_int_equal(info_of(streams[0]).completed, 0);
    eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(streams[0]).completed == 1 &&
               pool_flags().idle == 1);
    assert_string_equal(look_long(), "");
    ok(weir_stream_synchronize(streams[2], LONG));
}

/* Nothing but the watchdog asks, and there is always a gate ahead. */
CASE(a_stream_that_is_never_empty_shows_its_progress_and_holds_up_nobody) {
    weir_stream_t busy = acquire("busy");
    weir_stream_t waiter = acquire("waiter");
    gate_t *gates[6] = {gate(busy)};
    for (size_t i = 1; i < COUNT(gates); i++) {
        ok(weir_device_refresh(rig.device));
        gates[i] = gate(busy);
    }
    ok(weir_stream_wait_stream(waiter, busy));
    for (size_t i = 0; i + 1 < COUNT(gates); i++) {
        assert_string_equal(look(), "");
        open_gate(gates[i]);
        eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(busy).completed == i + 1);
    }
    expect_text("\"busy\"", look_long());
}

CASE(a_stream_stuck_ahead_of_its_wait_is_a_root_itself) {
    weir_stream_t first = acquire("first");
    weir_stream_t second = acquire("second");
    launch_named(first, block_on, new_latch(), "one");
    launch_named(second, block_on, new_latch(), "two");
    ok(weir_stream_wait_stream(second, first));
    expect_text("in \"two\"", look_long());
    assert_int_equal(found_count, 2);
    assert_null(strstr(found, "holds up"));
}

CASE(a_backlog_shows_its_progress) {
    enum { RUN = 16 };
    weir_stream_t stream = acquire("A");
    gate_t *gates[2 * RUN];
    ok(weir_device_refresh(rig.device));
    for (size_t i = 0; i < COUNT(gates); i++) gates[i] = gate(stream);
    expect_text("in \"gate\" or the 31 behind it", look_long());
    for (size_t i = 0; i < RUN; i++) open_gate(gates[i]);
    eventually(look()[0] == '\0');
    assert_int_equal(info_of(stream).completed, RUN);
}

CASE(without_marks_a_stream_that_still_takes_work_is_no_stall) {
    reopen((weir_config_t){.options = "sim.without=safe_events"});
    weir_stream_t stream = acquire("A");
    for (int i = 0; i < 8; i++) {
        (void)gate(stream);
        assert_string_equal(look(), "");
    }
    expect_text("\"A\"", look_long());
    (void)gate(stream);
    expect_text("\"A\"", look());
}

static int block_in_submit(void *native, void *latch) {
    return native != NULL ? block_on(latch) : -1;
}

static weir_status_t submit_and_block(void *latch) {
    weir_stream_t stream;
    weir_status_t status = weir_secondary_stream(rig.device, &stream);
    return status == WEIR_OK ? weir_stream_submit(stream, block_in_submit, latch, NULL) : status;
}

CASE(a_call_that_hangs_while_it_enqueues_is_a_stall) {
    latch_t *latch = new_latch();
    task_t *caller = start(submit_and_block, latch);
    await_arrival(latch);
    expect_text("s in a call that enqueues work", look_long());
    open_latch(latch);
    ok(finish(caller));
}

CASE(a_fault_is_no_stall) {
    weir_stream_t stream = acquire("A");
    gate_t *closed = gate(stream);
    launch_named(stream, fail_work, NULL, "bad");
    launch_named(stream, fail_work, NULL, "behind");
    open_gate(closed);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    assert_string_equal(look_long(), "");
}

static const json_t *dumped(weir_runtime_t runtime, const char *name) {
    const char *path = fresh_path();
    int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    ok(weir_dump(runtime, descriptor));
    assert_int_equal(close(descriptor), 0);
    const json_t *streams = json_object_get(json_array_get(json_object_get(read_json(path), "devices"), 0), "streams");
    for (size_t i = 0; i < json_array_size(streams); i++) {
        if (strcmp(text_at(json_array_get(streams, i), "name"), name) == 0) return json_array_get(streams, i);
    }
    fail_msg("the dump lacks \"%s\"", name);
    return NULL;
}

CASE(the_dump_has_holders_progress_faults_and_waits_without_the_driver) {
    weir_stream_t root = acquire("\"root\"\n");
    weir_stream_t waiter = acquire("waiter \xff");
    fault_now(acquire("faulty"));
    launch_named(root, block_on, new_latch(), "allreduce");
    ok(weir_stream_wait_stream(waiter, root));
    ok(weir_stream_release(waiter));
    eventually(count_threads("weir-worker") == 0);
    uint64_t calls = stats_of(rig.device).backend_calls;
    const json_t *stream = dumped(rig.runtime, "\"root\"\n");
    assert_int_equal(number_at(stream, "holder_thread"), getpid());
    assert_int_equal(number_at(stream, "submitted") - number_at(stream, "completed"), 1);
    assert_string_equal(text_at(stream, "work"), "allreduce");
    assert_string_equal(text_at(dumped(rig.runtime, "waiter \\xff"), "waiting_on"), text_at(stream, "stream"));
    assert_true(json_is_false(json_object_get(dumped(rig.runtime, "waiter \\xff"), "held")));
    assert_int_equal(number_at(dumped(rig.runtime, "faulty"), "vendor_code"), FAULT_CODE);
    assert_int_equal(stats_of(rig.device).backend_calls, calls);

    int ends[2];
    assert_int_equal(pipe(ends) + close(ends[0]), 0);
    expect(WEIR_ERROR_UNAVAILABLE, weir_dump(rig.runtime, ends[1]));
    expect_message("broken pipe");
    assert_int_equal(close(ends[1]), 0);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_dump(rig.runtime, -1));
    expect(WEIR_ERROR_STALE_HANDLE, weir_dump((weir_runtime_t){0}, STDOUT_FILENO));
}

static weir_monitor_t watch(weir_runtime_t runtime) {
    weir_monitor_t monitor;
    ok(weir_monitor_start(
        runtime, &(weir_monitor_options_t){sizeof(weir_monitor_options_t), .stall_timeout = WEIR_MS(10)}, &monitor));
    return monitor;
}

/* The plug-in's query blocks on a pipe. */
CASE(the_watchdog_and_the_dump_work_while_the_driver_hangs) {
    int ends[2];
    char options[64] = "";
    weir_device_t device;
    assert_int_equal(pipe(ends), 0);
    weir__text_append(options, sizeof options, "tiny.hang_on=%d", ends[0]);
    rig.backend = PLUGIN_NEWER;
    weir_runtime_t runtime = open_another((weir_config_t){.options = options});
    rig.backend = "sim";
    weir_monitor_t monitor = watch(runtime);
    ok(weir_device_get(runtime, 0, &device));
    ok(weir_stream_submit(acquire_on(device, "A"), return_code, &(int){0},
                          &(weir_work_t){sizeof(weir_work_t), .name = "kernel"}));
    eventually(count_logged("in \"kernel\"; the driver does not answer") > 0);
    assert_string_equal(text_at(dumped(runtime, "A"), "work"), "kernel");
    ok(weir_monitor_stop(monitor));
    assert_int_equal(close(ends[1]), 0);
    eventually(count_threads("weir-refresh") == 0);
    ok(weir_runtime_close(runtime, LONG));
    assert_int_equal(close(ends[0]), 0);
}

static int begin_a_capture(void *native, void *out) {
    *(weir_stream_t *)out = begin_foreign_capture(native);
    return 0;
}

CASE(a_capture_is_no_stall_however_long_it_lasts) {
    weir_stream_t streams[] = {acquire("exposed"), acquire("submitted to")};
    weir_stream_t frameworks[2];
    void *native = native_of(streams[0]);
    ok(weir_stream_submit(streams[0], return_code, &(int){0}, NULL));
    frameworks[0] = begin_foreign_capture(native);
    ok(weir_stream_submit(streams[1], begin_a_capture, &frameworks[1], NULL));
    eventually(weir_device_refresh(rig.device) == WEIR_OK &&
               (info_of(streams[0]).flags & info_of(streams[1]).flags & WEIR_STREAM_FLAG_CAPTURING) != 0);
    assert_string_equal(look_long(), "");
    for (int i = 0; i < 2; i++) (void)end_capture(frameworks[i]);
    (void)gate(streams[1]);
    eventually(strstr(look(), "\"submitted to\"") != NULL);
}

/* ---- A framework's streams, on any driver ---- */

static weir_stream_t import_as(weir_device_t device, void *native) {
    weir_stream_t stream;
    ok(weir_stream_import(device, native, &stream));
    ok(weir_stream_watch(stream, false));
    return stream;
}

/* The stream hangs in work that Weir knows nothing of, and `ask` is the one call that Weir gets. */
static void expect_a_stall_after(void (*ask)(weir_stream_t stream)) {
    void *native = foreign_stream();
    weir_stream_t joined = import_as(rig.device, native);
    gate_t *hang = gate(import_as(guest_device(), native));
    assert_string_equal(look_long(), "");
    ask(joined);
    eventually(strstr(look(), "in work that Weir did not submit") != NULL);
    open_gate(hang);
    eventually(look()[0] == '\0');
    assert_string_equal(look_long(), "");
}

static task_t *blocked;

static void block_a_thread(weir_stream_t stream) {
    blocked = start_stream_wait(stream);
}

static void time_out(weir_stream_t stream) {
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, WEIR_MS(20)));
}

static void ask_for_a_notification(weir_stream_t stream) {
    static notice_t notice;
    ok(weir_stream_notify(stream, new_notifier(), take_notice, &notice));
}

static void record_and_forget(weir_stream_t stream) {
    ok(weir_event_destroy(record(stream)));
}

CASE(a_frameworks_stream_stalls_under_a_synchronize) {
    for (weir_wait_policy_t policy = WEIR_WAIT_HYBRID; policy <= WEIR_WAIT_SPIN; policy++) {
        reopen((weir_config_t){.wait_policy = policy});
        expect_a_stall_after(block_a_thread);
        ok(finish(blocked));
    }
}

CASE(a_frameworks_stream_stalls_after_a_timeout) {
    expect_a_stall_after(time_out);
}

CASE(a_frameworks_stream_stalls_under_a_notification) {
    expect_a_stall_after(ask_for_a_notification);
}

CASE(a_frameworks_stream_stalls_behind_an_event) {
    expect_a_stall_after(record_and_forget);
}

CASE(a_frameworks_stream_that_always_has_an_event_pending_shows_its_progress) {
    need_steering();
    void *native = foreign_stream();
    weir_stream_t joined = import_as(rig.device, native);
    weir_stream_t frameworks = import_as(guest_device(), native);
    gate_t *steps[8];
    for (size_t i = 0; i < COUNT(steps); i++) {
        steps[i] = gate(frameworks);
        record_and_forget(joined);
    }
    for (size_t i = 0; i < COUNT(steps); i++) {
        uint64_t progress = info_of(joined).progress;
        assert_string_equal(look(), "");
        open_gate(steps[i]);
        eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(joined).progress != progress);
    }
}

CASE(the_time_before_the_first_question_does_not_count) {
    void *native = foreign_stream();
    weir_stream_t joined = import_as(rig.device, native);
    ok(weir_stream_submit(joined, return_code, &(int){0}, NULL));
    gate_t *hang = gate(import_as(guest_device(), native));
    assert_string_equal(look_long(), "");
    record_and_forget(joined);
    assert_string_equal(look(), "");
    open_gate(hang);
    ok(weir_stream_synchronize(joined, LONG));
}

static void watch_only(weir_stream_t stream) {
    ok(weir_stream_watch(stream, true));
}

CASE(a_frameworks_stream_stalls_behind_a_probe) {
    void *native = foreign_stream();
    weir_stream_t joined;
    ok(weir_stream_import(rig.device, native, &joined));
    bool is_safe = !has(WEIR_CAP_CAPTURE) && !(strcmp(rig.name, "xpu") == 0 && has_safe_events());
    assert_int_equal((info_of(joined).flags & WEIR_STREAM_FLAG_WATCHED) != 0, is_safe);
    watch_only(joined);
    for (int i = 0; i < 3; i++) {
        uint64_t progress = info_of(joined).progress;
        eventually(weir_device_refresh(rig.device) == WEIR_OK && info_of(joined).progress != progress);
    }
    /* A probe ahead of the gate, even one that a worker has yet to record, would show progress when it ends. */
    ok(weir_stream_watch(joined, false));
    eventually(weir_device_refresh(rig.device) == WEIR_OK && (info_of(joined).flags & WEIR_STREAM_FLAG_AWAITED) == 0);
    gate_t *hang = gate(import_as(guest_device(), native));
    watch_only(joined);
    eventually(strstr(look(), "in work that Weir did not submit") != NULL);
    ok(weir_stream_release(joined));
    expect_text("in work that Weir did not submit", look_long());
    open_gate(hang);
    eventually(look()[0] == '\0');
}

static weir_status_t count_flush(void *count) {
    return (weir_status_t)bump(count);
}

CASE(probes_need_no_flush_and_are_bounded_and_on_xre_4_no_events) {
    need_steering();
    static atomic_int flushes;
    weir_stream_t joined;
    void *native = foreign_stream();
    weir_import_options_t options = {sizeof options, .flush = count_flush, .arg = &flushes};
    ok(weir_stream_import_with(rig.device, native, &options, &joined));
    gate_t *hang = gate(import_as(guest_device(), native));
    uint64_t events = stats_of(rig.device).live_events;
    watch_only(joined);
    for (int i = 0; i < 200; i++) {
        ok(weir_device_refresh(rig.device));
        ok(weir_stream_watch(joined, false));
        watch_only(joined);
    }
    assert_in_range(stats_of(rig.device).live_events - events, has_safe_events(), has_safe_events() ? 64 : 0);
    if (has_safe_events()) assert_int_equal(atomic_load(&flushes), 0);
    open_gate(hang);
    ok(weir_stream_synchronize(joined, LONG));
}

CASE(a_probe_that_blocks_at_a_full_queue_is_a_stall_and_holds_up_no_refresh) {
    need_that(rig.fake != NULL && strcmp(rig.name, "acl") == 0, "a queue that fills");
    void *native = foreign_stream();
    weir_stream_t joined = import_as(rig.device, native);
    gate_t *hang = gate(import_as(guest_device(), native));
    rig.fake->set(&(fake_settings_t){.queues_are_full = true});
    watch_only(joined);
    expect_text("in work that Weir did not submit", look_long());
    rig.fake->set(&(fake_settings_t){0});
    open_gate(hang);
    ok(weir_stream_synchronize(joined, LONG));
}

static void outlast_an_abort(weir_stream_t stream, gate_t *hang) {
    eventually(look()[0] != '\0');
    eventually(others_are_asleep()); /* a probe that no worker has recorded yet would be refused after the abort */
    ok(weir_stream_abort(stream));
    expect_text("an abort has not stopped it", look());
    expect_text("an abort has not stopped it", look_long());
    open_gate(hang);
    eventually(look()[0] == '\0');
    ok(weir_stream_recover(stream, NULL, LONG));
}

CASE(a_stall_stays_until_the_work_has_ended) {
    need_steering();
    weir_stream_t own = acquire("A");
    gate_t *hang = gate(own);
    if (has(WEIR_CAP_ABORT)) {
        eventually(look()[0] != '\0');
        ok(weir_stream_abort(own));
        eventually(look()[0] == '\0');
        return;
    }
    outlast_an_abort(own, hang);
    void *native = foreign_stream();
    weir_stream_t joined = import_as(rig.device, native);
    hang = gate(import_as(guest_device(), native));
    watch_only(joined);
    outlast_an_abort(joined, hang);
}

static weir_status_t record_on(void *stream) {
    weir_event_t event;
    weir_status_t status = weir_event_create(rig.device, 0, &event);
    return status == WEIR_OK ? weir_event_record(event, *(weir_stream_t *)stream) : status;
}

CASE(a_thread_that_is_stuck_at_a_full_queue_is_reported) {
    need_that(rig.fake != NULL, "a queue that fills");
    weir_stream_t stream = acquire("full");
    gate_t *closed = gate(stream);
    rig.fake->set(&(fake_settings_t){.queues_are_full = true});
    task_t *caller = start(record_on, &stream);
    eventually(strstr(look(), "and a call is enqueuing more") != NULL);
    rig.fake->set(&(fake_settings_t){0});
    open_gate(closed);
    ok(finish(caller));
}

int main(int argc, char **argv) {
    const struct CMUnitTest joined[] = {
        TEST(a_frameworks_stream_stalls_under_a_synchronize),
        TEST(a_frameworks_stream_stalls_after_a_timeout),
        TEST(a_frameworks_stream_stalls_under_a_notification),
        TEST(a_frameworks_stream_stalls_behind_an_event),
        TEST(a_frameworks_stream_that_always_has_an_event_pending_shows_its_progress),
        TEST(the_time_before_the_first_question_does_not_count),
        TEST(a_frameworks_stream_stalls_behind_a_probe),
        TEST(probes_need_no_flush_and_are_bounded_and_on_xre_4_no_events),
        TEST(a_probe_that_blocks_at_a_full_queue_is_a_stall_and_holds_up_no_refresh),
        TEST(a_stall_stays_until_the_work_has_ended),
    };
    const struct CMUnitTest tests[] = {
        TEST(a_stall_is_followed_to_its_root),
        TEST(finished_work_that_nobody_asked_about_is_no_stall),
        TEST(a_stream_that_is_never_empty_shows_its_progress_and_holds_up_nobody),
        TEST(a_stream_stuck_ahead_of_its_wait_is_a_root_itself),
        TEST(a_backlog_shows_its_progress),
        TEST(without_marks_a_stream_that_still_takes_work_is_no_stall),
        TEST(a_call_that_hangs_while_it_enqueues_is_a_stall),
        TEST(a_fault_is_no_stall),
        TEST(the_dump_has_holders_progress_faults_and_waits_without_the_driver),
        TEST(the_watchdog_and_the_dump_work_while_the_driver_hangs),
        TEST(a_capture_is_no_stall_however_long_it_lasts),
        TEST(a_thread_that_is_stuck_at_a_full_queue_is_reported),
    };
    choose_backend(argc, argv);
    int failed = cmocka_run_group_tests_name("joined", joined, NULL, NULL);
    return failed + (argc == 1 ? cmocka_run_group_tests_name("hangs", tests, NULL, NULL) : 0);
}
