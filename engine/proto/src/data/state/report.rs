//! What a shard tells people about the state that it moves.

use std::{net::SocketAddr, time::Duration};

use crate::{Keys, data::scene::ShardScene, limits::state::LOST_SPANS_MAX};

/// Why state is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateLoss {
    /// No process is known to have served the keys last.
    #[error("its last owner has crashed or is cut off")]
    OwnerGone,
    /// The giver stopped answering midway.
    #[error("the node that had it fell silent")]
    GiverSilent,
    /// The taker stopped answering midway.
    #[error("the node that was taking it fell silent")]
    TakerSilent,
    /// The application fell silent, or gave way to one that keeps no state.
    #[error("the application that had it is gone")]
    ApplicationGone,
    /// The keys were given up, and nobody asked for their state.
    #[error("no handler was left to take it")]
    NoTaker,
    /// One key's state is over the limit.
    #[error("it is over the limit of 1 MiB for one key")]
    TooLarge,
    /// The handler failed to save one key's state.
    #[error("the handler could not save it")]
    Unsaved,
    /// The handler failed to restore one key's state.
    #[error("the handler could not restore it")]
    Unusable,
    /// One key stayed busy.
    #[error("the handler did not give it up within 10 s")]
    Busy,
}

/// The other side of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    /// The node with this data address.
    Node(SocketAddr),
    /// The application before the present one.
    Application,
}

/// How much state has moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moved {
    /// Keys that had state.
    pub keys: u64,
    /// The bytes of their state.
    pub bytes: u64,
}

impl Moved {
    pub(super) fn add(&mut self, state: &[u8]) {
        self.keys += 1;
        self.bytes += state.len() as u64;
    }
}

/// News of one shard's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateEvent<'a> {
    /// It has begun to take state.
    Taking(Party),
    /// It has all of that, after this long.
    Taken(Party, Moved, Duration),
    /// Another node has all that it asked for, after this long.
    Given(Party, Moved, Duration),
    /// The state of these keys is gone.
    Lost(&'a Keys, StateLoss),
    /// The state of this key is gone.
    KeyLost(&'a [u8], StateLoss),
}

/// What a shard has done with state since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateCounters {
    /// What it has given to other nodes.
    pub given: Moved,
    /// What it has taken from other nodes and from earlier applications.
    pub taken: Moved,
    /// Keys that it has asked for ahead of the others.
    pub fetched: u64,
    /// How often state was lost, of one key or of a range.
    pub losses: u64,
    /// The transfers that are under way now.
    pub transfers: u64,
}

/// The keys that may have had state which is gone. The set only grows, and travels with the keys:
/// nothing shows that a key has had none.
#[derive(Default)]
pub(super) struct Losses {
    keys: Keys,
    changes: u64,
}

impl Losses {
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Takes note of a loss that is no news to people.
    pub fn note(&mut self, scene: &mut ShardScene, keys: &Keys) {
        if !keys.without(&self.keys).is_empty() {
            self.keys = self.keys.union(keys).coarsened(LOST_SPANS_MAX);
            self.changes += 1;
            scene.host.set_lost(&self.keys);
        }
    }

    pub fn report(&mut self, scene: &mut ShardScene, keys: &Keys, why: StateLoss) {
        self.note(scene, keys);
        announce(scene, keys, why);
    }

    pub fn report_key(&mut self, scene: &mut ShardScene, key: &[u8], why: StateLoss) {
        self.note(scene, &Keys::from_iter([crate::Id::of_key(key)]));
        scene.counters.state.losses += 1;
        scene.host.state_event(StateEvent::KeyLost(key, why));
    }
}

/// Tells people of a loss.
pub(super) fn announce(scene: &mut ShardScene, keys: &Keys, why: StateLoss) {
    if !keys.is_empty() {
        scene.counters.state.losses += 1;
        scene.host.state_event(StateEvent::Lost(keys, why));
    }
}
