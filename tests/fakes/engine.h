/* The device behind every fake vendor library: a thread for each stream, under one lock.
 * It shares no code with Weir's simulator, so that the two do not share a mistake. All of it needs the lock. */
#ifndef WEIR_TESTS_FAKE_ENGINE_H
#define WEIR_TESTS_FAKE_ENGINE_H

#include <uv.h>

#include "controls.h"

enum { FAKE_DEVICES = 2 };

typedef struct fake_graph fake_graph_t;

/* One record of an event. */
typedef struct {
    int references;
    int commands; /* the record and the waits that are still queued */
    bool fired;
    bool dropped; /* it will never fire */
    int error;    /* with which it was dropped */
    struct fake_stream *stream;
    uint64_t number; /* among the stream's commands, from 1 */
    uint64_t time;
    bool is_probe; /* likewise its event */
} fake_marker_t;

typedef enum { FAKE_KERNEL, FAKE_GATE, FAKE_COPY, FAKE_FILL, FAKE_RECORD, FAKE_WAIT, FAKE_CALLBACK } fake_kind_t;

typedef struct fake_command {
    fake_kind_t kind;
    struct fake_command *next;
    bool dropped;
    int (*kernel)(void *arg);
    void (*callback)(void *arg);
    void *arg;
    uint64_t thread; /* that must take the callback; 0 for the device's own */
    size_t gate;
    void *dst;
    const void *src;
    size_t size;
    int value;
    fake_marker_t *marker;
    const fake_graph_t *graph; /* whose launch it is part of, or NULL */
} fake_command_t;

/* Streams and events are never freed, so that any use of a dead one is caught. */
typedef struct fake_stream {
    struct fake_stream *next;
    uint64_t magic;
    int device;
    uv_cond_t work;
    fake_command_t *head;
    fake_command_t *tail;
    uint64_t queued; /* commands so far */
    uint64_t ended;
    uint64_t tasks; /* that are queued */
    bool in_kernel;
    int error;
    int32_t id;
    fake_graph_t *capture; /* or NULL */
    void *last_node;

    /* The library's. */
    int mode;
    int uncollected;   /* the code of a failed task whose report the host has not taken */
    int32_t failed_id; /* of the stream that the report names */
    bool collecting;
    uint64_t aborts;
    bool aborting;
    int synchronizers;
    uint64_t subscriber;
    bool has_host_functions;
    bool blocking;
} fake_stream_t;

typedef struct fake_event {
    struct fake_event *next;
    uint64_t magic;
    int device;
    unsigned flags;
    fake_marker_t *marker; /* the latest, or NULL */
    fake_graph_t *capture; /* that its last record was in, or NULL */
    void *node;
    bool swallowed; /* by a capture that began behind its thread's back */
    bool reusable;  /* it may be recorded again while its record or a wait for it is queued */
    bool is_probe;  /* it only shows progress, takes no hardware event, and may be destroyed at any time */
} fake_event_t;

typedef struct {
    weir_sim_stats_t stats;
    fake_stream_t *default_stream;
    bool has_callback_thread;
    bool stalled; /* no stream begins a command */
    int error;
    int state; /* the library's */
} fake_device_t;

extern fake_settings_t fake_settings;
extern fake_device_t fake_devices[FAKE_DEVICES];
extern fake_stream_t *fake_streams;

/* ---- What each library defines ---- */

/* The device bound to this thread. It is a misuse if there is none. */
int fake_bound_device(void);

/* 0 if the stream takes work, else the code to refuse it with. */
int fake_refusal(const fake_stream_t *stream);

/* A kernel of the stream has failed. It stays at the head, and holds up the rest, until this returns. */
void fake_on_fault(fake_stream_t *stream, int code);

