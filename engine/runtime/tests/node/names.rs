//! Join names, through a stub resolver.

use std::{
    io,
    net::UdpSocket,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use ringway::{Consistency, Error, Init, InitOptions, Unready};

use crate::{key_of, support::*};

#[test]
fn a_name_is_looked_up_until_it_is_right_and_a_stuck_lookup_moves_no_key() {
    let founder = TestNode::start(builder("a").init(true));
    let dead = UdpSocket::bind(any_port()).unwrap();
    let answers = [dead.local_addr().unwrap(), founder.addresses().advertised];
    let answers = Mutex::new(answers.into_iter());
    let (_hold, stuck) = mpsc::channel::<()>();
    let (stuck, asked) = (Mutex::new(stuck), Arc::new(Mutex::new(Vec::new())));
    let log = asked.clone();
    let joiner = TestNode::start(builder("b").join("slow.test:2").join("seed.test").resolver(
        move |host, port| {
            log.lock().unwrap().push(format!("{host}:{port}"));
            let mut answers = answers.lock().unwrap();
            match host {
                "seed.test" => return Ok(answers.next().into_iter().collect()),
                _ if answers.len() == 0 => _ = stuck.lock().unwrap().recv(),
                _ => {}
            }
            Err(io::Error::other("no such name"))
        },
    ));
    let early = joiner.wait_ready(Duration::ZERO);
    assert!(matches!(early, Err(Error::NotReady(Unready::Joining))), "{early:?}");
    joiner.wait_ready(PATIENCE).unwrap();
    settle(&[&founder, &joiner]);
    assert_eq!(asked.lock().unwrap()[..4], ["slow.test:2", "seed.test:7420"].repeat(2));

    let key = key_of(&joiner, 0, "key");
    let first = founder.request(&key, "").unwrap();
    // Longer than a lease.
    for _ in 0..25 {
        thread::sleep(Duration::from_millis(100));
        assert_eq!(founder.request(&key, "").unwrap(), first);
    }
}

#[test]
fn a_founder_waits_for_a_slow_lookup_rather_than_found_a_rival_cluster() {
    let first = TestNode::start(builder("a").init(true));
    let seed = first.addresses().advertised;
    let (ready, lookup) = mpsc::channel::<()>();
    let lookup = Mutex::new(lookup);
    let late = builder("b").init(true).join("seed.test").resolver(move |_, _| {
        _ = lookup.lock().unwrap().recv();
        Ok(vec![seed])
    });
    let second = thread::spawn(|| TestNode::start(late));
    first.wait_ready(PATIENCE).unwrap();
    thread::sleep(Duration::from_millis(300));
    drop(ready);
    let second = second.join().unwrap();
    second.wait_ready(PATIENCE).unwrap();
    assert_eq!(second.status().unwrap().cluster, first.status().unwrap().cluster);
}

#[test]
fn no_cluster_is_founded_over_a_name_without_an_address_except_by_order() {
    let settings = builder("a").init(true).consistency(Consistency::Available).join("seed.test");
    let node = TestNode::start(settings.resolver(|_, _| Err(io::Error::other("no such host"))));
    let refusal = node.init(InitOptions::default()).unwrap_err();
    assert!(matches!(&refusal, Error::SilentPeers(names) if names == &["seed.test:7420"]));
    assert_eq!(node.status().unwrap().unready, Some(Unready::SilentPeers));

    let mut options = InitOptions::default();
    options.despite_silent_peers = true;
    let outcome = node.init(options);
    let Ok(Init::Founded(id)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(node.status().unwrap().cluster, Some((id, Consistency::Available)));
    assert_eq!(node.init(InitOptions::default()).unwrap(), Init::AlreadyIn(id));
}
