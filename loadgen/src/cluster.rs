//! A cluster, reached through the same connection and socket as any other client.

use std::{io, os::fd::AsFd, time::Duration};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use ringway::{
    ClientOptions,
    driver::{self, ClientSocket, XdpSocket},
};
use ringway_proto::{
    Time,
    client::{self, Call, CallError, CallKind, Connection, Listener},
    limits::{client::TIMEOUT_DEFAULT, shard::SEGMENTS_MAX},
    seal::Keyring,
};

use crate::{
    Answer, Error, Plan,
    books::Books,
    keys::key,
    report::Tally,
    target::{Request, Target},
};

/// About the bytes of one full send.
const BURST_BYTES: usize = 60_000;
/// About what a request takes besides its payload.
const REQUEST_OVERHEAD_BYTES: usize = 24;
/// How often several clients get to act out of turn.
const SWEEP_INTERVAL: Duration = Duration::from_millis(1);

struct Client {
    socket: ClientSocket,
    connection: Connection<Request>,
    /// Since its last flush.
    has_read: bool,
}

impl Client {
    fn connect(plan: &Plan, options: &ClientOptions) -> Result<Client, Error> {
        let (mut socket, mut connection) = ClientSocket::open([plan.target], options)?;
        socket.set_gso(plan.uses_gso());
        if plan.batch.is_some() {
            connection.never_cork();
        }
        socket.greet(&mut connection, plan.timeout.min(TIMEOUT_DEFAULT), &mut Nobody)?;
        Ok(Client { socket, connection, has_read: false })
    }

    /// Has `read` give the connection datagrams, and returns how many calls they have ended.
    #[inline]
    fn read(&mut self, read: impl FnOnce(&mut ClientSocket, &mut Connection<Request>)) -> usize {
        let open = self.connection.open_calls();
        read(&mut self.socket, &mut self.connection);
        self.has_read = true;
        open - self.connection.open_calls()
    }
}

/// How the clients hear of datagrams.
enum Wire {
    OneSocket,
    Sockets(Epoll),
    /// It takes the place of their sockets once the node has been greeted.
    Xdp(Box<XdpSocket>),
}

/// One or more clients, which send a batch each in turn.
pub(crate) struct Cluster {
    clients: Vec<Client>,
    wire: Wire,
    /// The client that sends next.
    turn: usize,
    next_sweep: Time,
    open_calls: usize,
    timeout: Duration,
    burst: u64,
    /// The most requests between two flushes.
    batch: usize,
    /// Those of the greetings.
    datagrams_before: u64,
}

impl Cluster {
    pub fn connect(plan: &Plan, keys: Option<&Keyring>) -> Result<Cluster, Error> {
        let (keys, cipher, through_home) = (keys.cloned(), plan.cipher, !plan.direct);
        let options = ClientOptions { keys, cipher, through_home, ..ClientOptions::default() };
        let clients = (0..plan.clients).map(|_| Client::connect(plan, &options));
        let clients = clients.collect::<Result<Vec<_>, _>>()?;
        let wire = match plan.clients {
            ports if plan.xdp => Wire::Xdp(Box::new(XdpSocket::towards(plan.target, ports)?)),
            1 => Wire::OneSocket,
            _ => Wire::Sockets(watch(&clients).map_err(io::Error::from)?),
        };
        let shards = clients[0].connection.home().map_or(1, |home| home.shards);
        let batch = plan.batch.unwrap_or(usize::MAX);
        let fit = (BURST_BYTES / (plan.size + REQUEST_OVERHEAD_BYTES)).max(1);
        Ok(Cluster {
            wire,
            turn: 0,
            next_sweep: Time::ZERO,
            open_calls: 0,
            timeout: plan.timeout,
            burst: (fit.min(batch.saturating_mul(SEGMENTS_MAX)) * usize::from(shards)) as u64,
            batch,
            datagrams_before: datagrams(&clients),
            clients,
        })
    }

    fn flush(&mut self, client: usize, now: Time, books: &mut Books<'_>) {
        let Client { socket, connection, has_read } = &mut self.clients[client];
        *has_read = false;
        let open = connection.open_calls();
        connection.flush(now, books);
        self.open_calls -= open - connection.open_calls();
        let Wire::Xdp(xdp) = &mut self.wire else { return socket.send(connection) };
        for sending in connection.sendings() {
            xdp.push(client, sending.to, &sending.bytes, sending.segment_bytes);
        }
        connection.clear_sendings();
    }

    fn end_turn(&mut self, now: Time, books: &mut Books<'_>) {
        self.flush(self.turn, now, books);
        self.turn = if self.turn + 1 == self.clients.len() { 0 } else { self.turn + 1 };
    }

