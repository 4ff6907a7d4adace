//! One turn of a shard's loop, the same on every back end and in the simulator.

use std::{mem, sync::Arc, time::Duration};

use super::{
    Arrival, Host, LateAnswer, Parcel, Port, Shard, ShardConfig, ShardEvent, Transmit,
    gateway::Gateway,
};
use crate::{
    DropReason, Time, Vitals,
    limits::shard::{
        CLOSING_POLL, GATHER_MAX, QUEUE_BATCH, READ_BATCH, READ_SLICE, REPLY_EXPECTED_FOR,
        TURN_BYTES,
    },
    snapshot::Snapshot,
};

/// What one read returned, in a buffer that the back end owns.
pub struct Read<'a> {
    /// Where it came from.
    pub arrival: Arrival,
    /// Datagrams, end to end.
    pub bytes: &'a mut [u8],
    /// The size of each but the last, or zero if there is one.
    pub segment_bytes: usize,
    /// How often a datagram at a gateway has [left a ring](super::gateway::passes) before.
    pub passes: u8,
    /// How many datagrams the kernel has cut short, if it has. Then `bytes` is of no use.
    pub truncated: u64,
}

/// Something for a shard from the rest of its process, besides parcels, answers and letters.
pub enum Word {
    /// A newer snapshot.
    Snapshot(Arc<Snapshot>),
    /// The `--forward-to` name has this address now.
    ServerAddress(std::net::SocketAddr),
    /// The server's host has refused a datagram from this shard.
    Refused,
    /// It has refused one from another shard.
    RefusedNearby,
}

/// A shard's sockets and queues. It moves things and decides nothing.
pub trait Backend {
    /// The process around the shard.
    type Host: Host;
    /// Why the sockets can no longer be used.
    type Error;

    /// The next word.
    fn word(&mut self) -> Option<Word>;
    /// Whether any parcel, answer or letter waits.
    fn has_mail(&self) -> bool;
    /// The next parcel from another shard.
    fn parcel(&mut self) -> Option<Parcel>;
    /// The next answer that a handler put off.
    fn answer(&mut self, host: &mut Self::Host) -> Option<LateAnswer>;
    /// The next frames from this process, as [`Shard::handle_local`] takes them.
    fn letter(&mut self, host: &mut Self::Host) -> Option<&[u8]>;
    /// The next read of this turn.
    fn read(&mut self, host: &mut Self::Host) -> Option<Read<'_>>;
    /// Whether datagrams are known to be waiting.
    fn has_backlog(&self) -> bool;

    /// Whether datagrams at `port` end a sleep. If not, they wait for [`Backend::read_soon`].
    fn watch(&mut self, port: Port, on: bool) -> Result<(), Self::Error>;
    /// Reads an unwatched port, from this turn on, until it is empty.
    fn read_soon(&mut self, port: Port);

    /// Gives a parcel to its shard. Keep their order, and lose none.
    fn pass_on(&mut self, parcel: Parcel);
    /// Acts on an event.
    fn act_on(&mut self, event: ShardEvent) -> Result<(), Self::Error>;
    /// Sends `transmits`. Unless `wake` is `None`, it then sleeps until that or until input comes.
    fn exchange(
        &mut self,
        now: Time,
        transmits: &[Transmit],
        wake: Option<Time>,
    ) -> Result<(), Self::Error>;
    /// Tells the control plane.
    fn report(&mut self, vitals: Vitals);
}

/// Whether datagrams at the StatsD gateways wake the shard.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Nap {
    /// They do.
    Off,
    /// They wait until then.
    Until(Time),
    /// They are being read, and another nap may follow.
    Over,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LoopState {
    Running,
    ClosingSince(Time),
    Over,
}

