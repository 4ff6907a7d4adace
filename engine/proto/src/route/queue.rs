//! Events that wait to be sent (E2, E5).

use std::{collections::BTreeMap, sync::Arc};

use super::{Entry, Event, message::encoded_bytes};
use crate::{
    Id, Time,
    limits::route::{EVENT_AGE_MAX, EVENT_BYTES_MAX},
};

/// Why an event is queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    /// Nobody else will send it, so it is never pruned.
    Announce,
    /// Others flood it too.
    Relay,
    /// As `Relay`, and this node had not known the subject online before.
    RelayJoin,
}

#[derive(Debug)]
struct Waiting {
    event: Event,
    duty: Duty,
    since: Time,
}

/// At most one event for each node. Leaves come out first: a dead entry loses messages, and a
/// missing one only costs a hop.
#[derive(Debug, Default)]
pub(super) struct Queue {
    leaves: BTreeMap<Id, Waiting>,
    others: BTreeMap<Id, Waiting>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.leaves.len() + self.others.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn fits_one_message(&self) -> bool {
        let mut bytes = 0;
        self.leaves.values().chain(self.others.values()).all(|waiting| {
            bytes += encoded_bytes(&waiting.event);
            bytes <= EVENT_BYTES_MAX
        })
    }

    /// Queues news of `subject`, folded into whatever waits about it. A full queue gives up a join
    /// or a move, which repair will bring.
    pub fn push(&mut self, now: Time, subject: Id, event: Event, duty: Duty, bound: usize) {
        let mut new = Waiting { event, duty, since: now };
        if let Some(old) = self.leaves.remove(&subject).or_else(|| self.others.remove(&subject)) {
            new.event = fold(old.event, new.event);
            let is_leave = matches!(new.event, Event::Gone { .. });
            new.duty = match (old.duty, duty) {
                (Duty::RelayJoin, Duty::Relay) if is_leave => return,
                (_, Duty::Announce) => Duty::Announce,
                (old, _) => old,
            };
        }
        match new.event {
            Event::Online(ref entry) if entry.is_owner() => self.others.insert(subject, new),
            Event::Moved { .. } => self.others.insert(subject, new),
            // A router may have been an owner until now.
            Event::Gone { .. } | Event::Online(_) => self.leaves.insert(subject, new),
        };
        while self.len() > bound {
            self.others.pop_last().or_else(|| self.leaves.pop_last());
        }
    }

    /// Takes as many events as fit one message.
    pub fn take(&mut self, now: Time) -> Arc<[Event]> {
        self.take_up_to(now, EVENT_BYTES_MAX)
    }

    /// Takes as many events as fit `bytes_max`, and at least one.
    pub fn take_up_to(&mut self, now: Time, bytes_max: usize) -> Arc<[Event]> {
        let mut events = Vec::new();
        let mut bytes = 0;
        for class in [&mut self.leaves, &mut self.others] {
            while let Some(first) = class.first_entry() {
                let Waiting { event, duty, since } = first.get();
                if *duty != Duty::Announce && now - *since > EVENT_AGE_MAX {
                    first.remove();
                    continue;
                }
                bytes += encoded_bytes(event);
                if bytes > bytes_max && !events.is_empty() {
                    return events.into();
                }
                events.push(first.remove().event);
            }
        }
        events.into()
    }
}

/// The one event that says as much as both.
fn fold(old: Event, new: Event) -> Event {
    use Event::{Gone, Moved, Online};
    let keeps_old = match (&old, &new) {
        (Online(entry), &Moved { tag, start, moves }) if tag == entry.tag() => {
            if moves > entry.moves {
                return Online(Arc::new(Entry { start, moves, ..Entry::clone(entry) }));
            }
            true
        }
        (&Moved { tag, start, moves }, Online(entry)) if tag == entry.tag() => {
            return fold(new, Moved { tag, start, moves });
        }
        (Online(old), Online(new)) => (old.life, old.moves) >= (new.life, new.moves),
        (Online(old), Gone { life, .. }) => old.life > *life,
        (Gone { life, .. }, Online(new)) => *life >= new.life,
        (Gone { life: old, .. }, Gone { life: new, .. }) => old >= new,
        (Moved { tag, moves, .. }, Moved { tag: new_tag, moves: new_moves, .. }) => {
            tag == new_tag && moves >= new_moves
        }
        (_, Moved { .. }) => true,
        (Moved { .. }, _) => false,
    };
    if keeps_old { old } else { new }
}
