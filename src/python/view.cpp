#include "python/view.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "python/gil.h"

namespace nb = nanobind;

namespace weir_python {
namespace {

nb::object attribute(nb::handle object, const char *name) {
    return nb::getattr(object, name, nb::none());
}

// Fields' names stand between colons.
bool mentions_objects(std::string_view format) {
    bool in_name = false;
    for (const char letter : format) {
        in_name = in_name != (letter == ':');
        if (letter == 'O' && !in_name) return true;
    }
    return false;
}

template <typename Signed> int64_t read(const char *at, bool is_signed) {
    Signed value = 0;
    std::memcpy(&value, at, sizeof value);
    return is_signed ? value : static_cast<int64_t>(static_cast<std::make_unsigned_t<Signed>>(value));
}

} // namespace

bool is_dense(const std::vector<int64_t> &shape, const std::vector<int64_t> &strides, int64_t item_size) {
    std::vector<std::pair<int64_t, int64_t>> axes;
    for (size_t i = 0; i < shape.size() && i < strides.size(); i++) {
        if (shape[i] == 0) return true;
        if (shape[i] > 1) axes.emplace_back(strides[i], shape[i]);
    }
    std::sort(axes.begin(), axes.end());
    for (const auto &[stride, length] : axes) {
        if (stride != item_size) return false;
        item_size *= length;
    }
    return true;
}

Axes axis_order(const std::vector<int64_t> &shape, const std::vector<int64_t> &strides) {
    Axes axes;
    std::vector<int64_t> steps;
    for (size_t i = 0; i < shape.size(); i++) {
        if (shape[i] <= 1) continue;
        axes.emplace_back(axes.size(), shape[i]);
        steps.push_back(i < strides.size() ? strides[i] : 0);
    }
    std::stable_sort(axes.begin(), axes.end(), [&](auto a, auto b) { return steps[a.first] > steps[b.first]; });
    return axes;
}

View::View(nb::handle source) {
    if (PyCapsule_CheckExact(source.ptr())) {
        take_capsule(source);
    } else {
        take_buffer(source);
    }
}

View::~View() {
    if (buffer_.obj != nullptr) in_python([&] { PyBuffer_Release(&buffer_); });
}

// NumPy has no format for bfloat16 or for dates, and gives their bytes only to those who ask for none.
void View::take_buffer(nb::handle source) {
    const bool has_format =
        in_python([&] { return PyObject_GetBuffer(source.ptr(), &buffer_, PyBUF_RECORDS_RO); }) == 0;
    if (!has_format) PyErr_Clear();
    if (!has_format && in_python([&] { return PyObject_GetBuffer(source.ptr(), &buffer_, PyBUF_STRIDED_RO); }) != 0)
        throw nb::python_error();
    address = static_cast<char *>(buffer_.buf);
    size = static_cast<size_t>(buffer_.len);
    writable = buffer_.readonly == 0;
    item_size_ = static_cast<size_t>(buffer_.itemsize);
    if (buffer_.shape != nullptr) shape_.assign(buffer_.shape, buffer_.shape + buffer_.ndim);
    if (buffer_.strides != nullptr) strides_.assign(buffer_.strides, buffer_.strides + buffer_.ndim);
    dense = is_dense(shape_, strides_, buffer_.itemsize);

    std::string_view format = !has_format ? "" : buffer_.format != nullptr ? buffer_.format : "B";
    has_objects = mentions_objects(format);
    if (!has_format || format.substr(0, 1) == "T") {
        // To NumPy, a view of some fields has the others as padding.
        const nb::object fields = attribute(attribute(source, "dtype"), "names");
        const nb::object whole = attribute(attribute(attribute(source, "base"), "dtype"), "names");
        dense = dense && (fields.is_none() || whole.is_none() || nb::len(fields) >= nb::len(whole));
        has_objects = has_objects || attribute(attribute(source, "dtype"), "hasobject").is(Py_True);
    }
    if (format.size() == 2 && std::strchr("@=<", format[0]) != nullptr) format.remove_prefix(1);
    is_signed_ = format.size() == 1 && std::strchr("bhilqn", format[0]) != nullptr;
    is_integer_ = is_signed_ || (format.size() == 1 && std::strchr("BHILQN", format[0]) != nullptr);
}

void View::take_capsule(nb::handle source) {
    nb::ndarray<> changeable;
    writable = nb::try_cast(source, changeable, false);
    if (writable) tensor_ = nb::ndarray<nb::ro>(changeable);
    if (!writable && !nb::try_cast(source, tensor_, false)) throw nb::value_error("its DLPack capsule cannot be used");
    const nb::dlpack::dtype type = tensor_.dtype();
    const size_t bits = size_t{type.bits} * type.lanes;
    address = static_cast<char *>(const_cast<void *>(tensor_.data()));
    size = (tensor_.size() * bits + 7) / 8;
    device_type = tensor_.device_type();
    device_index = tensor_.device_id();
    item_size_ = bits / 8;
    shape_.assign(tensor_.shape_ptr(), tensor_.shape_ptr() + tensor_.ndim());
    strides_.assign(tensor_.stride_ptr(), tensor_.stride_ptr() + tensor_.ndim());
    dense = is_dense(shape_, strides_, 1);
    for (int64_t &stride : strides_) stride *= static_cast<int64_t>(item_size_);
    is_signed_ = type.code == static_cast<uint8_t>(nb::dlpack::dtype_code::Int);
    is_integer_ = type.lanes == 1 && (is_signed_ || type.code == static_cast<uint8_t>(nb::dlpack::dtype_code::UInt));
}

ptrdiff_t View::count() const {
    return is_integer_ && shape_.size() == 1 && item_size_ - 1 < sizeof(int64_t) ? shape_[0] : -1;
}

int64_t View::operator[](size_t index) const {
    const char *at =
        address + static_cast<int64_t>(index) * (strides_.empty() ? static_cast<int64_t>(item_size_) : strides_[0]);
    return item_size_ == 8   ? read<int64_t>(at, is_signed_)
           : item_size_ == 4 ? read<int32_t>(at, is_signed_)
           : item_size_ == 2 ? read<int16_t>(at, is_signed_)
                             : read<int8_t>(at, is_signed_);
}

} // namespace weir_python
