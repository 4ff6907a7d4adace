//! The runtime's bounds and intervals, each with its reason.

use std::time::Duration;

use ringway_proto::limits::shard::{READ_BATCH, REPLY_EXPECTED_FOR};

/// Unread events for each subscriber: a whole routing table of joins.
pub(crate) const EVENTS_MAX: usize = 4096;

/// A nap is no longer than the receive buffer takes to fill at this rate.
pub(crate) const NAP_FILL_BYTES_PER_SECOND: u64 = 1_000_000_000;

/// The largest UDP payload, which is also the most that receive offload joins.
pub(crate) const UDP_BYTES_MAX: usize = 65_535;

/// Asked for each socket's buffers: several milliseconds of traffic at full speed.
pub(crate) const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// Reads in one `recvmmsg`, and buffers in one io_uring pool.
pub(crate) const RECEIVE_BATCH: usize = READ_BATCH;

/// Sends in one system call.
pub(crate) const SEND_BATCH: usize = 128;

/// Segments in one offloaded send, on the oldest kernels that offer it.
pub(crate) const GSO_SEGMENTS_MAX: usize = 64;

/// Bytes in one offloaded send: the largest IPv4 UDP payload.
pub(crate) const GSO_BYTES_MAX: usize = 65_507;

/// How long one batch of sends may wait for room in a full socket before the rest is dropped.
pub(crate) const SEND_PATIENCE_MS: u8 = 1;

/// A killed process's ring holds its ports a little longer than the process lives.
pub(crate) const RELEASE_PATIENCE: Duration = Duration::from_secs(1);

/// The control port when a setting names none.
pub(crate) const PORT_DEFAULT: u16 = 7420;

/// Past this, lines would wait longer than a hand-over does.
pub(crate) const GATEWAY_NAP_MAX: Duration = Duration::from_millis(100);

/// The largest [weight](crate::Builder::weight), which is enough to count cores or tenths of them.
pub const WEIGHT_MAX: u16 = 1000;

/// Gateways a node. With the client port and the peer ports, a node stays within 16.
pub(crate) const GATEWAYS_MAX: usize = 12;

/// Members to join through, and addresses taken from each name.
pub(crate) const SEEDS_MAX: usize = 64;

/// The longest name that DNS allows, with a port.
pub(crate) const HOST_BYTES_MAX: usize = 254 + ":65535".len();

/// Datagrams between the in-process client and a shard. One that finds no room is repaired.
pub(crate) const LOCAL_QUEUE_MAX: usize = 4096;

/// Emptied buffers of such datagrams that are kept for the next ones.
pub(crate) const LOCAL_SPARES_MAX: usize = 64;

/// The client port when an address names none.
pub(crate) const CLIENT_PORT_DEFAULT: u16 = 7410;

/// How long a client's calls may lie unsent, or its datagrams unread, before the timer thread
/// steps in. It wakes that often beside a busy client, which costs under a hundredth of a core.
pub(crate) const BACKSTOP: Duration = Duration::from_millis(1);

/// A thread that reads for its own call looks this often whether another's flush has ended it.
pub(crate) const LEADER_SLEEP_MAX: Duration = Duration::from_millis(50);

/// Calls that wait for room in a client's connection: two million small ones. More are `Busy`.
pub(crate) const BACKLOG_BYTES_MAX: usize = 256 << 20;

/// The least time between two searches of those calls for the ones whose time is up.
pub(crate) const BACKLOG_SWEEP_INTERVAL: Duration = Duration::from_millis(10);

/// Requests of one batch in flight: full datagrams for every shard of a large cluster.
pub(crate) const BATCH_WINDOW: usize = 8192;

/// Requests of a batch that are submitted under one hold of the client's lock.
pub(crate) const BATCH_STEP: usize = 256;

/// Unread pushes for each stream.
pub(crate) const PUSHES_MAX: usize = 4096;

/// The bytes of their payloads.
pub(crate) const PUSH_BYTES_MAX: usize = 64 << 20;

