//! The one packet routine: bytes and time in; deliver, forward or drop out.
//!
//! Each turn of its loop, the driver does this, in this order:
//!
//! 1. gives the shard any new snapshot, then its parcels, then datagrams and local messages;
//! 2. calls [`Shard::handle_timeout`] if [`Shard::poll_timeout`] has passed;
//! 3. calls [`Shard::flush`], and acts on [`Shard::poll_event`];
//! 4. sends [`Shard::transmits`], then calls [`Shard::clear_transmits`];
//! 5. passes on [`Shard::poll_parcel`], reports [`Shard::drained`], and sleeps until input comes
//!    or [`Shard::poll_timeout`], which may be now.
#![allow(unused_variables, dead_code, clippy::todo)]

mod config;
mod host;
mod io;

use std::sync::Arc;

pub use config::{Handling, ShardConfig};
pub use host::{Delivery, Host, Outcome, RangeChange, Token, range_changes};
pub use io::{Arrival, Counters, Event, Parcel, Port, Transmit};

use crate::{DropReason, Id, Snapshot, Time, node::Occupancy};

/// Which of a node's `shards` handles `key`.
#[inline]
pub fn shard_of(key: Id, shards: u8) -> u8 {
    // The lowest bits of the hash, since a node's keys share their highest.
    ((u64::from(key.upper() as u32) * u64::from(shards)) >> 32) as u8
}

/// One event loop's share of a node.
pub struct Shard;

impl Shard {
    /// Starts a shard. Make only one for each session and index: it counts nonces.
    /// Ranges that `snapshot` serves are reported with the next snapshot.
    pub fn new(config: ShardConfig, snapshot: Arc<Snapshot>) -> Shard { todo!() }
    /// Takes a newer snapshot, and routes again whatever waited.
    pub fn set_snapshot(&mut self, host: &mut impl Host, snapshot: Arc<Snapshot>) { todo!() }
    /// Takes what one read returned: datagrams of `segment_bytes` each, or one if that is zero.
    pub fn handle_datagrams(&mut self, host: &mut impl Host, arrival: Arrival, bytes: &mut [u8], segment_bytes: usize) { todo!() }
    /// Takes messages from this process: any number of encoded `Command::Send` and
    /// `Command::Request`, with no header. Requests end in [`Host::complete`].
    pub fn handle_local(&mut self, host: &mut impl Host, frames: &[u8]) { todo!() }
    /// Takes the answer that a handler put off: its reply, or `None` if it failed.
    pub fn handle_answer(&mut self, host: &mut impl Host, token: Token, reply: Option<&[u8]>) { todo!() }
    /// Takes a parcel from another shard.
    pub fn handle_parcel(&mut self, host: &mut impl Host, parcel: Parcel) { todo!() }
    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, host: &mut impl Host) { todo!() }
    /// Fails whatever still waits, before the process ends. Flush afterwards.
    pub fn shut_down(&mut self, host: &mut impl Host) { todo!() }
    /// Whether send buffers run short, so that the driver should flush before more input.
    pub fn wants_flush(&self) -> bool { todo!() }
    /// Ends a turn: seals what is ready into [`Shard::transmits`].
    pub fn flush(&mut self) { todo!() }
    /// What to send, in order. The bytes stay put until the shard is next borrowed mutably.
    pub fn transmits(&self) -> &[Transmit] { todo!() }
    /// Takes the buffers of [`Shard::transmits`] back.
    pub fn clear_transmits(&mut self) { todo!() }
    /// The next parcel for another shard. Keep their order, and lose none.
    pub fn poll_parcel(&mut self) -> Option<Parcel> { todo!() }
    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> { todo!() }
    /// When [`Shard::handle_timeout`] is next due; never, if the shard is idle.
    pub fn poll_timeout(&self) -> Time { todo!() }
    /// Until when StatsD lines would only wait in the shard, so that the driver may leave those
    /// gateways' sockets unread and save the wake-ups. In the past unless lines are flowing.
    pub fn gateway_nap(&self) -> Time { todo!() }
    /// The newest snapshot such that no message is being handled under an earlier one.
    pub fn drained(&self) -> u64 { todo!() }
    /// Whether nothing is queued, unanswered, unsent or expected back from another node.
    pub fn is_idle(&self, now: Time) -> bool { todo!() }
    /// Counts drops that the driver saw.
    pub fn count_drops(&mut self, reason: DropReason, count: u64) { todo!() }
    /// What the shard has done so far.
    pub fn counters(&self) -> &Counters { todo!() }
    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> [Occupancy; 5] { todo!() }
}
