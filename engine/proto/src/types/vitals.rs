//! What a shard tells the control plane.

use std::sync::Arc;

use crate::{Epoch, Keys, Load};

/// Why a node cannot do its keys' work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Sickness {
    /// No neighbour answers on the data port.
    #[error("no other node can be reached through the data port")]
    DataPortCut,
    /// One call keeps a shard, or the attached application, from all others.
    #[error("a handler call does not return, and holds up all others")]
    HandlerStuck,
    /// The handler takes calls for many keys, and answers none.
    #[error("the handler has answered no call for 5 s")]
    CallsHang,
    /// Nothing listens where gateway traffic leaves.
    #[error("the server at the forward-to address refuses datagrams")]
    ServerRefuses,
}

/// The state of one shard, sent whenever it changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vitals {
    /// Its snapshot. It starts no call under an earlier one.
    pub serial: u64,
    /// Covers the keys that this snapshot does not serve and whose calls still run (M1).
    pub finishing: Keys,
    /// It has a new application, which gets keys only under epochs above this one.
    pub spent_epoch: Epoch,
    /// The keys whose calls have come to nothing, if the handler answers none.
    pub stalled_keys: usize,
    /// The handler has answered lately, so it is only slow if calls stall at another shard.
    pub is_answering: bool,
    /// It has state that another node is taking, or would ask for if this one left.
    pub has_state_to_give: bool,
    /// How many messages it has passed to other nodes. A change in this alone is not sent.
    pub forwarded: u64,
    /// What else is wrong.
    pub sickness: Option<Sickness>,
    /// Its keys may be moved for balance alone, since their handler loses nothing by that.
    pub is_movable: bool,
    /// Its latest measurement, which is repeated until there is another. The shard reuses the
    /// memory, so copy what should last.
    pub load: Option<Arc<Load>>,
}
