//! Asking a node whether it is still in the ring, before a doubtful route to it is used (M6).
//!
//! An answer is good for less time than a leaver lingers. So however old a table is, no message
//! goes to a process that has left, and one that has crashed gets them only for a moment.

use std::net::SocketAddr;

use super::{
    Shard, message::Leg, outbox::Destination, queue::Lanes, reach::Questions, shard_of,
    waiting::Wait,
};
use crate::{
    DropReason, Endpoint, Id, Occupancy, Session, Time,
    limits::{
        ring::LINGER,
        shard::{CHECK_LIFE, CHECK_PATIENCE, CHECK_RENEWAL, CHECKS_MAX},
    },
    snapshot::Hop,
    support::Table,
    wire::frame::{Caller, Context, Fields, Frame, Pieces, Trail, kind},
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

/// What this shard has heard from the nodes that it had doubts about.
pub(super) struct Checks {
    nodes: Table<Check>,
}

impl Checks {
    pub fn new() -> Checks {
        Checks { nodes: Table::new(CHECKS_MAX) }
    }

    fn of(&mut self, session: Session) -> &mut Check {
        let node = Endpoint { session, shard: 0 };
        if self.nodes.peek(node).is_none() {
            self.nodes.insert(node, Check::default(), |_, _| {});
        }
        self.nodes.get(node).expect("it was just added")
    }

    /// Forgets the nodes that no message has needed since the last call.
    pub fn trim(&mut self) {
        self.nodes.sweep(|_, _| {});
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy { name: "route_checks", len: self.nodes.len(), bound: CHECKS_MAX }
    }
}

enum Verdict {
    Present,
    Awaited,
    Silent,
}

impl Shard {
    /// `hop` if its node has answered lately, or else the best way round the silent ones.
    /// `None` if the message must wait for an answer.
    #[inline(never)]
    pub(super) fn checked_hop(&mut self, key: Id, hop: Hop) -> Option<Hop> {
        let mut detours = self.snapshot.routes.detours(key);
        let mut hop = hop;
        loop {
            match self.check(key, hop.peer()) {
                Verdict::Present => return Some(hop),
                Verdict::Awaited => return None,
                Verdict::Silent => hop = detours.next(&self.snapshot.routes)?,
            }
        }
    }

    /// Asks peer `index` if that is due, and says whether it can take a message for `key`.
    fn check(&mut self, key: Id, index: usize) -> Verdict {
        let (now, routes) = (self.now, &self.snapshot.routes);
        if !routes.is_doubted(index) {
            return Verdict::Present;
        }
        let peer = &routes.peers()[index];
        let check = self.checks.of(peer.session);
        if now >= check.ask_at {
            check.ask_at = now + CHECK_PATIENCE;
            check.asked_since.get_or_insert(now);
            let slot = self.outbox.peer_slot(peer, shard_of(key, peer.shards));
            let asked_at = now.as_nanos().to_le_bytes();
            let frame = Pieces::new(kind::CHECK, 0, &asked_at);
            // With no room it goes unanswered, and is asked again.
            _ = self.outbox.push_frame(slot, &self.run, Leg::Across, frame);
        }
        if now < check.good_until {
            return Verdict::Present;
        }
        check.waiting.set(key, true);
        match check.asked_since {
            Some(since) if now - since >= CHECK_PATIENCE => Verdict::Silent,
            _ => Verdict::Awaited,
        }
    }

    /// Tries the data port with the same question, if that is due. The shards share the port, so
    /// the first does it for all.
    pub(super) fn try_reach(&mut self) {
        let witnesses = if self.config.index == 0 { &self.snapshot.witnesses[..] } else { &[] };
        let Some(Questions { to, is_deaf }) = self.reach.poll(self.now, witnesses) else { return };
        let asked_at = self.now.as_nanos().to_le_bytes();
        self.run.begin(Context { trail: Trail::default(), entry: self.me, caller: Caller::Local });
        for witness in to {
            let slot = self.outbox.peer_slot(witness, 0);
            let frame = Pieces::new(kind::CHECK, is_deaf.into(), &asked_at);
            _ = self.outbox.push_frame(slot, &self.run, Leg::Across, frame);
        }
    }

    /// Answers another node's question, unless this one has no part of the ring.
    pub(super) fn answer_check(
        &mut self,
        from: Endpoint,
        address: SocketAddr,
        frame: Frame<'_>,
    ) -> Result<(), DropReason> {
        let asked_at: [u8; 8] = Fields(frame.body).array()?;
        self.reach.note_question(self.now, frame.small == 1);
        if !self.snapshot.held.is_empty() {
            let slot = self.outbox.slot(Destination::Peer(from, address));
            let answer = Pieces::new(kind::PRESENT, 0, &asked_at);
            _ = self.outbox.push_frame(slot, &self.run, Leg::Across, answer);
        }
        Ok(())
    }

    /// Takes an answer. It counts from the question, since it may have been long on its way.
    pub(super) fn take_presence(
        &mut self,
        session: Session,
        frame: Frame<'_>,
    ) -> Result<(), DropReason> {
        let asked_at = Time::from_nanos(Fields(frame.body).u64()?).min(self.now);
        self.reach.settle(self.now);
        let check = self.checks.of(session);
        if asked_at + CHECK_LIFE > check.good_until.max(self.now) {
            let answered = Check {
                good_until: asked_at + CHECK_LIFE,
                ask_at: asked_at + CHECK_RENEWAL,
                ..Check::default()
            };
            let lanes = std::mem::replace(check, answered).waiting;
            self.waiting.release_lanes(Wait::Check, lanes);
        }
        Ok(())
    }
}
