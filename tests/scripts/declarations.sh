#!/bin/sh
# Usage: declarations.sh SOURCE-DIR cuda|opencl CONFORMANCE
# Compiles a backend's declarations against the vendor's header, where that is installed.
set -eu
toolkit=${CUDA_HOME:-/usr/local/cuda}
compile() { "${CXX:-c++}" -std=c++17 -fsyntax-only -isystem "$toolkit/include" "$@"; }

header=CL/cl.h
[ "$2" = opencl ] || header=cuda.h
if ! echo "#include <$header>" | compile -x c++ - 2>/dev/null; then
    echo "$header is not installed"
    exit 77
fi
compile -I"$1/include" -I"$1/src" "$1/tests/declarations/$2.cpp"

# The toolkit's link stub has the driver's real symbols, and must read as no driver.
stub=$toolkit/lib64/stubs/libcuda.so
if [ "$2" = cuda ] && [ -e "$stub" ]; then "$3" cuda "cuda.library=$stub" | grep 'no backend opened: cuda: no driver'; fi
