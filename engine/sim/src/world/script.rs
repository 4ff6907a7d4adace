//! What a script can do to hosts and their processes.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use ringway_proto::{
    Incarnation, Name, Time,
    control::{Node, NodeConfig, lease::Seating},
    seal::Versions,
};

use super::{
    Clock, Disk, Handler, Host, HostId, Input, Process, SYNC_TIME_DEFAULT, Traffic, World, keyring,
    network::CONTROL_PORT,
};
use crate::Violation;

/// Far longer than a join takes, even with a few datagrams lost.
const JOIN_LIMIT: Duration = Duration::from_secs(30);

fn name(text: &str) -> Name {
    text.parse().expect("the simulator's names are valid")
}

impl World {
    /// Adds a host with an empty disk and no process. Host 0 has `--init`; any other has the
    /// addresses of up to three running hosts as its seeds, or else that of host 0.
    pub fn add_host(&mut self) -> HostId {
        let id = self.hosts.len();
        let running = self.running();
        let mut seeds = self.rng.choose_multiple(running, 3);
        if seeds.is_empty() && id > 0 {
            seeds.push(0);
        }
        let host = Host {
            config: NodeConfig {
                weight: 1,
                has_handler: true,
                cluster_name: name("ringway"),
                name: name(&format!("n{id}")),
                address: self.new_address(id),
                shards: self.rng.u8(1..=self.settings.shards_max),
                init: (id == 0).then_some(self.settings.consistency),
                seating: Seating { lease: self.settings.lease, ..Seating::default() },
                keys: keyring(&[0]),
                datagram_bytes: self.settings.datagram_bytes,
                versions: Versions::CURRENT,
                cipher: Default::default(),
                tables: self.settings.tables.clone(),
                incarnation: Incarnation(0),
                seed: 0,
            },
            seeds: seeds.into_iter().map(|seed| self.address(seed)).collect(),
            clock: match self.settings.clock_error {
                true => Clock::random(&mut self.rng),
                false => Clock::new(Duration::ZERO, 0),
            },
            disk: Disk::default(),
            sync_time: SYNC_TIME_DEFAULT,
            failing_syncs: 0,
            crash_in_next_store: false,
            handler: Handler::default(),
            behind_nat: false,
            traffic: Traffic::default(),
            events: Vec::new(),
            moves: Vec::new(),
            exit: None,
            process: None,
            life: 0,
        };
        self.hosts.push(host);
        id
    }

    /// Adds a host and starts it, without waiting for it to join.
    pub fn spawn(&mut self) -> HostId {
        let id = self.add_host();
        self.start(id);
        id
    }

    /// Spawns `count` hosts, each once the one before serves its own ID.
    pub fn grow(&mut self, count: usize) -> Result<(), Violation> {
        for _ in 0..count {
            let id = self.spawn();
            self.run_until(JOIN_LIMIT, "a new node is ready", |world| world.is_ready(id))?;
        }
        Ok(())
    }

    /// Starts a process on a host that runs none. If it refuses to start, [`Host::exit`] says why.
    pub fn start(&mut self, id: HostId) {
        let host = &mut self.hosts[id];
        assert!(host.process.is_none(), "n{id} is already running");
        host.life += 1;
        host.exit = None;
        host.config.incarnation = Incarnation(self.rng.u128(..));
        host.config.seed = self.rng.u64(..);
        let (config, now) = (host.config.clone(), host.clock.read(self.now));
        let (address, session) = (config.address, config.incarnation);
        self.wiretap.note_start(address.ip(), session.session());
        match Node::new(now, config, host.disk.state.as_deref(), host.disk.hints.as_deref()) {
            Ok(mut node) => {
                node.set_tracing(self.trace.is_some());
                node.set_seeds(now, host.seeds.clone());
                host.process = Some(Box::new(Process {
                    node,
                    calls: Default::default(),
                    published: None,
                    workers: Vec::new(),
                    leaving: false,
                    syncing: None,
                    blocked_until: self.now,
                    timer: None,
                    spins: 0,
                    inputs: 0,
                }));
                self.note(format_args!("start n{id} as {session:?} on {address}"));
                self.flush(id);
            }
            Err(fatal) => host.exit = Some(Err(fatal)),
        }
    }

    /// SIGKILL. A store under way leaves the old state or the new.
    pub fn kill(&mut self, id: HostId) {
        let host = &mut self.hosts[id];
        let Some(process) = &mut host.process else { return };
        let syncing = process.syncing.take();
        let torn = if syncing.is_some() { " in the middle of a store" } else { "" };
        if syncing.is_some() && self.rng.bool() {
            host.disk.state = syncing;
        }
        self.note(format_args!("kill n{id}{torn}"));
        self.end_process(id);
    }

    pub(super) fn end_process(&mut self, id: HostId) {
        let moves = self.status(id).moves;
        self.hosts[id].moves.push(moves);
        self.abandon_shards(id);
        self.hosts[id].process = None;
    }

    /// SIGTERM. The process ends by itself once it has handed over.
    pub fn leave(&mut self, id: HostId) {
        let Some(process) = &mut self.hosts[id].process else { return };
        process.leaving = true;
        self.note(format_args!("n{id} leaves"));
        self.call(id, Node::leave);
    }

