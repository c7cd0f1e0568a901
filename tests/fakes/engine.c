/* The lock, streams, events and the controls. */
#include "engine.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LIVE_STREAM = 0x57EA, LIVE_EVENT = 0xE7E7, MOST_FUNCTIONS = 128, MOST_IDS = 1 << 16 };

typedef struct report {
    struct report *next;
    fake_command_t command;
    int device;
    bool done;
    int references; /* of its stream and of its thread */
} report_t;

fake_settings_t fake_settings;
fake_device_t fake_devices[FAKE_DEVICES];
fake_stream_t *fake_streams;
fake_capture_rules_t fake_capture_rules;
bool (*fake_queue_is_blocked)(fake_stream_t *stream);
int fake_code_after_exit;
bool fake_serves_framework;
bool fake_is_finalised;

static uv_mutex_t lock;
static uv_cond_t changed;
static fake_stream_t *dead_streams;
static fake_event_t *events;
static report_t *reports;
static bool gates_open[FAKE_GATES];
static bool ids_in_use[MOST_IDS];
static int callers;
static bool exited;
static struct {
    const char *function;
    uint64_t count;
} calls[MOST_FUNCTIONS];
static _Thread_local bool in_callback;

_Noreturn void fake_misuse(const char *condition, const char *function) {
    (void)fprintf(stderr, "the fake driver was misused: %s needs %s\n", function, condition);
    abort();
}

static void *zeroed(size_t size) {
    void *memory = calloc(1, size);
    FAKE_REQUIRE(memory != NULL);
    return memory;
}

/* Drivers free their state at exit, whoever still uses it. */
static void tear_down(void) {
    uv_mutex_lock(&lock);
    exited = true;
    FAKE_REQUIRE(fake_code_after_exit != 0 || callers == 0);
    for (int device = 0; device < FAKE_DEVICES && callers > 0; device++) fake_fail_device(device, fake_code_after_exit);
    for (uint64_t end = uv_hrtime() + WEIR_MS(50); fake_wait(end);) {
    }
    uv_mutex_unlock(&lock);
}

static pid_t owner; /* a forked child may find the lock taken */

static void tear_down_if_asked(void) {
    if (getpid() != owner) return;
    uv_mutex_lock(&lock);
    bool asked = fake_settings.exits_slowly;
    uv_mutex_unlock(&lock);
    if (asked) tear_down();
}

__attribute__((constructor)) static void init(void) {
    owner = getpid();
    FAKE_REQUIRE(uv_mutex_init(&lock) == 0 && uv_cond_init(&changed) == 0 && atexit(tear_down_if_asked) == 0);
}

static uint64_t *count_of(const char *function) {
    size_t i = 0;
    while (calls[i].function != NULL && strcmp(calls[i].function, function) != 0) i++;
    calls[i].function = calls[i].function != NULL ? calls[i].function : function;
    return &calls[i].count;
}

bool fake_is_open(size_t gate) {
    return gates_open[gate];
}

void fake_count(const char *what) {
    ++*count_of(what);
}

static unsigned draw(void) {
    static uint64_t state;
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (unsigned)(state >> 33);
}

int fake_enter(const char *function) {
    if (in_callback) fake_misuse("to be called outside a callback", function);
    return fake_enter_anywhere(function);
}

static bool is_weirs_thread(void) {
    char name[16] = "";
    return pthread_getname_np(pthread_self(), name, sizeof name) == 0 && strncmp(name, "weir-", 5) == 0;
}

int fake_enter_anywhere(const char *function) {
    uv_mutex_lock(&lock);
    callers++;
    fake_count(function);
    if (exited && fake_code_after_exit == 0) fake_misuse("the library's state, which it has freed at exit", function);
    if (fake_is_finalised && is_weirs_thread()) fake_misuse("the device, which its framework has reset", function);
    if (exited) return fake_code_after_exit;
    bool spared = strcmp(function, "xpu_stream_destroy") == 0 || strcmp(function, "cuStreamDestroy_v2") == 0;
    if (fake_settings.failing_one_in > 0 && !spared && draw() % fake_settings.failing_one_in == 0)
        return fake_settings.code;
    if (fake_settings.failing == NULL || strcmp(fake_settings.failing, function) != 0) return 0;
    if (fake_settings.passes == 0) return fake_settings.code;
    fake_settings.passes--;
    return 0;
}

