//! The header parser and the program, on frames that are sound, damaged and hostile.

use std::net::{IpAddr, SocketAddr};

use fastrand::Rng;
use ringway_proto::DropReason;

use super::interpreter::takes;
use crate::{
    io::xdp::{
        packet::{self, Envelope, Mac},
        program::Filter,
    },
    limits::xdp::FRAME_BYTES_MAX,
};

const DEVICE: u32 = 7;
const MAC: Mac = [2, 0, 0, 0, 0, 1];
const TARGETS: [&str; 4] =
    ["192.0.2.1:7421", "192.0.2.1:8125", "198.51.100.1:7421", "[2001:db8::1]:7421"];
/// A sender and a receiver of each family, and where the UDP header starts.
const PAIRS: [(&str, &str, usize); 2] =
    [("192.0.2.2:999", TARGETS[0], 34), ("[2001:db8::2]:999", TARGETS[3], 54)];

fn filter() -> Filter {
    Filter { device: DEVICE, mac: MAC, targets: TARGETS.map(|to| to.parse().unwrap()).into() }
}

fn envelope(from: &str, to: &str) -> Envelope {
    Envelope { from: from.parse().unwrap(), to: to.parse().unwrap(), hop_limit: 61 }
}

fn frame(from: &str, to: &str, payload: &[u8]) -> Vec<u8> {
    let mut frame = vec![0; 4096];
    let len = packet::write(&mut frame, &[MAC, [2; 6]], &envelope(from, to), payload);
    frame.truncate(len);
    frame
}

/// RFC 1071, a word at a time.
fn plain_sum(parts: &[&[u8]]) -> u16 {
    let bytes = parts.concat();
    let words =
        bytes.chunks(2).map(|it| u32::from(it[0]) << 8 | u32::from(*it.get(1).unwrap_or(&0)));
    words.fold(0, |sum, word| ((sum + word) & 0xffff) + ((sum + word) >> 16)) as u16
}

fn pseudo_header(frame: &[u8], udp: usize) -> Vec<u8> {
    let addresses = if udp == 34 { 26 } else { 22 };
    [&frame[addresses..udp], &[0, 17], &frame[udp + 4..udp + 6]].concat()
}

#[test]
fn what_is_written_has_right_checksums_and_reads_back() {
    let mut rng = Rng::with_seed(1);
    for ((from, to, udp), len) in PAIRS.into_iter().cycle().zip((0..3000).map(|n| n / 2)) {
        // Bytes of all ones make the most carries.
        let payload: Vec<u8> =
            (0..len).map(|_| if len % 7 == 0 { 255 } else { rng.u8(..) }).collect();
        let mut frame = frame(from, to, &payload);
        assert!(udp != 34 || plain_sum(&[&frame[14..udp]]) == 0xffff);
        assert_eq!(plain_sum(&[&pseudo_header(&frame, udp), &frame[udp..]]), 0xffff);
        frame.resize(frame.len().max(60), 0xee);
        let (read, at) = packet::read(&frame).unwrap();
        assert_eq!((read, &frame[at]), (envelope(from, to), &payload[..]));
    }
}

#[test]
fn no_checksum_is_sent_as_zero() {
    for (from, to, udp) in PAIRS {
        // A payload that is the checksum without it brings the sum to zero.
        let checksum = frame(from, to, &[0, 0])[udp + 6..udp + 8].to_vec();
        let frame = frame(from, to, &checksum);
        assert_eq!(frame[udp + 6..udp + 8], [0xff, 0xff]);
        assert!(packet::read(&frame).is_ok());
    }
}

#[test]
fn a_checksum_may_be_left_to_offload_or_over_ipv4_left_out_but_not_be_wrong() {
    for (from, to, udp) in PAIRS {
        let sound = frame(from, to, b"hello");
        let with = |checksum: u16| {
            let frame = [&sound[..udp + 6], &checksum.to_be_bytes(), &sound[udp + 8..]].concat();
            packet::read(&frame).map(drop)
        };
        assert_eq!(with(plain_sum(&[&pseudo_header(&sound, udp)])), Ok(()));
        assert_eq!(with(0), if udp == 34 { Ok(()) } else { Err(DropReason::BadChecksum) });
        // Nothing covers the start of an IPv6 header.
        for bit in if udp == 34 { 14 * 8 } else { 22 * 8 }..sound.len() * 8 {
            let mut frame = sound.clone();
            frame[bit / 8] ^= 1 << (bit % 8);
            assert!(packet::read(&frame).is_err(), "bit {bit} from {from}");
        }
    }
}

