//! One shard's way past the kernel.

use std::{
    io,
    net::SocketAddr,
    ops::Range,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use libc::{POLLIN, pollfd};
use ringway_proto::{DropReason, Time};

use super::{
    Claim,
    hops::{Hop, Hops, Way},
    packet::{self, Envelope},
    queue::Queue,
    watcher::Watcher,
};
use crate::{
    io::{Incoming, Outgoing, Tally, clock, socket::reaches, sys},
    limits::xdp::READS_MAX,
};

/// A turn is [`Bypass::send`] for each send, [`Bypass::flush`], perhaps [`Bypass::sleep`], [`Bypass::look`],
/// and then [`Bypass::take`] after each [`Bypass::advance`] that succeeds.
///
/// It gets whatever the device puts in its queues, also datagrams that name another shard.
pub(crate) struct Bypass {
    /// The first is also for sending. A shard with none sends through the kernel.
    queues: Vec<Queue>,
    polled: Vec<pollfd>,
    claims: Vec<Claim>,
    hops: Hops,
    watcher: Arc<Watcher>,
    shard: usize,
    /// The time of this turn's first send.
    now: Option<Time>,
    /// The queue that is being read, and how many are yet to be read in this turn, with it.
    reading: usize,
    queues_left: usize,
    /// What `advance` has found in that queue's frame: the claim, the headers and the payload.
    found: Option<(usize, Envelope, Range<usize>)>,
}

impl Bypass {
    pub(super) fn new(
        queues: Vec<Queue>,
        claims: &[Claim],
        watcher: Arc<Watcher>,
        shard: usize,
    ) -> Bypass {
        let claims = claims.iter().filter(|claim| !claim.bound.ip().is_loopback());
        Bypass {
            polled: Vec::with_capacity(queues.len() + 1),
            queues,
            claims: claims.copied().collect(),
            hops: Hops::new(),
            watcher,
            shard,
            now: None,
            reading: 0,
            queues_left: 0,
            found: None,
        }
    }

    /// Sleeps until frames wait, `other` is readable or `timeout` has passed, and says whether
    /// `other` is readable. The queues are in no epoll set, since the kernel would then call into
    /// that for every frame sent and received, also while the shard is awake.
    pub(crate) fn sleep(
        &mut self,
        other: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> io::Result<bool> {
        let entry = |it: BorrowedFd<'_>| pollfd { fd: it.as_raw_fd(), events: POLLIN, revents: 0 };
        self.polled.clear();
        self.polled
            .extend(other.into_iter().chain(self.queues.iter().map(Queue::as_fd)).map(entry));
        sys::poll(&mut self.polled, timeout)?;
        Ok(other.is_some() && self.polled[0].revents != 0)
    }

    pub(crate) fn count_drops(&mut self, tally: &mut Tally) {
        let drops = self.queues.iter_mut().map(Queue::new_drops).sum();
        tally.dropped.add(DropReason::XdpRingFull, drops);
    }

    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.queues.iter().any(Queue::has_frames)
    }

    /// Starts a turn's reading, at another queue each time so that none starves.
    #[inline]
    pub(crate) fn look(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.look(READS_MAX));
        self.queues_left = self.queues.len();
        self.turn_to_next_queue();
    }

    #[inline]
    fn turn_to_next_queue(&mut self) {
        self.reading = if self.reading + 1 < self.queues.len() { self.reading + 1 } else { 0 };
    }

    /// Finds the next sound datagram of this turn, and counts the frames before it.
    #[inline]
    pub(crate) fn advance(&mut self, tally: &mut Tally) -> bool {
        while self.queues_left > 0 {
            let queue = &mut self.queues[self.reading];
            if !queue.advance() {
                self.queues_left -= 1;
                self.turn_to_next_queue();
                continue;
            }
            let found = packet::read(queue.frame()).and_then(|(envelope, payload)| {
                let (ip, port) = (envelope.to.ip(), envelope.to.port());
                let claim =
                    self.claims.iter().position(|it| it.bound.port() == port && it.covers(ip));
                Ok((claim.ok_or(DropReason::Malformed)?, envelope, payload))
            });
            match found {
                Ok(found) => {
                    tally.received.add(1, found.2.len());
                    tally.xdp_received += 1;
                    self.found = Some(found);
                    return true;
                }
                Err(reason) => tally.dropped.add(reason, 1),
            }
        }
        false
    }

    /// The datagram that [`Bypass::advance`] has just found.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Incoming<'_>> {
        let (claim, Envelope { from, to, hop_limit }, payload) = self.found.take()?;
        let claim = &self.claims[claim];
        Some(Incoming {
            slot: claim.slot,
            from,
            local: claim.tells_local.then(|| to.ip()),
            hop_limit: claim.tells_hop_limit.then_some(hop_limit),
            segment: payload.len().max(1),
            bytes: &mut self.queues[self.reading].frame()[payload],
            truncated: false,
        })
    }

    /// Queues all of `outgoing`, or returns false and leaves all of it to the kernel.
    #[inline]
    pub(crate) fn send(&mut self, outgoing: &Outgoing<'_>, tally: &mut Tally) -> bool {
        let Some((envelope, hop)) = self.address(outgoing) else { return false };
        let (queue, count) = (&mut self.queues[0], outgoing.count());
        if !queue.has_room(count) {
            flush(queue, tally);
            if !queue.has_room(count) {
                return false;
            }
        }
        let mut push =
            |bytes| queue.push(|frame| packet::write(frame, &hop.macs, &envelope, bytes));
        match count {
            1 => push(outgoing.bytes),
            _ => outgoing.bytes.chunks(outgoing.segment).for_each(push),
        }
        tally.sent.add(count, outgoing.bytes.len());
        tally.xdp_sent += count as u64;
        true
    }

    /// The headers for `outgoing`, unless only the kernel can send it or say why it cannot go.
    #[inline]
    fn address(&mut self, outgoing: &Outgoing<'_>) -> Option<(Envelope, Hop)> {
        let &Outgoing { slot, to, source, segment, bytes, hop_limit, .. } = outgoing;
        let claim = self.claims.iter().find(|claim| claim.slot == slot)?;
        let (bound, ip) = (claim.bound.ip(), to.ip());
        let is_plain = match to {
            SocketAddr::V4(to) => !to.ip().is_loopback(),
            SocketAddr::V6(to) => to.scope_id() == 0 && to.ip().octets()[0] != 0,
        };
        if self.queues.is_empty() || !is_plain || to.port() == 0 || !reaches(bound, ip) {
            return None;
        }
        let now = *self.now.get_or_insert_with(|| {
            while let Some(news) = self.watcher.news(self.shard) {
                self.hops.learn(news);
            }
            clock::now()
        });
        let way = Way { to: ip, from: source.or(Some(bound).filter(|ip| !ip.is_unspecified())) };
        let hop = self.hops.find(now, way, || self.watcher.ask(self.shard, way))?;
        let envelope = Envelope {
            from: SocketAddr::new(hop.source, claim.bound.port()),
            to,
            hop_limit: hop_limit.unwrap_or(claim.hop_limit_to(ip)),
        };
        let fits = packet::overhead(ip) + segment.min(bytes.len()) <= hop.mtu.into();
        fits.then_some((envelope, hop))
    }

    /// Gives back what has been read, and sends what is queued. Returns whether the device has
    /// yet to take some of that, so that this must be called again soon.
    #[inline]
    pub(crate) fn flush(&mut self, tally: &mut Tally) -> bool {
        (self.now, self.found) = (None, None);
        self.queues.iter_mut().for_each(Queue::release);
        self.queues.first_mut().is_some_and(|queue| flush(queue, tally))
    }
}

#[inline]
fn flush(queue: &mut Queue, tally: &mut Tally) -> bool {
    queue.flush(|| tally.dropped.add(DropReason::SendFailed, 1))
}
