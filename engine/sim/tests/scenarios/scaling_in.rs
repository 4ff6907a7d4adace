//! A planned leave of any number of nodes, in any position, fails no request.

use ringway_proto::seal::Layer;
use ringway_sim::{Network, world::Fate};

use crate::*;

/// Datagrams take up to this much longer on a host whose cores are all busy.
const BUSY: Duration = millis(25);

/// A cluster that is about to shrink.
struct Plan {
    world: World,
    /// In ring order.
    leavers: Vec<HostId>,
    stayers: Vec<HostId>,
}

impl Plan {
    /// `leaves` gets each node's place in the ring, and whether it is an arbiter.
    fn new(seed: u64, nodes: usize, leaves: impl Fn(usize, bool) -> bool) -> Outcome<Plan> {
        let world = cluster(seed, nodes, Settings::default())?;
        let mut ring = world.statuses();
        ring.sort_by_key(|(_, status)| status.me.id);
        let (mut leavers, mut stayers) = (Vec::new(), Vec::new());
        for (place, (host, status)) in ring.into_iter().enumerate() {
            if leaves(place, status.arbiter) { &mut leavers } else { &mut stayers }.push(host);
        }
        Ok(Plan { world, leavers, stayers })
    }

    fn with_jitter(mut self, jitter: Duration) -> Plan {
        self.world.set_network(Network { jitter, ..Network::default() });
        self
    }

    /// Sends SIGTERM to each leaver, up to `gap` after the one before, while requests enter at the
    /// nodes that stay.
    fn run(self, gap: Duration) -> Outcome {
        let Plan { mut world, leavers, stayers } = self;
        let (start, mut waiting) = (world.now(), leavers.iter().copied());
        let mut next_leave = start;
        while leavers.iter().any(|&host| world.is_running(host)) {
            while let Some(host) = (world.now() >= next_leave).then(|| waiting.next()).flatten() {
                world.leave(host);
                next_leave += world.up_to(gap);
            }
            // All but the arbiters have exited before the load thins out.
            let pause = millis(if world.now() - start < seconds(5) { 1 } else { 10 });
            request(&mut world, &stayers, pause)?;
            assert!(world.now() - start < seconds(30), "a leaver is still there");
        }
        (0..300).try_for_each(|_| request(&mut world, &stayers, millis(10)))?;
        nothing_was_lost(&mut world)?;
        world.converge(seconds(30), true).map(drop)
    }
}

fn request(world: &mut World, entries: &[HostId], pause: Duration) -> Outcome {
    let (entry, key) = (*world.rng().choice(entries).unwrap(), world.rng().u32(..));
    world.request(entry, &key.to_le_bytes());
    world.run_for(pause)
}

#[test]
fn fifty_adjacent_nodes_of_a_hundred_leave_at_once() -> Outcome {
    Plan::new(0, 100, |place, _| place < 50)?.run(Duration::ZERO)
}

#[test]
fn each_leaver_is_the_heir_of_the_one_before() -> Outcome {
    Plan::new(2, 100, |place, _| place < 50)?.run(millis(2))?;
    Plan::new(3, 50, |place, _| place < 35)?.with_jitter(BUSY).run(millis(30))
}

#[test]
fn all_but_one_leave() -> Outcome {
    Plan::new(4, 50, |place, _| place > 0)?.with_jitter(BUSY).run(Duration::ZERO)
}

#[test]
fn every_other_node_leaves() -> Outcome {
    Plan::new(5, 40, |place, _| place % 2 == 0)?.with_jitter(BUSY).run(Duration::ZERO)
}

#[test]
fn all_arbiters_leave_and_those_who_stay_are_out_of_each_others_sight() -> Outcome {
    let plan = Plan::new(6, 60, |place, is_arbiter| is_arbiter || place % 12 > 0)?;
    plan.with_jitter(BUSY).run(millis(2))
}

#[test]
fn a_node_that_misses_some_of_the_news_sends_nothing_to_those_that_have_exited() -> Outcome {
    let mut plan = Plan::new(7, 60, |place, _| place < 30)?;
    let (deaf, start) = (plan.stayers[15], plan.world.now());
    let deafness = start + millis(300)..start + seconds(4);
    plan.world.intercept(move |sent| {
        let is_news = sent.layer == Some(Layer::Table) && sent.to == deaf;
        if is_news && deafness.contains(&sent.at) { Fate::Lose } else { Fate::Pass }
    });
    plan.run(millis(30))
}
