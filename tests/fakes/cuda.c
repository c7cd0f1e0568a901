/* A strict stand-in for CUDA's driver. Its numbers are written out here, apart from the backend's.
 *
 * The source is cuda.h of CUDA 13.0, at each function's own declaration, except where a behaviour is marked as
 * inferred. Where the driver would accept what Weir's backend contract rules out, such as destroying a busy stream, it
 * is misuse. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
enum {
    POOL_BLOCK = 1,
    UNORDERED_BLOCK = 2,
    RELEASE_THRESHOLD = 4,
    READ_ONLY = 8,
    AUTO_FREE = 1,
    LARGEST_BATCH = 50000
};
enum { NON_BLOCKING = 1, BLOCKING_SYNC = 1, DISABLE_TIMING = 2, GREATEST_PRIORITY = -5 };

#ifdef FRAMEWORK
enum { FIRST_HANDLE = 0 }; /* cuda.core takes a device's handle for its ordinal, as real drivers allow */
#else
enum { FIRST_HANDLE = 10 };
#endif

typedef unsigned long long address_t;

static bool initialised;
static _Thread_local fake_device_t *context;

/* This thread's last block from a pool, until its stream is synchronized. Other streams may not use it before. */
static _Thread_local struct {
    void *stream;
    void *block;
} unordered;

FAKE_CONTROLS(ILLEGAL_ADDRESS);

/* Any call that breaks a rule of capture invalidates it. NVIDIA names only allocation as unsafe; that queries, waits
 * and frees are too is inferred from PyTorch's reports. */
__attribute__((constructor)) static void set_rules(void) {
    fake_capture_rules = (fake_capture_rules_t){
        {900, 900, 907, 905, 902, 900, 903, 908, 904, 901}, {true, true, true, true, true, true}, 0};
    fake_code_after_exit = 4;
}

static bool is_busy(void) {
    const fake_stream_t *stream = fake_streams;
    while (stream != NULL && (stream->device != fake_bound_device() || stream->head == NULL)) stream = stream->next;
    return stream != NULL && context->error == 0;
}

static bool making_waits(void) {
    return fake_settings.making_waits || getenv("FAKE_MAKING_WAITS") != NULL;
}

static int device_waits;

static void await_idle_device(void) {
    device_waits++;
    while (is_busy()) (void)fake_wait(WEIR_FOREVER);
    device_waits--;
    fake_wake();
}

/* That such a wait can hold a lock which queries need is from PyTorch's reports of its NCCL watchdog. */
#define ENTER()                                                                                                        \
    FAKE_ENTER();                                                                                                      \
    while (fake_settings.waits_hold_a_lock && device_waits > 0) (void)fake_wait(WEIR_FOREVER)

#define ENTER_UNSAFE()                                                                                                 \
    ENTER();                                                                                                           \
    int forbidden = fake_check_unsafe();                                                                               \
    if (forbidden != 0) return forbidden

