#!/usr/bin/env bash
# Measures a node and the bare echo from another host, over a sealed client port. Both hosts need
# the same key file. Use it only on a network that you may saturate: the echo answers anybody.
#
#   perf/two-hosts.sh serve SERVER_IP KEY_FILE   on the server; UDP ports 7410 and 7419, for 5 minutes
#   perf/two-hosts.sh load SERVER_IP KEY_FILE    on the client
#   perf/two-hosts.sh rehearse                   both, in two network namespaces joined by a veth pair
# shellcheck source=perf/common.sh
source "$(dirname "$0")/common.sh"

serve() {
    find_report
    client=$1:7410
    start_nodes
    "${at_server[@]}" "$REPORT" echo "$1:7419" >"$scratch/echo.log" 2>&1 &
    pids+=($!)
    await_line "$scratch/echo.log" 'listening.*'
}

# row NAME LOAD_FLAGS...
row() {
    local name=$1
    shift
    load --duration 3s "$@" | jq -r --arg name "$name" '"\($name): \(.messages_per_second | round)/s, "
        + "p50 \(.latency_us.p50) us, p99 \(.latency_us.p99) us, \(.lost + .failed) unanswered"
        + if .generator.limit then " (the generator was the limit: \(.generator.limit))" else "" end'
}

measure() {
    need jq
    find_ringway
    client=$1:7419
    row "bare echo, 10,000 a second" --bare-echo --batch 1 --rate 10000 --spin
    row "bare echo, highest rate" --bare-echo --batch 1
    client=$1:7410
    row "ringway, 10,000 a second" --key-file "$2" --batch 1 --rate 10000 --spin
    row "ringway, one a datagram" --key-file "$2" --batch 1
    row "ringway, batched" --key-file "$2"
}

case ${1:-}/$# in
serve/3)
    cp "$3" "$scratch/key"
    serve "$2"
    sleep 300
    ;;
load/3) measure "$2" "$3" ;;
rehearse/1)
    need unshare nsenter ip
    find_ringway
    find_report
    RINGWAY=$RINGWAY REPORT=$REPORT unshare --map-root-user --net "$0" in-namespace
    ;;
in-namespace/1)
    two_namespaces
    serve 192.0.2.1
    measure 192.0.2.1 "$scratch/key"
    ;;
*) fail "usage: two-hosts.sh serve|load SERVER_IP KEY_FILE, or two-hosts.sh rehearse" ;;
esac
