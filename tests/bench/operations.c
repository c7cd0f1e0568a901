/* Each operation through Weir, and the same on its peer. */
#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

enum { COPY_SIZE = 64 << 20 };

static weir_event_t event;
static weir_event_t complete_event;
static void *pinned;
static void *on_device;
static void *on_host;

const raw_t *raw;
static void *raw_streams[2];
static void *raw_events[BATCH];
static void *raw_complete_event;

int do_nothing(void *arg) {
    (void)arg;
    return 0;
}

void prepare_operations(void) {
    must(weir_event_create(bench.device, 0, &event));
    must(weir_event_create(bench.device, 0, &complete_event));
    must(weir_event_record(complete_event, bench.streams[0]));
    must(weir_event_synchronize(complete_event, WEIR_FOREVER));
}

static bool ends_batch(size_t i, size_t count) {
    return (i + 1) % BATCH == 0 || i + 1 == count;
}

/* ---- Weir ---- */

static void synchronize(size_t which) {
    must(weir_stream_synchronize(bench.streams[which], WEIR_FOREVER));
}

static void read_current(size_t count) {
    weir_stream_t stream;
    for (size_t i = 0; i < count; i++) must(weir_current_stream(bench.device, &stream));
}

static void guard(size_t count) {
    weir_guard_t scope;
    for (size_t i = 0; i < count; i++) {
        must(weir_guard_enter(&scope, bench.streams[0]));
        must(weir_guard_exit(&scope));
    }
}

static void acquire(size_t count) {
    weir_stream_t stream;
    for (size_t i = 0; i < count; i++) {
        must(weir_stream_acquire(bench.device, NULL, WEIR_FOREVER, &stream));
        must(weir_stream_release(stream));
    }
}

static void query(size_t count) {
    for (size_t i = 0; i < count; i++) must(weir_event_query(complete_event));
}

static void make_events(size_t count) {
    for (size_t i = 0; i < count; i++) {
        weir_event_t made;
        must(weir_event_create(bench.device, 0, &made));
        must(weir_event_record(made, bench.streams[0]));
        must(weir_event_destroy(made));
        if (ends_batch(i, count)) synchronize(0);
    }
}

static void launch(size_t count) {
    for (size_t i = 0; i < count; i++) {
        must(weir_stream_launch(bench.streams[0], do_nothing, NULL, NULL));
        if (ends_batch(i, count)) synchronize(0);
    }
}

int submit_nothing(void *native, void *arg) {
    (void)native;
    return do_nothing(arg);
}

static void submit(size_t count) {
    for (size_t i = 0; i < count; i++) {
        must(weir_stream_submit(bench.streams[0], submit_nothing, NULL, NULL));
        if (ends_batch(i, count)) synchronize(0);
    }
}

static void launch_and_wait(size_t count) {
    for (size_t i = 0; i < count; i++) launch(1);
}

static void hop(size_t count) {
    for (size_t i = 0; i < count; i++) {
        weir_stream_t stream = bench.streams[i % 2];
        must(weir_stream_wait_event(stream, event));
        must(weir_stream_launch(stream, do_nothing, NULL, NULL));
        must(weir_event_record(event, stream));
        if (ends_batch(i, count)) synchronize(i % 2);
    }
}

static void record_and_wait(size_t count) {
    for (size_t i = 0; i < count; i++) {
        must(weir_event_record(event, bench.streams[0]));
        must(weir_stream_wait_event(bench.streams[1], event));
        if (ends_batch(i, count)) synchronize(1);
    }
}

static void record_and_synchronize(size_t count) {
    for (size_t i = 0; i < count; i++) {
        must(weir_event_record(event, bench.streams[0]));
        must(weir_event_synchronize(event, WEIR_FOREVER));
    }
}

static void submit_kernels(size_t count) {
    for (size_t i = 0; i < count; i++) {
        must(weir_stream_submit(bench.streams[0], raw->launch_kernel, NULL, NULL));
        if (ends_batch(i, count)) synchronize(0);
    }
}

static void upload(size_t count) {
    for (size_t i = 0; i < count; i++) {
        must(weir_stream_copy(bench.streams[0], on_device, pinned, COPY_SIZE, WEIR_COPY_TO_DEVICE));
        synchronize(0);
    }
}

const operation_t single_stream_operations[] = {
    {"read the current stream", read_current},
    {"guard enter + exit", guard},
    {"acquire + release", acquire},
    {"query a completed event", query},
    {"event create + record + destroy", make_events},
    {"empty host function", launch},
    {"launch + synchronize", launch_and_wait},
    {NULL, NULL},
};

