//! The lock-free queues between a node's threads. Whoever fills one then rings its reader's bell.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, OnceLock},
};

use arc_swap::ArcSwap;
use crossbeam::{
    channel::Sender,
    queue::{ArrayQueue, SegQueue},
};
use nix::sys::eventfd::{EfdFlags, EventFd};
use ringway_proto::{
    Route, Vitals,
    data::{LateAnswer, Parcel},
    snapshot::Snapshot,
};

use crate::{
    Client, DropCounts, Error, Event, ShardMetrics,
    io::bell::Bell,
    limits::{CONTROL_QUEUE_MAX, EVENTS_MAX, LOCAL_QUEUE_MAX, LOCAL_SPARES_MAX},
};

/// A queue in which only the newest value matters.
pub(crate) struct Latest<T>(ArrayQueue<T>);

impl<T> Latest<T> {
    fn new() -> Latest<T> {
        Latest(ArrayQueue::new(1))
    }

    pub(crate) fn put(&self, value: T) {
        self.0.force_push(value);
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<T> {
        // Unlike `pop`, this needs no fence when the queue is empty.
        if self.0.is_empty() { None } else { self.0.pop() }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// What the shards have for the in-process client. It is readable while any of that waits.
pub(crate) struct Post {
    datagrams: ArrayQueue<Vec<u8>>,
    spares: ArrayQueue<Vec<u8>>,
    signal: EventFd,
    closed: OnceLock<()>,
}

impl Post {
    fn new() -> io::Result<Post> {
        Ok(Post {
            datagrams: ArrayQueue::new(LOCAL_QUEUE_MAX),
            spares: ArrayQueue::new(LOCAL_SPARES_MAX),
            signal: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            closed: OnceLock::new(),
        })
    }

    /// An empty buffer for a datagram in either direction.
    pub(crate) fn buffer(&self) -> Vec<u8> {
        self.spares.pop().unwrap_or_default()
    }

    pub(crate) fn recycle(&self, mut buffer: Vec<u8>) {
        buffer.clear();
        _ = self.spares.push(buffer);
    }

    /// False if there was no room.
    pub(crate) fn deliver(&self, datagram: Vec<u8>) -> bool {
        let is_taken = self.datagrams.push(datagram).is_ok();
        _ = self.signal.write(1);
        is_taken
    }

    /// Gives `take` up to `limit` datagrams, and says whether any more can come.
    pub(crate) fn collect(&self, limit: usize, mut take: impl FnMut(&mut [u8])) -> bool {
        _ = self.signal.read();
        let is_open = self.closed.get().is_none();
        for _ in 0..limit {
            let Some(mut datagram) = self.datagrams.pop() else { return is_open };
            take(&mut datagram);
            self.recycle(datagram);
        }
        _ = self.signal.write(1);
        true
    }

    /// Tells the client that the shards have ended.
    pub(crate) fn close(&self) {
        self.closed.get_or_init(|| ());
        _ = self.signal.write(1);
    }
}

impl AsFd for Post {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}

/// What a shard says about itself.
pub(crate) type Report = (ShardMetrics, DropCounts);

/// How shards end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Once they have passed on what they hold.
    Flush,
    Now,
}

/// Everything that goes to one shard, or from it to the control thread.
pub(crate) struct Mailbox {
    pub bell: Arc<Bell>,
    pub parcels: ArrayQueue<Parcel>,
    /// The frames of the in-process client's datagrams.
    pub letters: ArrayQueue<Vec<u8>>,
    /// Each entry takes the place of a `Responder`, so what bounds those bounds this.
    pub answers: SegQueue<LateAnswer>,
    pub report_wanted: Latest<Sender<Report>>,
    pub vitals: Latest<Vitals>,
    /// Where the `forward-to` name points now.
    pub server_address: Latest<SocketAddr>,
    /// The server has refused some shard's datagram.
    pub server_refused: Latest<()>,
    pub application_up: Latest<bool>,
    /// Set once the shard takes no more calls.
    pub closed: OnceLock<()>,
}

impl Mailbox {
    fn new(shards: u8) -> io::Result<Mailbox> {
        Ok(Mailbox {
            bell: Arc::new(Bell::new()?),
            parcels: ArrayQueue::new(Parcel::queue_capacity(shards)),
            letters: ArrayQueue::new(LOCAL_QUEUE_MAX),
            answers: SegQueue::new(),
            report_wanted: Latest::new(),
            vitals: Latest::new(),
            server_address: Latest::new(),
            server_refused: Latest::new(),
            application_up: Latest::new(),
            closed: OnceLock::new(),
        })
    }

    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        !(self.parcels.is_empty() && self.letters.is_empty() && self.answers.is_empty())
    }

    /// Whether anything waits for the shard.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.has_mail()
            || !(self.server_address.is_empty()
                && self.server_refused.is_empty()
                && self.report_wanted.is_empty())
    }
}

/// What a node's threads share.
pub(crate) struct Shared {
    pub snapshot: Arc<ArcSwap<Snapshot>>,
    pub shards: Box<[Arc<Mailbox>]>,
    pub post: Arc<Post>,
    pub client: Client,
    pub control_bell: Arc<Bell>,
    pub redirects: ArrayQueue<Route>,
    pub state_events: ArrayQueue<Event>,
    /// Has the thread that follows a `forward-to` name try another of its addresses.
    pub server_refused: Latest<()>,
    /// Why a shard has ended unasked.
    pub failure: OnceLock<Error>,
    pub stop: OnceLock<Stop>,
}

impl Shared {
    pub(crate) fn new(snapshot: Snapshot) -> io::Result<Shared> {
        let count = snapshot.me.shards;
        let shards: Box<[_]> =
            (0..count).map(|_| Mailbox::new(count).map(Arc::new)).collect::<Result<_, _>>()?;
        let post = Arc::new(Post::new()?);
        Ok(Shared {
            snapshot: Arc::new(ArcSwap::from_pointee(snapshot)),
            client: Client::in_process(&shards, post.clone())?,
            shards,
            post,
            control_bell: Arc::new(Bell::new()?),
            state_events: ArrayQueue::new(EVENTS_MAX),
            redirects: ArrayQueue::new(CONTROL_QUEUE_MAX),
            server_refused: Latest::new(),
            failure: OnceLock::new(),
            stop: OnceLock::new(),
        })
    }

    pub(crate) fn spread_refusal(&self) {
        self.server_refused.put(());
        self.shards.iter().for_each(|mailbox| mailbox.server_refused.put(()));
        self.ring_shards();
    }

    pub(crate) fn ring_shards(&self) {
        self.shards.iter().for_each(|mailbox| mailbox.bell.ring());
    }
}
