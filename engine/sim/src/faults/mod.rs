//! Random clusters under random faults.
//!
//! A seed draws a cluster, starts it under client traffic, and puts it through a storm of faults.
//! The safety invariants are checked all along. Then the faults stop, and the cluster must mend.
//! The same seed also runs the lease rules alone against the adversary of [`leases`].

mod calm;
mod plan;
mod recovery;
mod storm;
mod users;

use std::{
    fmt,
    num::NonZeroUsize,
    panic::{
        AssertUnwindSafe, {self},
    },
    time::Duration,
};

use serde::Serialize;

pub use self::recovery::Recoveries;
use self::{plan::Plan, storm::Storm};
use crate::{
    Error, Violation, World,
    check::Breach,
    leases, parallel, require,
    world::{Message, Way},
};

/// Only the first failures are replayed for a trace: they usually share a cause.
const TRACES_MAX: usize = 3;

/// What to simulate.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// How many seeds to run.
    pub runs: u64,
    /// The first seed. The others follow it.
    pub seed: u64,
    /// How many seeds run at once; by default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Give a failure's whole trace, not only its end.
    pub full_trace: bool,
}

/// What the runs found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// How many seeds ran.
    pub runs: u64,
    /// How many of them broke an invariant.
    pub violations: u64,
    /// What the other runs went through.
    #[serde(flatten)]
    pub totals: Totals,
    /// The seeds that broke an invariant, lowest first.
    pub failures: Vec<Failure>,
}

/// How much some runs did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    /// True time in their worlds.
    pub simulated_seconds: f64,
    /// Faults and graceful changes.
    pub faults: u64,
    /// Messages that entered a ring.
    pub messages: u64,
    /// Those that reached a handler.
    pub handled: u64,
    /// The way that those took.
    pub messages_by_way: Ways,
    /// Calls that found the state which another handler had left.
    pub state_moves: u64,
    /// Calls that were told that their key's state was lost, after a crash or a cut.
    pub state_losses: u64,
    /// Times that a node gave some keys to a neighbour for the balance.
    pub shifts: u64,
    /// Times that a node took another place on the ring.
    pub relocations: u64,
    /// Clusters that lost most of their seats, and were recovered.
    pub recoveries: u64,
    /// Those of them that still had most of their arbiters' disks.
    pub needless_recoveries: u64,
    /// Why they were needed.
    pub recoveries_by_cause: Recoveries,
    /// The longest that a ring took to settle after its last fault.
    pub slowest_mend_seconds: f64,
    /// The longest that keys went unserved after one crash in a calm cluster.
    pub slowest_failover_seconds: f64,
}

/// Handled messages, each counted once: under its client or gateway, or else under what handled it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Ways {
    /// A handler in the node's process.
    pub handler: u64,
    /// An attached application.
    pub attached: u64,
    /// A client, or a sender of raw datagrams.
    pub client: u64,
    /// A gateway and a server.
    pub gateway: u64,
}

impl Ways {
    fn of(messages: &[Message]) -> Ways {
        let mut ways = Ways::default();
        for Message { way, call, .. } in messages {
            let Some(call) = call else { continue };
            *match way {
                Way::Embedded if call.is_outside => &mut ways.attached,
                Way::Embedded => &mut ways.handler,
                Way::Client | Way::Datagram => &mut ways.client,
                Way::Gateway => &mut ways.gateway,
            } += 1;
        }
        ways
    }
}

/// A seed that broke an invariant. Its `Display` has the trace and the replay command.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    /// The seed.
    pub seed: u64,
    /// The invariant's name.
    pub invariant: &'static str,
    /// What was seen instead, after the trace if this is one of the first failures.
    pub story: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nreplay: ringway simulate faults --runs 1 --seed {}", self.story, self.seed)
    }
}

