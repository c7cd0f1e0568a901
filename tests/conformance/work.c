/* Host functions, submit functions, and waiting for a stream. */
#include "suite.h"

typedef struct {
    int next;
    bool in_order;
} sequence_t;

typedef struct {
    sequence_t *sequence;
    int number;
} item_t;

static int take_number(void *arg) {
    const item_t *item = arg;
    if (item->sequence->next++ != item->number) item->sequence->in_order = false;
    return 0;
}

CASE(host_functions_run_in_order) {
    static item_t items[2000];
    sequence_t sequence = {0, true};
    weir_stream_t stream = acquire("A");
    for (int i = 0; i < (int)COUNT(items); i++) {
        items[i] = (item_t){&sequence, i};
        ok(weir_stream_launch(stream, take_number, &items[i], NULL));
    }
    ok(weir_stream_synchronize(stream, LONG));
    assert_true(sequence.in_order);
    assert_int_equal(sequence.next, COUNT(items));
    assert_int_equal(info_of(stream).submitted, COUNT(items));
    assert_int_equal(info_of(stream).completed, COUNT(items));
}

static int submit_number(void *native, void *item) {
    return launch_kernel(native, take_number, item);
}

CASE(native_work_keeps_its_order_with_ours) {
    need_kernels();
    static item_t items[300];
    sequence_t sequence = {0, true};
    weir_stream_t stream = acquire("A");
    ok(weir_set_current_device(rig.device, 0));
    for (int i = 0; i < (int)COUNT(items); i++) {
        items[i] = (item_t){&sequence, i};
        if (i % 3 == 0) ok(weir_stream_launch(stream, take_number, &items[i], NULL));
        if (i % 3 == 1) ok(weir_stream_submit(stream, submit_number, &items[i], NULL));
        if (i % 3 == 2) assert_int_equal(launch_kernel(native_of(stream), take_number, &items[i]), 0);
    }
    ok(weir_stream_synchronize(stream, LONG));
    assert_true(sequence.in_order);
    assert_int_equal(sequence.next, COUNT(items));
}

CASE(a_timeout_leaves_the_stream_valid_under_every_policy) {
    for (weir_wait_policy_t policy = WEIR_WAIT_HYBRID; policy <= WEIR_WAIT_SPIN; policy++) {
        reopen((weir_config_t){.wait_policy = policy});
        weir_stream_t stream = acquire("slow");
        gate_t *closed = gate(stream);
        weir_event_t event = record(stream);
        expect(WEIR_NOT_READY, weir_stream_query(stream));
        expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, 0));
        expect(WEIR_ERROR_TIMEOUT, weir_event_synchronize(event, 0));
        uint64_t before = uv_hrtime();
        expect(WEIR_ERROR_TIMEOUT, weir_stream_synchronize(stream, WEIR_MS(25)));
        assert_true(uv_hrtime() - before >= WEIR_MS(25));
        expect_message("weir_stream_synchronize: device 0, stream \"slow\"");
        ok(weir_event_synchronize(record(acquire("other")), LONG));

        task_t *waiter = start_event_wait(event);
        open_gate(closed);
        ok(weir_stream_synchronize(stream, WEIR_FOREVER - 1));
        ok(finish(waiter));
        ok(weir_stream_synchronize(stream, 0));
        ok(weir_stream_query(stream));
    }
}

CASE(polling_alone_sees_the_work_end) {
    weir_stream_t stream = acquire("polled");
    (void)native_of(stream);
    open_gate(gate(stream));
    weir_event_t event = record(stream);
    eventually(weir_event_query(event) == WEIR_OK);
    eventually(weir_stream_query(stream) == WEIR_OK);
}

