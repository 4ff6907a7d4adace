//! Bare fence machines on a fake clock, network and disk.

use std::{
    collections::{BTreeMap, VecDeque},
    net::{Ipv4Addr, SocketAddr},
};

use ringway_proto::{
    Contact, Incarnation, Range, Time,
    control::lease::{Fence, FenceState, Message},
    limits::lease::CLOCK_ERROR_PPM,
};

use super::judge::{Judge, Lease, SLOTS, slot_start};

/// True time counts nanoseconds.
pub(super) const MS: u64 = 1_000_000;
const MILLION: u64 = 1_000_000;
const TRACE_LINES: usize = 60;
const REPLAYED_MAX: usize = 32;
/// How often neighbours compare rosters, in place of the ring layer.
const GOSSIP: u64 = 500 * MS;

pub(super) struct Host {
    pub process: Option<(Incarnation, Fence)>,
    pub disk: Option<FenceState>,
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

/// What becomes of the messages from one host to another.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    pub cut_until: u64,
    /// They are kept back until then.
    pub stalled_until: u64,
}

/// What becomes of any message, in parts per hundred.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weather {
    pub lost: u8,
    pub repeated: u8,
    pub late: u8,
    pub delay_max: u64,
    pub lateness_max: u64,
    /// New rosters at which the first host to know of them is cut off, and the rest may restart.
    pub ambushed: u8,
    /// Starts at which the new process is sent the first messages of the one before.
    pub replayed: u8,
}

enum Event {
    Deliver { to: usize, from: Contact, bytes: Vec<u8> },
    Start(usize),
    Gossip,
}

