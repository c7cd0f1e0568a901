#include "base/thread.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

_Thread_local unsigned weir__callback_depth;
_Thread_local unsigned weir__submit_depth;

static _Thread_local int32_t thread_id;
static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;

weir_status_t weir__thread_start(uv_thread_t *out, const char *name, void (*run)(void *arg), void *arg) {
    /* A crash in a host function must still reach the program's handlers. */
    static const int synchronous[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked;
    sigset_t before;
    (void)sigfillset(&blocked);
    for (size_t i = 0; i < sizeof synchronous / sizeof *synchronous; i++) (void)sigdelset(&blocked, synchronous[i]);

    (void)pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = uv_thread_create(out, run, arg);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0) return WEIR__FAIL(WEIR_ERROR_EXHAUSTED, "cannot start the thread %s: %s", name, uv_strerror(error));
    (void)pthread_setname_np(*out, name);
    return WEIR_OK;
}

weir_status_t weir__thread_start_detached(const char *name, void (*run)(void *arg), void *arg) {
    uv_thread_t thread;
    weir_status_t status = weir__thread_start(&thread, name, run, arg);
    if (status == WEIR_OK) (void)pthread_detach(thread);
    return status;
}

static void forget_thread_id(void) {
    thread_id = 0;
}

static void install_fork_handler(void) {
    (void)pthread_atfork(NULL, NULL, forget_thread_id);
}

int32_t weir__thread_id(void) {
    if (thread_id != 0) return thread_id;
    (void)pthread_once(&fork_handler_once, install_fork_handler);
    return thread_id = (int32_t)syscall(SYS_gettid);
}

weir_status_t weir__check_outside_submit(void) {
    if (weir__submit_depth == 0) return weir__check_outside_callback();
    return WEIR__FAIL(WEIR_ERROR_WOULD_DEADLOCK,
                      "this call waits for submit functions, so it cannot be made in one; make it afterwards");
}
