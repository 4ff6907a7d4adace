//! Runs ringway's own protocol and packet routine on a fake clock, network and disk.
//!
//! A [`World`] holds the nodes and replays exactly from its seed. The other modules are the
//! experiments behind `ringway simulate`.
#![forbid(unsafe_code)]

pub mod balance;
pub mod check;
pub mod churn;
pub mod faults;
pub mod hops;
pub mod leases;
mod parallel;
pub mod placement;
pub mod rejoin;
pub mod rings;
pub mod world;

use std::{fmt::Display, ops::RangeInclusive};

pub use check::Violation;
pub use world::{HostId, Network, Settings, World};

/// Why a simulation gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An option is out of range. The text names it.
    #[error("{0}")]
    BadOption(String),
    /// The protocol broke an invariant.
    #[error(transparent)]
    Violation(#[from] Violation),
}

/// Refuses an option that is out of range.
fn require<T: PartialOrd + Display>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Error> {
    if range.contains(&value) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::BadOption(format!("{name} must be from {least} to {most}, not {value}")))
}
