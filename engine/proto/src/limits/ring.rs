//! Bounds and intervals of membership.

use std::time::Duration;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Leaves on each side, in any ring. The ring survives one fewer adjacent crashes at once.
pub const LEAVES_PER_SIDE: usize = 8;
/// The whole leaf set.
pub const LEAVES_MAX: usize = 2 * LEAVES_PER_SIDE;
/// Nodes kept outside the leaf set, to refill it.
pub const SPARES_MAX: usize = 64;
/// Crashed nodes that are still probed, in case they were only cut off.
pub const LOST_MAX: usize = 32;
/// Nodes of other clusters that are shown. One is enough to raise the alarm.
pub const RIVALS_MAX: usize = 32;
/// Departures remembered. Forgetting one early costs a few probes.
pub const DEPARTED_MAX: usize = 256;
/// Requests awaiting an answer: enough to tell a whole leaf set of as many departures.
pub const REQUESTS_MAX: usize = LEAVES_MAX * LEAVES_MAX;
/// `--join` addresses used. A name that resolves to more gains nothing from the rest.
pub const SEEDS_MAX: usize = 64;
/// Addresses, besides the seeds, that a joining node tries.
pub const CONTACTS_MAX: usize = 96;
/// Addresses of each kind that a joining node probes in one round.
pub const CONTACTS_PER_ROUND: usize = 8;
/// Nodes that a leaver may ask for a member. Each leaver among them passes on what it has found.
pub const HEIR_CANDIDATES_MAX: usize = 128;
/// IDs promised to joiners that the routing table does not show yet.
pub const RESERVATIONS_MAX: usize = 1024;
/// Events and trace lines that wait for the driver.
pub const EVENTS_MAX: usize = 16_384;
/// How often a node looks for chores. One that is not ready looks its seeds up this often.
pub const CHORE_INTERVAL: Duration = ms(1000);
/// How often a member looks its seeds up, and saves hints even though no member changed.
pub const REFRESH_INTERVAL: Duration = ms(30_000);
/// Hops of a routed request. By leaf sets alone that goes half way round 4,096 nodes.
pub const ROUTED_HOPS_MAX: u8 = 255;

/// Between two `Establish` messages to an adjacent node. In an exclusive cluster, this and the next
/// three follow from the lease.
pub const HEARTBEAT: Duration = ms(250);
/// A heartbeat this late is asked for, which leaves a dozen tries before the TTL ends.
pub const HEARTBEAT_OVERDUE: Duration = ms(350);
/// After this much silence, messages also go through other leaves.
pub const RELAY_AFTER: Duration = ms(500);
/// How long a grant lets a node presume its neighbour alive.
pub const MONITOR_TTL: Duration = ms(1000);
/// Between two probes of a leaf that is not adjacent, and how long one may go unanswered.
pub const PROBE_INTERVAL: Duration = ms(2000);
/// How long its leaf set must be still before a node leaves the watching to the arbiters.
pub const CALM_AFTER: Duration = ms(3000);
/// From then on, the time between probes of an adjacent node, and the least for any other leaf.
pub const CALM_PROBE_INTERVAL: Duration = ms(4000);
/// The other leaves take turns, this far apart.
pub const CALM_PROBE_SPACING: Duration = ms(750);
/// And an unchanged leaf set is sent only this often.
pub const CALM_LEAF_LIST_INTERVAL: Duration = ms(60_000);
/// Unanswered requests before a verdict, so that a node that was itself paused blames nobody.
pub const ATTEMPTS_MIN: u32 = 8;
/// A wake-up this late means that the node itself was paused.
pub const STALL: Duration = ms(250);
/// The first wait before a request is sent again.
pub const RESEND: Duration = ms(50);
/// How long a request is resent.
pub const REQUEST_TTL: Duration = ms(1000);
/// An unchanged leaf set is sent this often anyway, to mend what lost probes left out.
pub const LEAF_LIST_INTERVAL: Duration = ms(5000);
/// Probes that a spare gets before it is forgotten.
pub const SPARE_PROBES_MAX: u32 = 4;
/// How long hearsay about a departed node is ignored.
pub const DEPARTED_TTL: Duration = ms(30_000);
/// How long a node that has left forwards latecomers. While many nodes leave, one may have it as
/// a leaf without its knowing, and learns of the leave only by its next probe.
pub const LINGER: Duration = PROBE_INTERVAL.saturating_add(ms(500));
/// The same for a router, which only waits for the calls that have entered through it.
pub const ROUTER_LINGER: Duration = ms(500);
/// The shortest wait between probes of a lost node or a seed.
pub const MERGE_PROBE_MIN: Duration = ms(1000);
/// The longest such wait.
pub const MERGE_PROBE_MAX: Duration = ms(30_000);
/// That wait is the time apart divided by this, so merging adds little to an outage.
pub const MERGE_PROBE_DIVISOR: u32 = 32;
/// When a lost node is given up. Seeds are probed for ever.
pub const LOST_TTL: Duration = Duration::from_hours(24);
/// The same where keys are leased, since the arbiters then name any rival ring.
pub const LOST_TTL_LEASED: Duration = Duration::from_mins(10);