/// A shard, and all that decides when it reads, works, sends and sleeps. A driver calls
/// [`ShardLoop::take_input`] and [`ShardLoop::give_output`] in turn, until [`ShardLoop::is_over`].
pub struct ShardLoop {
    shard: Shard,
    state: LoopState,
    statsd: Vec<Port>,
    nap: Nap,
    nap_max: Duration,
    busy_poll: Duration,
    had_input: bool,
    last_input: Time,
    /// Since when every turn has left datagrams unread, and put the shard's timers off.
    behind_since: Option<Time>,
    /// This turn has left datagrams unread, and those that it took were small.
    has_more_to_gather: bool,
    /// Since when the batches for other nodes have been left open.
    gathering_since: Option<Time>,
}

impl ShardLoop {
    /// As [`Shard::new`].
    pub fn new(config: ShardConfig, snapshot: Arc<Snapshot>) -> ShardLoop {
        let statsd = (0..).zip(&config.gateways).filter(|(_, kind)| **kind == Gateway::Statsd);
        ShardLoop {
            state: LoopState::Running,
            statsd: statsd.map(|(index, _)| Port::Gateway(index)).collect(),
            nap: Nap::Off,
            nap_max: config.nap_max,
            busy_poll: config.busy_poll,
            had_input: false,
            last_input: Time::ZERO,
            behind_since: None,
            has_more_to_gather: false,
            gathering_since: None,
            shard: Shard::new(config, snapshot),
        }
    }

    /// For its counters and sizes.
    pub fn shard(&self) -> &Shard {
        &self.shard
    }

    /// Refuses callers from now on, and goes on only for what the shard holds or expects.
    pub fn close(&mut self, now: Time) {
        if self.state == LoopState::Running {
            self.state = LoopState::ClosingSince(now);
            self.shard.close();
        }
    }

    /// Whether this turn is the last.
    pub fn is_over(&self) -> bool {
        self.state == LoopState::Over
    }

    /// The first half of a turn: takes what has come, and does what is due.
    #[inline]
    pub fn take_input<B: Backend>(&mut self, host: &mut B::Host, backend: &mut B) {
        if let LoopState::ClosingSince(since) = self.state {
            let now = host.now();
            let is_idle = !backend.has_mail() && !backend.has_backlog() && self.shard.is_idle(now);
            if now - since >= if is_idle { CLOSING_POLL } else { REPLY_EXPECTED_FOR } {
                self.state = LoopState::Over;
                return self.shard.shut_down(host);
            }
        }
        while let Some(word) = backend.word() {
            match word {
                Word::Snapshot(snapshot) => self.shard.set_snapshot(host, snapshot),
                Word::ServerAddress(address) => self.shard.set_server_address(address),
                Word::Refused => self.shard.handle_refusal(host.now()),
                Word::RefusedNearby => self.shard.note_refusal_nearby(host.now()),
            }
        }
        let had_mail = backend.has_mail();
        if had_mail {
            self.take_mail(host, backend);
        }
        if matches!(self.nap, Nap::Until(end) if end <= host.now()) {
            self.nap = Nap::Over;
            self.statsd.iter().for_each(|&port| backend.read_soon(port));
        }
        let (reads, bytes) = self.take_reads(host, backend);
        self.shard.send_flows(host);
        self.had_input = had_mail || reads > 0;
        let is_behind = reads >= READ_BATCH || backend.has_backlog();
        self.has_more_to_gather = is_behind && bytes < TURN_BYTES / 4;
        let should_read = is_behind && self.shard.note_backlog();
        self.work(host, should_read);
    }

    /// Each queue gets at least one item a turn and at most a batch, so none starves another.
    fn take_mail<B: Backend>(&mut self, host: &mut B::Host, backend: &mut B) {
        let mut batch = |take: fn(&mut Shard, &mut B::Host, &mut B) -> Option<()>| {
            for _ in 0..QUEUE_BATCH {
                if take(&mut self.shard, host, backend).is_none() || self.shard.wants_flush() {
                    return;
                }
            }
        };
        batch(|shard, host, backend| backend.parcel().map(|it| shard.handle_parcel(host, it)));
        batch(|shard, host, backend| {
            let answer = backend.answer(host);
            answer.map(|(token, reply)| {
                shard.handle_answer(host, token, reply.as_deref().map_err(|&failure| failure))
            })
        });
        batch(|shard, host, backend| backend.letter(host).map(|it| shard.handle_local(host, it)));
    }

