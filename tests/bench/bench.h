/* The benchmark's shared parts. docs/performance.md has the method. */
#ifndef WEIR_BENCH_H
#define WEIR_BENCH_H

#include <jansson.h>
#include <uv.h>
#include <weir/weir.h>

enum { BATCH = 1000 }; /* operations between synchronizes */

typedef struct {
    const char *backend;
    const char *options;
    const char *pattern; /* of the rows to run */
    bool quick;          /* a few operations of each, to see that it runs */
    bool counting;       /* for callgrind, in place of timing */
    bool simulated;
    bool null_driver; /* the vendor's calls do nothing */
    weir_runtime_t runtime;
    weir_device_t device;
    weir_stream_t streams[2];
    json_t *rows;
} bench_t;

extern bench_t bench;

/* Ends the program if a call failed. */
_Noreturn void give_up(const char *what, const char *why);
#define must(call) ((call) == WEIR_OK ? (void)0 : give_up(#call, weir_last_error()))

/* Opens the backend into `bench`, with two leased streams. */
void open_bench(weir_config_t config);

/* ---- Measuring ---- */

/* Does an operation `count` times, and finishes it. */
typedef void (*loop_fn)(size_t count);

bool is_chosen(const char *name);

/* Times the two in turn and adds a row with the median of the ratios. A `limit` of 0 is none. */
void compare(const char *name, loop_fn weir, const char *peer_name, loop_fn peer, double limit);

double median(double *values, size_t count); /* sorts them */

/* The median time of one operation, in nanoseconds. */
double time_alone(loop_fn loop);

void add_ratio(const char *name, const char *peer_name, double weir_ns, double peer_ns, double ratio, double limit);
void add_figure(const char *name, double value, const char *unit, double limit); /* a negative limit is none */
void add_gain(const char *name, double value, const char *unit, double least);   /* 0 is none */

bool write_json(const char *path, const json_t *report);
bool write_chart(const char *path);

/* ---- The groups of rows ---- */

typedef struct {
    const char *name;
    loop_fn loop;
} operation_t;

/* Those that use one stream; a NULL name ends the list. */
extern const operation_t single_stream_operations[];

typedef struct {
    const char *name;
    loop_fn loop;
    int calls; /* that a trace records, in each operation */
    int timed; /* those that get a timing event */
} traced_t;

extern const traced_t traced_operations[];

void prepare_operations(void); /* after each open */
int do_nothing(void *arg);
int submit_nothing(void *native, void *arg);
void lock_mutex(size_t count);
void compare_operations(void);
void compare_calls(void);
void measure_overheads(void);
void count_operations(void);
void measure_blocks(void);
void measure_threads(void);
void compare_layouts(void);
void compare_graphs(void);
void measure_tracing(void);
void measure_history(void);
void measure_scale(void);
void measure_backlogs(void);
void measure_wake_ups(void);

/* ---- The peer: a driver without Weir ---- */

/* Each call ends the program if it fails. An event's handle may change when it is recorded. */
typedef struct {
    void *(*stream_create)(void);
    void (*stream_destroy)(void *stream);
    void (*synchronize)(void *stream);
    void *(*event_create)(void);
    void (*event_destroy)(void *event);
    void (*record)(void **event, void *stream);
    void (*wait)(void *stream, void *event);
    void (*event_synchronize)(void *event);
    void (*query)(void *event); /* these three are optional */
    void (*launch_host_function)(void *stream, void (*fn)(void *arg));
    int (*launch_kernel)(void *stream, void *arg);
    int (*upload)(void *stream, void *dst, const void *src,
                  size_t size); /* these two too, together; from pinned memory */
    void (*ask)(void *event);   /* one query, of an event that may be pending */
} raw_t;

extern const raw_t *raw; /* NULL if there is none */

/* The library that `backend`.library names, or NULL; and that, or the one that Weir has loaded under one of the names.
 */
void *named_library(const char *backend);
void *loaded_library(const char *backend, const char *const *names);
void must_succeed(const char *call, int code);

/* Fills in a struct `api` from a backend's list of functions, and calls one of them. */
#define LOOK_UP(need, result, name, parameters) *(void **)&api->name = dlsym(library, #name);
#define RAW(api, function, ...) must_succeed(#function, (api).function(__VA_ARGS__))

const raw_t *raw_opencl(weir_stream_t of_that_device);
const raw_t *raw_driver(const char *backend); /* NULL if there is none for it */

#endif
