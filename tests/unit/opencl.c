/* The opencl backend's quirks, on PoCL with two devices, behind the strict layer. */
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <stdlib.h>
#include <string.h>

#include "fakes/opencl.h"
#include "rig.h"

static opencl_controls_t *controls(void) {
    return driver_function("opencl_controls");
}

static void fail_calls(const char *function, int code, int times) {
    controls()->code = code;
    controls()->failures = times;
    controls()->failing = function;
}

static cl_context context_of(weir_stream_t stream) {
    cl_context context = NULL;
    assert_int_equal(clGetCommandQueueInfo(native_of(stream), CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL), 0);
    return context;
}

static weir_status_t open_with(const char *options) {
    weir_runtime_t runtime;
    weir_status_t status = try_to_open((weir_config_t){.options = options}, &runtime);
    return status == WEIR_OK ? weir_runtime_close(runtime, LONG) : status;
}

CASE(options_choose_the_platform_and_the_type) {
    assert_int_equal(rig.device_count, 2);
    ok(open_with("opencl.platform=0,opencl.device_type=CPU"));
    ok(open_with("opencl.platform=portable computing"));
    expect(WEIR_ERROR_UNAVAILABLE, open_with("opencl.platform=nvidia"));
    expect_message("platform 0, \"Portable Computing Language\", was not asked for");
    expect(WEIR_ERROR_UNAVAILABLE, open_with("opencl.device_type=gpu"));
    expect_message("has no device of that type");
    expect(WEIR_ERROR_INVALID_ARGUMENT, open_with("opencl.device_type=npu"));
}

CASE(a_device_without_svm_is_listed_with_that_reason) {
    controls()->devices_without_svm = 2;
    expect(WEIR_ERROR_UNAVAILABLE, open_with(""));
    expect_message("\" without shared virtual memory (SVM) and \"");

    weir_stream_t stream;
    weir_device_info_t info = {.struct_size = sizeof info};
    controls()->devices_without_svm = 1;
    reopen((weir_config_t){0});
    controls()->devices_without_svm = 0;
    ok(weir_device_info(rig.device, &info));
    expect_text("(of no use: no SVM)", info.name);
    expect(WEIR_ERROR_UNSUPPORTED, weir_stream_acquire(rig.device, NULL, 0, &stream));
    expect_message("no shared virtual memory");
    assert_works(acquire_on(need_second_device(), "usable"));
}

/* A command of the user's that ends when, and how, the test says. Its own event is kept, or PoCL 3.1 would abort. */
typedef struct {
    cl_event cause;
    cl_event own;
} command_t;

static command_t enqueue_command(weir_stream_t stream) {
    command_t command = {clCreateUserEvent(context_of(stream), NULL), NULL};
    assert_int_equal(clEnqueueBarrierWithWaitList(native_of(stream), 1, &command.cause, &command.own), 0);
    return command;
}

static void end_command(command_t command, int status) {
    assert_int_equal(clSetUserEventStatus(command.cause, status), 0);
    (void)clWaitForEvents(1, &command.own);
    assert_int_equal(clReleaseEvent(command.cause) + clReleaseEvent(command.own), 0);
}

CASE(native_work_keeps_a_slot_draining_and_holds_later_work) {
    weir_stream_t stream = acquire("A");
    atomic_int runs = 0;
    command_t command = enqueue_command(stream);
    expect(WEIR_NOT_READY, weir_stream_query(stream));
    ok(weir_stream_launch(stream, bump, &runs, NULL));
    ok(weir_stream_release(stream));
    assert_true(pool_flags().draining == 1 && runs == 0);
    end_command(command, CL_COMPLETE);
    eventually(pool_flags().idle == 1);
    assert_int_equal(runs, 1);
}

CASE(a_failed_command_sticks_although_the_queue_forgets_it) {
    weir_stream_t stream = acquire("A");
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    weir_event_t before = record(stream);
    ok(weir_event_synchronize(before, LONG));
    command_t command = enqueue_command(stream);
    for (int i = 0; i < 12; i++) ok(weir_stream_fill(stream, memory, 0, 64));
    end_command(command, CL_OUT_OF_RESOURCES);
    assert_int_equal(clFinish(native_of(stream)), 0);

    expect(WEIR_ERROR_STREAM_FAULT, weir_event_synchronize(record(stream), LONG));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    ok(weir_event_query(before));
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_works(stream);
}

CASE(a_wait_on_a_marker_that_has_failed_unseen_fails_rather_than_hangs) {
    weir_stream_t stream = acquire("A");
    weir_stream_t waiter = acquire("B");
    command_t command = enqueue_command(stream);
    weir_event_t event = record(stream);
    end_command(command, CL_OUT_OF_RESOURCES);
    assert_int_equal(clFinish(native_of(stream)), 0);
    ok(weir_stream_wait_event(waiter, event));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(waiter, LONG));
    ok(weir_stream_recover(waiter, NULL, LONG));
}

