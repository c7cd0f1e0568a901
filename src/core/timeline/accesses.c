#include "core/timeline/private.h"

typedef struct weir__access {
    weir__range_t range;
    uint64_t value;
    bool writes;
} access_t;

/* Beyond twice the pending accesses and this many, the index is mostly of finished work, and is built anew. */
enum { INDEX_SLACK = 64 };

enum { MOST_ROOM_AT_REST = 4096 };

static weir__accesses_t *log_of(weir__timeline_t *timeline) {
    return &EDIT(timeline)->accesses;
}

/* ---- The log ---- */

WEIR__OUTLINED static bool make_room(weir__accesses_t *log, size_t count) {
    size_t pending = log->end - log->first;
    if (pending > 0) memmove(log->entries, log->entries + log->first, pending * sizeof *log->entries);
    log->indexed = weir__max(log->indexed, log->first) - log->first;
    log->first = 0;
    log->end = pending;
    size_t capacity = 2 * (pending + log->reserved + count);
    if (capacity <= log->capacity) return true;
    access_t *grown = reallocarray(log->entries, capacity, sizeof *grown);
    if (grown == NULL) {
        weir__error_set(0, "no host memory to keep track of the work's accesses");
        return false;
    }
    log->entries = grown;
    log->capacity = capacity;
    return true;
}

bool weir__accesses_reserve_locked(weir__timeline_t *timeline, size_t count) {
    weir__accesses_t *log = log_of(timeline);
    if (log->end + log->reserved + count > log->capacity && !make_room(log, count)) return false;
    log->reserved += count;
    return true;
}

void weir__accesses_add_locked(weir__timeline_t *timeline, const weir_access_t *accesses, size_t count) {
    weir__accesses_t *log = log_of(timeline);
    log->reserved -= count;
    if (accesses == NULL) return;
    for (const weir_access_t *access = accesses; access < accesses + count; access++) {
        log->entries[log->end] = (access_t){
            {(void *)access->address, access->size}, timeline->last_work, (access->flags & WEIR_ACCESS_WRITE) != 0};
        log->end += access->size > 0;
    }
    atomic_store_explicit(&timeline->stream->has_accesses, true, memory_order_release);
}

static void clear_index(weir__accesses_t *log) {
    weir__ranges_clear(&log->index, free);
    log->index_count = 0;
    log->indexed = log->first;
}

void weir__accesses_complete_locked(weir__timeline_t *timeline, uint64_t until) {
    weir__accesses_t *log = log_of(timeline);
    while (log->first < log->end && log->entries[log->first].value <= until) log->first++;
    if (log->first < log->end) return;
    log->first = log->end = 0;
    clear_index(log);
    atomic_store_explicit(&timeline->stream->has_accesses, false, memory_order_release);
    if (log->reserved > 0 || (log->capacity <= MOST_ROOM_AT_REST && until != UINT64_MAX)) return;
    free(log->entries);
    *log = (weir__accesses_t){0};
}

weir__sync_point_t weir__last_access_locked(weir__timeline_t *timeline, weir__range_t range) {
    const weir__accesses_t *log = log_of(timeline);
    for (size_t i = log->end; i-- > log->first;) {
        if (weir__range_common(log->entries[i].range, range).size > 0)
            return (weir__sync_point_t){timeline, log->entries[i].value, NULL};
    }
    return (weir__sync_point_t){timeline, 0, NULL};
}

/* ---- The index: the last write of each byte ---- */

static bool insert(weir__accesses_t *log, weir__range_t range, uint64_t value) {
    access_t *write = malloc(sizeof *write);
    if (write != NULL) *write = (access_t){range, value, true};
    bool added = write != NULL && weir__ranges_add(&log->index, &write->range);
    if (!added) free(write);
    log->index_count += added;
    return added;
}

static void erase(weir__accesses_t *log, access_t *write) {
    weir__ranges_remove(&log->index, &write->range);
    log->index_count--;
    free(write);
}

/* Takes the range out of an older write. One that only shrinks keeps its place in the tree. */
static bool cut(weir__accesses_t *log, access_t *older, weir__range_t range) {
    weir__range_t common = weir__range_common(older->range, range);
    weir__range_t before = {older->range.start, (size_t)((char *)common.start - (char *)older->range.start)};
    weir__range_t after = weir__range_after(older->range, common);
    if (before.size + after.size == 0) return erase(log, older), true;
    older->range = before.size > 0 ? before : after;
    return before.size == 0 || after.size == 0 || insert(log, after, older->value);
}

static bool index_write(weir__accesses_t *log, const access_t *write) {
    for (access_t *older; (older = weir__ranges_first_in(&log->index, write->range)) != NULL;) {
        if (!cut(log, older, write->range)) return false;
    }
    return insert(log, write->range, write->value);
}

static bool update_index(weir__accesses_t *log) {
    if (log->index_count > 2 * (log->end - log->first) + INDEX_SLACK) clear_index(log);
    for (log->indexed = weir__max(log->indexed, log->first); log->indexed < log->end; log->indexed++) {
        const access_t *access = &log->entries[log->indexed];
        if (access->writes && !index_write(log, access)) return clear_index(log), false;
    }
    return true;
}

/* A host function that has begun may have told the program that the device got that far. */
static bool is_pending(weir__timeline_t *timeline, uint64_t value) {
    return value < atomic_load(&timeline->failed_from) && value > atomic_load(&timeline->executed) &&
           value >= atomic_load(&timeline->last_called);
}

bool weir__first_write_locked(weir__timeline_t *timeline, weir__range_t range, weir__range_t *out) {
    weir__accesses_t *log = log_of(timeline);
    *out = (weir__range_t){0};
    if (!update_index(log)) return false;
    for (access_t *write; out->size == 0 && (write = weir__ranges_first_in(&log->index, range)) != NULL;) {
        if (is_pending(timeline, write->value)) {
            *out = weir__range_common(write->range, range);
        } else {
            erase(log, write);
        }
    }
    return true;
}
