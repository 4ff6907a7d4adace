//! What one node has heard of each seat, and which change of seats that calls for (C2, C5).

use super::{Roster, Seat, holds::Holds, roster::majority};
use crate::{
    Contact, Session, Time,
    limits::lease::{HEARD_LATELY, LEASE, SEAT_SILENCE, SEATS_MAX, SEATS_TARGET_MAX},
};

#[derive(Clone, Debug, Hash)]
pub(super) struct Watched {
    pub seat: Seat,
    /// The process last heard there, and when.
    pub session: Option<(Session, Time)>,
    /// Its last grant. Claims prove less: a node may send while it cannot receive.
    pub answered: Option<Time>,
    /// Its last grant or word of one, or else when the watch began.
    pub silent_since: Time,
    pub leaving: bool,
}

impl Watched {
    /// After a silence another process may have the seat, so the session is not trusted for long.
    pub fn contact(&self, now: Time) -> Contact {
        let session = self.session.filter(|&(_, heard)| now < heard + LEASE);
        Contact { address: self.seat.address, session: session.map(|(session, _)| session) }
    }

    fn answers(&self, now: Time) -> bool {
        self.answered.is_some_and(|answered| now < answered + HEARD_LATELY)
    }

    fn is_silent(&self, now: Time) -> bool {
        now >= self.silent_since + SEAT_SILENCE
    }

    fn stays(&self, now: Time) -> bool {
        !self.leaving && !self.is_silent(now)
    }
}

/// A change that a seat would like to see.
#[derive(Clone, Debug, Hash)]
pub(super) struct Step {
    /// The seats afterwards.
    pub seats: Vec<Seat>,
    /// The node to be seated.
    pub newcomer: Option<Contact>,
    /// The place of the seat to be removed for its silence.
    pub suspect: Option<usize>,
}

/// The seats, in the roster's order.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Panel(pub Vec<Watched>);

impl Panel {
    pub fn follow(&mut self, now: Time, roster: &Roster) {
        let watch = |&seat: &Seat| {
            let new =
                Watched { seat, session: None, answered: None, silent_since: now, leaving: false };
            self.0.iter().find(|watched| watched.seat == seat).cloned().unwrap_or(new)
        };
        self.0 = roster.seats.iter().map(watch).collect();
    }

    pub fn position(&self, seat: Seat) -> Option<usize> {
        self.0.iter().position(|watched| seat.is(watched.seat))
    }

    pub fn failures_tolerated(&self, now: Time) -> usize {
        let answering = self.0.iter().filter(|watched| watched.answers(now)).count();
        answering.saturating_sub(majority(self.0.len()))
    }

    /// One bit for each seat that has answered this node itself within the silence allowed.
    pub fn heard(&self, now: Time) -> u8 {
        let heard = |watched: &Watched| watched.answered.is_some_and(|at| now < at + SEAT_SILENCE);
        self.0.iter().rev().fold(0, |bits, watched| bits << 1 | u8::from(heard(watched)))
    }

    /// Whether any node is known to be staying.
    pub fn anyone_stays(&self, now: Time, holds: &Holds) -> bool {
        self.0.iter().any(|watched| watched.stays(now))
            || holds.claimants(now).any(|claimant| !claimant.leaving)
    }

    /// The next step towards a roster that fits the cluster.
    pub fn plan(&self, now: Time, holds: &Holds, rng: &mut fastrand::Rng) -> Option<Step> {
        let seats = || self.0.iter().enumerate();
        if let Some((place, _)) = seats().find(|(_, watched)| watched.is_silent(now)) {
            return self.removal(now, place).map(|step| Step { suspect: Some(place), ..step });
        }

        // A handful of the other nodes settles both the target and whom to seat.
        let (mut others, mut candidates) = (Vec::new(), Vec::new());
        for claimant in holds.claimants(now).filter(|claimant| !claimant.leaving) {
            let address = claimant.seat.address;
            if self.0.iter().any(|watched| watched.seat.address == address) {
                continue;
            }
            if others.len() < SEATS_TARGET_MAX && !others.contains(&address) {
                others.push(address);
            }
            if claimant.eligible && now < claimant.heard + HEARD_LATELY {
                candidates.push(claimant);
            }
            if candidates.len() >= SEATS_TARGET_MAX && others.len() >= SEATS_TARGET_MAX {
                break;
            }
        }
        let staying = self.0.iter().filter(|watched| watched.stays(now)).count();
        let target = match staying + others.len() {
            0 => return None,
            1..=2 => 1,
            3..=4 => 3,
            _ => SEATS_TARGET_MAX,
        };

        if staying < target && self.0.len() < SEATS_MAX && !candidates.is_empty() {
            let chosen = candidates.swap_remove(rng.usize(..candidates.len()));
            let mut seats: Vec<Seat> = self.0.iter().map(|watched| watched.seat).collect();
            seats.push(chosen.seat);
            let session = Some(chosen.incarnation.session());
            let newcomer = Some(Contact { address: chosen.seat.address, session });
            return Some(Step { seats, newcomer, suspect: None });
        }
        // With no staying seat, a leaver that goes only hands the wait to another leaver.
        let leavers =
            seats().filter(|(_, w)| w.leaving && (staying > 0 || self.0.len() == SEATS_MAX));
        // A surplus seat that has gone quiet goes first, and otherwise the newest.
        let surplus = seats().filter(|_| staying > target).max_by_key(|(_, w)| !w.answers(now));
        leavers.chain(surplus).find_map(|(place, _)| self.removal(now, place))
    }

    /// The step that removes one seat, unless the rest would lack a live majority.
    fn removal(&self, now: Time, place: usize) -> Option<Step> {
        let mut rest = self.0.clone();
        rest.remove(place);
        let answering = rest.iter().filter(|watched| watched.answers(now)).count();
        let seats = rest.iter().map(|watched| watched.seat).collect();
        (answering >= majority(rest.len())).then_some(Step { seats, newcomer: None, suspect: None })
    }
}
