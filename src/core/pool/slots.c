/* The slots and their flags, and the shared streams. */
#include "core/pool/private.h"

weir_status_t weir__pool_create(weir__device_t *device) {
    struct weir__pool *pool = device->pool = weir__alloc_lines(sizeof *pool);
    if (pool == NULL) return WEIR__NO_MEMORY("the devices");
    weir__link_t *lists[] = {&pool->idle[0],   &pool->idle[1],          &pool->draining,      &pool->empty,
                             &pool->acquirers, &pool->released_imports, &pool->unseen_imports};
    for (size_t i = 0; i < sizeof lists / sizeof(weir__link_t *); i++) weir__list_init(lists[i]);
    return weir__mutex_init(&pool->lock);
}

void weir__pool_destroy(weir__device_t *device) {
    struct weir__pool *pool = device->pool;
    if (pool == NULL) return;
    for (weir__pool_slot_t *slot; (slot = pool->slots) != NULL; free(slot)) pool->slots = slot->next;
    for (weir__pool_slot_t *slot; (slot = pool->imports) != NULL; free(slot)) pool->imports = slot->next;
    for (int priority = 0; priority < WEIR__PRIORITIES; priority++) free(pool->shared[priority].streams);
    uv_mutex_destroy(&pool->lock);
    free(pool);
}

weir__stream_t *weir__pool_stream(const weir__pool_slot_t *slot) {
    return slot->stream;
}

weir_pool_info_t weir__pool_count_locked(const weir__device_t *device) {
    const uint32_t *counts = device->pool->counts;
    return (weir_pool_info_t){sizeof(weir_pool_info_t), device->driver->config.pool_streams, counts[IDLE], counts[HELD],
                              counts[DRAINING]};
}

static void emit_counts(weir__device_t *device) {
    WEIR__EMIT(device->driver, WEIR__TRACE_POOL_CHANGED, .device = device,
               .pool = (weir_pool_info_t[]){weir__pool_count_locked(device)});
}

/* Those who woke each other with every refusal of the driver's would spin. */
static void wake_locked(struct weir__pool *pool, bool retriers_too) {
    WEIR__EACH_LINK (link, &pool->acquirers) {
        if (retriers_too || !((acquirer_t *)link)->retries) weir__sleeper_wake(&((acquirer_t *)link)->sleeper);
    }
}

void weir__pool_interrupt(weir__device_t *device) {
    weir__mutex_lock(&device->pool->lock);
    wake_locked(device->pool, true);
    weir__mutex_unlock(&device->pool->lock);
}

/* These three need the stream's lock too. */
static void set_state(weir__pool_slot_t *slot, state_t state) {
    struct weir__pool *pool = slot->stream->device->pool;
    if (state == slot->state) return;
    pool->counts[slot->state]--;
    pool->counts[slot->state = state]++;
    emit_counts(slot->stream->device);
    weir__list_remove(&slot->link);
    if (state == HELD) return;
    weir__link_t *idle = &pool->idle[weir__stream_settings_locked(slot->stream)->priority];
    weir__list_append(state == IDLE ? idle : state == DRAINING ? &pool->draining : &pool->empty, &slot->link);
    wake_locked(pool, state != EMPTY);
}

/* A stream that its last holder rebuilt with other options is not fit for the next. */
static state_t deserved_state(const weir__stream_t *stream) {
    if (weir__is_closed_locked(stream->timeline) || !weir__timeline_is_idle_locked(stream->timeline)) return DRAINING;
    if (weir__may_be_capturing_locked(stream->timeline)) return DRAINING;
    if (weir__stream_settings_locked(stream)->options != weir__device_options(stream->device)) return DRAINING;
    return weir__has_native_locked(stream->timeline) ? IDLE : EMPTY;
}

static void hold(weir__pool_slot_t *slot, const char *name) {
    weir__stream_hold_locked(slot->stream, name, slot->state == DRAINING);
    set_state(slot, HELD);
}

void weir__pool_refile_locked(weir__pool_slot_t *slot) {
    weir__stream_lock(slot->stream);
    if (slot->state != HELD) set_state(slot, deserved_state(slot->stream));
    weir__stream_unlock(slot->stream);
}

