//! Bounds of the packet routine.

use std::time::Duration;

/// The largest payload of a message or a reply.
pub const PAYLOAD_BYTES_MAX: usize = 1 << 20;

/// The same outside a flow: in raw datagrams, and at gateways. Between nodes it takes 15 datagrams,
/// and the loss of any one loses it.
pub const LOOSE_PAYLOAD_BYTES_MAX: usize = 16 * 1024;

/// The largest UDP payload over IPv4, and so the largest send with segmentation offload.
pub const UDP_BYTES_MAX: usize = 65_507;

/// Datagrams in one send. Older kernels refuse more.
pub const SEGMENTS_MAX: usize = 64;

/// Sends that a shard prepares between two flushes: enough for one read to reach every node of a
/// full table. Each borrows a buffer of 64 KiB, of which only the written pages are resident.
pub const SEND_BUFFERS_MAX: usize = 8192;

/// Finished sends at which a shard asks for a flush, while their bytes are still in the cache.
pub const READY_SENDS_MAX: usize = 64;

/// Parcels on their way from one shard to another, so that a stuck shard ties up 4 MiB at most.
pub const PARCELS_MAX: usize = 64;

/// With this many parcels not yet returned the receiver is behind, and only full ones follow.
pub const PARCELS_EAGER: usize = 8;

/// Hops in all (M4). The longest honest path, at 10^12 nodes, takes about ten.
pub const HOPS_MAX: u8 = 32;

/// Hops in a row to a presumed owner (M4).
pub const DIRECT_HOPS_MAX: u8 = 4;

/// Bytes waiting in one shard, for an owner or for the handler (M2).
pub const QUEUE_BYTES_MAX: usize = 16 << 20;

/// How long a message waits, summed over all nodes (M2). It outlasts a failover, and leaves time
/// for the error to reach a caller that waits 5 s.
pub const QUEUE_TIME_MAX: Duration = Duration::from_secs(3);

/// How long a message waits for the handler in a lane that has had to shed others. Under lasting
/// overload a longer queue handles no more, and only makes every reply late.
pub const SHEDDING_TIME_MAX: Duration = Duration::from_millis(200);

/// A message that two nodes each send to the other rests this long for each hop that it has made.
/// Over [`HOPS_MAX`] hops that gives their views two seconds to agree.
pub const REST_PER_HOP: Duration = Duration::from_millis(4);

/// How long a node's answer lets a shard use a doubtful route to it (M6). A leaver lingers over
/// twice as long, and a crash takes as long to notice among neighbours.
pub const CHECK_LIFE: Duration = Duration::from_secs(1);

/// A route in use is checked again at this age, so that its messages never wait.
pub const CHECK_RENEWAL: Duration = Duration::from_millis(700);

/// How long messages wait for that answer before they go another way, and how often a silent
/// node is asked. Many round trips in a datacentre.
pub const CHECK_PATIENCE: Duration = Duration::from_millis(50);

/// Nodes whose last answer a shard remembers: all of the largest table.
pub const CHECKS_MAX: usize = super::route::TABLE_ENTRIES_MAX * super::route::TABLE_OVERFILL;

/// Queued bytes let go at once. A whole queue would overflow the next socket's buffer.
pub const RELEASE_BYTES: usize = 64 * 1024;

/// The pause between two such bursts.
pub const RELEASE_INTERVAL: Duration = Duration::from_micros(500);

/// A handler call this long is slow: queueing the next message costs little in comparison.
pub const SLOW_CALL: Duration = Duration::from_micros(5);

/// What a run of calls may take for each besides, before its calls are timed one by one.
pub const QUICK_CALL: Duration = Duration::from_micros(1);

/// Calls share a clock reading only while their lease has this long to go. The coarse clock that
/// ends such a run ticks every 10 ms or sooner, and the kernel lets it miss five ticks at most.
pub const COARSE_CLOCK_LAG: Duration = Duration::from_millis(60);

/// How long the reply of a call that has outlasted its snapshot's lease waits for a newer snapshot.
pub const RENEWAL_PATIENCE: Duration = Duration::from_millis(50);

/// Time spent in slow calls before the shard looks at its sockets and at other keys again.
pub const HANDLER_SLICE: Duration = Duration::from_millis(1);

/// After a call this long the turn makes no other, so that the shard shows life between any two.
pub const BLOCKING_CALL: Duration = Duration::from_millis(100);

/// A shard that has not turned for this long is stuck: no call may take as long.
pub const STUCK_AFTER: Duration = Duration::from_secs(6);

/// Messages that a shard's handler has taken and not yet answered; about 12 MiB when full.
pub const UNANSWERED_MAX: usize = 1 << 16;

/// How long a handler may take to answer. Callers give up after as long by default.
pub const ANSWER_TIME_MAX: Duration = Duration::from_secs(5);

/// How long a leaver expects the replies to requests that it has forwarded.
pub const REPLY_EXPECTED_FOR: Duration = ANSWER_TIME_MAX;

/// The longest that an application is allowed to start calls on one word of its node. It binds
/// where there are no leases, and spans two heartbeats.
pub const PERMIT_TIME_MAX: Duration = Duration::from_millis(2500);

/// A displaced application that has been silent for this long, two heartbeats, is dead. The
/// messages that wait for its calls are still fresh then.
pub const DISPLACED_SILENCE: Duration = Duration::from_secs(2);

const _: () = assert!(DISPLACED_SILENCE.as_millis() < QUEUE_TIME_MAX.as_millis());

/// A handler that answers nothing is sick once this many keys have stalled. With fewer, the
/// fault may lie with the keys, and would follow them to their next owner.
pub const STALLED_KEYS_MIN: usize = 5;

