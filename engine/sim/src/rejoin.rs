//! A returning node reconciles its saved table with one member.
//!
//! Both run the product's [`Tables`]. The other nodes exist only as the events that they sent.

use std::{
    collections::{HashSet, VecDeque},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use ringway_proto::{
    Id, Member, Peer, Point, Range, Session, Time,
    control::tables::{Life, Listing, News, Response, TableConfig, TableMessage, Tables},
    limits::route::TABLE_ENTRIES_MAX,
};
use serde::Serialize;

use crate::{Error, require};

/// The two nodes that run, by their place in the list of all.
const STAYER: usize = 0;
const RETURNER: usize = 1;
/// Long enough for the first comparisons of digests, which are part of the cost.
const EXCHANGE: Duration = Duration::from_secs(1);
const FIRST_LIFE: Life = Life { starts: 1, returns: 0 };

/// What to simulate.
#[derive(Clone, Debug)]
pub struct Options {
    /// The entries in the saved table, the two nodes' own among them.
    pub entries: usize,
    /// The share of the others that is still online.
    pub online: f64,
    /// Replays the run.
    pub seed: u64,
}

/// What coming back cost.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The entries in the saved table.
    pub entries: usize,
    /// How many nodes are online in the end.
    pub online_entries: usize,
    /// The encoded filters. There is none where a plain copy is cheaper.
    pub filter_bytes: usize,
    /// All that the returning node sent and received, with headers. Most of it tells the node
    /// where ranges start now, since each departure has moved one.
    pub total_bytes: usize,
    /// The same for a node that has no saved table.
    pub copy_bytes: usize,
    /// Entries that are missing, dead or out of date afterwards.
    pub wrong_entries: usize,
}

/// Saves a table, takes nodes away, and brings the table's node back.
pub fn run(options: &Options) -> Result<Report, Error> {
    let &Options { entries, online, .. } = options;
    require("entries", entries, 2..=TABLE_ENTRIES_MAX)?;
    require("online share", online, 0.0..=1.0)?;
    let (filter_bytes, total_bytes, pair) = come_back(options, true);
    let (_, copy_bytes, _) = come_back(options, false);
    let truth: HashSet<Member> = pair.members.iter().cloned().collect();
    let believed: HashSet<Member> = pair.tables[RETURNER].members().into_iter().collect();
    let wrong: HashSet<Id> =
        truth.symmetric_difference(&believed).map(|member| member.peer.id).collect();
    Ok(Report {
        entries,
        online_entries: truth.len(),
        filter_bytes,
        total_bytes,
        copy_bytes,
        wrong_entries: wrong.len(),
    })
}

/// Returns the bytes of filters, all bytes, and how things stand afterwards.
fn come_back(
    &Options { entries, online, seed }: &Options,
    use_saved: bool,
) -> (usize, usize, Pair) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let config = TableConfig { memory: usize::MAX, budget: u32::MAX, ..TableConfig::default() };
    let new_tables = |seed, saved| Tables::new(Time::ZERO, config.clone(), seed, saved);
    let members = (0..entries).map(|number| member(number, &mut rng)).collect();
    let mut pair =
        Pair { now: Time::ZERO, tables: [0, 1].map(|_| new_tables(rng.u64(..), None)), members };
    pair.share_out();
    pair.enter(STAYER, 1);
    pair.tell_stayer(pair.members[2..].iter().map(|member| online_event(member, 0)).collect());
    pair.enter(RETURNER, 1);
    pair.exchange();
    let saved = pair.tables[RETURNER].save().to_bytes();

    let before = pair.members.clone();
    let staying = 2 + ((entries - 2) as f64 * online).round() as usize;
    let gone = pair.members.split_off(staying).into_iter().chain([before[RETURNER].clone()]);
    let mut events: Vec<News> =
        gone.map(|gone| News::Gone { id: gone.peer.id, life: FIRST_LIFE }).collect();
    pair.share_out();
    let moved = pair
        .members
        .iter()
        .zip(&before)
        .skip(2)
        .filter(|(now, then)| now.range.start != then.range.start);
    events.extend(moved.map(|(member, _)| online_event(member, 1)));
    pair.tell_stayer(events);

    pair.members[RETURNER].peer.session = Session(rng.u64(..));
    pair.tables[RETURNER] = new_tables(rng.u64(..), use_saved.then_some(&saved));
    pair.brief(STAYER);
    pair.enter(RETURNER, 2);
    let (filter_bytes, total_bytes) = pair.exchange();
    (filter_bytes, total_bytes, pair)
}

/// A node at a random place, whose range is still to be set.
pub fn member(number: usize, rng: &mut fastrand::Rng) -> Member {
    let address = SocketAddr::from((Ipv4Addr::from_bits(10 << 24 | number as u32), 7420));
    let peer = Peer { id: Id::random(rng), session: Session(rng.u64(..)), address, shards: 1 };
    let name = format!("n{number}").parse().expect("a letter and digits make a name");
    Member { peer, name, range: Range::new(Id::from_prefix(peer.id.prefix()), peer.id) }
}

