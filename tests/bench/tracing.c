/* What a trace, or the history, adds to an operation. Bursts are short, so that no record or timing event is dropped,
 * and the file is finished outside the timing. */
#include <stdio.h>
#include <string.h>
#include <weir/observe.h>

#include "bench.h"

enum { ROUNDS = 41, BURST = 2 * BATCH };

static double time_burst(loop_fn loop) {
    uint64_t start = uv_hrtime();
    loop(BURST);
    return (double)(uv_hrtime() - start) / BURST;
}

static double processor_time(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static double time_traced(loop_fn loop, bool timed) {
    weir_trace_t trace;
    uint64_t dropped = 0;
    must(weir_trace_open(bench.runtime, "/dev/null", &trace));
    must(weir_trace_time_work(trace, timed));
    must(weir_trace_enable(trace, true));
    double time = time_burst(loop);
    must(weir_trace_close(trace, WEIR_FOREVER, &dropped));
    if (dropped > 0) give_up("tracing", "records were dropped");
    return time;
}

void measure_tracing(void) {
    size_t rounds = bench.quick ? 1 : ROUNDS;
    bool possible = bench.simulated || (bench.null_driver && strcmp(bench.backend, "cuda") == 0);
    for (const traced_t *traced = traced_operations; possible && traced->name != NULL; traced++) {
        char name[64];
        double host[ROUNDS];
        double timing[ROUNDS];
        (void)snprintf(name, sizeof name, "tracing: %s", traced->name);
        if (!is_chosen(name)) continue;
        for (size_t round = 0; round < rounds; round++) {
            double untimed = time_traced(traced->loop, false);
            host[round] = untimed - time_burst(traced->loop);
            timing[round] = traced->timed > 0 ? time_traced(traced->loop, true) - untimed : 0;
        }
        add_figure(name, median(host, rounds) / traced->calls, "ns added to each call", 150);
        double before = processor_time();
        (void)time_traced(traced->loop, false);
        add_figure(name, (processor_time() - before) / BURST / traced->calls, "ns of all threads, with the file", -1);
        if (traced->timed > 0)
            add_figure(name, median(timing, rounds) / traced->timed, "ns more for each timing event", -1);
    }
}

static double time_bursts(loop_fn loop) {
    double times[ROUNDS];
    size_t rounds = bench.quick ? 1 : ROUNDS;
    for (size_t round = 0; round < rounds; round++) times[round] = time_burst(loop);
    return median(times, rounds);
}

/* The history cannot be switched off, so this comes last. */
void measure_history(void) {
    const traced_t *submit = traced_operations;
    while (strcmp(submit->name, "empty submit") != 0) submit++;
    if (!(bench.simulated || bench.null_driver) || !is_chosen("history: empty submit")) return;
    open_bench((weir_config_t){0});
    double without = time_bursts(submit->loop);
    must(weir_history_step(bench.runtime, 1));
    add_figure("history: empty submit", time_bursts(submit->loop) - without, "ns added to each call", 30);
}
