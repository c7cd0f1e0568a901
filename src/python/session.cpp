#include "python/session.h"

#include <weir/observe.h>

#include <map>
#include <set>

namespace weir_python {

struct Inbox {
    const pid_t process = getpid();
    std::shared_ptr<Inbox> for_the_log; // itself, while the runtime is open
    std::atomic<size_t> holds{0};       // these two tell whether a collection is worth its cost
    std::set<uint64_t> has_frees;       // by device; the GIL guards this and the next four
    std::vector<PyObject *> captured;
    bool is_checked = false;
    std::multimap<uint64_t, std::pair<weir_device_t, PyObject *>> unawaited; // by stream
    std::chrono::steady_clock::time_point next_collection;

    std::mutex lock; // guards the rest; its holder never waits for the GIL
    std::vector<PyObject *> released;
    std::vector<Message> messages;
    uint64_t posted = 0;
    uint64_t taken = 0;
    uint64_t logged = 0;
    uint64_t dropped = 0;
    bool has_ended = false;
    // Never destroyed: in a forked child that would wait for the parent's thread.
    alignas(std::condition_variable) char room[sizeof(std::condition_variable)]; // NOLINT(modernize-avoid-c-arrays)
    std::condition_variable &changed = *new (room) std::condition_variable;

    // A handler that is stuck must not let them pile up for ever.
    void post(int level, const char *text) {
        constexpr size_t most_waiting = 10000;
        const std::scoped_lock locked(lock);
        if (messages.size() >= most_waiting && level != finding_level) {
            dropped++;
            return;
        }
        messages.push_back({level, text});
        posted++;
        changed.notify_all();
    }
};

namespace {

// It holds the inbox, since a deferred call may run after the close.
struct Held {
    std::shared_ptr<Inbox> inbox;
    PyObject *object;
};

void on_release(void *arg) {
    const std::unique_ptr<Held> held(static_cast<Held *>(arg));
    const std::scoped_lock locked(held->inbox->lock);
    held->inbox->released.push_back(held->object);
}

} // namespace

Session::Session(weir_config_t config) : inbox_(std::make_shared<Inbox>()) {
    config.log = [](weir_log_level_t level, const char *text, void *inbox) {
        static_cast<Inbox *>(inbox)->post(level, text);
    };
    config.log_arg = inbox_.get();
    weir_runtime_t opened{};
    check(without_gil([&] { return weir_runtime_open(&config, &opened); }));
    inbox_->for_the_log = inbox_;
    runtime_ = opened;
    uint64_t races = 0;
    inbox_->is_checked = weir_race_count(opened, &races) == WEIR_OK;
}

void Session::close(uint64_t timeout) const {
    note_wait_for_all({});
    const weir_status_t status = without_gil([&] { return weir_runtime_close(runtime_, timeout); });
    if (status != WEIR_ERROR_CAPTURING && status != WEIR_ERROR_WOULD_DEADLOCK) {
        *closed_ = true;
        inbox_->for_the_log.reset();
        const std::scoped_lock locked(inbox_->lock);
        inbox_->has_ended = true;
        inbox_->holds += inbox_->captured.size();
        for (PyObject *object : std::exchange(inbox_->captured, {})) inbox_->released.push_back(object);
        inbox_->changed.notify_all();
    }
    check(status);
}

// ---- Holding ----

void Session::hold(weir_device_t device, weir_stream_t stream, nanobind::handle object) const {
    constexpr size_t most_unawaited = 10000;
    bool is_capturing = false;
    if (inbox_->is_checked) (void)without_gil([&] { return weir_stream_is_capturing(stream, &is_capturing); });
    if (!inbox_->is_checked || is_capturing) return defer(device, stream, object.inc_ref().ptr());
    inbox_->unawaited.emplace(stream.id, std::pair(device, object.inc_ref().ptr()));
    if (inbox_->unawaited.size() > most_unawaited) note_wait_for_all({});
}

void Session::note_wait(weir_stream_t stream) const {
    while (const auto taken = inbox_->unawaited.extract(stream.id))
        defer(taken.mapped().first, stream, taken.mapped().second);
}

void Session::note_wait_for_all(weir_device_t device) const {
    std::set<uint64_t> streams;
    for (const auto &[stream, held] : inbox_->unawaited) {
        if (device.id == 0 || held.first.id == device.id) streams.insert(stream);
    }
    for (const uint64_t stream : streams) {
        auto info = weir::sized<weir_stream_info_t>();
        if (device.id == 0 || weir_stream_info({stream}, &info) != WEIR_OK || info.kind != WEIR_STREAM_IMPORTED)
            note_wait({stream});
    }
}

void Session::defer(weir_device_t device, weir_stream_t stream, PyObject *object) const {
    auto *const held = new Held{inbox_, object};
    const weir_status_t status = without_gil([&] { return weir_memory_defer(device, &stream, 1, on_release, held); });
    if (status == WEIR_ERROR_CAPTURING) inbox_->captured.push_back(object);
    if (status == WEIR_OK) {
        inbox_->holds++;
    } else {
        delete held;
    }
} // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the callback deletes it

// What it lets go of may be device memory, which is then due too.
void Session::collect(weir_device_t device) const {
    for (int round = 0; round < 2 && (inbox_->has_frees.erase(device.id) > 0 || (round == 0 && inbox_->holds > 0));
         round++) {
        if (without_gil([&] { return weir_memory_collect(device); }) == WEIR_ERROR_FORKED) return;
        std::vector<PyObject *> released;
        if (inbox_->process == getpid()) {
            const std::scoped_lock locked(inbox_->lock);
            released.swap(inbox_->released);
        }
        inbox_->holds -= released.size();
        for (PyObject *object : released) drop(object);
    }
}

void Session::collect_now_and_then(weir_device_t device) const {
    constexpr int rest = 20; // times as long as it took
    const auto began = std::chrono::steady_clock::now();
    if (began < inbox_->next_collection) return;
    collect(device);
    inbox_->next_collection = began + rest * (std::chrono::steady_clock::now() - began);
}

Owner Session::own_import(weir_device_t device, weir_stream_t stream, nanobind::handle theirs) const {
    const auto end = [self = *this, device, stream](nanobind::handle kept) {
        if (without_gil([&] { return weir_stream_release(stream); }) == WEIR_OK && !kept.is_none())
            self.hold(device, stream, kept);
    };
    return {stream.id, end, theirs};
}

Owner Session::own_memory(weir_device_t device, void *address) const {
    return {reinterpret_cast<uintptr_t>(address), [inbox = inbox_, device, address](nanobind::handle) {
                if (weir_memory_free_after(device, address, nullptr, 0) == WEIR_OK) inbox->has_frees.insert(device.id);
            }};
}

// ---- The log ----

std::vector<Message> Session::take_messages() const {
    return without_gil([&] {
        std::unique_lock locked(inbox_->lock);
        inbox_->logged = inbox_->taken;
        inbox_->changed.notify_all();
        await(inbox_->changed, locked, [&] { return inbox_->has_ended || !inbox_->messages.empty(); });
        inbox_->taken = inbox_->posted;
        if (const uint64_t dropped = std::exchange(inbox_->dropped, 0); dropped > 0)
            inbox_->messages.push_back(
                {WEIR_LOG_WARNING, std::to_string(dropped) + " messages found the log too slow"});
        return std::exchange(inbox_->messages, {});
    });
}

bool Session::await_log(std::chrono::milliseconds patience) const {
    std::unique_lock locked(inbox_->lock);
    const uint64_t posted = inbox_->posted;
    return inbox_->changed.wait_for(locked, patience, [&] { return inbox_->logged >= posted; });
}

void Session::make_heard(const char *finding, std::chrono::milliseconds patience) const {
    std::string line = finding;
    for (char &byte : line) byte = static_cast<unsigned char>(byte) < ' ' || byte == '\x7f' ? '?' : byte;
    inbox_->post(finding_level, line.c_str());
    if (!await_log(patience)) (void)dprintf(STDERR_FILENO, "weir: error: %s\n", line.c_str());
}

} // namespace weir_python
