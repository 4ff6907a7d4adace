//! Bounds and intervals of leases.

use std::time::Duration;

/// The lease of a cluster that names none, in milliseconds. [`Timing`](crate::Timing) has all that
/// follows from a lease.
pub const LEASE_MILLIS_DEFAULT: u16 = 1000;

/// The leases that a cluster may have. A shorter one lapses at any hiccup of the scheduler, and under
/// a longer one a leaver could not hand its seat over within [`LEAVE_MAX`].
pub const LEASE_MILLIS: std::ops::RangeInclusive<u16> = 100..=10_000;

/// How far a clock's rate may be off, in parts per million.
pub const CLOCK_ERROR_PPM: u64 = 10_000;

/// The claims that reach a seat each second when every node of a large cluster repeats its own.
pub const CLAIMS_A_SECOND_MAX: u32 = 32_768;

/// About this many nodes renew at the same moment, so that their renewals share a batch.
pub const GROUP_NODES: usize = 64;

/// With fewer groups than this, the seats take turns at relaying each. Otherwise a node keeps to
/// one seat, which then needs keys for only its share of the nodes.
pub const ROTATING_GROUPS_MAX: u32 = 8;

/// Renewals in one batch. Keeps it in one datagram.
pub const BATCH_MAX: usize = 80;

/// Batches that await the other seats: several times what the largest cluster has.
pub const BATCHES_MAX: usize = 256;

/// How long a seat remembers a lapsed hold that nobody wants, in case its holder was only paused.
pub const LAPSED_HOLD_LIFE: Duration = Duration::from_secs(60);

/// The first retry after new keys were refused, doubling up to the usual one. An heir's claim may have
/// only just overtaken the giver's release.
pub const RETRY_FIRST: Duration = Duration::from_millis(1);

/// How long, in milliseconds, a node stops claiming keys over which the seats are split.
pub const TIE_BREAK_MILLIS: std::ops::Range<u64> = 100..500;

/// Claims that await answers: a lease's worth of retries, and room for the urgent ones.
pub const FLIGHTS_MAX: usize = 64;

/// Separate stretches of the ring in one claim, grant or hold. Keeps each in one datagram.
pub const SPANS_MAX: usize = 8;

/// Stretches that a node keeps claimed for calls that outlast a hand-over. Their heir's claim
/// is split as often, perhaps from both sides.
pub const FINISHING_SPANS_MAX: usize = 3;

const _: () = assert!(2 * FINISHING_SPANS_MAX + 2 <= SPANS_MAX);

/// How long a whole range waits for its last calls, before the other keys move without theirs.
pub const MOVE_TOGETHER: Duration = Duration::from_millis(200);

/// The same without leases, where nothing but this wait keeps the heir from a key whose call
/// still runs. It ends before the messages that wait meanwhile expire.
pub const MOVE_TOGETHER_UNLEASED: Duration = Duration::from_secs(2);

/// Epochs that a node serves side by side before it moves all its keys to one. A shard scans them
/// for every message.
pub const EPOCHS_MAX: usize = 4;

/// Stretches with their own epoch or lease end. Only rivals all over a node's range come near it.
pub const TENURES_MAX: usize = 32;

/// Processes that one arbiter tracks. This bounds the size of an exclusive cluster.
pub const HOLDERS_MAX: usize = 65_536;

/// Epochs that one claim lists: those that are held, and some that have just ended.
pub const TERMS_MAX: usize = TENURES_MAX + SPANS_MAX;

/// Stretches of the ring for which a seat knows the last holder. Past this it forgets them all.
pub const RECORDS_MAX: usize = 2 * EPOCHS_MAX * HOLDERS_MAX;

/// Last holders that one grant names: the epochs of a dozen nodes that have left together.
pub const PASTS_MAX: usize = 48;

/// Starts of epochs that a snapshot lists. A shard that misses one takes its state for lost.
pub const GAINS_MAX: usize = 2 * PASTS_MAX;

/// Rival holds examined for one claim, so that a claim of the whole ring costs no more than others.
pub const RIVALS_EXAMINED_MAX: usize = 64;

/// Rivals named in one grant. One that answers is enough to merge rings.
pub const HINTS_MAX: usize = 2;

/// Epochs reserved by one disk write, so that a hand-over seldom waits for the disk.
pub const CEILING_STEP: u64 = 1 << 20;

/// The seats of a large cluster: it survives two failures at once.
pub const SEATS_TARGET_MAX: usize = 5;

/// A roster of format 1 may have one more.
pub const SEATS_MAX: usize = SEATS_TARGET_MAX + 1;

/// A seat that has not answered for this long is replaced, unless the lease is long. A quick
/// restart takes less.
pub const SEAT_SILENCE: Duration = Duration::from_secs(5);

/// Nodes that are told to leave within this time are stopped together, and keep their seats.
pub const LEAVE_TOGETHER: Duration = Duration::from_secs(1);

/// How many nodes a seat that has moved tells at a time, until it has found the others.
pub const INTRODUCTIONS_MAX: usize = 32;

/// How long after a failed write the state is written again.
pub const STORE_RETRY: Duration = Duration::from_secs(1);

/// How often, in milliseconds, a seat considers changing the roster. Random, so that proposals
/// seldom collide.
pub const REVIEW_MILLIS: std::ops::Range<u64> = 50..250;

/// How long a proposal may go without progress, and so how long other seats leave it alone.
pub const PROPOSAL: Duration = Duration::from_millis(600);

/// How long it may take in all, while its voters say that they wait for their disks.
pub const PROPOSAL_MAX: Duration = Duration::from_secs(40);

/// The time between a proposal's requests.
pub const CANVASS: Duration = Duration::from_millis(50);

/// A leaving arbiter gives up once the roster has not moved for this long.
pub const LEAVE_STALL: Duration = Duration::from_secs(10);

/// A leaving arbiter exits by now, within the 30 s that process supervisors commonly allow.
pub const LEAVE_MAX: Duration = Duration::from_secs(25);

/// How long a recovery waits for a node's answer.
pub const ROLL_CALL: Duration = Duration::from_secs(3);

/// The time between a recovery's calls to nodes that have not answered.
pub const ROLL_CALL_RETRY: Duration = Duration::from_millis(200);

/// Unsent messages. A recovery calls on every node at once.
pub const OUTBOX_MAX: usize = HOLDERS_MAX;
