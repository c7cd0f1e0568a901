// An open runtime, its log, and the objects that its work uses. Weir's threads take no GIL for these: they leave
// messages.
#ifndef WEIR_PYTHON_SESSION_H
#define WEIR_PYTHON_SESSION_H

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "python/call.h"
#include "python/owner.h"

namespace weir_python {

struct Message {
    int level; // or `finding_level`
    std::string text;
};

// A finding, which has been logged. Python prints it if its log goes nowhere.
constexpr int finding_level = -1;

// The wait without a time limit is a symbol that the libstdc++ beside an old glibc lacks.
template <typename Condition>
void await(std::condition_variable &changed, std::unique_lock<std::mutex> &locked, Condition condition) {
    while (!changed.wait_for(locked, std::chrono::hours(1), condition)) {
    }
}

struct Inbox;

class Session {
  public:
    explicit Session(weir_config_t config);

    weir::runtime_ref runtime() const {
        return runtime_;
    }

    // Set once `close` has closed it, which a capture or a submit function prevents.
    std::shared_ptr<const std::atomic<bool>> closed() const {
        return closed_;
    }
    void close(uint64_t timeout) const;

    // Keeps the object alive until the work now on the stream can no longer touch it: in a capture, until the close.
    void hold(weir_device_t device, weir_stream_t stream, nanobind::handle object) const;

    // Lets go of the objects and the memory whose time has come, after asking the device.
    void collect(weir_device_t device) const;

    // The same for a call that only enqueues, if that has not just been done.
    void collect_now_and_then(weir_device_t device) const;

    // The program has waited for that stream; or for those that Weir made on a device, or with none for all. The race
    // checker takes the end of a hold for such a wait, so under it holds begin only here.
    void note_wait(weir_stream_t stream) const;
    void note_wait_for_all(weir_device_t device) const;

    // An import keeps its owner's object until its work has ended.
    Owner own_import(weir_device_t device, weir_stream_t stream, nanobind::handle theirs) const;
    Owner own_memory(weir_device_t device, void *address) const;

    // For the one thread that logs: waits for more, and so says that the last have been logged. None means the end.
    std::vector<Message> take_messages() const;

    // Waits until the messages so far have been logged. It needs no GIL.
    bool await_log(std::chrono::milliseconds patience) const;

    // Writes a finding to stderr, unless Python answers for it in time. Likewise.
    void make_heard(const char *finding, std::chrono::milliseconds patience) const;

  private:
    void defer(weir_device_t device, weir_stream_t stream, PyObject *object) const;

    std::shared_ptr<Inbox> inbox_;
    std::shared_ptr<std::atomic<bool>> closed_ = std::make_shared<std::atomic<bool>>(false);
    weir::runtime_ref runtime_;
};

} // namespace weir_python
#endif
