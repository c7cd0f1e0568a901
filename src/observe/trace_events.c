#include "observe/trace_events.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "core/timeline/fault.h"

enum {
    LONGEST_EVENT = 2048,
    QUOTED_SIZE = 8 * WEIR__NAME_SIZE,
    HIGHEST_THREAD_ID = 1 << 22,
    TRACKS_PER_RUNTIME = 1 << 20
};

/* The format counts microseconds. */
#define TIME "%" PRIu64 ".%03u"
#define TIME_OF(ns) (ns) / 1000, (unsigned)((ns) % 1000)

static _Atomic unsigned timeline_count; /* only counters */
static _Atomic uint64_t arrow_count;

void weir__events_flush(weir__trace_events_t *events) {
    uint64_t dropped = events->dropped - events->dropped_and_written;
    if (events->used == 0 && dropped == 0) return;
    weir_status_t status = weir__trace_file_append(events->file, events->text, events->used, dropped);
    events->used = 0;
    events->dropped_and_written = events->dropped;
    if (status == WEIR_OK || events->failure.status != WEIR_OK) return;
    events->failure = weir__error_save(status);
    weir__log(&events->driver->log, WEIR_LOG_WARNING, "%s; the rest of it is lost", events->failure.text);
}

/* `fields` follow the ones that every event has. */
WEIR_BACKEND_PRINTF(6)
static void print(weir__trace_events_t *events, char phase, int track, const char *name, uint64_t time,
                  const char *fields, ...) {
    char quoted[QUOTED_SIZE];
    weir__text_quote(quoted, sizeof quoted, name);
    if (sizeof events->text - events->used < LONGEST_EVENT) weir__events_flush(events);
    int64_t since_base = (int64_t)(time - weir__trace_file_base(events->file));
    time = time != 0 && since_base > 0 ? (uint64_t)since_base : 0;
    char *end = events->text + events->used;
    end += snprintf(end, LONGEST_EVENT / 2, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d,\"name\":%s,\"ts\":" TIME ",",
                    phase, events->process, track, quoted, TIME_OF(time));
    va_list arguments;
    va_start(arguments, fields);
    end += vsnprintf(end, LONGEST_EVENT / 2 - 1, fields, arguments);
    va_end(arguments);
    *end++ = '}';
    events->used = (size_t)(end - events->text);
}

static void name_track(weir__trace_events_t *events, int track, const char *name) {
    char quoted[QUOTED_SIZE];
    weir__text_quote(quoted, sizeof quoted, name);
    print(events, 'M', track, "thread_name", 0, "\"args\":{\"name\":%s}", quoted);
}

void weir__events_begin(weir__trace_events_t *events, weir__driver_t *driver, weir__trace_file_t *file) {
    events->driver = driver;
    events->file = file;
    events->process = (int)getpid();
    events->first_track =
        HIGHEST_THREAD_ID + TRACKS_PER_RUNTIME * (int)(1 + atomic_fetch_add(&timeline_count, 1) % 2000);
    name_track(events, events->first_track, "steps");
}

static int track_of(const weir__trace_events_t *events, const weir__stream_t *stream) {
    return events->first_track + 1 + (int)(stream->number % (TRACKS_PER_RUNTIME - 1));
}

void weir__events_name_track(weir__trace_events_t *events, weir__stream_t *stream, const char *lease) {
    char name[WEIR__NAME_SIZE + 16] = "";
    weir__stream_lock(stream);
    weir__text_append(name, sizeof name, "device %d: %s", stream->device->index, lease != NULL ? lease : stream->name);
    weir__stream_unlock(stream);
    name_track(events, track_of(events, stream), name);
}

void weir__events_slice(weir__trace_events_t *events, const weir__trace_entry_t *record, uint64_t began, uint64_t ended,
                        bool by_device) {
    static const char *const categories[] = {"work", "record", "wait"};
    char bytes[32] = "";
    if (record->kind == WEIR__ENTRY_WORK && record->span.number != 0)
        weir__text_append(bytes, sizeof bytes, ",\"bytes\":%" PRId64, record->span.number);
    print(events, 'X', track_of(events, record->stream), record->name, began,
          "\"dur\":" TIME ",\"cat\":\"%s\",\"args\":{\"clock\":\"%s\",\"status\":\"%s\"%s}", TIME_OF(ended - began),
          categories[record->kind], by_device ? "device" : "host", weir_status_name(record->status), bytes);
}

void weir__events_arrow(weir__trace_events_t *events, const weir__stream_t *from, uint64_t left,
                        const weir__stream_t *to, uint64_t arrived) {
    uint64_t id = atomic_fetch_add(&arrow_count, 1) + 1;
    print(events, 's', track_of(events, from), "event", left, "\"cat\":\"order\",\"id\":%" PRIu64, id);
    print(events, 'f', track_of(events, to), "event", arrived, "\"cat\":\"order\",\"id\":%" PRIu64 ",\"bp\":\"e\"", id);
}

/* The stream is given by its track, since its name may have changed by now. */
static void print_call(weir__trace_events_t *events, const weir__trace_entry_t *record, const char *name,
                       const char *category, const char *reason) {
    char quoted[QUOTED_SIZE];
    weir__text_quote(quoted, sizeof quoted, reason);
    print(events, 'X', (int)record->span.number, name, record->began,
          "\"dur\":" TIME ",\"cat\":\"%s\",\"args\":{\"status\":\"%s\",\"stream_tid\":%d%s%s}",
          TIME_OF(record->span.ended - record->began), category, weir_status_name(record->status),
          record->stream != NULL ? track_of(events, record->stream) : 0, reason[0] != '\0' ? ",\"reason\":" : "",
          reason[0] != '\0' ? quoted : "");
}

void weir__events_host(weir__trace_events_t *events, const weir__trace_entry_t *record) {
    int track = record->stream != NULL ? track_of(events, record->stream) : events->first_track;
    char text[QUOTED_SIZE] = "";
    switch (record->kind) {
    case WEIR__ENTRY_HOST_WAIT:
        print_call(events, record, record->name, "host wait", "");
        break;
    case WEIR__ENTRY_RECOVERY:
        print_call(events, record, record->stream != NULL ? "recover stream" : "recover device", "recovery",
                   record->name);
        break;
    case WEIR__ENTRY_FAULT:
        weir__text_quote(text, sizeof text, record->name);
        print(events, 'i', track, weir_status_name(record->status), record->began,
              "\"cat\":\"fault\",\"s\":\"t\",\"args\":{\"cause\":%s}", text);
        break;
    case WEIR__ENTRY_POOL:
        weir__text_append(text, sizeof text, "device %d pool", record->pool.device);
        print(events, 'C', track, text, record->began, "\"args\":{\"held\":%u,\"draining\":%u,\"idle\":%u}",
              (unsigned)record->pool.held, (unsigned)record->pool.draining, (unsigned)record->pool.idle);
        break;
    case WEIR__ENTRY_STEP:
        weir__text_append(text, sizeof text, "step %" PRId64, record->span.number);
        print(events, 'X', track, text, record->began, "\"dur\":" TIME ",\"cat\":\"step\"",
              TIME_OF(record->span.ended - record->began));
        break;
    default:
        print(events, record->kind == WEIR__ENTRY_LEASE ? 'b' : 'e', track, record->name, record->began,
              "\"cat\":\"lease\",\"id2\":{\"local\":\"0x%x\"}", track);
    }
}
