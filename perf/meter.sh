#!/usr/bin/env bash
# Shows what the load meter costs in the counter benchmark, as its share of the nodes' samples in a
# profile. Nearly all of it is inlined, so each sample is traced to its source lines.
#
#   perf/meter.sh [flags of `report`]
#
# A binary in RINGWAY needs line tables.
# shellcheck source=perf/common.sh
source "$(dirname "$0")/common.sh"

need perf nm llvm-symbolizer
find_report
if [[ -z ${RINGWAY:-} ]]; then
    CARGO_PROFILE_RELEASE_DEBUG=line-tables-only find_ringway
fi
perf record --quiet --freq 4999 --output "$scratch/perf.data" -- \
    "$REPORT" --only counter --cases futures,batch --ringway "$RINGWAY" "$@" >"$scratch/report"
perf script --input "$scratch/perf.data" --no-demangle --fields comm,ip,sym,symoff |
    awk '$1 ~ /^ringway-[0-9]+$/ { print $3 }' >"$scratch/samples"
[[ -s $scratch/samples ]] || fail "no shard was sampled"

# A sample is SYMBOL+OFFSET. Those in the kernel and in libraries have no address here.
nm "$RINGWAY" | awk 'NR == FNR { at[$3] = $1; next } split($1, part, "+") && part[1] in at {
        print "0x" at[part[1]], part[2] }' - "$scratch/samples" |
    while read -r start offset; do printf '0x%x\n' $((start + offset)); done |
    llvm-symbolizer --inlines --obj "$RINGWAY" |
    awk -v RS= -v all="$(wc -l <"$scratch/samples")" '
        /data\/meter\/|types\/histogram\.rs/ { meter++ }
        /data\/dispatch\// { has_lines = 1 }
        END {
            if (!has_lines) { print "the binary has no line tables"; exit 1 }
            printf "the meter: %d of %d samples of the shards, %.2f%%\n", meter, all, 100 * meter / all
            printf "of those in the program itself, without the kernel: %.2f%%\n", 100 * meter / NR
        }'
