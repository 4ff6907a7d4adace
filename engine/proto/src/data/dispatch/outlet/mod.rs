//! Where gateway traffic leaves the ring for the server behind `--forward-to`.

mod pace;
mod receipts;
mod server;
mod sessions;

use std::net::SocketAddr;

use self::{pace::Pace, receipts::Receipts, server::Server, sessions::Sessions};
use crate::{
    DropReason, Occupancy, Peer, Time,
    data::{
        Counters, Port, ShardConfig, ShardEvent,
        egress::{Destination, Pushed},
        message::Message,
        scene::{Setback, ShardScene},
        waiting::{Wait, Waiting},
    },
    limits::shard::{
        DATAGRAM_OVERHEAD_BYTES, LINE_OVERHEAD_BYTES, LOOSE_PAYLOAD_BYTES_MAX, REFUSAL_TIME_MAX,
    },
    snapshot::Snapshot,
    wire::frame::{Pieces, kind},
};

pub(in crate::data) struct Outlet {
    pub server: Server,
    pub receipts: Receipts,
    pace: Pace,
    sessions: Sessions,
}

impl Outlet {
    pub fn new(config: &ShardConfig, node: &Peer) -> Outlet {
        Outlet {
            server: Server::new(config.forward_to, config.index),
            receipts: Receipts::new(),
            pace: Pace::new(node.shards),
            sessions: Sessions::new(node.session, config.sessions),
        }
    }

    pub fn follow(&mut self, snapshot: &Snapshot) {
        self.sessions.follow(snapshot);
    }

    /// Sends a line or a datagram that is leased `until` then. `is_next` says that it heads the
    /// server's queue.
    #[inline(never)]
    pub fn send(
        &mut self,
        scene: &mut ShardScene,
        message: Message,
        until: Time,
        is_next: bool,
    ) -> Result<(), Setback> {
        if !self.server.is_wanted() {
            return Err(DropReason::NoForwardTarget.into());
        } else if message.body.is_empty() {
            return Err(DropReason::Empty.into());
        }
        let (from, is_line) = (message.from, message.kind() == kind::LINE);
        let cost = message.body.len()
            + if is_line { LINE_OVERHEAD_BYTES } else { DATAGRAM_OVERHEAD_BYTES };
        let (address, is_late) = (self.server.open_address(), from.has_waited());
        let backlog = &scene.waiting[Wait::Server];
        if is_late && !is_next {
            self.pace.refill(scene.now, !backlog.is_empty());
        }
        let is_early = !is_next && (backlog.has(message.id) || is_late && !self.pace.has_credit());
        let has_room = || from.queued_at().is_some() || scene.waiting.has_room_for_server(message);
        // With no room to wait, a server that is up gets it out of turn, which beats a sure loss.
        if (address.is_none() || is_early) && has_room() {
            if address.is_some() && !is_late {
                self.pace.earn(cost);
            }
            self.server.note_waiting(scene.now);
            return Err(Setback::Wait(Wait::Server));
        }
        if is_next || is_late {
            self.pace.spend(cost);
        }
        let (address, outbox) =
            (address.ok_or(self.server.why_closed())?, &mut scene.egress.outbox);
        if is_line {
            let slot = outbox.slot(Destination::Server(Port::Forward, address, message.passes));
            outbox.push_line(slot, message.body)?;
        } else {
            let slot = self.sessions.touch(scene.now, *from.context(), message.id, until)?;
            let to = Destination::Server(Port::Session(slot), address, message.passes);
            outbox.push_datagram(to, message.body)?;
        }
        self.receipts.open(from.hops(), 1);
        Ok(())
    }

    /// Returns what the server has sent to a session's socket.
    pub fn take_reply(
        &mut self,
        scene: &mut ShardScene,
        (slot, from): (u16, SocketAddr),
        datagram: &[u8],
    ) -> Pushed {
        let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
        if self.server.address().map(plain) != Some(plain(from)) {
            return Err(DropReason::WrongSource);
        } else if datagram.len() > LOOSE_PAYLOAD_BYTES_MAX {
            return Err(DropReason::TooLarge);
        }
        let to = scene.egress.address(self.sessions.way_back(scene.now, slot)?, None);
        scene.send_back(&to, Pieces::new(kind::RETURNED, 0, datagram));
        Ok(())
    }

    /// A batch of `count` messages leaves for the server.
    pub fn note_sent(&mut self, now: Time, count: usize, counters: &mut Counters) {
        self.receipts.note_sent(now, count, counters);
        // These were in a batch already when the refusal came.
        if self.server.refusing_since().is_some() && count > 0 {
            self.receipts.refuse(counters);
        }
    }

    /// Whether the head of the server's queue may leave now.
    pub fn takes_backlog(&self) -> bool {
        self.server.open_address().is_some() && self.pace.has_credit()
    }

    #[inline]
    fn has_backlog(&self, waiting: &Waiting) -> bool {
        !waiting[Wait::Server].is_empty() && self.server.open_address().is_some()
    }

    /// Does what time has made due: counts, probes, and the end of idle sessions.
    pub fn tend(&mut self, scene: &mut ShardScene) {
        self.sessions.expire(scene.now);
        self.pace.refill(scene.now, self.has_backlog(scene.waiting));
        if scene.now >= self.receipts.due() {
            self.receipts.confirm(scene.counters);
        }
        if let Some(address) = self.server.poll_probe(scene.now) {
            scene.egress.outbox.push_empty(Destination::Server(Port::Forward, address, 0));
        }
    }

    /// When [`Outlet::tend`] is next due, or more of a backlog may leave.
    #[inline]
    pub fn due(&self, now: Time, waiting: &Waiting) -> Time {
        let backlog =
            if self.has_backlog(waiting) { self.pace.due().max(now) } else { Time::NEVER };
        backlog.min(self.server.due()).min(self.receipts.due()).min(self.sessions.due())
    }

    pub fn is_sick(&self, now: Time) -> bool {
        self.server.refusing_since().is_some_and(|since| now - since >= REFUSAL_TIME_MAX)
    }

    pub fn poll_event(&mut self) -> Option<ShardEvent> {
        (self.sessions.poll_ended().map(ShardEvent::SessionEnded))
            .or_else(|| self.server.poll_news().then_some(ShardEvent::ServerRefuses))
    }

    pub fn occupancy(&self) -> Occupancy {
        self.sessions.occupancy()
    }
}
