/* A set of address ranges that do not overlap. The caller owns the ranges, and provides the lock. */
#ifndef WEIR_BASE_RANGES_H
#define WEIR_BASE_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    void *start;
    size_t size;
} weir__range_t;

typedef struct {
    void *root;
} weir__ranges_t;

/* False if memory runs out or the range overlaps another. */
bool weir__ranges_add(weir__ranges_t *ranges, weir__range_t *range);
void weir__ranges_remove(weir__ranges_t *ranges, weir__range_t *range);

/* Removes them all, and passes each to `dispose`. */
void weir__ranges_clear(weir__ranges_t *ranges, void (*dispose)(void *range));

/* These give the struct that starts with the range, or NULL. */
void *weir__ranges_find(const weir__ranges_t *ranges, const void *address);
void *weir__ranges_first_in(const weir__ranges_t *ranges, weir__range_t within); /* which is not empty */

/* The bytes from an address inside the range to its end. */
static inline size_t weir__range_room(const weir__range_t *range, const void *address) {
    return range->size - (size_t)((const char *)address - (const char *)range->start);
}

/* What the two share. It may be empty. */
static inline weir__range_t weir__range_common(weir__range_t a, weir__range_t b) {
    void *start = (uintptr_t)a.start > (uintptr_t)b.start ? a.start : b.start;
    uintptr_t a_end = (uintptr_t)a.start + a.size;
    uintptr_t b_end = (uintptr_t)b.start + b.size;
    uintptr_t end = a_end < b_end ? a_end : b_end;
    return (weir__range_t){start, end > (uintptr_t)start ? end - (uintptr_t)start : 0};
}

/* The rest of a range, behind a part of it. */
static inline weir__range_t weir__range_after(weir__range_t whole, weir__range_t part) {
    char *start = (char *)part.start + part.size;
    return (weir__range_t){start, weir__range_room(&whole, start)};
}

#endif
