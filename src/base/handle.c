#include "base/handle.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/thread.h"

#define LAST_GENERATION ((UINT64_C(1) << WEIR__GENERATION_BITS) - 1)
#define PREFIX_SHIFT (WEIR__INDEX_BITS + WEIR__GENERATION_BITS)
#define MOST_SLOTS (1U << WEIR__INDEX_BITS)

static _Atomic(weir__table_t *) tables_in_use[WEIR__HANDLE_KINDS];
static pthread_once_t setup_once = PTHREAD_ONCE_INIT;
static uint64_t copy; /* of the library, among those in the process */

/* The parent's objects may be locked by threads that the child lacks, so their slots are never touched again. */
static void disown_inherited_slots(void) {
    memset(weir__thread()->spare_slots, 0, sizeof weir__thread()->spare_slots);
    for (int kind = 0; kind < WEIR__HANDLE_KINDS; kind++) {
        weir__table_t *table = atomic_load(&tables_in_use[kind]);
        if (table == NULL) continue;
        table->inherited = atomic_load(&table->used);
        atomic_store(&table->free_head, 0);
    }
}

/* No other code in the process gets the same key. The first release's handles have 0 in its place. */
static void set_up(void) {
    pthread_key_t key = 0;
    copy = pthread_key_create(&key, NULL) == 0 ? key % ((1U << WEIR__COPY_BITS) - 1) + 1 : 0;
    (void)pthread_atfork(NULL, NULL, disown_inherited_slots);
}

static uint64_t next_head(uint64_t head, uint32_t link) {
    return ((head >> 32) + 1) << 32 | link;
}

static weir__slot_t *pop_free(weir__table_t *table) {
    uint64_t head = atomic_load(&table->free_head);
    while ((uint32_t)head != 0) {
        weir__slot_t *slot = weir__slot_at(table, (uint32_t)head - 1);
        uint32_t link = atomic_load_explicit(&slot->next_free, memory_order_relaxed);
        if (atomic_compare_exchange_weak(&table->free_head, &head, next_head(head, link))) return slot;
    }
    return NULL;
}

static bool provide_chunk(weir__table_t *table, unsigned chunk) {
    if (atomic_load(&table->chunks[chunk]) != NULL) return true;
    char *slots = weir__alloc_lines(table->object_size << (chunk + WEIR__FIRST_CHUNK_BITS));
    char *none = NULL;
    if (slots == NULL) return false;
    if (!atomic_compare_exchange_strong(&table->chunks[chunk], &none, slots)) free(slots);
    return true;
}

static weir__slot_t *take_fresh(weir__table_t *table) {
    (void)pthread_once(&setup_once, set_up);
    atomic_store_explicit(&table->prefix, (uint64_t)table->kind << WEIR__COPY_BITS | copy, memory_order_relaxed);
    atomic_store(&tables_in_use[table->kind], table);

    uint32_t index = atomic_load(&table->used);
    do {
        if (index == MOST_SLOTS || !provide_chunk(table, weir__chunk_of(index))) return NULL;
    } while (!atomic_compare_exchange_weak(&table->used, &index, index + 1));

    weir__slot_t *slot = weir__slot_at(table, index);
    slot->index = index;
    slot->table = table;
    return slot;
}

WEIR__OUTLINED static weir__slot_t *take_from_table(weir__table_t *table) {
    weir__slot_t *slot = pop_free(table);
    if (slot == NULL) slot = take_fresh(table);
    if (slot == NULL) weir__error_set(0, "no room for another %s handle", table->noun);
    return slot;
}

void *weir__slot_take(weir__table_t *table, const void *owner) {
    weir__slot_t **spare = &weir__thread()->spare_slots[table->kind];
    weir__slot_t *slot = *spare != NULL ? *spare : take_from_table(table);
    if (slot == NULL) return NULL;
    *spare = NULL;
    slot->owner = owner;
    uint64_t generation = (atomic_load_explicit(&slot->state, memory_order_relaxed) >> WEIR__GENERATION_SHIFT) + 1;
    atomic_store_explicit(&slot->state, generation << WEIR__GENERATION_SHIFT, memory_order_relaxed);
    return slot;
}

WEIR__OUTLINED static void push_free(weir__slot_t *slot) {
    uint64_t head = atomic_load(&slot->table->free_head);
    do {
        atomic_store_explicit(&slot->next_free, (uint32_t)head, memory_order_relaxed);
    } while (!atomic_compare_exchange_weak(&slot->table->free_head, &head, next_head(head, slot->index + 1)));
}

static void free_spares(void) {
    for (int kind = 0; kind < WEIR__HANDLE_KINDS; kind++) {
        if (weir__thread()->spare_slots[kind] != NULL) push_free(weir__thread()->spare_slots[kind]);
        weir__thread()->spare_slots[kind] = NULL;
    }
}