    /// `ringway drain`, which the node may refuse.
    pub fn drain(&mut self, id: HostId) {
        self.note(format_args!("drain n{id}"));
        self.call(id, |node, now| _ = node.drain(now));
    }

    /// `ringway undrain`.
    pub fn undrain(&mut self, id: HostId) {
        self.note(format_args!("undrain n{id}"));
        self.call(id, Node::undrain);
    }

    /// SIGSTOP, and SIGCONT after `span`. Datagrams wait in the sockets meanwhile.
    pub fn pause(&mut self, id: HostId, span: Duration) {
        let Some(process) = &mut self.hosts[id].process else { return };
        let shards = process.workers.iter_mut().map(|worker| &mut worker.blocked_until);
        for blocked_until in shards.chain([&mut process.blocked_until]) {
            *blocked_until = (self.now + span).max(*blocked_until);
        }
        self.note(format_args!("pause n{id} for {span:?}"));
    }

    /// Blocks one random shard for `span`, with whatever snapshot it holds.
    pub fn stall_shard(&mut self, id: HostId, span: Duration) {
        let Some(process) = &mut self.hosts[id].process else { return };
        let Some(worker) = self.rng.choice(&mut process.workers) else { return };
        worker.blocked_until = worker.blocked_until.max(self.now + span);
        self.note(format_args!("stall a shard of n{id} for {span:?}"));
    }

    /// Blocks only the control thread for `span`; the shards go on under their last snapshot.
    pub fn stall_control(&mut self, id: HostId, span: Duration) {
        let Some(process) = &mut self.hosts[id].process else { return };
        process.blocked_until = process.blocked_until.max(self.now + span);
        self.note(format_args!("stall the control thread of n{id} for {span:?}"));
    }

    /// Sets the size of each receive buffer of the host's shards, until its process ends.
    pub fn set_socket_bytes(&mut self, id: HostId, bytes: usize) {
        let workers = self.hosts[id].process.iter_mut().flat_map(|process| &mut process.workers);
        workers.for_each(|worker| worker.mailbox.socket_bytes = bytes);
    }

    /// Runs `call` on the control thread with the host's clock reading, as soon as that can run:
    /// for `recover` and the like.
    pub fn call(&mut self, id: HostId, call: impl FnOnce(&mut Node, Time) + 'static) {
        let Some(process) = &mut self.hosts[id].process else { return };
        process.calls.push_back(Box::new(call));
        self.control(id, Input::Call);
    }

    /// Rewrites the host's key file with these [`keyring`] numbers, and sends SIGHUP.
    pub fn set_keys(&mut self, id: HostId, numbers: &[u8]) {
        self.note(format_args!("n{id} gets the keys {numbers:?}"));
        let keys = keyring(numbers);
        self.hosts[id].config.keys = keys.clone();
        self.call(id, |node, _| node.set_keys(keys));
    }

    /// Makes the host's `--join` names resolve to these hosts.
    pub fn set_seeds(&mut self, id: HostId, seeds: &[HostId]) {
        let seeds: Vec<SocketAddr> = seeds.iter().map(|&seed| self.address(seed)).collect();
        self.hosts[id].seeds = seeds.clone();
        self.call(id, |node, now| node.set_seeds(now, seeds));
    }

    /// Writes the routing table and neighbours to disk, as the daemon does now and then.
    pub fn save_hints(&mut self, id: HostId) {
        self.hosts[id].disk.hints = Some(self.node(id).save_hints());
    }

    /// Kills the host's process, if any, and empties its data directory.
    pub fn wipe(&mut self, id: HostId) {
        self.kill(id);
        self.note(format_args!("wipe n{id}"));
        self.hosts[id].disk = Disk::default();
    }

    /// Adds a host, at an address of its own, with a copy of another's data directory.
    pub fn add_clone(&mut self, original: HostId) -> HostId {
        let id = self.add_host();
        self.note(format_args!("clone the disk of n{original} to n{id}"));
        self.hosts[id].disk = self.hosts[original].disk.clone();
        id
    }

    /// Gives a stopped host a new address.
    pub fn move_host(&mut self, id: HostId) {
        let address = self.new_address(id);
        self.move_host_to(id, address);
    }

    /// Gives a stopped host an address at which no process runs. It gets what is on its way there.
    pub fn move_host_to(&mut self, id: HostId, address: SocketAddr) {
        assert!(!self.is_running(id), "n{id} is running");
        self.note(format_args!("move n{id} to {address}"));
        self.addresses.insert(address.ip(), id);
        self.hosts[id].config.address = address;
    }

    fn new_address(&mut self, id: HostId) -> SocketAddr {
        // Until a host moves, n7 is 10.0.0.7.
        let number = self.addresses.len() as u32;
        let ip = match self.settings.ipv6 {
            true => IpAddr::from(Ipv6Addr::from_bits(0xfd00 << 112 | u128::from(number))),
            false => IpAddr::from(Ipv4Addr::from_bits(10 << 24 | number)),
        };
        self.addresses.insert(ip, id);
        SocketAddr::new(ip, CONTROL_PORT)
    }
}