    /// Flushes the clients that may have something to do out of turn.
    fn sweep(&mut self, now: Time, books: &mut Books<'_>) {
        self.next_sweep = now + SWEEP_INTERVAL;
        for index in 0..self.clients.len() {
            let client = &self.clients[index];
            if client.has_read || client.connection.due() <= now {
                self.flush(index, now, books);
            }
        }
    }
}

fn watch(clients: &[Client]) -> nix::Result<Epoll> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    for (index, client) in (0..).zip(clients) {
        epoll.add(&client.socket, EpollEvent::new(EpollFlags::EPOLLIN, index))?;
    }
    Ok(epoll)
}

fn datagrams(clients: &[Client]) -> u64 {
    clients.iter().map(|client| client.connection.statistics().datagrams).sum()
}

impl Target for Cluster {
    fn burst(&self) -> u64 {
        self.burst
    }

    fn buffer_bytes(&self) -> usize {
        match self.wire {
            Wire::Xdp(_) => XdpSocket::BUFFER_BYTES,
            _ => self.clients[0].socket.buffer_bytes(),
        }
    }

    #[inline]
    fn send(
        &mut self,
        requests: impl Iterator<Item = Request>,
        books: &mut Books<'_>,
    ) -> Result<(), Error> {
        let (now, timeout, payloads) = (driver::now(), self.timeout, books.payloads());
        let mut unflushed = 0;
        for request in requests {
            if unflushed == self.batch {
                self.end_turn(now, books);
                unflushed = 0;
            }
            unflushed += 1;
            let (key, payload) = (&key(request.key), payloads.get(request.variant));
            let call = Call { kind: CallKind::Request, key, payload, timeout };
            match self.clients[self.turn].connection.submit(now, call, request) {
                Ok(()) => self.open_calls += 1,
                Err((request, error)) => books.ended(request, Err(error)),
            }
        }
        if unflushed > 0 || self.clients.len() == 1 {
            self.end_turn(now, books);
        }
        if self.clients.len() > 1 && now >= self.next_sweep {
            self.sweep(now, books);
        }
        if let Wire::Xdp(xdp) = &mut self.wire {
            xdp.flush();
        }
        Ok(())
    }

    fn receive(&mut self, books: &mut Books<'_>) -> Result<bool, Error> {
        let Cluster { clients, wire, open_calls, .. } = self;
        let (now, mut datagrams) = (driver::now(), 0);
        let mut read_socket = |client: &mut Client| {
            client.read(|socket, connection| datagrams += socket.receive(now, connection, books))
        };
        match wire {
            Wire::OneSocket => *open_calls -= read_socket(&mut clients[0]),
            Wire::Sockets(epoll) => {
                let mut events = [EpollEvent::empty(); SEGMENTS_MAX];
                let ready = epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
                for event in &events[..ready] {
                    *open_calls -= read_socket(&mut clients[event.data() as usize]);
                }
            }
            Wire::Xdp(xdp) => xdp.receive(|client, from, bytes| {
                *open_calls -= clients[client].read(|_, it| it.receive(now, from, bytes, books));
                datagrams += 1;
            }),
        }
        Ok(datagrams > 0)
    }

    fn in_flight(&self) -> u64 {
        self.open_calls as u64
    }

    fn wait(&mut self, time: Duration) -> Result<(), Error> {
        let due = match &self.clients[..] {
            [only] => only.connection.due(),
            _ => self.next_sweep,
        };
        let time = time.min(due - driver::now());
        match &mut self.wire {
            Wire::OneSocket => _ = self.clients[0].socket.wait(time),
            Wire::Sockets(epoll) => _ = driver::wait_readable(epoll.0.as_fd(), time),
            Wire::Xdp(xdp) => xdp.wait(time)?,
        }
        Ok(())
    }

    fn count_datagrams(&mut self, tally: &mut Tally) {
        tally.datagrams = datagrams(&self.clients) - self.datagrams_before;
        tally.dropped = match &mut self.wire {
            Wire::Xdp(xdp) => xdp.drops(),
            _ => self.clients.iter().map(|client| client.socket.kernel_drops()).sum(),
        };
    }
}

impl Listener<Request> for Books<'_> {
    #[inline]
    fn ended(&mut self, request: Request, result: Result<client::Answer<'_>, CallError>) {
        match result {
            Ok(client::Answer { payload, owner, epoch, hops }) => {
                let is_echo = payload == self.payloads().get(request.variant);
                self.replied(request, hops, is_echo, || Answer {
                    owner: owner.as_str(),
                    epoch,
                    hops,
                    payload,
                });
            }
            Err(CallError::Failed(failure)) => self.failed(request, failure),
            Err(CallError::Malformed) => {
                self.unexpected();
                self.lost(request);
            }
            Err(_) => self.lost(request),
        }
    }
}

/// Listens while no call is open.
struct Nobody;

impl Listener<Request> for Nobody {
    fn ended(&mut self, _: Request, _: Result<client::Answer<'_>, CallError>) {}
}