/// The shards get a snapshot at least this often, so that one that is stuck is noticed.
pub const SNAPSHOT_INTERVAL_MAX: Duration = Duration::from_millis(900);

/// Between two trials of the data port while they succeed.
pub const REACH_INTERVAL: Duration = Duration::from_millis(900);

/// Between two trials while they fail. Often enough to get through to a flooded neighbour.
pub const REACH_RETRY: Duration = Duration::from_millis(100);

/// The data port counts as cut after this many trials have failed. A neighbour that is silent
/// because its own shard is stuck has said so by then.
pub const REACH_TRIALS: u32 = 70;

const _: () = assert!(REACH_RETRY.as_millis() * REACH_TRIALS as u128 > STUCK_AFTER.as_millis());

/// How long a `--forward-to` server refuses datagrams before it counts as down: longer than a
/// restart, and short enough for the lines that wait meanwhile to reach the heir.
pub const REFUSAL_TIME_MAX: Duration = Duration::from_secs(2);

/// An attached application that is silent for this long is down.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);

/// How often a shard looks whether a silent application still has its port.
pub const HUNG_LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// How long after its start a node without a handler lets messages wait for an application: longer
/// than the second between two heartbeats.
pub const ATTACH_GRACE: Duration = Duration::from_millis(1500);

/// What a delivery takes from an application's window besides its bytes: about what the kernel
/// charges a socket buffer for a datagram.
pub const DELIVERY_OVERHEAD_BYTES: usize = 1024;

/// Split messages being put together. Fragments leave back to back, so few are open at once.
pub const REASSEMBLIES_MAX: usize = 64;

/// How long the rest of a split message may take.
pub const REASSEMBLY_TIME_MAX: Duration = Duration::from_secs(1);

/// The least time between two redirects that a shard sends, and between two that it passes on.
pub const REDIRECT_INTERVAL: Duration = Duration::from_millis(10);

/// How often a table is checked for expired entries while it holds any.
pub const SWEEP_INTERVAL: Duration = Duration::from_millis(50);

/// Memory that a burst took is given back once it has gone unused for this long.
pub const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// The least time between two sends of StatsD lines. Longer would save wake-ups, but at half a
/// million lines a second one send would then overflow a server's default socket buffer.
pub const LINGER: Duration = Duration::from_millis(5);

/// The largest datagram for a StatsD server: what its clients send on an Ethernet.
pub const STATSD_DATAGRAM_BYTES: usize = 1432;

/// How long gateway traffic waits in place of [`QUEUE_TIME_MAX`]. No caller gives up on it, and it
/// must outlast the move of the keys from a node whose server is down.
pub const GATEWAY_QUEUE_TIME_MAX: Duration = Duration::from_secs(15);

/// How fast a node adds a backlog to its server's traffic: about 12,000 lines a second. Linux's
/// default socket buffer takes a quarter of a second of that, or more.
pub const BACKLOG_BYTES_PER_SECOND: usize = 512 * 1024;

/// A backlog this small leaves at once: an eighth of what that buffer holds.
pub const BACKLOG_BURST_BYTES: usize = 16 * 1024;

/// The pause between two parts of a backlog.
pub const BACKLOG_INTERVAL: Duration = Duration::from_millis(2);

/// What a line of a backlog costs besides its bytes, since a server works line by line.
pub const LINE_OVERHEAD_BYTES: usize = 16;

/// The same for a datagram of a `bytes` gateway, of which a default buffer holds only 277.
pub const DATAGRAM_OVERHEAD_BYTES: usize = 256;

/// A refusal is for the last send and those this shortly before: a round trip in a datacentre.
pub const REFUSAL_TRIP: Duration = Duration::from_millis(1);

/// The last send counts as delivered once no refusal has come for this long.
pub const REFUSAL_PATIENCE: Duration = Duration::from_millis(50);

/// How often a server that refuses gets an empty datagram.
pub const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// A server on loopback is back once this many probes in a row were not refused.
pub const PROBES_NEAR: u8 = 2;

/// The same for any other, since Linux sends another host only one refusal a second.
pub const PROBES_FAR: u8 = 15;

/// How often a shard tells another how much gateway traffic it has sent there.
pub const TALLY_INTERVAL: Duration = Duration::from_millis(250);

/// Other shards for which a shard keeps that count, each way; about 2 MiB when full.
pub const TALLIES_MAX: usize = 1 << 14;

/// Senders that a shard's `bytes` gateways keep apart. Each takes a socket.
pub const SESSIONS_MAX: usize = 1024;

/// How long a silent session lasts: the same as an unanswered UDP flow in Linux's NAT.
pub const SESSION_IDLE_MAX: Duration = Duration::from_secs(30);

/// How long a silent session lasts once the table is full.
pub const SESSION_IDLE_CROWDED: Duration = Duration::from_secs(2);

/// Reads that a back end takes at once, so a turn with as many is behind. More gains nothing.
pub const READ_BATCH: usize = 64;

/// How long a shard that is behind with its sockets lets its batches for other nodes fill. One turn's
/// reads, spread over many peers, would otherwise wake each for a message or two.
pub const GATHER_MAX: Duration = Duration::from_millis(1);

/// Items that a shard takes from one queue before it looks at the others.
pub const QUEUE_BATCH: usize = 256;

/// Input after which a shard sends what it has, while that is still in the processor's cache.
pub const TURN_BYTES: usize = 256 * 1024;

/// How long a shard that is behind with its sockets makes no slow handler call. A socket that
/// overflows drops all keys alike, where the queues would shed only the hot ones.
pub const READ_SLICE: Duration = Duration::from_millis(1);

/// How often a closing shard looks whether it is done, since other shards may still pass it work.
pub const CLOSING_POLL: Duration = Duration::from_millis(2);
