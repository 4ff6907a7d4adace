//! Explores every schedule that a scenario's budget allows.

use std::time::Duration;

#[cfg(feature = "weaken")]
use ringway_proto::support::weaken::Weakening;
#[cfg(feature = "weaken")]
use ringway_proto::support::weaken::{self};
use ringway_proto::{
    control::lease::{Body, Fence},
    limits::lease::HOLD,
};
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::cluster::{Cluster, Filter};

/// Two of these end every lease and hold; one ends none.
const TICK: Duration = Duration::from_millis(1021);

const ONE_OWNER: &str = "a key has one owner";
const EPOCHS_RISE: &str = "a key's epoch rises with each owner";
const ONE_ROSTER: &str = "a number has one roster";
const GOAL: &str = "the scenario gets somewhere";

/// How often each thing may happen in one schedule. Answers are free.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Budget {
    pub requests: u8,
    pub ticks: u8,
    pub toggles: u8,
    pub restarts: u8,
}

#[derive(Clone)]
pub struct Scenario {
    pub start: fn() -> Cluster,
    pub filter: Filter,
    pub budget: Budget,
    /// The nodes that may change their intent.
    pub rivals: &'static [usize],
    /// The nodes that may restart.
    pub fragile: &'static [usize],
    /// A restarted node's clock skips its silence. Votes must be safe whatever clocks do.
    pub clocks_jump: bool,
    /// Some schedule must reach this, or the search proves nothing.
    pub goal: fn(&Cluster) -> bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Request(u64),
    Answer(u64),
    Tick,
    Toggle(usize),
    Restart(usize),
}

struct Search {
    scenario: Scenario,
    #[cfg(feature = "weaken")]
    weakening: Option<Weakening>,
}

impl Model for Search {
    type State = (Cluster, Budget);
    type Action = Action;

    fn init_states(&self) -> Vec<Self::State> {
        #[cfg(feature = "weaken")]
        weaken::set(self.weakening);
        vec![((self.scenario.start)(), self.scenario.budget)]
    }

    fn actions(&self, (cluster, left): &Self::State, actions: &mut Vec<Action>) {
        for (&hash, sent) in &cluster.network {
            match sent.1.1.body {
                Body::Claim(_) | Body::Prepare(_) | Body::Accept(..) | Body::Roster(_) => {
                    actions.extend((left.requests > 0).then_some(Action::Request(hash)));
                }
                _ => actions.push(Action::Answer(hash)),
            }
        }
        actions.extend((left.ticks > 0).then_some(Action::Tick));
        let Scenario { rivals, fragile, .. } = self.scenario;
        actions.extend(rivals.iter().filter(|_| left.toggles > 0).copied().map(Action::Toggle));
        actions.extend(fragile.iter().filter(|_| left.restarts > 0).copied().map(Action::Restart));
    }

    fn next_state(&self, state: &Self::State, action: Action) -> Option<Self::State> {
        // The search has a thread of its own.
        #[cfg(feature = "weaken")]
        weaken::set(self.weakening);
        let ((mut cluster, mut left), filter) = (state.clone(), self.scenario.filter);
        match action {
            Action::Request(hash) => {
                left.requests -= 1;
                cluster.deliver(hash, filter);
            }
            Action::Answer(hash) => cluster.deliver(hash, filter),
            Action::Tick => {
                left.ticks -= 1;
                cluster.tick(TICK);
            }
            Action::Toggle(node) => {
                left.toggles -= 1;
                cluster.toggle(node, filter);
            }
            Action::Restart(node) => {
                left.restarts -= 1;
                cluster.restart(node, filter);
                if self.scenario.clocks_jump {
                    cluster.clocks[node] = cluster.clocks[node] + HOLD;
                    cluster.call(node, filter, Fence::handle_timeout);
                }
            }
        }
        Some((cluster, left))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always(ONE_OWNER, |_, (cluster, _)| {
                (0..cluster.clocks.len()).filter_map(|node| cluster.serving(node)).count() <= 1
            }),
            Property::<Self>::always(EPOCHS_RISE, |_, (cluster, _)| !cluster.epoch_fell),
            Property::<Self>::always(ONE_ROSTER, |_, (cluster, _)| !cluster.rosters_differ),
            Property::<Self>::sometimes(GOAL, |search, (cluster, _)| {
                (search.scenario.goal)(cluster)
            }),
        ]
    }
}

impl Search {
    /// The first broken invariant with its schedule, and whether the goal was reached.
    fn run(self) -> (Option<String>, bool) {
        let checker = self.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
        println!("{} states", checker.unique_state_count());
        let broken = |name| Some(format!("{name}: {:?}", checker.discovery(name)?.into_actions()));
        let counterexample = [ONE_OWNER, EPOCHS_RISE, ONE_ROSTER].into_iter().find_map(broken);
        (counterexample, checker.discovery(GOAL).is_some())
    }
}

impl Scenario {
    pub fn assert_safe(self) {
        let search = Search {
            scenario: self,
            #[cfg(feature = "weaken")]
            weakening: None,
        };
        assert_eq!(search.run(), (None, true));
    }

    #[cfg(feature = "weaken")]
    pub fn assert_exposes(self, weakenings: &[Weakening]) {
        let unnoticed = |weakening: &&Weakening| {
            Search { scenario: self.clone(), weakening: Some(**weakening) }.run().0.is_none()
        };
        let unnoticed: Vec<_> = weakenings.iter().filter(unnoticed).collect();
        assert!(unnoticed.is_empty(), "no counterexample for {unnoticed:?}");
    }
}
