#!/usr/bin/env bash
# Draws where loaded nodes spend their time, kernel included, and lists the hottest functions.
#
#   perf/flamegraph.sh OUT.svg [flags of `ringway load`]
# shellcheck source=perf/common.sh
source "$(dirname "$0")/common.sh"

[[ ${1:-} == *.svg ]] || fail "usage: flamegraph.sh OUT.svg [flags of 'ringway load']"
out=$1
shift
need perf inferno-collapse-perf inferno-flamegraph
start_nodes
# Unwinding from copies of the stack works on the release binary as it ships.
under_perf record --freq 997 --call-graph dwarf --output "$scratch/perf.data" -- "$@"
perf script --input "$scratch/perf.data" --no-inline | inferno-collapse-perf --kernel --quiet |
    inferno-flamegraph --title "ringway, ${NODES:-1} node(s): load $*" >"$out"
perf report --input "$scratch/perf.data" --stdio --quiet --no-children --no-inline \
    --call-graph none --sort symbol --percent-limit 1 | cut -c-120 | grep .
echo "wrote $out from $replied requests"
