//! The invariants, one a file. Each judges plain observations, so its tests can show it failing.

pub mod accounted;
pub mod at_most_once;
pub mod bounds;
pub mod clusters;
pub mod coverage;
pub mod epochs;
pub mod failover;
pub mod history;
pub mod lossless;
pub mod order;
pub mod progress;
#[cfg(test)]
mod samples;
pub mod single_owner;
pub mod tables;
pub mod writes;

use std::{fmt, time::Duration};

use crate::world::Line;

/// How many of a trace's last lines a violation shows, besides the steps of the script.
const TRACE_TAIL_LINES: usize = 80;

/// An invariant that does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breach {
    /// Its name.
    pub invariant: &'static str,
    /// What was seen instead.
    pub detail: String,
}

impl Breach {
    /// A breach of `invariant`.
    pub fn new(invariant: &'static str, detail: String) -> Breach {
        Breach { invariant, detail }
    }
}

/// A breach with all that is needed to study it. `{}` shows the script and the end of the trace,
/// and `{:#}` the whole trace.
#[derive(Clone)]
pub struct Violation {
    /// The world's seed.
    pub seed: u64,
    /// The true time, if it happened in a [`World`](crate::World).
    pub at: Option<Duration>,
    /// What went wrong.
    pub breach: Breach,
    /// The trace up to then, if one was kept.
    pub trace: Vec<Line>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Violation { seed, at, breach: Breach { invariant, detail }, trace } = self;
        let tail = if f.alternate() { 0 } else { trace.len().saturating_sub(TRACE_TAIL_LINES) };
        for (index, line) in trace.iter().enumerate() {
            if index >= tail || line.host.is_none() {
                writeln!(f, "{line}")?;
            }
        }
        let at = at.map(|at| format!(" at {:.6} s", at.as_secs_f64())).unwrap_or_default();
        write!(f, "seed {seed} breaks \"{invariant}\"{at}: {detail}")
    }
}

/// The same as `Display`, since this is what a failed test prints.
impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Violation {}
