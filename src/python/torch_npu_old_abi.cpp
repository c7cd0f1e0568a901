#undef _GLIBCXX_USE_CXX11_ABI
#define _GLIBCXX_USE_CXX11_ABI 0 // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#include "python/torch_npu.h"

#include <string>

void weir_python::run_with_old_abi(void *run, const std::function<int()> &task) {
    reinterpret_cast<void (*)(const std::string &, std::function<int()>, bool)>(run)("weir", task, false);
}
