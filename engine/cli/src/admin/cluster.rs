//! The JSON of `/v1/cluster`: what every member says of itself.

use std::net::SocketAddr;

use ringway_proto::{
    HotKey,
    control::{Checkup, Finding, tables::Condition},
};
use serde::{Deserialize, Serialize};

use crate::limits::HOT_KEYS_SHOWN_MAX;

#[derive(Serialize, Deserialize)]
pub struct ClusterView {
    /// By name.
    pub nodes: Vec<NodeView>,
    /// The hottest first.
    pub hot_keys: Vec<HotKeyView>,
    /// The caller may not see keys, so `hot_keys` is empty.
    pub hot_keys_withheld: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NodeView {
    pub name: String,
    pub address: SocketAddr,
    pub state: State,
    pub reason: Option<String>,
    pub weight: u16,
    /// What it serves, or if it is silent, what it is believed to own.
    pub share: f64,
    /// A silent node has none of these three.
    pub arbiter: Option<bool>,
    pub movable: Option<bool>,
    pub load: Option<LoadView>,
}

/// One word for a node, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Silent,
    Sick,
    Unready,
    Shedding,
    Ready,
    Drained,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LoadView {
    pub messages_per_second: f64,
    pub shed_per_second: f64,
    pub dropped_per_second: f64,
    pub busy: f64,
    pub work: f64,
    pub queued_bytes: u64,
    pub open_calls: u64,
}

#[derive(Serialize, Deserialize)]
pub struct HotKeyView {
    /// With U+FFFD for what is not UTF-8.
    pub key: String,
    pub key_hex: String,
    pub node: String,
    pub messages_per_second: f64,
    pub work: f64,
    pub too_hot: bool,
}

impl ClusterView {
    pub fn new(mut findings: Vec<Finding>, may_see_keys: bool) -> ClusterView {
        findings.sort_by_key(|it| (it.member.name.to_string(), it.member.peer.address));
        let mut hot_keys = Vec::new();
        for Finding { member, checkup, .. } in findings.iter().filter(|_| may_see_keys) {
            let keys = checkup.iter().flat_map(|checkup| &checkup.load.hot_keys);
            hot_keys.extend(keys.map(|key| (key, member.name.as_str())));
        }
        hot_keys.sort_by(|(a, _), (b, _)| {
            b.is_too_hot.cmp(&a.is_too_hot).then(b.spot.work.total_cmp(&a.spot.work))
        });
        ClusterView {
            nodes: findings.iter().map(NodeView::new).collect(),
            hot_keys: hot_keys.into_iter().take(HOT_KEYS_SHOWN_MAX).map(HotKeyView::new).collect(),
            hot_keys_withheld: !may_see_keys,
        }
    }

    /// How many nodes there are in each state, in words.
    pub fn headcount(&self) -> String {
        let mut states: Vec<_> = self.nodes.iter().map(|node| node.state).collect();
        states.sort();
        let counts =
            states.chunk_by(PartialEq::eq).map(|it| format!("{} {}", it.len(), it[0].word()));
        let nodes = crate::output::counted(states.len() as u64, "node");
        format!("{nodes}: {}", counts.collect::<Vec<_>>().join(", "))
    }
}

impl NodeView {
    fn new(Finding { member, role, checkup }: &Finding) -> NodeView {
        let checkup = checkup.as_ref();
        NodeView {
            name: member.name.to_string(),
            address: member.peer.address,
            state: match checkup {
                None => State::Silent,
                Some(Checkup { is_sick: true, .. }) => State::Sick,
                Some(Checkup { is_ready: false, .. }) => State::Unready,
                Some(_) if role.condition == Condition::Drained => State::Drained,
                Some(Checkup { load, .. }) if load.shed > 0.0 => State::Shedding,
                Some(_) => State::Ready,
            },
            reason: match checkup {
                Some(Checkup { remark, .. }) => (!remark.is_empty()).then(|| remark.clone()),
                None => Some("the node did not answer".into()),
            },
            weight: role.weight,
            share: checkup.map_or(member.range.share(), |checkup| checkup.share),
            arbiter: checkup.map(|checkup| checkup.is_arbiter),
            movable: checkup.map(|checkup| checkup.is_movable),
            load: checkup.map(|Checkup { load, .. }| LoadView {
                messages_per_second: load.messages,
                shed_per_second: load.shed,
                dropped_per_second: load.dropped,
                busy: load.busy,
                work: load.work,
                queued_bytes: load.queued_bytes,
                open_calls: load.open_calls,
            }),
        }
    }
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            State::Silent => "silent",
            State::Sick => "sick",
            State::Unready => "unready",
            State::Shedding => "shedding",
            State::Ready => "ready",
            State::Drained => "drained",
        }
    }
}

impl HotKeyView {
    fn new((hot, node): (&HotKey, &str)) -> HotKeyView {
        HotKeyView {
            key: String::from_utf8_lossy(&hot.key).into(),
            key_hex: hex::encode(&*hot.key),
            node: node.into(),
            messages_per_second: hot.spot.messages,
            work: hot.spot.work,
            too_hot: hot.is_too_hot,
        }
    }

    /// The key as text that cannot act on a terminal.
    pub fn text(&self) -> String {
        crate::output::key(&hex::decode(&self.key_hex).unwrap_or_default())
    }
}
