//! One thread's sockets, timer and doorbell, behind any back end.

use std::{
    collections::VecDeque,
    io, mem,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    os::fd::AsFd,
    sync::Arc,
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
};
use ringway_proto::{DropCounts, DropReason, Time};
use socket2::Socket;

use super::{
    Incoming, Outgoing,
    batch::{Reads, SendSpace, Sends},
    bell::Bell,
    clock,
    endpoint::{Endpoint, Salvage},
    mio::Mio,
    uring::Uring,
    xdp::Bypass,
};
use crate::{
    Traffic,
    limits::{SEND_BATCH, xdp::SEND_RETRY},
};

/// What a reactor has moved and lost.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub received: Traffic,
    pub sent: Traffic,
    /// The datagrams among those that went past the kernel.
    pub xdp_received: u64,
    pub xdp_sent: u64,
    pub dropped: DropCounts,
    pub gso_failures: u64,
    /// A connected socket's peer has refused a datagram.
    pub(super) refused: bool,
}

enum Backend {
    Uring(Box<Uring>),
    Mio(Mio),
}

impl Backend {
    /// Reads that the kernel has completed, and that are yet to be taken.
    #[inline]
    fn completions(&self) -> usize {
        if let Backend::Uring(uring) = self { uring.completions() } else { 0 }
    }
}

/// The state that a batch of sends works on.
struct Sockets {
    /// First, so that its requests end before the descriptors close.
    backend: Backend,
    endpoints: Vec<Option<Endpoint>>,
    /// Slots to read with `recvmmsg`.
    ready: VecDeque<usize>,
    failures: Vec<(usize, Errno)>,
    /// Whether this exchange may end in a sleep.
    may_sleep: bool,
    salvage_space: SendSpace,
    tally: Tally,
}

/// Sends, sleeps and receives for one thread. A turn is one [`Reactor::exchange`], then
/// [`Reactor::take`] for as long as the thread likes.
pub(crate) struct Reactor {
    sockets: Sockets,
    /// Under AF_XDP it moves what it can, and the sockets move the rest.
    bypass: Option<Box<Bypass>>,
    /// Under AF_XDP: whether this turn has polled the sockets, and reads them first. While frames
    /// wait only every second one does, which saves system calls and starves neither.
    has_polled: bool,
    send_space: SendSpace,
    reads: Reads,
    /// Ready slots that may still be read in this turn. One batch each keeps a flood in check.
    reads_left: usize,
    /// Completed reads that go before the next such batch, so that neither means starves the other.
    completions_first: usize,
    timer: TimerFd,
    timer_due: Time,
    /// Keeps the descriptor open while the back end polls it.
    _bell: Arc<Bell>,
}

impl Reactor {
    pub(crate) fn mio(bell: Arc<Bell>) -> io::Result<Reactor> {
        Reactor::new(Backend::Mio(Mio::new()?), bell)
    }

    /// The sockets are on mio, which no sandbox forbids.
    pub(crate) fn xdp(bypass: Bypass, bell: Arc<Bell>) -> io::Result<Reactor> {
        Ok(Reactor { bypass: Some(Box::new(bypass)), ..Reactor::mio(bell)? })
    }

