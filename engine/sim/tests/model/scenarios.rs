//! The situations that are searched in full.

use std::time::Duration;

use ringway_proto::{
    Session, Timing,
    control::lease::{Fence, FenceMessage, LeaseBody, Renewal},
};

use crate::{
    cluster::{Cluster, Filter},
    search::{Budget, Scenario},
};

const NONE: Budget = Budget { requests: 0, ticks: 0, toggles: 0, restarts: 0 };
const NOTHING: Filter = |_, _, _| false;
const LEASES: Filter = |_, _, message| is_lease(message);
/// Nodes 0 and 1 compete, and the others only answer.
const RIVALRY: Filter = |from, _, message| is_lease(message) && (from < 2 || !is_request(message));

fn body(message: &FenceMessage) -> Option<&LeaseBody> {
    let FenceMessage::Lease(message) = message else { return None };
    Some(&message.body)
}

fn is_lease(message: &FenceMessage) -> bool {
    matches!(body(message), None | Some(LeaseBody::Claim(_) | LeaseBody::Grant(_)))
}

fn is_request(message: &FenceMessage) -> bool {
    matches!(body(message), Some(LeaseBody::Claim(_)))
        || matches!(message, FenceMessage::Renewal(_, Renewal::Ask { .. }))
}

/// Node 0 serves the key, and has just renewed it.
fn owned(nodes: usize, seats: &[usize]) -> Cluster {
    let mut cluster = Cluster::new(nodes, seats, NOTHING);
    cluster.toggle(0, RIVALRY);
    cluster.run(Duration::from_millis(450), LEASES);
    assert!(cluster.serving(0).is_some());
    cluster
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
        budget: Budget { requests: 7, ticks: 3, restarts: 1, ..NONE },
        rivals: &[],
        fragile: &[2],
        clocks_jump: false,
        goal: |cluster| cluster.handed_over,
    }
}

/// One node lets the key go and takes it again, while the other wants it.
fn hand_over() -> Scenario {
    Scenario { budget: Budget { requests: 7, toggles: 2, ..NONE }, rivals: &[0], ..one_seat() }
}

/// Two of three seats want one key, so the third decides.
fn three_seats() -> Scenario {
    Scenario {
        start: || rivals(&[0, 1, 2]),
        budget: Budget { requests: 4, ticks: 1, restarts: 1, ..NONE },
        goal: |cluster| cluster.owner.is_some(),
        ..one_seat()
    }
}

/// Two of three seats cannot hear each other and propose different newcomers. Any may restart.
fn duel() -> Scenario {
    const VOTES: Filter = |from, to, message| {
        let is_idle = is_lease(message) || matches!(body(message), Some(LeaseBody::Storing(_)));
        !is_idle && from + to != 1
    };
    const EACH_HEARS_TWO: Filter =
        |from, to, message| is_lease(message) && (from < 3 || to == 2 || (from - 3) / 2 == to);
    Scenario {
        start: || {
            let mut cluster = Cluster::new(7, &[0, 1, 2], NOTHING);
            cluster.run(Duration::from_millis(1050), EACH_HEARS_TWO);
            cluster.tick(Duration::from_millis(230));
            (0..2).for_each(|node| cluster.call(node, VOTES, Fence::handle_timeout));
            // The newcomers answer at once, so the search is about the seats.
            while let Some(hash) = cluster.letter(|from, to, _| from.max(to) > 2) {
                cluster.deliver(hash, VOTES);
            }
            cluster
        },
        filter: VOTES,
        budget: Budget { requests: 8, restarts: 1, ..NONE },
        rivals: &[],
        fragile: &[0, 1, 2],
        clocks_jump: true,
        goal: |cluster| cluster.decided.len() > 1,
    }
}

/// The same while the deciding seat's writes take any time.
fn slow_vote() -> Scenario {
    Scenario {
        start: || {
            let mut cluster = (duel().start)();
            cluster.slow_down(2, NOTHING);
            cluster
        },
        budget: Budget { requests: 5, restarts: 1, ..NONE },
        fragile: &[2],
        ..duel()
    }
}

