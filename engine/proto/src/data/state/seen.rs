//! What a shard has already seen of its snapshots, so that a mere renewal costs it nothing.

use crate::{ClusterId, Epoch, Gain, Range, Time, snapshot::Snapshot};

#[derive(Default)]
pub(super) struct Seen {
    cluster: Option<ClusterId>,
    last_gain: u64,
    /// Every range that it serves or holds, with its epoch if a lease on it runs.
    ranges: Vec<(Range, Option<Epoch>)>,
}

impl Seen {
    /// Whether the node has entered a cluster, or has given its own up for another.
    pub fn poll_new_cluster(&mut self, snapshot: &Snapshot) -> bool {
        let is_new = std::mem::replace(&mut self.cluster, snapshot.cluster) != snapshot.cluster;
        if is_new {
            self.last_gain = 0;
        }
        is_new
    }

    pub fn poll_gains<'a>(&mut self, snapshot: &'a Snapshot) -> &'a [Gain] {
        let new =
            &snapshot.gains[snapshot.gains.partition_point(|it| it.number <= self.last_gain)..];
        self.last_gain = new.last().map_or(self.last_gain, |gain| gain.number);
        new
    }

    pub fn poll_new_ranges(&mut self, now: Time, snapshot: &Snapshot) -> bool {
        let served =
            snapshot.served.iter().map(|it| (it.range, (now < it.until).then_some(it.epoch)));
        let others = snapshot.finishing.iter().map(|it| &it.range).chain(&snapshot.held);
        let ranges = served.chain(others.map(|&range| (range, None)));
        let are_new = !ranges.clone().eq(self.ranges.iter().copied());
        if are_new {
            self.ranges = ranges.collect();
        }
        are_new
    }
}
