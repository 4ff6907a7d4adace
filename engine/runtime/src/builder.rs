//! The settings of a node.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use ringway_proto::{
    control::tables::TableConfig,
    data::Handling,
    limits::{DATAGRAM_BYTES_DEFAULT, shard::LINGER},
};

use crate::{
    Cipher, Consistency, Error, ForwardTo, Gateway, Handler, Io, Keyring, Message, Node, Pinning,
    Rebalance, settings::Settings, stateless,
};

pub(crate) type MakeHandler = Arc<dyn Fn(usize) -> Box<dyn Handler> + Send + Sync>;
pub(crate) type Resolve = Arc<dyn Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum KeySource {
    File(PathBuf),
    Given(Keyring),
}

/// The settings of a node, from [`Node::builder`]. [`Builder::start`] checks them.
///
/// A node needs the cluster keys, and on its first start either [`Builder::init`] or
/// [`Builder::join`]. All else has a default.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) init: bool,
    pub(crate) consistency: Consistency,
    pub(crate) join: Vec<String>,
    pub(crate) keys: Option<KeySource>,
    pub(crate) cipher: Cipher,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) cluster: String,
    pub(crate) name: Option<String>,
    pub(crate) zone: Option<String>,
    pub(crate) arbiter: bool,
    pub(crate) weight: u16,
    pub(crate) rebalance: Rebalance,
    pub(crate) lease: Option<Duration>,
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) advertise: Option<SocketAddr>,
    pub(crate) client: Option<SocketAddr>,
    pub(crate) shards: Option<usize>,
    pub(crate) io: Io,
    pub(crate) tables: TableConfig,
    pub(crate) gateways: Vec<Gateway>,
    pub(crate) forward_to: Option<ForwardTo>,
    pub(crate) gateway_nap: Duration,
    pub(crate) gso: bool,
    pub(crate) gro: bool,
    pub(crate) busy_poll: Duration,
    pub(crate) datagram_bytes: usize,
    pub(crate) pinning: Pinning,
    pub(crate) resolve: Resolve,
    pub(crate) handling: Handling,
    pub(crate) handler: Option<MakeHandler>,
}

impl Builder {
    pub(crate) fn new() -> Builder {
        Builder {
            init: false,
            consistency: Consistency::default(),
            join: Vec::new(),
            keys: None,
            cipher: Cipher::default(),
            data_dir: None,
            cluster: "ringway".into(),
            name: None,
            zone: None,
            arbiter: true,
            weight: 1,
            rebalance: Rebalance::Auto,
            lease: None,
            listen: None,
            advertise: None,
            client: None,
            shards: None,
            io: Io::Auto,
            tables: TableConfig::default(),
            gateways: Vec::new(),
            forward_to: None,
            gateway_nap: LINGER,
            gso: true,
            gro: true,
            busy_poll: Duration::ZERO,
            datagram_bytes: DATAGRAM_BYTES_DEFAULT,
            pinning: Pinning::Auto,
            resolve: Arc::new(crate::resolver::ask_system),
            handling: Handling::Attached,
            handler: None,
        }
    }

    /// Founds a cluster, unless the data directory belongs to one, or a `join` peer has one or is
    /// silent. [`Node::init`] does it once, and leaves no setting behind.
    pub fn init(self, init: bool) -> Builder {
        Builder { init, ..self }
    }

    /// The kind of cluster that this node would found. Joiners learn it from the cluster.
    pub fn consistency(self, consistency: Consistency) -> Builder {
        Builder { consistency, ..self }
    }

    /// Adds a member to join through, as `HOST` or `HOST:PORT`. Names are looked up again for as
    /// long as the node runs.
    pub fn join(mut self, member: impl ToString) -> Builder {
        self.join.push(member.to_string());
        self
    }

    /// Reads the cluster keys from a file, one a line. The first seals, and all open.
    pub fn key_file(self, path: impl Into<PathBuf>) -> Builder {
        Builder { keys: Some(KeySource::File(path.into())), ..self }
    }

    /// Gives the cluster keys directly, in place of [`Builder::key_file`].
    pub fn keys(self, keys: Keyring) -> Builder {
        Builder { keys: Some(KeySource::Given(keys)), ..self }
    }

    /// Where the node keeps its identity. It is made if missing, and locked while the node runs.
    /// The default is [`default_data_dir`](crate::default_data_dir).
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Builder {
        Builder { data_dir: Some(path.into()), ..self }
    }

    /// The cluster's name, by default `ringway`. Nodes with different ones never mix.
    pub fn cluster(self, name: impl Into<String>) -> Builder {
        Builder { cluster: name.into(), ..self }
    }

    /// The node's name, by default the host name. An arbiter's seat follows its data directory to a
    /// new address only under the same name.
    pub fn name(self, name: impl Into<String>) -> Builder {
        Builder { name: Some(name.into()), ..self }
    }

    /// The node's rack or availability zone. Arbiters are spread over zones, so that with three or
    /// more the cluster outlives any one.
    pub fn zone(self, zone: impl Into<String>) -> Builder {
        Builder { zone: Some(zone.into()), ..self }
    }

    /// Whether the node may be an arbiter, as it may by default. A spot instance should not.
    pub fn arbiter(self, arbiter: bool) -> Builder {
        Builder { arbiter, ..self }
    }

    /// The node's share of the keys and of the load, relative to the others'. It is 1 by default
    /// and at most [`WEIGHT_MAX`](crate::WEIGHT_MAX). With 0 the node only routes.
    pub fn weight(self, weight: u16) -> Builder {
        Builder { weight, ..self }
    }

    /// Whether keys may be moved to follow the load, or with the node to a new place on the ring.
    /// By default they are only where that loses no state.
    pub fn rebalance(self, rebalance: Rebalance) -> Builder {
        Builder { rebalance, ..self }
    }

