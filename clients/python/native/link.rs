//! A connection with its socket. No method waits.

use std::{collections::VecDeque, task::Poll, time::Duration};

use pyo3::{
    exceptions::{PyRuntimeError, PyValueError},
    prelude::*,
    types::PyList,
};
use ringway::{
    Cipher, ClientOptions, ClusterId, Failure, Keyring,
    driver::{ClientSocket, now},
};
use ringway_proto::{
    Time,
    client::{Call, CallError, CallKind, Connection, Listener},
    limits::client::GREETING_INTERVAL,
    wire::frame::Frame,
};

use crate::{
    batch::Batch,
    callers::{Callers, Tag},
    signal::Signal,
    values::Data,
};

/// The keys of a key file.
#[pyclass(frozen, module = "ringway._core")]
pub struct Keys(Keyring);

#[pymethods]
impl Keys {
    #[new]
    fn new(file: &[u8]) -> PyResult<Keys> {
        Keyring::parse(file).map(Keys).map_err(|error| PyValueError::new_err(error.to_string()))
    }
}

/// A call for which the connection had no room. Its caller waits, which bounds their number.
struct Held {
    tag: Tag,
    kind: CallKind,
    key: Vec<u8>,
    payload: Vec<u8>,
    deadline: Time,
}

#[pyclass(module = "ringway._core")]
pub struct Link {
    connection: Connection<Tag>,
    /// Gone once the link is closed.
    io: Option<(ClientSocket, Signal)>,
    callers: Callers,
    pin: Option<ClusterId>,
    /// Those who wait for the node's first answer, with their deadlines.
    greeters: Vec<(u64, Time)>,
    held: VecDeque<Held>,
    /// No held call's deadline is earlier.
    held_until: Time,
}

/// Python's timeouts may be negative or endless.
fn span(seconds: f64) -> Duration {
    const DAY: f64 = 86_400.0;
    Duration::try_from_secs_f64(seconds.min(365.0 * DAY)).unwrap_or_default()
}

fn closed() -> PyErr {
    PyRuntimeError::new_err("the client is closed")
}

#[pymethods]
impl Link {
    /// Looks names up, which may block, and sends nothing. Pushes and an application's frames are
    /// appended to the two lists.
    #[new]
    fn new(
        addresses: Vec<String>,
        keys: Option<PyRef<'_, Keys>>,
        cluster: Option<u64>,
        uses_aes_gcm: bool,
        through_home: bool,
        pushes: Bound<'_, PyList>,
        notices: Bound<'_, PyList>,
    ) -> PyResult<Link> {
        let py = pushes.py();
        let callers = Callers::new(pushes, notices)?;
        let options = ClientOptions {
            keys: keys.map(|keys| keys.0.clone()),
            cluster: cluster.map(ClusterId),
            cipher: if uses_aes_gcm { Cipher::AesGcm } else { Cipher::Aegis },
            through_home,
            ..ClientOptions::default()
        };
        let (socket, connection) = match py.detach(|| ClientSocket::open(addresses, &options)) {
            Ok(opened) => opened,
            Err(error) => return Err(callers.classes.opening_error(py, &error)),
        };
        let signal = Signal::new(&socket)?;
        Ok(Link {
            connection,
            io: Some((socket, signal)),
            callers,
            pin: options.cluster,
            greeters: Vec::new(),
            held: VecDeque::new(),
            held_until: Time::NEVER,
        })
    }

    fn fileno(&self) -> PyResult<i32> {
        self.io.as_ref().map(|(_, signal)| signal.descriptor()).ok_or_else(closed)
    }

    /// Makes the descriptor readable until the next `read`.
    fn nudge(&mut self) {
        if let Some((_, signal)) = &mut self.io {
            signal.nudge();
        }
    }

    /// `waiter` gets `None` once a node has answered, or the error.
    fn greet(&mut self, seconds: f64, waiter: Py<PyAny>) -> PyResult<()> {
        self.io.as_ref().ok_or_else(closed)?;
        self.greeters.push((self.callers.add(Some(waiter)), now() + span(seconds)));
        Ok(())
    }

    fn request(
        &mut self,
        key: &Bound<'_, PyAny>,
        payload: &Bound<'_, PyAny>,
        seconds: f64,
        is_named: bool,
        waiter: Py<PyAny>,
    ) -> PyResult<()> {
        self.call(CallKind::Request, key, payload, seconds, is_named, Some(waiter))
    }

    fn send(
        &mut self,
        key: &Bound<'_, PyAny>,
        payload: &Bound<'_, PyAny>,
        seconds: f64,
        waiter: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        self.call(CallKind::Send, key, payload, seconds, false, waiter)
    }

    fn broadcast(
        &mut self,
        key: &Bound<'_, PyAny>,
        payload: &Bound<'_, PyAny>,
        seconds: f64,
        waiter: Py<PyAny>,
    ) -> PyResult<()> {
        self.call(CallKind::Broadcast, key, payload, seconds, false, Some(waiter))
    }