void fake_leave(const int *entered) {
    (void)entered;
    callers--;
    uv_mutex_unlock(&lock);
}

void fake_unlock(void) {
    uv_mutex_unlock(&lock);
}

void fake_lock(void) {
    uv_mutex_lock(&lock);
}

bool fake_wait(uint64_t deadline) {
    uint64_t now = uv_hrtime();
    if (now >= deadline) return false;
    (void)uv_cond_timedwait(&changed, &lock, deadline - now < WEIR_MS(60000) ? deadline - now : WEIR_MS(60000));
    return true;
}

void fake_wake(void) {
    uv_cond_broadcast(&changed);
}

fake_device_t *fake_device(void) {
    fake_device_t *device = &fake_devices[fake_bound_device()];
    device->stats.backend_calls++;
    return device;
}

static void start_thread(void (*run)(void *arg), void *arg) {
    uv_thread_t thread;
    FAKE_REQUIRE(uv_thread_create(&thread, run, arg) == 0);
    (void)pthread_setname_np(thread, "fake-driver");
    (void)pthread_detach(thread);
}

/* ---- Callbacks ---- */

static void release_report(report_t *report) {
    if (--report->references == 0) free(report);
}

static report_t *take_report(uint64_t thread, int device) {
    report_t **link = &reports;
    while (*link != NULL && ((*link)->command.thread != thread || (*link)->device != device)) link = &(*link)->next;
    report_t *report = *link;
    if (report != NULL) *link = report->next;
    return report;
}

bool fake_run_callback(uint64_t thread, int device, uint64_t deadline) {
    report_t *report = NULL;
    while ((report = take_report(thread, device)) == NULL) {
        if (!fake_wait(deadline)) return false;
    }
    uv_mutex_unlock(&lock);
    in_callback = true;
    report->command.callback(report->command.arg);
    in_callback = false;
    uv_mutex_lock(&lock);
    report->done = true;
    release_report(report);
    uv_cond_broadcast(&changed);
    return true;
}

/* One thread runs all of a device's callbacks, so a slow one delays the others. */
static void run_callbacks(void *device) {
    uv_mutex_lock(&lock);
    while (fake_run_callback(0, (int)((fake_device_t *)device - fake_devices), WEIR_FOREVER)) {
    }
}

static void await_callback(const fake_stream_t *stream, const fake_command_t *command) {
    fake_device_t *device = &fake_devices[stream->device];
    if (command->thread == 0 && !device->has_callback_thread) start_thread(run_callbacks, device);
    device->has_callback_thread = device->has_callback_thread || command->thread == 0;
    report_t *report = zeroed(sizeof *report);
    *report = (report_t){.command = *command, .device = stream->device, .references = 2};
    report_t **link = &reports;
    while (*link != NULL) link = &(*link)->next;
    *link = report;
    uv_cond_broadcast(&changed);
    while (!report->done && !command->dropped) (void)fake_wait(WEIR_FOREVER);
    release_report(report);
}

/* ---- Streams ---- */

static void release_marker(fake_marker_t *marker) {
    if (marker != NULL && --marker->references == 0) free(marker);
}

static int run_kernel(fake_stream_t *stream, const fake_command_t *command) {
    stream->in_kernel = true;
    uv_mutex_unlock(&lock);
    int code = command->kernel(command->arg);
    uv_mutex_lock(&lock);
    stream->in_kernel = false;
    fake_wake();
    return command->dropped ? 0 : code;
}

