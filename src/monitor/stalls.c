#include "monitor/stalls.h"

#include <stdlib.h>
#include <weir/observe.h>

/* The first answer may only have started a waiter, or asked for an event. */
enum { ANSWERS_NEEDED = 3, MOST_NAMED = 8 };

typedef struct weir__watched {
    weir_stream_info_t info;
    int device;
    weir_operation_info_t passed_mark;
    weir_operation_info_t next_mark;
    weir_operation_info_t last_mark;
    uint64_t quiet_since;   /* its last progress */
    uint64_t pending_since; /* the same, or when it got work after a rest */
    uint64_t answers_then;
    struct weir__watched *root; /* of its waits; itself if it waits for nothing */
    uint64_t holds_up_since;    /* 0, unless it is the root of a stream that has stalled */
    bool has_stalled;           /* at this look */
} watched_t;

typedef struct {
    watched_t *streams;
    size_t count;
    size_t capacity;
    int device;
    bool incomplete;
} look_t;

static void add_stream(const weir_stream_info_t *info, const weir_history_t *history, void *arg) {
    look_t *look = arg;
    if (look->count == look->capacity) {
        watched_t *grown = realloc(look->streams, (2 * look->capacity + 16) * sizeof *grown);
        if (grown == NULL) {
            look->incomplete = true;
            return;
        }
        look->streams = grown;
        look->capacity = 2 * look->capacity + 16;
    }
    look->streams[look->count++] =
        (watched_t){*info, look->device, history->passed_mark, history->next_mark, .last_mark = history->last_mark};
}

static int by_handle(const void *a, const void *b) {
    uint64_t left = ((const watched_t *)a)->info.stream.id;
    uint64_t right = ((const watched_t *)b)->info.stream.id;
    return (left > right) - (left < right);
}

static weir_status_t take_look(weir_runtime_t runtime, look_t *look) {
    int count = 0;
    weir_status_t status = weir_device_count(runtime, &count);
    for (; look->device < count && status == WEIR_OK; look->device++) {
        weir_device_t device;
        if ((status = weir_device_get(runtime, look->device, &device)) == WEIR_OK)
            status = weir_device_visit_history(device, 0, add_stream, look);
    }
    if (look->count > 0) qsort(look->streams, look->count, sizeof *look->streams, by_handle);
    return status == WEIR_OK && look->incomplete ? WEIR_ERROR_OUT_OF_MEMORY : status;
}

static watched_t *find(const weir__stalls_t *stalls, weir_stream_t stream) {
    if (stalls->count == 0) return NULL;
    return bsearch(&(watched_t){.info.stream = stream}, stalls->streams, stalls->count, sizeof *stalls->streams,
                   by_handle);
}

static bool has_flag(const watched_t *stream, uint32_t flags) {
    return (stream->info.flags & flags) != 0;
}

static bool has_work(const watched_t *stream) {
    return stream->info.completed < stream->info.submitted;
}

/* Weir may not ask about an imported stream's work, so it sees only what an event or a waiter will tell of. */
static bool is_in_sight(const watched_t *stream) {
    return stream->info.kind != WEIR_STREAM_IMPORTED || stream->info.waiting_on.id != 0 ||
           has_flag(stream, WEIR_STREAM_FLAG_IN_CALL | WEIR_STREAM_FLAG_AWAITED);
}

/* Work that an abort could not stop still hangs. */
static bool can_run(const watched_t *stream) {
    return stream->info.health == WEIR_OK || has_flag(stream, WEIR_STREAM_FLAG_STOPPING);
}

static bool is_pending(const watched_t *stream) {
    /* Nobody may ask a capturing stream how far it is. Weir does not ask an imported one whether it still captures. */
    if (has_flag(stream, WEIR_STREAM_FLAG_CAPTURING) && stream->info.kind != WEIR_STREAM_IMPORTED) return false;
    if (stream->info.health != WEIR_OK) return can_run(stream);
    return is_in_sight(stream) &&
           (has_work(stream) || stream->next_mark.number != 0 || stream->info.waiting_on.id != 0 ||
            has_flag(stream, WEIR_STREAM_FLAG_IN_CALL | WEIR_STREAM_FLAG_AWAITED));
}

