//! Asking a node whether it is still in the ring, before a doubtful route to it is used (M6).
//!
//! An answer is good for less time than a leaver lingers. So however old a table is, no message
//! goes to a process that has left, and one that has crashed gets them only for a moment.

use crate::{
    Endpoint, Id, Occupancy, Session, Time,
    data::queue::Lanes,
    limits::{
        ring::LINGER,
        shard::{CHECK_LIFE, CHECK_PATIENCE, CHECK_RENEWAL, CHECKS_MAX},
    },
    support::Table,
};

const _: () = assert!(2 * CHECK_LIFE.as_millis() <= LINGER.as_millis());

#[derive(Default)]
struct Check {
    /// The node may be sent messages until then.
    good_until: Time,
    /// When it was first asked since its last answer.
    asked_since: Option<Time>,
    /// No question goes out before then.
    ask_at: Time,
    /// Where messages wait for its answer.
    waiting: Lanes,
}

pub(super) enum Checked {
    Present,
    Awaited,
    Silent,
}

/// What this shard has heard from the nodes that it had doubts about.
pub(in crate::data) struct Checks {
    nodes: Table<Check>,
}

impl Checks {
    pub fn new() -> Checks {
        Checks { nodes: Table::new(CHECKS_MAX) }
    }

    fn of(&mut self, session: Session) -> &mut Check {
        self.nodes.get_or(Endpoint { session, shard: 0 }, Check::default)
    }

    /// Says whether `node` can take a message for `key`, and has `ask` ask it if that is due.
    pub(super) fn check(
        &mut self,
        now: Time,
        node: Session,
        key: Id,
        ask: impl FnOnce(),
    ) -> Checked {
        let check = self.of(node);
        if now >= check.ask_at {
            check.ask_at = now + CHECK_PATIENCE;
            check.asked_since.get_or_insert(now);
            ask();
        }
        if now < check.good_until {
            return Checked::Present;
        }
        check.waiting.set(key, true);
        match check.asked_since {
            Some(since) if now - since >= CHECK_PATIENCE => Checked::Silent,
            _ => Checked::Awaited,
        }
    }

    /// Takes an answer, and returns the lanes that waited for it. It counts from the question,
    /// since it may have been long on its way.
    pub fn take_answer(&mut self, now: Time, node: Session, asked_at: Time) -> Lanes {
        let (check, asked_at) = (self.of(node), asked_at.min(now));
        let (good_until, ask_at) = (asked_at + CHECK_LIFE, asked_at + CHECK_RENEWAL);
        if good_until <= check.good_until.max(now) {
            return Lanes::default();
        }
        std::mem::replace(check, Check { good_until, ask_at, ..Check::default() }).waiting
    }

    /// Forgets the nodes that no message has needed since the last call.
    pub fn trim(&mut self) {
        self.nodes.sweep(|_, _| {});
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy { name: "route_checks", len: self.nodes.len(), bound: CHECKS_MAX }
    }
}
