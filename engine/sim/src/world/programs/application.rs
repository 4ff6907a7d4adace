//! An attached application, written from `docs/reference/client-protocol.md`.
//!
//! It runs one call at a time for each key. A call reads the key's row, works for a while, and
//! writes the row back with its own message added, by the epoch recipe of `docs/reference/guarantees.md`.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use ringway_proto::{
    Epoch, Time,
    wire::client::{self, Command, Failure, Notice},
};

use super::{
    CLIENT_PORT, Scene,
    caller::notices,
    keeping::Keeping,
    loopback,
    store::{RowKey, Value},
};
use crate::{check::Breach, world::Cargo};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Between two tries of a `HELLO`, an `ATTACH` or a `DETACH`.
const ASK_INTERVAL: Duration = Duration::from_millis(100);

/// How long it waits for a node to confirm its `DETACH`, and how long it is jammed before it
/// says so.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long it goes on for a node that neither takes its state nor releases it.
const RELEASE_PATIENCE: Duration = Duration::from_secs(30);

/// The longest between a call's read and its write, unless the host's handler is slow.
const WORK_TIME_MAX: Duration = Duration::from_millis(20);

/// For all shards together.
const WINDOW_BYTES: u32 = 100_000;

struct Delivery {
    number: usize,
    shard: u8,
    token: u64,
    epoch: Epoch,
    key: Vec<u8>,
    row: RowKey,
    /// Its round and its `start by`.
    terms: Option<(u64, u64)>,
}

struct Running {
    delivery: Delivery,
    /// What it has read, unless the store refused.
    value: Option<Value>,
    until: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Greeting,
    Serving,
    Stopping { since: Duration },
}

pub(super) struct Application {
    /// Whether it tells its clock, and so gets permits and hands calls back.
    is_timed: bool,
    /// If it keeps state, and so speaks in flows.
    keeping: Option<Keeping>,
    phase: Phase,
    shards: u8,
    /// The shards that have yet to answer its `ATTACH` or its `DETACH`.
    unconfirmed: BTreeSet<u8>,
    next_beat: Duration,
    /// The highest `until` of each round, or 0 once it is recalled.
    permits: BTreeMap<u64, u64>,
    waiting: Vec<Delivery>,
    running: BTreeMap<RowKey, Running>,
    cache: BTreeMap<RowKey, (Epoch, Value)>,
    /// While one call keeps all others from running, and only heartbeats go on.
    jam: std::ops::Range<Duration>,
}

impl Application {
    pub fn new(is_timed: bool, keeping: Option<Keeping>) -> Application {
        Application {
            is_timed: is_timed || keeping.is_some(),
            keeping,
            phase: Phase::Greeting,
            shards: 0,
            unconfirmed: BTreeSet::new(),
            next_beat: Duration::ZERO,
            permits: BTreeMap::new(),
            waiting: Vec::new(),
            running: BTreeMap::new(),
            cache: BTreeMap::new(),
            jam: Duration::ZERO..Duration::ZERO,
        }
    }

    /// SIGTERM.
    pub fn stop(&mut self, now: Duration) {
        self.ask_all(Phase::Stopping { since: now });
    }

    pub fn jam(&mut self, during: std::ops::Range<Duration>) {
        self.jam = during;
    }

    /// The messages that only this process knows of.
    pub fn held(&self) -> Vec<usize> {
        self.waiting.iter().map(|delivery| delivery.number).collect()
    }

    pub fn speaks_in_flows(&self) -> bool {
        self.keeping.is_some()
    }

    pub fn has_ended(&self, now: Duration) -> bool {
        let Phase::Stopping { since } = self.phase else { return false };
        (self.unconfirmed.is_empty() || now >= since + PATIENCE)
            && (self.keeping.as_ref().is_none_or(Keeping::is_released)
                || now >= since + RELEASE_PATIENCE)
            && self.waiting.is_empty()
            && self.running.is_empty()
    }

    fn ask_all(&mut self, phase: Phase) {
        (self.phase, self.next_beat) = (phase, Duration::ZERO);
        self.unconfirmed = (0..self.shards).collect();
    }

    pub fn receive(
        &mut self,
        scene: &mut Scene,
        from: SocketAddr,
        datagram: &mut [u8],
    ) -> Result<(), Breach> {
        if let Some(keeping) = &mut self.keeping {
            keeping.receive(scene.time(), from, datagram);
            return Ok(());
        }
        for notice in notices(datagram) {
            self.take(scene, datagram[1], notice?)?;
        }
        Ok(())
    }

