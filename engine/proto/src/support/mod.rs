//! What has no protocol in it.

pub(crate) mod reassembly;
mod retry;
mod table;

pub use retry::{Backoff, Retry};
pub(crate) use table::Table;
