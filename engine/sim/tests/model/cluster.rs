//! One state of a few real fence machines and the network between them.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use ringway_proto::{
    Contact, Epoch, Id, Incarnation, Range, Served, Session, Time, Timing,
    control::lease::{
        Arbiter, Fence, FenceMessage, FenceState, Identity, Roster, RosterNumber, Seating,
    },
};

/// Says which messages the network may deliver. It loses all others.
pub type Filter = fn(from: usize, to: usize, message: &FenceMessage) -> bool;

#[derive(Clone, Debug, Hash)]
struct Process {
    me: Identity,
    fence: Fence,
    disk: Option<FenceState>,
    intent: Option<Range>,
    /// Its writes end only by [`Cluster::sync`].
    is_slow: bool,
}

/// A message on its way.
#[derive(Clone, Debug, Hash)]
pub struct Letter {
    from: (usize, Session),
    to: usize,
    pub message: FenceMessage,
}

impl Process {
    fn store(&mut self, now: Time) {
        self.disk = Some(self.fence.begin_store());
        self.fence.end_store(now, true);
    }
}

/// A value with its hash, so that states share all that a step leaves alone.
#[derive(Debug)]
pub struct Shared<T>(u64, pub Arc<T>);

impl<T: Hash> Shared<T> {
    fn new(value: T) -> Shared<T> {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Shared(hasher.finish(), Arc::new(value))
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Shared<T> {
        Shared(self.0, self.1.clone())
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Shared<T>) -> bool {
        self.0 == other.0
    }
}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Cluster {
    processes: Vec<Shared<Process>>,
    pub clocks: Vec<Time>,
    /// Messages in flight, by hash. One that is never delivered is lost.
    pub network: BTreeMap<u64, Shared<Letter>>,
    /// The last process to serve the watched key, and its epoch.
    pub owner: Option<(Incarnation, Epoch)>,
    pub handed_over: bool,
    pub epoch_fell: bool,
    /// Whether it has gone on under that epoch after its lease had ended.
    pub has_resumed: bool,
    lease_end: Time,
    /// The rosters taken so far.
    pub decided: BTreeMap<RosterNumber, u64>,
    pub rosters_differ: bool,
}

fn address(node: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, node as u16).into()
}

impl Cluster {
    /// `nodes` new nodes, of which those in `seats` are the arbiters.
    pub fn new(nodes: usize, seats: &[usize], filter: Filter) -> Cluster {
        let start = |node: usize| {
            let incarnation = Incarnation((node as u128 + 1) << 112);
            let (name, seating) = ("n".parse().unwrap(), Seating::default());
            let me = Identity { incarnation, address: address(node), name, seating };
            let fence = Fence::new(Time::ZERO, me.clone(), None, node as u64);
            Shared::new(Process { me, fence, disk: None, intent: None, is_slow: false })
        };
        let mut cluster = Cluster {
            processes: (0..nodes).map(start).collect(),
            clocks: vec![Time::ZERO; nodes],
            network: BTreeMap::new(),
            owner: None,
            handed_over: false,
            epoch_fell: false,
            has_resumed: false,
            lease_end: Time::ZERO,
            decided: BTreeMap::new(),
            rosters_differ: false,
        };
        let seat = |&node: &usize| {
            let FenceState { seat, name, .. } = cluster.fence(node).state().clone();
            Arbiter { seat, name, zone: None }
        };
        let number = RosterNumber { generation: 0, version: 1 };
        let roster = Roster::new(number, seats.iter().map(seat).collect(), Timing::DEFAULT);
        for node in 0..nodes {
            cluster.call(node, filter, |fence, now| fence.adopt(now, roster.clone()));
        }
        cluster
    }

    pub fn fence(&self, node: usize) -> &Fence {
        &self.processes[node].1.fence
    }

    pub fn call(&mut self, node: usize, filter: Filter, input: impl FnOnce(&mut Fence, Time)) {
        self.change(node, filter, |process, now| input(&mut process.fence, now));
    }

