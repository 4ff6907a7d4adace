//! The bytes of every kind of ring, lease and node message, and of both files. `golden.txt` has
//! each in hex, followed by what it says.

use super::{
    lease,
    messages::ControlMessage,
    ring,
    stored::{File, HintsFile, StateFile},
};
use crate::wire::form::{decode, encode};

const GOLDEN: &str = include_str!("golden.txt");

#[test]
fn golden_bytes_say_what_they_said_and_are_written_as_they_were() {
    fn read<F: File + std::fmt::Debug>(bytes: &[u8]) -> Option<(Vec<u8>, String)> {
        F::decode(bytes).ok().map(|file| (file.encode(), format!("{file:?}")))
    }
    for line in GOLDEN.lines() {
        let bytes = hex::decode(line.split_once(' ').unwrap().0).unwrap();
        let message = decode(&bytes).map(|it: ControlMessage| (encode(&it), format!("{it:?}")));
        let (written, text) =
            message.or(read::<StateFile>(&bytes)).or(read::<HintsFile>(&bytes)).expect(line);
        assert_eq!(format!("{} {text}", hex::encode(written)), line);
    }
}

#[test]
fn every_kind_has_golden_bytes() {
    let words: Vec<_> = GOLDEN.split(|c: char| !c.is_alphanumeric()).collect();
    let ring = [
        ring::RingBody::KINDS,
        ring::RingRefusal::KINDS,
        ring::RingPath::KINDS,
        ring::Hears::KINDS,
    ];
    let rest = [lease::LeaseBody::KINDS, ControlMessage::KINDS, &["StateFile", "HintsFile"]];
    for kind in ring.into_iter().chain(rest).flatten() {
        assert!(words.contains(kind), "{kind}");
    }
}