    fn push(
        &mut self,
        caller: &[u8],
        key: &Bound<'_, PyAny>,
        payload: &Bound<'_, PyAny>,
        seconds: f64,
        waiter: Py<PyAny>,
    ) -> PyResult<()> {
        if caller.len() != 16 {
            return Err(PyValueError::new_err("a caller is the 16 bytes of `message.caller`"));
        }
        let (py, key, payload) = (key.py(), Data::new(key)?, Data::new(payload)?);
        let (key, payload) = (key.bytes()?, payload.bytes()?);
        self.callers.classes.check_size(py, key, payload)?;
        let payload = &[&[key.len() as u8], key, payload].concat();
        let call = Call { kind: CallKind::Push, key: caller, payload, timeout: span(seconds) };
        self.start(py, call, false, Some(waiter))
    }

    /// `waiter` gets `pairs`, each replaced by its result. Returns the ID for `forget`.
    fn request_many(
        &mut self,
        pairs: Bound<'_, PyList>,
        seconds: f64,
        is_named: bool,
        waiter: Py<PyAny>,
    ) -> PyResult<u64> {
        self.io.as_ref().ok_or_else(closed)?;
        let (py, now, id) = (pairs.py(), now(), self.callers.add(Some(waiter)));
        self.callers.batches.insert(id, Batch::new(now, pairs, span(seconds), is_named));
        self.feed(py, now, id)?;
        Ok(id)
    }

    fn forget(&mut self, id: u64) {
        self.callers.forget(id);
    }

    fn forget_all(&mut self) {
        self.callers.forget_all();
    }

    fn listen(&mut self) {
        self.connection.listen();
    }

    fn tell(&mut self, shard: u8, kind: u8, small: u8, body: &[u8]) {
        // The node may have come back with fewer shards.
        if self.connection.home().is_some_and(|home| shard < home.shards) {
            self.connection.tell(now(), shard, Frame { kind, small, body });
        }
    }

    /// Takes what has arrived, or much of it. Returns whether anything had.
    fn read(&mut self, py: Python<'_>) -> PyResult<bool> {
        let (now, (socket, signal)) = (now(), self.io.as_mut().ok_or_else(closed)?);
        signal.clear();
        let count = socket.receive(now, &mut self.connection, &mut self.callers.listening(py, now));
        self.callers.take_fault().map(|()| count > 0)
    }

    /// Does what is due and sends. Returns the seconds after which to do so again.
    fn flush(&mut self, py: Python<'_>) -> PyResult<f64> {
        let now = now();
        loop {
            self.poll_greeters(py, now)?;
            self.release_held(py, now);
            while let Some(id) = self.hungry_batch() {
                if !self.feed(py, now, id)? {
                    break;
                }
            }
            let requests = self.callers.requests;
            let (socket, _) = self.io.as_mut().ok_or_else(closed)?;
            self.connection.flush(now, &mut self.callers.listening(py, now));
            socket.send(&mut self.connection);
            // Calls that have timed out make room.
            if self.callers.requests == requests {
                break;
            }
        }
        self.callers.take_fault()?;
        let greeting = if self.greeters.is_empty() { Time::NEVER } else { now + GREETING_INTERVAL };
        Ok(match self.connection.due().min(self.held_until).min(greeting) {
            Time::NEVER => f64::INFINITY,
            due => (due - now).as_secs_f64(),
        })
    }

    /// The node that the client talks to first: its name, cluster, shards, session and the size
    /// of its datagrams.
    fn home(&self) -> Option<(&str, Option<u64>, u8, u64, u16)> {
        let home = self.connection.home()?;
        let cluster = home.cluster.map(|cluster| cluster.0);
        Some((home.name.as_str(), cluster, home.shards, home.session.0, home.datagram_bytes))
    }

    /// Whether nobody waits for a result.
    fn is_idle(&self) -> bool {
        self.callers.is_empty()
    }

    fn has_room(&self) -> bool {
        self.held.is_empty() && self.connection.has_room()
    }

    /// Whether some sends have yet to be confirmed.
    fn has_open_sends(&self) -> bool {
        self.connection.open_calls() + self.held.len() > self.callers.requests
    }

    /// Whether the node has yet to confirm some of an application's frames.
    fn has_open_tells(&self) -> bool {
        self.connection.due() != Time::NEVER
    }

    /// Datagrams sent, bytes repaired, and one-way messages given up.
    fn statistics(&self) -> (u64, u64, u64) {
        let counts = self.connection.statistics();
        (counts.datagrams, counts.repaired_bytes, counts.lost_sends + self.callers.unsent)
    }

    /// Gives all who wait a `Timeout`.
    fn dismiss(&mut self, py: Python<'_>) -> PyResult<()> {
        self.greeters.clear();
        self.callers.dismiss(py)
    }

    /// Sends nothing, so a forked child may close its parent's link.
    fn close(&mut self) {
        self.io = None;
    }
}

