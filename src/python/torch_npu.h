// A stream of torch_npu's, reached through functions that its library exports. None of its public calls gives the
// native handle, or waits for the launch queue, without the GIL and without waiting for the device too.
#ifndef WEIR_PYTHON_TORCH_NPU_H
#define WEIR_PYTHON_TORCH_NPU_H

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <weir/weir.h>

namespace weir_python {

// The layout of c10::Stream and c10_npu::NPUStream.
struct TorchStream {
    int8_t device_type;
    int8_t device_index;
    int64_t id;
};

class TorchNpuStream {
  public:
    // Throws weir::error, with UNSUPPORTED, if the loaded library at that path lacks a function.
    TorchNpuStream(const char *library, TorchStream stream);

    // The present one, without a flush; null while torch_npu replaces it.
    void *native() const;

    // Imports it with its flush, which gives up once `closed` is set.
    weir_status_t import(weir_device_t device, void *native, const char *name,
                         std::shared_ptr<const std::atomic<bool>> closed, weir_stream_t *out) const;

  private:
    weir_status_t flush(const std::atomic<bool> &closed) const;
    weir_status_t await_turn(const std::atomic<bool> &closed) const;

    TorchStream stream_;
    void *(*get_native_)(const TorchStream *self, bool flush);
    int (*set_device_)(int8_t index);
    void (*set_stream_)(TorchStream *stream);     // it takes a copy, which for a class with a destructor is a pointer
    bool (*is_stopped_)(const TorchStream *self); // optional
    void *run_;
    void (*call_run_)(void *run, const std::function<int()> &task);
};

// Calls OpCommand::RunOpApi, whose std::string is of GCC's old ABI up to torch_npu 2.6.
void run_with_old_abi(void *run, const std::function<int()> &task);

} // namespace weir_python
#endif