void weir__slot_give_back(weir__slot_t *slot) {
    slot->owner = NULL;
    /* A slot that has used up its generations rests for good, so that no handle is issued twice. A tag may take one
     * more. */
    if (atomic_load_explicit(&slot->state, memory_order_relaxed) >> WEIR__GENERATION_SHIFT >= LAST_GENERATION - 1)
        return;
    weir__slot_t **spare = &weir__thread()->spare_slots[slot->table->kind];
    if (*spare == NULL && weir__thread_at_exit(&weir__thread()->spare_slots_hook, free_spares)) {
        *spare = slot;
    } else {
        push_free(slot);
    }
}

static uint64_t compose_id(const weir__table_t *table, uint64_t state, uint32_t index) {
    return atomic_load_explicit(&table->prefix, memory_order_relaxed) << PREFIX_SHIFT |
           (state >> WEIR__GENERATION_SHIFT) << WEIR__INDEX_BITS | index;
}

uint64_t weir__slot_id(const weir__slot_t *slot) {
    return compose_id(slot->table, atomic_load_explicit(&slot->state, memory_order_relaxed), slot->index);
}

void weir__slot_publish(weir__slot_t *slot) {
    atomic_fetch_add(&slot->state, WEIR__LIVE + 1);
}

void weir__slot_publish_unretained(weir__slot_t *slot) {
    atomic_fetch_add(&slot->state, WEIR__LIVE);
}

WEIR__HOT void weir__slot_finalize(weir__slot_t *slot) {
    slot->table->finalize(slot);
    weir__slot_give_back(slot);
}

bool weir__handle_invalidate(weir__table_t *table, uint64_t id) {
    return weir__handle_invalidate_with(weir__handle_slot(table, id), id, table->finalize);
}

bool weir__slot_invalidate(weir__slot_t *slot) {
    return (atomic_fetch_and(&slot->state, ~WEIR__LIVE) & WEIR__LIVE) != 0;
}

void weir__slot_retain(weir__slot_t *slot) {
    atomic_fetch_add_explicit(&slot->state, 1, memory_order_relaxed);
}

void *weir__handle_retain(weir__table_t *table, uint64_t id) {
    weir__slot_t *slot = weir__handle_slot(table, id);
    if (slot == NULL) return NULL;
    uint64_t state = atomic_load(&slot->state);
    while (weir__state_is_live(state, id)) {
        if (atomic_compare_exchange_weak(&slot->state, &state, state + 1)) return slot;
    }
    return NULL;
}

bool weir__handle_was_issued(weir__table_t *table, uint64_t id) {
    const weir__slot_t *slot = weir__handle_slot(table, id);
    uint64_t generation = weir__handle_generation(id);
    return slot != NULL && generation != 0 && generation <= atomic_load(&slot->state) >> WEIR__GENERATION_SHIFT;
}

weir_status_t weir__handle_refuse(weir__table_t *table, uint64_t id) {
    if (id == 0) return WEIR__FAIL(WEIR_ERROR_STALE_HANDLE, "the %s handle is zero", table->noun);
    if (id >> PREFIX_SHIFT == atomic_load(&table->prefix) && weir__handle_index(id) < table->inherited) {
        return WEIR__FAIL(WEIR_ERROR_FORKED, "the %s handle was inherited through fork; open a runtime in this process",
                          table->noun);
    }
    if (weir__handle_was_issued(table, id)) {
        return WEIR__FAIL(WEIR_ERROR_STALE_HANDLE,
                          "the %s handle is gone: it was released or destroyed, or its runtime was closed",
                          table->noun);
    }
    bool foreign = id >> PREFIX_SHIFT != 0 && id >> (PREFIX_SHIFT + WEIR__COPY_BITS) == table->kind &&
                   id >> PREFIX_SHIFT != atomic_load(&table->prefix);
    return WEIR__FAIL(WEIR_ERROR_STALE_HANDLE, "0x%" PRIx64 " is no %s handle%s", id, table->noun,
                      foreign ? " of this copy of libweir; the process may have loaded another" : "");
}

weir__table_t *weir__table_of(weir__handle_kind_t kind) {
    return atomic_load(&tables_in_use[kind]);
}

void weir__table_visit(weir__table_t *table, const void *owner, void (*visit)(void *object, void *arg), void *arg) {
    for (uint32_t index = table->inherited; index < atomic_load(&table->used); index++) {
        uint64_t state = atomic_load(&weir__slot_at(table, index)->state);
        weir__slot_t *slot = weir__handle_retain(table, compose_id(table, state, index));
        if (slot == NULL) continue;
        if (owner == WEIR__ANY_OWNER || slot->owner == owner) visit(slot, arg);
        weir__slot_release(slot);
    }
}
