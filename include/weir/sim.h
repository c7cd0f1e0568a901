/* Controls of the simulator, the backend named "sim". The rules at the top of weir.h apply, and a handle of another
 * backend gives WEIR_ERROR_UNSUPPORTED.
 *
 * Runtimes that are open at the same time share the simulated devices, as they would share a card. Options:
 *
 *   sim.devices       how many devices this runtime sees, 0 to 64; default 1
 *   sim.max_streams   streams that a device may hold, whoever made them; default 2,048
 *   sim.max_events    the same for events; default 65,536
 *   sim.memory        the same for bytes of device memory; default 16 GiB
 *   sim.failure_mode  "stop" (the default) skips the work behind a fault, "continue" runs it; also a recovery option
 *   sim.capture_mode  in which this runtime captures, to play a framework: "global", "thread_local" or "relaxed" (the
 *                     default)
 *   sim.without       features to lack, joined by "+": stream_query, event_query, host_fn, async_copy,
 *                     pageable_copy, cross_device_wait, timing, priority, abort, repair, memory_info, event_reuse,
 *                     safe_events, capture, host_register, peer_copy; or "all". Capture also needs both queries,
 *                     async_copy and safe_events
 */
#ifndef WEIR_SIM_H
#define WEIR_SIM_H

#include <weir/weir.h>

#ifdef __cplusplus
extern "C" {
#endif

/* clang-format off */
/* Work that hangs until you open it. */
typedef struct { uint64_t id; } weir_sim_gate_t;
/* clang-format on */

/* A simulated device's counters. */
typedef struct {
    size_t struct_size;
    uint64_t live_streams;  /* that exist now */
    uint64_t live_events;   /* likewise */
    uint64_t peak_events;   /* the most that there have been */
    uint64_t live_bytes;    /* device and pinned memory */
    uint64_t backend_calls; /* calls that bound the device or needed it bound */
    uint64_t misuses;       /* calls that a strict driver would reject: wrong device bound, dead handle, ... */
} weir_sim_stats_t;

/* [enqueues] Queues work that holds the stream until the gate is opened or the stream is aborted. The gate's handle
 * lives until it is opened or its runtime has closed and stopped. Fails like weir_stream_submit, and with CAPTURING
 * in a capture. */
WEIR_API weir_status_t weir_sim_gate(weir_stream_t stream, weir_sim_gate_t *out);

/* [local] Opens the gate and ends its handle. */
WEIR_API weir_status_t weir_sim_open(weir_sim_gate_t gate);

/* [enqueues] Queues work that fails with `kind`: STREAM_FAULT, DEVICE_FAULT or DEVICE_LOST. Fails like
 * weir_stream_submit. */
WEIR_API weir_status_t weir_sim_fault(weir_stream_t stream, weir_status_t kind, int vendor_code);

/* [local] Fails this runtime's nth backend call from now (1 is the next; 0 disarms) with WEIR_ERROR_BACKEND, once or
 * from then on. A call that is failed does nothing. */
WEIR_API weir_status_t weir_sim_fail_call(weir_runtime_t runtime, uint64_t nth, bool persistent);

/* [enqueues] The simulator's "vendor" launch on a native stream, unseen by the core. Its device must be bound, as it is
 * in a submit function or after weir_set_current_device. NULL is that device's own default stream. Returns a vendor
 * code, 0 for success, and does not set weir_last_error(). */
WEIR_API int weir_sim_launch(void *native, weir_host_fn fn, void *arg);

/* [local] The device's counters, over all runtimes that share it. */
WEIR_API weir_status_t weir_sim_stats(weir_device_t device, weir_sim_stats_t *out);

#ifdef __cplusplus
}
#endif
#endif
