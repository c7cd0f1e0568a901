#include "python/mailbox.h"

#include <fcntl.h>
#include <weir/observe.h>

namespace weir_python {

Mailbox::Mailbox(const Session &session) {
    int theirs = -1;
    check(weir_notifier_create(session.runtime(), &notifier_));
    check(weir_notifier_fd(notifier_, &theirs));
    if ((fd_ = fcntl(theirs, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) >= 0) return;
    (void)weir_notifier_destroy(notifier_);
    weir_set_last_error("no descriptor is left for the event loop", 0);
    check(WEIR_ERROR_EXHAUSTED);
}

Mailbox::~Mailbox() {
    (void)weir_notifier_destroy(notifier_);
    ::close(fd_);
}

template <typename Function, typename Handle> void Mailbox::ask(Function function, Handle handle, uint64_t token) {
    using Address = std::pair<std::shared_ptr<Arrived>, uint64_t>;
    const weir_notify_fn deliver = [](weir_status_t status, void *arg) {
        const std::unique_ptr<Address> to(static_cast<Address *>(arg));
        const std::scoped_lock locked(to->first->lock);
        to->first->notifications.push_back(
            {to->second, status, weir_last_vendor_code(), status == WEIR_OK ? "" : weir_last_error()});
    };
    auto address = std::make_unique<Address>(arrived_, token);
    Call made;
    if (made.make([&] { return function(handle, notifier_, deliver, address.get()); })) (void)address.release();
    made.check();
}

void Mailbox::notify(weir_stream_t stream, uint64_t token) {
    ask(weir_stream_notify, stream, token);
}

void Mailbox::notify(weir_event_t event, uint64_t token) {
    ask(weir_event_notify, event, token);
}

std::vector<Notification> Mailbox::take() {
    (void)weir_notifier_dispatch(notifier_, nullptr);
    const std::scoped_lock locked(arrived_->lock);
    return std::exchange(arrived_->notifications, {});
}

} // namespace weir_python
