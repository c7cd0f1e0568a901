// The notifications of one event loop, which polls the descriptor itself.
#ifndef WEIR_PYTHON_MAILBOX_H
#define WEIR_PYTHON_MAILBOX_H

#include <mutex>

#include "python/session.h"

namespace weir_python {

struct Notification {
    uint64_t token;
    weir_status_t status;
    int vendor_code;
    std::string text;
};

class Mailbox {
  public:
    explicit Mailbox(const Session &session);
    Mailbox(const Mailbox &) = delete;
    Mailbox &operator=(const Mailbox &) = delete;
    ~Mailbox();

    // A copy of the notifier's, so that a close does not take it from under the loop.
    int fd() const {
        return fd_;
    }

    void notify(weir_stream_t stream, uint64_t token);
    void notify(weir_event_t event, uint64_t token);

    // Those that are due, and after a close those that it has ended.
    std::vector<Notification> take();

  private:
    struct Arrived {
        std::mutex lock; // guards the rest; its holder never waits for the GIL
        std::vector<Notification> notifications;
    };

    template <typename Function, typename Handle> void ask(Function function, Handle handle, uint64_t token);

    const std::shared_ptr<Arrived> arrived_ = std::make_shared<Arrived>();
    weir_notifier_t notifier_{};
    int fd_ = -1;
};

} // namespace weir_python
#endif
