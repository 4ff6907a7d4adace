//! What a client gets through loss, unreachable ports, restarts and crashes.

use std::{
    collections::{HashMap, VecDeque},
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use ringway::{
    Builder, Cipher, Client, ClientOptions, Failure, Keyring, Message, PAYLOAD_BYTES_MAX,
    RequestError,
};

use crate::{key_of, relay::Relay, support::*};

/// Replies to an empty payload with the key's count, which it raises, and echoes any other.
pub fn counter(name: &str) -> Builder {
    builder(name).handler(|_| {
        let mut counts = HashMap::<Vec<u8>, u64>::new();
        move |message: Message<'_>| match message.payload() {
            [] => {
                let count = counts.entry(message.key().into()).or_default();
                *count += 1;
                message.reply(count.to_le_bytes());
            }
            payload => message.reply(payload),
        }
    })
}

fn three_counters() -> [Builder; 3] {
    [counter("a"), counter("b").shards(2), counter("c")]
}

pub fn connect(address: SocketAddr, options: ClientOptions) -> Client {
    Client::connect_with(address, ClientOptions { timeout: Some(PATIENCE), ..options }).unwrap()
}

/// Raises 100 new keys in turn, with 768 requests in flight. The counts show that each ran once,
/// and in order. Returns how many took no hop.
fn count_up(client: &Client, family: &str, requests: u64) -> u64 {
    let (mut in_flight, mut direct) = (VecDeque::new(), 0);
    for number in 0..requests + 768 {
        if number < requests {
            in_flight.push_back(client.request_async(format!("{family}:{}", number % 100), ""));
        }
        if let Some(oldest) = number.checked_sub(768) {
            let reply = in_flight.pop_front().unwrap().wait().unwrap();
            assert_eq!(reply.payload, (oldest / 100 + 1).to_le_bytes(), "{family}: {oldest}");
            direct += u64::from(reply.hops == 0);
        }
    }
    direct
}

fn largest_payload() -> Vec<u8> {
    (0..PAYLOAD_BYTES_MAX).map(|index| (index % 251) as u8).collect()
}

#[test]
fn through_two_percent_of_loss_every_message_counts_once_and_in_order() {
    let relay = Relay::default();
    let (nodes, entry) = relay.cluster(three_counters());
    relay.network().loss = 0.02;
    let direct = connect(entry, sealed());
    count_up(&direct, "direct", 100_000);
    assert!(relay.network().lost > 20);

    let through_home = connect(entry, ClientOptions { through_home: true, ..sealed() });
    let in_process = nodes[0].client().with_timeout(PATIENCE);
    count_up(&through_home, "through home", 20_000);
    count_up(&in_process, "in process", 20_000);
    let payload = largest_payload();
    for (number, client) in [direct, through_home, in_process].iter().enumerate() {
        let key = key_of(&nodes[1], 1, &format!("client {number}"));
        assert!(client.request(&key, &payload).unwrap().payload == payload);
        (0..1000).for_each(|_| client.send(&key, "").unwrap());
        client.confirm_sends().unwrap();
        assert_eq!(client.request(&key, "").unwrap().payload, 1001u64.to_le_bytes());
    }
    assert!(relay.network().largest <= 1200, "a datagram needed IP fragmentation");
}

#[test]
fn a_small_call_passes_a_large_one_unless_they_share_a_key() {
    let (seen, lengths) = mpsc::channel();
    let [node] = cluster([builder("a").handler(move |_| {
        let seen = seen.clone();
        move |message: Message<'_>| seen.send(message.payload().len()).unwrap()
    })]);
    let client = connect(node.addresses().client.unwrap(), sealed());
    client.request("warm", "").unwrap();
    let large = largest_payload();
    client.request_many([("large", &large[..]), ("large", b"1"), ("other", b"22")]);
    assert_eq!(lengths.try_iter().collect::<Vec<_>>(), [0, 2, PAYLOAD_BYTES_MAX, 1]);
}

#[test]
fn a_keyed_client_goes_straight_to_owners_with_either_cipher_and_any_key() {
    let nodes = cluster(three_counters());
    let own_key = Keyring::parse(keys().issue_client_key([1; 8]).unwrap()).unwrap();
    for (name, keys) in [("cluster key", keys()), ("client key", own_key)] {
        for cipher in [Cipher::Aegis, Cipher::AesGcm] {
            let options = ClientOptions { keys: Some(keys.clone()), cipher, ..Default::default() };
            let client = connect(nodes[0].addresses().client.unwrap(), options);
            let direct = count_up(&client, &format!("{name}, {cipher:?}"), 10_000);
            assert!(direct > 9_900, "{direct} with the {name} and {cipher:?}");
        }
    }
}

