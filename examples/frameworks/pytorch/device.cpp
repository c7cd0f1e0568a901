// Devices, streams and events. Weir's handles are plain numbers, so they serve as PyTorch's ids and event pointers.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <bit>

#include "adapter.h"

namespace weir_torch {

weir_runtime_t runtime() {
    static const weir_runtime_t opened = [] {
        weir_config_t config{};
        config.struct_size = sizeof config;
        config.backend = "auto,sim";
        weir_runtime_t result{};
        check(weir_runtime_open(&config, &result));
        return result;
    }();
    return opened;
}

weir_device_t device_at(c10::DeviceIndex index) {
    weir_device_t device{};
    check(index < 0 ? weir_current_device(runtime(), &device) : weir_device_get(runtime(), index, &device));
    return device;
}

c10::DeviceIndex current_index() {
    weir_device_info_t info{};
    info.struct_size = sizeof info;
    check(weir_device_info(device_at(-1), &info));
    return static_cast<c10::DeviceIndex>(info.index);
}

weir_stream_t current_stream(c10::DeviceIndex index) {
    weir_stream_t stream{};
    check(weir_current_stream(device_at(index), &stream));
    return stream;
}

// PyTorch takes id 0 for the default stream.
weir_stream_t stream_of(const c10::Stream &stream) {
    weir_stream_t handle{static_cast<uint64_t>(stream.id())};
    if (handle.id == 0) check(weir_default_stream(device_at(stream.device_index()), &handle));
    return handle;
}

namespace {

c10::Stream wrap(c10::Device device, weir_stream_t stream) {
    const c10::Stream standing(c10::Stream::DEFAULT,
                               {device_type, device.has_index() ? device.index() : current_index()});
    if (stream.id == 0 || stream.id == stream_of(standing).id) return standing;
    return c10::Stream(c10::Stream::UNSAFE, standing.device(), static_cast<c10::StreamId>(stream.id));
}

weir_event_t event_of(void *event) {
    return std::bit_cast<weir_event_t>(event);
}

// Remembered, because a forked data loader asks too, and there the runtime's handles are refused.
int device_count() {
    static const int count = [] {
        int result = 0;
        check(weir_device_count(runtime(), &result));
        return result;
    }();
    return count;
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override {
        return device_type;
    }
    // NOLINTNEXTLINE(bugprone-exception-escape): start() has the count before it registers this
    c10::DeviceIndex deviceCount() const noexcept override {
        return static_cast<c10::DeviceIndex>(device_count());
    }
    c10::Device getDevice() const override {
        return {device_type, current_index()};
    }
    void setDevice(c10::Device device) const override {
        check(weir_set_current_device(device_at(device.index()), 0));
    }

    c10::Device exchangeDevice(c10::Device device) const override {
        const c10::Device before = getDevice();
        setDevice(device);
        return before;
    }

    // This restores device 0 on threads that never chose one, which must not start it up.
    void uncheckedSetDevice(c10::Device device) const noexcept override {
        weir_device_t handle{};
        if (weir_device_get(runtime(), device.index(), &handle) == WEIR_OK)
            weir_set_current_device(handle, WEIR_DEVICE_LAZY);
    }

    c10::Stream getStream(c10::Device device) const override {
        return wrap(device, current_stream(device.index()));
    }
    c10::Stream getDefaultStream(c10::Device device) const override {
        return wrap(device, {});
    }

    c10::Stream getStreamFromGlobalPool(c10::Device device, bool high) const override {
        weir_stream_t stream{};
        check(weir_stream_shared(device_at(device.index()), high ? WEIR_PRIORITY_HIGH : WEIR_PRIORITY_NORMAL, &stream));
        return wrap(device, stream);
    }

    // PyTorch never gives a stream back, so streams are leases while the pool lasts, and shared after that.
    c10::Stream getNewStream(c10::Device device, int priority) const override {
        const weir_acquire_options_t options{sizeof options, "torch.Stream",
                                             priority < 0 ? WEIR_PRIORITY_HIGH : WEIR_PRIORITY_NORMAL, 0};
        weir_stream_t stream{};
        const weir_status_t status = weir_stream_acquire(device_at(device.index()), &options, 0, &stream);
        if (status == WEIR_ERROR_EXHAUSTED) return getStreamFromGlobalPool(device, priority < 0);
        check(status);
        return wrap(device, stream);
    }

    c10::Stream exchangeStream(c10::Stream stream) const override {
        weir_stream_t before{};
        check(weir_set_current_stream(stream_of(stream), &before));
        return wrap(stream.device(), before);
    }

    void *getStreamNativeHandle(const c10::Stream stream) const override {
        void *native = nullptr;
        check(weir_stream_native(stream_of(stream), &native));
        return native;
    }

    bool queryStream(const c10::Stream &stream) const override {
        return check(weir_stream_query(stream_of(stream)));
    }
    void synchronizeStream(const c10::Stream &stream) const override {
        check(weir_stream_synchronize(stream_of(stream), WEIR_FOREVER));
    }
    void synchronizeDevice(const c10::DeviceIndex index) const override {
        check(weir_device_synchronize(device_at(index), WEIR_FOREVER));
    }
    void recordDataPtrOnStream(const c10::DataPtr &memory, const c10::Stream &stream) const override {
        note_use(memory, stream_of(stream));
    }

    void record(void **event, const c10::Stream &stream, const c10::DeviceIndex /*index*/,
                const c10::EventFlag flag) const override {
        if (*event == nullptr) {
            weir_event_t made{};
            check(weir_event_create(device_at(stream.device_index()),
                                    flag == c10::EventFlag::BACKEND_DEFAULT ? WEIR_EVENT_TIMING : 0, &made));
            *event = std::bit_cast<void *>(made);
        }
        check(weir_event_record(event_of(*event), stream_of(stream)));
    }

    void block(void *event, const c10::Stream &stream) const override {
        if (event != nullptr) check(weir_stream_wait_event(stream_of(stream), event_of(event)));
    }

    void synchronizeEvent(void *event) const override {
        if (event != nullptr) check(weir_event_synchronize(event_of(event), WEIR_FOREVER));
    }

    bool queryEvent(void *event) const override {
        return event == nullptr || check(weir_event_query(event_of(event)));
    }
    void destroyEvent(void *event, const c10::DeviceIndex /*index*/) const noexcept override {
        if (event != nullptr) weir_event_destroy(event_of(event));
    }

    double elapsedTime(void *start, void *end, const c10::DeviceIndex /*index*/) const override {
        int64_t ns = 0;
        TORCH_CHECK(check(weir_event_elapsed(event_of(start), event_of(end), &ns)), "both events must have completed");
        return static_cast<double>(ns) / 1e6;
    }
};

struct Hooks final : at::PrivateUse1HooksInterface {
    bool isBuilt() const override {
        return true;
    }
    bool isAvailable() const override {
        return true;
    }
    bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override {
        return true;
    }
    c10::DeviceIndex deviceCount() const override {
        return static_cast<c10::DeviceIndex>(device_count());
    }
    c10::DeviceIndex getCurrentDevice() const override {
        return current_index();
    }
    bool isPinnedPtr(const void *address) const override {
        return is_pinned(address);
    }
    c10::Allocator *getPinnedMemoryAllocator() const override {
        return pinned_allocator();
    }
};

// An operator, so that a backend which does not open is a Python exception.
void start() {
    device_count();
    static const c10::impl::DeviceGuardImplRegistrar guard(device_type, new Guard);
    static auto *const hooks = new Hooks;
    at::RegisterPrivateUse1HooksInterface(hooks);
    c10::SetAllocator(device_type, device_allocator());
}

// This adapter holds every lease, so the one call may mend them all.
void recover(int64_t index, double timeout_s) {
    const weir_recover_options_t options{sizeof options, "torch.weir.recover", nullptr, WEIR_RECOVER_LEASES};
    TORCH_CHECK(timeout_s >= 0, "the timeout is negative");
    const uint64_t timeout = timeout_s < 1e9 ? static_cast<uint64_t>(timeout_s * 1e9) : WEIR_FOREVER;
    check(weir_device_recover(device_at(c10::checked_convert<c10::DeviceIndex>(index, "device index")), &options,
                              timeout));
}

} // namespace

TORCH_LIBRARY(weir, library) {
    library.def("start", start);
    library.def("recover", recover);
    library.def("runtime", [] { return static_cast<int64_t>(runtime().id); }); // for a monitor or a trace
    library.def("device_count", [] { return static_cast<int64_t>(device_count()); });
}

} // namespace weir_torch
