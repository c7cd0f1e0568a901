#include "observe/shadow.h"

#include <stdlib.h>

enum { FEWEST_BETWEEN_SWEEPS = 1024 };

typedef struct {
    weir__range_t range;
    weir__link_t link;
    size_t count;
    weir__touch_t *touches;
} span_t;

void weir__work_release(weir__work_t *work) {
    if (--work->references == 0) free(work);
}

static uintptr_t start_of(weir__range_t range) {
    return (uintptr_t)range.start;
}

static uintptr_t end_of(weir__range_t range) {
    return (uintptr_t)range.start + range.size;
}

static weir__range_t between(uintptr_t start, uintptr_t end) {
    return (weir__range_t){(void *)start, end - start}; /* NOLINT(performance-no-int-to-ptr): never followed */
}

static span_t *first_in(const weir__shadow_t *shadow, uintptr_t start, uintptr_t end) {
    return start < end ? weir__ranges_first_in(&shadow->tree, between(start, end)) : NULL;
}

void weir__shadow_init(weir__shadow_t *shadow) {
    *shadow = (weir__shadow_t){.sweep_at = FEWEST_BETWEEN_SWEEPS};
    weir__list_init(&shadow->spans);
}

static void remove_span(weir__shadow_t *shadow, span_t *span) {
    weir__ranges_remove(&shadow->tree, &span->range);
    weir__list_remove(&span->link);
    shadow->count--;
    while (span->count > 0) weir__work_release(span->touches[--span->count].work);
    free(span->touches);
    free(span);
}

static void keep_newest(weir__shadow_t *shadow, size_t count) {
    for (weir__link_t *link = shadow->spans.next, *next; shadow->count > count; link = next) {
        next = link->next;
        remove_span(shadow, WEIR__CONTAINER(link, span_t, link));
    }
}

void weir__shadow_free(weir__shadow_t *shadow) {
    keep_newest(shadow, 0);
}

/* With the history of `like`, if there is one. */
static span_t *add_span(weir__shadow_t *shadow, weir__range_t range, const span_t *like) {
    size_t count = like != NULL ? like->count : 0;
    span_t *span = malloc(sizeof *span);
    weir__touch_t *touches = malloc((count + 1) * sizeof *touches);
    if (span != NULL) *span = (span_t){range, .touches = touches};
    if (span == NULL || touches == NULL || !weir__ranges_add(&shadow->tree, &span->range)) {
        free(span);
        free(touches);
        return NULL;
    }
    for (; span->count < count; span->count++) {
        touches[span->count] = like->touches[span->count];
        touches[span->count].work->references++;
    }
    weir__list_append(&shadow->spans, &span->link);
    shadow->count++;
    return span;
}

/* Makes sure that no span crosses the address. */
static bool cut_at(weir__shadow_t *shadow, uintptr_t address) {
    span_t *span = weir__ranges_find(&shadow->tree, between(address, address).start);
    if (span == NULL || start_of(span->range) == address) return true;
    weir__range_t whole = span->range;
    span->range = between(start_of(whole), address);
    if (add_span(shadow, between(address, end_of(whole)), span) != NULL) return true;
    span->range = whole;
    return false;
}

void weir__shadow_visit(const weir__shadow_t *shadow, weir__range_t range,
                        void (*visit)(const weir__touch_t *touch, weir__range_t part, void *arg), void *arg) {
    uintptr_t at = start_of(range);
    for (const span_t *span; (span = first_in(shadow, at, end_of(range))) != NULL; at = end_of(span->range)) {
        weir__range_t part =
            between(weir__max(at, start_of(span->range)), weir__min(end_of(range), end_of(span->range)));
        for (size_t i = 0; i < span->count; i++) visit(&span->touches[i], part, arg);
    }
}

bool weir__shadow_erase(weir__shadow_t *shadow, weir__range_t range) {
    if (!cut_at(shadow, start_of(range)) || !cut_at(shadow, end_of(range))) return false;
    for (span_t *span; (span = first_in(shadow, start_of(range), end_of(range))) != NULL;) remove_span(shadow, span);
    return true;
}

/* Whatever would race with an earlier touch of the same stream races with a later one that does as much. Another
 * stream's touch stays even if the new one follows it, since a recovery may drop the wait between them. */
static void drop_needless(span_t *span, const weir__touch_t *newer) {
    size_t kept = 0;
    for (size_t i = 0; i < span->count; i++) {
        weir__touch_t touch = span->touches[i];
        bool superseded =
            newer != NULL && newer->work->tick.line == touch.work->tick.line && (newer->writes || !touch.writes);
        if (superseded || weir__clock_covers(NULL, touch.work->tick)) {
            weir__work_release(touch.work);
        } else {
            span->touches[kept++] = touch;
        }
    }
    span->count = kept;
}

static void sweep(weir__shadow_t *shadow) {
    for (weir__link_t *link = shadow->spans.next, *next; link != &shadow->spans; link = next) {
        span_t *span = WEIR__CONTAINER(link, span_t, link);
        next = link->next;
        drop_needless(span, NULL);
        if (span->count == 0) remove_span(shadow, span);
    }
    if (shadow->count >= WEIR__MOST_SPANS) {
        keep_newest(shadow, WEIR__MOST_SPANS / 2);
        shadow->has_forgotten = true;
    }
    shadow->sweep_at = weir__min(2 * shadow->count + FEWEST_BETWEEN_SWEEPS,
                                 weir__max(WEIR__MOST_SPANS, shadow->count + WEIR__MOST_SPANS / 4));
}

static bool touch_span(weir__shadow_t *shadow, span_t *span, weir__touch_t touch) {
    drop_needless(span, &touch);
    weir__touch_t *grown = realloc(span->touches, (span->count + 1) * sizeof *grown);
    if (grown == NULL) return false;
    span->touches = grown;
    span->touches[span->count++] = touch;
    touch.work->references++;
    weir__list_remove(&span->link);
    weir__list_append(&shadow->spans, &span->link);
    return true;
}

static bool have_one_history(const span_t *a, const span_t *b) {
    bool same = a->count == b->count;
    for (size_t i = 0; i < a->count && same; i++)
        same = a->touches[i].work == b->touches[i].work && a->touches[i].index == b->touches[i].index;
    return same;
}

bool weir__shadow_add(weir__shadow_t *shadow, weir__range_t range, weir__touch_t touch) {
    uintptr_t end = end_of(range);
    if (shadow->count >= shadow->sweep_at) sweep(shadow);
    if (!cut_at(shadow, start_of(range)) || !cut_at(shadow, end)) return false;
    span_t *before = NULL;
    for (uintptr_t at = start_of(range); at < end; at = end_of(before->range)) {
        span_t *span = first_in(shadow, at, end);
        if (span == NULL || start_of(span->range) > at)
            span = add_span(shadow, between(at, span != NULL ? start_of(span->range) : end), NULL);
        if (span == NULL || !touch_span(shadow, span, touch)) return false;
        if (before == NULL || !have_one_history(before, span)) {
            before = span;
            continue;
        }
        size_t size = span->range.size;
        remove_span(shadow, span);
        before->range.size += size;
    }
    return true;
}