    /// Takes what its flows have brought, as far as each key's turn has come.
    fn read_flows(&mut self, scene: &mut Scene) -> Result<(), Breach> {
        let Some(keeping) = &mut self.keeping else { return Ok(()) };
        let running = self.running.values().map(|call| &call.delivery);
        let busy = self.waiting.iter().chain(running).map(|it| it.key.clone()).collect();
        let heard = keeping.poll(scene.time(), busy);
        let cluster = keeping.cluster(scene);
        if let Some(shards) = keeping.poll_new_home(scene.time()) {
            (self.shards, self.next_beat) = (shards, scene.now);
            if self.phase == Phase::Greeting {
                self.ask_all(Phase::Serving);
            }
        }
        for heard in heard {
            if heard.is_reset() {
                // Too late to start, so they are handed back.
                let waiting = self.waiting.iter_mut().filter(|it| it.shard == heard.shard);
                waiting.flat_map(|it| &mut it.terms).for_each(|(_, start_by)| *start_by = 0);
            }
            let Ok(notice) = Notice::decode(heard.frame()) else { continue };
            if let Notice::TimedDeliver { payload, .. } = notice {
                let number = scene.ledger.identify(payload)?;
                scene.ledger.messages[number].delivered = Some((scene.now, cluster));
            }
            self.take(scene, heard.shard, notice)?;
        }
        Ok(())
    }

    fn take(&mut self, scene: &mut Scene, shard: u8, notice: Notice) -> Result<(), Breach> {
        let (token, epoch, key, payload, terms) = match notice {
            Notice::Deliver { token, epoch, key, payload, .. } => {
                (token, epoch, key, payload, None)
            }
            Notice::TimedDeliver { token, epoch, round, start_by, key, payload, .. } => {
                (token, epoch, key, payload, Some((round, start_by)))
            }
            _ => {
                self.heed(shard, notice);
                return Ok(());
            }
        };
        let number = scene.ledger.identify(payload)?;
        let port = scene.address.port();
        scene.ledger.note(scene.host, format_args!("message {number} comes to port {port}"));
        let message = &scene.ledger.messages[number];
        let row = RowKey::new(message.delivered.and_then(|(_, cluster)| cluster), message.key);
        self.waiting.push(Delivery { number, shard, token, epoch, key: key.into(), row, terms });
        Ok(())
    }

    fn heed(&mut self, shard: u8, notice: Notice) {
        match (notice, self.phase) {
            (Notice::Info(info), Phase::Greeting) => {
                self.shards = info.shards;
                self.ask_all(Phase::Serving);
            }
            (Notice::Ranges(_), Phase::Serving)
            | (Notice::Refused(Failure::NoHandler), Phase::Stopping { .. }) => {
                self.unconfirmed.remove(&shard);
            }
            (Notice::Permit { round, until }, _) => {
                let permit = self.permits.entry(round).or_insert(until);
                *permit = if *permit == 0 || until == 0 { 0 } else { until.max(*permit) };
            }
            _ => {}
        }
    }

    /// Does what is due, and returns when there is more to do.
    pub fn work(&mut self, scene: &mut Scene) -> Result<Option<Duration>, Breach> {
        let due = self.run_calls(scene)?;
        Ok(self
            .keeping
            .as_mut()
            .and_then(|keeping| keeping.flush(scene))
            .into_iter()
            .chain(due)
            .min())
    }

    fn run_calls(&mut self, scene: &mut Scene) -> Result<Option<Duration>, Breach> {
        if scene.now >= self.next_beat {
            self.beat(scene);
        }
        if self.jam.contains(&scene.now) {
            return Ok(Some(self.next_beat.min(self.jam.end)));
        }
        let ended = self.running.extract_if(.., |_, call| call.until <= scene.now);
        for (_, call) in ended.collect::<Vec<_>>() {
            self.finish(scene, call)?;
        }
        self.read_flows(scene)?;
        let mut passed_over = BTreeSet::new();
        for delivery in std::mem::take(&mut self.waiting) {
            let (now, row) = (micros(scene.time()), delivery.row);
            let terms = delivery.terms.map(|(round, by)| (self.permits.get(&round).copied(), by));
            if terms.is_some_and(|(permit, start_by)| permit == Some(0) || now >= start_by) {
                let Delivery { number, shard, token, ref key, .. } = delivery;
                scene.ledger.note(scene.host, format_args!("message {number} is handed back"));
                let payload = &scene.ledger.payload(number);
                let command = Command::HandBack { token, key, payload };
                self.send(scene, shard, command, Cargo::HandBack(number));
            } else if terms.is_some_and(|(permit, _)| Some(now) >= permit)
                || self.running.contains_key(&row)
                || passed_over.contains(&row)
            {
                passed_over.insert(row);
                self.waiting.push(delivery);
            } else {
                self.start(scene, delivery)?;
            }
        }
        let expiries = self.waiting.iter().filter_map(|delivery| delivery.terms);
        let expiries = expiries.map(|(_, by)| scene.clock.when(Time::from_nanos(by * 1000)));
        let ends = self.running.values().map(|call| call.until);
        Ok(expiries.chain(ends).chain([self.next_beat.max(scene.now)]).min())
    }

