//! The state file as 0.1.0 wrote it, with no names, zones or lease.

use std::time::Duration;

use crate::{
    Epoch, Id, Name, Timing,
    control::{
        lease::{self, Ballot, RosterNumber, Seat},
        origin::Past,
        ring::Charter,
    },
    wire::form::{Disk, decode, fields},
};

/// The lease of every cluster of that release. Its nodes may have granted or won one just now.
const LEASE: Duration = Duration::from_secs(2);

struct StateFile {
    cluster_name: Name,
    charter: Charter,
    id: Option<Id>,
    start_count: u32,
    fence: Option<FenceState>,
    past: Past,
}

struct FenceState {
    seat: Seat,
    roster: Option<Roster>,
    ceiling: Epoch,
    promised: Option<Ballot>,
    accepted: Option<(Ballot, Roster)>,
}

struct Roster {
    number: RosterNumber,
    seats: Vec<Seat>,
    floor: Epoch,
}

fields! { Disk, Fixed:
    StateFile { cluster_name, charter, id, start_count, fence, past = Past::default() }
    FenceState { seat, roster, ceiling, promised, accepted }
    Roster { number, seats, floor }
}

pub fn read(body: &[u8]) -> Option<super::StateFile> {
    let StateFile { cluster_name, charter, id, start_count, fence, past } =
        decode::<Disk, _>(body)?;
    let timing = Timing::new(LEASE).ok()?;
    let upgrade = |Roster { number, seats, floor }| {
        let seats = Vec::from_iter(seats.into_iter().map(Into::into));
        lease::Roster { floor, ..lease::Roster::new(number, seats, timing) }
    };
    let fence = fence.map(|FenceState { seat, roster, ceiling, promised, accepted }| {
        let accepted = accepted.map(|(ballot, roster)| (ballot, upgrade(roster)));
        let roster = roster.map(upgrade);
        lease::FenceState { seat, name: None, roster, ceiling, promised, accepted }
    });
    let is_drained = false;
    Some(super::StateFile { cluster_name, charter, id, start_count, fence, past, is_drained })
}

#[test]
fn the_votes_of_format_1_carry_over_with_its_lease() {
    use super::File;

    let file = hex::decode(include_str!("format1.hex").trim()).unwrap();
    let fence = super::StateFile::decode(&file).unwrap().fence.unwrap();
    let (ballot, accepted) = fence.accepted.unwrap();
    assert_eq!((fence.ceiling, fence.promised.unwrap().round, ballot.round), (Epoch(900), 4, 3));
    for roster in [fence.roster.unwrap(), accepted] {
        assert_eq!(
            (roster.seats[0].seat, roster.seats.len(), roster.floor),
            (fence.seat, 2, Epoch(300))
        );
        assert_eq!([roster.timing.lease(), roster.earlier.lease()], [Duration::from_secs(2); 2]);
    }
}
