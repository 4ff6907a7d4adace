//! The short form of positions on the wire. Boundaries mostly end in twelve zero bytes.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Id;

/// A position that travels without its trailing zero bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point(pub Id);

impl Serialize for Point {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.0.to_bytes();
        let length = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        serializer.serialize_bytes(&bytes[..length])
    }
}

impl<'de> Deserialize<'de> for Point {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Point, D::Error> {
        let short = <&[u8]>::deserialize(deserializer)?;
        let mut bytes = [0; Id::BYTES];
        let head = bytes.get_mut(..short.len());
        head.ok_or_else(|| de::Error::custom("a position has at most 20 bytes"))?
            .copy_from_slice(short);
        Ok(Point(Id::from_bytes(bytes)))
    }
}
