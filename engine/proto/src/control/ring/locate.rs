//! Carrying a `Locate` to the owner of its key.

use super::{Body, Directory, Locate, Message, Refusal, Ring};
use crate::{Id, Peer, Time, limits::ring::ROUTED_HOPS_MAX};

impl Ring {
    pub(super) fn handle_locate(
        &mut self,
        now: Time,
        message: &Message,
        locate: Locate,
        directory: &dyn Directory,
    ) {
        let Locate { key, origin, choose, by_leaves, hops } = locate;
        let (Some(intent), Some(charter)) = (self.intent, &self.charter) else { return };
        if origin.session == self.me.session || hops == ROUTED_HOPS_MAX {
            return;
        }
        // Where one table holds the ring, the owner of zero chooses every ID, and so knows of those
        // that no table shows yet. If it cannot be reached, any member will do.
        let chooses_for_all = choose && directory.is_whole_ring();
        let key = if chooses_for_all { Id::ZERO } else { key };
        let answers_itself = intent.contains(key) || (chooses_for_all && by_leaves);
        // A stale entry for the origin's former self would swallow the request.
        let is_onward = |peer: &Peer| {
            ![origin.address, self.me.address, message.from.address].contains(&peer.address)
        };
        let by_table = || directory.next_hop(key).filter(|peer| !by_leaves && is_onward(peer));
        let next = match answers_itself {
            true => None,
            false => self
                .owning_leaf(key, message.from)
                .or_else(by_table)
                .or_else(|| self.nearer_leaf(key)),
        };
        match next {
            Some(next) => {
                self.send_once(now, next, Body::Locate(Locate { key, hops: hops + 1, ..locate }))
            }
            // It has just joined, and is still copying its table.
            None if choose && key == Id::ZERO && !chooses_for_all && !by_leaves => {}
            None if choose => {
                let (id, clearance) = self.choose_id(now, origin, directory);
                self.send(now, origin, Body::Chosen { id, clearance });
            }
            None if key == self.me.id && origin.id == key => {
                if !self.is_departing() {
                    self.send(
                        now,
                        origin,
                        Body::Nak { reason: Refusal::DuplicateId, leaves: Vec::new() },
                    );
                }
            }
            None => {
                let view =
                    Body::View { key, charter: charter.clone(), leaves: self.leaves.members() };
                self.send(now, origin, view);
            }
        }
    }

    fn owning_leaf(&self, key: Id, came_from: Peer) -> Option<Peer> {
        let mut leaves = self.leaves.all().iter().map(|leaf| &leaf.member);
        leaves
            .find(|member| member.range.contains(key) && member.peer != came_from)
            .map(|member| member.peer)
    }

    /// The leaf nearest to `key`, if that is nearer than this node.
    fn nearer_leaf(&self, key: Id) -> Option<Peer> {
        let nearest = self
            .leaves
            .all()
            .iter()
            .map(|leaf| leaf.peer())
            .min_by_key(|peer| peer.id.distance(key));
        nearest.filter(|peer| peer.id.distance(key) < self.me.id.distance(key))
    }
}
