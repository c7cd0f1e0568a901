// One call of libweir's, made without the GIL. On the main thread, Python's signal handlers run while it waits.
#ifndef WEIR_PYTHON_CALL_H
#define WEIR_PYTHON_CALL_H

#include <atomic>
#include <optional>
#include <string>
#include <weir/weir.hpp>

#include "python/gil.h"

namespace weir_python {

// Python tells which it is, at the import and after a fork.
void set_main_thread(unsigned long ident);
bool is_main_thread(unsigned long ident);

// How deep this thread is in Python code that a call of libweir's has called.
struct Nesting {
    int submit_functions;
    int signal_handlers;
};
Nesting &nesting();

class Call {
  public:
    Call() = default;

    // Another thread ends its waits by setting that, which may be null.
    explicit Call(const std::atomic<bool> *cancelled) : cancelled_(cancelled) {
    }

    // False if it has failed. What it gives can get its owner before `check` throws.
    template <typename Function> bool make(Function function) {
        const bool interruptible = listen();
        status_ = without_gil(function);
        if (interruptible) weir_set_interrupt(nullptr, nullptr);
        if (status_ > WEIR_NOT_READY) keep_error();
        return status_ == WEIR_OK;
    }

    weir_status_t status() const {
        return status_;
    }

    // Takes over the exception that Python code has just raised.
    void keep_exception();

    // Throws that, or else the call's error. False for NOT_READY.
    bool check();

  private:
    bool listen();
    void keep_error();
    bool run_signal_handlers();

    const std::atomic<bool> *cancelled_ = nullptr;
    weir_status_t status_ = WEIR_OK;
    int vendor_code_ = 0;
    std::string message_;
    std::optional<nanobind::python_error> raised_;
};

template <typename Function, typename... Arguments> bool call(Function function, Arguments... arguments) {
    Call made;
    made.make([&] { return function(arguments...); });
    return made.check();
}

// Throws the package's exception for the error that this thread's last call has given, if it has. False for NOT_READY.
bool check(weir_status_t status);

} // namespace weir_python
#endif
