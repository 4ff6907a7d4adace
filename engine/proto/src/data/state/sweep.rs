//! Drops stale state, a slice at a time.

use super::{export::Supply, listing::Scan};
use crate::{
    Id, Keys, Time,
    limits::state::{BUSY_RETRY, SLICE_KEYS},
};

pub(super) struct Sweep {
    pub keys: Keys,
    listing: Scan,
}

impl Sweep {
    pub fn new(keys: Keys) -> Sweep {
        Sweep { keys, listing: Scan::default() }
    }

    /// Says when to come again, unless it is over.
    pub fn advance(&mut self, Supply { scene, store, imports }: &mut Supply) -> Option<Time> {
        let mut looked_at = 0;
        while looked_at < SLICE_KEYS {
            if !store.has_room(scene) {
                return Some(scene.now + BUSY_RETRY);
            } else if self.listing.needs_page() {
                let listed = store.list(scene, &mut self.listing, |id| self.keys.contains(id));
                let Some(seen) = listed else { return Some(Time::NEVER) };
                looked_at += 1 + seen / 16;
                continue;
            }
            let key = self.listing.next_key()?;
            let id = Id::of_key(key);
            if !imports.open.iter().any(|import| import.has_brought(id)) {
                store.forget(scene, (id, key));
            }
            looked_at += 1;
        }
        Some(scene.now)
    }
}
