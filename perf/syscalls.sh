#!/usr/bin/env bash
# Counts the nodes' system calls for each request. It uses tracepoints, which usually need root:
# strace would slow the node, and so enlarge the very batches that are being counted.
#
#   perf/syscalls.sh [flags of `ringway load`]
# shellcheck source=perf/common.sh
source "$(dirname "$0")/common.sh"

need perf
start_nodes
events=raw_syscalls:sys_enter
for call in io_uring_enter epoll_wait recvmmsg sendmmsg sendmsg read write futex; do
    events+=,syscalls:sys_enter_$call
done
under_perf stat --field-separator ';' --event "$events" --output "$scratch/counts" -- "$@"
echo "for each of $replied requests:"
awk -F';' -v requests="$replied" '$1 + 0 > 0 {
    sub(/^raw_syscalls.*/, "all", $3)
    sub(/^syscalls:sys_enter_/, "", $3)
    printf "%-16s %.6f  (%d in all)\n", $3, $1 / requests, $1
}' "$scratch/counts"
