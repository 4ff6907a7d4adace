//! A machine: its settings, clock and disk, and the process that may run on it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use ringway_proto::{
    control::{Event, Fatal, Moves, Node, NodeConfig},
    snapshot::Snapshot,
};

use super::{Clock, Handler, Traffic, shards::Worker};

/// Names a host: they are numbered from 0, and traces show them as `n0`, `n1` and so on.
pub type HostId = usize;

/// How long a healthy disk takes to sync.
pub const SYNC_TIME_DEFAULT: Duration = Duration::from_micros(500);

/// A data directory.
#[derive(Clone, Debug, Default)]
pub struct Disk {
    /// The state file, as last synced.
    pub state: Option<Vec<u8>>,
    /// The saved routing table and neighbours.
    pub hints: Option<Vec<u8>>,
}

/// A machine. Changes to `config` and `seeds` apply at the next start.
pub struct Host {
    /// The settings of its process. Each start draws a new incarnation and seed.
    pub config: NodeConfig,
    /// Its `--join` addresses.
    pub seeds: Vec<SocketAddr>,
    /// Its clock. Replace it only while no process runs.
    pub clock: Clock,
    /// Its data directory.
    pub disk: Disk,
    /// How long a sync takes. A crash meanwhile keeps either version.
    pub sync_time: Duration,
    /// This many of its next syncs fail. Each keeps either version.
    pub failing_syncs: u32,
    /// The process dies in the middle of its next store.
    pub crash_in_next_store: bool,
    /// How its handler behaves.
    pub handler: Handler,
    /// Its source ports are rewritten. Both those and the advertised ones reach it.
    pub behind_nat: bool,
    /// The bytes that it has exchanged with nodes.
    pub traffic: Traffic,
    /// What its processes have reported, and when. A light world keeps none.
    pub events: Vec<(Duration, Event)>,
    /// What the processes that have ended did for the balance.
    pub moves: Vec<Moves>,
    /// How its last process ended, if that ended by itself.
    pub exit: Option<Result<(), Fatal>>,
    pub(super) process: Option<Box<Process>>,
    /// Counts starts, so that a task of a dead process does not reach the next.
    pub(super) life: u32,
}

pub(super) struct Process {
    pub node: Node,
    /// What scripts have asked of the control thread, in order.
    pub calls: std::collections::VecDeque<super::control::Call>,
    /// The newest snapshot, which each shard takes at its next turn.
    pub published: Option<Arc<Snapshot>>,
    /// Empty until the first snapshot.
    pub workers: Vec<Worker>,
    pub leaving: bool,
    /// The state being written.
    pub syncing: Option<Vec<u8>>,
    /// The control thread does nothing before this.
    pub blocked_until: Duration,
    /// The earliest wake-up on the agenda.
    pub timer: Option<Duration>,
    /// Wake-ups in a row after which the node wanted another at once.
    pub spins: u32,
    pub inputs: u32,
}
