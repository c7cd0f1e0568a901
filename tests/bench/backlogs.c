/* Whether ten times the backlog takes ten times as long, on the simulator. The time is this thread's on a processor. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <weir/allocator.h>
#include <weir/sim.h>

#include "bench.h"

#define HELD (bench.streams[1]) /* behind a gate */

static double started;

static double thread_time(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static weir_event_t record_behind_work(void) {
    weir_event_t event;
    must(weir_event_create(bench.device, 0, &event));
    must(weir_stream_submit(HELD, submit_nothing, NULL, NULL));
    must(weir_event_record(event, HELD));
    return event;
}

static void records(size_t count) {
    while (count-- > 0) (void)record_behind_work();
}

static void deferred_frees(size_t count) {
    for (void *memory = NULL; count-- > 0;) {
        must(weir_memory_alloc(bench.device, WEIR_MEMORY_DEVICE, 256, &memory));
        must(weir_stream_fill(HELD, memory, 0, 256));
        must(weir_memory_free_after(bench.device, memory, &HELD, 1));
    }
}

static void ignore(weir_status_t status, void *arg) {
    (void)status;
    (void)arg;
}

/* The latest first, so that none simply goes at the end. */
static void notifications(size_t count) {
    weir_notifier_t notifier;
    weir_event_t *events = calloc(count, sizeof *events);
    if (events == NULL) give_up("notifications", "no memory");
    must(weir_notifier_create(bench.runtime, &notifier));
    for (size_t i = 0; i < count; i++) events[i] = record_behind_work();
    started = thread_time();
    while (count-- > 0) must(weir_event_notify(events[count], notifier, ignore, NULL));
    free(events);
}

static void draining_slots(size_t count) {
    for (weir_stream_t stream; count-- > 0;) {
        must(weir_stream_acquire(bench.device, NULL, 0, &stream));
        must(weir_stream_wait_stream(stream, HELD));
        must(weir_stream_release(stream));
    }
}

static void stop(size_t count) {
    draining_slots(count);
    started = thread_time();
    must(weir_device_stop(bench.device, 0));
}

/* ---- The caching allocator ---- */

static weir_allocator_t allocator;

static void *take(weir_stream_t stream, size_t size) {
    void *block = NULL;
    if (allocator.id == 0) must(weir_allocator_create(bench.device, &allocator));
    must(weir_allocator_alloc(allocator, stream, size, &block));
    return block;
}

static void end_allocator(void) {
    if (allocator.id != 0) must(weir_allocator_destroy(allocator));
    allocator.id = 0;
}

/* Each segment keeps a rest that is a little too small. */
static void new_segments(size_t count) {
    (void)mallopt(M_MMAP_THRESHOLD, 1 << 20); /* or the simulator's memory would be cheaper while there is little */
    while (count-- > 0) (void)take(HELD, 700 << 10);
}

static void record_leases(weir_device_t device, size_t count) {
    void *block = take(HELD, 512);
    for (weir_stream_t stream; count-- > 0;) {
        must(weir_stream_acquire(device, NULL, 0, &stream));
        must(weir_allocator_record_stream(allocator, block, stream));
        must(weir_stream_release(stream));
    }
}

static void recorded_leases(size_t count) {
    record_leases(bench.device, count);
}

static void recorded_peers(size_t count) {
    weir_device_t peer;
    must(weir_device_get(bench.runtime, 1, &peer));
    record_leases(peer, count);
}

/* Their fences must wait for the capture's end. */
static void frees_in_a_capture(size_t count) {
    weir_graph_t graph;
    void **blocks = (void **)calloc(count, sizeof *blocks);
    if (blocks == NULL) give_up("frees in a capture", "no memory");
    for (size_t i = 0; i < count; i++) {
        blocks[i] = take(HELD, 512);
        must(weir_allocator_record_stream(allocator, blocks[i], bench.streams[0]));
    }
    started = thread_time();
    must(weir_capture_begin(bench.streams[0], 0));
    while (count-- > 0) must(weir_allocator_free(allocator, blocks[count]));
    must(weir_capture_end(bench.streams[0], &graph));
    free((void *)blocks);
}

static void destroy(size_t count) {
    for (weir_stream_t stream; count-- > 0;) {
        must(weir_stream_acquire(bench.device, NULL, 0, &stream));
        (void)take(stream, 256);
        must(weir_stream_release(stream));
    }
    started = thread_time();
    end_allocator();
}

static double time_backlog(loop_fn build, size_t count) {
    double times[5];
    size_t rounds = bench.quick ? 1 : sizeof times / sizeof *times;
    for (size_t round = 0; round < rounds; round++) {
        weir_sim_gate_t gate;
        open_bench((weir_config_t){.options = "sim.devices=2", .pool_streams = 2000});
        must(weir_sim_gate(HELD, &gate));
        started = thread_time();
        build(count);
        times[round] = thread_time() - started;
        end_allocator();
        must(weir_sim_open(gate));
    }
    return median(times, rounds);
}

void measure_backlogs(void) {
    static const struct {
        const char *name;
        loop_fn build;
        size_t count;
    } backlogs[] = {
        {"backlog: 30,000 records", records, 30000},
        {"backlog: 30,000 deferred frees", deferred_frees, 30000},
        {"backlog: 30,000 notifications", notifications, 30000},
        {"backlog: 1,900 draining slots", draining_slots, 1900},
        {"backlog: a stop of 1,900 streams", stop, 1900},
        {"allocator: 10,000 blocks in new segments", new_segments, 10000},
        {"allocator: 30,000 recorded leases", recorded_leases, 30000},
        {"allocator: 30,000 recorded streams of another device", recorded_peers, 30000},
        {"allocator: 10,000 frees in a capture", frees_in_a_capture, 10000},
        {"allocator: a destroy with 10,000 streams", destroy, 10000},
    };
    for (size_t i = 0; i < sizeof backlogs / sizeof *backlogs && bench.simulated; i++) {
        if (!is_chosen(backlogs[i].name)) continue;
        size_t count = bench.quick ? 20 : backlogs[i].count;
        double tenth = time_backlog(backlogs[i].build, count / 10);
        double whole = time_backlog(backlogs[i].build, count);
        add_ratio(backlogs[i].name, "a tenth as many", whole, tenth, whole / tenth, 30);
    }
}
