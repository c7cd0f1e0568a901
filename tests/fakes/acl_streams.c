/* Streams, events and callbacks. */
#include <pthread.h>
#include <string.h>

#include "acl.h"

/* Asking about a capturing stream is refused, and harms nothing (api/impl/api_error.cc:1447, :1484). */
enum { STREAM_CAPTURED = 107027 };

/* An event's flags. */
enum { SYNC = 0x1, PROGRESS = 0x2, TIME_LINE = 0x8, PLAIN = 0x100 };

enum { QUEUE_DEPTH = 2048, STREAM_TIMEOUT = 507046, EVENT_TIMEOUT = 507047 };

static uint64_t deadline_after(int32_t milliseconds) {
    FAKE_REQUIRE_OF_WEIR(milliseconds > 0); /* -1 is allowed too, but could hang */
    return milliseconds < 0 ? WEIR_FOREVER : uv_hrtime() + WEIR_MS(milliseconds);
}

/* ---- Streams ---- */

/* A thread that waits for room collects reports. On the 310B every 64th enqueue also takes a lock that a synchronize
 * holds (stars_engine.cc:774). */
static bool queue_is_blocked(fake_stream_t *stream) {
    if (stream->tasks >= QUEUE_DEPTH - 1) acl_collect(stream);
    return stream->tasks >= QUEUE_DEPTH - 1 ||
           (acl_family() == FAMILY_310B && stream->synchronizers > 0 && stream->queued % 64 == 63);
}

__attribute__((constructor)) static void limit_queues(void) {
    fake_queue_is_blocked = queue_is_blocked;
}

/* aclrtSynchronizeDevice holds the context's stream lock throughout (core/src/context/context.cc:1226). */
static void take_stream_lock(void) {
    while (fake_settings.synchronizing_device) (void)fake_wait(WEIR_FOREVER);
}

/* On the 310P's family it queues a task, so a stopped context refuses it (core/src/stream/stream.cc:796). The limits
 * are from the vendor's manual. */
FAKE_API(aclrtCreateStreamWithConfig, void **out, uint32_t priority, uint32_t flags) {
    FAKE_ENTER();
    take_stream_lock();
    static const uint64_t limits[] = {[FAMILY_A2] = 1984, [FAMILY_310B] = 512, [FAMILY_310P] = 1024};
    FAKE_REQUIRE(priority <= 7 && (flags & ~0x3U) == 0);
    if (acl_family() == FAMILY_310P && fake_device()->error != 0) return acl_fail(fake_device()->error);
    return (*out = fake_stream_create(limits[acl_family()])) != NULL ? 0 : acl_fail(207008);
}

/* Stop mode is the context's, for good (stream.cc:4303). */
FAKE_API(aclrtSetStreamFailureMode, void *handle, uint64_t mode) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(mode <= 1);
    if (stream->mode == 1 && mode == 0) return acl_fail(207000);
    stream->mode = (int)mode;
    if (mode == 1) fake_device()->state |= STOP_MODE;
    return 0;
}

static bool has_only_records(const fake_stream_t *stream) {
    const fake_command_t *command = stream->head;
    while (command != NULL && command->kind == FAKE_RECORD) command = command->next;
    return stream->head != NULL && command == NULL;
}

/* The thread behind aclrtLaunchHostFunc spins once it has no stream left (core/src/context/context.cc:3579). */
static void destroy(void *handle) {
    take_stream_lock();
    acl_announce_destroy(fake_stream(handle));
    (void)fake_await_drop(fake_stream(handle), 0);
    while (has_only_records(fake_stream(handle))) (void)fake_wait(WEIR_FOREVER);
    bool was_last = fake_stream(handle)->has_host_functions;
    fake_stream_destroy(fake_stream(handle));
    for (const fake_stream_t *other = fake_streams; other != NULL; other = other->next)
        was_last = was_last && !(other->has_host_functions && other->device == fake_bound_device());
    if (was_last) fake_count("spins");
}

/* Both destroys delete the stream even when they fail (context.cc:1004). */
FAKE_API(aclrtDestroyStream, void *handle) {
    FAKE_ENTER_REGARDLESS();
    FAKE_REQUIRE(fake_stream(handle)->head == NULL || has_only_records(fake_stream(handle)));
    destroy(handle);
    return injected;
}

