#!/bin/sh
# Usage: demo.sh DEMO
# Runs the demo on files of awkward sizes, on a pipe, on weak drivers, and on what it cannot read.
set -eu
demo=$1
here=$(dirname "$0")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

passes() {
    bytes=$1
    shift
    sh "$here/expect_output.sh" "backend .* 3 held.* fault .* recovery .* redo .* 3 idle.* $bytes bytes .* they match" \
        "$demo" "$@"
}

refuses() {
    if "$demo" "$2" 2>"$scratch/error"; then exit 1; fi
    grep -F "$1" "$scratch/error"
}

passes "$(wc -c <"$demo")"
for size in 0 1 4095 4096 4097 32768 1000003 20000000; do
    head -c "$size" /dev/urandom >"$scratch/a file"
    passes "$size" "$scratch/a file"
done
head -c 3000000 /dev/urandom | passes 3000000 /dev/stdin
for options in sim.without=all sim.without=event_query sim.failure_mode=continue; do
    WEIR_BACKEND=sim WEIR_OPTIONS=$options passes 20000000 "$scratch/a file"
done
refuses 'no\x1b[2Jsuch: No such file' "$(printf 'no\033[2Jsuch')"
refuses 'Is a directory' "$scratch"
