//! A readable record of a run.

use std::{fmt, time::Duration};

use super::{HostId, World};

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// The true time.
    pub at: Duration,
    /// Where it happened; `None` for a step of the script, such as a fault.
    pub host: Option<HostId>,
    /// What it was.
    pub text: String,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:10.6} ", self.at.as_secs_f64())?;
        match self.host {
            Some(host) => write!(f, "n{host:<2} {}", self.text),
            None => write!(f, "*** {}", self.text),
        }
    }
}

#[derive(Default)]
pub(super) struct Trace(Vec<Line>);

impl Trace {
    pub fn record(&mut self, at: Duration, host: Option<HostId>, text: String) {
        self.0.push(Line { at, host, text });
    }
}

impl World {
    /// Starts a new trace, or stops tracing. Tracing does not change what happens.
    pub fn set_tracing(&mut self, on: bool) {
        self.trace = on.then(Trace::default);
        self.ledger.notes = on.then(Vec::new);
        for id in self.running() {
            self.node_mut(id).set_tracing(on);
        }
    }

    /// The steps of the script, and each node's received control messages and events.
    pub fn trace(&self) -> &[Line] {
        self.trace.as_ref().map_or(&[], |trace| &trace.0)
    }

    /// Records a step of the script.
    pub fn note(&mut self, text: fmt::Arguments) {
        self.trace_line(None, text);
    }

    pub(super) fn trace_messages(&mut self) {
        if let (Some(trace), Some(notes)) = (&mut self.trace, &mut self.ledger.notes) {
            notes.drain(..).for_each(|(host, text)| trace.record(self.now, Some(host), text));
        }
    }

    pub(super) fn trace_line(&mut self, host: Option<HostId>, text: fmt::Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.record(self.now, host, text.to_string());
        }
    }
}
