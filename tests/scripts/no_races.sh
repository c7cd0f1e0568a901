#!/bin/sh
# Usage: no_races.sh COMMAND...
# Passes if the command succeeds under the race checker, and nothing is reported.
set -eu
status=0
output=$(WEIR_OPTIONS="${WEIR_OPTIONS:-},check=races" "$@" 2>&1) || status=$?
printf '%s\n' "$output"
case $output in *"race: "*) exit 1 ;; esac
exit "$status"