    /// The cluster's lease, from 100 ms to 10 s. A crashed node's keys move after about this long.
    ///
    /// A new cluster gets its founder's, by default 1 s, and joiners learn it. An existing one
    /// changes to this lease once every running node has been started with it.
    pub fn lease(self, lease: Duration) -> Builder {
        Builder { lease: Some(lease), ..self }
    }

    /// Where peers reach the node: this port for control traffic and the next one up for data.
    /// Port 0 picks a free pair. The default is port 7420 on all addresses.
    pub fn listen(self, address: impl Into<SocketAddr>) -> Builder {
        Builder { listen: Some(address.into()), ..self }
    }

    /// The address that peers use, if it is not the one that the node finds. Port 0 stands for
    /// the port that it listens on.
    pub fn advertise(self, address: impl Into<SocketAddr>) -> Builder {
        Builder { advertise: Some(address.into()), ..self }
    }

    /// Opens a client port for other processes. On any address but loopback it takes only
    /// datagrams sealed with a cluster key. There is none by default.
    pub fn client(self, address: impl Into<SocketAddr>) -> Builder {
        Builder { client: Some(address.into()), ..self }
    }

    /// The number of event loops, by default one for each core that the process may use.
    pub fn shards(self, shards: usize) -> Builder {
        Builder { shards: Some(shards), ..self }
    }

    /// The I/O back end.
    pub fn io(self, io: Io) -> Builder {
        Builder { io, ..self }
    }

    /// Bytes a second, sent plus received, for keeping routing tables fresh; by default 16,384.
    pub fn table_budget(mut self, bytes_per_second: u32) -> Builder {
        self.tables.budget = bytes_per_second;
        self
    }

    /// Bytes of memory that the routing tables may take: at least 8,192, and by default 32 MiB.
    pub fn table_memory(mut self, bytes: usize) -> Builder {
        self.tables.memory = bytes;
        self
    }

    /// Adds a port that routes plain datagrams by a key found inside them.
    pub fn gateway(mut self, gateway: Gateway) -> Builder {
        self.gateways.push(gateway);
        self
    }

    /// Where the gateway traffic that this node owns leaves, unchanged: an address, or a
    /// `HOST:PORT` that is looked up again for as long as the node runs.
    pub fn forward_to(self, server: impl Into<ForwardTo>) -> Builder {
        Builder { forward_to: Some(server.into()), ..self }
    }

    /// How long a busy shard lets StatsD lines gather, so that one system call moves many; by
    /// default 5 ms. Requests never wait for it. Zero turns it off.
    pub fn gateway_nap(self, gateway_nap: Duration) -> Builder {
        Builder { gateway_nap, ..self }
    }

    /// Whether to send many datagrams as one with UDP segmentation offload. On by default.
    pub fn gso(self, gso: bool) -> Builder {
        Builder { gso, ..self }
    }

    /// Whether to receive many datagrams as one with UDP receive offload. On by default.
    pub fn gro(self, gro: bool) -> Builder {
        Builder { gro, ..self }
    }

    /// How long a shard spins after its last datagram before it sleeps. Zero, the default, never
    /// spins; nor does a process under a CPU quota.
    pub fn busy_poll(self, busy_poll: Duration) -> Builder {
        Builder { busy_poll, ..self }
    }

    /// The largest UDP payload that the node sends to its peers, by default 1,200 bytes. It must
    /// fit the path between any two nodes, since IP fragmentation is forbidden there.
    pub fn datagram_bytes(self, datagram_bytes: usize) -> Builder {
        Builder { datagram_bytes, ..self }
    }

    /// What the node seals with, by default AEGIS. With AES-GCM it also refuses clients that use
    /// AEGIS.
    pub fn cipher(self, cipher: Cipher) -> Builder {
        Builder { cipher, ..self }
    }

    /// Which cores the shards run on.
    pub fn pinning(self, pinning: Pinning) -> Builder {
        Builder { pinning, ..self }
    }

    /// Looks up the host and port of a `join` or `forward_to` name in place of the system's
    /// resolver. It runs on a thread of its own and may block.
    pub fn resolver(
        self,
        resolve: impl Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Builder {
        Builder { resolve: Arc::new(resolve), ..self }
    }

    /// Handles the messages that this node owns. `make` runs once on each shard's thread, with the
    /// shard's number, so the handler need not be `Send`. Without one, the node only routes until
    /// an application attaches on the client port.
    pub fn handler<H: Handler>(self, make: impl Fn(usize) -> H + Send + Sync + 'static) -> Builder {
        let make: MakeHandler = Arc::new(move |shard| Box::new(make(shard)));
        Builder { handling: Handling::InProcess, handler: Some(make), ..self }
    }

    /// Answers each request with its own payload, in place of [`Builder::handler`].
    pub fn echo(self) -> Builder {
        self.handler(|_| {
            stateless(|message: Message<'_>| {
                let payload = message.payload();
                message.reply(payload);
            })
        })
    }

    /// Counts each key's messages and replies with the count in decimal, in place of
    /// [`Builder::handler`]. The counts move with their keys.
    pub fn counter(self) -> Builder {
        self.handler(|_| crate::state::counter())
    }

    /// Checks the settings and reads the key file, as [`Builder::start`] does first. It binds and
    /// creates nothing.
    pub fn check(&self) -> Result<(), Error> {
        Settings::check(self).map(drop)
    }

    /// Binds the ports and starts the threads. The node joins its cluster in the background: see
    /// [`Node::wait_ready`].
    pub fn start(self) -> Result<Node, Error> {
        crate::start::start(self)
    }
}
