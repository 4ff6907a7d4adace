//! Real nodes on fake clocks, a fake network and fake disks.
//!
//! Every choice comes from the seed, so a script replays exactly. Times given as [`Duration`] are
//! true time since the world began; a [`Time`] is a reading of one host's clock. The safety
//! invariants are checked all along, and the first one to break ends the run with a [`Violation`].
//!
//! ```
//! use std::time::Duration;
//! use ringway_sim::{Settings, World};
//!
//! let mut world = World::new(7, Settings::default());
//! world.grow(3)?;
//! world.run_for(Duration::from_secs(8))?; // until all three are arbiters
//! world.kill(0);
//! world.settle(Duration::from_secs(3))?;
//! # Ok::<(), ringway_sim::Violation>(())
//! ```

mod agenda;
mod clock;
mod control;
mod host;
mod network;
mod script;
mod trace;

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    ops,
    time::Duration,
};

use ringway_proto::{
    Snapshot, Time,
    limits::DATAGRAM_BYTES_DEFAULT,
    node::{Consistency, Node, Status},
    route::TableConfig,
    wire::Keyring,
};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

pub(crate) use self::agenda::Agenda;
pub use self::{
    clock::{CLOCK_ERROR_PPM_MAX, Clock},
    host::{Disk, Host, HostId},
    network::{Bytes, Fate, Network, Sent, Traffic},
    trace::Line,
};
use self::{
    control::Input,
    host::Process,
    network::{NAT_PORT_SHIFT, Obstacles, Packet},
    trace::Trace,
};
use crate::{
    Violation,
    check::{Breach, coverage},
};

/// What all hosts of a world have in common.
#[derive(Clone, Debug)]
pub struct Settings {
    /// What host 0 founds.
    pub consistency: Consistency,
    /// Run no shards and keep no events, so that thousands of nodes fit. No messages can be sent,
    /// and ownership is checked only by [`World::settle`].
    pub light: bool,
    /// Each host runs between one shard and this many.
    pub shards_max: u8,
    /// Give each clock a random origin and rate error. Otherwise all show true time.
    pub clock_error: bool,
    /// Give hosts IPv6 addresses.
    pub ipv6: bool,
    /// How links behave at first.
    pub network: Network,
    /// The size and budget of routing tables.
    pub tables: TableConfig,
    /// The largest UDP payload between nodes.
    pub datagram_bytes: usize,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            consistency: Consistency::Exclusive,
            light: false,
            shards_max: 1,
            clock_error: true,
            ipv6: false,
            network: Network::default(),
            tables: TableConfig::default(),
            datagram_bytes: DATAGRAM_BYTES_DEFAULT,
        }
    }
}

/// The cluster keys with these numbers; the first seals. Hosts start with key 0.
pub fn keyring(numbers: &[u8]) -> Keyring {
    todo!("{numbers:?}")
}

enum Task {
    Arrive(HostId, Packet),
    Control(HostId, u32, Input),
}

/// A cluster and all that surrounds it. Index it by [`HostId`] to reach a [`Host`].
pub struct World {
    seed: u64,
    settings: Settings,
    now: Duration,
    rng: fastrand::Rng,
    agenda: Agenda<Task>,
    hosts: Vec<Host>,
    addresses: HashMap<IpAddr, HostId, Xxh3DefaultBuilder>,
    obstacles: Obstacles,
    trace: Option<Trace>,
    breach: Option<Breach>,
}

impl World {
    /// A world with no hosts.
    pub fn new(seed: u64, settings: Settings) -> World {
        World {
            seed,
            settings,
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            agenda: Agenda::new(),
            hosts: Vec::new(),
            addresses: HashMap::default(),
            obstacles: Obstacles::default(),
            trace: None,
            breach: None,
        }
    }

    /// The true time.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// What a host's clock reads.
    pub fn clock(&self, id: HostId) -> Time {
        self.hosts[id].clock.read(self.now)
    }

    /// The world's random generator, for a script's own choices.
    pub fn rng(&mut self) -> &mut fastrand::Rng {
        &mut self.rng
    }

