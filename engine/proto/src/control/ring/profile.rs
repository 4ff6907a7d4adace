//! Who this node is, and what it has been told of itself.

use super::{Charter, Leaf, LeafSet};
use crate::{Consistency, Id, Member, Name, Peer, Range, Timing, Unready};

/// How the node stands with the arbiters. All is false where keys are not leased.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// A majority of them has just answered.
    pub has_quorum: bool,
    /// None has for a whole lease.
    pub is_deaf: bool,
    /// This node is one of them.
    pub is_arbiter: bool,
    /// The cluster's lease.
    pub timing: Option<Timing>,
}

/// Who a node is when it starts.
#[derive(Clone, Debug)]
pub struct RingConfig {
    /// The node. Its ID counts only if `has_id`.
    pub me: Peer,
    /// Whether it has joined before.
    pub has_id: bool,
    /// Its name.
    pub name: Name,
    /// Its cluster, if it has one.
    pub charter: Option<Charter>,
    /// Its range before the restart.
    pub wish: Option<Range>,
    /// Seeds every random choice.
    pub seed: u64,
}

/// The facts that every part may read, and none may change.
#[derive(Debug)]
pub struct Profile {
    pub peer: Peer,
    pub has_id: bool,
    pub name: Name,
    pub charter: Option<Charter>,
    pub wish: Option<Range>,
    /// The kind of cluster to found if it has none and finds none.
    pub init: Option<Consistency>,
    pub standing: Standing,
    pub quitting: bool,
    /// Why the node must own no keys, if it must not.
    pub inability: Option<Unready>,
    /// Why it gives up its range, to look for a ring again.
    pub withdrawal: Option<Unready>,
    /// The keys that it gives up its range for.
    pub destination: Option<Range>,
    /// Where its heirs are to meet, if it has a say in that.
    pub cut: Option<Id>,
}

impl Profile {
    pub fn new(RingConfig { me: peer, has_id, name, charter, wish, .. }: RingConfig) -> Profile {
        let (init, inability, withdrawal) = (None, None, None);
        let (standing, quitting) = (Standing::default(), false);
        Profile {
            peer,
            has_id,
            name,
            charter,
            wish,
            init,
            standing,
            quitting,
            inability,
            withdrawal,
            destination: None,
            cut: None,
        }
    }

    pub fn is_leased(&self) -> bool {
        self.charter.as_ref().is_some_and(Charter::is_leased)
    }

    pub fn with_range(&self, range: Range) -> Member {
        Member { peer: self.peer, name: self.name.clone(), range }
    }

    /// Why the node is out of the ring or on its way out, if it is.
    pub fn absence(&self, is_member: bool, leaves: &LeafSet) -> Option<Unready> {
        // Of several nodes that cannot own keys, the lowest keeps the ring for those that will.
        let takes_over = |leaf: &Leaf| leaf.is_able || leaf.peer().session < self.peer.session;
        (self.quitting.then_some(Unready::Leaving))
            .or(self.inability.filter(|_| !is_member || leaves.iter().any(takes_over)))
            .or(self.withdrawal)
            .or(self.destination.filter(|_| is_member).map(|_| Unready::Moving))
            .or((!is_member).then_some(Unready::Joining))
    }
}
