//! Starting a new generation after most seats were lost for good.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::SocketAddr,
};

use super::{LeaseBody, Presence, Roster, RosterNumber, office::Office};
use crate::{
    Contact, Session, Time, Timing,
    limits::lease::{HOLDERS_MAX, ROLL_CALL, ROLL_CALL_RETRY},
};

/// Why a recovery stopped. Running it again is safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum RecoverError {
    /// Two recoveries met.
    #[error("another node is recovering the cluster; run recover on one node only")]
    Rival,
    /// This node may still be serving under the old roster.
    #[error("the node at {0} answered and then fell silent; stop it or mend its link, and retry")]
    Vanished(SocketAddr),
    /// The generation is at its highest value.
    #[error("there is no generation above {}", u16::MAX)]
    Exhausted,
    /// The node would become the only arbiter.
    #[error("this node may not be an arbiter; run recover on one that may")]
    Unwilling,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Recovery {
    nodes: BTreeMap<SocketAddr, Called>,
    /// The operator's word on the last generation.
    generation: u16,
    /// The longest lease that any survivor may have.
    longest: Timing,
    phase: RecoveryStep,
    deadline: Time,
    next_call: Time,
}

#[derive(Clone, Copy, Debug, Hash)]
struct Called {
    /// Good for the first call only: the node may have restarted.
    session: Option<Session>,
    /// The roster that it last said it has.
    has: Option<RosterNumber>,
    has_stored: bool,
}

#[derive(Clone, Copy, Debug, Hash)]
enum RecoveryStep {
    /// Finds the survivors, and the newest roster among them.
    Counting,
    /// Has each of them store this roster without seats.
    Closing(RosterNumber),
    /// Lets the last leases run out.
    Waiting(RosterNumber),
}

/// What a recovery has come to.
pub(super) enum Progress {
    Waiting,
    /// The node is to take this roster, which has no seats.
    Close(Roster),
    /// It is to take this one, which ends the recovery, and tell these nodes.
    Done(Roster, Vec<Contact>),
}

impl Recovery {
    /// Starts to call on `nodes`.
    pub fn new(
        now: Time,
        office: &Office,
        nodes: impl Iterator<Item = Contact>,
        generation: u16,
    ) -> Recovery {
        let others = nodes.filter(|node| node.address != office.me.address).take(HOLDERS_MAX);
        Recovery {
            nodes: others.map(|node| (node.address, Called::new(node))).collect(),
            generation,
            longest: office.roster().map_or(Timing::DEFAULT, Roster::longest),
            phase: RecoveryStep::Counting,
            deadline: now + ROLL_CALL,
            next_call: now,
        }
    }

    pub fn poll_timeout(&self) -> Time {
        self.deadline.min(self.next_call)
    }

    pub fn handle_present(
        &mut self,
        now: Time,
        from: SocketAddr,
        has: RosterNumber,
        presence: Presence,
    ) -> Result<(), RecoverError> {
        let Some(called) = self.nodes.get_mut(&from) else { return Ok(()) };
        if presence.is_recovering {
            return Err(RecoverError::Rival);
        }
        let is_late = called.has.is_none();
        (called.has, called.has_stored) =
            (called.has, called.has_stored).max((Some(has), presence.has_stored));
        self.longest = self.longest.max(presence.longest);
        match self.phase {
            RecoveryStep::Waiting(closed) if is_late => self.close(now, closed),
            // It is there, and only its disk is slow.
            RecoveryStep::Closing(closed) if has == closed && !called.has_stored => {
                self.close(now, closed);
            }
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, now: Time, closed: RosterNumber) {
        (self.phase, self.deadline) = (RecoveryStep::Closing(closed), now + ROLL_CALL);
    }

    /// Does what is due.
    pub fn advance(&mut self, now: Time, office: &mut Office) -> Result<Progress, RecoverError> {
        if now < self.poll_timeout() {
            return Ok(Progress::Waiting);
        }
        // A survivor may have brought a newer roster, with seats that this node never knew.
        for seat in office.seats(now).into_iter().filter(|it| it.address != office.me.address) {
            if let Entry::Vacant(entry) = self.nodes.entry(seat.address) {
                entry.insert(Called::new(seat));
                self.deadline = now + ROLL_CALL;
            }
        }
        self.longest =
            office.roster().map(Roster::longest).into_iter().fold(self.longest, Ord::max);
        let (ours, overdue) = (office.number(), now >= self.deadline);
        match self.phase {
            RecoveryStep::Counting if overdue || self.nodes.values().all(|n| n.has.is_some()) => {
                let known = self.nodes.values().filter_map(|node| node.has).fold(ours, Ord::max);
                let last = known.generation.max(self.generation);
                let closed =
                    RosterNumber::first(last.checked_add(1).ok_or(RecoverError::Exhausted)?);
                self.close(now, closed);
                self.next_call = now;
                let roster = Roster::new(closed, Vec::new(), office.timing());
                return Ok(Progress::Close(Roster { earlier: self.longest, ..roster }));
            }
            RecoveryStep::Counting => {}
            RecoveryStep::Closing(closed) | RecoveryStep::Waiting(closed) if ours != closed => {
                return Err(RecoverError::Rival);
            }
            RecoveryStep::Closing(closed) if office.ledger.stored().is_none() => {
                self.close(now, closed);
            }
            RecoveryStep::Closing(closed) => {
                let is_open = |node: &Called| node.has.is_some() && !node.has_closed(closed);
                match self.nodes.iter().find(|(_, node)| is_open(node)) {
                    Some((&address, _)) if overdue => return Err(RecoverError::Vanished(address)),
                    Some(_) => {}
                    None => {
                        self.phase = RecoveryStep::Waiting(closed);
                        self.deadline = now + self.longest.hold();
                    }
                }
            }
            RecoveryStep::Waiting(closed) if overdue => {
                let roster = Roster::new(closed.next(), vec![office.arbiter()], office.timing());
                let present = self.nodes.iter().filter(|(_, node)| node.has.is_some());
                let present = present.map(|(&address, _)| address.into()).collect();
                return Ok(Progress::Done(
                    Roster { floor: closed.base_epoch(), ..roster },
                    present,
                ));
            }
            RecoveryStep::Waiting(_) => {}
        }

        self.next_call = now + ROLL_CALL_RETRY;
        for (&address, node) in self.nodes.iter_mut().filter(|(_, node)| !node.has_closed(ours)) {
            office.send(Contact { address, session: node.session.take() }, LeaseBody::RollCall);
        }
        Ok(Progress::Waiting)
    }
}

impl Called {
    fn new(node: Contact) -> Called {
        Called { session: node.session, has: None, has_stored: false }
    }

    fn has_closed(&self, closed: RosterNumber) -> bool {
        self.has == Some(closed) && self.has_stored
    }
}
