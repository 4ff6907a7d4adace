//! After one crash in a calm cluster, the dead node's keys are served again in the documented time.

use std::time::Duration;

use ringway_proto::{Range, control::Status};

use super::Breach;
use crate::HostId;

/// The "about a lease" of the guarantees: a hold of 1.021 leases on a clock 1% slow, a twentieth
/// until the heir claims again, and its round trips and syncs. Without leases it is two of the ring's
/// grants. The checker states the number itself.
pub fn limit(lease: Option<Duration>) -> Duration {
    lease.map_or(Duration::from_millis(2200), |it| it.mul_f64(1.1) + Duration::from_millis(20))
}

/// Checks that the survivors serve every key of `orphaned`.
pub fn check(orphaned: Range, survivors: &[(HostId, Status)]) -> Result<(), Breach> {
    let leases = survivors.iter().flat_map(|(_, status)| &status.served);
    let unserved = unserved(orphaned, leases.map(|lease| lease.range));
    match unserved.is_empty() {
        true => Ok(()),
        false => Err(Breach::new("failover", format!("nobody serves {unserved:?}"))),
    }
}

/// The parts of `range` outside all of `served`.
pub(super) fn unserved(range: Range, served: impl Iterator<Item = Range>) -> Vec<Range> {
    served.fold(vec![range], |rest, served| {
        rest.into_iter().flat_map(|range| range.without(served)).collect()
    })
}

#[cfg(test)]
mod tests {
    use ringway_proto::Id;

    use super::{super::samples::statuses, *};

    #[test]
    fn one_key_that_nobody_serves_fails() {
        let mut survivors = statuses(3);
        let orphaned = survivors.remove(1).1.served[0].range;
        survivors[0].1.served[0].range.end = orphaned.last();
        assert!(check(orphaned, &survivors).is_err());
        survivors[0].1.served[0].range.end = orphaned.last() + Id::ONE;
        assert_eq!(check(orphaned, &survivors), Ok(()));
    }
}
