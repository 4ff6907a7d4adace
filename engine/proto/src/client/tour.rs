//! How far a broadcast has come. It goes round the ring from zero, to each shard of each node.

use super::ring::KnownRing;
use crate::{Endpoint, Session};

/// A key's lowest 32 bits choose its shard.
const SHARD_BITS: u32 = 32;

#[derive(Default)]
pub(super) struct Tour {
    /// The keys before this have been covered.
    cursor: u128,
    /// Each node that has had it, and on how many of its shards.
    visited: Vec<(Session, u8)>,
}

impl Tour {
    /// A key of the next shard to visit, or of a stretch whose owner is unknown, unless it is over.
    pub fn aim(&mut self, ring: &KnownRing) -> Option<u128> {
        loop {
            let first = ((self.cursor >> SHARD_BITS) + 1).checked_mul(1 << SHARD_BITS)?;
            let Some(owner) = ring.owner(first) else { return Some(first) };
            let done = self.visited.iter().find(|it| it.0 == owner.session).map_or(0, |it| it.1);
            if done < owner.shards {
                return Some(
                    first + (u128::from(done) << SHARD_BITS).div_ceil(owner.shards.into()),
                );
            }
            self.cursor = ring.end_after(first)?;
        }
    }

    pub fn note_visit(&mut self, shard: Endpoint) {
        self.visited.retain(|it| it.0 != shard.session);
        self.visited.push((shard.session, shard.shard + 1));
    }

    pub fn has_begun(&self) -> bool {
        !self.visited.is_empty()
    }
}
