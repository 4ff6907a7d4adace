//! The operator who runs `ringway recover`, and why that was needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    ops::AddAssign,
};

use ringway_proto::{Unready, control::Status};
use serde::Serialize;

use crate::{HostId, World};

/// Recoveries by their cause. Only the first cause should call for one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Recoveries {
    /// A majority of the arbiters' disks was wiped, or went with a host that never came back.
    pub disks_lost: u64,
    /// Exactly half were, while the number of seats was even.
    pub half_of_the_disks_lost: u64,
    /// An arbiter kept its disk and changed its address.
    pub arbiter_moved: u64,
    /// An arbiter left gracefully, and took its seat along.
    pub arbiter_left: u64,
    /// An arbiter gave way to a copy of its disk.
    pub arbiter_copied: u64,
    /// None of these.
    pub unexplained: u64,
}

impl Recoveries {
    /// Those in which most of the arbiters' disks were whole.
    pub fn needless(&self) -> u64 {
        self.half_of_the_disks_lost
            + self.arbiter_moved
            + self.arbiter_left
            + self.arbiter_copied
            + self.unexplained
    }

    /// All of them.
    pub fn total(&self) -> u64 {
        self.disks_lost + self.needless()
    }

    fn count(&mut self, seats: &[Seat]) {
        let lost = seats.iter().filter(|&&seat| seat == Seat::DiskLost).count();
        *match () {
            () if 2 * lost > seats.len() => &mut self.disks_lost,
            () if 2 * lost == seats.len() && lost > 0 => &mut self.half_of_the_disks_lost,
            () if seats.contains(&Seat::Moved) => &mut self.arbiter_moved,
            () if seats.contains(&Seat::Left) => &mut self.arbiter_left,
            () if seats.contains(&Seat::Copied) => &mut self.arbiter_copied,
            () => &mut self.unexplained,
        } += 1;
    }
}

impl AddAssign for Recoveries {
    fn add_assign(&mut self, other: Recoveries) {
        self.disks_lost += other.disks_lost;
        self.half_of_the_disks_lost += other.half_of_the_disks_lost;
        self.arbiter_moved += other.arbiter_moved;
        self.arbiter_left += other.arbiter_left;
        self.arbiter_copied += other.arbiter_copied;
        self.unexplained += other.unexplained;
    }
}

/// What has become of the node that had a seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seat {
    InPlace,
    DiskLost,
    Moved,
    Left,
    Copied,
}

#[derive(Default)]
pub(super) struct Operator {
    /// For each address, the host that last had a seat there, or else the first that was there.
    seats: BTreeMap<SocketAddr, (HostId, Seat)>,
    recoveries: Recoveries,
}

impl Operator {
    pub fn recoveries(&self) -> Recoveries {
        self.recoveries
    }

    /// Notes who has which seat. Call it before anything happens to disks or addresses.
    pub fn look(&mut self, world: &World) {
        for host in world.hosts() {
            let seat = self.seats.entry(world.address(host)).or_insert((host, Seat::InPlace));
            if world.is_running(host) && world.status(host).arbiter {
                *seat = (host, Seat::InPlace);
            }
        }
    }

    pub fn note_lost_disk(&mut self, host: HostId) {
        self.seats_of(host).for_each(|seat| *seat = Seat::DiskLost);
    }

    pub fn note_move(&mut self, host: HostId) {
        let in_place = self.seats_of(host).filter(|seat| **seat == Seat::InPlace);
        in_place.for_each(|seat| *seat = Seat::Moved);
    }

    fn seats_of(&mut self, host: HostId) -> impl Iterator<Item = &mut Seat> {
        self.seats.values_mut().filter(move |(had, _)| *had == host).map(|(_, seat)| seat)
    }

    /// Recovers the cluster if it has lost its majority, and returns whether it had.
    pub fn recover_if_needed(&mut self, world: &mut World, statuses: &[(HostId, Status)]) -> bool {
        let survivors = without_majority(world, statuses);
        for (survivor, status) in &survivors {
            self.look(world);
            let seats: Vec<_> = status.arbiters.iter().map(|at| self.seat(world, at)).collect();
            let generation = self.recoveries.total() as u16;
            self.recoveries.count(&seats);
            // What `ringway recover` asks of its operator.
            for host in world.hosts() {
                if !world.is_running(host) {
                    world.wipe(host);
                    self.note_lost_disk(host);
                }
            }
            world.note(format_args!("recover on n{survivor}, whose seats are {seats:?}"));
            world.call(*survivor, move |node, now| node.recover(now, Some(generation)));
        }
        !survivors.is_empty()
    }

    fn seat(&self, world: &World, address: &SocketAddr) -> Seat {
        let (host, seat) = self.seats[address];
        match (seat, &world[host].exit) {
            (Seat::InPlace, Some(Ok(()))) => Seat::Left,
            (Seat::InPlace, Some(Err(_))) => Seat::Copied,
            _ => seat,
        }
    }
}

/// A node of each cluster in which nobody has a quorum, and whose own roster truly lacks a majority.
fn without_majority<'a>(
    world: &World,
    statuses: &'a [(HostId, Status)],
) -> Vec<&'a (HostId, Status)> {
    let lost = |(_, status): &&(HostId, Status)| {
        let mut cluster = statuses.iter().filter(|(_, other)| other.cluster == status.cluster);
        let seated = cluster.clone().filter(|&&(host, ref other)| {
            other.arbiter && status.arbiters.contains(&world.address(host))
        });
        status.unready == Some(Unready::NoQuorum)
            && seated.count() * 2 <= status.arbiters.len()
            && cluster.all(|(_, other)| other.unready.is_some())
    };
    let mut clusters = BTreeSet::new();
    let is_first =
        |(_, status): &&(HostId, Status)| clusters.insert(status.cluster.map(|(id, _)| id.0));
    statuses.iter().filter(lost).filter(is_first).collect()
}

#[cfg(test)]
mod tests {
    use super::{Seat::*, *};

    #[test]
    fn only_a_lost_majority_of_disks_is_a_good_reason() {
        let mut recoveries = Recoveries::default();
        recoveries.count(&[DiskLost, DiskLost, Moved]);
        assert_eq!((recoveries.total(), recoveries.needless()), (1, 0));
        recoveries.count(&[DiskLost, InPlace]);
        recoveries.count(&[DiskLost, Moved, InPlace]);
        recoveries.count(&[Left]);
        recoveries.count(&[Copied]);
        recoveries.count(&[DiskLost, InPlace, InPlace]);
        let one_of_each = Recoveries {
            disks_lost: 1,
            half_of_the_disks_lost: 1,
            arbiter_moved: 1,
            arbiter_left: 1,
            arbiter_copied: 1,
            unexplained: 1,
        };
        assert_eq!((recoveries, recoveries.needless()), (one_of_each, 5));
    }
}
