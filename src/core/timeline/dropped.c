/* The `dropped` callbacks of host functions that will never run. */
#include "base/thread.h"
#include "core/timeline/private.h"

static int call_dropped(void *operation, void *arg) {
    ((weir__operation_t *)operation)->host.dropped(arg);
    return 0;
}

bool weir__operation_drop_locked(weir__operation_t *operation) {
    if (operation->kind != WEIR__HOST_FUNCTION || operation->host.dropped == NULL ||
        operation->value < atomic_load(&operation->timeline->failed_from) ||
        atomic_exchange(&operation->host.claimed, true))
        return false;
    weir__timeline_unlock(operation->timeline);
    (void)weir__call_restricted(call_dropped, operation, operation->host.arg);
    weir__timeline_lock(operation->timeline);
    return true;
}

/* Failed operations stay in the list until the timeline is retired, which waits for its users. */
static void drop_all_locked(weir__timeline_t *timeline) {
    for (bool again = true; again;) {
        again = false;
        WEIR__EACH_LINK (link, &timeline->operations) again = weir__operation_drop_locked(OPERATION_AT(link)) || again;
    }
    EDIT(timeline)->dropping = false;
    weir__timeline_leave_locked(timeline, false);
}

/* A worker does this, because the thread that finds the fault may hold a lock that the callbacks need. */
static void run_dropper(void *timeline) {
    weir__driver_t *driver = EDIT(timeline)->driver;
    weir__stream_t *stream = EDIT(timeline)->stream;
    weir__stream_lock(stream);
    drop_all_locked(timeline);
    weir__stream_unlock(stream);
    weir__propagation_end(driver);
}

/* Without a thread, the callbacks run when the timeline is retired. */
WEIR__COLD void weir__timeline_start_dropping_locked(weir__timeline_t *timeline) {
    if (!timeline->has_dropped_callbacks || timeline->dropping || timeline->closed) return;
    EDIT(timeline)->dropper = (weir__job_t){.run = run_dropper, .arg = EDIT(timeline)};
    if (weir__workers_post(&timeline->driver->workers, &EDIT(timeline)->dropper) != WEIR_OK) return;
    EDIT(timeline)->dropping = true;
    weir__timeline_enter_locked(timeline, false);
    weir__propagation_begin(timeline->driver);
}

void weir__timeline_drop_failed(weir__timeline_t *timeline) {
    weir__timeline_lock(timeline);
    while (timeline->dropping) weir__condlock_wait(&timeline->stream->lock, WEIR_FOREVER);
    if (!timeline->closed) {
        EDIT(timeline)->dropping = true;
        weir__timeline_enter_locked(timeline, false);
        drop_all_locked(timeline);
    }
    weir__timeline_unlock(timeline);
}
