//! Who may serve which range, and until when.
//!
//! Each node leases the keys that it intends to own from a quorum of arbiters, which run inside
//! ordinary nodes and replace one another. `docs/internals/leases.md` states the rules cited here.
//!
//! [`Fence`] wires the parts together, and lends each the `office`. Every node is a `holder`. As
//! a seat it is also a `grantor`, a `relay` of renewals and a member of the `council`.

mod beat;
mod council;
mod fence;
mod grantor;
mod holder;
mod holds;
mod lineage;
mod message;
mod office;
mod panel;
mod plan;
mod recovery;
mod relay;
mod roster;
mod state;
mod tenures;

use std::hash::{Hash, Hasher};

pub use fence::{Fence, Hint};
pub use lineage::{Holding, Past, Term};
pub use message::*;
pub use office::{Identity, Seating};
pub use recovery::RecoverError;
pub use roster::{Arbiter, Ballot, Roster, RosterNumber, Seat};
pub use state::FenceState;

/// Hashable, so that a model checker can tell states apart.
#[derive(Clone, Debug)]
struct Dice(fastrand::Rng);

impl Dice {
    fn new(seed: u64) -> Dice {
        Dice(fastrand::Rng::with_seed(seed))
    }
}

impl Hash for Dice {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.get_seed().hash(hasher);
    }
}
