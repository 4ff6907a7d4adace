//! What must survive a crash, and how much of it is known to be on disk.

use super::{Ballot, Identity, Roster, RosterNumber, Seat};
use crate::{Epoch, Name, Timing, limits::lease::CEILING_STEP};

/// The fence layer's part of the state file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FenceState {
    /// This directory's disk ID, and the address at which it last ran.
    pub seat: Seat,
    /// The name under which it last ran, which format 1 did not store.
    pub name: Option<Name>,
    /// The newest roster known.
    pub roster: Option<Roster>,
    /// No epoch above this was ever reported as recorded here.
    pub ceiling: Epoch,
    /// The highest ballot promised for the next roster.
    pub promised: Option<Ballot>,
    /// The last proposal accepted for the next roster.
    pub accepted: Option<(Ballot, Roster)>,
}

impl FenceState {
    fn number(&self) -> RosterNumber {
        self.roster.as_ref().map_or_else(RosterNumber::default, |roster| roster.number)
    }

    /// The longest lease that a process which starts from this state waits out (A2).
    pub(super) fn longest(&self) -> Option<Timing> {
        let accepted = self.accepted.iter().map(|(_, roster)| roster);
        self.roster.iter().chain(accepted).map(Roster::longest).max()
    }
}

/// The state, which runs ahead of the disk, and the epoch counter that it covers.
#[derive(Clone, Debug, Hash)]
pub(super) struct Ledger {
    state: FenceState,
    high: Epoch,
    /// What the last write that succeeded has stored.
    stored: Option<FenceState>,
    /// What is being written.
    storing: Option<FenceState>,
    /// The least of `longest` over all that a crash could leave on the disk.
    waited_out: Option<Timing>,
    has_changed: bool,
    is_failing: bool,
}

impl Ledger {
    /// Continues from `stored`. That keeps its disk ID if the address or the name is the same (A1).
    pub fn open(stored: Option<FenceState>, me: &Identity) -> Ledger {
        let is_own = |state: &FenceState| {
            state.seat.address == me.address || state.name.as_ref().is_none_or(|it| *it == me.name)
        };
        let disk = (me.incarnation.0 >> 64) as u64 ^ me.incarnation.0 as u64;
        let mut state = FenceState {
            seat: Seat { disk, address: me.address },
            name: Some(me.name.clone()),
            roster: stored.as_ref().and_then(|state| state.roster.clone()),
            ceiling: stored.as_ref().map_or(Epoch(0), |state| state.ceiling),
            promised: None,
            accepted: None,
        };
        let stored = stored.filter(is_own);
        if let Some(own) = stored.clone() {
            (state.seat.disk, state.promised, state.accepted) =
                (own.seat.disk, own.promised, own.accepted);
        }
        let (high, waited_out) = (state.ceiling, stored.as_ref().and_then(FenceState::longest));
        let (has_changed, is_failing) = (true, false);
        let mut ledger =
            Ledger { state, high, stored, storing: None, waited_out, has_changed, is_failing };
        ledger.raise(high);
        ledger
    }

    pub fn state(&self) -> &FenceState {
        &self.state
    }

    pub fn number(&self) -> RosterNumber {
        self.state.number()
    }

    /// The highest epoch that this node may have heard of as a seat.
    pub fn high(&self) -> Epoch {
        self.high
    }

    /// The highest epoch that it will still know of after a crash.
    pub fn recorded(&self) -> Epoch {
        self.stored.as_ref().map_or(Epoch(0), |stored| stored.ceiling.min(self.high))
    }

    /// The longest lease that the next process on this directory would wait out, if any.
    pub fn waited_out(&self) -> Option<Timing> {
        self.waited_out
    }

    /// The state on disk, if it has the present roster.
    pub fn stored(&self) -> Option<&FenceState> {
        self.stored.as_ref().filter(|stored| stored.number() == self.number())
    }

    /// Whether the last write failed.
    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// Records `epoch`. The ceiling moves well before it is reached, so that nobody waits (A6).
    pub fn raise(&mut self, epoch: Epoch) {
        self.high = self.high.max(epoch);
        if self.high.0.saturating_add(CEILING_STEP / 2) > self.state.ceiling.0 {
            self.state.ceiling = Epoch(self.high.0.saturating_add(CEILING_STEP));
            self.has_changed = true;
        }
    }

    /// Moves to a newer roster (A3).
    pub fn adopt(&mut self, roster: Roster) {
        self.raise(roster.floor);
        self.state.roster = Some(roster);
        self.state.promised = None;
        self.state.accepted = None;
        self.has_changed = true;
    }

    /// Promises `ballot` and accepts `proposal`, unless a higher ballot was promised, which is
    /// then the error (C1).
    pub fn vote(&mut self, ballot: Ballot, proposal: Option<Roster>) -> Result<(), Ballot> {
        if let Some(promised) = self.state.promised.filter(|&promised| promised > ballot) {
            return Err(promised);
        }
        self.has_changed |= self.state.promised.replace(ballot) != Some(ballot);
        if let Some(roster) = proposal {
            self.has_changed |=
                self.state.accepted.as_ref().is_none_or(|(last, _)| *last != ballot);
            self.state.accepted = Some((ballot, roster));
        }
        Ok(())
    }

    pub fn needs_store(&self) -> bool {
        self.has_changed && self.storing.is_none()
    }

    pub fn begin_store(&mut self) -> FenceState {
        debug_assert!(self.storing.is_none(), "one write at a time");
        self.has_changed = false;
        self.waited_out = self.waited_out.min(self.state.longest());
        self.storing.insert(self.state.clone()).clone()
    }

    pub fn end_store(&mut self, has_succeeded: bool) {
        let Some(written) = self.storing.take() else { return };
        self.is_failing = !has_succeeded;
        self.has_changed |= self.is_failing;
        if has_succeeded {
            (self.waited_out, self.stored) = (written.longest(), Some(written));
        }
    }
}
