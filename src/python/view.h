// Somebody else's array, by the buffer protocol or by DLPack. It stays in place while this lives.
#ifndef WEIR_PYTHON_VIEW_H
#define WEIR_PYTHON_VIEW_H

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

namespace weir_python {

// Whether its elements lie side by side, in any order of the axes. The strides are in units of `item_size`'s.
bool is_dense(const std::vector<int64_t> &shape, const std::vector<int64_t> &strides, int64_t item_size);

// The place and the length of each axis that is longer than 1, from the outermost in memory to the innermost.
using Axes = std::vector<std::pair<size_t, int64_t>>;
Axes axis_order(const std::vector<int64_t> &shape, const std::vector<int64_t> &strides);

class View {
  public:
    // An object with the buffer protocol, or a DLPack capsule.
    explicit View(nanobind::handle source);
    View(const View &) = delete;
    View &operator=(const View &) = delete;
    ~View();

    char *address = nullptr;
    size_t size = 0; // if it is dense
    bool dense = true;
    bool writable = true;
    bool has_objects = false;
    int device_type = nanobind::device::cpu::value;
    int device_index = 0;

    Axes order() const {
        return axis_order(shape_, strides_);
    }

    // For a list of integers: how many they are, and one of them. Negative if it is no such list, or too large.
    ptrdiff_t count() const;
    int64_t operator[](size_t index) const;

  private:
    void take_buffer(nanobind::handle source);
    void take_capsule(nanobind::handle source);

    Py_buffer buffer_{};
    nanobind::ndarray<nanobind::ro> tensor_;
    std::vector<int64_t> shape_;
    std::vector<int64_t> strides_; // in bytes
    size_t item_size_ = 1;
    bool is_integer_ = false;
    bool is_signed_ = false;
};

} // namespace weir_python
#endif
