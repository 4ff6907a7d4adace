//! The situations that are searched in full.

use std::time::Duration;

use ringway_proto::control::lease::{Fence, LeaseBody, LeaseMessage};

use crate::{
    cluster::{Cluster, Filter},
    search::{Budget, Scenario},
};

const NOTHING: Filter = |_, _, _| false;
const LEASES: Filter = |_, _, message| is_lease(message);
/// Nodes 0 and 1 compete, and node 2 only answers.
const RIVALRY: Filter = |from, _, message| match message.body {
    LeaseBody::Claim(_) => from < 2,
    LeaseBody::Grant(_) => true,
    _ => false,
};

fn is_lease(message: &LeaseMessage) -> bool {
    matches!(message.body, LeaseBody::Claim(_) | LeaseBody::Grant(_))
}

fn rivals(seats: &[usize]) -> Cluster {
    let mut cluster = Cluster::new(3, seats, NOTHING);
    cluster.toggle(0, RIVALRY);
    cluster.toggle(1, RIVALRY);
    cluster
}

/// Two nodes want one key from a single seat, while time passes and the seat restarts.
fn one_seat() -> Scenario {
    Scenario {
        start: || rivals(&[2]),
        filter: RIVALRY,
        budget: Budget { requests: 7, ticks: 3, toggles: 0, restarts: 1 },
        rivals: &[],
        fragile: &[2],
        clocks_jump: false,
        goal: |cluster| cluster.handed_over,
    }
}

/// One node lets the key go and takes it again, while the other wants it.
fn hand_over() -> Scenario {
    Scenario {
        budget: Budget { requests: 7, ticks: 0, toggles: 2, restarts: 0 },
        rivals: &[0],
        ..one_seat()
    }
}

/// Two of three seats want one key, so the third decides.
fn three_seats() -> Scenario {
    Scenario {
        start: || rivals(&[0, 1, 2]),
        budget: Budget { requests: 4, ticks: 1, toggles: 0, restarts: 1 },
        goal: |cluster| cluster.owner.is_some(),
        ..one_seat()
    }
}

/// Two of three seats cannot hear each other and propose different newcomers. Any may restart.
fn duel() -> Scenario {
    const VOTES: Filter = |from, to, message| !is_lease(message) && from + to != 1;
    const EACH_HEARS_ONE: Filter =
        |from, to, message| is_lease(message) && (from < 3 || from == to + 3);
    Scenario {
        start: || {
            let mut cluster = Cluster::new(5, &[0, 1, 2], NOTHING);
            cluster.run(Duration::from_millis(800), LEASES);
            cluster.run(Duration::from_millis(1200), EACH_HEARS_ONE);
            cluster.tick(Duration::from_millis(300));
            (0..2).for_each(|node| cluster.call(node, VOTES, Fence::handle_timeout));
            cluster
        },
        filter: VOTES,
        budget: Budget { requests: 8, ticks: 0, toggles: 0, restarts: 1 },
        rivals: &[],
        fragile: &[0, 1, 2],
        clocks_jump: true,
        goal: |cluster| cluster.decided.len() > 1,
    }
}

/// The only seat serves the key and adds a seat, while a newcomer wants that key.
fn growth() -> Scenario {
    const ALL_BUT_IDLE_CLAIMS: Filter = |from, _, message| match message.body {
        LeaseBody::Claim(_) => from < 2,
        _ => true,
    };
    Scenario {
        start: || {
            let mut cluster = Cluster::new(3, &[0], NOTHING);
            cluster.toggle(0, NOTHING);
            cluster.run(Duration::from_secs(2), LEASES);
            cluster.tick(Duration::from_millis(300));
            cluster.call(0, ALL_BUT_IDLE_CLAIMS, Fence::handle_timeout);
            cluster.toggle(1, NOTHING);
            cluster
        },
        filter: ALL_BUT_IDLE_CLAIMS,
        budget: Budget { requests: 7, ticks: 0, toggles: 1, restarts: 0 },
        rivals: &[0],
        fragile: &[],
        clocks_jump: false,
        goal: |cluster| cluster.decided.len() > 1 && cluster.handed_over,
    }
}

#[test]
fn one_seat_is_safe_through_lapses_and_restarts() {
    one_seat().assert_safe();
}

#[test]
fn a_hand_over_is_safe_in_any_order() {
    hand_over().assert_safe();
}

#[test]
fn three_seats_are_safe() {
    three_seats().assert_safe();
}

#[test]
fn rival_proposers_decide_one_roster() {
    duel().assert_safe();
}

#[test]
fn leases_are_safe_while_the_roster_grows() {
    growth().assert_safe();
}
