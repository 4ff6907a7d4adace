//! What a seed decides before its run starts.

use std::{fmt, time::Duration};

use ringway_proto::{
    Consistency, Name, Timing,
    control::tables::{Spread, TableConfig},
    limits::{DATAGRAM_BYTES_DEFAULT, seal::DATAGRAM_BYTES_MIN},
};

use crate::{HostId, Settings};

/// The longest lease that a run has.
pub(super) const LEASE_MAX: Duration = Duration::from_secs(2);

/// Something that happens to a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// A new node starts.
    Join,
    /// A node leaves, and may come back.
    Leave,
    /// The cluster key goes one step through its rotation.
    RotateKey,
    /// A node's handler blocks and defers.
    SlowHandler,
    /// A new application displaces a node's, which is then stopped.
    Takeover,
    /// A new node starts some time before its application.
    LateApplication,
    /// Up to four adjacent nodes leave at once, and may come back.
    LeaveTogether,
    /// A node is drained, and may be undrained.
    Drain,
    /// A node leaves, and may come back with another weight, which can be 0.
    Reweigh,
    /// A node is killed, and may come back.
    Crash,
    /// Every node is killed at once, and comes back.
    Blackout,
    /// The same, each on a new address.
    MovingBlackout,
    /// From now on, nodes start with another lease, and all are restarted in turn.
    ChangeLease,
    /// A node dies in the middle of its next store.
    TornWrite,
    /// A node dies with its saved table half written.
    TornHints,
    /// A node comes back with an empty disk.
    Wipe,
    /// A copy of a node's disk starts on another host. Copies of the first such disk keep its name.
    Clone,
    /// A node comes back on another address.
    Move,
    /// A node moves, and a new one starts on its old address.
    ReuseAddress,
    /// Two nodes come back on each other's addresses.
    SwapAddresses,
    /// A node moves, and later moves back.
    ReturnToAddress,
    /// A process, its control thread or one of its shards stops for a while.
    Pause,
    /// A node's syncs take long.
    SlowDisk,
    /// A node's next few syncs fail.
    FailingSync,
    /// A node's application is killed or stopped, and another starts later.
    ApplicationDown,
    /// A node's application is paused for a while, or only its calls are.
    HungApplication,
    /// The server behind a node's `--forward-to` is killed, and comes back.
    ServerDown,
    /// A node's sockets get small buffers, and a flood comes while one of its shards stalls.
    FullBuffers,
    /// Some links fail both ways.
    Cut,
    /// A node cannot send to, or cannot hear, some others.
    OneWayCut,
    /// A node's data port is cut, one way or both, while its control port works.
    DataPortCut,
    /// The hosts split in two.
    Partition,
    /// All links lose, delay, duplicate and reorder.
    BadNetwork,
}

const GRACEFUL: &[Fault] = &[
    Fault::Join,
    Fault::Leave,
    Fault::Leave,
    Fault::RotateKey,
    Fault::SlowHandler,
    Fault::Takeover,
    Fault::LateApplication,
    Fault::LeaveTogether,
    Fault::Drain,
    Fault::Reweigh,
];

const HARSH: &[Fault] = &[
    Fault::Crash,
    Fault::Crash,
    Fault::Blackout,
    Fault::MovingBlackout,
    Fault::ChangeLease,
    Fault::TornWrite,
    Fault::TornHints,
    Fault::Wipe,
    Fault::Clone,
    Fault::Move,
    Fault::ReuseAddress,
    Fault::SwapAddresses,
    Fault::ReturnToAddress,
    Fault::Pause,
    Fault::Pause,
    Fault::SlowDisk,
    Fault::FailingSync,
    Fault::ApplicationDown,
    Fault::HungApplication,
    Fault::ServerDown,
    Fault::FullBuffers,
    Fault::Cut,
    Fault::OneWayCut,
    Fault::DataPortCut,
    Fault::Partition,
    Fault::Partition,
    Fault::BadNetwork,
    Fault::BadNetwork,
];

pub(super) struct Plan {
    pub settings: Settings,
    /// How many nodes start.
    pub nodes: usize,
    /// The share of nodes whose handler is an attached application.
    pub attached_share: f64,
    /// How many zones the nodes are in, if they name any.
    pub zones: usize,
    /// The first nodes have weights from 1 to this.
    pub weight_max: u16,
    /// The traffic has few keys and costs the handlers time, for long enough that keys move by load.
    pub is_lopsided: bool,
    /// Each node has a client, on its host or on another.
    pub clients: bool,
    /// Tables too small or too poor for the cluster, so that regions, trees and rotated rings run.
    pub tight_tables: bool,
    /// Only changes that must lose nothing.
    pub graceful: bool,
    /// They happen on a network that loses, duplicates and reorders a little.
    pub is_lossy: bool,
    /// Each run draws from only some kinds, so that each kind sometimes comes thick and fast.
    pub faults: Vec<Fault>,
    /// Every one of the first nodes has `--init`, as when all share one configuration.
    pub all_init: bool,
    /// The time from the founding to the first storm; seats take a few seconds to grow to
    /// five. With none, the storm does not even wait for the founding.
    pub warm_up: Option<Duration>,
    /// How many storms, with a calm after each.
    pub storms: u32,
    /// How long each lasts.
    pub storm_length: Duration,
    /// The mean time between faults.
    pub fault_interval: Duration,
}

