/* Gates, latches and threads. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rig.h"
#include "rig_private.h"

#define COPIES_HOLD WEIR_MS(100)

struct gate {
    weir_sim_gate_t simulated;
    latch_t *latch;
    weir_stream_t holding; /* of a latch or of copies, until it is opened */
    uint64_t runs_out;     /* when the copies may have ended */
};

struct task {
    uv_thread_t thread;
    weir_status_t (*run)(void *arg);
    void *arg;
    uint64_t id; /* of the handle to wait for */
    weir_status_t status;
    atomic_bool started;
    atomic_bool finished;
    bool joined;
};

static gate_t gates[FAKE_GATES];
static latch_t latches[256];
static task_t tasks[64];
static size_t gate_count;
static size_t latch_count;
static size_t task_count;

latch_t *new_latch(void) {
    assert_true(latch_count < COUNT(latches));
    latch_t *latch = &latches[latch_count++];
    assert_int_equal(uv_sem_init(&latch->arrived, 0), 0);
    assert_int_equal(uv_sem_init(&latch->opened, 0), 0);
    return latch;
}

int block_on(void *latch) {
    latch_t *held = latch;
    uv_sem_post(&held->arrived);
    uv_sem_wait(&held->opened);
    uv_sem_post(&held->opened);
    return 0;
}

void await_arrival(latch_t *latch) {
    eventually(uv_sem_trywait(&latch->arrived) == 0);
}

void open_latch(latch_t *latch) {
    uv_sem_post(&latch->opened);
}

static int launch_fake_gate(void *native, void *gate) {
    return rig.fake->gate(native, (size_t)((gate_t *)gate - gates));
}

gate_t *gate(weir_stream_t stream) {
    static const weir_work_t work = {sizeof work, .name = "gate"};
    assert_true(gate_count < COUNT(gates));
    gate_t *made = &gates[gate_count++];
    *made = (gate_t){0};
    if (rig.simulated) {
        ok(weir_sim_gate(stream, &made->simulated));
    } else if (rig.fake != NULL) {
        ok(weir_stream_submit(stream, launch_fake_gate, made, &work));
    } else if (!has(WEIR_CAP_ASYNC_HOST_FN)) {
        need_that(has(WEIR_CAP_ASYNC_COPY), "a way to hold a stream");
        for (const gate_t *other = gates; other < made; other++) need_that(other->holding.id == 0, "two holds at once");
        launch_long_copies(stream, COPIES_HOLD, &work);
        *made = (gate_t){.holding = stream, .runs_out = uv_hrtime() + COPIES_HOLD};
    } else {
        for (const gate_t *other = gates; other < made; other++) {
            if (other->holding.id != 0 && other->holding.id != stream.id) need_independent_gates();
        }
        if (info_of(stream).kind == WEIR_STREAM_IMPORTED) need_kernels(); /* or the function would run on this thread */
        if (rig.making_waits && made == gates) make_in_advance();
        made->holding = stream;
        made->latch = new_latch();
        ok(weir_stream_launch(stream, block_on, made->latch, &work));
    }
    return made;
}

static void let_go(gate_t *gate) {
    if (gate->holding.id != 0 && gate->runs_out != 0 && uv_hrtime() > gate->runs_out) rig.hold_ran_out = true;
    gate->holding.id = 0;
}

void open_gate(gate_t *gate) {
    if (!rig.steerable) {
        let_go(gate);
        if (gate->latch != NULL) open_latch(gate->latch);
    } else if (rig.fake != NULL) {
        rig.fake->open((size_t)(gate - gates));
    } else {
        ok(weir_sim_open(gate->simulated));
    }
}

static void run_task(void *arg) {
    task_t *task = arg;
    atomic_store(&task->started, true);
    task->status = task->run(task->arg != NULL ? task->arg : &task->id);
    atomic_store(&task->finished, true);
}

static task_t *start_with(weir_status_t (*run)(void *arg), void *arg, uint64_t id) {
    assert_true(task_count < COUNT(tasks));
    task_t *task = &tasks[task_count++];
    *task = (task_t){.run = run, .arg = arg, .id = id};
    assert_int_equal(uv_thread_create(&task->thread, run_task, task), 0);
    eventually(atomic_load(&task->started));
    return task;
}

task_t *start(weir_status_t (*run)(void *arg), void *arg) {
    return start_with(run, arg, 0);
}

static weir_status_t wait_for_stream(void *id) {
    return weir_stream_synchronize((weir_stream_t){*(const uint64_t *)id}, WEIR_FOREVER);
}

static weir_status_t wait_for_event(void *id) {
    return weir_event_synchronize((weir_event_t){*(const uint64_t *)id}, WEIR_FOREVER);
}

task_t *start_stream_wait(weir_stream_t stream) {
    return start_with(wait_for_stream, NULL, stream.id);
}

task_t *start_event_wait(weir_event_t event) {
    return start_with(wait_for_event, NULL, event.id);
}

bool has_finished(task_t *task) {
    return atomic_load(&task->finished);
}

long count_others_sleeps(void) {
    struct rusage all;
    struct rusage own;
    assert_int_equal(getrusage(RUSAGE_SELF, &all) + getrusage(RUSAGE_THREAD, &own), 0);
    return all.ru_nvcsw - own.ru_nvcsw;
}

/* One that woke another and fell asleep during the search shows in the count. */
bool others_are_asleep(void) {
    long sleeps = count_others_sleeps();
    int awake = 0;
    DIR *threads = opendir("/proc/self/task");
    for (const struct dirent *thread; threads != NULL && (thread = readdir(threads)) != NULL;) {
        char path[300];
        char state = 'S';
        (void)snprintf(path, sizeof path, "/proc/self/task/%s/stat", thread->d_name);
        FILE *file = thread->d_name[0] != '.' ? fopen(path, "r") : NULL;
        if (file == NULL) continue;
        if (strtol(thread->d_name, NULL, 10) != syscall(SYS_gettid) && fscanf(file, "%*[^)]) %c", &state) == 1)
            awake += state != 'S';
        (void)fclose(file);
    }
    if (threads != NULL) (void)closedir(threads);
    return awake == 0 && count_others_sleeps() == sleeps;
}

weir_status_t finish(task_t *task) {
    eventually(has_finished(task));
    if (!task->joined) assert_int_equal(uv_thread_join(&task->thread), 0);
    task->joined = true;
    return task->status;
}

void open_everything(void) {
    for (size_t i = 0; i < gate_count; i++) let_go(&gates[i]);
    for (size_t i = 0; i < gate_count; i++) (void)weir_sim_open(gates[i].simulated);
    for (size_t i = 0; i < gate_count && rig.fake != NULL; i++) rig.fake->open(i);
    for (size_t i = 0; i < latch_count; i++) open_latch(&latches[i]);
}

void forget_everything(void) {
    for (size_t i = 0; i < task_count; i++) (void)finish(&tasks[i]);
    for (size_t i = 0; i < latch_count; i++) {
        uv_sem_destroy(&latches[i].arrived);
        uv_sem_destroy(&latches[i].opened);
    }
    gate_count = latch_count = task_count = 0;
}
