/* What is known of whether a timeline's native stream is capturing a graph.
 *
 * An external stream may begin at any moment. Any other can only in a submit function, or when Weir makes it, so there
 * a "no" holds until the next such chance, and those can be held off while a query is under way. */
#ifndef WEIR_CORE_TIMELINE_CAPTURE_H
#define WEIR_CORE_TIMELINE_CAPTURE_H

#include "core/timeline/timeline.h"

static inline bool weir__has_captures(const weir__driver_t *driver) {
    return driver->backend.stream_capture != NULL;
}

/* The vendors' default streams cannot: NULL, and CUDA's other name for it. */
static inline bool weir__can_capture_on(weir__timeline_t *timeline) {
    return (uintptr_t)timeline->native.backend.native > 1;
}

/* Whether the last answer cannot be relied on even while no submit function runs. */
static inline bool weir__capture_is_open_locked(weir__timeline_t *timeline) {
    return weir__has_captures(timeline->driver) && (timeline->external || timeline->capture != 0);
}

static inline bool weir__may_be_capturing_locked(weir__timeline_t *timeline) {
    return weir__has_captures(timeline->driver) &&
           (timeline->external || timeline->capture != 0 || timeline->chances != timeline->chances_checked);
}

/* The id of the capture that it was last seen in, or 0. */
static inline uint64_t weir__capture_seen_locked(weir__timeline_t *timeline) {
    return timeline->capture;
}

/* Whether Weir is beginning or joining one at this moment. */
static inline bool weir__capture_is_beginning_locked(weir__timeline_t *timeline) {
    return timeline->reserved != 0 && timeline->reserved == timeline->beginning;
}

/* Changes each time that Weir begins or joins one. */
static inline uint64_t weir__capture_last_begun_locked(weir__timeline_t *timeline) {
    return timeline->beginning;
}

/* Notes that a capture may begin now; if Weir begins it, in the reserved operation. */
void weir__capture_allow_locked(weir__timeline_t *timeline, bool by_weir);

/* Takes in the driver's answer. `checked` is the count of chances that were over when it was asked, or 0. */
void weir__capture_learn_locked(weir__timeline_t *timeline, uint64_t id, uint64_t checked);

/* Takes over a reference to an event that was recorded in the capture, and keeps it until that is seen to have ended.
 * A hidden one may have got in just ahead of the capture, and so be pending; it is kept until `value` is executed too.
 */
void weir__capture_keep_event_locked(weir__timeline_t *timeline, weir__native_event_t *event, uint64_t value);

/* Between these, no new chance comes. */
void weir__capture_hold_off_locked(weir__timeline_t *timeline);
void weir__capture_let_in_locked(weir__timeline_t *timeline);

static inline bool weir__capture_is_held_off_locked(weir__timeline_t *timeline) {
    return timeline->queriers > 0;
}

#endif
