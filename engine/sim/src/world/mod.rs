//! Real nodes on fake clocks, a fake network and fake disks.
//!
//! Every choice comes from the seed, so a script replays exactly. Times given as [`Duration`] are
//! true time since the world began; a [`Time`] is a reading of one host's clock. The safety
//! invariants are checked all along, and the first one to break ends the run with a
//! [`Violation`](crate::Violation).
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
mod cargo;
mod clock;
mod control;
mod handler;
mod host;
mod inspector;
mod ledger;
mod mailbox;
mod memory;
mod messages;
mod network;
mod programs;
mod run;
mod script;
mod shards;
mod trace;

use std::{
    collections::{BTreeSet, HashMap},
    net::{IpAddr, SocketAddr},
    ops,
    time::Duration,
};

use ringway_proto::{
    Consistency, Time, Timing,
    control::{Node, Status, tables::TableConfig},
    limits::DATAGRAM_BYTES_DEFAULT,
    seal::Keyring,
    snapshot::Snapshot,
};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

pub(crate) use self::agenda::Agenda;
use self::{
    cargo::{Cargo, Wiretap},
    control::Input,
    host::Process,
    ledger::Ledger,
    network::{Obstacles, Packet},
    programs::Programs,
    shards::Work,
    trace::Trace,
};
pub use self::{
    clock::{CLOCK_ERROR_PPM_MAX, Clock},
    handler::Handler,
    host::{Disk, Host, HostId, SYNC_TIME_DEFAULT},
    ledger::{Call, Loss, Message, Reply, Way},
    mailbox::SOCKET_BYTES_DEFAULT,
    messages::Load,
    network::{Bytes, Fate, Network, Sent, Traffic},
    programs::{Access, ProgramId},
    trace::Line,
};
use crate::check::{Breach, epochs::Epochs, progress::Progress};

/// What all hosts of a world have in common.
#[derive(Clone, Debug)]
pub struct Settings {
    /// What host 0 founds.
    pub consistency: Consistency,
    /// Run no shards and keep no events, so that thousands of nodes fit. No messages can be sent,
    /// and ownership is checked only by [`World::settle`].
    pub light: bool,
    /// Hold even a cluster that chose availability to a single owner for each key.
    pub demand_single_owner: bool,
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
    /// The `--lease` of every host.
    pub lease: Option<Timing>,
    /// Give every node a StatsD gateway, and a `--forward-to` on its own host.
    pub gateways: bool,
    /// Whether the applications' store refuses old epochs, as the epoch recipe demands.
    pub store_checks_epochs: bool,
    /// Handlers and applications keep state that moves with its keys.
    pub keeps_state: bool,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            consistency: Consistency::Exclusive,
            light: false,
            demand_single_owner: false,
            shards_max: 1,
            clock_error: true,
            ipv6: false,
            network: Network::default(),
            tables: TableConfig::default(),
            datagram_bytes: DATAGRAM_BYTES_DEFAULT,
            lease: None,
            gateways: false,
            store_checks_epochs: true,
            keeps_state: false,
        }
    }
}

/// The cluster keys with these numbers; the first seals. Hosts start with key 0.
pub fn keyring(numbers: &[u8]) -> Keyring {
    Keyring::from_keys(numbers.iter().map(|&number| [number + 1; _])).expect("a few distinct keys")
}

enum Task {
    Arrive(HostId, Packet),
    /// For the process of that life.
    Control(HostId, u32, Input),
    Shard(HostId, u32, u8, Work),
    Program(ProgramId),
    /// The next messages of the load that was set in that round.
    Load(u32),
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
    ledger: Ledger,
    wiretap: Wiretap,
    programs: Programs,
    /// The hosts whose nodes take applications.
    attached: BTreeSet<HostId>,
    load: Option<Load>,
    load_round: u32,
    epochs: Epochs,
    progress: Progress,
    trace: Option<Trace>,
    breach: Option<Breach>,
}

impl World {
    /// A world with no hosts.
    pub fn new(seed: u64, settings: Settings) -> World {
        World {
            seed,
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            agenda: Agenda::new(),
            hosts: Vec::new(),
            addresses: HashMap::default(),
            obstacles: Obstacles::default(),
            ledger: Ledger::new(settings.consistency == Consistency::Exclusive),
            wiretap: Wiretap::default(),
            programs: Programs::new(settings.store_checks_epochs),
            attached: BTreeSet::new(),
            load: None,
            load_round: 0,
            epochs: Epochs::default(),
            progress: Progress::default(),
            trace: None,
            breach: None,
            settings,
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

    /// Whether any thread of the host's process is paused or in a blocking handler.
    pub fn is_blocked(&self, id: HostId) -> bool {
        self.hosts[id].process.as_ref().is_some_and(|process| {
            let shards = process.workers.iter().map(|worker| worker.blocked_until);
            shards.chain([process.blocked_until]).any(|until| until > self.now)
        })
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

    /// Lets clusters be founded apart from now on, against the assumption of the guarantees. Each
    /// then has keys of its own.
    pub fn allow_second_cluster(&mut self) {
        self.ledger.clusters.excuse_all();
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
            Task::Shard(id, life, index, work) if life == self.hosts[id].life => {
                self.turn(id, index, work);
            }
            Task::Control(..) => {}
            Task::Shard(.., work) => work.lose(&mut self.ledger),
            Task::Program(id) => self.run_program(id),
            Task::Load(round) => self.offer_load(round),
        }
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
