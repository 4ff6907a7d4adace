//! The handle of a running node.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use crossbeam::channel::{self, Receiver};
use futures_channel::oneshot;
use ringway_proto::{Time, control::Finding};

use crate::{
    Addresses, Builder, Client, Error, Events, Id, Init, InitOptions, Io, Keyring, Member, Metrics,
    Name, Pending, Reply, RequestError, Rival, Status,
    control::Handle,
    drain, init,
    io::clock,
    limits::{LOOK_INTERVAL, REPORT_PATIENCE, STALL_TIME_MAX},
    mailbox::{Report, Shared},
    read_keys, recovery, timer,
};

/// What never changes about a node.
#[derive(Debug)]
pub(crate) struct Identity {
    pub name: Name,
    pub cluster_name: Name,
    pub io: Io,
    pub data_dir: PathBuf,
    pub key_file: Option<PathBuf>,
    pub addresses: Addresses,
}

/// One shard's last report, and since when the next has been awaited.
#[derive(Default)]
struct Reports {
    last: Report,
    awaited: Option<(Time, Receiver<Report>)>,
}

impl Reports {
    fn collect(&mut self, patience: Duration) {
        if let Some((_, next)) = &self.awaited
            && let Ok(report) = next.recv_timeout(patience)
        {
            *self = Reports { last: report, awaited: None };
        }
    }
}

/// A running node. Any thread may use it, and its queries fail only with [`Error::Stopped`].
///
/// Dropping it does [`Node::leave`], which takes a few seconds.
pub struct Node {
    identity: Identity,
    shared: Arc<Shared>,
    control: Handle,
    client: Client,
    reports: Mutex<Vec<Reports>>,
}

impl Node {
    /// The default settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn new(identity: Identity, shared: Arc<Shared>, control: Handle) -> Node {
        let reports = Mutex::new(shared.shards.iter().map(|_| Reports::default()).collect());
        Node { identity, client: shared.client.clone(), shared, control, reports }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// Where the node listens.
    pub fn addresses(&self) -> &Addresses {
        &self.identity.addresses
    }

    /// The back end in use. It is [`Io::Mio`] if any shard has had to fall back to that.
    pub fn io(&self) -> Io {
        self.identity.io
    }

    /// Blocks until the node is a member and serves the keys at its own ID, or, if it has never
    /// had a handler, until it can route.
    pub fn wait_ready(&self, timeout: Duration) -> Result<(), Error> {
        let deadline = clock::now() + timeout;
        loop {
            match self.status().map(|status| status.unready) {
                Ok(None) => return Ok(()),
                Ok(Some(why)) if clock::now() >= deadline => return Err(Error::NotReady(why)),
                Ok(Some(_)) => thread::sleep(LOOK_INTERVAL),
                Err(stopped) => return self.wait().and(Err(stopped)),
            }
        }
    }

    /// [`Node::wait_ready`] as a future.
    pub fn wait_ready_async(&self, timeout: Duration) -> Pending<(), Error> {
        let (control, deadline) = (self.control.clone(), clock::now() + timeout);
        Pending::new(async move {
            let mut asked = None;
            loop {
                if let Some(ended) = control.wait(Duration::ZERO) {
                    return ended.and(Err(Error::Stopped));
                }
                let answer = asked.get_or_insert_with(|| {
                    let (sender, answer) = oneshot::channel();
                    control.tell(|control, now| _ = sender.send(control.node.status(now).unready));
                    answer
                });
                // A node that stops leaves the question unanswered.
                let next_look = clock::now() + LOOK_INTERVAL;
                match timer::before(next_look, answer).await {
                    Some(Ok(None)) => return Ok(()),
                    Some(Ok(Some(why))) if clock::now() >= deadline => {
                        return Err(Error::NotReady(why.into()));
                    }
                    Some(_) => asked = None,
                    None => {}
                }
                timer::until(next_look).await;
            }
        })
    }

    /// A handle that sends through this node with no socket in between, for other threads and for
    /// handlers. It does not keep the node running.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// [`Client::send`] through this node.
    pub fn send(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), RequestError> {
        self.client.send(key, payload)
    }