/// The longest wait between two attempts to join.
pub const JOIN_ROUND_MAX: Duration = ms(400);
/// How long `--init` listens for its old cluster before it founds a new one.
pub const INIT_LISTEN: Duration = ms(1500);
/// Between two questions to each named peer, while a node would found a cluster.
pub const CENSUS_INTERVAL: Duration = ms(250);
/// How long such a peer's answer counts. It is less than [`INIT_LISTEN`], or two nodes that are cut
/// apart after their first answers, before either has deferred, would both found a cluster.
pub const CENSUS_ANSWER_LIFE: Duration = ms(1000);
/// How long an order to found a cluster waits for a silent peer, or to be taken into a cluster.
pub const INIT_PATIENCE: Duration = ms(2000);
/// How long such an order stands in all.
pub const INIT_TIME_MAX: Duration = ms(10_000);
/// How long a node of another cluster is shown after it was last met. It spans two lost probes.
pub const RIVAL_TTL: Duration = MERGE_PROBE_MAX.saturating_mul(3);
/// Between two calls for an absent founder, so that several fall within [`INIT_LISTEN`].
pub const SEEK_INTERVAL: Duration = ms(500);
/// How long a restarted node looks for a ring before it may start one.
pub const RESTART_LISTEN: Duration = ms(1000);
/// How long it then leaves the start to a lower node that is also waiting.
pub const RESTART_DEFER: Duration = ms(3000);
/// How long a restarted node that reaches nobody waits before it starts a ring alone.
pub const RESTART_ALONE: Duration = ms(30_000);
/// How long a node is deaf, while a neighbour is not, before it withdraws.
pub const DEAF_WITHDRAW: Duration = ms(1000);
/// How long a node hears no member, while others hold leases, before it withdraws.
pub const ISOLATED_WITHDRAW: Duration = ms(4000);
/// How long an ID stays promised to a joiner.
pub const RESERVATION_TTL: Duration = ms(5000);
/// How long a gap is passed over after a joiner was turned away from it.
pub const TAKEN_GAP_TTL: Duration = ms(30_000);

/// Owners that a node outside the ring keeps at hand, to find its way in.
pub const GUIDES_MAX: usize = 4;
/// How long a router waits for the table that a member has just shown it the way to.
pub const ROUTER_PATIENCE: Duration = ms(1000);
/// One in this many of the nodes that have handlers may be out for sickness.
pub const SICK_SHARE: usize = 3;
/// How long a sick node keeps its keys after saying so: enough to hear who else has said it.
pub const SICK_NOTICE: Duration = ms(500);
/// The least time out for sickness. It doubles with each relapse.
pub const SICK_BACKOFF_MIN: Duration = ms(5000);
/// The most, and how long a node must stay well for its next sickness to be no relapse.
pub const SICK_BACKOFF_MAX: Duration = ms(120_000);
/// How long messages wait while no node has a handler. It spans an application's heartbeats and
/// a quick restart, and ends before they would fail under another name.
pub const UNATTENDED_AFTER: Duration = ms(2000);