CASE(blocked_host_functions_do_not_starve_the_device) {
    for (int i = 0; i < 16; i++) {
        latch_t *latch = new_latch();
        ok(weir_stream_launch(acquire("blocked"), block_on, latch, NULL));
        await_arrival(latch);
    }
    ok(weir_stream_fill(default_stream(), allocate(WEIR_MEMORY_DEVICE, 64), 0, 64));
    ok(weir_stream_synchronize(default_stream(), LONG));
}

CASE(runtimes_share_a_devices_context_and_devices_do_not) {
    weir_runtime_t other = open_another((weir_config_t){0});
    weir_device_t same;
    ok(weir_device_get(other, 0, &same));
    assert_ptr_equal(context_of(acquire_on(same, "theirs")), context_of(default_stream()));
    assert_ptr_not_equal(context_of(acquire_on(need_second_device(), "remote")), context_of(default_stream()));
    ok(weir_runtime_close(other, LONG));
}

CASE(a_null_import_takes_no_work) {
    weir_stream_t stream;
    ok(weir_stream_import(rig.device, NULL, &stream));
    ok(weir_stream_synchronize(stream, LONG));
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_launch(stream, fail_work, NULL, NULL));
    expect_message("a bad queue");
}

CASE(a_queue_out_of_order_or_of_another_device_is_refused) {
    cl_device_id device = NULL;
    weir_stream_t stream;
    assert_int_equal(
        clGetCommandQueueInfo(native_of(default_stream()), CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL), 0);
    const cl_queue_properties any_order[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
    cl_command_queue queue = clCreateCommandQueueWithProperties(context_of(default_stream()), device, any_order, NULL);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_import(rig.device, queue, &stream));
    expect_message("out of order");
    assert_int_equal(clReleaseCommandQueue(queue), 0);
    expect(WEIR_ERROR_INVALID_ARGUMENT, weir_stream_import(need_second_device(), native_of(default_stream()), &stream));
    expect_message("another device");
}

CASE(a_call_that_fails_is_no_failed_command) {
    const char *const functions[] = {"clEnqueueMarkerWithWaitList", "clGetEventInfo", "clWaitForEvents", "clFlush"};
    weir_stream_t stream = acquire("A");
    void *memory = allocate(WEIR_MEMORY_DEVICE, 64);
    for (size_t i = 0; i < COUNT(functions); i++) {
        fail_calls(functions[i], CL_OUT_OF_HOST_MEMORY, INT32_MAX);
        ok(weir_stream_fill(stream, memory, 0, 64));
        expect(i < 3 ? WEIR_ERROR_OUT_OF_MEMORY : WEIR_OK, weir_stream_synchronize(stream, LONG));
        assert_true(controls()->failures < INT32_MAX);
        fail_calls(functions[i], 0, 0);
        assert_works(stream);
    }
}

CASE(a_marker_that_reads_complete_is_waited_for_before_anything_relies_on_it) {
    weir_stream_t stream = acquire("A");
    for (int by_stream = 0; by_stream < 2; by_stream++) {
        weir_event_t event = record(stream);
        assert_int_equal(clFinish(native_of(stream)), 0);
        int waits = controls()->waits;
        ok(by_stream ? weir_stream_wait_event(default_stream(), event) : weir_event_query(event));
        assert_true(controls()->waits > waits);
    }
}

CASE(a_submit_is_flushed) {
    weir_stream_t stream = acquire("A");
    int flushes = controls()->flushes;
    ok(weir_stream_submit(stream, return_code, &(int){0}, NULL));
    assert_int_equal(controls()->flushes, flushes + 1);
}

static weir_stream_t fail_a_command(void) {
    weir_stream_t stream = acquire("A");
    command_t command = enqueue_command(stream);
    (void)record(stream);
    end_command(command, CL_OUT_OF_RESOURCES);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    return stream;
}

CASE(a_context_whose_new_queues_fail_is_lost) {
    weir_stream_t stream = fail_a_command();
    fail_calls("clEnqueueMarkerWithWaitList", CL_OUT_OF_RESOURCES, 1);
    expect(WEIR_ERROR_DEVICE_LOST, weir_stream_recover(stream, NULL, LONG));
    expect_message("no new queue works");
}

CASE(a_failed_queue_is_kept_until_it_is_seen_to_finish) {
    weir_stream_t stream = fail_a_command();
    fail_calls("clFinish", CL_OUT_OF_HOST_MEMORY, INT32_MAX);
    expect(WEIR_ERROR_OUT_OF_MEMORY, weir_stream_recover(stream, NULL, LONG));
    assert_int_equal(info_of(stream).generation, 0);
    fail_calls("clFinish", 0, 0);
    ok(weir_stream_recover(stream, NULL, LONG));
}

