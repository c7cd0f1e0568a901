/* Weir's own threads, and what user code the calling thread is inside. */
#ifndef WEIR_BASE_THREAD_H
#define WEIR_BASE_THREAD_H

#include <uv.h>

#include "base/error.h"

/* Starts a thread that has a name (at most 15 bytes) and takes no signal. EXHAUSTED if it cannot. */
weir_status_t weir__thread_start(uv_thread_t *out, const char *name, void (*run)(void *arg), void *arg);

/* The same for one that nobody joins. */
weir_status_t weir__thread_start_detached(const char *name, void (*run)(void *arg), void *arg);

/* The kernel's id for this thread, as debuggers show it. */
int32_t weir__thread_id(void);

/* How many host functions, `dropped` callbacks and log callbacks this thread is inside. */
extern _Thread_local unsigned weir__callback_depth;

/* How many submit functions this thread is inside. */
extern _Thread_local unsigned weir__submit_depth;

/* The check of every call that may use the driver or wait. */
static inline weir_status_t weir__check_outside_callback(void) {
    if (weir__callback_depth == 0) return WEIR_OK;
    return WEIR__FAIL(WEIR_ERROR_WOULD_DEADLOCK,
                      "a host function, dropped callback or log callback may not use the driver or wait; "
                      "make this call from a notification or another thread");
}

/* The check of the calls that wait for submit functions to end. */
weir_status_t weir__check_outside_submit(void);

#endif
