#!/usr/bin/env bash
# Compares two commits, or two ringway binaries, on sections of the report. They take turns, and
# the old one runs twice in each round: how far it differs from itself is the noise.
#
#   perf/compare.sh OLD NEW [SECTIONS (single,batched,routed)] [ROUNDS (5)]
# shellcheck source=perf/common.sh
source "$(dirname "$0")/common.sh"

(($# >= 2)) || fail "usage: compare.sh OLD NEW [SECTIONS] [ROUNDS]"
sections=${3:-single,batched,routed}
rounds=${4:-5}
need jq
find_report

# build COMMIT_OR_BINARY NAME
build() {
    if [[ -f $1 && -x $1 ]]; then
        cp "$1" "$scratch/$2"
        return
    fi
    # One path and fresh times for both commits, so that cargo rebuilds only ringway's own crates.
    local source=$target/compare/source
    rm -rf "$source"
    mkdir -p "$source"
    git -C "$checkout" archive "$1" | tar -xm -C "$source"
    cargo build --release --locked --manifest-path "$source/Cargo.toml" -p ringway-cli \
        --target-dir "$target/compare"
    cp "$target/compare/release/ringway" "$scratch/$2"
}
build "$1" old
build "$2" new
cp "$scratch/old" "$scratch/again"

for ((round = 1; round <= rounds; round++)); do
    echo "round $round of $rounds" >&2
    for side in old new again; do
        "$REPORT" --ringway "$scratch/$side" --only "$sections" --rounds 1 --out "$scratch/out" \
            2>"$scratch/log" || fail "$(cat "$scratch/log")"
        jq -c --arg side "$side" '(input_filename | sub(".*/"; "") | rtrimstr(".json")) as $section
            | .samples[] | select(.per_cpu_second and (.series | test("echo|nginx|proxy") | not))
            | {case: "\($section): \(.series)\(if .x > 0 then " at \(.x)" else "" end)",
               $side, value: .per_cpu_second}' "$scratch"/out/raw/*.json >>"$scratch/samples"
    done
done

jq -rs '
    def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
    def percent: . * 1000 | round / 10;
    group_by(.case)[] | . as $samples
    | [("old", "new", "again") as $side | [$samples[] | select(.side == $side).value]] | transpose
    | (map(2 * .[1] / (.[0] + .[2]) - 1) | median) as $change
    | (map(.[2] / .[0] - 1 | fabs) | max) as $noise
    | "\($samples[0].case): \($change | percent)% more work per CPU-second, noise \($noise | percent)%: "
      + if ($change | fabs) <= $noise then "no clear change" elif $change > 0 then "faster" else "slower" end
' "$scratch/samples"
