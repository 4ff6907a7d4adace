//! The lock-free queues between a node's threads. Whoever fills one then rings its reader's bell.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use arc_swap::ArcSwap;
use crossbeam::{
    channel::Sender,
    queue::{ArrayQueue, SegQueue},
};
use ringway_proto::{
    Route, Vitals,
    data::{Parcel, Token},
    snapshot::Snapshot,
};

use crate::{
    DropCounts, Error, ShardMetrics,
    client::calls::Caller,
    io::bell::Bell,
    limits::{CONTROL_QUEUE_MAX, LOCAL_QUEUE_MAX},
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

/// A message from this process.
pub(crate) struct Letter {
    pub key: Vec<u8>,
    pub payload: Vec<u8>,
    /// Who waits for the reply, if it is a request.
    pub caller: Option<Caller>,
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
    pub letters: ArrayQueue<Letter>,
    /// Each entry takes the place of a `Responder`, so what bounds those bounds this.
    pub answers: SegQueue<(Token, Option<Vec<u8>>)>,
    pub report_wanted: Latest<Sender<Report>>,
    pub vitals: Latest<Vitals>,
    /// Where the `forward-to` name points now.
    pub server_address: Latest<SocketAddr>,
    /// The server has refused some shard's datagram.
    pub server_refused: Latest<()>,
    pub application_up: Latest<bool>,
    /// Set once the shard takes no more letters.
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

    /// Drops the letters that wait, which tells their callers.
    pub(crate) fn discard_letters(&self) {
        while self.letters.pop().is_some() {}
    }
}

/// What a node's threads share.
pub(crate) struct Shared {
    pub snapshot: Arc<ArcSwap<Snapshot>>,
    pub shards: Box<[Arc<Mailbox>]>,
    pub control_bell: Arc<Bell>,
    pub redirects: ArrayQueue<Route>,
    /// Has the thread that follows a `forward-to` name try another of its addresses.
    pub server_refused: Latest<()>,
    /// Why a shard has ended unasked.
    pub failure: OnceLock<Error>,
    pub stop: OnceLock<Stop>,
}

impl Shared {
    pub(crate) fn new(snapshot: Snapshot) -> io::Result<Shared> {
        let shards = snapshot.me.shards;
        Ok(Shared {
            snapshot: Arc::new(ArcSwap::from_pointee(snapshot)),
            shards: (0..shards)
                .map(|_| Mailbox::new(shards).map(Arc::new))
                .collect::<Result<_, _>>()?,
            control_bell: Arc::new(Bell::new()?),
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
