#!/bin/sh
# Runs an aarch64 program on one core, the one that this script is on. Across cores of an x86 host, qemu 7.2 lets a
# sequentially consistent load pass such a store, which Arm forbids, and correct code then loses wake-ups.
exec taskset -c "$(cut -d ' ' -f 39 /proc/self/stat)" qemu-aarch64 -L /usr/aarch64-linux-gnu "$@"
