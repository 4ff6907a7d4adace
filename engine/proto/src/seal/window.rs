//! Which of a sender's recent counters have been seen.

use crate::limits::seal::REPLAY_WINDOW_DATAGRAMS;

/// One word more than the window, since the newest word is only partly in use.
const WORDS: u64 = REPLAY_WINDOW_DATAGRAMS / 64 + 1;

pub(super) struct Window {
    highest: u64,
    seen: [u64; WORDS as usize],
}

impl Window {
    /// A window that refuses every counter up to `highest`.
    pub fn after(highest: u64) -> Window {
        let mut seen = [u64::MAX; WORDS as usize];
        seen[(highest / 64 % WORDS) as usize] = u64::MAX >> (63 - highest % 64);
        Window { highest, seen }
    }

    #[inline]
    pub fn highest(&self) -> u64 {
        self.highest
    }

    /// Records `counter`, and says whether it is new.
    #[inline]
    pub fn admit(&mut self, counter: u64) -> bool {
        if counter > self.highest {
            let newest_word = self.highest / 64;
            for word in newest_word + 1..=(counter / 64).min(newest_word + WORDS) {
                self.seen[(word % WORDS) as usize] = 0;
            }
            self.highest = counter;
        } else if self.highest - counter >= REPLAY_WINDOW_DATAGRAMS {
            return false;
        }
        let word = &mut self.seen[(counter / 64 % WORDS) as usize];
        let bit = 1 << (counter % 64);
        let new = *word & bit == 0;
        *word |= bit;
        new
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_set_of_every_counter() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let start = rng.u64(..5000);
            let mut window = Window::after(start);
            let mut seen = BTreeSet::from([start]);
            for _ in 0..2000 {
                let highest = *seen.last().unwrap();
                let reach = 1 << rng.u32(..14);
                let counter =
                    (highest + rng.u64(..=reach / 4)).saturating_sub(rng.u64(..=reach / 2));
                let recent = counter > start && counter + REPLAY_WINDOW_DATAGRAMS > highest;
                assert_eq!(window.admit(counter), recent && seen.insert(counter), "seed {seed}");
            }
        }
    }
}
