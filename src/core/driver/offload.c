#include "core/driver/offload.h"

#include <stdalign.h>

enum { RUNNING, DONE, OVERDUE };

typedef struct {
    weir__job_t job;
    weir__device_t *device;
    const weir__offload_t *how;
    _Atomic int state; /* written under the device's lock; an overdue call is the worker's to free */
    weir__saved_error_t result;
    alignas(max_align_t) char arg[];
} call_t;

uint64_t weir__limit(const weir__driver_t *driver) {
    const weir__thread_t *thread = weir__thread();
    if (thread->deadline != 0) return thread->deadline;
    return weir__deadline(thread->enqueue_timeout != 0 ? thread->enqueue_timeout : driver->config.enqueue_timeout);
}

static weir_status_t run_without_limit(const weir__offload_t *how, void *arg) {
    uint64_t outer = weir__timed_begin(WEIR_FOREVER);
    weir__thread()->offload_depth++;
    weir_status_t status = how->run(arg);
    weir__thread()->offload_depth--;
    weir__timed_end(outer);
    return status;
}

static void run_on_worker(void *arg) {
    call_t *call = arg;
    weir__device_t *device = call->device;
    weir__error()->vendor_code = 0;
    call->result = weir__error_save(run_without_limit(call->how, call->arg));
    weir__lock(&device->lock);
    bool late = atomic_exchange(&call->state, DONE) == OVERDUE;
    weir__broadcast(&device->lock);
    weir__unlock(&device->lock);
    if (!late) return;
    if (call->how->finish != NULL) call->how->finish(call->arg, true);
    weir__lock(&device->lock);
    device->overdue_calls[call->how->kind]--;
    weir__broadcast(&device->lock);
    weir__unlock(&device->lock);
    free(call);
}

/* NULL if there is no memory or thread for it. */
static call_t *post(weir__device_t *device, const weir__offload_t *how, const void *arg) {
    call_t *call = malloc(sizeof *call + how->size);
    if (call == NULL) return NULL;
    *call = (call_t){{.run = run_on_worker, .arg = call}, device, how, .state = RUNNING};
    memcpy(call->arg, arg, how->size);
    if (weir__workers_post(&device->driver->workers, &call->job) == WEIR_OK) return call;
    free(call);
    return NULL;
}

static bool await_turn(weir__device_t *device, weir__call_kind_t kind, uint64_t deadline) {
    weir__lock(&device->lock);
    while (device->overdue_calls[kind] > 0 && weir__condlock_wait_until(&device->lock, deadline)) {
    }
    bool has_turn = device->overdue_calls[kind] == 0;
    weir__unlock(&device->lock);
    return has_turn;
}

bool weir__is_overdue(weir__device_t *device, weir__call_kind_t kind) {
    return !await_turn(device, kind, 0);
}

static bool await_end(call_t *call, uint64_t deadline) {
    weir__device_t *device = call->device;
    uint64_t start = uv_hrtime();
    for (uint64_t now = start; device->driver->workers.may_spin && weir__may_spin(start, now); now = uv_hrtime()) {
        if (atomic_load(&call->state) == DONE) return true;
        weir__relax(now - start);
    }
    weir__lock(&device->lock);
    while (atomic_load(&call->state) != DONE &&
           weir__condlock_wait_until(&device->lock, weir__max(deadline, start) + WEIR__CALL_TIME)) {
    }
    bool done = !atomic_compare_exchange_strong(&call->state, &(int){RUNNING}, OVERDUE);
    if (!done) device->overdue_calls[call->how->kind]++;
    weir__unlock(&device->lock);
    return done;
}

static weir_status_t fail_held_up(weir__call_kind_t kind) {
    static const char *const calls[WEIR__CALL_KINDS] = {"its calls", "its stream calls", "the allocation",
                                                        "the unpinning", "the record"};
    return WEIR__FAIL(WEIR_ERROR_TIMEOUT,
                      "the driver holds up %s, as it may while the device's other work runs or while another thread "
                      "synchronizes the device; wait for that work to end",
                      calls[kind]);
}

weir_status_t weir__offload(weir__device_t *device, const weir__offload_t *how, void *arg, uint64_t deadline,
                            bool *out_began) {
    bool nested = weir__thread()->offload_depth > 0;
    bool begins = nested || await_turn(device, how->kind, deadline);
    call_t *call = begins && !nested && deadline < WEIR_FOREVER - WEIR__CALL_TIME ? post(device, how, arg) : NULL;
    if (out_began != NULL) *out_began = begins;
    if (call != NULL && !await_end(call, deadline)) return fail_held_up(how->kind);
    weir_status_t status = call != NULL ? call->result.status
                           : begins     ? run_without_limit(how, arg)
                                        : fail_held_up(how->kind);
    if (call != NULL) {
        weir__error()->vendor_code = 0;
        if (weir__is_error(status) || call->result.vendor_code != 0) (void)weir__error_restore(&call->result);
        memcpy(arg, call->arg, how->size);
        free(call);
    }
    if (how->finish != NULL) how->finish(arg, false);
    return status;
}

/* ---- Releases ---- */

typedef struct {
    weir__device_t *device;
    weir__object_t what;
    void *object;
} release_t;

static weir_status_t release(void *arg) {
    const release_t *it = arg;
    if (it->what == WEIR__EVENT_OBJECT) return WEIR__CALL(it->device, NULL, event_destroy, it->object);
    if (it->what == WEIR__GRAPH_OBJECT) return WEIR__CALL(it->device, NULL, graph_destroy, it->object);
    return WEIR__CALL(it->device, NULL, memory_free, (weir_memory_t)it->what, it->object);
}

weir_status_t weir__driver_release(weir__device_t *device, weir__object_t what, void *object) {
    static const weir__offload_t how = {WEIR__QUICK_CALLS, sizeof(release_t), release, NULL};
    release_t it = {device, what, object};
    if (!weir__offloads_all(device)) return release(&it);
    bool began = false;
    weir_status_t status = weir__offload(device, &how, &it, weir__limit(device->driver), &began);
    return status == WEIR_ERROR_TIMEOUT && began ? WEIR_OK : status;
}
