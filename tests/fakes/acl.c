/* A strict stand-in for AscendCL. With NEW it is CANN 9; without, it lacks all that Weir takes as optional, except the
 * device abort and memory repair of 8.0.RC3. Its numbers are written out here, apart from the backend's. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "engine.h"

enum { MEMORY_ERROR = 507053, LOST_HEARTBEAT = 507010 };

/* A device's state. */
enum { STOP_MODE = 1, BAD_MEMORY = 2, ABORTED_SINCE = 4, DEAD = 8 };

/* An event's flags. */
enum { SYNC = 0x1, TIME_LINE = 0x8, PLAIN = 0x100 };

typedef struct {
    void *address;
    size_t size;
    size_t reserved[14];
} bad_range_t;

static const bad_range_t bad_range = {fake_devices, 4096, {0}};

static bool initialised;
static _Thread_local fake_device_t *context;
static _Thread_local char pending_text[1024];

FAKE_CONTROLS(507015);

/* Text piles up until somebody takes it. */
static int fail(int code) {
    size_t used = strlen(pending_text);
    if (code == 0) return 0;
    (void)snprintf(pending_text + used, sizeof pending_text - used, "E%d: Inner Error!\n        TraceBack: fake\n",
                   code);
    return code;
}

int fake_bound_device(void) {
    FAKE_REQUIRE(context != NULL);
    return (int)(context - fake_devices);
}

int fake_refusal(const fake_stream_t *stream) {
    return fail(fake_devices[stream->device].error);
}

void fake_on_fault(fake_stream_t *stream, int code) {
    fake_device_t *device = &fake_devices[stream->device];
    if (code == MEMORY_ERROR) device->state = (device->state | BAD_MEMORY) & ~ABORTED_SINCE;
    if (code == LOST_HEARTBEAT) device->state |= DEAD;
    if ((device->state & (STOP_MODE | BAD_MEMORY | DEAD)) != 0) {
        device->error = code;
        stream->halted = true;
    } else if (stream->error == 0) {
        stream->error = code;
    }
}

static const char *chip(void) {
    return fake_settings.chip != NULL ? fake_settings.chip : "Ascend910B3";
}

static bool is_recent_chip(void) {
    return strcmp(chip(), "Ascend910B3") == 0 || strcmp(chip(), "Ascend910_9391") == 0;
}

static uint64_t deadline_after(int32_t milliseconds) {
    FAKE_REQUIRE(milliseconds > 0); /* -1 is allowed too, but could hang */
    return uv_hrtime() + WEIR_MS(milliseconds);
}

/* ---- Process and devices ---- */

FAKE_API(aclInit, const char *config) {
    FAKE_ENTER();
    FAKE_REQUIRE(config == NULL);
    int code = initialised ? 100002 : 0;
    initialised = true;
    return fail(code);
}

WEIR_API const char *aclGetRecentErrMsg(void);
const char *aclGetRecentErrMsg(void) {
    static _Thread_local char taken[sizeof pending_text];
    memcpy(taken, pending_text, sizeof taken);
    pending_text[0] = '\0';
    return taken[0] != '\0' ? taken : NULL;
}

WEIR_API const char *aclrtGetSocName(void);
const char *aclrtGetSocName(void) {
    __attribute__((cleanup(fake_leave))) const int injected = fake_enter(__func__);
    return injected == 0 ? chip() : NULL;
}

FAKE_API(aclrtGetVersion, int32_t *major, int32_t *minor, int32_t *patch) {
    *major = 1;
    *minor = 11;
    *patch = 0;
    return 0;
}

FAKE_API(aclrtGetRunMode, int *mode) {
    FAKE_ENTER();
    *mode = fake_settings.is_board ? 0 : 1;
    return 0;
}

FAKE_API(aclrtGetDeviceCount, uint32_t *count) {
    FAKE_ENTER();
    FAKE_REQUIRE(initialised);
    *count = fake_settings.no_devices ? 0 : FAKE_DEVICES;
    return 0;
}

FAKE_API(aclrtSetDevice, int32_t device) {
    FAKE_ENTER();
    FAKE_REQUIRE(initialised && device >= 0 && device < FAKE_DEVICES);
    context = &fake_devices[device];
    (void)fake_device();
    return 0;
}

FAKE_API(aclrtGetDevice, int32_t *device) {
    FAKE_ENTER();
    if (context == NULL) return fail(107002);
    *device = fake_bound_device();
    return 0;
}

