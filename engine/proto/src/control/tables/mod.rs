//! Routing tables: hints about who owns what, and the events that keep them fresh.
//!
//! [`Tables`] is the state machine, and [`Routes`](crate::snapshot::Routes) the snapshot that it
//! builds for the shards. Each module uses only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | `protocol` | what all nodes agree on: geometry, entries, events and messages |
//! | [`filter`] | the filter for a returning node |
//! | `atlas` | what this node knows, and the rules by which events change that |
//! | `exchange` | the budget, requests, and what the duties see and may order |
//! | `spread` | the duties that pass events on: flood, waves and tree |
//! | `upkeep` | the duties that fill a table and find its faults |
//! | `coordinator` | [`Tables`], which carries out the duties' errands |

mod atlas;
mod coordinator;
mod exchange;
pub mod filter;
mod protocol;
mod spread;
mod upkeep;

pub use atlas::{MemberEvent, saved::SavedTable};
pub use coordinator::Tables;
pub use exchange::burst_bytes;
pub use protocol::{config::*, geometry::*, message::*, news::*};
