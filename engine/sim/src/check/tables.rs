//! Once faults stop, routing tables converge.

use std::sync::Arc;

use ringway_proto::{Member, Peer, Route, snapshot::Routes};

use super::Breach;
use crate::HostId;

/// One node of a settled ring, and what it believes.
pub struct View {
    /// Where it runs.
    pub host: HostId,
    /// The node and its intent.
    pub truth: Route,
    /// The members that it lists.
    pub members: Vec<Member>,
    /// What its shards route by.
    pub routes: Arc<Routes>,
}

/// Checks the nodes of one ring. No table may hold a wrong or dead entry, and a lookup from anywhere
/// must reach the owner. If `one_table`, each lists every member and lookups take one hop.
pub fn check(ring: &[View], one_table: bool) -> Result<(), Breach> {
    let fail =
        |view: &View, what| Err(Breach::new("tables converge", format!("n{} {what}", view.host)));
    let hops_max = if one_table { 1 } else { ring.len() };
    for view in ring {
        // An entry holds only the start of its range, so the last of a region has no true end.
        let is_true = |member: &&Member| {
            ring.iter().any(|View { truth, .. }| {
                (truth.peer, truth.range.start) == (member.peer, member.range.start)
                    && (!one_table || truth.range == member.range)
            })
        };
        if let Some(wrong) = view.members.iter().find(|member| !is_true(member)) {
            let truth =
                ring.iter().map(|other| other.truth).find(|truth| truth.peer.id == wrong.peer.id);
            return fail(view, format!("lists {wrong:?}, but the truth is {truth:?}"));
        }
        let is_live = |peer: &&Peer| ring.iter().any(|other| other.truth.peer == **peer);
        if let Some(dead) = view.routes.peers().find(|peer| !is_live(peer)) {
            return fail(view, format!("still routes by {dead:?}, which is gone"));
        }
        if one_table && view.members.len() != ring.len() {
            return fail(view, format!("lists {} members of {}", view.members.len(), ring.len()));
        }
        for owner in ring {
            for key in [owner.truth.range.start, owner.truth.range.last()] {
                let next = |at: &&View| {
                    let next = at.routes.next_hop(key)?.peer();
                    ring.iter().find(|other| other.truth.peer == *next)
                };
                let path = std::iter::successors(Some(view), next).take(hops_max + 1);
                if !path.clone().any(|at| at.host == owner.host) {
                    let path: Vec<_> = path.map(|at| at.host).take(4).collect();
                    return fail(
                        view,
                        format!("routes {key:?} not to n{} but by {path:?}", owner.host),
                    );
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{super::samples::ring, *};

    fn views(truth: &[Member]) -> Vec<View> {
        let view = |(host, me): (HostId, &Member)| {
            let routes = Arc::new(Routes::new(me.peer, truth.iter().map(Member::route), []));
            View { host, truth: me.route(), members: truth.to_vec(), routes }
        };
        truth.iter().enumerate().map(view).collect()
    }

    #[test]
    fn a_missing_dead_or_unroutable_member_fails() {
        let truth = ring(3);
        let spoiled = |spoil: &dyn Fn(&mut View), one_table| {
            let mut views = views(&truth);
            spoil(&mut views[0]);
            check(&views, one_table).is_err()
        };
        assert!(!spoiled(&|_| {}, true));
        assert!(spoiled(&|view| view.members.truncate(2), true));
        let (routes, dead) = (|| truth.iter().map(Member::route), ring(4)[3].peer);
        assert!(spoiled(
            &|view| view.routes = Arc::new(Routes::new(view.truth.peer, routes(), [dead])),
            false
        ));
        assert!(!spoiled(&|view| view.members.truncate(2), false));
        assert!(spoiled(&|view| view.members[1].peer.session.0 += 9, false));
        assert!(spoiled(
            &|view| view.routes = Arc::new(Routes::new(view.truth.peer, [], [])),
            false
        ));
    }
}