    /// Returns how many it took, and their bytes.
    #[inline]
    fn take_reads<B: Backend>(&mut self, host: &mut B::Host, backend: &mut B) -> (usize, usize) {
        let (mut reads, mut total) = (0, 0);
        while let Some(Read { arrival, bytes, segment_bytes, passes, truncated }) =
            backend.read(host)
        {
            reads += 1;
            total += bytes.len();
            match (truncated, passes) {
                (0, 0) => self.shard.handle_datagrams(host, arrival, bytes, segment_bytes),
                (0, _) => self.shard.handle_passed(host, arrival, passes, bytes),
                _ => self.shard.count_drops(DropReason::Truncated, truncated),
            }
            if total >= TURN_BYTES || self.shard.wants_flush() {
                break;
            }
        }
        (reads, total)
    }

    /// Lets the shard work its queues, unless it should read and has had little time for that yet.
    #[inline]
    fn work(&mut self, host: &mut impl Host, should_read: bool) {
        let due = self.shard.poll_timeout();
        if due == Time::NEVER {
            return;
        }
        let now = host.now();
        let is_put_off = should_read && now - *self.behind_since.get_or_insert(now) < READ_SLICE;
        if !is_put_off {
            self.behind_since = None;
            if due <= now {
                self.shard.handle_timeout(host);
            }
        }
    }

    /// The second half: sends and sleeps, which a back end can do in one system call.
    #[inline]
    pub fn give_output<B: Backend>(&mut self, now: Time, backend: &mut B) -> Result<(), B::Error> {
        let mut gathers = self.has_more_to_gather
            && self.state == LoopState::Running
            && now - *self.gathering_since.get_or_insert(now) < GATHER_MAX;
        self.shard.set_gathering(gathers);
        self.shard.flush();
        let vitals = self.shard.poll_vitals();
        // Vitals say that all from before their snapshot has left, so nothing may stay behind.
        if vitals.is_some() && mem::take(&mut gathers) {
            self.shard.set_gathering(false);
            self.shard.flush();
        }
        self.gathering_since.take_if(|_| !gathers);
        while let Some(parcel) = self.shard.poll_parcel() {
            backend.pass_on(parcel);
        }
        while let Some(event) = self.shard.poll_event() {
            backend.act_on(event)?;
        }
        if mem::take(&mut self.had_input) {
            self.last_input = now;
        }
        let limit = match self.state {
            LoopState::Running => Time::NEVER,
            LoopState::ClosingSince(_) => now + CLOSING_POLL,
            LoopState::Over => now,
        };
        let wake = self.nap(now, backend)?.min(self.shard.poll_timeout()).min(limit);
        let spins = gathers || now - self.last_input < self.busy_poll;
        let sleeps = wake > now && !spins && vitals.is_none() && !backend.has_backlog();
        self.shard.end_work(now, wake <= now || backend.has_backlog());
        backend.exchange(now, self.shard.transmits(), sleeps.then_some(wake))?;
        self.shard.clear_transmits();
        // Only now, since what was handled under the old snapshot has left.
        vitals.into_iter().for_each(|vitals| backend.report(vitals));
        Ok(())
    }

    /// Leaves the StatsD gateways unread while their lines would only wait in the shard, and says
    /// when it must look at them. All other sockets wake it at once, so no request waits.
    #[inline]
    fn nap<B: Backend>(&mut self, now: Time, backend: &mut B) -> Result<Time, B::Error> {
        let wanted = self.shard.gateway_nap();
        let next = match self.nap {
            Nap::Until(end) => return Ok(end),
            _ if wanted > now && !self.statsd.is_empty() => {
                Nap::Until(wanted.min(now + self.nap_max))
            }
            _ => Nap::Off,
        };
        if (mem::replace(&mut self.nap, next) == Nap::Off) != (next == Nap::Off) {
            self.statsd.iter().try_for_each(|&port| backend.watch(port, next == Nap::Off))?;
        }
        Ok(if let Nap::Until(end) = next { end } else { Time::NEVER })
    }
}
