#include "python/torch_npu.h"

#include <dlfcn.h>

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <string>
#include <weir/observe.h>

#include "python/call.h"

namespace weir_python {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds look_interval{20};

constexpr char run_name[] =
    "_ZN6at_npu6native9OpCommand8RunOpApiERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    "St8functionIFivEEb";
constexpr char old_run_name[] = "_ZN6at_npu6native9OpCommand8RunOpApiERKSsSt8functionIFivEEb";

void run_with_new_abi(void *run, const std::function<int()> &task) {
    reinterpret_cast<void (*)(const std::string &, std::function<int()>, bool)>(run)("weir", task, false);
}

template <typename Function> bool find(void *library, const char *name, Function &out) {
    out = library != nullptr ? reinterpret_cast<Function>(dlsym(library, name)) : nullptr;
    return out != nullptr;
}

weir_status_t fail(weir_status_t status, const char *message) {
    (void)weir_host_error(-1, message);
    return status;
}

// The tasks that one flush has put into the launch queue.
struct Markers {
    std::mutex lock; // guards the last
    std::condition_variable changed;
    int first_to_run = -1;
};

// A queue that has ended keeps no copy of the task.
bool post(const std::function<void(const std::function<int()> &)> &run, const std::shared_ptr<Markers> &markers,
          int number) {
    const auto copies = std::make_shared<char>();
    run([markers, copies, number] {
        const std::scoped_lock locked(markers->lock);
        if (markers->first_to_run < 0) markers->first_to_run = number;
        markers->changed.notify_one();
        return 0;
    });
    return copies.use_count() > 1;
}

} // namespace

TorchNpuStream::TorchNpuStream(const char *library, TorchStream stream) : stream_(stream) {
    void *const handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    call_run_ = find(handle, run_name, run_) ? run_with_new_abi : run_with_old_abi;
    (void)find(handle, "_ZN7c10_npu9NPUStream15getRepoStopFlagEv", is_stopped_);
    if ((run_ != nullptr || find(handle, old_run_name, run_)) &&
        find(handle, "_ZNK7c10_npu9NPUStream6streamEb", get_native_) &&
        find(handle, "_ZN7c10_npu9SetDeviceEa", set_device_) &&
        find(handle, "_ZN7c10_npu19setCurrentNPUStreamENS_9NPUStreamE", set_stream_))
        return;
    weir_set_last_error("this torch_npu lacks the functions by which Weir waits for its launch queue; "
                        "install a release that docs/python.md lists",
                        0);
    check(WEIR_ERROR_UNSUPPORTED);
}

void *TorchNpuStream::native() const {
    try {
        return get_native_(&stream_, false);
    } catch (const std::exception &error) {
        weir_set_last_error(error.what(), 0);
    }
    check(WEIR_ERROR_BACKEND);
    return nullptr;
}

// It waits for its own turn, since other threads may never let the queue run empty. A task that is dropped tells
// nobody, so more follow: the next one then throws, or runs without the first.
weir_status_t TorchNpuStream::await_turn(const std::atomic<bool> &closed) const {
    const auto markers = std::make_shared<Markers>();
    const auto run = [this](const std::function<int()> &task) { call_run_(run_, task); };
    const Clock::time_point start = Clock::now();
    Clock::time_point next = start;
    std::unique_lock locked(markers->lock);
    for (int posted = 0, refused = 0; markers->first_to_run < 0;) {
        locked.unlock();
        if (closed) return fail(WEIR_ERROR_ABORTED, "the runtime was closed");
        if (is_stopped_ != nullptr && is_stopped_(&stream_))
            return fail(WEIR_ERROR_ABORTED, "torch_npu has stopped the device");
        if (const Clock::time_point now = Clock::now(); now >= next) {
            refused += !post(run, markers, posted++);
            next = now + (now - start) / 4; // so that a long hang does not fill the queue
        }
        locked.lock();
        if (refused > 1 && markers->first_to_run < 0)
            return fail(WEIR_ERROR_STREAM_FAULT, "torch_npu launches nothing more, since a launch has failed");
        markers->changed.wait_for(locked, look_interval, [&] { return markers->first_to_run >= 0; });
    }
    return markers->first_to_run == 0 ? WEIR_OK : fail(WEIR_ERROR_ABORTED, "torch_npu has dropped its launch queue");
}

// The task goes to the queue of the thread's current device and stream.
weir_status_t TorchNpuStream::flush(const std::atomic<bool> &closed) const try {
    (void)set_device_(stream_.device_index);
    TorchStream copy = stream_;
    set_stream_(&copy);
    return await_turn(closed);
} catch (const std::exception &error) {
    if (std::strstr(error.what(), "FORCE STOP") != nullptr)
        return fail(WEIR_ERROR_ABORTED, "torch_npu has stopped the device");
    return fail(WEIR_ERROR_STREAM_FAULT, error.what());
}

weir_status_t TorchNpuStream::import(weir_device_t device, void *native, const char *name,
                                     std::shared_ptr<const std::atomic<bool>> closed, weir_stream_t *out) const {
    using Queue = std::pair<TorchNpuStream, std::shared_ptr<const std::atomic<bool>>>;
    auto queue = std::make_unique<Queue>(*this, std::move(closed));
    const weir_import_options_t options{
        sizeof options, name,
        [](void *arg) { return static_cast<Queue *>(arg)->first.flush(*static_cast<Queue *>(arg)->second); },
        [](void *arg) { delete static_cast<Queue *>(arg); }, queue.get()};
    const weir_status_t status = weir_stream_import_with(device, native, &options, out);
    if (status == WEIR_OK) (void)queue.release();
    return status;
}

} // namespace weir_python
