/* A slice ends at the device's time for the marker behind it. It begins when it could: once it was submitted and its
 * stream was free. The device's clock is set against the host's as early as the facts allow: no marker is passed before
 * it was enqueued, or while it was still seen pending. A tick, which is a marker on a stream at rest, makes that exact.
 */
#include "observe/slices.h"

#include <stdlib.h>
#include <string.h>

#include "core/timeline/fault.h"
#include "core/timeline/timeline.h"
#include "core/wait/wait.h"
#include "observe/trace_events.h"

enum { REMEMBERED_RECORDS = 4096 };

/* Vendors give elapsed times as floats, and only between events of one stream. */
#define LONGEST_SPAN WEIR_MS(200)

typedef struct {
    bool named;
    bool by_device;           /* of its last slice */
    uint64_t free_at;         /* the end of that */
    uint64_t held_in;         /* the pass in which one of its records was last found pending */
    weir__recording_t origin; /* held: the marker that others are measured from */
    uint64_t origin_time;
    char lease[WEIR__NAME_SIZE];
    bool leased;
} track_t;

struct weir__slices {
    weir__trace_events_t events;
    track_t *tracks; /* by the stream's number */
    size_t track_count;
    uint64_t pass;
    _Atomic uint64_t *progress;
    struct {
        weir__recording_key_t key;
        uint64_t time;
    } recorded[REMEMBERED_RECORDS];
    size_t pending_count;
    weir__trace_entry_t pending[WEIR__MOST_RECORDS];
};

weir__slices_t *weir__slices_create(weir__driver_t *driver, weir__trace_file_t *file, _Atomic uint64_t *progress) {
    weir__slices_t *slices = calloc(1, sizeof *slices);
    if (slices == NULL) return NULL;
    slices->progress = progress;
    weir__events_begin(&slices->events, driver, file);
    return slices;
}

static bool provide_track(weir__slices_t *slices, weir__stream_t *stream) {
    if (stream->number >= slices->track_count) {
        size_t count = 2 * (size_t)stream->number + 8;
        track_t *grown = realloc(slices->tracks, count * sizeof *grown);
        if (grown == NULL) return false;
        memset(grown + slices->track_count, 0, (count - slices->track_count) * sizeof *grown);
        slices->tracks = grown;
        slices->track_count = count;
    }
    track_t *track = &slices->tracks[stream->number];
    if (!track->named) weir__events_name_track(&slices->events, stream, NULL);
    track->named = true;
    return true;
}

/* Leases are matched by name, and one that began before the trace has no beginning to match. */
static void add_lease(weir__slices_t *slices, weir__trace_entry_t record) {
    track_t *track = &slices->tracks[record.stream->number];
    bool begins = record.kind == WEIR__ENTRY_LEASE;
    if (track->leased) {
        weir__trace_entry_t end = {WEIR__ENTRY_RELEASE, .stream = record.stream, .began = record.began};
        weir__text_copy(end.name, sizeof end.name, track->lease);
        weir__events_host(&slices->events, &end);
    }
    track->leased = begins;
    if (!begins) return;
    if (strcmp(track->lease, record.name) != 0) weir__events_name_track(&slices->events, record.stream, record.name);
    weir__text_copy(track->lease, sizeof track->lease, record.name);
    weir__events_host(&slices->events, &record);
}

static bool add(weir__slices_t *slices, const weir__trace_entry_t *record) {
    atomic_fetch_add_explicit(slices->progress, 1, memory_order_relaxed);
    if (record->stream != NULL && !provide_track(slices, record->stream)) return false;
    if (record->kind <= WEIR__ENTRY_TICK) {
        if (slices->pending_count == WEIR__MOST_RECORDS) return false;
        slices->pending[slices->pending_count++] = *record;
    } else if (record->stream != NULL && (record->kind == WEIR__ENTRY_LEASE || record->kind == WEIR__ENTRY_RELEASE)) {
        add_lease(slices, *record);
    } else {
        weir__events_host(&slices->events, record);
    }
    return true;
}

void weir__slices_add(weir__slices_t *slices, const weir__trace_entry_t *records, size_t count, uint64_t dropped) {
    slices->events.dropped += dropped;
    for (const weir__trace_entry_t *record = records; record < records + count; record++) {
        if (add(slices, record)) continue;
        weir__recording_release(record->end);
        slices->events.dropped += record->kind != WEIR__ENTRY_TICK;
    }
}

static size_t place_of(weir__recording_key_t key) {
    return ((size_t)key.stream->number * 2654435761U + key.value) % REMEMBERED_RECORDS;
}

/* When the record that a wait is for was placed, or 0. */
static uint64_t source_time(const weir__slices_t *slices, const weir__trace_entry_t *record) {
    if (record->kind != WEIR__ENTRY_WAIT || record->recording.stream == NULL) return 0;
    size_t place = place_of(record->recording);
    const weir__recording_key_t *key = &slices->recorded[place].key;
    bool same = key->stream == record->recording.stream && key->timeline == record->recording.timeline &&
                key->value == record->recording.value;
    return same ? slices->recorded[place].time : 0;
}

static void move_origin(track_t *track, weir__recording_t marker, uint64_t time) {
    weir__recording_retain(marker);
    weir__recording_release(track->origin);
    track->origin = marker;
    track->origin_time = time;
}

