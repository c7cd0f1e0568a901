/* Waiting for deferred frees. Any of them may be the one that is enough, so this polls. */
#include "base/interrupt.h"
#include "core/memory/private.h"
#include "core/wait/poll.h"

/* The end of the work on each stream that frees waited for at the start. */
typedef struct {
    weir__sync_point_t *points; /* hold their timelines */
    size_t count;
} ends_t;

static weir_status_t add_end(ends_t *ends, weir__stream_t *stream) {
    weir__sync_point_t *grown = realloc(ends->points, (ends->count + 1) * sizeof *grown);
    if (grown == NULL) return WEIR__NO_MEMORY("the streams to wait for");
    ends->points = grown;
    weir__stream_lock(stream);
    weir__sync_point_t end = weir__timeline_end_locked(weir__timeline_retain(stream->timeline));
    end.value = weir__max(end.value, weir__timeline_released_end_locked(end.timeline).value);
    grown[ends->count++] = end;
    weir__stream_unlock(stream);
    return WEIR_OK;
}

static weir_status_t find_ends(weir__device_t *device, ends_t *ends) {
    weir_status_t status = WEIR_OK;
    WEIR__EACH_DEVICE (other, device->driver) {
        if (other != device && !atomic_load(&device->memory->waits_elsewhere)) continue;
        WEIR__EACH_STREAM (stream, other) {
            if (status == WEIR_OK && atomic_load(&stream->pending_frees) > 0) status = add_end(ends, stream);
        }
    }
    return status;
}

/* Whether a free up to there is pending, and can come about without the caller. */
static bool has_prospect(weir__sync_point_t end) {
    weir__timeline_lock(end.timeline);
    weir__sync_point_t first = {end.timeline, weir__timepoint_first_locked(end.timeline, WEIR__ON_RELEASE), NULL};
    bool pending = first.value != 0 && first.value <= end.value && weir__can_ask_about_locked(first) &&
                   !weir__is_hidden_by_capture_locked(first);
    weir__timeline_unlock(end.timeline);
    return pending && weir__timeline_health(end.timeline) == WEIR_OK;
}

typedef struct {
    bool (*fn)(bool freed, void *arg);
    void *arg;
} question_t;

static int ask(void *question, void *freed) {
    return ((question_t *)question)->fn(*(bool *)freed, ((question_t *)question)->arg);
}

static weir_status_t poll_until_enough(weir__device_t *device, const ends_t *ends, question_t question,
                                       uint64_t deadline) {
    for (uint64_t start = uv_hrtime(), seen = UINT64_MAX;;) {
        bool prospect = false;
        for (size_t i = 0; i < ends->count && !prospect; i++) prospect = has_prospect(ends->points[i]);
        weir_status_t status = weir__deferred_collect_briefly(device);
        if (weir__is_error(status) && status != WEIR_ERROR_TIMEOUT) return status;
        weir__lock(&device->memory->lock);
        prospect = prospect || device->memory->freeing > 0;
        weir__unlock(&device->memory->lock);
        uint64_t freed = atomic_load(&device->memory->freed);
        if (weir__call(ask, &question, &(bool){freed != seen}) != 0) return WEIR_OK;
        seen = freed;
        if (!prospect) return WEIR_NOT_READY;
        if (weir__is_interrupted() || !weir__pause(start, deadline))
            return WEIR__FAIL(WEIR_ERROR_TIMEOUT, "the work that the deferred frees wait for has not ended");
    }
}

weir_status_t weir__deferred_await(weir__device_t *device, bool (*fn)(bool freed, void *arg), void *arg,
                                   uint64_t deadline) {
    ends_t ends = {0};
    weir_status_t status = find_ends(device, &ends);
    if (status == WEIR_OK) status = poll_until_enough(device, &ends, (question_t){fn, arg}, deadline);
    while (ends.count > 0) weir__timeline_release(ends.points[--ends.count].timeline);
    free(ends.points);
    return status;
}
