//! What the node serves: the keys that it admits, as far as they are leased.

use super::{
    lease::Fence,
    release::{Release, Terms},
    report::Event,
    shards::Shards,
};
use crate::{
    Epoch, Keys, Peer, Range, Served, Time,
    limits::lease::{MOVE_TOGETHER, MOVE_TOGETHER_UNLEASED},
};

#[derive(Default)]
pub struct Serving {
    release: Release,
    /// What the fence was last told to lease.
    claimed: Keys,
    served: Vec<Served>,
    /// What `served` was worked out from: the admitted keys, and the fence's count of changes.
    basis: (Option<Range>, u64),
    /// The leases of the keys whose calls may only end.
    finishing: Vec<Served>,
    changes: u64,
    /// The end of the last lease in any snapshot.
    published_until: Time,
}

impl Serving {
    /// Has the fence lease the `admitted` keys, and those that the shards are not yet done with.
    pub fn claim(
        &mut self,
        now: Time,
        admitted: Option<Range>,
        shards: &Shards,
        is_patient: bool,
        fence: Option<&mut Fence>,
    ) {
        let (leases_end, together) = match fence {
            Some(_) => (self.published_until, MOVE_TOGETHER),
            None => (now + MOVE_TOGETHER_UNLEASED, MOVE_TOGETHER_UNLEASED),
        };
        let terms = Terms { serial: shards.serial() + 1, leases_end, together, is_patient };
        self.release.admit(now, admitted, terms);
        self.release.follow(now, shards.vitals());
        let Some(fence) = fence else { return };
        let claimed = self.release.claimed();
        if self.claimed != claimed {
            self.claimed = claimed.clone();
            fence.set_intent(now, claimed);
        }
        let spent = shards.spent_epoch();
        if fence.served().iter().any(|lease| lease.epoch <= spent) {
            fence.retire_epoch(now, spent);
        }
    }

    /// Works out what may be served, and returns what has been lost and gained.
    pub fn update(
        &mut self,
        now: Time,
        admitted: Option<Range>,
        fence: Option<&Fence>,
        heir_of: impl Fn(Range) -> Option<Peer>,
    ) -> Vec<Event> {
        let unfenced = [Served { range: Range::WHOLE, epoch: Epoch(0), until: Time::NEVER }];
        let leases = fence.map_or(&unfenced[..], Fence::served);
        let finishing = self.release.finishing().map_or(Vec::new(), |(keys, deadline)| {
            let leases = leases_on(leases, keys.ranges()).filter(|lease| now < lease.until);
            leases.map(|lease| Served { until: lease.until.min(deadline), ..lease }).collect()
        });
        self.changes += u64::from(self.finishing != finishing);
        self.finishing = finishing;

        let basis = (admitted, fence.map_or(0, Fence::served_changes));
        if std::mem::replace(&mut self.basis, basis) == basis {
            return Vec::new();
        }
        let before = std::mem::replace(&mut self.served, leases_on(leases, admitted).collect());
        self.changes += u64::from(before != self.served);
        let lost = before.iter().flat_map(|old| {
            // A lapse is a loss, even if the keys are back by the time that this node notices.
            let kept = self.served.iter().filter(|new| now < old.until || new.epoch == old.epoch);
            Keys::from_iter(kept.map(|new| new.range)).gaps_in(old.range)
        });
        let gained = self.served.iter().flat_map(|&Served { range, epoch, .. }| {
            let had = before.iter().filter(|old| old.epoch == epoch);
            let parts = Keys::from_iter(had.map(|old| old.range)).gaps_in(range);
            parts.into_iter().map(move |range| Event::RangeGained { range, epoch })
        });
        lost.map(|range| Event::RangeLost { range, to: heir_of(range) }).chain(gained).collect()
    }

    /// The shards get the present leases, and may use them to their ends.
    pub fn note_published(&mut self) {
        let ends = self.served.iter().chain(&self.finishing).map(|lease| lease.until);
        self.published_until = ends.fold(self.published_until, Time::max);
    }

    pub fn served(&self) -> &[Served] {
        &self.served
    }

    pub fn finishing(&self) -> &[Served] {
        &self.finishing
    }

    /// Rises whenever one of those two changes.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn release(&self) -> &Release {
        &self.release
    }

    pub fn due(&self) -> Time {
        self.release.due()
    }
}

/// The parts of `leases` that lie in `ranges`.
fn leases_on(
    leases: &[Served],
    ranges: impl IntoIterator<Item = Range>,
) -> impl Iterator<Item = Served> {
    ranges.into_iter().flat_map(move |range| {
        leases.iter().flat_map(move |&lease| {
            lease.range.intersection(range).map(move |range| Served { range, ..lease })
        })
    })
}
