//! Who should own how much of the ring.

mod gap;

pub use gap::{Gap, Side};
