#include "core/timeline/capture.h"

#include "core/timeline/private.h"

void weir__capture_allow_locked(weir__timeline_t *timeline, bool by_weir) {
    EDIT(timeline)->chances++;
    if (by_weir) EDIT(timeline)->beginning = timeline->reserved;
}

WEIR__OUTLINED static void release_events_locked(weir__timeline_t *timeline) {
    uint64_t executed = atomic_load(&timeline->retired) ? UINT64_MAX : atomic_load(&timeline->executed);
    for (weir__native_event_t **link = &EDIT(timeline)->captured_events, *event; (event = *link) != NULL;) {
        atomic_store(&event->capture_ended, true);
        if (event->kept_until > executed) {
            link = &event->next;
        } else {
            *link = event->next;
            weir__native_event_release(event);
        }
    }
}

void weir__capture_learn_locked(weir__timeline_t *timeline, uint64_t id, uint64_t checked) {
    bool ended = id == 0 || (id != timeline->capture && id != WEIR_BACKEND_CAPTURE_UNKNOWN);
    if (ended && timeline->captured_events != NULL) release_events_locked(timeline);
    EDIT(timeline)->capture = id;
    if (id == 0) EDIT(timeline)->chances_checked = weir__max(timeline->chances_checked, checked);
}

void weir__capture_keep_event_locked(weir__timeline_t *timeline, weir__native_event_t *event, uint64_t value) {
    atomic_store(&event->spent, true);
    atomic_store(&event->capture_ended, false);
    event->kept_until = event->hidden ? value : 0;
    event->next = timeline->captured_events;
    EDIT(timeline)->captured_events = event;
}

void weir__capture_hold_off_locked(weir__timeline_t *timeline) {
    EDIT(timeline)->queriers++;
}

void weir__capture_let_in_locked(weir__timeline_t *timeline) {
    if (--EDIT(timeline)->queriers == 0) weir__broadcast(&timeline->stream->lock);
}
