//! A cluster, reached through the same connection and socket as any other client.

use std::time::Duration;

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

pub(crate) struct Cluster {
    socket: ClientSocket,
    /// Takes the place of the socket once the node has been greeted.
    xdp: Option<XdpSocket>,
    connection: Connection<Request>,
    timeout: Duration,
    burst: u64,
    /// The most requests between two flushes.
    batch: usize,
    /// Those of the greeting.
    datagrams_before: u64,
}

impl Cluster {
    pub fn connect(plan: &Plan, keys: Option<&Keyring>) -> Result<Cluster, Error> {
        let (keys, cipher, through_home) = (keys.cloned(), plan.cipher, !plan.direct);
        let options = ClientOptions { keys, cipher, through_home, ..ClientOptions::default() };
        let (mut socket, mut connection) = ClientSocket::open([plan.target], &options)?;
        socket.set_gso(plan.uses_gso());
        if plan.batch.is_some() {
            connection.never_cork();
        }
        socket.greet(&mut connection, plan.timeout.min(TIMEOUT_DEFAULT), &mut Nobody)?;
        let shards = connection.home().map_or(1, |home| home.shards);
        let batch = plan.batch.unwrap_or(usize::MAX);
        let fit = (BURST_BYTES / (plan.size + REQUEST_OVERHEAD_BYTES)).max(1);
        let burst = (fit.min(batch.saturating_mul(SEGMENTS_MAX)) * usize::from(shards)) as u64;
        let datagrams_before = connection.statistics().datagrams;
        let xdp = plan.xdp.then(|| XdpSocket::towards(plan.target)).transpose()?;
        Ok(Cluster {
            socket,
            xdp,
            connection,
            timeout: plan.timeout,
            burst,
            batch,
            datagrams_before,
        })
    }

    fn flush(&mut self, now: Time, books: &mut Books<'_>) {
        self.connection.flush(now, books);
        let Some(xdp) = &mut self.xdp else { return self.socket.send(&mut self.connection) };
        for sending in self.connection.sendings() {
            xdp.push(sending.to, &sending.bytes, sending.segment_bytes);
        }
        self.connection.clear_sendings();
    }
}

impl Target for Cluster {
    fn burst(&self) -> u64 {
        self.burst
    }

    fn buffer_bytes(&self) -> usize {
        if self.xdp.is_some() { XdpSocket::BUFFER_BYTES } else { self.socket.buffer_bytes() }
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
                self.flush(now, books);
                unflushed = 0;
            }
            unflushed += 1;
            let (key, payload) = (&key(request.key), payloads.get(request.variant));
            let call = Call { kind: CallKind::Request, key, payload, timeout };
            if let Err((request, error)) = self.connection.submit(now, call, request) {
                books.ended(request, Err(error));
            }
        }
        self.flush(now, books);
        self.xdp.iter_mut().for_each(XdpSocket::flush);
        Ok(())
    }

    fn receive(&mut self, books: &mut Books<'_>) -> Result<bool, Error> {
        let (now, connection) = (driver::now(), &mut self.connection);
        let count = match &mut self.xdp {
            Some(xdp) => xdp.receive(|from, bytes| connection.receive(now, from, bytes, books)),
            None => self.socket.receive(now, connection, books),
        };
        Ok(count > 0)
    }

    fn in_flight(&self) -> u64 {
        self.connection.open_calls() as u64
    }

    fn wait(&self, time: Duration) -> Result<(), Error> {
        let time = time.min(self.connection.due() - driver::now());
        match &self.xdp {
            Some(xdp) => xdp.wait(time),
            None => _ = self.socket.wait(time),
        }
        Ok(())
    }

    fn count_datagrams(&mut self, tally: &mut Tally) {
        tally.datagrams = self.connection.statistics().datagrams - self.datagrams_before;
        tally.dropped = self.socket.kernel_drops() + self.xdp.as_mut().map_or(0, XdpSocket::drops);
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
