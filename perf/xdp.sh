#!/usr/bin/env bash
# Measures one sealed request a datagram over a veth pair: a node on AF_XDP, io_uring and mio, and a
# bare AF_XDP echo. It needs root and two cores, and takes about 70 s.
#
#   perf/xdp.sh [--json]
#
#   ROUNDS      how often each case runs, in turn with the others; the median counts (default 3)
#   LENGTH      the seconds of each run (default 2.5)
#   LOAD_FLAGS  more flags for the generator, such as "--size 1000"
#
# The server has one core and the generator another. A side's CPU time is its process's and that of
# its core's ksoftirqd. On veth a packet is received in a softirq inside the sender's system call, so
# each side pays for the other's receiving, on every back end alike. "Both" adds the two sides up.
# shellcheck source=perf/common.sh
source "$(dirname "$0")/common.sh"

server_ip=192.0.2.1

# ksoftirqd_nanos CORE
ksoftirqd_nanos() {
    cut -d' ' -f1 "/proc/$(pgrep -x "ksoftirqd/$1")/schedstat"
}

server_nanos() {
    awk -v sum="$(ksoftirqd_nanos "${cores[0]}")" '{ sum += $1 } END { printf "%.0f", sum }' \
        "/proc/${pids[-1]}"/task/*/schedstat
}

# run SERVER GENERATOR...: starts the server, and adds a line to the results for each generator.
run() {
    local server=$1 generator flags server_before softirq_before TIMEFORMAT='[%U, %S]'
    shift
    client=$server_ip:7410
    if [[ $server == echo ]]; then
        "${at_server[@]}" "$scratch/echo" server 2>"$scratch/echo.log" &
        pids+=($!)
        await_line "$scratch/echo.log" listening >/dev/null
    else
        rm -rf "$scratch/0" "$scratch/0.log"
        NODE_FLAGS="--io $server ${NODE_FLAGS:-}" start_nodes
    fi
    for generator; do
        read -ra flags <<<"--batch 1 --duration ${LENGTH:-2.5}s ${LOAD_FLAGS:-}"
        [[ $server == echo ]] && flags+=(--bare-echo) || flags+=(--key-file "$scratch/key")
        [[ $generator == xdp ]] && flags+=(--xdp)
        echo "$server, from $generator" >&2
        server_before=$(server_nanos)
        softirq_before=$(ksoftirqd_nanos "${cores[1]}")
        { time load "${flags[@]}" >"$scratch/load.json" 2>"$scratch/load.log"; } 2>"$scratch/time" ||
            fail "$(cat "$scratch/load.log")"
        jq -c --arg server "$server" --arg generator "$generator" --argjson time "$(cat "$scratch/time")" \
            --argjson nanos $(($(server_nanos) - server_before)) \
            --argjson softirq $(($(ksoftirqd_nanos "${cores[1]}") - softirq_before)) '
            ($nanos / 1e9) as $cpu | {
                $server, $generator,
                per_cpu_second: (.replied / $cpu),
                per_cpu_second_of_both: (.replied / ($cpu + ($time | add) + $softirq / 1e9)),
                per_second: .messages_per_second,
                server_busy: ($cpu / .seconds),
                unanswered: (.sent - .replied + .mismatched)
            }' "$scratch/load.json" >>"$scratch/results"
    done
    kill -KILL "${pids[-1]}"
    wait "${pids[-1]}" 2>/dev/null || true
    unset 'pids[-1]'
}

summarise() {
    jq -s 'group_by([.generator, .server])
        | map(sort_by(.per_cpu_second) as $runs | $runs[length / 2 | floor] + {
            runs: map(.per_cpu_second | round), unanswered: (map(.unanswered) | add)
        })
        | INDEX("\(.server) \(.generator)") as $case
        | def ratio($one; $other): $case[$one].per_cpu_second / $case[$other].per_cpu_second;
        {
            cases: .,
            xdp_to_uring: ratio("xdp socket"; "uring socket"),
            xdp_to_uring_from_xdp: ratio("xdp xdp"; "uring xdp"),
            xdp_to_bare_echo: ratio("xdp xdp"; "echo xdp")
        }' "$scratch/results"
}

table() {
    jq -r 'def hundredths: . * 100 | round / 100;
        (["generator", "server", "a CPU-second", "of both", "a second", "server busy", "unanswered"],
            (.cases[] | [.generator, .server, (.per_cpu_second, .per_cpu_second_of_both, .per_second | round),
                "\(.server_busy * 100 | round)%", .unanswered]) | map(tostring | " " * (14 - length) + .) | add),
        "xdp to io_uring, from the real client: \(.xdp_to_uring | hundredths)",
        "xdp to io_uring, from a generator on xdp: \(.xdp_to_uring_from_xdp | hundredths)",
        "xdp to the bare echo, with both ends on xdp: \(.xdp_to_bare_echo | hundredths)"'
}

measure() {
    read -ra cores < <(taskset -cp $$ | awk -F': ' '{ print $2 }' | tr , '\n' |
        while IFS=- read -r first last; do seq "$first" "${last:-$first}"; done | xargs)
    ((${#cores[@]} > 1)) || fail "it needs two cores"
    cc -O2 -o "$scratch/echo" "$checkout/perf/xdp-echo.c"
    two_namespaces
    at_server+=(taskset -c "${cores[0]}")
    at_client=(taskset -c "${cores[1]}")
    for ((round = 0; round < ${ROUNDS:-3}; round++)); do
        for server in xdp uring mio; do
            run "$server" socket xdp
        done
        run echo xdp
    done
    if [[ ${1:-} == --json ]]; then summarise; else summarise | table; fi
}

case ${1:-} in
'' | --json)
    ((EUID == 0)) || fail "it needs root, to attach XDP programs in namespaces of its own"
    need unshare nsenter ip jq cc taskset pgrep
    find_ringway
    RINGWAY=$RINGWAY unshare --net "$0" in-namespace "$@"
    ;;
in-namespace) measure "${2:-}" ;;
*) fail "usage: xdp.sh [--json]" ;;
esac
