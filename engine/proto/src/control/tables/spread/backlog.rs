//! Events that wait to be sent (E2, E5).

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    Id, Time,
    control::tables::{exchange::Scene, protocol::*},
    limits::route::{EVENT_AGE_MAX, EVENT_BYTES_MAX},
};

/// Why an event is queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    /// Nobody else will send it, so it is never pruned.
    Announce,
    /// Others flood it too.
    Relay,
    /// As `Relay`, and this node had not known the subject online before.
    RelayJoin,
}

#[derive(Debug)]
struct Queued {
    event: News,
    ground: Ground,
    since: Time,
}

/// At most one event for each node. Leaves come out first: a dead entry loses messages, and a
/// missing one only costs a hop.
#[derive(Debug, Default)]
pub struct Backlog {
    leaves: BTreeMap<Id, Queued>,
    others: BTreeMap<Id, Queued>,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.leaves.len() + self.others.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn holds_only_moves(&self) -> bool {
        self.leaves.is_empty() && self.others.values().all(|queued| queued.event.is_move())
    }

    pub fn fits_one_message(&self) -> bool {
        let all = self.leaves.values().chain(self.others.values());
        all.map(|queued| encoded_bytes(&queued.event)).sum::<usize>() <= EVENT_BYTES_MAX
    }

    /// Queues news of `subject`, folded into whatever waits about it. A full queue gives up a join
    /// or a move, which repair will bring.
    pub fn push(&mut self, scene: &Scene, subject: Id, event: News, ground: Ground) {
        let mut new = Queued { event, ground, since: scene.now };
        if let Some(old) = self.leaves.remove(&subject).or_else(|| self.others.remove(&subject)) {
            new.event = fold(old.event, new.event);
            let is_leave = matches!(new.event, News::Gone { .. });
            new.ground = match (old.ground, ground) {
                (Ground::RelayJoin, Ground::Relay) if is_leave => return,
                (_, Ground::Announce) => Ground::Announce,
                (old, _) => old,
            };
        }
        match new.event {
            News::Online(ref entry) if entry.is_owner() => self.others.insert(subject, new),
            News::Moved { .. } => self.others.insert(subject, new),
            // A router may have been an owner until now.
            News::Gone { .. } | News::Online(_) => self.leaves.insert(subject, new),
        };
        // With one event a node, it need be no longer than the table.
        while self.len() > scene.store.config().table_size() {
            self.others.pop_last().or_else(|| self.leaves.pop_last());
        }
    }

    /// Takes the events a message at a time.
    pub fn batches(&mut self, now: Time) -> impl Iterator<Item = Arc<[News]>> {
        let next = move || (!self.is_empty()).then(|| self.take(now, EVENT_BYTES_MAX));
        std::iter::from_fn(next).filter(|batch| !batch.is_empty())
    }

    /// Takes as many events as fit `bytes_max`, and at least one.
    pub fn take(&mut self, now: Time, bytes_max: usize) -> Arc<[News]> {
        let mut events = Vec::new();
        let mut bytes = 0;
        for class in [&mut self.leaves, &mut self.others] {
            while let Some(first) = class.first_entry() {
                let Queued { event, ground, since } = first.get();
                if *ground != Ground::Announce && now - *since > EVENT_AGE_MAX {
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
fn fold(old: News, new: News) -> News {
    use News::{Gone, Moved, Online};
    let keeps_old = match (&old, &new) {
        (Online(entry), &Moved { tag, start, moves }) if tag == entry.tag() => {
            if moves > entry.moves {
                return Online(entry.moved(start, moves));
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