CASE(no_queue_is_released_under_a_host_function_and_few_wait_for_that) {
    weir_stream_t stream = acquire("A");
    void *first = native_of(stream);
    (void)gate(acquire("held"));
    for (int round = 0; round < 10; round++) ok(weir_stream_recover(stream, NULL, LONG));
    assert_ptr_equal(native_of(stream), first);
    ok(weir_stream_fill(stream, allocate(WEIR_MEMORY_DEVICE, 64), 0, 64));
    ok(weir_stream_synchronize(stream, LONG));
}

static int submit_command(void *queue, void *command) {
    command_t *ours = command;
    return clEnqueueBarrierWithWaitList(queue, 1, &ours->cause, &ours->own);
}

CASE(a_submitted_command_that_fails_with_nothing_behind_it_is_a_fault) {
    weir_stream_t streams[] = {acquire("A"), {0}};
    ok(weir_stream_import(rig.device, foreign_stream(), &streams[1]));
    for (size_t i = 0; i < COUNT(streams); i++) {
        command_t command = {clCreateUserEvent(context_of(streams[i]), NULL), NULL};
        ok(weir_stream_submit(streams[i], submit_command, &command, NULL));
        end_command(command, CL_OUT_OF_RESOURCES);
        assert_int_equal(clFinish(native_of(streams[i])), 0);
        expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(streams[i], LONG));
        ok(weir_stream_recover(streams[i], NULL, LONG));
        assert_works(streams[i]);
    }
}

CASE(the_event_of_a_command_that_failed_unseen_can_be_handed_over) {
    weir_stream_t stream = acquire("A");
    command_t command = enqueue_command(stream);
    assert_int_equal(clRetainEvent(command.own), 0);
    end_command(command, CL_OUT_OF_RESOURCES);
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_wait_native(stream, command.own));
    expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(stream, LONG));
    assert_int_equal(clReleaseEvent(command.own), 0);
}

CASE(no_host_function_runs_behind_a_command_that_has_failed_already) {
    weir_stream_t streams[] = {acquire("fails"), acquire("waits"), acquire("waits for that")};
    atomic_int runs = 0;
    command_t command = {clCreateUserEvent(context_of(streams[0]), NULL), NULL};
    ok(weir_stream_submit(streams[0], submit_command, &command, NULL));
    end_command(command, CL_OUT_OF_RESOURCES);
    assert_int_equal(clFinish(native_of(streams[0])), 0);
    for (size_t i = 1; i < COUNT(streams); i++) ok(weir_stream_wait_stream(streams[i], streams[i - 1]));
    for (size_t i = 0; i < COUNT(streams); i++) {
        accepted(weir_stream_launch(streams[i], bump, &runs, NULL));
        assert_int_equal(clFinish(native_of(streams[i])), 0);
    }
    for (size_t i = 0; i < COUNT(streams); i++) {
        expect(WEIR_ERROR_STREAM_FAULT, weir_stream_synchronize(streams[i], LONG));
        ok(weir_stream_recover(streams[i], NULL, LONG));
    }
    assert_int_equal(runs, 0);
}

int main(void) {
    rig.backend = "opencl";
    rig.options = "opencl.library=" STRICT_OPENCL;
    const struct CMUnitTest tests[] = {
        TEST(options_choose_the_platform_and_the_type),
        TEST(a_device_without_svm_is_listed_with_that_reason),
        TEST(native_work_keeps_a_slot_draining_and_holds_later_work),
        TEST(a_failed_command_sticks_although_the_queue_forgets_it),
        TEST(a_wait_on_a_marker_that_has_failed_unseen_fails_rather_than_hangs),
        TEST(blocked_host_functions_do_not_starve_the_device),
        TEST(runtimes_share_a_devices_context_and_devices_do_not),
        TEST(a_null_import_takes_no_work),
        TEST(a_queue_out_of_order_or_of_another_device_is_refused),
        TEST(a_call_that_fails_is_no_failed_command),
        TEST(a_marker_that_reads_complete_is_waited_for_before_anything_relies_on_it),
        TEST(a_submit_is_flushed),
        TEST(a_context_whose_new_queues_fail_is_lost),
        TEST(a_failed_queue_is_kept_until_it_is_seen_to_finish),
        TEST(no_queue_is_released_under_a_host_function_and_few_wait_for_that),
        TEST(a_submitted_command_that_fails_with_nothing_behind_it_is_a_fault),
        TEST(the_event_of_a_command_that_failed_unseen_can_be_handed_over),
        TEST(no_host_function_runs_behind_a_command_that_has_failed_already),
    };
    return cmocka_run_group_tests_name("opencl", tests, NULL, NULL);
}
