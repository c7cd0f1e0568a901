#include "base/ranges.h"

#include <search.h>
#include <stdint.h>

/* Ranges that overlap compare equal. */
static int compare(const void *left, const void *right) {
    const weir__range_t *a = left;
    const weir__range_t *b = right;
    uintptr_t a_start = (uintptr_t)a->start;
    uintptr_t b_start = (uintptr_t)b->start;
    if (a_start < b_start) return b_start - a_start >= a->size ? -1 : 0;
    return a_start - b_start >= b->size ? 1 : 0;
}

bool weir__ranges_add(weir__ranges_t *ranges, weir__range_t *range) {
    void *const *node = tsearch(range, &ranges->root, compare);
    return node != NULL && *node == range;
}

void weir__ranges_remove(weir__ranges_t *ranges, weir__range_t *range) {
    (void)tdelete(range, &ranges->root, compare);
}

void weir__ranges_clear(weir__ranges_t *ranges, void (*dispose)(void *range)) {
    if (ranges->root != NULL) tdestroy(ranges->root, dispose);
    ranges->root = NULL;
}

void *weir__ranges_find(const weir__ranges_t *ranges, const void *address) {
    weir__range_t key = {(void *)address, 1};
    void *const *node = tfind(&key, &ranges->root, compare);
    return node != NULL ? *node : NULL;
}

/* The tree finds any range that overlaps. */
void *weir__ranges_first_in(const weir__ranges_t *ranges, weir__range_t within) {
    weir__range_t *first = NULL;
    for (void *const *node; (node = tfind(&within, &ranges->root, compare)) != NULL;) {
        first = *node;
        if ((uintptr_t)first->start <= (uintptr_t)within.start) break;
        within.size = (uintptr_t)first->start - (uintptr_t)within.start;
    }
    return first;
}