    /// [`Client::request`] through this node.
    pub fn request(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<Reply, RequestError> {
        self.client.request(key, payload)
    }

    /// [`Client::send_async`] through this node.
    pub fn send_async(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Pending<()> {
        self.client.send_async(key, payload)
    }

    /// [`Client::request_async`] through this node.
    pub fn request_async(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Pending<Reply> {
        self.client.request_async(key, payload)
    }

    /// The node's state now.
    pub fn status(&self) -> Result<Status, Error> {
        let (mut status, now) = self.control.ask(|control, now| (control.node.status(now), now))?;
        status.served.retain(|served| served.until > now);
        let first_end = status.served.iter().map(|served| served.until).min();
        let rivals = status.rivals.iter().map(|r| Rival { address: r.address, cluster: r.cluster });
        Ok(Status {
            name: self.identity.name.clone(),
            id: status.me.id,
            address: status.me.address,
            io: self.identity.io,
            shards: self.shared.shards.len(),
            cluster_name: self.identity.cluster_name.clone(),
            cluster: status.cluster,
            unready: status.unready.map(Into::into),
            keyless: status.keyless.map(Into::into),
            sickness: status.sickness,
            intent: status.intent,
            ranges: status.served.iter().map(|served| (served.range, served.epoch)).collect(),
            lease_left: first_end.filter(|&end| end != Time::NEVER).map(|end| end - now),
            leaves: status.leaves.into_iter().map(Member::new).collect(),
            arbiter: status.arbiter,
            arbiters: status.arbiters,
            failures_tolerated: status.failures_tolerated,
            missing_arbiters: status.missing_arbiters,
            lease: status.lease,
            is_store_failing: status.is_store_failing,
            rivals: rivals.collect(),
            weight: status.weight,
            is_drained: status.drain.is_some(),
            is_movable: status.is_movable,
            shifts: status.moves.shifts,
            relocations: status.moves.relocations,
        })
    }

    /// The bytes that are free for the data directory, if its file system tells.
    pub fn disk_free(&self) -> Option<u64> {
        let disk = nix::sys::statvfs::statvfs(&self.identity.data_dir).ok()?;
        (disk.blocks() > 0).then(|| disk.blocks_available().saturating_mul(disk.fragment_size()))
    }

    /// The live members that this node knows, itself included, in ring order.
    pub fn members(&self) -> Result<Vec<Member>, Error> {
        let (members, roles) =
            self.control.ask(|control, _| (control.node.members(), control.node.roles()))?;
        Ok(members.into_iter().zip(roles).map(Member::with_role).collect())
    }

    /// What every member says of itself, once they have been asked. It never waits for them.
    #[doc(hidden)]
    pub fn poll_survey(&self) -> Result<Option<Vec<Finding>>, Error> {
        self.control.ask(|control, now| control.node.poll_survey(now))
    }

    /// How many [`Node::members`] there are, without the cost of listing them.
    pub fn member_count(&self) -> Result<usize, Error> {
        self.control.ask(|control, _| control.node.member_count())
    }

    /// The member that this node believes to own `key`. There is none while the key's range has no
    /// owner, or in a cluster so large that the owner is outside this node's table.
    pub fn owner(&self, key: impl AsRef<[u8]>) -> Result<Option<Member>, Error> {
        let (id, here) = (Id::of_key(key.as_ref()), self.identity.addresses.advertised);
        let owners = self.members()?.into_iter().filter(|member| member.range.contains(id));
        // While views disagree, this node's own range is the one that it is sure of.
        Ok(owners.min_by_key(|member| member.peer.address != here))
    }

    /// Subscribes to member and range events. The stream starts with a
    /// [`RangeGained`](crate::Event::RangeGained) for each range that the node serves now.
    pub fn events(&self) -> Result<Events, Error> {
        self.control.ask(|control, now| control.subscribe(now))
    }

    /// What the node has done so far. A shard that is stuck in its handler gives its last figures.
    pub fn metrics(&self) -> Result<Metrics, Error> {
        let mut metrics = self.control.ask(|control, _| control.metrics())?;
        for Reports { last: (shard, dropped), .. } in self.fresh_reports().iter() {
            metrics.shards.push(shard.clone());
            dropped.iter().for_each(|(reason, count)| metrics.dropped.add(reason, count));
        }
        Ok(metrics)
    }

    /// Whether the node's loops run: false once it has stopped, or one has stalled for 10 s.
    pub fn is_live(&self) -> bool {
        let stalled = |reports: &Reports| {
            reports
                .awaited
                .as_ref()
                .is_some_and(|(since, _)| clock::now() - *since > STALL_TIME_MAX)
        };
        self.control.answers_within(STALL_TIME_MAX) && !self.fresh_reports().iter().any(stalled)
    }

    fn fresh_reports(&self) -> MutexGuard<'_, Vec<Reports>> {
        let mut all = self.reports.lock().unwrap_or_else(PoisonError::into_inner);
        let now = clock::now();
        for (reports, mailbox) in all.iter_mut().zip(&self.shared.shards) {
            reports.collect(Duration::ZERO);
            reports.awaited.get_or_insert_with(|| {
                let (sender, next) = channel::bounded(1);
                mailbox.report_wanted.put(sender);
                mailbox.bell.ring();
                (now, next)
            });
        }
        for reports in all.iter_mut() {
            let asked = reports.awaited.as_ref().map_or(now, |(since, _)| *since);
            reports.collect(asked + REPORT_PATIENCE - clock::now());
        }
        all
    }

    /// Replaces the cluster keys, under traffic. They are in force when it returns.
    pub fn set_keys(&self, keys: Keyring) -> Result<(), Error> {
        crate::keys::require_cluster_keys(&keys)?;
        let count = keys.count();
        self.control.ask(|control, _| control.node.set_keys(keys))?;
        // They are published by the control thread's next turn, and a shard that then reports has
        // ended its last turn under the old ones.
        self.control.ask(|_, _| ())?;
        drop(self.fresh_reports());
        tracing::info!(keys = count, "replaced the cluster keys");
        Ok(())
    }

    /// Reads the key file again. If that fails, the old keys stay.
    pub fn reload_keys(&self) -> Result<(), Error> {
        let path = self.identity.key_file.as_ref();
        let path = path.ok_or_else(|| Error::setting("key-file", "the node was given none"))?;
        self.set_keys(read_keys(path)?)
    }

    /// Founds a cluster on a node that waits for one, and blocks for the two seconds that this
    /// takes. On a node that has a cluster it does nothing, so it may be repeated.
    ///
    /// It fails with [`Error::Init`] if a `join` peer has a cluster, and with
    /// [`Error::SilentPeers`] if one does not answer.
    pub fn init(&self, options: InitOptions) -> Result<Init, Error> {
        init::run(&self.control, options)
    }

    /// Makes this node the only arbiter, after most arbiters are lost for good, and blocks until
    /// that is done. `generation` is needed only if no survivor knows the last one.
    ///
    /// Call it on one survivor, and only if every node that it cannot reach is stopped and will be
    /// wiped if it was ever an arbiter. Otherwise a key can have two owners.
    pub fn recover(&self, generation: Option<u16>) -> Result<(), Error> {
        recovery::run(&self.control, generation)
    }

    /// Hands the node's keys and seat away, and blocks until they and their state have gone. The
    /// node stays a member that routes until [`Node::undrain`], even if it restarts.
    ///
    /// It fails with [`Error::Drain`] if no other node can take the keys. It does so too after
    /// `timeout`, but then the drain goes on.
    pub fn drain(&self, timeout: Duration) -> Result<(), Error> {
        drain::run(&self.control, true, timeout)
    }

    /// Ends a drain, and blocks until the node serves keys again, if it has a handler and a weight.
    pub fn undrain(&self, timeout: Duration) -> Result<(), Error> {
        drain::run(&self.control, false, timeout)
    }

    /// Starts [`Node::leave`] and returns at once.
    pub fn start_leaving(&self) {
        self.control.tell(|control, now| control.node.leave(now));
    }

    /// Hands the node's keys over, passes on all that it holds, and blocks until it has stopped.
    pub fn leave(&self) -> Result<(), Error> {
        self.start_leaving();
        self.wait()
    }

    /// [`Node::leave`] as a future. The leave starts at once; after it, dropping the node does not
    /// block.
    pub fn leave_async(&self) -> Pending<(), Error> {
        self.start_leaving();
        let control = self.control.clone();
        Pending::new(async move {
            loop {
                match control.wait(Duration::ZERO) {
                    Some(ended) => return ended,
                    None => timer::until(clock::now() + LOOK_INTERVAL).await,
                }
            }
        })
    }

    /// Stops the node without a word to its peers, as a crash would, and blocks until it has.
    pub fn abort(&self) {
        self.control.tell(|control, _| control.aborted = true);
        _ = self.wait();
    }

    /// Blocks until the node has stopped and let go of its ports and its data directory. An error
    /// says why it stopped unasked.
    pub fn wait(&self) -> Result<(), Error> {
        self.control.wait(Duration::MAX).unwrap_or(Err(Error::Stopped))
    }

    /// As [`Node::wait`], or `None` if the node still runs after `timeout`, which may be zero.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<(), Error>> {
        self.control.wait(timeout)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.leave();
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.identity).finish()
    }
}