    fn change(&mut self, node: usize, filter: Filter, input: impl FnOnce(&mut Process, Time)) {
        let mut process = Process::clone(&self.processes[node].1);
        input(&mut process, self.clocks[node]);
        while !process.is_slow && process.fence.needs_store() {
            process.store(self.clocks[node]);
        }
        if let Some(roster) = process.fence.roster() {
            let hash = Shared::new(roster).0;
            self.rosters_differ |= *self.decided.entry(roster.number).or_insert(hash) != hash;
        }
        let incarnation = process.me.incarnation;
        while let Some((to, message)) = process.fence.poll_transmit() {
            let (from, to) = ((node, incarnation.session()), to.address.port().into());
            if filter(node, to, &message) {
                let sent = Shared::new(Letter { from, to, message });
                self.network.insert(sent.0, sent);
            }
        }
        while process.fence.poll_hint().is_some() {}
        self.processes[node] = Shared::new(process);

        let Some(Served { epoch, until, .. }) = self.serving(node) else { return };
        let had_ended = std::mem::replace(&mut self.lease_end, until) <= self.clocks[node];
        if let Some((last, last_epoch)) = self.owner.replace((incarnation, epoch)) {
            self.handed_over |= last != incarnation;
            self.has_resumed |= had_ended && epoch == last_epoch;
            self.epoch_fell |= epoch < last_epoch || (last != incarnation && epoch == last_epoch);
        }
    }

    /// The lease under which `node` may serve the watched key now.
    pub fn serving(&self, node: usize) -> Option<Served> {
        let mut live = self.fence(node).served().iter().filter(|s| self.clocks[node] < s.until);
        live.find(|served| served.range.contains(Id::ZERO)).copied()
    }

    /// A message in flight that `filter` admits.
    pub fn letter(&self, filter: Filter) -> Option<u64> {
        let mut letters = self.network.values();
        letters.find(|it| filter(it.1.from.0, it.1.to, &it.1.message)).map(|it| it.0)
    }

    pub fn deliver(&mut self, hash: u64, filter: Filter) {
        let Letter { from, to, message } =
            Arc::unwrap_or_clone(self.network.remove(&hash).unwrap().1);
        let from = Contact { address: address(from.0), session: Some(from.1) };
        self.call(to, filter, |fence, now| fence.handle(now, from, message));
    }

    /// From now on the node's writes wait for [`Cluster::sync`].
    pub fn slow_down(&mut self, node: usize, filter: Filter) {
        self.change(node, filter, |process, _| process.is_slow = true);
    }

    pub fn sync(&mut self, node: usize, filter: Filter) {
        self.change(node, filter, Process::store);
    }

    /// Starts a copy of the disk of `original` at the address of `node`, under the same name.
    pub fn copy(&mut self, original: usize, node: usize, filter: Filter) {
        let disk = self.processes[original].1.disk.clone();
        self.change(node, filter, |process, _| process.disk = disk);
        self.restart(node, filter);
    }

    /// Makes a node want every key, or none if it did.
    pub fn toggle(&mut self, node: usize, filter: Filter) {
        self.change(node, filter, |process, now| {
            process.intent = process.intent.xor(Some(Range::WHOLE));
            process.fence.set_intent(now, process.intent);
        });
    }

    pub fn restart(&mut self, node: usize, filter: Filter) {
        self.change(node, filter, |process, now| {
            process.me.incarnation.0 += 1 << 96;
            process.fence = Fence::new(now, process.me.clone(), process.disk.clone(), 0);
            process.fence.set_intent(now, process.intent);
        });
    }

    /// Moves all clocks on. No timer fires until its node next gets an input.
    pub fn tick(&mut self, span: Duration) {
        self.clocks.iter_mut().for_each(|clock| *clock = *clock + span);
    }

    /// Lets `span` pass with every timer on time and every admitted message delivered at once.
    pub fn run(&mut self, span: Duration, filter: Filter) {
        let step = Duration::from_millis(50);
        for _ in 0..span.as_millis() / step.as_millis() {
            self.tick(step);
            for node in 0..self.clocks.len() {
                self.call(node, filter, Fence::handle_timeout);
            }
            while let Some((&hash, _)) = self.network.first_key_value() {
                self.deliver(hash, filter);
            }
        }
    }
}
