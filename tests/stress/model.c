/* Random programs of gates, faults, aborts, recoveries and graph captures, against a model. The model keeps the set of
 * answers that each step and stream may give by now, and each answer narrows it. WEIR_TEST_SEED is the first program's
 * seed, and WEIR_TEST_SCALE multiplies their number. A seed fixes the choices, but not the timing. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rig.h"

enum { PROGRAMS = 150, OPERATIONS = 120, STEPS = 64, SLOTS = 4, EVENTS = 3 };

enum {
    DONE = 1 << WEIR_OK,
    PENDING = 1 << WEIR_NOT_READY | 1 << WEIR_ERROR_TIMEOUT,
    FAULTED = 1 << WEIR_ERROR_STREAM_FAULT,
    ABORTED = 1 << WEIR_ERROR_ABORTED,
    FAILED = FAULTED | ABORTED,
    REFUSED = 1 << WEIR_ERROR_CAPTURING
};

typedef enum { RECORDING, WAIT, GATE, FUNCTION, FAILING_FUNCTION, BOOKMARK, SUBMIT } kind_t;
typedef struct step step_t;

/* One life of a stream, from an acquire or a recovery to the next recovery. */
typedef struct {
    step_t *last;
    unsigned health;
    unsigned own_health; /* apart from its steps and from stops */
    bool retired;
} queue_t;

struct step {
    kind_t kind;
    queue_t *queue;
    step_t *previous, *source;
    uint64_t bit, ancestors; /* sets of steps; a step is among its own ancestors */
    uint64_t needs;          /* the gates and functions that must have passed before it runs */
    gate_t *gate;
    unsigned answers;
    bool due;    /* it gets its outcome with no further gate opened */
    bool struck; /* by an abort, so it is done already or never will be */
    bool refused;
    atomic_int runs, drops;
};

typedef struct {
    weir_stream_t stream;
    queue_t *queue;          /* NULL while the slot holds no lease */
    weir_stream_t capturing; /* the handle that began its capture, which may be the guest's; else none */
} slot_t;

static struct model {
    step_t steps[STEPS], *steps_end; /* the first is done, and stands for "nothing" */
    queue_t queues[OPERATIONS * SLOTS], *queues_end;
    slot_t slots[SLOTS]; /* the first holds the default stream */
    weir_event_t events[EVENTS];
    step_t *recordings[EVENTS];
    weir_notifier_t notifier;
    notice_t notices[OPERATIONS];
    step_t *noticed[OPERATIONS];
    size_t notice_count;
    weir_stream_t elsewhere; /* a stream of the guest's, while that captures */
    uint64_t closed, obstacles, random;
    _Atomic uint64_t passed, ran_early;
    bool stopped;
    bool exact; /* the driver can tell the work ahead of a fault from the work behind it */
} model;

#define EACH_STEP(step) for (step_t * (step) = model.steps + 1; (step) < model.steps_end; (step)++)
#define EACH_QUEUE(queue) for (queue_t * (queue) = model.queues; (queue) < model.queues_end; (queue)++)

static char story[1 << 15];
static size_t story_length;
#define TELL(...) (story_length += (size_t)snprintf(story + story_length, sizeof story - story_length, __VA_ARGS__))

/* ---- The model ---- */

static unsigned set_of(weir_status_t status) {
    return (1U << status & PENDING) != 0 ? PENDING : 1U << status;
}

static bool is_doomed(const step_t *step) {
    return step->due && (step->answers & DONE) == 0;
}

static bool is_function(const step_t *step) {
    return step->kind == FUNCTION || step->kind == FAILING_FUNCTION;
}

static void advance_step(step_t *step) {
    queue_t *queue = step->queue;
    bool open = (model.closed & step->bit) == 0;
    bool ready = open && (step->previous->answers & step->source->answers & DONE) != 0;
    unsigned causes = step->source->answers & FAILED;
    if (ready && step->kind == FAILING_FUNCTION) causes = FAULTED;
    if ((step->answers & PENDING) != 0) {
        if ((queue->health & DONE) != 0) queue->health |= causes;
        if (causes != 0 || (step->previous->answers & FAILED) != 0 || step->struck || !model.exact)
            step->answers |= queue->health & FAILED;
        if (ready && !step->struck) step->answers |= DONE;
    }
    if (!ready || step->kind == FAILING_FUNCTION) step->answers &= ~(unsigned)DONE;
    step->answers &= queue->health | DONE | PENDING;
    step->due = (step->answers & PENDING) == 0 || step->struck || is_doomed(step->previous) ||
                is_doomed(step->source) || (open && step->previous->due && step->source->due);
}

