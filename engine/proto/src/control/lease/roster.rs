//! Who the arbiters are, and how many of them make a quorum (Q1, Q2).

use std::{fmt, net::SocketAddr, ops::BitOr};

use crate::{Epoch, Incarnation, Name, Timing, limits::lease::SEATS_MAX};

/// One data directory at one address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Seat {
    /// Drawn when the directory is first used.
    pub disk: u64,
    /// The advertised control address.
    pub address: SocketAddr,
}

impl fmt::Debug for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}@{}", self.disk >> 48, self.address)
    }
}

/// A seat, and the node that has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Arbiter {
    /// What its votes and grants belong to.
    pub seat: Seat,
    /// Its name, which format 1 did not store.
    pub name: Option<Name>,
    /// Its zone, if it has one.
    pub zone: Option<Name>,
}

impl From<Seat> for Arbiter {
    fn from(seat: Seat) -> Arbiter {
        Arbiter { seat, name: None, zone: None }
    }
}

/// For people: the name and the address.
impl fmt::Display for Arbiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} ({})", self.seat.address),
            None => self.seat.address.fmt(f),
        }
    }
}

/// Orders rosters. The default is below every real one, and stands for having none.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RosterNumber {
    /// Rises with each recovery.
    pub generation: u16,
    /// Rises with each change.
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

/// The arbiters of a cluster, and the leases that they grant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Roster {
    /// Its place in the line of rosters.
    pub number: RosterNumber,
    /// The seats, oldest first. There are none during a recovery.
    pub seats: Vec<Arbiter>,
    /// While the seats change, those of the roster before. A quorum must be one of both lists.
    pub outgoing: Vec<Arbiter>,
    /// Tenures that start under this roster get epochs above this.
    pub floor: Epoch,
    /// The lease under this roster.
    pub timing: Timing,
    /// The lease under the roster before.
    pub earlier: Timing,
}

impl Roster {
    /// A roster that owes nothing to an earlier one.
    pub fn new(number: RosterNumber, seats: Vec<Arbiter>, timing: Timing) -> Roster {
        Roster { number, seats, outgoing: Vec::new(), floor: Epoch(0), timing, earlier: timing }
    }

    /// The seats and then the outgoing ones. A seat that is in both lists has two places.
    pub fn places(&self) -> impl Iterator<Item = &Arbiter> {
        self.seats.iter().chain(&self.outgoing)
    }

    /// Whether the nodes with these disks and addresses are a quorum.
    pub fn is_quorum(&self, nodes: impl IntoIterator<Item = Seat>) -> bool {
        self.quorum().is_met(nodes.into_iter().map(|node| self.tally(node)))
    }

    /// The longest lease that may be running while this roster is the newest.
    pub fn longest(&self) -> Timing {
        self.timing.max(self.earlier)
    }

    /// The places for which `sender` speaks (A1).
    pub(super) fn tally(&self, sender: Seat) -> Tally {
        let mut tally = Tally::default();
        for (place, Arbiter { seat, .. }) in self.places().enumerate() {
            if seat.disk == sender.disk {
                tally.present |= 1 << place;
                tally.at_home |= u16::from(seat.address == sender.address) << place;
            }
        }
        tally
    }

    pub(super) fn quorum(&self) -> Quorum {
        Quorum { seats: self.seats.len(), outgoing: self.outgoing.len() }
    }

    pub(super) fn is_well_formed(&self) -> bool {
        let is_sound = |list: &[Arbiter]| {
            let repeats = |(index, one): (usize, &Arbiter)| {
                list[..index].iter().any(|earlier| earlier.seat.disk == one.seat.disk)
            };
            list.len() <= SEATS_MAX && !list.iter().enumerate().any(repeats)
        };
        is_sound(&self.seats) && is_sound(&self.outgoing) && self.number.admits(self.floor)
    }
}

/// Some places of a roster, one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Tally {
    /// Those for which their disk has spoken, from any address.
    pub present: u16,
    /// Those for which it has spoken from the address in the roster.
    pub at_home: u16,
}

const _: () = assert!(2 * SEATS_MAX <= u16::BITS as usize);

impl Tally {
    pub fn at_home(places: u16) -> Tally {
        Tally { present: places, at_home: places }
    }

    pub fn is_empty(self) -> bool {
        self.present == 0
    }
}

impl BitOr for Tally {
    type Output = Tally;
    fn bitor(self, other: Tally) -> Tally {
        Tally { present: self.present | other.present, at_home: self.at_home | other.at_home }
    }
}

/// The sizes of a roster's two lists.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(super) struct Quorum {
    seats: usize,
    outgoing: usize,
}

impl Quorum {
    /// Whether these places together are a quorum.
    pub fn is_met(self, by: impl IntoIterator<Item = Tally>) -> bool {
        let tally = by.into_iter().fold(Tally::default(), BitOr::bitor);
        self.lists().all(|(places, size)| {
            let count = |bits: u16| (bits & places).count_ones() as usize;
            // A seat that has moved may be a copy, so one seat in common would not be enough.
            let wide = size - size / 2 + 1;
            count(tally.at_home) >= majority(size) || count(tally.present) >= wide
        })
    }

    /// How many of these seats, which are at home, could fail and leave a quorum.
    pub fn spare(self, places: u16) -> usize {
        let spare = |(list, size): (u16, usize)| {
            ((places & list).count_ones() as usize).saturating_sub(majority(size))
        };
        self.lists().map(spare).min().unwrap_or(0)
    }

    /// Every place.
    pub fn all(self) -> u16 {
        (1 << (self.seats + self.outgoing)) - 1
    }

    fn lists(self) -> impl Iterator<Item = (u16, usize)> {
        let seats = (1 << self.seats) - 1;
        let outgoing = (self.outgoing > 0).then_some((self.all() - seats, self.outgoing));
        [(seats, self.seats)].into_iter().chain(outgoing)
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

#[test]
fn two_quorums_share_two_seats_or_one_that_is_at_home_in_both() {
    for seats in 0..=SEATS_MAX {
        let quorum = Quorum { seats, outgoing: 0 };
        let subsets = |of: u16| (0..=of).filter(move |part| part & !of == 0);
        let tallies = subsets(quorum.all())
            .flat_map(|present| subsets(present).map(move |at_home| Tally { present, at_home }));
        let quorums: Vec<_> = tallies.filter(|&tally| quorum.is_met([tally])).collect();
        assert_eq!(quorums.is_empty(), seats == 0);
        for (one, other) in quorums.iter().flat_map(|a| quorums.iter().map(move |b| (a, b))) {
            let shared = (one.present & other.present).count_ones();
            assert!(shared >= 2 || one.at_home & other.at_home != 0, "{one:?} {other:?}");
        }
    }
}
