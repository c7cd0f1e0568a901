/* Every public call ends, whatever hangs beside it. Each is made in a runtime of its own, with staging buffers at rest
 * and a free of pinned memory due. Usage: unit_deadlines [BACKEND OPTIONS] */
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <weir/allocator.h>
#include <weir/monitor.h>
#include <weir/observe.h>
#include <weir/tensor.h>
#include <weir/uv.h>

#include "rig.h"

enum { SIZE = 4096 };

typedef enum {
    OWN_STREAM = 1 << 0,    /* the stream that the call names hangs */
    OWN_IMPORT = 1 << 1,    /* likewise, and it is an import */
    OTHER_RUNTIME = 1 << 2, /* somebody else's does, and CUDA waits for it wherever it is reported to */
    FULL_QUEUE = 1 << 3,    /* the call's stream hangs, and takes no more */
    STUCK_ENQUEUE = 1 << 4, /* and another thread has tried all the same */
    LOCKED_DRIVER = 1 << 5, /* another thread waits for somebody else's stream, and holds CUDA's lock */
    FULL_IMPORT = 1 << 6,   /* as FULL_QUEUE, and it is an import */
    WAITS = (1 << 7) - 1,   /* the calls by their marks, as the scenes in which they must end */
    NEVER = 0,              /* it would stop the process's workers; the test of the exit has it */
    LOCAL = WAITS,
    DRIVER = WAITS & ~LOCKED_DRIVER,
    MAY_RECORD = DRIVER & ~FULL_IMPORT,
    ENQUEUES = MAY_RECORD & ~FULL_QUEUE
} scene_t;

