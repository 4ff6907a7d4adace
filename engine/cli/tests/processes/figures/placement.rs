//! How evenly real nodes share keys and load, and how much they move for that.

use std::{
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use ringway_loadgen::{Distribution, Plan};

use crate::{
    cluster::{Cluster, Node},
    program::{Finish, wait_until},
    tally::{Record, Tally},
};

const TWO_MINUTES: Duration = Duration::from_secs(120);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// Nodes with level shares.
fn counters(nodes: usize) -> Cluster {
    let mut cluster = Cluster::empty();
    (0..nodes).for_each(|_| cluster.add(&["--counter"]).start());
    cluster.wait_to_tolerate(2);
    cluster.wait_until_level();
    cluster
}

/// Returns the load once it has reached every key, and what it has seen until then.
fn load(plan: Plan) -> (Tally, Vec<Record>) {
    let tally = Tally::start(plan);
    wait_until("a reply for every key", || tally.records().iter().all(|key| key.replies > 0));
    let first = tally.records();
    (tally, first)
}

/// The largest share of the ring over the fair one, by weight.
fn busiest<'a>(nodes: impl Iterator<Item = &'a Node>) -> f64 {
    let figures =
        |node: &Node| (node.metric("ringway_served_share"), node.metric("ringway_weight"));
    let figures: Vec<_> = nodes.map(figures).collect();
    let total: f64 = figures.iter().map(|(_, weight)| weight).sum();
    let owners = figures.iter().filter(|(share, _)| *share > 0.0);
    owners.map(|(share, weight)| share * total / weight).fold(0.0, f64::max)
}

/// The moves since `first`, with each key weighed by `weigh`, as a part of all.
fn moved(first: &[Record], last: &[Record], weigh: impl Fn(usize) -> f64) -> f64 {
    let moves = |key: usize| f64::from(last[key].moves - first[key].moves) * weigh(key);
    (0..last.len()).map(moves).sum::<f64>() / (0..last.len()).map(&weigh).sum::<f64>()
}

/// Prints a figure beside its bound, and says whether it is within it.
fn shows(what: &str, figure: f64, most: f64) -> bool {
    println!("{what}: {figure:.2}, at most {most}{}", if figure <= most { "" } else { "  MISSED" });
    figure <= most
}

fn shows_moves(what: &str, moved: f64, least: f64) -> bool {
    let [moved_percent, least_percent] = [moved, least].map(|part| 100.0 * part);
    let what =
        format!("{moved_percent:.1}% of the {what} moved, over the least, {least_percent:.1}%");
    shows(&what, moved / least, 3.0)
}

fn shares_follow_weights_of_1_1_2_4_and_0(keys: u32, rate: u64) {
    let mut cluster = Cluster::empty();
    cluster.add(&["--counter"]).start();
    cluster.settle();
    let (tally, first) = load(Plan { keys, ..Tally::plan(&cluster[0], rate) });
    let (mut total, mut least) = (1.0, 0.0);
    for weight in [1, 2, 4, 0] {
        cluster.add(&["--counter", &format!("--weight={weight}")]).start();
        cluster.settle();
        total += f64::from(weight);
        least += f64::from(weight) / total;
        thread::sleep(TWO_MINUTES / 8);
    }
    let busiest = shows("busiest node over its fair share", busiest(cluster.running()), 1.1);
    let last = tally.finish(&cluster[0]);
    println!("each node's part of the keys in use: {:.3?}", Tally::parts(&last, |_| 1.0));
    let moved = moved(&first, &last, |_| 1.0);
    assert!(shows_moves("keys", moved, least) && busiest);
}

/// With so few keys, the work that the ring evens out differs from its shares.
#[test]
#[ignore = "timed"]
fn shares_follow_weights_under_a_load_of_1000_keys() {
    shares_follow_weights_of_1_1_2_4_and_0(1000, 5000);
}

#[test]
#[ignore = "timed"]
fn shares_follow_weights_under_a_load_of_10000_keys() {
    shares_follow_weights_of_1_1_2_4_and_0(10_000, 10_000);
}

