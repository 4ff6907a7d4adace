//! A client's bounds and intervals.

use std::time::Duration;

/// Calls that one client has open.
pub const CALLS_MAX: usize = 1 << 16;

/// The bytes of those calls. One more call of any size fits while they take less.
pub const CALL_BYTES_MAX: usize = 64 << 20;

/// An ended call keeps a buffer up to this size for the next.
pub const CALL_BUFFER_BYTES: usize = 2048;

/// How long a call may take by default. It outlasts a failover.
pub const TIMEOUT_DEFAULT: Duration = Duration::from_secs(5);

/// A call must start this long before its caller gives up, or a fifth of the timeout if that is
/// less, so that the caller hears `Busy` and knows that it never ran.
pub const START_MARGIN: Duration = Duration::from_millis(250);

/// Calls share one word of when they must start while that is at most this much too early.
pub const START_SLACK: Duration = Duration::from_millis(16);

/// No such word reaches further, since a flow's clock wraps.
pub const START_HORIZON: Duration = Duration::from_secs(600);

/// Once this many calls have brought no word from a shard, small amounts wait for its answer. They
/// would only lie in its socket, or wake it again.
pub const CORK_CALLS: u32 = 16;

/// Not so on a longer round trip, where the way is most of the wait.
pub const CORK_TRIP_MAX: Duration = Duration::from_millis(1);

/// The first pause before a message that was not handled goes again. Each is twice the last.
pub const RETRY_PAUSE_MIN: Duration = Duration::from_millis(1);

/// The longest such pause, which adds little to a failover.
pub const RETRY_PAUSE_MAX: Duration = Duration::from_millis(100);

/// The first pause between two greetings. They double up to [`RETRY_PAUSE_MAX`].
pub const GREETING_INTERVAL: Duration = Duration::from_millis(20);

/// How often names are resolved again while no client port answers.
pub const RESOLVE_INTERVAL: Duration = Duration::from_secs(1);

/// The first pause before routes are asked for again.
pub const LOCATE_PAUSE_MIN: Duration = Duration::from_millis(5);

/// The longest, and so the most that a client adds to a failover.
pub const LOCATE_PAUSE_MAX: Duration = Duration::from_millis(50);

/// Positions that are asked for at once.
pub const LOCATES_MAX: usize = 16;

/// Stretches of the ring that a client remembers, at 72 bytes each. Past that it starts afresh.
pub const SEGMENTS_KNOWN_MAX: usize = 1 << 16;

/// Shards that a client has flows with.
pub const LINKS_MAX: usize = 1 << 16;

/// A node that the cluster no longer names is dead once it has also been silent for this long. One
/// that has left still answers while it owes replies.
pub const OWNER_SILENCE: Duration = Duration::from_millis(500);

/// How often a client that takes pushes asks its quiet shard for a sign of life.
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);

/// The longest pause between two trials of a direct way that does not work.
pub const DIRECT_TRIAL_PAUSE_MAX: Duration = Duration::from_secs(5);
