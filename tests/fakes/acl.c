/* The process, devices, and what a fault does to them. */
#include "acl.h"

#include <stdio.h>
#include <string.h>

/* How long a failed task's report lies there if no thread synchronizes; on the 310B, for ever
 * (core/src/engine/stars/stars_engine.cc:1853). */
#define MONITOR_PERIOD WEIR_MS(1000)

/* The firmware gets a minute to stop a kernel; a test's kernel gets this. */
#define ABORT_PATIENCE WEIR_MS(1000)

typedef struct {
    void *address;
    size_t size;
    size_t reserved[14];
} bad_range_t;

typedef struct {
    uint32_t stream;
    uint32_t device;
    uint32_t code;
} failure_t;

typedef void (*failure_fn)(failure_t *failure);

static const bad_range_t bad_range = {fake_devices, 4096, {0}};

static bool initialised;
static bool has_default_device; /* which most calls then bind to a thread that has no context */
static failure_fn on_failure;
static void (*on_life)(void *stream, bool created);
static int32_t (*on_abort)(uint32_t device, int stage, uint32_t milliseconds, void *arg);
static _Thread_local bool init_failed;
static _Thread_local fake_device_t *context;
static _Thread_local char pending_text[1024];

FAKE_CONTROLS(507015);

/* Text piles up until somebody takes it. That a missing context, a repeated init and a report's timeout have none is
 * from where those codes are given. */
int acl_fail(int code) {
    size_t used = strlen(pending_text);
    if (code == 0) return 0;
    (void)snprintf(pending_text + used, sizeof pending_text - used, "E%d: Inner Error!\n        TraceBack: fake\n",
                   code);
    return code;
}

const char *acl_chip(void) {
    return fake_settings.chip != NULL ? fake_settings.chip : CHIP;
}

family_t acl_family(void) {
    if (strcmp(acl_chip(), "Ascend910B3") == 0 || strcmp(acl_chip(), "Ascend910_9391") == 0) return FAMILY_A2;
    return strncmp(acl_chip(), "Ascend310B", 10) == 0 ? FAMILY_310B : FAMILY_310P;
}

int fake_bound_device(void) {
    if (context == NULL && has_default_device) context = &fake_devices[0];
    FAKE_REQUIRE(context != NULL);
    return (int)(context - fake_devices);
}

/* core/src/context/context.cc:2924 */
int fake_refusal(const fake_stream_t *stream) {
    int code = fake_devices[stream->device].error;
    return acl_fail(code == 0 && stream->aborting ? STREAM_ABORTING : code);
}

/* ---- Faults ---- */

/* These complete (stream.cpp:25), and are told to no callback (core/src/task/task_info/task_manager.cc:770). */
static bool is_notice(int code) {
    return code == 507005 || code == 507023 || code == 207003 || code == 207016 || code == 207017;
}

/* The callback comes before the stream resumes (stars_engine.cc:1594). A later error replaces an earlier one
 * (core/src/stream/stream.hpp:336), the device reads as abnormal from now on
 * (core/src/device/device_error_proc.cc:697), and in stop mode the context keeps the error (stream.cc:4335). That other
 * streams run on then is inferred: nothing touches their queues. */
void acl_collect(fake_stream_t *stream) {
    fake_device_t *device = &fake_devices[stream->device];
    while (stream->collecting) (void)fake_wait(WEIR_FOREVER);
    failure_t failure = {stream->failed_id, stream->device, stream->uncollected};
    bool of_model = failure.stream >= FIRST_GRAPH_ID && acl_family() != FAMILY_310P && failure.code < MEMORY_ERROR;
    int code = stream->uncollected;
    if (of_model && code != 0) failure.code = MODEL_FAILED;               /* model_execute_task.cc:233 */
    failure_fn tell = failure.code != WAIT_TIMED_OUT ? on_failure : NULL; /* event_task.cc:426 */
    if (failure.code == 0) return;
    stream->error = stream->uncollected;
    if (failure.code != HOST_COPY_FAILED) device->state |= ABNORMAL;
    stream->collecting = true;
    fake_unlock();
    if (tell != NULL) tell(&failure);
    fake_lock();
    stream->collecting = false;
    bool erased = stream->uncollected == 0; /* by an abort meanwhile */
    if (stream->uncollected == code) stream->uncollected = 0;
    if ((device->state & (STOP_MODE | BAD_MEMORY | DEAD)) != 0 && device->error == 0 && !erased) device->error = code;
    fake_wake();
}