CASE(info_names_the_oldest_work_and_what_it_waits_on) {
    need_prompt_events();
    weir_stream_t a = acquire("A");
    weir_stream_t b = acquire("B");
    gate_t *first = gate(a);
    weir_event_t event = record(a);
    gate_t *second = gate(a);
    ok(weir_stream_wait_event(b, event));
    weir_stream_info_t info = info_of(a);
    assert_string_equal(info.work, "gate");
    assert_true(info.stream.id == a.id && info.waiting_on.id == 0 && info.submitted == 2 && info.completed == 0);
    assert_int_equal(info_of(b).waiting_on.id, a.id);
    open_gate(first);
    ok(weir_stream_synchronize(b, LONG));
    assert_int_equal(info_of(b).waiting_on.id, 0);
    assert_int_equal(info_of(a).completed, 1);
    open_gate(second);
    ok(weir_stream_synchronize(a, LONG));
    assert_string_equal(info_of(a).work, "");
}

static void note_kind(const weir_stream_info_t *info, void *counts) {
    ((int *)counts)[info->kind]++;
    if (info->kind == WEIR_STREAM_DEFAULT) (void)acquire("made during the visit");
}

CASE(visit_shows_every_stream_without_the_vendor) {
    weir_stream_t stream;
    int counts[5] = {0};
    (void)acquire("held");
    ok(weir_stream_release(acquire("idle")));
    ok(weir_stream_shared(rig.device, WEIR_PRIORITY_NORMAL, &stream));
    ok(weir_stream_import(rig.device, NULL, &stream));
    uint64_t calls = rig.steerable ? stats_of(rig.device).backend_calls : 0;
    ok(weir_device_visit_streams(rig.device, note_kind, counts));
    assert_memory_equal(counts, ((int[]){1, 1, 2, 1, 1}), sizeof counts);
    if (rig.steerable) assert_int_equal(stats_of(rig.device).backend_calls, calls);
}

typedef struct {
    weir_stream_t stream;
    weir_event_t event;
    void *memory;
    weir_status_t refused[16];
    weir_status_t allowed[8];
} attempts_t;

static int try_calls_in_host_function(void *arg) {
    attempts_t *tried = arg;
    weir_stream_t stream;
    weir_event_t event;
    weir_guard_t guard;
    void *pointer = NULL;
    weir_status_t *refused = tried->refused;
    *refused++ = weir_stream_synchronize(tried->stream, WEIR_FOREVER);
    *refused++ = weir_stream_query(tried->stream);
    *refused++ = weir_stream_launch(tried->stream, fail_work, NULL, NULL);
    *refused++ = weir_stream_fill(tried->stream, tried->memory, 0, 1);
    *refused++ = weir_stream_copy(tried->stream, tried->memory, &stream, 1, WEIR_COPY_TO_DEVICE);
    *refused++ = weir_stream_wait_event(tried->stream, tried->event);
    *refused++ = weir_event_record(tried->event, tried->stream);
    *refused++ = weir_device_synchronize(rig.device, 0);
    *refused++ = weir_stream_acquire(rig.device, NULL, 0, &stream);
    *refused++ = weir_memory_alloc(rig.device, WEIR_MEMORY_DEVICE, 1, &pointer);
    *refused++ = weir_memory_free(rig.device, tried->memory);
    *refused++ = weir_stream_abort(tried->stream);
    *refused++ = weir_device_stop(rig.device, 0);
    *refused++ = weir_stream_recover(tried->stream, NULL, 0);
    *refused++ = weir_device_recover(rig.device, NULL, 0);
    *refused = weir_runtime_close(rig.runtime, 0);
    weir_status_t *allowed = tried->allowed;
    *allowed++ = weir_event_query(tried->event);
    *allowed++ = weir_event_create(rig.device, 0, &event);
    *allowed++ = weir_event_destroy(event);
    *allowed++ = weir_guard_enter(&guard, tried->stream);
    *allowed++ = weir_guard_exit(&guard);
    *allowed++ = weir_stream_info(tried->stream, &(weir_stream_info_t){.struct_size = sizeof(weir_stream_info_t)});
    *allowed++ = weir_memory_free_after(rig.device, tried->memory, &tried->stream, 1);
    *allowed = weir_stream_release(tried->stream);
    return 0;
}