/// What `member` announces in its first life.
pub fn online_event(member: &Member, moves: u32) -> News {
    let (peer, name, start) = (member.peer, member.name.clone(), Point(member.range.start));
    News::Online(Arc::new(Listing::new(peer, name, start, FIRST_LIFE, moves)))
}

struct Pair {
    now: Time,
    tables: [Tables; 2],
    /// Every online node.
    members: Vec<Member>,
}

impl Pair {
    /// The places in `members`, in ID order.
    fn ring(&self) -> Vec<usize> {
        let mut ring: Vec<usize> = (0..self.members.len()).collect();
        ring.sort_unstable_by_key(|&node| self.members[node].peer.id);
        ring
    }

    /// Has all neighbours split their gaps evenly.
    fn share_out(&mut self) {
        let ring = self.ring();
        for (&node, &next) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            let boundary = self.members[node].peer.id.boundary(self.members[next].peer.id);
            (self.members[node].range.end, self.members[next].range.start) = (boundary, boundary);
        }
    }

    /// Tells a node its range and its neighbours, as its ring layer would.
    fn brief(&mut self, node: usize) {
        let ring = self.ring();
        let place = ring.iter().take_while(|&&other| other != node).count();
        let leaves =
            [1, ring.len() - 1].map(|step| self.members[ring[(place + step) % ring.len()]].clone());
        self.tables[node].set_leaves(self.now, &leaves);
        self.tables[node].set_range(self.now, self.members[node].range);
    }

    fn enter(&mut self, node: usize, start_count: u32) {
        let via = (node == RETURNER).then_some(self.members[STAYER].peer);
        self.brief(node);
        self.tables[node].join(self.now, self.members[node].clone(), start_count, via);
    }

    /// Lets the stayer hear `events` and pass them on, while the other node is away.
    fn tell_stayer(&mut self, events: Vec<News>) {
        let stayer = &mut self.tables[STAYER];
        stayer.handle(
            self.now,
            self.members[RETURNER].peer.contact(),
            TableMessage::Report(events.into()),
        );
        self.brief(STAYER);
        let (stayer, end) = (&mut self.tables[STAYER], self.now + 60 * EXCHANGE);
        while stayer.poll_timeout() < end {
            stayer.handle_timeout(stayer.poll_timeout());
            while stayer.poll_transmit().is_some() {}
        }
        self.now = end;
    }

    /// Runs both nodes. Returns the bytes of filters, and all that the returner sent and received.
    fn exchange(&mut self) -> (usize, usize) {
        let (end, mut filter_bytes, mut total_bytes) = (self.now + EXCHANGE, 0, 0);
        let mut in_flight = VecDeque::new();
        while self.now < end {
            for from in [STAYER, RETURNER] {
                while let Some((to, message)) = self.tables[from].poll_transmit() {
                    let arrives = to == self.members[1 - from].peer.contact();
                    total_bytes +=
                        if arrives || from == RETURNER { message.wire_bytes() } else { 0 };
                    if let TableMessage::Reply(_, Response::Recalled { filter, .. }) = &message {
                        filter_bytes += filter.len();
                    }
                    in_flight.extend(arrives.then_some((from, message)));
                }
            }
            if let Some((from, message)) = in_flight.pop_front() {
                self.tables[1 - from].handle(self.now, self.members[from].peer.contact(), message);
            } else {
                self.now =
                    self.tables.iter().map(Tables::poll_timeout).fold(end, Time::min).max(self.now);
                self.tables.iter_mut().for_each(|tables| tables.handle_timeout(self.now));
            }
        }
        (filter_bytes, total_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_filter_leaves_no_entry_wrong_at_any_share() -> Result<(), Error> {
        for (seed, online) in (0..).zip([0.0, 0.02, 0.5, 0.9, 1.0]) {
            let report = run(&Options { entries: 4096, online, seed })?;
            assert_eq!(report.wrong_entries, 0, "{report:?}");
            assert!(report.filter_bytes <= 1400, "{report:?}");
            assert!(online < 0.5 || report.total_bytes < report.copy_bytes, "{report:?}");
        }
        Ok(())
    }

    #[test]
    fn coming_back_never_costs_more_than_a_fresh_copy() -> Result<(), Error> {
        for (seed, entries) in (0..).zip([20, 40, 70, 200, 1000]) {
            for online in (0..=20).map(|step| f64::from(step) / 20.0) {
                let report = run(&Options { entries, online, seed })?;
                assert!(report.total_bytes <= report.copy_bytes, "{online} {report:?}");
                assert_eq!(report.wrong_entries, 0, "{online} {report:?}");
            }
        }
        Ok(())
    }

    #[test]
    fn the_smallest_tables_work_and_bad_options_are_refused() {
        let wrong = |entries, online| {
            run(&Options { entries, online, seed: 1 }).map(|report| report.wrong_entries).ok()
        };
        assert_eq!([wrong(2, 0.5), wrong(3, 0.0), wrong(20, 0.5)], [Some(0); 3]);
        assert_eq!(
            [wrong(1, 0.5), wrong(usize::MAX, 0.5), wrong(9, 1.5), wrong(9, f64::NAN)],
            [None; 4]
        );
    }
}
