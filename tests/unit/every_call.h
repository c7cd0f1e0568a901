/* Every public call, as deadlines.c makes it. */
#ifndef WEIR_TESTS_EVERY_CALL_H
#define WEIR_TESTS_EVERY_CALL_H

/* Each row: the call, its mark, and its arguments. */
/* clang-format off */
#define CALLS(X) \
    X(allocator_alloc, MAY_RECORD, w.allocator, w.stream, 30 << 20, &out.pointer) \
    X(allocator_alloc_wait, MAY_RECORD, full_allocator(), w.idle, 30 << 20, SHORT, &out.pointer) \
    X(allocator_begin_graph, MAY_RECORD, w.allocator, 1) \
    X(allocator_create, LOCAL, rig.device, &out.allocator) \
    X(allocator_destroy, MAY_RECORD, w.allocator) \
    X(allocator_empty_cache, MAY_RECORD, w.allocator) \
    X(allocator_end_graph, MAY_RECORD, (weir_allocator_begin_graph(w.allocator, 1), w.allocator)) \
    X(allocator_erase_stream, LOCAL, w.allocator, w.cached, w.idle) \
    X(allocator_free, MAY_RECORD, w.allocator, w.cached) \
    X(allocator_record_stream, LOCAL, w.allocator, w.cached, w.idle) \
    X(allocator_release_graph, MAY_RECORD, graph_pool(), 1, &w.stream, 1) \
    X(allocator_reset_stats, LOCAL, w.allocator, 0) \
    X(allocator_set_limit, LOCAL, w.allocator, 1) \
    X(allocator_stats, LOCAL, w.allocator, SIZED(weir_allocator_stats_t)) \
    X(allocator_visit, LOCAL, w.allocator, ignore_block, NULL) \
    X(capture_begin, ENQUEUES, w.stream, 0) \
    X(capture_end, DRIVER, (weir_capture_begin(w.idle, 0), w.idle), &out.graph) \
    X(check_may_block, LOCAL, ) \
    X(converter_find, LOCAL, rig.device, &tensor, WEIR_COPY_TO_DEVICE, SIZED(weir_converter_info_t)) \
    X(converter_register, LOCAL, rig.runtime, rig.device, &converter, &out.converter) \
    X(converter_unregister, LOCAL, w.converter) \
    X(current_device, DRIVER, rig.runtime, &out.device) \
    X(current_stream, LOCAL, rig.device, &out.stream) \
    X(default_stream, LOCAL, rig.device, &out.stream) \
    X(device_count, LOCAL, rig.runtime, &out.number) \
    X(device_get, LOCAL, rig.runtime, 0, &out.device) \
    X(device_info, LOCAL, rig.device, SIZED(weir_device_info_t)) \
    X(device_recover, WAITS, rig.device, NULL, SHORT) \
    X(device_recover, WAITS, rig.device, &by_force, SHORT) \
    X(device_refresh, DRIVER, rig.device) \
    X(device_stop, DRIVER, rig.device, 0) \
    X(device_synchronize, WAITS, rig.device, SHORT) \
    X(device_take_lost_memory, LOCAL, rig.device, &out.range, 1, &(size_t){0}) \
    X(device_visit_history, LOCAL, rig.device, 1, ignore_history, NULL) \
    X(device_visit_streams, LOCAL, rig.device, ignore_stream, NULL) \
    X(dump, LOCAL, rig.runtime, w.null) \
    X(event_create, LOCAL, rig.device, 0, &out.event) \
    X(event_destroy, LOCAL, w.event) \
    X(event_elapsed, DRIVER, w.event, w.event, &out.integer) \
    X(event_native, LOCAL, w.shared, &out.pointer) \
    X(event_notify, LOCAL, w.event, w.notifier, ignore_notice, NULL) \
    X(event_query, DRIVER, w.event) \
    X(event_record, ENQUEUES, w.event, w.stream) \
    X(event_synchronize, WAITS, w.event, SHORT) \
    X(graph_destroy, DRIVER, w.graph) \
    X(graph_launch, ENQUEUES, w.graph, w.stream, NULL) \
    X(guard_enter, LOCAL, &w.guard, w.stream) \
    X(guard_exit, LOCAL, (weir_guard_enter(&w.guard, w.stream), &w.guard)) \
    X(history_step, LOCAL, rig.runtime, 1) \
    X(hold_release, LOCAL, (weir_memory_hold(rig.device, w.pinned, &w.hold), w.hold)) \
    X(log, LOCAL, rig.runtime, WEIR_LOG_INFO, "text") \
    X(log_always, LOCAL, rig.runtime, WEIR_LOG_INFO, "text") \
    X(memory_alloc, DRIVER, rig.device, WEIR_MEMORY_DEVICE, SIZE, &out.pointer) \
    X(memory_alloc, DRIVER, rig.device, WEIR_MEMORY_PINNED_HOST, SIZE, &out.pointer) \
    X(memory_alloc, DRIVER, rig.device, WEIR_MEMORY_PINNED_HOST, (size_t)1 << 50, &out.pointer) \
    X(memory_await, WAITS, rig.device, is_never_enough, NULL, SHORT) \
    X(memory_collect, WAITS, rig.device) \
    X(memory_defer, MAY_RECORD, rig.device, &w.stream, 1, ignore, NULL) \
    X(memory_find, LOCAL, rig.runtime, w.pinned, SIZED(weir_allocation_info_t)) \
    X(memory_free, DRIVER, rig.device, w.on_device) \
    X(memory_free, DRIVER, rig.device, w.pinned) \
    X(memory_free_after, MAY_RECORD, rig.device, w.pinned, &w.stream, 1) \
    X(memory_hold, LOCAL, rig.device, w.pinned, &w.hold) \
    X(memory_info, DRIVER, rig.device, &out.count, &(uint64_t){0}) \
    X(memory_register, DRIVER, rig.device, pages[1], SIZE, 0) \
    X(memory_unregister, WAITS, rig.device, pages[0], SHORT) \
    X(monitor_set_idle, DRIVER, monitor(), true) \
    X(monitor_start, DRIVER, rig.runtime, NULL, &w.monitor) \
    X(monitor_status, DRIVER, monitor(), SIZED(weir_monitor_status_t)) \
    X(monitor_step, DRIVER, monitor()) \
    X(monitor_stop, WAITS, monitor()) \
    X(notifier_create, LOCAL, rig.runtime, &out.notifier) \
    X(notifier_destroy, LOCAL, w.notifier) \
    X(notifier_dispatch, LOCAL, w.notifier, NULL) \
    X(notifier_fd, LOCAL, w.notifier, &out.number) \
    X(pool_info, DRIVER, rig.device, SIZED(weir_pool_info_t)) \
    X(race_count, LOCAL, rig.runtime, &out.count) \
    X(runtime_affinity, LOCAL, rig.runtime, &out.processors, sizeof out.processors) \
    X(runtime_backend, LOCAL, rig.runtime, &out.text) \
    X(runtime_close, WAITS, rig.runtime, SHORT) \
    X(runtime_driver_version, LOCAL, rig.runtime, &out.text) \
    X(runtime_open, DRIVER, &(weir_config_t){sizeof(weir_config_t), rig.backend, rig.options, .log = NULL}, &w.second) \
    X(runtime_rank, LOCAL, rig.runtime, &out.integer) \
    X(secondary_stream, LOCAL, rig.device, &out.stream) \
    X(set_current_device, DRIVER, rig.device, 0) \
    X(set_current_stream, LOCAL, w.stream, NULL) \
    X(sim_fail_call, LOCAL, rig.runtime, 0, false) \
    X(sim_fault, ENQUEUES, w.stream, WEIR_ERROR_STREAM_FAULT, 1) \
    X(sim_gate, ENQUEUES, w.stream, &w.gate) \
    X(sim_open, ENQUEUES, (weir_sim_gate(w.stream, &w.gate), w.gate)) \
    X(sim_stats, LOCAL, rig.device, SIZED(weir_sim_stats_t)) \
    X(stream_abort, DRIVER, w.stream) \
    X(stream_acquire, WAITS, rig.device, NULL, SHORT, &out.stream) \
    X(stream_copy, ENQUEUES, w.stream, w.on_device, w.pinned, 64, WEIR_COPY_TO_DEVICE) \
    X(stream_copy, ENQUEUES, w.stream, w.on_device + 1, pages[1], 5, WEIR_COPY_TO_DEVICE) \
    X(stream_copy, ENQUEUES, w.stream, pages[1], w.on_device, SIZE, WEIR_COPY_TO_HOST) \
    X(stream_copy, ENQUEUES, w.idle, w.on_device, pages[1], SIZE, WEIR_COPY_TO_DEVICE) \
    X(stream_copy_batch, ENQUEUES, w.stream, RANGES(w.on_device, pages[1]), 2, WEIR_COPY_TO_DEVICE) \
    X(stream_copy_peer, ENQUEUES, w.stream, w.peer, rig.device, RANGES(w.on_peer, w.on_device), 2) \
    X(stream_fill, ENQUEUES, w.stream, w.on_device, 1, SIZE) \
    X(stream_import, DRIVER, rig.device, w.foreign, &out.stream) \
    X(stream_import_with, DRIVER, rig.device, w.foreign, NULL, &out.stream) \
    X(stream_info, LOCAL, w.stream, SIZED(weir_stream_info_t)) \
    X(stream_is_capturing, LOCAL, w.stream, &out.flag) \
    X(stream_launch, ENQUEUES, w.stream, succeed, NULL, NULL) \
    X(stream_mark, ENQUEUES, (weir_history_step(rig.runtime, 1), w.stream), "mark") \
    X(stream_native, ENQUEUES, w.stream, &out.pointer) \
    X(stream_native, ENQUEUES, (weir_secondary_stream(rig.device, &out.stream), out.stream), &(void *){NULL}) \
    X(stream_notify, MAY_RECORD, w.stream, w.notifier, ignore_notice, NULL) \
    X(stream_query, DRIVER, w.stream) \
    X(stream_recover, WAITS, w.stream, NULL, SHORT) \
    X(stream_recover, WAITS, w.stream, &by_force, SHORT) \
    X(stream_recover, WAITS, w.idle, NULL, SHORT) \
    X(stream_release, DRIVER, w.stream) \
    X(stream_release, DRIVER, (weir_device_stop(rig.device, 0), w.stream)) \
    X(stream_shared, LOCAL, rig.device, WEIR_PRIORITY_NORMAL, &out.stream) \
    X(stream_submit, ENQUEUES, w.stream, return_code, &(int){0}, NULL) \
    X(stream_synchronize, WAITS, w.stream, SHORT) \
    X(stream_synchronize, WAITS, w.stream, 0) \
    X(stream_wait_event, ENQUEUES, w.idle, w.event) \
    X(stream_wait_event, ENQUEUES, w.remote, w.event) \
    X(stream_wait_native, ENQUEUES, w.stream, w.native_event) \
    X(streams_compact, LOCAL, rig.device, &w.stream, &(size_t){1}) \
    X(stream_wait_stream, ENQUEUES, w.remote, w.stream) \
    X(stream_watch, LOCAL, (weir_stream_watch(w.stream, true), w.stream), false) \
    X(tensor_download, ENQUEUES, w.stream, &tensor, pages[1], w.on_device) \
    X(tensor_pack, LOCAL, &tensor, w.pinned, pages[1]) \
    X(tensor_storage_size, LOCAL, &tensor, &out.size) \
    X(tensor_unpack, LOCAL, &tensor, pages[1], w.pinned) \
    X(tensor_upload, ENQUEUES, w.stream, &tensor, w.on_device, pages[1]) \
    X(trace_close, WAITS, trace(), SHORT, NULL) \
    X(trace_enable, LOCAL, trace(), true) \
    X(trace_open, DRIVER, rig.runtime, "/dev/null", &out.trace) \
    X(trace_step, LOCAL, trace(), 1) \
    X(trace_time_work, LOCAL, trace(), true) \
    X(uv_attach, LOCAL, w.notifier, uv_default_loop(), &w.attachment) \
    X(uv_detach, LOCAL, (weir_uv_attach(w.notifier, uv_default_loop(), &w.attachment), w.attachment))

/* These give no status. */
#define OTHER_CALLS(X) \
    X(capture_count, LOCAL, ) \
    X(host_error, LOCAL, 1, "text") \
    X(last_error, LOCAL, ) \
    X(last_vendor_code, LOCAL, ) \
    X(prepare_exit, NEVER, ) \
    X(set_enqueue_timeout, LOCAL, 0) \
    X(set_interrupt, LOCAL, NULL, NULL) \
    X(set_last_error, LOCAL, "text", 1) \
    X(sim_launch, ENQUEUES, NULL, NULL, NULL) \
    X(status_name, LOCAL, WEIR_OK) \
    X(stream_is_live, LOCAL, w.stream) \
    X(version, LOCAL, )

#define SIZED(type) &(type){.struct_size = sizeof(type)}
#define RANGES(dst, src) (weir_copy_range_t[]){{dst, src, 64}, {(dst) + 64, (src) + 64, 64}}
/* clang-format on */

#endif