void acl_announce_destroy(fake_stream_t *stream) {
    void (*tell)(void *stream, bool created) = on_life;
    fake_unlock();
    if (tell != NULL) tell(stream, false);
    fake_lock();
}

/* A failed task halts its stream until its report is collected (stars_engine.cc:1398), except on the 310P's family in
 * continue mode. Memory errors stop the context in either mode (core/src/context/context_manage.cc:471). The report
 * for a graph names the graph's own stream (model_execute_task.cc:200), and the monitor never finds one for a host
 * copy (memory_task_v100.cc:161). */
void fake_on_fault(fake_stream_t *stream, int code) {
    fake_device_t *device = &fake_devices[stream->device];
    *(is_notice(code) ? &stream->error : &stream->uncollected) = code;
    if (is_notice(code)) return;
    stream->failed_id =
        stream->head->graph != NULL ? FIRST_GRAPH_ID + fake_graph_number(stream->head->graph) : stream->id;
    if (code == MEMORY_ERROR) device->state = (device->state | BAD_MEMORY) & ~ABORTED_SINCE;
    if (code == LOST_HEARTBEAT) device->state |= DEAD;
    if ((device->state & (BAD_MEMORY | DEAD)) != 0) acl_collect(stream);
    fake_wake();
    bool stops = (device->state & (STOP_MODE | BAD_MEMORY | DEAD)) != 0;
    if (acl_family() == FAMILY_310P && !stops) return;
    uint64_t monitor =
        acl_family() == FAMILY_310B || code == HOST_COPY_FAILED ? WEIR_FOREVER : uv_hrtime() + MONITOR_PERIOD;
    while (!stream->head->dropped && (stops || stream->uncollected != 0)) {
        if (!fake_wait(stream->uncollected != 0 ? monitor : WEIR_FOREVER)) acl_collect(stream);
    }
}

/* An abort erases the stream's error (stream.cc:4565), and returns when the firmware has stopped (context.cc:2835). */
bool acl_stop(fake_stream_t *stream) {
    stream->aborts++;
    stream->error = stream->uncollected = 0;
    fake_drop(stream, 0);
    return fake_await_drop(stream, uv_hrtime() + ABORT_PATIENCE);
}

/* Each name has a place of its own, and NULL clears it (core/src/task/task_fail_callback_data_manager.cc). The host
 * program's place is not here, since nothing else may take it. */
FAKE_API(rtRegTaskFailCallbackByModule, const char *name, failure_fn fn) {
    FAKE_ENTER();
    FAKE_REQUIRE(strncmp(name, "weir", 4) == 0);
    on_failure = fn;
    return 0;
}

FAKE_API(rtRegStreamStateCallback, const char *name, void (*fn)(void *stream, bool created)) {
    FAKE_ENTER();
    FAKE_REQUIRE(strncmp(name, "weir", 4) == 0);
    on_life = fn;
    return 0;
}

FAKE_API(rtSetTaskAbortCallBack, const char *name, int32_t (*fn)(uint32_t, int, uint32_t, void *), void *arg) {
    FAKE_ENTER();
    if (strncmp(name, "weir", 4) == 0 && arg == NULL) on_abort = fn;
    return 0;
}

FAKE_API(aclrtGetStreamIdFromExceptionInfo, const failure_t *failure) {
    return (int)failure->stream;
}

FAKE_API(aclrtGetDeviceIdFromExceptionInfo, const failure_t *failure) {
    return (int)failure->device;
}

FAKE_API(aclrtGetErrorCodeFromExceptionInfo, const failure_t *failure) {
    return (int)failure->code;
}

