//! A client's bounds and intervals.

use std::time::Duration;

/// Requests that one shard, or one client, waits on.
pub const CALLS_MAX: usize = 1 << 16;

/// How long a call may take by default. It outlasts a failover.
pub const TIMEOUT_DEFAULT: Duration = Duration::from_secs(5);

/// A call must start this long before its caller gives up, or a fifth of the timeout if that is
/// less, so that the caller hears `Busy` and knows that it never ran.
pub const START_MARGIN: Duration = Duration::from_millis(250);

/// The first pause before a message that was not handled goes again. Each is twice the last.
pub const RETRY_PAUSE_MIN: Duration = Duration::from_millis(1);

/// The longest such pause, which adds little to a failover.
pub const RETRY_PAUSE_MAX: Duration = Duration::from_millis(100);

/// A sealed client that has heard nothing for this long greets its node again, and after twice as
/// long waits for the answer. The node may have restarted, and would refuse the old session.
pub const QUIET_TIME: Duration = Duration::from_secs(1);

/// The least time between two greetings.
pub const GREETING_INTERVAL: Duration = Duration::from_millis(20);
