//! Starting a ring where there is none: under `--init`, or after every node has stopped.

use std::net::SocketAddr;

use super::{Charter, Phase, Ring, RingEvent, leaves::within};
use crate::{
    ClusterId, Consistency, Id, Range, Time,
    limits::ring::{INIT_LISTEN, RESTART_ALONE, RESTART_DEFER, RESTART_LISTEN},
};

impl Ring {
    /// The kind of cluster to found if the node has none and, listening from now, finds none.
    pub fn set_init(&mut self, now: Time, init: Option<Consistency>) {
        if std::mem::replace(&mut self.init, init) != init
            && let Phase::Joining(join) = &mut self.phase
        {
            join.quiet_since = now;
        }
    }

    /// Whether a node of some cluster has answered or called this one, which is not in it yet.
    pub fn is_called(&self) -> bool {
        matches!(&self.phase, Phase::Joining(join) if join.cluster_exists)
    }

    /// Forgets past calls: the cluster that made them may be gone.
    pub fn listen_afresh(&mut self, now: Time) {
        if let (None, Phase::Joining(join)) = (&self.charter, &mut self.phase) {
            (join.cluster_exists, join.quiet_since) = (false, now);
        }
    }

    /// A node that is outside the ring becomes one that has never had a cluster, and looks for that
    /// of `caller`.
    pub fn forget_cluster(&mut self, now: Time, caller: SocketAddr) {
        debug_assert!(self.intent.is_none());
        (self.charter, self.init, self.wish, self.has_id) = (None, None, None, false);
        self.standing = Default::default();
        self.changes += 1;
        self.start_joining(now);
        self.add_contact(caller);
        self.advance(now);
    }

    pub(super) fn should_start_ring(&mut self, now: Time) -> bool {
        let has_quorum = self.standing.has_quorum;
        let knows_nobody = self.seeds.is_empty() && self.contacts.is_empty();
        let Phase::Joining(join) = &mut self.phase else { return false };
        if join.unprobed {
            return false;
        }
        let quiet = now - join.quiet_since;
        let Some(charter) = &self.charter else {
            return self.init.is_some()
                && !join.cluster_exists
                && quiet >= INIT_LISTEN
                && join.lower(now).is_none();
        };
        // Without one of these signs it is more likely cut off than the first to come back.
        let has_company = within(now, join.company, INIT_LISTEN);
        let entitled = match charter.consistency {
            Consistency::Available => has_company || knows_nobody || quiet >= RESTART_ALONE,
            Consistency::Exclusive => {
                let has_owned = self.has_id || self.standing.is_arbiter;
                has_quorum || (has_company && has_owned && self.inability.is_none())
            }
        };
        join.entitled_since =
            entitled.then(|| join.entitled_since.unwrap_or(now).max(join.quiet_since));
        let patience = if join.lower(now).is_some() { RESTART_DEFER } else { RESTART_LISTEN / 2 };
        quiet >= RESTART_LISTEN && join.entitled_since.is_some_and(|since| now - since >= patience)
    }

    pub(super) fn start_ring(&mut self, now: Time) {
        if let (None, Some(consistency)) = (&self.charter, self.init) {
            let (founder, founder_address) = (self.name.clone(), self.me.address);
            let id = ClusterId(self.rng.u64(..));
            self.charter = Some(Charter { id, consistency, founder, founder_address });
            self.me.id = Id::random(&mut self.rng);
            self.events.push_back(RingEvent::Founded(id));
        }
        // They may be up and only out of reach.
        for address in self.contacts.clone() {
            self.lose(now, address);
        }
        self.enter(now, Range::WHOLE, None);
    }
}