/* Each row: the call, its mark, and its arguments. */
/* clang-format off */
#define CALLS(X) \
    X(allocator_alloc, MAY_RECORD, w.allocator, w.stream, 30 << 20, &out.pointer) \
    X(allocator_alloc_wait, MAY_RECORD, full_allocator(), w.idle, 30 << 20, SHORT, &out.pointer) \
    X(allocator_begin_graph, MAY_RECORD, w.allocator, 1) \
    X(allocator_create, LOCAL, rig.device, &out.allocator) \
    X(allocator_destroy, MAY_RECORD, w.allocator) \
    X(allocator_empty_cache, MAY_RECORD, w.allocator) \
    X(allocator_end_graph, MAY_RECORD, (weir_allocator_begin_graph(w.allocator, 1), w.allocator)) \
    X(allocator_erase_stream, LOCAL, w.allocator, w.cached, w.idle) \
    X(allocator_free, MAY_RECORD, w.allocator, w.cached) \
    X(allocator_record_stream, LOCAL, w.allocator, w.cached, w.idle) \
    X(allocator_release_graph, MAY_RECORD, graph_pool(), 1, &w.stream, 1) \
    X(allocator_reset_stats, LOCAL, w.allocator, 0) \
    X(allocator_set_limit, LOCAL, w.allocator, 1) \
    X(allocator_stats, LOCAL, w.allocator, SIZED(weir_allocator_stats_t)) \
    X(allocator_visit, LOCAL, w.allocator, ignore_block, NULL) \
    X(capture_begin, ENQUEUES, w.stream, 0) \
    X(capture_end, DRIVER, (weir_capture_begin(w.idle, 0), w.idle), &out.graph) \
    X(check_may_block, LOCAL, ) \
    X(converter_find, LOCAL, rig.device, &tensor, WEIR_COPY_TO_DEVICE, SIZED(weir_converter_info_t)) \
    X(converter_register, LOCAL, rig.runtime, rig.device, &converter, &out.converter) \
    X(converter_unregister, LOCAL, w.converter) \
    X(current_device, DRIVER, rig.runtime, &out.device) \
    X(current_stream, LOCAL, rig.device, &out.stream) \
    X(default_stream, LOCAL, rig.device, &out.stream) \
    X(device_count, LOCAL, rig.runtime, &out.number) \
    X(device_get, LOCAL, rig.runtime, 0, &out.device) \
    X(device_info, LOCAL, rig.device, SIZED(weir_device_info_t)) \
    X(device_recover, WAITS, rig.device, NULL, SHORT) \
    X(device_recover, WAITS, rig.device, &by_force, SHORT) \
    X(device_refresh, DRIVER, rig.device) \
    X(device_stop, DRIVER, rig.device, 0) \
    X(device_synchronize, WAITS, rig.device, SHORT) \
    X(device_take_lost_memory, LOCAL, rig.device, &out.range, 1, &(size_t){0}) \
    X(device_visit_history, LOCAL, rig.device, 1, ignore_history, NULL) \
    X(device_visit_streams, LOCAL, rig.device, ignore_stream, NULL) \
    X(dump, LOCAL, rig.runtime, w.null) \
    X(event_create, LOCAL, rig.device, 0, &out.event) \
    X(event_destroy, LOCAL, w.event) \
    X(event_elapsed, DRIVER, w.event, w.event, &out.integer) \
    X(event_native, LOCAL, w.shared, &out.pointer) \
    X(event_notify, LOCAL, w.event, w.notifier, ignore_notice, NULL) \
    X(event_query, DRIVER, w.event) \
    X(event_record, ENQUEUES, w.event, w.stream) \
    X(event_synchronize, WAITS, w.event, SHORT) \
    X(graph_destroy, DRIVER, w.graph) \
    X(graph_launch, ENQUEUES, w.graph, w.stream, NULL) \
    X(guard_enter, LOCAL, &w.guard, w.stream) \
    X(guard_exit, LOCAL, (weir_guard_enter(&w.guard, w.stream), &w.guard)) \
    X(history_step, LOCAL, rig.runtime, 1) \
    X(hold_release, LOCAL, (weir_memory_hold(rig.device, w.pinned, &w.hold), w.hold)) \
    X(log, LOCAL, rig.runtime, WEIR_LOG_INFO, "text") \
    X(log_always, LOCAL, rig.runtime, WEIR_LOG_INFO, "text") \
    X(memory_alloc, DRIVER, rig.device, WEIR_MEMORY_DEVICE, SIZE, &out.pointer) \
    X(memory_alloc, DRIVER, rig.device, WEIR_MEMORY_PINNED_HOST, SIZE, &out.pointer) \
    X(memory_alloc, DRIVER, rig.device, WEIR_MEMORY_PINNED_HOST, (size_t)1 << 50, &out.pointer) \
    X(memory_await, WAITS, rig.device, is_never_enough, NULL, SHORT) \
    X(memory_collect, WAITS, rig.device) \
    X(memory_defer, MAY_RECORD, rig.device, &w.stream, 1, ignore, NULL) \
    X(memory_find, LOCAL, rig.runtime, w.pinned, SIZED(weir_allocation_info_t)) \
    X(memory_free, DRIVER, rig.device, w.on_device) \
    X(memory_free, DRIVER, rig.device, w.pinned) \
    X(memory_free_after, MAY_RECORD, rig.device, w.pinned, &w.stream, 1) \
    X(memory_hold, LOCAL, rig.device, w.pinned, &w.hold) \
    X(memory_info, DRIVER, rig.device, &out.count, &(uint64_t){0}) \
    X(memory_register, DRIVER, rig.device, pages[1], SIZE, 0) \
    X(memory_unregister, WAITS, rig.device, pages[0], SHORT) \
    X(monitor_set_idle, DRIVER, monitor(), true) \
    X(monitor_start, DRIVER, rig.runtime, NULL, &w.monitor) \
    X(monitor_status, DRIVER, monitor(), SIZED(weir_monitor_status_t)) \
    X(monitor_step, DRIVER, monitor()) \
    X(monitor_stop, WAITS, monitor()) \
    X(notifier_create, LOCAL, rig.runtime, &out.notifier) \
    X(notifier_destroy, LOCAL, w.notifier) \
    X(notifier_dispatch, LOCAL, w.notifier, NULL) \
    X(notifier_fd, LOCAL, w.notifier, &out.number) \
    X(pool_info, DRIVER, rig.device, SIZED(weir_pool_info_t)) \
    X(race_count, LOCAL, rig.runtime, &out.count) \
    X(runtime_affinity, LOCAL, rig.runtime, &out.processors, sizeof out.processors) \
    X(runtime_backend, LOCAL, rig.runtime, &out.text) \
    X(runtime_close, WAITS, rig.runtime, SHORT) \
    X(runtime_driver_version, LOCAL, rig.runtime, &out.text) \
    X(runtime_open, DRIVER, &(weir_config_t){sizeof(weir_config_t), rig.backend, rig.options, .log = NULL}, &w.second) \
    X(runtime_rank, LOCAL, rig.runtime, &out.integer) \
    X(secondary_stream, LOCAL, rig.device, &out.stream) \
    X(set_current_device, DRIVER, rig.device, 0) \
    X(set_current_stream, LOCAL, w.stream, NULL) \
    X(sim_fail_call, LOCAL, rig.runtime, 0, false) \
    X(sim_fault, ENQUEUES, w.stream, WEIR_ERROR_STREAM_FAULT, 1) \
    X(sim_gate, ENQUEUES, w.stream, &w.gate) \
    X(sim_open, ENQUEUES, (weir_sim_gate(w.stream, &w.gate), w.gate)) \
    X(sim_stats, LOCAL, rig.device, SIZED(weir_sim_stats_t)) \
    X(stream_abort, DRIVER, w.stream) \
    X(stream_acquire, WAITS, rig.device, NULL, SHORT, &out.stream) \
    X(stream_copy, ENQUEUES, w.stream, w.on_device, w.pinned, 64, WEIR_COPY_TO_DEVICE) \
    X(stream_copy, ENQUEUES, w.stream, w.on_device + 1, pages[1], 5, WEIR_COPY_TO_DEVICE) \
    X(stream_copy, ENQUEUES, w.stream, pages[1], w.on_device, SIZE, WEIR_COPY_TO_HOST) \
    X(stream_copy, ENQUEUES, w.idle, w.on_device, pages[1], SIZE, WEIR_COPY_TO_DEVICE) \
    X(stream_copy_batch, ENQUEUES, w.stream, RANGES(w.on_device, pages[1]), 2, WEIR_COPY_TO_DEVICE) \
    X(stream_copy_peer, ENQUEUES, w.stream, w.peer, rig.device, RANGES(w.on_peer, w.on_device), 2) \
    X(stream_fill, ENQUEUES, w.stream, w.on_device, 1, SIZE) \
    X(stream_import, DRIVER, rig.device, w.foreign, &out.stream) \
    X(stream_import_with, DRIVER, rig.device, w.foreign, NULL, &out.stream) \
    X(stream_info, LOCAL, w.stream, SIZED(weir_stream_info_t)) \
    X(stream_is_capturing, LOCAL, w.stream, &out.flag) \
    X(stream_launch, ENQUEUES, w.stream, succeed, NULL, NULL) \
    X(stream_mark, ENQUEUES, (weir_history_step(rig.runtime, 1), w.stream), "mark") \
    X(stream_native, ENQUEUES, w.stream, &out.pointer) \
    X(stream_native, ENQUEUES, (weir_secondary_stream(rig.device, &out.stream), out.stream), &(void *){NULL}) \
    X(stream_notify, MAY_RECORD, w.stream, w.notifier, ignore_notice, NULL) \
    X(stream_query, DRIVER, w.stream) \
    X(stream_recover, WAITS, w.stream, NULL, SHORT) \
    X(stream_recover, WAITS, w.stream, &by_force, SHORT) \
    X(stream_recover, WAITS, w.idle, NULL, SHORT) \
    X(stream_release, DRIVER, w.stream) \
    X(stream_release, DRIVER, (weir_device_stop(rig.device, 0), w.stream)) \
    X(stream_shared, LOCAL, rig.device, WEIR_PRIORITY_NORMAL, &out.stream) \
    X(stream_submit, ENQUEUES, w.stream, return_code, &(int){0}, NULL) \
    X(stream_synchronize, WAITS, w.stream, SHORT) \
    X(stream_synchronize, WAITS, w.stream, 0) \
    X(stream_wait_event, ENQUEUES, w.idle, w.event) \
    X(stream_wait_event, ENQUEUES, w.remote, w.event) \
    X(stream_wait_native, ENQUEUES, w.stream, w.native_event) \
    X(streams_compact, LOCAL, rig.device, &w.stream, &(size_t){1}) \
    X(stream_wait_stream, ENQUEUES, w.remote, w.stream) \
    X(stream_watch, LOCAL, (weir_stream_watch(w.stream, true), w.stream), false) \
    X(tensor_download, ENQUEUES, w.stream, &tensor, pages[1], w.on_device) \
    X(tensor_pack, LOCAL, &tensor, w.pinned, pages[1]) \
    X(tensor_storage_size, LOCAL, &tensor, &out.size) \
    X(tensor_unpack, LOCAL, &tensor, pages[1], w.pinned) \
    X(tensor_upload, ENQUEUES, w.stream, &tensor, w.on_device, pages[1]) \
    X(trace_close, WAITS, trace(), SHORT, NULL) \
    X(trace_enable, LOCAL, trace(), true) \
    X(trace_open, DRIVER, rig.runtime, "/dev/null", &out.trace) \
    X(trace_step, LOCAL, trace(), 1) \
    X(trace_time_work, LOCAL, trace(), true) \
    X(uv_attach, LOCAL, w.notifier, uv_default_loop(), &w.attachment) \
    X(uv_detach, LOCAL, (weir_uv_attach(w.notifier, uv_default_loop(), &w.attachment), w.attachment))

