// Allocations, and views of memory in both directions.
#include <weir/observe.h>

#include "python/bindings.h"
#include "python/view.h"

namespace weir_python {
namespace {

// A view outlasts a close, so it holds Weir's memory. `owner` keeps any memory from being freed.
template <typename Framework>
auto lend(uint64_t device, uint64_t address, size_t size, nb::handle owner, int device_type, int device_index) {
    weir_hold_t hold{};
    const weir_status_t status = weir_memory_hold({device}, to_c<void *>(address), &hold);
    if (status != WEIR_ERROR_INVALID_ARGUMENT) check(status);
    return nb::ndarray<Framework, uint8_t, nb::ndim<1>>(to_c<void *>(address), {size},
                                                        nb::cast(own(hold, weir_hold_release, owner)), {},
                                                        nb::dtype<uint8_t>(), device_type, device_index);
}

bool is_device_memory(const Session &session, uint64_t address) {
    auto info = weir::sized<weir_allocation_info_t>();
    check(weir_memory_find(session.runtime(), to_c<void *>(address), &info));
    return info.size > 0 && info.kind == WEIR_MEMORY_DEVICE;
}

std::vector<weir_stream_t> as_streams(const std::vector<uint64_t> &ids) {
    std::vector<weir_stream_t> streams(ids.size());
    for (size_t i = 0; i < ids.size(); i++) streams[i].id = ids[i];
    return streams;
}

std::vector<uint64_t> compact(uint64_t device, std::vector<uint64_t> ids) {
    auto streams = as_streams(ids);
    size_t count = streams.size();
    check(weir_streams_compact({device}, streams.data(), &count));
    ids.resize(count);
    for (size_t i = 0; i < count; i++) ids[i] = streams[i].id;
    return ids;
}

// A released stream cannot be synchronized, but a deferred call can name it.
bool await_streams(uint64_t device, const std::vector<uint64_t> &ids, uint64_t timeout) {
    using Flag = std::shared_ptr<std::atomic<bool>>;
    const auto streams = as_streams(ids);
    const Flag done = std::make_shared<std::atomic<bool>>(false);
    auto given = std::make_unique<Flag>(done);
    const auto set = [](void *flag) { **std::unique_ptr<Flag>(static_cast<Flag *>(flag)) = true; };
    call(weir_memory_defer, weir_device_t{device}, streams.data(), streams.size(), +set, given.get());
    (void)given.release(); // NOLINT(bugprone-unused-return-value): `set` has it
    const auto is_set = [](bool /*freed*/, void *flag) { return static_cast<std::atomic<bool> *>(flag)->load(); };
    return call(weir_memory_await, weir_device_t{device}, +is_set, done.get(), timeout);
}

} // namespace

void add_memory(nb::module_ &module) {
    nb::class_<View>(module, "View")
        .def(nb::init<nb::handle>())
        .def_prop_ro("address", [](const View &self) { return reinterpret_cast<uintptr_t>(self.address); })
        .def_ro("size", &View::size)
        .def_ro("dense", &View::dense)
        .def_ro("writable", &View::writable)
        .def_ro("has_objects", &View::has_objects)
        .def_ro("device_type", &View::device_type)
        .def_ro("device_index", &View::device_index)
        .def("order", &View::order)
        .def_prop_ro("count", &View::count);
    module.def(
        "has_buffer", [](nb::handle source) { return PyObject_CheckBuffer(source.ptr()) != 0; }, nb::arg().none());
    module.def("streams_compact", compact);
    module.def("await_streams", await_streams);
    module.def("is_dense", is_dense);
    module.def("axis_order", axis_order);
    module.def("is_device_memory", is_device_memory);
    module.def("memory_alloc", [](const Session &session, uint64_t device, bool pinned, size_t size) {
        void *address = nullptr;
        Call made;
        made.make([&] {
            return weir_memory_alloc({device}, pinned ? WEIR_MEMORY_PINNED_HOST : WEIR_MEMORY_DEVICE, size, &address);
        });
        Owner owner = session.own_memory({device}, address);
        made.check();
        return owner;
    });
    module.def("memory_register", bind(weir_memory_register));
    module.def("memory_unregister", bind(weir_memory_unregister));
    module.def("lend_view", [](uint64_t device, uint64_t address, size_t size, nb::handle owner) {
        return lend<nb::memview>(device, address, size, owner, nb::device::cpu::value, 0);
    });
    module.def("lend_tensor",
               [](uint64_t device, uint64_t address, size_t size, nb::handle owner, int type, int index) {
                   return lend<nb::array_api>(device, address, size, owner, type, index).cast();
               });
}

} // namespace weir_python