    fn beat(&mut self, scene: &mut Scene) {
        let is_asking = self.phase == Phase::Greeting || !self.unconfirmed.is_empty();
        self.next_beat = scene.now + if is_asking { ASK_INTERVAL } else { HEARTBEAT_INTERVAL };
        if self.phase == Phase::Greeting {
            return self.send(scene, 0, Command::Hello, Cargo::None);
        }
        let (window, clock) = (WINDOW_BYTES / u32::from(self.shards.max(1)), micros(scene.time()));
        let is_stuck = (self.jam.start + PATIENCE..self.jam.end).contains(&scene.now);
        for shard in 0..self.shards {
            let command = match (self.unconfirmed.contains(&shard), self.is_timed) {
                _ if self.phase != Phase::Serving => Command::Detach,
                (true, true) => Command::TimedAttach { window, clock },
                (true, false) => Command::Attach { window },
                (false, true) => Command::TimedHeartbeat { window, clock, is_stuck },
                (false, false) => Command::Heartbeat { window },
            };
            self.send(scene, shard, command, Cargo::None);
        }
    }

    fn start(&mut self, scene: &mut Scene, delivery: Delivery) -> Result<(), Breach> {
        let Delivery { number, epoch, row, .. } = delivery;
        scene.begin(number, epoch, self.is_timed)?;
        if delivery.terms.is_some() {
            scene.ledger.check_permit(number, scene.host, scene.now)?;
        }
        if let Some(keeping) = &mut self.keeping {
            let found = keeping.visit(delivery.shard, &delivery.key, number);
            scene.ledger.visit(number, (scene.host, scene.address.port()), found)?;
        }
        let cached = self.cache.remove(&row).filter(|&(cached, _)| cached == epoch);
        let value = cached.map(|(_, value)| value).or_else(|| scene.store.stamp(row, epoch));
        let is_slow = scene.rng.f64() < scene.handler.blocking + scene.handler.deferring;
        let most = if is_slow { scene.handler.slowness } else { WORK_TIME_MAX };
        let until = scene.now + most.mul_f64(scene.rng.f64());
        self.running.insert(row, Running { delivery, value, until });
        Ok(())
    }

    fn finish(&mut self, scene: &mut Scene, call: Running) -> Result<(), Breach> {
        let Delivery { number, shard, token, epoch, row, .. } = call.delivery;
        let mut reply = None;
        if let Some(mut value) = call.value {
            value.push(number);
            if let Some(verdict) = scene.store.write(row, epoch, &value) {
                // Without epochs the recipe promises nothing.
                if scene.ledger.is_exclusive {
                    verdict?;
                }
                self.cache.insert(row, (epoch, value));
                let is_request = scene.ledger.messages[number].is_request;
                reply = Some(if is_request { scene.ledger.payload(number) } else { Vec::new() });
            }
        }
        let answer = Command::Answer { token, payload: reply.as_deref() };
        self.send(scene, shard, answer, Cargo::Answer(number));
        Ok(())
    }

    fn send(&mut self, scene: &mut Scene, shard: u8, command: Command, cargo: Cargo) {
        match &mut self.keeping {
            Some(_) if command == Command::Hello => {}
            Some(keeping) => keeping.send(scene.time(), shard, command),
            None => {
                let mut datagram = client::header(shard).to_vec();
                command.encode(&mut datagram).expect("it holds no more than the delivery did");
                scene.send(loopback(CLIENT_PORT), datagram, cargo);
            }
        }
    }
}

fn micros(time: Time) -> u64 {
    time.as_nanos() / 1000
}
