//! The immutable table that shards search for each message.

use std::cmp::Reverse;

use crate::{Id, Peer, Range, Route};

/// In place of a peer's index: nobody is known to own the segment.
const UNKNOWN: u32 = u32::MAX;
/// In place of a peer's index: this node is believed to own the segment.
const ME: u32 = u32::MAX - 1;
/// Radix slots for each segment. With four, about one key in a hundred needs a second step.
const SLOTS_PER_SEGMENT: usize = 4;
/// Boundaries in one slot that are stepped over before a binary search takes over.
const SCAN_MAX: usize = 4;
/// So that a small ring almost never has two boundaries in a slot.
const SLOTS_MIN: usize = 256;

/// Picks the next hop towards a key whose owner is not known (T4): the candidate that shares the
/// longest prefix with `key`, and of several the numerically nearest. It must beat `me`, if given.
///
/// All nodes rank by this one order, so such hops cannot form a loop. A node's neighbour on the
/// side of the key either beats it or lies past the key, so they cannot get stuck either.
pub fn nearer<T>(
    me: Option<Id>,
    key: Id,
    candidates: impl IntoIterator<Item = (Id, T)>,
) -> Option<T> {
    let rank = |id: Id| (Reverse(id.shared_prefix(key)), id.max(key) - id.min(key));
    let (id, best) = candidates.into_iter().min_by_key(|&(id, _)| rank(id))?;
    me.is_none_or(|me| rank(id) < rank(me)).then_some(best)
}

/// Where a message goes next. The number indexes [`Routes::peers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    /// To the node that is believed to own the key.
    Owner(usize),
    /// To a node that is nearer to the key, in the sense of [`nearer`].
    Nearer(usize),
}

impl Hop {
    /// The index of the node in [`Routes::peers`].
    #[inline]
    pub fn peer(self) -> usize {
        let (Hop::Owner(index) | Hop::Nearer(index)) = self;
        index
    }
}

/// Walks over the nodes that are nearer to a key than this one, the nearest first.
#[derive(Clone, Debug)]
pub struct Detours {
    key: Id,
    /// The peers that have been named, which lie around the key.
    taken: Option<std::ops::Range<usize>>,
}

impl Detours {
    /// The next of them. `routes` is the table that this came from.
    ///
    /// The longest prefix is always shared by one of the two IDs around those already taken.
    pub fn next(&mut self, routes: &Routes) -> Option<Hop> {
        let taken = self.taken.get_or_insert_with(|| {
            let above = routes.peers.partition_point(|peer| peer.id < self.key);
            above..above
        });
        let around = taken.start.checked_sub(1).into_iter().chain([taken.end]);
        let around = around.filter_map(|index| Some((routes.peers.get(index)?.id, index)));
        let index = nearer(routes.is_member.then_some(routes.me.id), self.key, around)?;
        *taken = taken.start.min(index)..taken.end.max(index + 1);
        Some(Hop::Nearer(index))
    }
}

/// An immutable routing table: the ring cut into segments, each with its presumed owner.
#[derive(Debug)]
pub struct Routes {
    /// For each value of a key's top bits, the segment that holds the lowest such key.
    slots: Vec<u32>,
    shift: u32,
    /// For each segment, the top 64 bits of the next one's start.
    ends: Vec<u64>,
    /// For each segment, an index into `peers`, or `ME`, or `UNKNOWN`.
    owners: Vec<u32>,
    /// For each segment, its first ID. The first segment starts at zero.
    starts: Vec<Id>,
    /// Every other node, in ID order.
    peers: Vec<Peer>,
    /// For each peer, whether it may have gone unnoticed. Empty if none may.
    doubted: Vec<bool>,
    me: Peer,
    /// Whether this node owns anything. If not, it has no place from which to get nearer.
    is_member: bool,
}

impl Routes {
    /// Builds the table of node `me`. The routes may overlap, earlier ones winning, and may leave
    /// gaps. `contacts` are further nodes, whose ranges are not known.
    pub fn new(
        me: Peer,
        routes: impl IntoIterator<Item = Route>,
        contacts: impl IntoIterator<Item = Peer>,
    ) -> Routes {
        let routes: Vec<Route> = routes.into_iter().collect();
        let is_me = |peer: &Peer| peer.contact() == me.contact();
        let order = |peer: &Peer| (peer.id, peer.session);
        let named = routes.iter().map(|route| route.peer);
        let mut peers: Vec<Peer> = named.chain(contacts).filter(|peer| !is_me(peer)).collect();
        peers.sort_by_key(order);
        peers.dedup_by_key(|peer| order(peer));

        let index_of = |peer: &Peer| match is_me(peer) {
            true => ME,
            false => peers.partition_point(|other| order(other) < order(peer)) as u32,
        };
        let (starts, owners) = segments(&routes, index_of);
        let ends = starts[1..].iter().map(|start| start.prefix()).chain([u64::MAX]).collect();
        let slot_count = (starts.len() * SLOTS_PER_SEGMENT).next_power_of_two().max(SLOTS_MIN);
        let shift = u64::BITS - slot_count.ilog2();
        let mut segment = 0;
        let slots = (0..slot_count as u64).map(|slot| {
            let lowest = Id::from_prefix(slot << shift);
            segment += starts[segment + 1..].iter().take_while(|&&start| start <= lowest).count();
            segment as u32
        });
        let slots = slots.collect();
        let (is_member, doubted) = (owners.contains(&ME), Vec::new());
        Routes { slots, shift, ends, owners, starts, peers, doubted, me, is_member }
    }

