use fastrand::Rng;
use fearless_simd::Level;

use super::*;

fn hashes(rng: &mut Rng, count: usize) -> Vec<u64> {
    (0..count).map(|_| rng.u64(..)).collect()
}

/// Returns the encoded size.
fn assert_exact(entries: &[u64], online: usize) -> usize {
    let bytes = Filter::build(&entries[..online], &entries[online..]).encode();
    let decoded = Filter::decode(&bytes).unwrap().online(entries);
    assert!(decoded[..online].all() && decoded[online..].not_any(), "{online} online");
    bytes.len()
}

#[test]
fn a_full_table_is_exact_in_1400_bytes_at_any_share() {
    let mut rng = Rng::with_seed(1);
    for online in (0..=4096).step_by(64).chain([1, 4095]) {
        let bytes = assert_exact(&hashes(&mut rng, 4096), online);
        assert!(bytes <= 1400, "{bytes} bytes with {online} online");
    }
}

#[test]
fn small_and_large_tables_are_exact() {
    let mut rng = Rng::with_seed(2);
    for entries in (0..20).chain([40_000]) {
        assert_exact(&hashes(&mut rng, entries), entries / 2);
    }
}

#[test]
fn an_entry_in_both_sets_is_online() {
    let filter = Filter::build(&[7, 8], &[8, 9]);
    assert_eq!(filter.online(&[7, 8, 9]).iter_ones().collect::<Vec<_>>(), [0, 1]);
    assert_eq!(filter.depth(), 1);
}

#[test]
fn every_instruction_set_agrees_with_the_scalar_probe() {
    let mut rng = Rng::with_seed(3);
    let best = Level::new();
    let mut levels = vec![best, Level::baseline()];
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    levels.extend(
        [best.as_avx2().map(Level::Avx2), best.as_sse4_2().map(Level::Sse4_2)].iter().flatten(),
    );
    levels.dedup_by_key(|level| std::mem::discriminant(level));
    for probes in 1..=PROBES_MAX {
        let entries = hashes(&mut rng, 500 + usize::from(probes));
        let mut bloom = Bloom::new(4, probes, rng.u64(..));
        entries[..200].iter().for_each(|&entry| bloom.insert(entry));
        let scalar: BitVec = entries.iter().map(|&entry| bloom.contains(entry)).collect();
        assert!(scalar[..200].all() && scalar[200..].not_all());
        for &level in &levels {
            assert_eq!(bloom.matches_at(level, &entries), scalar, "{level:?}, {probes} probes");
        }
    }
}

#[test]
fn a_bad_header_is_refused_by_name() {
    let block = [0; BLOCK_BYTES];
    let decode = |header: &[u8], body: &[u8]| Filter::decode(&[header, body].concat());
    assert!(decode(&[1, 1, 1, 0], &block).is_ok());
    assert_eq!(decode(&[], &[]), Err(FilterError::Length));
    assert_eq!(decode(&[1, 1, 1], &[]), Err(FilterError::Length));
    assert_eq!(decode(&[1, 1, 2, 0], &block), Err(FilterError::Length));
    assert_eq!(decode(&[0], &block), Err(FilterError::Length));
    assert_eq!(decode(&[65], &block), Err(FilterError::TooDeep(65)));
    assert_eq!(decode(&[1, 1, 255, 255], &block), Err(FilterError::TooLarge(65_535)));
    for header in [[1, 0, 1, 0], [1, 9, 1, 0], [1, 1, 0, 0]] {
        assert_eq!(decode(&header, &block), Err(FilterError::BadLevel));
    }
}

#[test]
fn a_damaged_filter_is_refused_or_read_as_written() {
    let mut rng = Rng::with_seed(4);
    let entries = hashes(&mut rng, 600);
    let good = Filter::build(&entries[..300], &entries[300..]).encode();
    for _ in 0..500 {
        let mut bytes = good.clone();
        bytes[rng.usize(..20)] = rng.u8(..);
        if let Ok(filter) = Filter::decode(&bytes) {
            assert_eq!(filter.encode(), bytes);
            assert_eq!(filter.online(&entries[..50]).len(), 50);
        }
    }
}

#[test]
fn a_fingerprint_covers_id_host_and_port() {
    let of = |id, address: &str| fingerprint(id, address.parse().unwrap());
    let base = of(Id::ONE, "10.0.0.1:7420");
    assert_eq!(base, of(Id::ONE, "[::ffff:10.0.0.1]:7420"));
    assert_ne!(base, of(Id::ZERO, "10.0.0.1:7420"));
    assert_ne!(base, of(Id::ONE, "10.0.0.2:7420"));
    assert_ne!(base, of(Id::ONE, "10.0.0.1:7421"));
}
