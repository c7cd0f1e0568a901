#include "core/api/notifier.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <weir/observe.h>

#include "base/descriptors.h"
#include "core/api/event.h"
#include "core/api/lease.h"
#include "core/stream/submit.h"
#include "core/wait/waiter.h"

enum { MOST_SPARE_NOTIFICATIONS = 4096 };

typedef struct {
    weir__timepoint_t timepoint;
    weir__link_t link; /* in one of the notifier's lists */
    weir__notifier_t *notifier;
    weir__recording_t recording; /* held, without its event */
    weir_notify_fn fn;
    void *arg;
    weir_status_t error;      /* the driver's, if the outcome could not be learnt */
    weir__saved_error_t *why; /* of that error, if there was memory for it */
} notification_t;

#define NOTIFICATION_AT(at) WEIR__CONTAINER(at, notification_t, link)

struct weir__notifier {
    weir__handle_t handle;
    int descriptor;

    uv_mutex_t lock; /* guards the rest */
    weir__link_t pending;
    weir__link_t due;
    size_t due_count;
    weir__link_t spare;
    size_t spare_count;
    weir__interest_fn listener;
    void *listener_arg;
    bool listener_behind;
    bool busy; /* as the listener was last told */
    bool readable;
    bool ended;
};

static void finalize(void *object) {
    weir__notifier_t *notifier = object;
    for (weir__link_t *link = notifier->spare.next, *next; link != &notifier->spare; link = next) {
        next = link->next;
        free(NOTIFICATION_AT(link));
    }
    (void)close(notifier->descriptor);
    uv_mutex_destroy(&notifier->lock);
    weir__handle_finalize(notifier);
}

weir__table_t weir__notifiers = WEIR__TABLE(WEIR__HANDLE_NOTIFIER, "notifier", weir__notifier_t, finalize);

#define RETAIN_NOTIFIER(name, value) WEIR__RETAIN(weir__notifier_t, name, weir__notifiers, value)

static void announce_locked(weir__notifier_t *notifier, bool recheck) {
    bool busy = !weir__list_is_empty(&notifier->pending) || notifier->due_count > 0;
    if (notifier->listener != NULL && (recheck || busy != notifier->busy)) {
        notifier->listener_behind = !notifier->listener(busy, notifier->listener_arg);
    }
    notifier->busy = busy;

    bool readable = notifier->due_count > 0 || notifier->listener_behind;
    if (readable == notifier->readable) return;
    eventfd_t count = 1;
    (void)(readable ? eventfd_write(notifier->descriptor, count) : eventfd_read(notifier->descriptor, &count));
    notifier->readable = readable;
}

static void make_due_locked(notification_t *notification) {
    weir__notifier_t *notifier = notification->notifier;
    weir__list_remove(&notification->link);
    weir__list_append(&notifier->due, &notification->link);
    notifier->due_count++;
    announce_locked(notifier, false);
}

static void on_outcome(weir__timepoint_t *timepoint, const weir__saved_error_t *early) {
    notification_t *notification = (notification_t *)timepoint;
    weir__notifier_t *notifier = notification->notifier;
    if (early != NULL) {
        notification->error = early->status;
        if ((notification->why = malloc(sizeof *early)) != NULL) *notification->why = *early;
    }
    weir__mutex_lock(&notifier->lock);
    make_due_locked(notification);
    weir__mutex_unlock(&notifier->lock);
}

/* ---- Accepting ---- */

static weir_status_t add(weir__notifier_t *notifier, const notification_t *wanted, notification_t **out) {
    weir_status_t status = WEIR_OK;
    weir__mutex_lock(&notifier->lock);
    if (notifier->ended) {
        status = WEIR__FAIL(WEIR_ERROR_STALE_HANDLE, "the notifier has been destroyed");
    } else if (notifier->spare_count > 0) {
        notifier->spare_count--;
        weir__list_remove(&(*out = NOTIFICATION_AT(notifier->spare.next))->link);
    } else if ((*out = malloc(sizeof **out)) == NULL) {
        status = WEIR__NO_MEMORY("a notification");
    }
    if (status == WEIR_OK) {
        **out = *wanted;
        weir__recording_retain(wanted->recording);
        weir__list_append(&notifier->pending, &(*out)->link);
        if (wanted->recording.point.timeline == NULL) make_due_locked(*out);
        announce_locked(notifier, false);
    }
    weir__mutex_unlock(&notifier->lock);
    return status;
}

