// weir._core: the C calls, with handles and addresses as integers and text as bytes. The package's API is in Python.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>
#include <weir/monitor.h>
#include <weir/sim.h>

#include "python/gil.h"
#include "python/session.h"
#include "python/torch_npu.h"
#include "python/watch.h"

namespace nb = nanobind;

namespace weir_python {
namespace {

// The type that Python has in place of a C type, and the way there and back.
template <typename T>
using Python = std::conditional_t<std::is_same_v<T, const char *>, nb::bytes,
                                  std::conditional_t<std::is_arithmetic_v<T>, T, uint64_t>>;

template <typename T> T to_c(const Python<T> &value) {
    if constexpr (std::is_same_v<T, const char *>) {
        return value.c_str();
    } else if constexpr (std::is_pointer_v<T>) {
        return reinterpret_cast<T>(value); // NOLINT(performance-no-int-to-ptr)
    } else if constexpr (std::is_class_v<T>) {
        return T{value};
    } else {
        return static_cast<T>(value);
    }
}

template <typename T> Python<T> to_python(T value) {
    if constexpr (std::is_class_v<T>) {
        return value.id;
    } else if constexpr (std::is_same_v<T, void *>) {
        return reinterpret_cast<uintptr_t>(value);
    } else {
        return Python<T>(value);
    }
}

template <typename Call, typename... Arguments> bool call(Call function, Arguments... arguments) {
    return weir::check(without_gil([&] { return function(arguments...); }));
}

// For a call whose last parameter is its output.
template <typename Out, typename Call, typename... Arguments> Python<Out> get(Call function, Arguments... arguments) {
    Out out{};
    call(function, arguments..., &out);
    return to_python(out);
}

template <typename... In> auto bind(weir_status_t (*function)(In...)) {
    return [function](Python<In>... in) { return call(function, to_c<In>(in)...); };
}

template <typename Out, typename... In, typename Call> auto bind_getter(Call function) {
    return [function](Python<In>... in) { return get<Out>(function, to_c<In>(in)...); };
}

// For a call that enqueues. Its limit comes last, and is 0 for the runtime's.
template <typename... In> auto bind_limited(weir_status_t (*function)(In...)) {
    return [function](Python<In>... in, uint64_t limit) {
        call([&] {
            const uint64_t before = weir_set_enqueue_timeout(limit);
            const weir_status_t status = function(to_c<In>(in)...);
            (void)weir_set_enqueue_timeout(before);
            return status;
        });
    };
}

// For the garbage collector, to which a closed runtime or a fork is no error.
template <typename Handle> auto bind_quietly(weir_status_t (*function)(Handle)) {
    return [function](uint64_t id) { (void)without_gil([&] { return function({id}); }); };
}

template <typename Handle>
auto bind_recover(weir_status_t (*function)(Handle, const weir_recover_options_t *, uint64_t)) {
    return [function](uint64_t id, const nb::bytes &reason, uint64_t flags, uint64_t timeout) {
        const weir_recover_options_t options{sizeof options, reason.size() > 0 ? reason.c_str() : nullptr, nullptr,
                                             flags};
        call(function, Handle{id}, &options, timeout);
    };
}

void set_python_error(const weir::error &error) try {
    const nb::object make = nb::module_::import_("weir._errors").attr("from_status");
    const nb::object made = make(static_cast<int>(error.status()), error.vendor_code(), nb::bytes(error.message()));
    PyErr_SetObject(made.type().ptr(), made.ptr());
} catch (nb::python_error &interruption) { // Ctrl-C is often noticed just here
    interruption.restore();
}

void translate(const std::exception_ptr &thrown, void * /*payload*/) {
    try {
        std::rethrow_exception(thrown);
    } catch (const weir::error &error) {
        set_python_error(error);
    }
}

void add_session(nb::module_ &module) {
    nb::class_<Session>(module, "Session")
        .def("__init__",
             [](Session *self, const nb::bytes &backend, const nb::bytes &options, uint32_t pool_streams) {
                 auto config = weir::sized<weir_config_t>();
                 config.backend = backend.c_str();
                 config.options = options.c_str();
                 config.pool_streams = pool_streams;
                 new (self) Session(config);
             })
        .def_prop_ro("runtime", [](const Session &self) { return self.runtime().id(); })
        .def("notify_stream",
             [](const Session &self, uint64_t id, uint64_t token) { self.notify(weir_stream_t{id}, token); })
        .def("notify_event",
             [](const Session &self, uint64_t id, uint64_t token) { self.notify(weir_event_t{id}, token); })
        .def("collect", [](const Session &self, uint64_t device) { self.collect({device}); })
        .def("wait", &Session::wait)
        .def("acknowledge", &Session::acknowledge)
        .def("wake", &Session::wake)
        .def("close", &Session::close)
        .def("take",
             [](const Session &self) {
                 std::vector<std::tuple<uint64_t, int, int, nb::bytes>> taken;
                 for (const Message &message : self.take())
                     taken.emplace_back(message.token, message.kind, message.vendor_code, message.text.c_str());
                 return taken;
             })
        // Each is one call with its hold, so that a KeyboardInterrupt cannot come between the two.
        .def("copy",
             [](const Session &self, uint64_t device, uint64_t stream, uint64_t dst, uint64_t src, size_t size,
                int direction, nb::handle owners) {
                 bind(weir_stream_copy)(stream, dst, src, size, direction);
                 self.hold({device}, {stream}, owners);
             })
        .def("fill", [](const Session &self, uint64_t device, uint64_t stream, uint64_t dst, uint8_t value, size_t size,
                        nb::handle owner) {
            bind(weir_stream_fill)(stream, dst, value, size);
            self.hold({device}, {stream}, owner);
        });
}

void add_devices(nb::module_ &module) {
    module.def("runtime_backend", bind_getter<const char *, weir_runtime_t>(weir_runtime_backend));
    module.def("device_count", bind_getter<int, weir_runtime_t>(weir_device_count));
    module.def("device_get", bind_getter<weir_device_t, weir_runtime_t, int>(weir_device_get));
    module.def("device_name", [](uint64_t id) { return nb::bytes(weir::device_ref({id}).info().name); });
    module.def("device_synchronize", bind(weir_device_synchronize));
    module.def("device_stop", bind(weir_device_stop));
    module.def("device_recover", bind_recover(weir_device_recover));
    module.def("device_take_lost_memory", [](uint64_t id) {
        std::vector<std::tuple<uint64_t, size_t>> ranges;
        weir_memory_range_t range{};
        for (size_t count = 0; call(weir_device_take_lost_memory, weir_device_t{id}, &range, 1, &count) && count > 0;)
            ranges.emplace_back(to_python(range.start), range.size);
        return ranges;
    });
}

void add_streams(nb::module_ &module) {
    module.def("stream_acquire", [](uint64_t device, const nb::bytes &name, bool high, uint64_t timeout) {
        const weir_acquire_options_t options{sizeof options, name.size() > 0 ? name.c_str() : nullptr,
                                             high ? WEIR_PRIORITY_HIGH : WEIR_PRIORITY_NORMAL, 0};
        return get<weir_stream_t>(weir_stream_acquire, weir_device_t{device}, &options, timeout);
    });
    module.def("default_stream", bind_getter<weir_stream_t, weir_device_t>(weir_default_stream));
    module.def("stream_import", [](uint64_t device, uint64_t native, const nb::bytes &name) {
        const weir_import_options_t options{sizeof options, name.size() > 0 ? name.c_str() : nullptr, nullptr, nullptr,
                                            nullptr};
        return get<weir_stream_t>(weir_stream_import_with, weir_device_t{device}, to_c<void *>(native), &options);
    });
    module.def("stream_release", bind_quietly(weir_stream_release));
    module.def("stream_name", [](uint64_t id) { return nb::bytes(weir::stream_ref({id}).info().name); });
    module.def("stream_native", bind_getter<void *, weir_stream_t>(weir_stream_native));
    module.def("stream_query", bind(weir_stream_query));
    module.def("stream_synchronize", bind(weir_stream_synchronize));
    module.def("stream_wait_event", bind_limited(weir_stream_wait_event));
    module.def("stream_wait_stream", bind_limited(weir_stream_wait_stream));
    module.def("stream_mark", bind_limited(weir_stream_mark));
    module.def("stream_watch", bind(weir_stream_watch));
    module.def("stream_abort", bind(weir_stream_abort));
    module.def("stream_recover", bind_recover(weir_stream_recover));
    module.def("event_create", bind_getter<weir_event_t, weir_device_t, uint32_t>(weir_event_create));
    module.def("event_destroy", bind_quietly(weir_event_destroy));
    module.def("event_record", bind_limited(weir_event_record));
    module.def("event_query", bind(weir_event_query));
    module.def("event_synchronize", bind(weir_event_synchronize));
    module.def("event_elapsed", [](uint64_t start, uint64_t end) {
        int64_t ns = 0;
        return call(weir_event_elapsed, weir_event_t{start}, weir_event_t{end}, &ns) ? std::optional(ns) : std::nullopt;
    });
}

void add_torch_npu(nb::module_ &module) {
    nb::class_<TorchNpuStream>(module, "TorchNpuStream")
        .def("__init__",
             [](TorchNpuStream *self, const nb::bytes &library, int8_t device_type, int8_t device_index, int64_t id) {
                 new (self) TorchNpuStream(library.c_str(), {device_type, device_index, id});
             })
        .def("native", [](const TorchNpuStream &self) { return to_python(self.native()); })
        .def("join", [](const TorchNpuStream &self, const Session &session, uint64_t device, uint64_t native,
                        const nb::bytes &name) {
            weir_stream_t stream{};
            call([&] {
                return self.import({device}, to_c<void *>(native), name.size() > 0 ? name.c_str() : nullptr,
                                   session.closed(), &stream);
            });
            return stream.id;
        });
}

void add_memory(nb::module_ &module) {
    module.def("memory_alloc", [](uint64_t device, size_t size) {
        return get<void *>(weir_memory_alloc, weir_device_t{device}, WEIR_MEMORY_DEVICE, size);
    });
    module.def("memory_free", [](uint64_t device, uint64_t address) {
        (void)weir_memory_free_after({device}, to_c<void *>(address), nullptr, 0);
    });
    module.def("memory_register", bind(weir_memory_register));
    module.def("memory_unregister", bind(weir_memory_unregister));
    module.def("address_of", [](nb::handle view) {
        if (!PyMemoryView_Check(view.ptr())) throw nb::type_error("not a memoryview");
        return to_python(PyMemoryView_GET_BUFFER(view.ptr())->buf);
    });
}

auto unpack(const Finding &finding) {
    const weir_finding_t &it = finding.about;
    return std::tuple(static_cast<int>(it.kind), it.device_index, it.stream.id, it.step, it.duration,
                      std::vector{nb::bytes(finding.message.c_str()), nb::bytes(finding.evidence.c_str()),
                                  nb::bytes(it.stream_name), nb::bytes(it.work), nb::bytes(it.passed_mark),
                                  nb::bytes(it.next_mark)});
}

void add_monitor(nb::module_ &module) {
    module.attr("EXIT_STATUS") = static_cast<int>(WEIR_MONITOR_EXIT_STATUS);
    module.def("memory_file", [] { return memfd_create("weir-stacks", MFD_CLOEXEC); }); // conda's Python lacks it
    module.def("monitor_set_idle", bind(weir_monitor_set_idle));
    nb::class_<Watch>(module, "Watch")
        .def("__init__",
             [](Watch *self, const Session &session, int signal, int fd, const nb::bytes &standard_library,
                const nb::bytes &package, bool has_handler) {
                 new (self) Watch(session, {signal, fd, standard_library.c_str(), package.c_str()}, has_handler);
             })
        .def("start",
             [](const std::shared_ptr<Watch> &self, const nb::bytes &directory, uint64_t stall_timeout,
                uint64_t step_timeout, uint64_t exit_after) {
                 auto options = weir::sized<weir_monitor_options_t>();
                 options.directory = directory.size() > 0 ? directory.c_str() : nullptr;
                 options.stall_timeout = stall_timeout;
                 options.step_timeout = step_timeout;
                 options.exit_after = exit_after;
                 return self->start(self, options).id;
             })
        .def("step", &Watch::step)
        .def("stop", &Watch::stop)
        .def("await_question", &Watch::await_question)
        .def("answer", [](Watch &self, const nb::bytes &stacks) { self.answer(stacks.c_str()); })
        .def("next_finding", [](Watch &self) {
            const std::optional<Finding> finding = self.next_finding();
            return finding.has_value() ? std::optional(unpack(*finding)) : std::nullopt;
        });
}

void add_tools(nb::module_ &module) {
    module.def("trace_open", bind_getter<weir_trace_t, weir_runtime_t, const char *>(weir_trace_open));
    module.def("trace_enable", bind(weir_trace_enable));
    module.def("trace_time_work", bind(weir_trace_time_work));
    module.def("trace_step", bind(weir_trace_step));
    module.def("trace_close", bind_getter<uint64_t, weir_trace_t, uint64_t>(weir_trace_close));
    module.def("dump", bind(weir_dump));
    module.def("sim_gate", bind_getter<weir_sim_gate_t, weir_stream_t>(weir_sim_gate));
    module.def("sim_open", bind_quietly(weir_sim_open));
    module.def("sim_fault", bind(weir_sim_fault));
    module.def("sim_fail_call", bind(weir_sim_fail_call));
}

} // namespace
} // namespace weir_python

NB_MODULE(_core, module) {
    nb::set_leak_warnings(false); // what the device may still touch at exit is kept on purpose
    nb::register_exception_translator(weir_python::translate);
    module.def("version", weir_version);
    module.def("prepare_exit", weir_prepare_exit, nb::call_guard<nb::gil_scoped_release>());
    module.def("status_name", [](int status) { return weir_status_name(static_cast<weir_status_t>(status)); });
    weir_python::add_session(module);
    weir_python::add_devices(module);
    weir_python::add_streams(module);
    weir_python::add_torch_npu(module);
    weir_python::add_memory(module);
    weir_python::add_monitor(module);
    weir_python::add_tools(module);
}
