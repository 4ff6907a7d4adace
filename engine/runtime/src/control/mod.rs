//! The thread that drives membership and leases, and publishes snapshots.
//!
//! It has its own socket and shares no lock, so no load on the shards can hold a lease up. It
//! never waits for the disk or the log.

mod chores;
mod handle;
mod log;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use crossbeam::channel::Receiver;
use ringway_proto::{
    DropReason, Time,
    control::{Actions, Fatal, Node},
    limits::ring::CHORE_INTERVAL,
    seal::{ControlTransmit, Layer},
    support::{Backoff, Retry},
};

pub(crate) use self::{
    chores::Chores,
    handle::{Handle, Task},
};
use crate::{
    Consistency, Error, Event, Events, Metrics,
    error::Doing,
    events::Subscriber,
    io::{Outgoing, Reactor, clock, socket::Group},
    limits::{CONTROL_QUEUE_MAX, EVENTS_MAX},
    mailbox::{Shared, Stop},
    store::Store,
};

/// What the control thread starts from.
pub(crate) struct Parts {
    pub node: Node,
    /// What the node asked for as it started.
    pub first: Actions,
    pub consistency: Consistency,
    pub shared: Arc<Shared>,
    pub store: Arc<Store>,
    pub chores: Chores,
    pub tasks: Receiver<Task>,
    /// The control port first, then all that the shards read.
    pub groups: Vec<Group>,
    /// The address that control traffic leaves from, on a socket that has several.
    pub source: Option<IpAddr>,
}

pub(crate) struct Control {
    pub node: Node,
    /// The kind of cluster to found, unless the order names one.
    pub consistency: Consistency,
    /// Stop at once, as a crash would.
    pub aborted: bool,
    shared: Arc<Shared>,
    reactor: Reactor,
    tasks: Receiver<Task>,
    groups: Vec<Group>,
    source: Option<IpAddr>,
    /// Who sent this turn's datagrams, and to which of the host's addresses.
    askers: Vec<(SocketAddr, IpAddr)>,
    subscribers: Vec<Subscriber>,
    housekeeping: Retry,
    /// The counts that only this thread keeps.
    metrics: Metrics,
    chores: Chores,
    store: Arc<Store>,
}

impl Control {
    pub(crate) fn new(parts: Parts) -> Result<Control, Error> {
        let Parts { node, first, consistency, shared, store, chores, tasks, groups, source } =
            parts;
        let mut reactor = Reactor::mio(shared.control_bell.clone()).doing("set up epoll")?;
        reactor.add(0, groups[0].sockets[0].clone(), false).doing("watch the control socket")?;
        let mut control = Control {
            node,
            consistency,
            aborted: false,
            reactor,
            tasks,
            groups,
            source,
            askers: Vec::new(),
            subscribers: Vec::new(),
            housekeeping: Retry::new(Time::ZERO, Backoff::steady(CHORE_INTERVAL)),
            metrics: Metrics::default(),
            chores,
            store,
            shared,
        };
        control.act(first)?;
        Ok(control)
    }

    /// Runs until the node ends, and says how the shards should.
    pub(crate) fn run(&mut self) -> Result<Stop, Error> {
        loop {
            self.take_datagrams();
            self.take_news()?;
            // Only those that wait now, so that a caller's next task finds its last one published.
            for _ in 0..self.tasks.len() {
                let Ok(task) = self.tasks.try_recv() else { break };
                task(self, clock::now());
            }
            if self.aborted {
                return Ok(Stop::Now);
            }
            let now = clock::now();
            if self.housekeeping.poll(now) {
                self.count_kernel_drops();
                self.subscribers.retain_mut(|subscriber| {
                    subscriber.catch_up();
                    !subscriber.is_gone()
                });
            }
            self.node.handle_timeout(now);
            let actions = self.node.ready(now);
            let exit = actions.exit.clone();
            self.act(actions)?;
            if let Some(exit) = exit {
                return exit.map(|()| Stop::Flush).map_err(|cause| fatal(&self.store, cause));
            }
        }
    }

    fn take_datagrams(&mut self) {
        self.askers.clear();
        while let Some(incoming) = self.reactor.take() {
            if incoming.truncated {
                self.metrics.dropped.add(DropReason::Truncated, 1);
                continue;
            }
            self.askers.extend(incoming.local.map(|local| (incoming.from, local)));
            // An arbiter counts a hold from this reading, so it must come after the datagram did.
            self.node.handle_datagram(clock::now(), incoming.from, incoming.bytes);
        }
    }

