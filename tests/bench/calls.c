/* Each enqueue and query over the vendor's own call, in the caller's processor time. The device's work, and the waits
 * between rounds, are left out. */
#include <time.h>

#include "bench.h"

enum { ROUNDS = 41, CALLS = 400, SIZE = 4096 };

static struct {
    void *pinned;
    void *on_device;
    weir_stream_t imported;
    weir_stream_t held;
    weir_event_t event;
    weir_event_t pending;
    void *raw_stream;
    void *raw_events[CALLS];
    void *raw_pending;
    uv_sem_t gate;
} the;

static int upload(void *native, void *arg) {
    (void)arg;
    return raw->upload(native, the.on_device, the.pinned, SIZE);
}

static void submit_to_import(size_t i) {
    (void)i;
    must(weir_stream_submit(the.imported, upload, NULL, NULL));
}

static void submit_declared(size_t i) {
    const weir_access_t accesses[] = {{the.pinned, i + 1, WEIR_ACCESS_READ}, {the.on_device, i + 1, WEIR_ACCESS_WRITE}};
    must(weir_stream_submit(bench.streams[0], upload, NULL,
                            &(weir_work_t){sizeof(weir_work_t), NULL, accesses, 2, NULL}));
}

static void copy(size_t i) {
    (void)i;
    must(weir_stream_copy(bench.streams[0], the.on_device, the.pinned, SIZE, WEIR_COPY_TO_DEVICE));
}

static void raw_copy(size_t i) {
    (void)i;
    must_succeed("the copy", upload(the.raw_stream, NULL));
}

static void record(size_t i) {
    (void)i;
    must(weir_event_record(the.event, bench.streams[0]));
}

static void raw_record(size_t i) {
    raw->record(&the.raw_events[i], the.raw_stream);
}

static void wait_for_pending(size_t i) {
    (void)i;
    must(weir_stream_wait_event(bench.streams[0], the.pending));
}

static void raw_wait(size_t i) {
    (void)i;
    raw->wait(the.raw_stream, the.raw_pending);
}

static void query(size_t i) {
    (void)i;
    if (weir_event_query(the.pending) != WEIR_NOT_READY) give_up("weir_event_query", "the event is not pending");
}

static void raw_query(size_t i) {
    (void)i;
    raw->ask(the.raw_pending);
}

static int hold(void *arg) {
    (void)arg;
    uv_sem_wait(&the.gate);
    return 0;
}

static double processor_time(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_round(void (*call)(size_t i)) {
    void *native = NULL;
    size_t calls = bench.quick ? 3 : CALLS;
    must(weir_stream_launch(the.held, hold, NULL, NULL));
    must(weir_event_record(the.pending, the.held));
    must(weir_stream_native(the.held, &native));
    raw->record(&the.raw_pending, native);
    double start = processor_time();
    for (size_t i = 0; i < calls; i++) call(i);
    double each = (processor_time() - start) / (double)calls;
    uv_sem_post(&the.gate);
    must(weir_stream_synchronize(the.imported, WEIR_FOREVER));
    must(weir_device_synchronize(bench.device, WEIR_FOREVER));
    return each;
}

static void compare_call(const char *name, void (*weir)(size_t i), void (*peer)(size_t i), double limit) {
    if (!is_chosen(name)) return;
    double times[2][ROUNDS];
    double ratios[ROUNDS];
    size_t rounds = bench.quick ? 1 : ROUNDS;
    for (size_t round = 0; round < rounds; round++) {
        for (size_t turn = round; turn < round + 2; turn++)
            times[turn % 2][round] = time_round(turn % 2 == 0 ? weir : peer);
        ratios[round] = times[0][round] / times[1][round];
    }
    add_ratio(name, "raw driver", median(times[0], rounds), median(times[1], rounds), median(ratios, rounds), limit);
}

static void prepare(void) {
    must(weir_memory_alloc(bench.device, WEIR_MEMORY_PINNED_HOST, SIZE, &the.pinned));
    must(weir_memory_alloc(bench.device, WEIR_MEMORY_DEVICE, SIZE, &the.on_device));
    must(weir_stream_acquire(bench.device, NULL, 0, &the.held));
    must(weir_stream_import(bench.device, the.raw_stream = raw->stream_create(), &the.imported));
    must(weir_event_create(bench.device, 0, &the.event));
    must(weir_event_create(bench.device, 0, &the.pending));
    must_succeed("uv_sem_init", uv_sem_init(&the.gate, 0));
    for (size_t i = 0; i < CALLS; i++) the.raw_events[i] = raw->event_create();
    the.raw_pending = raw->event_create();
}

void compare_calls(void) {
    weir_device_info_t info = {.struct_size = sizeof info};
    must(weir_device_info(bench.device, &info));
    if (raw == NULL || raw->upload == NULL || (info.capabilities & WEIR_CAP_ASYNC_HOST_FN) == 0) return;
    prepare();
    compare_call("call: submit to an import", submit_to_import, raw_copy, 1.15);
    compare_call("call: submit with two accesses", submit_declared, raw_copy, 1.15);
    compare_call("call: record", record, raw_record, 1.15);
    compare_call("call: wait for a pending event", wait_for_pending, raw_wait, 1.15);
    compare_call("call: pinned copy", copy, raw_copy, 1.15);
    compare_call("call: query of a pending event", query, raw_query, 2);
    for (size_t i = 0; i < CALLS; i++) raw->event_destroy(the.raw_events[i]);
    raw->event_destroy(the.raw_pending);
    must(weir_stream_release(the.imported));
    must(weir_stream_release(the.held));
    raw->stream_destroy(the.raw_stream);
}
