//! The admin port: its answers, and clients that misbehave.

use std::{
    fs,
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::TcpStream,
    process::Command,
};

use ringway::DropReason;

use crate::{
    cluster::{Cluster, free_ports},
    program::{Finish, PATIENCE, wait_until},
};

#[test]
fn the_paths_have_their_promised_shape() {
    let cluster = Cluster::of(1);
    let node = &cluster[0];
    for path in ["/livez", "/readyz", "/"] {
        assert_eq!(node.get(path).unwrap().0, 200);
    }
    let status = node.status();
    let is_id = |id: &str| id.len() == 40 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    assert!(
        is_id(status["id"].as_str().unwrap())
            && is_id(status["ranges"][0]["start"].as_str().unwrap())
    );
    assert_eq!(status["ranges"][0]["start"], status["ranges"][0]["end"]);
    assert!(status["ranges"][0]["epoch"].as_str().unwrap().parse::<u64>().unwrap() > 0);
    assert!(status["lease_left_ms"].as_u64().unwrap() <= 2000);
    assert!(status["name"] == "n0" && status["shards"] == 1 && status["arbiter"] == true);

    let mut me = serde_json::json!({ "name": "n0", "id": status["id"], "address": node.listen });
    assert_eq!(node.try_json("/v1/owner?x=1&key=%ff%00+").unwrap(), me);
    (me["share"], me["weight"], me["drained"]) = (1.0.into(), 1.into(), false.into());
    assert_eq!(node.try_json("/v1/members").unwrap(), serde_json::json!([me]));
    assert!(DropReason::ALL.iter().all(|reason| node.dropped(reason.label()) == 0));

    let long_key = format!("/v1/owner?key={}", "k".repeat(256));
    for (path, code) in [("/v1/owner", 400), (&long_key, 400), ("/<script>", 404)] {
        let (got, body) = node.get(path).unwrap();
        assert!(got == code && !body.contains("<script>"), "{path}: {got} {body}");
    }
    let answer = |request: &[u8]| node.exchange(request).unwrap();
    assert!(
        answer(b"POST /v1/status HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}")
            .starts_with("HTTP/1.1 405")
    );
    assert!(answer(b"\x16\x03\x01\x02\x00").starts_with("HTTP/1.1 400"));
    assert!(answer(b"HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("\r\n\r\n"));
    assert!(answer(b"HEAD /v1/watch HTTP/1.1\r\n\r\n").ends_with("\r\n\r\n"));
}

#[test]
fn a_node_that_has_not_joined_is_live_and_says_why_it_is_not_ready() {
    let mut cluster = Cluster::empty();
    let nobody = free_ports(cluster.host);
    let node = cluster.add(&[]);
    node.flags = vec![format!("--join={nobody}")];
    node.start();
    assert_eq!(node.status()["ranges"], serde_json::json!([]));
    wait_until("the node to be live", || node.get("/livez").unwrap().0 == 200);
    assert_eq!(
        node.get("/readyz").unwrap(),
        (503, "the node has not joined a cluster yet\n".into())
    );
    node.cli(&["owner", "k"]).fails(1, &["no owner"]);
    node.cli(&["status", "--wait", "100ms"]).fails(1, &["not joined"]);
    wait_until("advice in the log", || node.log().contains("check --join"));
    node.stop();
}

#[test]
fn slow_and_huge_requests_hold_nothing_and_lock_nobody_out() {
    let cluster = Cluster::of(1);
    let node = &cluster[0];
    let descriptors = || fs::read_dir(node.proc("fd")).unwrap().count();
    let (descriptors_before, resident_before) = (descriptors(), node.resident_kibibytes());
    let open = |request: &[u8]| {
        let mut stream = TcpStream::connect(node.admin).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request).unwrap();
        stream
    };

    let watchers: Vec<_> =
        (0..20).map(|_| BufReader::new(open(b"GET /v1/watch HTTP/1.1\r\n\r\n"))).collect();
    let (admitted, _): (Vec<_>, Vec<_>) = watchers
        .into_iter()
        .map(|mut watcher| {
            let mut line = String::new();
            watcher.read_line(&mut line).unwrap();
            (line, watcher)
        })
        .partition(|(line, _)| line.contains("200"));
    assert_eq!(admitted.len(), 16);

    let mut slow: Vec<_> = (0..120).map(|_| open(b"GET /livez HTTP/1.1\r\nX-Slow: ")).collect();
    assert_eq!(node.get("/livez").unwrap().0, 200);
    assert!(descriptors() <= descriptors_before + 16 + 64 + 2);

    let many_headers = format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(100));
    for request in [format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(20_000)), many_headers] {
        assert!(node.exchange(request.as_bytes()).unwrap().starts_with("HTTP/1.1 431"));
    }
    let mut endless = open(b"POST / HTTP/1.1\r\nContent-Length: 999999999999\r\n\r\n");
    assert!((0..256).any(|_| endless.write_all(&[b'a'; 1 << 20]).is_err()), "256 MiB were taken");
    assert!(node.resident_kibibytes() < resident_before + 8 * 1024);

    // The newest was never displaced, so it is the deadline that ends it, however it drips.
    let mut dripping = slow.pop().unwrap();
    wait_until("a dripping request to be cut off", || dripping.write_all(b"a").is_err());
    for mut stream in slow {
        assert!(matches!(
            stream.read(&mut [0]).map_err(|error| error.kind()),
            Ok(0) | Err(ErrorKind::ConnectionReset)
        ));
    }
    drop(admitted);
    wait_until("the descriptors to be freed", || descriptors() <= descriptors_before);
    assert_eq!(node.cli(&["send", "k", "v"]).text(), "v\n");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let mut cluster = Cluster::empty();
    cluster.add(&["--echo", "--shards", "2"]).start();
    cluster.settle();
    cluster[0].cli(&["send", "k", "v"]).text();
    let page = cluster[0].metrics();
    let verdict = Command::new("promtool").args(["check", "metrics"]).fed(page.as_bytes());
    assert!(verdict.status.success(), "{}", String::from_utf8_lossy(&verdict.stderr));
    // Prometheus refuses a series that comes twice, which promtool lets pass.
    let mut seen = std::collections::HashSet::new();
    assert!(page.lines().all(|line| seen.insert(line.rsplit_once(' ').unwrap().0)));
}