FAKE_API(aclrtGetCurrentContext, void **out) {
    FAKE_ENTER();
    if (context == NULL) return fail(107002);
    *out = context;
    return 0;
}

FAKE_API(aclrtSetCurrentContext, void *wanted) {
    FAKE_ENTER();
    FAKE_REQUIRE(wanted == &fake_devices[0] || wanted == &fake_devices[1]);
    context = wanted;
    return 0;
}

static fake_stream_t *find_dropping(int device) {
    fake_stream_t *stream = fake_streams;
    while (stream != NULL &&
           (stream->device != device || stream->head == NULL || !stream->head->dropped || stream->in_kernel)) {
        stream = stream->next;
    }
    return stream;
}

FAKE_API(aclrtDeviceTaskAbort, int32_t device, uint32_t milliseconds) {
    FAKE_ENTER();
    FAKE_REQUIRE(is_recent_chip() && milliseconds > 0);
    if ((fake_devices[device].state & DEAD) != 0) return fail(LOST_HEARTBEAT);
    for (fake_stream_t *stream = fake_streams; stream != NULL; stream = stream->next) {
        if (stream->device != device) continue;
        stream->error = 0;
        fake_drop(stream, 0);
    }
    for (fake_stream_t *stream; (stream = find_dropping(device)) != NULL;) fake_await_drop(stream);
    fake_devices[device].error = 0;
    fake_devices[device].state |= ABORTED_SINCE;
    return 0;
}

static bool knows_bad_memory(int32_t device) {
    return (fake_devices[device].state & (BAD_MEMORY | ABORTED_SINCE)) == BAD_MEMORY;
}

static int repair(int32_t device, const bad_range_t *ranges, size_t count) {
    FAKE_REQUIRE((fake_devices[device].state & (BAD_MEMORY | ABORTED_SINCE)) == (BAD_MEMORY | ABORTED_SINCE));
    FAKE_REQUIRE(count == 1 && ranges->address == bad_range.address && ranges->size == bad_range.size);
    fake_devices[device].state &= ~BAD_MEMORY;
    return 0;
}

FAKE_API(aclrtGetMemUceInfo, int32_t device, bad_range_t *ranges, size_t room, size_t *count) {
    FAKE_ENTER();
    memset(ranges, 0, room * sizeof *ranges);
    *count = knows_bad_memory(device);
    if (*count > 0) ranges[0] = bad_range;
    return 0;
}

FAKE_API(aclrtMemUceRepair, int32_t device, bad_range_t *ranges, size_t count) {
    FAKE_ENTER();
    return repair(device, ranges, count);
}

/* ---- Streams ---- */

FAKE_API(aclrtCreateStreamWithConfig, void **out, uint32_t priority, uint32_t flags) {
    FAKE_ENTER();
    FAKE_REQUIRE(priority <= 7 && (flags & ~0x3U) == 0);
    return (*out = fake_stream_create(1984)) != NULL ? 0 : fail(207008);
}

FAKE_API(aclrtSetStreamFailureMode, void *handle, uint64_t mode) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(mode <= 1);
    if (stream->mode == 1 && mode == 0) return fail(207000);
    stream->mode = (int)mode;
    if (mode == 1) context->state |= STOP_MODE;
    return 0;
}

FAKE_API(aclrtDestroyStream, void *handle) {
    FAKE_ENTER();
    FAKE_REQUIRE(fake_stream(handle)->subscriber == 0);
    fake_stream_destroy(handle);
    return 0;
}

FAKE_API(aclrtDestroyStreamForce, void *handle) {
    FAKE_ENTER();
    fake_drop(fake_stream(handle), 0);
    fake_await_drop(handle);
    fake_stream_destroy(handle);
    return 0;
}

/* It only compares the head and the tail. */
FAKE_API(aclrtStreamQuery, void *handle, int *status) {
    FAKE_ENTER();
    *status = fake_stream(handle)->head == NULL ? 0 : 1;
    return fail(context->error);
}

/* It tells of a stream's error once. */
FAKE_API(aclrtSynchronizeStreamWithTimeout, void *handle, int32_t milliseconds) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    uint64_t deadline = deadline_after(milliseconds);
    for (uint64_t end = stream->queued; stream->ended < end && context->error == 0;) {
        if (!fake_wait(deadline)) return fail(507046);
    }
    int code = context->error != 0 ? context->error : fake_stream(handle)->error;
    stream->error = 0;
    return fail(code);
}

/* ---- Events ---- */