#[test]
fn a_client_key_of_another_cluster_is_refused_and_no_client_key_broadcasts() {
    let [node] = cluster([builder("a")]);
    let with_key_from = |cluster: Keyring| {
        let keys = Keyring::parse(cluster.issue_client_key([2; 8]).unwrap()).ok();
        let options = ClientOptions { keys, ..Default::default() };
        Client::connect_with(node.addresses().client.unwrap(), options)
    };
    assert_eq!(with_key_from(Keyring::new([8; 32])).unwrap_err().name(), "refused");
    let guest = with_key_from(keys()).unwrap();
    assert!(!guest.broadcast("key", "").unwrap_err().may_have_been_handled());
    assert_eq!(guest.request("key", "x").unwrap().payload, b"x");
    assert_eq!(node.metrics().unwrap().shards[0].delivered, 1);
}

#[test]
fn data_ports_that_are_or_become_unreachable_fail_no_call() {
    let relay = Relay::default();
    let (_nodes, entry) = relay.cluster(three_counters());
    count_up(&connect(entry, ClientOptions { through_home: true, ..sealed() }), "home", 1000);
    assert_eq!(relay.network().to_data_ports, 0);

    let early = connect(entry, sealed());
    count_up(&early, "before", 1000);
    relay.network().hides_data_ports = true;
    for (family, client) in [("early", early), ("late", connect(entry, sealed()))] {
        let direct = count_up(&client, family, 10_000);
        assert!(direct < 7_000, "{direct} of the {family} client's calls took no hop");
    }
}

#[test]
fn a_rolling_restart_of_every_node_fails_no_call_and_repeats_none() {
    let runs = Arc::new(AtomicU64::new(0));
    let counted = |name: &str| {
        let runs = runs.clone();
        builder(name).handler(move |_| {
            let runs = runs.clone();
            move |_: Message<'_>| _ = runs.fetch_add(1, Relaxed)
        })
    };
    let names = ["a", "b", "c"];
    let mut nodes = cluster(names.map(counted));
    let addresses = nodes.each_ref().map(|node| node.addresses().clone());
    let ports = addresses.each_ref().map(|addresses| addresses.client.unwrap());
    let clients = [
        Client::connect_with(ports[0], sealed()).unwrap(),
        Client::connect_any(ports, ClientOptions::default()).unwrap(),
    ];
    let (is_over, failures) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let callers = clients.map(|client| {
        let (is_over, failures) = (is_over.clone(), failures.clone());
        thread::spawn(move || {
            let mut made = 0;
            while !is_over.load(Relaxed) {
                let replies = client.request_many((0..50u8).map(|key| ([key], "")));
                failures.lock().unwrap().extend(replies.iter().filter_map(Result::err));
                made += replies.len() as u64;
                thread::sleep(Duration::from_millis(2));
            }
            made
        })
    });
    for (index, name) in names.into_iter().enumerate() {
        nodes[index].leave().unwrap();
        let again = counted(name).listen(addresses[index].listen).client(ports[index]);
        let again = again.join(addresses[(index + 1) % 3].advertised);
        nodes[index].node = again.data_dir(nodes[index].directory.path()).start().unwrap();
        nodes[index].wait_ready(PATIENCE).unwrap();
        agree(&nodes.each_ref().map(|node| &node.node));
    }
    is_over.store(true, Relaxed);
    let made: u64 = callers.map(|caller| caller.join().unwrap()).iter().sum();
    assert_eq!(*failures.lock().unwrap(), []);
    assert_eq!(runs.load(Relaxed), made);
}

#[test]
fn calls_on_a_node_that_crashes_end_in_owner_lost_long_before_their_timeout() {
    let (held, responders) = mpsc::channel();
    let nodes = cluster(["a", "b", "c"].map(|name| {
        let held = held.clone();
        builder(name).handler(move |_| {
            let held = held.clone();
            move |message: Message<'_>| {
                if message.payload() == b"hold" {
                    held.send(message.reply_later()).unwrap();
                }
            }
        })
    }));
    eventually("a crash can be borne", || {
        nodes.iter().all(|node| node.status().unwrap().failures_tolerated == 1)
    });
    let (port, key) = (nodes[0].addresses().client.unwrap(), key_of(&nodes[2], 0, "key"));
    let clients = [
        connect(port, sealed()),
        connect(port, ClientOptions::default()),
        connect(nodes[2].addresses().client.unwrap(), sealed()),
        nodes[0].client().with_timeout(PATIENCE),
    ];
    let calls = clients.each_ref().map(|client| client.request_async(&key, "hold"));
    let _responders = calls.each_ref().map(|_| responders.recv_timeout(PATIENCE).unwrap());
    let crashed = Instant::now();
    nodes[2].abort();
    for call in calls {
        let error = call.wait().unwrap_err();
        assert_eq!(error, RequestError::Failed(Failure::OwnerLost));
        assert!(error.name() == "owner_lost" && error.may_have_been_handled());
    }
    assert!(crashed.elapsed() < PATIENCE / 3);
    for client in clients {
        assert_ne!(client.request(&key, "").unwrap().owner.as_str(), "c");
    }
}