/* A stream's first fault may come from a later step than the one that reports it, hence the rounds. */
static void advance(void) {
    for (bool changed = true; changed;) {
        changed = false;
        EACH_STEP(step) {
            unsigned answers = step->answers;
            unsigned health = step->queue->health;
            advance_step(step);
            changed = changed || answers != step->answers || health != step->queue->health;
        }
    }
}

static queue_t *new_queue(unsigned health) {
    *model.queues_end = (queue_t){model.steps, health, health, false};
    return model.queues_end++;
}

static step_t *new_step(queue_t *queue, kind_t kind, step_t *source) {
    step_t *step = model.steps_end++;
    *step = (step_t){kind, queue, queue->last, source, UINT64_C(1) << (step - model.steps), .answers = PENDING};
    step->ancestors = step->bit | queue->last->ancestors | source->ancestors;
    step->needs = step->ancestors & model.obstacles;
    if (kind == GATE || is_function(step)) model.obstacles |= step->bit;
    TELL(" [step %d]", (int)(step - model.steps));
    return step;
}

/* For a call that does not say whether the stream had failed. */
static step_t *new_unchecked_step(queue_t *queue, kind_t kind) {
    step_t *step = new_step(queue, kind, model.steps);
    step->answers = (queue->health & FAILED) | ((queue->health & DONE) != 0 ? PENDING : 0);
    return step;
}

/* Drops the pending work of one queue, or of all. Unless that is `certain`, it may have drained just in time. */
static void fail_work_of(const queue_t *only, bool certain) {
    EACH_QUEUE(queue) {
        bool hit = (only == NULL || queue == only) && (certain || (queue->last->answers & PENDING) != 0);
        if (hit && !queue->retired && (queue->health & DONE) != 0) queue->health |= ABORTED;
    }
    EACH_STEP(step) step->struck = step->struck || only == NULL || step->queue == only;
    advance();
    EACH_QUEUE(queue) {
        if (certain && !queue->retired && (only == NULL || queue == only)) queue->health &= FAILED;
    }
    EACH_STEP(step) {
        if (certain && step->struck && (step->answers & DONE) == 0) step->answers &= FAILED;
    }
}

/* ---- Answers ---- */

static unsigned check(unsigned allowed, weir_status_t status) {
    TELL(" -> %s", weir_status_name(status));
    if ((allowed & set_of(status)) != 0) return set_of(status);
    for (int other = WEIR_OK; other <= WEIR_ERROR_CAPTURING; other++) {
        if ((allowed >> other & 1) != 0) print_error("the model allows %s\n", weir_status_name((weir_status_t)other));
    }
    fail_msg("but got %s; last error: %s", weir_status_name(status), weir_last_error());
    return 0;
}

static void learn(step_t *step, unsigned answer) {
    if ((answer & FAILED) != 0) step->answers = step->queue->health = answer;
    EACH_STEP(ancestor) {
        if (answer == DONE && (step->ancestors & ancestor->bit) != 0) ancestor->answers = DONE;
    }
}

static unsigned stream_answers(const queue_t *queue) {
    return (queue->health & FAILED) | ((queue->health & DONE) != 0 ? queue->last->answers & (DONE | PENDING) : 0);
}

static void check_submission(step_t *step, unsigned allowed, weir_status_t status) {
    unsigned answer = check(allowed, status);
    step->refused = answer != DONE;
    if (step->refused) learn(step, answer);
    if (!step->refused) step->queue->last = step;
}

static void check_callbacks(void) {
    advance();
    EACH_STEP(step) {
        if (step->answers == 0) fail_msg("step %d has no outcome that fits", (int)(step - model.steps));
        if ((model.ran_early & step->bit) != 0) fail_msg("step %d ran too early", (int)(step - model.steps));
        assert_in_range(step->runs + step->drops, 0, step->refused ? 0 : 1);
        if (!is_function(step) || step->refused) continue;
        if (step->answers == DONE) assert_int_equal(step->runs, 1);
        if (step->drops > 0) assert_true((step->answers & FAILED) != 0);
        if (step->queue->retired) assert_int_equal(step->runs + step->drops, 1);
        if ((step->answers & PENDING) == 0) eventually(step->runs + step->drops > 0);
    }
}

