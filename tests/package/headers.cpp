// The headers from C++, and the layout rules that let their structs grow.
#include <cstddef>
#include <weir/allocator.h>
#include <weir/backend.h>
#include <weir/monitor.h>
#include <weir/observe.h>
#include <weir/sim.h>
#include <weir/tensor.h>
#include <weir/uv.h>

#define GROWS_AT_THE_END(type, last)                                                                                   \
    static_assert(offsetof(type, struct_size) == 0 && offsetof(type, last) + sizeof(type::last) == sizeof(type),       \
                  #type " must start with its size and have no tail padding")

GROWS_AT_THE_END(weir_config_t, init_stream_arg);
GROWS_AT_THE_END(weir_device_info_t, block_padding);
GROWS_AT_THE_END(weir_acquire_options_t, flags);
GROWS_AT_THE_END(weir_import_options_t, arg);
GROWS_AT_THE_END(weir_pool_info_t, draining);
GROWS_AT_THE_END(weir_stream_info_t, progress);
GROWS_AT_THE_END(weir_work_t, dropped);
GROWS_AT_THE_END(weir_recover_options_t, flags);
GROWS_AT_THE_END(weir_allocation_info_t, flags);
GROWS_AT_THE_END(weir_sim_stats_t, misuses);
GROWS_AT_THE_END(weir_tensor_desc_t, layout);
GROWS_AT_THE_END(weir_converter_desc_t, arg);
GROWS_AT_THE_END(weir_converter_info_t, storage_size);
GROWS_AT_THE_END(weir_monitor_options_t, arg);
GROWS_AT_THE_END(weir_finding_t, next_mark);
GROWS_AT_THE_END(weir_history_t, last_mark);
GROWS_AT_THE_END(weir_monitor_status_t, state);
GROWS_AT_THE_END(weir_allocator_stats_t, failures);
GROWS_AT_THE_END(weir_block_info_t, recorded_streams);
GROWS_AT_THE_END(weir_backend_host_t, memory_lost);
GROWS_AT_THE_END(weir_backend_instance_t, device_count);
GROWS_AT_THE_END(weir_backend_device_t, block_padding);
GROWS_AT_THE_END(weir_backend_stream_t, flags);
GROWS_AT_THE_END(weir_backend_copy_t, flags);
GROWS_AT_THE_END(weir_backend_t, stream_wait_native);

template <typename... Enums> constexpr bool are_four_bytes = ((sizeof(Enums) == 4) && ...);
static_assert(are_four_bytes<weir_status_t, weir_log_level_t, weir_wait_policy_t, weir_priority_t, weir_stream_kind_t,
                             weir_memory_t, weir_copy_t, weir_layout_t, weir_profiler_state_t>);

// One call from each header, to show C linkage.
int main() {
    bool linked = weir_event_query(weir_event_t{}) == WEIR_ERROR_STALE_HANDLE &&
                  weir_sim_open(weir_sim_gate_t{}) == WEIR_ERROR_STALE_HANDLE &&
                  weir_converter_unregister(weir_converter_t{}) == WEIR_ERROR_STALE_HANDLE &&
                  weir_monitor_step(weir_monitor_t{}) == WEIR_ERROR_STALE_HANDLE &&
                  weir_allocator_destroy(weir_allocator_t{}) == WEIR_ERROR_STALE_HANDLE &&
                  weir_trace_step(weir_trace_t{}, 0) == WEIR_ERROR_STALE_HANDLE &&
                  weir_uv_detach(weir_uv_t{}) == WEIR_ERROR_STALE_HANDLE;
    return linked ? 0 : 1;
}
