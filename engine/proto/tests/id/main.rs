//! IDs and ranges against big integers.

use num_bigint::BigUint;
use proptest::{prelude::*, test_runner::RngSeed};
use ringway_proto::{Id, Name, NameError, Range};

fn big(id: Id) -> BigUint {
    BigUint::from_bytes_be(&id.to_bytes())
}

fn ring() -> BigUint {
    BigUint::from(1u8) << 160
}

fn clockwise(from: Id, to: Id) -> BigUint {
    (big(to) + ring() - big(from)) % ring()
}

fn holds(range: Range, id: Id) -> bool {
    range.start == range.end || clockwise(range.start, id) < clockwise(range.start, range.end)
}

/// Uniform IDs never carry across limbs or collide, so most are drawn near the limbs' ends.
fn id() -> impl Strategy<Value = Id> {
    let limb = || prop_oneof![0..3u64, u64::MAX - 2..=u64::MAX, any::<u64>()];
    (limb(), limb(), limb()).prop_map(|(high, middle, low)| {
        Id::from_parts(u128::from(high) << 64 | u128::from(middle), low as u32)
    })
}

fn range() -> impl Strategy<Value = Range> {
    prop_oneof![9 => (id(), id()), 1 => id().prop_map(|id| (id, id))]
        .prop_map(|(start, end)| Range::new(start, end))
}

/// Membership changes only at the ends, so these points decide every set relation.
fn probes(a: Range, b: Range) -> impl Iterator<Item = Id> {
    [a.start, a.end, b.start, b.end].into_iter().flat_map(|id| [id - Id::ONE, id])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn arithmetic_wraps(a in id(), b in id()) {
        prop_assert_eq!(big(a + b), (big(a) + big(b)) % ring());
        prop_assert_eq!(big(b - a), clockwise(a, b));
        prop_assert_eq!(big(a.distance(b)), clockwise(a, b).min(clockwise(b, a)));
        prop_assert_eq!(a.cmp(&b), big(a).cmp(&big(b)));
    }

    #[test]
    fn midpoints_halve_the_way(a in id(), b in id()) {
        let way = if a == b { ring() } else { clockwise(a, b) };
        prop_assert_eq!(clockwise(a, a.midpoint(b)), &way / 2u8);
        let boundary = clockwise(a, a.boundary(b));
        prop_assert!(boundary > BigUint::ZERO && boundary <= way);
        prop_assert!(big(a.boundary(b).distance(a.midpoint(b))) < BigUint::from(1u8) << 96);
    }

    #[test]
    fn bits_move_as_in_an_integer(a in id(), b in id(), bits in 0..=160u32) {
        prop_assert_eq!(big(a >> bits), big(a) >> bits);
        prop_assert_eq!(big(a << bits), (big(a) << bits) % ring());
        prop_assert_eq!(big(a.truncate(bits)), big(a) >> (160 - bits) << (160 - bits));
        prop_assert_eq!(big(a.rotate_right(bits)), ((big(a) >> bits) | (big(a) << (160 - bits))) % ring());
        prop_assert_eq!(a.rotate_right(bits).rotate_left(bits), a);
        prop_assert_eq!(big(a.flip_bit(bits % 160)), big(a) ^ (BigUint::from(1u8) << (159 - bits % 160)));
        prop_assert_eq!(u64::from(a.shared_prefix(b)), 160 - (big(a) ^ big(b)).bits());
    }

    #[test]
    fn text_and_bytes_round_trip(a in id()) {
        prop_assert_eq!(a.to_string(), format!("{:040x}", big(a)));
        prop_assert_eq!(a.to_string().parse(), Ok(a));
        prop_assert_eq!(Id::from_bytes(a.to_bytes()), a);
    }

    #[test]
    fn ranges_are_sets(a in range(), b in range()) {
        for id in probes(a, b) {
            let count = |parts: &mut dyn Iterator<Item = Range>| parts.filter(|&part| holds(part, id)).count();
            prop_assert_eq!(a.contains(id), holds(a, id));
            prop_assert_eq!(count(&mut a.intersection(b)), usize::from(holds(a, id) && holds(b, id)));
            prop_assert_eq!(count(&mut a.without(b)), usize::from(holds(a, id) && !holds(b, id)));
        }
        prop_assert_eq!(a.covers(b), probes(a, b).all(|id| holds(a, id) || !holds(b, id)));
        prop_assert_eq!(a.overlaps(b), probes(a, b).any(|id| holds(a, id) && holds(b, id)));
    }
}

#[test]
fn a_key_hashes_into_the_high_bits() {
    // XXH3-128 of the empty input, then four zero bytes.
    assert_eq!(Id::of_key(b"").to_string(), "99aa06d3014798d86001c324468d497f00000000");
}

#[test]
fn names_cannot_carry_control_characters_or_quotes() {
    for text in ["a\x1b[2J", "a\nb", "a\"b", "a\\b", "a b", "a\u{202e}b", "<b>"] {
        assert!(matches!(text.parse::<Name>(), Err(NameError::Character(_))), "{text:?}");
        let sent = postcard::to_stdvec(text).unwrap();
        assert!(postcard::from_bytes::<Name>(&sent).is_err(), "{text:?}");
    }
    assert_eq!("".parse::<Name>(), Err(NameError::Length(0)));
    assert_eq!("x".repeat(64).parse::<Name>(), Err(NameError::Length(64)));
    assert_eq!("nœud-1.eu_west".parse::<Name>().unwrap().as_str(), "nœud-1.eu_west");
}
