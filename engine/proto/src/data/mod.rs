//! The data plane: bytes and time in; deliver, forward or drop out.
//!
//! A message goes one way, and carries its return address with it:
//!
//! | Part | Does |
//! |---|---|
//! | `ingress` | opens datagrams, and reads messages from their frames or lines |
//! | `flows` | keeps the reliable streams that clients' messages come in and their replies leave by |
//! | `router` | says where each belongs |
//! | `dispatch` | gives those that belong here to the handler, the application or the server |
//! | `meter` | measures the work that their keys cause |
//! | `state` | moves each key's state to its next owner, and holds its messages back until that has come |
//! | `egress` | packs whatever leaves into sends |
//!
//! One that cannot go on is refused, or is `waiting` until it meets the router again. A [`Shard`]
//! holds these parts, and a [`ShardLoop`] decides when it reads, works, sends and sleeps.

mod config;
mod dispatch;
mod egress;
mod flows;
pub mod gateway;
mod host;
mod ingress;
mod io;
mod message;
mod meter;
mod pipeline;
mod queue;
mod return_address;
mod router;
mod scene;
mod seals;
mod shard;
mod state;
mod turn;
mod waiting;

pub use config::{Handling, ShardConfig};
pub use host::{Delivery, Host, LateAnswer, Outcome, RangeChange, Token, range_changes};
pub use io::{Arrival, Counters, Parcel, Port, ShardEvent, Transmit};
pub use message::shard_of;
pub use meter::Timings;
pub use shard::Shard;
pub use state::{Given, Keeper, Moved, Party, StateCounters, StateEvent, StateLoss};
pub use turn::{Backend, Read, ShardLoop, Word};
