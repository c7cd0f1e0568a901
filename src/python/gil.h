// Letting go of the GIL, and running Python's code from C++.
#ifndef WEIR_PYTHON_GIL_H
#define WEIR_PYTHON_GIL_H

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace weir_python {

// For Python's C API wherever that may take the GIL or run bytecode. `function` must neither throw nor have anything to
// destroy. Before 3.14, Python ends a daemon thread that asks for the GIL during its exit by unwinding it, which C++
// frames turn into an abort. Such a thread sleeps instead, as it does from 3.14 on.
template <typename Function> auto in_python(Function function) {
    try {
        return function();
    } catch (...) {
        for (;;) pause();
    }
}

inline void drop(PyObject *object) {
    in_python([&] { Py_XDECREF(object); });
}

// `function` must not throw.
template <typename Function> auto without_gil(Function function) {
    PyThreadState *const thread = PyEval_SaveThread();
    auto result = function();
    in_python([&] { PyEval_RestoreThread(thread); });
    return result;
}

// The other way round, on any thread.
template <typename Function> auto with_gil(Function function) {
    const PyGILState_STATE state = in_python(PyGILState_Ensure);
    auto result = function();
    in_python([&] { PyGILState_Release(state); });
    return result;
}

} // namespace weir_python
#endif