/* These give no status. */
#define OTHER_CALLS(X) \
    X(capture_count, LOCAL, ) \
    X(host_error, LOCAL, 1, "text") \
    X(last_error, LOCAL, ) \
    X(last_vendor_code, LOCAL, ) \
    X(prepare_exit, NEVER, ) \
    X(set_enqueue_timeout, LOCAL, 0) \
    X(set_interrupt, LOCAL, NULL, NULL) \
    X(set_last_error, LOCAL, "text", 1) \
    X(sim_launch, ENQUEUES, NULL, NULL, NULL) \
    X(status_name, LOCAL, WEIR_OK) \
    X(stream_is_live, LOCAL, w.stream) \
    X(version, LOCAL, )

#define SIZED(type) &(type){.struct_size = sizeof(type)}
#define RANGES(dst, src) (weir_copy_range_t[]){{dst, src, 64}, {(dst) + 64, (src) + 64, 64}}
/* clang-format on */

static struct {
    weir_stream_t stream;
    weir_stream_t idle;
    weir_stream_t remote;
    weir_device_t peer;
    void *foreign;
    weir_event_t event;
    weir_graph_t graph;
    weir_notifier_t notifier;
    weir_allocator_t allocator;
    weir_converter_t converter;
    char *on_device;
    char *on_peer;
    char *pinned;
    void *cached;
    weir_event_t shared;
    void *native_event;
    int null;

