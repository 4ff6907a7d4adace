//! The database that all applications share, with the two statements of the epoch recipe.

use std::collections::BTreeMap;

use ringway_proto::{ClusterId, Epoch, Id};

use crate::check::{Breach, writes};

/// Epochs of separate clusters are not comparable, so each cluster has its own rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowKey(Option<u64>, Id);

impl RowKey {
    pub fn new(cluster: Option<ClusterId>, key: Id) -> RowKey {
        RowKey(cluster.map(|id| id.0), key)
    }
}

/// A row's value lists the messages whose writes it includes.
pub(super) type Value = Vec<usize>;

#[derive(Default)]
struct Row {
    epoch: Epoch,
    value: Value,
}

pub(super) struct Store {
    rows: BTreeMap<RowKey, Row>,
    checks_epochs: bool,
}

impl Store {
    pub fn new(checks_epochs: bool) -> Store {
        Store { rows: BTreeMap::new(), checks_epochs }
    }

    /// `SET epoch = :epoch WHERE key = :key AND epoch <= :epoch`
    fn fence(&mut self, key: RowKey, epoch: Epoch) -> Option<&mut Row> {
        let row = self.rows.entry(key).or_default();
        (row.epoch <= epoch || !self.checks_epochs).then(|| {
            row.epoch = epoch;
            row
        })
    }

    /// Reads a row and stamps it, unless the key has a newer owner.
    pub fn stamp(&mut self, key: RowKey, epoch: Epoch) -> Option<Value> {
        self.fence(key, epoch).map(|row| row.value.clone())
    }

    /// Writes a row, unless the key has a newer owner. It then says whether a write was lost.
    pub fn write(
        &mut self,
        key: RowKey,
        epoch: Epoch,
        value: &Value,
    ) -> Option<Result<(), Breach>> {
        let old = std::mem::replace(&mut self.fence(key, epoch)?.value, value.clone());
        Some(writes::check(&old, value, epoch))
    }
}
