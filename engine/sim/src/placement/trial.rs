//! A cluster whose handlers keep state, the requests that it gets, and who held which keys.

use std::time::Duration;

use ringway_proto::{Id, Keys, Range, control::Event};

use crate::{HostId, Settings, Violation, World, check::lossless, world::Way};

/// Requests that enter together, at one node.
const BATCH_MAX: f64 = 50.0;
/// Batches a second, unless there are fewer requests or full batches.
const BATCH_RATE: f64 = 200.0;
/// Longer than any request takes.
const LAST_ANSWER: Duration = Duration::from_secs(4);

/// Keys, and how popular each is.
#[derive(Clone, Debug)]
pub struct Popularity {
    /// Each with the share of requests for it and those before it.
    keys: Vec<(Vec<u8>, f64)>,
}

impl Popularity {
    /// `count` keys by Zipf's law. Another `edition` has other keys.
    pub fn zipf(count: usize, exponent: f64, edition: u64) -> Popularity {
        let weight = |rank: usize| (rank as f64).powf(-exponent);
        let (total, mut sum) = ((1..=count).map(weight).sum::<f64>(), 0.0);
        let keys = (1..=count).map(|rank| {
            sum += weight(rank) / total;
            (format!("{edition}-{rank}").into_bytes(), sum)
        });
        Popularity { keys: keys.collect() }
    }

    /// Each key's place and its share of the requests, the hottest first.
    pub fn shares(&self) -> impl Iterator<Item = (Id, f64)> {
        self.keys.iter().scan(0.0, |before, (key, sum)| {
            Some((Id::of_key(key), sum - std::mem::replace(before, *sum)))
        })
    }

    fn pick(&self, draw: f64) -> &[u8] {
        &self.keys[self.keys.partition_point(|key| key.1 < draw).min(self.keys.len() - 1)].0
    }
}

/// A world, with what the experiments on placement do to it and ask of it.
pub struct Trial {
    /// The cluster.
    pub world: World,
}

impl Trial {
    /// Nodes of these weights, which join one by one, once they have come to rest.
    pub fn new(seed: u64, weights: &[u16]) -> Result<Trial, Violation> {
        let world = World::new(seed, Settings { keeps_state: true, ..Settings::default() });
        let mut trial = Trial { world };
        weights.iter().try_for_each(|&weight| trial.join(weight).map(drop))?;
        trial.world.run_for(Duration::from_secs(15))?;
        Ok(trial)
    }

    /// Adds a node, and waits until it is ready.
    pub fn join(&mut self, weight: u16) -> Result<HostId, Violation> {
        let host = self.world.add_host();
        self.world[host].config.weight = weight;
        self.world.start(host);
        self.world.run_until(Duration::from_secs(30), "it is ready", |it| it.is_ready(host))?;
        Ok(host)
    }

    /// Sends `rate` requests a second for `span`, through the nodes that are not leaving.
    pub fn call(&mut self, keys: &Popularity, rate: f64, span: Duration) -> Result<(), Violation> {
        let (world, batch) = (&mut self.world, (rate / BATCH_RATE).clamp(1.0, BATCH_MAX).round());
        let (end, mut entries) = (world.now() + span, world.running());
        entries.retain(|&host| !world.is_leaving(host) && world.is_ready(host));
        while world.now() < end {
            let picks = (0..batch as usize).map(|_| (keys.pick(world.rng().f64()), true, 8));
            let picks: Vec<_> = picks.collect();
            let entry = entries[world.rng().usize(..entries.len())];
            // Nodes forward raw datagrams, while a client goes straight to the owners.
            let way = if entry == entries[0] { Way::Embedded } else { Way::Datagram };
            world.enter_by(way, entry, &picks);
            world.run_for(Duration::from_secs_f64(batch / rate))?;
        }
        Ok(())
    }

    /// Fails unless every request was answered, and every call found its key's state.
    pub fn check_nothing_lost(&mut self) -> Result<(), Violation> {
        self.world.run_for(LAST_ANSWER)?;
        let verdict =
            lossless::check(self.world.messages()).and(self.world.histories().check_unbroken());
        verdict.map_err(|breach| self.world.violation(breach))
    }

    /// The nodes of the ring with their keys, in its order.
    pub fn ranges(&self) -> Vec<(HostId, Range)> {
        let statuses = self.world.statuses().into_iter();
        let mut ranges = Vec::from_iter(statuses.filter_map(|(host, it)| Some((host, it.intent?))));
        ranges.sort_by_key(|(_, range)| range.start);
        ranges
    }

    /// The share of the ring that is due to `host`, among the nodes that stay and are not drained.
    pub fn fair_share(&self, host: HostId) -> f64 {
        let world = &self.world;
        let stays = |host| {
            world.is_running(host) && !world.is_leaving(host) && world.status(host).drain.is_none()
        };
        let weight = |host| if stays(host) { f64::from(world[host].config.weight) } else { 0.0 };
        weight(host) / world.hosts().map(weight).sum::<f64>()
    }

    /// The most that any node has over its fair share of the keys.
    pub fn busiest_by_share(&self) -> f64 {
        let ratio = |(host, range): (HostId, Range)| range.share() / self.fair_share(host);
        self.ranges().into_iter().map(ratio).fold(0.0, f64::max)
    }

    /// The largest part that one node has handled of the requests `since` then.
    pub fn busiest_by_requests(&self, since: Duration) -> f64 {
        let mut counts = vec![0.0; self.world.hosts().len()];
        let recent = self.world.messages().iter().rev().take_while(|it| it.sent_at >= since);
        recent.filter_map(|it| it.call.as_ref()).for_each(|call| counts[call.host] += 1.0);
        counts.iter().copied().fold(0.0, f64::max) / counts.iter().sum::<f64>()
    }

    /// Every range that a node has given up `since` then.
    pub fn moves(&self, since: Duration) -> Vec<Range> {
        let events = self.world.hosts().flat_map(|host| &self.world[host].events);
        Vec::from_iter(events.filter_map(|(at, event)| match event {
            Event::RangeLost { range, .. } if *at >= since => Some(*range),
            _ => None,
        }))
    }

    /// Their sum, as a share of the ring. A key that has moved twice counts twice.
    pub fn share_moved(&self, since: Duration) -> f64 {
        self.moves(since).into_iter().fold(0.0, |sum, range| sum + range.share())
    }

    /// The largest share of the ring that `host` has served at any instant `since` then.
    pub fn most_held(&self, host: HostId, since: Duration) -> f64 {
        let (mut held, mut most) = (Keys::default(), 0.0);
        let share = |keys: &Keys| keys.ranges().map(Range::share).sum::<f64>();
        for &(at, ref event) in &self.world[host].events {
            most = if at >= since { share(&held).max(most) } else { 0.0 };
            match *event {
                Event::RangeGained { range, .. } => held = held.union(&range.into()),
                Event::RangeLost { range, .. } => held = held.without(&range.into()),
                _ => {}
            }
        }
        share(&held).max(most)
    }
}
