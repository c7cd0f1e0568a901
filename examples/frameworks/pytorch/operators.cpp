// The few operators that any tensor needs. The rest run on the CPU; a real port would submit its kernels here.
#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "adapter.h"

namespace weir_torch {
namespace {

using std::optional;

constexpr c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);

at::Tensor empty(c10::IntArrayRef size, optional<at::ScalarType> type, optional<at::Layout> /*layout*/,
                 optional<at::Device> device, optional<bool> /*pinned*/, optional<at::MemoryFormat> format) {
    const c10::OptionalDeviceGuard guard(device);
    return at::detail::empty_generic(size, device_allocator(), keys, c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, optional<at::ScalarType> type,
                         optional<at::Layout> /*layout*/, optional<at::Device> device, optional<bool> /*pinned*/) {
    const c10::OptionalDeviceGuard guard(device);
    return at::detail::empty_strided_generic(size, stride, device_allocator(), keys, c10::dtype_or_default(type));
}

// Copies every byte from the first element to the last, between tensors of one type, shape and strides.
void copy_span(const at::Tensor &src, const at::Tensor &dst, bool non_blocking) {
    const weir_stream_t stream = current_stream((dst.is_cpu() ? src : dst).device().index());
    const weir_copy_t direction = dst.is_cpu()   ? WEIR_COPY_TO_HOST
                                  : src.is_cpu() ? WEIR_COPY_TO_DEVICE
                                                 : WEIR_COPY_ON_DEVICE;
    const size_t size = at::detail::computeStorageNbytes(src.sizes(), src.strides(), src.itemsize());
    const bool src_is_kept = note_use(src.storage().data_ptr(), stream) || !is_pinned(src.const_data_ptr());
    const bool dst_is_kept = note_use(dst.storage().data_ptr(), stream);
    check(weir_stream_copy(stream, dst.mutable_data_ptr(), src.const_data_ptr(), size, direction));
    const bool may_go_on = direction == WEIR_COPY_ON_DEVICE || (non_blocking && src_is_kept && dst_is_kept);
    if (!may_go_on) check(weir_stream_synchronize(stream, WEIR_FOREVER));
}

at::Tensor mirror_on_host(const at::Tensor &tensor, bool with_values) {
    at::Tensor mirror = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(at::kCPU));
    mirror._set_conj(tensor.is_conj());
    mirror._set_neg(tensor.is_neg());
    if (with_values) copy_span(tensor, mirror, false);
    return mirror;
}

bool are_alike(const at::Tensor &a, const at::Tensor &b) {
    return a.dtype() == b.dtype() && a.sizes() == b.sizes() && a.strides() == b.strides() &&
           a.is_non_overlapping_and_dense() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg() &&
           (a.is_cpu() || b.is_cpu() || a.device() == b.device());
}

at::Tensor copy_from(const at::Tensor &src, const at::Tensor &dst, bool non_blocking) {
    if (dst.numel() == 0) return dst;
    if (are_alike(src, dst) && !src.is_alias_of(dst)) {
        copy_span(src, dst, non_blocking);
    } else if (!src.is_cpu()) {
        dst.copy_(mirror_on_host(src, true), non_blocking);
    } else {
        copy_span(mirror_on_host(dst, !dst.is_non_overlapping_and_dense()).copy_(src), dst, non_blocking);
    }
    return dst;
}

// How the CPU fallback fills an output, whose old values do not matter.
at::Tensor copy_from_and_resize(const at::Tensor &src, const at::Tensor &dst) {
    if (dst.sizes() != src.sizes()) {
        const at::Tensor fresh = at::empty_strided(src.sizes(), src.strides(), dst.options());
        dst.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
        dst.unsafeGetTensorImpl()->set_sizes_and_strides(fresh.sizes(), fresh.strides(), 0);
    }
    return copy_from(src, dst, false);
}

void record_stream(at::Tensor &tensor, at::Stream stream) {
    TORCH_CHECK(stream.device_type() == device_type, "the stream is not one of weir's");
    note_use(tensor.storage().data_ptr(), stream_of(stream));
}

void run_on_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
    at::native::cpu_fallback(op, stack, true);
}

} // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
    library.impl("empty.memory_format", empty);
    library.impl("empty_strided", empty_strided);
    library.impl("_copy_from", copy_from);
    library.impl("_copy_from_and_resize", copy_from_and_resize);
    library.impl("record_stream", record_stream);
    library.impl("view", at::native::view);
    library.impl("as_strided", at::native::as_strided_tensorimpl);
    library.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
    library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

} // namespace weir_torch
