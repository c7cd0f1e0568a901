/* The runtime under test, and the checks on it. */
#include "rig.h"

#include <dirent.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/observe.h>

#include "rig_private.h"

rig_t rig = {.backend = "sim", .options = ""};

/* It shares the simulated devices, and outlives the runtime under test to see what that left behind. */
static weir_runtime_t witness;
static weir_sim_stats_t expected;
static bool abandons;
static atomic_bool test_has_ended; /* a skip or a failure leaves callbacks that point into its frame */

static uv_mutex_t log_lock;
static char log_text[1 << 16];

static void keep_log(weir_log_level_t level, const char *message, void *arg) {
    (void)arg;
    if (rig.on_message != NULL) rig.on_message(message);
    uv_mutex_lock(&log_lock);
    size_t used = strlen(log_text);
    if (used > sizeof log_text - 4096) used = 0; /* the newest matter most */
    (void)snprintf(log_text + used, sizeof log_text - used, "<%d> %s\n", (int)level, message);
    uv_mutex_unlock(&log_lock);
}

int count_logged(const char *part) {
    int count = 0;
    uv_mutex_lock(&log_lock);
    for (const char *at = log_text; (at = strstr(at, part)) != NULL; at++) count++;
    uv_mutex_unlock(&log_lock);
    return count;
}

void choose_backend(int argc, char **argv) {
    if (argc == 3) rig = (rig_t){.backend = argv[1], .options = argv[2]};
}

static unsigned number_in(const char *variable, unsigned usual) {
    const char *text = getenv(variable);
    return text != NULL ? (unsigned)strtoul(text, NULL, 10) : usual;
}

unsigned first_seed(void) {
    return number_in("WEIR_TEST_SEED", 1);
}

unsigned scale(void) {
    return number_in("WEIR_TEST_SCALE", 1);
}

unsigned hang_seconds(void) {
    return number_in("WEIR_TEST_HANG_SECONDS", 30);
}

weir_status_t try_to_open(weir_config_t config, weir_runtime_t *out) {
    char options[1024];
    (void)snprintf(options, sizeof options, "sim.devices=2,%s,%s", rig.options, config.options ? config.options : "");
    config.struct_size = sizeof config;
    config.backend = rig.backend;
    config.options = options;
    if (rig.making_waits && config.enqueue_timeout == 0) config.enqueue_timeout = WEIR_MS(500);
    return weir_runtime_open(&config, out);
}

weir_runtime_t open_another(weir_config_t config) {
    if (config.log == NULL) config.log = keep_log;
    weir_runtime_t runtime = {0};
    ok(try_to_open(config, &runtime));
    return runtime;
}

static void close_if_open(weir_runtime_t runtime) {
    weir_status_t status = weir_runtime_close(runtime, LONG);
    if (status != WEIR_ERROR_STALE_HANDLE) ok(status);
}

void reopen(weir_config_t config) {
    close_if_open(rig.runtime);
    rig.runtime = open_another(config);
    const char *name = "";
    weir_device_info_t info = {.struct_size = sizeof info};
    ok(weir_runtime_backend(rig.runtime, &name));
    ok(weir_device_count(rig.runtime, &rig.device_count));
    ok(weir_device_get(rig.runtime, 0, &rig.device));
    ok(weir_device_info(rig.device, &info));
    rig.capabilities = info.capabilities;
    (void)snprintf(rig.name, sizeof rig.name, "%s", name);
    rig.simulated = strcmp(name, "sim") == 0;
    rig.fake = find_fake();
    rig.steerable = rig.simulated || rig.fake != NULL;
}

static void init_log_lock(void) {
    if (uv_mutex_init(&log_lock) != 0) abort();
}

int rig_setup(void **state) {
    (void)state;
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, init_log_lock);
    log_text[0] = '\0';
    expected = (weir_sim_stats_t){0};
    abandons = rig.made_in_advance = false;
    atomic_store(&test_has_ended, false);
    reopen((weir_config_t){0});
    probe_gates();
    if (rig.making_waits) log_text[0] = '\0';
    if (rig.making_waits) reopen((weir_config_t){0}); /* now with a short enqueue_timeout */

    witness = (weir_runtime_t){0};
    weir_config_t config = {sizeof config, "sim", "sim.devices=8", .pool_streams = 0};
    if (rig.simulated) ok(weir_runtime_open(&config, &witness));
    return 0;
}

