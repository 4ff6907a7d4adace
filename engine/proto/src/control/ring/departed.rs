//! R4: nodes known to have gone, of which hearsay and late messages are ignored for a while.

use std::net::SocketAddr;

use super::{Desk, RingBody, RingEvent, RingMessage, Side, within};
use crate::{Peer, Range, Time, limits::ring::*};

/// A node that has left or crashed.
#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub peer: Peer,
    /// Only a later message from the node itself brings it back.
    pub seq: u64,
    pub crashed: bool,
    at: Time,
    /// The routing tables have yet to hear of the crash from this node.
    unannounced: bool,
    /// When it was last asked whether it lives after all.
    asked: Option<Time>,
    /// The last message of this node's before it began to ask.
    asked_after: u64,
}

impl Departure {
    pub fn new(now: Time, peer: Peer, seq: u64, crashed: bool, unannounced: bool) -> Departure {
        debug_assert!(crashed || !unannounced, "a leaver tells the tables itself");
        Departure { peer, seq, at: now, crashed, unannounced, asked: None, asked_after: 0 }
    }

    fn is_recent(&self, now: Time) -> bool {
        within(now, self.at, DEPARTED_TTL)
    }
}

/// Departures, oldest first.
#[derive(Debug, Default)]
pub struct Departed(Vec<Departure>);

impl Departed {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether a node at `address` has lately left of its own accord.
    pub fn has_left(&self, now: Time, address: SocketAddr) -> bool {
        let mut there = self.0.iter().filter(|gone| gone.peer.address == address);
        there.any(|gone| !gone.crashed && gone.is_recent(now))
    }

    pub fn get(&self, now: Time, peer: Peer) -> Option<&Departure> {
        self.0.iter().find(|gone| gone.peer == peer && gone.is_recent(now))
    }

    pub fn forget(&mut self, peer: Peer) {
        self.0.retain(|gone| gone.peer != peer);
    }

    pub fn record(&mut self, departure: Departure) {
        self.0.retain(|gone| gone.peer != departure.peer && gone.is_recent(departure.at));
        if self.0.len() == DEPARTED_MAX {
            self.0.remove(0);
        }
        self.0.push(departure);
    }

    /// Of all who know of a crash, the node that now follows the gap tells the routing tables:
    /// its own range starts elsewhere now, and both events fit one report.
    pub fn announce_crashes(&mut self, desk: &mut Desk) {
        let predecessor = desk.leaves.gap(Side::Before).map_or(desk.id(), |gap| gap.lower);
        let vacated = Range::new(predecessor, desk.id());
        for gone in self.0.iter_mut().filter(|gone| vacated.contains(gone.peer.id)) {
            if std::mem::take(&mut gone.unannounced) {
                desk.post.emit(RingEvent::Crashed(gone.peer));
            }
        }
    }

    /// Whether `message` is from a node that was given up as crashed, and so may just be late.
    /// Such a node is asked, and counts again once it has answered.
    pub fn intercept(&mut self, desk: &mut Desk, message: &RingMessage) -> bool {
        let (now, mut crashed) = (desk.now, self.0.iter_mut().filter(|gone| gone.crashed));
        let sender = crashed.find(|gone| gone.peer == message.from && gone.is_recent(now));
        let Some(gone) = sender else { return false };
        if !within(now, gone.asked, MONITOR_TTL) {
            gone.asked_after = desk.post.seq();
        } else if matches!(message.body, RingBody::ProbeAck { seq } if seq > gone.asked_after) {
            return false;
        }
        if !within(now, gone.asked, RESEND) {
            gone.asked = Some(now);
            desk.answer(message, RingBody::Probe);
        }
        // It may have given this node up too.
        if matches!(message.body, RingBody::Probe) {
            desk.answer(message, RingBody::ProbeAck { seq: message.seq });
        }
        true
    }
}
