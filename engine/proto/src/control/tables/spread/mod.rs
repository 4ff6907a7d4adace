//! Passing events to all of a region: by flood, or gathered into waves that go down a tree.

mod backlog;
mod flood;
mod tree;
mod waves;

pub use flood::{Flood, RELAY_RESERVE};
pub use tree::{Tree, pass_to_newcomer, take_over};
pub use waves::{WAVE_COST_FACTOR, WAVE_SHARE, Waves};