/// Callers that a handler's push has not found. One that is forgotten costs one more push.
pub(crate) const GONE_CALLERS_MAX: usize = 1 << 16;

/// Questions and redirects waiting for the control thread.
pub(crate) const CONTROL_QUEUE_MAX: usize = 256;

/// How often a `forward-to` name is looked up. Traffic waits much longer for a server that moved.
pub(crate) const SERVER_LOOKUP_INTERVAL: Duration = Duration::from_secs(2);

/// How long start-up waits for a seed's name, to choose among several addresses of the host.
pub(crate) const ADVERTISE_PATIENCE: Duration = Duration::from_secs(1);

/// How long a stopping node waits for a shard that is stuck in its handler.
pub(crate) const STOP_TIME_MAX: Duration =
    REPLY_EXPECTED_FOR.saturating_add(Duration::from_secs(1));

/// How often a caller who waits for the node to be ready, or to have left, looks again.
pub(crate) const LOOK_INTERVAL: Duration = Duration::from_millis(10);

/// How long a refused drain is tried again. A node that has just become ready, or whose heir has,
/// may not know yet that another can take its keys.
pub(crate) const DRAIN_REFUSAL_PATIENCE: Duration = Duration::from_secs(2);

/// How long metrics wait for a busy shard before they use its last report.
pub(crate) const REPORT_PATIENCE: Duration = Duration::from_millis(500);

/// A loop that has not turned for this long counts as dead.
pub(crate) const STALL_TIME_MAX: Duration = Duration::from_secs(10);

/// A recovery takes a few seconds once every survivor has answered.
pub(crate) const RECOVERY_TIME_MAX: Duration = Duration::from_secs(60);

/// No file that a node writes comes near this, so a larger one is damaged.
pub(crate) const FILE_BYTES_MAX: u64 = 64 << 20;

/// The AF_XDP back end.
pub(crate) mod xdp {
    use std::time::Duration;

    /// The memory for one frame: the least that the kernel allows.
    pub(crate) const CHUNK_BYTES: usize = 2048;

    /// The largest frame that is received, after the room that the kernel keeps in each chunk.
    pub(crate) const FRAME_BYTES_MAX: usize = CHUNK_BYTES - 256;

    /// Frames that wait for a shard, in each queue: a few milliseconds at full speed.
    pub(crate) const RECEIVE_RING: u32 = 2048;

    /// Chunks to receive into. A zero-copy driver takes every frame of its queue in one, so the
    /// surplus keeps control traffic flowing while the ring is full.
    pub(crate) const RECEIVE_CHUNKS: u32 = RECEIVE_RING + 1024;

    /// Frames on their way out of each queue. More go through the kernel.
    pub(crate) const SEND_CHUNKS: u32 = 1024;

    /// The memory that each queue locks.
    pub(crate) const QUEUE_BYTES: usize = (RECEIVE_CHUNKS + SEND_CHUNKS) as usize * CHUNK_BYTES;

    /// Frames from each queue in one turn.
    pub(crate) const READS_MAX: u32 = super::RECEIVE_BATCH as u32;

    /// How long a shard sleeps while its device has yet to take some frames.
    pub(crate) const SEND_RETRY: Duration = Duration::from_millis(1);

    /// Addresses of the device that the program looks for. Traffic to more stays with the kernel.
    pub(crate) const ADDRESSES_MAX: usize = 32;

    /// Next hops that each shard knows. Traffic to more goes through the kernel.
    pub(crate) const HOPS_MAX: usize = 14_000;

    /// Questions about next hops that wait for an answer, and answers that wait for each shard.
    pub(crate) const LOOKUPS_MAX: usize = 1024;

    /// How soon a shard asks again about a hop that is not known yet.
    pub(crate) const HOP_RETRY: Duration = Duration::from_millis(20);

    /// How often it asks about one in use. The kernel gives no notice of a smaller path MTU.
    pub(crate) const HOP_REFRESH: Duration = Duration::from_secs(2);

    /// How long it uses an answer.
    pub(crate) const HOP_LIFETIME: Duration = HOP_REFRESH.saturating_mul(2);
}
