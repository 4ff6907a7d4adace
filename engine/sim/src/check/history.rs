//! Each call finds the state that its key's last call left, or is told that this may be lost.

use std::collections::BTreeMap;

use ringway_proto::{ClusterId, Id};

use super::Breach;

/// What a handler has for a key as a call starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// The state that the call for this message left.
    After(usize),
    /// No state, and no word that there may have been any.
    Nothing,
    /// No state, and that word.
    Lost,
}

/// The last call of each key, and how its state has fared.
#[derive(Default)]
pub struct Histories {
    last: BTreeMap<(Option<u64>, Id), (usize, usize)>,
    /// The first call that did not find its key's latest state, rightly or not.
    first_break: Option<Breach>,
    /// Calls that found state which another handler had left.
    pub moves: u64,
    /// Calls that were told of a loss, of state that there was.
    pub losses: u64,
}

impl Histories {
    /// The call for message `number` starts in the handler that `holder` stands for. An error is
    /// what no fault excuses, as long as keys have one owner.
    pub fn observe(
        &mut self,
        (cluster, key): (Option<ClusterId>, Id),
        (holder, number): (usize, usize),
        found: Found,
    ) -> Result<(), Breach> {
        let last = self.last.insert((cluster.map(|it| it.0), key), (holder, number));
        let (invariant, is_excusable) = match (found, last) {
            (Found::Nothing | Found::Lost, None) => return Ok(()),
            (Found::After(seen), Some((before, latest))) if seen == latest => {
                self.moves += u64::from(before != holder);
                return Ok(());
            }
            (Found::After(_), _) => ("no stale state", false),
            (Found::Nothing, Some(_)) => ("no silent loss of state", false),
            (Found::Lost, Some(_)) => ("no loss of state", true),
        };
        self.losses += u64::from(is_excusable);
        let last = last.map(|(_, number)| number);
        let detail =
            format!("message {number} for {key:?} found {found:?}, and the last was {last:?}");
        let breach = Breach::new(invariant, detail);
        self.first_break.get_or_insert_with(|| breach.clone());
        if is_excusable { Ok(()) } else { Err(breach) }
    }

    /// Checks a run without crashes or cuts.
    pub fn check_unbroken(&self) -> Result<(), Breach> {
        self.first_break.clone().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What comes of a third call that has `found` this.
    fn third(found: Found) -> [Result<(), &'static str>; 2] {
        let (mut histories, key) = (Histories::default(), (None, Id::ONE));
        histories.observe(key, (0, 1), Found::Nothing).unwrap();
        histories.observe(key, (0, 2), Found::After(1)).unwrap();
        let verdicts = [histories.observe(key, (1, 3), found), histories.check_unbroken()];
        verdicts.map(|verdict| verdict.map_err(|breach| breach.invariant))
    }

    #[test]
    fn older_state_and_an_untold_loss_always_fail_and_a_told_one_without_a_fault() {
        assert_eq!(third(Found::After(2)), [Ok(()); 2]);
        assert_eq!(third(Found::After(1)), [Err("no stale state"); 2]);
        assert_eq!(third(Found::Nothing), [Err("no silent loss of state"); 2]);
        assert_eq!(third(Found::Lost), [Ok(()), Err("no loss of state")]);
    }
}
