//! Bounds and intervals of routing tables.

use std::time::Duration;

use super::ring::LEAVES_PER_SIDE;

/// The base ring and three rotated ones resolve 40 bits, enough for 10^12 nodes.
pub const RINGS_MAX: u8 = 4;

/// The smallest table, however short memory and budget are: less than a leaf set saves nothing.
pub const TABLE_ENTRIES_MIN: usize = 16;

/// The largest table, which takes 128 MiB. A snapshot counts a reference for every 128 entries.
pub const TABLE_ENTRIES_MAX: usize = 262_144;

/// A whole table stays whole with this part of its size too many, so that late news of a few leaves
/// does not split it.
pub const TABLE_SLACK_DIVISOR: usize = 64;

/// Regions come in powers of two, so a table may hold this many times its size. It then refuses
/// new entries until its regions have narrowed.
pub const TABLE_OVERFILL: usize = 2;

/// Memory for one entry: itself, an offline entry and its part of the snapshots. It leaves room
/// for a long name, and for regions that hold more than their share.
pub const ENTRY_MEMORY_BYTES: usize = 512;

/// Changes to the member list that wait for the driver, which takes them after every input.
pub const MEMBER_EVENTS_MAX: usize = 16_384;

/// Saved entries that are taken in at once, so that the control thread is not held up for long.
pub const RESTORED_AT_ONCE: usize = 1024;

/// A table is saved no more often than at this many entries a second.
pub const SAVED_ENTRIES_A_SECOND: usize = 256;

/// Past one table, a shard remembers the owners of as many keys as its table has entries, but of
/// at least this many (T7).
pub const REMEMBERED_KEYS_MIN: usize = 256;
/// And of at most this many, which take 1.7 MiB.
pub const REMEMBERED_KEYS_MAX: usize = 16_384;

/// An entry in a table copy, with its share of the headers.
pub const ENTRY_WIRE_BYTES: usize = 64;

/// What sealing, the layer's tag, UDP and IPv4 add to a message.
pub const HEADER_BYTES: usize = 38 + 1 + 28;

/// The events in one message, so that it fits a datagram of the default size.
pub const EVENT_BYTES_MAX: usize = 1080;

/// Events wait this long for company, unless it has been quiet for as long.
pub const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// Changes within this time share one snapshot.
pub const BATCH_INTERVAL: Duration = Duration::from_millis(20);

/// A relay drops an event that has waited this long for the budget. Repair, which stops later, has
/// brought it by then, so a storm's floods would only echo through an idle cluster.
pub const EVENT_AGE_MAX: Duration = Duration::from_secs(10);

/// A request is sent again after this long, which is many round trips in a datacentre.
pub const RESEND_INTERVAL: Duration = Duration::from_millis(200);

/// At 5% loss each way, one request in a thousand fails this often.
pub const TRIES: u8 = 3;

/// Unanswered requests of one kind. Repair makes up for any that are not sent.
pub const REQUESTS_MAX: usize = 256;

/// Messages that wait for the driver, which takes them after every input.
pub const OUTBOX_MAX: usize = 4096;

/// Children of a tree node. A table of 65,536 is four levels deep.
pub const TREE_FAN_OUT: usize = 16;

/// Waves and spans that a node remembers: those that may pass while one is sent again.
pub const RECENT_WAVES_MAX: usize = 32;

/// Silent nodes passed over for one span or announcement. Enough if half of all nodes are dead.
pub const TAKE_OVERS_MAX: usize = 8;

/// Nodes asked in one lookup. Each hop gains a bit at least, and a prefix has at most 56.
pub const LOOKUP_STEPS_MAX: usize = 64;

/// Nodes that a leaver tells because it may be their finger: twice as many as at 10^12 nodes.
pub const HOLDERS_MAX: usize = 256;

/// The least time between two checks of a finger or a rotated neighbour.
pub const SLOW_PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// The least time between two checks of a router by the node after it.
pub const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// A router whose check is this late doubts its table. Its watcher cannot have buried it yet.
pub const WATCH_GRACE: Duration = Duration::from_millis(500);