static int run_function(void *arg) {
    step_t *step = arg;
    if ((step->needs & ~model.passed) != 0) model.ran_early |= step->bit;
    if (step->kind == FUNCTION) model.passed |= step->bit;
    step->runs++;
    return step->kind == FUNCTION ? 0 : FAULT_CODE;
}

static void drop_function(void *step) {
    ((step_t *)step)->drops++;
}

/* ---- Operations: each gets a slot that holds a stream, and a random number ---- */

static void acquire_slot(slot_t *slot) {
    weir_status_t status = weir_stream_acquire(rig.device, NULL, LONG, &slot->stream);
    if (check(model.stopped ? ABORTED : DONE, status) == DONE) slot->queue = new_queue(DONE);
}

static void release(slot_t *slot, unsigned choice) {
    (void)choice;
    ok(weir_stream_release(slot->stream));
    if (slot == model.slots) return;
    expect(WEIR_ERROR_STALE_HANDLE, weir_stream_query(slot->stream));
    slot->queue = NULL;
}

static void close_gate(slot_t *slot, unsigned choice) {
    (void)choice;
    if (slot->queue->health != DONE) return; /* the rig's gate must be accepted */
    step_t *step = slot->queue->last = new_step(slot->queue, GATE, model.steps);
    step->gate = gate(slot->stream);
    model.closed |= step->bit;
}

static void open_gates(uint64_t steps) {
    EACH_STEP(step) {
        if ((steps & model.closed & step->bit) == 0) continue;
        TELL(" [opens step %d]", (int)(step - model.steps));
        model.closed &= ~step->bit;
        model.passed |= step->bit;
        open_gate(step->gate);
    }
    advance();
}

static void open_one_gate(slot_t *slot, unsigned choice) {
    (void)slot;
    uint64_t later = model.closed & UINT64_MAX << choice % STEPS;
    uint64_t candidates = later != 0 ? later : model.closed;
    open_gates(candidates & -candidates);
}

static void launch(slot_t *slot, unsigned choice) {
    static const weir_work_t work = {sizeof work, .dropped = drop_function};
    queue_t *queue = slot->queue;
    bool blocks = !has(WEIR_CAP_ASYNC_HOST_FN);
    if (blocks && !queue->last->due && (queue->health & DONE) != 0) return;
    step_t *step = new_step(queue, choice % 6 == 0 ? FAILING_FUNCTION : FUNCTION, model.steps);
    if (step->kind == FAILING_FUNCTION) TELL(" that fails");
    check_submission(step, blocks ? stream_answers(queue) & (DONE | FAILED) : queue->health,
                     weir_stream_launch(slot->stream, run_function, step, &work));
    if (blocks && !step->refused) assert_int_equal(step->runs, 1);
}

static void record_event(slot_t *slot, unsigned choice) {
    TELL(" %u", choice %= EVENTS);
    step_t *step = model.recordings[choice] = new_step(slot->queue, RECORDING, model.steps);
    check_submission(step, slot->queue->health, weir_event_record(model.events[choice], slot->stream));
}

static void check_wait(queue_t *queue, step_t *source, weir_status_t status) {
    check_submission(new_step(queue, WAIT, source), queue->health, status);
    advance();
    if ((source->answers & (DONE | PENDING)) == 0) queue->health &= FAILED;
}

static void wait_event(slot_t *slot, unsigned choice) {
    TELL(" %u", choice %= EVENTS);
    check_wait(slot->queue, model.recordings[choice], weir_stream_wait_event(slot->stream, model.events[choice]));
}

static void wait_stream(slot_t *slot, unsigned choice) {
    const slot_t *other = &model.slots[choice % SLOTS];
    if (other->queue == NULL || other == slot || other->capturing.id != 0) return;
    TELL(" %u", choice % SLOTS);
    step_t *source = new_unchecked_step(other->queue, RECORDING);
    if ((source->answers & PENDING) != 0) other->queue->last = source;
    check_wait(slot->queue, source, weir_stream_wait_stream(slot->stream, other->stream));
}

