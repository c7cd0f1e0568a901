/* The memory that Weir allocates for its user, and the frees that wait for work. Those functions that allocate or free
 * need the backend kept open. */
#ifndef WEIR_CORE_MEMORY_MEMORY_H
#define WEIR_CORE_MEMORY_MEMORY_H

#include "core/stream/graphs.h"

/* Destroy it however far this got. */
weir_status_t weir__memory_create(weir__device_t *device);
void weir__memory_destroy(weir__device_t *device);

/* As the public calls. `chosen` is the handle of the thread's device, or 0. */
weir_status_t weir__memory_alloc(weir__device_t *device, weir_memory_t kind, size_t size, void **out);
weir_status_t weir__memory_free(weir__device_t *device, void *pointer);
weir_status_t weir__memory_find(weir__driver_t *driver, uint64_t chosen, const void *address,
                                weir_allocation_info_t *out);
weir_status_t weir__memory_register(weir__device_t *device, void *pointer, size_t size, bool already_pinned);
weir_status_t weir__memory_unregister(weir__device_t *device, void *pointer, uint64_t deadline);

/* Whether the address means other memory to other devices. */
bool weir__address_is_device_local(weir__device_t *device, const void *address);

bool weir__memory_is_in_use(weir__driver_t *driver);

/* For close, once no work runs. NOT_READY while a call that began before it still has a staging buffer. */
weir_status_t weir__memory_free_all(weir__device_t *device);

/* A free in the making, which starts as NULL. */
typedef struct weir__deferred weir__deferred_t;

/* Makes it wait for the work now on a stream, or for what a `released` lease has left there. */
weir_status_t weir__deferred_add(weir__deferred_t **deferred, weir__stream_t *stream, bool released);

/* And for the end of the graph that the last of those streams is capturing, if that is Weir's. `capture` may be 0. */
void weir__deferred_add_graph(weir__deferred_t *deferred, uint64_t capture);

/* For a graph that will not be launched again: has those that wait for it learn of its launches' end. */
void weir__deferred_follow_launches(weir__graph_t *graph);

/* Tells observers that it follows the work of a released handle, which may have ended before its slot moved on. */
weir_status_t weir__deferred_note_released(weir__deferred_t **deferred, weir__driver_t *driver, uint64_t handle);

/* Takes it over, and has it free `pointer` unless `status` is an error. */
weir_status_t weir__deferred_commit(weir__deferred_t *deferred, weir_status_t status, weir__device_t *device,
                                    void *pointer);

/* The same for one that calls a function. */
weir_status_t weir__deferred_commit_call(weir__deferred_t *deferred, weir_status_t status, weir__device_t *device,
                                         void (*fn)(void *arg), void *arg);

/* Carries out those that are due. Unless it is `thorough`, it asks about only some of the streams that they wait for.
 */
weir_status_t weir__deferred_collect(weir__device_t *device, bool thorough);

/* As weir_memory_collect and weir_memory_await. They enter the driver themselves. */
weir_status_t weir__deferred_collect_briefly(weir__device_t *device);
weir_status_t weir__deferred_await(weir__device_t *device, bool (*fn)(bool freed, void *arg), void *arg,
                                   uint64_t deadline);

/* Device memory for work on one stream. The end cannot fail, and frees it once the work now there cannot touch it. */
weir_status_t weir__temporary_begin(weir__device_t *device, size_t size, weir__deferred_t **out, void **out_memory);
void weir__temporary_end(weir__deferred_t *temporary, weir__stream_t *stream, void *memory);

/* Counts a hold on the allocation at an address in or out. Nothing frees one that has any. */
weir_status_t weir__allocation_hold(weir__device_t *device, void *pointer, bool held);

#endif
