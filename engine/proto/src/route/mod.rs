//! Routing tables: hints about who owns what, and the events that keep them fresh.

pub mod filter;

/// An immutable routing table.
#[derive(Debug)]
pub struct Routes;

/// How large the routing tables may grow, and what they may spend.
#[derive(Clone, Debug, Default)]
pub struct TableConfig;
