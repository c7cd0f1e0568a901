#!/bin/sh
# Usage: expect_output.sh PATTERN COMMAND...
# Passes if the command succeeds and its output, joined into one line, matches the extended regular expression.
set -eu
pattern=$1
shift
status=0
output=$("$@") || status=$?
printf '%s\n' "$output"
[ "$status" -eq 0 ] || exit "$status"
printf '%s\n' "$output" | tr '\n' ' ' | grep -Eq "$pattern" || {
    echo "the output does not match: $pattern"
    exit 1
}
