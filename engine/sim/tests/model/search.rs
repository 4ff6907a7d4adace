//! Explores every schedule that a scenario's budget allows.

use std::time::Duration;

use ringway_proto::{
    Timing,
    control::lease::{Fence, FenceMessage, LeaseBody, LeaseMessage, Renewal},
};
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::cluster::{Cluster, Filter};

/// Two of these end every lease and hold; one ends none.
const TICK: Duration = Duration::from_millis(511);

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
pub enum Action {
    Request(u64),
    Answer(u64),
    Tick,
    Toggle(usize),
    Restart(usize),
    Sync(usize),
}

impl Model for Scenario {
    type State = (Cluster, Budget);
    type Action = Action;

    fn init_states(&self) -> Vec<Self::State> {
        vec![((self.start)(), self.budget)]
    }

    fn actions(&self, (cluster, left): &Self::State, actions: &mut Vec<Action>) {
        for (&hash, sent) in &cluster.network {
            match sent.1.message {
                FenceMessage::Lease(LeaseMessage {
                    body:
                        LeaseBody::Claim(_)
                        | LeaseBody::Prepare(_)
                        | LeaseBody::Accept(..)
                        | LeaseBody::Roster(_),
                    ..
                })
                | FenceMessage::Renewal(_, Renewal::Ask { .. }) => {
                    actions.extend((left.requests > 0).then_some(Action::Request(hash)));
                }
                _ => actions.push(Action::Answer(hash)),
            }
        }
        actions.extend((left.ticks > 0).then_some(Action::Tick));
        let Scenario { rivals, fragile, .. } = self;
        actions.extend(rivals.iter().filter(|_| left.toggles > 0).copied().map(Action::Toggle));
        actions.extend(fragile.iter().filter(|_| left.restarts > 0).copied().map(Action::Restart));
        let writers = (0..cluster.clocks.len()).filter(|&node| cluster.fence(node).needs_store());
        actions.extend(writers.map(Action::Sync));
    }

    fn next_state(&self, state: &Self::State, action: Action) -> Option<Self::State> {
        let ((mut cluster, mut left), filter) = (state.clone(), self.filter);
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
            Action::Sync(node) => cluster.sync(node, filter),
            Action::Restart(node) => {
                left.restarts -= 1;
                cluster.restart(node, filter);
                if self.clocks_jump {
                    cluster.clocks[node] = cluster.clocks[node] + Timing::DEFAULT.hold();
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
            Property::<Self>::sometimes(GOAL, |scenario, (cluster, _)| (scenario.goal)(cluster)),
        ]
    }
}

impl Scenario {
    pub fn assert_safe(self) {
        let checker = self.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
        println!("{} states", checker.unique_state_count());
        for name in [ONE_OWNER, EPOCHS_RISE, ONE_ROSTER] {
            if let Some(schedule) = checker.discovery(name) {
                // The `weakenings` example looks for these words.
                panic!("found a counterexample to \"{name}\": {:?}", schedule.into_actions());
            }
        }
        assert!(checker.discovery(GOAL).is_some(), "no schedule reaches the goal");
    }
}
