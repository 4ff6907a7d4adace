//! The settings of a node. Each is defined once, as a flag; [`layers`] adds variables and the file.

pub mod layers;
pub mod parse;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{
    Arg, ArgAction, Args, ValueHint,
    builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser},
};
use ringway::{Builder, Cipher, Consistency, Gateway, Io, Keyring, Name, Node, Pinning, Rebalance};
use ringway_proto::{
    control::tables::TableConfig,
    limits::{DATAGRAM_BYTES_DEFAULT, shard::LINGER},
};
use tracing::level_filters::LevelFilter;

use crate::{admin::client::Admin, logs};

const CLIENT_DEFAULT: &str = "127.0.0.1:7410";
const ADMIN_DEFAULT: &str = "127.0.0.1:7411";

/// A setting is wrong. The text names it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadSetting(pub String);

/// Makes a flag that is on when bare, and that `--flag=false` turns off over a variable or a file.
trait Switch {
    fn switch(self, default: bool) -> Arg;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Arg {
        self.action(ArgAction::Set)
            .required(false)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value(default.to_string())
            .hide_default_value(!default)
            .hide_possible_values(true)
    }
}

#[derive(Args)]
pub struct Settings {
    /// Read settings from this TOML file
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    config: Option<PathBuf>,

    /// Found a cluster, once every --join peer has answered that it has none; see also `ringway init`
    #[arg(long, switch = false, help_heading = "Cluster")]
    init: bool,
    /// Any member of the cluster; repeatable, and looked up again on each try
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', help_heading = "Cluster")]
    join: Vec<String>,
    /// The cluster keys, one a line; the first seals and all open [required]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath, help_heading = "Cluster")]
    key_file: Option<PathBuf>,
    /// What the node seals with; aes-gcm also refuses clients that use aegis
    #[arg(long, value_name = "NAME", default_value = "aegis", help_heading = "Cluster")]
    #[arg(value_parser = cipher())]
    cipher: Cipher,
    /// Where the node keeps its identity [default: ~/.local/state/ringway]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath, help_heading = "Cluster")]
    data_dir: Option<PathBuf>,
    /// Nodes with different cluster names never mix
    #[arg(long, value_name = "NAME", default_value = "ringway", help_heading = "Cluster")]
    cluster: Name,
    /// The node's name; an arbiter that moves must keep it [default: the host name]
    #[arg(long, help_heading = "Cluster")]
    name: Option<Name>,
    /// Whether a key never has two owners, or every side of a partition serves; fixed at --init
    #[arg(long, value_name = "MODE", default_value = "exclusive", help_heading = "Cluster")]
    #[arg(value_parser = consistency())]
    consistency: Consistency,
    /// About how long a failover takes; it changes once every node has the new one [default: the cluster's, or 1s]
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Cluster")]
    lease: Option<Duration>,
    /// The node's rack or availability zone; arbiters are spread over zones
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    zone: Option<Name>,
    /// Whether the node may be an arbiter; false suits a spot instance
    #[arg(long, switch = true, help_heading = "Cluster")]
    arbiter: bool,
    /// The node's share of the keys and the load relative to the others'; with 0 it only routes
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Cluster")]
    #[arg(value_parser = parse::weight, allow_negative_numbers = true)]
    weight: u16,
    /// Whether keys are moved to even out the load; auto does so only if no state is lost by it
    #[arg(long, value_name = "WHEN", default_value = "auto", help_heading = "Cluster")]
    #[arg(value_parser = PossibleValuesParser::new(["auto", "always", "never"]).map(rebalance))]
    rebalance: Rebalance,

    /// Peer traffic uses this UDP port and the next [default: port 7420 on all addresses]
    #[arg(long, value_name = "IP:PORT", value_parser = parse::address, help_heading = "Addresses")]
    listen: Option<SocketAddr>,
    /// The address that peers use [default: found]
    #[arg(long, value_name = "IP[:PORT]", value_parser = parse::advertised, help_heading = "Addresses")]
    advertise: Option<SocketAddr>,
    /// The UDP port for applications; off loopback it needs the cluster key
    #[arg(long, value_name = "IP:PORT", value_parser = parse::address, help_heading = "Addresses")]
    #[arg(default_value = CLIENT_DEFAULT)]
    client: SocketAddr,
    /// The read-only HTTP port for status and metrics
    #[arg(long, value_name = "IP:PORT", value_parser = parse::address, help_heading = "Addresses")]
    #[arg(default_value = ADMIN_DEFAULT)]
    pub admin: SocketAddr,

