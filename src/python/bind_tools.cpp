// The monitor, traces, the race checker and the simulator's controls.
#include <sys/mman.h>
#include <weir/observe.h>
#include <weir/sim.h>

#include "python/bindings.h"
#include "python/watch.h"

namespace weir_python {
namespace {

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
                const nb::bytes &package, const nb::bytes &program, bool has_handler) {
                 new (self) Watch(session, {signal, fd, standard_library.c_str(), package.c_str(), program.c_str()},
                                  has_handler);
             })
        .def("start",
             [](const std::shared_ptr<Watch> &self, const nb::bytes &directory, uint64_t stall_timeout,
                uint64_t step_timeout, uint64_t exit_after) {
                 auto options = weir::sized<weir_monitor_options_t>();
                 options.directory = or_null(directory);
                 options.stall_timeout = stall_timeout;
                 options.step_timeout = step_timeout;
                 options.exit_after = exit_after;
                 return self->start(self, options).id;
             })
        .def("step", &Watch::step)
        .def("stop", &Watch::stop)
        .def("serve_stacks", &Watch::serve_stacks)
        .def("next_finding", [](Watch &self) {
            const std::optional<Finding> finding = self.next_finding();
            return finding.has_value() ? std::optional(unpack(*finding)) : std::nullopt;
        });
}

} // namespace

void add_tools(nb::module_ &module) {
    add_monitor(module);
    module.def("trace_open", bind_getter<weir_trace_t, weir_runtime_t, const char *>(weir_trace_open));
    module.def("trace_enable", bind(weir_trace_enable));
    module.def("trace_time_work", bind(weir_trace_time_work));
    module.def("trace_step", bind(weir_trace_step));
    module.def("trace_close", bind_getter<uint64_t, weir_trace_t, uint64_t>(weir_trace_close));
    module.def("dump", bind(weir_dump));
    module.def("race_count", bind_getter<uint64_t, weir_runtime_t>(weir_race_count));
    module.def("sim_stats", [](uint64_t device) {
        auto it = weir::sized<weir_sim_stats_t>();
        call(weir_sim_stats, weir_device_t{device}, &it);
        return std::tuple(it.live_streams, it.live_events, it.peak_events, it.live_bytes, it.backend_calls, it.misuses);
    });
    module.def("sim_gate", bind_getter<weir_sim_gate_t, weir_stream_t>(weir_sim_gate));
    module.def("sim_open", [](uint64_t gate) { (void)without_gil([&] { return weir_sim_open({gate}); }); });
    module.def("sim_fault", bind(weir_sim_fault));
    module.def("sim_fail_call", bind(weir_sim_fail_call));
}

} // namespace weir_python