/* It may return while a kernel runs (stream.cc:1517), so the stream must have been seen to end. */
FAKE_API(aclrtDestroyStreamForce, void *handle) {
    FAKE_ENTER_REGARDLESS();
    if (fake_serves_framework) (void)acl_stop(fake_stream(handle));
    destroy(handle);
    return injected;
}

/* The driver uses ids again. */
FAKE_API(rtGetStreamId, void *handle, int32_t *id) {
    FAKE_ENTER();
    *id = fake_stream(handle)->id;
    return 0;
}

/* It only compares the head and the tail (stream.cc:2119), and a stopped context answers for every stream
 * (api/impl/api_impl.cc:1778). */
FAKE_API(aclrtStreamQuery, void *handle, int *status) {
    FAKE_ENTER();
    if (fake_stream(handle)->capture != NULL) return acl_fail(STREAM_CAPTURED);
    *status = fake_stream(handle)->head == NULL ? 0 : 1;
    return acl_fail(fake_device()->error);
}

/* Collects reports until `end` commands have ended. An abort or a stopped context ends it early (stream.cc:1972). On
 * the 310P's family, so does another thread's synchronize of the stream, if this is for an event (stream.cc:2824). */
static int await_count(fake_stream_t *stream, uint64_t end, bool for_event, uint64_t deadline) {
    const fake_device_t *device = &fake_devices[stream->device];
    bool misses_end = deadline == WEIR_FOREVER && stream->ended < end; /* stars_engine.cc:1993 */
    for (uint64_t aborts = stream->aborts, queued = stream->queued;;) {
        FAKE_REQUIRE(stream->magic != 0);
        acl_collect(stream);
        if (device->error != 0) return device->error;
        if (stream->aborting || stream->aborts != aborts) return STREAM_ABORTING;
        bool stuck = misses_end && fake_settings.synchronizes_outlast && stream->queued == queued;
        if (stream->ended >= end && stream->uncollected == 0 && !stuck) return 0;
        if (for_event && stream->synchronizers > 1 && acl_family() == FAMILY_310P) return 0;
        if (stream->uncollected == 0 && !fake_wait(deadline)) return for_event ? EVENT_TIMEOUT : STREAM_TIMEOUT;
    }
}

static int synchronize(fake_stream_t *stream, uint64_t end, bool for_event, uint64_t deadline) {
    stream->synchronizers++;
    int code = await_count(stream, end, for_event, deadline);
    stream->synchronizers--;
    fake_wake();
    return code;
}

/* The target is fixed on entry (stream.cc:2062). It tells of a stream's error once (stream.cc:1790). */
static int synchronize_stream(void *handle, int32_t milliseconds) {
    fake_stream_t *stream = fake_stream(handle);
    if (stream->capture != NULL) return acl_fail(STREAM_CAPTURED);
    int code =
        synchronize(stream, stream->queued, false, milliseconds != 0 ? deadline_after(milliseconds) : WEIR_FOREVER);
    if (code != 0) return acl_fail(code);
    code = stream->error;
    stream->error = 0;
    return acl_fail(code);
}

FAKE_API(aclrtSynchronizeStream, void *handle) {
    FAKE_ENTER();
    return synchronize_stream(handle, 0);
}

FAKE_API(aclrtSynchronizeStreamWithTimeout, void *handle, int32_t milliseconds) {
    FAKE_ENTER();
    FAKE_REQUIRE(milliseconds != 0);
    return synchronize_stream(handle, milliseconds);
}

/* ---- Events ---- */

static fake_event_t *own_event(void *handle) {
    fake_event_t *event = fake_event(handle);
    FAKE_REQUIRE_OF_WEIR(event->device == fake_bound_device());
    return event;
}

static const fake_marker_t *marker_of(void *handle) {
    /* After its capture it would read as complete (feature/aclgraph/capture_model.cc:778). */
    FAKE_REQUIRE(own_event(handle)->marker != NULL && own_event(handle)->capture == NULL);
    return own_event(handle)->marker;
}

