/* When an upload's source is read: plain memory during the call, but for what earlier work has yet to write. */
#include "core/memory/private.h"
#include "core/timeline/accesses.h"
#include "core/wait/wait.h"

/* A stream whose native handle the user has may be ordered in ways that Weir does not see. */
static bool may_follow_others(weir__stream_t *stream) {
    weir__stream_lock(stream);
    weir__timeline_advance_locked(stream->timeline);
    bool may = weir__is_external_locked(stream->timeline) || weir__timeline_first_wait_locked(stream->timeline) != NULL;
    weir__stream_unlock(stream);
    return may;
}

/* Where a card numbers its own memory, a write to one of its blocks is none to the host's at that address. */
static bool find_write_on(weir__stream_t *writer, weir__range_t range, weir__range_t *out) {
    for (;;) {
        weir__stream_lock(writer);
        bool known = weir__first_write_locked(writer->timeline, range, out);
        weir__stream_unlock(writer);
        if (!known || out->size == 0 || !weir__is_allocated_on(writer->device, out->start)) return known;
        range = weir__range_after(range, *out);
        if (range.size == 0) return *out = range, true;
    }
}

static void refresh(weir__stream_t *writer, const weir__stream_t *named) {
    if (weir__driver_enter(writer->device->driver) != WEIR_OK) return;
    weir__timeline_t *timeline = weir__timeline_of(writer);
    weir__refresh(timeline, writer == named ? 0 : WEIR__BYSTANDER | WEIR__CONFIRM);
    weir__timeline_release(timeline);
    (void)weir__driver_leave(writer->device->driver, WEIR_OK);
}

/* Moves `*first` to that stream's first write in the range, if that is earlier. */
static bool consider(weir__stream_t *writer, const weir__stream_t *named, weir__range_t range, bool ask,
                     weir__range_t *first) {
    weir__range_t found = {0};
    if (!atomic_load_explicit(&writer->has_accesses, memory_order_acquire)) return true;
    if (!find_write_on(writer, range, &found)) return false;
    if (found.size > 0 && ask) refresh(writer, named);
    if (found.size > 0 && ask && !find_write_on(writer, range, &found)) return false;
    if (found.size > 0 && (first->size == 0 || (uintptr_t)found.start < (uintptr_t)first->start)) *first = found;
    return true;
}

/* These give false if there is no memory to find out. */
static bool find_write(weir__stream_t *stream, weir__range_t range, bool ask, weir__range_t *out) {
    *out = (weir__range_t){0};
    if (!may_follow_others(stream)) return consider(stream, stream, range, ask, out);
    WEIR__EACH_DEVICE (device, stream->device->driver) {
        WEIR__EACH_STREAM (writer, device) {
            if (!consider(writer, stream, range, ask, out)) return false;
        }
    }
    return true;
}

bool weir__awaits_writes(weir__stream_t *stream, weir__range_t range, bool ask) {
    weir__range_t write;
    return !find_write(stream, range, ask, &write) || write.size > 0;
}

bool weir__stage_source(weir__stream_t *stream, weir__staging_t *staging, char *to, weir__range_t source,
                        bool awaits_writes) {
    for (weir__range_t rest = source; rest.size > 0;) {
        weir__allocation_t block;
        weir__range_t part = weir__first_part(stream->device, rest, true, &block);
        weir__range_t late = block.device != NULL ? part : (weir__range_t){0};
        if (late.size == 0 && awaits_writes && !find_write(stream, part, false, &late)) return false;
        size_t early = late.size > 0 ? (size_t)((char *)late.start - (char *)part.start) : part.size;
        char *place = to + (source.size - rest.size);
        memcpy(place, part.start, early);
        if (late.size > 0 && !weir__staging_add_piece(staging, place + early, late.start, late.size)) return false;
        rest = weir__range_after(rest, late.size > 0 ? late : part);
    }
    return true;
}
