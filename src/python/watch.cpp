#include "python/watch.h"

#include "python/gil.h"

namespace weir_python {
namespace {

// After this, the thread that holds the GIL is taken to hang.
constexpr std::chrono::seconds gil_patience{1};

} // namespace

Watch::Watch(const Session &session, StackDumper dumper, bool has_handler)
    : session_(session), dumper_(std::move(dumper)), has_handler_(has_handler),
      stepping_thread_(PyThread_get_thread_ident()) {
}

weir_monitor_t Watch::start(const std::shared_ptr<Watch> &self, weir_monitor_options_t options) {
    options.on_stall = [](const weir_finding_t *finding, void *arg) { static_cast<Watch *>(arg)->pass_on(*finding); };
    options.stacks = [](void *arg) { return static_cast<Watch *>(arg)->stacks(); };
    options.arg = this;
    check(without_gil([&] { return weir_monitor_start(session_.runtime(), &options, &monitor_); }));
    self_ = self;
    return monitor_;
}

void Watch::step() {
    stepping_thread_.store(PyThread_get_thread_ident(), std::memory_order_relaxed);
    check(weir_monitor_step(monitor_));
}

void Watch::stop() {
    const weir_status_t status = without_gil([&] {
        {
            const std::scoped_lock locked(lock_);
            stopped_ = true;
            changed_.notify_all();
        }
        return weir_monitor_stop(monitor_);
    });
    if (status == WEIR_OK) self_.reset();
    check(status);
}

void Watch::pass_on(const weir_finding_t &finding) {
    if (has_handler_) {
        const std::scoped_lock locked(lock_);
        findings_.push_back({finding, finding.message, finding.evidence});
        changed_.notify_all();
    }
    session_.make_heard(finding.message, gil_patience);
}

std::optional<Finding> Watch::next_finding() {
    return without_gil([&]() -> std::optional<Finding> {
        std::unique_lock locked(lock_);
        await(changed_, locked, [&] { return stopped_ || !findings_.empty(); });
        if (stopped_) return std::nullopt;
        Finding first = std::move(findings_.front());
        findings_.pop_front();
        return first;
    });
}

const char *Watch::stacks() {
    std::unique_lock locked(lock_);
    asked_ = true;
    answer_.reset();
    changed_.notify_all();
    changed_.wait_for(locked, gil_patience, [&] { return stopped_ || answer_.has_value(); });
    if (stopped_) return nullptr;
    const std::optional<std::string> answer = std::move(answer_);
    locked.unlock();
    const std::string all = answer.has_value() ? *answer : dumper_.dump_without_gil();
    stacks_ = dumper_.find_place(all, stepping_thread_.load(std::memory_order_relaxed)) + "\n" + all;
    return stacks_.c_str();
}

bool Watch::await_question() {
    return without_gil([&] {
        std::unique_lock locked(lock_);
        await(changed_, locked, [&] { return stopped_ || asked_; });
        asked_ = false;
        return !stopped_;
    });
}

void Watch::serve_stacks() {
    while (await_question()) {
        std::string stacks = StackDumper::dump_with_gil();
        const std::scoped_lock locked(lock_);
        answer_ = std::move(stacks);
        changed_.notify_all();
    }
}

} // namespace weir_python
