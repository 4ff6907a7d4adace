//! Noticing that a router has crashed, since no leaf set holds it (R3, R4).
//!
//! Each router is asked once a second by the entry after it, so no node watches more than one. A
//! router also watches an owner before it, in case that is the last owner of all.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use super::{Entry, store::Store};
use crate::{
    Id, Peer, Time,
    limits::route::{ACQUAINTANCES_MAX, RESEND_INTERVAL, SUSPECTS_MAX, WATCH_GRACE},
};

/// The suspects of a first silence, and by how much they grow with each further one.
const SUSPECTS_MIN: usize = 4;
const SUSPECTS_GROWTH: usize = 8;
/// The owners, and the routers, that are asked whether this node is the one that is cut off.
const WITNESSES_A_ROLE: usize = 2;

/// The nodes to probe one last time.
#[derive(Debug)]
pub(super) struct Charge {
    pub suspects: Vec<Peer>,
    /// Whether some other node answers, so that their silence may be announced.
    pub is_witnessed: bool,
}

/// Suspects that wait for the witnesses.
#[derive(Debug, Default)]
struct Inquiry {
    suspects: Vec<Arc<Entry>>,
    witnesses: Vec<Peer>,
    is_witnessed: bool,
}

#[derive(Debug, Default)]
pub(super) struct Watch {
    /// Who was asked in the last round, and when.
    ward: Option<Peer>,
    asked_at: Time,
    /// The router whose turn it was.
    swept: Option<Id>,
    /// The suspects of the last silence, unless the ward has answered since.
    width: usize,
    inquiry: Inquiry,
    /// Until then, this node's own watcher is known to have it online.
    watched_until: Time,
    /// Through whom a router may find the others again, the most promising first.
    acquaintances: VecDeque<Peer>,
}

impl Watch {
    /// When the next round is due. A new ward is asked early, since its last watcher has stopped.
    pub fn due(&self, store: &Store, me: &Entry, interval: Duration) -> Time {
        match ward(store, me).map(|ward| ward.peer) {
            _ if store.rings().all(|ring| store.routers(ring) == 0) => Time::NEVER,
            ward if ward != self.ward => self.asked_at + (interval / 5).max(RESEND_INTERVAL),
            _ => self.asked_at + interval,
        }
    }

    /// Begins a round, and returns whom to ask. Past one table each router in the table also has
    /// its turn, since the rotated rings and the wider regions hear nothing from its watcher.
    pub fn round(&mut self, now: Time, store: &Store, me: &Entry) -> Vec<Arc<Entry>> {
        let ward = ward(store, me);
        (self.ward, self.asked_at) = (ward.map(|ward| ward.peer), now);
        let routers = store
            .entries()
            .take_while(|_| store.bits() > 0)
            .filter(|entry| !entry.is_owner() && entry.peer != me.peer);
        let past = self.swept.unwrap_or(me.peer.id) + Id::ONE;
        let next = routers.min_by_key(|router| router.peer.id - past);
        self.swept = next.map(|router| router.peer.id);
        ward.into_iter().chain(next.filter(|&next| Some(next) != ward)).cloned().collect()
    }

    pub fn note_answer(&mut self) {
        self.width = 0;
    }

    /// The ward at `position` is silent, and those before it may have gone with it. Returns the
    /// witnesses to ask, or `None` if others are still being asked.
    pub fn open_inquiry(
        &mut self,
        store: &Store,
        me: &Entry,
        (ring, position): (u8, Id),
        is_frugal: bool,
        rng: &mut fastrand::Rng,
    ) -> Option<Vec<Peer>> {
        if !self.inquiry.witnesses.is_empty() {
            return None;
        }
        self.width = (self.width * SUSPECTS_GROWTH).clamp(SUSPECTS_MIN, SUSPECTS_MAX);
        let before = store.round_from(ring, position + Id::ONE).rev().map(|(_, entry)| entry);
        let suspects = before.take_while(|entry| is_watched_by(entry, me));
        let suspects: Vec<_> =
            suspects.take(if is_frugal { 1 } else { self.width }).cloned().collect();
        // A suspect may be a witness too: there may be nobody else.
        let mut of_role = |is_owner| {
            let others = store
                .entries()
                .filter(|entry| entry.is_owner() == is_owner && entry.peer != me.peer);
            let others = others.filter(|&entry| suspects.first() != Some(entry));
            rng.choose_multiple(others.map(|entry| entry.peer), WITNESSES_A_ROLE)
        };
        let witnesses = [of_role(true), of_role(false)].concat();
        self.inquiry = Inquiry { suspects, witnesses: witnesses.clone(), is_witnessed: false };
        Some(witnesses)
    }

    /// A witness has answered with its entry, or has not.
    pub fn hear_witness(&mut self, witness: Peer, answer: Option<&Entry>) {
        let Inquiry { suspects, witnesses, is_witnessed } = &mut self.inquiry;
        witnesses.retain(|&other| other != witness);
        *is_witnessed |= answer.is_some();
        if answer.is_some_and(Entry::is_owner) {
            // While one owner lives, the ring knows better which others do.
            suspects.retain(|suspect| !suspect.is_owner());
            witnesses.clear();
        }
    }

    /// The outcome of the inquiry, once it has one.
    pub fn poll_charge(&mut self) -> Option<Charge> {
        if self.inquiry.suspects.is_empty() || !self.inquiry.witnesses.is_empty() {
            return None;
        }
        let Inquiry { suspects, is_witnessed, .. } = mem::take(&mut self.inquiry);
        for suspect in &suspects {
            if suspect.is_owner() || self.acquaintances.len() < ACQUAINTANCES_MAX {
                self.meet(suspect.peer);
            }
        }
        Some(Charge { suspects: suspects.iter().map(|entry| entry.peer).collect(), is_witnessed })
    }

    /// This node's watcher has asked, or is about to.
    pub fn note_watched(&mut self, now: Time, interval: Duration) {
        self.watched_until = now + interval + WATCH_GRACE;
    }

    pub fn watched_until(&self) -> Time {
        self.watched_until
    }

    pub fn meet(&mut self, peer: Peer) {
        self.acquaintances.retain(|other| other.address != peer.address);
        self.acquaintances.truncate(ACQUAINTANCES_MAX - 1);
        self.acquaintances.push_front(peer);
    }

    /// Each acquaintance in turn.
    pub fn next_acquaintance(&mut self) -> Option<Peer> {
        let next = self.acquaintances.pop_front()?;
        self.acquaintances.push_back(next);
        Some(next)
    }
}

fn is_watched_by(entry: &Entry, me: &Entry) -> bool {
    entry.peer.id != me.peer.id && !(entry.is_owner() && me.is_owner())
}

/// The entry before `me`, if it is for `me` to watch.
fn ward<'a>(store: &'a Store, me: &Entry) -> Option<&'a Arc<Entry>> {
    let before = (store.routers(0) > 0).then(|| store.round_from(0, me.peer.id).next_back());
    before.flatten().map(|(_, entry)| entry).filter(|entry| is_watched_by(entry, me))
}