static void ask_event(slot_t *slot, unsigned choice) {
    (void)slot;
    bool query = choice / EVENTS % 2 == 0;
    TELL(" %u, %s", choice %= EVENTS, query ? "query" : "synchronize");
    step_t *step = model.recordings[choice];
    weir_event_t event = model.events[choice];
    weir_status_t status = query ? weir_event_query(event) : weir_event_synchronize(event, step->due ? LONG : 0);
    assert_int_not_equal(status, query ? WEIR_ERROR_TIMEOUT : WEIR_NOT_READY);
    learn(step, check(step->answers & (!query && step->due ? DONE | FAILED : ~0U), status));
}

static void ask_stream(slot_t *slot, unsigned choice) {
    queue_t *queue = slot->queue;
    bool query = choice % 2 == 0;
    bool due = queue->last->due;
    TELL(", %s", query ? "query" : "synchronize");
    weir_status_t status =
        query ? weir_stream_query(slot->stream) : weir_stream_synchronize(slot->stream, due ? LONG : 0);
    assert_int_not_equal(status, query ? WEIR_ERROR_TIMEOUT : WEIR_NOT_READY);
    /* On Ascend a worker must synchronize the stream for its warnings, so the answer may lag behind an event's. */
    if (status == WEIR_NOT_READY && (stream_answers(queue) & PENDING) == 0 && strcmp(rig.name, "acl") == 0)
        eventually((status = weir_stream_query(slot->stream)) != WEIR_NOT_READY);
    unsigned answer = check(stream_answers(queue) & (!query && due ? DONE | FAILED : ~0U), status);
    if (answer != PENDING) queue->health = answer;
    if (answer == DONE) learn(queue->last, queue->own_health = DONE);
}

static void notify(slot_t *slot, unsigned choice) {
    notice_t *notice = &model.notices[model.notice_count];
    bool of_event = (choice %= 2 * EVENTS) < EVENTS;
    if (of_event) TELL(" event %u", choice);
    model.noticed[model.notice_count++] =
        of_event ? model.recordings[choice] : new_unchecked_step(slot->queue, BOOKMARK);
    ok(of_event ? weir_event_notify(model.events[choice], model.notifier, take_notice, notice)
                : weir_stream_notify(slot->stream, model.notifier, take_notice, notice));
}

/* A stream's notifications keep their order, so one that has failed may wait behind healthy work. */
static bool is_next_in_line(const step_t *step) {
    for (size_t i = 0; i < model.notice_count; i++) {
        const step_t *other = model.noticed[i];
        if (other != NULL && other->queue == step->queue && other <= step && !other->due) return false;
    }
    return true;
}

static void dispatch(slot_t *slot, unsigned choice) {
    (void)slot, (void)choice;
    ok(weir_notifier_dispatch(model.notifier, NULL));
    for (size_t i = 0; i < model.notice_count; i++) {
        step_t *step = model.noticed[i];
        if (step == NULL || (!is_next_in_line(step) && model.notices[i].runs == 0)) continue;
        /* Without a hidden event behind it, a bookmark is known to be done only when its whole stream is. */
        if (model.notices[i].runs == 0 && model.closed != 0 && !model.exact) continue;
        TELL(" [notification of step %d]", (int)(step - model.steps));
        dispatch_until(model.notifier, &model.notices[i].runs, 1);
        learn(step, check(step->answers & (DONE | FAILED), model.notices[i].status));
        model.noticed[i] = NULL;
    }
}

static void abort_stream(slot_t *slot, unsigned choice) {
    (void)choice;
    ok(weir_stream_abort(slot->stream));
    fail_work_of(slot->queue, true);
    if (!model.stopped) slot->queue->own_health = slot->queue->health;
}

static void stop_device(slot_t *slot, unsigned choice) {
    (void)slot, (void)choice;
    ok(weir_device_stop(rig.device, 0));
    fail_work_of(NULL, true);
    model.stopped = true;
}

/* Of one stream, or with NULL of the device. */
static weir_status_t call_recover(const slot_t *slot, uint64_t flags, uint64_t timeout) {
    weir_recover_options_t options = {sizeof options, .flags = flags};
    return slot != NULL ? weir_stream_recover(slot->stream, &options, timeout)
                        : weir_device_recover(rig.device, &options, timeout);
}

