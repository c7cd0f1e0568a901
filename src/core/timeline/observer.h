/* The one hook through which the core tells its observers what happens. While there are none it costs one branch. */
#ifndef WEIR_CORE_TIMELINE_OBSERVER_H
#define WEIR_CORE_TIMELINE_OBSERVER_H

#include "core/timeline/state.h"

/* The start of a block in which an observer says what some place in a stream comes after. The core only carries it. */
typedef struct {
    _Atomic size_t references; /* the last release frees it */
} weir__vector_clock_t;

/* Unless it says otherwise, the core holds no lock. */
typedef enum {
    WEIR__TRACE_SUBMITTED,     /* stream, name, began, accesses, bytes */
    WEIR__TRACE_RECORDED,      /* stream, point, and a mark's name */
    WEIR__TRACE_WAITED,        /* stream, began, and the point that it now waits for, with its clock */
    WEIR__TRACE_HOST_WAITED,   /* name, began, status, and perhaps a stream */
    WEIR__TRACE_LEASED,        /* stream, name; perhaps under the locks of both pool and stream */
    WEIR__TRACE_RELEASED,      /* stream */
    WEIR__TRACE_POOL_CHANGED,  /* device, pool; likewise */
    WEIR__TRACE_FAULTED,       /* stream, status, and the cause as the name */
    WEIR__TRACE_RECOVERED,     /* device, began, status, the reason as the name, and perhaps a stream */
    WEIR__TRACE_SUBMITTING,    /* stream, name, accesses, untimed: the work has passed its checks */
    WEIR__TRACE_CLOCK_WANTED,  /* out_clock: widen that to cover the work of a stream, or of a released handle */
    WEIR__TRACE_LEARNED,       /* clock: the program has been told that what it covers is done */
    WEIR__TRACE_WAITS_DROPPED, /* stream, and its clock from before the first of them */
    WEIR__TRACE_IMPORTED,      /* stream */
    WEIR__TRACE_FREEING,       /* device, and one access, to the whole allocation; `clock` if it waits for a graph */
    WEIR__TRACE_FREE_DEFERRED, /* the same, and the clock that it waits for */
    WEIR__TRACE_FREED,         /* the same access, before the driver can hand the address out again */
    WEIR__TRACE_CLOSING,       /* give back every native event */
    WEIR__TRACE_GONE           /* the runtime is being freed */
} weir__trace_kind_t;

/* In an access's flags: the calling thread makes it, during the call. */
#define WEIR__ACCESS_BY_CALLER (UINT64_C(1) << 63)

/* Likewise: the address is known to mean other memory to other devices. */
#define WEIR__ACCESS_DEVICE_LOCAL (UINT64_C(1) << 62)

/* Likewise, in the 16 bits from here: 1 + the index of the device whose address it is, if that is not the stream's. */
enum { WEIR__ACCESS_DEVICE_SHIFT = 32 };

typedef struct weir__trace_record {
    weir__trace_kind_t kind;
    weir_status_t status;
    weir__device_t *device;
    weir__stream_t *stream;
    const char *name;
    uint64_t began;
    size_t bytes; /* of a copy or a fill, else 0 */
    bool untimed; /* no trace's marker is pending on the stream */
    uint64_t handle;
    weir__sync_point_t point;
    const weir_pool_info_t *pool;
    const weir_access_t *accesses;
    size_t access_count;
    weir__vector_clock_t *clock; /* NULL covers nothing */
    weir__vector_clock_t **out_clock;
} weir__trace_record_t;

static inline bool weir__is_observed(const weir__driver_t *driver) {
    return __builtin_expect(atomic_load_explicit(&driver->observer_count, memory_order_relaxed) != 0, 0);
}

/* Whether somebody needs more than the host's calls: SUBMITTING, and the clocks. */
static inline bool weir__is_observed_closely(const weir__driver_t *driver) {
    return atomic_load_explicit(&driver->close_observer_count, memory_order_relaxed) != 0;
}

/* Builds the record only if somebody listens. */
#define WEIR__EMIT(driver, ...)                                                                                        \
    (weir__is_observed(driver) ? (driver)->hooks.observe(driver, &(weir__trace_record_t){.kind = __VA_ARGS__})         \
                               : (void)0)

/* Sets the hook, and starts the observers that the options and the environment ask for. It is theirs to define. */
weir_status_t weir__observers_start(weir__driver_t *driver);

static inline weir__vector_clock_t *weir__vector_clock_retain(weir__vector_clock_t *clock) {
    if (clock != NULL) atomic_fetch_add_explicit(&clock->references, 1, memory_order_relaxed);
    return clock;
}

static inline void weir__vector_clock_release(weir__vector_clock_t *clock) {
    if (clock != NULL && atomic_fetch_sub(&clock->references, 1) == 1) free(clock);
}

/* Widens a clock, which the caller holds, to cover the work now on the stream. */
static inline void weir__vector_clock_cover(weir__vector_clock_t **clock, weir__stream_t *stream) {
    if (weir__is_observed_closely(stream->device->driver))
        WEIR__EMIT(stream->device->driver, WEIR__TRACE_CLOCK_WANTED, .stream = stream, .out_clock = clock);
}

/* A call whose OK tells the program that some work is done. */
typedef struct {
    weir__driver_t *driver; /* NULL if nobody was observing when it began */
    weir__stream_t *stream;
    weir__vector_clock_t *clock; /* held */
    uint64_t began;
} weir__host_sync_t;

/* With the work now on a stream; or without one, on all that Weir made on the device but faulted free slots. */
weir__host_sync_t weir__host_sync_begin(weir__device_t *device, weir__stream_t *stream);

/* With a sync point that has its clock already. */
weir__host_sync_t weir__host_sync_with(weir__sync_point_t point, weir__vector_clock_t *clock);

/* `wait` names a call that may have waited, and is NULL for others. Returns `status`. */
weir_status_t weir__host_sync_end(weir__host_sync_t sync, const char *wait, weir_status_t status);

/* The program has been told that the work of the streams that it released is done. */
void weir__host_sync_idle_slots(weir__device_t *device);

#endif