void expect_misuses(uint64_t count) {
    expected.misuses = count;
}

void expect_abandoned_bytes(uint64_t count) {
    expected.live_bytes = count;
}

void expect_abandonment(void) {
    abandons = true;
}

static weir_sim_stats_t count_leftovers(void) {
    weir_sim_stats_t left = {0};
    weir_device_t device;
    for (int index = 0;
         rig.fake != NULL ? index < rig.device_count : weir_device_get(witness, index, &device) == WEIR_OK; index++) {
        weir_sim_stats_t stats = rig.fake == NULL ? stats_of(device) : left;
        if (rig.fake != NULL) rig.fake->stats(index, &stats);
        left.live_streams += stats.live_streams;
        left.live_events += stats.live_events;
        left.live_bytes += stats.live_bytes;
        left.misuses += stats.misuses;
    }
    return left;
}

int rig_teardown(void **state) {
    atomic_store(&test_has_ended, state != NULL);
    open_everything();
    (void)weir_sim_fail_call(rig.runtime, 0, false);
    if (rig.fake != NULL) rig.fake->set(&(fake_settings_t){0});
    close_if_open(rig.runtime);
    close_guest();
    eventually(count_threads("weir-reaper") == 0);
    /* Nobody has joined an abandoned runtime's workers, and the fake's reset takes their streams away. */
    if (abandons && rig.fake != NULL) eventually(count_threads("weir-worker") == 0);
    forget_everything();

    weir_sim_stats_t left = count_leftovers();
    uint64_t graphs = rig.fake != NULL ? rig.fake->calls("graphs") : 0;
    if (rig.fake != NULL) left.live_events += rig.fake->calls("probes");
    if (rig.fake != NULL) left.misuses = rig.fake->calls("violations");
    if (rig.fake != NULL) rig.fake->reset();
    close_if_open(witness);
    if (abandons) {
        assert_true(count_logged("close abandons") > 0 && left.live_streams > 0);
        return 0;
    }
    assert_int_equal(left.live_streams, 0);
    assert_int_equal(left.live_events, 0);
    assert_int_equal(graphs, 0);
    assert_int_equal(left.live_bytes, expected.live_bytes);
    assert_int_equal(left.misuses, expected.misuses);
    return 0;
}

void restart_rig(void) {
    (void)rig_teardown(NULL);
    (void)rig_setup(NULL);
}

void check_status(weir_status_t wanted, weir_status_t actual, const char *call, const char *file, int line) {
    if (actual > WEIR_NOT_READY && rig.on_message != NULL) rig.on_message(weir_last_error());
    if (actual == wanted) return;
    print_error("%s gave %s, not %s\n  last error: %s\n", call, weir_status_name(actual), weir_status_name(wanted),
                weir_last_error());
    _fail(file, line);
}

void check_accepted(weir_status_t status, const char *call, const char *file, int line) {
    if (status < WEIR_ERROR_STREAM_FAULT || status > WEIR_ERROR_ABORTED)
        check_status(WEIR_OK, status, call, file, line);
}

void check_text(const char *part, const char *text, const char *file, int line) {
    if (strstr(text, part) != NULL) return;
    print_error("\"%s\" is not in: %s\n", part, text);
    _fail(file, line);
}

void keep_trying(uint64_t give_up, const char *condition, const char *file, int line) {
    (void)sched_yield();
    if (uv_hrtime() < give_up) return;
    print_error("this never became true: %s\n  last error: %s\n", condition, weir_last_error());
    _fail(file, line);
}

weir_stream_t acquire_on(weir_device_t device, const char *name) {
    weir_stream_t stream = {0};
    ok(weir_stream_acquire(device, &(weir_acquire_options_t){sizeof(weir_acquire_options_t), .name = name},
                           rig.making_waits ? WEIR_MS(500) : LONG, &stream));
    return stream;
}

weir_stream_t acquire(const char *name) {
    return acquire_on(rig.device, name);
}

weir_stream_t default_stream(void) {
    weir_stream_t stream = {0};
    ok(weir_default_stream(rig.device, &stream));
    return stream;
}

weir_stream_t current_stream(weir_device_t device) {
    weir_stream_t stream = {0};
    ok(weir_current_stream(device, &stream));
    return stream;
}

