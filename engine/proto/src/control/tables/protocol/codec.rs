//! The bytes of table messages, and of the entries in a saved table.

use super::*;
use crate::{
    Id,
    wire::form::{Disk, Wire, fields, kinds, via},
};

// Every byte counts against the budget, so only what may grow inside a message has a length.
kinds! { Fixed:
    TableMessage {
        0 Report(events), 1 Wave(wave), 2 Digests { scope, digests }, 3 Bucket { scope, digests },
        4 Corrections { scope, events, wanted }, 5 Request(ticket, query), 6 Reply(ticket, response),
    }
    Query {
        0 Probe(rumour), 1 Watch(tag), 2 Collect(ring, stage, events), 3 Span(wave, start, end),
        4 Shape, 5 Recall(scope), 6 Fetch(scope, start, saved),
        7 Find { ring, target, count, neighbour },
    }
    Response {
        0 Accepted, 1 Refused, 2 Busy, 3 State(event), 4 Shape { nodes, churn, turn, wave_debt },
        5 Recalled { filter, digests }, 6 Page { entries, confirmed, next }, 7 Found(by, owners),
        8 Referred(owners),
    }
    News { 0 Gone { id, life }, 1 Online(entry), 2 Moved { tag, start, moves } }
    Stage { 0 Gatherer, 1 Root }
}
fields! { Wire, Open:
    Listing { peer, name, start, life, moves, role }
    Wave { ring, turn, is_of_a_storm, events }
}
fields!(Wire, Fixed: Life { starts, returns } Scope { ring, region });
via!(Wire: Role as u32, |role| role.code(), Role::from_code);
via!(Wire: Digest as [u8; 4], |it| it.0.to_le_bytes(), |it| Some(Digest(u32::from_le_bytes(it))));
// The prefix after a leading one, so that a wide region is a small number.
via!(Wire: Region as u64,
    |it| 1 << it.bits() | it.range().start.prefix().unbounded_shr(u64::BITS - it.bits()),
    |code| {
        let bits = code.checked_ilog2().filter(|&bits| bits <= Region::BITS_MAX)?;
        Some(Region::around(Id::from_prefix(code.unbounded_shl(u64::BITS - bits)), bits))
    }
);

// Format 1 has no role. One that was not the default fails its digest (F3), and is fetched again.
fields!(Disk, Fixed: Life { starts, returns } Listing { peer, name, start, life, moves } - role);
