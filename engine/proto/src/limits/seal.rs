//! Bounds of sealing and of the control link.

use std::time::Duration;

/// Keys in a key file. A rotation needs two; the rest is room for unfinished ones.
pub const KEYS_MAX: usize = 16;

/// The size of a key file, so that a wrong path such as a log is refused at once.
pub const KEY_FILE_BYTES_MAX: usize = 64 * 1024;

/// One key seals at most 2 to this power datagrams, which is QUIC's limit for AES-GCM.
pub const KEY_BUDGET_BITS: u32 = 23;

/// How far a datagram may fall behind its successors: 20 ms at 100,000 datagrams a second.
pub const REPLAY_WINDOW_DATAGRAMS: u64 = 2048;

/// Keys that one socket's owner keeps ready in each direction: 4,096 peers of eight shards.
pub const READY_KEYS_MAX: usize = 32 * 1024;

/// Idle senders whose last counter is remembered, at about 60 bytes each. Past this, a new
/// sender's first datagram may be refused.
pub const RETIRED_SENDERS_MAX: usize = 128 * 1024;

/// Client keys that have a floor of their own for their forgotten senders. Past this they share one.
pub const CLIENT_KEY_FLOORS_MAX: usize = 128 * 1024;

/// A key unused for this long is freed. No network holds a datagram longer.
pub const KEY_IDLE: Duration = Duration::from_secs(10);

/// The least `datagram_bytes`: it fits the 576 bytes that IPv4 promises.
pub const DATAGRAM_BYTES_MIN: usize = 512;

/// The most `datagram_bytes`, and the largest datagram taken from a peer. Above any jumbo frame.
pub const DATAGRAM_BYTES_MAX: usize = 16 * 1024;

/// One control message. Longer ones would rarely cross a lossy link in one piece.
pub const CONTROL_MESSAGE_BYTES_MAX: usize = u16::MAX as usize;

/// Split messages being put together at once: 4 MiB at the most.
pub const PARTIAL_MESSAGES_MAX: usize = 64;

/// The parts of a message leave together, so one this late is lost.
pub const PARTIAL_MESSAGE_LIFE: Duration = Duration::from_secs(2);

/// Control datagrams waiting for the driver: a few for each entry of a full routing table.
pub const TRANSMITS_MAX: usize = 16 * 1024;

/// Addresses whose session is remembered: seeds, seats and lost neighbours, with room to spare.
pub const ADDRESSES_MAX: usize = 256;

/// Messages kept for one address until it answers. Their senders repeat what matters.
pub const WAITING_MESSAGES_MAX: usize = 8;

/// How long a message waits for a handshake.
pub const HANDSHAKE_LIFE: Duration = Duration::from_secs(1);

/// When an unanswered `Hello` is first repeated. The interval then doubles.
pub const HELLO_RETRY: Duration = Duration::from_millis(50);

/// An address that leaves messages unanswered for this long is asked again who runs there.
pub const SILENCE_BEFORE_HELLO: Duration = Duration::from_millis(250);

/// Answers a second to control datagrams that did not open, so a flood is not reflected.
pub const REFUSALS_SENT_A_SECOND_MAX: u32 = 200;

/// Addresses reported as refused within one [`REFUSAL_QUIET`], so that logs cannot be flooded.
pub const REFUSALS_REPORTED_MAX: usize = 16;

/// How long after a report an address is not reported again.
pub const REFUSAL_QUIET: Duration = Duration::from_secs(30);

/// Proofs of addresses that a shard keeps, since making one costs more than opening a datagram.
pub const PROOFS_KEPT: usize = 1024;