static fake_event_t *own_event(void *handle) {
    fake_event_t *event = fake_event(handle);
    FAKE_REQUIRE(event->device == fake_bound_device());
    return event;
}

static const fake_marker_t *marker_of(void *handle) {
    FAKE_REQUIRE(own_event(handle)->marker != NULL);
    return own_event(handle)->marker;
}

static int events_left(void) {
    if (strncmp(chip(), "Ascend310P", 10) != 0) return 65536;
    return 1023 - fake_settings.foreign_events - fake_pending_records(fake_bound_device());
}

FAKE_API(aclrtCreateEvent, void **out) {
    FAKE_ENTER();
    *out = fake_event_create(PLAIN | SYNC | TIME_LINE);
    return 0;
}

FAKE_API(aclrtDestroyEvent, void *event) {
    FAKE_ENTER();
    if (context->error != 0) fake_disown_marker(own_event(event)); /* its record will never run */
    fake_event_destroy(own_event(event));
    return 0;
}

FAKE_API(aclrtRecordEvent, void *handle, void *stream) {
    FAKE_ENTER();
    fake_event_t *event = own_event(handle);
    FAKE_REQUIRE((event->flags & PLAIN) == 0 || event->marker == NULL);
    FAKE_REQUIRE(events_left() > 0); /* the driver would block */
    return fake_record(fake_stream(stream), event);
}

FAKE_API(aclrtStreamWaitEvent, void *stream, void *event) {
    FAKE_ENTER();
    FAKE_REQUIRE((own_event(event)->flags & SYNC) != 0);
    return fake_wait_event(fake_stream(stream), event);
}

FAKE_API(aclrtQueryEventStatus, void *event, int *status) {
    FAKE_ENTER();
    *status = marker_of(event)->fired ? 1 : 0;
    return fail(context->error);
}

FAKE_API(aclrtEventElapsedTime, float *milliseconds, void *start, void *end) {
    FAKE_ENTER();
    FAKE_REQUIRE((own_event(start)->flags & own_event(end)->flags & TIME_LINE) != 0);
    FAKE_REQUIRE(marker_of(start)->fired && marker_of(end)->fired);
    if (marker_of(end)->time < marker_of(start)->time) return fail(107007);
    *milliseconds = (float)(marker_of(end)->time - marker_of(start)->time) / 1e6F;
    return 0;
}

/* ---- Memory ---- */

FAKE_API(aclrtMalloc, void **out, size_t size, int policy) {
    FAKE_ENTER();
    FAKE_REQUIRE(policy == 0);
    return (*out = fake_allocate(FAKE_ON_DEVICE, size, 0)) != NULL ? 0 : fail(207001);
}

FAKE_API(aclrtFree, void *pointer) {
    FAKE_ENTER();
    fake_free(FAKE_ON_DEVICE, pointer);
    return 0;
}

FAKE_API(aclrtMallocHost, void **out, size_t size) {
    FAKE_ENTER();
    return (*out = fake_allocate(FAKE_PINNED, size, fake_settings.is_board ? 16 : 0)) != NULL ? 0 : fail(207001);
}

FAKE_API(aclrtFreeHost, void *pointer) {
    FAKE_ENTER();
    fake_free(FAKE_PINNED, pointer);
    return 0;
}

FAKE_API(aclrtGetMemInfo, int kind, size_t *free_bytes, size_t *total_bytes) {
    FAKE_ENTER();
    FAKE_REQUIRE(kind == 1);
    *free_bytes = FAKE_MEMORY - fake_device()->stats.live_bytes;
    *total_bytes = FAKE_MEMORY;
    return 0;
}

static void check_copy(const void *dst, size_t room, const void *src, size_t size, int kind) {
    FAKE_REQUIRE(size <= room && kind >= 1 && kind <= 3);
    FAKE_REQUIRE((fake_locate(dst, room) == FAKE_ON_DEVICE) == (kind != 2));
    FAKE_REQUIRE((fake_locate(src, size) == FAKE_ON_DEVICE) == (kind != 1));
}

FAKE_API(aclrtMemcpy, void *dst, size_t room, const void *src, size_t size, int kind) {
    FAKE_ENTER();
    check_copy(dst, room, src, size, kind);
    fake_copy(dst, src, size);
    return 0;
}

