//! The two files of a data directory.
//!
//! Each is an 8-byte magic, a little-endian 32-bit format number, a postcard body, and the
//! little-endian XXH3-64 of all that. A released format must open in every later release, so a
//! change to any type below needs a new number and a migration.

use std::net::SocketAddr;

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

use super::{Fatal, origin::Past};
use crate::{
    ClusterId, Id, Name, Range,
    control::{lease::FenceState, ring::Charter},
};

const FORMAT: u32 = 1;

/// What a node must not forget.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub cluster_name: Name,
    pub charter: Charter,
    /// Saved once the node has joined under it.
    pub id: Option<Id>,
    /// Orders this node's announcements across restarts.
    pub start_count: u32,
    pub fence: Option<FenceState>,
    /// The files of 0.1.0 end before this, and that release ignores it.
    #[serde(deserialize_with = "default_if_absent")]
    pub past: Past,
}

fn default_if_absent<'de, D: Deserializer<'de>>(rest: D) -> Result<Past, D::Error> {
    Ok(Past::deserialize(rest).unwrap_or_default())
}

/// What only makes a restart quicker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hints {
    pub cluster: Option<ClusterId>,
    pub neighbours: Vec<SocketAddr>,
    pub range: Option<Range>,
    pub tables: Vec<u8>,
}

/// A value that has a file of its own.
pub trait File: Serialize + DeserializeOwned {
    const MAGIC: &[u8; 8];

    fn encode(&self) -> Vec<u8> {
        let header = [&Self::MAGIC[..], &FORMAT.to_le_bytes()].concat();
        let mut bytes = postcard::to_extend(self, header).expect("a vector takes any length");
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self, Fatal> {
        let (format, body) = bytes
            .split_last_chunk()
            .filter(|(content, checksum)| xxh3_64(content) == u64::from_le_bytes(**checksum))
            .and_then(|(content, _)| content.strip_prefix(Self::MAGIC)?.split_first_chunk())
            .ok_or(Fatal::DamagedState)?;
        match u32::from_le_bytes(*format) {
            FORMAT => postcard::from_bytes(body).map_err(|_| Fatal::DamagedState),
            other => Err(Fatal::NewerFormat(other)),
        }
    }
}

impl File for State {
    const MAGIC: &[u8; 8] = b"RINGWAYS";
}

impl File for Hints {
    const MAGIC: &[u8; 8] = b"RINGWAYH";
}
