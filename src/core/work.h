/* The user's own work on a stream: host functions, submit functions and the native handle. */
#ifndef WEIR_CORE_WORK_H
#define WEIR_CORE_WORK_H

#include "core/entry.h"

/* Makes the entry's step a host function, and enqueues it. The backend must have WEIR_CAP_ASYNC_HOST_FN. */
weir_status_t weir__step_launch(const weir__binding_t *bound, const weir__entry_t *entry, weir_host_fn fn, void *arg);

/* Runs user code under the rules of a host function. */
int weir__run_host_function(weir_host_fn fn, void *arg);

/* As weir_stream_submit, with `work` checked. */
weir_status_t weir__submit(weir__stream_t *stream, weir_submit_fn fn, void *arg, const weir_work_t *work);

#endif
