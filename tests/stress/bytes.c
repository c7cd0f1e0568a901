/* Random programs of copies, checked byte by byte against a plain sequential model. Each operation takes a route at
 * random: eager or through a graph, single or batched, on plain, pinned or registered memory and across their seams,
 * on leased, imported and released streams. Most programs are queued behind a gate, and some meet a fault.
 * WEIR_TEST_SEED fixes the programs; WEIR_TEST_SCALE multiplies them. */
#include <stdlib.h>
#include <string.h>
#include <weir/tensor.h>

#include "rig.h"

enum { PROGRAMS = 60, OPERATIONS = 24, PAGE = 4096, SIZE = 8 * PAGE, ALIGNMENT = 64, MOST_ENTRIES = 6 };

typedef enum { ON_HOST, PINNED, ON_DEVICE, AREAS } area_t;

/* The rest of the host's area is plain. Ascend cannot pin the last. */
static const struct {
    size_t start;
    size_t size;
} registrations[] = {{2 * PAGE, PAGE}, {3 * PAGE, 2 * PAGE}, {6 * PAGE + ALIGNMENT, PAGE}};

typedef struct {
    uint8_t value;
    bool written; /* by work of this program */
    bool used;    /* likewise, or read */
    bool unknown; /* since that work lay behind the fault */
} byte_t;

typedef struct {
    area_t area;
    size_t offset;
    size_t size;
} span_t;

typedef struct {
    uint8_t *start;
    size_t size;
    uint8_t value;
} write_t;

static struct {
    uint64_t random;
    uint8_t *areas[AREAS];
    byte_t model[AREAS][SIZE];
    write_t writes[OPERATIONS];
    size_t write_count;
    weir_stream_t foreign;
    weir_stream_t stream;
    weir_stream_t capturing; /* stands in for it in a capture */
    gate_t *gate;
    bool faulted;
} world;

static size_t draw(size_t below) {
    world.random = world.random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (size_t)(world.random >> 33) % below;
}

static void expect_taken(weir_status_t status) {
    if (world.faulted) accepted(status);
    if (!world.faulted) ok(status);
}

/* ---- The model ---- */

/* Behind a gate no copy may block, as one does on Ascend at an odd address of the device's. */
static span_t draw_span(area_t area, size_t size) {
    size_t grain = world.gate != NULL && area == ON_DEVICE ? ALIGNMENT : draw(4) == 0 ? 1 : ALIGNMENT;
    return (span_t){area, draw((SIZE - size) / grain + 1) * grain, size};
}

static size_t draw_size(void) {
    return ALIGNMENT * (1 + draw(draw(2) == 0 ? 8 : 3 * PAGE / ALIGNMENT));
}

static uint8_t *address_of(span_t span) {
    return world.areas[span.area] + span.offset;
}

static byte_t *model_of(span_t span) {
    return &world.model[span.area][span.offset];
}

static void model_fill(span_t dst, uint8_t value) {
    for (size_t i = 0; i < dst.size; i++) model_of(dst)[i] = (byte_t){value, true, true, world.faulted};
}

static void model_copy(span_t dst, span_t src, uint8_t mask) {
    for (size_t i = 0; i < dst.size; i++) {
        byte_t *from = &model_of(src)[i];
        from->used = true;
        model_of(dst)[i] = (byte_t){from->value ^ mask, true, true, world.faulted};
    }
}

static bool is_registered(size_t offset) {
    for (size_t i = 0; i < COUNT(registrations); i++) {
        if (offset - registrations[i].start < registrations[i].size) return true;
    }
    return false;
}

/* An upload has read the plain bytes that no work has yet to write, so they are the program's again. */
static void reuse_source(span_t src) {
    for (size_t i = 0; i < src.size && src.area == ON_HOST; i++) {
        if (!is_registered(src.offset + i) && !model_of(src)[i].written) address_of(src)[i] = ++model_of(src)[i].value;
    }
}

/* ---- Routes ---- */

typedef weir_status_t (*enqueue_fn)(weir_stream_t stream, const void *arg);

