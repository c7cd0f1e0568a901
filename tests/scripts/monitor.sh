#!/bin/sh
# Usage: monitor.sh WEIR TRAINING
# The weir program against a running job, as its owner would use it.
set -eu
# shellcheck source=tests/scripts/common.sh
. "$(dirname "$0")/common.sh"
job=
trap 'kill -9 $job 2>/dev/null || true; rm -rf "$scratch"' EXIT
run=$scratch/run

# The test's own time limit ends this.
await() { until "$weir" status "$run" 2>/dev/null | tr '\n' ' ' | grep -Eq "$1"; do sleep 0.05; done; }

answers 1 'no such file or directory' status "$run"
answers 1 'no such file or directory' profile "$run" --steps 1
answers 2 'a directory is needed' status
answers 2 'does not go with' status "$run" --json --prometheus
answers 2 'whole number from 1 up, not "3x"' profile "$run" --steps 3x
answers 2 'a value is needed' profile "$run" --steps

mkdir "$run"
answers 0 'No process reports' status "$run"
answers 1 'No process reports' status "$run" --check
printf '{"with_stack": ' >"$run/profiler_config.json"
answers 1 'mend it or remove it' profile "$run" --steps 1
printf '\357\273\277{"with_stack": true}\r\n' >"$run/profiler_config.json"

RANK=3 "$2" "$run" 1000000 &
job=$!
await "healthy +3 .* $job IDLE"
answers 0 'No trouble in 1 running process' status "$run" --check
"$weir" profile "$run" --steps 3 | grep -F '1 process is listening'
grep with_stack "$run/profiler_config.json"
await 'trace: .*/traces/weir-trace-rank3-'
test "$(cat "$run"/traces/*.json | grep -c '"allreduce"')" -eq 3

touch "$run/hang"
await 'stalled .* found: .*"network" .* in "allreduce"; it holds up "compute"'
"$weir" status "$run" --json | grep '"stall": "device 0'
answers 1 'has a kernel that hangs, in or after "allreduce"' status "$run" --check

kill -9 $job
wait $job || true
"$weir" status "$run" | tr '\n' ' ' | grep -E 'dead +3 +[0-9]+ .* UNINITIALIZED +- +- +found: .*allreduce.* trace: .* It is now dead'

echo '{}' >"$run/weir-status-broken.json"
answers 1 'is no status file' status "$run"
grep UNINITIALIZED "$scratch/output"
