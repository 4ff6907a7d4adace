//! The admin port's thread. Connections, their memory and their time are all bounded.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, Shutdown, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use mio::{
    Events, Interest, Poll, Token, Waker,
    net::{TcpListener, TcpStream},
};

use super::http::{Request, Response, UNAVAILABLE};
use crate::limits::{
    ADMIN_DISCARD_BYTES_MAX, ADMIN_EVENTS_MAX, ADMIN_HEAD_BYTES_MAX, ADMIN_REQUEST_TIME_MAX,
    ADMIN_REQUESTS_MAX, ADMIN_STREAM_BYTES_MAX, ADMIN_STREAMS_MAX,
};

const LISTENER: Token = Token(0);
const WAKER: Token = Token(1);
/// The pause after `accept` fails, as it does while the process is out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How often the requests that have no answer yet are tried again.
const ANSWER_RETRY: Duration = Duration::from_millis(20);

/// A bound admin port that does not answer yet.
pub struct Server {
    poll: Poll,
    listener: TcpListener,
    accept_at: Option<Instant>,
    retry_at: Instant,
    /// Tokens only rise, so the first connection is the oldest.
    connections: BTreeMap<Token, Connection>,
    last_token: Token,
}

/// One event, as local callers get it and as all others do.
pub struct Line {
    pub local: String,
    pub remote: String,
}

/// Sends lines to every event stream. Dropping it closes the port.
pub struct Broadcast {
    lines: Option<mpsc::SyncSender<Line>>,
    overflowed: Arc<AtomicBool>,
    waker: Waker,
    thread: Option<thread::JoinHandle<()>>,
}

struct Connection {
    stream: TcpStream,
    from: IpAddr,
    is_local: bool,
    /// Its request is whole, and has no answer yet.
    is_waiting: bool,
    /// The request so far, until it has been answered.
    head: Option<Vec<u8>>,
    unsent: VecDeque<u8>,
    discarded: usize,
    /// An event stream has none.
    deadline: Option<Instant>,
}

