//! One object for each key, whose async calls run in turn and whose state moves with the key.
//!
//! Implement [`Entity`], and start a node through [`Entities`] inside a tokio runtime. A [`Store`]
//! makes entities outlive crashes. `docs/guides/entities.md` is the guide.

mod cycles;
mod entities;
mod handler;
mod instance;
mod limits;
#[cfg(feature = "postgres")]
mod postgres;
mod run;
mod shard;
mod store;
mod table;
mod timers;
mod turn;

use std::{future::ready, time::Duration};

pub use entities::Entities;
pub use limits::{ENTITIES_DEFAULT, MAILBOX_MAX, TIMERS_MAX};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
pub use store::{Row, Store};
#[cfg(feature = "postgres")]
pub use tokio_postgres;
pub use turn::{Call, Turn};

/// Any error of an entity or a store.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What entities and stores return.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// The object of one key. It is made at the key's first message.
///
/// Its calls and timers take turns: one ends before the next starts, even across `await`.
pub trait Entity: Send + 'static {
    /// Handles a message, and returns the reply. An error or a panic fails the request with
    /// [`Failure::HandlerFailed`](crate::Failure).
    fn handle(
        &mut self,
        payload: &[u8],
        turn: &mut Turn,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send;

    /// Its state, for the key's next owner or for the store. With the timers, up to 1 MiB moves.
    fn save(&self) -> Vec<u8>;

    /// Gives a new object what [`Entity::save`] returned, perhaps in an earlier release.
    fn restore(&mut self, state: &[u8]) -> Result;

    /// The timer `name` of [`Turn::set_timer`] is due.
    fn on_timer(&mut self, _name: &str, _turn: &mut Turn) -> impl Future<Output = Result> + Send {
        ready(Ok(()))
    }

    /// After how long without a message or a timer it is dropped; asked after each turn. By
    /// default never, or after five minutes if a store holds it.
    fn expires_after(&self) -> Option<Duration> {
        None
    }
}