weir_event_t new_event(uint32_t flags) {
    weir_event_t event = {0};
    ok(weir_event_create(rig.device, flags, &event));
    return event;
}

weir_event_t record(weir_stream_t stream) {
    weir_event_t event = {0};
    ok(weir_event_create(info_of(stream).device, 0, &event));
    accepted(weir_event_record(event, stream));
    return event;
}

weir_notifier_t new_notifier(void) {
    weir_notifier_t notifier = {0};
    ok(weir_notifier_create(rig.runtime, &notifier));
    return notifier;
}

void *allocate(weir_memory_t kind, size_t size) {
    void *memory = NULL;
    ok(weir_memory_alloc(rig.device, kind, size, &memory));
    return memory;
}

bool is_freed(void *memory) {
    weir_allocation_info_t info = {.struct_size = sizeof info};
    ok(weir_memory_collect(rig.device));
    ok(weir_memory_find(rig.runtime, memory, &info));
    return info.size == 0;
}

void *native_of(weir_stream_t stream) {
    void *native = NULL;
    ok(weir_stream_native(stream, &native));
    return native;
}

weir_stream_info_t info_of(weir_stream_t stream) {
    weir_stream_info_t info = {.struct_size = sizeof info};
    ok(weir_stream_info(stream, &info));
    return info;
}

weir_pool_info_t pool_flags(void) {
    need_that(!rig.made_in_advance, "a pool without streams that were made in advance");
    weir_pool_info_t info = {.struct_size = sizeof info};
    ok(weir_pool_info(rig.device, &info));
    assert_true(info.idle + info.held + info.draining <= info.capacity);
    return info;
}

/* Adds up the ids of all that it sees. */
static int list_threads(const char *name_prefix, long *ids) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (const struct dirent *task; tasks != NULL && (task = readdir(tasks)) != NULL;) {
        char path[300];
        char name[32] = "";
        (void)snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = task->d_name[0] != '.' ? fopen(path, "r") : NULL;
        if (file == NULL) continue;
        *ids += strtol(task->d_name, NULL, 10);
        if (fgets(name, sizeof name, file) != NULL && strncmp(name, name_prefix, strlen(name_prefix)) == 0) count++;
        (void)fclose(file);
    }
    if (tasks != NULL) (void)closedir(tasks);
    return count;
}

/* The kernel's list may skip a thread while another exits, so it takes two lists that agree. */
int count_threads(const char *name_prefix) {
    for (long last = -1, ids = 0;; last = ids, ids = 0) {
        int count = list_threads(name_prefix, &ids);
        if (ids == last) return count;
    }
}

int bump(void *counter) {
    if (!atomic_load(&test_has_ended)) atomic_fetch_add((atomic_int *)counter, 1);
    return 0;
}

int fail_work(void *arg) {
    (void)arg;
    return FAULT_CODE;
}

int return_code(void *native, void *code) {
    (void)native;
    return *(const int *)code;
}

void fault_now(weir_stream_t stream) {
    ok(weir_stream_launch(stream, fail_work, NULL, NULL));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
}

void assert_works(weir_stream_t stream) {
    atomic_int runs = 0;
    ok(weir_stream_launch(stream, bump, &runs, NULL));
    ok(weir_stream_synchronize(stream, LONG));
    assert_int_equal(runs, 1);
}

void take_notice(weir_status_t status, void *notice) {
    notice_t *taken = notice;
    if (atomic_load(&test_has_ended)) return;
    taken->runs++;
    taken->status = status;
    taken->vendor_code = weir_last_vendor_code();
    (void)snprintf(taken->message, sizeof taken->message, "%s", weir_last_error());
}

bool is_readable(weir_notifier_t notifier, int timeout_ms) {
    struct pollfd descriptor = {.events = POLLIN};
    ok(weir_notifier_fd(notifier, &descriptor.fd));
    return poll(&descriptor, 1, timeout_ms) == 1;
}

void dispatch_until(weir_notifier_t notifier, const int *count, int wanted) {
    while (*count < wanted) {
        assert_true(is_readable(notifier, (int)(LONG / WEIR_MS(1))));
        ok(weir_notifier_dispatch(notifier, NULL));
    }
    assert_int_equal(*count, wanted);
}
