//! The ring layer: which keys each node intends to own. `docs/internals/design.md` states its rules.
//!
//! Every message carries its sender's range, and adjacent nodes settle their boundary again with
//! each heartbeat. So whatever is lost, late or crossed, the ranges come to tile the ring.
//!
//! [`Ring`] wires the parts together, and lends each the `desk`: this node's `profile`, its
//! `leaves`, and the way out for messages. A part's state changes only by its own methods.

mod boundaries;
mod coordinator;
mod departed;
mod desk;
mod directory;
mod farewell;
mod founding;
mod heirs;
mod join;
mod leave;
mod leaves;
mod locate;
mod merge;
mod message;
mod monitor;
mod neighbours;
mod profile;
mod spares;
mod transfers;

pub use coordinator::Ring;
pub use desk::RingEvent;
pub use directory::Directory;
pub use message::*;
pub use profile::{RingConfig, Standing};

use self::{
    boundaries::Boundaries,
    departed::{Departed, Departure},
    desk::{Desk, Post, Topic},
    founding::Election,
    heirs::Heirs,
    leaves::{Leaf, LeafSet},
    merge::Leads,
    neighbours::Neighbours,
    profile::Profile,
    spares::Spares,
};
use crate::control::{
    handover::{Handover, Move, Taker},
    liveness::{Diagnosis, Pace, Pulse, within},
    placement::{Gap, IdChooser, Side, id_with_prefix},
};
