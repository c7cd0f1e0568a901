/* What ends at enqueue_timeout, and what goes on beside a hung stream. */
#include <stdlib.h>

#include "suite.h"

enum { SIZE = 4096 };

static void expect_nothing_enqueued(weir_stream_t stream, weir_status_t status) {
    expect(WEIR_ERROR_TIMEOUT, status);
    expect_message("nothing was enqueued");
    assert_int_equal(info_of(stream).health, WEIR_OK);
}

CASE(a_wait_for_another_device_that_cannot_be_queued_ends_at_the_limit) {
    need_that(!has(WEIR_CAP_CROSS_DEVICE_WAIT), "a driver that cannot queue such a wait");
    reopen((weir_config_t){.options = "enqueue_timeout=0.002"});
    weir_stream_t remote = acquire_on(need_second_device(), "remote");
    weir_stream_t hung = acquire("hung");
    gate_t *closed = gate(hung);
    expect_nothing_enqueued(remote, weir_stream_wait_stream(remote, hung));
    expect_message("stream \"hung\"");
    ok(weir_stream_synchronize(remote, LONG));
    open_gate(closed);
}

CASE(a_host_function_that_cannot_be_queued_ends_at_the_limit_and_never_runs) {
    need_that(!has(WEIR_CAP_ASYNC_HOST_FN), "a driver that cannot queue host functions");
    need_steering();
    reopen((weir_config_t){.enqueue_timeout = SHORT, .options = "enqueue_timeout=inf"});
    weir_stream_t stream = acquire("A");
    atomic_int runs = 0;
    gate_t *closed = gate(stream);
    expect_nothing_enqueued(stream, weir_stream_launch(stream, bump, &runs, NULL));
    open_gate(closed);
    ok(weir_stream_synchronize(stream, LONG));
    assert_int_equal(runs, 0);
}

CASE(a_copy_too_large_to_stage_ends_at_the_limit_with_no_part_queued) {
    static const size_t size = (size_t)300 << 20;
    need_simulator();
    reopen((weir_config_t){.enqueue_timeout = SHORT});
    weir_stream_t stream = acquire("A");
    void *memory = allocate(WEIR_MEMORY_DEVICE, size);
    void *plain = calloc(1, size);
    (void)gate(stream);
    weir_status_t status = weir_stream_copy(stream, memory, plain, size, WEIR_COPY_TO_DEVICE);
    free(plain);
    expect_nothing_enqueued(stream, status);
    assert_int_equal(stats_of(rig.device).live_bytes, size);
}

CASE(enqueue_timeout_is_a_number_of_seconds) {
    static const char *const bad[] = {"enqueue_timeout=-1", "enqueue_timeout=5ms", "enqueue_timeout=nan",
                                      "enqueue_timeout="};
    for (size_t i = 0; i < COUNT(bad); i++) {
        expect(WEIR_ERROR_INVALID_ARGUMENT, try_to_open((weir_config_t){.options = bad[i]}, &(weir_runtime_t){0}));
        expect_message("must be a number of seconds");
    }
}

/* On CUDA the free waits for the gate, and may hold a lock of the driver's meanwhile. */
CASE(timeouts_come_beside_a_free_that_is_stuck) {
    static _Alignas(SIZE) char page[SIZE];
    weir_stream_t hung = acquire("hung");
    weir_stream_t idle = acquire("idle");
    void *pinned = allocate(WEIR_MEMORY_PINNED_HOST, SIZE);
    ok(weir_memory_register(rig.device, page, SIZE, 0));
    gate_t *closed = gate(hung);
    weir_event_t event = record(hung);
    ok(weir_memory_free(rig.device, pinned));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(hung, SHORT));
    expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(event, SHORT));
    expect(WEIR_ERROR_TIMEOUT, weir_device_synchronize(rig.device, SHORT));
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(hung, NULL, SHORT));
    ok(weir_stream_synchronize(idle, LONG));
    weir_status_t unpinning = weir_memory_unregister(rig.device, page, SHORT);
    if (unpinning != WEIR_OK) expect(WEIR_ERROR_TIMEOUT, unpinning);
    open_gate(closed);
    if (unpinning != WEIR_OK) ok(weir_memory_unregister(rig.device, page, LONG));
    ok(weir_device_synchronize(rig.device, LONG));
}

static const struct CMUnitTest tests[] = {
    TEST(a_wait_for_another_device_that_cannot_be_queued_ends_at_the_limit),
    TEST(a_host_function_that_cannot_be_queued_ends_at_the_limit_and_never_runs),
    TEST(a_copy_too_large_to_stage_ends_at_the_limit_with_no_part_queued),
    TEST(enqueue_timeout_is_a_number_of_seconds),
    TEST(timeouts_come_beside_a_free_that_is_stuck),
};
GROUP(limits);
