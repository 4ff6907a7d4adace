//! One call of `request_many`.

use std::time::Duration;

use pyo3::{prelude::*, types::PyList};
use ringway_proto::Time;

/// Each request's timeout runs from when it is sent. With many more of them in flight, a handler
/// that takes 10 ms would see the last ones only after their 3 s.
const IN_FLIGHT_MAX: usize = 256;
const BYTES_IN_FLIGHT_MAX: usize = 4 << 20;
/// After this many timeouts' time with no answer, the pairs that are left are not sent.
const SILENT_TIMEOUTS_MAX: u32 = 2;

/// Lets pairs out as fast as their replies come in.
pub struct Batch {
    /// Each is a pair, then `None` while that is in flight, then its result.
    items: Py<PyList>,
    count: usize,
    started: usize,
    in_flight: usize,
    bytes_in_flight: usize,
    heard: Time,
    pub timeout: Duration,
    pub is_named: bool,
}

impl Batch {
    pub fn new(now: Time, items: Bound<'_, PyList>, timeout: Duration, is_named: bool) -> Batch {
        let (count, items) = (items.len(), items.unbind());
        let (started, in_flight, bytes_in_flight) = (0, 0, 0);
        Batch { items, count, started, in_flight, bytes_in_flight, heard: now, timeout, is_named }
    }

    /// Refilling for each reply would send each request in a datagram of its own.
    pub fn wants_to_start(&self) -> bool {
        self.started < self.count
            && self.in_flight <= IN_FLIGHT_MAX / 2
            && self.bytes_in_flight < BYTES_IN_FLIGHT_MAX
    }

    /// The next pair with its index, if it may leave. Follow it with `sent` or `set`.
    pub fn next<'py>(&mut self, py: Python<'py>) -> Option<(usize, Bound<'py, PyAny>)> {
        if self.in_flight >= IN_FLIGHT_MAX || self.bytes_in_flight >= BYTES_IN_FLIGHT_MAX {
            return None;
        }
        self.take(py)
    }

    /// The next pair with its index, whatever is in flight.
    pub fn take<'py>(&mut self, py: Python<'py>) -> Option<(usize, Bound<'py, PyAny>)> {
        let item = (self.started < self.count).then(|| self.items.bind(py).get_item(self.started));
        let item = item?.ok()?;
        self.started += 1;
        Some((self.started - 1, item))
    }

    pub fn sent(&mut self, bytes: usize) {
        self.in_flight += 1;
        self.bytes_in_flight += bytes;
    }

    pub fn ended(&mut self, bytes: usize) {
        self.in_flight -= 1;
        self.bytes_in_flight -= bytes;
    }

    pub fn set(&self, index: usize, result: Bound<'_, PyAny>) -> PyResult<()> {
        self.items.bind(result.py()).set_item(index, result)
    }

    pub fn hear(&mut self, now: Time) {
        self.heard = now;
    }

    pub fn is_unheard(&self, now: Time) -> bool {
        now - self.heard >= self.timeout.saturating_mul(SILENT_TIMEOUTS_MAX)
    }

    pub fn is_done(&self) -> bool {
        self.started == self.count && self.in_flight == 0
    }

    pub fn into_items(self) -> Py<PyList> {
        self.items
    }
}