/* Gives whether it succeeded. Where the model cannot tell if it would, the gates in its way are opened first. */
static bool recover(const slot_t *slot, uint64_t flags) {
    const queue_t *only = slot != NULL ? slot->queue : NULL;
    bool force = (flags & WEIR_RECOVER_FORCE) != 0 && has(WEIR_CAP_ABORT);
    bool held = false;
    uint64_t in_the_way = 0;
    TELL(", flags %u", (unsigned)flags);
    EACH_STEP(step) {
        if (step->queue->retired || (only != NULL && step->queue != only)) continue;
        if (!step->due || !has(WEIR_CAP_ABORT)) in_the_way |= step->ancestors;
        bool is_work = step->kind != WAIT && step->kind != BOOKMARK;
        held = held || (is_work && step->answers == PENDING && (has(WEIR_CAP_ABORT) || step->queue->health == DONE));
    }
    if (held && (flags & WEIR_RECOVER_FORCE) == 0)
        return check(1 << WEIR_ERROR_TIMEOUT, call_recover(slot, flags, 0)) == DONE;
    if (force) fail_work_of(only, false);
    if (!force) open_gates(in_the_way);
    weir_status_t status = WEIR_OK;
    eventually((status = call_recover(slot, flags, force ? 0 : LONG)) != WEIR_ERROR_TIMEOUT);
    check(DONE, status);
    EACH_QUEUE(queue) queue->retired = queue->retired || only == NULL || queue == only;
    EACH_STEP(step) step->answers &= step->queue->retired ? DONE | FAILED : ~0U;
    return true;
}

static void recover_stream(slot_t *slot, unsigned choice) {
    if (model.stopped) check(ABORTED, call_recover(slot, 0, LONG));
    if (!model.stopped && recover(slot, choice % 3 == 0 ? WEIR_RECOVER_FORCE : 0)) slot->queue = new_queue(DONE);
}

static void recover_device(slot_t *slot, unsigned choice) {
    uint64_t flags = choice & (WEIR_RECOVER_FORCE | WEIR_RECOVER_LEASES);
    for (slot = model.slots; slot < model.slots + SLOTS; slot++) {
        if (slot->capturing.id == 0) continue;
        check(REFUSED, call_recover(NULL, flags, LONG));
        return;
    }
    if (!recover(NULL, flags)) return;
    model.stopped = false;
    for (slot = model.slots; slot < model.slots + SLOTS; slot++) {
        const queue_t *old = slot->queue;
        if (old == NULL) continue;
        unsigned kept = old->own_health & old->last->answers & DONE;
        if (((old->own_health | old->last->answers) & FAILED) != 0) kept |= old->health & FAILED;
        slot->queue = new_queue(slot == model.slots || (flags & WEIR_RECOVER_LEASES) != 0 ? DONE : kept);
    }
}

/* ---- Captures. They change nothing in the model, so whatever they disturb shows in some other answer. ---- */

static int begin_behind_its_back(void *native, void *slot) {
    ((slot_t *)slot)->capturing = begin_foreign_capture(native);
    return 0;
}

static void end_capture_of(weir_stream_t *capturing, const slot_t *slot) {
    weir_graph_t graph = {0};
    bool weirs = slot != NULL && capturing->id == slot->stream.id;
    if (capturing->id == 0) return;
    if (check(weirs ? slot->queue->health : DONE, weir_capture_end(*capturing, &graph)) == DONE)
        ok(weir_graph_destroy(graph));
    if (!weirs) ok(weir_stream_release(*capturing));
    capturing->id = 0;
}

static void capture(slot_t *slot, unsigned choice) {
    static const char *const ways[] = {"elsewhere", "through Weir", "in a submit function"};
    if (!has(WEIR_CAP_CAPTURE)) return;
    TELL(" %s", ways[choice %= COUNT(ways)]);
    if (choice == 0 && model.elsewhere.id != 0) {
        end_capture_of(&model.elsewhere, NULL);
    } else if (choice == 0) {
        ok(weir_capture_begin(model.elsewhere = acquire_on(guest_device(), "elsewhere"), 0));
    } else if (choice == 1) {
        if (check(slot->queue->health, weir_capture_begin(slot->stream, 0)) == DONE) slot->capturing = slot->stream;
    } else {
        step_t *step = new_step(slot->queue, SUBMIT, model.steps);
        check_submission(step, slot->queue->health,
                         weir_stream_submit(slot->stream, begin_behind_its_back, slot, NULL));
    }
}

