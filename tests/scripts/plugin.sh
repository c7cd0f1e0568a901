#!/bin/sh
# Usage: plugin.sh SOURCE-DIR BUILD-DIR
# Builds the example plug-in against an installed Weir that has been moved, and proves it with the installed programs.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cmake --install "$2" --prefix "$scratch/elsewhere"
mv elsewhere weir
cp -R "$1/examples/plugin" source
cmake -S source -B build -DCMAKE_PREFIX_PATH="$scratch/weir"
cmake --build build
if readelf -d build/libweir_threads.so | grep 'NEEDED.*libweir'; then exit 1; fi
weir/bin/weir-conformance build/libweir_threads.so
test ! -e weir/bin/weir || weir/bin/weir info build/libweir_threads.so | grep 'host threads'