/* What a capture refuses goes eagerly. */
static void enqueue_by_any_route(enqueue_fn enqueue, const void *arg) {
    weir_status_t status = WEIR_ERROR_CAPTURING;
    if (has(WEIR_CAP_CAPTURE) && !world.faulted && draw(3) == 0) {
        ok(weir_capture_begin(world.capturing, 0));
        status = enqueue(world.capturing, arg);
        weir_graph_t graph = end_capture(world.capturing);
        if (status == WEIR_OK) ok(weir_graph_launch(graph, world.stream, NULL));
        ok(weir_graph_destroy(graph));
    }
    expect_taken(status == WEIR_ERROR_CAPTURING ? enqueue(world.stream, arg) : status);
}

typedef struct {
    weir_copy_range_t ranges[MOST_ENTRIES];
    size_t count; /* 0 for a single copy */
    weir_copy_t direction;
} copy_t;

static weir_status_t enqueue_copy(weir_stream_t stream, const void *arg) {
    const copy_t *copy = arg;
    if (copy->count > 0) return weir_stream_copy_batch(stream, copy->ranges, copy->count, copy->direction);
    return weir_stream_copy(stream, copy->ranges->dst, copy->ranges->src, copy->ranges->size, copy->direction);
}

/* A batch is the same bytes in pieces, last first, of which some may be empty. */
static void copy_bytes(void *dst, const void *src, size_t size, weir_copy_t direction) {
    copy_t copy = {{{dst, src, size}}, draw(2) * (1 + draw(MOST_ENTRIES)), direction};
    for (size_t i = 0, end = size; i < copy.count; i++) {
        size_t start = i + 1 == copy.count ? 0 : draw(end / ALIGNMENT + 1) * ALIGNMENT;
        copy.ranges[i] = (weir_copy_range_t){(char *)dst + start, (const char *)src + start, end - start};
        end = start;
    }
    enqueue_by_any_route(enqueue_copy, &copy);
}

static int invert(const weir_tensor_desc_t *desc, void *dst, const void *src, void *native, void *arg) {
    (void)native;
    (void)arg;
    for (size_t i = 0; i < (size_t)desc->shape[0]; i++) ((uint8_t *)dst)[i] = ((const uint8_t *)src)[i] ^ 0xFF;
    return 0;
}

static bool accept_any(const weir_tensor_desc_t *desc, size_t *storage_size, void *arg) {
    (void)arg;
    *storage_size = (size_t)desc->shape[0];
    return true;
}

/* ---- Operations ---- */

static area_t draw_host_area(void) {
    return draw(4) == 0 ? PINNED : ON_HOST;
}

/* Failed work may run on until the recovery, so it is a race in the program to read what that work writes. */
static bool may_be_written_by_failed_work(span_t span) {
    size_t i = 0;
    while (i < span.size && !model_of(span)[i].written) i++;
    return world.faulted && i < span.size;
}

static void transfer(bool upload) {
    span_t on_host = draw_span(draw_host_area(), draw_size());
    span_t on_device = draw_span(ON_DEVICE, on_host.size);
    span_t dst = upload ? on_device : on_host;
    span_t src = upload ? on_host : on_device;
    bool converts = draw(5) == 0;
    if (upload && may_be_written_by_failed_work(src)) return;
    const weir_tensor_desc_t tensor = {sizeof tensor, {(int64_t)dst.size}, 1, 1, 0, WEIR_LAYOUT_CUSTOM};
    if (converts)
        expect_taken((upload ? weir_tensor_upload : weir_tensor_download)(world.stream, &tensor, address_of(dst),
                                                                          address_of(src)));
    if (!converts)
        copy_bytes(address_of(dst), address_of(src), dst.size, upload ? WEIR_COPY_TO_DEVICE : WEIR_COPY_TO_HOST);
    model_copy(dst, src, converts ? 0xFF : 0);
    if (upload) reuse_source(src);
}

static weir_status_t enqueue_fill(weir_stream_t stream, const void *arg) {
    const write_t *write = arg;
    return weir_stream_fill(stream, write->start, write->value, write->size);
}

static int run_write(void *arg) {
    const write_t *write = arg;
    memset(write->start, write->value, write->size);
    return 0;
}

static int submit_write(void *native, void *write) {
    return launch_kernel(native, run_write, write);
}