impl Link {
    fn call(
        &mut self,
        kind: CallKind,
        key: &Bound<'_, PyAny>,
        payload: &Bound<'_, PyAny>,
        seconds: f64,
        is_named: bool,
        waiter: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let (py, key, payload) = (key.py(), Data::new(key)?, Data::new(payload)?);
        let (key, payload) = (key.bytes()?, payload.bytes()?);
        self.callers.classes.check_size(py, key, payload)?;
        self.start(py, Call { kind, key, payload, timeout: span(seconds) }, is_named, waiter)
    }

    fn start(
        &mut self,
        py: Python<'_>,
        call: Call<'_>,
        is_named: bool,
        waiter: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        self.io.as_ref().ok_or_else(closed)?;
        let (now, kind) = (now(), call.kind);
        let tag = Tag::Call { id: self.callers.add(waiter), kind, is_named };
        self.callers.requests += usize::from(!matches!(kind, CallKind::Send));
        if self.has_room() {
            self.submit(py, now, call, tag);
        } else {
            let (key, payload, deadline) =
                (call.key.into(), call.payload.into(), now + call.timeout);
            self.held.push_back(Held { tag, kind, key, payload, deadline });
            self.held_until = self.held_until.min(deadline);
        }
        self.callers.take_fault()
    }

    fn submit(&mut self, py: Python<'_>, now: Time, call: Call<'_>, tag: Tag) {
        if let Err((tag, error)) = self.connection.submit(now, call, tag) {
            self.callers.listening(py, now).ended(tag, Err(error));
        }
    }

    fn release_held(&mut self, py: Python<'_>, now: Time) {
        if now >= self.held_until {
            let mut listening = self.callers.listening(py, now);
            self.held.retain(|held| {
                if now >= held.deadline {
                    listening.ended(held.tag, Err(Failure::Busy.into()));
                }
                now < held.deadline
            });
            self.held_until =
                self.held.iter().map(|held| held.deadline).fold(Time::NEVER, Time::min);
        }
        while self.connection.has_room()
            && let Some(Held { tag, kind, key, payload, deadline }) = self.held.pop_front()
        {
            let call = Call { kind, key: &key, payload: &payload, timeout: deadline - now };
            self.submit(py, now, call, tag);
        }
    }

    fn poll_greeters(&mut self, py: Python<'_>, now: Time) -> PyResult<()> {
        for (id, deadline) in std::mem::take(&mut self.greeters) {
            let result = match self.connection.poll_connect(now, deadline) {
                Poll::Pending => {
                    self.greeters.push((id, deadline));
                    continue;
                }
                // A node that was started beside this process may not listen yet.
                Poll::Ready(Err(error)) if error.is_transient() && now < deadline => {
                    self.connection.keep_greeting();
                    self.greeters.push((id, deadline));
                    continue;
                }
                Poll::Ready(Ok(())) => py.None().into_bound(py),
                Poll::Ready(Err(CallError::Failed(Failure::WrongCluster))) => {
                    self.callers.classes.error(py, "WrongCluster", &self.foreign_home())?
                }
                Poll::Ready(Err(error)) => self.callers.classes.failure(py, error, true)?,
            };
            self.callers.settle(id, result)?;
        }
        Ok(())
    }

    fn foreign_home(&self) -> String {
        let home = self.connection.home();
        match (home, home.and_then(|home| home.cluster), self.pin) {
            (Some(home), Some(theirs), Some(pin)) => {
                format!("{} is in cluster {theirs}, not {pin}", home.address)
            }
            _ => Failure::WrongCluster.to_string(),
        }
    }

    fn hungry_batch(&self) -> Option<u64> {
        self.callers.batches.iter().find(|(_, batch)| batch.wants_to_start()).map(|(&id, _)| id)
    }

    /// Starts as many of a batch's pairs as may leave. Returns whether room is left.
    fn feed(&mut self, py: Python<'_>, now: Time, id: u64) -> PyResult<bool> {
        while self.has_room()
            && let Some(batch) = self.callers.batches.get_mut(&id)
            && let Some((index, item)) = batch.next(py)
        {
            let (timeout, classes) = (batch.timeout, &self.callers.classes);
            let pair = Data::pair(&item);
            let checked = pair.as_ref().map_err(|error| error.clone_ref(py)).and_then(|pair| {
                let (key, payload) = (pair.0.bytes()?, pair.1.bytes()?);
                classes.check_size(py, key, payload).map(|()| (key, payload))
            });
            match checked {
                Ok((key, payload)) => {
                    let bytes = payload.len();
                    batch.set(index, py.None().into_bound(py))?;
                    batch.sent(bytes);
                    self.callers.requests += 1;
                    let call = Call { kind: CallKind::Request, key, payload, timeout };
                    self.submit(py, now, call, Tag::Pair { id, index, bytes });
                }
                Err(error) => batch.set(index, classes.pair_error(py, error)?)?,
            }
        }
        if self.callers.batches.get(&id).is_some_and(Batch::is_done) {
            self.callers.settle_batch(py, id)?;
        }
        Ok(self.has_room())
    }
}