/* The limit is from the vendor's manual. */
static int events_left(void) {
    if (strncmp(acl_chip(), "Ascend310P", 10) != 0) return 65536;
    return 1023 - fake_settings.foreign_events - fake_pending_records(fake_bound_device());
}

FAKE_API(aclrtCreateEvent, void **out) {
    FAKE_ENTER();
    *out = fake_event_create(PLAIN | SYNC | TIME_LINE);
    return 0;
}

FAKE_API(aclrtCreateEventWithFlag, void **out, uint32_t flags) {
    FAKE_ENTER();
    FAKE_REQUIRE_OF_WEIR(flags == PROGRESS);
    *out = flags == PROGRESS ? fake_probe_create(PLAIN | PROGRESS) : fake_event_create(SYNC | TIME_LINE);
    return 0;
}

FAKE_API(aclrtDestroyEvent, void *event) {
    FAKE_ENTER();
    fake_event_destroy(own_event(event));
    return 0;
}

/* Without a free hardware event it stalls, and then fails (core/src/event/event.cc:515). */
FAKE_API(aclrtRecordEvent, void *handle, void *stream) {
    FAKE_ENTER();
    fake_event_t *event = own_event(handle);
    FAKE_REQUIRE_OF_WEIR(event->reusable || event->marker == NULL);
    FAKE_REQUIRE(event->is_probe || events_left() > 0);
    return fake_record(fake_stream(stream), event);
}

/* A record that an abort has dropped reads as complete, unless the event is a plain one; waits that were queued for it
 * stay stuck (core/src/task/task_info/event/event_task.cc:204, and the vendor's manual). */
static bool reads_complete(void *event) {
    return marker_of(event)->fired || (marker_of(event)->dropped && (own_event(event)->flags & PLAIN) == 0);
}

static int wait_event(void *stream, void *event) {
    FAKE_REQUIRE((own_event(event)->flags & SYNC) != 0);
    bool captured = fake_stream(stream)->capture != NULL || own_event(event)->capture != NULL;
    if (!captured && marker_of(event)->dropped && reads_complete(event)) return fake_refusal(fake_stream(stream));
    return fake_wait_event(fake_stream(stream), event);
}

static int time_out(void *arg) {
    (void)arg;
    return WAIT_TIMED_OUT;
}

FAKE_API(aclrtStreamWaitEvent, void *stream, void *event) {
    FAKE_ENTER();
    if (fake_settings.waits_time_out && !marker_of(event)->fired)
        return fake_enqueue(fake_stream(stream), (fake_command_t){FAKE_KERNEL, .kernel = time_out});
    return wait_event(stream, event);
}

/* The deprecated query refuses reusable events, and collects reports (event.cc:841). */
FAKE_API(aclrtQueryEvent, void *event, int *status) {
    FAKE_ENTER();
    if ((own_event(event)->flags & PLAIN) == 0) return acl_fail(207000);
    *status = marker_of(event)->fired ? 0 : 1;
    acl_collect(marker_of(event)->stream);
    return acl_fail(fake_device()->error);
}

/* event.cc:880 */
FAKE_API(aclrtQueryEventStatus, void *event, int *status) {
    FAKE_ENTER();
    *status = (fake_serves_framework && fake_event(event)->marker == NULL) || reads_complete(event) ? 1 : 0;
    return acl_fail(fake_device()->error);
}

/* It collects reports, but neither reads nor takes the stream's error (event.cc:931). For an event that has fired, it
 * collects only if that keeps time (stream.cc:4268). */
static int synchronize_event(void *event, uint64_t deadline) {
    const fake_marker_t *marker = marker_of(event);
    if (marker->fired && (own_event(event)->flags & TIME_LINE) != 0) acl_collect(marker->stream);
    if (marker->fired || marker->dropped) return acl_fail(fake_device()->error);
    int code = synchronize(marker->stream, marker->number, true, deadline);
    FAKE_REQUIRE(marker_of(event) == marker);
    return acl_fail(code);
}

FAKE_API(aclrtSynchronizeEvent, void *event) {
    FAKE_ENTER();
    return synchronize_event(event, WEIR_FOREVER);
}