/* The lock is let go, since a copy may be long. */
static void run_copy(fake_stream_t *stream, const fake_command_t *command) {
    stream->in_kernel = true;
    uv_mutex_unlock(&lock);
    fake_copy(command->dst, command->src, command->size);
    uv_mutex_lock(&lock);
    stream->in_kernel = false;
}

static bool is_held(const fake_stream_t *stream, const fake_command_t *command) {
    if (fake_devices[stream->device].stalled) return true;
    if (command->kind == FAKE_GATE) return !gates_open[command->gate];
    return command->kind == FAKE_WAIT && !command->marker->fired && command->marker->error == 0;
}

static int execute(fake_stream_t *stream, const fake_command_t *command) {
    while (!command->dropped && is_held(stream, command)) (void)fake_wait(WEIR_FOREVER);
    if (command->dropped) return 0;
    if (command->kind == FAKE_KERNEL) return run_kernel(stream, command);
    if (command->kind == FAKE_COPY) run_copy(stream, command);
    if (command->kind == FAKE_FILL) memset(command->dst, command->value, command->size);
    if (command->kind == FAKE_CALLBACK) await_callback(stream, command);
    if (command->kind == FAKE_RECORD) {
        command->marker->fired = true;
        command->marker->time = uv_hrtime();
    }
    return 0;
}

/* On Ascend a host function is three. */
static uint64_t tasks_of(const fake_command_t *command) {
    return command->kind == FAKE_CALLBACK ? 3 : 1;
}

static void run_stream(void *arg) {
    fake_stream_t *stream = arg;
    uv_mutex_lock(&lock);
    while (stream->magic == LIVE_STREAM) {
        fake_command_t *command = stream->head;
        if (command == NULL) {
            uv_cond_wait(&stream->work, &lock);
            continue;
        }
        int code = execute(stream, command);
        if (code != 0) fake_on_fault(stream, code);
        stream->head = command->next;
        stream->ended++;
        stream->tasks -= tasks_of(command);
        if (command->marker != NULL && !command->dropped) command->marker->commands--;
        release_marker(command->marker);
        free(command);
        uv_cond_broadcast(&changed);
    }
    uv_mutex_unlock(&lock);
}

static fake_stream_t *start_stream(void) {
    fake_stream_t *stream = zeroed(sizeof *stream);
    *stream = (fake_stream_t){.next = fake_streams, .magic = LIVE_STREAM, .device = fake_bound_device()};
    while (ids_in_use[stream->id]) stream->id++;
    ids_in_use[stream->id] = true;
    FAKE_REQUIRE(uv_cond_init(&stream->work) == 0);
    start_thread(run_stream, stream);
    return fake_streams = stream;
}

fake_stream_t *fake_stream(void *handle) {
    fake_device_t *device = fake_device();
    if (handle == NULL && device->default_stream == NULL) device->default_stream = start_stream();
    fake_stream_t *stream = handle != NULL ? handle : device->default_stream;
    FAKE_REQUIRE(stream->magic == LIVE_STREAM);
    FAKE_REQUIRE_OF_WEIR(stream->device == fake_bound_device());
    return stream;
}

fake_stream_t *fake_stream_create(uint64_t limit) {
    fake_device_t *device = fake_device();
    if (device->stats.live_streams >= (fake_settings.max_streams > 0 ? fake_settings.max_streams : limit)) return NULL;
    device->stats.live_streams++;
    return start_stream();
}

void fake_stream_destroy(fake_stream_t *stream) {
    FAKE_REQUIRE(stream != fake_devices[stream->device].default_stream);
    FAKE_REQUIRE(stream->head == NULL && stream->capture == NULL);
    fake_stream_t **link = &fake_streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    stream->next = dead_streams;
    dead_streams = stream;
    stream->magic = 0;
    ids_in_use[stream->id] = false;
    fake_devices[stream->device].stats.live_streams--;
    uv_cond_signal(&stream->work);
}

