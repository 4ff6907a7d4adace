//! A key's epoch only rises, and rises with every change of owner.

use ringway_proto::{ClusterId, Epoch, Range, Session};

use super::{Breach, clusters::Clusters};

/// One process serving some keys under one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenure {
    /// Its cluster.
    pub cluster: Option<ClusterId>,
    /// The process.
    pub holder: Session,
    /// The keys.
    pub range: Range,
    /// Their epoch.
    pub epoch: Epoch,
}

/// The latest tenure of every key that has been served.
#[derive(Default)]
pub struct Epochs(Vec<Tenure>);

impl Epochs {
    /// Checks that `new` may follow what came before, and remembers it.
    pub fn observe(&mut self, new: Tenure, clusters: &Clusters) -> Result<(), Breach> {
        if self.0.contains(&new) {
            return Ok(());
        }
        let replaced = |old: &mut Tenure| {
            old.range.overlaps(new.range) && clusters.share_keys(old.cluster, new.cluster)
        };
        for old in self.0.extract_if(.., replaced).collect::<Vec<_>>() {
            if new.epoch < old.epoch || (new.epoch == old.epoch && new.holder != old.holder) {
                let detail = format!(
                    "{:?} serves {:?} under epoch {}, after {:?} served {:?} under epoch {}",
                    new.holder, new.range, new.epoch, old.holder, old.range, old.epoch
                );
                return Err(Breach::new("rising epochs", detail));
            }
            self.0.extend(old.range.without(new.range).map(|range| Tenure { range, ..old }));
        }
        self.0.push(new);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ringway_proto::Id;

    use super::{super::samples::two_clusters, *};

    /// Whether the last of some (holder, start, end, epoch) is the only one to fail.
    fn last_fails(history: &[(u64, u64, u64, u64)]) -> bool {
        let mut epochs = Epochs::default();
        let failure = history.iter().position(|&(holder, start, end, epoch)| {
            let range = Range::new(Id::from_prefix(start), Id::from_prefix(end));
            let tenure =
                Tenure { cluster: None, holder: Session(holder), range, epoch: Epoch(epoch) };
            epochs.observe(tenure, &Clusters::default()).is_err()
        });
        failure == Some(history.len() - 1)
    }

    #[test]
    fn a_second_cluster_may_start_its_epochs_afresh_only_while_its_founder_is_alone() {
        for is_joined in [false, true] {
            let (mut epochs, clusters) = (Epochs::default(), two_clusters(is_joined));
            let tenure = |id, epoch| Tenure {
                cluster: Some(ClusterId(id)),
                holder: Session(id),
                range: Range::WHOLE,
                epoch: Epoch(epoch),
            };
            assert!(epochs.observe(tenure(1, 9), &clusters).is_ok());
            assert_eq!(epochs.observe(tenure(2, 1), &clusters).is_err(), is_joined);
        }
    }

    #[test]
    fn a_falling_or_inherited_epoch_fails() {
        assert!(last_fails(&[(1, 0, 9, 5), (1, 0, 9, 5), (1, 0, 9, 4)]));
        assert!(last_fails(&[(1, 0, 9, 5), (2, 9, 0, 5), (2, 8, 0, 5)]));
        assert!(last_fails(&[(1, 0, 9, 5), (2, 3, 4, 6), (1, 0, 3, 5), (1, 0, 9, 5)]));
        assert!(last_fails(&[(1, 0, 9, 5), (2, 3, 4, 6), (3, 8, 9, 5)]));
    }
}
