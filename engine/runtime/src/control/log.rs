//! A node's events, as log lines.

use ringway_proto::control::Event;
use tracing::{info, warn};

pub(super) fn log(event: &Event) {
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
        Event::Recovered => warn!("recovered: this node is now the only arbiter"),
        Event::RecoveryFailed(why) => warn!("recovery failed: {why}"),
    }
}
