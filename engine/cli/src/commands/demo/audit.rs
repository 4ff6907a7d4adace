//! Checks each reply against what the nodes themselves say that they serve.

use std::{collections::HashMap, sync::Mutex, time::Instant};

use anyhow::Result;
use ringway::{Id, Range};
use ringway_loadgen::{Ending, Outcome};

use super::cluster::Cluster;

/// Who serves what, from each node's own `/v1/status`. No routing table has a say in it.
#[derive(PartialEq)]
pub struct Owners(Vec<(Range, String)>);

impl Owners {
    pub fn ask(cluster: &Cluster) -> Result<Owners> {
        let mut owners = Vec::new();
        for node in &cluster.nodes {
            for range in node.admin.status()?.ranges {
                owners.push((
                    Range::new(range.start.parse()?, range.end.parse()?),
                    node.name.clone(),
                ));
            }
        }
        Ok(Owners(owners))
    }

    /// Whether every key has exactly one owner.
    pub fn tile_the_ring(&self) -> bool {
        let mut ranges: Vec<_> = self.0.iter().map(|&(range, _)| range).collect();
        ranges.sort_by_key(|range| range.start);
        let next = ranges.iter().cycle().skip(1);
        !ranges.is_empty() && ranges.iter().zip(next).all(|(range, next)| range.end == next.start)
    }

    fn of(&self, key: u32) -> Option<&str> {
        let id = Id::of_key(ringway_loadgen::key(key).as_ref());
        self.0.iter().find(|(range, _)| range.contains(id)).map(|(_, name)| name.as_str())
    }
}

/// Who answered for each key during one run of load.
pub struct Audit(Mutex<Vec<Vec<Answers>>>);

#[derive(Clone)]
struct Answers {
    owner: String,
    count: u64,
    first: Instant,
    /// The highest count that it has replied with.
    highest: u64,
}

impl Audit {
    pub fn new(keys: u32) -> Audit {
        Audit(Mutex::new(vec![Vec::new(); keys as usize]))
    }

    pub fn record(&self, outcome: &Outcome<'_>) {
        let Ending::Replied(answer) = outcome.ending else { return };
        let seen = &mut self.0.lock().expect("no holder panics")[outcome.key as usize];
        let highest =
            str::from_utf8(answer.payload).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
        match seen.iter_mut().find(|seen| seen.owner == answer.owner) {
            Some(seen) => (seen.count, seen.highest) = (seen.count + 1, seen.highest.max(highest)),
            None => seen.push(Answers {
                owner: answer.owner.into(),
                count: 1,
                first: outcome.ended,
                highest,
            }),
        }
    }

    /// The replies from a node that owned their key neither before the run nor after it.
    pub fn misrouted(&self, before: &Owners, after: &Owners) -> u64 {
        let keys = self.0.lock().expect("no holder panics");
        let wrong = (0..).zip(keys.iter()).flat_map(|(key, seen)| {
            let owners = [before.of(key), after.of(key)];
            seen.iter().filter(move |seen| !owners.contains(&Some(&seen.owner)))
        });
        wrong.map(|seen| seen.count).sum()
    }

    /// Adds each key's replies to its `totals`, and returns how many keys have counted fewer.
    pub fn short_counts(&self, totals: &mut [u64]) -> u64 {
        let keys = self.0.lock().expect("no holder panics");
        let mut short = 0;
        for (seen, total) in keys.iter().zip(totals) {
            *total += seen.iter().map(|seen| seen.count).sum::<u64>();
            let highest = seen.iter().map(|seen| seen.highest).max();
            short += u64::from(highest.is_some_and(|highest| highest < *total));
        }
        short
    }

    /// When the last of the heirs of `victim` first answered for one of its keys, once all have.
    pub fn taken_over(&self, victim: &str, before: &Owners, after: &Owners) -> Option<Instant> {
        let keys = self.0.lock().expect("no holder panics");
        let mut heirs: HashMap<&str, Option<Instant>> = HashMap::new();
        for (key, seen) in (0..).zip(keys.iter()).filter(|&(key, _)| before.of(key) == Some(victim))
        {
            let heir = after.of(key)?;
            let first = heirs.entry(heir).or_default();
            let answered = seen.iter().filter(|seen| seen.owner == heir).map(|seen| seen.first);
            *first = answered.chain(*first).min();
        }
        heirs.into_values().collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ringway::Epoch;
    use ringway_loadgen::Answer;

    use super::*;

    fn reply(audit: &Audit, key: u32, owner: &str, ended: Instant) {
        count(audit, (key, b"1"), owner, ended);
    }

    fn count(audit: &Audit, (key, payload): (u32, &[u8]), owner: &str, ended: Instant) {
        let ending = Ending::Replied(Answer { owner, epoch: Epoch(1), hops: 1, payload });
        audit.record(&Outcome { key, due: ended, ended, ending });
    }

    #[test]
    fn strangers_count_as_misrouted_and_the_slowest_heir_ends_a_failover() {
        let [zero, one] = [0, 1].map(|key| Id::of_key(ringway_loadgen::key(key).as_ref()));
        let before = Owners(vec![(Range::WHOLE, "a".into())]);
        let after =
            Owners(vec![(Range::new(zero, one), "b".into()), (Range::new(one, zero), "c".into())]);
        let (audit, crash) = (Audit::new(2), Instant::now());
        let at = |seconds| crash + Duration::from_secs(seconds);
        reply(&audit, 1, "a", crash);
        reply(&audit, 0, "b", at(1));
        reply(&audit, 1, "b", at(1));
        assert_eq!(audit.taken_over("a", &before, &after), None);
        reply(&audit, 1, "c", at(2));
        reply(&audit, 1, "c", at(3));
        assert_eq!(audit.taken_over("a", &before, &after), Some(at(2)));
        assert_eq!(audit.misrouted(&before, &after), 1);
    }

    #[test]
    fn a_count_that_starts_again_is_short() {
        let audit = Audit::new(3);
        for (key, payload, owner) in
            [(0, b"6", "a"), (0, b"7", "b"), (1, b"6", "a"), (1, b"1", "b")]
        {
            count(&audit, (key, payload), owner, Instant::now());
        }
        assert_eq!(audit.short_counts(&mut [5; 3]), 1);
    }

    #[test]
    fn a_gap_is_no_tiling() {
        let (low, high) = (Id::from_prefix(1), Id::from_prefix(2));
        let mut owners = Owners(vec![(Range::new(low, high), "a".into())]);
        assert!(!owners.tile_the_ring());
        owners.0.push((Range::new(high, low), "b".into()));
        assert!(owners.tile_the_ring());
    }
}
