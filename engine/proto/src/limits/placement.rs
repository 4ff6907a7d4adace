//! Bounds and intervals of balancing. `docs/internals/placement.md` has the rules.

use std::time::Duration;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A node sheds keys above this multiple of its fair share, so that none is left at over 1.1.
pub const SHED_ABOVE: f64 = 1.099;
/// It sheds down to this multiple, and others take keys up to it.
pub const SHED_TO: f64 = 1.05;
/// Keys move by share only if that relieves some node of this part of its fair share.
pub const SHARE_GAIN_MIN: f64 = 0.005;
/// The same by load, which is only an estimate.
pub const LOAD_GAIN_MIN: f64 = 0.04;
/// Keys move by load above this multiple of a node's fair work. Even shares of a thousand equally
/// busy keys differ by nearly as much.
pub const LOPSIDED_ABOVE: f64 = 1.16;
/// The work must be this many standard errors above that.
pub const LOAD_ERRORS: f64 = 4.0;
/// The work, in seconds a second, from which a node's load matters: 4,000 quick messages a second.
/// Below it a move would relieve nobody noticeably, and would leave the shares uneven.
pub const WORK_HIGH: f64 = 0.02;
/// Once keys are placed by load, it matters down to this. Otherwise to relieve a node would end the
/// reason for it, and the keys would go back and forth.
pub const WORK_LOW: f64 = WORK_HIGH / 8.0;
/// No node is relieved below this part of the hottest key's work, since that would help nobody.
pub const HOTTEST_PART: f64 = 0.7;
/// Keys without any work count for this part of all work, so that they stay spread.
pub const IDLE_KEYS_PART: f64 = 0.02;
/// The multiple of its fair share that an heir may get when several nodes leave together.
pub const HEIR_LOAD_MAX: f64 = 1.9;

/// Nodes that one round asks: those nearest to the one that runs it.
pub const ROUND_NODES_MAX: usize = 512;
/// Questions that await their answers, so that those cannot fill the control socket.
pub const QUESTIONS_MAX: usize = 32;
/// The wait before a question is asked again.
pub const QUESTION_RESEND: Duration = ms(150);
/// How often it is asked.
pub const QUESTION_TRIES: u32 = 3;
/// Nodes that one round sends to other places.
pub const RELOCATIONS_MAX: usize = 32;
/// Relocations that touch the same keys take turns, this far apart.
pub const TURN: Duration = ms(250);
/// How long a node tries to carry an order out once that is due, and takes one after it was asked.
pub const ORDER_TTL: Duration = ms(3000);

/// Between two looks at whether a round is called for.
pub const LOOK_INTERVAL: Duration = ms(1000);
/// The least time between rounds. It doubles while they change nothing.
pub const ROUND_PAUSE: Duration = ms(2000);
/// The same after the first round that meets unrest. Nodes that joined together come to rest only
/// moments apart.
pub const ROUND_PAUSE_UNREST: Duration = ms(250);
/// The same while a node waits to leave.
pub const ROUND_PAUSE_LEAVING: Duration = ms(200);
/// The most while a node's load is high.
pub const ROUND_PAUSE_BUSY: Duration = ms(10_000);
/// The most at all.
pub const ROUND_PAUSE_MAX: Duration = ms(120_000);
/// What each node of a round adds to the pause.
pub const ROUND_PAUSE_PER_NODE: Duration = ms(5);
/// Lets the tables catch up with a join before any round.
pub const REST_AFTER_JOIN: Duration = ms(2000);
/// Lets a restarting neighbour take its old range back before any round.
pub const REST_AFTER_LEAVE: Duration = ms(30_000);
/// How long rounds wait for all nodes to be at rest, before they plan for those that are.
pub const UNREST_PATIENCE: Duration = ms(60_000);
/// The same for silent nodes, while a node waits to leave.
pub const SILENCE_PATIENCE: Duration = ms(1000);
/// How long a leaver waits for heirs that have room.
pub const EXIT_PATIENCE: Duration = ms(20_000);
/// Every shift is an event for every table. Under this budget a member, in bytes a second, the
/// tables have none to spare, and the ring is left as it is.
pub const BUDGET_PER_MEMBER: usize = 4;

/// The spans over which nodes compare their work: the longest that all of them have measured.
pub const LOAD_SPANS: [Duration; 2] = [ms(6000), ms(24_000)];
/// A measurement that ends this soon after keys have come may have begun without them.
pub const LOAD_LAG: Duration = ms(2000);
/// The longest that a node measures before its keys move again, if they keep moving.
pub const LOAD_WAIT_MAX: Duration = ms(64_000);
/// How long a node still counts as busy, so that a lull does not undo the balance by load.
pub const BUSY_MEMORY: Duration = ms(120_000);
/// After this long under load with the same keys, a node counts as settled.
pub const SETTLED_AFTER: Duration = ms(90_000);
/// Its work then counts as this much less certain, so it takes a real change to move its keys.
pub const SETTLED_ERROR: f64 = 0.0075;
/// The parts into which a node divides its work for its own record.
pub const RECORD_PARTS: usize = 256;
/// The parts into which it divides its work for a round.
pub const REPORT_PARTS: usize = 24;
