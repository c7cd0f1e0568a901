#include "python/stacks.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <string_view>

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

bool starts_with(std::string_view text, std::string_view start) {
    return text.substr(0, start.size()) == start;
}

} // namespace

StackDumper::StackDumper(int signal, int fd, std::string standard_library, std::string package)
    : signal_(signal), fd_(fd), handler_(handler_of(signal)), standard_library_(std::move(standard_library)),
      package_(std::move(package)) {
}

// The handler is called and not raised, so that a signal which has been given back cannot end the process.
std::string StackDumper::dump_without_gil() const {
    static std::mutex one_at_a_time; // monitors share the file
    const std::scoped_lock locked(one_at_a_time);
    if (handler_ == SIG_DFL || handler_ == SIG_IGN || handler_of(signal_) != handler_) return "";
    const off_t start = lseek(fd_, 0, SEEK_END);
    handler_(signal_);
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
        std::string &place = places.at(is_plumbing ? 2 : is_installed ? 1 : 0);
        if (place.empty()) place = file + ":" + line.substr(end + after.size());
    }
    return !places[0].empty() ? places[0] : !places[1].empty() ? places[1] : places[2];
}

} // namespace weir_python
