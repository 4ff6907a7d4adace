//! Where gateway traffic enters the ring, and where it leaves.

use std::net::SocketAddr;

use super::{
    Arrival, Host, Port, Shard,
    message::{Leg, Message},
    outbox::Destination,
    territory::Lease,
    waiting::Wait,
};
use crate::{
    DropReason, Id, Time,
    data::gateway::{Gateway, passes::PASSES_MAX, statsd},
    limits::shard::{DATAGRAM_OVERHEAD_BYTES, LINE_OVERHEAD_BYTES, PAYLOAD_BYTES_MAX},
    wire::frame::{Caller, Pieces, Remote, kind},
};

impl Shard {
    /// As [`Shard::handle_datagrams`], for one datagram at a gateway that has left a ring `passes`
    /// times, as its [hop limit](crate::data::gateway::passes::of_hop_limit) shows.
    pub fn handle_passed(&mut self, host: &mut impl Host, at: Arrival, passes: u8, bytes: &[u8]) {
        let Port::Gateway(index) = at.port else { return };
        self.now = host.now();
        self.counters.datagrams_in += 1;
        let remote = Remote { address: at.from, local: at.local };
        let result = self.read_gateway(host, index, remote, passes, bytes);
        self.count_error(result);
    }

    /// Takes the address that a `--forward-to` name has now.
    pub fn set_server_address(&mut self, address: SocketAddr) {
        self.server.set_address(address);
        self.lines_slot = None;
    }

    /// The server's host has refused a datagram from this shard. Say so before the next flush.
    pub fn handle_refusal(&mut self, now: Time) {
        self.receipts.refuse(&mut self.counters);
        self.server.note_own_refusal(now);
    }

    /// It has refused one from another shard. A host limits its refusals, so not all may get one.
    pub fn note_refusal_nearby(&mut self, now: Time) {
        self.server.note_refusal(now);
    }

    /// Since when the server has refused datagrams without a break, or traffic has waited for its
    /// name to have an address. A silent server never counts as refusing.
    pub fn server_refusing_since(&self) -> Option<Time> {
        self.server.refusing_since()
    }

    pub(super) fn read_gateway(
        &mut self,
        host: &mut impl Host,
        index: u8,
        remote: Remote,
        passes: u8,
        datagram: &[u8],
    ) -> Result<(), DropReason> {
        let message = |kind, id, payload| {
            let mut message = Message::from_gateway(kind, id, payload);
            message.passes = passes;
            message
        };
        match *self.config.gateways.get(usize::from(index)).ok_or(DropReason::NoKey)? {
            gateway if passes >= PASSES_MAX => {
                let count = match gateway {
                    Gateway::Statsd => statsd::lines(datagram).count() as u64,
                    Gateway::Bytes { .. } => 1,
                };
                self.counters.entered += count;
                self.count_drops(DropReason::GatewayLoop, count);
            }
            Gateway::Statsd => {
                // Lines get no reply, so those of all senders share one context.
                self.begin_entry(Caller::Local);
                let mut lines = statsd::lines(datagram);
                let count = self.accept_all(host, || {
                    lines.next().map(|(id, line)| message(kind::LINE, id, line))
                });
                self.counters.entered += count;
                if count == 0 {
                    return Err(DropReason::Empty);
                }
            }
            Gateway::Bytes { offset, len } => {
                let key = datagram.get(offset..offset.saturating_add(len.into()));
                let id = Id::of_key(key.ok_or(DropReason::NoKey)?);
                self.begin_entry(Caller::Gateway(remote, index));
                self.counters.entered += 1;
                self.accept(host, message(kind::DATAGRAM, id, datagram));
            }
        }
        Ok(())
    }

