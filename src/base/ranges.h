/* A set of address ranges that do not overlap. The caller owns the ranges, and provides the lock. */
#ifndef WEIR_BASE_RANGES_H
#define WEIR_BASE_RANGES_H

#include <stdbool.h>
#include <stddef.h>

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

/* These give the struct that starts with the range, or NULL. */
void *weir__ranges_find(const weir__ranges_t *ranges, const void *address);
void *weir__ranges_first_in(const weir__ranges_t *ranges, weir__range_t within); /* which is not empty */
void *weir__ranges_any(const weir__ranges_t *ranges);

/* The bytes from an address inside the range to its end. */
static inline size_t weir__range_room(const weir__range_t *range, const void *address) {
    return range->size - (size_t)((const char *)address - (const char *)range->start);
}

#endif
