//! What a database must do to keep entities.

use std::pin::Pin;

use tokio::time::timeout;

use super::{Result, limits::STORE_TIME_MAX};
use crate::Epoch;

/// What a [`Store`] holds for a key, beside its epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// Rises by one with each load and each save.
    pub version: u64,
    /// The entity and its timers, unless it is new or has ended.
    pub state: Option<Vec<u8>>,
}

/// Keeps a row for each key. Each method must be atomic, and durable before it returns. One that
/// takes over two seconds is dropped, and may still take effect.
pub trait Store: Send + Sync + 'static {
    /// Makes the row if there is none, stamps it with `epoch`, raises its version and returns it.
    /// If the row has a higher epoch, it changes nothing and returns `None`.
    fn load(&self, key: &[u8], epoch: Epoch) -> impl Future<Output = Result<Option<Row>>> + Send;

    /// If the row has exactly `epoch` and `row.version`, it sets the state, raises the version and
    /// returns true.
    fn save(
        &self,
        key: &[u8],
        epoch: Epoch,
        row: &Row,
    ) -> impl Future<Output = Result<bool>> + Send;
}

pub(super) type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// Any [`Store`], under a time limit, with a refusal as an error.
pub(super) trait AnyStore: Send + Sync {
    fn load<'a>(&'a self, key: &'a [u8], epoch: Epoch) -> Boxed<'a, Row>;
    fn save<'a>(&'a self, key: &'a [u8], epoch: Epoch, row: &'a Row) -> Boxed<'a, ()>;
}

const LATE: &str = "the store did not answer in time";

impl<S: Store> AnyStore for S {
    fn load<'a>(&'a self, key: &'a [u8], epoch: Epoch) -> Boxed<'a, Row> {
        Box::pin(async move {
            let row =
                timeout(STORE_TIME_MAX, Store::load(self, key, epoch)).await.or(Err(LATE))??;
            Ok(row.ok_or("its row has a higher epoch, from a newer owner or another cluster")?)
        })
    }

    fn save<'a>(&'a self, key: &'a [u8], epoch: Epoch, row: &'a Row) -> Boxed<'a, ()> {
        Box::pin(async move {
            let save = timeout(STORE_TIME_MAX, Store::save(self, key, epoch, row));
            if save.await.or(Err(LATE))?? { Ok(()) } else { Err("its row has changed".into()) }
        })
    }
}
