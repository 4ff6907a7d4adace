//! Bare fence machines on a fake clock, network and disk.

use std::{
    collections::{BTreeSet, VecDeque},
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use ringway_fakenet::{Due, Network, Weather};
use ringway_proto::{
    Contact, Incarnation, Range, Time, Timing,
    control::lease::{Fence, FenceState, Identity, Seating},
    limits::lease::CLOCK_ERROR_PPM,
    wire::form,
};

use super::judge::{Judge, Lease, SLOTS, slot_start};

/// True time counts nanoseconds.
pub(super) const MS: u64 = 1_000_000;
/// The least time that a message takes.
pub(super) const DELAY: Duration = Duration::from_nanos(1);
const MILLION: u64 = 1_000_000;
const TRACE_LINES: usize = 60;
const REPLAYED_MAX: usize = 32;
/// How often neighbours compare rosters, in place of the ring layer.
const GOSSIP: u64 = 500 * MS;

/// A data directory, and the name under which it is run.
#[derive(Clone, Default)]
pub(super) struct Directory {
    pub state: Option<FenceState>,
    /// The state as it was at the last start.
    pub backup: Option<FenceState>,
    pub name: u32,
    /// It is a copy, or has one of the same name, so it must stay at its address.
    pub is_pinned: bool,
}

pub(super) struct Host {
    pub process: Option<(Incarnation, Box<Fence>)>,
    pub disk: Directory,
    /// The state being written.
    syncing: Option<FenceState>,
    pub intent: Option<Range>,
    pub paused_until: u64,
    pub leaving: bool,
    /// It dies at its next write, which may or may not last.
    pub doomed: bool,
    /// It is started again this long after it ends.
    pub restart_after: Option<u64>,
    /// Its clock's ticks in a million true ones.
    rate: u64,
    wake: u64,
    /// The first messages that the last process received.
    first_heard: Vec<(Contact, Vec<u8>)>,
}

/// What else the adversary does, in parts per hundred.
#[derive(Clone, Copy, Default)]
pub(super) struct Tricks {
    /// New rosters at which the first host to know of them is cut off, and the rest may restart.
    pub ambushed: u8,
    /// Starts at which the new process is sent the first messages of the one before.
    pub replayed: u8,
    /// Writes that take up to two seconds, of which a quarter fail.
    pub slow: u8,
}

#[derive(Clone)]
pub(super) enum Event {
    Deliver { from: Contact, bytes: Vec<u8> },
    Start,
    Synced(Incarnation, bool),
    Gossip,
}

pub(super) struct Arena {
    pub now: u64,
    /// Its generator draws everything in a run.
    pub network: Network<Event>,
    pub hosts: Vec<Host>,
    pub tricks: Tricks,
    /// What processes that start now are given as `--lease`.
    pub lease: Option<Timing>,
    /// Each disk ID, with every host on which it has run.
    pub visited: BTreeSet<(u64, usize)>,
    pub judge: Judge,
    pub trace: VecDeque<String>,
}

pub(super) fn address(host: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, host as u16).into()
}

impl Host {
    fn clock(&self, now: u64) -> Time {
        Time::from_nanos(now * self.rate / MILLION)
    }

    /// The true time at which the clock first reads `reading`.
    fn when(&self, reading: Time) -> u64 {
        reading.as_nanos().checked_mul(MILLION).map_or(u64::MAX, |n| n.div_ceil(self.rate))
    }
}

impl Arena {
    pub fn new(seed: u64) -> Arena {
        let mut network = Network::new(DELAY);
        let rng = &mut network.rng;
        rng.seed(seed);
        let count = rng.usize(2..=7);
        let host = |index| Host {
            process: None,
            disk: Directory { name: index as u32, ..Directory::default() },
            syncing: None,
            intent: None,
            paused_until: 0,
            leaving: false,
            doomed: false,
            restart_after: None,
            rate: MILLION - CLOCK_ERROR_PPM + rng.u64(0..=2) * CLOCK_ERROR_PPM,
            wake: u64::MAX,
            first_heard: Vec::new(),
        };
        let mut arena = Arena {
            now: 0,
            hosts: (0..count).map(host).collect(),
            network,
            tricks: Tricks::default(),
            lease: None,
            visited: BTreeSet::new(),
            judge: Judge::default(),
            trace: VecDeque::new(),
        };
        arena.schedule(0, 0, Event::Gossip);
        arena
    }

    pub fn note(&mut self, line: String) {
        if self.trace.len() == TRACE_LINES {
            self.trace.pop_front();
        }
        self.trace.push_back(format!("{:?} {line}", Time::from_nanos(self.now)));
    }

