//! A map that never holds its shard up, however many keys it has.

use std::{fmt, hash::BuildHasher, hint::black_box};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Given, Keeper, State};

/// With ten million keys, one of them grows or is listed in well under a millisecond.
const SEGMENTS: usize = 1024;

/// A listing takes in segments until it has shown this many keys.
const PAGE_KEYS: usize = 256;

const PREFETCH_KEYS: usize = 32;

const SHORT_KEY_BYTES: usize = 22;

/// Most keys are short, and comparing those then reads no other memory.
enum Key {
    Short(u8, [u8; SHORT_KEY_BYTES]),
    Long(Box<[u8]>),
}

impl Key {
    fn new(key: &[u8]) -> Key {
        let mut short = [0; SHORT_KEY_BYTES];
        match short.get_mut(..key.len()) {
            Some(start) => start.copy_from_slice(key),
            None => return Key::Long(key.into()),
        }
        Key::Short(key.len() as u8, short)
    }

    /// Two words cover the commonest lengths, for less than a call of `memcmp` costs.
    #[inline]
    fn is(&self, key: &[u8]) -> bool {
        let ends =
            |bytes: &[u8]| (bytes.first_chunk::<8>().copied(), bytes.last_chunk::<8>().copied());
        match self.bytes() {
            own if own.len() == key.len() && (8..=16).contains(&key.len()) => {
                ends(own) == ends(key)
            }
            own => own == key,
        }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Key::Short(length, bytes) => &bytes[..usize::from(*length)],
            Key::Long(bytes) => bytes,
        }
    }
}

/// A hash map from keys to their state, which grows, shrinks and is handed over a small part at a
/// time. Return it from [`Handler::keeper`](crate::Handler::keeper), and its values move with their
/// keys.
///
/// ```
/// use ringway::{Handler, Keeper, Message, StateMap};
///
/// /// Remembers each key's last payload. An empty one removes it.
/// struct Notes(StateMap<Vec<u8>>);
///
/// impl Handler for Notes {
///     fn handle(&mut self, message: Message) {
///         let before = match message.payload() {
///             _ if message.is_broadcast() => None,
///             [] => self.0.remove(message.key()),
///             note => self.0.insert(message.key(), note.to_vec()),
///         };
///         message.reply(before.unwrap_or_default());
///     }
///
///     fn keeper(&mut self) -> Option<&mut dyn Keeper> {
///         Some(&mut self.0)
///     }
/// }
/// ```
pub struct StateMap<V> {
    segments: Box<[HashTable<(Key, V)>; SEGMENTS]>,
    hasher: RandomState,
}

/// Alike on every node, so that a map that is handed over fills one segment at a time.
#[inline]
fn segment_of(key: &[u8]) -> usize {
    xxh3_64(key) as usize % SEGMENTS
}

impl<V> StateMap<V> {
    /// An empty map.
    pub fn new() -> StateMap<V> {
        let segments = Box::new(std::array::from_fn(|_| HashTable::new()));
        StateMap { segments, hasher: RandomState::default() }
    }

    /// How many keys it has.
    pub fn len(&self) -> usize {
        self.segments.iter().map(HashTable::len).sum()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.segments.iter().all(HashTable::is_empty)
    }

