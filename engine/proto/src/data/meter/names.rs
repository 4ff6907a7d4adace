//! The names of the keys that are sampled most, kept by the Space-Saving rule of Metwally and
//! others: a newcomer takes the place and the weight of the lightest.

use crate::{Id, KeyBytes, data::queue::Lanes, limits::load::NAMED_KEYS_MAX};

pub(super) struct Names {
    /// Positions and weights, apart from the names so that a search reads little.
    weights: Vec<(u64, u64)>,
    keys: Vec<Option<KeyBytes>>,
    /// A late answer has only its key's ID, so the next message of these lanes is looked at.
    wanted: Lanes,
}

impl Names {
    pub fn new() -> Names {
        Names {
            weights: Vec::with_capacity(NAMED_KEYS_MAX),
            keys: Vec::with_capacity(NAMED_KEYS_MAX),
            wanted: Lanes::default(),
        }
    }

    fn place_of(&self, position: u64) -> Option<usize> {
        self.weights.iter().position(|&(known, _)| known == position)
    }

    #[cold]
    pub fn note(&mut self, id: Id, key: Option<&[u8]>, weight: u64) {
        let place = self.place_of(id.prefix()).unwrap_or_else(|| self.make_room(id.prefix()));
        self.weights[place].1 += weight;
        if self.keys[place].is_none() {
            self.keys[place] = key.map(KeyBytes::new);
            self.wanted.set(id, key.is_none() || self.wanted.has(id));
        }
    }

    fn make_room(&mut self, position: u64) -> usize {
        if self.weights.len() < NAMED_KEYS_MAX {
            self.weights.push((position, 0));
            self.keys.push(None);
            return self.weights.len() - 1;
        }
        let lightest = (0..NAMED_KEYS_MAX).min_by_key(|&place| self.weights[place].1).unwrap_or(0);
        (self.weights[lightest].0, self.keys[lightest]) = (position, None);
        lightest
    }

    /// Takes the name of a key whose answer comes later, if that is wanted.
    #[inline]
    pub fn learn(&mut self, id: Id, key: &[u8]) {
        if self.wanted.has(id) {
            self.wanted.set(id, false);
            if let Some(place) = self.place_of(id.prefix()) {
                self.keys[place] = Some(KeyBytes::new(key));
            }
        }
    }

    pub fn get(&self, position: u64) -> Option<KeyBytes> {
        self.keys[self.place_of(position)?]
    }

    /// Lets keys that have cooled make way.
    pub fn fade(&mut self) {
        self.weights.iter_mut().for_each(|(_, weight)| *weight /= 4);
    }
}
