//! Bounds of handing state over.

use std::time::Duration;

use super::shard::{ANSWER_TIME_MAX, PAYLOAD_BYTES_MAX, QUEUE_TIME_MAX};

/// The most state that one key takes with it. It travels as one frame.
pub const STATE_BYTES_MAX: usize = PAYLOAD_BYTES_MAX;

/// Bytes that a giver may send beyond those that the taker's handler has.
pub const CREDIT_BYTES: usize = 1 << 20;

/// Bytes that a giver makes ready ahead of its window. A fetched key waits behind them.
pub const UNSENT_BYTES_MAX: usize = 128 * 1024;

/// Keys that one transfer looks at before the shard turns to its messages again.
pub const SLICE_KEYS: usize = 1024;

/// Keys that one transfer has asked a handler for and not yet got.
pub const GIVES_MAX: usize = 1024;

/// Keys that one transfer has fetched ahead of the others and not yet got.
pub const FETCHES_MAX: usize = 16 * 1024;

/// Keys that a taker knows to have arrived. Past this it forgets them, and asks again as needed.
pub const ARRIVED_MAX: usize = 128 * 1024;

/// Transfers that one shard takes part in at once, each way.
pub const TRANSFERS_MAX: usize = 256;

/// Stretches of the ring whose state may have been lost. Past this the nearest are joined.
pub const LOST_SPANS_MAX: usize = 256;

/// A giver that has not answered for this long has crashed. The messages that wait for it still run.
pub const GIVER_SILENCE: Duration = Duration::from_millis(2500);

const _: () = assert!(GIVER_SILENCE.as_millis() < QUEUE_TIME_MAX.as_millis());

/// The same for a taker. Nothing waits for this but a leave.
pub const TAKER_SILENCE: Duration = Duration::from_secs(6);

/// Silence counts only after this many questions, so that a node's own pause is not held against
/// another.
pub const QUESTIONS_MIN: u32 = 12;

/// How long a giver waits for the snapshot with the epoch that it is asked for.
pub const EPOCH_PATIENCE: Duration = Duration::from_millis(500);

/// Without leases, how long a node that owes state waits for a giver that is waiting for it too.
pub const CIRCLE_PATIENCE: Duration = Duration::from_secs(20);

/// How long a node keeps the state of keys that it has given up, if nobody asks for it.
pub const UNCLAIMED_TIME_MAX: Duration = Duration::from_secs(6);

/// How long a key may be too busy to give its state up: twice the time of a call.
pub const BUSY_TIME_MAX: Duration = ANSWER_TIME_MAX.saturating_mul(2);

/// The time between tries for such a key.
pub const BUSY_RETRY: Duration = Duration::from_millis(1);

/// The time between looks at an application that owes answers, or waits to be released.
pub const APPLICATION_LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// A detached application stays this long after its last key, in case one more was on its way.
pub const RELEASE_DELAY: Duration = Duration::from_millis(250);