static void *pointer_to(address_t address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

int fake_bound_device(void) {
    FAKE_REQUIRE_OF_WEIR(context != NULL); /* a framework may destroy things without one */
    return context != NULL ? (int)(context - fake_devices) : 0;
}

/* The default stream is ordered with every blocking one, which a capture cannot express. */
static fake_graph_t *capture_that_blocks(const fake_stream_t *stream) {
    if (stream != fake_devices[stream->device].default_stream) return NULL;
    for (const fake_stream_t *other = fake_streams; other != NULL; other = other->next) {
        if (other->blocking && other->capture != NULL && other->device == stream->device) return other->capture;
    }
    return NULL;
}

int fake_refusal(const fake_stream_t *stream) {
    if (capture_that_blocks(stream) != NULL) return fake_violate(capture_that_blocks(stream), FAKE_DEFAULT_STREAM), 906;
    return fake_devices[stream->device].error;
}

/* Every fault sticks to the context. That its kernels have ended by then is inferred. */
void fake_on_fault(fake_stream_t *stream, int code) {
    fake_fail_device(stream->device, code);
}

/* A handle is not an ordinal. */
static fake_device_t *device_of(int handle) {
    FAKE_REQUIRE(initialised && handle >= FIRST_HANDLE && handle < FIRST_HANDLE + FAKE_DEVICES);
    return &fake_devices[handle - FIRST_HANDLE];
}

/* ---- Devices ---- */

FAKE_API(cuInit, unsigned flags) {
    FAKE_ENTER();
    FAKE_REQUIRE(flags == 0);
    initialised = true;
    return fake_settings.no_devices ? NO_DEVICE : 0;
}

FAKE_API(cuDriverGetVersion, int *version) {
    *version = fake_serves_framework ? 13000 : 12040;
    return 0;
}

FAKE_API(cuGetErrorString, int code, const char **text) {
    *text = code == ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : NULL;
    return *text == NULL;
}

FAKE_API(cuDeviceGetCount, int *count) {
    FAKE_ENTER();
    FAKE_REQUIRE(initialised);
    *count = FAKE_DEVICES;
    return 0;
}

FAKE_API(cuDeviceGet, int *handle, int ordinal) {
    FAKE_ENTER();
    (void)device_of(*handle = FIRST_HANDLE + ordinal);
    return 0;
}

FAKE_API(cuDeviceGetName, char *name, int size, int handle) {
    FAKE_ENTER();
    FAKE_REQUIRE(device_of(handle) != NULL && size >= (int)sizeof "Fake GPU");
    memcpy(name, "Fake GPU", sizeof "Fake GPU");
    return 0;
}

FAKE_API(cuDeviceGetAttribute, int *value, int attribute, int handle) {
    FAKE_ENTER();
    bool is_known = attribute == 78 || attribute == 91 || attribute == 115;
    FAKE_REQUIRE_OF_WEIR(device_of(handle) != NULL && is_known);
    *value =
        attribute == 78 || (is_known && !(attribute == 91 ? fake_settings.no_host_pointers : fake_settings.no_pools));
    return 0;
}

FAKE_API(cuDevicePrimaryCtxRetain, void **out, int handle) {
    FAKE_ENTER();
    device_of(handle)->stats.backend_calls++;
    *out = device_of(handle);
    return 0;
}

FAKE_API(cuCtxGetCurrent, void **out) {
    FAKE_ENTER();
    *out = context;
    return 0;
}

FAKE_API(cuCtxSetCurrent, void *wanted) {
    FAKE_ENTER();
    FAKE_REQUIRE(wanted == NULL || wanted == &fake_devices[0] || wanted == &fake_devices[1]);
    context = wanted;
    return 0;
}

FAKE_API(cuCtxGetDevice, int *handle) {
    FAKE_ENTER();
    if (context == NULL) return INVALID_CONTEXT;
    *handle = FIRST_HANDLE + fake_bound_device();
    return 0;
}

/* ---- Streams ---- */

FAKE_API(cuCtxGetStreamPriorityRange, int *least, int *greatest) {
    ENTER();
    *least = 0;
    *greatest = GREATEST_PRIORITY;
    return fake_device()->error;
}

FAKE_API(cuStreamCreateWithPriority, void **out, unsigned flags, int priority) {
    ENTER();
    FAKE_REQUIRE(flags == NON_BLOCKING && priority <= 0 && priority >= GREATEST_PRIORITY);
    if (making_waits()) await_idle_device(); /* from a report of yaksa's */
    if (fake_device()->error != 0) return context->error;
    fake_stream_t *stream = fake_stream_create(UINT64_MAX);
    if (stream == NULL) return OUT_OF_MEMORY;
    stream->mode = priority;
    *out = stream;
    return 0;
}

/* Only the tests use it, for a stream such as a host program may have. */
FAKE_API(cuStreamCreate, void **out, unsigned flags) {
    ENTER();
    fake_stream_t *stream = *out = fake_stream_create(UINT64_MAX);
    stream->blocking = flags != NON_BLOCKING;
    return 0;
}

FAKE_API(cuStreamGetPriority, void *stream, int *priority) {
    ENTER();
    *priority = fake_stream(stream)->mode;
    return 0;
}

/* The three special handles belong to whichever context is bound. */
FAKE_API(cuStreamGetCtx, void *stream, void **out) {
    ENTER();
    FAKE_REQUIRE((uintptr_t)stream <= 2 || ((const fake_stream_t *)stream)->capture == NULL); /* as CCCL takes care */
    *out = (uintptr_t)stream <= 2 ? fake_device() : &fake_devices[((const fake_stream_t *)stream)->device];
    return 0;
}

/* A lost context refuses to give anything back (inferred); here it does, so that the tests can count. */
FAKE_API(cuStreamDestroy_v2, void *stream) {
    ENTER();
    (void)fake_await_drop(fake_stream(stream), 0);
    fake_stream_destroy(fake_stream(stream));
    return fake_devices[fake_bound_device()].error;
}

static int query_stream(void *handle) {
    bool busy = fake_stream(handle)->head != NULL;
    return context->error != 0 ? context->error : busy * NOT_READY;
}

static int check_askable(void *handle) {
    const fake_stream_t *stream = fake_stream(handle);
    fake_graph_t *capture = stream->capture != NULL ? stream->capture : capture_that_blocks(stream);
    return capture != NULL ? fake_violate(capture, FAKE_STREAM_CAPTURED) : 0;
}

FAKE_API(cuStreamQuery, void *stream) {
    ENTER_UNSAFE();
    int code = check_askable(stream);
    return code != 0 ? code : query_stream(stream);
}

FAKE_API(cuStreamSynchronize, void *stream) {
    ENTER_UNSAFE();
    int code = check_askable(stream);
    if (code != 0) return code;
    while (query_stream(stream) == NOT_READY) (void)fake_wait(WEIR_FOREVER);
    if (unordered.stream == stream && stream != NULL) *fake_block_tag(unordered.block) = POOL_BLOCK;
    if (unordered.stream == stream) unordered.stream = NULL;
    return context->error;
}

FAKE_API(cuStreamWaitEvent, void *stream, void *event, unsigned flags) {
    ENTER();
    FAKE_REQUIRE(flags == 0);
    return fake_wait_event(fake_stream(stream), fake_event(event));
}

FAKE_API(cuLaunchHostFunc, void *stream, void (*fn)(void *), void *arg) {
    ENTER();
    return fake_enqueue(fake_stream(stream), (fake_command_t){FAKE_CALLBACK, .callback = fn, .arg = arg});
}

/* ---- Events ---- */

FAKE_API(cuEventCreate, void **out, unsigned flags) {
    ENTER();
    FAKE_REQUIRE((flags & ~(unsigned)(DISABLE_TIMING | BLOCKING_SYNC)) == 0);
    if (fake_device()->error == 0) *out = fake_event_create(flags);
    return context->error;
}

FAKE_API(cuEventDestroy_v2, void *event) {
    ENTER();
    fake_event_destroy(fake_event(event));
    return fake_devices[fake_bound_device()].error;
}

FAKE_API(cuEventRecord, void *event, void *stream) {
    ENTER();
    if (fake_settings.captures_a_record) {
        fake_settings.captures_a_record = false;
        fake_event(event)->swallowed = true;
        return 0;
    }
    while (fake_settings.records_start_late) (void)fake_wait(WEIR_FOREVER);
    int code = fake_record(fake_stream(stream), fake_event(event));
    while (fake_settings.records_return_late) (void)fake_wait(WEIR_FOREVER);
    return code;
}

static int query_event(void *handle) {
    const fake_event_t *event = fake_event(handle);
    if (event->swallowed && !fake_is_capturing(event->capture)) return 907; /* nobody could have known */
    if (event->capture != NULL) return fake_violate(event->capture, FAKE_EVENT_CAPTURED);
    FAKE_REQUIRE(event->device == fake_bound_device() && event->marker != NULL);
    return context->error != 0 ? context->error : !event->marker->fired * NOT_READY;
}

FAKE_API(cuEventQuery, void *event) {
    ENTER_UNSAFE();
    return query_event(event);
}

/* It spins unless the event was made to block (cuda.h:16082). */
FAKE_API(cuEventSynchronize, void *event) {
    ENTER_UNSAFE();
    FAKE_REQUIRE((fake_event(event)->flags & BLOCKING_SYNC) != 0);
    int code = 0;
    while ((code = query_event(event)) == NOT_READY) (void)fake_wait(WEIR_FOREVER);
    return code;
}

FAKE_API(cuEventElapsedTime, float *milliseconds, void *start, void *end) {
    ENTER_UNSAFE();
    FAKE_REQUIRE(((fake_event(start)->flags | fake_event(end)->flags) & DISABLE_TIMING) == 0);
    FAKE_REQUIRE(query_event(start) != NOT_READY && query_event(end) != NOT_READY);
    *milliseconds = (float)(int64_t)(fake_event(end)->marker->time - fake_event(start)->marker->time) / 1e6F;
    return context->error;
}

/* ---- Memory ---- */

static int allocate(fake_place_t place, size_t size, void **out) {
    if (fake_device()->error != 0) return context->error;
    return (*out = fake_allocate(place, size, 0)) != NULL ? 0 : OUT_OF_MEMORY;
}

static int allocate_on_device(size_t size, address_t *out) {
    void *pointer = NULL;
    int code = allocate(FAKE_ON_DEVICE, size, &pointer);
    *out = (uintptr_t)pointer;
    return code;
}

/* The header says that cuMemFree may wait for the whole device, and is silent on cuMemFreeHost. Both do here. */
static int free_when_idle(fake_place_t place, void *pointer) {
    await_idle_device();
    fake_free(place, pointer);
    return context->error;
}

FAKE_API(cuMemAlloc_v2, address_t *out, size_t size) {
    ENTER_UNSAFE();
    return allocate_on_device(size, out);
}

FAKE_API(cuMemFree_v2, address_t address) {
    ENTER_UNSAFE();
    if (unordered.block == pointer_to(address)) unordered.stream = NULL;
    if (*fake_block_tag(pointer_to(address)) == 0) return free_when_idle(FAKE_ON_DEVICE, pointer_to(address));
    fake_free(FAKE_ON_DEVICE, pointer_to(address)); /* a pool's block goes at once */
    return context->error;
}

FAKE_API(cuMemHostAlloc, void **out, size_t size, unsigned flags) {
    ENTER_UNSAFE();
    FAKE_REQUIRE(flags == 1); /* portable, since any device's streams may use it */
    if (making_waits()) await_idle_device();
    return allocate(FAKE_PINNED, size, out);
}

FAKE_API(cuMemFreeHost, void *pointer) {
    ENTER_UNSAFE();
    return free_when_idle(FAKE_PINNED, pointer);
}

FAKE_API(cuMemGetInfo_v2, size_t *free_bytes, size_t *total_bytes) {
    ENTER();
    *free_bytes = FAKE_MEMORY - fake_device()->stats.live_bytes;
    *total_bytes = FAKE_MEMORY;
    return context->error;
}

static fake_place_t locate(const void *address, size_t size) {
    fake_place_t place = fake_locate(address, size);
    FAKE_REQUIRE(place != FAKE_ON_DEVICE || *fake_block_tag(address) != UNORDERED_BLOCK);
    return place;
}

/* With pageable memory the driver may block until the stream is empty (NVIDIA's page on API synchronization). */
FAKE_API(cuMemcpyAsync, address_t dst, address_t src, size_t size, void *handle) {
    ENTER();
    fake_stream_t *stream = fake_stream(handle);
    fake_command_t copy = {FAKE_COPY, .dst = pointer_to(dst), .src = pointer_to(src), .size = size};
    bool pageable = locate(copy.dst, size) == FAKE_PAGEABLE || locate(copy.src, size) == FAKE_PAGEABLE;
    bool only_copies = true;
    for (const fake_command_t *ahead = stream->head; pageable && ahead != NULL; ahead = ahead->next)
        only_copies = only_copies && ahead->kind == FAKE_COPY;
    FAKE_REQUIRE(only_copies);
    return fake_enqueue(stream, copy);
}

/* The rules are the header's. That it cannot be captured, and its limits, are from vLLM's and SGLang's reports. */
FAKE_API(cuMemcpyBatchAsync, const address_t *dsts, const address_t *srcs, const size_t *sizes, size_t count,
         const int *attributes, const size_t *first_entries, size_t attribute_count, size_t *failed, void *handle) {
    ENTER();
    FAKE_REQUIRE((uintptr_t)handle > 1 && attribute_count == 1 && first_entries[0] == 0 && attributes[0] == 1 &&
                 attributes[5] == 0);
    fake_stream_t *stream = fake_stream(handle);
    FAKE_REQUIRE(stream->capture == NULL && count <= LARGEST_BATCH);
    int code = 0;
    *failed = SIZE_MAX;
    for (size_t i = count; i-- > 0 && code == 0;) { /* in no order */
        fake_command_t copy = {FAKE_COPY, .dst = pointer_to(dsts[i]), .src = pointer_to(srcs[i]), .size = sizes[i]};
        FAKE_REQUIRE(locate(copy.dst, copy.size) != FAKE_PAGEABLE && locate(copy.src, copy.size) != FAKE_PAGEABLE);
        FAKE_REQUIRE(!fake_settings.no_host_pointers || locate(copy.dst, copy.size) == locate(copy.src, copy.size));
        code = fake_enqueue(stream, copy);
    }
    return code;
}

FAKE_API(cuMemcpyPeerAsync, address_t dst, const fake_device_t *dst_context, address_t src,
         const fake_device_t *src_context, size_t size, void *stream) {
    ENTER();
    FAKE_REQUIRE(dst_context != NULL && src_context != NULL);
    return fake_enqueue(
        fake_stream(stream),
        (fake_command_t){FAKE_COPY, .dst = fake_device_range((int)(dst_context - fake_devices), pointer_to(dst), size),
                         .src = fake_device_range((int)(src_context - fake_devices), pointer_to(src), size),
                         .size = size});
}

FAKE_API(cuDeviceCanAccessPeer, int *out, int device, int peer) {
    ENTER();
    FAKE_REQUIRE(device >= FIRST_HANDLE && peer >= FIRST_HANDLE && device != peer);
    *out = !fake_settings.no_peers;
    return 0;
}

static bool is_writable(const void *address) {
    char line[512];
    char *rest = line;
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    FAKE_REQUIRE(maps != NULL);
    while (!found && fgets(line, sizeof line, maps) != NULL)
        found = strtoull(line, &rest, 16) <= (uintptr_t)address && *rest == '-' &&
                (uintptr_t)address < strtoull(rest + 1, &rest, 16);
    (void)fclose(maps);
    return found && rest[2] == 'w';
}

FAKE_API(cuMemHostRegister_v2, void *pointer, size_t size, unsigned flags) {
    ENTER_UNSAFE();
    FAKE_REQUIRE((flags & ~(unsigned)READ_ONLY) == 1);
    if ((flags & READ_ONLY) == 0 && !is_writable(pointer)) return 1;
    if (making_waits()) await_idle_device();
    return fake_register(pointer, size) ? 0 : 712;
}

FAKE_API(cuMemHostUnregister, void *pointer) {
    ENTER_UNSAFE();
    await_idle_device();
    fake_unregister(pointer);
    return context->error;
}

FAKE_API(cuMemsetD8Async, address_t dst, unsigned char value, size_t size, void *stream) {
    ENTER();
    FAKE_REQUIRE(locate(pointer_to(dst), size) == FAKE_ON_DEVICE);
    return fake_enqueue(fake_stream(stream),
                        (fake_command_t){FAKE_FILL, .dst = pointer_to(dst), .size = size, .value = value});
}

/* ---- Memory pools ---- */

typedef struct {
    int device;
    uint64_t threshold;
} pool_t;

FAKE_API(cuMemPoolCreate, void **out, const int *properties) {
    ENTER_UNSAFE();
    FAKE_REQUIRE(properties[0] == 1 && properties[1] == 0 && properties[2] == 1 &&
                 properties[3] == fake_bound_device());
    for (size_t i = 4; i < 88 / sizeof *properties; i++) FAKE_REQUIRE(properties[i] == 0);
    static pool_t pools[64];
    static size_t count;
    pool_t *pool = *out = &pools[count++ % 64];
    *pool = (pool_t){properties[3], 0};
    return 0;
}

FAKE_API(cuMemPoolSetAttribute, void *pool, int attribute, void *value) {
    ENTER();
    FAKE_REQUIRE(attribute == RELEASE_THRESHOLD);
    ((pool_t *)pool)->threshold = *(const uint64_t *)value;
    return 0;
}

FAKE_API(cuMemPoolSetAccess, void *pool, const int *access, size_t count) {
    ENTER_UNSAFE();
    FAKE_REQUIRE(count == 1 && access[0] == 1 && access[1] != ((const pool_t *)pool)->device && access[2] == 3 &&
                 !fake_settings.no_peers);
    return 0;
}

FAKE_API(cuMemPoolTrimTo, void *pool, size_t keep) {
    ENTER_UNSAFE();
    FAKE_REQUIRE(((const pool_t *)pool)->device == fake_bound_device() && keep == 0);
    return 0;
}

FAKE_API(cuMemPoolDestroy, void *pool) {
    ENTER_UNSAFE();
    ((pool_t *)pool)->device = -1;
    return 0;
}

/* Without a threshold, each synchronize would give the pool's spare memory back to the system. */
FAKE_API(cuMemAllocFromPoolAsync, address_t *out, size_t size, void *pool, void *stream) {
    ENTER_UNSAFE();
    FAKE_REQUIRE(((const pool_t *)pool)->device == fake_bound_device() && ((const pool_t *)pool)->threshold > 0);
    FAKE_REQUIRE(fake_stream(stream)->head == NULL);
    int code = allocate_on_device(size, out);
    if (code != 0) return code;
    unordered.stream = stream;
    unordered.block = pointer_to(*out);
    *fake_block_tag(unordered.block) = UNORDERED_BLOCK;
    return 0;
}

/* ---- Graphs ---- */

FAKE_API(cuThreadExchangeStreamCaptureMode, int *mode) {
    *mode = fake_exchange_mode(*mode);
    return 0;
}

FAKE_API(cuStreamGetCaptureInfo, void *handle, int *status, uint64_t *id) {
    ENTER();
    const fake_stream_t *stream = handle; /* which may be another context's */
    if ((uintptr_t)handle <= 2 || stream->device == fake_bound_device()) stream = fake_stream(handle);
    if (capture_that_blocks(stream) != NULL) return 906;
    if ((*status = fake_capture_state(stream)) == 1) *id = (uintptr_t)stream->capture;
    return context->error;
}

FAKE_API(cuStreamBeginCapture_v2, void *stream, int mode) {
    ENTER();
    return fake_capture_begin(fake_stream(stream), mode);
}

FAKE_API(cuStreamEndCapture, void *stream, fake_graph_t **out) {
    ENTER();
    return fake_capture_end(fake_stream(stream), out);
}

/* The executable form is the same object here, which goes with the second of the two destroys. */
static _Thread_local const void *instantiated;

FAKE_API(cuGraphInstantiateWithFlags, const void **out, const void *graph, unsigned long long flags) {
    ENTER_UNSAFE();
    FAKE_REQUIRE(flags == AUTO_FREE);
    if (fake_device()->error == 0) *out = instantiated = graph;
    return context->error;
}

FAKE_API(cuGraphDestroy, fake_graph_t *graph) {
    FAKE_ENTER_REGARDLESS();
    if (graph != instantiated) fake_graph_destroy(graph);
    instantiated = NULL;
    return injected;
}

FAKE_API(cuGraphLaunch, fake_graph_t *graph, void *stream) {
    ENTER();
    return fake_graph_launch(graph, fake_stream(stream));
}

FAKE_API(cuGraphExecDestroy, fake_graph_t *graph) {
    ENTER_UNSAFE();
    fake_graph_destroy(graph);
    return context->error;
}

/* ---- Modules, which only the tests use ---- */

static int trap(void *arg) {
    (void)arg;
    return 719;
}

static int count(void *counter) {
    ++*(uint32_t *)counter;
    return 0;
}

FAKE_API(cuModuleLoadData, void **out, const void *image) {
    ENTER();
    FAKE_REQUIRE(strstr(image, "trap;") != NULL || strstr(image, "red.add.u32") != NULL);
    *out = (void *)image;
    return fake_device()->error;
}

FAKE_API(cuModuleGetFunction, void **out, void *module, const char *name) {
    ENTER();
    return (*out = strstr(module, name)) != NULL ? 0 : 500;
}

FAKE_API(cuLaunchKernel, void *function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
         unsigned block_z, unsigned shared_bytes, void *stream, void **parameters, void **extra) {
    ENTER();
    FAKE_REQUIRE(function != NULL && x * y * z * block_x * block_y * block_z > 0);
    bool counts = strncmp(function, "count", 5) == 0;
    FAKE_REQUIRE(shared_bytes == 0 && (parameters != NULL) == counts && extra == NULL);
    return fake_enqueue(fake_stream(stream),
                        counts ? (fake_command_t){FAKE_KERNEL, .kernel = count, .arg = *(void **)parameters[0]}
                               : (fake_command_t){FAKE_KERNEL, .kernel = trap});
}
