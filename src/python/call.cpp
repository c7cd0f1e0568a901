#include "python/call.h"

namespace weir_python {
namespace {

unsigned long main_thread; // guarded by the GIL

// Not in a translator of nanobind's: inside a `catch`, the end of a daemon thread cannot be caught.
// Ctrl-C is often noticed just here, and is then the exception that is thrown.
[[noreturn]] void raise_error(weir_status_t status, int vendor_code, const char *message) {
    in_python([&] {
        PyObject *const errors = PyImport_ImportModule("weir._errors");
        PyObject *const made = errors != nullptr ? PyObject_CallMethod(errors, "from_status", "iiy",
                                                                       static_cast<int>(status), vendor_code, message)
                                                 : nullptr;
        if (made != nullptr) PyErr_SetObject(reinterpret_cast<PyObject *>(Py_TYPE(made)), made);
        Py_XDECREF(made);
        Py_XDECREF(errors);
    });
    throw nanobind::python_error();
}

} // namespace

void set_main_thread(unsigned long ident) {
    main_thread = ident;
}

bool is_main_thread(unsigned long ident) {
    return ident == main_thread;
}

Nesting &nesting() {
    static thread_local Nesting depths;
    return depths;
}

bool Call::listen() {
    if (cancelled_ != nullptr) {
        weir_set_interrupt([](void *self) { return static_cast<Call *>(self)->cancelled_->load(); }, this);
        return true;
    }
    if (!is_main_thread(PyThread_get_thread_ident())) return false;
    weir_set_interrupt([](void *self) { return static_cast<Call *>(self)->run_signal_handlers(); }, this);
    return true;
}

bool Call::run_signal_handlers() {
    return with_gil([this] {
        nesting().signal_handlers++;
        if (PyErr_CheckSignals() != 0) keep_exception();
        nesting().signal_handlers--;
        return raised_.has_value();
    });
}

void Call::keep_exception() {
    raised_.emplace();
}

void Call::keep_error() {
    vendor_code_ = weir_last_vendor_code();
    message_ = weir_last_error();
}

bool Call::check() {
    if (raised_.has_value()) throw std::move(*raised_); // NOLINT(misc-throw-by-value-catch-by-reference)
    if (status_ > WEIR_NOT_READY) raise_error(status_, vendor_code_, message_.c_str());
    return status_ == WEIR_OK;
}

bool check(weir_status_t status) {
    if (status > WEIR_NOT_READY) raise_error(status, weir_last_vendor_code(), std::string(weir_last_error()).c_str());
    return status == WEIR_OK;
}

} // namespace weir_python
