/* The backend's slots, by the file that holds them. backend.h has the contracts. */
#ifndef WEIR_BACKENDS_ACL_SLOTS_H
#define WEIR_BACKENDS_ACL_SLOTS_H

#include "backends/acl/errors.h"

/* device.c */
bool weir__acl_device_is_bound(void *self, int device);
weir_status_t weir__acl_device_bind(void *self, int device, void **out_saved);
void weir__acl_device_restore(void *self, void *saved);
weir_status_t weir__acl_device_current(void *self, int *out);
weir_status_t weir__acl_device_abort(void *self, int device);
weir_status_t weir__acl_device_repair(void *self, int device, uint64_t flags);

/* stream.c */
weir_status_t weir__acl_stream_create(void *self, int device, weir_priority_t priority,
                                      const weir_backend_options_t *options, weir_backend_stream_t *out);
weir_status_t weir__acl_stream_destroy(void *self, int device, const weir_backend_stream_t *stream);
weir_status_t weir__acl_stream_abort(void *self, int device, const weir_backend_stream_t *stream);
weir_status_t weir__acl_check_stream_options(void *self, int device, const weir_backend_options_t *options);
weir_status_t weir__acl_import_open(void *self, int device, weir_backend_stream_t *stream);
void weir__acl_import_release(void *self, int device, const weir_backend_stream_t *stream);
weir_status_t weir__acl_read_failure_mode(weir__acl_session_t *session); /* for `open` */

/* calls.c */
weir_status_t weir__acl_stream_launch(void *self, int device, const weir_backend_stream_t *stream,
                                      weir_backend_call_t *call);

/* progress.c */
weir_status_t weir__acl_stream_query(void *self, int device, const weir_backend_stream_t *stream);
weir_status_t weir__acl_stream_synchronize(void *self, int device, const weir_backend_stream_t *stream);
weir_status_t weir__acl_event_query(void *self, int device, const weir_backend_stream_t *stream, void *event);
weir_status_t weir__acl_event_synchronize(void *self, int device, const weir_backend_stream_t *stream, void *event);
weir_status_t weir__acl_stream_fault(void *self, int device, const weir_backend_stream_t *stream);
weir_status_t weir__acl_stream_quiesce(void *self, int device, const weir_backend_stream_t *stream, void *event);

/* event.c */
weir_status_t weir__acl_event_create(void *self, int device, uint32_t flags, void **out);
weir_status_t weir__acl_event_destroy(void *self, int device, void *event);
weir_status_t weir__acl_event_record(void *self, int device, const weir_backend_stream_t *stream, void *event);
void *weir__acl_event_native(void *self, void *event);
weir_status_t weir__acl_stream_wait_native(void *self, int device, const weir_backend_stream_t *stream, void *native);
weir_status_t weir__acl_stream_wait_event(void *self, int device, const weir_backend_stream_t *stream, void *event);
weir_status_t weir__acl_event_elapsed(void *self, int device, void *start, void *end, int64_t *out_ns);

/* graph.c */
weir_status_t weir__acl_stream_capture(void *self, int device, const weir_backend_stream_t *stream, uint64_t *out_id);
bool weir__acl_capture_mode_exchange(void *self, int *mode);
weir_status_t weir__acl_capture_begin(void *self, int device, const weir_backend_stream_t *stream);
weir_status_t weir__acl_capture_end(void *self, int device, const weir_backend_stream_t *stream, void **out_graph);
weir_status_t weir__acl_graph_launch(void *self, int device, const weir_backend_stream_t *stream, void *graph);
weir_status_t weir__acl_graph_destroy(void *self, int device, void *graph);

/* memory.c */
weir_status_t weir__acl_memory_alloc(void *self, int device, weir_memory_t kind, size_t size, void **out);
weir_status_t weir__acl_memory_free(void *self, int device, weir_memory_t kind, void *pointer);
weir_status_t weir__acl_memory_info(void *self, int device, uint64_t *out_free, uint64_t *out_total);
weir_status_t weir__acl_copy(void *self, int device, const weir_backend_copy_t *copy);
weir_status_t weir__acl_stream_copy(void *self, int device, const weir_backend_stream_t *stream,
                                    const weir_backend_copy_t *copy);
weir_status_t weir__acl_host_register(void *self, int device, void *pointer, size_t size);
weir_status_t weir__acl_host_unregister(void *self, int device, void *pointer);
weir_status_t weir__acl_stream_copy_batch(void *self, int device, const weir_backend_stream_t *stream,
                                          const weir_copy_range_t *ranges, size_t count, weir_copy_t direction);
weir_status_t weir__acl_peer_copy(void *self, int device, const weir_backend_stream_t *stream, int dst_device,
                                  int src_device, const weir_copy_range_t *range);
weir_status_t weir__acl_peer_enable(void *self, int device, int peer);
weir_status_t weir__acl_stream_fill(void *self, int device, const weir_backend_stream_t *stream, void *dst,
                                    uint8_t value, size_t size);

#endif
