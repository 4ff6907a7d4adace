//! The bounds and intervals of entities, each with its reason.

use std::time::Duration;

use ringway_proto::limits::shard::ANSWER_TIME_MAX;

/// Messages that wait for one entity.
pub const MAILBOX_MAX: usize = 1024;

/// Entities of one node, unless [`Entities::limit`](super::Entities::limit) says otherwise.
pub const ENTITIES_DEFAULT: usize = 2_000_000;

/// Timers of one entity.
pub const TIMERS_MAX: usize = 256;

/// Payloads in all mailboxes of one shard. Past this, callers are told to try again.
pub(super) const QUEUED_BYTES_MAX: usize = 64 << 20;

/// A request that has waited this long is not started, since its reply would come too late.
pub(super) const WAIT_MAX: Duration = ANSWER_TIME_MAX.saturating_sub(Duration::from_secs(1));

/// A load and a save both fit into the time for an answer.
pub(super) const STORE_TIME_MAX: Duration = Duration::from_secs(2);

/// How long an idle entity that a store holds stays in memory.
pub(super) const STORED_IDLE: Duration = Duration::from_secs(300);

/// When a timer whose turn was not saved is tried again.
pub(super) const TIMER_RETRY: Duration = Duration::from_secs(1);

/// Most queued calls start within this time, and so need no search for a cycle.
pub(super) const CYCLE_PATIENCE: Duration = Duration::from_millis(5);

/// The longest cycle that is found. A longer one ends in a timeout.
pub(super) const CYCLE_CALLS_MAX: usize = 64;

/// Timers and expiries that are handled at once, while the shard waits for its table.
pub(super) const DUE_BATCH: usize = 256;

/// A node logs at most one failure of its entities in this time.
pub(super) const LOG_INTERVAL: Duration = Duration::from_secs(1);
