//! Many [`Tables`] on a fake network. An oracle tells each its range and leaves.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use ringway_fakenet::{Due, Network};
use ringway_proto::{
    Contact, Id, Member, Peer, Range, Session, Time,
    control::tables::{MemberEvent, TableConfig, TableMessage, Tables},
    snapshot::{Hop, Routes},
    wire::form::{Wire, decode, encode},
};

const DELAY: Duration = Duration::from_micros(300);

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A node at `id` that owns the whole ring, with an address and a session made from `number`.
pub fn member(number: usize, id: Id) -> Member {
    let address = SocketAddr::from((Ipv4Addr::from(0x0a00_0000 + number as u32), 7420));
    let peer = Peer { id, session: Session(number as u64), address, shards: 1 };
    Member { peer, name: format!("n{number}").parse().unwrap(), range: Range::new(id, id) }
}

pub struct Host {
    pub tables: Tables,
    pub me: Member,
    /// Only hosts on the same side of a partition reach each other.
    pub side: u8,
    pub is_running: bool,
    /// Table traffic, sent plus received.
    pub bytes: usize,
    pub events: Vec<MemberEvent>,
    starts: u32,
}

pub struct Net {
    pub now: Time,
    pub config: TableConfig,
    pub loss: f64,
    pub hosts: Vec<Host>,
    /// The hosts that are in the ring, by ID.
    pub ring: BTreeMap<Id, usize>,
    /// The hosts that only route, by ID.
    pub routers: BTreeMap<Id, usize>,
    pub rng: fastrand::Rng,
    network: Network<(Contact, Vec<u8>)>,
}

impl Net {
    pub fn new(config: TableConfig, seed: u64) -> Net {
        let (now, loss, hosts, ring, routers) = Default::default();
        let (rng, network) = (fastrand::Rng::with_seed(seed), Network::new(DELAY));
        Net { now, config, loss, hosts, ring, routers, rng, network }
    }

    /// A ring of `nodes` nodes whose tables are right.
    pub fn grown(config: TableConfig, seed: u64, nodes: usize) -> Net {
        let mut net = Net::new(config, seed);
        for _ in 0..nodes {
            net.join();
            net.run(millis(10));
        }
        net.converge(seconds(600));
        net
    }

    pub fn members(&self) -> Vec<usize> {
        self.ring.values().copied().collect()
    }

    pub fn pick(&mut self) -> usize {
        let members = self.members();
        self.rng.choice(members).unwrap()
    }

    pub fn join(&mut self) -> usize {
        let host = self.start();
        self.enter(host);
        host
    }

    /// Starts a router, which joins through any owner or router.
    pub fn join_router(&mut self) -> usize {
        let (host, everyone) = (self.start(), self.everyone());
        let via = self.rng.choice(everyone);
        self.route(host, via);
        host
    }

    pub fn everyone(&self) -> Vec<usize> {
        self.ring.values().chain(self.routers.values()).copied().collect()
    }

    /// Makes a router of a running host.
    pub fn route(&mut self, host: usize, via: Option<usize>) {
        let via = via.map(|via| self.hosts[via].me.peer);
        let (Member { peer, name, .. }, starts) =
            (self.hosts[host].me.clone(), self.hosts[host].starts);
        self.hosts[host].me.range = Range::new(peer.id, peer.id + Id::ONE);
        self.call(host, |tables, now| tables.join_as_router(now, peer, name, starts, via));
        self.routers.insert(peer.id, host);
        if self.ring.remove(&peer.id).is_some() {
            self.brief_leaves_of(host);
        }
    }

    /// Starts a host that has joined nothing yet.
    pub fn start(&mut self) -> usize {
        let (host, me) = (self.hosts.len(), member(self.hosts.len(), Id::random(&mut self.rng)));
        let tables = Tables::new(self.now, self.config.clone(), self.rng.u64(..), None);
        let events = Vec::new();
        self.hosts.push(Host {
            tables,
            me,
            side: 0,
            is_running: true,
            bytes: 0,
            events,
            starts: 1,
        });
        host
    }

