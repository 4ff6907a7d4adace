//! What a node knows of the others, and the rules by which events change that.

mod contacts;
mod leaves;
mod offline;
pub mod saved;
mod store;
mod versions;
pub mod view;

pub use contacts::{Contacts, Sighting, bearing};
pub use store::{Change, Store, digests};
pub use versions::{Atlas, Effect, MemberEvent};
