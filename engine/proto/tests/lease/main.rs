//! The fence layer, rule by rule. `docs/internals/leases.md` defines the labels.

mod arbiter;
mod desk;
mod holder;
mod hostile;
mod keys;
mod lineage;
mod net;
mod recovery;
mod roster;
