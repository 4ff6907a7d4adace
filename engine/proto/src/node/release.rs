//! M1: a lease outlasts every handler that may run under it.

use std::time::Duration;

use crate::{Id, Range, Time};

/// Keeps keys claimed from when the ring stops admitting them until the shards have let go.
#[derive(Debug, Default)]
pub struct Release {
    claimed: Option<Range>,
    admitted: Option<Range>,
    drain: Option<Drain>,
}

#[derive(Clone, Copy, Debug)]
struct Drain {
    /// The first snapshot without the keys.
    serial: u64,
    /// When no earlier snapshot serves them any more, whether or not a shard is stuck on one.
    deadline: Time,
}

/// Without leases there is no such moment, so a stuck handler is waited for this long.
pub const DRAIN_WITHOUT_LEASES: Duration = Duration::from_secs(1);

/// The smallest range that covers two which both contain `centre`.
fn union(centre: Id, a: Range, b: Range) -> Range {
    let behind = (centre - a.start).max(centre - b.start);
    let ahead = (a.last() - centre).max(b.last() - centre);
    if a.is_whole() || b.is_whole() || ahead >= Id::MAX - behind {
        Range::WHOLE
    } else {
        Range::new(centre - behind, centre + ahead + Id::ONE)
    }
}

impl Release {
    /// The keys to lease.
    pub fn claimed(&self) -> Option<Range> {
        self.claimed
    }

    /// The snapshot that the shards must reach.
    pub fn awaited_serial(&self) -> Option<u64> {
        self.drain.map(|drain| drain.serial)
    }

    pub fn deadline(&self) -> Time {
        self.drain.map_or(Time::NEVER, |drain| drain.deadline)
    }

    /// From snapshot `serial` on, the node at `id` admits only `admitted`. Earlier snapshots
    /// serve nothing after `deadline`.
    pub fn admit(&mut self, id: Id, admitted: Option<Range>, serial: u64, deadline: Time) {
        if std::mem::replace(&mut self.admitted, admitted) == admitted {
            return;
        }
        match (self.claimed, admitted) {
            (Some(claimed), _) if admitted.is_none_or(|admitted| !admitted.covers(claimed)) => {
                self.claimed =
                    Some(admitted.map_or(claimed, |admitted| union(id, claimed, admitted)));
                self.drain = Some(Drain { serial, deadline });
            }
            _ => self.finish(),
        }
    }

    pub fn handle_drained(&mut self, serial: u64) {
        if self.drain.is_some_and(|drain| serial >= drain.serial) {
            self.finish();
        }
    }

    pub fn handle_timeout(&mut self, now: Time) {
        if now >= self.deadline() {
            self.finish();
        }
    }

    fn finish(&mut self) {
        (self.claimed, self.drain) = (self.admitted, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: u64, end: u64) -> Option<Range> {
        Some(Range::new(Id::from_prefix(start), Id::from_prefix(end)))
    }

    #[test]
    fn keys_stay_claimed_until_the_shards_or_the_clock_let_go() {
        let (id, deadline) = (Id::from_prefix(50), Time::from_nanos(9));
        let mut release = Release::default();
        release.admit(id, range(40, 60), 1, deadline);
        release.admit(id, range(45, 70), 2, deadline);
        release.handle_drained(1);
        release.handle_timeout(Time::from_nanos(8));
        assert_eq!(release.claimed(), range(40, 70));
        release.handle_drained(2);
        assert_eq!(release.claimed(), range(45, 70));

        release.admit(id, None, 3, deadline);
        assert_eq!(release.claimed(), range(45, 70));
        release.handle_timeout(deadline);
        assert_eq!(release.claimed(), None);
    }

    #[test]
    fn a_union_that_meets_itself_is_the_whole_ring() {
        let (a, b) = (range(40, 20).unwrap(), range(10, 60).unwrap());
        assert!(union(Id::from_prefix(50), a, b).is_whole());
    }
}