/* The time of a marker that has been passed, no sooner than `earliest`. False if that is not by the device's clock. */
static bool read_clock(track_t *track, const weir__trace_entry_t *record, uint64_t earliest, uint64_t *out) {
    weir__recording_t marker = record->end;
    earliest = weir__max(earliest, record->seen_pending);
    int64_t elapsed = 0;
    bool first = track->origin.point.timeline != marker.point.timeline;
    if (!first && weir__recordings_elapsed(track->origin, marker, &elapsed) != WEIR_OK) return false;
    uint64_t time = first || elapsed < 0 ? 0 : track->origin_time + (uint64_t)elapsed;
    *out = weir__max(time, earliest);
    if (time < earliest || elapsed > (int64_t)LONGEST_SPAN) move_origin(track, marker, *out);
    return !first || record->kind != WEIR__ENTRY_WORK;
}

/* Every slice takes a nanosecond at least, so that an arrow has something to start and end in. */
static void place(weir__slices_t *slices, weir__trace_entry_t *record, bool ask) {
    atomic_fetch_add_explicit(slices->progress, 1, memory_order_relaxed);
    track_t *track = &slices->tracks[record->stream->number];
    uint64_t source = source_time(slices, record);
    uint64_t began = weir__max(track->free_at, record->began);
    uint64_t ended = weir__max(began, source + 1) + 1;
    if (record->kind == WEIR__ENTRY_WORK)
        ended = weir__max(ended, record->span.ended); /* of the call, if it is untimed */
    if (record->kind != WEIR__ENTRY_RECORD) {
        if (record->end.event != NULL) record->status = weir__outcome(record->end.point);
        track->by_device =
            ask && record->end.event != NULL && record->status == WEIR_OK && read_clock(track, record, ended, &ended);
    }
    track->free_at = ended;
    if (record->kind != WEIR__ENTRY_TICK) weir__events_slice(&slices->events, record, began, ended, track->by_device);
    if (source != 0) weir__events_arrow(&slices->events, record->recording.stream, source, record->stream, ended - 1);
    if (record->kind == WEIR__ENTRY_RECORD) {
        slices->recorded[place_of(record->recording)].key = record->recording;
        slices->recorded[place_of(record->recording)].time = began;
    }
    weir__recording_release(record->end);
}

static bool is_held(const weir__slices_t *slices, const weir__stream_t *stream) {
    return stream != NULL && stream->number < slices->track_count &&
           slices->tracks[stream->number].held_in == slices->pass;
}

/* Where a waiter asks in the core's place, "pending" may be out of date. */
static bool is_ready(const weir__slices_t *slices, weir__trace_entry_t *record) {
    if (is_held(slices, record->stream)) return false;
    if (record->kind == WEIR__ENTRY_WAIT && source_time(slices, record) == 0 &&
        is_held(slices, record->recording.stream))
        return false;
    uint64_t now = weir__outcome(record->end.point) == WEIR_NOT_READY ? uv_hrtime() : 0;
    weir__lag_t lag = WEIR__CURRENT;
    if (now != 0 && weir__poll_driver(record->end.point, false, &lag) != WEIR_OK) return true;
    if (lag != WEIR__CURRENT) return weir__poll(record->end.point, 0) != WEIR_NOT_READY;
    if (weir__outcome(record->end.point) != WEIR_NOT_READY) return true;
    if (!weir__is_executed(record->end.point)) record->seen_pending = now;
    return false;
}

static void drop_origins(weir__slices_t *slices, uint64_t idle_since) {
    for (track_t *track = slices->tracks; track != NULL && track < slices->tracks + slices->track_count; track++) {
        if (track->held_in != slices->pass && track->free_at <= idle_since)
            move_origin(track, (weir__recording_t){0}, 0);
    }
}

void weir__slices_rest(weir__slices_t *slices) {
    drop_origins(slices, WEIR_FOREVER);
}

bool weir__slices_advance(weir__slices_t *slices) {
    size_t kept = 0;
    slices->pass++;
    for (weir__trace_entry_t *record = slices->pending; record < slices->pending + slices->pending_count; record++) {
        if (is_ready(slices, record)) {
            place(slices, record, true);
            continue;
        }
        slices->tracks[record->stream->number].held_in = slices->pass;
        if (record != &slices->pending[kept]) slices->pending[kept] = *record;
        kept++;
    }
    slices->pending_count = kept;
    drop_origins(slices, uv_hrtime() - LONGEST_SPAN);
    weir__events_flush(&slices->events);
    return kept == 0;
}

weir_status_t weir__slices_end(weir__slices_t *slices, uint64_t *out_dropped) {
    for (size_t i = 0; i < slices->pending_count; i++) place(slices, &slices->pending[i], false);
    WEIR__EACH_DEVICE (device, slices->events.driver) {
        WEIR__EACH_STREAM (stream, device) {
            if (stream->number >= slices->track_count) continue;
            add_lease(slices, (weir__trace_entry_t){WEIR__ENTRY_RELEASE, .stream = stream, .began = uv_hrtime()});
            weir__recording_release(slices->tracks[stream->number].origin);
        }
    }
    weir__events_flush(&slices->events);
    weir__trace_file_close(slices->events.file);
    weir_status_t status = weir__error_restore(&slices->events.failure);
    *out_dropped = slices->events.dropped;
    free(slices->tracks);
    free(slices);
    return status;
}
