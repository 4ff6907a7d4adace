//! What all nodes agree on: where tables lie, what they hold, and what they say to each other.

mod codec;
pub mod config;
pub mod geometry;
pub mod message;
pub mod news;

use std::ops::{Index, IndexMut};

pub use self::{config::*, geometry::*, message::*, news::*};
use crate::{
    limits::route::{HEADER_BYTES, RINGS_MAX},
    wire::form::{Form, Wire, encode},
};

/// One `T` for the base ring, and one for each rotated ring.
#[derive(Clone, Copy, Debug, Default)]
pub struct PerRing<T>(pub [T; RINGS_MAX as usize]);

impl<T: Default> PerRing<T> {
    /// Empties all but the first `rings`.
    pub fn keep(&mut self, rings: usize) {
        self.0[rings..].fill_with(T::default);
    }
}

impl<T> Index<u8> for PerRing<T> {
    type Output = T;
    fn index(&self, ring: u8) -> &T {
        &self.0[usize::from(ring)]
    }
}

impl<T> IndexMut<u8> for PerRing<T> {
    fn index_mut(&mut self, ring: u8) -> &mut T {
        &mut self.0[usize::from(ring)]
    }
}

/// The length of `value` on the wire.
pub fn encoded_bytes(value: &impl Form<Wire>) -> usize {
    encode(value).len()
}

/// The same in a datagram of its own.
pub fn datagram_bytes(value: &impl Form<Wire>) -> usize {
    HEADER_BYTES + encoded_bytes(value)
}
