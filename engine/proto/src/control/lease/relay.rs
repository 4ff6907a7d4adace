//! A seat's passing on of renewals, in batches, and of what every seat made of them (N9).

use std::collections::VecDeque;

use super::{Renewal, Renewed, Tempo, Ticket, office::Office, roster::Tally};
use crate::{
    Contact, Session, Time,
    limits::lease::{BATCH_MAX, BATCHES_MAX},
};

#[derive(Clone, Debug, Hash)]
struct Asker {
    contact: Contact,
    ticket: Ticket,
    refused: u16,
}

#[derive(Clone, Debug, Hash)]
struct Batch {
    id: u32,
    askers: Vec<Asker>,
    answered: u16,
    /// When it is sent, answered or given up.
    due: Time,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct Relay {
    gathering: Option<Batch>,
    sent: VecDeque<Batch>,
    last_id: u32,
    due: Time,
}

impl Relay {
    /// Its batches are numbered apart from those of an earlier process.
    pub fn new(me: Session) -> Relay {
        let last_id = fastrand::Rng::with_seed(me.0).u32(..);
        Relay { gathering: None, sent: VecDeque::new(), last_id, due: Time::NEVER }
    }

    /// Answers are counted by place in the roster, so what was asked under the old one is dropped.
    pub fn change_roster(&mut self) {
        (self.gathering, self.sent, self.due) = (None, VecDeque::new(), Time::NEVER);
    }

    /// Takes a renewal. The batch leaves early if it has as many as are `expected`.
    pub fn ask(
        &mut self,
        now: Time,
        office: &mut Office,
        (contact, ticket): (Contact, Ticket),
        expected: usize,
    ) {
        let batch = self.gathering.get_or_insert_with(|| {
            self.last_id = self.last_id.wrapping_add(1);
            let due = now + office.timing().gather();
            Batch { id: self.last_id, askers: Vec::new(), answered: 0, due }
        });
        batch.askers.push(Asker { contact, ticket, refused: 0 });
        self.due = self.due.min(batch.due);
        if batch.askers.len() >= expected.min(BATCH_MAX) {
            self.send(now, office);
        }
    }

    fn send(&mut self, now: Time, office: &mut Office) {
        let Some(batch @ Batch { id, .. }) = self.gathering.take() else { return };
        let tickets: Vec<_> = batch.askers.iter().map(|asker| asker.ticket).collect();
        for seat in office.panel.homes(now, office.quorum().all()) {
            office.send_renewal(seat, Renewal::Batch { id, tickets: tickets.clone() });
        }
        if self.sent.len() == BATCHES_MAX {
            self.sent.pop_front();
        }
        let due = now + office.timing().fallback();
        self.sent.push_back(Batch { due, ..batch });
        self.due = self.due.min(due);
    }

    /// Takes the answer of the seat at `places` to a batch.
    pub fn vouch(&mut self, now: Time, office: &Office, id: u32, places: u16, refused: &[u8]) {
        let (quorum, grace) = (office.quorum(), office.timing().gather());
        let Some(batch) = self.sent.iter_mut().find(|batch| batch.id == id) else { return };
        let places = places & quorum.all() & !batch.answered;
        batch.answered |= places;
        for &index in refused {
            batch
                .askers
                .get_mut(usize::from(index))
                .into_iter()
                .for_each(|it| it.refused |= places);
        }
        if batch.answered == quorum.all() {
            batch.due = now;
        } else if quorum.is_met([Tally::at_home(batch.answered)]) {
            batch.due = batch.due.min(now + grace);
        }
        self.due = self.due.min(batch.due);
    }

    /// Sends the batches and the answers that are due.
    pub fn advance(&mut self, now: Time, office: &mut Office, tempo: Tempo) {
        if self.gathering.as_ref().is_some_and(|batch| now >= batch.due) {
            self.send(now, office);
        }
        self.sent.retain(|batch| {
            if now >= batch.due && office.quorum().is_met([Tally::at_home(batch.answered)]) {
                for &Asker { contact, ticket: Ticket { holder, seq, .. }, refused } in &batch.askers
                {
                    let granted = batch.answered & !refused;
                    let renewed = Renewed { holder, seq, granted, refused, tempo };
                    office.send_renewal(contact, Renewal::Answer(renewed));
                }
            }
            now < batch.due
        });
        let batches = self.gathering.iter().chain(&self.sent);
        self.due = batches.map(|batch| batch.due).fold(Time::NEVER, Time::min);
    }

    pub fn poll_timeout(&self) -> Time {
        self.due
    }

    pub fn len(&self) -> usize {
        self.sent.len()
    }
}
