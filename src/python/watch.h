// A monitor's callbacks. They run on Weir's threads, which never take the GIL, and leave the work to Python's.
#ifndef WEIR_PYTHON_WATCH_H
#define WEIR_PYTHON_WATCH_H

#include <weir/monitor.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "python/session.h"
#include "python/stacks.h"

namespace weir_python {

struct Finding {
    weir_finding_t about; // but for its two pointers
    std::string message;
    std::string evidence;
};

class Watch {
  public:
    Watch(const Session &session, StackDumper dumper, bool has_handler);

    // The monitor holds this object until a stop has succeeded.
    weir_monitor_t start(const std::shared_ptr<Watch> &self, weir_monitor_options_t options);
    void step();
    void stop();

    // Two threads of Python's wait in these without the GIL, until the monitor has stopped. The second answers the
    // monitor's questions for the stacks.
    std::optional<Finding> next_finding();
    void serve_stacks();

  private:
    void pass_on(const weir_finding_t &finding);
    const char *stacks();
    bool await_question();

    const Session session_;
    const StackDumper dumper_;
    const bool has_handler_;
    weir_monitor_t monitor_{};
    std::shared_ptr<Watch> self_;
    std::atomic<unsigned long> stepping_thread_;
    std::string stacks_; // what `stacks` has given

    std::mutex lock_; // guards the rest; its holder never waits for the GIL
    std::condition_variable changed_;
    std::deque<Finding> findings_;
    bool asked_ = false;
    std::optional<std::string> answer_;
    bool stopped_ = false;
};

} // namespace weir_python
#endif