FAKE_API(aclrtMemcpyAsync, void *dst, size_t room, const void *src, size_t size, int kind, void *stream) {
    FAKE_ENTER();
    check_copy(dst, room, src, size, kind);
    FAKE_REQUIRE(fake_locate(dst, size) != FAKE_PAGEABLE && fake_locate(src, size) != FAKE_PAGEABLE);
    FAKE_REQUIRE((uintptr_t)dst % 64 == 0 && (uintptr_t)src % 64 == 0);
    return fake_enqueue(fake_stream(stream), (fake_command_t){FAKE_COPY, .dst = dst, .src = src, .size = size});
}

FAKE_API(aclrtMemsetAsync, void *dst, size_t room, int32_t value, size_t size, void *stream) {
    FAKE_ENTER();
    FAKE_REQUIRE(size <= room && fake_locate(dst, room) == FAKE_ON_DEVICE);
    return fake_enqueue(fake_stream(stream), (fake_command_t){FAKE_FILL, .dst = dst, .size = size, .value = value});
}

/* ---- Callbacks ---- */

FAKE_API(aclrtSubscribeReport, uint64_t thread, void *handle) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(handle != NULL && stream->subscriber == 0 && !stream->has_host_functions);
    for (const fake_stream_t *other = fake_streams; other != NULL; other = other->next) {
        FAKE_REQUIRE(other->subscriber != thread || other->device == stream->device);
    }
    stream->subscriber = thread;
    return 0;
}

FAKE_API(aclrtUnSubscribeReport, uint64_t thread, void *handle) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(stream->subscriber == thread && (stream->head == NULL || context->error != 0));
    stream->subscriber = 0;
    return 0;
}

FAKE_API(aclrtProcessReport, int32_t milliseconds) {
    FAKE_ENTER();
    const fake_stream_t *stream = fake_streams;
    while (stream != NULL && stream->subscriber != (uint64_t)pthread_self()) stream = stream->next;
    if (stream == NULL) return fail(107012);
    return fake_run_callback(stream->subscriber, deadline_after(milliseconds)) ? 0 : fail(507012);
}

FAKE_API(aclrtLaunchCallback, void (*fn)(void *), void *arg, int blocking, void *handle) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(blocking == 1 && stream->subscriber != 0);
    return fake_enqueue(stream,
                        (fake_command_t){FAKE_CALLBACK, .callback = fn, .arg = arg, .thread = stream->subscriber});
}

/* ---- Later releases ---- */

#ifdef NEW

typedef struct {
    uint8_t needs_repair;
    uint8_t has_detail;
    int32_t type;
    size_t count;
    bad_range_t ranges[20];
} error_info_t;
_Static_assert(sizeof(error_info_t) == 2576, "the vendor's size");

FAKE_API(aclsysGetVersionStr, char *package, char *version) {
    FAKE_REQUIRE(strcmp(package, "runtime") == 0);
    memset(version, 0, 128);
    memcpy(version, "9.0.0", 6);
    return 0;
}

FAKE_API(aclrtQueryDeviceStatus, int32_t device, int *status) {
    FAKE_ENTER();
    *status = (fake_devices[device].state & DEAD) != 0;
    return 0;
}

FAKE_API(aclrtGetErrorVerbose, int32_t device, error_info_t *out) {
    FAKE_ENTER();
    *out = knows_bad_memory(device) ? (error_info_t){1, 1, 1, 1, {bad_range}} : (error_info_t){0};
    return 0;
}

FAKE_API(aclrtRepairError, int32_t device, const error_info_t *info) {
    FAKE_ENTER();
    return repair(device, info->ranges, info->count);
}

FAKE_API(aclrtStreamAbort, void *handle) {
    FAKE_ENTER();
    FAKE_REQUIRE(is_recent_chip());
    fake_drop(fake_stream(handle), 0);
    fake_await_drop(fake_stream(handle));
    return 0;
}

FAKE_API(aclrtCreateEventExWithFlag, void **out, uint32_t flags) {
    FAKE_ENTER();
    FAKE_REQUIRE(flags != 0 && (flags & ~(unsigned)(SYNC | TIME_LINE)) == 0);
    *out = fake_event_create(flags);
    return 0;
}

FAKE_API(aclrtGetEventAvailNum, uint32_t *count) {
    FAKE_ENTER();
    *count = (uint32_t)events_left();
    return 0;
}

FAKE_API(aclrtLaunchHostFunc, void *handle, void (*fn)(void *), void *arg) {
    FAKE_ENTER();
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(stream->subscriber == 0);
    stream->has_host_functions = true;
    return fake_enqueue(stream, (fake_command_t){FAKE_CALLBACK, .callback = fn, .arg = arg});
}

#endif
