//! Puts a node together: directory, ports, protocol and threads.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    thread,
    time::Duration,
};

use crossbeam::channel;
use nix::sys::resource::{Resource, getrlimit};
use ringway_proto::{
    Incarnation, Time, control as node,
    control::NodeConfig,
    data::{self, Handling, ShardConfig},
    limits::shard::SESSIONS_MAX,
    seal::Versions,
};

use crate::{
    Addresses, Builder, Error, Io, Node, Rebalance,
    builder::KeySource,
    control::{self, Chores, Handle, Parts},
    error::Doing,
    forward_name,
    io::{
        advertise, clock,
        socket::{self, Group, Port},
    },
    keys::random,
    limits::{ADVERTISE_PATIENCE, NAP_FILL_BYTES_PER_SECOND},
    mailbox::Shared,
    node::Identity,
    orders::Listener,
    resolver::{Resolver, Seed},
    settings::Settings,
    store::Store,
    timer,
    worker::{Plan, SHARD_BYTE, Wiring, Workers, attach_xdp},
};

pub(crate) fn start(builder: Builder) -> Result<Node, Error> {
    let settings = Settings::check(&builder)?;
    let store = Arc::new(Store::open(&settings.data_dir)?);
    let ports = BoundPorts::bind(&builder, &settings)?;
    let listen = ports.control.address;
    let resolver = Resolver::new(&settings.seeds, builder.resolve.clone(), listen.ip());
    let addresses = Addresses {
        listen,
        advertised: advertised(&settings, listen, &store, &resolver)?,
        client: ports.client.as_ref().map(|group| group.address),
        gateways: ports.gateways.iter().map(|group| group.address).collect(),
    };

    let mut node = protocol(&builder, &settings, addresses.advertised, &store, &resolver)?;
    let mut first = node.ready(clock::now());
    if let Some(state) = first.state.take() {
        store.sync_state(&state)?;
        node.handle_stored(clock::now(), true);
        first.wake_at = Time::ZERO;
    }
    let snapshot = first.snapshot.take().expect("a node's first actions have a snapshot");
    let shared = Arc::new(Shared::new(snapshot).doing("make the shards' queues")?);
    timer::start().doing("start a thread")?;
    let mut plans = ports.plans(&builder, &settings);
    if builder.io == Io::Xdp {
        attach_xdp(&mut plans, &addresses)?;
    }
    let workers = Workers::start(&shared, plans)?;
    if let Some(name @ Seed::Name(..)) = &settings.forward_to {
        forward_name::follow(name.clone(), builder.resolve.clone(), &shared)
            .doing("start a thread")?;
    }

    let (control, launch) = Handle::new(shared.control_bell.clone());
    let listener = Listener::start(&store, control.clone()).inspect_err(|error| {
        tracing::warn!("init, drain and recover cannot reach this node: {error}")
    });
    let advertised = addresses.advertised.ip();
    let parts = Parts {
        node,
        first,
        consistency: builder.consistency,
        shared: shared.clone(),
        chores: Chores::start(store.clone(), resolver, control.clone()).doing("start a thread")?,
        store,
        tasks: launch.tasks.clone(),
        source: (listen.ip().is_unspecified() && socket::is_local(advertised))
            .then_some(advertised),
        groups: ports.into_groups(),
    };
    let identity = Identity {
        name: settings.name,
        data_dir: settings.data_dir,
        cluster_name: settings.cluster,
        io: workers.io,
        key_file: if let Some(KeySource::File(path)) = builder.keys { Some(path) } else { None },
        addresses,
    };
    tracing::info!(
        name = %identity.name,
        address = %identity.addresses.advertised,
        io = %identity.io,
        shards = settings.shards,
        "started"
    );
    launch.spawn(parts, workers, listener.ok())?;
    Ok(Node::new(identity, shared, control))
}

/// The control plane, as the data directory left it.
fn protocol(
    builder: &Builder,
    settings: &Settings,
    address: SocketAddr,
    store: &Store,
    resolver: &Resolver,
) -> Result<node::Node, Error> {
    let (state, hints) = (store.state()?, store.hints());
    let config = NodeConfig {
        weight: builder.weight,
        cluster_name: settings.cluster.clone(),
        name: settings.name.clone(),
        address,
        shards: settings.shards,
        has_handler: builder.handling != Handling::Attached || builder.forward_to.is_some(),
        init: builder.init.then_some(builder.consistency),
        seating: settings.seating.clone(),
        keys: settings.keys.clone(),
        datagram_bytes: builder.datagram_bytes,
        versions: Versions::CURRENT,
        cipher: builder.cipher,
        tables: builder.tables.clone(),
        incarnation: Incarnation(u128::from_ne_bytes(random())),
        seed: u64::from_ne_bytes(random()),
    };
    let mut node = node::Node::new(clock::now(), config, state.as_deref(), hints.as_deref())
        .map_err(|cause| control::fatal(store, cause))?;
    node.set_unresolved(clock::now(), resolver.unresolved());
    node.set_seeds(clock::now(), resolver.addresses());
    Ok(node)
}

fn advertised(
    settings: &Settings,
    listen: SocketAddr,
    store: &Store,
    resolver: &Resolver,
) -> Result<SocketAddr, Error> {
    let mut address = settings.advertise.unwrap_or(listen);
    if address.port() == 0 {
        address.set_port(listen.port());
    }
    if address.ip().is_unspecified() {
        address.set_ip(find_address(listen.ip(), store, resolver)?);
    }
    Ok(address)
}

