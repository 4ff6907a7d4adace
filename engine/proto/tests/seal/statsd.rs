use std::collections::BTreeSet;

use ringway_proto::{Id, data::gateway::statsd};

/// Checks that `datagram` holds these lines, placed by these keys.
#[track_caller]
fn assert_lines(datagram: &str, expected: &[(&str, &str)]) {
    let expected = expected.iter().map(|(key, line)| (Id::of_key(key.as_bytes()), line.as_bytes()));
    assert_eq!(statsd::lines(datagram.as_bytes()).collect::<Vec<_>>(), Vec::from_iter(expected));
}

/// Checks that each line comes out unchanged and placed by `key`.
#[track_caller]
fn assert_key(key: &str, lines: &[&str]) {
    assert_lines(&lines.join("\n"), &Vec::from_iter(lines.iter().map(|&line| (key, line))));
}

#[test]
fn line_breaks_and_blank_lines_make_no_difference() {
    for datagram in ["a:1|c", "a:1|c\n", "a:1|c\n\n", "\na:1|c", "a:1|c\r\n\r\n", "a:1|c\n \t\n"] {
        assert_lines(datagram, &[("a", "a:1|c")]);
    }
    assert_lines("", &[]);
    assert_lines("\n\r\n", &[]);
}

#[test]
fn every_line_of_a_large_datagram_comes_out_once() {
    for size in [1432, 8192, 65_507] {
        let names: Vec<String> = (0..size / 16).map(|number| format!("name.{number:06}")).collect();
        let lines: Vec<String> = names.iter().map(|name| format!("{name}:1|c")).collect();
        let expected = names.iter().zip(&lines).map(|(name, line)| (&name[..], &line[..]));
        assert_lines(&lines.join("\n"), &Vec::from_iter(expected));
    }
}

#[test]
fn splitting_allocates_nothing() {
    let split = || assert_eq!(statsd::lines(b"a,x=1:1|c\n_sc|b|0\n_e{1,1}:c|d").count(), 3);
    assert_eq!(allocation_counter::measure(split).count_total, 0);
}

#[test]
fn tags_of_any_dialect_and_order_stay_with_the_name() {
    assert_key(
        "req",
        &[
            "req:1|c",
            "req:1|c|@0.5",
            "req:1|c|#env:a,url:x:80",
            "req:1|c|#url:x:80,env:a",
            "req:1|c|#env:b|c:container|T1700000000",
            "req,a=1,b=2:1|c",
            "req,b=2,a=1:1|c",
            "req;a=1;b=2:1|c",
            "req;b=2;a=1:1|c",
            "req#a=1,b=2:1|c",
            "req#b=2,a=1:1|c",
            "req[a=1,b=2]:1|c",
            "req[b=2,a=1]:1|c",
            "[a=1,b=2]req:1|c",
            "r[b=2,url=x:80]eq:1|c|#env:a",
            "req[a=1:1|c",
            " req :1|c",
            "req",
        ],
    );
}

#[test]
fn several_values_go_with_one() {
    assert_key("lat", &["lat:3|d", "lat:3:4.5:9|d|#env:a", "lat:3|ms:4|ms"]);
}

#[test]
fn service_checks_are_placed_by_their_name() {
    assert_key("db.up", &["_sc|db.up|0", "_sc|db.up|2|#env:a|m:down"]);
    let checks: String = (0..200).map(|number| format!("_sc|check.{number}|0\n")).collect();
    let eighths: BTreeSet<u64> =
        statsd::lines(checks.as_bytes()).map(|(id, _)| id.prefix() >> 61).collect();
    assert_eq!(eighths.len(), 8);
}

#[test]
fn an_event_header_never_moves_a_line_boundary() {
    for event in ["_e{5,2}:café|ok", "_e{4,2}:café|ok", "_e{900,900}:café|a\\nb|#env:a"] {
        assert_lines(&format!("{event}\na:1|c"), &[("café", event), ("a", "a:1|c")]);
    }
}

#[test]
fn a_broken_line_is_passed_on_for_the_server_to_judge() {
    assert_key("", &[":1|c", "_sc|", "_e{", "_e{1,1}:"]);
}