FAKE_API(aclrtSynchronizeEventWithTimeout, void *event, int32_t milliseconds) {
    FAKE_ENTER();
    return synchronize_event(event, deadline_after(milliseconds));
}

/* CANN 9 gives a negative time for events in reverse (event.cc:1247); that older ones refuse them is from the manual.
 */
FAKE_API(aclrtEventElapsedTime, float *milliseconds, void *start, void *end) {
    FAKE_ENTER();
    FAKE_REQUIRE((own_event(start)->flags & own_event(end)->flags & TIME_LINE) != 0);
    FAKE_REQUIRE(marker_of(start)->fired && marker_of(end)->fired);
    *milliseconds = (float)(int64_t)(marker_of(end)->time - marker_of(start)->time) / 1e6F;
    return *milliseconds < 0 && (own_event(end)->flags & PLAIN) != 0 ? acl_fail(107007) : 0;
}

/* ---- Callbacks ---- */

/* A stream has one place for a subscriber, which aclrtLaunchHostFunc takes too (api_impl.cc:5195). */
FAKE_API(aclrtSubscribeReport, uint64_t thread, void *handle) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(handle != NULL);
    if (stream->subscriber != 0 || stream->has_host_functions) return acl_fail(107011);
    for (const fake_stream_t *other = fake_streams; other != NULL; other = other->next) {
        FAKE_REQUIRE(other->subscriber != thread || other->device == stream->device);
    }
    stream->subscriber = thread;
    return 0;
}

/* It waits for queued callbacks, under a lock that aclrtProcessReport needs (core/src/utils/subscribe.cc:179). */
FAKE_API(aclrtUnSubscribeReport, uint64_t thread, void *handle) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(stream->subscriber == thread && (stream->head == NULL || has_only_records(stream)));
    stream->subscriber = 0;
    return 0;
}

/* It needs no context, and runs what has been delivered also in a stopped one (api_impl.cc:5382). */
FAKE_API(aclrtProcessReport, int32_t milliseconds) {
    FAKE_ENTER();
    const fake_stream_t *stream = fake_streams;
    while (stream != NULL && stream->subscriber != (uint64_t)pthread_self()) stream = stream->next;
    if (stream == NULL) return 107012;
    return fake_run_callback(stream->subscriber, stream->device, deadline_after(milliseconds)) ? 0 : 507012;
}

/* A launch is several tasks, and can be refused after the one that runs the function (api_impl.cc:9106). But for
 * the 310P's family, the task has 48 bits for the argument (stream_task_v100.cc:212). */
static int launch(fake_stream_t *stream, void (*fn)(void *), void *arg) {
    if (acl_family() != FAMILY_310P) arg = (void *)((uintptr_t)arg << 16 >> 16); /* NOLINT(performance-no-int-to-ptr) */
    int code =
        fake_enqueue(stream, (fake_command_t){FAKE_CALLBACK, .callback = fn, .arg = arg, .thread = stream->subscriber});
    if (code != 0 || !fake_settings.half_launches) return code;
    (void)await_count(stream, stream->queued, false, WEIR_FOREVER);
    return acl_fail(207007);
}

FAKE_API(aclrtLaunchCallback, void (*fn)(void *), void *arg, int blocking, void *handle) {
    FAKE_ENTER();
    FAKE_REQUIRE(blocking == 1 && fake_stream(handle)->subscriber != 0);
    return launch(fake_stream(handle), fn, arg);
}

/* ---- Later releases ---- */

#ifdef NEW

/* It works in a stopped context, does nothing during a device abort, and refuses work until one succeeds
 * (context.cc:2781). */
FAKE_API(aclrtStreamAbort, void *handle) {
    FAKE_ENTER();
    take_stream_lock();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(acl_family() == FAMILY_A2 && stream->capture == NULL);
    FAKE_REQUIRE(fake_device()->error != 0 ||
                 !fake_runs_graph(stream, NULL)); /* it would not reach the graph's streams */
    if (fake_device()->error == DEVICE_ABORTING) return 0;
    if ((fake_device()->state & DEAD) != 0) return acl_fail(LOST_HEARTBEAT);
    stream->aborting = true;
    if (!acl_stop(stream)) return acl_fail(ABORT_TIMEOUT);
    fake_stream(handle)->aborting = false;
    return 0;
}