static void use_capturing_stream(slot_t *slot, unsigned choice) {
    unsigned faults = slot->queue->health & FAILED;
    TELL(" %u", choice %= 6);
    if (choice == 0) check(REFUSED, weir_stream_synchronize(slot->stream, LONG));
    if (choice == 1) check(REFUSED, weir_stream_recover(slot->stream, NULL, LONG));
    if (choice == 2) check(REFUSED | faults, weir_stream_launch(slot->stream, fail_work, NULL, NULL));
    if (choice == 3) check(slot->queue->health, weir_event_record(new_event(0), slot->stream));
    if (choice >= 4) end_capture_of(&slot->capturing, slot);
}

/* ---- Programs ---- */

#define OPERATION(function, weight)                                                                                    \
    { #function, function, weight }
static const struct {
    const char *name;
    void (*run)(slot_t *slot, unsigned choice);
    unsigned weight; /* in a hundred */
} operations[] = {
    OPERATION(release, 3),      OPERATION(close_gate, 7),     OPERATION(open_one_gate, 5),  OPERATION(launch, 14),
    OPERATION(record_event, 9), OPERATION(wait_event, 7),     OPERATION(wait_stream, 7),    OPERATION(ask_event, 9),
    OPERATION(ask_stream, 9),   OPERATION(notify, 6),         OPERATION(dispatch, 3),       OPERATION(abort_stream, 3),
    OPERATION(stop_device, 1),  OPERATION(recover_stream, 9), OPERATION(recover_device, 4), OPERATION(capture, 4),
};

static unsigned draw(void) {
    model.random = model.random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (unsigned)(model.random >> 33);
}

static void run_operation(void) {
    size_t index = 0;
    for (unsigned left = draw() % 100; left >= operations[index].weight; index++) left -= operations[index].weight;
    slot_t *slot = &model.slots[draw() % SLOTS];
    unsigned choice = draw();
    const char *name = slot->capturing.id != 0 ? "in its capture" : operations[index].name;
    TELL("\nstream %d: %s", (int)(slot - model.slots), slot->queue != NULL ? name : "acquire");
    if (slot->capturing.id != 0) {
        use_capturing_stream(slot, choice);
    } else if (slot->queue != NULL) {
        operations[index].run(slot, choice);
    } else {
        acquire_slot(slot);
    }
    check_callbacks();
}

static void run_program(unsigned seed) {
    story_length = 0;
    TELL("WEIR_TEST_SEED=%u failed in this program:", seed);
    model = (struct model){.steps = {{.answers = DONE, .due = true}},
                           model.steps + 1,
                           .queues_end = model.queues,
                           .notifier = new_notifier(),
                           .random = seed,
                           .exact = has_safe_events()};
    model.slots[0] = (slot_t){default_stream(), new_queue(DONE), {0}};
    set_capture_mode(seed % CAPTURE_MODES);
    for (size_t i = 0; i < EVENTS; i++) model.events[i] = new_event(0), model.recordings[i] = model.steps;
    for (int i = 0; i < OPERATIONS && model.steps_end + 2 <= model.steps + STEPS; i++) run_operation();

    TELL("\nthe end:");
    end_capture_of(&model.elsewhere, NULL);
    for (slot_t *slot = model.slots; slot < model.slots + SLOTS; slot++) end_capture_of(&slot->capturing, slot);
    open_gates(UINT64_MAX);
    dispatch(NULL, 0);
    assert_true(recover(NULL, 0));
    for (unsigned i = 0; i < EVENTS; i++) ask_event(NULL, i);
    restart_rig();
    check_callbacks();
    for (size_t i = 0; i < model.notice_count; i++) assert_int_equal(model.notices[i].runs, 1);
    story_length = 0;
}

CASE(random_programs_do_what_the_model_allows) {
    need_steering();
    for (unsigned i = 0; i < PROGRAMS * scale(); i++) run_program(first_seed() + i);
}

/* Also a signal handler, since a fake driver that is misused aborts the process. */
static void print_story(int signal_number) {
    (void)signal_number;
    story[story_length] = '\n';
    if (story_length > 0 && write(STDERR_FILENO, story, story_length + 1) > 0) story_length = 0;
}

static int teardown(void **state) {
    print_story(0);
    return rig_teardown(state);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(random_programs_do_what_the_model_allows, rig_setup, teardown)};
    choose_backend(argc, argv);
    (void)signal(SIGABRT, print_story);
    return cmocka_run_group_tests_name("model", tests, NULL, NULL);
}