    /// Sets io_uring up for this thread. No version number tells whether a sandbox allows it, so
    /// this also tries one send and one receive.
    pub(crate) fn uring(bell: Arc<Bell>) -> io::Result<Reactor> {
        let mut reactor = Reactor::on(Uring::new()?, bell)?;
        // A host may have loopback down, and then the set-up has to be proof enough.
        let Ok(socket) = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)) else { return Ok(reactor) };
        let to = socket.local_addr()?;
        reactor.add(0, Arc::new(socket.into()), false)?;
        let mut probe = Some(Outgoing::single(0, to, b"?"));
        let deadline = clock::now() + Duration::from_secs(1);
        while reactor.take().is_none() {
            let now = clock::now();
            if now >= deadline {
                return Err(io::Error::other("a multishot receive returned nothing"));
            }
            reactor.wake_by(now, deadline)?;
            reactor.exchange(probe.take(), true)?;
        }
        reactor.remove(0)?;
        reactor.sockets.tally = Tally::default();
        Ok(reactor)
    }

    pub(super) fn on(uring: Uring, bell: Arc<Bell>) -> io::Result<Reactor> {
        Reactor::new(Backend::Uring(Box::new(uring)), bell)
    }

    fn new(mut backend: Backend, bell: Arc<Bell>) -> io::Result<Reactor> {
        let timer = TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC)?;
        // Both back ends are woken by each new signal, so neither descriptor is ever read.
        for signal in [timer.as_fd(), bell.as_fd()] {
            match &mut backend {
                Backend::Uring(uring) => uring.wake_on(signal),
                Backend::Mio(mio) => mio.wake_on(signal)?,
            }
        }
        Ok(Reactor {
            sockets: Sockets {
                backend,
                endpoints: Vec::new(),
                ready: VecDeque::with_capacity(64),
                failures: Vec::with_capacity(SEND_BATCH),
                may_sleep: false,
                salvage_space: SendSpace::new(),
                tally: Tally::default(),
            },
            bypass: None,
            has_polled: false,
            send_space: SendSpace::new(),
            reads: Reads::new()?,
            reads_left: 0,
            completions_first: 0,
            timer,
            timer_due: Time::ZERO,
            _bell: bell,
        })
    }

    pub(crate) fn tally(&mut self) -> &mut Tally {
        if let Backend::Uring(uring) = &mut self.sockets.backend {
            let orphans = mem::take(&mut uring.orphans);
            self.sockets.tally.dropped.add(DropReason::SessionExpired, orphans as u64);
        }
        if let Some(bypass) = &mut self.bypass {
            bypass.count_drops(&mut self.sockets.tally);
        }
        &mut self.sockets.tally
    }

    /// Whether a connected socket's peer has refused a datagram since the last call.
    #[inline]
    pub(crate) fn take_refusal(&mut self) -> bool {
        let completed = match &mut self.sockets.backend {
            Backend::Uring(uring) => mem::take(&mut uring.refused),
            Backend::Mio(_) => false,
        };
        completed | mem::take(&mut self.reads.refused) | mem::take(&mut self.sockets.tally.refused)
    }

    /// Puts `socket` in an empty slot and starts reading it.
    pub(crate) fn add(&mut self, slot: usize, socket: Arc<Socket>, gso: bool) -> io::Result<()> {
        let endpoints = &mut self.sockets.endpoints;
        endpoints.resize_with(endpoints.len().max(slot + 1), || None);
        let peer = socket.peer_addr().ok().and_then(|peer| peer.as_socket());
        endpoints[slot] = Some(Endpoint { socket, peer, gso, watched: false, warned: false });
        self.watch(slot, true).inspect_err(|_| self.sockets.endpoints[slot] = None)
    }

    /// The address that the socket in `slot` is connected to.
    #[inline]
    pub(crate) fn peer(&self, slot: usize) -> Option<SocketAddr> {
        self.sockets.endpoints.get(slot)?.as_ref()?.peer
    }

    /// The sockets in slot `first` and above.
    pub(crate) fn sockets_from(&self, first: usize) -> impl Iterator<Item = &Socket> {
        self.sockets.endpoints.iter().skip(first).flatten().map(|endpoint| &*endpoint.socket)
    }

    /// Empties a slot, and returns its socket.
    pub(crate) fn remove(&mut self, slot: usize) -> io::Result<Option<Arc<Socket>>> {
        self.watch(slot, false)?;
        let Some(endpoint) = self.sockets.endpoints.get_mut(slot).and_then(Option::take) else {
            return Ok(None);
        };
        if let Backend::Uring(uring) = &mut self.sockets.backend {
            uring.unwatch(slot, true);
        }
        self.sockets.tally.dropped.add(DropReason::SessionExpired, self.reads.discard(slot) as u64);
        Ok(Some(endpoint.socket))
    }

    /// Whether datagrams on `slot` end a sleep. If not, they wait for [`Reactor::read_soon`].
    pub(crate) fn watch(&mut self, slot: usize, on: bool) -> io::Result<()> {
        let endpoint = self.sockets.endpoints.get_mut(slot).and_then(Option::as_mut);
        let Some(endpoint) = endpoint.filter(|endpoint| endpoint.watched != on) else {
            return Ok(());
        };
        match (&mut self.sockets.backend, on) {
            (Backend::Uring(uring), true) => {
                // A socket is read by one means at a time, which keeps its order.
                self.sockets.ready.retain(|&ready| ready != slot);
                uring.watch(slot, endpoint.socket.as_fd());
            }
            (Backend::Uring(uring), false) => uring.unwatch(slot, false),
            (Backend::Mio(mio), true) => mio.watch(slot, endpoint.socket.as_fd())?,
            (Backend::Mio(mio), false) => mio.unwatch(endpoint.socket.as_fd())?,
        }
        endpoint.watched = on;
        Ok(())
    }

    /// Reads an unwatched socket, from this turn on, until it is empty.
    pub(crate) fn read_soon(&mut self, slot: usize) {
        if !self.sockets.ready.contains(&slot) {
            self.sockets.ready.push_back(slot);
            self.reads_left += 1;
            // Some of those may be this socket's older datagrams.
            self.completions_first = self.sockets.backend.completions();
        }
    }

    /// Whether datagrams are known to be waiting.
    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        !self.sockets.ready.is_empty()
            || !self.reads.is_empty()
            || self.sockets.backend.completions() > 0
            || self.bypass.as_ref().is_some_and(|bypass| bypass.has_backlog())
    }

    /// Makes sure that a sleep ends by `deadline`. A timer that is set to fire sooner stays as it
    /// is, so a deadline that keeps receding costs no system call.
    #[inline]
    pub(crate) fn wake_by(&mut self, now: Time, deadline: Time) -> io::Result<()> {
        if deadline != Time::NEVER && (deadline < self.timer_due || self.timer_due <= now) {
            let at = Duration::from_nanos(deadline.as_nanos().max(1));
            self.timer.set(Expiration::OneShot(at.into()), TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
            self.timer_due = deadline;
        }
        Ok(())
    }

    /// Sends everything and looks for input. With `sleep` and no backlog, it then waits for a
    /// datagram, the bell or the timer.
    pub(crate) fn exchange<'a>(
        &mut self,
        outgoing: impl IntoIterator<Item = Outgoing<'a>>,
        sleep: bool,
    ) -> io::Result<()> {
        self.sockets.may_sleep = sleep && !self.has_backlog();
        let (sockets, mut sends) = (&mut self.sockets, self.send_space.begin());
        for outgoing in outgoing {
            if self.bypass.as_mut().is_some_and(|it| it.send(&outgoing, &mut sockets.tally)) {
                continue;
            }
            let Some(Some(endpoint)) = sockets.endpoints.get(outgoing.slot) else {
                sockets.tally.dropped.add(DropReason::SendFailed, outgoing.messages as u64);
                continue;
            };
            if outgoing.bytes.len() <= outgoing.segment {
                sockets.queue(&mut sends, outgoing)?;
                continue;
            }
            for part in outgoing.split(endpoint.gso) {
                sockets.queue(&mut sends, part)?;
            }
        }
        let has_unsent = self.bypass.as_mut().is_some_and(|it| it.flush(&mut sockets.tally));
        sockets.submit(&mut sends)?;
        self.has_polled = match (&mut self.bypass, &sockets.backend) {
            (Some(bypass), Backend::Mio(mio)) => match mem::take(&mut sockets.may_sleep) {
                _ if bypass.has_backlog() => !self.has_polled,
                true => bypass.sleep(Some(mio.as_fd()), has_unsent.then_some(SEND_RETRY))?,
                false => true,
            },
            _ => true,
        };
        if let (Backend::Mio(mio), true) = (&mut sockets.backend, self.has_polled) {
            mio.poll(sockets.may_sleep, &mut sockets.ready)?;
            // Now, since the socket's turn to be read may come only after more sends.
            for endpoint in mio.failed().filter_map(|slot| sockets.endpoints.get(slot)?.as_ref()) {
                let error = endpoint.socket.take_error().ok().flatten();
                sockets.tally.refused |=
                    error.is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
            }
        }
        self.reads_left = sockets.ready.len();
        self.bypass.iter_mut().for_each(|bypass| bypass.look());
        Ok(())
    }

    /// The next read of this turn.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Incoming<'_>> {
        let Sockets { backend, endpoints, ready, tally, .. } = &mut self.sockets;
        let may_bypass = !self.has_polled || self.reads_left == 0 && self.reads.is_empty();
        if may_bypass && self.bypass.as_mut().is_some_and(|bypass| bypass.advance(tally)) {
            return self.bypass.as_mut()?.take();
        }
        if let Backend::Uring(uring) = backend {
            let before = uring.completions();
            uring.skip_to_data();
            self.completions_first =
                self.completions_first.saturating_sub(before - uring.completions());
        }
        while self.reads.is_empty() && self.reads_left > 0 && self.completions_first == 0 {
            self.reads_left -= 1;
            let Some(slot) = ready.pop_front() else { break };
            if let Some(endpoint) = &endpoints[slot]
                && self.reads.fill(slot, endpoint.socket.as_fd())
            {
                ready.push_back(slot);
                self.completions_first = backend.completions();
            }
        }
        let incoming = match backend {
            Backend::Uring(uring) if self.reads.is_empty() => {
                self.completions_first = self.completions_first.saturating_sub(1);
                uring.take()
            }
            _ => self.reads.take(),
        }?;
        tally.received.add(incoming.count(), incoming.bytes.len());
        Some(incoming)
    }
}

