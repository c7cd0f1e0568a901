/* What Weir adds to a vendor's call: its time, and its instructions, over a driver whose calls do nothing. */
#include <stdio.h>
#include <string.h>

#include "bench.h"

static weir_event_t event;
static weir_stream_t imported;
static void *pinned;
static void *on_device;

static void submit(size_t count) {
    for (size_t i = 0; i < count; i++) must(weir_stream_submit(bench.streams[0], submit_nothing, NULL, NULL));
}

/* A framework could be capturing on it, so each call asks the driver. */
static void submit_to_import(size_t count) {
    for (size_t i = 0; i < count; i++) must(weir_stream_submit(imported, submit_nothing, NULL, NULL));
}

static void submit_declared(size_t count) {
    const weir_access_t accesses[] = {{pinned, 4096, WEIR_ACCESS_READ}, {on_device, 4096, WEIR_ACCESS_WRITE}};
    const weir_work_t work = {sizeof work, NULL, accesses, 2, NULL};
    for (size_t i = 0; i < count; i++) must(weir_stream_submit(bench.streams[0], submit_nothing, NULL, &work));
}

static void record(size_t count) {
    for (size_t i = 0; i < count; i++) must(weir_event_record(event, bench.streams[0]));
}

/* A wait for a recording that is known to be done, or a query of one, would not reach the driver. */
static void record_and_wait(size_t count) {
    for (size_t i = 0; i < count; i++) {
        record(1);
        must(weir_stream_wait_event(bench.streams[1], event));
    }
}

static void record_and_query(size_t count) {
    for (size_t i = 0; i < count; i++) {
        record(1);
        must(weir_event_query(event));
    }
}

static void submit_and_synchronize(size_t count) {
    for (size_t i = 0; i < count; i++) {
        submit(1);
        must(weir_stream_synchronize(bench.streams[0], WEIR_FOREVER));
    }
}

static void copy(size_t count) {
    for (size_t i = 0; i < count; i++)
        must(weir_stream_copy(bench.streams[0], on_device, pinned, 4096, WEIR_COPY_TO_DEVICE));
}

static const struct overhead {
    const char *name;
    loop_fn loop;
    loop_fn less; /* what the loop needs beside the call */
    double limit; /* in nanoseconds, unless it is negative */
} overheads[] = {
    {"submit", submit, NULL, 100},
    {"submit to an import", submit_to_import, NULL, 100},
    {"submit with two accesses", submit_declared, NULL, 100},
    {"record", record, NULL, -1},
    {"wait", record_and_wait, record, -1},
    {"event query", record_and_query, record, -1},
    {"pinned copy", copy, NULL, -1},
    {"submit + synchronize", submit_and_synchronize, NULL, -1},
    {NULL, NULL, NULL, 0},
};

static void prepare(void) {
    must(weir_event_create(bench.device, 0, &event));
    must(weir_memory_alloc(bench.device, WEIR_MEMORY_PINNED_HOST, 4096, &pinned));
    must(weir_memory_alloc(bench.device, WEIR_MEMORY_DEVICE, 4096, &on_device));
    weir_stream_t owner;
    void *native = NULL;
    must(weir_stream_acquire(bench.device, NULL, 0, &owner));
    must(weir_stream_native(owner, &native));
    must(weir_stream_import(bench.device, native, &imported));
    submit_and_synchronize(1);
}

void measure_overheads(void) {
    prepare();
    for (const struct overhead *row = overheads; row->name != NULL; row++) {
        char name[64];
        (void)snprintf(name, sizeof name, "added to %s", row->name);
        if (is_chosen(name))
            add_figure(name, time_alone(row->loop) - (row->less != NULL ? time_alone(row->less) : 0), "ns", row->limit);
    }
    must(weir_stream_synchronize(imported, WEIR_FOREVER));
}

/* callgrind knows it by name. */
__attribute__((noinline, used)) static void counted(loop_fn loop) {
    loop(BATCH);
    __asm__ volatile("");
}

static void count(const char *name, loop_fn loop) {
    static void (*volatile const unchanged)(loop_fn loop) = counted;
    if (!is_chosen(name)) return;
    loop(2 * BATCH);
    unchanged(loop);
    printf("%s\n", name);
}

/* A synchronize may be a worker's, and then spins for as long as that takes. */
void count_operations(void) {
    bool has_queries = strcmp(bench.backend, "cuda") == 0;
    prepare();
    for (const struct overhead *row = overheads; row->name != NULL; row++) {
        if (has_queries || row->loop != submit_and_synchronize) count(row->name, row->loop);
    }
    for (const operation_t *row = single_stream_operations; has_queries && row->name != NULL; row++)
        count(row->name, row->loop);
}
