/* A slice ends at the device's time for the mark behind it. It begins when it could: once it was submitted and its
 * stream was free. The device's clock is set against the host's as early as the facts allow: no mark is passed before
 * it was enqueued, or while it was still seen pending. A tick, which is a mark on a stream at rest, makes that exact.
 */
#include "observe/timeline.h"

#include <stdlib.h>
#include <string.h>

#include "core/fault.h"
#include "core/progress.h"
#include "core/queue.h"
#include "observe/trace_events.h"

enum { REMEMBERED_RECORDS = 4096 };

/* Vendors give elapsed times as floats, and only between events of one stream. */
#define LONGEST_SPAN WEIR_MS(200)

typedef struct {
    bool named;
    bool by_device;           /* of its last slice */
    uint64_t free_at;         /* the end of that */
    uint64_t held_in;         /* the pass in which one of its records was last found pending */
    weir__recording_t origin; /* held: the mark that others are measured from */
    uint64_t origin_time;
    char lease[WEIR__NAME_SIZE];
    bool leased;
} track_t;

struct weir__timeline {
    weir__trace_events_t events;
    track_t *tracks; /* by the stream's number */
    size_t track_count;
    uint64_t pass;
    struct {
        weir__recording_key_t key;
        uint64_t time;
    } recorded[REMEMBERED_RECORDS];
    size_t pending_count;
    weir__record_t pending[WEIR__MOST_RECORDS];
};

weir__timeline_t *weir__timeline_create(weir__runtime_t *runtime, weir__trace_file_t *file) {
    weir__timeline_t *timeline = calloc(1, sizeof *timeline);
    if (timeline != NULL) weir__events_begin(&timeline->events, runtime, file);
    return timeline;
}

static bool provide_track(weir__timeline_t *timeline, weir__stream_t *stream) {
    if (stream->number >= timeline->track_count) {
        size_t count = 2 * (size_t)stream->number + 8;
        track_t *grown = realloc(timeline->tracks, count * sizeof *grown);
        if (grown == NULL) return false;
        memset(grown + timeline->track_count, 0, (count - timeline->track_count) * sizeof *grown);
        timeline->tracks = grown;
        timeline->track_count = count;
    }
    track_t *track = &timeline->tracks[stream->number];
    if (!track->named) weir__events_name_track(&timeline->events, stream, NULL);
    track->named = true;
    return true;
}

/* Leases are matched by name, and one that began before the trace has no beginning to match. */
static void add_lease(weir__timeline_t *timeline, weir__record_t record) {
    track_t *track = &timeline->tracks[record.stream->number];
    bool begins = record.kind == WEIR__RECORD_LEASE;
    if (track->leased) {
        weir__record_t end = {WEIR__RECORD_LET_GO, .stream = record.stream, .began = record.began};
        weir__text_copy(end.name, sizeof end.name, track->lease);
        weir__events_host(&timeline->events, &end);
    }
    track->leased = begins;
    if (!begins) return;
    if (strcmp(track->lease, record.name) != 0) weir__events_name_track(&timeline->events, record.stream, record.name);
    weir__text_copy(track->lease, sizeof track->lease, record.name);
    weir__events_host(&timeline->events, &record);
}

static bool add(weir__timeline_t *timeline, const weir__record_t *record) {
    if (record->stream != NULL && !provide_track(timeline, record->stream)) return false;
    if (record->kind <= WEIR__RECORD_TICK) {
        if (timeline->pending_count == WEIR__MOST_RECORDS) return false;
        timeline->pending[timeline->pending_count++] = *record;
    } else if (record->stream != NULL && (record->kind == WEIR__RECORD_LEASE || record->kind == WEIR__RECORD_LET_GO)) {
        add_lease(timeline, *record);
    } else {
        weir__events_host(&timeline->events, record);
    }
    return true;
}

void weir__timeline_add(weir__timeline_t *timeline, const weir__record_t *records, size_t count, uint64_t dropped) {
    timeline->events.dropped += dropped;
    for (const weir__record_t *record = records; record < records + count; record++) {
        if (add(timeline, record)) continue;
        weir__recording_release(record->end);
        timeline->events.dropped += record->kind != WEIR__RECORD_TICK;
    }
}

static size_t place_of(weir__recording_key_t key) {
    return ((size_t)key.stream->number * 2654435761U + key.position) % REMEMBERED_RECORDS;
}

/* When the record that a wait is for was placed, or 0. */
static uint64_t source_time(const weir__timeline_t *timeline, const weir__record_t *record) {
    if (record->kind != WEIR__RECORD_WAIT || record->recording.stream == NULL) return 0;
    size_t place = place_of(record->recording);
    const weir__recording_key_t *key = &timeline->recorded[place].key;
    bool same = key->stream == record->recording.stream && key->queue == record->recording.queue &&
                key->position == record->recording.position;
    return same ? timeline->recorded[place].time : 0;
}

static void move_origin(track_t *track, weir__recording_t mark, uint64_t time) {
    weir__recording_retain(mark);
    weir__recording_release(track->origin);
    track->origin = mark;
    track->origin_time = time;
}

