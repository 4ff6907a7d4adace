//! Requests: sending them until they are answered, and answering those of others.

use std::{collections::VecDeque, mem, sync::Arc};

use super::{Tables, lookup::Lookup, probe::Silence};
use crate::{
    Contact, Id, Peer, Range, Time,
    limits::route::{REQUESTS_MAX, RESEND_INTERVAL, TRIES},
    route::{Event, Message, Reply, Request, Stage, Wave},
};

/// What to do with the answer, or without it.
#[derive(Debug)]
pub(super) enum Purpose {
    Probe(Silence),
    Offer { ring: u8, stage: Stage, events: Arc<[Event]>, failed: Vec<Id> },
    Span { wave: Wave, span: Range, failures: usize },
    Copy { ring: u8 },
    Lookup(Lookup),
    Watch,
    Witness,
}

impl Purpose {
    pub const KINDS: usize = 7;

    fn carries_events(&self) -> bool {
        matches!(self, Purpose::Offer { .. } | Purpose::Span { .. })
    }
}

#[derive(Debug)]
struct Pending {
    ticket: u16,
    to: Peer,
    request: Request,
    purpose: Purpose,
    tries: u8,
    due: Time,
}

/// Unanswered requests, the first due first.
#[derive(Debug, Default)]
pub(super) struct Requests {
    pending: VecDeque<Pending>,
    last_ticket: u16,
}

impl Requests {
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    pub fn due(&self) -> Time {
        self.pending.front().map_or(Time::NEVER, |first| first.due)
    }

    pub fn carries_events(&self) -> bool {
        self.pending.iter().any(|pending| pending.purpose.carries_events())
    }

    pub fn keep_only_events(&mut self) {
        self.pending.retain(|pending| pending.purpose.carries_events());
    }

    /// Forgets the requests that only made sense for the regions as they were.
    pub fn cancel_copies_and_lookups(&mut self) {
        self.pending.retain(|pending| {
            !matches!(pending.purpose, Purpose::Copy { .. } | Purpose::Lookup(_))
        });
    }

    pub fn cancel_copy(&mut self, of: u8) {
        self.pending
            .retain(|pending| !matches!(pending.purpose, Purpose::Copy { ring } if ring == of));
    }

    /// The probe that is under way to `peer`.
    pub fn probe_of(&mut self, peer: Peer) -> Option<(&mut Request, &mut Silence)> {
        self.pending.iter_mut().find_map(|pending| match &mut pending.purpose {
            Purpose::Probe(silence) if pending.to == peer => Some((&mut pending.request, silence)),
            _ => None,
        })
    }
}

impl Tables {
    /// Sends `request`, unless too many of its kind are unanswered.
    pub(super) fn request(&mut self, to: Peer, request: Request, purpose: Purpose) {
        let kind = mem::discriminant(&purpose);
        let pending = self.requests.pending.iter();
        if pending.filter(|other| mem::discriminant(&other.purpose) == kind).count() < REQUESTS_MAX
        {
            let ticket = self.requests.last_ticket.wrapping_add(1);
            self.requests.last_ticket = ticket;
            self.try_request(Pending { ticket, to, request, purpose, tries: 0, due: self.now });
        }
    }

    fn try_request(&mut self, mut pending: Pending) {
        self.send(pending.to.contact(), Message::Request(pending.ticket, pending.request.clone()));
        pending.tries += 1;
        pending.due = self.now + RESEND_INTERVAL;
        self.requests.pending.push_back(pending);
    }

    pub(super) fn resend_requests(&mut self) {
        let now = self.now;
        while let Some(pending) = self.requests.pending.pop_front_if(|first| first.due <= now) {
            if pending.tries < TRIES {
                self.try_request(pending);
            } else {
                self.conclude(pending, None);
            }
        }
    }

    pub(super) fn handle_reply(&mut self, from: Contact, ticket: u16, reply: Reply) {
        let is_answered = |pending: &Pending| {
            pending.ticket == ticket
                && from.session.is_none_or(|session| session == pending.to.session)
        };
        let place = self.requests.pending.iter().position(is_answered);
        if let Some(pending) = place.and_then(|place| self.requests.pending.remove(place)) {
            self.conclude(pending, Some(reply));
        }
    }

    fn conclude(&mut self, Pending { to, purpose, .. }: Pending, reply: Option<Reply>) {
        match (purpose, reply) {
            (Purpose::Probe(silence), reply) => self.conclude_probe(to, silence, reply),
            (Purpose::Copy { ring }, reply) => self.continue_copy(ring, to, reply),
            (Purpose::Lookup(lookup), reply) => self.continue_lookup(lookup, to, reply),
            (Purpose::Watch, reply) => self.conclude_watch(to, reply),
            (Purpose::Witness, Some(Reply::State(Event::Online(entry)))) => {
                self.watch.hear_witness(to, Some(&entry))
            }
            (Purpose::Witness, _) => self.watch.hear_witness(to, None),
            (_, Some(Reply::Accepted)) => {}
            (Purpose::Offer { ring, stage, events, failed }, _) => {
                self.offer(ring, stage, events, [failed, vec![to.id]].concat())
            }
            (Purpose::Span { wave, span, failures }, _) => {
                self.take_over(&wave, span, to, failures)
            }
        }
    }

    pub(super) fn answer(&mut self, from: Contact, request: Request) -> Reply {
        let ring = match &request {
            Request::Probe(_) | Request::Watch(_) | Request::Shape => 0,
            Request::Collect(ring, ..) | Request::Find { ring, .. } => *ring,
            Request::Span(wave, ..) => wave.ring,
            Request::Recall(scope) | Request::Fetch(scope, ..) => scope.ring,
        };
        match request {
            Request::Probe(rumour) => self.handle_probe(rumour),
            Request::Watch(tag) => self.handle_watch(tag),
            _ if !self.is_member || ring >= self.config.ring_count() => Reply::Refused,
            Request::Collect(ring, stage, events) => self.handle_collect(ring, stage, &events),
            Request::Span(wave, start, end) => self.handle_span(&wave, Range::new(start.0, end.0)),
            Request::Shape => self.shape(),
            Request::Recall(scope) => self.handle_recall(scope),
            Request::Fetch(scope, start, saved) => self.handle_fetch(scope, start.0, &saved),
            Request::Find { ring, target, count, neighbour } => {
                self.note_holder(from);
                self.handle_find(ring, target.0, count, neighbour)
            }
        }
    }
}