    /// Has shards check that a node is still there before they send to it, unless it is `watched`.
    pub fn doubting(mut self, watched: impl Fn(&Peer) -> bool) -> Routes {
        if !self.peers.iter().all(&watched) {
            self.doubted = self.peers.iter().map(|peer| !watched(peer)).collect();
        }
        self
    }

    /// Whether any peer [is doubted](Routes::is_doubted).
    #[inline]
    pub fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// Whether peer `index` may have gone without this node having heard of it.
    #[inline]
    pub fn is_doubted(&self, index: usize) -> bool {
        self.doubted.get(index) == Some(&true)
    }

    /// The other ways towards `key`, should the next hop be gone.
    pub fn detours(&self, key: Id) -> Detours {
        Detours { key, taken: None }
    }

    /// Every node that [`Routes::next_hop`] may name, in ID order. Never this node.
    #[inline]
    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// Where a message for `key` goes. `None` if this node is itself the presumed owner, or knows
    /// of no node that is nearer.
    #[inline]
    pub fn next_hop(&self, key: Id) -> Option<Hop> {
        match self.owners[self.segment(key)] {
            owner if owner < ME => Some(Hop::Owner(owner as usize)),
            ME => None,
            _ => self.step_towards(key.to_bytes()),
        }
    }

    /// The presumed owner of `key`, which may be this node, and its unbroken range around `key`.
    pub fn owner(&self, key: Id) -> Option<Route> {
        let segment = self.segment(key);
        let peer = match self.owners[segment] {
            UNKNOWN => return None,
            ME => self.me,
            owner => self.peers[owner as usize],
        };
        let last = self.starts.len() - 1;
        let wraps = last > 0 && self.owners[0] == self.owners[last];
        let range = if wraps && (segment == 0 || segment == last) {
            Range::new(self.starts[last], self.starts[1])
        } else {
            Range::new(self.starts[segment], self.starts[(segment + 1) % self.starts.len()])
        };
        Some(Route { range, peer })
    }

    #[inline]
    fn segment(&self, key: Id) -> usize {
        let prefix = key.prefix();
        let first = self.slots[(prefix >> self.shift) as usize] as usize;
        let mut segment = first + usize::from(self.ends[first] < prefix);
        while prefix >= self.ends[segment] {
            if prefix == self.ends[segment] || segment > first + SCAN_MAX {
                return self.search(key.to_bytes());
            }
            segment += 1;
        }
        segment
    }

    /// For a crowded slot, or a key that ties with a boundary in its top 64 bits.
    ///
    /// The cold paths take bytes: an `Id` would be spilled on the hot one, which costs a tenth.
    #[cold]
    fn search(&self, key: [u8; Id::BYTES]) -> usize {
        let key = Id::from_bytes(key);
        self.starts.partition_point(|&start| start <= key) - 1
    }

    #[cold]
    fn step_towards(&self, key: [u8; Id::BYTES]) -> Option<Hop> {
        self.detours(Id::from_bytes(key)).next(self)
    }
}

/// Cuts the ring wherever its owner changes, and at zero. Returns starts and owners.
fn segments(routes: &[Route], index_of: impl Fn(&Peer) -> u32) -> (Vec<Id>, Vec<u32>) {
    let edges = routes.iter().flat_map(|route| [route.range.start, route.range.end]);
    let mut cuts: Vec<Id> = edges.chain([Id::ZERO]).collect();
    cuts.sort();
    cuts.dedup();
    let mut painted: Vec<(Id, u32)> = cuts.iter().map(|&cut| (cut, UNKNOWN)).collect();
    for route in routes.iter().rev() {
        let owner = index_of(&route.peer);
        let mut at = cuts.partition_point(|&cut| cut < route.range.start);
        loop {
            painted[at].1 = owner;
            at = (at + 1) % cuts.len();
            if cuts[at] == route.range.end {
                break;
            }
        }
    }
    painted.dedup_by_key(|&mut (_, owner)| owner);
    painted.into_iter().unzip()
}
