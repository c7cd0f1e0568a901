#include "core/timeline/history.h"

#include <time.h>

/* While its outcome is NOT_READY, the value is of the stream's present timeline. */
typedef struct {
    uint64_t value;
    weir_operation_info_t info;
} entry_t;

typedef struct mark {
    struct mark *next;
    entry_t entry;
} mark_t;

/* Marks are also kept apart, since a host that runs ahead pushes the one that matters out of the ring. */
struct weir__history {
    uint64_t count;
    mark_t *pending; /* oldest first */
    mark_t *newest;  /* of those */
    weir_operation_info_t passed_mark;
    weir_operation_info_t last_mark;
    entry_t ring[WEIR__HISTORY_SIZE];
};

static weir_status_t outcome_of(weir__timeline_t *timeline, const entry_t *entry) {
    if (entry->info.outcome != WEIR_NOT_READY) return entry->info.outcome;
    return weir__outcome((weir__sync_point_t){timeline, entry->value, NULL});
}

static void drop_first_mark(struct weir__history *history) {
    mark_t *first = history->pending;
    history->pending = first->next;
    free(first);
}

static void pass_marks(struct weir__history *history, weir__timeline_t *timeline) {
    for (; history->pending != NULL && outcome_of(timeline, &history->pending->entry) == WEIR_OK;
         drop_first_mark(history)) {
        history->passed_mark = history->pending->entry.info;
        history->passed_mark.outcome = WEIR_OK;
    }
}

WEIR__OUTLINED static void add_mark(struct weir__history *history, weir__timeline_t *timeline, entry_t *entry) {
    entry->info.number = history->last_mark.step == entry->info.step ? history->last_mark.number + 1 : 1;
    history->last_mark = entry->info;
    pass_marks(history, timeline);
    mark_t *mark = malloc(sizeof *mark);
    if (mark == NULL) return;
    *mark = (mark_t){NULL, *entry};
    *(history->pending != NULL ? &history->newest->next : &history->pending) = mark;
    history->newest = mark;
}

/* False for the core's own markers, and for the parts of something else. */
static bool find_kind(const weir__operation_t *operation, weir_operation_kind_t *out) {
    *out = operation->work_count > 0       ? WEIR_OPERATION_WORK
           : operation->name[0] != '\0'    ? WEIR_OPERATION_MARK
           : operation->kind == WEIR__WAIT ? WEIR_OPERATION_WAIT
                                           : WEIR_OPERATION_RECORD;
    return *out != WEIR_OPERATION_RECORD || (operation->kind == WEIR__MARKER && !operation->event->hidden);
}

/* The precise clock would cost more than all the rest. */
static uint64_t coarse_time(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return (uint64_t)now.tv_sec * WEIR_MS(1000) + (uint64_t)now.tv_nsec;
}

WEIR__OUTLINED void weir__history_add_locked(const weir__operation_t *operation) {
    weir__timeline_t *timeline = operation->timeline;
    weir__stream_t *stream = timeline->stream;
    weir_operation_kind_t kind;
    if (!find_kind(operation, &kind)) return;
    if (stream->history == NULL && (stream->history = calloc(1, sizeof *stream->history)) == NULL) return;
    entry_t *entry = &stream->history->ring[stream->history->count++ % WEIR__HISTORY_SIZE];
    bool has_source = kind == WEIR_OPERATION_WAIT && operation->source.timeline != NULL;
    entry->value = operation->value;
    entry->info.kind = kind;
    entry->info.outcome = WEIR_NOT_READY;
    entry->info.step = atomic_load_explicit(&timeline->driver->step, memory_order_relaxed);
    entry->info.number = 0;
    entry->info.time = coarse_time();
    entry->info.source.id = has_source ? atomic_load(&operation->source.timeline->stream->handle) : 0;
    memcpy(entry->info.name, operation->name, sizeof entry->info.name);
    if (kind == WEIR_OPERATION_MARK) add_mark(stream->history, timeline, entry);
}

void weir__history_settle_locked(weir__timeline_t *timeline) {
    struct weir__history *history = timeline->stream->history;
    if (history == NULL) return;
    for (entry_t *entry = history->ring; entry < history->ring + WEIR__HISTORY_SIZE; entry++) {
        weir_status_t outcome = outcome_of(timeline, entry);
        entry->info.outcome = outcome != WEIR_NOT_READY ? outcome : WEIR_ERROR_ABORTED;
    }
    pass_marks(history, timeline);
    while (history->pending != NULL) drop_first_mark(history);
}

void weir__history_forget_locked(weir__stream_t *stream, bool all) {
    struct weir__history *history = stream->history;
    if (history == NULL) return;
    while (history->pending != NULL) drop_first_mark(history);
    history->passed_mark.number = history->last_mark.number = 0;
    if (!all) return;
    free(history);
    stream->history = NULL;
}

void weir__history_read_locked(weir__stream_t *stream, weir_operation_info_t *operations, size_t capacity,
                               weir_history_t *out) {
    struct weir__history *history = stream->history;
    *out = (weir_history_t){sizeof *out, .operations = operations};
    if (history == NULL) return;
    pass_marks(history, stream->timeline);
    if (history->passed_mark.number != 0) out->passed_mark = history->passed_mark;
    if (history->pending != NULL) out->next_mark = history->pending->entry.info;
    if (history->last_mark.number != 0) out->last_mark = history->last_mark;
    out->count = weir__min(history->count, weir__min(capacity, WEIR__HISTORY_SIZE));
    for (size_t i = 0; i < out->count; i++) {
        const entry_t *entry = &history->ring[(history->count - out->count + i) % WEIR__HISTORY_SIZE];
        operations[i] = entry->info;
        operations[i].outcome = outcome_of(stream->timeline, entry);
    }
}