/* Takes the newest slot of the list that still deserves its flag: a fault may have come to one at rest. */
static weir__pool_slot_t *take_last(weir__link_t *list, weir_priority_t priority, const char *name) {
    weir__pool_slot_t *taken = NULL;
    while (taken == NULL && !weir__list_is_empty(list)) {
        weir__pool_slot_t *slot = SLOT_AT(list->previous);
        weir__stream_lock(slot->stream);
        state_t state = deserved_state(slot->stream);
        if (state == slot->state) {
            weir__stream_set_priority_locked(slot->stream, priority);
            hold(taken = slot, name);
        } else {
            set_state(slot, state);
        }
        weir__stream_unlock(slot->stream);
    }
    return taken;
}

weir__pool_slot_t *weir__pool_take_idle_locked(weir__device_t *device, weir_priority_t priority, const char *name) {
    return take_last(&device->pool->idle[priority], priority, name);
}

weir__pool_slot_t *weir__pool_take_draining_locked(weir__device_t *device, const weir_acquire_options_t *options) {
    for (int any_priority = 0; any_priority < 2; any_priority++) {
        WEIR__EACH_LINK (link, &device->pool->draining) {
            weir__stream_t *stream = SLOT_AT(link)->stream;
            weir__stream_lock(stream);
            bool fits = (any_priority || weir__stream_settings_locked(stream)->priority == options->priority) &&
                        weir__capture_seen_locked(stream->timeline) == 0;
            if (fits) hold(SLOT_AT(link), options->name);
            weir__stream_unlock(stream);
            if (fits) return SLOT_AT(link);
        }
    }
    return NULL;
}

weir_status_t weir__pool_add_slot_locked(weir__device_t *device, weir_stream_kind_t kind, weir_priority_t priority,
                                         const char *name, weir__pool_slot_t **out) {
    weir__pool_slot_t **all = kind == WEIR_STREAM_POOLED ? &device->pool->slots : &device->pool->imports;
    weir__pool_slot_t *slot = weir__alloc_lines(sizeof *slot);
    if (slot == NULL || (slot->stream = weir__stream_add(device, kind, priority, name)) == NULL) {
        free(slot);
        return WEIR__NO_MEMORY("a stream");
    }
    weir__list_init(&slot->link);
    slot->next = *all;
    *out = *all = slot;
    weir__stream_lock(slot->stream);
    hold(slot, NULL);
    weir__stream_unlock(slot->stream);
    return WEIR_OK;
}

weir_status_t weir__pool_take_empty_locked(weir__device_t *device, const weir_acquire_options_t *options,
                                           weir__pool_slot_t **out) {
    struct weir__pool *pool = device->pool;
    *out = take_last(&pool->empty, options->priority, options->name);
    if (*out != NULL || pool->size == device->driver->config.pool_streams) return WEIR_OK;
    weir_status_t status =
        weir__pool_add_slot_locked(device, WEIR_STREAM_POOLED, options->priority, options->name, out);
    if (status != WEIR_OK) return status;
    pool->size++;
    pool->counts[HELD]++;
    emit_counts(device);
    return WEIR_OK;
}

static void file_locked(weir__pool_slot_t *slot) {
    weir__stream_lock(slot->stream);
    if (weir__is_imported(slot->stream)) {
        bool unseen = weir__is_unseen_import_locked(slot->stream->timeline);
        struct weir__pool *pool = slot->stream->device->pool;
        weir__list_append(unseen ? &pool->unseen_imports : &pool->released_imports, &slot->link);
    } else {
        set_state(slot, deserved_state(slot->stream));
    }
    weir__stream_unlock(slot->stream);
}

WEIR__OUTLINED static void file(weir__pool_slot_t *slot) {
    uv_mutex_t *lock = &slot->stream->device->pool->lock;
    weir__mutex_lock(lock);
    file_locked(slot);
    weir__mutex_unlock(lock);
}

/* ---- Cached slots ---- */

void weir__pool_search_begin_locked(struct weir__pool *pool) {
    atomic_fetch_add(&pool->searchers, 1);
    for (int shard = 0; shard < WEIR__SHARDS; shard++) {
        _Atomic(weir__pool_slot_t *) *cached = &pool->cached[shard].slot;
        weir__pool_slot_t *slot = atomic_load(cached) != NULL ? atomic_exchange(cached, NULL) : NULL;
        if (slot != NULL) file_locked(slot);
    }
}

void weir__pool_search_end(struct weir__pool *pool) {
    atomic_fetch_sub(&pool->searchers, 1);
}

