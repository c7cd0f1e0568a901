#include "base/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

enum { PATIENCE_MS = 5000 };

int weir__descriptor_raise(int descriptor) {
    if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
    int raised = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int error = errno;
    (void)close(descriptor);
    errno = error;
    return raised;
}

int weir__open(const char *path, int flags) {
    return weir__descriptor_raise(open(path, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666));
}

static int write_fully(int descriptor, const char *bytes, size_t size) {
    while (size > 0) {
        ssize_t written = write(descriptor, bytes, size);
        if (written >= 0) {
            bytes += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            if (poll(&(struct pollfd){descriptor, POLLOUT, 0}, 1, PATIENCE_MS) == 0) return ETIMEDOUT;
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

int weir__write_all(int descriptor, const char *bytes, size_t size) {
    sigset_t signals;
    sigset_t before;
    (void)sigemptyset(&signals);
    (void)sigaddset(&signals, SIGPIPE);
    (void)sigaddset(&signals, SIGXFSZ);
    (void)pthread_sigmask(SIG_BLOCK, &signals, &before);
    int error = write_fully(descriptor, bytes, size);
    if (error == EPIPE || error == EFBIG) (void)sigtimedwait(&signals, NULL, &(struct timespec){0});
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}
