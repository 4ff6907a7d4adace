//! One client under many kinds of caller: threads, tasks, batches, and futures that nobody polls.

use std::{
    sync::{Arc, Barrier, mpsc},
    task::{Context, Waker},
    thread,
    time::Duration,
};

use ringway::{Client, ClientOptions, Failure, Message, RequestError};

use crate::{
    delivery::{connect, counter},
    handlers::SHARED,
    relay::Relay,
    support::*,
};

fn remote_and_in_process(node: &TestNode) -> [Client; 2] {
    [connect(node.addresses().client.unwrap(), sealed()), node.client().with_timeout(PATIENCE)]
}

/// A node whose handler tells the key and payload of each message, and stops at the key `hold`.
fn observed() -> (TestNode, mpsc::Receiver<Vec<u8>>, Arc<Barrier>) {
    let ((seen, keys), gate) = (mpsc::channel(), Arc::new(Barrier::new(2)));
    let handlers_gate = gate.clone();
    let [node] = cluster([builder("a").handler(move |_| {
        let (seen, gate) = (seen.clone(), handlers_gate.clone());
        move |message: Message<'_>| {
            _ = seen.send([message.key(), message.payload()].concat());
            if message.key() == b"hold" {
                gate.wait();
            }
        }
    })]);
    (node, keys, gate)
}

#[tokio::test]
async fn requests_that_are_ready_together_share_datagrams() {
    let relay = Relay::default();
    let (_nodes, entry) = relay.cluster([builder("a")]);
    let client = connect(entry, sealed());
    let task = |key: u16| {
        let client = client.clone();
        tokio::spawn(async move {
            for round in 0..20u8 {
                let reply = client.request_async(key.to_le_bytes(), [round]).await.unwrap();
                assert_eq!(reply.payload, [round]);
            }
        })
    };
    for task in (0..500).map(task).collect::<Vec<_>>() {
        task.await.unwrap();
    }
    let datagrams = relay.network().from_clients;
    assert!(datagrams < 2000, "10,000 requests took {datagrams} datagrams");
}

#[test]
fn threads_tasks_and_batches_share_one_client() {
    for client in &remote_and_in_process(&SHARED.nodes[0]) {
        thread::scope(|scope| {
            for caller in 0..9u8 {
                scope.spawn(move || {
                    for round in 0..300u16 {
                        let key = [&[caller][..], &round.to_le_bytes()].concat();
                        let payload = match caller % 3 {
                            0 => client.request(&key, &key).unwrap().payload,
                            1 => {
                                drop(client.request_async(&key, "given up"));
                                let call = client.request_async(&key, &key);
                                futures_executor::block_on(call).unwrap().payload
                            }
                            _ => {
                                let replies = client.request_many([(&key, &key); 3]);
                                replies.get(2).unwrap().unwrap().payload.to_vec()
                            }
                        };
                        assert_eq!(payload, key);
                    }
                });
            }
        });
    }
}

#[test]
fn a_call_leaves_though_its_future_is_never_polled_or_polled_once_or_dropped() {
    let (node, keys, _) = observed();
    for client in remote_and_in_process(&node) {
        let mut calls = [b"1", b"2", b"3"].map(|key| Box::pin(client.request_async(key, "")));
        (1..=3).for_each(|_| drop(keys.recv_timeout(PATIENCE).unwrap()));
        calls.fill_with(|| Box::pin(client.request_async("again", "")));
        _ = calls[2].as_mut().poll(&mut Context::from_waker(Waker::noop()));
        (1..=3).for_each(|_| assert_eq!(keys.recv_timeout(PATIENCE).unwrap(), b"again"));
        // That future may have been given the reading, and must not keep it from this one.
        futures_executor::block_on(client.request_async("other", "")).unwrap();
        (0..3).for_each(|_| drop(client.request_async("dropped", "")));
        drop((calls, client));
        (1..=4).for_each(|_| drop(keys.recv_timeout(PATIENCE).unwrap()));
    }
}

#[test]
fn dropping_the_last_clone_waits_until_its_sends_have_arrived() {
    let relay = Relay::default();
    let ([node], entry) = relay.cluster([counter("a")]);
    let client = connect(entry, sealed());
    client.request("warm", "").unwrap();
    relay.network().loss = 1.0;
    (0..10).for_each(|_| client.send("key", "").unwrap());
    eventually("they are lost", || relay.network().lost >= 10);
    relay.network().loss = 0.0;
    drop(client);
    assert_eq!(node.request("key", "").unwrap().payload, 11u64.to_le_bytes());

    let client = connect(entry, sealed());
    client.request("warm", "").unwrap();
    relay.network().loss = 1.0;
    client.clone().with_timeout(Duration::from_millis(300)).send("key", "").unwrap();
    assert_eq!(client.confirm_sends(), Err(RequestError::SendsLost(1)));
    assert_eq!(client.confirm_sends(), Ok(()));
}