    fn schedule(&mut self, at: u64, host: usize, event: Event) {
        self.network.post(Time::from_nanos(at), (host, host, event));
    }

    /// A paused host sleeps through its timer.
    fn arm(&mut self, index: usize) {
        let Host { wake, paused_until, .. } = self.hosts[index];
        self.network.set_timer(index, Time::from_nanos(wake.max(paused_until)));
    }

    pub fn fence(&self, host: usize) -> Option<&Fence> {
        self.hosts[host].process.as_ref().map(|(_, fence)| &**fence)
    }

    /// Starts a process, unless one runs there.
    pub fn start(&mut self, index: usize) -> Result<(), String> {
        let host = &mut self.hosts[index];
        if host.process.is_some() {
            return Ok(());
        }
        let incarnation = Incarnation(self.network.rng.u128(..));
        let (now, state, intent) = (host.clock(self.now), host.disk.state.clone(), host.intent);
        host.disk.backup = state.clone();
        let name = format!("n{}", host.disk.name).parse().map_err(|_| "a bad name")?;
        let seating = Seating { lease: self.lease, ..Seating::default() };
        let me = Identity { incarnation, address: address(index), name, seating };
        let fence = Fence::new(now, me, state, self.network.rng.u64(..));
        self.visited.insert((fence.state().seat.disk, index));
        host.process = Some((incarnation, Box::new(fence)));
        let first_heard = std::mem::take(&mut host.first_heard);
        if self.network.happens(self.tricks.replayed) {
            for (from, bytes) in first_heard {
                self.schedule(self.now, index, Event::Deliver { from, bytes });
            }
        }
        self.note(format!("host {index} starts"));
        self.call(index, |fence, now| fence.set_intent(now, intent))
    }

    pub fn kill(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        (host.wake, host.paused_until, host.doomed, host.leaving) = (u64::MAX, 0, false, false);
        if let Some(torn) = host.syncing.take().filter(|_| self.network.rng.bool()) {
            host.disk.state = Some(torn);
        }
        if host.process.take().is_some() {
            if let Some(delay) = host.restart_after.take() {
                self.schedule(self.now + delay, index, Event::Start);
            }
            (0..SLOTS).for_each(|slot| self.judge.release(slot, index));
            self.note(format!("host {index} ends"));
        }
        self.arm(index);
    }

    fn restart_all_but(&mut self, spared: usize) {
        for host in (0..self.hosts.len()).filter(|&host| host != spared) {
            self.hosts[host].restart_after = Some(MS);
            self.kill(host);
        }
    }

    /// Ends every fault of the network and of running processes, and calls off restarts.
    pub fn heal(&mut self) {
        let jitter = Duration::from_nanos(MS);
        self.network.weather = Weather { delay: DELAY, jitter, ..Weather::default() };
        self.network.mend_links();
        self.network.lose(|event| matches!(event, Event::Start));
        self.tricks = Tricks::default();
        for host in &mut self.hosts {
            (host.paused_until, host.doomed, host.restart_after) = (0, false, None);
        }
        self.note("all heals".into());
    }

    /// Cuts the links that `picks` by their senders and receivers.
    pub fn cut(&mut self, until: u64, picks: impl Fn(usize, usize) -> bool) {
        for from in 0..self.hosts.len() {
            for to in (0..self.hosts.len()).filter(|&to| picks(from, to)) {
                self.network.link(from, to).cut_until = Time::from_nanos(until);
            }
        }
    }

    /// Cuts the links between the hosts on one `side` and the rest.
    pub fn split(&mut self, until: u64, side: impl Fn(usize) -> bool) {
        self.cut(until, |from, to| side(from) != side(to));
    }

    pub fn set_intent(&mut self, host: usize, intent: Option<Range>) -> Result<(), String> {
        self.hosts[host].intent = intent;
        self.call(host, |fence, now| fence.set_intent(now, intent))
    }

