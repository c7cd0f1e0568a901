// What the parts of the PyTorch adapter share.
#ifndef WEIR_TORCH_ADAPTER_H
#define WEIR_TORCH_ADAPTER_H

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>
#include <weir/weir.h>

namespace weir_torch {

constexpr auto device_type = c10::DeviceType::PrivateUse1;

// Throws an error, and says whether a query's work is done.
inline bool check(weir_status_t status) {
    TORCH_CHECK_WITH(OutOfMemoryError, status != WEIR_ERROR_OUT_OF_MEMORY, weir_last_error());
    TORCH_CHECK(status == WEIR_OK || status == WEIR_NOT_READY, weir_status_name(status), ": ", weir_last_error());
    return status == WEIR_OK;
}

// Opened at first use and never closed, since PyTorch frees tensors during static destruction.
weir_runtime_t runtime();

weir_device_t device_at(c10::DeviceIndex index); // -1 is the current one
c10::DeviceIndex current_index();
weir_stream_t current_stream(c10::DeviceIndex index);
weir_stream_t stream_of(const c10::Stream &stream);

c10::Allocator *device_allocator();
c10::Allocator *pinned_allocator();
bool is_pinned(const void *address);

// Keeps the memory from being freed until the stream's work is done. False if it is not Weir's.
bool note_use(const c10::DataPtr &memory, weir_stream_t stream);

} // namespace weir_torch
#endif