FAKE_API(aclrtStreamGetId, void *handle, int32_t *id) {
    FAKE_ENTER();
    *id = fake_graph_number(handle) != 0 ? FIRST_GRAPH_ID + fake_graph_number(handle) : fake_stream(handle)->id;
    return 0;
}

/* A limit of 0 is none, whatever the host program has set. */
FAKE_API(aclrtStreamWaitEventWithTimeout, void *stream, void *event, int32_t seconds) {
    FAKE_ENTER();
    FAKE_REQUIRE(seconds == 0);
    return wait_event(stream, event);
}

/* Each record takes a hardware event of its own, and a wait is for the latest. */
FAKE_API(aclrtCreateEventExWithFlag, void **out, uint32_t flags) {
    FAKE_ENTER();
    FAKE_REQUIRE_OF_WEIR(flags != 0 && (flags & ~(unsigned)(SYNC | TIME_LINE)) == 0);
    fake_event_t *event = *out = fake_event_create((flags & PROGRESS) != 0 ? SYNC : flags);
    event->reusable = true;
    return 0;
}

FAKE_API(aclrtGetEventAvailNum, uint32_t *count) {
    FAKE_ENTER();
    *count = (uint32_t)events_left();
    return 0;
}

/* One thread runs all of a context's (api_impl.cc:9139). */
FAKE_API(aclrtLaunchHostFunc, void *handle, void (*fn)(void *), void *arg) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(stream->subscriber == 0);
    stream->has_host_functions = true;
    return launch(stream, fn, arg);
}

/* ---- Graphs (feature/aclgraph/context_aclgraph.cc). That the other refusals invalidate a capture is inferred. ---- */

__attribute__((constructor)) static void set_capture_rules(void) {
    fake_capture_rules = (fake_capture_rules_t){
        {107030, STREAM_CAPTURED, 107028, 107024, 107032, 107031, 107036, 107038, 107025, 507903},
        {true, false, false, true, true, true},
        207008};
}

static bool can_capture(void) {
    return acl_family() != FAMILY_310B;
}

FAKE_API(aclmdlRICaptureThreadExchangeMode, int *mode) {
    FAKE_REQUIRE(fake_bound_device() >= 0);
    if (strncmp(CHIP, "Ascend310B", 10) == 0) return 207000; /* without the lock, so not by the settings */
    *mode = fake_exchange_mode(*mode);
    return 0;
}

/* It gives an address that a later capture may have again. Weir only compares those. */
FAKE_API(aclmdlRICaptureGetInfo, void *handle, int *status, uintptr_t *graph) {
    FAKE_ENTER();
    FAKE_REQUIRE(handle != NULL);
    if (!can_capture()) return 207000;
    *status = fake_capture_state(fake_stream(handle));
    *graph = *status != 0 ? 4096 * (uintptr_t)fake_graph_number(fake_stream(handle)->capture) : 0;
    return 0;
}

FAKE_API(aclmdlRICaptureBegin, void *stream, int mode) {
    FAKE_ENTER();
    return acl_fail(fake_capture_begin(fake_stream(stream), mode));
}

FAKE_API(aclmdlRICaptureEnd, void *stream, fake_graph_t **out) {
    FAKE_ENTER();
    return acl_fail(fake_capture_end(fake_stream(stream), out));
}

FAKE_API(aclmdlRIExecuteAsync, fake_graph_t *graph, void *stream) {
    FAKE_ENTER();
    return fake_graph_launch(graph, fake_stream(stream));
}

/* From CANN 9.1. Here a graph is its own one stream. */
FAKE_API(aclmdlRIGetStreams, fake_graph_t *graph, void **streams, uint32_t *count) {
    FAKE_ENTER();
    FAKE_REQUIRE(streams == NULL || *count >= 1);
    if (streams != NULL) streams[0] = graph;
    *count = 1;
    return 0;
}

/* It would poll a running graph for 10 s (core/src/context/context.cc:1971). */
FAKE_API(aclmdlRIDestroy, fake_graph_t *graph) {
    FAKE_ENTER();
    fake_graph_destroy(graph);
    return 0;
}

#endif
