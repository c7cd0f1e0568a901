#include "python/stacks.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <string_view>

#include "python/call.h"

#include <frameobject.h> // which needs Python.h ahead of it

namespace weir_python {
namespace {

void (*handler_of(int signal))(int) {
    struct sigaction action {};
    return signal != 0 && sigaction(signal, nullptr, &action) == 0 ? action.sa_handler : SIG_DFL;
}

void append_utf8(std::string &text, unsigned long code) {
    const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text += static_cast<char>((0xFF80U >> more) | (code >> (6 * more)));
    for (int i = more - 1; i >= 0; i--) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

// faulthandler writes ASCII, with Python's escapes for the rest.
std::string unescape(const std::string &text) {
    std::string plain;
    for (size_t i = 0; i < text.size(); i++) {
        const char kind = text[i] == '\\' ? text[i + 1] : '\0';
        const size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
        const unsigned long code = digits > 0 ? std::strtoul(text.substr(i + 2, digits).c_str(), nullptr, 16) : 0;
        if (code < 0x80) {
            plain += text[i];
            continue;
        }
        append_utf8(plain, code);
        i += 1 + digits;
    }
    return plain;
}

void append_text(std::string &text, PyObject *string) {
    const nanobind::object bytes = nanobind::steal(PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace"));
    if (bytes.is_valid()) text += PyBytes_AS_STRING(bytes.ptr());
}

std::string describe_thread(unsigned long ident, PyObject *innermost) {
    std::array<char, 64> heading{};
    (void)snprintf(heading.data(), heading.size(), "Thread 0x%016lx (most recent call first):\n", ident);
    std::string text = heading.data();
    for (nanobind::object frame = nanobind::borrow(innermost); frame.is_valid();) {
        auto *const it = reinterpret_cast<PyFrameObject *>(frame.ptr());
        PyCodeObject *const code = PyFrame_GetCode(it);
        append_text(text += "  File \"", code->co_filename);
        append_text(text += "\", line " + std::to_string(PyFrame_GetLineNumber(it)) + " in ", code->co_name);
        text += '\n';
        Py_DECREF(code);
        frame = nanobind::steal(reinterpret_cast<PyObject *>(in_python([&] { return PyFrame_GetBack(it); })));
    }
    return text;
}

// The GIL may only be much in demand, and frames may then go while they are read. So a child that shares this process's
// memory reads them, and a crash ends only that. The handler is called and not raised.
[[gnu::noinline]] void call_in_a_child(void (*handler)(int), int signal) {
    struct sigaction leave {};
    leave.sa_handler = _exit;
    sigset_t fatal;
    sigemptyset(&fatal);
    for (const int number : {SIGSEGV, SIGBUS, SIGALRM}) sigaddset(&fatal, number);
    // NOLINTBEGIN(clang-analyzer-*.vfork,clang-analyzer-unix.Vfork): a fork would copy pinned memory
    const pid_t child = vfork();
    if (child == 0) {
        for (const int number : {SIGSEGV, SIGBUS, SIGALRM}) (void)sigaction(number, &leave, nullptr);
        (void)sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
        (void)alarm(1);
        handler(signal);
        _exit(0);
    }
    // NOLINTEND(clang-analyzer-*.vfork,clang-analyzer-unix.Vfork)
    if (child > 0) (void)waitpid(child, nullptr, 0);
}

bool starts_with(std::string_view text, std::string_view start) {
    return text.substr(0, start.size()) == start;
}

} // namespace

StackDumper::StackDumper(int signal, int fd, std::string standard_library, std::string package, std::string program)
    : signal_(signal), fd_(fd), handler_(handler_of(signal)), standard_library_(std::move(standard_library)),
      package_(std::move(package)), program_(std::move(program)) {
}

std::string StackDumper::dump_with_gil() {
    const nanobind::object frames =
        nanobind::steal(in_python([] { return PyObject_CallNoArgs(PySys_GetObject("_current_frames")); }));
    std::array<std::string, 2> texts;
    PyObject *key = nullptr;
    PyObject *frame = nullptr;
    for (Py_ssize_t place = 0; frames.is_valid() && PyDict_Next(frames.ptr(), &place, &key, &frame) != 0;) {
        const unsigned long ident = PyLong_AsUnsignedLong(key);
        texts.at(is_main_thread(ident) ? 1 : 0) += describe_thread(ident, frame);
    }
    PyErr_Clear();
    return texts[0] + texts[1];
}

std::string StackDumper::dump_without_gil() const {
    static std::mutex one_at_a_time; // monitors share the file
    const std::scoped_lock locked(one_at_a_time);
    if (handler_ == SIG_DFL || handler_ == SIG_IGN || handler_of(signal_) != handler_) return "";
    const off_t start = lseek(fd_, 0, SEEK_END);
    call_in_a_child(handler_, signal_);
    std::string text(static_cast<size_t>(std::max<off_t>(lseek(fd_, 0, SEEK_END) - start, 0)), '\0');
    text.resize(static_cast<size_t>(std::max<ssize_t>(pread(fd_, text.data(), text.size(), start), 0)));
    return unescape(text);
}

// That is its innermost frame in the program; or else in an installed package; or else at all.
std::string StackDumper::find_place(const std::string &stacks, unsigned long thread) const {
    constexpr std::string_view heading = "Thread 0x";
    constexpr std::string_view before = "  File \"";
    constexpr std::string_view after = "\", line ";
    std::array<std::string, 3> places;
    bool is_wanted = false;
    std::istringstream lines(stacks);
    for (std::string line; std::getline(lines, line);) {
        if (starts_with(line, heading)) {
            if (is_wanted) break;
            is_wanted = std::strtoul(line.c_str() + heading.size(), nullptr, 16) == thread;
            places = {};
        }
        const size_t end = line.rfind(after);
        if (!starts_with(line, before) || end == std::string::npos || end < before.size()) continue;
        const std::string file = line.substr(before.size(), end - before.size());
        const bool is_installed = file.find("-packages/") != std::string::npos;
        const bool is_plumbing = starts_with(file, package_) || starts_with(file, "<frozen ") ||
                                 (starts_with(file, standard_library_) && !is_installed);
        const bool is_programs = program_.empty() ? !is_installed : starts_with(file, program_);
        std::string &place = places.at(is_plumbing ? 2 : is_programs ? 0 : 1);
        if (place.empty()) place = file + ":" + line.substr(end + after.size());
    }
    return !places[0].empty() ? places[0] : !places[1].empty() ? places[1] : places[2];
}

} // namespace weir_python
