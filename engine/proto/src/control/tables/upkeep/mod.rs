//! Filling a table, keeping it to its size, and finding what events have left wrong in it.

mod download;
mod edition;
pub mod explore;
mod repair;
mod review;
mod size;
mod tally;
pub mod upload;
mod watch;

pub use download::Downloads;
pub use edition::Edition;
pub use repair::Repair;
pub use review::Review;
pub use size::TableSize;
pub use watch::Watch;
