/* What a trace adds to an operation. Bursts are short, so that no record or timing event is dropped, and the file is
 * finished outside the timing. */
#include <stdio.h>
#include <stdlib.h>
#include <weir/observe.h>

#include "bench.h"

enum { ROUNDS = 41, BURST = 2 * BATCH };

static double time_burst(loop_fn loop) {
    uint64_t start = uv_hrtime();
    loop(BURST);
    return (double)(uv_hrtime() - start) / BURST;
}

static double time_traced(loop_fn loop) {
    weir_trace_t trace;
    uint64_t dropped = 0;
    must(weir_trace_open(bench.runtime, "/dev/null", &trace));
    must(weir_trace_enable(trace, true));
    double time = time_burst(loop);
    must(weir_trace_close(trace, WEIR_FOREVER, &dropped));
    if (dropped > 0) give_up("tracing", "records were dropped");
    return time;
}

void measure_tracing(void) {
    size_t rounds = bench.quick ? 1 : ROUNDS;
    for (const traced_t *traced = traced_operations; bench.simulated && traced->name != NULL; traced++) {
        char name[64];
        double added[ROUNDS];
        (void)snprintf(name, sizeof name, "tracing: %s", traced->name);
        if (!is_chosen(name)) continue;
        for (size_t round = 0; round < rounds; round++)
            added[round] = time_traced(traced->loop) - time_burst(traced->loop);
        add_figure(name, median(added, rounds) / traced->calls, "ns added to each call", 150);
    }
}