static bool has_new_work(const watched_t *before, const watched_t *now) {
    return before->info.submitted != now->info.submitted || before->last_mark.step != now->last_mark.step ||
           before->last_mark.number != now->last_mark.number;
}

/* Where only that can show it, taking more work counts as progress: a stream that hangs soon takes no more. A step is
 * how a framework's work shows. */
static bool seems_to_move(const weir__stalls_t *stalls, const watched_t *before, const watched_t *now) {
    bool imported = now->info.kind == WEIR_STREAM_IMPORTED;
    if (has_flag(now, WEIR_STREAM_FLAG_UNMARKED)) return has_new_work(before, now) || (imported && stalls->has_stepped);
    return before->info.submitted != now->info.submitted && !has_work(before) && !imported;
}

static bool has_moved(const watched_t *before, const watched_t *now) {
    const weir_stream_info_t *was = &before->info;
    const weir_stream_info_t *is = &now->info;
    return was->completed != is->completed || was->progress != is->progress || was->generation != is->generation ||
           (is->health == WEIR_OK && was->waiting_on.id != 0 && was->waiting_on.id != is->waiting_on.id);
}

static void carry_over(weir__stalls_t *stalls, watched_t *stream, uint64_t now, uint64_t answers) {
    const watched_t *before = find(stalls, stream->info.stream);
    bool quiet =
        before != NULL && !has_moved(before, stream) && (before->has_stalled || !seems_to_move(stalls, before, stream));
    bool still_pending = quiet && is_pending(before);
    stream->quiet_since = quiet ? before->quiet_since : now;
    stream->pending_since = still_pending ? before->pending_since : now;
    stream->answers_then = still_pending ? before->answers_then : answers;
    if (before == NULL || has_new_work(before, stream)) stalls->has_new_work = true;
}

/* Streams can seem to wait for each other in a ring, where one has work ahead of its wait that nothing tells of. */
static watched_t *find_root(const weir__stalls_t *stalls, watched_t *stream) {
    watched_t *with_work = stream;
    for (size_t hops = 0; hops <= 2 * stalls->count; hops++) {
        watched_t *next =
            has_flag(stream, WEIR_STREAM_FLAG_OWN_WORK_FIRST) ? NULL : find(stalls, stream->info.waiting_on);
        if (next == NULL) return stream;
        if (hops == stalls->count ||
            (hops > stalls->count && has_work(stream) && (!has_work(with_work) || stream < with_work)))
            with_work = stream;
        stream = next;
    }
    return with_work;
}

static bool driver_hangs(const weir__refreshes_t *refreshes, uint64_t now, uint64_t timeout) {
    return refreshes->unanswered != 0 && now - refreshes->unanswered >= timeout;
}

static uint64_t still_since(const watched_t *stream) {
    return stream->pending_since > stream->root->quiet_since ? stream->pending_since : stream->root->quiet_since;
}

static bool has_stood_still(const watched_t *stream, const weir__refreshes_t *refreshes, uint64_t now,
                            uint64_t timeout) {
    uint64_t since = still_since(stream);
    if (timeout == 0 || !is_pending(stream) || !can_run(stream->root) || now - since < timeout) return false;
    bool confirmed = refreshes->answers >= stream->answers_then + ANSWERS_NEEDED && refreshes->last_answered > since &&
                     refreshes->last_answered - since >= timeout;
    return confirmed || driver_hangs(refreshes, now, timeout);
}

static void name_work(const watched_t *root, char *text, size_t size) {
    const weir_stream_info_t *info = &root->info;
    uint64_t pending = info->submitted - info->completed;
    bool in_call = (info->flags & WEIR_STREAM_FLAG_IN_CALL) != 0;
    if (info->work[0] != '\0') {
        weir__text_append(text, size, "\"%s\"", info->work);
    } else if (pending > 0) {
        weir__text_append(text, size, "work without a name");
    } else {
        weir__text_append(text, size, "%s", in_call ? "a call that enqueues work" : "work that Weir did not submit");
    }
    if (pending > 1) weir__text_append(text, size, " or the %llu behind it", (unsigned long long)pending - 1);
    if (pending > 0 && in_call) weir__text_append(text, size, ", and a call is enqueuing more");
}

