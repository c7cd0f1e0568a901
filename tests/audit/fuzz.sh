#!/bin/sh
# Usage: fuzz.sh BUILD-DIR LIBFUZZER-FLAG...
# Runs each libFuzzer target from its seeds. An input that fails is kept in BUILD-DIR.
set -eu
build=$1
shift
unset WEIR_BACKEND WEIR_OPTIONS WEIR_TRACE
for seeds in "$(dirname "$0")"/../fuzz/seeds/*; do
    name=$(basename "$seeds")
    mkdir -p "$build/corpus/$name"
    "$build/tests/fuzz/fuzz_$name" -timeout=30 -artifact_prefix="$build/" "$@" "$build/corpus/$name" "$seeds" \
        2>"$build/$name.log" || {
        grep -v "^#[0-9]" "$build/$name.log"
        exit 1
    }
    echo "$name: $(tail -n 1 "$build/$name.log")"
done
