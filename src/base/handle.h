/* Handles: kind, copy of the library, generation and index in one word, over slots whose memory is never given back.
 *
 * An object that has a handle starts with a slot. Retaining the handle keeps the object; invalidating it makes the
 * handle stale at once, and the object is finalised with its last release. Nothing here takes a lock. Since slots
 * outlive their objects, a reader may also just look one up: load atomic fields, then check that it is still live. */
#ifndef WEIR_BASE_HANDLE_H
#define WEIR_BASE_HANDLE_H

#include <stdatomic.h>
#include <weir/weir.h>

#include "base/cache.h"
#include "base/hints.h"

typedef enum {
    WEIR__HANDLE_ALLOCATOR,
    WEIR__HANDLE_RUNTIME,
    WEIR__HANDLE_DEVICE,
    WEIR__HANDLE_DEVICE_SHARD,
    WEIR__HANDLE_STREAM,
    WEIR__HANDLE_EVENT,
    WEIR__HANDLE_GRAPH,
    WEIR__HANDLE_CONVERTER,
    WEIR__HANDLE_NOTIFIER, /* close ends the kinds up to here, in this order */
    WEIR__HANDLE_HOLD,
    WEIR__HANDLE_TRACE,
    WEIR__HANDLE_MONITOR,
    WEIR__HANDLE_UV,
    WEIR__HANDLE_SIM_GATE,
    WEIR__HANDLE_SIM_STREAM,
    WEIR__HANDLE_SIM_EVENT,
    WEIR__HANDLE_TOKEN,
    WEIR__HANDLE_KINDS
} weir__handle_kind_t;

enum {
    WEIR__INDEX_BITS = 24,
    WEIR__GENERATION_BITS = 24,
    WEIR__KIND_BITS = 5,
    WEIR__COPY_BITS = 10,
    WEIR__GENERATION_SHIFT = 64 - WEIR__GENERATION_BITS, /* in a slot's state */
    WEIR__FIRST_CHUNK_BITS = 5,                          /* each chunk of slots is twice the one before */
    WEIR__CHUNKS = WEIR__INDEX_BITS - WEIR__FIRST_CHUNK_BITS + 1
};

_Static_assert(WEIR__HANDLE_KINDS <= 1 << WEIR__KIND_BITS, "a handle must hold its kind");
_Static_assert(WEIR__KIND_BITS + WEIR__COPY_BITS + WEIR__GENERATION_BITS + WEIR__INDEX_BITS < 64,
               "frameworks keep handles in signed integers");

#define WEIR__LIVE (UINT64_C(1) << (WEIR__GENERATION_SHIFT - 1))
#define WEIR__REFERENCES (WEIR__LIVE - 1)

typedef struct weir__table weir__table_t;

typedef struct {
    /* generation | live | references. Publishing releases the object to those who retain it or look
     * it up; a release passes it to the finaliser. Sequentially consistent, so that "publish, then see if closed" meets
     * "close, then sweep". */
    _Atomic uint64_t state;
    _Atomic uint32_t next_free; /* index + 1; ordered by the table's free_head */
    uint32_t index;
    weir__table_t *table;
    const void *owner; /* what weir__table_visit selects by */
} weir__slot_t;

struct weir__table {
    weir__handle_kind_t kind;
    const char *noun;
    size_t object_size; /* whole cache lines, so that threads with objects of their own share none */
    void (*finalize)(void *object);
    _Atomic uint64_t prefix;              /* of its handles: kind and copy; 0 until it has had one; relaxed */
    _Atomic(char *) chunks[WEIR__CHUNKS]; /* set once, released to look-ups */
    uint32_t inherited;                   /* slots below this came through a fork; written only in the fresh child */
    _Alignas(WEIR__CACHE_LINE) _Atomic uint32_t used;
    _Atomic uint64_t free_head; /* change count | index + 1; a push releases the slot to the next pop */
};

#define WEIR__TABLE(handle_kind, what, type, finalizer)                                                                \
    { .kind = (handle_kind), .noun = (what), .object_size = WEIR__WHOLE_LINES(sizeof(type)), .finalize = (finalizer) }

/* An unpublished object, with whatever its last user left in it, or NULL with the error set. */
void *weir__slot_take(weir__table_t *table, const void *owner);

/* Gives back an object that was never published, without finalising it. */
void weir__slot_give_back(weir__slot_t *slot);

/* The handle that a taken or retained object has, or will have. */
uint64_t weir__slot_id(const weir__slot_t *slot);

/* Makes the handle live, and leaves the object retained once for the caller. */
void weir__slot_publish(weir__slot_t *slot);

/* The same without that: the object may be gone by the time that this returns. */
void weir__slot_publish_unretained(weir__slot_t *slot);

/* Makes a handle stale. True for the one caller that did it. */
bool weir__handle_invalidate(weir__table_t *table, uint64_t id);

/* Makes the handle of a retained object stale. True for the one caller that did it. */
bool weir__slot_invalidate(weir__slot_t *slot);

void weir__slot_retain(weir__slot_t *slot); /* one more reference to a retained object */

/* For the thread that finds a slot neither live nor retained. */
WEIR__OUTLINED void weir__slot_finalize(weir__slot_t *slot);

