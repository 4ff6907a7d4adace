//! Keys, sealing, the control link, the sealed client port and StatsD lines.

mod client;
mod guest;
mod keyring;
mod link;
mod sealer;
mod statsd;
mod vectors;

use std::time::Duration;

use ringway_proto::{
    Endpoint, Session, Time,
    seal::{HEADER_BYTES, Keyring, TAG_BYTES},
};

/// A ring of the keys that repeat each of these bytes.
fn keys(fills: &[u8]) -> Keyring {
    Keyring::from_keys(fills.iter().map(|&fill| [fill; 32])).unwrap()
}

fn session(number: u64) -> Session {
    Session(fastrand::Rng::with_seed(number).u64(..))
}

fn endpoint(number: u64, shard: u8) -> Endpoint {
    Endpoint { session: session(number), shard }
}

fn millis(millis: u64) -> Time {
    Time::ZERO + Duration::from_millis(millis)
}

/// `body` with room for a seal around it.
fn with_room(body: &[u8]) -> Vec<u8> {
    [&[0; HEADER_BYTES], body, &[0; TAG_BYTES]].concat()
}

fn counter(datagram: &[u8]) -> u64 {
    u64::from_le_bytes(datagram[HEADER_BYTES - 8..HEADER_BYTES].try_into().unwrap()) >> 8
}
