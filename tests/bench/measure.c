/* Timing: rounds of a fixed length, taken in turn, and their medians. */
#include <fnmatch.h>
#include <stdlib.h>

#include "bench.h"

enum { ROUNDS = 21 };
#define ROUND_TIME WEIR_MS(20)

bool is_chosen(const char *name) {
    return fnmatch(bench.pattern, name, FNM_EXTMATCH) == 0;
}

static double time_each(loop_fn loop, size_t count) {
    uint64_t start = uv_hrtime();
    loop(count);
    return (double)(uv_hrtime() - start) / (double)count;
}

/* Finding it also warms the operation up. */
static size_t count_for_a_round(loop_fn loop) {
    size_t count = 1;
    if (bench.quick) return 3;
    loop(1);
    while (time_each(loop, count) * (double)count < (double)ROUND_TIME / 2) count *= 2;
    return (size_t)((double)ROUND_TIME / time_each(loop, count)) + 1;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, by_value);
    return values[count / 2];
}

static size_t rounds(void) {
    return bench.quick ? 1 : ROUNDS;
}

double time_alone(loop_fn loop) {
    double times[ROUNDS];
    size_t count = count_for_a_round(loop) / 2 + 1;
    for (size_t round = 0; round < rounds(); round++) times[round] = time_each(loop, count);
    return median(times, rounds());
}

void compare(const char *name, loop_fn weir, const char *peer_name, loop_fn peer, double limit) {
    if (!is_chosen(name)) return;
    const loop_fn loops[] = {weir, peer};
    const size_t counts[] = {count_for_a_round(weir), count_for_a_round(peer)};
    double times[2][ROUNDS];
    double ratios[ROUNDS];
    for (size_t round = 0; round < rounds(); round++) {
        for (size_t turn = 0; turn < 2; turn++) {
            size_t side = (round + turn) % 2; /* neither always goes first */
            times[side][round] = time_each(loops[side], counts[side]);
        }
        ratios[round] = times[0][round] / times[1][round];
    }
    add_ratio(name, peer_name, median(times[0], rounds()), median(times[1], rounds()), median(ratios, rounds()), limit);
}
