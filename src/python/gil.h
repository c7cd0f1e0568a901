// Letting go of the GIL.
#ifndef WEIR_PYTHON_GIL_H
#define WEIR_PYTHON_GIL_H

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace weir_python {

// `function` must not throw. Before 3.14, Python ends a daemon thread that comes back during its exit by unwinding it,
// which C++ frames turn into an abort. Such a thread sleeps instead, as it does from 3.14 on.
template <typename Function> auto without_gil(Function function) {
    PyThreadState *const thread = PyEval_SaveThread();
    auto result = function();
    try {
        PyEval_RestoreThread(thread);
    } catch (...) {
        for (;;) pause();
    }
    return result;
}

} // namespace weir_python
#endif