impl Plan {
    pub fn zone_of(&self, host: HostId) -> Option<Name> {
        format!("z{}", host.checked_rem(self.zones)?).parse().ok()
    }

    pub fn draw(seed: u64) -> Plan {
        // The world draws from the seed itself.
        let rng = &mut fastrand::Rng::with_seed(seed).fork();
        let large = rng.u8(..25) == 0;
        let nodes = if large {
            rng.usize(18..=22)
        } else {
            rng.usize(1..=5) + rng.usize(..=4) * rng.usize(..=1)
        };
        let tight_tables = rng.u8(..if large { 2 } else { 12 }) == 0;
        let graceful = rng.u8(..6) == 0;
        let settings = Settings {
            consistency: if rng.u8(..5) == 0 {
                Consistency::Available
            } else {
                Consistency::Exclusive
            },
            shards_max: if rng.u8(..3) == 0 { 3 } else { 1 },
            ipv6: rng.u8(..8) == 0,
            datagram_bytes: if rng.u8(..8) == 0 {
                DATAGRAM_BYTES_MIN
            } else {
                DATAGRAM_BYTES_DEFAULT
            },
            tables: if tight_tables { draw_tight_tables(rng) } else { TableConfig::default() },
            gateways: rng.u8(..3) == 0,
            lease: (rng.u8(..8) == 0).then(|| draw_lease(rng)),
            keeps_state: !seed.is_multiple_of(3),
            ..Settings::default()
        };
        let kinds = GRACEFUL.iter().chain(if graceful { &[] } else { HARSH });
        let mut faults: Vec<Fault> = kinds.copied().filter(|_| rng.bool()).collect();
        faults.push(if graceful { Fault::Leave } else { HARSH[rng.usize(..HARSH.len())] });
        // A node takes 7 s to count as sick.
        let is_long = rng.u8(..8) == 0;
        let is_lopsided = settings.keeps_state && rng.u8(..12) == 0;
        // Nodes measure their load for 10 s, and afresh after each change.
        let (lead, spacing) = if is_lopsided { (12_000, 4) } else { (0, 1) };
        Plan {
            settings,
            nodes,
            attached_share: [0.0, 0.5, 1.0][rng.usize(..3)],
            zones: [0, 0, 2, 3][rng.usize(..4)],
            clients: rng.bool(),
            tight_tables,
            graceful,
            is_lossy: graceful && rng.bool(),
            faults,
            all_init: rng.u8(..8) == 0,
            warm_up: (graceful || rng.u8(..8) > 0).then(|| Duration::from_millis(rng.u64(..9000))),
            storms: if rng.u8(..10) == 0 { 2 } else { 1 },
            storm_length: Duration::from_millis(
                lead + rng.u64(2000..10_000) * if is_long { 2 } else { 1 },
            ),
            fault_interval: Duration::from_millis(spacing * rng.u64(300..1500)),
            weight_max: if rng.u8(..4) == 0 { 8 } else { 1 },
            is_lopsided,
        }
    }
}

pub(super) fn draw_lease(rng: &mut fastrand::Rng) -> Timing {
    let lease = [LEASE_MAX / 8, LEASE_MAX / 4, LEASE_MAX][rng.usize(..3)];
    Timing::new(lease).expect("a lease within its limits")
}

fn draw_tight_tables(rng: &mut fastrand::Rng) -> TableConfig {
    TableConfig {
        budget: if rng.bool() { 1000 } else { TableConfig::default().budget },
        block_bits: rng.u32(1..=3),
        region_size: 4,
        rings: rng.u8(1..=4),
        spread: [Spread::Auto, Spread::Flood, Spread::Tree][rng.usize(..3)],
        ..TableConfig::default()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { consistency, shards_max, datagram_bytes, tables, .. } = &self.settings;
        write!(f, "{} nodes, {consistency:?}, up to {shards_max} shards, ", self.nodes)?;
        write!(f, "datagrams of {datagram_bytes} bytes, {:?}", self.faults)?;
        if self.settings.gateways {
            write!(f, ", with gateways")?;
        }
        if let Some(lease) = self.settings.lease {
            write!(f, ", a lease of {lease:?}")?;
        }
        if self.weight_max > 1 {
            write!(f, ", weighted")?;
        }
        if self.is_lopsided {
            write!(f, ", lopsided")?;
        }
        if self.zones > 0 {
            write!(f, ", {} zones", self.zones)?;
        }
        if self.settings.keeps_state {
            write!(f, ", with state")?;
        }
        if self.all_init {
            write!(f, ", all with --init")?;
        }
        if self.graceful {
            write!(f, ", graceful")?;
        }
        if self.is_lossy {
            write!(f, ", lossy")?;
        }
        if self.tight_tables {
            write!(f, ", {tables:?}")?;
        }
        Ok(())
    }
}