/* ---- Process and devices ---- */

static bool names_default_device(const char *path) {
    char text[1024] = "";
    FILE *file = fopen(path, "r");
    if (file == NULL) return false;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    (void)fclose(file);
    return strstr(text, "defaultDevice") != NULL;
}

/* acl.cpp:382 */
FAKE_API(aclInit, const char *config) {
    FAKE_ENTER_REGARDLESS();
    FAKE_REQUIRE_OF_WEIR(config == NULL);
    if (!initialised && config != NULL) has_default_device = names_default_device(config);
    if ((init_failed = injected != 0)) return acl_fail(injected);
    int code = initialised ? 100002 : 0;
    initialised = true;
    return code;
}

/* Without a context it opens the default device (core/src/runtime.cc:5417). On the 310P's family it runs a task and
 * waits for it (api/impl/api_impl_standard_soc.cc:532), so the tests count the calls. */
WEIR_API const char *aclGetRecentErrMsg(void);
const char *aclGetRecentErrMsg(void) {
    FAKE_ENTER_REGARDLESS();
    FAKE_REQUIRE_OF_WEIR(context != NULL || init_failed);
    static _Thread_local char taken[sizeof pending_text];
    memcpy(taken, pending_text, sizeof taken);
    pending_text[0] = '\0';
    return taken[0] != '\0' ? taken : NULL;
}

/* acl_rt_impl_base.cpp:189 */
WEIR_API const char *aclrtGetSocName(void);
const char *aclrtGetSocName(void) {
    FAKE_ENTER_REGARDLESS();
    return injected == 0 && !fake_settings.no_devices ? acl_chip() : NULL;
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
    FAKE_REQUIRE_OF_WEIR(initialised);
    *count = fake_settings.no_devices ? 0 : FAKE_DEVICES;
    return 0;
}

/* These four ignore a fault, and clear none (api/impl/api_impl.cc:3445, :3473, :4193, :4175). */
FAKE_API(aclrtSetDevice, int32_t device) {
    FAKE_ENTER();
    FAKE_REQUIRE(initialised && device >= 0 && device < FAKE_DEVICES);
    context = &fake_devices[device];
    (void)fake_device();
    return 0;
}

FAKE_API(aclrtGetDevice, int32_t *device) {
    FAKE_ENTER();
    if (context == NULL && !has_default_device) return 107002;
    *device = context != NULL ? fake_bound_device() : 0;
    return 0;
}

FAKE_API(aclrtGetCurrentContext, void **out) {
    FAKE_ENTER();
    if (context == NULL || fake_settings.was_reset) return 107002;
    *out = context;
    return 0;
}

FAKE_API(aclrtSetCurrentContext, void *wanted) {
    FAKE_ENTER();
    FAKE_REQUIRE(wanted == &fake_devices[0] || wanted == &fake_devices[1]);
    if (fake_settings.was_reset) return 107000;
    context = wanted;
    return 0;
}

/* The context refuses everything from the start of an abort until one has succeeded (context_manage.cc:235, :334). */
FAKE_API(aclrtDeviceTaskAbort, int32_t index, uint32_t milliseconds) {
    FAKE_ENTER();
    fake_device_t *device = &fake_devices[index];
    FAKE_REQUIRE(acl_family() == FAMILY_A2);
    FAKE_REQUIRE_OF_WEIR(milliseconds > 0);
    if ((device->state & DEAD) != 0) return acl_fail(LOST_HEARTBEAT);
    enum { BEFORE = 3, AFTER = 4 }; /* core/src/context/context_manage.cc:371, 390 */
    device->error = DEVICE_ABORTING;
    if (on_abort != NULL) (void)on_abort((uint32_t)index, BEFORE, milliseconds, NULL);
    for (fake_stream_t *stream = fake_streams; stream != NULL; stream = stream->next) {
        if (stream->device == index) fake_drop(stream, 0);
    }
    for (fake_stream_t *stream = fake_streams; stream != NULL;) {
        bool busy = stream->device == index && stream->head != NULL;
        if (stream->device == index && !acl_stop(stream)) return acl_fail(ABORT_TIMEOUT);
        if (stream->device == index) stream->aborting = false;
        stream = busy ? fake_streams : stream->next; /* the lock was let go */
    }
    if (on_abort != NULL) (void)on_abort((uint32_t)index, AFTER, milliseconds, NULL);
    device->error = 0;
    device->state = (device->state | ABORTED_SINCE) & (fake_settings.stays_abnormal ? ~0 : ~ABNORMAL);
    return 0;
}

