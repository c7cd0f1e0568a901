#include "python/session.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <condition_variable>
#include <mutex>
#include <system_error>

#include "python/gil.h"

namespace weir_python {

struct Inbox {
    const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::shared_ptr<Inbox> for_the_log; // itself, while the runtime is open
    std::mutex lock;                    // guards the rest; its holder never waits for the GIL
    std::vector<Message> messages;
    std::vector<PyObject *> released;
    uint64_t findings = 0;
    uint64_t acknowledged = 0;
    std::condition_variable changed; // for those two

    ~Inbox() {
        ::close(fd);
    }

    void post(Message message) {
        const std::scoped_lock locked(lock);
        messages.push_back(std::move(message));
        (void)eventfd_write(fd, 1);
    }

    template <typename Item> std::vector<Item> take(std::vector<Item> &items) {
        const std::scoped_lock locked(lock);
        return std::exchange(items, {});
    }
};

namespace {

// A callback's argument. It holds the inbox, since a deferred one may run after the close.
template <typename Value> struct Addressed {
    std::shared_ptr<Inbox> inbox;
    Value value;
};

void on_log(weir_log_level_t level, const char *text, void *inbox) {
    static_cast<Inbox *>(inbox)->post({0, level, 0, text});
}

void on_notification(weir_status_t status, void *arg) {
    const std::unique_ptr<Addressed<uint64_t>> token(static_cast<Addressed<uint64_t> *>(arg));
    token->inbox->post({token->value, status, weir_last_vendor_code(), status == WEIR_OK ? "" : weir_last_error()});
}

void on_release(void *arg) {
    const std::unique_ptr<Addressed<PyObject *>> object(static_cast<Addressed<PyObject *> *>(arg));
    const std::scoped_lock locked(object->inbox->lock);
    object->inbox->released.push_back(object->value);
}

// Makes a call that takes over its last argument if it succeeds.
template <typename Value, typename Call, typename... Arguments>
weir_status_t hand_over(Addressed<Value> addressed, Call call, Arguments... arguments) {
    auto *const arg = new Addressed<Value>(std::move(addressed));
    const weir_status_t status = without_gil([&] { return call(arguments..., arg); });
    if (status != WEIR_OK) delete arg;
    return status; // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the callback deletes it
}

} // namespace

Session::Session(weir_config_t config) : inbox_(std::make_shared<Inbox>()) {
    if (inbox_->fd < 0) throw std::system_error(errno, std::generic_category(), "weir.open");
    config.log = on_log;
    config.log_arg = inbox_.get();
    weir_runtime_t opened{};
    weir::check(without_gil([&] { return weir_runtime_open(&config, &opened); }));
    weir::runtime owned(opened);
    weir::check(weir_notifier_create(owned, &notifier_));
    weir::check(weir_notifier_fd(notifier_, &notifier_fd_));
    inbox_->for_the_log = inbox_;
    runtime_ = owned.detach();
}

void Session::notify(weir_stream_t stream, uint64_t token) const {
    weir::check(hand_over<uint64_t>({inbox_, token}, weir_stream_notify, stream, notifier_, on_notification));
}

void Session::notify(weir_event_t event, uint64_t token) const {
    weir::check(hand_over<uint64_t>({inbox_, token}, weir_event_notify, event, notifier_, on_notification));
}

void Session::hold(weir_device_t device, weir_stream_t stream, nanobind::handle object) const {
    (void)hand_over<PyObject *>({inbox_, object.inc_ref().ptr()}, weir_memory_defer, device, &stream, size_t{1},
                                on_release);
}

void Session::collect(weir_device_t device) const {
    if (device.id != 0 && without_gil([&] { return weir_memory_collect(device); }) == WEIR_ERROR_FORKED) return;
    for (PyObject *object : inbox_->take(inbox_->released)) Py_DECREF(object);
}

void Session::make_heard(const char *finding, std::chrono::seconds patience) const {
    std::string line = finding;
    for (char &byte : line) byte = static_cast<unsigned char>(byte) < ' ' || byte == '\x7f' ? '?' : byte;
    inbox_->post({0, finding_kind, 0, line});
    std::unique_lock locked(inbox_->lock);
    const uint64_t number = ++inbox_->findings;
    if (inbox_->changed.wait_for(locked, patience, [&] { return inbox_->acknowledged >= number; })) return;
    locked.unlock();
    (void)dprintf(STDERR_FILENO, "weir: error: %s\n", line.c_str());
}

void Session::acknowledge() const {
    const std::scoped_lock locked(inbox_->lock);
    inbox_->acknowledged++;
    inbox_->changed.notify_all();
}

void Session::wait() const {
    (void)without_gil([&] {
        pollfd descriptors[] = {{inbox_->fd, POLLIN, 0}, {notifier_fd_, POLLIN, 0}};
        eventfd_t count = 0;
        (void)poll(descriptors, 2, -1);
        (void)weir_notifier_dispatch(notifier_, nullptr);
        return eventfd_read(inbox_->fd, &count);
    });
}

void Session::wake() const {
    (void)eventfd_write(inbox_->fd, 1);
}

std::vector<Message> Session::take() const {
    return inbox_->take(inbox_->messages);
}

void Session::close(uint64_t timeout) const {
    const weir_status_t status = without_gil([&] { return weir_runtime_close(runtime_, timeout); });
    if (status != WEIR_ERROR_CAPTURING) inbox_->for_the_log.reset();
    *closed_ = status != WEIR_ERROR_CAPTURING;
    weir::check(status);
}

} // namespace weir_python
