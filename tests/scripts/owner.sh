#!/bin/sh
# Usage: owner.sh CONFORMANCE
# On a real driver with one device, the suite runs nearly all its cases and leaves one file that says how each went.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"$1" opencl
test "$(ls)" = weir-conformance.txt
for line in '^weir  *[0-9]' '^backend   opencl, OpenCL' '^device 0 ' '^passed    recovery: ' ', for want of --kernel-faults$' '^Vendor codes'; do
    grep -q -e "$line" weir-conformance.txt
done
# OpenCL has no graph capture and queues its work, and one device has no peer.
test "$(grep '^skipped   [a-z_]*: .*, for want of .' weir-conformance.txt | grep -cv '^skipped   \(graphs\|foreign_captures\|peers\|cuda\|launch_queues\|limits\):')" -le 30
"$1" --kernel-faults --report=faults.txt opencl "" 'a_kernel_fault*'
grep -q '^-[0-9]* .*a command failed' faults.txt
if "$1" --report no/such/directory opencl; then exit 1; fi
