//! Leaving, crashing, stalling, rotating keys and recovering.

use std::{
    fs,
    net::{Ipv6Addr, UdpSocket},
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use ringway::{
    Client, ClientOptions, DropReason, Epoch, Error, Event, EventError, Handler, Id, Io, Keyring,
    Message, Node, Pinning, Range, RequestError,
};

use crate::{drops, key_of, support::*};

/// Replies later, and checks that it was told of each message's range first.
struct Tracker {
    ranges: Vec<(Range, Epoch)>,
    lost: mpsc::Sender<Range>,
    replies: mpsc::Sender<ringway::Responder>,
}

impl Handler for Tracker {
    fn handle(&mut self, message: Message<'_>) {
        let id = Id::of_key(message.key());
        let newest = self.ranges.iter().rfind(|(range, _)| range.contains(id));
        assert_eq!(newest.map(|&(_, epoch)| epoch), Some(message.epoch()));
        self.replies.send(message.reply_later()).unwrap();
    }

    fn range_gained(&mut self, range: Range, epoch: Epoch) {
        self.ranges.push((range, epoch));
    }

    fn range_lost(&mut self, range: Range) {
        _ = self.lost.send(range);
    }
}

#[test]
fn a_graceful_leave_under_traffic_loses_nothing_and_tells_everybody() {
    let ((replies, responders), (lost, losses)) =
        (mpsc::channel::<ringway::Responder>(), mpsc::channel());
    thread::spawn(|| responders.into_iter().for_each(|responder| responder.reply("done")));
    let tracked = |name| {
        let (lost, replies) = (lost.clone(), replies.clone());
        let make =
            move |_| Tracker { ranges: Vec::new(), lost: lost.clone(), replies: replies.clone() };
        builder(name).shards(2).handler(make)
    };
    let [stayer, leaver] = cluster([tracked("a"), tracked("b").gso(false).gro(false)]);
    let (key, mut events) = (key_of(&leaver, 1, "key"), stayer.events().unwrap());
    let (before, mut own_events) = (stayer.request(&key, "").unwrap(), leaver.events().unwrap());
    losses.try_iter().for_each(drop);

    leaver.start_leaving();
    while leaver.wait_timeout(Duration::from_millis(2)).is_none() {
        let calls: Vec<_> = (0..20u8).map(|key| stayer.request_async([key], "")).collect();
        calls.into_iter().for_each(|call| assert_eq!(call.wait().unwrap().payload, b"done"));
    }
    leaver.wait().unwrap();

    let (after, id) = (stayer.request(&key, "").unwrap(), Id::of_key(key.as_bytes()));
    assert!(after.owner.as_str() == "a" && after.epoch > before.epoch);
    assert_eq!(losses.try_iter().filter(|range| range.contains(id)).count(), 2, "once a shard");
    let seen: Vec<_> = std::iter::from_fn(|| events.try_recv().ok()).collect();
    assert!(
        seen.iter().any(|e| matches!(e, Event::MemberLeft(member) if member.name == before.owner))
    );
    assert!(
        seen.iter().any(|e| matches!(e, Event::RangeGained { range, .. } if range.contains(id)))
    );
    let own: Vec<_> = std::iter::from_fn(|| own_events.recv().ok()).collect();
    assert!(own.iter().any(|e| matches!(e, Event::RangeLost { range, .. } if range.contains(id))));
    assert_eq!(own_events.recv(), Err(EventError::Closed));

    assert_eq!(leaver.request("key", ""), Err(RequestError::Stopped));
    assert!(matches!(leaver.status(), Err(Error::Stopped)) && !leaver.is_live());
    assert!(leaver.directory.path().join("hints").exists());
}

#[test]
fn a_stuck_handler_under_a_flood_costs_no_lease_and_no_other_shard() {
    let (release, stuck) = mpsc::channel::<()>();
    let stuck = Arc::new(Mutex::new(stuck));
    let [node, other] = cluster(["a", "b"].map(|name| {
        let stuck = stuck.clone();
        builder(name).shards(2).handler(move |_| {
            let stuck = stuck.clone();
            move |message: Message<'_>| {
                if message.payload() == b"stick" {
                    _ = stuck.lock().unwrap().recv();
                }
            }
        })
    }));
    let (slow, quick) = (key_of(&node, 0, "slow"), key_of(&node, 1, "quick"));
    let ranges = [&node, &other].map(|node| node.status().unwrap().ranges);
    let impatient = node.client().with_timeout(Duration::from_millis(100));
    assert_eq!(impatient.request(&slow, "stick"), Err(RequestError::Timeout));

    // For longer than a lease, the stuck shard's data socket stays full.
    let (flood, listen) = (UdpSocket::bind(any_port()).unwrap(), node.addresses().listen);
    for _ in 0..25 {
        (0..40).for_each(|_| _ = flood.send_to(&[0; 60_000], (listen.ip(), listen.port() + 1)));
        node.request(&quick, "").unwrap();
        thread::sleep(Duration::from_millis(100));
    }
    assert_eq!([&node, &other].map(|node| node.status().unwrap().ranges), ranges);
    assert!(drops(&node, DropReason::KernelBuffer) > 500);
    drop(release);
    node.request(&slow, "").unwrap();
}