/* The details must be read before the abort and repaired after it, as torch_npu does; that an abort loses those that
 * were not read is inferred. */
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

/* ---- Memory ---- */

/* Allocating, freeing and aclrtMemcpy wait for no stream, and work in a stopped context (api_impl.cc:2334, :2357,
 * :2745). The alignment and the pinned memory that queued copies need are from the vendor's manual. */
FAKE_API(aclrtMalloc, void **out, size_t size, int policy) {
    FAKE_ENTER();
    FAKE_REQUIRE_OF_WEIR(policy == 0);
    return (*out = fake_allocate(FAKE_ON_DEVICE, size, 0)) != NULL ? 0 : acl_fail(207001);
}

FAKE_API(aclrtFree, void *pointer) {
    FAKE_ENTER();
    fake_free(FAKE_ON_DEVICE, pointer);
    return 0;
}

FAKE_API(aclrtMallocHost, void **out, size_t size) {
    FAKE_ENTER();
    return (*out = fake_allocate(FAKE_PINNED, size, fake_settings.is_board ? 16 : 0)) != NULL ? 0 : acl_fail(207001);
}

FAKE_API(aclrtFreeHost, void *pointer) {
    FAKE_ENTER();
    fake_free(FAKE_PINNED, pointer);
    return 0;
}

FAKE_API(aclrtGetMemInfo, int kind, size_t *free_bytes, size_t *total_bytes) {
    FAKE_ENTER();
    FAKE_REQUIRE_OF_WEIR(kind == 1);
    *free_bytes = FAKE_MEMORY - fake_device()->stats.live_bytes;
    *total_bytes = FAKE_MEMORY;
    return 0;
}

/* The vendor's guide has each side enable the other before a copy between them. */
static bool has_peer[2];

FAKE_API(aclrtDeviceCanAccessPeer, int32_t *out, int32_t device, int32_t peer) {
    FAKE_ENTER();
    FAKE_REQUIRE(device != peer);
    *out = !fake_settings.no_peers;
    return 0;
}

FAKE_API(aclrtDeviceEnablePeerAccess, int32_t peer, uint32_t flags) {
    FAKE_ENTER();
    FAKE_REQUIRE(flags == 0 && peer != fake_bound_device() && !fake_settings.no_peers);
    has_peer[fake_bound_device()] = true;
    return 0;
}

static void check_copy(const void *dst, size_t room, const void *src, size_t size, int kind) {
    FAKE_REQUIRE(size <= room && kind >= 1 && kind <= 3);
    int to = fake_owner(dst);
    int from = fake_owner(src);
    if (kind == 3 && to >= 0 && from >= 0 && to != from) {
        FAKE_REQUIRE(has_peer[to] && has_peer[from] && fake_device_range(to, dst, room) &&
                     fake_device_range(from, src, size));
        return;
    }
    FAKE_REQUIRE((fake_locate(dst, room) == FAKE_ON_DEVICE) == (kind != 2));
    FAKE_REQUIRE((fake_locate(src, size) == FAKE_ON_DEVICE) == (kind != 1));
}

FAKE_API(aclrtMemcpy, void *dst, size_t room, const void *src, size_t size, int kind) {
    FAKE_ENTER();
    int code = fake_check_unsafe(); /* the vendor's guide to capture */
    if (code != 0) return acl_fail(code);
    check_copy(dst, room, src, size, kind);
    fake_copy(dst, src, size);
    return 0;
}

