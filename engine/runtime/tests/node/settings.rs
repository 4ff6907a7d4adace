//! What stops a node from starting.

use std::{
    fs,
    net::{SocketAddr, UdpSocket},
    thread,
    time::Duration,
};

use ringway::{Builder, Error, Fatal, Gateway, Node, Pinning};

use crate::support::*;

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

#[test]
fn each_bad_setting_is_named_before_anything_is_made() {
    let parent = tempfile::tempdir().unwrap();
    let (directory, bad_key) = (parent.path().join("data"), parent.path().join("bad.key"));
    fs::write(&bad_key, "not a key\n").unwrap();
    let good = || builder("a").init(true).data_dir(&directory);
    let gateway = |text: &str| good().gateway(text.parse().unwrap());
    good().check().unwrap();
    let cases: [(&str, Builder); _] = [
        ("advertise", good().advertise(address("0.0.0.0:7420"))),
        ("advertise", good().advertise(address("[::]:7420"))),
        ("advertise", good().advertise(address("[::ffff:0.0.0.0]:7420"))),
        ("advertise", good().advertise(address("[::1]:7420"))),
        ("advertise", good().advertise(address("127.0.0.1:65535"))),
        ("listen", good().listen(address("127.0.0.1:65535"))),
        ("join", good().init(false)),
        ("join", good().join("two words")),
        ("join", good().join("[::1]:7420")),
        ("name", good().name("a\u{1b}[2J")),
        ("cluster", good().cluster("")),
        ("shards", good().shards(0)),
        ("shards", good().shards(257)),
        ("datagram-bytes", good().datagram_bytes(100)),
        ("table-budget", good().table_budget(0)),
        ("table-memory", good().table_memory(0)),
        ("table-memory", good().table_memory(8191)),
        ("gateway-nap", good().gateway_nap(Duration::from_secs(1))),
        ("pinning", good().pinning(Pinning::Cores(vec![100_000]))),
        ("gateway", gateway("bytes:0:0=127.0.0.1:0")),
        ("gateway", gateway("bytes:0:256=127.0.0.1:0")),
        ("gateway", gateway("bytes:16384:1=127.0.0.1:0")),
        ("forward-to", good().forward_to(address("127.0.0.1:0"))),
        ("forward-to", gateway("statsd=127.0.0.1:9").forward_to(address("127.0.0.1:9"))),
        ("forward-to", good().forward_to("statsd")),
        ("forward-to", good().forward_to("::1")),
        ("forward-to", good().forward_to("udp://statsd:8125")),
        ("forward-to", good().forward_to(([0, 0, 0, 0], 8125))),
        ("data-dir", good().data_dir("")),
        ("key-file", Node::builder().name("a").init(true).data_dir(&directory)),
        ("key-file", good().key_file(parent.path().join("missing.key"))),
        ("key-file", good().key_file(parent.path())),
        ("key-file", good().key_file("/dev/zero")),
        ("key-file", good().key_file(&bad_key)),
    ];
    for (setting, builder) in cases {
        let error = builder.check().unwrap_err();
        assert_eq!(builder.start().unwrap_err().to_string(), error.to_string());
        let message = error.to_string();
        assert!(error.is_setting() && message.starts_with(&format!("{setting}: ")), "{message}");
        assert!(!message.contains(char::is_control), "{message:?}");
    }
    assert!(!directory.exists());
}

#[test]
fn a_key_given_in_place_of_its_file_is_not_repeated() {
    let error = ringway::read_keys(ringway::generate_key()).unwrap_err();
    assert_eq!(error.to_string(), "key-file: this is a key, not a path; put it in a file");
}

#[test]
fn gateways_and_cores_are_read_from_text() {
    assert_eq!("statsd=[::1]:8125".parse(), Ok(Gateway::Statsd(address("[::1]:8125"))));
    let bytes = Gateway::Bytes { offset: 4, len: 8, address: address("127.0.0.1:1") };
    assert_eq!("bytes:4:8 = 127.0.0.1:1".parse(), Ok(bytes));
    for bad in
        ["statsd", "statsd=8125", "bytes:4=127.0.0.1:1", "bytes:-1:8=127.0.0.1:1", "x=[::1]:1"]
    {
        assert!(bad.parse::<Gateway>().is_err(), "{bad}");
    }
    assert_eq!("2, 5".parse(), Ok(Pinning::Cores(vec![2, 5])));
    assert!("".parse::<Pinning>().is_err());
}

#[test]
fn a_port_in_use_and_a_locked_directory_are_named_and_harm_the_holder_in_no_way() {
    let holder = TestNode::start(builder("a").init(true).shards(2));
    let other = UdpSocket::bind(any_port()).unwrap();
    let (addresses, other) = (holder.addresses(), other.local_addr().unwrap());
    let second = || builder("b").init(true).shards(2);
    let cases = [
        ("listen", addresses.listen, second().listen(addresses.listen)),
        ("client", addresses.client.unwrap(), second().client(addresses.client.unwrap())),
        ("gateway", other, second().gateway(Gateway::Statsd(other))),
    ];
    thread::scope(|scope| {
        for (setting, address, builder) in cases {
            scope.spawn(move || {
                let directory = tempfile::tempdir().unwrap();
                let error = builder.data_dir(directory.path()).start().unwrap_err();
                let expected = format!("{setting}: {address} is already in use");
                assert!(!error.is_setting() && error.to_string().starts_with(&expected), "{error}");
            });
        }
        let error = second().data_dir(holder.directory.path()).start().unwrap_err();
        assert!(
            matches!(&error, Error::Locked(path) if path == holder.directory.path()),
            "{error}"
        );
    });
    assert!(holder.is_live());
}

#[test]
fn a_damaged_state_stops_the_start_and_is_kept_while_damaged_hints_are_ignored() {
    let [first] = cluster([builder("a")]);
    let id = first.status().unwrap().id;
    first.abort();
    let (again, path) = (builder("a").data_dir(first.directory.path()), first.directory.path());
    let state = fs::read(path.join("state")).unwrap();
    let mut flipped = state.clone();
    flipped[state.len() / 2] ^= 1;
    for damaged in [&flipped[..], &state[..state.len() - 1], &[]] {
        fs::write(path.join("state"), damaged).unwrap();
        let error = again.clone().init(true).start().unwrap_err();
        assert!(matches!(error, Error::State { cause: Fatal::DamagedState, .. }), "{error}");
        assert_eq!(fs::read(path.join("state")).unwrap(), damaged);
    }
    fs::write(path.join("state"), state).unwrap();
    fs::write(path.join("hints"), [0xff; 999]).unwrap();
    let error = again.clone().cluster("other").start().unwrap_err();
    assert!(matches!(error, Error::State { cause: Fatal::OtherCluster { .. }, .. }), "{error}");
    let node = again.start().unwrap();
    assert_eq!(node.status().unwrap().id, id);
    node.abort();
}

#[test]
fn a_handler_that_cannot_be_made_fails_the_start_and_frees_the_directory() {
    let directory = tempfile::tempdir().unwrap();
    let good = builder("a").init(true).shards(2).data_dir(directory.path());
    let bad = good.clone().handler(|shard| {
        assert_eq!(shard, 0, "a planned panic");
        |_: ringway::Message<'_>| {}
    });
    assert_eq!(bad.start().unwrap_err().to_string(), "the node's shard 1 thread panicked");
    good.start().unwrap().abort();
}
