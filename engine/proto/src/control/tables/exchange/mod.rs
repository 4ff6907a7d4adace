//! How the duties reach the atlas and other nodes. Each reads a [`Scene`] and gives [`Errand`]s.

mod budget;
mod courier;
mod errand;
mod lookup;
mod scene;

pub use budget::{Budget, TokenBucket, burst_bytes};
pub use courier::{Concluded, Courier};
pub use errand::{Branch, Errand, Offer, Purpose, Silence};
pub use lookup::{Finding, Goal, Lookup, known_around};
pub use scene::Scene;
