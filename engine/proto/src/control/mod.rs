//! The control plane of one node. [`ring`], [`lease`] and [`tables`] are its three layers, the
//! files beside them are small parts that own their state, and [`Node`] wires all of them together.
//!
//! A driver hands a [`Node`] its inputs, takes its [`Actions`], and does what they say.

mod balance;
mod census;
mod chores;
mod config;
mod directory;
mod drain;
mod founding;
mod gauge;
mod givers;
#[cfg(test)]
mod golden;
mod handover;
mod health;
mod keeper;
pub mod lease;
mod liveness;
mod messages;
mod node;
mod origin;
mod outage;
mod placement;
mod ready;
mod release;
mod report;
pub mod ring;
mod rivals;
mod serving;
mod shards;
mod status;
mod stored;
mod survey;
pub mod tables;

pub use config::NodeConfig;
pub use drain::{Drain, DrainRefusal};
pub use founding::{Init, InitRefusal};
pub use messages::ControlMessage;
pub use node::Node;
pub use ready::Actions;
pub use report::{Event, Fatal};
pub use rivals::Rival;
pub use status::{Moves, Status};
pub use stored::Hints;
pub use survey::{Checkup, Finding};