impl Server {
    pub fn bind(address: SocketAddr) -> io::Result<Server> {
        let poll = Poll::new()?;
        let mut listener = TcpListener::bind(address)?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        Ok(Server {
            poll,
            listener,
            accept_at: None,
            retry_at: Instant::now(),
            connections: BTreeMap::new(),
            last_token: WAKER,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Answers requests on a new thread.
    pub fn spawn(
        mut self,
        answer: impl Fn(&Request) -> Option<Response> + Send + 'static,
    ) -> io::Result<Broadcast> {
        let waker = Waker::new(self.poll.registry(), WAKER)?;
        let (sender, lines) = mpsc::sync_channel(ADMIN_EVENTS_MAX);
        let overflowed = Arc::new(AtomicBool::new(false));
        let missed = overflowed.clone();
        let thread = thread::Builder::new().name("ringway-admin".into()).spawn(move || {
            let mut events = Events::with_capacity(ADMIN_REQUESTS_MAX);
            while self.feed_streams(&lines, &missed) {
                self.turn(&mut events, &answer);
            }
        })?;
        Ok(Broadcast { lines: Some(sender), overflowed, waker, thread: Some(thread) })
    }

    fn turn(&mut self, events: &mut Events, answer: &impl Fn(&Request) -> Option<Response>) {
        let retry = self.connections.values().any(|c| c.is_waiting).then_some(self.retry_at);
        let deadlines = self.connections.values().filter_map(|c| c.deadline);
        let due = deadlines.chain(self.accept_at).chain(retry).min();
        let wait = due.map(|due| due.saturating_duration_since(Instant::now()));
        // Only a signal can fail this call, and that leaves `events` empty.
        let _ = self.poll.poll(events, wait);
        for event in events.iter() {
            match event.token() {
                LISTENER => self.accept_at = Some(Instant::now()),
                token => self.advance(token, answer),
            }
        }
        let now = Instant::now();
        if retry.is_some_and(|at| at <= now) {
            let waiting = self.connections.iter().filter(|(_, c)| c.is_waiting);
            for token in waiting.map(|(&token, _)| token).collect::<Vec<_>>() {
                self.advance(token, answer);
            }
            self.retry_at = Instant::now() + ANSWER_RETRY;
        }
        self.connections.retain(|_, connection| connection.deadline.is_none_or(|end| now < end));
        if self.accept_at.is_some_and(|at| at <= now) {
            self.accept(now);
        }
    }

    /// Takes a few connections a turn, so that each is read before newer ones can displace it.
    fn accept(&mut self, now: Instant) {
        for _ in 0..ADMIN_REQUESTS_MAX / 8 {
            let (mut stream, from) = match self.listener.accept() {
                Ok(accepted) => accepted,
                Err(error) => {
                    let drained = error.kind() == ErrorKind::WouldBlock;
                    self.accept_at = (!drained).then(|| now + ACCEPT_RETRY);
                    return;
                }
            };
            let requests = || self.connections.iter().filter(|(_, c)| !c.is_stream());
            if let (ADMIN_REQUESTS_MAX.., Some((&oldest, _))) =
                (requests().count(), requests().next())
            {
                self.connections.remove(&oldest);
            }
            self.last_token.0 += 1;
            let interest = Interest::READABLE | Interest::WRITABLE;
            if self.poll.registry().register(&mut stream, self.last_token, interest).is_ok() {
                self.connections.insert(self.last_token, Connection::new(stream, from.ip(), now));
            }
        }
    }

    fn advance(&mut self, token: Token, answer: &impl Fn(&Request) -> Option<Response>) {
        let streams = self.connections.values().filter(|c| c.is_stream()).count();
        let admit = |request: &Request| match answer(request) {
            Some(response) if response.is_stream() && streams >= ADMIN_STREAMS_MAX => Some(
                Response::text(UNAVAILABLE, format_args!("{streams} streams are open already")),
            ),
            response => response,
        };
        if self.connections.get_mut(&token).is_some_and(|connection| !connection.advance(admit)) {
            self.connections.remove(&token);
        }
    }

    /// Hands new events to the streams, and returns whether the server should go on. A stream
    /// never skips an event: it ends instead.
    fn feed_streams(&mut self, lines: &mpsc::Receiver<Line>, missed: &AtomicBool) -> bool {
        loop {
            let line = match lines.try_recv() {
                Ok(line) => line,
                Err(error) => return error == mpsc::TryRecvError::Empty,
            };
            let complete = !missed.swap(false, Ordering::Relaxed);
            self.connections.retain(|_, c| !c.is_stream() || (complete && c.push_event(&line)));
        }
    }
}

impl Connection {
    fn new(stream: TcpStream, from: IpAddr, now: Instant) -> Connection {
        let deadline = Some(now + ADMIN_REQUEST_TIME_MAX);
        Connection {
            stream,
            from,
            is_local: false,
            is_waiting: false,
            head: Some(Vec::new()),
            unsent: VecDeque::new(),
            discarded: 0,
            deadline,
        }
    }

    fn is_stream(&self) -> bool {
        self.deadline.is_none()
    }

    /// Reads and writes what it can, and returns whether the connection stays open.
    fn advance(&mut self, answer: impl Fn(&Request) -> Option<Response>) -> bool {
        let mut buffer = [0; ADMIN_HEAD_BYTES_MAX];
        if self.is_waiting {
            self.receive(&[], &answer);
        }
        while self.flush() && self.discarded <= ADMIN_DISCARD_BYTES_MAX {
            if self.is_waiting {
                return true;
            }
            let room = buffer.len() - self.head.as_ref().map_or(0, Vec::len);
            match self.stream.read(&mut buffer[..room]) {
                Ok(0) => return !self.is_stream() && !self.unsent.is_empty(),
                Ok(length) => self.receive(&buffer[..length], &answer),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
        false
    }

    fn receive(&mut self, bytes: &[u8], answer: impl Fn(&Request) -> Option<Response>) {
        let Some(head) = &mut self.head else {
            self.discarded += bytes.len();
            return;
        };
        head.extend_from_slice(bytes);
        let (response, head_only, is_local) = match Request::parse(head, self.from) {
            Some(Ok(request)) => (answer(&request), request.head_only, request.is_local),
            Some(Err(refusal)) => (Some(refusal), false, false),
            None => return,
        };
        (self.is_waiting, self.is_local) = (response.is_none(), is_local);
        let Some(response) = response else { return };
        if response.is_stream() && !head_only {
            self.deadline = None;
        }
        self.unsent = response.encode(head_only).into();
        self.head = None;
    }

    fn push_event(&mut self, line: &Line) -> bool {
        let line = if self.is_local { &line.local } else { &line.remote };
        self.unsent.extend(line.bytes().chain([b'\n']));
        self.flush() && self.unsent.len() <= ADMIN_STREAM_BYTES_MAX
    }

    /// Writes what the socket takes, and returns whether the client is still there.
    fn flush(&mut self) -> bool {
        while !self.unsent.is_empty() {
            match self.stream.write(self.unsent.as_slices().0) {
                Ok(length) => drop(self.unsent.drain(..length)),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
            if self.unsent.is_empty() && !self.is_stream() {
                return self.stream.shutdown(Shutdown::Write).is_ok();
            }
        }
        true
    }
}

impl Broadcast {
    pub fn send(&self, line: Line) {
        if self.lines.as_ref().is_some_and(|lines| lines.try_send(line).is_err()) {
            self.overflowed.store(true, Ordering::Relaxed);
        }
        let _ = self.waker.wake();
    }
}

impl Drop for Broadcast {
    /// Waits for the thread, so that streams get the last events of a node that stops.
    fn drop(&mut self) {
        self.lines = None;
        if let (Ok(()), Some(thread)) = (self.waker.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}
