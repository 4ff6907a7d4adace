//! Positions on the 160-bit ring.

use std::{fmt, ops, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A position on the ring, or a clockwise distance. Arithmetic wraps at 2^160.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    // Most significant first, so that the derived order is numeric.
    high: u64,
    middle: u64,
    low: u32,
}

impl Id {
    /// The width of an ID in bits.
    pub const BITS: u32 = 160;
    /// The width of an ID in bytes.
    pub const BYTES: usize = 20;
    /// The lowest ID.
    pub const ZERO: Id = Id::from_parts(0, 0);
    /// The smallest step.
    pub const ONE: Id = Id::from_parts(0, 1);
    /// The highest ID.
    pub const MAX: Id = Id::from_parts(u128::MAX, u32::MAX);

    /// Builds an ID from its upper 128 and lower 32 bits.
    #[inline]
    pub const fn from_parts(upper: u128, low: u32) -> Id {
        Id { high: (upper >> 64) as u64, middle: upper as u64, low }
    }

    /// The lowest ID whose top 64 bits are `prefix`.
    #[inline]
    pub const fn from_prefix(prefix: u64) -> Id {
        Id { high: prefix, middle: 0, low: 0 }
    }

    /// Where a key lives: its XXH3-128 in the high bits.
    #[inline]
    pub fn of_key(key: &[u8]) -> Id {
        Id::from_parts(xxhash_rust::xxh3::xxh3_128(key), 0)
    }

    /// The top 64 bits.
    #[inline]
    pub const fn prefix(self) -> u64 {
        self.high
    }

    /// The top 128 bits, which is all of a key's ID.
    #[inline]
    pub const fn upper(self) -> u128 {
        (self.high as u128) << 64 | self.middle as u128
    }

    /// The first key at or after this ID, as [`Id::upper`] gives it.
    pub(crate) fn next_key(self) -> u128 {
        (self + Id::from_parts(0, u32::MAX)).upper()
    }

    /// Reads a big-endian ID.
    pub fn from_bytes(bytes: [u8; Id::BYTES]) -> Id {
        let [upper @ .., a, b, c, d] = bytes;
        Id::from_parts(u128::from_be_bytes(upper), u32::from_be_bytes([a, b, c, d]))
    }

    /// The ID in big-endian order.
    pub fn to_bytes(self) -> [u8; Id::BYTES] {
        let mut bytes = [0; Id::BYTES];
        bytes[..16].copy_from_slice(&self.upper().to_be_bytes());
        bytes[16..].copy_from_slice(&self.low.to_be_bytes());
        bytes
    }

    /// The ID as a share of the ring, from 0 to 1.
    pub fn fraction(self) -> f64 {
        self.upper() as f64 / 2f64.powi(128)
    }
}

// The arithmetic of placing and routing. `ringway` exports `Id`, and this is no part of its API.
#[doc(hidden)]
impl Id {
    /// A uniformly drawn ID.
    pub fn random(rng: &mut fastrand::Rng) -> Id {
        Id::from_parts(rng.u128(..), rng.u32(..))
    }

    /// The clockwise distance from here to `other`.
    #[inline]
    pub fn distance_to(self, other: Id) -> Id {
        other - self
    }

    /// The distance to `other` the shorter way round.
    #[inline]
    pub fn distance(self, other: Id) -> Id {
        (other - self).min(self - other)
    }

    /// Half way clockwise to `other`, rounded down. From an ID to itself is a full turn.
    pub fn midpoint(self, other: Id) -> Id {
        if self == other { self.flip_bit(0) } else { self + ((other - self) >> 1) }
    }

    /// Where the range of `next` starts if it splits the gap evenly with this node.
    ///
    /// The result is past `self` and at most `next`. It keeps only the midpoint's top 64 bits
    /// where that stays in the gap, so that routing tables can store and send it short.
    pub fn boundary(self, next: Id) -> Id {
        let midpoint = self.midpoint(next);
        let short = Id::from_prefix(midpoint.high);
        [short, midpoint]
            .into_iter()
            .find(|&point| point != self && point - self <= midpoint - self)
            .unwrap_or(next)
    }

    /// How many leading bits two IDs share.
    #[inline]
    pub fn shared_prefix(self, other: Id) -> u32 {
        match self.upper() ^ other.upper() {
            0 => 128 + (self.low ^ other.low).leading_zeros(),
            differing => differing.leading_zeros(),
        }
    }

    /// The ID with all but its first `bits` bits cleared.
    pub fn truncate(self, bits: u32) -> Id {
        let rest = Id::BITS.saturating_sub(bits);
        (self >> rest) << rest
    }

    /// The ID with one bit inverted; bit 0 is the most significant.
    pub fn flip_bit(self, bit: u32) -> Id {
        self ^ (Id::from_prefix(1 << 63) >> bit)
    }

    /// Moves the last `bits` bits to the front.
    pub fn rotate_right(self, bits: u32) -> Id {
        let bits = bits % Id::BITS;
        (self >> bits) ^ (self << (Id::BITS - bits))
    }

    /// Moves the first `bits` bits to the end.
    pub fn rotate_left(self, bits: u32) -> Id {
        self.rotate_right(Id::BITS - bits % Id::BITS)
    }
}

impl ops::Add for Id {
    type Output = Id;
    #[inline]
    fn add(self, other: Id) -> Id {
        let (low, carry) = self.low.overflowing_add(other.low);
        Id::from_parts(self.upper().wrapping_add(other.upper()).wrapping_add(carry.into()), low)
    }
}

impl ops::Sub for Id {
    type Output = Id;
    #[inline]
    fn sub(self, other: Id) -> Id {
        let (low, borrow) = self.low.overflowing_sub(other.low);
        Id::from_parts(self.upper().wrapping_sub(other.upper()).wrapping_sub(borrow.into()), low)
    }
}

impl ops::BitXor for Id {
    type Output = Id;
    #[inline]
    fn bitxor(self, other: Id) -> Id {
        Id::from_parts(self.upper() ^ other.upper(), self.low ^ other.low)
    }
}

impl ops::Shr<u32> for Id {
    type Output = Id;
    #[inline]
    fn shr(self, bits: u32) -> Id {
        let upper = self.upper();
        let low = match bits.checked_sub(32) {
            Some(past_low) => upper.unbounded_shr(past_low),
            None => (upper << 32 | u128::from(self.low)) >> bits,
        };
        Id::from_parts(upper.unbounded_shr(bits), low as u32)
    }
}

impl ops::Shl<u32> for Id {
    type Output = Id;
    #[inline]
    fn shl(self, bits: u32) -> Id {
        let low = u128::from(self.low);
        let carried = match bits.checked_sub(32) {
            Some(past_low) => low.unbounded_shl(past_low),
            None => low >> (32 - bits),
        };
        Id::from_parts(self.upper().unbounded_shl(bits) | carried, self.low.unbounded_shl(bits))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.to_bytes()))
    }
}

/// Short, for traces.
impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.8}")
    }
}

/// A position that travels without its trailing zero bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point(pub Id);

/// The text was not an ID.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("an ID is 40 hex digits")]
pub struct ParseIdError;

impl FromStr for Id {
    type Err = ParseIdError;
    fn from_str(text: &str) -> Result<Id, ParseIdError> {
        hex::FromHex::from_hex(text).map(Id::from_bytes).map_err(|_| ParseIdError)
    }
}

/// 40 hex digits in text formats, 20 bytes in binary ones.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.to_bytes().serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Id, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            Deserialize::deserialize(deserializer).map(Id::from_bytes)
        }
    }
}
