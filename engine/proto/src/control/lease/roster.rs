//! Who the arbiters are.

use std::{fmt, net::SocketAddr};

use crate::{Epoch, Incarnation, limits::lease::SEATS_MAX};

/// One data directory at one address: what a vote belongs to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Seat {
    /// Drawn when the directory is first used at this address.
    pub disk: u64,
    /// The advertised control address.
    pub address: SocketAddr,
}

impl Seat {
    /// Whether a process with this disk and address may speak for `seat` (A1).
    pub(super) fn is(self, seat: Seat) -> bool {
        self.disk == seat.disk && self.address == seat.address
    }
}

impl fmt::Debug for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}@{}", self.disk >> 48, self.address)
    }
}

/// Orders rosters. The default is below every real one, and stands for having none.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RosterNumber {
    /// Rises with each recovery.
    pub generation: u16,
    /// Rises with each change of seats.
    pub version: u64,
}

impl RosterNumber {
    /// The number of a generation's first roster.
    pub(super) fn first(generation: u16) -> RosterNumber {
        RosterNumber { generation, version: 1 }
    }

    pub(super) fn next(self) -> RosterNumber {
        RosterNumber { version: self.version.saturating_add(1), ..self }
    }

    /// The lowest epoch of this generation.
    pub(super) fn base_epoch(self) -> Epoch {
        Epoch(u64::from(self.generation) << 48)
    }

    /// Whether `epoch` is from this generation or an earlier one.
    pub(super) fn admits(self, epoch: Epoch) -> bool {
        epoch.0 >> 48 <= u64::from(self.generation)
    }
}

impl fmt::Debug for RosterNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}", self.generation, self.version)
    }
}

/// The arbiters of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Roster {
    /// Its place in the line of rosters.
    pub number: RosterNumber,
    /// The seats, oldest first. There are none during a recovery.
    pub seats: Vec<Seat>,
    /// Tenures that start under this roster get epochs above this.
    pub floor: Epoch,
}

impl Roster {
    pub(super) fn is_well_formed(&self) -> bool {
        let repeats = |(index, seat): (usize, &Seat)| {
            self.seats[..index].iter().any(|earlier| earlier.address == seat.address)
        };
        self.seats.len() <= SEATS_MAX
            && self.number.admits(self.floor)
            && !self.seats.iter().enumerate().any(repeats)
    }
}

/// The fewest of `seats` that are more than half.
pub(super) fn majority(seats: usize) -> usize {
    seats / 2 + 1
}

/// Ranks attempts to decide the next roster. No two processes use the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ballot {
    /// Above every round that the proposer has seen.
    pub round: u64,
    /// The proposer.
    pub proposer: Incarnation,
}