/* The time of a mark that has been passed, no sooner than `earliest`. False if that is not by the device's clock. */
static bool read_clock(track_t *track, const weir__record_t *record, uint64_t earliest, uint64_t *out) {
    weir__recording_t mark = record->end;
    earliest = weir__max(earliest, record->seen_pending);
    int64_t elapsed = 0;
    bool first = track->origin.point.queue != mark.point.queue;
    if (!first && weir__clocks_elapsed(track->origin.clock, mark.clock, &elapsed) != WEIR_OK) return false;
    uint64_t time = first || elapsed < 0 ? 0 : track->origin_time + (uint64_t)elapsed;
    *out = weir__max(time, earliest);
    if (time < earliest || elapsed > (int64_t)LONGEST_SPAN) move_origin(track, mark, *out);
    return !first || record->kind != WEIR__RECORD_WORK;
}

/* Every slice takes a nanosecond at least, so that an arrow has something to start and end in. */
static void place(weir__timeline_t *timeline, weir__record_t *record, bool ask) {
    track_t *track = &timeline->tracks[record->stream->number];
    uint64_t source = source_time(timeline, record);
    uint64_t began = weir__max(track->free_at, record->began);
    uint64_t ended = weir__max(began, source + 1) + 1;
    if (record->kind != WEIR__RECORD_RECORD) {
        if (record->end.clock != NULL) record->status = weir__point_outcome(record->end.point);
        track->by_device =
            ask && record->end.clock != NULL && record->status == WEIR_OK && read_clock(track, record, ended, &ended);
    }
    track->free_at = ended;
    if (record->kind != WEIR__RECORD_TICK)
        weir__events_slice(&timeline->events, record, began, ended, track->by_device);
    if (source != 0) weir__events_arrow(&timeline->events, record->recording.stream, source, record->stream, ended - 1);
    if (record->kind == WEIR__RECORD_RECORD) {
        timeline->recorded[place_of(record->recording)].key = record->recording;
        timeline->recorded[place_of(record->recording)].time = began;
    }
    weir__recording_release(record->end);
}

static bool is_held(const weir__timeline_t *timeline, const weir__stream_t *stream) {
    return stream != NULL && stream->number < timeline->track_count &&
           timeline->tracks[stream->number].held_in == timeline->pass;
}

/* Where a watcher asks in the core's place, "pending" may be out of date. */
static bool is_ready(const weir__timeline_t *timeline, weir__record_t *record) {
    if (is_held(timeline, record->stream)) return false;
    if (record->kind == WEIR__RECORD_WAIT && source_time(timeline, record) == 0 &&
        is_held(timeline, record->recording.stream))
        return false;
    uint64_t now = weir__point_outcome(record->end.point) == WEIR_NOT_READY ? uv_hrtime() : 0;
    if (weir__point_poll(record->end.point) != WEIR_NOT_READY) return true;
    bool passed = atomic_load(&record->end.point.queue->reached) >= record->end.point.position;
    if (!passed && timeline->events.runtime->backend.event_query != NULL) record->seen_pending = now;
    return false;
}

static void drop_origins(weir__timeline_t *timeline, uint64_t idle_since) {
    for (track_t *track = timeline->tracks; track != NULL && track < timeline->tracks + timeline->track_count;
         track++) {
        if (track->held_in != timeline->pass && track->free_at <= idle_since)
            move_origin(track, (weir__recording_t){0}, 0);
    }
}

void weir__timeline_rest(weir__timeline_t *timeline) {
    drop_origins(timeline, WEIR_FOREVER);
}

bool weir__timeline_advance(weir__timeline_t *timeline) {
    size_t kept = 0;
    timeline->pass++;
    for (weir__record_t *record = timeline->pending; record < timeline->pending + timeline->pending_count; record++) {
        if (is_ready(timeline, record)) {
            place(timeline, record, true);
            continue;
        }
        timeline->tracks[record->stream->number].held_in = timeline->pass;
        if (record != &timeline->pending[kept]) timeline->pending[kept] = *record;
        kept++;
    }
    timeline->pending_count = kept;
    drop_origins(timeline, uv_hrtime() - LONGEST_SPAN);
    weir__events_flush(&timeline->events);
    return kept == 0;
}

weir_status_t weir__timeline_end(weir__timeline_t *timeline, uint64_t *out_dropped) {
    for (size_t i = 0; i < timeline->pending_count; i++) place(timeline, &timeline->pending[i], false);
    WEIR__EACH_DEVICE (device, timeline->events.runtime) {
        WEIR__EACH_STREAM (stream, device) {
            if (stream->number >= timeline->track_count) continue;
            add_lease(timeline, (weir__record_t){WEIR__RECORD_LET_GO, .stream = stream, .began = uv_hrtime()});
            weir__recording_release(timeline->tracks[stream->number].origin);
        }
    }
    weir__events_flush(&timeline->events);
    weir__trace_file_close(timeline->events.file);
    weir_status_t status = weir__fault_to_cause(&timeline->events.failure);
    *out_dropped = timeline->events.dropped;
    free(timeline->tracks);
    free(timeline);
    return status;
}
