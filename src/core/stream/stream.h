/* Streams: making, describing and replacing them. */
#ifndef WEIR_CORE_STREAM_STREAM_H
#define WEIR_CORE_STREAM_STREAM_H

#include "core/timeline/timeline.h"

/* A device's streams, with the two standing ones. Destroy them however far this got. */
weir_status_t weir__streams_create(weir__device_t *device);
void weir__streams_destroy(weir__device_t *device);

/* A held stream without a native one or a handle. NULL, with the error set, on failure. */
weir__stream_t *weir__stream_add(weir__device_t *device, weir_stream_kind_t kind, weir_priority_t priority,
                                 const char *name);

typedef struct {
    weir_priority_t priority;
    const weir_backend_options_t *options; /* for its next native stream */
    int32_t holder;                        /* the thread that acquired or imported it */
    bool leased;                           /* it has not been released; this may lag while a call uses the handle */
    uint64_t inherited; /* 1 + the generation in which its lease began with an earlier one's work pending, or 0 */
} weir__stream_settings_t;

const weir__stream_settings_t *weir__stream_settings_locked(const weir__stream_t *stream);

/* A lease's life: this thread takes it, it is released, and its last hold is gone. `name` is optional. */
void weir__stream_hold_locked(weir__stream_t *stream, const char *name, bool inherits);
void weir__stream_end_lease(weir__stream_t *stream);
void weir__stream_disown_locked(weir__stream_t *stream);

void weir__stream_set_priority_locked(weir__stream_t *stream, weir_priority_t priority);

/* False if it is only a place kept for reuse: a released import whose work has ended, or a pool slot without a native
 * stream. */
bool weir__stream_describe(weir__stream_t *stream, weir_stream_info_t *out);

/* The options for the device's new streams. Sets are the device's, and equal ones are one object. */
const weir_backend_options_t *weir__device_options(const weir__device_t *device);
void weir__device_set_options(weir__device_t *device, const weir_backend_options_t *options);

/* The set that `text`, which may be NULL, makes of `*options`. */
weir_status_t weir__options_amend(weir__device_t *device, const char *text, const weir_backend_options_t **options);

/* Holds back new work, on one stream or with NULL on all that Weir made, or lets it in again. These nest. */
void weir__hold_back_work(weir__device_t *device, weir__stream_t *stream, bool hold);

/* From now on, long runs of work on the device get markers. */
void weir__device_watch(weir__device_t *device);

/* weir__refresh, for each of its streams. */
void weir__device_refresh(weir__device_t *device, unsigned flags);

typedef struct {
    uint64_t deadline;
    bool keep_loss;                        /* a lease that lost work goes on reporting it */
    bool keep_unreported;                  /* and so does a released one, if nobody has been told */
    bool only_if_free;                     /* leave the stream alone if somebody holds it */
    bool last;                             /* the runtime is closing: put nothing in its place */
    const weir_backend_options_t *options; /* for the new native stream; NULL keeps the stream's */
} weir__replacement_t;

/* Destroys a closed timeline's native stream and gives the stream a new timeline, or else opens it again. */
weir_status_t weir__stream_replace(weir__timeline_t *timeline, const weir__replacement_t *how);

/* An event at rest in the stream's cache, of any sort, or NULL. */
weir__native_event_t *weir__stream_take_event(weir__stream_t *stream, bool preferred_timing);

/* Destroys them all. */
weir_status_t weir__stream_destroy_events(weir__stream_t *stream);

#endif