#[test]
fn the_program_takes_the_nodes_datagrams_and_nothing_else() {
    let code = filter().assemble(0);
    let passes = |frame: &[u8]| !takes(&code, DEVICE, frame);
    for to in TARGETS {
        let from = if to.starts_with('[') { PAIRS[1].0 } else { PAIRS[0].0 };
        let (sound, headers) = (frame(from, to, b"x"), frame(from, to, b"").len());
        assert!(!passes(&sound) && !passes(&frame(from, to, b"")));
        assert!(!passes(&frame(from, to, &vec![0; FRAME_BYTES_MAX - headers])));
        assert!(passes(&frame(from, to, &vec![0; FRAME_BYTES_MAX - headers + 1])));
        assert!((0..sound.len()).all(|len| passes(&sound[..len])));
        assert!(!takes(&code, DEVICE + 1, &sound));
        assert!(!takes(&Filter { targets: Vec::new(), ..filter() }.assemble(0), DEVICE, &sound));
        assert!(passes(&[&[0xff; 6], &sound[6..]].concat()), "a broadcast");
        assert!(passes(&[&sound[..12], &[0x81, 0, 0, 5], &sound[12..]].concat()), "a VLAN tag");
    }
    let [ipv4, ipv6] = PAIRS.map(|(from, to, _)| frame(from, to, b"x"));
    for (sound, at, byte, what) in [
        (&ipv4, 14, 0x46, "options"),
        (&ipv4, 20, 0x20, "a first fragment"),
        (&ipv4, 21, 1, "a later fragment"),
        (&ipv4, 23, 6, "TCP"),
        (&ipv6, 20, 0, "an extension header"),
        (&ipv6, 20, 44, "a fragment"),
    ] {
        assert!(passes(&[&sound[..at], &[byte], &sound[at + 1..]].concat()), "{what}");
    }
    for to in ["192.0.2.1:7420", "198.51.100.1:8125", "192.0.2.3:7421", "127.0.0.1:7421"] {
        assert!(passes(&frame(PAIRS[0].0, to, b"x")), "{to}");
    }
    for from in ["127.0.0.1:9", "127.9.9.9:9", "0.0.0.0:9", "224.0.0.1:9", "198.51.100.1:9"] {
        assert!(passes(&frame(from, TARGETS[0], b"x")), "{from}");
    }
    for from in ["[::1]:9", "[::ffff:127.0.0.1]:9", "[fe80::1]:9", "[ff02::1]:9", TARGETS[3]] {
        assert!(passes(&frame(from, TARGETS[3], b"x")), "{from}");
    }
}

/// Whatever the program takes is lost to the kernel, so the parser must understand all of it.
#[test]
fn fuzzed_frames_panic_nothing_and_the_parser_understands_all_that_the_program_takes() {
    let (filter, mut rng) = (filter(), Rng::with_seed(2));
    let code = filter.assemble(0);
    let (mut taken, mut damaged, mut passed) = (0, 0, 0);
    for _ in 0..200_000 {
        let (from, to, udp) = PAIRS[rng.usize(..2)];
        let mut frame = frame(from, to, &[7; 40][..rng.usize(..40)]);
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..=frame.len().min(udp + 8));
            match (rng.u8(..8), frame.get_mut(at)) {
                (0..3, Some(byte)) => *byte = rng.u8(..),
                (3, Some(byte)) => *byte = [0, 127, 255][rng.usize(..3)],
                (4, Some(byte)) => *byte = byte.wrapping_add_signed(rng.i8(-9..9)),
                (5, _) => frame.resize(rng.usize(..frame.len() + 30), rng.u8(..)),
                (6, _) => frame.insert(at, rng.u8(..)),
                // With no checksum in the way, more of the damage reaches the parser's end.
                _ => frame.iter_mut().skip(udp + 6).take(2).for_each(|byte| *byte = 0),
            }
        }
        match (takes(&code, DEVICE, &frame), packet::read(&frame)) {
            (true, Ok((Envelope { from, to, .. }, payload))) => {
                let is_own =
                    |ip: IpAddr| filter.targets.iter().map(SocketAddr::ip).any(|it| it == ip);
                assert!(filter.targets.contains(&to) && payload.end <= frame.len(), "{frame:x?}");
                assert!(
                    !from.ip().to_canonical().is_loopback() && !is_own(from.ip()),
                    "{frame:x?}"
                );
                taken += 1;
            }
            (true, Err(reason)) => {
                assert_eq!(reason, DropReason::BadChecksum, "{frame:x?}");
                damaged += 1;
            }
            (false, _) => passed += 1,
        }
    }
    assert!(taken.min(damaged).min(passed) > 10_000, "{taken} {damaged} {passed}");
}
