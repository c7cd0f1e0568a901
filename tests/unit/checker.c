/* The race checker against a happens-before graph worked out by brute force, and over long runs. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/observe.h>

#include "rig.h"

enum { STREAMS = 5, EVENTS = 3, BYTES = 48, MOST_WORK = 64, PROGRAMS = 400 };

/* A set of work, by number. */
typedef uint64_t set_t;

typedef struct {
    int stream;
    uint64_t bytes; /* a set too */
    bool writes;
} work_t;

static struct {
    weir_stream_t streams[STREAMS];
    weir_event_t events[EVENTS];
    set_t before_stream[STREAMS];
    set_t before_event[EVENTS];
    set_t known;
    work_t work[MOST_WORK];
    int count;
    set_t reported;
    bool reported_twice;
} model;

static char memory[BYTES];
static uint64_t random_state;

static int below(int limit) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (int)((random_state >> 33) % (unsigned)limit);
}

static void note_report(weir_log_level_t level, const char *message, void *arg) {
    (void)arg;
    const char *earlier = strstr(message, " what \"");
    if (level != WEIR_LOG_ERROR || earlier == NULL) return;
    set_t work = (set_t)1 << strtol(earlier + strlen(" what \""), NULL, 10);
    if ((model.reported & work) != 0) model.reported_twice = true;
    model.reported |= work;
}

/* Those that race with the new work; and of them, those that no later work of their stream stands for in some byte. */
static set_t find_races(work_t new_work, set_t *out_latest) {
    set_t all = 0;
    for (int i = 0; i < model.count; i++) {
        const work_t *old = &model.work[i];
        uint64_t shared = old->writes || new_work.writes ? old->bytes & new_work.bytes : 0;
        if (shared == 0 || ((model.before_stream[new_work.stream] | model.known) >> i & 1) != 0) continue;
        all |= (set_t)1 << i;
        for (const work_t *later = old + 1; later < model.work + model.count; later++) {
            if (later->stream == old->stream && (later->writes || !old->writes)) shared &= ~later->bytes;
        }
        if (shared != 0) *out_latest |= (set_t)1 << i;
    }
    return all;
}

static bool do_work(int stream, uint64_t seed) {
    int start = below(BYTES);
    int size = 1 + below(below(4) == 0 ? BYTES - start : (BYTES - start + 5) / 6);
    work_t work = {stream, ((UINT64_C(1) << size) - 1) << start, below(2) == 0};
    weir_access_t access = {memory + start, (size_t)size, work.writes ? WEIR_ACCESS_WRITE : WEIR_ACCESS_READ};
    char name[16];
    (void)snprintf(name, sizeof name, "%d", model.count);
    set_t latest = 0;
    set_t all = find_races(work, &latest);
    model.reported = 0;
    ok(weir_stream_submit(model.streams[stream], return_code, &(int){0},
                          &(weir_work_t){sizeof(weir_work_t), name, &access, 1, NULL}));
    if (model.reported != latest || model.reported_twice || (all == 0) != (latest == 0)) {
        fail_msg("seed %llu, work %d: reported %llx, of %llx expected and %llx in all", (unsigned long long)seed,
                 model.count, (unsigned long long)model.reported, (unsigned long long)latest, (unsigned long long)all);
    }
    model.before_stream[stream] |= (set_t)1 << model.count;
    model.work[model.count++] = work;
    return all != 0;
}

