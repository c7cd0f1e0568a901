#!/bin/sh
# Usage: old_glibc.sh SOURCE-DIR TOOLCHAIN WHEEL
# Runs the portable wheel on the glibc 2.28 of the toolchain's sysroot, and looks for its licence texts.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"$2/bin/python" -m zipfile -e "$3" .
for name in libuv jansson nanobind robin_map; do grep -qi 'copyright' weir-*.dist-info/licenses/LICENSE.$name; done
test "$(find weir.libs -type f | wc -l)" -eq 2

old=$(echo "$2"/*-conda-linux-gnu/sysroot/lib64)
on_old() { PYTHONPATH=$scratch "$old"/ld-2.28.so --library-path "$old:$toolchain/lib" "$@"; }
toolchain=$2
on_old "$2/bin/python" -c 'import os; print(os.confstr("CS_GNU_LIBC_VERSION"))' | grep -F 2.28
on_old "$2/bin/python" "$1/examples/server.py" | grep '21 served'
on_old weir/weir info sim | grep 'Weir simulator'