weir__pool_slot_t *weir__pool_take_cached(weir__device_t *device, const weir_acquire_options_t *options) {
    weir__pool_slot_t *slot = atomic_exchange(&device->pool->cached[weir__thread_shard()].slot, NULL);
    if (slot == NULL) return NULL;
    weir__stream_t *stream = slot->stream;
    weir__stream_lock(stream);
    bool fits = deserved_state(stream) == IDLE && weir__stream_settings_locked(stream)->priority == options->priority;
    if (fits) weir__stream_hold_locked(stream, options->name, false);
    weir__stream_unlock(stream);
    if (!fits) file(slot);
    return fits ? slot : NULL;
}

/* An observer is told the pool's counts at each change, so it needs them exact. */
void weir__pool_release(weir__pool_slot_t *slot) {
    weir__stream_t *stream = slot->stream;
    struct weir__pool *pool = stream->device->pool;
    WEIR__EMIT(stream->device->driver, WEIR__TRACE_RELEASED, .stream = stream);
    weir__stream_lock(stream);
    weir__stream_disown_locked(stream);
    bool cache =
        !weir__is_imported(stream) && !weir__is_observed(stream->device->driver) && deserved_state(stream) == IDLE;
    weir__stream_unlock(stream);
    if (weir__is_imported(stream)) {
        weir__import_leave(stream);
        weir__launch_queue_detach(stream);
    }
    _Atomic(weir__pool_slot_t *) *cached = &pool->cached[weir__thread_shard()].slot;
    if (cache) slot = atomic_exchange(cached, slot);
    if (slot != NULL) file(slot);
    if (cache && atomic_load(&pool->searchers) > 0 && (slot = atomic_exchange(cached, NULL)) != NULL) file(slot);
}

void weir__pool_describe(weir__device_t *device, void (*observe)(const weir__trace_record_t *record, void *arg),
                         void *arg) {
    weir__mutex_lock(&device->pool->lock);
    weir__pool_search_begin_locked(device->pool);
    weir__pool_search_end(device->pool);
    weir_pool_info_t info = weir__pool_count_locked(device);
    observe(&(weir__trace_record_t){WEIR__TRACE_POOL_CHANGED, .device = device, .pool = &info}, arg);
    for (const weir__pool_slot_t *slot = device->pool->slots; slot != NULL; slot = slot->next) {
        if (slot->state == HELD)
            observe(&(weir__trace_record_t){WEIR__TRACE_LEASED, .stream = slot->stream, .name = slot->stream->name},
                    arg);
    }
    weir__mutex_unlock(&device->pool->lock);
}

/* ---- Shared streams ---- */

static weir_status_t deal_locked(weir__device_t *device, weir_priority_t priority,
                                 weir_status_t (*publish)(weir__stream_t *stream), weir_stream_t *out) {
    uint32_t count = device->driver->config.shared_streams;
    uint32_t *next = &device->pool->shared[priority].next;
    weir__stream_t ***streams = &device->pool->shared[priority].streams;
    if (*streams == NULL && (*streams = calloc(count, sizeof(weir__stream_t *))) == NULL)
        return WEIR__NO_MEMORY("the shared streams");
    weir__stream_t **stream = &(*streams)[*next];
    if (*stream == NULL) {
        char name[WEIR__NAME_SIZE] = "";
        weir__text_append(name, sizeof name, "shared%s-%u", priority == WEIR_PRIORITY_HIGH ? "-high" : "",
                          (unsigned)*next);
        if ((*stream = weir__stream_add(device, WEIR_STREAM_SHARED, priority, name)) == NULL)
            return WEIR_ERROR_OUT_OF_MEMORY;
    }
    weir_status_t status = atomic_load(&(*stream)->handle) == 0 ? publish(*stream) : WEIR_OK;
    if (status != WEIR_OK) return status;
    *next = (*next + 1) % count;
    out->id = atomic_load(&(*stream)->handle);
    return WEIR_OK;
}

weir_status_t weir__pool_next_shared(weir__device_t *device, weir_priority_t priority,
                                     weir_status_t (*publish)(weir__stream_t *stream), weir_stream_t *out) {
    weir__mutex_lock(&device->pool->lock);
    weir_status_t status = deal_locked(device, priority, publish, out);
    weir__mutex_unlock(&device->pool->lock);
    return status;
}
