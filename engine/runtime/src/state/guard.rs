//! Keeps a panic in a handler's care of its state from ending the shard.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ringway_proto::Served;

use crate::{Given, Handler, Keeper};

pub(crate) struct Guarded(pub Box<dyn Handler>);

impl Guarded {
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn Keeper) -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(|| self.0.keeper().map(call))).ok().flatten()
    }
}

impl Keeper for Guarded {
    // Not guarded: keys that are neither listed nor forgotten would stay behind, and be stale later.
    fn list(&mut self, cursor: u64, visit: &mut dyn FnMut(&[u8])) -> u64 {
        self.0.keeper().map_or(0, |keeper| keeper.list(cursor, visit))
    }

    fn forget(&mut self, key: &[u8]) {
        self.0.keeper().into_iter().for_each(|keeper| keeper.forget(key));
    }

    fn give(&mut self, key: &[u8], out: &mut Vec<u8>) -> Given {
        self.call(|keeper| keeper.give(key, out)).unwrap_or_else(|| {
            self.forget(key);
            Given::Failed
        })
    }

    fn restore(&mut self, key: &[u8], state: &[u8]) -> bool {
        self.call(|keeper| keeper.restore(key, state)).unwrap_or(false)
    }

    fn prefetch(&mut self, keys: &[&[u8]]) {
        self.call(|keeper| keeper.prefetch(keys));
    }

    fn set_live(&mut self, live: &[Served]) {
        self.call(|keeper| keeper.set_live(live));
    }
}