const traced_t traced_operations[] = {
    {"acquire + release", acquire, 2, 0},  {"event record", make_events, 1, 0}, {"empty submit", submit, 1, 1},
    {"empty host function", launch, 1, 1}, {"cross-stream hop", hop, 3, 2},     {NULL, NULL, 0, 0},
};

/* ---- The peers ---- */

void lock_mutex(size_t count) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    for (size_t i = 0; i < count; i++) {
        (void)pthread_mutex_lock(&mutex);
        (void)pthread_mutex_unlock(&mutex);
    }
}

static void raw_acquire(size_t count) {
    for (size_t i = 0; i < count; i++) raw->stream_destroy(raw->stream_create());
}

static void raw_query(size_t count) {
    for (size_t i = 0; i < count; i++) raw->query(raw_complete_event);
}

static void *raw_record(size_t i, size_t which) {
    void **made = &raw_events[i % BATCH];
    *made = raw->event_create();
    raw->record(made, raw_streams[which]);
    return *made;
}

/* Not every driver lets a pending event be destroyed, so they all go after the batch. */
static void raw_end_batch(size_t i, size_t count, size_t which) {
    if (!ends_batch(i, count)) return;
    raw->synchronize(raw_streams[which]);
    for (size_t made = 0; made <= i % BATCH; made++) raw->event_destroy(raw_events[made]);
}

static void raw_make_events(size_t count) {
    for (size_t i = 0; i < count; i++) {
        (void)raw_record(i, 0);
        raw_end_batch(i, count, 0);
    }
}

static void empty_function(void *arg) {
    (void)arg;
}

static void raw_launch(size_t count) {
    for (size_t i = 0; i < count; i++) {
        raw->launch_host_function(raw_streams[0], empty_function);
        if (ends_batch(i, count)) raw->synchronize(raw_streams[0]);
    }
}

static void raw_launch_and_wait(size_t count) {
    for (size_t i = 0; i < count; i++) raw_launch(1);
}

static void raw_hop(size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (i % BATCH > 0) raw->wait(raw_streams[i % 2], raw_events[i % BATCH - 1]);
        raw->launch_host_function(raw_streams[i % 2], empty_function);
        (void)raw_record(i, i % 2);
        raw_end_batch(i, count, i % 2);
    }
}

static void raw_record_and_wait(size_t count) {
    for (size_t i = 0; i < count; i++) {
        raw->wait(raw_streams[1], raw_record(i, 0));
        raw_end_batch(i, count, 1);
    }
}

static void raw_record_and_synchronize(size_t count) {
    for (size_t i = 0; i < count; i++) {
        raw->event_synchronize(raw_record(0, 0));
        raw->event_destroy(raw_events[0]);
    }
}

static void raw_kernels(size_t count) {
    for (size_t i = 0; i < count; i++) {
        must_succeed("the kernel's launch", raw->launch_kernel(raw_streams[0], NULL));
        if (ends_batch(i, count)) raw->synchronize(raw_streams[0]);
    }
}

static void work_nothing(uv_work_t *request) {
    (void)request;
}

static void queue_work(size_t count) {
    static uv_work_t requests[BATCH];
    for (size_t i = 0; i < count; i++) {
        must_succeed("uv_queue_work", uv_queue_work(uv_default_loop(), &requests[i % BATCH], work_nothing, NULL));
        if (ends_batch(i, count)) (void)uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    }
}

static void copy_on_host(size_t count) {
    for (size_t i = 0; i < count; i++) {
        memcpy(on_host, pinned, COPY_SIZE);
        __asm__ volatile("" ::: "memory");
    }
}

/* ---- The rows ---- */

static const raw_t *find_peer(void) {
    const char *name = "";
    must(weir_runtime_backend(bench.runtime, &name));
    bool is_opencl = strcmp(name, "opencl") == 0;
    if (!bench.simulated && !is_opencl) return raw_driver(name);

    weir_runtime_t runtime = bench.runtime;
    weir_device_t device;
    weir_stream_t stream;
    weir_config_t pocl = {sizeof pocl, "opencl", "opencl.platform=Portable Computing Language", .log = NULL};
    if (!is_opencl && weir_runtime_open(&pocl, &runtime) != WEIR_OK) {
        printf("The rows against PoCL are left out: %s\n", weir_last_error());
        return NULL;
    }
    must(weir_device_get(runtime, 0, &device));
    must(weir_secondary_stream(device, &stream));
    return raw_opencl(stream);
}

