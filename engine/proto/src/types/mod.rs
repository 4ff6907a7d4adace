//! The values that every layer speaks of. The crate's root exports them.

mod drop;
mod histogram;
mod id;
mod keys;
mod lease;
mod lineage;
mod load;
mod peer;
mod range;
mod standing;
mod time;
mod vitals;

pub use drop::{DropCounts, DropReason};
pub use histogram::Histogram;
pub use id::{Id, ParseIdError, Point};
pub use keys::Keys;
pub(crate) use keys::Span;
pub use lease::{Epoch, Served, Timing, TimingError};
pub use lineage::{Gain, Giver, Predecessor};
pub use load::{HotKey, KeyBytes, Load, Spot};
pub use peer::{
    ClusterId, Contact, Endpoint, Incarnation, Member, Name, NameError, Peer, Route, Session,
};
pub use range::Range;
pub use standing::{Consistency, Occupancy, Unready};
pub use time::Time;
pub use vitals::{Sickness, Vitals};
