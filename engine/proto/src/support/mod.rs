//! What has no protocol in it.

pub(crate) mod reassembly;
mod retry;
mod secrets;
mod sorted;
mod table;

pub use retry::{Backoff, Retry};
pub(crate) use secrets::Secrets;
pub(crate) use sorted::{Place, Sorted};
pub(crate) use table::{Table, hash as hash_endpoint, mix};
