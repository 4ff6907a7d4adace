//! What every part of the fence works with: the node itself, its state, the seats, and the way out.

use std::{collections::VecDeque, net::SocketAddr};

use super::{
    Arbiter, FenceMessage, FenceState, LeaseBody, LeaseMessage, Renewal, Roster, RosterNumber,
    Seat,
    panel::Panel,
    roster::{Quorum, Tally},
    state::Ledger,
};
use crate::{Contact, Incarnation, Name, Time, Timing, limits::lease::OUTBOX_MAX};

/// What an operator says about a node's part in the leases.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Seating {
    /// Its rack or availability zone.
    pub zone: Option<Name>,
    /// Whether it may take a seat.
    pub is_willing: bool,
    /// The lease of a cluster that it founds. An existing one follows once all its nodes agree.
    pub lease: Option<Timing>,
}

impl Default for Seating {
    fn default() -> Seating {
        Seating { zone: None, is_willing: true, lease: None }
    }
}

/// Who a process is.
#[derive(Clone, Debug, Hash)]
pub struct Identity {
    /// The process.
    pub incarnation: Incarnation,
    /// Its advertised control address.
    pub address: SocketAddr,
    /// Its name.
    pub name: Name,
    /// Its settings.
    pub seating: Seating,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Office {
    pub me: Identity,
    pub ledger: Ledger,
    pub panel: Panel,
    loopback: VecDeque<FenceMessage>,
    outbox: VecDeque<(Contact, FenceMessage)>,
    overflow: u64,
}

impl Office {
    pub fn new(now: Time, me: Identity, stored: Option<FenceState>) -> Office {
        let (ledger, mut panel) = (Ledger::open(stored, &me), Panel::default());
        ledger.state().roster.iter().for_each(|roster| panel.follow(now, roster));
        Office {
            me,
            ledger,
            panel,
            loopback: VecDeque::new(),
            outbox: VecDeque::new(),
            overflow: 0,
        }
    }

    pub fn seat(&self) -> Seat {
        self.ledger.state().seat
    }

    pub fn contact(&self) -> Contact {
        Contact { address: self.me.address, session: Some(self.me.incarnation.session()) }
    }

    /// This node, as a roster would list it.
    pub fn arbiter(&self) -> Arbiter {
        let (name, zone) = (Some(self.me.name.clone()), self.me.seating.zone.clone());
        Arbiter { seat: self.seat(), name, zone }
    }

    pub fn roster(&self) -> Option<&Roster> {
        self.ledger.state().roster.as_ref()
    }

    pub fn number(&self) -> RosterNumber {
        self.ledger.number()
    }

    pub fn timing(&self) -> Timing {
        self.roster().map_or(Timing::DEFAULT, |roster| roster.timing)
    }

    pub fn quorum(&self) -> Quorum {
        self.roster().map(Roster::quorum).unwrap_or_default()
    }

    /// The places for which `sender` speaks.
    pub fn tally(&self, sender: Seat) -> Tally {
        self.roster().map(|roster| roster.tally(sender)).unwrap_or_default()
    }

    /// The places for which this node speaks.
    pub fn places(&self) -> Tally {
        self.tally(self.seat())
    }

    pub fn is_seated(&self) -> bool {
        !self.places().is_empty()
    }

    /// Wherever a seat may be, each address once.
    pub fn seats(&self, now: Time) -> Vec<Contact> {
        let mut contacts = self.panel.contacts(now);
        if self.is_seated() && contacts.iter().all(|seat| seat.address != self.me.address) {
            contacts.push(self.contact());
        }
        contacts
    }

    pub fn send(&mut self, to: Contact, body: LeaseBody) {
        let message = LeaseMessage { sender: self.seat(), roster: self.number(), body };
        self.post(to, FenceMessage::Lease(message));
    }

    pub fn send_renewal(&mut self, to: Contact, renewal: Renewal) {
        self.post(to, FenceMessage::Renewal(self.number(), renewal));
    }

    fn post(&mut self, to: Contact, message: FenceMessage) {
        if to.address == self.me.address {
            self.loopback.push_back(message);
        } else if self.outbox.len() < OUTBOX_MAX {
            self.outbox.push_back((to, message));
        } else {
            self.overflow += 1;
        }
    }

    /// The next message that this node has sent to itself.
    pub fn poll_loopback(&mut self) -> Option<FenceMessage> {
        self.loopback.pop_front()
    }

    pub fn poll_transmit(&mut self) -> Option<(Contact, FenceMessage)> {
        self.outbox.pop_front()
    }

    pub fn take_overflow(&mut self) -> u64 {
        std::mem::take(&mut self.overflow)
    }

    pub fn unsent(&self) -> usize {
        self.outbox.len()
    }
}