pub(super) struct Arena {
    pub now: u64,
    pub rng: fastrand::Rng,
    pub hosts: Vec<Host>,
    pub links: Vec<Vec<Link>>,
    pub weather: Weather,
    pub judge: Judge,
    pub trace: VecDeque<String>,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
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
        let mut rng = fastrand::Rng::with_seed(seed);
        let count = rng.usize(2..=7);
        let host = |_| Host {
            process: None,
            disk: None,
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
            rng,
            links: vec![vec![Link::default(); count]; count],
            weather: Weather::default(),
            judge: Judge::default(),
            trace: VecDeque::new(),
            events: BTreeMap::new(),
            scheduled: 0,
        };
        arena.schedule(0, Event::Gossip);
        arena
    }

    pub fn note(&mut self, line: String) {
        if self.trace.len() == TRACE_LINES {
            self.trace.pop_front();
        }
        self.trace.push_back(format!("{:?} {line}", Time::from_nanos(self.now)));
    }

    fn schedule(&mut self, at: u64, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), event);
    }

    pub fn fence(&self, host: usize) -> Option<&Fence> {
        self.hosts[host].process.as_ref().map(|(_, fence)| fence)
    }

    /// Starts a process, unless one runs there.
    pub fn start(&mut self, index: usize) -> Result<(), String> {
        let host = &mut self.hosts[index];
        if host.process.is_some() {
            return Ok(());
        }
        let incarnation = Incarnation(self.rng.u128(..));
        let (now, disk, intent) = (host.clock(self.now), host.disk.clone(), host.intent);
        let fence = Fence::new(now, incarnation, address(index), disk, self.rng.u64(..));
        host.process = Some((incarnation, fence));
        let first_heard = std::mem::take(&mut host.first_heard);
        if self.rng.u8(..100) < self.weather.replayed {
            for (from, bytes) in first_heard {
                self.schedule(self.now, Event::Deliver { to: index, from, bytes });
            }
        }
        self.note(format!("host {index} starts"));
        self.call(index, |fence, now| fence.set_intent(now, intent))
    }

    pub fn kill(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        (host.wake, host.paused_until, host.doomed, host.leaving) = (u64::MAX, 0, false, false);
        if host.process.take().is_some() {
            if let Some(delay) = host.restart_after.take() {
                self.schedule(self.now + delay, Event::Start(index));
            }
            (0..SLOTS).for_each(|slot| self.judge.release(slot, index));
            self.note(format!("host {index} ends"));
        }
    }

    fn restart_all_but(&mut self, spared: usize) {
        for host in (0..self.hosts.len()).filter(|&host| host != spared) {
            self.hosts[host].restart_after = Some(MS);
            self.kill(host);
        }
    }

    /// Ends every fault of the network and of running processes, and calls off restarts.
    pub fn heal(&mut self) {
        self.weather = Weather { delay_max: MS, ..Weather::default() };
        self.links.iter_mut().for_each(|links| links.fill(Link::default()));
        self.events.retain(|_, event| !matches!(event, Event::Start(_)));
        for host in &mut self.hosts {
            (host.paused_until, host.doomed, host.restart_after) = (0, false, None);
        }
        self.note("all heals".into());
    }

    /// Cuts the links between the hosts on one `side` and the rest.
    pub fn split(&mut self, until: u64, side: impl Fn(usize) -> bool) {
        for (from, links) in self.links.iter_mut().enumerate() {
            let across = links.iter_mut().enumerate().filter(|&(to, _)| side(to) != side(from));
            across.for_each(|(_, link)| link.cut_until = until);
        }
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
        if let Some(state) = fence.poll_store() {
            ends = host.doomed;
            if !ends || self.rng.bool() {
                if let Some(roster) = &state.roster
                    && self.judge.decide(roster)?
                {
                    self.note(format!("host {index} stores {roster:?}"));
                    if self.rng.u8(..100) < self.weather.ambushed {
                        let until = self.now + self.rng.u64(..9000 * MS);
                        self.split(until, |host| host == index);
                        if self.rng.bool() {
                            self.restart_all_but(index);
                        }
                    }
                }
                self.hosts[index].disk = Some(state);
            }
        }
        if !ends {
            self.check(index, process, &fence)?;
            let from = Contact { address: address(index), session: Some(process.session()) };
            while let Some((to, message)) = fence.poll_transmit() {
                self.send(from, to.address.port().into(), &message)?;
            }
            ends = fence.may_exit(now);
        }
        let host = &mut self.hosts[index];
        if fence.poll_timeout() <= now {
            return Err(format!("host {index} would spin"));
        }
        host.wake = host.when(fence.poll_timeout());
        host.process = Some((process, fence));
        if ends {
            self.kill(index);
        }
        Ok(())
    }

    fn check(&mut self, host: usize, process: Incarnation, fence: &Fence) -> Result<(), String> {
        for slot in 0..SLOTS {
            let served =
                fence.served().iter().find(|served| served.range.contains(slot_start(slot)));
            let Some(served) = served else {
                self.judge.release(slot, host);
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

    fn send(&mut self, from: Contact, to: usize, message: &Message) -> Result<(), String> {
        let (link, weather) = (self.links[usize::from(from.address.port())][to], self.weather);
        if self.now < link.cut_until || self.rng.u8(..100) < weather.lost {
            return Ok(());
        }
        let bytes = ringway_proto::wire::form::encode(message);
        for _ in 0..=u8::from(self.rng.u8(..100) < weather.repeated) {
            let late = self.rng.u8(..100) < weather.late;
            let delay =
                self.rng.u64(..=if late { weather.lateness_max } else { weather.delay_max });
            let at = self.now.max(link.stalled_until) + 1 + delay;
            self.schedule(at, Event::Deliver { to, from, bytes: bytes.clone() });
        }
        Ok(())
    }

    pub fn run_for(&mut self, span: u64) -> Result<(), String> {
        let end = self.now + span;
        loop {
            let wakes = self.hosts.iter().map(|host| host.wake.max(host.paused_until));
            let (wake, host) = wakes.zip(0..).min().unwrap_or((u64::MAX, 0));
            let event = self.events.first_key_value().map_or(u64::MAX, |(&(at, _), _)| at);
            self.now = self.now.max(wake.min(event).min(end));
            if wake.min(event) > end {
                return Ok(());
            } else if wake <= event {
                self.call(host, Fence::handle_timeout)?;
            } else if let Some((_, event)) = self.events.pop_first() {
                self.happen(event)?;
            }
        }
    }

    fn happen(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Deliver { to, .. } if self.now < self.hosts[to].paused_until => {
                self.schedule(self.hosts[to].paused_until, event);
                Ok(())
            }
            Event::Deliver { to, from, bytes } => {
                let message =
                    ringway_proto::wire::form::decode(&bytes).ok_or("a message does not decode")?;
                let host = &mut self.hosts[to];
                if host.process.is_some() && host.first_heard.len() < REPLAYED_MAX {
                    host.first_heard.push((from, bytes));
                }
                self.call(to, |fence, now| fence.handle(now, from, message))
            }
            Event::Start(host) => self.start(host),
            Event::Gossip => {
                self.schedule(self.now + GOSSIP, Event::Gossip);
                for to in 0..self.hosts.len() {
                    let from = self.rng.usize(..self.hosts.len());
                    let open = self.links[from][to].cut_until.max(self.hosts[to].paused_until);
                    let roster = self.fence(from).and_then(Fence::roster).cloned();
                    if let Some(roster) = roster.filter(|_| self.now >= open) {
                        self.call(to, |fence, now| fence.adopt(now, roster))?;
                    }
                }
                Ok(())
            }
        }
    }
}
