// What must be given back. C++ owns it from the call on, since a KeyboardInterrupt can come between any two bytecodes.
#ifndef WEIR_PYTHON_OWNER_H
#define WEIR_PYTHON_OWNER_H

#include <functional>
#include <utility>
#include <weir/weir.h>

#include "python/gil.h"

namespace weir_python {

class Owner {
  public:
    // `end` runs once, with the GIL, and gets `kept`. To it a closed runtime or a fork is no error.
    Owner(uint64_t value, std::function<void(nanobind::handle kept)> end, nanobind::handle kept = {})
        : value_(value), end_(std::move(end)), kept_(kept.inc_ref().ptr()) {
    }
    Owner(Owner &&other) noexcept
        : value_(other.value_), end_(std::exchange(other.end_, nullptr)), kept_(std::exchange(other.kept_, nullptr)) {
    }
    Owner(const Owner &) = delete;
    Owner &operator=(const Owner &) = delete;
    Owner &operator=(Owner &&) = delete;
    ~Owner() {
        close();
    }

    // A handle or an address.
    uint64_t value() const {
        return value_;
    }

    bool is_open() const {
        return end_ != nullptr;
    }

    void close() {
        const auto end = std::exchange(end_, nullptr);
        PyObject *const kept = std::exchange(kept_, nullptr);
        if (end != nullptr) end(kept);
        drop(kept);
    }

  private:
    uint64_t value_;
    std::function<void(nanobind::handle kept)> end_;
    PyObject *kept_;
};

template <typename Handle> Owner own(Handle handle, weir_status_t (*end)(Handle), nanobind::handle kept = {}) {
    return {handle.id, [=](nanobind::handle) { (void)without_gil([&] { return end(handle); }); }, kept};
}

} // namespace weir_python
#endif
