//! Who should own which keys. All of it is arithmetic; `balance` asks the nodes and moves the keys.
//!
//! | Part | Works out |
//! |---|---|
//! | `ids`, `gap` | a joiner's ID, and where a boundary may lie between two IDs |
//! | `holding` | nothing: it is what a plan starts from, and what it orders |
//! | `curve`, `scale` | how much any keys weigh, and how much a node should carry |
//! | `line`, `shifts` | a row of nodes, and the least shifts that even it out |
//! | `relocations` | which nodes had better take another place |
//! | `plan`, `spread` | the orders of one round: for the balance, or for nodes that leave |

mod curve;
mod gap;
mod holding;
mod ids;
mod line;
mod plan;
mod relocations;
mod scale;
mod shifts;
mod spread;

pub use gap::{Gap, Side};
pub use holding::{Basis, Holding, Knot, Means, Step, Work};
pub use ids::{IdChooser, id_with_prefix};
pub use plan::plan;
pub use spread::spread;