/// `arrange` gets the nodes in ring order, and puts the leavers first.
fn half_of_twelve_leave(arrange: fn(&mut [usize])) {
    let mut cluster = counters(12);
    let mut order: Vec<_> = (0..12).collect();
    order.sort_by_cached_key(|&node| cluster[node].status()["id"].to_string());
    arrange(&mut order);
    let (leavers, stayers) = order.split_at(6);
    let (tally, first) = load(Tally::plan(&cluster[stayers[0]], 5000));
    let parts = Tally::parts(&first, |_| 1.0);
    let least = leavers.iter().map(|&node| parts[&cluster[node].name]).sum();

    leavers.iter().for_each(|&node| cluster[node].signal(Signal::SIGTERM));
    let (start, mut peak, mut last) = (Instant::now(), 0.0f64, 0.0);
    while start.elapsed() < TWO_MINUTES {
        last = busiest(stayers.iter().map(|&node| &cluster[node]));
        peak = peak.max(last);
        thread::sleep(LOOK_INTERVAL);
    }
    leavers.iter().for_each(|&node| cluster[node].exits_cleanly());
    let last = shows("busiest node over its fair share after 2 minutes", last, 1.2);
    let peak = shows("the most that any heir had, over its fair share", peak, 2.0);
    let moved = moved(&first, &tally.finish(&cluster[stayers[0]]), |_| 1.0);
    assert!(shows_moves("keys", moved, least) && last && peak);
}

#[test]
#[ignore = "timed"]
fn the_ring_evens_out_after_half_of_twelve_leave_at_random() {
    half_of_twelve_leave(fastrand::shuffle);
}

#[test]
#[ignore = "timed"]
fn the_ring_evens_out_after_six_adjacent_of_twelve_leave() {
    half_of_twelve_leave(|_| {});
}

#[test]
#[ignore = "timed"]
fn six_nodes_share_a_zipf_load_of_fifty_thousand_requests_a_second() {
    let cluster = counters(6);
    let (plan, start) = (Tally::plan(&cluster[0], 50_000), Instant::now());
    let (tally, first) = load(Plan { distribution: Distribution::Zipf(0.9), ..plan });
    let handled =
        || Vec::from_iter(cluster.running().map(|it| it.metric("ringway_delivered_total")));
    thread::sleep(TWO_MINUTES.saturating_sub(start.elapsed()));
    let before = handled();
    thread::sleep(Duration::from_secs(10));
    let each: Vec<_> = handled().iter().zip(before).map(|(after, before)| after - before).collect();
    let busiest = each.iter().copied().fold(0.0, f64::max) * 6.0 / each.iter().sum::<f64>();
    let busiest = shows("busiest node over its fair share after 2 minutes", busiest, 1.2);

    // Whatever the order of the keys, the load above each node's fair part has to move.
    let last = tally.finish(&cluster[0]);
    let requests = |key: usize| last[key].replies as f64;
    let parts = Tally::parts(&first, requests);
    let least = parts.values().map(|part| (part - 1.0 / 6.0).max(0.0)).sum();
    println!("at first: {:.2}", 6.0 * parts.values().copied().fold(0.0, f64::max));
    println!("{:.1}% of the keys moved", 100.0 * moved(&first, &last, |_| 1.0));
    assert!(shows_moves("load", moved(&first, &last, requests), least) && busiest);
}

#[test]
#[ignore = "timed"]
fn a_rolling_restart_moves_each_key_at_most_twice() {
    let mut cluster = counters(6);
    // Each key ten times a second, so that a move hardly goes unseen.
    let (tally, first) = load(Tally::plan(&cluster[0], 10_000));
    for node in &mut cluster.nodes {
        node.stop();
        node.start();
        node.cli(&["status", "--wait", "--handler"]).text();
    }
    thread::sleep(TWO_MINUTES / 4);
    let last = tally.finish(&cluster[0]);
    let most = last.iter().zip(&first).map(|(last, first)| last.moves - first.moves).max();
    println!("moves of a key, in the mean: {:.2}", moved(&first, &last, |_| 1.0));
    assert!(shows("the most moves of any key", most.unwrap().into(), 2.0));
}