/* An abort ends the wait. */
static int await_room(fake_stream_t *stream) {
    int code = 0;
    while ((code = fake_refusal(stream)) == 0 && stream->capture == NULL &&
           ((fake_settings.queues_are_full && stream->head != NULL) ||
            (fake_queue_is_blocked != NULL && fake_queue_is_blocked(stream))))
        (void)fake_wait(WEIR_FOREVER);
    return code;
}

int fake_enqueue(fake_stream_t *stream, fake_command_t command) {
    int code = await_room(stream);
    if (code != 0) return code;
    if (stream->capture != NULL) return fake_capture_command(stream, command);
    fake_command_t *queued = zeroed(sizeof *queued);
    *queued = command;
    if (command.marker != NULL) {
        command.marker->references++;
        command.marker->commands++;
    }
    *(stream->head != NULL ? &stream->tail->next : &stream->head) = queued;
    stream->tail = queued;
    stream->queued++;
    stream->tasks += tasks_of(queued);
    if (stream->synchronizers > 0) fake_wake();
    uv_cond_signal(&stream->work);
    return 0;
}

void fake_drop(fake_stream_t *stream, int error) {
    for (fake_command_t *command = stream->head; command != NULL; command = command->next) {
        if (command->dropped) continue;
        command->dropped = true;
        if (command->marker != NULL) command->marker->commands--;
        if (command->kind != FAKE_RECORD) continue;
        command->marker->dropped = true;
        command->marker->error = error;
    }
    uv_cond_signal(&stream->work);
    uv_cond_broadcast(&changed);
}

bool fake_await_drop(fake_stream_t *stream, uint64_t deadline) {
    while (stream->head != NULL && stream->head->dropped) {
        if (!fake_wait(stream->in_kernel ? deadline : WEIR_FOREVER)) return false;
    }
    return true;
}

static bool runs_a_kernel(int device) {
    const fake_stream_t *stream = fake_streams;
    while (stream != NULL && (stream->device != device || !stream->in_kernel)) stream = stream->next;
    return stream != NULL;
}

void fake_fail_device(int device, int error) {
    fake_devices[device].stalled = true;
    while (runs_a_kernel(device)) (void)fake_wait(WEIR_FOREVER);
    fake_devices[device].stalled = false;
    if (fake_devices[device].error == 0) fake_devices[device].error = error;
    for (fake_stream_t *stream = fake_streams; stream != NULL; stream = stream->next) {
        if (stream->device != device) continue;
        if (stream->error == 0) stream->error = error;
        fake_drop(stream, error);
    }
}

/* ---- Events ---- */

fake_event_t *fake_event(void *handle) {
    fake_event_t *event = handle;
    (void)fake_device();
    FAKE_REQUIRE(event != NULL && event->magic == LIVE_EVENT);
    return event;
}

static fake_event_t *add_event(unsigned flags) {
    fake_event_t *event = zeroed(sizeof *event);
    *event = (fake_event_t){.next = events, .magic = LIVE_EVENT, .device = fake_bound_device(), .flags = flags};
    return events = event;
}

fake_event_t *fake_event_create(unsigned flags) {
    weir_sim_stats_t *stats = &fake_device()->stats;
    if (++stats->live_events > stats->peak_events) stats->peak_events = stats->live_events;
    return add_event(flags);
}

fake_event_t *fake_probe_create(unsigned flags) {
    fake_event_t *event = add_event(flags);
    event->is_probe = event->reusable = true;
    fake_count("probes");
    return event;
}

static void forget_marker(fake_event_t *event, bool may_be_queued) {
    FAKE_REQUIRE_OF_WEIR(event->device == fake_bound_device());
    FAKE_REQUIRE_OF_WEIR(may_be_queued || event->marker == NULL || event->marker->commands == 0);
    release_marker(event->marker);
    event->marker = NULL;
}

void fake_event_destroy(fake_event_t *event) {
    forget_marker(event, event->is_probe);
    event->magic = 0;
    --*(event->is_probe ? count_of("probes") : &fake_devices[event->device].stats.live_events);
}

