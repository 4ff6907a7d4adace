//! Starting a new generation after most seats were lost for good.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::SocketAddr,
};

use super::{Fence, LeaseBody, Roster, RosterNumber};
use crate::{
    Contact, Epoch, Session, Time,
    limits::lease::{HOLD, HOLDERS_MAX, ROLL_CALL, ROLL_CALL_RETRY},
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
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Recovery {
    nodes: BTreeMap<SocketAddr, Called>,
    /// The operator's word on the last generation.
    generation: u16,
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

impl Recovery {
    pub fn poll_timeout(&self) -> Time {
        self.deadline.min(self.next_call)
    }
}

impl Fence {
    /// Makes this node the only seat of a new generation; [`Fence::poll_recovered`] tells the end.
    ///
    /// Every node that is still running must be among `members`, the seats or the recent
    /// claimants, and must be reachable. `generation` is the last one, in case no survivor knows it.
    pub fn recover(&mut self, now: Time, members: &[Contact], generation: Option<u16>) {
        self.advance(now);

        let claimants = self.holds.claimants(now).map(|claimant| claimant.seat.address.into());
        let nodes = (claimants.chain(members.iter().copied()))
            .filter(|node| node.address != self.seat().address)
            .take(HOLDERS_MAX)
            .map(|node| (node.address, Called { session: node.session, has: None }));
        self.recovery = Some(Recovery {
            nodes: nodes.collect(),
            generation: generation.unwrap_or(0),
            phase: RecoveryStep::Counting,
            deadline: now + ROLL_CALL,
            next_call: now,
        });
        self.recovered = None;
        self.settle(now);
    }

    /// How the last recovery ended, once.
    pub fn poll_recovered(&mut self) -> Option<Result<(), RecoverError>> {
        self.recovered.take()
    }

    pub(super) fn handle_present(
        &mut self,
        now: Time,
        from: Contact,
        has: RosterNumber,
        recovering: bool,
    ) {
        let Some(recovery) = &mut self.recovery else { return };
        let Some(called) = recovery.nodes.get_mut(&from.address) else { return };
        if recovering {
            return self.end_recovery(Err(RecoverError::Rival));
        }
        let late = called.has.is_none();
        called.has = called.has.max(Some(has));
        if let RecoveryStep::Waiting(closed) = recovery.phase
            && late
        {
            recovery.phase = RecoveryStep::Closing(closed);
            recovery.deadline = now + ROLL_CALL;
        }
    }

    pub(super) fn drive_recovery(&mut self, now: Time) {
        let Some(mut recovery) = self.recovery.take() else { return };
        match self.recovery_step(now, &mut recovery) {
            Ok(false) => self.recovery = Some(recovery),
            ended => self.end_recovery(ended.map(drop)),
        }
    }

    fn end_recovery(&mut self, outcome: Result<(), RecoverError>) {
        self.recovery = None;
        self.recovered = Some(outcome);
    }

    /// Returns whether the recovery is complete.
    fn recovery_step(&mut self, now: Time, recovery: &mut Recovery) -> Result<bool, RecoverError> {
        if now < recovery.poll_timeout() {
            return Ok(false);
        }
        // A survivor may have brought a newer roster, with seats that this node never knew.
        for watched in self.panel.0.iter().filter(|w| w.seat.address != self.seat().address) {
            if let Entry::Vacant(entry) = recovery.nodes.entry(watched.seat.address) {
                entry.insert(Called { session: watched.contact(now).session, has: None });
                recovery.deadline = now + ROLL_CALL;
            }
        }
        let ours = self.roster_number();
        let overdue = now >= recovery.deadline;
        match recovery.phase {
            RecoveryStep::Counting
                if overdue || recovery.nodes.values().all(|n| n.has.is_some()) =>
            {
                let known =
                    recovery.nodes.values().filter_map(|node| node.has).fold(ours, Ord::max);
                let last = known.generation.max(recovery.generation);
                let closed =
                    RosterNumber::first(last.checked_add(1).ok_or(RecoverError::Exhausted)?);
                self.install(now, Roster { number: closed, seats: Vec::new(), floor: Epoch(0) });
                recovery.phase = RecoveryStep::Closing(closed);
                recovery.deadline = now + ROLL_CALL;
            }
            RecoveryStep::Counting => {}
            RecoveryStep::Closing(closed) | RecoveryStep::Waiting(closed) if ours != closed => {
                return Err(RecoverError::Rival);
            }
            RecoveryStep::Closing(closed) => {
                let open =
                    recovery.nodes.iter().find(|(_, n)| n.has.is_some_and(|has| has != closed));
                match open {
                    Some((&address, _)) if overdue => return Err(RecoverError::Vanished(address)),
                    Some(_) => {}
                    None => {
                        recovery.phase = RecoveryStep::Waiting(closed);
                        recovery.deadline = now + HOLD;
                    }
                }
            }
            RecoveryStep::Waiting(closed) if overdue => {
                let floor = closed.base_epoch();
                let roster = Roster { number: closed.next(), seats: vec![self.seat()], floor };
                self.install(now, roster.clone());
                for (&address, _) in recovery.nodes.iter().filter(|(_, node)| node.has.is_some()) {
                    self.send(address.into(), LeaseBody::Roster(roster.clone()));
                }
                return Ok(true);
            }
            RecoveryStep::Waiting(_) => {}
        }

        recovery.next_call = now + ROLL_CALL_RETRY;
        let ours = Some(self.roster_number());
        for (&address, node) in recovery.nodes.iter_mut().filter(|(_, node)| node.has != ours) {
            self.send(Contact { address, session: node.session.take() }, LeaseBody::RollCall);
        }
        Ok(false)
    }
}
