/* What the files of this folder share. Functions that end in _locked need the pool's lock. */
#ifndef WEIR_CORE_POOL_PRIVATE_H
#define WEIR_CORE_POOL_PRIVATE_H

#include "base/thread.h"
#include "core/pool/pool.h"
#include "core/recovery/stages.h"
#include "core/stream/import.h"
#include "core/wait/wait.h"

/* An empty slot is one for which the driver refused a native stream. */
typedef enum { HELD, DRAINING, IDLE, EMPTY, STATES } state_t;

struct weir__pool_slot {
    weir__link_t link; /* in the list for its state; first */
    weir__stream_t *stream;
    weir__pool_slot_t *next; /* of all the pool's slots, or all its imports */
    state_t state;
};

/* A thread that waits for a slot. */
typedef struct {
    weir__link_t link; /* first */
    weir__sleeper_t sleeper;
    bool retries; /* it wakes of itself */
} acquirer_t;

struct weir__pool {
    /* The idle slot that each thread released last, which it takes again without the lock. It counts as held until it
     * is gathered. A releaser stores it and then reads `searchers`; a searcher raises that and then gathers. */
    struct {
        _Alignas(WEIR__CACHE_LINE) _Atomic(weir__pool_slot_t *) slot;
    } cached[WEIR__SHARDS];
    _Alignas(WEIR__CACHE_LINE) _Atomic unsigned searchers;

    _Alignas(WEIR__CACHE_LINE) uv_mutex_t lock; /* guards the rest, and the slots */
    uint32_t size;
    uint32_t counts[STATES];
    weir__pool_slot_t *slots; /* newest first */
    weir__link_t idle[WEIR__PRIORITIES];
    weir__link_t draining;
    weir__link_t empty;
    weir__link_t acquirers;
    weir__pool_slot_t *imports;
    weir__link_t released_imports;
    weir__link_t unseen_imports; /* released too, and only another import of the native stream can see their end */
    struct {
        weir__stream_t **streams; /* NULL where not yet made */
        uint32_t next;
    } shared[WEIR__PRIORITIES];
};

#define SLOT_AT(link) ((weir__pool_slot_t *)(link))

weir_pool_info_t weir__pool_count_locked(const weir__device_t *device);

/* A new one, held. */
weir_status_t weir__pool_add_slot_locked(weir__device_t *device, weir_stream_kind_t kind, weir_priority_t priority,
                                         const char *name, weir__pool_slot_t **out);

/* Between these, every slot that has been released is in its list. */
void weir__pool_search_begin_locked(struct weir__pool *pool);
void weir__pool_search_end(struct weir__pool *pool);

/* This thread's cached slot, held, if that is idle and has the priority; else NULL. */
weir__pool_slot_t *weir__pool_take_cached(weir__device_t *device, const weir_acquire_options_t *options);

/* Gives a slot that nobody holds the flag that it deserves by what is known now. */
void weir__pool_refile_locked(weir__pool_slot_t *slot);

/* Each marks a slot as held and returns it, or returns NULL. */
weir__pool_slot_t *weir__pool_take_idle_locked(weir__device_t *device, weir_priority_t priority, const char *name);
weir__pool_slot_t *weir__pool_take_draining_locked(weir__device_t *device, const weir_acquire_options_t *options);

/* The same for a slot without a native stream, made if the pool is below its cap. OK, and NULL, if it is not. */
weir_status_t weir__pool_take_empty_locked(weir__device_t *device, const weir_acquire_options_t *options,
                                           weir__pool_slot_t **out);

#endif