/// Runs the seeds. `progress` gets the runs done and their total, on the calling thread.
pub fn run(options: &Options, mut progress: impl FnMut(u64, u64)) -> Result<Report, Error> {
    let &Options { runs, seed, threads, full_trace } = options;
    require("runs", runs, 1..=u32::MAX.into())?;
    let (mut report, mut violations) = (Report::default(), Vec::new());
    let work = |index| {
        let seed = seed.wrapping_add(index);
        let totals = run_cluster(seed, false)?;
        leases::run(seed).map(|()| totals).map_err(|failure| Violation {
            seed,
            at: None,
            breach: Breach::new("lease rules", failure.to_string()),
            trace: Vec::new(),
        })
    };
    parallel::for_each(runs, threads, work, |outcome| {
        match outcome {
            Ok(totals) => report.totals += totals,
            Err(violation) => violations.push(violation),
        }
        report.runs += 1;
        progress(report.runs, runs);
    });
    violations.sort_by_key(|violation| violation.seed);
    for (index, violation) in violations.into_iter().enumerate() {
        let seed = violation.seed;
        let traced = (index < TRACES_MAX).then(|| run_cluster(seed, true).err()).flatten();
        let violation = traced.unwrap_or(violation);
        let story = if full_trace { format!("{violation:#}") } else { violation.to_string() };
        report.failures.push(Failure { seed, invariant: violation.breach.invariant, story });
        report.violations += 1;
    }
    Ok(report)
}

/// Runs one seed's cluster on this thread. A panic in the protocol is a violation too.
pub fn run_cluster(seed: u64, tracing: bool) -> Result<Totals, Violation> {
    let plan = Plan::draw(seed);
    let mut world = World::new(seed, plan.settings.clone());
    world.set_tracing(tracing);
    world.note(format_args!("{plan}"));
    panic::catch_unwind(AssertUnwindSafe(|| follow(&plan, &mut world))).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(world.violation(Breach::new("no panic", text.into())))
    })
}

fn follow(plan: &Plan, world: &mut World) -> Result<Totals, Violation> {
    let mut storm = Storm::boot(plan, world)?;
    let mut slowest_mend = Duration::ZERO;
    for _ in 0..plan.storms {
        storm.rage(world)?;
        slowest_mend = slowest_mend.max(calm::mend(&mut storm, world)?);
    }
    calm::audit(plan, world)?;
    let failover = calm::fail_over(plan, world)?;
    let (messages, recoveries) = (world.messages(), storm.operator.recoveries());
    let ended = world.hosts().flat_map(|host| world[host].moves.clone());
    let moves: Vec<_> = ended.chain(world.statuses().iter().map(|it| it.1.moves)).collect();
    Ok(Totals {
        simulated_seconds: world.now().as_secs() as f64,
        faults: storm.faults,
        messages: messages.len() as u64,
        handled: messages.iter().filter(|message| message.call.is_some()).count() as u64,
        messages_by_way: Ways::of(messages),
        state_moves: world.histories().moves,
        state_losses: world.histories().losses,
        shifts: moves.iter().map(|moves| moves.shifts).sum(),
        relocations: moves.iter().map(|moves| moves.relocations).sum(),
        recoveries: recoveries.total(),
        needless_recoveries: recoveries.needless(),
        recoveries_by_cause: recoveries,
        slowest_mend_seconds: slowest_mend.as_secs_f64(),
        slowest_failover_seconds: failover.as_secs_f64(),
    })
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Totals) {
        self.simulated_seconds += other.simulated_seconds;
        self.faults += other.faults;
        self.messages += other.messages;
        self.handled += other.handled;
        self.messages_by_way.handler += other.messages_by_way.handler;
        self.messages_by_way.attached += other.messages_by_way.attached;
        self.messages_by_way.client += other.messages_by_way.client;
        self.messages_by_way.gateway += other.messages_by_way.gateway;
        self.state_moves += other.state_moves;
        self.state_losses += other.state_losses;
        self.shifts += other.shifts;
        self.relocations += other.relocations;
        self.recoveries += other.recoveries;
        self.needless_recoveries += other.needless_recoveries;
        self.recoveries_by_cause += other.recoveries_by_cause;
        self.slowest_mend_seconds = self.slowest_mend_seconds.max(other.slowest_mend_seconds);
        self.slowest_failover_seconds =
            self.slowest_failover_seconds.max(other.slowest_failover_seconds);
    }
}