    /// Gives a running process one input, and carries out what follows.
    pub fn call(
        &mut self,
        index: usize,
        input: impl FnOnce(&mut Fence, Time),
    ) -> Result<(), String> {
        let host = &mut self.hosts[index];
        let now = host.clock(self.now);
        let Some((process, mut fence)) = host.process.take() else { return Ok(()) };
        input(&mut fence, now);
        let mut ends = false;
        if fence.needs_store() {
            (ends, host.syncing) = (host.doomed, Some(fence.begin_store()));
            let is_slow = self.network.happens(self.tricks.slow);
            let took = if is_slow { self.network.rng.u64(..2000 * MS) } else { MS / 4 };
            let has_succeeded = !is_slow || self.network.rng.u8(..4) > 0;
            self.schedule(self.now + took, index, Event::Synced(process, has_succeeded));
        }
        if let Some(roster) = fence.roster()
            && self.judge.decide(roster)?
        {
            self.note(format!("host {index} takes {roster:?}"));
            if self.network.happens(self.tricks.ambushed) {
                let until = self.now + self.network.rng.u64(..9000 * MS);
                self.split(until, |host| host == index);
                if self.network.rng.bool() {
                    self.restart_all_but(index);
                }
            }
        }
        self.check(index, process, &fence)?;
        let from = Contact { address: address(index), session: Some(process.session()) };
        while let Some((to, message)) = fence.poll_transmit() {
            let bytes = form::encode(&message);
            let (sent, to) = (Time::from_nanos(self.now), to.address.port().into());
            self.network.send(sent, index, to, Event::Deliver { from, bytes });
        }
        ends |= fence.may_exit(now);
        let host = &mut self.hosts[index];
        let due = fence.poll_timeout();
        if due <= now {
            return Err(format!("host {index} would spin"));
        }
        host.wake = host.when(due);
        host.process = Some((process, fence));
        self.arm(index);
        if ends {
            self.kill(index);
        }
        Ok(())
    }

    fn check(&mut self, host: usize, process: Incarnation, fence: &Fence) -> Result<(), String> {
        let now = self.hosts[host].clock(self.now);
        for slot in 0..SLOTS {
            let served =
                fence.served().iter().find(|served| served.range.contains(slot_start(slot)));
            let Some(served) = served.filter(|served| now < served.until) else {
                // Shards use a lease to its end, unless the node has told them to let go.
                if self.judge.leases[slot].is_some_and(|lease| lease.host == host)
                    && self.hosts[host].intent.is_none_or(|it| !it.contains(slot_start(slot)))
                {
                    self.judge.release(slot, host);
                }
                continue;
            };
            let (epoch, until) = (served.epoch, self.hosts[host].when(served.until));
            if self.judge.serve(self.now, slot, Lease { host, process, epoch, until })? {
                self.note(format!("host {host} serves slot {slot} under epoch {epoch}"));
            }
        }
        match fence.occupancy().into_iter().find(|table| table.len > table.bound) {
            Some(table) => Err(format!("host {host} overran {table:?}")),
            None => Ok(()),
        }
    }

    pub fn run_for(&mut self, span: u64) -> Result<(), String> {
        (0..self.hosts.len()).for_each(|host| self.arm(host));
        let [mut now, end] = [self.now, self.now + span].map(Time::from_nanos);
        while let Some(due) = self.network.step(&mut now, end) {
            self.now = now.as_nanos();
            match due {
                Due::Timer(host) => self.call(host, Fence::handle_timeout)?,
                Due::Arrival((_, host, event)) => self.happen(host, event)?,
            }
        }
        self.now = end.as_nanos();
        Ok(())
    }

    fn happen(&mut self, to: usize, event: Event) -> Result<(), String> {
        match event {
            Event::Deliver { .. } | Event::Synced(..) if self.now < self.hosts[to].paused_until => {
                self.schedule(self.hosts[to].paused_until, to, event);
                Ok(())
            }
            Event::Deliver { from, bytes } => {
                let message = form::decode(&bytes).ok_or("a message does not decode")?;
                let host = &mut self.hosts[to];
                if host.process.is_some() && host.first_heard.len() < REPLAYED_MAX {
                    host.first_heard.push((from, bytes));
                }
                self.call(to, |fence, now| fence.handle(now, from, message))
            }
            Event::Start => self.start(to),
            Event::Synced(process, has_succeeded) => {
                let host = &mut self.hosts[to];
                if host.process.as_ref().is_none_or(|(running, _)| *running != process) {
                    return Ok(());
                }
                let written = host.syncing.take();
                if has_succeeded || self.network.rng.bool() {
                    host.disk.state = written;
                }
                self.call(to, |fence, now| fence.end_store(now, has_succeeded))
            }
            Event::Gossip => {
                self.schedule(self.now + GOSSIP, 0, Event::Gossip);
                for to in 0..self.hosts.len() {
                    let from = self.network.rng.usize(..self.hosts.len());
                    let cut_until = self.network.link(from, to).cut_until.as_nanos();
                    let open = cut_until.max(self.hosts[to].paused_until);
                    let roster = self.fence(from).and_then(Fence::roster).cloned();
                    if let Some(roster) = roster.filter(|_| self.now >= open) {
                        self.call(to, |fence, now| {
                            fence.adopt(now, roster);
                            if fence.is_astray(now) {
                                fence.introduce(now, [address(from).into()]);
                            }
                        })?;
                    }
                }
                Ok(())
            }
        }
    }
}
