//! A program that sends and requests through the product's own client.

use std::{mem, net::SocketAddr, time::Duration};

use ringway_proto::{
    Time,
    client::{
        Answer, Call, CallError, CallKind, Connection, ConnectionConfig, Listener, Statistics,
    },
    limits::client::TIMEOUT_DEFAULT,
    seal::Keyring,
};

use super::{CLIENT_PORT, Scene};
use crate::{
    check::Breach,
    world::{Cargo, Ledger, Loss, Reply},
};

const SPINS_MAX: u32 = 1000;

/// How a client reaches the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Unsealed, on its node's host.
    Plain,
    /// With the cluster key, straight to owners.
    Member,
    /// The same with a key for clients.
    Guest,
    /// With the cluster key, from behind a NAT that lets only client ports through.
    Walled,
}

pub(super) struct Client {
    pub access: Access,
    /// Whom its client key is issued to.
    pub holder: [u8; 8],
    connection: Connection<usize>,
    /// Calls to make in the next turn: each a message's number and key.
    due: Vec<(usize, Vec<u8>)>,
    /// Turns in a row after which it wanted another at once.
    spins: u32,
    sends: Sends,
}

/// The one-way messages that have left since the connection last had nothing open.
#[derive(Default)]
struct Sends {
    numbers: Vec<usize>,
    /// How many the connection had given up by then, and by now.
    lost_before: u64,
    lost: u64,
}

/// Takes the endings of one turn to the ledger.
struct Clerk<'a> {
    ledger: &'a mut Ledger,
    sends: &'a mut Sends,
    now: Duration,
    verdict: Result<(), Breach>,
}

impl Listener<usize> for Clerk<'_> {
    fn ended(&mut self, number: usize, result: Result<Answer<'_>, CallError>) {
        if result.is_ok() && !self.ledger.messages[number].is_request {
            self.sends.numbers.push(number);
        }
        let result = result.map(|it| (Reply { epoch: it.epoch, hops: it.hops }, it.payload));
        let verdict = self.ledger.end(number, self.now, result);
        if self.verdict.is_ok() {
            self.verdict = verdict;
        }
    }
}

impl Client {
    pub fn new(access: Access, holder: [u8; 8], config: ConnectionConfig) -> Client {
        let connection = Connection::new(config).expect("a client of another host has keys");
        let (due, sends) = Default::default();
        Client { access, holder, connection, due, spins: 0, sends }
    }

    pub fn set_keys(&mut self, keys: &Keyring) {
        self.connection.set_keys(keys);
    }

    pub fn call(&mut self, number: usize, key: &[u8]) {
        self.due.push((number, key.into()));
    }

    pub fn statistics(&self) -> Statistics {
        self.connection.statistics()
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.connection.open_calls() == 0
    }

    /// Whether datagrams pass between it and that address.
    pub fn can_reach(&self, address: SocketAddr) -> bool {
        self.access != Access::Walled || address.port() == CLIENT_PORT
    }

    pub fn receive_refusal(&mut self, to: SocketAddr) {
        self.connection.receive_refusal(to);
    }

    pub fn receive(
        &mut self,
        scene: &mut Scene,
        from: SocketAddr,
        datagram: &mut [u8],
    ) -> Result<(), Breach> {
        let (now, mut clerk) = (scene.time(), Clerk::new(scene, &mut self.sends));
        self.connection.receive(now, from, datagram, &mut clerk);
        clerk.verdict
    }

    /// Makes the calls that are due, and returns when there is more to do.
    pub fn work(&mut self, scene: &mut Scene) -> Result<Option<Duration>, Breach> {
        let (now, mut clerk) = (scene.time(), Clerk::new(scene, &mut self.sends));
        for (number, key) in self.due.drain(..) {
            let is_request = clerk.ledger.messages[number].is_request;
            let kind = if is_request { CallKind::Request } else { CallKind::Send };
            let payload = &clerk.ledger.payload(number);
            let call = Call { kind, key: &key, payload, timeout: TIMEOUT_DEFAULT };
            if let Err((number, error)) = self.connection.submit(now, call, number) {
                clerk.ended(number, Err(error));
            }
        }
        self.connection.flush(now, &mut clerk);
        clerk.verdict?;
        for sending in self.connection.sendings().iter().filter(|it| self.can_reach(it.to)) {
            for datagram in sending.bytes.chunks(sending.segment_bytes.max(1)) {
                scene.send(sending.to, datagram.into(), Cargo::None);
            }
        }
        self.connection.clear_sendings();
        self.sends.note_losses(self.connection.statistics().lost_sends, scene.ledger);
        if self.connection.open_calls() == 0 {
            self.sends.settle(scene.ledger);
        }
        let due = self.connection.due();
        self.spins = if due <= now { self.spins + 1 } else { 0 };
        if self.spins > SPINS_MAX {
            return Err(Breach::new("progress", "a client never sleeps".into()));
        }
        Ok((due != Time::NEVER).then(|| scene.clock.when(due).max(scene.now)))
    }
}

impl<'a> Clerk<'a> {
    fn new(scene: &'a mut Scene, sends: &'a mut Sends) -> Clerk<'a> {
        Clerk { ledger: scene.ledger, sends, now: scene.now, verdict: Ok(()) }
    }
}

impl Sends {
    /// The connection has given up so many in all, and does not say which.
    fn note_losses(&mut self, lost: u64, ledger: &mut Ledger) {
        if mem::replace(&mut self.lost, lost) < lost {
            ledger.order.give_up(self.numbers.iter().copied());
        }
    }

    /// Excuses those that no node has taken, if the connection has counted as many as lost.
    fn settle(&mut self, ledger: &mut Ledger) {
        let counted = self.lost - mem::replace(&mut self.lost_before, self.lost);
        let (messages, mut numbers) = (&ledger.messages, mem::take(&mut self.numbers));
        numbers.retain(|&it| messages[it].call.is_none() && messages[it].lost.is_none());
        let untaken = numbers.iter().filter(|&&it| messages[it].delivered.is_none()).count();
        if counted > 0 && untaken as u64 <= counted {
            ledger.lose(numbers, Loss::GivenUp);
        }
    }
}
