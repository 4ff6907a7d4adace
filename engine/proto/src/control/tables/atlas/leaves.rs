//! The leaf set of the base ring, as the ring layer has given it.

use std::collections::BTreeMap;

use crate::{Id, Peer, Range, control::tables::protocol::*};

#[derive(Debug, Default)]
pub struct Leaves {
    peers: Vec<Peer>,
    /// The lives of leaves that others have called ended.
    rumours: BTreeMap<Id, Life>,
}

impl Leaves {
    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// Returns what was said of the nodes that are leaves no longer.
    pub fn replace(&mut self, peers: Vec<Peer>) -> Vec<News> {
        self.peers = peers;
        let ended =
            self.rumours.extract_if(.., |id, _| self.peers.iter().all(|leaf| leaf.id != *id));
        ended.map(|(id, life)| News::Gone { id, life }).collect()
    }

    /// Notes that a leaf is called gone, and returns whether that is new.
    pub fn add_rumour(&mut self, id: Id, life: Life) -> bool {
        let is_new = self.rumours.get(&id).is_none_or(|&heard| heard < life);
        if is_new {
            self.rumours.insert(id, life);
        }
        is_new
    }

    pub fn forget_rumours(&mut self) {
        self.rumours.clear();
    }

    /// The predecessor and the successor of `me`.
    pub fn adjacent(&self, me: Id) -> Option<[Peer; 2]> {
        let others = || self.peers.iter().copied().filter(|leaf| leaf.id != me);
        Some([others().min_by_key(|leaf| me - leaf.id)?, others().min_by_key(|leaf| leaf.id - me)?])
    }

    /// The arcs on both sides of `me` in which the leaf set has nobody.
    pub fn empty_arcs(&self, me: Id) -> [Range; 2] {
        let [before, after] = self.adjacent(me).map_or([me; 2], |pair| pair.map(|leaf| leaf.id));
        [Range::new(before, me), Range::new(me, after)]
    }

    pub fn has(&self, id: Id) -> bool {
        self.peers.iter().any(|leaf| leaf.id == id)
    }
}