static weir_status_t accept_at(weir__notifier_t *notifier, weir__sync_point_t point, weir__vector_clock_t *clock,
                               weir_notify_fn fn, void *arg) {
    notification_t wanted = {.notifier = notifier, .recording = {point, NULL, clock, 0}, .fn = fn, .arg = arg};
    notification_t *added = NULL;
    if (point.timeline == NULL) return add(notifier, &wanted, &added);
    weir__timeline_lock(point.timeline);
    weir_status_t status = weir__waiter_request_locked(point, WEIR__TO_WAIT);
    if (status == WEIR_OK) status = add(notifier, &wanted, &added);
    if (status == WEIR_OK) weir__timepoint_add_locked(&added->timepoint, point, WEIR__ON_OUTCOME, on_outcome);
    weir__timeline_unlock(point.timeline);
    return status;
}

weir_status_t weir_event_notify(weir_event_t event, weir_notifier_t notifier, weir_notify_fn fn, void *arg) {
    WEIR__REQUIRE(fn);
    RETAIN_NOTIFIER(retained, notifier);
    weir__recording_t recording = {0};
    weir_status_t status = weir__event_recording(event, retained->handle.runtime, &recording);
    if (status == WEIR_OK) status = weir__recording_check(&recording);
    if (status == WEIR_OK) status = accept_at(retained, recording.point, recording.clock, fn, arg);
    weir__recording_release(recording);
    weir__handle_release(retained);
    return WEIR__FINISH(status);
}

weir_status_t weir_stream_notify(weir_stream_t stream, weir_notifier_t notifier, weir_notify_fn fn, void *arg) {
    WEIR__REQUIRE(fn);
    WEIR__RETAIN_STREAM(lease, stream);
    weir__notifier_t *retained = weir__handle_retain(&weir__notifiers, notifier.id);
    if (retained == NULL) return WEIR__FINISH_STREAM(lease, weir__handle_refuse(&weir__notifiers, notifier.id));
    weir_status_t status = weir__check_same_runtime(retained->handle.runtime, lease->handle.runtime, "notifier");
    if (status == WEIR_OK)
        status = weir__check_not_seen_capturing(lease->stream, "captured work has no end to tell of");
    if (status == WEIR_OK) {
        weir__vector_clock_t *clock = NULL;
        weir__vector_clock_cover(&clock, lease->stream);
        weir__sync_point_t point = weir__stream_snapshot(lease->stream);
        weir__sync_point_t failed = {0};
        if (weir__timeline_health(point.timeline) != WEIR_OK) failed = weir__stream_failed_point(lease->stream);
        status = accept_at(retained, failed.timeline != NULL ? failed : point, clock, fn, arg);
        weir__vector_clock_release(clock);
        weir__timeline_release(failed.timeline);
        weir__timeline_release(point.timeline);
    }
    weir__handle_release(retained);
    return WEIR__FINISH_STREAM(lease, status);
}

/* ---- Delivering ---- */

static weir_status_t status_of(const notification_t *notification, bool ended) {
    weir__sync_point_t point = notification->recording.point;
    if (ended) return WEIR__FAIL(WEIR_ERROR_ABORTED, "the notifier was destroyed, or its runtime closed");
    if (point.timeline == NULL) return WEIR_OK;
    weir_status_t status = weir__outcome_report(point);
    if (status == WEIR_NOT_READY) {
        status = notification->why != NULL ? weir__error_restore(notification->why)
                                           : WEIR__FAIL(notification->error, "the driver failed a wait");
    }
    return weir__annotate_stream(point.timeline->stream, status);
}

static int call_notification(void *notification, void *status) {
    ((notification_t *)notification)->fn(*(weir_status_t *)status, ((notification_t *)notification)->arg);
    return 0;
}

/* Lets go of the lock meanwhile. */
static void deliver_next_locked(weir__notifier_t *notifier) {
    notification_t *first = NOTIFICATION_AT(notifier->due.next);
    notification_t notification = *first;
    weir__list_remove(&first->link);
    notifier->due_count--;
    if (notifier->spare_count < MOST_SPARE_NOTIFICATIONS) {
        weir__list_append(&notifier->spare, &first->link);
        notifier->spare_count++;
    } else {
        free(first);
    }
    bool ended = notifier->ended;
    announce_locked(notifier, false);
    weir__mutex_unlock(&notifier->lock);

    weir_status_t status = status_of(&notification, ended);
    (void)weir__host_sync_end(weir__host_sync_with(notification.recording.point, notification.recording.clock), NULL,
                              status);
    weir_set_last_error(NULL, 0);
    if (weir__is_error(status)) weir__error_publish("notification");
    weir__recording_release(notification.recording);
    free(notification.why);
    (void)weir__call(call_notification, &notification, &status);
    weir__mutex_lock(&notifier->lock);
}

void weir__notifier_dispatch(weir__notifier_t *notifier, size_t *out_count) {
    size_t count = 0;
    weir__mutex_lock(&notifier->lock);
    /* Only those due now, or a callback that asks again would never let the caller go. */
    for (size_t due = notifier->due_count; count < due && notifier->due_count > 0; count++) {
        if (weir__has_thrown() && !notifier->ended) break; /* the rest stay due */
        deliver_next_locked(notifier);
    }
    weir__mutex_unlock(&notifier->lock);
    if (out_count != NULL) *out_count = count;
}

