//! Decides where a message goes next (M3, M4, M6).

use super::{
    Host, Shard,
    message::{Leg, Message},
    outbox::Destination,
    shard_of,
    waiting::Wait,
};
use crate::{
    DropReason, Id,
    limits::shard::{DIRECT_HOPS_MAX, HOPS_MAX, REDIRECT_INTERVAL, REPLY_EXPECTED_FOR},
    snapshot::Hop,
    wire::{
        client::Failure,
        frame::{Pieces, kind},
    },
};

/// More than postcard takes for a route.
const REDIRECT_BYTES_MAX: usize = 128;

impl Shard {
    /// Takes a message of the current run that has just arrived.
    #[inline(always)]
    pub(super) fn accept(&mut self, host: &mut impl Host, message: Message<'_>) {
        if message.is_too_large() {
            self.refuse(host, message, DropReason::TooLarge);
        } else if self.waiting[Wait::Release].has(message.id) {
            self.wait(host, message, Wait::Release);
        } else {
            self.dispatch(host, message, false);
        }
    }

    /// Delivers, forwards or queues a message. `is_next` says that it heads the handler's queue.
    #[inline(always)]
    pub(super) fn dispatch(&mut self, host: &mut impl Host, message: Message<'_>, is_next: bool) {
        let lease = self.territory.live_lease(message.id, self.now);
        if lease.is_none() && self.snapshot.is_unattended {
            let reason = match message.is_from_gateway() {
                true => DropReason::NoForwardTarget,
                false => DropReason::NoHandler,
            };
            return self.refuse(host, message, reason);
        }
        if lease.is_none() && !self.territory.contains(message.id) {
            return self.forward(host, message);
        }
        match (shard_of(message.id, self.snapshot.me.shards), lease) {
            (shard, _) if shard != self.config.index => self.pass_across(host, message, shard),
            (_, Some(lease)) => self.deliver(host, message, lease, is_next),
            // Older messages for the key come first, even if they will end up waiting too.
            _ if !is_next && self.waiting[Wait::Handler].has(message.id) => {
                self.wait(host, message, Wait::Handler);
            }
            (_, None) => self.wait(host, message, Wait::Owner),
        }
    }

    #[inline]
    fn pass_across(&mut self, host: &mut impl Host, message: Message<'_>, shard: u8) {
        let slot = self.outbox.slot(Destination::Shard(shard));
        match self.outbox.push_frame(slot, &self.run, Leg::Across, message.pieces()) {
            Ok(()) => self.counters.strays += 1,
            Err(reason) => self.refuse(host, message, reason),
        }
    }

    #[inline(never)]
    fn forward(&mut self, host: &mut impl Host, message: Message<'_>) {
        let trail = self.run.context.trail;
        let Some(mut hop) = self.snapshot.routes.next_hop(message.id) else {
            return self.wait(host, message, Wait::Owner);
        };
        if self.snapshot.routes.is_doubted(hop.peer()) {
            match self.checked_hop(message.id, hop) {
                Some(checked) => hop = checked,
                None => return self.wait(host, message, Wait::Check),
            }
        }
        let (index, is_direct) = (hop.peer(), matches!(hop, Hop::Owner(_)));
        let mut direct = 0;
        if trail.hops > 0 {
            match self.check_trail(host, message, index, is_direct) {
                Some(so_far) => direct = so_far,
                None => return,
            }
        } else {
            self.expect_replies(message.is_request().into());
        }

        let mut peer = &self.snapshot.routes.peers()[index];
        match self.snapshot.relays.iter().find(|relay| relay.target == peer.session) {
            Some(relay) => peer = &relay.via,
            None => direct += u8::from(is_direct),
        }
        let slot = self.outbox.peer_slot(peer, shard_of(message.id, peer.shards));
        match self.outbox.push_frame(slot, &self.run, Leg::Onward(direct), message.pieces()) {
            Ok(()) => self.counters.forwarded += 1,
            Err(reason) => self.refuse(host, message, reason),
        }
    }

    /// Applies M4 to a message that has come from another node and would go to peer `index`.
    /// Returns its direct hops so far, unless it has been queued or refused.
    ///
    /// While a range changes hands, the node that sent a message may be its owner by now. So a
    /// hop that M4 forbids is put off, not refused: the message rests, and then starts afresh.
    fn check_trail(
        &mut self,
        host: &mut impl Host,
        message: Message<'_>,
        index: usize,
        is_direct: bool,
    ) -> Option<u8> {
        let trail = self.run.context.trail;
        if trail.hops >= HOPS_MAX {
            self.refuse(host, message, DropReason::HopLimit);
            return None;
        }
        if trail.direct > 0 && is_direct {
            self.redirect_origin(message.id);
        }
        let is_forbidden = self.run.came_from(self.snapshot.routes.peers()[index].session)
            || trail.direct >= DIRECT_HOPS_MAX
            || (trail.direct > 0 && !is_direct);
        if !is_forbidden {
            Some(trail.direct)
        } else if self.now >= self.run.rested(self.now) {
            Some(0)
        } else {
            self.wait(host, message, Wait::Rest);
            None
        }
    }

    #[inline]
    pub(super) fn expect_replies(&mut self, count: usize) {
        if count > 0 {
            self.expected = count + if self.now < self.expected_until { self.expected } else { 0 };
            self.expected_until = self.now + REPLY_EXPECTED_FOR;
        }
    }

    /// Tells the entry node of the current run who owns `key` (M3).
    fn redirect_origin(&mut self, key: Id) {
        let origin = self.run.context.entry.endpoint.session;
        if self.now < self.next_redirect_out || origin == self.snapshot.me.session {
            return;
        }
        // A node knows its own range best.
        let route = self.snapshot.routes.owner(key).filter(|route| route.peer.session != origin);
        let mut buffer = [0; REDIRECT_BYTES_MAX];
        if let Some(Ok(body)) = route.map(|route| postcard::to_slice(&route, &mut buffer)) {
            self.next_redirect_out = self.now + REDIRECT_INTERVAL;
            self.send_to_entry(Pieces::new(kind::REDIRECT, 0, body));
        }
    }

    /// Takes the body of a redirect frame that is meant for this node.
    pub(super) fn take_redirect(&mut self, body: &[u8]) -> Result<(), DropReason> {
        let route = postcard::from_bytes(body).map_err(|_| DropReason::Malformed)?;
        if self.now >= self.next_redirect_in {
            self.next_redirect_in = self.now + REDIRECT_INTERVAL;
            self.redirect = Some(route);
        }
        Ok(())
    }

    /// Drops a message that no handler has seen, and says so if it is a request.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        host: &mut impl Host,
        message: Message<'_>,
        reason: DropReason,
    ) {
        host.dropped(reason, message.payload());
        let failure = match reason {
            DropReason::TooLarge => Failure::TooLarge,
            DropReason::NoHandler => Failure::NoHandler,
            DropReason::WrongCluster => Failure::WrongCluster,
            DropReason::NoRoute | DropReason::HopLimit | DropReason::ShuttingDown => Failure::Retry,
            _ => Failure::Busy,
        };
        self.fail(host, message.request(), reason, failure);
    }
}
