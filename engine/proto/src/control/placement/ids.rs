//! B1: the ID that a first-time joiner gets.

use crate::{Id, Peer, Session, Time, limits::ring::*};

/// An ID promised to a joiner, so that others who ask meanwhile get other gaps.
#[derive(Clone, Copy, Debug)]
struct Reservation {
    /// `None` once the gap has turned out to be taken, by a node that the table has yet to show.
    joiner: Option<Session>,
    prefix: u64,
    until: Time,
}

/// The middle and the half width of the gap to halve, among the sorted `prefixes` of known IDs.
/// Unless `is_ring`, they cover only an arc, and the gap that closes the circle is not real.
fn widest_gap(prefixes: &[u64], is_ring: bool) -> (u64, u64) {
    let next = prefixes.iter().cycle().skip(1);
    let half_width = |from: u64, to: u64| to.wrapping_sub(from).wrapping_sub(1) / 2 + 1;
    let mut gaps: Vec<_> =
        prefixes.iter().zip(next).map(|(&from, &to)| (from, half_width(from, to))).collect();
    gaps.sort_by_key(|&(_, half)| half);
    if !is_ring && gaps.len() > 1 {
        gaps.pop();
    }
    let widest = gaps.last().map_or(1 << 63, |&(_, half)| half);
    gaps.retain(|&(_, half)| half >= widest - widest / 100);

    // Halving from the first ID, not from zero, makes the halves line up with earlier choices.
    let origin = prefixes.first().copied().unwrap_or_default();
    let mut nodes: Vec<_> = prefixes.iter().map(|prefix| prefix - origin).collect();
    let middle = |&(from, half): &(u64, u64)| from.wrapping_add(half);
    for bit in (0..u64::BITS).rev() {
        if gaps.len() <= 1 {
            break;
        }
        let half_of = |offset: u64| (offset >> bit & 1) as usize;
        let (mut node_counts, mut gap_counts) = ([0; 2], [0; 2]);
        nodes.iter().for_each(|&node| node_counts[half_of(node)] += 1);
        gaps.iter().for_each(|gap| gap_counts[half_of(middle(gap).wrapping_sub(origin))] += 1);
        let chosen = usize::from(
            gap_counts[0] == 0 || (gap_counts[1] > 0 && node_counts[1] < node_counts[0]),
        );
        nodes.retain(|&node| half_of(node) == chosen);
        gaps.retain(|gap| half_of(middle(gap).wrapping_sub(origin)) == chosen);
    }
    gaps.first().map_or((0, widest), |gap| (middle(gap), gap.1))
}

/// An ID with this `prefix`. The rotated rings place a node by its last bits, so those are random.
pub fn id_with_prefix(prefix: u64, rng: &mut fastrand::Rng) -> Id {
    Id::from_prefix(prefix) + (Id::random(rng) >> 64)
}

/// Halves the widest gap for each joiner.
#[derive(Debug, Default)]
pub struct IdChooser {
    reservations: Vec<Reservation>,
}

impl IdChooser {
    /// The prefix of an ID for `joiner` among the `known` nodes, and how near another may be before
    /// its gap counts as taken.
    pub fn choose(&mut self, now: Time, joiner: Peer, known: &[Peer], is_ring: bool) -> (u64, Id) {
        let (refused, joiner) = (joiner.id.prefix(), Some(joiner.session));
        for reserved in self.reservations.iter_mut().filter(|reserved| reserved.joiner == joiner) {
            if reserved.prefix == refused {
                (reserved.joiner, reserved.until) = (None, now + TAKEN_GAP_TTL);
            }
        }
        self.reservations.retain(|reserved| now < reserved.until && reserved.joiner != joiner);
        let mut prefixes: Vec<_> = known.iter().map(|peer| peer.id.prefix()).collect();
        prefixes.extend(self.reservations.iter().map(|reserved| reserved.prefix));
        prefixes.sort_unstable();
        prefixes.dedup();
        let (prefix, half_width) = widest_gap(&prefixes, is_ring);
        if self.reservations.len() == RESERVATIONS_MAX {
            self.reservations.remove(0);
        }
        self.reservations.push(Reservation { joiner, prefix, until: now + RESERVATION_TTL });
        (prefix, Id::from_prefix(half_width / 4))
    }

    pub fn expire(&mut self, now: Time) {
        self.reservations.retain(|reserved| now < reserved.until);
    }

    pub fn len(&self) -> usize {
        self.reservations.len()
    }
}

#[cfg(test)]
mod tests {
    use super::widest_gap;

    #[test]
    fn a_grown_ring_stays_even_at_every_scale() {
        let mut prefixes = vec![0x1234_5678_9abc_def0];
        while prefixes.len() < 48 {
            prefixes.push(widest_gap(&prefixes, true).0);
            prefixes.sort_unstable();
        }
        for eighth in 0..8 {
            let inside = prefixes.iter().filter(|&prefix| (prefix - prefixes[0]) >> 61 == eighth);
            assert_eq!(inside.count(), 6);
        }
    }

    #[test]
    fn the_outside_of_a_region_is_no_gap() {
        assert_eq!(widest_gap(&[100, 110, 150, 160], false), (130, 20));
    }
}
