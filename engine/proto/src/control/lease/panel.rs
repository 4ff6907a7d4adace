//! What one node has heard of each seat.

use std::{net::SocketAddr, time::Duration};

use super::{Arbiter, Claim, Roster, Seat, Stance};
use crate::{Contact, Session, Time, Timing};

#[derive(Clone, Debug, Hash)]
pub(super) struct Watched {
    pub seat: Seat,
    /// The process last heard there, and when.
    session: Option<(Session, Time)>,
    doubted_until: Time,
    /// Its last grant, direct or relayed. Claims prove less: a node may send and not receive.
    answered: Option<Time>,
    /// That or word of one, or else when the watch began.
    silent_since: Time,
    /// It has left a renewal unanswered, and has granted nothing since.
    is_shunned: bool,
    /// Another address at which its disk runs.
    away: Option<Sighting>,
    pub leaving_since: Option<Time>,
    pub is_willing: bool,
}

#[derive(Clone, Copy, Debug, Hash)]
struct Sighting {
    /// With a session only if this node has heard from there itself.
    contact: Contact,
    at: Time,
}

impl Watched {
    /// Another process than the last may be a dead one, whose datagram is late. So for a `lease`
    /// messages go to whichever has the address.
    fn hear(&mut self, now: Time, session: Session, lease: Duration) {
        let last = self.session.replace((session, now));
        if last.is_some_and(|(last, _)| last != session) {
            self.doubted_until = now + lease;
        }
    }

    /// After a silence another process may have the seat, so the session is not trusted for long.
    fn contact(&self, now: Time, trust: Duration) -> Contact {
        let session =
            self.session.filter(|&(_, heard)| (self.doubted_until..heard + trust).contains(&now));
        Contact { address: self.seat.address, session: session.map(|(session, _)| session) }
    }
}

/// The places of the roster, in its order.
#[derive(Clone, Debug, Hash)]
pub(super) struct Panel {
    places: Vec<Watched>,
    timing: Timing,
}

impl Default for Panel {
    fn default() -> Panel {
        Panel { places: Vec::new(), timing: Timing::DEFAULT }
    }
}

impl Panel {
    pub fn follow(&mut self, now: Time, roster: &Roster) {
        let watch = |&Arbiter { seat, .. }: &Arbiter| {
            self.places.iter().find(|watched| watched.seat == seat).cloned().unwrap_or(Watched {
                seat,
                session: None,
                doubted_until: Time::ZERO,
                answered: None,
                silent_since: now,
                is_shunned: false,
                away: None,
                leaving_since: None,
                is_willing: true,
            })
        };
        (self.places, self.timing) = (roster.places().map(watch).collect(), roster.timing);
    }

    pub fn places(&self) -> &[Watched] {
        &self.places
    }

    fn among(&mut self, places: u16) -> impl Iterator<Item = &mut Watched> {
        let chosen = move |(place, watched)| (places >> place & 1 == 1).then_some(watched);
        self.places.iter_mut().enumerate().filter_map(chosen)
    }

    fn those(&self, test: impl Fn(&Watched) -> bool) -> u16 {
        self.places.iter().rev().fold(0, |bits, watched| bits << 1 | u16::from(test(watched)))
    }

    /// Notes where a disk runs. Without a `session` that is hearsay.
    pub fn note_sender(&mut self, now: Time, sender: Seat, session: Option<Session>) {
        let contact = Contact { address: sender.address, session };
        for watched in self.places.iter_mut().filter(|it| it.seat.disk == sender.disk) {
            if watched.seat == sender {
                session.into_iter().for_each(|it| watched.hear(now, it, self.timing.lease()));
            } else if session.is_some()
                || watched.away.is_none_or(|last| now >= last.at + self.timing.lease())
            {
                watched.away = Some(Sighting { contact, at: now });
            }
        }
    }

    /// Notes the process that speaks for these places.
    pub fn note_session(&mut self, now: Time, places: u16, session: Session) {
        let lease = self.timing.lease();
        self.among(places).for_each(|watched| watched.hear(now, session, lease));
    }

