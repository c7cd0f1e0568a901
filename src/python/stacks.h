// Python's stacks as text, in faulthandler's format.
#ifndef WEIR_PYTHON_STACKS_H
#define WEIR_PYTHON_STACKS_H

#include <csignal>
#include <string>

namespace weir_python {

class StackDumper {
  public:
    // faulthandler writes all threads to `fd` at that signal, unless it is 0. The folders end with a slash.
    StackDumper(int signal, int fd, std::string standard_library, std::string package);

    // Only while some thread holds the GIL and stands still. It is "" if faulthandler no longer has the signal.
    std::string dump_without_gil() const;

    // The line of that thread, or else of the main one, which says most to the program's author.
    std::string find_place(const std::string &stacks, unsigned long thread) const;

  private:
    int signal_;
    int fd_;
    void (*handler_)(int) = nullptr;
    std::string standard_library_;
    std::string package_;
};

} // namespace weir_python
#endif
