//! Sending messages against the budget, and requests until they are answered.

use std::{collections::VecDeque, mem::discriminant};

use super::{Budget, Purpose};
use crate::{
    Contact, Peer, Time,
    control::tables::protocol::*,
    limits::route::{OUTBOX_MAX, REQUESTS_MAX, RESEND_INTERVAL, TRIES},
    support::{Backoff, Retry},
};

/// Who was asked, why, and the answer if one came.
pub type Concluded = (Peer, Purpose, Option<Response>);

#[derive(Debug)]
struct Pending {
    ticket: u16,
    to: Peer,
    query: Query,
    purpose: Purpose,
    retry: Retry,
}

#[derive(Debug)]
pub struct Courier {
    budget: Budget,
    outbox: VecDeque<(Contact, TableMessage)>,
    overflow: u64,
    /// Unanswered requests, the first due first.
    pending: VecDeque<Pending>,
    last_ticket: u16,
}

impl Courier {
    pub fn new(budget: Budget) -> Courier {
        let (outbox, pending) = Default::default();
        Courier { budget, outbox, overflow: 0, pending, last_ticket: 0 }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn budget_mut(&mut self) -> &mut Budget {
        &mut self.budget
    }

    pub fn outbox_len(&self) -> usize {
        self.outbox.len()
    }

    pub fn unanswered(&self) -> impl Iterator<Item = &Purpose> {
        self.pending.iter().map(|pending| &pending.purpose)
    }

    pub fn due(&self) -> Time {
        self.pending.front().map_or(Time::NEVER, |first| first.retry.due())
    }

    pub fn poll_transmit(&mut self) -> Option<(Contact, TableMessage)> {
        self.outbox.pop_front()
    }

    pub fn take_overflow(&mut self) -> u64 {
        std::mem::take(&mut self.overflow)
    }

    pub fn send(&mut self, now: Time, to: Contact, message: TableMessage) {
        if self.outbox.len() < OUTBOX_MAX {
            self.budget.spend(now, message.wire_bytes());
            self.outbox.push_back((to, message));
        } else {
            self.overflow += 1;
        }
    }

    /// Sends `query`, unless too many of its kind are unanswered. Probes of one node are merged.
    pub fn ask(&mut self, now: Time, to: Peer, query: Query, purpose: Purpose) {
        let is_alike = |other: &Purpose| discriminant(other) == discriminant(&purpose);
        if let Purpose::Copy(ring) = purpose {
            // One at a time, so that an answer is always to the copy's present state.
            self.cancel(|other| matches!(*other, Purpose::Copy(of) if of == ring));
        }
        if let Some(old) =
            self.pending.iter_mut().find(|old| old.to == to && is_alike(&old.purpose))
            && let (Purpose::Probe(earlier), &Purpose::Probe(silence)) =
                (&mut old.purpose, &purpose)
        {
            *earlier = silence.max(*earlier);
            if matches!(query, Query::Probe(Some(_))) {
                old.query = query;
            }
        } else if self.unanswered().filter(|other| is_alike(other)).count() < REQUESTS_MAX {
            self.last_ticket = self.last_ticket.wrapping_add(1);
            let retry = Retry::new(now, Backoff::steady(RESEND_INTERVAL));
            self.try_once(now, Pending { ticket: self.last_ticket, to, query, purpose, retry });
        }
    }

    pub fn cancel(&mut self, is_moot: impl Fn(&Purpose) -> bool) {
        self.pending.retain(|pending| !is_moot(&pending.purpose));
    }

    /// Sends again what is due, up to a request that has had all its tries.
    pub fn resend(&mut self, now: Time) -> Option<Concluded> {
        while let Some(pending) = self.pending.pop_front_if(|first| first.retry.due() <= now) {
            if pending.retry.tries() == TRIES.into() {
                return Some((pending.to, pending.purpose, None));
            }
            self.try_once(now, pending);
        }
        None
    }

    pub fn take_reply(&mut self, from: Contact, ticket: u16, reply: Response) -> Option<Concluded> {
        let is_from = |peer: Peer| from.session.is_none_or(|session| session == peer.session);
        let place = self.pending.iter().position(|old| old.ticket == ticket && is_from(old.to))?;
        self.pending.remove(place).map(|pending| (pending.to, pending.purpose, Some(reply)))
    }

    fn try_once(&mut self, now: Time, mut pending: Pending) {
        let request = TableMessage::Request(pending.ticket, pending.query.clone());
        self.send(now, pending.to.contact(), request);
        pending.retry.poll(now);
        self.pending.push_back(pending);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Id, Session, control::tables::exchange::Silence};

    #[test]
    fn what_finds_the_outbox_full_is_counted_once() {
        let to = Contact { address: ([10, 0, 0, 1], 7420).into(), session: None };
        let mut courier = Courier::new(Budget::new(1000));
        for _ in 0..OUTBOX_MAX + 3 {
            courier.send(Time::ZERO, to, TableMessage::Reply(0, Response::Accepted));
        }
        assert_eq!(courier.outbox_len(), OUTBOX_MAX);
        assert_eq!([courier.take_overflow(), courier.take_overflow()], [3, 0]);
    }

    #[test]
    fn probes_of_one_node_share_their_tries_and_keep_the_graver_verdict() {
        let address = ([10, 0, 0, 1], 7420).into();
        let peer = Peer { id: Id::ONE, session: Session(1), address, shards: 1 };
        let mut courier = Courier::new(Budget::new(1000));
        for silence in [Silence::Nothing, Silence::Announce, Silence::Lost] {
            courier.ask(Time::ZERO, peer, Query::Probe(None), Purpose::Probe(silence));
        }
        let outcome = (0..TRIES).find_map(|_| courier.resend(courier.due()));
        assert!(matches!(outcome, Some((_, Purpose::Probe(Silence::Announce), None))));
        assert_eq!((courier.outbox_len(), courier.due()), (TRIES.into(), Time::NEVER));
    }
}
