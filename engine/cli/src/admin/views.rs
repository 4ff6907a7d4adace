//! The JSON of the admin port. IDs are 40 hex digits, and epochs are decimal strings because they
//! do not fit a double.

use std::{fmt, net::SocketAddr, time::SystemTime};

use ringway::{Addresses, Consistency, Epoch, Event, Member, Range, Rival, Status, Unready};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct StatusView {
    pub name: String,
    pub id: String,
    pub io: String,
    pub shards: usize,
    pub arbiter: bool,
    pub weight: u16,
    pub drained: bool,
    /// Whether its keys may be moved for balance.
    pub movable: bool,
    pub ranges: Vec<RangeView>,
    /// Zero while nothing is served, and where there are no leases.
    pub lease_left_ms: u64,
    pub ready: bool,
    pub unready_reason: Option<String>,
    /// Why the node does not serve its share of the keys, whether or not it is ready.
    pub no_keys_reason: Option<String>,
    /// Whether it is meant to have none, or has none for only a moment.
    pub no_keys_intended: bool,
    pub sick_reason: Option<String>,
    pub arbiters: Vec<SocketAddr>,
    pub failures_tolerated: usize,
    /// Empty unless too few arbiters answer.
    pub missing_arbiters: Vec<String>,
    /// The cluster's lease.
    pub lease_ms: Option<u64>,
    pub store_failing: bool,
    pub disk_free_bytes: Option<u64>,
    pub cluster: String,
    pub cluster_id: Option<String>,
    pub consistency: Option<Consistency>,
    pub rivals: Vec<RivalView>,
    pub address: SocketAddr,
    pub client: Option<SocketAddr>,
    pub gateways: Vec<SocketAddr>,
    pub version: String,
}

/// Why a node that is waited for with its handler has no keys. One that an operator has left
/// without any, or that is between two places, must not hold a rolling restart up.
pub fn lack_of_keys(status: &Status) -> Option<Unready> {
    status.keyless.filter(|&why| why == Unready::NoHandler || !why.is_intended())
}