static void name_marks(const watched_t *root, weir__finding_t *finding) {
    weir__text_copy(finding->about.passed_mark, sizeof finding->about.passed_mark, root->passed_mark.name);
    weir__text_copy(finding->about.next_mark, sizeof finding->about.next_mark, root->next_mark.name);
    if (has_flag(root, WEIR_STREAM_FLAG_UNMARKED)) return;
    if (root->passed_mark.number != 0)
        weir__text_append(finding->message, sizeof finding->message, ", after the mark \"%s\"", root->passed_mark.name);
    if (root->next_mark.number != 0)
        weir__text_append(finding->message, sizeof finding->message, ", before the mark \"%s\"", root->next_mark.name);
}

static void name_others(const weir__stalls_t *stalls, const watched_t *root, char *text, size_t size) {
    size_t others = 0;
    for (const watched_t *other = stalls->streams; other < stalls->streams + stalls->count; other++) {
        if (other == root || other->root != root || ++others > MOST_NAMED) continue;
        weir__text_append(text, size, "%s\"%s\"", others == 1 ? "; it holds up " : ", ", other->info.name);
        if (other->device != root->device) weir__text_append(text, size, " of device %d", other->device);
    }
    if (others > MOST_NAMED) weir__text_append(text, size, " and %zu more", others - MOST_NAMED);
}

static void report(const weir__stalls_t *stalls, const watched_t *root, bool hangs, weir__findings_t *findings) {
    weir__finding_t finding = weir__finding_new(WEIR_FINDING_STALL, root->holds_up_since);
    char *text = finding.message;
    size_t size = sizeof finding.message;
    weir__finding_set_stream(&finding, root->device, &root->info);
    if (root->info.holder != 0) weir__text_append(text, size, " (held by thread %d)", (int)root->info.holder);
    weir__text_append(text, size, " has made no progress for over %g s in ", (double)stalls->timeout / 1e9);
    name_work(root, text, size);
    name_marks(root, &finding);
    name_others(stalls, root, text, size);
    if (root->info.health != WEIR_OK) weir__text_append(text, size, "; an abort has not stopped it");
    if (hangs) weir__text_append(text, size, "; the driver does not answer, so that work may have ended");
    weir__findings_add(findings, &finding);
}

static void judge(weir__stalls_t *stalls, watched_t *stream, const weir__refreshes_t *refreshes, uint64_t now) {
    stream->root = find_root(stalls, stream);
    if (is_pending(stream) || has_flag(stream, WEIR_STREAM_FLAG_WATCHED)) stalls->needs_refresh = true;
    if (has_stood_still(stream, refreshes, now, stalls->patience)) stalls->is_stuck = true;
    stream->has_stalled = has_stood_still(stream, refreshes, now, stalls->timeout);
    if (stream->has_stalled) stream->root->holds_up_since = still_since(stream);
}

weir_status_t weir__stalls_look(weir__stalls_t *stalls, const weir__refreshes_t *refreshes, uint64_t now,
                                weir__findings_t *findings) {
    look_t look = {0};
    weir_status_t status = take_look(stalls->runtime, &look);
    if (status != WEIR_OK) {
        free(look.streams);
        return status;
    }
    stalls->needs_refresh = stalls->has_new_work = stalls->is_stuck = false;
    for (size_t i = 0; i < look.count; i++) carry_over(stalls, &look.streams[i], now, refreshes->answers);
    weir__stalls_free(stalls);
    stalls->streams = look.streams;
    stalls->count = look.count;
    for (size_t i = 0; i < look.count; i++) judge(stalls, &look.streams[i], refreshes, now);
    for (size_t i = 0; i < look.count; i++) {
        if (look.streams[i].holds_up_since != 0)
            report(stalls, &look.streams[i], driver_hangs(refreshes, now, stalls->timeout), findings);
    }
    return WEIR_OK;
}

void weir__stalls_free(weir__stalls_t *stalls) {
    free(stalls->streams);
    stalls->streams = NULL;
    stalls->count = 0;
}