#[tokio::test]
async fn a_batch_of_any_length_keeps_its_order_and_each_request_fails_alone() {
    let [node] = cluster([counter("a").shards(2)]);
    for (family, client) in (0u8..).zip(remote_and_in_process(&node)) {
        assert!(client.request_many(Vec::<(&str, &str)>::new()).is_empty());
        let pairs = move || (0..50_000u64).map(move |number| ([family, (number % 10) as u8], ""));
        let first = client.request_many(pairs());
        let second = tokio::spawn(client.request_many_async(pairs())).await.unwrap();
        assert_eq!((first.len(), second.len()), (50_000, 50_000));
        for (number, reply) in (0u64..).zip(first.iter().chain(second.iter())) {
            assert_eq!(reply.unwrap().payload, (number / 10 + 1).to_le_bytes());
        }
        let mixed = client.request_many([(&[1; 1][..], "x"), (&[1; 256], "y"), (&[1; 255], "z")]);
        let payloads: Vec<_> = mixed.iter().map(|reply| reply.map(|reply| reply.payload)).collect();
        assert_eq!(payloads, [Ok(&b"x"[..]), Err(Failure::TooLarge.into()), Ok(b"z")]);

        // More bytes than a connection has room for.
        let large = vec![7; ringway::PAYLOAD_BYTES_MAX];
        let replies = client.request_many((0..70u8).map(|key| ([key], &large)));
        assert!(replies.iter().all(|reply| reply.unwrap().payload == large));
    }
}

#[test]
fn calls_that_find_no_room_wait_for_it_in_order_and_within_their_timeout() {
    let (node, keys, gate) = observed();
    for client in remote_and_in_process(&node) {
        let held = client.request_async("hold", "");
        assert_eq!(keys.recv_timeout(PATIENCE).unwrap(), b"hold");
        let calls: Vec<_> =
            (0..70_000u32).map(|n| client.request_async("", n.to_le_bytes())).collect();
        let impatient = client.clone().with_timeout(Duration::from_millis(30));
        assert_eq!(impatient.request("late", ""), Err(Failure::Busy.into()));
        gate.wait();
        calls.into_iter().chain([held]).for_each(|call| drop(call.wait().unwrap()));
        assert!(keys.try_iter().eq((0..70_000u32).map(u32::to_le_bytes)));
    }
}

#[test]
fn calls_in_a_node_that_stops_are_told_so() {
    let node = TestNode::start(builder("a").join("seed.test").resolver(|_, _| Ok(vec![])));
    let client = node.client().with_timeout(PATIENCE);
    let (call, batch) = (client.request_async("key", ""), client.request_many_async([("key", "")]));
    let batch = thread::spawn(|| futures_executor::block_on(batch));
    node.abort();
    assert_eq!(call.wait(), Err(RequestError::Stopped));
    assert_eq!(batch.join().unwrap().get(0), Some(Err(RequestError::Stopped)));
    assert_eq!(client.send("key", ""), Err(RequestError::Stopped));
}

#[test]
fn a_send_in_a_node_that_stops_is_not_confirmed_however_many_calls_wait_behind_it() {
    let node = TestNode::start(builder("a").join("seed.test").resolver(|_, _| Ok(vec![])));
    let client = node.client().with_timeout(PATIENCE);
    let _send = client.send_async("key", "");
    let calls: Vec<_> = (0..70_000).map(|_| client.request_async("key", "")).collect();
    node.abort();
    assert!(calls.into_iter().all(|call| call.wait() == Err(RequestError::Stopped)));
    assert_eq!(client.confirm_sends(), Err(RequestError::Stopped));
}

#[test]
fn a_client_takes_names_and_several_addresses_and_names_a_bad_one() {
    let node = TestNode::start(builder("a").init(true).client(([127, 0, 0, 1], 0)));
    let port = node.addresses().client.unwrap();
    let silent = std::net::UdpSocket::bind(any_port()).unwrap();
    let addresses =
        [silent.local_addr().unwrap().to_string(), format!("localhost:{}", port.port())];
    for options in [sealed(), ClientOptions::default()] {
        let client = Client::connect_any(&addresses, options).unwrap();
        assert_eq!(client.request("key", "x").unwrap().payload, b"x");
    }
    Client::connect(port.to_string().parse().unwrap()).unwrap();
    for (bad, why) in [(&[][..], "1 to 64"), (&["a b"], "\"a b\""), (&["127.0.0.1:0"], "port")] {
        let error = Client::connect_any(bad, sealed()).unwrap_err();
        assert!(error.name() == "bad_address" && error.to_string().contains(why), "{error}");
    }
}
