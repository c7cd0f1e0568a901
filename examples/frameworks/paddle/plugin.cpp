// A custom device for Paddle, named "weir". Weir's handles are plain numbers, so they serve as Paddle's streams and
// events. Paddle has its own current stream and caching allocator, and runs operators on the CPU where it finds no
// kernel.
#include <paddle/phi/backends/device_ext.h>
#include <weir/weir.h>

#include <bit>
#include <cstdio>
#include <numeric>
#include <vector>

namespace {

constexpr size_t assumed_memory = size_t{4} << 30; // where the driver cannot tell
constexpr size_t chunk_size = size_t{16} << 20;

weir_runtime_t runtime;
// NOLINTNEXTLINE(cert-err58-cpp): never destroyed, since Paddle calls in during static destruction
std::vector<weir_device_t> &devices = *new std::vector<weir_device_t>;

// Paddle's statuses carry no text, so the cause goes to stderr.
C_Status result(weir_status_t status) {
    if (status == WEIR_OK) return C_SUCCESS;
    if (status == WEIR_NOT_READY) return C_FAILED;
    (void)std::fprintf(stderr, "weir: %s\n", weir_last_error());
    return status == WEIR_ERROR_OUT_OF_MEMORY ? C_FAILED : C_ERROR;
}

// Paddle destroys what a forked child has inherited, and throws in a destructor if that fails.
C_Status ended(weir_status_t status) {
    return status == WEIR_ERROR_FORKED ? C_SUCCESS : result(status);
}

weir_device_t of(C_Device device) {
    return static_cast<size_t>(device->id) < devices.size() ? devices[device->id] : weir_device_t{};
}

weir_event_t of(C_Event event) {
    return std::bit_cast<weir_event_t>(event);
}

weir_stream_t of(C_Device device, C_Stream stream) {
    auto handle = std::bit_cast<weir_stream_t>(stream);
    if (stream == nullptr) weir_default_stream(of(device), &handle);
    return handle;
}

C_Status initialize() {
    weir_config_t config{};
    config.struct_size = sizeof config;
    config.backend = "auto,sim";
    int count = 0;
    weir_status_t status = weir_runtime_open(&config, &runtime);
    if (status == WEIR_OK) status = weir_device_count(runtime, &count);
    for (int i = 0; i < count && status == WEIR_OK; i++) status = weir_device_get(runtime, i, &devices.emplace_back());
    return result(status);
}

C_Status get_device(C_Device out) {
    weir_device_t device{};
    const weir_status_t status = weir_current_device(runtime, &device);
    out->id = 0;
    for (size_t i = 0; i < devices.size(); i++) {
        if (devices[i].id == device.id) out->id = static_cast<int>(i);
    }
    return ended(status);
}

// A stream is a lease while the pool lasts. After that it is shared, and releasing it does nothing.
C_Status create_stream(C_Device device, C_Stream *out) {
    const weir_acquire_options_t options{sizeof options, "paddle.device.Stream", WEIR_PRIORITY_NORMAL, 0};
    weir_stream_t stream{};
    weir_status_t status = weir_stream_acquire(of(device), &options, 0, &stream);
    if (status == WEIR_ERROR_EXHAUSTED) status = weir_stream_shared(of(device), WEIR_PRIORITY_NORMAL, &stream);
    *out = std::bit_cast<C_Stream>(stream);
    return result(status);
}

// Paddle has no call to recover, so a stream's fault is raised once, and then mended.
C_Status synchronize_stream(C_Device device, C_Stream stream) {
    const weir_status_t status = weir_stream_synchronize(of(device, stream), WEIR_FOREVER);
    const C_Status told = ended(status);
    if (status == WEIR_ERROR_STREAM_FAULT) result(weir_stream_recover(of(device, stream), nullptr, WEIR_FOREVER));
    return told;
}

C_Status create_event(C_Device device, C_Event *out) {
    weir_event_t event{};
    const weir_status_t status = weir_event_create(of(device), 0, &event);
    *out = std::bit_cast<C_Event>(event);
    return result(status);
}

// An event's destructor synchronizes again, and an error there ends the process. So a failure is raised once.
C_Status synchronize_event(C_Device device, C_Event event) {
    const C_Status told = ended(weir_event_synchronize(of(event), WEIR_FOREVER));
    if (told != C_SUCCESS) weir_event_record(of(event), of(device, nullptr));
    return told;
}

// A query can only say yes or no. Yes for a fault ends a caller's polling, and its next synchronize raises the error.
C_Status answer(weir_status_t status) {
    return status == WEIR_NOT_READY ? C_FAILED : (result(status), C_SUCCESS);
}

template <weir_memory_t kind> C_Status allocate(C_Device device, void **out, size_t size) {
    return result(weir_memory_alloc(of(device), kind, size, out));
}

// Paddle expects a free to wait for the whole device, as CUDA's does. This defers it instead.
C_Status deallocate(C_Device device, void *memory, size_t /*size*/) {
    std::vector<weir_stream_t> streams;
    const auto add = [](const weir_stream_info_t *info, void *list) {
        static_cast<decltype(streams) *>(list)->push_back(info->stream);
    };
    weir_status_t status = weir_device_visit_streams(of(device), add, &streams);
    if (status == WEIR_OK) status = weir_memory_free_after(of(device), memory, streams.data(), streams.size());
    return ended(status);
}

// Paddle expects pageable memory to hold a download when the call returns, again as CUDA has it.
template <weir_copy_t direction>
C_Status copy_async(C_Device device, C_Stream stream, void *dst, const void *src, size_t size) {
    weir_allocation_info_t found{};
    found.struct_size = sizeof found;
    weir_status_t status = weir_stream_copy(of(device, stream), dst, src, size, direction);
    if (status == WEIR_OK && direction == WEIR_COPY_TO_HOST) status = weir_memory_find(runtime, dst, &found);
    if (status == WEIR_OK && direction == WEIR_COPY_TO_HOST && found.size == 0)
        status = weir_stream_synchronize(of(device, stream), WEIR_FOREVER);
    return result(status);
}

C_Status finish(C_Device device, weir_status_t status) {
    return result(status == WEIR_OK ? weir_stream_synchronize(of(device, nullptr), WEIR_FOREVER) : status);
}

template <weir_copy_t direction> C_Status copy(C_Device device, void *dst, const void *src, size_t size) {
    return finish(device, weir_stream_copy(of(device, nullptr), dst, src, size, direction));
}

C_Status memory_stats(C_Device device, size_t *out_total, size_t *out_free) {
    *out_total = *out_free = assumed_memory;
    const weir_status_t status = weir_memory_info(of(device), out_free, out_total);
    return status == WEIR_ERROR_UNSUPPORTED ? C_SUCCESS : result(status);
}

template <size_t value> C_Status constant(C_Device /*device*/, size_t *out) {
    *out = value;
    return C_SUCCESS;
}

void add_streams_and_events(C_DeviceInterface &table) {
    table.create_stream = create_stream;
    table.destroy_stream = [](C_Device device, C_Stream stream) {
        return ended(weir_stream_release(of(device, stream)));
    };
    table.query_stream = [](C_Device device, C_Stream stream) { return answer(weir_stream_query(of(device, stream))); };
    table.synchronize_stream = synchronize_stream;
    table.stream_wait_event = [](C_Device device, C_Stream stream, C_Event event) {
        return result(weir_stream_wait_event(of(device, stream), of(event)));
    };
    table.create_event = create_event;
    table.destroy_event = [](C_Device, C_Event event) { return ended(weir_event_destroy(of(event))); };
    table.record_event = [](C_Device device, C_Stream stream, C_Event event) {
        return result(weir_event_record(of(event), of(device, stream)));
    };
    table.query_event = [](C_Device, C_Event event) { return answer(weir_event_query(of(event))); };
    table.synchronize_event = synchronize_event;
}

void add_memory(C_DeviceInterface &table) {
    table.device_memory_allocate = allocate<WEIR_MEMORY_DEVICE>;
    table.host_memory_allocate = allocate<WEIR_MEMORY_PINNED_HOST>;
    table.device_memory_deallocate = table.host_memory_deallocate = deallocate;
    table.device_memory_set = [](C_Device device, void *dst, unsigned char value, size_t size) {
        return finish(device, weir_stream_fill(of(device, nullptr), dst, value, size));
    };
    table.memory_copy_h2d = copy<WEIR_COPY_TO_DEVICE>;
    table.memory_copy_d2h = copy<WEIR_COPY_TO_HOST>;
    table.memory_copy_d2d = copy<WEIR_COPY_ON_DEVICE>;
    table.async_memory_copy_h2d = copy_async<WEIR_COPY_TO_DEVICE>;
    table.async_memory_copy_d2h = copy_async<WEIR_COPY_TO_HOST>;
    table.async_memory_copy_d2d = copy_async<WEIR_COPY_ON_DEVICE>;
    table.device_memory_stats = memory_stats;
    table.device_min_chunk_size = constant<64>;
    table.device_init_alloc_size = table.device_realloc_size = constant<chunk_size>;
}

} // namespace

// The runtime is never closed: Paddle finalises its plug-ins while it is exiting.
void InitPlugin(CustomRuntimeParams *params) {
    PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
    static char name[] = "weir";
    params->device_type = params->sub_device_type = name;
    C_DeviceInterface &table = *params->interface;
    table.initialize = initialize;
    table.get_device_count = [](size_t *out) { return *out = devices.size(), C_SUCCESS; };
    table.get_device_list = [](size_t *out) { return std::iota(out, out + devices.size(), 0), C_SUCCESS; };
    table.get_device = get_device;
    table.set_device = [](C_Device device) { return ended(weir_set_current_device(of(device), WEIR_DEVICE_LAZY)); };
    table.synchronize_device = [](C_Device device) { return ended(weir_device_synchronize(of(device), WEIR_FOREVER)); };
    add_streams_and_events(table);
    add_memory(table);
}
