// An open runtime, and the way from Weir's threads to Python's. Weir's threads never take the GIL: they leave messages.
#ifndef WEIR_PYTHON_SESSION_H
#define WEIR_PYTHON_SESSION_H

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <vector>
#include <weir/weir.hpp>

namespace weir_python {

struct Message {
    uint64_t token; // of a notification; 0 for the log
    int kind;       // its status, the log's level, or `finding_kind`
    int vendor_code;
    std::string text;
};

// A finding, which has been logged. Python prints it if its log goes nowhere, and then calls `acknowledge`.
constexpr int finding_kind = -1;

struct Inbox;

class Session {
  public:
    explicit Session(weir_config_t config);

    weir::runtime_ref runtime() const {
        return runtime_;
    }

    // Set once `close` has returned.
    std::shared_ptr<const std::atomic<bool>> closed() const {
        return closed_;
    }

    void notify(weir_stream_t stream, uint64_t token) const;
    void notify(weir_event_t event, uint64_t token) const;

    // Keeps the object alive until the work now on the stream can no longer touch it: for ever, if that cannot be told.
    void hold(weir_device_t device, weir_stream_t stream, nanobind::handle object) const;

    // Lets go of the objects whose time has come, after asking the device, if one is given.
    void collect(weir_device_t device) const;

    // Writes a finding to stderr, unless Python answers for it in time. It needs no GIL.
    void make_heard(const char *finding, std::chrono::seconds patience) const;
    void acknowledge() const;

    // One thread calls `wait`, `take` and, last, `close`. `wake` ends its present or next wait.
    void wait() const;
    void wake() const;
    std::vector<Message> take() const;
    void close(uint64_t timeout) const;

  private:
    std::shared_ptr<Inbox> inbox_;
    std::shared_ptr<std::atomic<bool>> closed_ = std::make_shared<std::atomic<bool>>(false);
    weir::runtime_ref runtime_;
    weir_notifier_t notifier_{};
    int notifier_fd_ = -1;
};

} // namespace weir_python
#endif
