/* The runtime's memory, and the handles that keep it. */
#ifndef WEIR_CORE_API_RUNTIME_H
#define WEIR_CORE_API_RUNTIME_H

#include "base/thread.h"
#include "core/driver/driver.h"

/* Its devices and streams live as long as it does, and every handle keeps it. */
typedef struct weir__runtime {
    weir__driver_t driver; /* first */
    uint64_t handle;
    _Atomic size_t references;
    uv_thread_t reaper;
    _Atomic uint32_t reaping; /* close.c's; a futex, by which the reaper releases its work */
    _Atomic size_t holds;     /* and close.c's flag; whoever ends the last acquires the close's work */
    struct weir__runtime *next_abandoned;
} weir__runtime_t;

static inline weir__runtime_t *weir__runtime_of(const weir__device_t *device) {
    return (weir__runtime_t *)device->driver;
}

/* The start of every object of the core that has a handle. */
typedef struct {
    weir__slot_t slot;
    weir__runtime_t *runtime; /* retained, unless the parent keeps it */
    weir__slot_t *parent;     /* retained, or NULL */
} weir__handle_t;

/* What a device's handle stands for. Its fields may be looked up. */
typedef struct {
    weir__handle_t handle;
    _Atomic uint64_t default_stream;
    _Atomic uint64_t shards[WEIR__SHARDS];
} weir__device_entry_t;

/* Events, leases and calls retain one of these in its place, so that threads do not meet at one count. */
typedef struct {
    weir__handle_t handle;
    weir__device_t *device;
} weir__device_handle_t;

extern weir__table_t weir__runtime_handles; /* of weir__handle_t */
extern weir__table_t weir__device_entries;  /* of weir__device_entry_t */
extern weir__table_t weir__device_shards;   /* of weir__device_handle_t */

/* This thread's shard of a live device, retained, or NULL. */
static inline weir__device_handle_t *weir__device_retain(uint64_t id) {
    const weir__device_entry_t *entry = (void *)weir__handle_slot(&weir__device_entries, id);
    if (entry == NULL) return NULL;
    uint64_t shard = atomic_load(&entry->shards[weir__thread_shard()]);
    return weir__slot_is_live(&entry->handle.slot, id) ? weir__handle_retain(&weir__device_shards, shard) : NULL;
}

void weir__runtime_retain(weir__runtime_t *runtime);
void weir__runtime_release(weir__runtime_t *runtime); /* makes no driver call, even if it is the last */

/* Marks the runtime closed and makes all its handles stale. */
void weir__runtime_end_handles(weir__runtime_t *runtime);

/* An unpublished object, or NULL with the error set. Its table's finaliser must end with weir__handle_finalize. */
void *weir__handle_take(weir__table_t *table, weir__runtime_t *runtime);

/* The same with the device's handle as its parent. Unless it fails, it takes over the caller's reference. */
void *weir__handle_take_under(weir__table_t *table, weir__device_handle_t *retained);

void weir__handle_finalize(void *object);
void weir__handle_discard(weir__handle_t *handle); /* one that was never published */

/* Makes the handle live. If the runtime has closed meanwhile, finalises it instead and gives STALE_HANDLE. */
weir_status_t weir__handle_publish(weir__handle_t *handle, uint64_t *out_id);

static inline void weir__handle_release(void *object) {
    weir__slot_release(object);
}

/* INVALID_ARGUMENT unless the two are the same. */
weir_status_t weir__check_same_runtime(const weir__runtime_t *a, const weir__runtime_t *b, const char *what);

/* Declares `name` as the retained object of a handle, or ends the public call. */
#define WEIR__RETAIN(type, name, table, value)                                                                         \
    type *const name = weir__handle_retain(&(table), (value).id);                                                      \
    if ((name) == NULL) return WEIR__FINISH(weir__handle_refuse(&(table), (value).id))

#define WEIR__RETAIN_RUNTIME(name, value) WEIR__RETAIN(weir__handle_t, name, weir__runtime_handles, value)
#define WEIR__RETAIN_DEVICE(name, value)                                                                               \
    weir__device_handle_t *const name = weir__device_retain((value).id);                                               \
    if ((name) == NULL) return WEIR__FINISH(weir__handle_refuse(&weir__device_entries, (value).id))

/* Ends a public call that retained a device: names the device in any error, and releases it. */
weir_status_t weir__finish_device(const char *call, weir__device_handle_t *retained, weir_status_t status);
#define WEIR__FINISH_DEVICE(retained, status) weir__finish_device(__func__, retained, status)

#endif