FAKE_API(aclrtMemcpyAsync, void *dst, size_t room, const void *src, size_t size, int kind, void *stream) {
    FAKE_ENTER();
    check_copy(dst, room, src, size, kind);
    FAKE_REQUIRE_OF_WEIR(kind == 3 || fake_locate(kind == 1 ? src : dst, size) == FAKE_PINNED);
    FAKE_REQUIRE_OF_WEIR((uintptr_t)dst % 64 == 0 && (uintptr_t)src % 64 == 0);
    return fake_enqueue(fake_stream(stream), (fake_command_t){FAKE_COPY, .dst = dst, .src = src, .size = size});
}

FAKE_API(aclrtMemsetAsync, void *dst, size_t room, int32_t value, size_t size, void *stream) {
    FAKE_ENTER();
    FAKE_REQUIRE(size <= room && fake_locate(dst, room) == FAKE_ON_DEVICE);
    return fake_enqueue(fake_stream(stream), (fake_command_t){FAKE_FILL, .dst = dst, .size = size, .value = value});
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

/* It is a loop in the runtime (api_impl.cc). The chips and the alignment are from the vendor's reference. */
FAKE_API(aclrtMemcpyBatchAsync, void *const *dsts, const size_t *rooms, void *const *srcs, const size_t *sizes,
         size_t count, const int *attributes, const size_t *first_entries, size_t attribute_count, size_t *failed,
         void *stream) {
    FAKE_ENTER();
    bool upload = attributes[1] == 1;
    FAKE_REQUIRE(acl_family() == FAMILY_A2 && attribute_count == 1 && first_entries[0] == 0 &&
                 attributes[1] + attributes[3] == 1);
    FAKE_REQUIRE(attributes[upload ? 0 : 2] == fake_bound_device());
    int code = 0;
    *failed = SIZE_MAX;
    for (size_t i = 0; i < count && code == 0; i++) {
        check_copy(dsts[i], rooms[i], srcs[i], sizes[i], upload ? 1 : 2);
        FAKE_REQUIRE(fake_locate(upload ? srcs[i] : dsts[i], sizes[i]) == FAKE_PINNED &&
                     ((uintptr_t)dsts[i] | (uintptr_t)srcs[i]) % 64 == 0);
        code = fake_enqueue(fake_stream(stream),
                            (fake_command_t){FAKE_COPY, .dst = dsts[i], .src = srcs[i], .size = sizes[i]});
    }
    return code;
}

FAKE_API(aclrtHostRegisterV2, void *pointer, uint64_t size, uint32_t flags) {
    FAKE_ENTER();
    FAKE_REQUIRE(acl_family() == FAMILY_A2 && (uintptr_t)pointer % 4096 == 0 && flags == 0x10000002);
    return fake_register(pointer, size) ? 0 : acl_fail(107000);
}

FAKE_API(aclrtHostUnregister, void *pointer) {
    FAKE_ENTER();
    fake_unregister(pointer);
    return 0;
}

FAKE_API(aclsysGetVersionStr, char *package, char *version) {
    FAKE_REQUIRE_OF_WEIR(strcmp(package, "runtime") == 0);
    memset(version, 0, fake_serves_framework ? 0 : 128); /* the room that Weir must give */
    memcpy(version, "9.0.0", 6);
    return 0;
}

/* runtime.cc:5314 */
FAKE_API(aclrtQueryDeviceStatus, int32_t device, int *status) {
    FAKE_ENTER_ANYWHERE();
    *status = (fake_devices[device].state & (DEAD | ABNORMAL)) != 0;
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

#ifdef NEWEST
/* callback.cpp:53 */
FAKE_API(aclrtExceptionInfoCallbackRegister, failure_fn fn) {
    FAKE_ENTER();
    on_failure = fn;
    return 0;
}

FAKE_API(aclrtExceptionInfoCallbackUnregister, failure_fn fn) {
    FAKE_ENTER();
    FAKE_REQUIRE(on_failure == fn);
    on_failure = NULL;
    return 0;
}
#endif

#endif
