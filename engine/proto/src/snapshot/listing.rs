//! What a routing table knows about one node.

use std::sync::Arc;

use compact_str::CompactString;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Name, Peer, Point, limits::SHARDS_MAX, wire::form::Form};

/// One unbroken stay of a node in the ring. A later life outranks all news of an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Life {
    /// How often the node has been started.
    pub starts: u32,
    /// How often this process has changed its role, or come back after it left or was called gone.
    pub returns: u32,
}

impl Life {
    /// The next life, if the counters leave room for one.
    pub(crate) fn next(self) -> Option<Life> {
        match self.returns.checked_add(1) {
            Some(returns) => Some(Life { returns, ..self }),
            None => Some(Life { starts: self.starts.checked_add(1)?, returns: 0 }),
        }
    }
}

/// A label that each node puts on its own entry. The tables attach no meaning to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    /// It has a handler.
    #[default]
    Able,
    /// It is sick, but still owns keys.
    Ailing,
    /// It has no handler, or weight 0.
    Idle,
    /// It has given its keys up for sickness.
    Sick,
    /// An operator has drained it.
    Drained,
}

/// What a node does throughout one life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    /// Whether it only routes: it has no range, and is in no leaf set.
    pub is_router: bool,
    /// What it says of itself.
    pub condition: Condition,
    /// Its `--weight`.
    pub weight: u16,
}

impl Default for Role {
    fn default() -> Role {
        Role { is_router: false, condition: Condition::Able, weight: 1 }
    }
}

impl Role {
    /// With weight 1 it takes one byte on the wire.
    pub(crate) fn code(self) -> u32 {
        u32::from(self.weight ^ 1) << 4 | (self.condition as u32) << 1 | u32::from(self.is_router)
    }

    /// The role with this short form, if there is one.
    pub fn from_code(code: u32) -> Option<Role> {
        use Condition::{Able, Ailing, Drained, Idle, Sick};
        let condition = *[Able, Ailing, Idle, Sick, Drained].get(code as usize >> 1 & 7)?;
        let weight = u16::try_from(code >> 4).ok()? ^ 1;
        Some(Role { is_router: code & 1 == 1, condition, weight })
    }
}

/// A hash of one entry, or the exclusive or of those of many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(pub u32);

/// Whether a shard could send to `peer`.
pub(crate) fn is_sound(peer: &Peer) -> bool {
    (1..=SHARDS_MAX).contains(&peer.shards)
}

/// A [`Name`] that takes no allocation up to 24 bytes. One would be a fifth of an entry's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedName(CompactString);

impl ListedName {
    pub(crate) fn is(&self, name: &Name) -> bool {
        self.0 == name.as_str()
    }

    pub(crate) fn to_name(&self) -> Name {
        self.0.parse().expect("it was made from a name")
    }
}

impl From<Name> for ListedName {
    fn from(name: Name) -> ListedName {
        ListedName(name.as_str().into())
    }
}

/// The bytes of the name.
impl<M> Form<M> for ListedName {
    fn put(&self, out: &mut Vec<u8>) {
        Form::<M>::put(&self.0.len(), out);
        out.extend_from_slice(self.0.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<ListedName> {
        <Name as Form<M>>::take(input).map(ListedName::from)
    }
}

/// The entry of an online node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// Who and where it is.
    pub peer: Peer,
    /// Its `--name`.
    pub name: ListedName,
    /// Where its range starts. The range ends where the next node's starts.
    pub start: Point,
    /// The first part of its version.
    pub life: Life,
    /// The second part: how often its start has moved in this life.
    pub moves: u32,
    /// What it does. A change begins a new life, so that no move can overtake it.
    pub role: Role,
}

impl Listing {
    /// The entry of an owner that is able.
    pub fn new(peer: Peer, name: Name, start: Point, life: Life, moves: u32) -> Listing {
        Listing { peer, name: name.into(), start, life, moves, role: Role::default() }
    }

    pub(crate) fn is_owner(&self) -> bool {
        !self.role.is_router
    }

    pub(crate) fn moved(&self, start: Point, moves: u32) -> Arc<Listing> {
        Arc::new(Listing { start, moves, ..self.clone() })
    }

    /// Names this process in this life.
    pub fn tag(&self) -> Digest {
        self.hash(0)
    }

    /// The entry's part of a digest. Rotated rings have no ranges, so moves do not count there.
    pub(crate) fn digest(&self, ring: u8) -> Digest {
        self.hash(if ring == 0 { self.moves } else { 0 })
    }

    fn hash(&self, moves: u32) -> Digest {
        let mut bytes = [0; 41];
        bytes[..20].copy_from_slice(&self.peer.id.to_bytes());
        bytes[20..28].copy_from_slice(&self.peer.session.0.to_le_bytes());
        bytes[28..32].copy_from_slice(&self.life.starts.to_le_bytes());
        bytes[32..36].copy_from_slice(&self.life.returns.to_le_bytes());
        bytes[36..40].copy_from_slice(&moves.to_le_bytes());
        bytes[40] = self.role.code() as u8;
        Digest(xxh3_64_with_seed(&bytes, (self.role.code() >> 8).into()) as u32)
    }
}