    /* What a call may leave to be cleaned up. */
    weir_guard_t guard;
    weir_hold_t hold;
    weir_monitor_t monitor;
    weir_runtime_t second;
    weir_sim_gate_t gate;
    weir_trace_t trace;
    weir_uv_t attachment;
} w;

static union {
    void *pointer;
    const char *text;
    bool flag;
    int number;
    int64_t integer;
    uint64_t count;
    size_t size;
    cpu_set_t processors;
    weir_memory_range_t range;
    weir_allocator_t allocator;
    weir_converter_t converter;
    weir_device_t device;
    weir_event_t event;
    weir_graph_t graph;
    weir_notifier_t notifier;
    weir_stream_t stream;
    weir_trace_t trace;
} out;

static _Alignas(SIZE) char pages[2][SIZE]; /* the first is registered */

/* ---- Arguments ---- */

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */
static void ignore(void *arg) {
}

static void ignore_notice(weir_status_t status, void *arg) {
}

static void ignore_stream(const weir_stream_info_t *info, void *arg) {
}

static void ignore_history(const weir_stream_info_t *info, const weir_history_t *history, void *arg) {
}

static void ignore_block(const weir_block_info_t *info, void *arg) {
}

static bool is_never_enough(bool freed, void *arg) {
    return false;
}

static int succeed(void *arg) {
    return 0;
}

static bool accept_none(const weir_tensor_desc_t *desc, size_t *storage_size, void *arg) {
    return false;
}

static int convert(const weir_tensor_desc_t *desc, void *dst, const void *src, void *native, void *arg) {
    return 0;
}
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */

static const weir_tensor_desc_t tensor = {sizeof tensor, {2, 2}, 2, 2, 0, WEIR_LAYOUT_FRACTAL_NZ};
static const weir_converter_desc_t converter = {sizeof converter, "none", WEIR_LAYOUT_CUSTOM, 0, accept_none, convert,
                                                convert,          NULL};
static const weir_recover_options_t by_force = {sizeof by_force, .flags = WEIR_RECOVER_FORCE};

