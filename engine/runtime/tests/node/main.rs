//! The library as its users see it: real nodes, on loopback.

mod callers;
mod clients;
mod delivery;
#[path = "../../examples/directory.rs"]
mod directory;
mod futures;
mod gateways;
mod handlers;
mod lifecycle;
mod names;
mod pushes;
#[path = "../../examples/rate_limiter.rs"]
mod rate_limiter;
mod relay;
mod settings;
mod sickness;
mod state;
mod stress;
mod support;
mod wakeup;

use ringway::{DropReason, Node};

fn drops(node: &Node, reason: DropReason) -> u64 {
    node.metrics().unwrap().dropped.get(reason)
}

/// A key that `owner` serves, on shard `shard`. Keys of different `family` differ.
fn key_of(owner: &Node, shard: u8, family: &str) -> String {
    let status = owner.status().unwrap();
    let fits = |key: &String| {
        let id = ringway::Id::of_key(key.as_bytes());
        ringway_proto::data::shard_of(id, status.shards as u8) == shard
            && status.ranges.iter().any(|(range, _)| range.contains(id))
    };
    (0..10_000).map(|number| format!("{family}:{number}")).find(fits).unwrap()
}

#[test]
fn the_examples_run() {
    std::thread::scope(|scope| {
        scope.spawn(|| rate_limiter::main().unwrap());
        scope.spawn(|| directory::main().unwrap());
    });
}
