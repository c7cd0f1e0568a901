#include "backends/opencl/ledger.h"

#include <stdlib.h>

#include "base/error.h"

enum { FIRST_CAPACITY = 64 };

/* A ring of the entries from `first` up to `next`. */
struct weir__cl_ledger {
    const weir__cl_api_t *api;
    uv_mutex_t lock; /* guards the rest; a leaf, held only across driver calls that do not wait */
    void **events;
    uint64_t capacity; /* a power of two */
    uint64_t first;
    uint64_t next;
    uint64_t failed_at;
    int failure; /* 0 if there has been none */
};

int weir__cl_read_status(const weir__cl_api_t *api, void *event, int *out) {
    return api->clGetEventInfo(event, WEIR__CL_EVENT_STATUS, sizeof *out, out, NULL);
}

int weir__cl_await_status(const weir__cl_api_t *api, void *event, int *out) {
    *out = WEIR__CL_COMPLETE;
    int code = api->clWaitForEvents(1, &event);
    return code == 0 || (weir__cl_read_status(api, event, out) == 0 && *out < 0) ? 0 : code;
}

weir__cl_ledger_t *weir__cl_ledger_create(const weir__cl_api_t *api) {
    weir__cl_ledger_t *ledger = calloc(1, sizeof *ledger);
    if (ledger == NULL || uv_mutex_init(&ledger->lock) != 0) {
        free(ledger);
        return NULL;
    }
    ledger->api = api;
    return ledger;
}

static void **entry(const weir__cl_ledger_t *ledger, uint64_t number) {
    return &ledger->events[number & (ledger->capacity - 1)];
}

void weir__cl_ledger_destroy(weir__cl_ledger_t *ledger) {
    for (; ledger->first < ledger->next; ledger->first++)
        (void)ledger->api->clReleaseEvent(*entry(ledger, ledger->first));
    uv_mutex_destroy(&ledger->lock);
    free(ledger->events);
    free(ledger);
}

static void note_failure(weir__cl_ledger_t *ledger, int status, uint64_t number) {
    if (status == WEIR__CL_COMPLETE || (ledger->failure != 0 && ledger->failed_at <= number)) return;
    ledger->failure = status;
    ledger->failed_at = number;
}

static int settle_locked(weir__cl_ledger_t *ledger, uint64_t number) {
    for (; ledger->first < ledger->next && ledger->first <= number; ledger->first++) {
        int status = 0;
        int code = weir__cl_read_status(ledger->api, *entry(ledger, ledger->first), &status);
        if (code != 0 || status > WEIR__CL_COMPLETE) return code;
        note_failure(ledger, status, ledger->first);
        if (status < 0) break;
        (void)ledger->api->clReleaseEvent(*entry(ledger, ledger->first));
    }
    return 0;
}

static bool grow(weir__cl_ledger_t *ledger) {
    uint64_t capacity = weir__max(2 * ledger->capacity, FIRST_CAPACITY);
    void **events = malloc(capacity * sizeof *events);
    if (events == NULL) return false;
    for (uint64_t number = ledger->first; number < ledger->next; number++)
        events[number & (capacity - 1)] = *entry(ledger, number);
    free(ledger->events);
    ledger->events = events;
    ledger->capacity = capacity;
    return true;
}

static bool has_room(const weir__cl_ledger_t *ledger, uint64_t count) {
    return ledger->next - ledger->first + count <= ledger->capacity;
}

static bool make_room_locked(weir__cl_ledger_t *ledger, uint64_t count) {
    if (!has_room(ledger, count)) (void)settle_locked(ledger, UINT64_MAX);
    return has_room(ledger, count) || grow(ledger);
}

weir_status_t weir__cl_ledger_reserve(weir__cl_ledger_t *ledger) {
    weir__mutex_lock(&ledger->lock);
    bool made = make_room_locked(ledger, 1);
    weir__mutex_unlock(&ledger->lock);
    return made ? WEIR_OK : WEIR__NO_MEMORY("a command's event");
}

uint64_t weir__cl_ledger_add(weir__cl_ledger_t *ledger, void *event) {
    weir__mutex_lock(&ledger->lock);
    uint64_t number = ledger->next++;
    *entry(ledger, number) = event;
    weir__mutex_unlock(&ledger->lock);
    return number;
}

void weir__cl_ledger_keep(weir__cl_ledger_t *ledger, void *event) {
    weir__mutex_lock(&ledger->lock);
    bool made = make_room_locked(ledger, 2); /* another thread may have reserved one */
    if (made) *entry(ledger, ledger->next++) = event;
    weir__mutex_unlock(&ledger->lock);
    if (!made) (void)ledger->api->clReleaseEvent(event);
}

void weir__cl_ledger_fail(weir__cl_ledger_t *ledger, int status) {
    if (ledger == NULL) return;
    weir__mutex_lock(&ledger->lock);
    (void)settle_locked(ledger, UINT64_MAX);
    note_failure(ledger, status, ledger->first);
    weir__mutex_unlock(&ledger->lock);
}

void weir__cl_ledger_fail_next(weir__cl_ledger_t *ledger, int status) {
    weir__mutex_lock(&ledger->lock);
    note_failure(ledger, status, ledger->next);
    weir__mutex_unlock(&ledger->lock);
}

int weir__cl_ledger_settle(weir__cl_ledger_t *ledger, uint64_t number, int *status) {
    if (ledger == NULL) return 0;
    weir__mutex_lock(&ledger->lock);
    int code = settle_locked(ledger, number);
    if (ledger->failure != 0 && ledger->failed_at <= number) *status = ledger->failure;
    weir__mutex_unlock(&ledger->lock);
    return code;
}