static weir_monitor_t monitor(void) {
    (void)weir_monitor_start(rig.runtime, NULL, &w.monitor);
    return w.monitor;
}

static weir_trace_t trace(void) {
    (void)weir_trace_open(rig.runtime, "/dev/null", &w.trace);
    (void)weir_trace_enable(w.trace, true);
    return w.trace;
}

static weir_allocator_t graph_pool(void) {
    (void)weir_allocator_begin_graph(w.allocator, 1);
    (void)weir_allocator_end_graph(w.allocator);
    return w.allocator;
}

static weir_allocator_t full_allocator(void) {
    (void)weir_allocator_free(w.allocator, w.cached);
    (void)weir_allocator_set_limit(w.allocator, 30 << 20);
    return w.allocator;
}

/* ---- The table ---- */

#define ROW(name, scenes, ...) {"weir_" #name, #__VA_ARGS__, scenes, true},
#define OTHER_ROW(name, scenes, ...) {"weir_" #name, #__VA_ARGS__, scenes, false},
static const struct row {
    const char *name;
    const char *arguments;
    unsigned scenes;
    bool gives_status;
} rows[] = {CALLS(ROW) OTHER_CALLS(OTHER_ROW)};

static char message[2048];

/* NOLINTNEXTLINE(readability-function-size,readability-function-cognitive-complexity) */
static weir_status_t make_call(void *chosen) {
    const struct row *row = rows;
    weir_status_t status = WEIR_OK;
#define CALL(name, scenes, ...)                                                                                        \
    if (row++ == chosen) status = weir_##name(__VA_ARGS__);
#define OTHER_CALL(name, scenes, ...)                                                                                  \
    if (row++ == chosen) (void)weir_##name(__VA_ARGS__);
    CALLS(CALL)
    OTHER_CALLS(OTHER_CALL)
    (void)snprintf(message, sizeof message, "%s", weir_last_error());
    (void)weir_guard_exit(&w.guard);
    (void)weir_uv_detach(w.attachment);
    (void)uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    return status;
}

CASE(every_public_call_has_a_row) {
    static const char *const maps[] = {MAPS "/weir.map", MAPS "/weir_allocator.map", MAPS "/weir_monitor.map"};
    size_t names = 0;
    for (size_t i = 0; i < COUNT(maps); i++) {
        FILE *map = fopen(maps[i], "r");
        assert_non_null(map);
        for (char line[256], name[64]; fgets(line, sizeof line, map) != NULL;) {
            if (sscanf(line, " %63[a-z_0-9];", name) != 1 || strncmp(name, "weir_", 5) != 0) continue;
            const struct row *row = rows;
            while (row < rows + COUNT(rows) && strcmp(row->name, name) != 0) row++;
            if (row == rows + COUNT(rows)) fail_msg("%s has no row in the table", name);
            names++;
        }
        assert_int_equal(fclose(map), 0);
    }
    assert_true(names > 100);
}

/* ---- Scenes ---- */

/* The limit is short, so a loaded machine may need a second try. */
#define in_the_end(call) eventually((call) == WEIR_OK)

static void make_objects(scene_t scene) {
    memset(&w, 0, sizeof w);
    reopen((weir_config_t){.enqueue_timeout = SHORT});
    w.peer = need_second_device();
    w.null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    w.idle = acquire("idle");
    w.remote = acquire_on(w.peer, "remote");
    w.foreign = native_of(acquire_on(guest_device(), "the framework's"));
    bool imports = scene == OWN_IMPORT || scene == FULL_IMPORT;
    if (imports) ok(weir_stream_import(rig.device, w.foreign, &w.stream));
    if (!imports) w.stream = acquire("named");
    w.event = new_event(WEIR_EVENT_TIMING);
    w.shared = new_event(WEIR_EVENT_NATIVE);
    in_the_end(weir_event_record(w.shared, w.idle));
    ok(weir_event_native(w.shared, &w.native_event));
    w.notifier = new_notifier();
    ok(weir_converter_register(rig.runtime, rig.device, &converter, &w.converter));
    ok(weir_allocator_create(rig.device, &w.allocator));
    in_the_end(weir_allocator_alloc(w.allocator, w.stream, SIZE, &w.cached));
    in_the_end(weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, SIZE, (void **)&w.on_device));
    in_the_end(weir_memory_alloc(w.peer, WEIR_MEMORY_DEVICE, SIZE, (void **)&w.on_peer));
    in_the_end(weir_memory_alloc(rig.device, WEIR_MEMORY_PINNED_HOST, SIZE, (void **)&w.pinned));
    in_the_end(weir_memory_register(rig.device, pages[0], SIZE, 0));
    if (!has(WEIR_CAP_CAPTURE)) return;
    ok(weir_capture_begin(w.idle, 0));
    w.graph = end_capture(w.idle);
}