int fake_record(fake_stream_t *stream, fake_event_t *event) {
    int code = await_room(stream);
    if (code != 0) return code;
    if (stream->capture != NULL && event->is_probe) return fake_capture_rules.codes[FAKE_STREAM_CAPTURED];
    if (stream->capture != NULL) return fake_capture_record(stream, event);
    FAKE_REQUIRE(!fake_is_capturing(event->capture));
    event->capture = NULL;
    event->swallowed = false;
    forget_marker(event, event->reusable);
    event->marker = zeroed(sizeof *event->marker);
    event->marker->references = 1;
    event->marker->is_probe = event->is_probe;
    event->marker->stream = stream;
    event->marker->number = stream->queued + 1;
    return fake_enqueue(stream, (fake_command_t){FAKE_RECORD, .marker = event->marker});
}

int fake_wait_event(fake_stream_t *stream, const fake_event_t *event) {
    if (stream->capture != NULL || event->capture != NULL) return fake_capture_wait(stream, event);
    int code = await_room(stream);
    if (code != 0) return code;
    FAKE_REQUIRE(event->marker != NULL);
    return fake_enqueue(stream, (fake_command_t){FAKE_WAIT, .marker = event->marker});
}

int fake_pending_records(int device) {
    int count = 0;
    for (const fake_stream_t *stream = fake_streams; stream != NULL; stream = stream->next) {
        for (const fake_command_t *command = stream->head; command != NULL; command = command->next) {
            if (stream->device == device && command->kind == FAKE_RECORD && !command->dropped)
                count += !command->marker->is_probe;
        }
    }
    return count;
}

/* ---- Controls ---- */

int fake_launch(void *stream, int (*fn)(void *arg), void *arg) {
    FAKE_ENTER();
    return fake_enqueue(fake_stream(stream), (fake_command_t){FAKE_KERNEL, .kernel = fn, .arg = arg});
}

int fake_gate(void *stream, size_t number) {
    FAKE_ENTER();
    gates_open[number] = false;
    return fake_enqueue(fake_stream(stream), (fake_command_t){FAKE_GATE, .gate = number});
}

void fake_open(size_t number) {
    uv_mutex_lock(&lock);
    gates_open[number] = true;
    uv_cond_broadcast(&changed);
    uv_mutex_unlock(&lock);
}

void fake_set(const fake_settings_t *settings) {
    uv_mutex_lock(&lock);
    fake_settings = *settings;
    fake_wake();
    uv_mutex_unlock(&lock);
}

void fake_stats(int device, weir_sim_stats_t *out) {
    uv_mutex_lock(&lock);
    *out = fake_devices[device].stats;
    uv_mutex_unlock(&lock);
}

uint64_t fake_calls(const char *function) {
    uv_mutex_lock(&lock);
    uint64_t count = strcmp(function, "graphs") == 0 ? fake_live_graphs() : *count_of(function);
    uv_mutex_unlock(&lock);
    return count;
}

static void mend_stream(fake_stream_t *stream) {
    fake_drop(stream, 0);
    (void)fake_await_drop(stream, WEIR_FOREVER);
    stream->error = stream->uncollected = 0;
    stream->aborting = false;
    if (stream != fake_devices[stream->device].default_stream) fake_stream_destroy(stream);
}

void fake_reset(void) {
    uv_mutex_lock(&lock);
    fake_settings = (fake_settings_t){0};
    memset(calls, 0, sizeof calls);
    fake_forget_graphs();
    for (fake_stream_t *stream = fake_streams, *next; stream != NULL; stream = next) {
        next = stream->next;
        mend_stream(stream);
    }
    fake_forget_memory();
    for (fake_device_t *device = fake_devices; device < fake_devices + FAKE_DEVICES; device++) {
        device->error = device->state = 0;
        device->stats = (weir_sim_stats_t){0};
    }
    uv_mutex_unlock(&lock);
}

void *fake_reach(int device, const void *address) {
    uv_mutex_lock(&lock);
    void *reached = fake_address_on(device, address);
    uv_mutex_unlock(&lock);
    return reached;
}
