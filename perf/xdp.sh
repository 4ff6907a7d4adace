#!/usr/bin/env bash
# Measures one sealed request a datagram over a veth pair: a node on AF_XDP, io_uring and mio, and a
# bare AF_XDP echo. It needs root and two quiet cores, and takes about 75 s.
#
#   perf/xdp.sh          a table of medians, and their ratios
#   perf/xdp.sh --json   the same, with each round
#
#   ROUNDS      how often each case runs, in turn with the others (default 3)
#   LENGTH      the seconds of each run (default 2.5)
#   CLIENTS     how many clients load a node (default 128); one alone gets packed replies
#   LOAD_FLAGS  more flags for the generator, such as "--size 1000"
#
# The server has one core and the generator another. veth receives a packet in a softirq on the
# sender's core, so the server's time is counted in two ways, each the same for all servers:
#
#   per_cpu_second      its process and its core's ksoftirqd, which pay for the generator's receiving
#   per_own_cpu_second  that, less its core's softirqs, plus those of the generator's core
# shellcheck source=perf/common.sh
source "$(dirname "$0")/common.sh"

# Prints the server's time so far in both ways, as a JSON array of seconds.
server_seconds() {
    awk -v here="cpu${cores[0]}" -v there="cpu${cores[1]}" -v hertz="$(getconf CLK_TCK)" '
        FILENAME != "/proc/stat" { seconds += $1 / 1e9 }
        $1 == here { moved -= $8 / hertz }
        $1 == there { moved += $8 / hertz }
        END { printf "[%.6f, %.6f]", seconds, seconds + moved }
    ' "/proc/${pids[-1]}"/task/*/schedstat "/proc/$(pgrep -x "ksoftirqd/${cores[0]}")/schedstat" /proc/stat
}

# run SERVER GENERATOR...: starts the server, and prints a line of JSON for each generator.
run() {
    local server=$1 generator flags more before after report
    shift
    client=192.0.2.1:7410
    read -ra flags <<<"--batch 1 --duration ${LENGTH:-2.5}s ${LOAD_FLAGS:-}"
    if [[ $server == echo ]]; then
        rm -f "$scratch/echo.log"
        "${at_server[@]}" "$scratch/echo" server 2>"$scratch/echo.log" &
        pids+=($!)
        await_line "$scratch/echo.log" listening >/dev/null
        flags+=(--bare-echo)
    else
        rm -rf "$scratch/0" "$scratch/0.log"
        NODE_FLAGS="--io $server ${NODE_FLAGS:-}" start_nodes
        flags+=(--key-file "$scratch/key" --clients "${CLIENTS:-128}")
    fi
    for generator; do
        more=()
        [[ $generator == xdp ]] && more=(--xdp)
        before=$(server_seconds)
        report=$(load "${flags[@]}" "${more[@]}" 2>"$scratch/load.log") || fail "$(cat "$scratch/load.log")"
        after=$(server_seconds)
        jq -e '.sent_per_second < 1.05 * .datagrams_per_second' <<<"$report" >/dev/null ||
            fail "requests from $generator to $server shared datagrams: $report"
        jq -c --arg server "$server" --arg generator "$generator" --argjson before "$before" --argjson after "$after" '{
            $server, $generator,
            per_cpu_second: (.replied / ($after[0] - $before[0])),
            per_own_cpu_second: (.replied / ($after[1] - $before[1])),
            per_second: .messages_per_second,
            unanswered: (.sent - .replied + .mismatched)
        }' <<<"$report"
    done
    kill -KILL "${pids[-1]}"
    wait "${pids[-1]}" 2>/dev/null || true
    unset 'pids[-1]'
}

summarise() {
    jq -s 'def median(field): map(field) | sort | .[length / 2 | floor];
        group_by([.generator, .server]) | map({
            server: .[0].server,
            generator: .[0].generator,
            runs: map(.per_cpu_second | round),
            per_cpu_second: median(.per_cpu_second),
            per_own_cpu_second: median(.per_own_cpu_second),
            per_second: median(.per_second),
            unanswered: (map(.unanswered) | add)
        }) | INDEX("\(.server) \(.generator)") as $case | {
            cases: .,
            ratios: [["uring", "socket"], ["uring", "xdp"], ["echo", "xdp"]] | map(
                . as [$other, $generator] | [$case["xdp \($generator)", "\($other) \($generator)"]] | {
                    $other, $generator,
                    per_cpu_second: (.[0].per_cpu_second / .[1].per_cpu_second),
                    per_own_cpu_second: (.[0].per_own_cpu_second / .[1].per_own_cpu_second)
                })
        }' "$scratch/results"
}

table() {
    jq -r 'def hundredths: . * 100 | round / 100;
        def row: map(tostring | " " * (16 - length) + .) | add;
        (["generator", "server", "a CPU-second", "own receiving", "a second", "unanswered"] | row),
        (.cases[] | [.generator, .server, (.per_cpu_second, .per_own_cpu_second, .per_second | round), .unanswered] | row),
        (.ratios[] | [.generator, "xdp / \(.other)", (.per_cpu_second, .per_own_cpu_second | hundredths)] | row)'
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
    done >"$scratch/results"
    if [[ $1 == --json ]]; then summarise; else summarise | table; fi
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
