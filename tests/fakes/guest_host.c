/* Usage: guest_host MODULE BACKEND OPTIONS
 * A program that does not link Weir. With stdin closed, a thread of its own loads a module that leaves work pending,
 * and unloads it before it exits. The signals must be as they were, and the process must end. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *use_module(void *arguments) {
    char **argv = arguments;
    void *module = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    const char *(*work)(const char *backend, const char *options) = NULL;
    if (module == NULL) return "the module does not load";
    *(void **)&work = dlsym(module, "leave_work_pending");
    sigset_t masks[2];
    memset(masks, 0, sizeof masks);
    (void)pthread_sigmask(SIG_SETMASK, NULL, &masks[0]);
    const char *failure = work(argv[2], argv[3]);
    (void)pthread_sigmask(SIG_SETMASK, NULL, &masks[1]);
    if (failure != NULL) return (void)puts(failure), "a call failed";
    if (memcmp(&masks[0], &masks[1], sizeof *masks) != 0) return "the thread's signal mask has changed";
    return dlclose(module) == 0 ? NULL : "the module does not unload";
}

static void read_handlers(void (*handlers[NSIG])(int)) {
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        (void)sigaction(number, NULL, &action);
        handlers[number] = action.sa_handler;
    }
}

int main(int argc, char **argv) {
    void (*handlers[2][NSIG])(int) = {{NULL}};
    void *failure = "it could not start";
    pthread_t thread;
    read_handlers(handlers[0]);
    if (argc == 4 && close(STDIN_FILENO) == 0 && pthread_create(&thread, NULL, use_module, argv) == 0)
        (void)pthread_join(thread, &failure);
    read_handlers(handlers[1]);
    if (failure == NULL && memcmp(handlers[0], handlers[1], sizeof *handlers) != 0)
        failure = "a signal's disposition has changed";
    if (failure == NULL && dup(STDOUT_FILENO) != STDIN_FILENO) failure = "something has taken descriptor 0";
    return failure == NULL ? 0 : puts(failure) >= 0;
}