static weir_status_t enqueue_declared(weir_stream_t stream, const void *arg) {
    const write_t *write = arg;
    weir_work_t work = {sizeof work, "write", &(weir_access_t){write->start, write->size, WEIR_ACCESS_WRITE}, 1, NULL};
    bool as_kernel = rig.steerable && write->value % 2 == 0 && !world.faulted;
    return as_kernel ? weir_stream_submit(stream, submit_write, (void *)write, &work)
                     : weir_stream_launch(stream, run_write, (void *)write, &work);
}

static void fill(area_t area) {
    span_t dst = draw_span(area, draw_size());
    write_t *write = &world.writes[world.write_count++];
    *write = (write_t){address_of(dst), dst.size, (uint8_t)draw(256)};
    enqueue_by_any_route(area == ON_DEVICE ? enqueue_fill : enqueue_declared, write);
    model_fill(dst, write->value);
}

/* Without events that are safe behind a fault, Weir cannot see the end of an import that is released while busy. */
static void release(weir_stream_t stream) {
    if (!has_safe_events() && info_of(stream).kind == WEIR_STREAM_IMPORTED)
        expect_taken(world.faulted ? weir_stream_recover(stream, NULL, LONG) : weir_stream_synchronize(stream, LONG));
    ok(weir_stream_release(stream));
}

static void switch_streams(void *to_free) {
    weir_stream_t last = world.stream;
    bool can_queue = strcmp(rig.name, "acl") != 0 || driver_function("aclrtCreateEventExWithFlag") != NULL;
    bool imports = draw(3) == 0 && (world.gate == NULL || can_queue);
    if (imports) ok(weir_stream_import(rig.device, native_of(world.foreign), &world.stream));
    if (!imports) world.stream = acquire("leased");
    expect_taken(weir_stream_wait_stream(world.stream, last));
    release(last);
    ok(weir_memory_free_after(rig.device, to_free, &last, 1));
}

/* By way of a block that is freed behind a stream which has been released. */
static void move_on_device(void) {
    span_t src = draw_span(ON_DEVICE, draw_size());
    span_t dst = draw_span(ON_DEVICE, src.size);
    void *temporary = allocate(WEIR_MEMORY_DEVICE, src.size);
    copy_bytes(temporary, address_of(src), src.size, WEIR_COPY_ON_DEVICE);
    copy_bytes(address_of(dst), temporary, src.size, WEIR_COPY_ON_DEVICE);
    static byte_t between[SIZE];
    memcpy(between, model_of(src), src.size * sizeof *between);
    for (size_t i = 0; i < dst.size; i++) model_of(dst)[i] = (byte_t){between[i].value, true, true, world.faulted};
    switch_streams(temporary);
}

static void operate(void) {
    size_t choice = draw(16);
    if (choice < 10) transfer(choice % 2 == 0);
    if (choice == 10) fill(ON_DEVICE);
    if (choice == 11 || choice == 12) fill(draw_host_area());
    if (choice == 13) move_on_device();
    if (choice == 14) switch_streams(NULL);
    if (choice == 15 && draw(6) == 0) {
        world.faulted = true;
        accepted(weir_stream_launch(world.stream, fail_work, NULL, NULL));
    }
}

/* ---- Programs ---- */

static bool is_used(size_t registration) {
    const byte_t *bytes = &world.model[ON_HOST][registrations[registration].start];
    size_t i = 0;
    while (i < registrations[registration].size && !bytes[i].used) i++;
    return i < registrations[registration].size;
}

/* CUDA's unpinning would wait for the gate. */
static void check_registrations(void) {
    for (size_t i = 0; i < COUNT(registrations); i++) {
        void *start = world.areas[ON_HOST] + registrations[i].start;
        if (!is_used(i) && strcmp(rig.name, "cuda") == 0) continue;
        expect(is_used(i) ? WEIR_ERROR_TIMEOUT : WEIR_OK, weir_memory_unregister(rig.device, start, 0));
        if (!is_used(i)) ok(weir_memory_register(rig.device, start, registrations[i].size, 0));
    }
}

/* Weir must see the end of the foreign stream's work, and then its owner replaces it. */
static void recover(void) {
    weir_recover_options_t options = {sizeof options, .flags = WEIR_RECOVER_LEASES | WEIR_RECOVER_FORCE};
    weir_stream_t import;
    ok(weir_stream_import(rig.device, native_of(world.foreign), &import));
    ok(weir_device_recover(rig.device, &options, has(WEIR_CAP_ABORT) ? 0 : LONG));
    accepted(weir_stream_recover(import, &options, 0));
    ok(weir_stream_release(import));
    ok(weir_stream_recover(world.foreign, &options, 0));
}