/// Adjacent entries that a watcher probes at once, when round after round finds the first dead.
pub const SUSPECTS_MAX: usize = 128;

/// Nodes that a router has lost, and asks again while it seems to be cut off.
pub const ACQUAINTANCES_MAX: usize = 16;

/// The first comparison of digests after a mismatch or a change.
pub const REPAIR_INTERVAL_MIN: Duration = Duration::from_millis(200);

/// The time between comparisons while all is quiet.
pub const REPAIR_INTERVAL_MAX: Duration = Duration::from_secs(30);

/// The time between comparisons of a node whose region is wider than its neighbours'.
pub const REPAIR_INTERVAL_WIDE: Duration = Duration::from_millis(500);

/// How long the table may disagree with the leaf set before the node asks who is right. Most
/// disagreements are an event on its way.
pub const REVIEW_DELAY: Duration = Duration::from_millis(200);

/// A joiner announces itself after its table copy, but no later than this.
pub const ANNOUNCE_DELAY_MAX: Duration = Duration::from_secs(1);

/// A copy that has stalled starts again after this long.
pub const COPY_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// If the budget takes longer than this to pay for a full wave, news of a leave may come too late.
pub const PROMPT_WAVE_TIME_MAX: Duration = Duration::from_millis(500);

/// So many nodes gone while one leaver lingers may have taken news of others with them.
pub const EXODUS_MIN: usize = 8;
/// In a large table that takes one entry in this many.
pub const EXODUS_DIVISOR: usize = 16;
/// A table that was behind is doubted for this much longer, while repair catches up.
pub const DOUBT_AFTERMATH: Duration = Duration::from_secs(10);

/// How often the table's size is set anew.
pub const RESIZE_INTERVAL: Duration = Duration::from_secs(60);

/// Churn is the median of this many intervals, so that one storm does not shrink the table.
pub const CHURN_SAMPLES: usize = 15;

/// The most nodes that are remembered as gone: 45 minutes' worth in a full default table whose
/// nodes live three hours.
pub const OFFLINE_ENTRIES_MAX: usize = 16_384;

/// How long a node that is gone is remembered.
pub const OFFLINE_AGE_MAX: Duration = Duration::from_secs(24 * 60 * 60);

/// How the limits depend on each other.
const _: () = {
    let patience = RESEND_INTERVAL.as_millis() * TRIES as u128;
    // A router doubts its table before its watcher gives up on it, and rounds do not overlap.
    assert!(WATCH_GRACE.as_millis() < patience && patience < WATCH_INTERVAL.as_millis());
    // A copy waits for its request to fail before it starts again.
    assert!(patience < COPY_RETRY_INTERVAL.as_millis());
    // News of a leave is out before the leaver's process ends.
    assert!(PROMPT_WAVE_TIME_MAX.as_millis() < super::ring::LINGER.as_millis());
    // A review gives an event that is on its way the time to arrive.
    assert!(REPORT_INTERVAL.as_millis() < REVIEW_DELAY.as_millis());
    // No event that is still relayed has outlived the memory of a later leave.
    assert!(EVENT_AGE_MAX.as_millis() < OFFLINE_AGE_MAX.as_millis());
    assert!(REPAIR_INTERVAL_MIN.as_millis() <= REPAIR_INTERVAL_WIDE.as_millis());
    assert!(REPAIR_INTERVAL_WIDE.as_millis() <= REPAIR_INTERVAL_MAX.as_millis());
    assert!(2 * LEAVES_PER_SIDE <= TABLE_ENTRIES_MIN && TABLE_ENTRIES_MIN <= TABLE_ENTRIES_MAX);
    assert!(SUSPECTS_MAX <= REQUESTS_MAX && REQUESTS_MAX + HOLDERS_MAX <= OUTBOX_MAX);
};
