//! Observations for the checkers' own tests.

use std::time::Duration;

use ringway_proto::{
    ClusterId, Epoch, Id, Member, Peer, Range, Served, Session, Time, control::Status,
};

use super::clusters::Clusters;
use crate::world::{Call, HostId, Message, ProgramId, Reply, Way};

pub const REPLY: Reply = Reply { epoch: Epoch(1), hops: 1 };

pub fn call() -> Call {
    Call {
        host: 1,
        at: Duration::ZERO,
        epoch: REPLY.epoch,
        is_outside: false,
        clockless: None,
        unfit_to_reply: None,
    }
}

pub fn sent() -> Message {
    Message {
        key: Id::ZERO,
        is_request: true,
        payload_bytes: 8,
        entry: 0,
        way: Way::Datagram,
        client: None,
        sent_at: Duration::ZERO,
        delivered: None,
        call: None,
        dropped: None,
        lost: None,
        outcome: None,
        ended: None,
    }
}

/// Sent by a client.
pub fn called() -> Message {
    Message { way: Way::Client, client: Some(ProgramId { host: 0, port: 1 }), ..sent() }
}

pub fn handled() -> Message {
    Message { call: Some(call()), ..sent() }
}

pub fn answered() -> Message {
    Message { outcome: Some((Duration::ZERO, Ok(REPLY))), ..handled() }
}

/// Evenly spaced members, each at the start of its range.
pub fn ring(count: u64) -> Vec<Member> {
    let id = |index: u64| Id::from_prefix(u64::MAX / count * (index % count));
    let member = |index| Member {
        peer: Peer {
            id: id(index),
            session: Session(index),
            address: ([10, 0, 0, index as u8], 1).into(),
            shards: 1,
        },
        name: "n".parse().unwrap(),
        range: Range::new(id(index), id(index + 1)),
    };
    (0..count).map(member).collect()
}

/// A settled ring.
pub fn statuses(count: usize) -> Vec<(HostId, Status)> {
    let members = ring(count as u64);
    let status = |host: HostId| Status {
        weight: 1,
        is_movable: false,
        drain: None,
        moves: Default::default(),
        me: members[host].peer,
        cluster: None,
        unready: None,
        keyless: None,
        sickness: None,
        intent: Some(members[host].range),
        served: vec![Served { range: members[host].range, epoch: Epoch(1), until: Time::NEVER }],
        leaves: (1..count)
            .filter(|&steps| steps.min(count - steps) <= 8)
            .map(|steps| members[(host + steps) % count].clone())
            .collect(),
        arbiter: false,
        arbiters: Vec::new(),
        failures_tolerated: 0,
        missing_arbiters: Vec::new(),
        lease: None,
        is_store_failing: false,
        rivals: Vec::new(),
    };
    (0..count).map(|host| (host, status(host))).collect()
}

/// Cluster 1 has been joined, and cluster 2 is its lone founder's until `is_joined`.
pub fn two_clusters(is_joined: bool) -> Clusters {
    let mut clusters = Clusters::default();
    for (cluster, host) in [(1, 0), (1, 5), (2, 1), (2, 1 + usize::from(is_joined))] {
        clusters.observe(ClusterId(cluster), host, true);
    }
    clusters
}
