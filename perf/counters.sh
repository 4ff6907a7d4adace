#!/usr/bin/env bash
# Counts cycles, instructions and misses for each request, summed over the nodes. Many virtual
# machines hide the hardware counters, and only the kernel's own are then shown.
#
#   perf/counters.sh [flags of `ringway load`]
# shellcheck source=perf/common.sh
source "$(dirname "$0")/common.sh"

need perf
start_nodes
events=task-clock,context-switches,cpu-migrations,page-faults
events+=,cycles,instructions,branch-misses,L1-dcache-load-misses,cache-misses
under_perf stat --field-separator ';' --event "$events" --output "$scratch/counts" -- "$@"
echo "for each of $replied requests:"
awk -F';' -v requests="$replied" '
    NF < 3 { next }
    $1 ~ /^</ { printf "%-24s %s\n", $3, "no such counter here"; next }
    $2 == "msec" { printf "%-24s %.1f ns\n", $3, $1 * 1e6 / requests; next }
    { printf "%-24s %.6f\n", $3, $1 / requests }
' "$scratch/counts"