static inline void weir__slot_release(weir__slot_t *slot) {
    uint64_t before = atomic_fetch_sub(&slot->state, 1);
    if ((before & (WEIR__LIVE | WEIR__REFERENCES)) == 1) weir__slot_finalize(slot);
}

/* The retained object, or NULL; weir__handle_refuse then says why. */
void *weir__handle_retain(weir__table_t *table, uint64_t id);

/* Sets the error for a handle that is not live. Gives STALE_HANDLE or FORKED. */
WEIR__COLD weir_status_t weir__handle_refuse(weir__table_t *table, uint64_t id);

/* Whether this process once issued the handle. */
bool weir__handle_was_issued(weir__table_t *table, uint64_t id);

/* NULL until it has had an object. */
weir__table_t *weir__table_of(weir__handle_kind_t kind);

#define WEIR__ANY_OWNER NULL

/* Calls `visit` on each live object of that owner, retained. */
void weir__table_visit(weir__table_t *table, const void *owner, void (*visit)(void *object, void *arg), void *arg);

static inline uint32_t weir__handle_index(uint64_t id) {
    return (uint32_t)(id & ((1U << WEIR__INDEX_BITS) - 1));
}

static inline uint64_t weir__handle_generation(uint64_t id) {
    return (id >> WEIR__INDEX_BITS) & ((UINT64_C(1) << WEIR__GENERATION_BITS) - 1);
}

/* One bit that a taken slot's handle carries for its owner: the generation's lowest. */
static inline void weir__slot_tag(weir__slot_t *slot, bool tag) {
    uint64_t state = atomic_load_explicit(&slot->state, memory_order_relaxed);
    uint64_t step = ((state >> WEIR__GENERATION_SHIFT) ^ tag) & 1;
    atomic_store_explicit(&slot->state, state + (step << WEIR__GENERATION_SHIFT), memory_order_relaxed);
}

static inline bool weir__handle_tag(uint64_t id) {
    return (weir__handle_generation(id) & 1) != 0;
}

/* A handle in 48 bits, without what all of its table's share; and back. */
static inline uint64_t weir__handle_shorten(uint64_t id) {
    return id & ((UINT64_C(1) << (WEIR__INDEX_BITS + WEIR__GENERATION_BITS)) - 1);
}

static inline uint64_t weir__handle_restore(weir__table_t *table, uint64_t shortened) {
    uint64_t prefix = atomic_load_explicit(&table->prefix, memory_order_relaxed);
    return prefix << (WEIR__INDEX_BITS + WEIR__GENERATION_BITS) | weir__handle_shorten(shortened);
}

static inline unsigned weir__chunk_of(uint32_t index) {
    return 31U - (unsigned)__builtin_clz((index >> WEIR__FIRST_CHUNK_BITS) + 1);
}

static inline weir__slot_t *weir__slot_in(weir__table_t *table, unsigned chunk, uint32_t index) {
    char *slots = atomic_load_explicit(&table->chunks[chunk], memory_order_acquire);
    size_t first = (((size_t)1 << chunk) - 1) << WEIR__FIRST_CHUNK_BITS;
    return slots != NULL ? (void *)(slots + (index - first) * table->object_size) : NULL;
}

/* Most handles are in the first chunk, and finding the highest bit is slow on AMD's processors before Zen 4. */
static inline weir__slot_t *weir__slot_at(weir__table_t *table, uint32_t index) {
    if (__builtin_expect(index >> WEIR__FIRST_CHUNK_BITS == 0, 1)) return weir__slot_in(table, 0, index);
    return weir__slot_in(table, weir__chunk_of(index), index);
}

/* The slot that a handle points at, live or not, or NULL. */
static inline weir__slot_t *weir__handle_slot(weir__table_t *table, uint64_t id) {
    if (id >> (WEIR__INDEX_BITS + WEIR__GENERATION_BITS) != atomic_load_explicit(&table->prefix, memory_order_relaxed))
        return NULL;
    return weir__handle_index(id) >= table->inherited ? weir__slot_at(table, weir__handle_index(id)) : NULL;
}

static inline bool weir__state_is_live(uint64_t state, uint64_t id) {
    return state / WEIR__LIVE == (weir__handle_generation(id) << 1 | 1);
}

static inline bool weir__slot_is_live(const weir__slot_t *slot, uint64_t id) {
    return weir__state_is_live(atomic_load(&slot->state), id);
}

/* weir__handle_invalidate for a hot path, which has the handle's slot, or NULL, and knows the table's finaliser. */
static inline bool weir__handle_invalidate_with(weir__slot_t *slot, uint64_t id, void (*finalize)(void *object)) {
    uint64_t state = slot != NULL ? atomic_load(&slot->state) : 0;
    do {
        if (!weir__state_is_live(state, id)) return false;
    } while (!atomic_compare_exchange_weak(&slot->state, &state, state & ~WEIR__LIVE));
    if ((state & WEIR__REFERENCES) != 0) return true;
    finalize(slot);
    weir__slot_give_back(slot);
    return true;
}

/* The object of a live handle, not retained, or NULL. */
static inline void *weir__handle_lookup(weir__table_t *table, uint64_t id) {
    weir__slot_t *slot = weir__handle_slot(table, id);
    return slot != NULL && weir__slot_is_live(slot, id) ? slot : NULL;
}

#endif
