//! A client's links, by shard, and which of them need looking after.

use hashbrown::HashTable;

use super::link::ShardLink;
use crate::{Endpoint, Time, limits::client::LINKS_MAX, support::hash_endpoint as hash};

/// Names a link until it is removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LinkId(u32);

struct LinkSlot {
    link: ShardLink,
    /// When it is next to be tended. It is in the busy list unless that is never.
    due: Time,
    /// The last look at the parked calls that found one waiting for it.
    wanted_in: u64,
}

#[derive(Default)]
pub(super) struct Links {
    slots: Vec<Option<LinkSlot>>,
    free: Vec<LinkId>,
    by_shard: HashTable<(Endpoint, LinkId)>,
    busy: Vec<LinkId>,
    /// What removed links had sent more than once.
    repaired_bytes: u64,
}

impl std::ops::Index<LinkId> for Links {
    type Output = ShardLink;
    #[inline]
    fn index(&self, id: LinkId) -> &ShardLink {
        &self.slots[id.0 as usize].as_ref().expect("the link is there").link
    }
}

impl std::ops::IndexMut<LinkId> for Links {
    #[inline]
    fn index_mut(&mut self, id: LinkId) -> &mut ShardLink {
        &mut self.slot(id).link
    }
}

impl Links {
    #[inline]
    fn slot(&mut self, id: LinkId) -> &mut LinkSlot {
        self.slots[id.0 as usize].as_mut().expect("the link is there")
    }

    #[inline]
    pub fn find(&self, shard: Endpoint) -> Option<LinkId> {
        self.by_shard.find(hash(shard), |entry| entry.0 == shard).map(|entry| entry.1)
    }

    /// Adds a link to a shard that has none, if there is room.
    pub fn add(&mut self, link: ShardLink) -> Option<LinkId> {
        if self.by_shard.len() == LINKS_MAX {
            return None;
        }
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            LinkId(self.slots.len() as u32 - 1)
        });
        self.by_shard.insert_unique(hash(link.shard()), (link.shard(), id), |entry| hash(entry.0));
        self.slots[id.0 as usize] = Some(LinkSlot { link, due: Time::NEVER, wanted_in: 0 });
        self.rouse(id);
        Some(id)
    }

    pub fn remove(&mut self, id: LinkId) -> ShardLink {
        let link = self.slots[id.0 as usize].take().expect("the link is there").link;
        if let Ok(entry) = self.by_shard.find_entry(hash(link.shard()), |entry| entry.1 == id) {
            entry.remove();
        }
        self.busy.retain(|&busy| busy != id);
        self.free.push(id);
        self.repaired_bytes += link.stream.repaired_bytes();
        link
    }

    pub fn ids(&self) -> Vec<LinkId> {
        let used = (0..).zip(&self.slots).filter(|(_, slot)| slot.is_some());
        used.map(|(index, _)| LinkId(index)).collect()
    }

    /// The link, which will be tended at the next flush.
    #[inline]
    pub fn rouse(&mut self, id: LinkId) -> &mut ShardLink {
        let slot = self.slots[id.0 as usize].as_mut().expect("the link is there");
        if std::mem::replace(&mut slot.due, Time::ZERO) == Time::NEVER {
            self.busy.push(id);
        }
        &mut slot.link
    }

    /// The link, for which a call waits in this `look`.
    pub fn want(&mut self, id: LinkId, look: u64) -> &mut ShardLink {
        self.slot(id).wanted_in = look;
        self.rouse(id)
    }

    /// Calls `tend` for each link that is due, with whether a call waits for it in this `look`.
    /// That says when it is due next. Returns the earliest such time.
    #[inline]
    pub fn tend(
        &mut self,
        now: Time,
        look: u64,
        mut tend: impl FnMut(LinkId, &mut ShardLink, bool) -> Time,
    ) -> Time {
        let mut earliest = Time::NEVER;
        self.busy.retain(|&id| {
            let slot = self.slots[id.0 as usize].as_mut().expect("the link is there");
            if slot.due <= now {
                slot.due = tend(id, &mut slot.link, slot.wanted_in == look);
            }
            earliest = earliest.min(slot.due);
            slot.due != Time::NEVER
        });
        earliest
    }

    pub fn repaired_bytes(&self) -> u64 {
        let open = self.slots.iter().flatten().map(|slot| slot.link.stream.repaired_bytes());
        self.repaired_bytes + open.sum::<u64>()
    }
}
