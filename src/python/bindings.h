// The parts of weir._core, and how they turn C's calls into Python's: handles and addresses are integers, and text is
// bytes. The package's API is in Python.
#ifndef WEIR_PYTHON_BINDINGS_H
#define WEIR_PYTHON_BINDINGS_H

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/session.h"

namespace weir_python {

namespace nb = nanobind;

void add_memory(nb::module_ &module);
void add_work(nb::module_ &module);
void add_tools(nb::module_ &module);

// The type that Python has in place of a C type, and the way there and back.
template <typename T>
using Python = std::conditional_t<std::is_same_v<T, const char *>, nb::bytes,
                                  std::conditional_t<std::is_arithmetic_v<T>, T, uint64_t>>;

template <typename T> T to_c(const Python<T> &value) {
    if constexpr (std::is_same_v<T, const char *>) {
        return value.c_str();
    } else if constexpr (std::is_pointer_v<T>) {
        return reinterpret_cast<T>(value); // NOLINT(performance-no-int-to-ptr)
    } else if constexpr (std::is_class_v<T>) {
        return T{value};
    } else {
        return static_cast<T>(value);
    }
}

template <typename T> Python<T> to_python(T value) {
    if constexpr (std::is_class_v<T>) {
        return value.id;
    } else if constexpr (std::is_same_v<T, void *>) {
        return reinterpret_cast<uintptr_t>(value);
    } else {
        return Python<T>(value);
    }
}

// For a call whose last parameter is its output.
template <typename Out, typename Call, typename... Arguments> Python<Out> get(Call function, Arguments... arguments) {
    Out out{};
    call(function, arguments..., &out);
    return to_python(out);
}

template <typename... In> auto bind(weir_status_t (*function)(In...)) {
    return [function](Python<In>... in) { return call(function, to_c<In>(in)...); };
}

template <typename Out, typename... In, typename Call> auto bind_getter(Call function) {
    return [function](Python<In>... in) { return get<Out>(function, to_c<In>(in)...); };
}

inline const char *or_null(const nb::bytes &text) {
    return text.size() > 0 ? text.c_str() : nullptr;
}

} // namespace weir_python
#endif
