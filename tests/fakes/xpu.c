/* A strict stand-in for Kunlunxin's runtime: XRE 5 with NEW, else XRE 4. Its numbers are written out here, apart from
 * the backend's. How XRE 5 treats a fault is not public; here it keeps it to the stream. */
#include "engine.h"

enum { NOT_SUPPORTED = -712, KERNEL_FAULT = -714, TIMEOUT = -715, SPREAD = -720 };

#ifdef NEW
enum { RELEASE = 5, MODEL = 300 };
#else
enum { RELEASE = 4, MODEL = 2 };
#endif

static _Thread_local int bound;

FAKE_CONTROLS(KERNEL_FAULT);

int fake_bound_device(void) {
    return bound;
}

int fake_refusal(const fake_stream_t *stream) {
    return stream->error != 0 ? NOT_SUPPORTED : 0;
}

static bool has_record(const fake_stream_t *stream) {
    const fake_command_t *command = stream->head;
    while (command != NULL && command->kind != FAKE_RECORD) command = command->next;
    return command != NULL;
}

void fake_on_fault(fake_stream_t *stream, int code) {
    bool spreads = RELEASE == 4 && has_record(stream);
    stream->error = code;
    fake_drop(stream, spreads ? SPREAD : code);
    if (!spreads) return;
    fake_devices[stream->device].error = SPREAD;
    for (fake_stream_t *other = fake_streams; other != NULL; other = other->next) {
        if (other->device != stream->device || other->error != 0) continue;
        other->error = SPREAD;
        fake_drop(other, SPREAD);
    }
}

/* ---- Devices ---- */

FAKE_API(xpu_get_runtime_version, uint32_t *major, uint32_t *minor) {
    *major = RELEASE;
    *minor = 0;
    return 0;
}

FAKE_API(xpu_device_count, int *count) {
    FAKE_ENTER();
    *count = fake_settings.no_devices ? 0 : FAKE_DEVICES;
    return 0;
}

FAKE_API(xpu_device_get_attr, uint64_t *value, int attribute, int device) {
    FAKE_ENTER();
    FAKE_REQUIRE(attribute == 4 && device >= 0 && device < FAKE_DEVICES);
    *value = MODEL;
    return 0;
}

FAKE_API(xpu_set_device, int device) {
    FAKE_ENTER();
    FAKE_REQUIRE(device >= 0 && device < FAKE_DEVICES);
    bound = device;
    return 0;
}

FAKE_API(xpu_current_device, int *device) {
    FAKE_ENTER();
    *device = bound;
    return 0;
}

/* ---- Streams and events ---- */

FAKE_API(xpu_stream_create, void **out) {
    FAKE_ENTER();
    if (fake_device()->error != 0) return fake_device()->error;
    return (*out = fake_stream_create(256)) != NULL ? 0 : -716;
}

FAKE_API(xpu_stream_destroy, void *stream) {
    FAKE_ENTER();
    fake_stream_destroy(fake_stream(stream));
    return 0;
}

/* The driver gives up after 20 s. Here every wait that would block does so once, at once. */
static bool gives_up(bool would_block) {
    static _Thread_local bool gave_up;
    return gave_up = would_block && !gave_up;
}

/* It lasts until the stream is empty, also of work that came later. */
FAKE_API(xpu_wait, void *handle) {
    FAKE_ENTER();
    if (gives_up(fake_stream(handle)->head != NULL)) return TIMEOUT;
    while (fake_stream(handle)->head != NULL) (void)fake_wait(WEIR_FOREVER);
    return fake_stream(handle)->error;
}

static fake_event_t *recorded_event(void *handle) {
    fake_event_t *event = fake_event(handle);
    FAKE_REQUIRE(event->device == bound && event->marker != NULL);
    return event;
}

static bool is_pending(void *event) {
    return !recorded_event(event)->marker->fired && recorded_event(event)->marker->error == 0;
}

FAKE_API(xpu_stream_wait_event, void *stream, void *event) {
    FAKE_ENTER();
    return fake_wait_event(fake_stream(stream), recorded_event(event));
}

FAKE_API(xpu_event_create, void **out) {
    FAKE_ENTER();
    *out = fake_event_create(0);
    return 0;
}

FAKE_API(xpu_event_destroy, void *event) {
    FAKE_ENTER();
    fake_event_destroy(fake_event(event));
    return 0;
}

FAKE_API(xpu_event_record, void *event, void *stream) {
    FAKE_ENTER();
    return fake_record(fake_stream(stream), fake_event(event));
}

FAKE_API(xpu_event_wait, void *event) {
    FAKE_ENTER();
    if (gives_up(is_pending(event))) return TIMEOUT;
    while (is_pending(event)) (void)fake_wait(WEIR_FOREVER);
    return recorded_event(event)->marker->error;
}

/* ---- Memory ---- */

FAKE_API(xpu_malloc, void **out, uint64_t size, int kind) {
    FAKE_ENTER();
    FAKE_REQUIRE(kind == 0);
    return (*out = fake_allocate(FAKE_ON_DEVICE, size, 0)) != NULL ? 0 : -705;
}

FAKE_API(xpu_free, void *pointer) {
    FAKE_ENTER();
    fake_free(FAKE_ON_DEVICE, pointer);
    return 0;
}

FAKE_API(xpu_host_alloc, void **out, uint64_t size, unsigned flags) {
    FAKE_ENTER();
    FAKE_REQUIRE(flags == 0);
    return (*out = fake_allocate(FAKE_PINNED, size, 0)) != NULL ? 0 : -706;
}

FAKE_API(xpu_host_free, void *pointer) {
    FAKE_ENTER();
    fake_free(FAKE_PINNED, pointer);
    return 0;
}

static int check_copy(const void *dst, const void *src, uint64_t size, int kind) {
    FAKE_REQUIRE(kind >= 0 && kind <= 2);
    FAKE_REQUIRE((fake_locate(dst, size) == FAKE_ON_DEVICE) == (kind != 0));
    FAKE_REQUIRE((fake_locate(src, size) == FAKE_ON_DEVICE) == (kind != 1));
    return kind != 2 && size > 340000000 ? -999 : 0;
}

/* It does not look at any stream. */
FAKE_API(xpu_memcpy, void *dst, const void *src, uint64_t size, int kind) {
    FAKE_ENTER();
    int code = check_copy(dst, src, size, kind);
    if (code == 0) fake_copy(dst, src, size);
    return code;
}

#ifdef NEW

FAKE_API(xpu_memcpy_async, void *dst, const void *src, uint64_t size, int kind, void *stream) {
    FAKE_ENTER();
    FAKE_REQUIRE(fake_locate(dst, size) != FAKE_PAGEABLE && fake_locate(src, size) != FAKE_PAGEABLE);
    int code = check_copy(dst, src, size, kind);
    if (code != 0) return code;
    return fake_enqueue(fake_stream(stream), (fake_command_t){FAKE_COPY, .dst = dst, .src = src, .size = size});
}

/* The sources disagree on the sign, so it alternates. */
FAKE_API(xpu_event_query, void *event) {
    FAKE_ENTER();
    static int not_ready = 600;
    if (is_pending(event)) return not_ready = -not_ready;
    return recorded_event(event)->marker->error;
}

#endif
