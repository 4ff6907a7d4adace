//! Observations for the checkers' own tests.

use std::time::Duration;

use ringway_proto::{Epoch, Id, Member, Peer, Range, Session};

use crate::world::{Call, Message, Reply};

pub const REPLY: Reply = Reply { epoch: Epoch(1), hops: 1 };

pub fn call() -> Call {
    Call { host: 1, at: Duration::ZERO, epoch: REPLY.epoch, unfit_to_reply: None }
}

pub fn sent() -> Message {
    Message {
        key: Id::ZERO,
        is_request: true,
        payload_bytes: 8,
        entry: 0,
        sent_at: Duration::ZERO,
        call: None,
        dropped: None,
        outcome: None,
    }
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