static void leave_work_to_do(void) {
    void *due[2] = {NULL, NULL};
    in_the_end(weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, SIZE, &due[0]));
    in_the_end(weir_memory_alloc(rig.device, WEIR_MEMORY_PINNED_HOST, SIZE, &due[1]));
    in_the_end(weir_stream_copy(w.idle, w.on_device, pages[1], 64, WEIR_COPY_TO_DEVICE));
    ok(weir_stream_synchronize(w.idle, LONG));
    for (size_t i = 0; i < COUNT(due); i++) ok(weir_memory_free_after(rig.device, due[i], &w.idle, 1));
}

static weir_status_t record_again(void *arg) {
    return weir_event_record(*(weir_event_t *)arg, w.stream);
}

static void hang(scene_t scene) {
    static weir_event_t stuck;
    bool own = scene != OTHER_RUNTIME && scene != LOCKED_DRIVER;
    weir_access_t access = {pages[0], SIZE, WEIR_ACCESS_READ};
    void *lockers = NULL;
    ok(weir_memory_alloc(guest_device(), WEIR_MEMORY_PINNED_HOST, SIZE, &lockers));
    (void)gate(own ? w.stream : acquire_on(guest_device(), "hung"));
    ok(weir_stream_submit(w.stream, return_code, &(int){0},
                          &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
    ok(weir_event_record(w.event, w.stream));
    if (rig.fake == NULL) return;
    rig.fake->set(&(fake_settings_t){.queues_are_full = (scene & (FULL_QUEUE | STUCK_ENQUEUE | FULL_IMPORT)) != 0,
                                     .making_waits = scene == OTHER_RUNTIME,
                                     .waits_hold_a_lock = scene == LOCKED_DRIVER});
    if (scene == STUCK_ENQUEUE) {
        stuck = new_event(0);
        (void)start(record_again, &stuck);
        eventually((info_of(w.stream).flags & WEIR_STREAM_FLAG_IN_CALL) != 0);
    } else if (scene == LOCKED_DRIVER) {
        ok(weir_memory_free(guest_device(), lockers));
        eventually(rig.fake->calls("cuMemFreeHost") > 0);
    }
}

static bool can_be_made(const struct row *row) {
    if (strncmp(row->name, "weir_sim_", 9) == 0) return rig.simulated;
    return has(WEIR_CAP_CAPTURE) ||
           (strncmp(row->name, "weir_graph_", 11) != 0 && strncmp(row->name, "weir_capture_", 13) != 0);
}

static void clean_up(void) {
    open_everything();
    (void)weir_sim_open(w.gate);
    if (rig.fake != NULL) rig.fake->set(&(fake_settings_t){0});
    (void)weir_monitor_stop(w.monitor);
    (void)weir_hold_release(w.hold);
    (void)weir_allocator_destroy(w.allocator);
    (void)weir_device_recover(rig.device, NULL, LONG);
    (void)weir_stream_recover(w.stream, NULL, LONG); /* which shows the end of an import's work */
    (void)weir_runtime_close(w.second, LONG);
    (void)weir_runtime_close(rig.runtime, LONG);
    eventually(count_threads("weir-reaper") == 0);
    assert_int_equal(close(w.null), 0);
    restart_rig();
}

static void play(scene_t scene) {
    need_steering();
    for (const struct row *row = rows; row < rows + COUNT(rows); row++) {
        if ((row->scenes & scene) == 0 || !can_be_made(row)) continue;
        print_message("%s(%s)\n", row->name, row->arguments);
        make_objects(scene);
        leave_work_to_do();
        hang(scene);
        task_t *task = start(make_call, (void *)row);
        weir_status_t status = finish(task);
        if (status == WEIR_ERROR_INVALID_ARGUMENT || status == WEIR_ERROR_STALE_HANDLE)
            fail_msg("it was refused, which proves nothing: %s", message);
        if (strcmp(row->name, "weir_allocator_create") == 0) ok(weir_allocator_destroy(out.allocator));
        clean_up();
    }
}

CASE(beside_a_hung_stream_of_its_own) {
    play(OWN_STREAM);
}

CASE(beside_a_hung_import) {
    need_that(has_safe_events(), "events that show the end of a released import's work");
    play(OWN_IMPORT);
}

CASE(beside_a_hung_stream_of_somebody_elses) {
    play(OTHER_RUNTIME);
}

CASE(beside_a_full_queue) {
    need_that(rig.fake != NULL, "a queue that fills");
    play(FULL_QUEUE);
    play(STUCK_ENQUEUE);
    if (has_safe_events()) play(FULL_IMPORT);
}

CASE(beside_a_driver_that_is_locked) {
    need_that(rig.fake != NULL && strcmp(rig.name, "cuda") == 0, "the CUDA fake");
    play(LOCKED_DRIVER);

    make_objects(LOCKED_DRIVER);
    ok(weir_capture_begin(w.idle, 0));
    hang(LOCKED_DRIVER);
    (void)weir_runtime_close(rig.runtime, SHORT);
    clean_up();
}

/* By the last mark ahead of its declaration. */
static bool is_marked_local(const char *name) {
    static const char *const marks[] = {"/* [local]", "/* [driver]", "/* [enqueues]", "/* [waits]"};
    char declared[64];
    (void)snprintf(declared, sizeof declared, "%s(", name);
    glob_t headers;
    assert_int_equal(glob(HEADERS "/*.h", 0, NULL, &headers), 0);
    size_t mark = 0;
    bool found = false;
    for (size_t i = 0; i < headers.gl_pathc && !found; i++) {
        FILE *header = fopen(headers.gl_pathv[i], "r");
        assert_non_null(header);
        for (char line[256]; !found && fgets(line, sizeof line, header) != NULL;) {
            for (size_t each = 0; each < COUNT(marks); each++) mark = strstr(line, marks[each]) != NULL ? each : mark;
            found = strncmp(line, "WEIR_API ", 9) == 0 && strstr(line, declared) != NULL;
        }
        assert_int_equal(fclose(header), 0);
    }
    globfree(&headers);
    assert_true(found);
    return mark == 0;
}

static bool is_refused(const struct row *row) {
    if (strcmp(row->name, "weir_event_elapsed") == 0) return has(WEIR_CAP_TIMING);
    if (strcmp(row->name, "weir_stream_native") == 0) return strstr(row->arguments, "secondary") != NULL; /* unmade */
    return !is_marked_local(row->name) || strcmp(row->name, "weir_check_may_block") == 0;
}

static weir_status_t status_in_host_function;

static int call_in_host_function(void *row) {
    status_in_host_function = make_call(row);
    return 0;
}

CASE(a_host_function_may_make_the_local_calls_and_no_others) {
    need_steering();
    for (const struct row *row = rows; row < rows + COUNT(rows); row++) {
        if (!row->gives_status || !can_be_made(row)) continue;
        make_objects(OWN_STREAM);
        hang(OWN_STREAM);
        if (strncmp(row->name, "weir_monitor_", 13) == 0) (void)monitor();
        if (strncmp(row->name, "weir_trace_", 11) == 0) (void)trace();
        weir_stream_t stream = acquire("caller");
        in_the_end(weir_stream_launch(stream, call_in_host_function, (void *)row, NULL));
        ok(weir_stream_synchronize(stream, LONG));
        if ((status_in_host_function == WEIR_ERROR_WOULD_DEADLOCK) != is_refused(row))
            fail_msg("%s gave %s", row->name, weir_status_name(status_in_host_function));
        if (strcmp(row->name, "weir_allocator_create") == 0) ok(weir_allocator_destroy(out.allocator));
        clean_up();
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_public_call_has_a_row),
        TEST(beside_a_hung_stream_of_its_own),
        TEST(beside_a_hung_import),
        TEST(beside_a_hung_stream_of_somebody_elses),
        TEST(beside_a_full_queue),
        TEST(beside_a_driver_that_is_locked),
        TEST(a_host_function_may_make_the_local_calls_and_no_others),
    };
    choose_backend(argc, argv);
    return cmocka_run_group_tests_name("deadlines", tests, NULL, NULL);
}