/* While a notification's stream is locked, it stays where it is. */
void weir__notifier_end(weir__notifier_t *notifier) {
    weir__mutex_lock(&notifier->lock);
    notifier->ended = true;
    while (!weir__list_is_empty(&notifier->pending)) {
        weir__stream_t *stream = NOTIFICATION_AT(notifier->pending.next)->recording.point.timeline->stream;
        weir__mutex_unlock(&notifier->lock);
        weir__stream_lock(stream);
        weir__mutex_lock(&notifier->lock);
        notification_t *first =
            weir__list_is_empty(&notifier->pending) ? NULL : NOTIFICATION_AT(notifier->pending.next);
        weir__timeline_t *timeline = first != NULL ? first->recording.point.timeline : NULL;
        weir__mutex_unlock(&notifier->lock);
        if (timeline != NULL && stream->timeline == timeline) {
            weir__timepoint_cancel_locked(&first->timepoint, timeline);
            on_outcome(&first->timepoint, NULL);
        }
        weir__stream_unlock(stream);
        weir__mutex_lock(&notifier->lock);
    }
    weir__mutex_unlock(&notifier->lock);
    weir__notifier_dispatch(notifier, NULL);
}

weir_status_t weir_notifier_dispatch(weir_notifier_t notifier, size_t *out_count) {
    RETAIN_NOTIFIER(retained, notifier);
    weir__notifier_dispatch(retained, out_count);
    weir__handle_release(retained);
    return WEIR__FINISH(WEIR_OK);
}

/* ---- Life ---- */

static weir_status_t create(weir__runtime_t *runtime, weir_notifier_t *out) {
    weir__notifier_t *notifier = weir__handle_take(&weir__notifiers, runtime);
    if (notifier == NULL) return WEIR_ERROR_OUT_OF_MEMORY;
    memset(&notifier->descriptor, 0, sizeof *notifier - offsetof(weir__notifier_t, descriptor));
    weir__list_init(&notifier->pending);
    weir__list_init(&notifier->due);
    weir__list_init(&notifier->spare);
    weir_status_t status = weir__mutex_init(&notifier->lock);
    if (status == WEIR_OK &&
        (notifier->descriptor = weir__descriptor_raise(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0) {
        status = WEIR__FAIL(WEIR_ERROR_EXHAUSTED, "cannot make a descriptor: %s", uv_strerror(-errno));
        uv_mutex_destroy(&notifier->lock);
    }
    if (status == WEIR_OK) return weir__handle_publish(&notifier->handle, &out->id);
    weir__handle_discard(&notifier->handle);
    return status;
}

weir_status_t weir_notifier_create(weir_runtime_t runtime, weir_notifier_t *out) {
    WEIR__REQUIRE(out);
    WEIR__RETAIN_RUNTIME(retained, runtime);
    weir_status_t status = create(retained->runtime, out);
    weir__handle_release(retained);
    return WEIR__FINISH(status);
}

weir_status_t weir_notifier_destroy(weir_notifier_t notifier) {
    RETAIN_NOTIFIER(retained, notifier);
    bool first = weir__slot_invalidate(&retained->handle.slot);
    if (first) weir__notifier_end(retained);
    weir__handle_release(retained);
    return WEIR__FINISH(first ? WEIR_OK : weir__handle_refuse(&weir__notifiers, notifier.id));
}

weir_status_t weir_notifier_fd(weir_notifier_t notifier, int *out) {
    WEIR__REQUIRE(out);
    RETAIN_NOTIFIER(retained, notifier);
    *out = retained->descriptor;
    weir__handle_release(retained);
    return WEIR_OK;
}

weir_status_t weir__notifier_listen(weir__notifier_t *notifier, weir__interest_fn fn, void *arg, int *out_descriptor) {
    weir__mutex_lock(&notifier->lock);
    bool vacant = notifier->listener == NULL;
    if (vacant) {
        notifier->listener = fn;
        notifier->listener_arg = arg;
    }
    weir__mutex_unlock(&notifier->lock);
    *out_descriptor = notifier->descriptor;
    return vacant ? WEIR_OK : WEIR__INVALID("the notifier is attached to a loop already");
}

void weir__notifier_unlisten(weir__notifier_t *notifier) {
    weir__mutex_lock(&notifier->lock);
    notifier->listener = NULL;
    notifier->listener_behind = false;
    announce_locked(notifier, false);
    weir__mutex_unlock(&notifier->lock);
}

void weir__notifier_recheck(weir__notifier_t *notifier) {
    weir__mutex_lock(&notifier->lock);
    announce_locked(notifier, true);
    weir__mutex_unlock(&notifier->lock);
}