/* The limits are for the simulator against PoCL. */
static void against_raw(const char *name, loop_fn weir, const char *pocl_name, loop_fn peer, double limit) {
    compare(name, weir, bench.simulated ? pocl_name : "raw driver", peer, bench.simulated ? limit : 0);
}

static void compare_with_driver(void) {
    for (int i = 0; i < 2; i++) raw_streams[i] = raw->stream_create();
    raw->event_synchronize(raw_complete_event = raw_record(0, 0));
    against_raw("acquire + release", acquire, "PoCL queue create + release", raw_acquire, 0.33);
    if (raw->query != NULL) against_raw("query a completed event", query, "PoCL event status", raw_query, 0.6);
    against_raw("event create + record + destroy", make_events, "PoCL marker", raw_make_events, 0.15);
    if (raw->launch_host_function != NULL) {
        against_raw("empty host function", launch, "PoCL native kernel", raw_launch, 0.1);
        compare("launch + synchronize", launch_and_wait, bench.simulated ? "PoCL" : "raw driver", raw_launch_and_wait,
                bench.simulated              ? 0.25
                : raw->launch_kernel != NULL ? 2
                                             : 0);
        against_raw("cross-stream hop", hop, "PoCL barrier, kernel, marker", raw_hop, 0.2);
    }
    if (bench.simulated) return;
    double limit = raw->launch_kernel != NULL ? 1.1 : 0;
    if (raw->launch_kernel != NULL) compare("kernel launch", submit_kernels, "raw driver", raw_kernels, limit);
    compare("record + wait", record_and_wait, "raw driver", raw_record_and_wait, limit);
    compare("record + synchronize", record_and_synchronize, "raw driver", raw_record_and_synchronize, limit);
}

static void compare_copies(void) {
    static const char name[] = "64 MiB copy from pinned memory";
    if (!is_chosen(name)) return;
    must(weir_memory_alloc(bench.device, WEIR_MEMORY_PINNED_HOST, COPY_SIZE, &pinned));
    must(weir_memory_alloc(bench.device, WEIR_MEMORY_PINNED_HOST, COPY_SIZE, &on_host));
    must(weir_memory_alloc(bench.device, WEIR_MEMORY_DEVICE, COPY_SIZE, &on_device));
    memset(pinned, 1, COPY_SIZE);
    compare(name, upload, "memcpy", copy_on_host, bench.simulated ? 1.1 : 0);
}

static void confine_all_threads(const cpu_set_t *cores) {
    DIR *tasks = opendir("/proc/self/task");
    if (tasks == NULL) give_up("/proc/self/task", strerror(errno));
    for (const struct dirent *task; (task = readdir(tasks)) != NULL;) {
        (void)sched_setaffinity((pid_t)strtol(task->d_name, NULL, 10), sizeof *cores, cores);
    }
    (void)closedir(tasks);
}

static pid_t start_busy_process(void) {
    pid_t child = fork();
    if (child < 0) give_up("fork", strerror(errno));
    if (child > 0) return child;
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) __asm__ volatile("");
}

static void compare_in_a_crowd(void) {
    cpu_set_t all;
    cpu_set_t one;
    (void)sched_getaffinity(0, sizeof all, &all);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    confine_all_threads(&one);
    against_raw("launch + synchronize, on one core", launch_and_wait, "PoCL", raw_launch_and_wait, 1.25);
    confine_all_threads(&all);

    pid_t busy = start_busy_process();
    against_raw("launch + synchronize, beside a busy process", launch_and_wait, "PoCL", raw_launch_and_wait, 1.25);
    confine_all_threads(&one);
    (void)sched_setaffinity(busy, sizeof one, &one);
    against_raw("launch + synchronize, on a busy process's core", launch_and_wait, "PoCL", raw_launch_and_wait, 1.25);
    confine_all_threads(&all);
    (void)kill(busy, SIGKILL);
    (void)waitpid(busy, NULL, 0);
}

void compare_operations(void) {
    raw = find_peer();
    compare("read the current stream", read_current, "mutex lock + unlock", lock_mutex, 0);
    compare("guard enter + exit", guard, "mutex lock + unlock", lock_mutex, 0);
    if (raw != NULL) compare_with_driver();
    compare("empty host function", launch, "uv_queue_work", queue_work, bench.simulated ? 0.67 : 0);
    compare_copies();
    if (raw != NULL && raw->launch_host_function != NULL) compare_in_a_crowd();
}