    /// Sends a line or a datagram that this node owns to its server, or has it wait for that.
    /// `is_next` says that it heads the server's queue.
    #[inline(never)]
    pub(super) fn leave_ring(
        &mut self,
        host: &mut impl Host,
        message: Message<'_>,
        (_, until): Lease,
        is_next: bool,
    ) {
        if !self.server.is_wanted() {
            return self.refuse(host, message, DropReason::NoForwardTarget);
        } else if message.body.is_empty() {
            return self.refuse(host, message, DropReason::Empty);
        }
        let is_line = message.kind() == kind::LINE;
        let cost = message.body.len()
            + if is_line { LINE_OVERHEAD_BYTES } else { DATAGRAM_OVERHEAD_BYTES };
        let (address, is_late) = (self.server.open_address(), self.run.has_waited());
        let backlog = &self.waiting[Wait::Server];
        if is_late && !is_next {
            self.pace.refill(self.now, !backlog.is_empty());
        }
        let is_early = !is_next && (backlog.has(message.id) || is_late && !self.pace.has_credit());
        let has_room = || self.run.queued_at.is_some() || self.waiting.has_room_for_server(message);
        // With no room to wait, a server that is up gets it out of turn, which beats a sure loss.
        if (address.is_none() || is_early) && has_room() {
            if address.is_some() && !is_late {
                self.pace.earn(cost);
            }
            self.server.note_waiting(self.now);
            return self.wait(host, message, Wait::Server);
        }
        if is_next || is_late {
            self.pace.spend(cost);
        }
        let sent = match address {
            None => Err(self.server.why_closed()),
            Some(address) if is_line => {
                let slot = match message.passes {
                    0 => self.lines_slot(address),
                    passes => self.outbox.slot(Destination::Server(Port::Forward, address, passes)),
                };
                self.outbox.push_line(slot, message.body)
            }
            Some(address) => self.send_in_session(message, until, address),
        };
        match sent {
            Ok(()) => self.receipts.open(self.run.context.trail.hops, 1),
            Err(reason) => self.refuse(host, message, reason),
        }
    }

    /// The batch for the StatsD server at `address`, of lines that have left no ring before.
    #[inline]
    pub(super) fn lines_slot(&mut self, address: SocketAddr) -> usize {
        let to = Destination::Server(Port::Forward, address, 0);
        *self.lines_slot.get_or_insert_with(|| self.outbox.slot(to))
    }

    fn send_in_session(
        &mut self,
        message: Message<'_>,
        until: Time,
        address: SocketAddr,
    ) -> Result<(), DropReason> {
        let slot = self.sessions.touch(self.now, self.run.context, message.id, until)?;
        let to = Destination::Server(Port::Session(slot), address, message.passes);
        self.outbox.push_datagram(to, message.body)
    }

    /// Whether the head of the server's queue may leave now.
    pub(super) fn is_backlog_due(&self) -> bool {
        self.server.open_address().is_some() && self.pace.has_credit() && !self.outbox.wants_flush()
    }

    /// When [`Shard::tend_gateways`] is next due, or more of a backlog may leave.
    #[inline]
    pub(super) fn gateways_due(&self) -> Time {
        let flows = !self.waiting[Wait::Server].is_empty() && self.server.open_address().is_some();
        let backlog = if flows { self.pace.due().max(self.now) } else { Time::NEVER };
        backlog.min(self.server.due()).min(self.receipts.due()).min(self.tallies.due())
    }

    /// Does what time has made due: counts, probes and tallies.
    pub(super) fn tend_gateways(&mut self) {
        self.pace.refill(
            self.now,
            !self.waiting[Wait::Server].is_empty() && self.server.open_address().is_some(),
        );
        if self.now >= self.receipts.due() {
            self.receipts.confirm(&mut self.counters);
        }
        if let Some(address) = self.server.poll_probe(self.now) {
            self.outbox.push_empty(Destination::Server(Port::Forward, address, 0));
        }
        if self.now >= self.tallies.due() {
            self.begin_entry(Caller::Local);
            self.tallies.send_due(self.now, |endpoint, address, body| {
                let slot = self.outbox.slot(Destination::Peer(endpoint, address));
                // The next tally makes up for one that finds no buffer.
                _ = self.outbox.push_frame(
                    slot,
                    &self.run,
                    Leg::Back,
                    Pieces::new(kind::TALLY, 0, &body),
                );
            });
        }
    }

    /// Returns what the server has sent to a session's socket.
    pub(super) fn read_session(
        &mut self,
        host: &mut impl Host,
        slot: u16,
        from: SocketAddr,
        datagram: &[u8],
    ) -> Result<(), DropReason> {
        let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
        if self.server.address().map(plain) != Some(plain(from)) {
            return Err(DropReason::WrongSource);
        }
        if datagram.len() > PAYLOAD_BYTES_MAX {
            return Err(DropReason::TooLarge);
        }
        let context = self.sessions.way_back(self.now, slot)?;
        self.run.begin(context);
        self.send_back(host, Pieces::new(kind::RETURNED, 0, datagram));
        Ok(())
    }
}
