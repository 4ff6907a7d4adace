//! Which process runs at which address, and the messages that wait to learn it.

use std::{
    collections::{BTreeMap, VecDeque},
    net::SocketAddr,
    time::Duration,
};

use crate::{
    DropCounts, DropReason, Session, Time,
    limits::seal::{
        ADDRESSES_MAX, HANDSHAKE_LIFE, HELLO_RETRY, SILENCE_BEFORE_HELLO, WAITING_MESSAGES_MAX,
    },
    seal::Layer,
};

/// A message that no process at its address has been heard to take.
pub(super) struct Unsent {
    pub message: Vec<u8>,
    pub layer: Layer,
    since: Time,
    /// It went to the last known process, and is kept in case that one has been replaced.
    sent: bool,
}

#[derive(Default)]
struct Whereabouts {
    session: Option<Session>,
    /// When this node last sent to the address. `None` if it was only overheard.
    used: Option<Time>,
    /// When the first message since the last sign of life left.
    unanswered_since: Option<Time>,
    waiting: VecDeque<Unsent>,
    /// The challenge of the handshake under way.
    challenge: Option<u64>,
    last_hello: Option<Time>,
    /// When the next `Hello` is due, and the interval after that.
    retry: Option<(Time, Duration)>,
}

impl Whereabouts {
    fn unsent(&self) -> u64 {
        self.waiting.iter().filter(|waiting| !waiting.sent).count() as u64
    }

    /// Notes a `Hello` and returns its challenge, unless one left within `gap`.
    fn ask(&mut self, now: Time, gap: Duration, challenges: &mut u64) -> Option<u64> {
        if self.last_hello.is_some_and(|last| now < last + gap) {
            return None;
        }
        self.last_hello = Some(now);
        Some(*self.challenge.get_or_insert_with(|| {
            *challenges = challenges.wrapping_add(1);
            *challenges
        }))
    }
}

pub(super) struct AddressBook {
    entries: BTreeMap<SocketAddr, Whereabouts>,
    /// The last challenge used. It starts at the session, so no two processes share one.
    challenges: u64,
    next_timeout: Time,
}

impl AddressBook {
    pub fn new(me: Session) -> AddressBook {
        AddressBook { entries: BTreeMap::new(), challenges: me.0, next_timeout: Time::NEVER }
    }

    /// How many addresses are known, and how many messages are kept for them.
    pub fn lens(&self) -> (usize, usize) {
        (self.entries.len(), self.entries.values().map(|entry| entry.waiting.len()).sum())
    }

    /// Keeps a message for `address`. Returns the session to send it to now, if one is known, and
    /// the challenge of a `Hello` to send, if one is due.
    pub fn send(
        &mut self,
        now: Time,
        address: SocketAddr,
        message: &[u8],
        layer: Layer,
        drops: &mut DropCounts,
    ) -> (Option<Session>, Option<u64>) {
        if self.entries.len() >= ADDRESSES_MAX && !self.entries.contains_key(&address) {
            let oldest = self.entries.iter().min_by_key(|(_, entry)| entry.used).map(|(&a, _)| a);
            let evicted = oldest.and_then(|oldest| self.entries.remove(&oldest));
            drops.add(DropReason::NoSession, evicted.map_or(0, |entry| entry.unsent()));
        }
        let entry = self.entries.entry(address).or_default();
        entry.used = Some(now);
        entry.waiting.retain(|waiting| waiting.message != message);
        if entry.waiting.len() == WAITING_MESSAGES_MAX
            && entry.waiting.pop_front().is_some_and(|oldest| !oldest.sent)
        {
            drops.add(DropReason::NoSession, 1);
        }
        let sent = entry.session.is_some();
        entry.waiting.push_back(Unsent { message: message.to_vec(), layer, since: now, sent });
        let hello = if sent {
            let silent = now - *entry.unanswered_since.get_or_insert(now) >= SILENCE_BEFORE_HELLO;
            silent.then(|| entry.ask(now, SILENCE_BEFORE_HELLO, &mut self.challenges)).flatten()
        } else {
            let (due, _) = *entry.retry.get_or_insert((now + HELLO_RETRY, HELLO_RETRY * 2));
            self.next_timeout = self.next_timeout.min(due);
            entry.ask(now, HELLO_RETRY * 2, &mut self.challenges)
        };
        (entry.session, hello)
    }

    /// Someone says that another process runs at `address`. Returns a challenge to ask with.
    pub fn doubt(&mut self, now: Time, address: SocketAddr) -> Option<u64> {
        let entry = self.entries.get_mut(&address).filter(|entry| !entry.waiting.is_empty())?;
        entry.ask(now, HELLO_RETRY, &mut self.challenges)
    }

    /// The address that was asked with `challenge`. A host may answer from another one.
    pub fn asked_with(&self, challenge: u64) -> Option<SocketAddr> {
        let asked = self.entries.iter().find(|(_, entry)| entry.challenge == Some(challenge));
        asked.map(|(&address, _)| address)
    }

    /// `session` runs at `address`. Returns the messages that it has not been sent.
    pub fn learn(&mut self, now: Time, address: SocketAddr, session: Session) -> Vec<Unsent> {
        let Some(entry) = self.entries.get_mut(&address) else {
            if self.entries.len() < ADDRESSES_MAX / 2 {
                self.entries.insert(
                    address,
                    Whereabouts { session: Some(session), ..Whereabouts::default() },
                );
            }
            return Vec::new();
        };
        let old = std::mem::replace(
            entry,
            Whereabouts { session: Some(session), used: entry.used, ..Whereabouts::default() },
        );
        if old.session == Some(session) {
            return Vec::new();
        }
        let fresh = |waiting: &Unsent| !waiting.sent || now < waiting.since + HANDSHAKE_LIFE;
        old.waiting.into_iter().filter(fresh).collect()
    }

    /// Whatever runs at `address` is of no use. Returns how many messages never left.
    pub fn forget(&mut self, address: SocketAddr) -> u64 {
        self.entries.remove(&address).map_or(0, |entry| entry.unsent())
    }

    /// Drops what has waited too long, and returns each address to ask again, with its challenge.
    pub fn handle_timeout(&mut self, now: Time, drops: &mut DropCounts) -> Vec<(SocketAddr, u64)> {
        let mut hellos = Vec::new();
        if now < self.next_timeout {
            return hellos;
        }
        self.next_timeout = Time::NEVER;
        for (&address, entry) in &mut self.entries {
            let Some((due, interval)) = entry.retry else { continue };
            while entry.waiting.pop_front_if(|old| old.since + HANDSHAKE_LIFE <= now).is_some() {
                drops.add(DropReason::NoSession, 1);
            }
            let Some(oldest) = entry.waiting.front().map(|waiting| waiting.since) else {
                entry.retry = None;
                continue;
            };
            let due = if due <= now {
                hellos.extend(
                    entry.ask(now, HELLO_RETRY, &mut self.challenges).map(|asked| (address, asked)),
                );
                entry.retry = Some((now + interval, (interval * 2).min(HANDSHAKE_LIFE / 2)));
                now + interval
            } else {
                due
            };
            self.next_timeout = self.next_timeout.min(due).min(oldest + HANDSHAKE_LIFE);
        }
        hellos
    }

    pub fn next_timeout(&self) -> Time {
        self.next_timeout
    }
}