/// The only seat serves the key and adds two seats, while a newcomer wants that key.
fn growth() -> Scenario {
    const ALL_BUT_IDLE_CLAIMS: Filter =
        |from, _, message| body(message).is_some() && (from == 1 || !is_request(message));
    Scenario {
        start: || {
            let mut cluster = Cluster::new(3, &[0], NOTHING);
            cluster.toggle(0, NOTHING);
            cluster.run(Duration::from_millis(1050), LEASES);
            cluster.tick(Duration::from_millis(230));
            cluster.call(0, ALL_BUT_IDLE_CLAIMS, Fence::handle_timeout);
            cluster.toggle(1, NOTHING);
            while let Some(hash) =
                cluster.letter(|_, _, it| !matches!(body(it), Some(LeaseBody::Roster(_))))
            {
                cluster.deliver(hash, ALL_BUT_IDLE_CLAIMS);
            }
            cluster
        },
        filter: ALL_BUT_IDLE_CLAIMS,
        budget: Budget { requests: 7, toggles: 1, ..NONE },
        rivals: &[0],
        fragile: &[],
        clocks_jump: false,
        goal: |cluster| cluster.decided.len() > 1 && cluster.handed_over,
    }
}

/// An owner renews through one of three seats, while a rival wants its key.
fn renewal() -> Scenario {
    const ONE_RENEWAL: Filter = |from, to, message| match message {
        FenceMessage::Renewal(_, Renewal::Ask { .. }) => from == 0,
        FenceMessage::Renewal(_, Renewal::Batch { tickets, .. }) => {
            tickets.iter().any(|ticket| ticket.holder == Session(1 << 48))
        }
        FenceMessage::Renewal(_, Renewal::Answer(_)) => to == 0,
        FenceMessage::Renewal(_, Renewal::Vouch { .. }) => true,
        // The rival has a seat itself, and needs only one more.
        FenceMessage::Lease(_) => from * to == 3 && RIVALRY(from, to, message),
    };
    Scenario {
        start: || {
            let mut cluster = owned(4, &[1, 2, 3]);
            cluster.tick(Duration::from_millis(500));
            cluster.call(0, ONE_RENEWAL, Fence::handle_timeout);
            cluster.deliver(cluster.letter(|_, to, _| to == 2).expect("a renewal"), ONE_RENEWAL);
            cluster.tick(Timing::DEFAULT.gather());
            cluster.call(2, ONE_RENEWAL, Fence::handle_timeout);
            cluster.toggle(1, ONE_RENEWAL);
            cluster
        },
        filter: ONE_RENEWAL,
        budget: Budget { requests: 4, ticks: 2, ..NONE },
        ..one_seat()
    }
}

/// An owner sleeps through its lease, while a rival may come and go and the seat may restart.
fn pause() -> Scenario {
    Scenario {
        start: || {
            let mut cluster = owned(3, &[2]);
            cluster.tick(Duration::from_millis(1100));
            cluster.call(0, RIVALRY, Fence::handle_timeout);
            cluster.toggle(1, RIVALRY);
            cluster
        },
        budget: Budget { requests: 6, toggles: 1, restarts: 1, ..NONE },
        rivals: &[1],
        goal: |cluster| cluster.has_resumed,
        ..one_seat()
    }
}

/// Node 1 runs a copy of the first seat's disk, and each of the two twins wants the key.
fn twins() -> Scenario {
    Scenario {
        start: || {
            let mut cluster = Cluster::new(4, &[0, 2, 3], NOTHING);
            cluster.copy(0, 1, NOTHING);
            // The copy has served once, so no seat has to move its ceiling for it again.
            cluster.run(Duration::from_millis(1100), RIVALRY);
            for _ in 0..2 {
                cluster.toggle(1, RIVALRY);
                cluster.run(Duration::from_millis(150), RIVALRY);
            }
            (0..2).for_each(|node| cluster.toggle(node, RIVALRY));
            cluster
        },
        budget: Budget { requests: 6, ..NONE },
        goal: |cluster| cluster.serving(1).is_some(),
        ..one_seat()
    }
}

#[test]
fn votes_are_safe_on_a_slow_disk() {
    slow_vote().assert_safe();
}

#[test]
fn relayed_renewals_are_safe() {
    renewal().assert_safe();
}

#[test]
fn a_paused_owner_resumes_only_if_nobody_came_between() {
    pause().assert_safe();
}

#[test]
fn a_copy_of_one_seat_is_harmless() {
    twins().assert_safe();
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
