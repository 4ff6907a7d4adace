//! A node's events, as log lines.

use std::net::SocketAddr;

use tracing::{info, warn};

use crate::Event;

pub(super) fn log(event: &Event) {
    let party = |node: &Option<SocketAddr>| {
        node.map_or("the application before".into(), |it| it.to_string())
    };
    match event {
        Event::Founded(cluster) => info!(%cluster, "founded a cluster"),
        Event::Joined(id) => info!(%id, "joined the ring"),
        Event::Withdrew(why) => warn!("left the ring for now: {why}"),
        Event::FellSick(why) => warn!("the node is sick: {why}"),
        Event::Healed => info!("the node is no longer sick, or tries whether it is"),
        Event::MemberJoined(member) => {
            info!(name = %member.name, address = %member.peer.address, "a member joined");
        }
        Event::MemberLeft(member) => {
            info!(name = %member.name, address = %member.peer.address, "a member left");
        }
        Event::RangeGained { range, epoch } => {
            info!(start = %range.start, end = %range.end, %epoch, "gained a range");
        }
        Event::RangeLost { range, to } => {
            let to = to.map(|peer| tracing::field::display(peer.address));
            info!(start = %range.start, end = %range.end, to, "lost a range");
        }
        Event::Refused { address, reason } => warn!(%address, "cannot work with a node: {reason}"),
        Event::ArbitersMissing(missing) => {
            warn!("too few arbiters answer, so no key is served; start {}", missing.join(", "));
        }
        Event::Recovered => warn!("recovered: this node is now the only arbiter"),
        Event::RecoveryFailed(why) => warn!("recovery failed: {why}"),
        Event::StateTaking { shard, from } => info!(shard, from = party(from), "taking state"),
        Event::StateTaken { shard, from, keys, bytes, took } => {
            info!(shard, from = party(from), keys, bytes, ?took, "took state");
        }
        Event::StateGiven { shard, to, keys, bytes, took } => {
            info!(shard, to = party(to), keys, bytes, ?took, "gave state");
        }
        Event::StateLost { shard, range, reason } => {
            warn!(shard, start = %range.start, end = %range.end, "the state of a range is lost: {reason}");
        }
        Event::KeyStateLost { key, reason } => {
            warn!(key = ?String::from_utf8_lossy(key), "the state of a key is lost: {reason}");
        }
    }
}
