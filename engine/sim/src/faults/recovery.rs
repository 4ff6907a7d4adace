//! The operator, who acts only in the cases that the guarantees name. A cluster that stays down for
//! any other reason is a violation.

use std::{collections::BTreeMap, ops::AddAssign};

use ringway_proto::{
    Time, Unready,
    control::{
        Fatal, Node, Status,
        lease::{Arbiter, Roster, Seat},
    },
};
use serde::Serialize;

use crate::{HostId, World};

/// Recoveries by their cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Recoveries {
    /// A majority of the arbiters' disks was wiped, or went with a host that never came back.
    pub disks_lost: u64,
    /// The only arbiter kept its disk and changed its address.
    pub sole_arbiter_moved: u64,
    /// Some arbiters' disks were lost, and too many of the others had moved to vouch for each other.
    pub lost_and_moved: u64,
}

impl Recoveries {
    /// Those in which most of the arbiters' disks were whole.
    pub fn needless(&self) -> u64 {
        self.sole_arbiter_moved + self.lost_and_moved
    }

    /// All of them.
    pub fn total(&self) -> u64 {
        self.disks_lost + self.needless()
    }

    /// Counts a recovery from `roster`, of which the `disks` that are left make no quorum.
    fn count(&mut self, roster: &Roster, disks: &[Seat]) {
        let lists = || [&roster.seats, &roster.outgoing].into_iter();
        let is_whole = |arbiter: &&Arbiter| disks.iter().any(|it| it.disk == arbiter.seat.disk);
        let is_lost = |list: &Vec<Arbiter>| list.iter().filter(is_whole).count() * 2 < list.len();
        let has_moved = |list: &Vec<Arbiter>| list.len() == 1 && !disks.contains(&list[0].seat);
        *match () {
            () if roster.seats.is_empty() || lists().any(is_lost) => &mut self.disks_lost,
            () if lists().any(has_moved) => &mut self.sole_arbiter_moved,
            () => &mut self.lost_and_moved,
        } += 1;
    }
}

impl AddAssign for Recoveries {
    fn add_assign(&mut self, other: Recoveries) {
        self.disks_lost += other.disks_lost;
        self.sole_arbiter_moved += other.sole_arbiter_moved;
        self.lost_and_moved += other.lost_and_moved;
    }
}

#[derive(Default)]
pub(super) struct Operator {
    recoveries: Recoveries,
}

impl Operator {
    pub fn recoveries(&self) -> Recoveries {
        self.recoveries
    }

    /// Looks at each cluster in which nobody serves and no quorum runs. Returns the stopped arbiters
    /// to start if those would do, and otherwise recovers it. `None` if there is no such cluster.
    pub fn attend(
        &mut self,
        world: &mut World,
        statuses: &[(HostId, Status)],
    ) -> Option<Vec<HostId>> {
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        for entry @ (_, status) in statuses {
            clusters.entry(status.cluster.map(|(id, _)| id.0)).or_default().push(entry);
        }
        let mut to_start = None;
        for nodes in clusters.values() {
            let fences = || nodes.iter().filter_map(|(host, _)| world.node(*host).fence());
            let rosters = fences().filter_map(|fence| fence.roster());
            let roster = rosters.max_by_key(|roster| roster.number).cloned();
            let deaf = nodes.iter().find(|(_, it)| it.unready == Some(Unready::NoQuorum));
            let mut disks: Vec<_> = fences().map(|fence| fence.state().seat).collect();
            let Some((roster, &&(survivor, _))) = roster.zip(deaf) else { continue };
            if roster.is_quorum(disks.clone()) || nodes.iter().any(|(_, it)| it.unready.is_none()) {
                continue;
            }
            let stopped = stopped_arbiters(world, &roster);
            disks.extend(stopped.iter().map(|&(_, seat)| seat));
            let to_start = to_start.get_or_insert_with(Vec::new);
            if roster.is_quorum(disks.clone()) {
                to_start.extend(stopped.iter().map(|&(host, _)| host));
            } else {
                self.recover(world, survivor, &roster, &disks);
            }
        }
        to_start
    }

    fn recover(&mut self, world: &mut World, survivor: HostId, roster: &Roster, disks: &[Seat]) {
        let generation = self.recoveries.total() as u16;
        self.recoveries.count(roster, disks);
        // What `ringway recover` asks of its operator.
        for host in world.hosts() {
            if !world.is_running(host) {
                world.wipe(host);
            }
        }
        world.note(format_args!("recover on n{survivor}, from {roster:?} with {disks:?}"));
        world.call(survivor, move |node, now| node.recover(now, Some(generation)));
    }
}

/// The hosts that have a seat on their disks and run no process.
fn stopped_arbiters(world: &World, roster: &Roster) -> Vec<(HostId, Seat)> {
    let seat_of = |host: HostId| {
        let state = world[host].disk.state.as_deref();
        let node = Node::new(Time::ZERO, world[host].config.clone(), state, None).ok()?;
        let seat = node.fence()?.state().seat;
        roster.places().any(|arbiter| arbiter.seat.disk == seat.disk).then_some((host, seat))
    };
    let stopped = world.hosts().filter(|&host| !world.is_running(host));
    let all: Vec<_> = stopped.filter_map(seat_of).collect();
    // Of several copies, the operator starts those that the roster names.
    let is_named = |seat: &Seat| roster.places().any(|arbiter| arbiter.seat == *seat);
    let has_named = |disk| all.iter().any(|(_, seat)| seat.disk == disk && is_named(seat));
    all.iter().copied().filter(|(_, seat)| is_named(seat) || !has_named(seat.disk)).collect()
}

/// The host whose copy of a disk made `host` exit.
pub(super) fn twin_of(world: &World, host: HostId) -> Option<HostId> {
    let Some(Err(Fatal::DuplicateId(twin))) = world[host].exit else { return None };
    world.host_at(twin)
}

#[cfg(test)]
mod tests {
    use ringway_proto::Timing;

    use super::*;

    #[test]
    fn each_recovery_is_counted_under_its_cause() {
        let seat = |disk, port| Seat { disk, address: ([127, 0, 0, 1], port).into() };
        let mut recoveries = Recoveries::default();
        let mut count = |seats: u64, disks: &[Seat]| {
            let seats = (0..seats).map(|disk| seat(disk, disk as u16).into()).collect();
            recoveries.count(&Roster::new(Default::default(), seats, Timing::DEFAULT), disks);
        };
        count(3, &[seat(0, 0)]);
        count(1, &[seat(0, 9)]);
        count(3, &[seat(0, 0), seat(1, 9)]);
        let one_of_each = Recoveries { disks_lost: 1, sole_arbiter_moved: 1, lost_and_moved: 1 };
        assert_eq!((recoveries, recoveries.needless()), (one_of_each, 2));
    }
}
