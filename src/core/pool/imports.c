/* The slots of imported streams. */
#include "core/pool/private.h"

static bool can_resume(weir__stream_t *stream, const void *native) {
    weir__stream_lock(stream);
    weir__timeline_t *timeline = stream->timeline;
    bool can = timeline->native.backend.native == native && !weir__has_failed(timeline) &&
               weir__is_unseen_import_locked(timeline);
    weir__stream_unlock(stream);
    return can;
}

/* A released import of the same stream whose end Weir could not see. */
static weir__pool_slot_t *resume(struct weir__pool *pool, const void *native) {
    weir__pool_slot_t *slot = NULL;
    weir__mutex_lock(&pool->lock);
    WEIR__EACH_LINK (link, &pool->unseen_imports) {
        if (slot == NULL && can_resume(SLOT_AT(link)->stream, native)) slot = SLOT_AT(link);
    }
    if (slot != NULL) weir__list_remove(&slot->link);
    weir__mutex_unlock(&pool->lock);
    return slot;
}

/* The oldest of the list, if its work has ended; one that is still busy goes to the back. */
static weir__pool_slot_t *recycle(struct weir__pool *pool, weir__link_t *list) {
    weir__mutex_lock(&pool->lock);
    weir__pool_slot_t *slot = weir__list_is_empty(list) ? NULL : SLOT_AT(list->next);
    if (slot != NULL) weir__list_remove(&slot->link);
    weir__mutex_unlock(&pool->lock);
    if (slot == NULL) return NULL;

    weir__timeline_t *timeline = weir__timeline_of(slot->stream);
    (void)weir__pool_replace(timeline, 0, false);
    bool ended = weir__is_retired(timeline);
    weir__timeline_release(timeline);
    if (!ended) weir__pool_release(slot);
    return ended ? slot : NULL;
}

/* Two tries, so that the list shrinks faster than it grows. A waiter may have seen the end of an unseen one since. */
static weir_status_t find_slot(weir__device_t *device, const void *native, weir__pool_slot_t **out) {
    struct weir__pool *pool = device->pool;
    *out = resume(pool, native);
    for (int try = 0; try < 3 && *out == NULL; try++)
        *out = recycle(pool, try < 2 ? &pool->released_imports : &pool->unseen_imports);
    if (*out != NULL) return WEIR_OK;
    weir__mutex_lock(&pool->lock);
    weir_status_t status =
        weir__pool_add_slot_locked(device, WEIR_STREAM_IMPORTED, WEIR_PRIORITY_NORMAL, "imported", out);
    weir__mutex_unlock(&pool->lock);
    return status;
}

static weir_status_t import(weir__device_t *device, void *native, const char *name, weir__pool_slot_t **out) {
    weir_status_t status = WEIR_NOT_READY;
    while (status == WEIR_NOT_READY && (status = find_slot(device, native, out)) == WEIR_OK) {
        status = weir__import_begin((*out)->stream, native, name);
        if (status != WEIR_OK) weir__pool_release(*out);
    }
    return status;
}

weir_status_t weir__pool_import(weir__device_t *device, void *native, const char *name, weir__pool_slot_t **out) {
    weir_status_t status = weir__driver_enter(device->driver);
    if (status != WEIR_OK) return status;
    if (device->driver->backend.check_import != NULL) status = WEIR__CALL(device, NULL, check_import, native);
    if (status == WEIR_OK) status = import(device, native, name, out);
    if (status == WEIR_OK) WEIR__EMIT(device->driver, WEIR__TRACE_IMPORTED, .stream = (*out)->stream);
    return weir__driver_leave(device->driver, status);
}