#[test]
fn over_ipv6_a_crashed_nodes_keys_move_and_its_clients_outlive_its_restart() {
    let any = (Ipv6Addr::LOCALHOST, 0);
    let six = |name| builder(name).listen(any).client(any);
    let [a, b] = cluster([six("a").io(Io::Mio), six("b").shards(2)]);
    let (key, addresses) = (key_of(&b, 0, "key"), b.addresses().clone());
    let clients = [None, Some(keys())].map(|keys| {
        Client::connect_with(
            addresses.client.unwrap(),
            ClientOptions { keys, ..Default::default() },
        )
        .unwrap()
    });
    let before = clients[0].request(&key, "").unwrap();
    b.abort();

    let impatient = a.client().with_timeout(Duration::from_millis(200));
    eventually("the keys have moved", || impatient.request(&key, "").is_ok());
    assert!(a.request(&key, "").unwrap().epoch > before.epoch);

    let again = six("b").listen(addresses.listen).client(addresses.client.unwrap());
    let again = again.join(a.addresses().advertised.to_string()).data_dir(b.directory.path());
    let again = again.start().unwrap();
    again.wait_ready(PATIENCE).unwrap();
    for client in clients {
        assert_eq!(client.request("key", "hello").unwrap().payload, b"hello");
    }
    again.abort();
}

#[test]
fn keys_rotate_from_the_file_and_a_bad_file_changes_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (old, new) = (ringway::generate_key(), ringway::generate_key());
    fs::write(&file, &old).unwrap();
    let nodes = cluster(["a", "b"].map(|name| builder(name).key_file(file.path())));
    let key = key_of(&nodes[1], 0, "key");
    let first = nodes[0].request(&key, "").unwrap();
    for text in [format!("{old}\n{new}"), "oops".into(), format!("{new}\n{old}"), new.clone()] {
        fs::write(&file, &text).unwrap();
        for node in &nodes {
            assert_eq!(node.reload_keys().is_ok(), text != "oops");
            assert_eq!(nodes[0].request(&key, "").unwrap(), first);
        }
    }
    let connect = |key| {
        let options = ClientOptions { keys: Keyring::parse(key).ok(), ..Default::default() };
        Client::connect_with(nodes[0].addresses().client.unwrap(), options)
    };
    assert!(connect(new).is_ok() && connect(old).is_err());
}

#[test]
fn a_survivor_recovers_through_the_socket_in_its_directory() {
    let founder = TestNode::start(builder("a").init(true));
    // Longer than the path of a Unix socket may be.
    let path = founder.directory.path().join("survivor".repeat(20));
    let survivor =
        builder("b").join(founder.addresses().advertised).data_dir(&path).start().unwrap();
    let socket = path.join("recover.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    survivor.wait_ready(PATIENCE).unwrap();
    let before = survivor.request("key", "").unwrap();
    founder.abort();

    ringway::recover(&path, None).unwrap();
    eventually("it serves all keys", || {
        let shares = survivor.status().unwrap().ranges.into_iter().map(|(range, _)| range.share());
        shares.sum::<f64>() > 0.999
    });
    assert!(survivor.request("key", "").unwrap().epoch.0 >> 48 > before.epoch.0 >> 48);
    survivor.abort();
    assert!(!socket.exists());
    let error = ringway::recover(&path, None).unwrap_err();
    assert!(error.to_string().starts_with("cannot reach a running node"), "{error}");
}

#[test]
fn an_idle_shard_sleeps_unless_it_polls_and_is_pinned_where_it_was_told() {
    let core = core_affinity::get_core_ids().unwrap().pop().unwrap().id;
    let turns = |node: &Node| node.metrics().unwrap().shards[0].turns;
    for io in [Io::Auto, Io::Mio] {
        let node =
            TestNode::start(builder("a").init(true).io(io).pinning(Pinning::Cores(vec![core])));
        let before = turns(&node);
        thread::sleep(Duration::from_millis(100));
        assert!(turns(&node) - before < 20);
        assert_eq!(node.metrics().unwrap().shards[0].core, Some(core));
    }
    if ringway::check_host().iter().all(|check| !check.finding.contains("quota")) {
        let node = TestNode::start(builder("a").init(true).busy_poll(Duration::from_millis(20)));
        eventually("a polling shard is seen to spin", || {
            node.send("key", "").unwrap();
            let before = turns(&node);
            thread::sleep(Duration::from_millis(20));
            turns(&node) - before > 100
        });
    }
}
