// weir._core: runtimes, devices, streams and events.
#include "python/bindings.h"
#include "python/mailbox.h"
#include "python/torch_npu.h"

namespace weir_python {
namespace {

struct Cancellation {
    std::atomic<bool> is_set{false};
};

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

template <typename Handle>
auto bind_recover(weir_status_t (*function)(Handle, const weir_recover_options_t *, uint64_t)) {
    return [function](uint64_t id, const nb::bytes &reason, uint64_t flags, uint64_t timeout) {
        const weir_recover_options_t options{sizeof options, or_null(reason), nullptr, flags};
        call(function, Handle{id}, &options, timeout);
    };
}

// `function` gives a handle, which has its owner before anything is thrown.
template <typename Handle, typename Function, typename Own> Owner obtain(Call made, Function function, Own own) {
    Handle handle{};
    if (!made.make([&] { return function(&handle); })) made.check();
    Owner owner = own(handle);
    made.check();
    return owner;
}

template <typename Handle, typename Info, weir_status_t (*describe)(Handle, Info *)> nb::bytes name_of(uint64_t id) {
    auto info = weir::sized<Info>();
    check(describe({id}, &info));
    return nb::bytes(info.name);
}

void add_session(nb::module_ &module) {
    nb::class_<Cancellation>(module, "Cancellation").def(nb::init<>()).def("set", [](Cancellation &self) {
        self.is_set = true;
    });
    nb::class_<Owner>(module, "Owner")
        .def_prop_ro("value", &Owner::value)
        .def_prop_ro("is_open", &Owner::is_open)
        .def("close", &Owner::close);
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
        .def_prop_ro("is_closed", [](const Session &self) { return self.closed()->load(); })
        .def("collect", [](const Session &self, uint64_t device) { self.collect({device}); })
        .def("note_wait", [](const Session &self, uint64_t stream) { self.note_wait({stream}); })
        .def("note_wait_for_all", [](const Session &self, uint64_t device) { self.note_wait_for_all({device}); })
        .def("close", &Session::close)
        .def("await_log",
             [](const Session &self, int milliseconds) {
                 return without_gil([&] { return self.await_log(std::chrono::milliseconds(milliseconds)); });
             })
        .def("take_messages", [](const Session &self) {
            std::vector<std::tuple<int, nb::bytes>> taken;
            for (const Message &message : self.take_messages()) taken.emplace_back(message.level, message.text.c_str());
            return taken;
        });
    nb::class_<Mailbox>(module, "Mailbox")
        .def(nb::init<const Session &>())
        .def_prop_ro("fd", &Mailbox::fd)
        .def("notify_stream", [](Mailbox &self, uint64_t id, uint64_t token) { self.notify(weir_stream_t{id}, token); })
        .def("notify_event", [](Mailbox &self, uint64_t id, uint64_t token) { self.notify(weir_event_t{id}, token); })
        .def("take", [](Mailbox &self) {
            std::vector<std::tuple<uint64_t, int, int, nb::bytes>> taken;
            for (const Notification &it : self.take())
                taken.emplace_back(it.token, it.status, it.vendor_code, it.text.c_str());
            return taken;
        });
}

void add_devices(nb::module_ &module) {
    module.def("runtime_backend", bind_getter<const char *, weir_runtime_t>(weir_runtime_backend));
    module.def("device_count", bind_getter<int, weir_runtime_t>(weir_device_count));
    module.def("device_get", bind_getter<weir_device_t, weir_runtime_t, int>(weir_device_get));
    module.def("device_name", name_of<weir_device_t, weir_device_info_t, weir_device_info>);
    module.def("pool_info", [](uint64_t id) {
        auto info = weir::sized<weir_pool_info_t>();
        call(weir_pool_info, weir_device_t{id}, &info);
        return std::tuple(info.capacity, info.idle, info.held, info.draining);
    });
    module.def("device_synchronize", bind(weir_device_synchronize));
    module.def("device_synchronize_until", [](uint64_t id, uint64_t timeout, const Cancellation &cancellation) {
        Call made(&cancellation.is_set);
        made.make([&] { return weir_device_synchronize({id}, timeout); });
        made.check();
    });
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

Owner acquire(uint64_t device, const nb::bytes &name, bool high, uint64_t timeout, const Cancellation *cancellation) {
    const weir_acquire_options_t options{sizeof options, or_null(name),
                                         high ? WEIR_PRIORITY_HIGH : WEIR_PRIORITY_NORMAL, 0};
    return obtain<weir_stream_t>(
        Call(cancellation != nullptr ? &cancellation->is_set : nullptr),
        [&](weir_stream_t *out) { return weir_stream_acquire({device}, &options, timeout, out); },
        [](weir_stream_t stream) { return own(stream, weir_stream_release); });
}

Owner join(const Session &session, uint64_t device, uint64_t native, const nb::bytes &name, nb::handle theirs,
           const TorchNpuStream *queue) {
    const weir_import_options_t options{sizeof options, or_null(name), nullptr, nullptr, nullptr};
    return obtain<weir_stream_t>(
        Call(),
        [&](weir_stream_t *out) {
            return queue != nullptr ? queue->import({device}, to_c<void *>(native), options.name, session.closed(), out)
                                    : weir_stream_import_with({device}, to_c<void *>(native), &options, out);
        },
        [&](weir_stream_t stream) { return session.own_import({device}, stream, theirs); });
}

void add_streams(nb::module_ &module) {
    nb::class_<TorchNpuStream>(module, "TorchNpuStream")
        .def("__init__",
             [](TorchNpuStream *self, const nb::bytes &library, int8_t device_type, int8_t device_index, int64_t id) {
                 new (self) TorchNpuStream(library.c_str(), {device_type, device_index, id});
             })
        .def("native", [](const TorchNpuStream &self) { return to_python(self.native()); });
    module.def("stream_acquire", acquire, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
    module.def("stream_import", join, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
    module.def("default_stream", bind_getter<weir_stream_t, weir_device_t>(weir_default_stream));
    module.def("stream_name", name_of<weir_stream_t, weir_stream_info_t, weir_stream_info>);
    module.def("stream_native", bind_getter<void *, weir_stream_t>(weir_stream_native));
    module.def("stream_query", bind(weir_stream_query));
    module.def("stream_synchronize", bind(weir_stream_synchronize));
    module.def("stream_wait_event", bind_limited(weir_stream_wait_event));
    module.def("stream_wait_stream", bind_limited(weir_stream_wait_stream));
    module.def("stream_mark", bind_limited(weir_stream_mark));
    module.def("stream_watch", bind(weir_stream_watch));
    module.def("stream_abort", bind(weir_stream_abort));
    module.def("stream_recover", bind_recover(weir_stream_recover));
}

void add_events(nb::module_ &module) {
    module.def("event_create", [](uint64_t device, uint32_t flags) {
        weir_event_t event{};
        check(weir_event_create({device}, flags, &event));
        return own(event, weir_event_destroy);
    });
    module.def("event_record", bind_limited(weir_event_record));
    module.def("event_query", bind(weir_event_query));
    module.def("event_synchronize", bind(weir_event_synchronize));
    module.def("event_elapsed", [](uint64_t start, uint64_t end) {
        int64_t ns = 0;
        return call(weir_event_elapsed, weir_event_t{start}, weir_event_t{end}, &ns) ? std::optional(ns) : std::nullopt;
    });
}

} // namespace
} // namespace weir_python

NB_MODULE(_core, module) {
    using namespace weir_python;
    nb::set_leak_warnings(false); // what the device may still touch at exit is kept on purpose
    module.def("version", weir_version);
    module.def("prepare_exit", weir_prepare_exit, nb::call_guard<nb::gil_scoped_release>());
    module.def("status_name", [](int status) { return weir_status_name(static_cast<weir_status_t>(status)); });
    module.def("set_main_thread", set_main_thread);
    module.def("is_in_work", [] { return nesting().submit_functions > 0; });
    module.def("is_in_a_wait", [] { return nesting().signal_handlers > 0; });
    add_session(module);
    add_devices(module);
    add_streams(module);
    add_events(module);
    add_memory(module);
    add_work(module);
    add_tools(module);
}