    pub fn note_answer(&mut self, now: Time, places: u16) {
        for watched in self.among(places) {
            (watched.answered, watched.silent_since, watched.is_shunned) = (Some(now), now, false);
        }
    }

    pub fn note_claim(&mut self, now: Time, places: u16, claim: &Claim) {
        for watched in self.among(places) {
            let since = watched.leaving_since.unwrap_or(now);
            watched.leaving_since = (claim.stance == Stance::Leaving).then_some(since);
            watched.is_willing = claim.seating.is_willing;
        }
    }

    /// Another seat has heard from these, so only this node's links to them are down.
    pub fn excuse(&mut self, now: Time, places: u16) {
        self.among(places).for_each(|watched| watched.silent_since = now);
    }

    pub fn shun(&mut self, relay: SocketAddr) {
        let there = self.places.iter_mut().filter(|watched| watched.seat.address == relay);
        there.for_each(|watched| watched.is_shunned = true);
    }

    fn has_answered(&self, now: Time, watched: &Watched, within: Duration) -> bool {
        watched.answered.is_some_and(|answered| now < answered + within)
    }

    /// The places that have just answered.
    pub fn answering(&self, now: Time) -> u16 {
        self.those(|watched| self.has_answered(now, watched, self.timing.lately()))
    }

    /// The places that have answered within the silence allowed.
    pub fn heard(&self, now: Time) -> u16 {
        self.those(|watched| self.has_answered(now, watched, self.timing.seat_silence()))
    }

    /// The places that are due to be replaced for their silence.
    pub fn silent(&self, now: Time) -> u16 {
        self.those(|watched| now >= watched.silent_since + self.timing.seat_silence())
    }

    /// The places whose nodes are up, as far as is known, and want to keep them.
    pub fn staying(&self, now: Time) -> u16 {
        self.those(|it| it.leaving_since.is_none() && it.is_willing) & !self.silent(now)
    }

    fn sighting(&self, now: Time, watched: &Watched) -> Option<Contact> {
        let sighting = watched.away.filter(|seen| now < seen.at + self.timing.seat_silence())?;
        let session = sighting.contact.session.filter(|_| now < sighting.at + self.timing.lease());
        Some(Contact { session, ..sighting.contact })
    }

    /// The seats that have spoken to this node from other addresses.
    pub fn whereabouts(&self, now: Time) -> Vec<Seat> {
        let seen = |watched: &Watched| {
            let Contact { address, .. } = self.sighting(now, watched)?;
            watched.away?.contact.session.map(|_| Seat { address, ..watched.seat })
        };
        self.places.iter().filter_map(seen).collect()
    }

    /// Each seat's address, and where it may have moved to.
    pub fn contacts(&self, now: Time) -> Vec<Contact> {
        let away = self.places.iter().filter_map(|watched| self.sighting(now, watched));
        let homes = self.places.iter().map(|watched| watched.contact(now, self.timing.lease()));
        distinct(away.chain(homes))
    }

    /// The addresses in the roster, for the places that are among `places`. Seats take turns at
    /// relaying, so their sessions are trusted for longer here.
    pub fn homes(&self, now: Time, places: u16) -> Vec<Contact> {
        let chosen = self.places.iter().enumerate().filter(|(place, _)| places >> place & 1 == 1);
        distinct(chosen.map(|(_, watched)| watched.contact(now, self.timing.percent(300))))
    }

    /// The seat whose turn it is to relay, or else the next that works.
    pub fn relay(&self, now: Time, turn: usize) -> Option<Contact> {
        let working = self.answering(now) & self.those(|watched| !watched.is_shunned);
        let count = self.places.len();
        let mut order = (0..count).map(|step| (turn % count + step) % count);
        self.homes(now, 1 << order.find(|place| working >> place & 1 == 1)?).pop()
    }
}

fn distinct(contacts: impl Iterator<Item = Contact>) -> Vec<Contact> {
    contacts.fold(Vec::new(), |mut all, contact| {
        if all.iter().all(|earlier| earlier.address != contact.address) {
            all.push(contact);
        }
        all
    })
}
