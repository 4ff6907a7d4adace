//! What a shard's thread shares with the tasks of its entities.

use std::{
    fmt::Write,
    iter,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use tokio::{
    runtime::Handle,
    sync::Notify,
    task::{AbortHandle, yield_now},
    time::timeout,
};

use super::{
    Entities, Error,
    cycles::CallId,
    limits::LOG_INTERVAL,
    run::Run,
    table::{Rest, RunId, Table},
};
use crate::{Client, Epoch, Id, Node, io::clock, keys::random, mailbox::Shared};

/// The way to the node, which exists only once the node has started.
pub(super) struct Link {
    pub client: Client,
    shared: Arc<Shared>,
}

impl Link {
    pub fn to(node: &Node) -> Link {
        Link { client: node.client(), shared: node.shared().clone() }
    }

    /// Whether the node holds `key` under `epoch` now. A key that is moving counts only for a call
    /// that the node still `awaits`, since its next owner waits for those.
    pub fn is_leased(&self, key: &[u8], epoch: Epoch, awaits: bool) -> bool {
        let (id, snapshot, now) = (Id::of_key(key), self.shared.snapshot.load(), clock::now());
        let mut leases = snapshot.served.iter().chain(snapshot.finishing.iter().filter(|_| awaits));
        leases.any(|lease| lease.range.contains(id) && lease.epoch == epoch && now < lease.until)
    }
}

/// What all shards of a node share.
pub(super) struct Surroundings {
    pub entities: Entities,
    pub runtime: Handle,
    link: Arc<OnceLock<Link>>,
    count: Arc<AtomicUsize>,
    calls: AtomicU64,
    /// In nanoseconds of the node's clock.
    quiet_until: AtomicU64,
}

impl Surroundings {
    pub fn new(entities: Entities, runtime: Handle, link: Arc<OnceLock<Link>>) -> Surroundings {
        let calls = u64::from_ne_bytes(random()).into();
        Surroundings {
            entities,
            runtime,
            link,
            count: Arc::default(),
            calls,
            quiet_until: 0.into(),
        }
    }

    /// `None` only while the node starts, when no turn runs yet.
    pub fn link(&self) -> Option<&Link> {
        self.link.get()
    }

    pub fn next_call(&self) -> CallId {
        self.calls.fetch_add(1, Relaxed).to_le_bytes()
    }

    pub fn report(&self, key: &[u8], what: &str, error: &Error) {
        let now = clock::now();
        let quiet = |until| (until <= now.as_nanos()).then(|| (now + LOG_INTERVAL).as_nanos());
        if self.quiet_until.try_update(Relaxed, Relaxed, quiet).is_ok() {
            let mut cause = error.to_string();
            for source in iter::successors(error.source(), |error| error.source()) {
                _ = write!(cause, ": {source}");
            }
            tracing::warn!(key = %key.escape_ascii(), ?cause, "an entity {what}");
        }
    }
}

pub(super) struct Shard {
    pub surroundings: Arc<Surroundings>,
    table: Mutex<Table>,
    /// Rung when something becomes due sooner.
    alarm: Arc<Notify>,
}

impl Shard {
    pub fn new(surroundings: Arc<Surroundings>) -> Arc<Shard> {
        let alarm = Arc::new(Notify::new());
        let count = surroundings.count.clone();
        let table = Table::new(count, surroundings.entities.limit, alarm.clone()).into();
        Arc::new(Shard { surroundings, table, alarm })
    }

    /// No method of an entity but its `drop` runs under this lock.
    pub fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives an entity a task, which lasts for as long as it has turns to take.
    pub fn spawn(self: &Arc<Shard>, key: &[u8], id: RunId, rest: Rest) -> AbortHandle {
        let run = Run::new(self.clone(), key, id, rest);
        self.surroundings.runtime.spawn(run.take_turns()).abort_handle()
    }

    /// Wakes the entities whose timers are due, and drops those that have expired.
    pub async fn keep_time(self: Arc<Shard>) {
        loop {
            let next = self.table().tend(clock::now(), |key, id, rest| self.spawn(key, id, rest));
            match next.map(|next| next - clock::now()) {
                None => self.alarm.notified().await,
                Some(delay) if delay.is_zero() => yield_now().await,
                Some(delay) => _ = timeout(delay, self.alarm.notified()).await,
            }
        }
    }
}