fn find_address(listen: IpAddr, store: &Store, resolver: &Resolver) -> Result<IpAddr, Error> {
    let seeds = || {
        let (mut resolver, literal) = (resolver.clone(), resolver.addresses());
        let (found, answer) = channel::bounded(1);
        _ = thread::Builder::new()
            .spawn(move || resolver.refresh(|seeds| _ = found.try_send(seeds)));
        answer.recv_timeout(ADVERTISE_PATIENCE).unwrap_or(literal)
    };
    let (candidates, last) = (advertise::candidates(listen), store.address());
    let ip = advertise::choose(&candidates, last, seeds);
    if candidates.len() > 1 {
        tracing::info!(
            "advertising {ip} out of {candidates:?}; the advertise setting chooses another"
        );
    }
    if candidates.is_empty() {
        // Its peers know it by that address, and on loopback it would stay cut off for good.
        let has_peers = resolver.has_names() || !resolver.addresses().is_empty();
        if let Some(last) = last.filter(|_| has_peers) {
            let cause =
                "this host has no address but loopback yet; the advertise setting can name one";
            return Err(std::io::Error::other(cause)).doing(format_args!("advertise {last} again"));
        }
        tracing::warn!(
            "this host has no address but loopback, so no other host can reach the node"
        );
    } else if last != Some(ip) {
        store.save_address(ip)?;
    }
    Ok(ip)
}

/// Every port that a node listens on.
struct BoundPorts {
    control: Group,
    data: Group,
    client: Option<Group>,
    gateways: Vec<Group>,
}

impl BoundPorts {
    fn bind(builder: &Builder, settings: &Settings) -> Result<BoundPorts, Error> {
        let shared = |setting| Port { sockets: settings.shards.into(), ..Port::plain(setting) };
        let steered =
            |setting| Port { steer_by: Some(SHARD_BYTE), gro: builder.gro, ..shared(setting) };
        let (control, data) = socket::bind_pair(
            settings.listen,
            &Port { answers: true, between_nodes: true, ..Port::plain("listen") },
            &Port { between_nodes: true, ..steered("listen") },
        )?;
        if let Some(advice) = data.buffer_advice() {
            let granted = data.buffer_bytes();
            tracing::warn!(
                "receive buffers are capped at {granted} bytes, so bursts may be dropped; {advice}"
            );
        }
        let client = Port { answers: true, ..steered("client") };
        // Without receive offload, the kernel counts each datagram that it drops.
        let gateway = Port { answers: true, hop_limits: true, ..shared("gateway") };
        if let Some(Seed::Address(server)) = settings.forward_to {
            // Shards open their own sockets later, when a host without IPv6 could not be told so.
            Port::plain("forward-to").bind(socket::local_for(server))?;
        }
        Ok(BoundPorts {
            control,
            data,
            client: builder
                .client
                .map(|address| client.bind(socket::canonical(address)))
                .transpose()?,
            gateways: (builder.gateways.iter())
                .map(|setting| gateway.bind(socket::canonical(setting.address())))
                .collect::<Result<_, _>>()?,
        })
    }

    fn plans(&self, builder: &Builder, settings: &Settings) -> Vec<Plan> {
        let busy_poll = if settings.cores.has_quota() { Duration::ZERO } else { builder.busy_poll };
        if busy_poll != builder.busy_poll {
            tracing::warn!("busy polling is off, since it would spend the CPU quota");
        }
        let fill_time = 2.0 * self.data.buffer_bytes() as f64 / NAP_FILL_BYTES_PER_SECOND as f64;
        let config = ShardConfig {
            handling: builder.handling,
            is_movable: match builder.rebalance {
                Rebalance::Auto => None,
                Rebalance::Always => Some(true),
                Rebalance::Never => Some(false),
            },
            datagram_bytes: builder.datagram_bytes,
            cipher: builder.cipher,
            plain_clients: self
                .client
                .as_ref()
                .is_some_and(|group| group.address.ip().is_loopback()),
            gateways: settings.gateways.clone(),
            forward_to: settings.forward_to.as_ref().map(|server| match *server {
                Seed::Address(address) => address,
                Seed::Name(_, port) => (Ipv4Addr::UNSPECIFIED, port).into(),
            }),
            linger: builder.gateway_nap,
            nap_max: Duration::from_secs_f64(fill_time),
            busy_poll,
            secret: random(),
            sessions: sessions(settings.shards.into()),
            ..ShardConfig::default()
        };
        let start = usize::from_ne_bytes(random());
        let seats = settings.cores.seats(&builder.pinning, settings.shards.into(), start);
        let plan = |(index, seat)| Plan {
            config: ShardConfig { index, ..config.clone() },
            wiring: self.wiring(builder, index.into()),
            io: builder.io,
            bypass: None,
            seat,
            handler: builder.handler.clone(),
        };
        (0..).zip(seats).map(plan).collect()
    }

    fn wiring(&self, builder: &Builder, shard: usize) -> Wiring {
        let own = |port, group: &Group| (port, group.sockets[shard].clone());
        let mut sockets = vec![own(data::Port::Data, &self.data)];
        sockets.extend(self.client.as_ref().map(|group| own(data::Port::Client, group)));
        let gateways = (0..).map(data::Port::Gateway).zip(&self.gateways);
        sockets.extend(gateways.map(|(port, group)| own(port, group)));
        Wiring { sockets, gso: builder.gso && self.data.has_gso() }
    }

    fn into_groups(self) -> Vec<Group> {
        [self.control, self.data].into_iter().chain(self.client).chain(self.gateways).collect()
    }
}

/// Gateway sessions for each shard. Together they take at most half of the process's descriptors,
/// so that no crowd of senders leaves the node unable to save its state.
fn sessions(shards: usize) -> usize {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    (usize::try_from(limit).unwrap_or(usize::MAX) / 2 / shards).clamp(1, SESSIONS_MAX)
}