impl StatusView {
    pub fn new(status: &Status, addresses: &Addresses, disk_free_bytes: Option<u64>) -> StatusView {
        let ranges = status.ranges.iter().map(|&(range, epoch)| RangeView::new(range, epoch));
        StatusView {
            name: status.name.to_string(),
            id: status.id.to_string(),
            io: status.io.to_string(),
            shards: status.shards,
            arbiter: status.arbiter,
            weight: status.weight,
            drained: status.is_drained,
            movable: status.is_movable,
            ranges: ranges.collect(),
            lease_left_ms: status.lease_left.unwrap_or_default().as_millis() as u64,
            ready: status.unready.is_none(),
            unready_reason: status.unready.map(|reason| reason.to_string()),
            no_keys_reason: status.keyless.map(|reason| reason.to_string()),
            no_keys_intended: status.keyless.is_some() && lack_of_keys(status).is_none(),
            sick_reason: status.sickness.map(|reason| reason.to_string()),
            arbiters: status.arbiters.clone(),
            failures_tolerated: status.failures_tolerated,
            missing_arbiters: status.missing_arbiters.clone(),
            lease_ms: status.lease.map(|lease| lease.as_millis() as u64),
            store_failing: status.is_store_failing,
            disk_free_bytes,
            cluster: status.cluster_name.to_string(),
            cluster_id: status.cluster.map(|(id, _)| id.to_string()),
            consistency: status.cluster.map(|(_, consistency)| consistency),
            rivals: status.rivals.iter().map(RivalView::from).collect(),
            address: status.address,
            client: addresses.client,
            gateways: addresses.gateways.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct RivalView {
    pub address: SocketAddr,
    pub cluster_id: String,
}

impl From<&Rival> for RivalView {
    fn from(rival: &Rival) -> RivalView {
        RivalView { address: rival.address, cluster_id: rival.cluster.to_string() }
    }
}

impl fmt::Display for RivalView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cluster {} at {}", self.cluster_id, self.address)
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct RangeView {
    pub start: String,
    pub end: String,
    pub epoch: String,
    pub share: f64,
}

impl RangeView {
    fn new(range: Range, epoch: Epoch) -> RangeView {
        let (start, end) = (range.start.to_string(), range.end.to_string());
        RangeView { start, end, epoch: epoch.to_string(), share: range.share() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct OwnerView {
    pub name: String,
    pub id: String,
    pub address: SocketAddr,
}

impl From<&Member> for OwnerView {
    fn from(member: &Member) -> OwnerView {
        let Member { name, peer, .. } = member;
        OwnerView { name: name.to_string(), id: peer.id.to_string(), address: peer.address }
    }
}

#[derive(Serialize, Deserialize)]
pub struct MemberView {
    #[serde(flatten)]
    pub node: OwnerView,
    pub share: f64,
    pub weight: u16,
    pub drained: bool,
}

impl From<&Member> for MemberView {
    fn from(member: &Member) -> MemberView {
        let (weight, drained) = member.role.map_or((1, false), |it| (it.weight, it.is_drained));
        MemberView { node: member.into(), share: member.range.share(), weight, drained }
    }
}

/// One line of the event stream.
#[derive(Serialize, Deserialize)]
pub struct EventView {
    pub time: String,
    #[serde(flatten)]
    pub change: Change,
}

impl EventView {
    pub fn now(change: Change) -> EventView {
        EventView { time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(), change }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Change {
    Founded { cluster_id: String },
    Joined { id: String },
    Withdrew { reason: String },
    FellSick { reason: String },
    Healed,
    MemberJoined(OwnerView),
    MemberLeft(OwnerView),
    RangeGained(RangeView),
    RangeLost { start: String, end: String, share: f64, to: Option<SocketAddr> },
    Refused { address: SocketAddr, reason: String },
    ArbitersMissing { arbiters: Vec<String> },
    Recovered,
    RecoveryFailed { reason: String },
    StateTaking { shard: u8, from: Option<SocketAddr> },
    StateTaken { shard: u8, from: Option<SocketAddr>, keys: u64, bytes: u64, seconds: f64 },
    StateGiven { shard: u8, to: Option<SocketAddr>, keys: u64, bytes: u64, seconds: f64 },
    StateLost { shard: u8, start: String, end: String, share: f64, reason: String },
    KeyStateLost { key: Option<String>, reason: String },
    Missed { events: u64 },
}

impl Change {
    /// `None` for an event that the stream has no form for.
    pub fn new(event: Event) -> Option<Change> {
        Some(match event {
            Event::Founded(cluster) => Change::Founded { cluster_id: cluster.to_string() },
            Event::Joined(id) => Change::Joined { id: id.to_string() },
            Event::Withdrew(reason) => Change::Withdrew { reason: reason.to_string() },
            Event::FellSick(reason) => Change::FellSick { reason: reason.to_string() },
            Event::Healed => Change::Healed,
            Event::MemberJoined(member) => Change::MemberJoined((&member).into()),
            Event::MemberLeft(member) => Change::MemberLeft((&member).into()),
            Event::RangeGained { range, epoch } => {
                Change::RangeGained(RangeView::new(range, epoch))
            }
            Event::RangeLost { range, to } => Change::RangeLost {
                start: range.start.to_string(),
                end: range.end.to_string(),
                share: range.share(),
                to: to.map(|peer| peer.address),
            },
            Event::Refused { address, reason } => Change::Refused { address, reason },
            Event::ArbitersMissing(arbiters) => Change::ArbitersMissing { arbiters },
            Event::Recovered => Change::Recovered,
            Event::RecoveryFailed(reason) => Change::RecoveryFailed { reason },
            Event::StateTaking { shard, from, .. } => Change::StateTaking { shard, from },
            Event::StateTaken { shard, from, keys, bytes, took, .. } => {
                Change::StateTaken { shard, from, keys, bytes, seconds: took.as_secs_f64() }
            }
            Event::StateGiven { shard, to, keys, bytes, took, .. } => {
                Change::StateGiven { shard, to, keys, bytes, seconds: took.as_secs_f64() }
            }
            Event::StateLost { shard, range, reason, .. } => Change::StateLost {
                shard,
                start: range.start.to_string(),
                end: range.end.to_string(),
                share: range.share(),
                reason: reason.to_string(),
            },
            Event::KeyStateLost { key, reason, .. } => Change::KeyStateLost {
                key: Some(String::from_utf8_lossy(&key).into()),
                reason: reason.to_string(),
            },
            _ => return None,
        })
    }
}