    /// Starts a new process with the old one's ID and address.
    pub fn restart(&mut self, host: usize, saved: Option<&[u8]>) {
        let tables = Tables::new(self.now, self.config.clone(), self.rng.u64(..), saved);
        let old = &mut self.hosts[host];
        old.me.peer.session.0 += 1 << 32;
        (old.tables, old.is_running, old.starts) = (tables, true, old.starts + 1);
        self.enter(host);
    }

    /// Puts a running host into the ring.
    pub fn enter(&mut self, host: usize) {
        self.routers.retain(|_, router| *router != host);
        self.ring.insert(self.hosts[host].me.peer.id, host);
        let via = self.around(host, false).first().map(|&via| self.hosts[via].me.peer);
        self.hosts[host].me.range = self.range(host);
        let (me, starts) = (self.hosts[host].me.clone(), self.hosts[host].starts);
        self.call(host, |tables, now| tables.join(now, me, starts, via));
        self.brief(host);
        self.brief_leaves_of(host);
    }

    pub fn leave(&mut self, host: usize) {
        self.call(host, |tables, now| tables.leave(now));
        self.remove(host);
    }

    /// Stops `host`; its successor announces that.
    pub fn crash(&mut self, host: usize) {
        self.vanish(host);
        let (peer, detector) = (self.hosts[host].me.peer, self.successor(host));
        self.call(detector, |tables, now| tables.announce_gone(now, peer));
    }

    /// Stops `host`; the ring closes up, and nobody announces it.
    pub fn vanish(&mut self, host: usize) {
        self.hosts[host].is_running = false;
        self.remove(host);
    }

    fn remove(&mut self, host: usize) {
        self.routers.remove(&self.hosts[host].me.peer.id);
        if self.ring.remove(&self.hosts[host].me.peer.id).is_some() {
            self.brief_leaves_of(host);
        }
    }

    /// Puts each host on the side that `side_of` gives its place in the ring.
    pub fn partition(&mut self, side_of: impl Fn(usize) -> u8) {
        for (place, host) in self.members().into_iter().enumerate() {
            self.hosts[host].side = side_of(place);
        }
        self.members().into_iter().for_each(|host| self.brief(host));
    }

    /// The nearest members on one side of `host` that it can reach.
    fn around(&self, host: usize, backwards: bool) -> Vec<usize> {
        let id = self.hosts[host].me.peer.id;
        let round = self.ring.range(id..).chain(self.ring.range(..id)).map(|(_, &other)| other);
        let round =
            round.filter(|&other| other != host && self.hosts[other].side == self.hosts[host].side);
        if backwards { round.rev().take(8).collect() } else { round.take(8).collect() }
    }

    pub fn successor(&self, host: usize) -> usize {
        self.around(host, false)[0]
    }

    fn leaves(&self, host: usize) -> Vec<usize> {
        let mut leaves = [self.around(host, false), self.around(host, true)].concat();
        leaves.sort_unstable();
        leaves.dedup();
        leaves
    }

    fn range(&self, host: usize) -> Range {
        let id = |host: usize| self.hosts[host].me.peer.id;
        let [before, after] =
            [true, false].map(|side| *self.around(host, side).first().unwrap_or(&host));
        Range::new(id(before).boundary(id(host)), id(host).boundary(id(after)))
    }

    fn brief(&mut self, host: usize) {
        let range = self.range(host);
        self.hosts[host].me.range = range;
        let leaves: Vec<_> =
            self.leaves(host).iter().map(|&leaf| self.hosts[leaf].me.clone()).collect();
        self.call(host, |tables, now| {
            tables.set_range(now, range);
            tables.set_leaves(now, &leaves);
        });
    }

    fn brief_leaves_of(&mut self, host: usize) {
        self.leaves(host).into_iter().for_each(|leaf| self.brief(leaf));
    }