    /// Answer each request with its payload
    #[arg(long, switch = false, help_heading = "Messages")]
    echo: bool,
    /// Answer each request with its key's count of them, which moves with the key
    #[arg(long, switch = false, help_heading = "Messages")]
    counter: bool,
    /// Route plain datagrams: statsd=IP:PORT or bytes:OFFSET:LEN=IP:PORT; repeatable
    #[arg(long, value_name = "KIND=IP:PORT", value_delimiter = ',', help_heading = "Messages")]
    #[arg(value_parser = |text: &str| text.trim().parse::<Gateway>())]
    gateway: Vec<Gateway>,
    /// Where the gateway traffic that this node owns leaves, unchanged; a name is looked up again
    #[arg(long, value_name = "HOST:PORT", help_heading = "Messages")]
    forward_to: Option<String>,

    /// Event loops [default: one for each usable core]
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    shards: Option<usize>,
    /// The I/O back end; auto falls back to mio and logs why; xdp bypasses the host's firewall
    #[arg(long, value_name = "KIND", default_value = "auto", help_heading = "Tuning")]
    #[arg(value_parser = io())]
    io: Io,
    /// The cores that shards run on: auto, off, or a list such as 2,5
    #[arg(long, value_name = "CORES", default_value = "auto", help_heading = "Tuning")]
    pinning: Pinning,
    /// Spin this long after the last datagram before sleeping [default: never]
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Tuning")]
    busy_poll: Option<Duration>,
    /// How long a busy shard lets StatsD lines gather; 0 turns it off
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Tuning")]
    #[arg(default_value = humantime::format_duration(LINGER).to_string())]
    gateway_nap: Duration,
    /// Send with UDP segmentation offload
    #[arg(long, switch = true, help_heading = "Tuning")]
    gso: bool,
    /// Receive with UDP receive offload
    #[arg(long, switch = true, help_heading = "Tuning")]
    gro: bool,
    /// The largest UDP payload sent to peers
    #[arg(long, value_name = "BYTES", value_parser = parse::count::<usize>, help_heading = "Tuning")]
    #[arg(default_value_t = DATAGRAM_BYTES_DEFAULT)]
    datagram_bytes: usize,
    /// Bytes a second, sent plus received, for keeping routing tables fresh
    #[arg(long, value_name = "BYTES", value_parser = parse::count::<u32>, help_heading = "Tuning")]
    #[arg(default_value_t = TableConfig::default().budget)]
    table_budget: u32,
    /// Memory for routing tables
    #[arg(long, value_name = "BYTES", value_parser = parse::count::<usize>, help_heading = "Tuning")]
    #[arg(default_value_t = TableConfig::default().memory)]
    table_memory: usize,

    /// How log lines on standard error look
    #[arg(long, value_name = "FORMAT", default_value = "plain", help_heading = "Logs")]
    pub log_format: logs::Format,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info", help_heading = "Logs")]
    pub log_level: LevelFilter,
}

/// Reads `--consistency`.
pub fn consistency() -> impl TypedValueParser<Value = Consistency> {
    PossibleValuesParser::new(["exclusive", "available"]).map(|name| match name.as_str() {
        "available" => Consistency::Available,
        _ => Consistency::Exclusive,
    })
}

fn rebalance(name: String) -> Rebalance {
    match name.as_str() {
        "always" => Rebalance::Always,
        "never" => Rebalance::Never,
        _ => Rebalance::Auto,
    }
}

fn cipher() -> impl TypedValueParser<Value = Cipher> {
    PossibleValuesParser::new(["aegis", "aes-gcm"]).try_map(|name| name.parse::<Cipher>())
}

/// Reads `--io`.
pub fn io() -> impl TypedValueParser<Value = Io> {
    PossibleValuesParser::new(["auto", "uring", "mio", "xdp"]).try_map(|name| name.parse::<Io>())
}