    /// Takes what the shards have said.
    fn take_news(&mut self) -> Result<(), Error> {
        if let Some(failure) = self.shared.failure.get() {
            return Err(failure.clone());
        }
        let now = clock::now();
        for route in std::iter::from_fn(|| self.shared.redirects.pop()).take(CONTROL_QUEUE_MAX) {
            self.node.handle_redirect(now, route);
        }
        for (index, mailbox) in (0..).zip(self.shared.shards.iter()) {
            if let Some(vitals) = mailbox.vitals.take() {
                self.node.handle_vitals(now, index, vitals);
            }
            if let Some(up) = mailbox.application_up.take() {
                self.node.handle_application(now, index, up);
            }
        }
        Ok(())
    }

    fn act(&mut self, mut actions: Actions) -> Result<(), Error> {
        if let Some(snapshot) = actions.snapshot.take() {
            self.shared.snapshot.store(Arc::new(snapshot));
            self.shared.ring_shards();
        }
        for transmit in &actions.transmits {
            let traffic = match transmit.layer {
                Layer::Ring => &mut self.metrics.ring_sent,
                Layer::Lease => &mut self.metrics.lease_sent,
                Layer::Table => &mut self.metrics.table_sent,
            };
            traffic.add(1, transmit.datagram.len());
        }
        self.chores.take_on(&mut actions);
        let of_state = std::iter::from_fn(|| self.shared.state_events.pop()).take(EVENTS_MAX);
        for event in actions.events.into_iter().map(Event::new).chain(of_state) {
            if let Event::StateTaken { took, .. } = event {
                self.metrics.hand_over_time.add(1, took.as_nanos() as u64);
            }
            self.subscribers.iter_mut().for_each(|subscriber| subscriber.offer(event.clone()));
            self.chores.log(event);
        }
        self.exchange(&actions.transmits, actions.wake_at).doing("use the control socket")
    }

    /// Sends, and sleeps until there is work or `deadline` has come.
    fn exchange(&mut self, transmits: &[ControlTransmit], deadline: Time) -> std::io::Result<()> {
        let now = clock::now();
        let Shared { control_bell, redirects, state_events, failure, shards, .. } = &*self.shared;
        let has_work = || {
            !(self.tasks.is_empty() && redirects.is_empty() && state_events.is_empty())
                || failure.get().is_some()
                || shards
                    .iter()
                    .any(|from| !(from.vitals.is_empty() && from.application_up.is_empty()))
        };
        let sleep = deadline > now && control_bell.sleeper.may_sleep(has_work);
        if sleep {
            self.reactor.wake_by(now, deadline)?;
        }
        let outgoing = transmits.iter().map(|ControlTransmit { to, datagram, .. }| {
            let asked = self.askers.iter().find(|(from, _)| from == to).map(|&(_, local)| local);
            let usual = self.source.filter(|source| source.is_ipv4() == to.is_ipv4());
            Outgoing { source: asked.or(usual), ..Outgoing::single(0, *to, datagram) }
        });
        self.reactor.exchange(outgoing, sleep)?;
        control_bell.sleeper.awake();
        Ok(())
    }

    fn count_kernel_drops(&mut self) {
        let drops = self.groups.iter_mut().map(Group::new_drops).sum();
        self.metrics.dropped.add(DropReason::KernelBuffer, drops);
        self.node.note_kernel_drops(drops);
    }

    /// All of the node's metrics but the shards'.
    pub(crate) fn metrics(&mut self) -> Metrics {
        self.count_kernel_drops();
        let tally = self.reactor.tally();
        let mut metrics = Metrics {
            control_received: tally.received,
            queues: self.node.occupancy().into_iter().map(Into::into).collect(),
            ..self.metrics.clone()
        };
        for (reason, count) in tally.dropped.iter().chain(self.node.drops().iter()) {
            metrics.dropped.add(reason, count);
        }
        metrics
    }

    /// A new subscription, which starts with the ranges served at `now`.
    pub(crate) fn subscribe(&mut self, now: Time) -> Events {
        let (mut subscriber, events) = Subscriber::new();
        for served in self.node.status(now).served {
            subscriber.offer(Event::RangeGained { range: served.range, epoch: served.epoch });
        }
        self.subscribers.push(subscriber);
        events
    }
}

pub(crate) fn fatal(store: &Store, cause: Fatal) -> Error {
    Error::State { directory: store.path.clone(), cause: cause.into() }
}
