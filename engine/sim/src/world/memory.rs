//! The state of one shard's keys: for each, the number of its last message.

use std::collections::BTreeMap;

use ringway_proto::{
    Id,
    data::{Given, Keeper},
};

use crate::check::history::Found;

/// Few, so that listings take many pages.
const PAGE_KEYS: usize = 3;

#[derive(Default)]
pub(super) struct Memory {
    states: BTreeMap<Id, (Vec<u8>, usize)>,
    gives: u32,
}

/// The bytes of a state. Most are small, and some take many packets and several parts.
fn saved(number: usize) -> Vec<u8> {
    let rng = &mut fastrand::Rng::with_seed(number as u64);
    let most = if rng.u8(..40) == 0 { 50_000 } else { 200 };
    let mut bytes = vec![0; rng.usize(8..most)];
    rng.fill(&mut bytes);
    bytes[..8].copy_from_slice(&(number as u64).to_le_bytes());
    bytes
}

impl Memory {
    /// Starts the call for message `number`.
    pub fn visit(&mut self, key: &[u8], number: usize, is_lost: bool) -> Found {
        match self.states.insert(Id::of_key(key), (key.into(), number)) {
            Some((_, last)) => Found::After(last),
            None if is_lost => Found::Lost,
            None => Found::Nothing,
        }
    }

    /// As [`Keeper::give`], but never busy.
    pub fn take(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        self.states.remove(&Id::of_key(key)).map(|(_, last)| saved(last))
    }
}

impl Keeper for Memory {
    fn list(&mut self, cursor: u64, visit: &mut dyn FnMut(&[u8])) -> u64 {
        let mut rest = self.states.range(Id::from_prefix(cursor)..);
        rest.by_ref().take(PAGE_KEYS).for_each(|(_, (key, _))| visit(key));
        rest.next().map_or(0, |(id, _)| id.prefix())
    }

    fn give(&mut self, key: &[u8], out: &mut Vec<u8>) -> Given {
        self.gives += 1;
        if self.gives.is_multiple_of(5) {
            return Given::Busy;
        }
        self.take(key).map_or(Given::Nothing, |state| {
            out.extend(state);
            Given::State
        })
    }

    fn restore(&mut self, key: &[u8], state: &[u8]) -> bool {
        let number = u64::from_le_bytes(*state.first_chunk().expect("a whole state")) as usize;
        assert!(state == saved(number), "a state has changed on its way");
        self.states.insert(Id::of_key(key), (key.into(), number));
        true
    }

    fn forget(&mut self, key: &[u8]) {
        self.states.remove(&Id::of_key(key));
    }
}
