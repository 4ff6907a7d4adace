//! Which calls must wait for earlier ones of their key. A flow keeps its own order, so this is
//! empty unless a call is parked, or is somewhere that the next for its key would not follow.

use std::collections::BTreeMap;

#[derive(Default)]
struct Held {
    parked: u32,
    /// Calls under way that a later one could overtake.
    ahead: u32,
    /// The last look at the parked calls that left one of these behind.
    stopped_in: u64,
}

#[derive(Default)]
pub(super) struct KeyOrder(BTreeMap<u128, Held>);

impl KeyOrder {
    /// Whether a new call must be parked.
    #[inline]
    pub fn holds(&self, key: u128) -> bool {
        !self.0.is_empty() && self.0.contains_key(&key)
    }

    /// Whether a parked call must stay, in a `look` that takes them oldest first.
    pub fn stops(&self, key: u128, look: u64) -> bool {
        self.0.get(&key).is_some_and(|held| held.ahead > 0 || held.stopped_in == look)
    }

    pub fn stop(&mut self, key: u128, look: u64) {
        self.0.entry(key).or_default().stopped_in = look;
    }

    pub fn park(&mut self, key: u128) {
        self.0.entry(key).or_default().parked += 1;
    }

    pub fn unpark(&mut self, key: u128) {
        self.release(key, |held| held.parked -= 1);
    }

    pub fn put_ahead(&mut self, key: u128) {
        self.0.entry(key).or_default().ahead += 1;
    }

    /// Returns whether a parked call may have waited for that.
    pub fn clear_ahead(&mut self, key: u128) -> bool {
        self.release(key, |held| held.ahead -= 1)
    }

    fn release(&mut self, key: u128, change: impl FnOnce(&mut Held)) -> bool {
        let held = self.0.get_mut(&key).expect("the key is held");
        change(held);
        let (parked, ahead) = (held.parked, held.ahead);
        if parked + ahead == 0 {
            self.0.remove(&key);
        }
        parked > 0 && ahead == 0
    }
}
