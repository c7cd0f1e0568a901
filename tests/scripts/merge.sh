#!/bin/sh
# Usage: merge.sh WEIR
set -eu
samples=$(cd "$(dirname "$0")/../samples" && pwd)
# shellcheck source=tests/scripts/common.sh
. "$(dirname "$0")/common.sh"
cd "$scratch"
mkdir traces

# Usage: trace RANK BASE-IN-SECONDS
trace() {
    cat <<END
{"displayTimeUnit":"ns","baseTimeNanoseconds":${2}000000000,"host_name":"box","distributedInfo":{"rank": $1},"traceEvents":[
{"ph":"M","pid":1,"name":"process_name","args":{"name":"job"}},
{"ph":"s","pid":1,"tid":2,"name":"event","ts":1.5,"id":1},
{"ph":"X","pid":1,"tid":2,"name":"work of $1","ts":250.125,"dur":1.0},
{"ph":"X","pid":1,"tid":2,"name":"last of $1","ts":300.0,"dur":1.0}
],
"otherData":{"weir_format":1,"dropped":2}}
END
}

# Ranks with one process id get their own, and their times one base.
trace 1 1798000002 >traces/a.json
trace 0 1798000000 >traces/b.json
"$weir" merge traces --output traces/all.json
for text in '"baseTimeNanoseconds":1798000000000000000' '"dropped":4' 'rank 1: job (box, pid 1)' \
    '"pid":1,"tid":2,"name":"work of 0","ts":250.125' '"pid":2,"tid":2,"name":"work of 1","ts":2000250.125'; do
    grep -F "$text" traces/all.json
done
test "$(grep -o '"id":[0-9]*' traces/all.json | sort -u | wc -l)" -eq 2
"$weir" merge traces | cmp - traces/all.json
answers 1 'both an input and the output' merge traces/a.json -o traces/a.json
answers 1 'both an input and the output' merge traces -o traces/a.json

# A kill may cut a trace anywhere.
whole=$(wc -c <traces/a.json)
size=$(head -n 4 traces/a.json | wc -c)
while [ "$size" -lt $((whole - 1)) ]; do
    head -c "$size" traces/a.json >cut.json
    answers 0 'work of 1' merge cut.json >/dev/null
    grep -qF 'was cut short' output
    size=$((size + 7))
done

echo '{"name": "no trace"}' >other.json
answers 1 'other.json' merge other.json
answers 2 'a trace is needed' merge

# What each release wrote opens whole.
for release in "$samples"/*; do
    answers 0 'left out: ' merge "$release" -o old.json
    test "$(grep -c '"ph":"[^M]' old.json)" -eq "$(cat "$release"/weir-trace-* | grep -c '"ph":"[^M]')"
    answers 0 'trace: /data/job/traces/weir-trace-rank3' status "$release"
done
answers 0 'has no wall-clock time' merge "$samples/0.1.0" -o old.json
answers 0 'found: device 0, stream "network"' status "$samples/0.2.0"
answers 0 '"step": 481' status "$samples/0.2.0" --json