impl Settings {
    /// Reads the key file.
    pub fn keys(&self) -> Result<Keyring> {
        Ok(ringway::read_keys(self.key_file()?)?)
    }

    fn key_file(&self) -> Result<&PathBuf, BadSetting> {
        let missing = "--key-file is required; `ringway keygen > cluster.key` makes one";
        self.key_file.as_ref().ok_or(BadSetting(missing.into()))
    }

    /// The node that these settings describe.
    pub fn builder(&self) -> Result<Builder> {
        fn given<T>(builder: Builder, value: Option<T>, set: fn(Builder, T) -> Builder) -> Builder {
            value.into_iter().fold(builder, set)
        }
        let mut node = Node::builder()
            .init(self.init)
            .key_file(self.key_file()?)
            .cipher(self.cipher)
            .cluster(self.cluster.as_str())
            .consistency(self.consistency)
            .arbiter(self.arbiter)
            .weight(self.weight)
            .rebalance(self.rebalance)
            .client(self.client)
            .io(self.io)
            .pinning(self.pinning.clone())
            .gso(self.gso)
            .gro(self.gro)
            .gateway_nap(self.gateway_nap)
            .datagram_bytes(self.datagram_bytes)
            .table_budget(self.table_budget)
            .table_memory(self.table_memory);
        let members = self.join.iter().map(|member| member.trim());
        node = members.filter(|member| !member.is_empty()).fold(node, Builder::join);
        node = self.gateway.iter().copied().fold(node, Builder::gateway);
        node = given(node, self.data_dir.as_ref(), Builder::data_dir);
        node = given(node, self.name.as_ref().map(Name::as_str), Builder::name);
        node = given(node, self.zone.as_ref().map(Name::as_str), Builder::zone);
        node = given(node, self.lease, Builder::lease);
        node = given(node, self.listen, Builder::listen);
        node = given(node, self.advertise, Builder::advertise);
        node = given(node, self.forward_to.as_ref(), Builder::forward_to);
        node = given(node, self.shards, Builder::shards);
        node = given(node, self.busy_poll, Builder::busy_poll);
        match (self.echo, self.counter) {
            (true, true) => {
                Err(BadSetting("--echo and --counter are both handlers; choose one".into()).into())
            }
            (true, false) => Ok(node.echo()),
            (false, true) => Ok(node.counter()),
            (false, false) => Ok(node),
        }
    }
}

/// Lets a command find its node in the node's own settings.
#[derive(Args)]
struct NodeFile {
    /// Take the node's addresses and paths from its settings file
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    config: Option<PathBuf>,
}

/// The node that a command gives an order to.
#[derive(Args)]
pub struct OrderTarget {
    /// The data directory of the running node [default: ~/.local/state/ringway]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath)]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    file: NodeFile,
}

impl OrderTarget {
    pub fn data_dir(&self) -> Result<PathBuf> {
        Ok(self.data_dir.clone().map_or_else(ringway::default_data_dir, Ok)?)
    }
}

/// The node that a command asks.
#[derive(Args)]
pub struct AdminTarget {
    /// The node's admin port
    #[arg(long, value_name = "HOST:PORT", value_parser = parse::target, default_value = ADMIN_DEFAULT)]
    admin: SocketAddr,
    #[command(flatten)]
    file: NodeFile,
}

impl AdminTarget {
    pub fn admin(&self) -> Admin {
        Admin(self.admin)
    }
}

/// The node that a command sends through.
#[derive(Args)]
pub struct ClientTarget {
    /// The node's client port
    #[arg(long, value_name = "HOST:PORT", value_parser = parse::target, default_value = CLIENT_DEFAULT)]
    pub client: SocketAddr,
    /// A client key or the cluster keys, for a client port that is not on loopback
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    key_file: Option<PathBuf>,
    /// What those keys seal with
    #[arg(long, value_name = "NAME", default_value = "aegis", value_parser = cipher())]
    pub cipher: Cipher,
    #[command(flatten)]
    file: NodeFile,
}

impl ClientTarget {
    pub fn keys(&self) -> Result<Option<Keyring>> {
        Ok(self.key_file.as_ref().map(ringway::read_keys).transpose()?)
    }
}