CASE(a_host_function_may_not_use_the_driver_or_wait) {
    attempts_t tried = {acquire("A"), new_event(0), allocate(WEIR_MEMORY_DEVICE, 8), {0}, {0}};
    ok(weir_stream_launch(tried.stream, try_calls_in_host_function, &tried, NULL));
    ok(weir_device_synchronize(rig.device, LONG));
    for (size_t i = 0; i < COUNT(tried.refused); i++) expect(WEIR_ERROR_WOULD_DEADLOCK, tried.refused[i]);
    for (size_t i = 0; i < COUNT(tried.allowed); i++) ok(tried.allowed[i]);
}

static int try_calls_in_submit(void *native, void *arg) {
    attempts_t *tried = arg;
    tried->memory = native;
    tried->refused[0] = weir_stream_recover(tried->stream, NULL, 0);
    tried->refused[1] = weir_device_recover(rig.device, NULL, 0);
    tried->refused[2] = weir_runtime_close(rig.runtime, 0);
    tried->allowed[0] = weir_event_record(tried->event, tried->stream);
    tried->allowed[1] = weir_stream_synchronize(tried->stream, LONG);
    return 0;
}

CASE(a_submit_function_may_do_all_but_recover_and_close) {
    attempts_t tried = {acquire("A"), new_event(0), NULL, {0}, {0}};
    ok(weir_stream_submit(tried.stream, try_calls_in_submit, &tried, NULL));
    assert_ptr_equal(tried.memory, native_of(tried.stream));
    for (size_t i = 0; i < 3; i++) expect(WEIR_ERROR_WOULD_DEADLOCK, tried.refused[i]);
    ok(tried.allowed[0]);
    ok(tried.allowed[1]);
}

CASE(a_submit_functions_code_is_mapped_and_kept) {
    weir_stream_t stream = acquire("A");
    expect(WEIR_ERROR_BACKEND, weir_stream_submit(stream, return_code, &(int){123456789}, NULL));
    assert_int_equal(weir_last_vendor_code(), 123456789);
    expect_message("123456789");
    assert_int_equal(info_of(stream).submitted, 0);
    assert_works(stream);
}

typedef struct {
    weir_stream_t stream;
    latch_t *latch;
    bool submits;
} holder_t;

static int block_in_submit(void *native, void *latch) {
    (void)native;
    return block_on(latch);
}

static weir_status_t run_blocking_user_code(void *arg) {
    const holder_t *holder = arg;
    return holder->submits ? weir_stream_submit(holder->stream, block_in_submit, holder->latch, NULL)
                           : weir_stream_launch(holder->stream, block_on, holder->latch, NULL);
}

/* The latch stands for a lock that this thread holds and the callback needs. */
CASE(no_lock_is_held_around_user_code) {
    for (int submits = 0; submits < 2; submits++) {
        holder_t holder = {acquire("A"), new_latch(), submits};
        task_t *task = start(run_blocking_user_code, &holder);
        await_arrival(holder.latch);
        weir_event_t event = record(holder.stream);
        assert_in_range(weir_event_query(event), WEIR_OK, WEIR_NOT_READY);
        assert_in_range(weir_stream_query(holder.stream), WEIR_OK, WEIR_NOT_READY);
        ok(weir_event_destroy(event));
        (void)pool_flags();
        open_latch(holder.latch);
        ok(finish(task));
        assert_works(holder.stream);
    }
}

typedef struct {
    weir_stream_t stream;
    latch_t *latch;
    weir_status_t answer;
} asker_t;

static int launch_and_ask(void *native, void *arg) {
    asker_t *asker = arg;
    int code = launch_kernel(native, block_on, asker->latch);
    asker->answer = weir_stream_query(asker->stream);
    return code;
}

