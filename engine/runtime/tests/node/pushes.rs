//! Pushes to callers, and broadcasts to handlers.

use std::{
    sync::mpsc::{self, Receiver},
    time::Duration,
};

use ringway::{
    Builder, Caller, Client, ClientOptions, Failure, Keyring, Message, PushError, Pushes,
};

use crate::{delivery::connect, key_of, support::*};

/// Replies to an empty payload with the caller's handle. Any other is a handle and what to push
/// there, and the reply names the failure.
fn pusher(name: &str) -> Builder {
    builder(name).shards(2).handler(|_| {
        |message: Message<'_>| match message.payload().split_first_chunk() {
            Some((&to, text)) => {
                let pushed = message.push(Caller::from_bytes(to), text);
                message.reply(pushed.err().map_or("", |error| error.name()));
            }
            None => {
                let caller = message.caller().unwrap();
                message.reply(caller.to_bytes());
            }
        }
    })
}

fn subscribe(client: &Client, key: &str) -> (Pushes, Caller) {
    let pushes = client.pushes();
    (pushes, Caller::from_bytes(client.request(key, "").unwrap().payload.try_into().unwrap()))
}

#[test]
fn a_handle_serves_any_handler_or_thread_after_its_key_has_moved() {
    let nodes = cluster(["a", "b", "c"].map(pusher));
    let (port, key) = (nodes[0].addresses().client.unwrap(), key_of(&nodes[2], 1, "room"));
    let own_key = Keyring::parse(keys().issue_client_key([1; 8]).unwrap()).ok();
    let clients = [
        connect(port, sealed()),
        connect(port, ClientOptions { keys: own_key, ..Default::default() }),
        connect(port, ClientOptions::default()),
        nodes[1].client(),
    ];
    let mut listeners = clients.each_ref().map(|client| subscribe(client, &key));
    let speaker = nodes[0].client().with_timeout(PATIENCE);
    let mut speak = || {
        for (pushes, caller) in &mut listeners {
            let lines = (0..100u8).map(|line| (&key, [&caller.to_bytes()[..], &[line]].concat()));
            assert!(speaker.request_many(lines).iter().all(|reply| reply.unwrap().payload == b""));
            for line in 0..100 {
                let push = pushes.recv_timeout(PATIENCE).unwrap();
                assert_eq!((&push.key[..], &push.payload[..]), (key.as_bytes(), &[line][..]));
            }
            let large = vec![7; ringway::PAYLOAD_BYTES_MAX];
            speaker.push(*caller, "from a thread", &large).unwrap();
            assert!(futures_executor::block_on(pushes.recv_async()).unwrap().payload == large);
            assert_eq!(pushes.try_recv(), Err(PushError::Empty));
        }
    };
    speak();
    nodes[2].leave().unwrap();
    speak();
    nodes[1].abort();
    assert_eq!(listeners[3].0.recv(), Err(PushError::Closed));
}

#[test]
fn a_push_to_nobody_is_named_to_a_thread_at_once_and_to_a_handler_at_its_next() {
    let [node] = cluster([pusher("a")]);
    let nobody = Caller::from_bytes([9; 16]);
    assert_eq!(node.client().push(nobody, "key", ""), Err(Failure::NoListener.into()));
    eventually("the handler is told", || {
        node.request("key", nobody.to_bytes()).unwrap().payload == b"no_listener"
    });
}

#[test]
fn a_reader_that_falls_behind_is_told_what_it_missed_and_holds_no_reply_up() {
    let [node] = cluster([pusher("a")]);
    let client = connect(node.addresses().client.unwrap(), sealed());
    let (mut slow, caller) = subscribe(&client, "key");
    let (mut quick, speaker) = (client.pushes(), node.client());
    for number in 0..4100u32 {
        speaker.push(caller, "key", number.to_le_bytes()).unwrap();
        assert_eq!(quick.recv_timeout(PATIENCE).unwrap().payload, number.to_le_bytes());
    }
    client.request("key", "").unwrap();
    (0..4096u32).for_each(|number| assert_eq!(slow.recv().unwrap().payload, number.to_le_bytes()));
    assert_eq!(slow.recv(), Err(PushError::Missed(4)));
    assert_eq!(slow.recv_timeout(Duration::from_millis(1)), Err(PushError::Empty));
}

#[test]
fn a_broadcast_has_reached_every_handler_once_when_it_returns() {
    let (seen, heard) = mpsc::channel();
    let nodes = cluster([("a", 1), ("b", 2), ("c", 3)].map(|(name, shards)| {
        let seen = seen.clone();
        builder(name).shards(shards).handler(move |_| {
            let seen = seen.clone();
            move |message: Message<'_>| {
                seen.send((name, message.is_broadcast(), message.payload().to_vec())).unwrap();
            }
        })
    }));
    let sorted = |heard: &Receiver<_>| {
        let mut all: Vec<_> = heard.try_iter().collect();
        all.sort();
        all
    };
    let port = nodes[1].addresses().client.unwrap();
    for client in [connect(port, sealed()), connect(port, Default::default()), nodes[0].client()] {
        client.broadcast("key", "hello").unwrap();
        assert_eq!(
            sorted(&heard),
            ["a", "b", "b", "c", "c", "c"].map(|name| (name, true, b"hello".to_vec()))
        );
        client.request("key", "").unwrap();
        assert!(matches!(sorted(&heard)[..], [(_, false, _)]));
    }
}
