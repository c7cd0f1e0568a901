/* What the tests share: a runtime that is checked for leaks and misuse at the end, gates, latches and threads. */
#ifndef WEIR_TESTS_RIG_H
#define WEIR_TESTS_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <uv.h>

#include "fakes/controls.h"

/* After which a case counts as hung: WEIR_TEST_HANG_SECONDS, or 30. */
unsigned hang_seconds(void);

/* A timeout that only a hang reaches, and one that is meant to expire. */
#define LONG_MS ((int)hang_seconds() * 500)
#define LONG WEIR_MS(LONG_MS)
#define SHORT WEIR_MS(2)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FAULT_CODE 77

typedef struct {
    const char *backend; /* these four are set by main; by default the simulator */
    const char *options;
    bool may_disturb;                        /* kernels may be made to fault on a real device */
    void (*on_message)(const char *message); /* optional: hears, on any thread, of errors and of the log */

    weir_runtime_t runtime;
    char name[32]; /* of the backend that opened */
    weir_device_t device;
    int device_count;
    uint64_t capabilities;
    bool simulated;
    const fake_controls_t *fake; /* if the options name a fake vendor library */
    bool steerable;              /* either of those two */
    const char *lacked;          /* why the test was skipped */
    bool making_waits;           /* a real driver makes no stream or buffer while a gate is closed */
    bool made_in_advance;        /* so the test has more streams than it asked for */
    bool hold_ran_out;           /* a gate made of copies ended before the test opened it */
    bool spoiled;                /* the test has lost a real device for this process */
} rig_t;

extern rig_t rig;

/* Takes BACKEND and OPTIONS from a program's arguments, if it has them. */
void choose_backend(int argc, char **argv);

/* WEIR_TEST_SEED and WEIR_TEST_SCALE, which are 1 unless a soak sets them. */
unsigned first_seed(void);
unsigned scale(void);

int rig_setup(void **state);
int rig_teardown(void **state);
#define TEST(function) cmocka_unit_test_setup_teardown(function, rig_setup, rig_teardown)
#define CASE(name) static void name(void **state __attribute__((unused)))

/* Opens every gate and latch. */
void open_everything(void);

/* Runs the teardown's checks, and starts afresh. */
void restart_rig(void);

/* What the teardown should find on the simulator, or as breaches of capture's rules on a fake, in place of none. */
void expect_misuses(uint64_t count);
void expect_abandoned_bytes(uint64_t count);

/* Close cannot see the work on a fake driver end, so it must say that it keeps what it has. */
void expect_abandonment(void);

/* Replaces the runtime. The options are added to the rig's. */
void reopen(weir_config_t config);
weir_runtime_t open_another(weir_config_t config);
weir_status_t try_to_open(weir_config_t config, weir_runtime_t *out);

/* These skip the test if the backend cannot do it. */
void need_that(bool condition, const char *what);
void need(uint64_t capabilities);
void need_simulator(void);
void need_steering(void);
void need_kernels(void);
void need_copy_kernels(void);
void need_kernel_faults(void);
void need_independent_gates(void); /* where a gate is a host function, it may hold up the other streams' */
void need_prompt_events(void);     /* that show their outcome while later work is held up */
weir_device_t need_second_device(void);

bool has(uint64_t capability);
bool has_safe_events(void);
bool shares_addresses(void);             /* between devices */
void *driver_function(const char *name); /* of the options' library, else the backend's usual one; or NULL */
bool simulator_lacks(const char *feature);

/* These need steering. The first reopens the runtime. */
void limit_streams(uint64_t count);
weir_sim_stats_t stats_of(weir_device_t device);
void fail_kernel_with(weir_stream_t stream, int code);

/* A kernel is work that the core does not see. On a real device it is another runtime's host function or copy. */
int launch_kernel(void *native, weir_host_fn fn, void *arg);
int launch_copy(void *native, void *dst, const void *src, size_t size); /* within the device */

/* The same device in a second runtime, which stands for a framework. It lasts until the teardown. */
weir_device_t guest_device(void);

/* Has a framework capture in that mode, where the driver can be steered; else all captures are relaxed. Call it before
 * the guest is used. */
typedef enum { GLOBAL_MODE, THREAD_LOCAL_MODE, RELAXED_MODE, CAPTURE_MODES } capture_mode_t;
void set_capture_mode(capture_mode_t mode);

