//! Once faults stop, the ranges cover the ring exactly and the leaf sets are right.

use std::collections::BTreeMap;

use ringway_proto::{Peer, control::Status};

use super::{Breach, failover::unserved};
use crate::HostId;

/// Leaves on each side. The checker states the number itself rather than trust the product's.
pub(crate) const LEAVES_PER_SIDE: usize = 8;

/// Checks the statuses of all running nodes. Each cluster among them must be a ring of its own.
pub fn check(statuses: &[(HostId, Status)]) -> Result<(), Breach> {
    let fail = |detail| Breach::new("coverage", detail);
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for (host, status) in statuses {
        if let Some(why) = status.unready {
            return Err(fail(format!("n{host} is not ready: {why}")));
        }
        clusters.entry(status.cluster.map(|(id, _)| id.0)).or_default().push((host, status));
    }
    for ring in clusters.values_mut() {
        ring.sort_by_key(|(_, status)| status.me.id);
        let all: Vec<&Status> = ring.iter().map(|&(_, status)| status).collect();
        for (index, (host, _)) in ring.iter().enumerate() {
            check_node(&all, index).map_err(|detail| fail(format!("n{host} {detail}")))?;
        }
    }
    Ok(())
}

fn check_node(ring: &[&Status], index: usize) -> Result<(), String> {
    let after = |steps: usize| ring[(index + steps) % ring.len()];
    let (Status { me, intent, served, leaves, .. }, next) = (after(0), after(1));
    let intent = intent.filter(|intent| intent.contains(me.id));
    let intent = intent.ok_or_else(|| format!("has no intent around its ID {:?}", me.id))?;
    let meets = next.intent.is_some_and(|theirs| theirs.start == intent.end);
    if !meets || (ring.len() > 1 && intent.contains(next.me.id)) {
        return Err(format!(
            "intends {intent:?}, and its successor {:?} {:?}",
            next.me, next.intent
        ));
    }
    let unserved = unserved(intent, served.iter().map(|lease| lease.range));
    if !unserved.is_empty() || !served.iter().all(|lease| intent.covers(lease.range)) {
        return Err(format!("intends {intent:?} but serves {served:?}"));
    }
    let expected: Vec<Peer> = (1..ring.len().min(LEAVES_PER_SIDE + 1))
        .chain(ring.len().saturating_sub(LEAVES_PER_SIDE).max(LEAVES_PER_SIDE + 1)..ring.len())
        .map(|steps| after(steps).me)
        .collect();
    let actual: Vec<Peer> = leaves.iter().map(|leaf| leaf.peer).collect();
    if actual != expected {
        return Err(format!("has the leaves {actual:?}, not {expected:?}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use ringway_proto::{Id, Unready};

    use super::{super::samples::statuses, *};

    #[test]
    fn a_right_ring_of_any_size_passes() {
        for count in 1..=20 {
            assert_eq!(check(&statuses(count)), Ok(()));
        }
    }

    #[test]
    fn a_gap_an_overlap_an_unserved_key_or_a_wrong_leaf_fails() {
        fn resize(status: &mut Status, by: Id) {
            status.served[0].range.end = status.served[0].range.end + by;
            status.intent = Some(status.served[0].range);
        }
        let spoilers: [fn(&mut Status); _] = [
            |status| resize(status, Id::ONE),
            |status| resize(status, Id::MAX),
            |status| status.served[0].range.end = status.served[0].range.last(),
            |status| status.leaves.truncate(15),
            |status| status.leaves[3].peer.session.0 += 99,
            |status| status.unready = Some(Unready::NoLease),
        ];
        for spoil in spoilers {
            let mut statuses = statuses(20);
            spoil(&mut statuses[4].1);
            assert!(check(&statuses).is_err());
        }
    }
}
