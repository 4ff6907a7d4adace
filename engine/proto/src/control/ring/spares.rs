//! R5: nodes overheard but not in the leaf set, and nodes known to have gone.

use std::collections::VecDeque;

use super::{Body, Message, Path, Ring, leaves::within};
use crate::{
    Peer, Time,
    limits::ring::{DEPARTED_MAX, DEPARTED_TTL, MONITOR_TTL, RESEND, SPARE_PROBES_MAX, SPARES_MAX},
};

/// A node that enters the leaf set once it is wanted there and has answered a probe.
#[derive(Clone, Copy, Debug)]
pub struct Spare {
    pub peer: Peer,
    /// Who named it, and so can relay to it.
    informant: Option<Peer>,
    probes: u32,
    due: Time,
}

/// A node that has left or crashed.
#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub peer: Peer,
    /// Only a later message from the node itself brings it back.
    pub seq: u64,
    pub at: Time,
    pub crashed: bool,
    /// The routing tables have yet to hear of the crash from this node.
    pub unannounced: bool,
    /// When it was last asked whether it lives after all.
    asked: Option<Time>,
}

impl Departure {
    pub fn new(now: Time, peer: Peer, seq: u64, crashed: bool, unannounced: bool) -> Departure {
        Departure { peer, seq, at: now, crashed, unannounced, asked: None }
    }
}

/// Recent departures, oldest first.
#[derive(Debug, Default)]
pub struct Departed(pub VecDeque<Departure>);

impl Departed {
    pub fn get(&self, now: Time, peer: &Peer) -> Option<&Departure> {
        self.0.iter().find(|gone| gone.peer == *peer && now - gone.at < DEPARTED_TTL)
    }

    pub fn forget(&mut self, peer: &Peer) {
        self.0.retain(|gone| gone.peer != *peer);
    }

    pub fn record(&mut self, departure: Departure) {
        self.0.retain(|gone| gone.peer != departure.peer && departure.at - gone.at < DEPARTED_TTL);
        if self.0.len() == DEPARTED_MAX {
            self.0.pop_front();
        }
        self.0.push_back(departure);
    }
}

impl Ring {
    /// Takes note of a node that `informant`, or else the routing table, says is alive.
    pub fn overhear(&mut self, now: Time, peer: Peer, informant: Option<Peer>) {
        if self.departed.get(now, &peer).is_none() {
            self.add_spare(now, peer, informant);
        }
    }

    /// Whether `message` is from a node that was given up as crashed, and so may just be late.
    /// Such a node is asked, and counts again once it has answered.
    pub(super) fn is_from_the_dead(&mut self, now: Time, message: &Message) -> bool {
        let is_sender = |gone: &&mut Departure| {
            gone.peer == message.from && gone.crashed && now - gone.at < DEPARTED_TTL
        };
        let Some(gone) = self.departed.0.iter_mut().find(is_sender) else { return false };
        if matches!(message.body, Body::ProbeAck) && within(now, gone.asked, MONITOR_TTL) {
            return false;
        }
        if !within(now, gone.asked, RESEND) {
            gone.asked = Some(now);
            self.answer(now, message, Body::Probe);
        }
        // It may have given this node up too.
        if matches!(message.body, Body::Probe) {
            self.answer(now, message, Body::ProbeAck);
        }
        true
    }

    pub(super) fn add_spare(&mut self, now: Time, peer: Peer, informant: Option<Peer>) {
        if self.intent.is_none()
            || peer.session == self.me.session
            || peer.address == self.me.address
            || self.leaves.get(peer.session).is_some()
        {
            return;
        }
        let nearness = |peer: &Peer| (self.me.id.distance(peer.id), peer.session);
        let due = if self.is_wanted(&peer) { now } else { Time::NEVER };
        match self.spares.binary_search_by_key(&nearness(&peer), |spare| nearness(&spare.peer)) {
            Ok(known) => {
                let spare = &mut self.spares[known];
                spare.informant = informant.or(spare.informant);
            }
            Err(slot) => {
                self.spares.insert(slot, Spare { peer, informant, probes: 0, due });
                self.spares.truncate(SPARES_MAX);
                self.spares_due = self.spares_due.min(due);
                self.wake = self.wake.min(due);
            }
        }
    }

    /// R8: a node under this node's own ID is probed too, so that twins meet.
    fn is_wanted(&self, peer: &Peer) -> bool {
        self.leaves.wants(peer) || peer.id == self.me.id
    }

    /// After the leaf set has lost a member, probes the spares that could replace it.
    pub(super) fn call_up_spares(&mut self, now: Time) {
        for spare in &mut self.spares {
            if spare.due == Time::NEVER && self.leaves.wants(&spare.peer) {
                (spare.probes, spare.due) = (0, now);
                self.spares_due = now;
            }
        }
    }

    pub(super) fn forget_spare(&mut self, peer: &Peer) {
        self.spares.retain(|spare| spare.peer.session != peer.session);
    }

    /// Sends the probes that are due, and returns when the next one is.
    pub(super) fn probe_spares(&mut self, now: Time) -> Time {
        if now < self.spares_due {
            return self.spares_due;
        }
        self.spares_due = Time::NEVER;
        let mut index = 0;
        while let Some(&Spare { peer, informant, probes, due }) = self.spares.get(index) {
            if due <= now {
                if !self.is_wanted(&peer) {
                    self.spares[index].due = Time::NEVER;
                } else if probes == SPARE_PROBES_MAX {
                    self.spares.remove(index);
                    continue;
                } else {
                    self.send(now, peer, Body::Probe);
                    if let Some(informant) = informant.filter(|_| probes > 1) {
                        let message =
                            self.message(now, peer.session, Path::Toward(peer), Body::Probe);
                        self.outbox.push_back((informant.contact(), message));
                    }
                    self.spares[index].probes += 1;
                    self.spares[index].due = now + RESEND * (2 << probes);
                }
            }
            self.spares_due = self.spares_due.min(self.spares[index].due);
            index += 1;
        }
        self.spares_due
    }
}
