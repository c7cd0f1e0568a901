#!/bin/sh
# Usage: readme.sh SOURCE-DIR
# The README's first program is the example that the tests run.
set -eu
# shellcheck disable=SC2016 # the backticks are Markdown's
sed -n '/^```c$/,/^```$/p' "$1/README.md" | sed '1d;/^```$/,$d' | diff - "$1/examples/first_steps.c"
