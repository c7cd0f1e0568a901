#include "core/memory/host_writes.h"

#include "core/memory/private.h"
#include "core/wait/wait.h"

enum { CHECKED_FOR_EACH_ADDED = 3 };

typedef struct {
    weir__range_t range;
    weir__sync_point_t point; /* holds its timeline */
    weir__link_t link;
} write_t;

struct weir__host_writes {
    _Atomic size_t count; /* changed under the lock; also read without it, by a caller who comes after the writer */
    uv_mutex_t lock;      /* guards the rest */
    weir__ranges_t ranges;
    weir__link_t list; /* in the order in which to see if they are done */
};

static char *end_of(weir__range_t range) {
    return (char *)range.start + range.size;
}

static struct weir__host_writes *writes_of(const weir__stream_t *stream) {
    return stream->device->driver->devices->memory->host_writes;
}

weir_status_t weir__host_writes_create(struct weir__host_writes **out) {
    struct weir__host_writes *writes = calloc(1, sizeof *writes);
    if (writes == NULL || uv_mutex_init(&writes->lock) != 0) {
        free(writes);
        return WEIR__NO_MEMORY("the devices");
    }
    weir__list_init(&writes->list);
    *out = writes;
    return WEIR_OK;
}

static bool insert_locked(struct weir__host_writes *writes, weir__range_t range, weir__sync_point_t point) {
    write_t *write = malloc(sizeof *write);
    if (write != NULL) *write = (write_t){range, point, {0}};
    if (write == NULL || !weir__ranges_add(&writes->ranges, &write->range)) {
        free(write);
        return false;
    }
    (void)weir__timeline_retain(point.timeline);
    weir__list_append(&writes->list, &write->link);
    atomic_fetch_add(&writes->count, 1);
    return true;
}

static void remove_locked(struct weir__host_writes *writes, write_t *write) {
    weir__ranges_remove(&writes->ranges, &write->range);
    weir__list_remove(&write->link);
    weir__timeline_release(write->point.timeline);
    atomic_fetch_sub(&writes->count, 1);
    free(write);
}

void weir__host_writes_destroy(struct weir__host_writes *writes) {
    if (writes == NULL) return;
    for (write_t *write; (write = weir__ranges_any(&writes->ranges)) != NULL;) remove_locked(writes, write);
    uv_mutex_destroy(&writes->lock);
    free(writes);
}

static void prune_locked(struct weir__host_writes *writes) {
    weir__link_t *link = writes->list.next;
    for (int i = 0; i < CHECKED_FOR_EACH_ADDED && link != &writes->list; i++) {
        write_t *write = WEIR__CONTAINER(link, write_t, link);
        link = link->next;
        if (weir__outcome(write->point) != WEIR_NOT_READY) {
            remove_locked(writes, write);
        } else {
            weir__list_remove(&write->link);
            weir__list_append(&writes->list, &write->link);
        }
    }
}

/* Takes the range out of an older write. A range that only shrinks keeps its place in the tree. */
static bool cut_locked(struct weir__host_writes *writes, write_t *older, weir__range_t range) {
    weir__range_t whole = older->range;
    size_t before = (char *)whole.start < (char *)range.start ? (size_t)((char *)range.start - (char *)whole.start) : 0;
    weir__range_t after = {end_of(range), end_of(whole) > end_of(range) ? (size_t)(end_of(whole) - end_of(range)) : 0};
    if (before == 0 && after.size == 0) {
        remove_locked(writes, older);
        return true;
    }
    older->range = before > 0 ? (weir__range_t){whole.start, before} : after;
    if (before == 0 || after.size == 0 || insert_locked(writes, after, older->point)) return true;
    older->range = whole;
    return false;
}

static bool add_locked(struct weir__host_writes *writes, weir__range_t range, weir__sync_point_t point) {
    prune_locked(writes);
    for (write_t *older; (older = weir__ranges_first_in(&writes->ranges, range)) != NULL;) {
        if (!cut_locked(writes, older, range)) return false;
    }
    return insert_locked(writes, range, point);
}

void weir__host_writes_add(weir__stream_t *stream, weir__range_t range) {
    if (range.size == 0 || weir__allocation_at(stream->device, range.start, false).device != NULL ||
        weir__allocation_at(stream->device, range.start, true).device != NULL)
        return;
    struct weir__host_writes *writes = writes_of(stream);
    weir__stream_lock(stream);
    weir__sync_point_t point = {weir__timeline_retain(stream->timeline), stream->timeline->last_work, NULL};
    bool captured = weir__capture_seen_locked(point.timeline) != 0;
    weir__stream_unlock(stream);
    weir__mutex_lock(&writes->lock);
    bool added = captured || add_locked(writes, range, point);
    weir__mutex_unlock(&writes->lock);
    if (!added) (void)weir__wait(point, WEIR__UNTIL_OUTCOME, WEIR_FOREVER);
    weir__timeline_release(point.timeline);
}

/* A stream whose native handle the user has may be ordered in ways that Weir does not see. */
static bool may_follow(weir__stream_t *stream, weir__timeline_t *writer) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    bool may =
        timeline == writer || weir__is_external_locked(timeline) || weir__timeline_first_wait_locked(timeline) != NULL;
    weir__stream_unlock(stream);
    return may;
}

static bool is_pending(weir__sync_point_t point) {
    weir__timeline_lock(point.timeline);
    bool pending = weir__outcome(point) == WEIR_NOT_READY && atomic_load(&point.timeline->executed) < point.value &&
                   !weir__timeline_has_called_beyond_locked(point.timeline, point.value);
    weir__timeline_unlock(point.timeline);
    return pending;
}

static bool is_ahead(weir__stream_t *stream, weir__sync_point_t writer, bool ask) {
    weir__driver_t *driver = stream->device->driver;
    if (!is_pending(writer) || !may_follow(stream, writer.timeline)) return false;
    if (!ask || weir__driver_enter(driver) != WEIR_OK) return true;
    if (writer.timeline->stream == stream && weir__check_not_capturing(stream, "") == WEIR_OK) {
        weir__refresh(writer.timeline, 0);
    } else {
        weir__refresh(writer.timeline, WEIR__BYSTANDER | WEIR__CONFIRM);
    }
    (void)weir__driver_leave(driver, WEIR_OK);
    return is_pending(writer);
}

weir__range_t weir__host_writes_find(weir__stream_t *stream, weir__range_t range, bool ask) {
    struct weir__host_writes *writes = writes_of(stream);
    while (range.size > 0 && atomic_load(&writes->count) > 0) {
        weir__mutex_lock(&writes->lock);
        write_t *first = weir__ranges_first_in(&writes->ranges, range);
        write_t found = first != NULL ? *first : (write_t){0};
        (void)weir__timeline_retain(found.point.timeline);
        if (first != NULL && weir__outcome(found.point) != WEIR_NOT_READY) remove_locked(writes, first);
        weir__mutex_unlock(&writes->lock);
        if (found.point.timeline == NULL) break;
        bool ahead = is_ahead(stream, found.point, ask);
        weir__timeline_release(found.point.timeline);
        char *start = (char *)found.range.start > (char *)range.start ? found.range.start : range.start;
        char *end = end_of(found.range) < end_of(range) ? end_of(found.range) : end_of(range);
        if (ahead) return (weir__range_t){start, (size_t)(end - start)};
        range = (weir__range_t){end, (size_t)(end_of(range) - end)};
    }
    return (weir__range_t){0};
}