/* An import that was released with a fault holds its memory until a waiter has seen it stop. A timeout of 0 does not
 * wait for that, and the next program could then be given this one's fault. */
static void renew_registrations(void) {
    for (size_t i = 0; i < COUNT(registrations); i++) {
        void *start = world.areas[ON_HOST] + registrations[i].start;
        ok(weir_memory_unregister(rig.device, start, LONG));
        ok(weir_memory_register(rig.device, start, registrations[i].size, 0));
    }
}

static void finish_program(void) {
    if (world.gate != NULL && !world.faulted) check_registrations();
    if (world.gate != NULL) open_gate(world.gate);
    expect_taken(weir_stream_synchronize(world.stream, LONG));
    release(world.stream);
    if (!world.faulted) return;
    recover();
    renew_registrations();
}

static void compare_with_model(unsigned seed, int program) {
    static uint8_t from_device[SIZE];
    ok(weir_stream_copy(default_stream(), from_device, world.areas[ON_DEVICE], SIZE, WEIR_COPY_TO_HOST));
    ok(weir_stream_synchronize(default_stream(), LONG));
    for (area_t area = 0; area < AREAS; area++) {
        const uint8_t *actual = area == ON_DEVICE ? from_device : world.areas[area];
        for (size_t i = 0; i < SIZE; i++) {
            const byte_t *byte = &world.model[area][i];
            if (!byte->unknown && byte->value != actual[i])
                fail_msg("WEIR_TEST_SEED=%u, program %d: byte %zu of area %d is %d, not %d", seed, program, i,
                         (int)area, actual[i], byte->value);
            world.model[area][i] = (byte_t){actual[i], false, false, false};
        }
    }
}

static void run_program(unsigned seed, int program) {
    world.stream = acquire("first");
    world.faulted = false;
    world.write_count = 0;
    bool can_hold = has(WEIR_CAP_ASYNC_COPY | WEIR_CAP_ASYNC_HOST_FN) && has_safe_events() && rig.steerable;
    world.gate = can_hold && draw(4) > 0 ? gate(world.stream) : NULL;
    for (int i = 0; i < OPERATIONS; i++) operate();
    finish_program();
    compare_with_model(seed, program);
}

static void run_seed(unsigned seed) {
    static _Alignas(PAGE) uint8_t on_host[SIZE];
    const weir_converter_desc_t inverter = {sizeof inverter, "inverter", WEIR_LAYOUT_CUSTOM, 0, accept_any, invert,
                                            invert,          NULL};
    reopen((weir_config_t){.pool_streams = 2 * OPERATIONS});
    memset(&world, 0, sizeof world);
    world.random = seed;
    world.areas[ON_HOST] = memset(on_host, 0, SIZE);
    world.areas[PINNED] = memset(allocate(WEIR_MEMORY_PINNED_HOST, SIZE), 0, SIZE);
    world.areas[ON_DEVICE] = allocate(WEIR_MEMORY_DEVICE, SIZE);
    world.foreign = acquire_on(guest_device(), "the framework's");
    world.capturing = acquire("captures");
    ok(weir_converter_register(rig.runtime, rig.device, &inverter, &(weir_converter_t){0}));
    ok(weir_stream_fill(default_stream(), world.areas[ON_DEVICE], 0, SIZE));
    ok(weir_stream_synchronize(default_stream(), LONG));
    for (size_t i = 0; i < COUNT(registrations); i++)
        ok(weir_memory_register(rig.device, on_host + registrations[i].start, registrations[i].size, 0));
    for (int program = 0; program < PROGRAMS; program++) run_program(seed, program);
    for (size_t i = 0; i < COUNT(registrations); i++)
        ok(weir_memory_unregister(rig.device, on_host + registrations[i].start, LONG));
}

CASE(every_route_gives_the_bytes_of_a_sequential_program) {
    for (unsigned seed = first_seed(); seed < first_seed() + scale(); seed++, restart_rig()) run_seed(seed);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {TEST(every_route_gives_the_bytes_of_a_sequential_program)};
    choose_backend(argc, argv);
    return cmocka_run_group_tests_name("bytes", tests, NULL, NULL);
}