typedef enum {
    FAKE_WRONG_MODE,
    FAKE_STREAM_CAPTURED,
    FAKE_EVENT_CAPTURED,
    FAKE_OUTSIDE_EVENT,
    FAKE_TWO_CAPTURES,
    FAKE_DEFAULT_STREAM,
    FAKE_NOT_THE_ORIGIN,
    FAKE_WRONG_THREAD,
    FAKE_UNJOINED,
    FAKE_INVALIDATED,
    FAKE_VIOLATIONS
} fake_violation_t;

typedef struct {
    int codes[FAKE_VIOLATIONS];
    bool invalidates[FAKE_VIOLATIONS];
    int out_of_streams; /* if each stream of a capture takes another until the graph is destroyed; else 0 */
} fake_capture_rules_t;

extern fake_capture_rules_t fake_capture_rules; /* a library that captures fills it in */

/* A library that has either sets it. An enqueue blocks while the first is true. The second is what calls give after
 * the library's exit handler; without it such a call is a misuse, as is one that is under way then. */
extern bool (*fake_queue_is_blocked)(fake_stream_t *stream);
extern int fake_code_after_exit;

/* ---- What the engine gives ---- */

_Noreturn void fake_misuse(const char *condition, const char *function);
#define FAKE_REQUIRE(condition) ((condition) ? (void)0 : fake_misuse(#condition, __func__))

/* Set by a library that serves a real framework too, which does things that Weir never should. */
extern bool fake_serves_framework;
#define FAKE_REQUIRE_OF_WEIR(condition) FAKE_REQUIRE(fake_serves_framework || (condition))

/* The framework has shut the driver down, so none of Weir's threads may call it any more. */
extern bool fake_is_finalised;

/* Begins a vendor function: takes the lock until it returns, counts it, and fails it if the test has asked for that. */
int fake_enter(const char *function);
void fake_leave(const int *entered);
#define FAKE_ENTER()                                                                                                   \
    FAKE_ENTER_REGARDLESS();                                                                                           \
    if (injected != 0) return injected

/* Likewise for one that does its work although it fails. It must give `injected` if that is not 0. */
#define FAKE_ENTER_REGARDLESS() __attribute__((cleanup(fake_leave), unused)) const int injected = fake_enter(__func__)

/* Likewise for one that a host function may call. */
int fake_enter_anywhere(const char *function);
#define FAKE_ENTER_ANYWHERE()                                                                                          \
    __attribute__((cleanup(fake_leave))) const int injected = fake_enter_anywhere(__func__);                           \
    if (injected != 0) return injected

/* Around a call of the program's that may call the library. */
void fake_unlock(void);
void fake_lock(void);

/* Defines an exported function. */
#define FAKE_API(name, ...)                                                                                            \
    WEIR_API int name(__VA_ARGS__);                                                                                    \
    int name(__VA_ARGS__)

/* Lets go of the lock until something changes. False once the deadline has passed. */
bool fake_wait(uint64_t deadline);

/* The bound device, with the call counted against it. */
fake_device_t *fake_device(void);

/* A live stream of the bound device; NULL is its default stream. */
fake_stream_t *fake_stream(void *handle);
fake_stream_t *fake_stream_create(uint64_t limit); /* NULL at the limit */
void fake_stream_destroy(fake_stream_t *stream);

/* Gives the stream's refusal, if any. */
int fake_enqueue(fake_stream_t *stream, fake_command_t command);

/* Drops the stream's commands; its records get `error`, and with 0 never end. A callback that has been handed to its
 * thread is still run, however late. */
void fake_drop(fake_stream_t *stream, int error);

/* Waits until what was dropped is gone. False if a kernel of the test's, which nothing can stop, outlasts the deadline.
 */
bool fake_await_drop(fake_stream_t *stream, uint64_t deadline);

/* Lets the device's running kernels end, then fails it and drops all its work. Streams keep an error that they have. */
void fake_fail_device(int device, int error);

/* Tells those who wait that something has changed. */
void fake_wake(void);

/* Runs one callback that is meant for this thread, or gives false at the deadline. */
bool fake_run_callback(uint64_t thread, int device, uint64_t deadline);

