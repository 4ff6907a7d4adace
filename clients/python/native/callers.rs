//! Who waits for which call, and how they are told.

use std::{collections::BTreeMap, mem};

use pyo3::{
    intern,
    prelude::*,
    types::{PyBytes, PyList},
};
use ringway_proto::{
    Time,
    client::{Answer, CallError, CallKind, Listener},
    wire::frame::Frame,
};

use crate::{batch::Batch, values::Classes};

/// Names a call to the connection.
#[derive(Clone, Copy)]
pub enum Tag {
    Call { id: u64, kind: CallKind, is_named: bool },
    Pair { id: u64, index: usize, bytes: usize },
}

/// Gives a result to a waiter: a list, which gets it appended, or an asyncio future.
fn settle(waiter: &Bound<'_, PyAny>, result: Bound<'_, PyAny>) -> PyResult<()> {
    let py = waiter.py();
    if let Ok(list) = waiter.cast::<PyList>() {
        list.append(result)
    } else if waiter.call_method0(intern!(py, "done"))?.is_truthy()? {
        Ok(())
    } else {
        waiter.call_method1(intern!(py, "set_result"), (result,)).map(drop)
    }
}

pub struct Callers {
    pub classes: Classes,
    pub batches: BTreeMap<u64, Batch>,
    waiters: BTreeMap<u64, Py<PyAny>>,
    last_id: u64,
    pushes: Py<PyList>,
    notices: Py<PyList>,
    /// Open calls that are not sends.
    pub requests: usize,
    /// Sends that failed with nobody waiting for them.
    pub unsent: u64,
    /// The first exception since `take_fault`. One waiter's must not keep results from the others.
    fault: Option<PyErr>,
}

impl Callers {
    pub fn new(pushes: Bound<'_, PyList>, notices: Bound<'_, PyList>) -> PyResult<Callers> {
        Ok(Callers {
            classes: Classes::import(pushes.py())?,
            batches: BTreeMap::new(),
            waiters: BTreeMap::new(),
            last_id: 0,
            pushes: pushes.unbind(),
            notices: notices.unbind(),
            requests: 0,
            unsent: 0,
            fault: None,
        })
    }

    /// The ID under which `waiter` gets its result.
    pub fn add(&mut self, waiter: Option<Py<PyAny>>) -> u64 {
        self.last_id += 1;
        self.waiters.extend(waiter.map(|waiter| (self.last_id, waiter)));
        self.last_id
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn settle(&mut self, id: u64, result: Bound<'_, PyAny>) -> PyResult<()> {
        self.waiters.remove(&id).map_or(Ok(()), |waiter| settle(waiter.bind(result.py()), result))
    }

    /// Ends a batch that has all its results.
    pub fn settle_batch(&mut self, py: Python<'_>, id: u64) -> PyResult<()> {
        match self.batches.remove(&id) {
            Some(batch) => self.settle(id, batch.into_items().into_bound(py).into_any()),
            None => Ok(()),
        }
    }

    /// For a caller that has gone. What its batch has not sent stays unsent.
    pub fn forget(&mut self, id: u64) {
        self.waiters.remove(&id);
        self.batches.remove(&id);
    }

    pub fn forget_all(&mut self) {
        self.waiters.clear();
        self.batches.clear();
    }

    /// Ends all that waits in a `Timeout`.
    pub fn dismiss(&mut self, py: Python<'_>) -> PyResult<()> {
        const CLOSED: &str = "the client was closed";
        let cut = format!("{CLOSED} before the reply came");
        while let Some((id, mut batch)) = self.batches.pop_first() {
            while let Some((index, _)) = batch.take(py) {
                batch.set(index, self.classes.unsent(py, CLOSED)?)?;
            }
            let items = batch.into_items().into_bound(py);
            for (index, item) in items.iter().enumerate() {
                if item.is_none() {
                    items.set_item(index, self.classes.error(py, "Timeout", &cut)?)?;
                }
            }
            self.settle(id, items.into_any())?;
        }
        for waiter in mem::take(&mut self.waiters).into_values() {
            settle(waiter.bind(py), self.classes.error(py, "Timeout", &cut)?)?;
        }
        Ok(())
    }

    pub fn take_fault(&mut self) -> PyResult<()> {
        self.fault.take().map_or(Ok(()), Err)
    }

    pub fn listening<'a>(&'a mut self, py: Python<'a>, now: Time) -> Listening<'a> {
        Listening { py, now, callers: self }
    }
}

/// [`Callers`] for one turn of the connection.
pub struct Listening<'a> {
    py: Python<'a>,
    now: Time,
    callers: &'a mut Callers,
}

impl Listening<'_> {
    fn end(&mut self, tag: Tag, result: Result<Answer<'_>, CallError>) -> PyResult<()> {
        let (py, callers) = (self.py, &mut *self.callers);
        match tag {
            Tag::Call { id, kind, is_named } => {
                let is_send = matches!(kind, CallKind::Send);
                callers.requests -= usize::from(!is_send);
                let Some(waiter) = callers.waiters.remove(&id) else {
                    callers.unsent += u64::from(is_send && result.is_err());
                    return Ok(());
                };
                let result = match (result, kind) {
                    (Ok(answer), CallKind::Request) => {
                        callers.classes.reply(py, &answer, is_named)?
                    }
                    (Ok(_), _) => py.None().into_bound(py),
                    (Err(error), _) => callers.classes.failure(py, error, false)?,
                };
                settle(waiter.bind(py), result)
            }
            Tag::Pair { id, index, bytes } => {
                callers.requests -= 1;
                let Some(batch) = callers.batches.get_mut(&id) else { return Ok(()) };
                batch.ended(bytes);
                if matches!(result, Ok(_) | Err(CallError::Failed(_))) {
                    batch.hear(self.now);
                } else if batch.is_unheard(self.now) {
                    while let Some((index, _)) = batch.take(py) {
                        batch.set(
                            index,
                            callers.classes.unsent(py, "those before it got no answer")?,
                        )?;
                    }
                }
                let result = match result {
                    Ok(answer) => callers.classes.reply(py, &answer, batch.is_named)?,
                    Err(error) => callers.classes.failure(py, error, false)?,
                };
                batch.set(index, result)?;
                if batch.is_done() { callers.settle_batch(py, id) } else { Ok(()) }
            }
        }
    }

    fn note(&mut self, outcome: PyResult<()>) {
        self.callers.fault = self.callers.fault.take().or(outcome.err());
    }
}

impl Listener<Tag> for Listening<'_> {
    fn ended(&mut self, tag: Tag, result: Result<Answer<'_>, CallError>) {
        let outcome = self.end(tag, result);
        self.note(outcome);
    }

    fn pushed(&mut self, key: &[u8], payload: &[u8]) {
        let push = (PyBytes::new(self.py, key), PyBytes::new(self.py, payload));
        self.note(self.callers.pushes.bind(self.py).append(push));
    }

    fn noticed(&mut self, shard: u8, frame: Frame<'_>) {
        let notice = (shard, frame.kind, frame.small, PyBytes::new(self.py, frame.body));
        self.note(self.callers.notices.bind(self.py).append(notice));
    }
}
