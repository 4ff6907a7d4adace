//! A seeded fake network between numbered nodes, with one timer for each.
//!
//! It knows nothing of what it carries. The caller has the nodes and the clock, and asks what
//! happens next.
#![forbid(unsafe_code)]

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use ringway_proto::{Id, Name, Peer, Time, control::ring::Directory};

/// What becomes of any message. Chances are in parts per hundred.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// The chance that it is lost.
    pub lost: u8,
    /// The chance that it arrives twice.
    pub repeated: u8,
    /// The chance that it is late.
    pub late: u8,
    /// The least time that it takes.
    pub delay: Duration,
    /// The most that it takes beyond that, unless it is late.
    pub jitter: Duration,
    /// The most that it takes beyond that if it is late.
    pub lateness: Duration,
}

/// What becomes of the messages from one node to another.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    /// Those sent before then are lost.
    pub cut_until: Time,
    /// They are kept back until then.
    pub stalled_until: Time,
}

/// A message with its sender and its receiver, in that order.
pub type Arrival<M> = (usize, usize, M);

/// Something that has fallen due.
#[derive(Debug, PartialEq)]
pub enum Due<M> {
    /// This node's timer, which is now unset.
    Timer(usize),
    /// A message.
    Arrival(Arrival<M>),
}

/// The messages in flight, and the timers that are set.
pub struct Network<M> {
    /// Holds for the messages that are sent from now on.
    pub weather: Weather,
    /// Decides each message's fate. A caller may share it, so that one seed replays a whole run.
    pub rng: fastrand::Rng,
    links: BTreeMap<(usize, usize), Link>,
    /// By time of arrival, and then in the order of sending.
    in_flight: BTreeMap<(Time, u64), Arrival<M>>,
    sent: u64,
    timers: BTreeSet<(Time, usize)>,
    timer_of: BTreeMap<usize, Time>,
}

impl<M: Clone> Network<M> {
    /// A network on which every message takes `delay`, until its weather is changed.
    pub fn new(delay: Duration) -> Network<M> {
        Network {
            weather: Weather { delay, ..Weather::default() },
            rng: fastrand::Rng::with_seed(0),
            links: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            sent: 0,
            timers: BTreeSet::new(),
            timer_of: BTreeMap::new(),
        }
    }

    /// The link in one direction.
    pub fn link(&mut self, from: usize, to: usize) -> &mut Link {
        self.links.entry((from, to)).or_default()
    }

    /// Ends every cut and stall.
    pub fn mend_links(&mut self) {
        self.links.clear();
    }

    /// Leaves a message to its link and the weather.
    pub fn send(&mut self, now: Time, from: usize, to: usize, message: M) {
        let link = self.links.get(&(from, to)).copied().unwrap_or_default();
        let Weather { lost, repeated, late, delay, jitter, lateness } = self.weather;
        if now < link.cut_until || self.happens(lost) {
            return;
        }
        for message in std::iter::repeat_n(message, 1 + usize::from(self.happens(repeated))) {
            let most = if self.happens(late) { lateness } else { jitter };
            let extra = Duration::from_nanos(self.rng.u64(..=most.as_nanos() as u64));
            self.post(now.max(link.stalled_until) + delay + extra, (from, to, message));
        }
    }

    /// Draws whether something with this chance in a hundred happens.
    pub fn happens(&mut self, chance: u8) -> bool {
        self.rng.u8(..100) < chance
    }

    /// Has a message arrive at `at`, whatever the link and the weather.
    pub fn post(&mut self, at: Time, arrival: Arrival<M>) {
        self.sent += 1;
        self.in_flight.insert((at, self.sent), arrival);
    }

    /// Loses the messages in flight that `is_lost` picks.
    pub fn lose(&mut self, mut is_lost: impl FnMut(&M) -> bool) {
        self.in_flight.retain(|_, (.., message)| !is_lost(message));
    }

    /// How many messages are on their way.
    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// When the next message arrives.
    pub fn next_arrival(&self) -> Time {
        self.in_flight.first_key_value().map_or(Time::NEVER, |(&(at, _), _)| at)
    }

    /// Takes a message that has arrived by `now`. This is for a caller that sets no timer.
    pub fn receive(&mut self, now: Time) -> Option<Arrival<M>> {
        Some(self.in_flight.first_entry().filter(|first| first.key().0 <= now)?.remove())
    }

    /// Replaces a node's timer.
    pub fn set_timer(&mut self, node: usize, at: Time) {
        if let Some(old) = self.timer_of.insert(node, at) {
            self.timers.remove(&(old, node));
        }
        self.timers.insert((at, node));
    }

    /// Moves `now` on to the next thing that falls due, or to `end` if none does by then. Of things
    /// due at one instant, timers come first.
    pub fn step(&mut self, now: &mut Time, end: Time) -> Option<Due<M>> {
        let (timer, node) = self.timers.first().copied().unwrap_or((Time::NEVER, 0));
        let next = timer.min(self.next_arrival());
        *now = next.min(end).max(*now);
        if next > end {
            None
        } else if next == timer {
            self.timers.pop_first().map(|_| Due::Timer(node))
        } else {
            self.receive(next).map(Due::Arrival)
        }
    }
}

/// Routing tables that know nobody, for a ring layer that runs alone.
pub struct NoTables;

impl Directory for NoTables {
    fn next_hop(&self, _: Id) -> Option<Peer> {
        None
    }
    fn owners(&self) -> Vec<Peer> {
        Vec::new()
    }
    fn whereabouts(&self, _: SocketAddr, _: &Name) -> Option<SocketAddr> {
        None
    }
    fn is_whole_ring(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn at(millis: u32) -> Time {
        Time::ZERO + millis * MS
    }

    #[test]
    fn things_fall_due_in_order_and_links_hold_one_way() {
        let (mut network, mut now) = (Network::new(MS), Time::ZERO);
        network.link(0, 1).cut_until = at(1);
        network.link(0, 2).stalled_until = at(4);
        for (from, to, message) in [(0, 1, 'c'), (0, 2, 's'), (1, 0, 'a'), (2, 0, 'b')] {
            network.send(now, from, to, message);
        }
        for (node, due) in [(7, 3), (7, 1), (8, 10)] {
            network.set_timer(node, at(due));
        }
        let happened: Vec<_> =
            std::iter::from_fn(|| network.step(&mut now, at(9)).map(|due| (now, due))).collect();
        let expected = [
            (at(1), Due::Timer(7)),
            (at(1), Due::Arrival((1, 0, 'a'))),
            (at(1), Due::Arrival((2, 0, 'b'))),
            (at(5), Due::Arrival((0, 2, 's'))),
        ];
        assert_eq!((happened, now), (expected.into(), at(9)));
    }

    #[test]
    fn the_weather_loses_repeats_and_delays() {
        let mut network = Network::new(MS);
        network.weather =
            Weather { lost: 50, repeated: 50, late: 20, lateness: MS, ..network.weather };
        (0..10_000).for_each(|_| network.send(Time::ZERO, 0, 1, ()));
        let mut arrived_by = |millis| std::iter::from_fn(|| network.receive(at(millis))).count();
        assert_eq!([0, 1, 2, 3].map(|millis| (arrived_by(millis) + 250) / 500), [0, 12, 3, 0]);
    }
}
