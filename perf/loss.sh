#!/usr/bin/env bash
# Runs a sealed load in a network namespace of its own that drops 2% of all UDP packets, and prints
# its JSON. It needs root.
#
#   perf/loss.sh [flags of `ringway load`]
# shellcheck source=perf/common.sh
source "$(dirname "$0")/common.sh"

need ip nft nsenter unshare
unshare --net sh -c 'ip link set lo up && echo up && exec sleep infinity' >"$scratch/holder" 2>&1 &
pids+=($!)
await_line "$scratch/holder" '^up$' >/dev/null
at_server=(nsenter --net --target "${pids[0]}")
at_client=("${at_server[@]}")
start_nodes
"${at_server[@]}" nft 'add table inet loss
    add chain inet loss in { type filter hook input priority 0; }
    add rule inet loss in meta l4proto udp numgen random mod 100 < 2 counter drop'
load --key-file "$scratch/key" "$@"
"${at_server[@]}" nft list chain inet loss in | grep -o 'packets [0-9]*' | sed 's/^/dropped /' >&2