    /// Gives one input to a host, and sends what comes of it.
    pub fn call(&mut self, host: usize, input: impl FnOnce(&mut Tables, Time)) {
        input(&mut self.hosts[host].tables, self.now);
        while let Some((to, message)) = self.hosts[host].tables.poll_transmit() {
            self.hosts[host].bytes += message.wire_bytes();
            let bytes = encode::<Wire>(&message);
            if self.rng.f64() >= self.loss {
                self.network.send(
                    self.now,
                    host,
                    to.session.unwrap().0 as u32 as usize,
                    (to, bytes),
                );
            }
        }
        let Host { tables, events, .. } = &mut self.hosts[host];
        events.extend(std::iter::from_fn(|| tables.poll_event()));
        let due = tables.poll_timeout();
        assert!(due > self.now, "host {host} would spin");
        self.network.set_timer(host, due);
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(due) = self.network.step(&mut self.now, end) {
            match due {
                Due::Timer(host) if !self.hosts[host].is_running => {}
                Due::Timer(host) => self.call(host, |tables, now| tables.handle_timeout(now)),
                Due::Arrival((from, host, (to, bytes))) => self.deliver(from, host, to, &bytes),
            }
        }
    }

    fn deliver(&mut self, from: usize, host: usize, to: Contact, bytes: &[u8]) {
        let (sender, side) = (self.hosts[from].me.peer.contact(), self.hosts[from].side);
        let Some(receiver) = self.hosts.get_mut(host) else { return };
        if receiver.is_running && receiver.me.peer.contact() == to && receiver.side == side {
            let message: TableMessage = decode::<Wire, _>(bytes).unwrap();
            receiver.bytes += message.wire_bytes();
            self.call(host, |tables, now| tables.handle(now, sender, message));
        }
    }

    /// Whether `host` lists just the members of its region, with the right starts.
    pub fn is_right(&self, host: usize) -> bool {
        let Host { tables, side, .. } = &self.hosts[host];
        let mut truth: Vec<_> =
            self.everyone().into_iter().map(|other| &self.hosts[other]).collect();
        truth.sort_by_key(|other| other.me.peer.id);
        let truth = truth
            .into_iter()
            .filter(|other| other.side == *side && tables.region().contains(other.me.peer.id));
        let view = |member: &Member| (member.peer, member.range.start);
        truth.map(|other| view(&other.me)).eq(tables.members().iter().map(view))
    }

    /// Runs until every table is right, and says how long that took.
    #[track_caller]
    pub fn converge(&mut self, limit: Duration) -> Duration {
        let start = self.now;
        while let Some(wrong) = self.everyone().into_iter().find(|&host| !self.is_right(host)) {
            let elapsed = self.now - start;
            assert!(elapsed < limit, "host {wrong} is still wrong after {elapsed:?}");
            self.run(millis(20).max(elapsed / 8));
            self.check_bounds();
        }
        self.now - start
    }

    pub fn check_bounds(&self) {
        for used in self.hosts.iter().flat_map(|host| host.tables.occupancy()) {
            assert!(used.len <= used.bound, "{used:?}");
        }
    }

    pub fn occupancy(&self, host: usize, name: &str) -> usize {
        self.hosts[host].tables.occupancy().iter().find(|used| used.name == name).unwrap().len
    }

    pub fn total_bytes(&self) -> usize {
        self.hosts.iter().map(|host| host.bytes).sum()
    }

    /// Routes random keys from random members, each to its owner, and returns the mean hops.
    pub fn mean_hops(&mut self, lookups: usize) -> f64 {
        let snapshot = |host: usize| {
            let near: Vec<_> = self
                .leaves(host)
                .iter()
                .chain([&host])
                .filter(|_| self.ring.contains_key(&self.hosts[host].me.peer.id))
                .map(|&near| self.hosts[near].me.route())
                .collect();
            (host, self.hosts[host].tables.routes(self.hosts[host].me.peer, &near, None))
        };
        let routes: BTreeMap<usize, Routes> = self.everyone().into_iter().map(snapshot).collect();
        let (mut total, everyone) = (0, self.everyone());
        for _ in 0..lookups {
            let (key, mut at, limit) =
                (Id::random(&mut self.rng), *self.rng.choice(&everyone).unwrap(), total + 32);
            while let Some(next) = routes[&at].next_hop(key).map(Hop::peer) {
                at = *self
                    .ring
                    .get(&next.id)
                    .unwrap_or_else(|| panic!("host {at} still has {next:?}"));
                total += 1;
                assert!(total < limit, "{key:?} goes round in circles");
            }
            assert!(self.hosts[at].me.range.contains(key), "{key:?} is stuck at host {at}");
        }
        total as f64 / lookups as f64
    }
}