/* Begins a capture behind the back of the runtime under test, and gives the guest's handle for the stream. */
weir_stream_t begin_foreign_capture(void *native);
weir_graph_t end_capture(weir_stream_t stream);

/* A native stream that the runtime under test did not make. */
void *foreign_stream(void);

/* These queue work that fails, and give its vendor code, or 0 if the driver chooses that. A kernel's fault may lose the
 * device; the others' stay on the stream. Only the last may be queued behind a gate on a real device. */
int fail_kernel(weir_stream_t stream);
int fail_unseen(weir_stream_t stream); /* a kernel where that can be, else a host function */
int fail_in_order(weir_stream_t stream);

#define expect(status, call) check_status(status, call, #call, __FILE__, __LINE__)
#define ok(call) expect(WEIR_OK, call)
#define expect_text(part, text) check_text(part, text, __FILE__, __LINE__)
#define expect_message(part) expect_text(part, weir_last_error())
void check_status(weir_status_t wanted, weir_status_t actual, const char *call, const char *file, int line);
void check_text(const char *part, const char *text, const char *file, int line);

/* Retries until a condition holds: for what Weir promises will happen, but not when. */
#define eventually(condition)                                                                                          \
    for (uint64_t give_up = uv_hrtime() + LONG; !(condition);) keep_trying(give_up, #condition, __FILE__, __LINE__)
void keep_trying(uint64_t give_up, const char *condition, const char *file, int line);

/* Work that was accepted, or refused because the stream's fault was already known. */
#define accepted(call) check_accepted(call, #call, __FILE__, __LINE__)
void check_accepted(weir_status_t status, const char *call, const char *file, int line);

weir_stream_t acquire(const char *name);
weir_stream_t acquire_on(weir_device_t device, const char *name);
weir_stream_t default_stream(void);
weir_stream_t current_stream(weir_device_t device);
weir_event_t new_event(uint32_t flags);
weir_event_t record(weir_stream_t stream);
weir_notifier_t new_notifier(void);
void *allocate(weir_memory_t kind, size_t size);
bool is_freed(void *memory); /* after a collection */
void *native_of(weir_stream_t stream);
weir_stream_info_t info_of(weir_stream_t stream);
weir_pool_info_t pool_flags(void);
int count_threads(const char *name_prefix);

/* How often the other threads have gone to sleep, and whether all of them sleep now. */
long count_others_sleeps(void);
bool others_are_asleep(void);

int count_logged(const char *part);

/* Holds a stream until opened: with a steerable driver's gate, else with a host function, else for a while with
 * long copies. */
typedef struct gate gate_t;
gate_t *gate(weir_stream_t stream);
void open_gate(gate_t *gate);

/* Holds a thread. `block_on` is a host function that arrives at the latch and waits there. */
typedef struct {
    uv_sem_t arrived;
    uv_sem_t opened;
} latch_t;
latch_t *new_latch(void);
int block_on(void *latch);
void await_arrival(latch_t *latch);
void open_latch(latch_t *latch);

/* Host functions. `bump` adds one to an atomic_int; `fail_work` returns FAULT_CODE. */
int bump(void *counter);
int fail_work(void *arg);

/* A submit function that enqueues nothing, and returns the int that it is given. */
int return_code(void *native, void *code);

/* Faults the stream, in a way that every backend has, and waits until that is known. */
void fault_now(weir_stream_t stream);

/* Shows that the stream runs work. */
void assert_works(weir_stream_t stream);

/* A call on another thread, which must not use cmocka. */
typedef struct task task_t;
task_t *start(weir_status_t (*run)(void *arg), void *arg);
bool has_finished(task_t *task);
weir_status_t finish(task_t *task);

/* Starts a synchronize without a timeout, and returns when it is about to be called. */
task_t *start_stream_wait(weir_stream_t stream);
task_t *start_event_wait(weir_event_t event);

/* A notification that counts itself. */
typedef struct {
    int runs;
    weir_status_t status;
    int vendor_code;
    char message[256];
} notice_t;
void take_notice(weir_status_t status, void *notice);
bool is_readable(weir_notifier_t notifier, int timeout_ms);
void dispatch_until(weir_notifier_t notifier, const int *count, int wanted);

#endif
