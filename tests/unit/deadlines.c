/* Every public call keeps to its mark: it ends whatever hangs beside it, and a host function may make it only if it is
 * local. Each is made in a runtime of its own, with staging buffers at rest and a free of pinned memory due.
 * Usage: unit_deadlines [BACKEND OPTIONS] */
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

#include "every_call.h"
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