    /// A key's value.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&V> {
        let segment = &self.segments[segment_of(key)];
        segment.find(self.hasher.hash_one(key), |it| it.0.is(key)).map(|it| &it.1)
    }

    /// A key's value, to change.
    #[inline]
    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut V> {
        let segment = &mut self.segments[segment_of(key)];
        segment.find_mut(self.hasher.hash_one(key), |it| it.0.is(key)).map(|it| &mut it.1)
    }

    /// A key's value, which `make` gives if it has none.
    #[inline]
    pub fn get_or_insert_with(&mut self, key: &[u8], make: impl FnOnce() -> V) -> &mut V {
        let (segment, hasher) = (&mut self.segments[segment_of(key)], &self.hasher);
        let hash = hasher.hash_one(key);
        let entry = match segment.find_entry(hash, |it| it.0.is(key)) {
            Ok(found) => found,
            Err(absent) => absent
                .into_table()
                .insert_unique(hash, (Key::new(key), make()), |it| hasher.hash_one(it.0.bytes())),
        };
        &mut entry.into_mut().1
    }

    /// Sets a key's value, and returns the one before.
    pub fn insert(&mut self, key: &[u8], value: V) -> Option<V> {
        let mut value = Some(value);
        let place = self.get_or_insert_with(key, || value.take().expect("it is made once"));
        value.map(|value| std::mem::replace(place, value))
    }

    /// Removes a key, and returns its value.
    pub fn remove(&mut self, key: &[u8]) -> Option<V> {
        let (segment, hash) = (&mut self.segments[segment_of(key)], self.hasher.hash_one(key));
        let ((_, value), _) = segment.find_entry(hash, |it| it.0.is(key)).ok()?.remove();
        shrink(segment, &self.hasher);
        Some(value)
    }

    /// Every key with its value, in no order. The shard waits until the last.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &V)> {
        self.segments.iter().flatten().map(|(key, value)| (key.bytes(), value))
    }

    /// Removes the keys that are not to be kept. The shard waits until the last.
    pub fn retain(&mut self, mut keep: impl FnMut(&[u8], &mut V) -> bool) {
        for segment in self.segments.iter_mut() {
            segment.retain(|(key, value)| keep(key.bytes(), value));
            shrink(segment, &self.hasher);
        }
    }

    /// Brings these keys' entries into the processor's cache, as [`Keeper::prefetch`] does. The
    /// reads do not depend on each other, so their misses overlap.
    pub fn prefetch(&self, keys: &[&[u8]]) {
        for keys in keys.chunks(PREFETCH_KEYS) {
            let mut places = [(0, 0); PREFETCH_KEYS];
            for (place, key) in places.iter_mut().zip(keys) {
                *place = (segment_of(key), self.hasher.hash_one(key));
            }
            let is_short = |&(segment, hash): &(usize, u64)| {
                let entry = self.segments[segment % SEGMENTS].find(hash, |_| true);
                entry.is_some_and(|it| matches!(it.0, Key::Short(..)))
            };
            black_box(places[..keys.len()].iter().filter(|place| is_short(place)).count());
        }
    }

    /// Shows some of the keys, as [`Keeper::list`] does.
    pub fn list(&self, cursor: u64, visit: &mut dyn FnMut(&[u8])) -> u64 {
        let mut shown = 0;
        for (next, segment) in (1..).zip(self.segments.iter()).skip(cursor as usize) {
            segment.iter().for_each(|(key, _)| visit(key.bytes()));
            shown += segment.len();
            if shown >= PAGE_KEYS {
                return next;
            }
        }
        0
    }
}

fn shrink<V>(segment: &mut HashTable<(Key, V)>, hasher: &RandomState) {
    if segment.len() < segment.capacity() / 8 {
        segment.shrink_to(2 * segment.len(), |it| hasher.hash_one(it.0.bytes()));
    }
}

impl<V: State> Keeper for StateMap<V> {
    fn list(&mut self, cursor: u64, visit: &mut dyn FnMut(&[u8])) -> u64 {
        StateMap::list(self, cursor, visit)
    }

    fn give(&mut self, key: &[u8], out: &mut Vec<u8>) -> Given {
        self.remove(key).map_or(Given::Nothing, |value| {
            value.save(out);
            Given::State
        })
    }

    fn restore(&mut self, key: &[u8], state: &[u8]) -> bool {
        V::restore(state).map(|value| self.insert(key, value)).is_some()
    }

    fn forget(&mut self, key: &[u8]) {
        self.remove(key);
    }

    fn prefetch(&mut self, keys: &[&[u8]]) {
        StateMap::prefetch(self, keys);
    }
}

impl<V> Default for StateMap<V> {
    fn default() -> StateMap<V> {
        StateMap::new()
    }
}

impl<V> fmt::Debug for StateMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateMap").field("len", &self.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_another_map_and_a_listing_outlasts_changes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (StateMap::new(), BTreeMap::new());
        for value in 0..60_000u64 {
            let key = rng.u16(..9000).to_string().repeat(rng.usize(..8)).into_bytes();
            match rng.u8(..3) {
                0 => assert_eq!(map.remove(&key), model.remove(&key)),
                _ => assert_eq!(map.insert(&key, value), model.insert(key.clone(), value)),
            }
            assert_eq!(map.get(&key), model.get(&key));
        }
        assert_eq!(map.len(), model.len());

        let (mut cursor, mut pages) = (Some(0), 0);
        while let Some(at) = cursor {
            let mut keys = Vec::new();
            cursor = Some(map.list(at, &mut |key| keys.push(key.to_vec()))).filter(|&it| it != 0);
            keys.iter().for_each(|key| assert_eq!(map.remove(key), model.remove(key)));
            pages += 1;
        }
        assert!(model.is_empty() && map.is_empty() && pages > 50);
    }
}
