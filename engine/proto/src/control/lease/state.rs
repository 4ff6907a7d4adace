//! What must survive a crash.

use std::net::SocketAddr;

use super::{Ballot, Roster, RosterNumber, Seat};
use crate::{Epoch, Incarnation, limits::lease::CEILING_STEP};

/// The fence layer's part of the state file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FenceState {
    /// This directory's disk ID, and the address at which it was drawn.
    pub seat: Seat,
    /// The newest roster known.
    pub roster: Option<Roster>,
    /// No epoch above this was ever reported as recorded here.
    pub ceiling: Epoch,
    /// The highest ballot promised for the next roster.
    pub promised: Option<Ballot>,
    /// The last proposal accepted for the next roster.
    pub accepted: Option<(Ballot, Roster)>,
}

/// The stored state, and the epoch counter that it covers.
#[derive(Clone, Debug, Hash)]
pub(super) struct Ledger {
    state: FenceState,
    high: Epoch,
    unsynced: bool,
}

impl Ledger {
    /// Continues from `stored`, under a new disk ID unless that was written at `address` (A1).
    pub fn open(
        stored: Option<FenceState>,
        address: SocketAddr,
        incarnation: Incarnation,
    ) -> Ledger {
        let seat = Seat { disk: (incarnation.0 >> 64) as u64 ^ incarnation.0 as u64, address };
        let (roster, ceiling) = match stored {
            Some(state) if state.seat.address == address => {
                return Ledger { high: state.ceiling, state, unsynced: false };
            }
            Some(moved) => (moved.roster, moved.ceiling),
            None => (None, Epoch(0)),
        };
        let state = FenceState { seat, roster, ceiling, promised: None, accepted: None };
        Ledger { state, high: ceiling, unsynced: true }
    }

    pub fn state(&self) -> &FenceState {
        &self.state
    }

    pub fn number(&self) -> RosterNumber {
        self.state.roster.as_ref().map_or_else(RosterNumber::default, |roster| roster.number)
    }

    /// The highest epoch that this node may have recorded.
    pub fn high(&self) -> Epoch {
        self.high
    }

    /// Records `epoch` (A6).
    pub fn raise(&mut self, epoch: Epoch) {
        self.high = self.high.max(epoch);
        if self.high > self.state.ceiling {
            self.state.ceiling = Epoch(self.high.0.saturating_add(CEILING_STEP));
            self.unsynced = true;
        }
    }

    /// Moves to a newer roster (A3).
    pub fn adopt(&mut self, roster: Roster) {
        self.raise(roster.floor);
        self.state.roster = Some(roster);
        self.state.promised = None;
        self.state.accepted = None;
        self.unsynced = true;
    }

    /// Promises `ballot` and accepts `proposal`, unless a higher ballot was promised, which is
    /// then the error (C1).
    pub fn vote(&mut self, ballot: Ballot, proposal: Option<Roster>) -> Result<(), Ballot> {
        if let Some(promised) = self.state.promised.filter(|&promised| promised > ballot) {
            return Err(promised);
        }
        self.unsynced |= self.state.promised.replace(ballot) != Some(ballot);
        if let Some(roster) = proposal {
            self.unsynced |= self.state.accepted.as_ref().is_none_or(|(last, _)| *last != ballot);
            self.state.accepted = Some((ballot, roster));
        }
        Ok(())
    }

    pub fn poll_store(&mut self) -> Option<FenceState> {
        std::mem::take(&mut self.unsynced).then(|| self.state.clone())
    }
}
