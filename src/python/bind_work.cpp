// The calls that enqueue work which uses Python's objects. Each is one call with its hold, so that a KeyboardInterrupt
// cannot come between the two.
#include <weir/sim.h>

#include "python/bindings.h"
#include "python/view.h"

namespace weir_python {
namespace {

struct Submission {
    Call call;
    PyObject *function;
    PyObject *owners;
    bool has_run = false;
    void *native = nullptr;
};

thread_local const Submission *innermost;

// A call that fails may have enqueued a part.
template <typename Function>
void enqueue(const Session &session, uint64_t device, uint64_t stream, nb::handle owners, Call &made, Function function,
             const Submission *submission = nullptr) {
    session.collect_now_and_then({device});
    made.make(function);
    const bool is_refused = made.status() == WEIR_ERROR_INVALID_ARGUMENT || made.status() == WEIR_ERROR_STALE_HANDLE ||
                            made.status() == WEIR_ERROR_CAPTURING;
    if ((submission != nullptr ? submission->has_run : !is_refused) && nb::len(owners) > 0)
        session.hold({device}, {stream}, owners);
    made.check();
}

using Side = std::tuple<uint64_t, size_t, const View *>; // an address, its size, and the offsets from it

char *locate(const char *name, const Side &side, size_t index, int64_t size) {
    const auto &[address, room, offsets] = side;
    const int64_t offset = (*offsets)[index];
    if (offset >= 0 && size >= 0 && static_cast<size_t>(offset) <= room && static_cast<size_t>(size) <= room - offset)
        return to_c<char *>(address) + offset;
    throw nb::value_error(("block " + std::to_string(index) + ", of " + std::to_string(size) + " bytes at offset " +
                           std::to_string(offset) + ", is not within the " + std::to_string(room) + " bytes of " + name)
                              .c_str());
}

// The lists are equally long, but for a single size.
void copy_batch(const Session &session, uint64_t device, uint64_t stream, const Side &dst, const Side &src,
                const View &sizes, int direction, nb::handle owners) {
    std::vector<weir_copy_range_t> ranges(static_cast<size_t>(std::get<2>(dst)->count()));
    const size_t step = sizes.count() == 1 ? 0 : 1;
    for (size_t i = 0; i < ranges.size(); i++) {
        const int64_t size = sizes[i * step];
        ranges[i] = {locate("dst", dst, i, size), locate("src", src, i, size), static_cast<size_t>(size)};
    }
    Call made;
    enqueue(session, device, stream, owners, made, [&] {
        return weir_stream_copy_batch({stream}, ranges.data(), ranges.size(), static_cast<weir_copy_t>(direction));
    });
}

// A function that has raised may have enqueued something, so that counts as work too.
int run_submit_function(void *native, void *arg) {
    auto &submission = *static_cast<Submission *>(arg);
    return with_gil([&] {
        const Submission *const outer = std::exchange(innermost, &submission);
        submission.has_run = true;
        submission.native = native;
        int code = 0;
        nesting().submit_functions++;
        const bool returned = in_python([&] {
            PyObject *const result =
                PyObject_CallFunction(submission.function, "K", reinterpret_cast<uintptr_t>(native));
            if (result != nullptr) code = static_cast<int>(PyLong_AsUnsignedLongMask(result));
            Py_XDECREF(result);
            return result != nullptr;
        });
        nesting().submit_functions--;
        innermost = outer;
        if (!returned) submission.call.keep_exception();
        return code;
    });
}

void submit(const Session &session, uint64_t device, uint64_t stream, nb::handle function, const nb::bytes &name,
            const std::vector<std::tuple<uint64_t, size_t, bool>> &ranges, nb::handle owners) {
    std::vector<weir_access_t> accesses;
    accesses.reserve(ranges.size());
    for (const auto &[address, size, writes] : ranges)
        accesses.push_back({to_c<void *>(address), size, writes ? WEIR_ACCESS_WRITE : WEIR_ACCESS_READ});
    const weir_work_t work{sizeof work, or_null(name), accesses.data(), accesses.size(), nullptr};
    Submission submission{Call(), function.ptr(), owners.ptr()};
    enqueue(
        session, device, stream, owners, submission.call,
        [&] { return weir_stream_submit({stream}, run_submit_function, &submission, &work); }, &submission);
}

// On a thread of the simulator's. Python's side catches what the kernel raises, and gives whether it has.
int run_kernel(void *kernel) {
    if (Py_IsInitialized() == 0) return 1;
    return with_gil([&] {
        nesting().submit_functions++;
        const int code = in_python([&] {
            PyObject *const failed = PyObject_CallNoArgs(static_cast<PyObject *>(kernel));
            Py_XDECREF(failed);
            PyErr_Clear();
            return failed == Py_False ? 0 : 1;
        });
        nesting().submit_functions--;
        return code;
    });
}

int launch_kernel(uint64_t native, nb::handle kernel) {
    if (innermost == nullptr || innermost->native != to_c<void *>(native))
        throw nb::value_error("launch a simulated kernel from a function of Stream.submit, on the handle that it gets");
    nb::borrow<nb::list>(innermost->owners).append(kernel);
    return without_gil([&] { return weir_sim_launch(to_c<void *>(native), run_kernel, kernel.ptr()); });
}

} // namespace

void add_work(nb::module_ &module) {
    module.def("copy", [](const Session &session, uint64_t device, uint64_t stream, uint64_t dst, uint64_t src,
                          size_t size, int direction, nb::handle owners) {
        Call made;
        enqueue(session, device, stream, owners, made, [&] {
            return weir_stream_copy({stream}, to_c<void *>(dst), to_c<void *>(src), size, to_c<weir_copy_t>(direction));
        });
    });
    module.def("fill", [](const Session &session, uint64_t device, uint64_t stream, uint64_t dst, uint8_t value,
                          size_t size, nb::handle owners) {
        Call made;
        enqueue(session, device, stream, owners, made,
                [&] { return weir_stream_fill({stream}, to_c<void *>(dst), value, size); });
    });
    module.def("copy_batch", copy_batch);
    module.def("submit", submit);
    module.def("sim_launch", launch_kernel);
}

} // namespace weir_python