CASE(a_stream_is_busy_with_what_a_running_submit_function_has_launched) {
    need_kernels();
    asker_t asker = {acquire("A"), new_latch(), WEIR_OK};
    ok(weir_stream_submit(asker.stream, launch_and_ask, &asker, NULL));
    expect(WEIR_NOT_READY, asker.answer);
}

/* The later ones of a run take a way of their own through the core. */
static void submit_a_run(weir_stream_t stream, int count) {
    const weir_work_t work = {sizeof work, .name = "run"};
    for (int i = 0; i < count; i++) ok(weir_stream_submit(stream, return_code, &(int){0}, &work));
}

CASE(a_run_of_submits_is_counted_and_checked_like_one) {
    weir_stream_t stream = acquire("A");
    submit_a_run(stream, 1000);
    assert_int_equal(info_of(stream).submitted, 1000);
    assert_string_equal(info_of(stream).work, "run");
    submit_a_run(stream, 5);
    expect(WEIR_ERROR_INVALID_ARGUMENT,
           weir_stream_submit(stream, return_code, &(int){0}, &(weir_work_t){1, .name = NULL}));
    submit_a_run(stream, 5);
    assert_int_not_equal(weir_stream_submit(stream, return_code, &(int){-123456}, NULL), WEIR_OK);
    expect_message("the submit function failed");
    assert_int_equal(info_of(stream).submitted, 1010);
    ok(weir_stream_recover(stream, NULL, LONG));
    assert_int_equal(info_of(stream).completed, 1010);

    submit_a_run(stream, 5);
    ok(weir_stream_abort(stream));
    expect(WEIR_ERROR_ABORTED, weir_stream_submit(stream, return_code, &(int){0}, NULL));
    ok(weir_stream_recover(stream, NULL, LONG));
    submit_a_run(stream, 5);
    ok(weir_stream_release(stream));
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_submit(stream, return_code, &(int){0}, NULL));
}

static weir_status_t end_a_run_slowly(void *arg) {
    const asker_t *asker = arg;
    for (int i = 0; i < 5; i++) (void)weir_stream_submit(asker->stream, return_code, &(int){0}, NULL);
    return weir_stream_submit(asker->stream, block_in_submit, asker->latch, NULL);
}

CASE(a_submit_function_in_a_run_holds_off_recovery_and_the_pool) {
    static asker_t asker;
    asker = (asker_t){acquire("A"), new_latch(), WEIR_OK};
    task_t *submitter = start(end_a_run_slowly, &asker);
    await_arrival(asker.latch);
    expect(WEIR_ERROR_TIMEOUT, weir_stream_recover(asker.stream, NULL, SHORT));
    assert_int_equal(info_of(asker.stream).submitted, 5);
    assert_true((info_of(asker.stream).flags & WEIR_STREAM_FLAG_IN_CALL) != 0);
    submit_a_run(asker.stream, 5);
    ok(weir_stream_release(asker.stream));
    assert_int_equal(pool_flags().held, 1);
    open_latch(asker.latch);
    ok(finish(submitter));
    eventually(pool_flags().idle == 1);
}

static const struct CMUnitTest tests[] = {
    TEST(host_functions_run_in_order),
    TEST(native_work_keeps_its_order_with_ours),
    TEST(a_timeout_leaves_the_stream_valid_under_every_policy),
    TEST(polling_alone_sees_the_work_end),
    TEST(info_names_the_oldest_work_and_what_it_waits_on),
    TEST(visit_shows_every_stream_without_the_vendor),
    TEST(a_host_function_may_not_use_the_driver_or_wait),
    TEST(a_submit_function_may_do_all_but_recover_and_close),
    TEST(a_submit_functions_code_is_mapped_and_kept),
    TEST(no_lock_is_held_around_user_code),
    TEST(a_stream_is_busy_with_what_a_running_submit_function_has_launched),
    TEST(a_run_of_submits_is_counted_and_checked_like_one),
    TEST(a_submit_function_in_a_run_holds_off_recovery_and_the_pool),
};
GROUP(work);
