# shellcheck shell=bash
# Shared by the scripts here: real nodes that end with the script, and load on them.
#
#   RINGWAY     the binary (default: built from this checkout)
#   NODES       how many one-shard nodes to start (default 1)
#   NODE_FLAGS  more flags for each, such as "--io mio"
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$checkout/target}
scratch=$(mktemp -d)
pids=()
client=127.0.0.1:0
# Prefixes for the commands of nodes and of the generator, such as `ip netns exec NAME`.
at_server=()
at_client=()

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

need() {
    for program; do
        command -v "$program" >/dev/null || fail "$program is not on the PATH (see docs/reference/benchmarks.md)"
    done
}

clean_up() {
    if ((${#pids[@]})); then
        kill -KILL "${pids[@]}" || true
        wait "${pids[@]}" || true
    fi 2>/dev/null
    rm -rf "$scratch"
}
trap clean_up EXIT

find_ringway() {
    if [[ -z ${RINGWAY:-} ]]; then
        cargo build --release --manifest-path "$checkout/Cargo.toml" -p ringway-cli
        RINGWAY=$target/release/ringway
    fi
}

find_report() {
    if [[ -z ${REPORT:-} ]]; then
        cargo build --release --manifest-path "$checkout/Cargo.toml" -p ringway-bench --example report
        REPORT=$target/release/examples/report
    fi
}

# await_line FILE PATTERN: prints the first match, once the last process started has written it.
await_line() {
    for _ in {1..300}; do
        grep -som1 "$2" "$1" && return
        kill -0 "${pids[-1]}" 2>/dev/null || break
        sleep 0.1
    done
    fail "a server did not start: $(cat "$1")"
}

# In a new network namespace: makes another for servers, at 192.0.2.1 over a veth pair.
two_namespaces() {
    [[ $(ip -o link | grep -c ' state UP ') == 0 ]] || fail "this is not a new network namespace"
    unshare --net sh -c 'echo ready && exec sleep 300' >"$scratch/namespace.log" &
    pids+=($!)
    await_line "$scratch/namespace.log" ready >/dev/null
    at_server=(nsenter --net --target "${pids[0]}")
    ip link add client type veth peer name server netns "${pids[0]}"
    ip address add 192.0.2.2/24 dev client
    ip link set client up
    "${at_server[@]}" sh -c 'ip address add 192.0.2.1/24 dev server &&
        ip link set server up && ip link set lo up'
}

# Starts echoing nodes. The first one's client port goes on $client, which is set to what it got.
start_nodes() {
    need jq
    find_ringway
    local node admin status joining=--init flags listen=$client
    read -ra flags <<<"${NODE_FLAGS:-}"
    [[ -e $scratch/key ]] || "$RINGWAY" keygen >"$scratch/key"
    for ((node = 0; node < ${NODES:-1}; node++)); do
        "${at_server[@]}" "$RINGWAY" run "$joining" --echo --json --shards 1 --name "node-$node" \
            --key-file "$scratch/key" --data-dir "$scratch/$node" --listen 127.0.0.1:0 \
            --client "$listen" --admin 127.0.0.1:0 "${flags[@]}" >"$scratch/$node.log" 2>&1 &
        pids+=($!)
        admin=$(await_line "$scratch/$node.log" '"admin":"[^"]*"' | cut -d'"' -f4)
        status=$("${at_server[@]}" "$RINGWAY" status --wait --json --admin "$admin")
        if ((node == 0)); then
            client=$(jq -r .client <<<"$status")
            joining=--join=$(jq -r .address <<<"$status")
            listen=127.0.0.1:0
        fi
    done
}

# load [FLAGS]: runs `ringway load` against $client, for 5 s unless told, and prints its JSON.
load() {
    local duration=(--duration 5s)
    [[ $* == *--duration* ]] && duration=()
    "${at_client[@]}" "$RINGWAY" load --json --client "$client" "${duration[@]}" "$@"
}

# under_perf PERF_ARGUMENTS... -- LOAD_FLAGS...: watches the nodes while they take the load, and
# sets $replied.
under_perf() {
    local arguments=() watcher
    while [[ $1 != -- ]]; do
        arguments+=("$1")
        shift
    done
    shift
    # perf starts disabled and acknowledges `enable`, so that it misses none of the load.
    mkfifo "$scratch/control" "$scratch/ack"
    exec 3<>"$scratch/control" 4<>"$scratch/ack"
    perf "${arguments[@]}" --delay -1 --control fd:3,4 --pid "$(IFS=, && echo "${pids[*]}")" \
        2>"$scratch/perf.log" &
    watcher=$!
    echo enable >&3
    read -rt 60 -u 4 || fail "perf did not start: $(cat "$scratch/perf.log")"
    replied=$(load "$@" | jq .replied)
    kill -INT "$watcher"
    # perf ends by raising the same signal.
    wait "$watcher" || true
    ((replied > 0)) || fail "no request was answered"
}