    /// True with the given probability.
    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.rng.f64() < probability
    }

    /// A random span no longer than `most`.
    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_nanos(self.rng.u64(..=most.as_nanos() as u64))
    }

    /// Every host, running or not.
    pub fn hosts(&self) -> ops::Range<HostId> {
        0..self.hosts.len()
    }

    /// The hosts on which a process runs, paused or not.
    pub fn running(&self) -> Vec<HostId> {
        self.hosts().filter(|&id| self.is_running(id)).collect()
    }

    /// Whether a process runs on the host.
    pub fn is_running(&self, id: HostId) -> bool {
        self.hosts[id].process.is_some()
    }

    /// Whether the host's process has been told to leave, and has not ended yet.
    pub fn is_leaving(&self, id: HostId) -> bool {
        self.hosts[id].process.as_ref().is_some_and(|process| process.leaving)
    }

    /// Whether the host's node would answer `/readyz` with 200.
    pub fn is_ready(&self, id: HostId) -> bool {
        self.is_running(id) && self.status(id).unready.is_none()
    }

    /// The host's control address.
    pub fn address(&self, id: HostId) -> SocketAddr {
        self.hosts[id].config.address
    }

    /// The host that has or had an address.
    pub fn host_at(&self, address: SocketAddr) -> Option<HostId> {
        self.addresses.get(&address.ip()).copied()
    }

    /// The node of a running host.
    #[track_caller]
    pub fn node(&self, id: HostId) -> &Node {
        &self.hosts[id].process.as_ref().expect("the host runs no process").node
    }

    #[track_caller]
    fn node_mut(&mut self, id: HostId) -> &mut Node {
        &mut self.hosts[id].process.as_mut().expect("the host runs no process").node
    }

    /// The present status of a running host's node.
    #[track_caller]
    pub fn status(&self, id: HostId) -> Status {
        self.node(id).status(self.clock(id))
    }

    /// The present snapshot of a running host's node.
    #[track_caller]
    pub fn snapshot(&mut self, id: HostId) -> Snapshot {
        self.node_mut(id).snapshot()
    }

    /// Lets `span` pass.
    pub fn run_for(&mut self, span: Duration) -> Result<(), Violation> {
        let end = self.now + span;
        while self.breach.is_none() {
            let Some((at, task)) = self.agenda.pop(end) else {
                self.now = end;
                break;
            };
            self.now = at;
            self.perform(task);
        }
        self.breach.clone().map_or(Ok(()), |breach| Err(self.violation(breach)))
    }

    /// Runs until `done`, and returns how long that took. It is a violation if `limit` passes
    /// first; `what` names the condition there.
    pub fn run_until(
        &mut self,
        limit: Duration,
        what: &str,
        mut done: impl FnMut(&mut World) -> bool,
    ) -> Result<Duration, Violation> {
        self.run_until_ok(limit, |world| match done(world) {
            true => Ok(()),
            false => Err(Breach::new("progress", format!("waited until {what}"))),
        })
    }

    /// Runs until every running node serves its intent, the intents of each cluster tile the
    /// ring, and all leaf sets are right. Returns how long that took, which must be within `limit`.
    pub fn settle(&mut self, limit: Duration) -> Result<Duration, Violation> {
        self.run_until_ok(limit, |world| coverage::check(&world.statuses()))
    }

    /// Runs until `check` passes. It is asked each millisecond at first, and then each time the
    /// wait has grown by a sixteenth.
    pub fn run_until_ok(
        &mut self,
        limit: Duration,
        mut check: impl FnMut(&mut World) -> Result<(), Breach>,
    ) -> Result<Duration, Violation> {
        let start = self.now;
        loop {
            let waited = self.now - start;
            match check(self) {
                Ok(()) => return Ok(waited),
                Err(Breach { invariant, detail }) if waited >= limit => {
                    let detail = format!("after {limit:?}: {detail}");
                    return Err(self.violation(Breach { invariant, detail }));
                }
                Err(_) => {
                    self.run_for((waited / 16).max(Duration::from_millis(1)).min(limit - waited))?
                }
            }
        }
    }

    /// The status of every running host.
    pub fn statuses(&self) -> Vec<(HostId, Status)> {
        self.running().into_iter().map(|id| (id, self.status(id))).collect()
    }

    /// Adds the seed, the time and the trace to a breach.
    pub fn violation(&self, breach: Breach) -> Violation {
        Violation { seed: self.seed, at: self.now, breach, trace: self.trace().to_vec() }
    }

    fn judge(&mut self, verdict: Result<(), Breach>) {
        if let Err(breach) = verdict {
            self.breach.get_or_insert(breach);
        }
    }

    fn perform(&mut self, task: Task) {
        match task {
            Task::Arrive(id, packet) => self.arrive(id, packet),
            Task::Control(id, life, input) if life == self.hosts[id].life => {
                self.control(id, input);
            }
            Task::Control(..) => {}
        }
    }

    fn arrive(&mut self, id: HostId, packet: Packet) {
        let host = &mut self.hosts[id];
        if host.process.is_none() {
            return;
        }
        host.traffic.of(packet.layer).received += packet.wire_bytes();
        let own = host.config.address;
        if packet.to.ip() == own.ip() && packet.to.port() % NAT_PORT_SHIFT == own.port() {
            self.control(id, Input::Datagram(packet));
        }
    }

    fn publish(&mut self, id: HostId, snapshot: Snapshot) {
        let task = Task::Control(id, self.hosts[id].life, Input::Drained(snapshot.serial));
        self.agenda.push(self.now, task);
    }
}

impl ops::Index<HostId> for World {
    type Output = Host;
    fn index(&self, id: HostId) -> &Host {
        &self.hosts[id]
    }
}

impl ops::IndexMut<HostId> for World {
    fn index_mut(&mut self, id: HostId) -> &mut Host {
        &mut self.hosts[id]
    }
}
