//! Ways to watch and stop a run while it goes on.

use std::{
    sync::atomic::AtomicBool,
    time::{Duration, Instant},
};

use ringway_proto::{Epoch, wire::client::Failure};

/// Ways to watch and stop a run. They are called on the sending threads, so keep them short.
#[derive(Clone, Copy, Default)]
pub struct Hooks<'a> {
    /// Once set, no more is sent. Requests in flight are still waited for.
    pub stop: Option<&'a AtomicBool>,
    /// Called ten times a second.
    pub progress: Option<&'a (dyn Fn(Progress) + Sync)>,
    /// Called once for every request, when it ends.
    pub outcome: Option<&'a (dyn Fn(&Outcome<'_>) + Sync)>,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The time since it began.
    pub elapsed: Duration,
    /// Requests sent so far.
    pub sent: u64,
    /// Replies so far.
    pub replied: u64,
}

/// What became of one request.
#[derive(Clone, Copy, Debug)]
pub struct Outcome<'a> {
    /// Its key is [`key`](crate::key) of this number.
    pub key: u32,
    /// When it was due to be sent.
    pub due: Instant,
    /// When it ended.
    pub ended: Instant,
    /// How it ended.
    pub ending: Ending<'a>,
}

/// How a request ended.
#[derive(Clone, Copy, Debug)]
pub enum Ending<'a> {
    /// A handler answered.
    Replied(Answer<'a>),
    /// The client or a node said why it got no reply.
    Failed(Failure),
    /// Nothing came back in time.
    Lost,
}

/// A handler's reply.
#[derive(Clone, Copy, Debug)]
pub struct Answer<'a> {
    /// The name of the node that handled the request.
    pub owner: &'a str,
    /// The key's epoch there.
    pub epoch: Epoch,
    /// How often the request was forwarded.
    pub hops: u8,
    /// What the handler said.
    pub payload: &'a [u8],
}
