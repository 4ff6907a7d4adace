//! Where gateway traffic enters the ring, and where it leaves.

use std::net::SocketAddr;

use super::{Host, Port, Shard, message::Message, outbox::Destination, territory::Lease};
use crate::{
    DropReason, Id,
    gateway::{Gateway, statsd},
    limits::shard::PAYLOAD_BYTES_MAX,
    wire::frame::{Caller, Pieces, Remote, kind},
};

impl Shard {
    pub(super) fn read_gateway(
        &mut self,
        host: &mut impl Host,
        index: u8,
        remote: Remote,
        datagram: &[u8],
    ) -> Result<(), DropReason> {
        match *self.config.gateways.get(usize::from(index)).ok_or(DropReason::NoKey)? {
            Gateway::Statsd => {
                // Lines get no reply, so those of all senders share one context.
                self.begin_entry(Caller::Local);
                let mut lines = statsd::lines(datagram);
                let count = self.accept_all(host, || {
                    lines.next().map(|(id, line)| Message::from_gateway(kind::LINE, id, line))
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
                self.accept(host, Message::from_gateway(kind::DATAGRAM, id, datagram));
            }
        }
        Ok(())
    }

    /// Sends a line or a datagram that this node owns to its server.
    #[inline(always)]
    pub(super) fn leave_ring(&mut self, host: &mut impl Host, message: Message<'_>, lease: Lease) {
        let sent = match self.config.forward_to {
            None => Err(DropReason::NoForwardTarget),
            Some(_) if message.body.is_empty() => Err(DropReason::Empty),
            Some(address) if message.kind() == kind::LINE => {
                let slot = self.lines_slot(address);
                self.outbox.push_line(slot, message.body)
            }
            Some(address) => self.send_in_session(message, lease, address),
        };
        match sent {
            Ok(()) => self.count_handled(1),
            Err(reason) => self.refuse(host, message, reason),
        }
    }

    /// The batch for the StatsD server at `address`.
    #[inline]
    pub(super) fn lines_slot(&mut self, address: SocketAddr) -> usize {
        let to = || Destination::Plain(Port::Forward, Remote { address, local: None });
        *self.lines_slot.get_or_insert_with(|| self.outbox.slot(to()))
    }

    #[inline(never)]
    fn send_in_session(
        &mut self,
        message: Message<'_>,
        (_, until): Lease,
        address: SocketAddr,
    ) -> Result<(), DropReason> {
        let slot = self.sessions.touch(self.now, self.run.context, message.id, until)?;
        let to = Destination::Plain(Port::Session(slot), Remote { address, local: None });
        self.outbox.push_datagram(to, message.body)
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
        if self.config.forward_to.map(plain) != Some(plain(from)) {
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