/* Even streams and events are on one device, odd ones on the other. */
static void do_ordering(int stream) {
    int event = below(EVENTS);
    int other = below(STREAMS);
    int choice = below(20);
    if (choice < 6 && event % 2 == stream % 2) {
        ok(weir_event_record(model.events[event], model.streams[stream]));
        model.before_event[event] = model.before_stream[stream];
    } else if (choice < 11) {
        ok(weir_stream_wait_event(model.streams[stream], model.events[event]));
        model.before_stream[stream] |= model.before_event[event];
    } else if (choice < 16) {
        ok(weir_stream_wait_stream(model.streams[stream], model.streams[other]));
        model.before_stream[stream] |= model.before_stream[other];
    } else if (choice == 16) {
        ok(weir_event_synchronize(model.events[event], LONG));
        model.known |= model.before_event[event];
    } else if (choice < 19) {
        ok(choice == 17 ? weir_stream_synchronize(model.streams[stream], LONG)
                        : weir_stream_recover(model.streams[stream], NULL, LONG));
        model.known |= model.before_stream[stream];
    } else {
        ok(weir_device_synchronize(info_of(model.streams[stream]).device, LONG));
        for (int i = stream % 2; i < STREAMS; i += 2) model.known |= model.before_stream[i];
    }
}

CASE(random_programs_match_the_graph) {
    int racing = 0;
    for (uint64_t seed = first_seed(); seed < (uint64_t)first_seed() + PROGRAMS * scale(); seed++) {
        reopen((weir_config_t){.options = "check=races", .log = note_report});
        const weir_device_t devices[] = {rig.device, need_second_device()};
        memset(&model, 0, sizeof model);
        random_state = seed;
        for (int i = 0; i < STREAMS; i++) model.streams[i] = acquire_on(devices[i % 2], NULL);
        for (int i = 0; i < EVENTS; i++) ok(weir_event_create(devices[i % 2], 0, &model.events[i]));
        while (model.count < MOST_WORK) {
            for (int i = below(1 + (int)(seed % 8)); i > 0; i--) do_ordering(below(STREAMS));
            racing += do_work(below(STREAMS), seed);
        }
    }
    assert_in_range(racing / scale(), PROGRAMS * MOST_WORK / 10, PROGRAMS * MOST_WORK * 9 / 10);
}

/* Each at an address of its own, which is never followed. */
static void write_afresh(weir_stream_t stream, size_t first, size_t count, size_t between_waits) {
    for (size_t i = first; i < first + count; i++) {
        weir_access_t access = {(void *)(4096 + 16 * i), 8, WEIR_ACCESS_WRITE}; /* NOLINT(performance-no-int-to-ptr) */
        ok(weir_stream_submit(stream, return_code, &(int){0},
                              &(weir_work_t){sizeof(weir_work_t), NULL, &access, 1, NULL}));
        if ((i + 1) % between_waits == 0) ok(weir_stream_synchronize(stream, LONG));
    }
}

static uint64_t races_after_writing(weir_stream_t stream, size_t index) {
    uint64_t count = 0;
    write_afresh(stream, index, 1, SIZE_MAX);
    ok(weir_race_count(rig.runtime, &count));
    return count;
}

CASE(what_the_host_has_waited_for_is_let_go) {
    reopen((weir_config_t){.options = "check=races"});
    write_afresh(default_stream(), 0, 10000, 100);
    size_t before = mallinfo2().uordblks;
    need_that(before > 0, "the C library's allocator");
    write_afresh(default_stream(), 10000, 100000, 100);
    assert_true(mallinfo2().uordblks < before + (1 << 20));
}

CASE(without_any_wait_the_oldest_ranges_are_forgotten_and_that_is_said) {
    enum { RANGES = 330000 };
    reopen((weir_config_t){.options = "check=races"});
    write_afresh(default_stream(), 0, RANGES, SIZE_MAX);
    assert_int_equal(count_logged("the race checker forgets"), 1);
    assert_int_equal(races_after_writing(acquire("B"), 0), 0);
    assert_int_equal(races_after_writing(acquire("C"), RANGES - 100000), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(random_programs_match_the_graph),
        TEST(what_the_host_has_waited_for_is_let_go),
        TEST(without_any_wait_the_oldest_ranges_are_forgotten_and_that_is_said),
    };
    return cmocka_run_group_tests_name("checker", tests, NULL, NULL);
}
