/* Driver calls that others' work can hold up. A worker makes them, so that the caller can leave at its deadline. */
#ifndef WEIR_CORE_DRIVER_OFFLOAD_H
#define WEIR_CORE_DRIVER_OFFLOAD_H

#include "base/thread.h"
#include "core/driver/driver.h"

/* What such a call gets beyond the deadline, so that one which nothing holds up ends in time. */
#define WEIR__CALL_TIME WEIR_MS(250)

/* Around a public call that has a timeout. The first gives what the second takes. */
static inline uint64_t weir__timed_begin(uint64_t deadline) {
    uint64_t outer = weir__thread()->deadline;
    weir__thread()->deadline = weir__max(deadline, 1);
    return outer;
}

static inline void weir__timed_end(uint64_t outer) {
    weir__thread()->deadline = outer;
}

/* Until when this thread may wait for the device: its call's deadline, or else `enqueue_timeout` from now. */
uint64_t weir__limit(const weir__driver_t *driver);

/* Whether this thread must leave even its queries to a worker. */
static inline bool weir__offloads_all(const weir__device_t *device) {
    return device->traits.calls_block && weir__thread()->deadline != 0 && weir__thread()->deadline != WEIR_FOREVER;
}

typedef struct {
    weir__call_kind_t kind;
    size_t size; /* of the argument, which a worker gets a copy of */
    weir_status_t (*run)(void *arg);
    /* Optional. Runs once, last, also if `run` never began. It is `late` on a worker whose caller has left. */
    void (*finish)(void *arg, bool late);
} weir__offload_t;

/* Runs a call once no earlier one of its kind is overdue, and copies the argument back. TIMEOUT if that has not begun
 * at the deadline, or not ended WEIR__CALL_TIME after it; `*out_began`, which is optional, tells which. The driver's
 * close waits for an overdue call, but the argument must hold whatever else that uses. */
weir_status_t weir__offload(weir__device_t *device, const weir__offload_t *how, void *arg, uint64_t deadline,
                            bool *out_began);

bool weir__is_overdue(weir__device_t *device, weir__call_kind_t kind);

typedef enum {
    WEIR__DEVICE_MEMORY = WEIR_MEMORY_DEVICE,
    WEIR__PINNED_MEMORY = WEIR_MEMORY_PINNED_HOST,
    WEIR__EVENT_OBJECT,
    WEIR__GRAPH_OBJECT
} weir__object_t;

/* Frees or destroys it. After OK that may still be under way on a worker. The caller keeps the backend open. */
weir_status_t weir__driver_release(weir__device_t *device, weir__object_t what, void *object);

#endif