impl Sockets {
    fn queue<'a>(&mut self, sends: &mut Sends<'_, 'a>, outgoing: Outgoing<'a>) -> io::Result<()> {
        if sends.is_full() {
            // Submitting also collects reads and signals, and a later sleep would not see those.
            self.may_sleep = false;
            self.submit(sends)?;
        }
        if let Some(endpoint) = &self.endpoints[outgoing.slot] {
            self.tally.sent.add(outgoing.count(), outgoing.bytes.len());
            sends.push(endpoint, outgoing);
        }
        Ok(())
    }

    /// Empties `sends`.
    fn submit(&mut self, sends: &mut Sends<'_, '_>) -> io::Result<()> {
        match &mut self.backend {
            Backend::Uring(uring) => uring.exchange(sends, self.may_sleep, &mut self.failures)?,
            Backend::Mio(_) => Mio::send(sends, &mut self.failures),
        }
        self.may_sleep &= self.failures.is_empty();
        let mut salvage =
            Salvage { space: &mut self.salvage_space, tally: &mut self.tally, patient: true };
        for (index, errno) in self.failures.drain(..) {
            let outgoing = sends.get(index);
            if let Some(endpoint) = &mut self.endpoints[outgoing.slot] {
                salvage.retry(endpoint, outgoing, errno);
            }
        }
        sends.clear();
        Ok(())
    }
}
