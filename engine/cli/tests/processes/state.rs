//! `--counter`, whose counts move with their keys.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    thread,
};

use ringway::{Client, ClientOptions};

use crate::{
    cluster::Cluster,
    program::{PATIENCE, wait_until},
};

const KEYS: u32 = 1_000_000;

/// Keys that are asked for together.
const BATCH: u32 = 1000;

/// Ends the load, also when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn count_all(client: &Client, round: u64) {
    let count = round.to_string();
    for first in (0..KEYS).step_by(BATCH as usize) {
        let keys = (first..first + BATCH).map(|key| (ringway_loadgen::key(key), ""));
        for (key, reply) in (first..).zip(client.request_many(keys).iter()) {
            let found = reply.map(|reply| str::from_utf8(reply.payload).unwrap());
            assert_eq!(found, Ok(count.as_str()), "key {key}");
        }
    }
}

#[test]
fn a_million_counts_stay_exact_through_a_join_a_rolling_restart_and_a_leave() {
    let mut cluster = Cluster::empty();
    for shards in ["--shards=1", "--shards=2", "--shards=1"] {
        cluster.add(&["--counter", shards]).start();
    }
    cluster.settle();
    let keys = Some(ringway::read_keys(&cluster[0].key_file).unwrap());
    let addresses = cluster.running().map(|node| node.client);
    let client = Client::connect_any(addresses, ClientOptions { keys, ..ClientOptions::default() });
    let client = client.unwrap().with_timeout(PATIENCE);
    count_all(&client, 1);

    let (is_over, rounds) = (AtomicBool::new(false), AtomicU64::new(1));
    thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                count_all(&client, rounds.fetch_add(1, Ordering::Relaxed) + 1);
            }
        });
        cluster.add(&["--counter", "--shards=3"]).start();
        cluster.settle();
        for node in 0..cluster.nodes.len() {
            cluster[node].stop();
            cluster[node].start();
            cluster.settle();
        }
        cluster[1].stop();
    });
    count_all(&client, rounds.into_inner() + 1);

    wait_until("the transfers to end", || {
        cluster.running().all(|node| node.metric("ringway_state_transfers") == 0.0)
    });
    assert!(cluster.running().all(|node| node.metric("ringway_state_losses_total") == 0.0));
    let taken: f64 = cluster.running().map(|it| it.metric("ringway_state_taken_keys_total")).sum();
    assert!(taken >= KEYS.into(), "{taken}");
    assert!(cluster[1].log().contains("gave state") && cluster[3].log().contains("took state"));
}