/* A live event of any device. */
fake_event_t *fake_event(void *handle);
fake_event_t *fake_event_create(unsigned flags);
fake_event_t *fake_probe_create(unsigned flags);
void fake_event_destroy(fake_event_t *event);
int fake_record(fake_stream_t *stream, fake_event_t *event);
int fake_wait_event(fake_stream_t *stream, const fake_event_t *event);
int fake_pending_records(int device);

/* Capture. Those that give an int give the library's code. fake_enqueue, fake_record and fake_wait_event pass their
 * commands on to the three in the middle. */
int fake_exchange_mode(int mode);
int fake_violate(fake_graph_t *capture, fake_violation_t what);
int fake_check_unsafe(void);
int fake_capture_state(const fake_stream_t *stream); /* the vendors' status */
bool fake_is_capturing(const fake_graph_t *graph);
int fake_capture_begin(fake_stream_t *stream, int mode);
int fake_capture_command(fake_stream_t *stream, fake_command_t command);
int fake_capture_record(fake_stream_t *stream, fake_event_t *event);
int fake_capture_wait(fake_stream_t *stream, const fake_event_t *event);
int fake_capture_end(fake_stream_t *stream, fake_graph_t **out);
int fake_graph_launch(fake_graph_t *graph, fake_stream_t *stream);
bool fake_runs_graph(const fake_stream_t *stream, const fake_graph_t *graph); /* with NULL, any */
void fake_graph_destroy(fake_graph_t *graph);                                 /* no launch of it may be pending */
int fake_graph_number(const void *graph); /* from 1, and free again once it is destroyed; 0 if that is no graph */
uint64_t fake_live_graphs(void);
void fake_forget_graphs(void);

bool fake_is_open(size_t gate);

/* Counts something for fake_calls. */
void fake_count(const char *what);

typedef enum { FAKE_PAGEABLE, FAKE_PINNED, FAKE_ON_DEVICE } fake_place_t;

#define FAKE_MEMORY ((size_t)4 << 30)

void *fake_allocate(fake_place_t place, size_t size, size_t misalignment); /* NULL if there is no room */
void fake_free(fake_place_t place, void *pointer);                         /* no command may be using it */

/* The first gives false if any of the memory is known already. No command may be using it at the second. */
bool fake_register(void *pointer, size_t size);
void fake_unregister(void *pointer);

/* The device that has memory at the address, where all share one address space; or -1. */
int fake_owner(const void *address);

/* The host's address for a range that must be that device's own memory. */
void *fake_device_range(int device, const void *address, size_t size);

/* If a library sets this, each device numbers its memory from here, and the host cannot reach it. */
extern char *fake_device_base;

/* The host's address for any address, as a device sees it. */
void *fake_address_on(int device, const void *address);

/* For the libraries that have pools: which block was made how. */
int *fake_block_tag(const void *address);

/* Where a range is. It must not overrun a block, or be on a device that is not bound. Pinned memory is any device's,
 * unless devices number their own. */
fake_place_t fake_locate(const void *address, size_t size);

/* Of more than 64 MiB it copies only the first and last page, so that tests of huge copies stay small, and
 * sleeps for the rest. */
void fake_copy(void *dst, const void *src, size_t size);

/* The controls, without the library's own `kernel_fault`. */
int fake_launch(void *stream, int (*fn)(void *arg), void *arg);
int fake_gate(void *stream, size_t number);
void fake_open(size_t number);
void fake_set(const fake_settings_t *settings);
void fake_stats(int device, weir_sim_stats_t *out);
uint64_t fake_calls(const char *function);
void fake_reset(void);
void *fake_reach(int device, const void *address);
void fake_forget_memory(void);
int fake_thread_mode(void);
#define FAKE_CONTROLS(kernel_fault)                                                                                    \
    WEIR_API const fake_controls_t fake_controls = {                                                                   \
        fake_launch, fake_gate,  fake_open,    fake_set,   fake_stats,                                                 \
        fake_calls,  fake_reset, kernel_fault, fake_reach, fake_thread_mode}

#endif
