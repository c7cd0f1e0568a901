/* The user's own work on a stream: host functions and submit functions. */
#ifndef WEIR_CORE_STREAM_WORK_H
#define WEIR_CORE_STREAM_WORK_H

#include "core/stream/submit.h"

/* Makes the operation a host function, and enqueues it. The backend must have WEIR_CAP_ASYNC_HOST_FN. */
weir_status_t weir__operation_launch(weir__operation_t *operation, weir_host_fn fn, void *arg, void (*dropped)(void *));

/* Runs user code under the rules of a host function. */
int weir__run_host_function(weir_host_fn fn, void *arg);

/* As weir_stream_launch and weir_stream_submit, with `work` checked. */
weir_status_t weir__launch(weir__stream_t *stream, weir_host_fn fn, void *arg, const weir_work_t *work);
weir_status_t weir__submit(weir__stream_t *stream, weir_submit_fn fn, void *arg, const weir_work_t *work);

int weir__host_error(int code, const char *message);

#endif
