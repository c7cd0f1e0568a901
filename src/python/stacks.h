// Python's stacks as text, in faulthandler's format.
#ifndef WEIR_PYTHON_STACKS_H
#define WEIR_PYTHON_STACKS_H

#include <csignal>
#include <string>

namespace weir_python {

class StackDumper {
  public:
    // faulthandler writes all threads to `fd` at that signal, unless it is 0. The folders end with a slash; `program`
    // is that of the installed package which has started the monitor, or "".
    StackDumper(int signal, int fd, std::string standard_library, std::string package, std::string program);

    // It runs no bytecode, so it needs the GIL only once. The main thread comes last.
    static std::string dump_with_gil();

    // For when the GIL is not to be had. It is "" if faulthandler no longer has the signal.
    std::string dump_without_gil() const;

    // The line of that thread, or else of the main one, which says most to the program's author.
    std::string find_place(const std::string &stacks, unsigned long thread) const;

  private:
    int signal_;
    int fd_;
    void (*handler_)(int) = nullptr;
    std::string standard_library_;
    std::string package_;
    std::string program_;
};

} // namespace weir_python
#endif
