//! What has no protocol in it.

mod retry;
mod table;

pub use retry::{Backoff, Retry};
pub(crate) use table::Table;
